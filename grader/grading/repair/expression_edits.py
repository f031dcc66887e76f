"""Edit operators for expressions. They know Python and NumPy, but nothing about MDPs."""

import ast
import builtins
import copy
import difflib
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from grader.grading.repair.edits import Edit, Replacement, format_node, format_operand, list_factors
from grader.grading.repair.scopes import Scope
from grader.grading.source_analysis import get_last_name

_OPERATOR_SWAPS: dict[type[ast.AST], tuple[type[ast.AST], ...]] = {
    ast.Add: (ast.Sub, ast.Mult),
    ast.Sub: (ast.Add,),
    ast.Mult: (ast.Add, ast.MatMult, ast.Div),
    ast.Div: (ast.Mult, ast.FloorDiv),
    ast.FloorDiv: (ast.Div,),
    ast.MatMult: (ast.Mult,),
    ast.Pow: (ast.Mult,),
    ast.And: (ast.Or,),
    ast.Or: (ast.And,),
    ast.Lt: (ast.Gt, ast.LtE),
    ast.LtE: (ast.GtE, ast.Lt),
    ast.Gt: (ast.Lt, ast.GtE),
    ast.GtE: (ast.LtE, ast.Gt),
    ast.Eq: (ast.NotEq,),
    ast.NotEq: (ast.Eq,),
    ast.Is: (ast.Eq, ast.IsNot),
    ast.IsNot: (ast.NotEq, ast.Is),
    ast.In: (ast.NotIn,),
    ast.NotIn: (ast.In,),
}
_NAME_SWAPS = {
    "min": ("max",),
    "max": ("min", "argmax", "sum"),
    "amin": ("amax",),
    "amax": ("argmax",),
    "minimum": ("maximum",),
    "maximum": ("minimum",),
    "argmin": ("argmax",),
    "argmax": ("max", "argmin"),
    "mean": ("max", "sum"),
    "average": ("max", "sum"),
    "sum": ("max", "mean"),
    "any": ("all",),
    "all": ("any",),
    "ones": ("zeros",),
    "zeros": ("ones",),
    "empty": ("zeros",),
    "multiply": ("dot",),
    "keys": ("values",),
    "values": ("keys",),
    "int": ("float",),
    "nA": ("nS",),
    "nS": ("nA",),
    "action_space": ("observation_space",),
    "observation_space": ("action_space",),
}
_SIZE_ROLES = ("states", "actions", "n_states", "n_actions")
_LIBRARY_NAMES = {
    name
    for namespace in (builtins, list, dict, np, np.linalg, np.ndarray)
    for name in dir(namespace)
}
_MIN_NAME_SIMILARITY = 0.75  # two exchanged letters in a name of four


def _format_with(node: ast.AST, **fields: Any) -> str:
    """Return the source of `node` with other values for `fields`."""
    changed = copy.copy(node)
    vars(changed).update(fields)
    return ast.unparse(changed)


def _iter_swaps(items: Sequence[ast.expr]) -> Iterator[list[ast.expr]]:
    for first, second in combinations(range(len(items)), 2):
        swapped = list(items)
        swapped[first], swapped[second] = items[second], items[first]
        yield swapped


def swap_operator(scope: Scope, node: ast.AST) -> Iterator[Edit]:
    """Yield edits of `node` in `scope` that change its operator, or negate it as a condition."""
    texts = []
    match node:
        case ast.BinOp(op=op):
            for index, new in enumerate(_OPERATOR_SWAPS.get(type(op), ())):
                yield _replace_symbol(scope, node, new(), 3 if index else 2)
            return
        case ast.BoolOp(op=op) | ast.AugAssign(op=op):
            texts = [_format_with(node, op=new()) for new in _OPERATOR_SWAPS.get(type(op), ())]
        case ast.Compare(ops=[comparison]):
            texts = [_format_with(node, ops=[new()]) for new in _OPERATOR_SWAPS[type(comparison)]]
        case ast.If(test=test) | ast.While(test=test) | ast.IfExp(test=test):
            if not isinstance(test, ast.Compare | ast.Constant | ast.UnaryOp):
                node, texts = test, [f"not {format_operand(test)}"]
        case ast.Break() | ast.Continue():
            texts = ["continue" if isinstance(node, ast.Break) else "break"]
        case _:
            return
    for index, text in enumerate(texts):
        yield scope.parsed.replace_node(node, text, "wrong-operator", 3 if index else 2)


def _replace_symbol(scope: Scope, node: ast.BinOp, operator: Any, rank: int) -> Edit:
    """Replace only the operator's symbol, so that the operands regroup as if it were retyped."""
    parsed = scope.parsed
    old, new = (
        format_node(ast.BinOp(ast.Name(""), each, ast.Name(""))).strip()
        for each in (node.op, operator)
    )
    start = parsed.statement.code.encode().index(
        old.encode(), parsed.build_replacement(node.left, "").end
    )
    replacements = (Replacement(start, start + len(old), new),)
    description = f"replace `{old}` with `{new}` in `{format_node(node)}`"
    return Edit(parsed.statement, replacements, (node.lineno,), description, "wrong-operator", rank)


def swap_function(scope: Scope, node: ast.AST) -> Iterator[Edit]:
    """Yield edits that replace the library function or attribute `node` with a similar one."""
    name = get_last_name(node)
    if isinstance(node, ast.Name | ast.Attribute) and name not in scope.first_lines:
        parent = scope.parsed.parents[node]
        is_callee = isinstance(parent, ast.Call) and parent.func is node
        prefix = format_node(node).removesuffix(name)
        for other in _NAME_SWAPS.get(name, ()):
            needs_numpy = other in ("argmax", "mean") and not prefix
            text = f"{scope.program.numpy_name}.{other}" if needs_numpy else prefix + other
            mistake = "wrong-function" if is_callee else "wrong-variable"
            # A sum in place of a maximum makes any stopping rule stricter, whatever its fault.
            rank = 5 if (name, other) == ("max", "sum") else 1
            yield scope.parsed.replace_node(node, text, mistake, rank)


def swap_operands(scope: Scope, node: ast.AST) -> Iterator[Edit]:
    """Yield edits that exchange two operands, arguments, indices or items of `node` in `scope`."""
    match node:
        case ast.BinOp(left=left, op=ast.Sub() | ast.Div() | ast.MatMult(), right=right):
            texts = [_format_with(node, left=right, right=left)]
        case ast.IfExp(body=body, orelse=orelse):
            texts = [_format_with(node, body=orelse, orelse=body)]
        case ast.Call(func=callee, args=arguments) if get_last_name(callee) not in ("max", "min"):
            texts = [_format_with(node, args=swapped) for swapped in _iter_swaps(arguments)]
        case ast.Tuple(elts=items):
            texts = [", ".join(map(format_node, swapped)) for swapped in _iter_swaps(items)]
            if not isinstance(scope.parsed.parents[node], ast.Subscript):
                texts = [f"({text})" for text in texts]
        case ast.Subscript(value=ast.Subscript()):
            table: ast.expr = node
            indices: list[ast.expr] = []
            while isinstance(table, ast.Subscript):
                indices.insert(0, table.slice)
                table = table.value
            texts = [
                format_operand(table) + "".join(f"[{format_node(index)}]" for index in swapped)
                for swapped in _iter_swaps(indices)
            ]
        case _:
            return
    # Exchanged targets can compensate for one incorrect variable further down.
    rank = 4 if isinstance(node, ast.Tuple) and isinstance(node.ctx, ast.Store) else 3
    for text in texts:
        yield scope.parsed.replace_node(node, text, "wrong-order", rank)


def regroup_terms(scope: Scope, node: ast.AST) -> Iterator[Edit]:
    """Yield edits that move a factor or a term of `node` in `scope` across a parenthesis."""
    if isinstance(node, ast.BinOp):
        for regrouped in (*_iter_widened(node), *_iter_narrowed(node)):
            yield scope.parsed.replace_node(node, format_node(regrouped), "wrong-grouping", 2)


def _multiply(*factors: ast.expr) -> ast.expr:
    *others, last = factors
    return ast.BinOp(_multiply(*others), ast.Mult(), last) if others else last


def _iter_widened(node: ast.BinOp) -> Iterator[ast.expr]:
    """Yield `f(a - b)` for `f(a) - b`, and `k * (a + b)` for `k * a + b` and `a + k * b`."""
    if isinstance(node.op, ast.Add | ast.Sub):
        if isinstance(call := node.left, ast.Call) and len(call.args) == 1:
            yield ast.Call(call.func, [ast.BinOp(call.args[0], node.op, node.right)], call.keywords)
        for term in (node.left, node.right):
            factors = list_factors(term)
            for factor in factors if len(factors) > 1 else ():
                rest = _multiply(*(each for each in factors if each is not factor))
                left, right = (rest, node.right) if term is node.left else (node.left, rest)
                yield _multiply(factor, ast.BinOp(left, node.op, right))


def _iter_narrowed(node: ast.BinOp) -> Iterator[ast.expr]:
    """Yield `k * a + b` and `a + k * b` for `k * (a + b)`."""
    factors = list_factors(node)
    for total in factors:
        if isinstance(total, ast.BinOp) and isinstance(total.op, ast.Add | ast.Sub):
            for factor in (each for each in factors if each is not total):
                rest = [each for each in factors if each not in (factor, total)]
                left, op, right = total.left, total.op, total.right
                yield _multiply(*rest, ast.BinOp(left, op, _multiply(factor, right)))
                yield _multiply(*rest, ast.BinOp(_multiply(factor, left), op, right))


def remove_operation(scope: Scope, node: ast.AST) -> Iterator[Edit]:
    """Yield edits that replace the operation `node` in `scope` with one of its operands."""
    match node:
        case ast.BinOp(left=left, right=right):
            operands = [left, right, *(list_factors(left) if isinstance(left, ast.BinOp) else ())]
        case ast.UnaryOp(operand=operand) | ast.Attribute(value=operand, attr="T"):
            operands = [operand]
        case ast.Subscript(value=operand, slice=ast.Slice() | ast.Constant()):
            operands = [operand]
        case ast.BoolOp(values=values):
            operands = values
        case ast.IfExp(body=body, orelse=orelse):
            operands = [body, orelse]
        case ast.Call(func=callee, args=arguments) if not scope.find_parameters(node):
            operands = list(arguments)
            if isinstance(callee, ast.Attribute):
                is_method = get_last_name(callee.value) != scope.program.numpy_name
                operands += [callee.value] * is_method
        case _:
            return
    mistake, rank = (
        ("wrong-loop-range", 2) if _is_loop_bound(scope, node) else ("extra-operation", 3)
    )
    for operand in operands:
        if not isinstance(operand, ast.Constant):
            yield scope.parsed.replace_node(node, format_node(operand), mistake, rank)


def _is_loop_bound(scope: Scope, node: ast.AST) -> bool:
    parent = scope.parsed.parents[node]
    return isinstance(parent, ast.Call) and get_last_name(parent.func) == "range"


def add_operation(scope: Scope, node: ast.AST) -> Iterator[Edit]:
    """Yield edits that add a transposition, a reduction or an offset to `node` in `scope`."""
    replace_node, numpy_name = scope.parsed.replace_node, scope.program.numpy_name
    match node:
        case ast.BinOp(left=left, op=ast.MatMult(), right=right):
            for matrix in (left, right):
                yield replace_node(matrix, f"{format_operand(matrix)}.T", "missing-operation", 4)
        case ast.Call(func=ast.Name(id="range"), args=[*_, stop]):
            for sign in "+-":
                yield replace_node(stop, f"{format_operand(stop)} {sign} 1", "wrong-loop-range", 4)
        case ast.Call(func=ast.Name(id="max"), args=[ast.Name(id=name)], keywords=[]):
            yield replace_node(node, f"max({name}, key={name}.get)", "missing-operation", 2)
        case ast.Call(func=callee, keywords=[]) if get_last_name(callee).endswith(("max", "sum")):
            if isinstance(callee, ast.Attribute):
                text = _format_with(node, keywords=[ast.keyword("axis", ast.Constant(-1))])
                yield replace_node(node, text, "wrong-axis", 4)
        case ast.Return(value=ast.expr() as value) | ast.Assign(value=ast.Call() as value):
            for name in ("max", "argmax", "sum"):
                text = f"{numpy_name}.{name}({format_node(value)})"
                yield replace_node(value, text, "missing-operation", 5)


def add_sign(scope: Scope, node: ast.AST) -> Iterator[Edit]:
    """Yield edits that negate an argument of the library call `node` in `scope`."""
    if isinstance(node, ast.Call) and not scope.find_parameters(node):
        values = [*node.args, *(keyword.value for keyword in node.keywords)]
        for value in values if len(values) > 1 else ():
            if isinstance(value, ast.Name | ast.Call | ast.BinOp | ast.Subscript):
                text = f"-{format_operand(value)}"
                yield scope.parsed.replace_node(value, text, "missing-operation", 5)


def change_constant(scope: Scope, node: ast.AST) -> Iterator[Edit]:
    """Yield edits that replace the constant `node` in `scope` with another one or a variable."""
    if not isinstance(node, ast.Constant) or not isinstance(node.value, int | float):
        return
    replace_node, value, parent = scope.parsed.replace_node, node.value, scope.parsed.parents[node]
    if isinstance(value, bool):
        yield replace_node(node, str(not value), "wrong-constant", 3)
        return
    mistake = "wrong-constant"
    if isinstance(parent, ast.keyword) and parent.arg == "axis":
        mistake = "wrong-axis"
    elif _is_loop_bound(scope, node):
        mistake = "wrong-loop-range"
    others: list[float] = [value - 1, value + 1] if isinstance(value, int) else [0.0, 1.0]
    for other in dict.fromkeys([*others, 0]):
        if other != value:
            yield replace_node(node, str(other), mistake, 4 if mistake == "wrong-constant" else 2)
    if isinstance(value, float) and 0 < value < 1:
        yield replace_node(node, "1e-10", mistake, 4)
    if not isinstance(parent, ast.arguments):
        for name in scope.list_variables(node):
            is_likely = not scope.usages[name] or (
                scope.classify_usage(node) == "index" and "index" in scope.usages[name]
            )
            yield replace_node(node, name, mistake, 3 if is_likely else 6)


def change_variable(scope: Scope, node: ast.AST) -> Iterator[Edit]:
    """Yield edits that replace the variable `node` in `scope` with another one."""
    if not isinstance(node, ast.Name | ast.Attribute):
        return
    name, parent = format_node(node), scope.parsed.parents[node]
    is_callee = isinstance(parent, ast.Call) and parent.func is node
    is_local = name in scope.first_lines
    if is_callee or name in (scope.program.numpy_name, "self", "_"):
        return
    if isinstance(node, ast.Attribute) and not is_local:
        return
    if isinstance(node.ctx, ast.Store) and not isinstance(parent, ast.Assign | ast.AugAssign):
        return
    usage = scope.classify_usage(node)
    is_stray_global = not is_local and name not in scope.roles
    others = scope.list_variables(node)
    if scope.roles.get(name) in _SIZE_ROLES:
        others += scope.list_by_role(*_SIZE_ROLES)
    for other in others:
        usages = scope.usages[other]
        if is_stray_global:
            rank = 2
        elif usage != "value" and usage in usages:
            rank = 3
        elif not usages or usages == scope.usages[name] or other not in scope.first_lines:
            rank = 4
        else:
            rank = 5 if usages & scope.usages[name] else 6
        # An unread variable is the likeliest one to have been meant.
        rank -= not usages and scope.roles.get(other) != "false"
        if other != name:
            yield scope.parsed.replace_node(node, other, "wrong-variable", rank)


def correct_spelling(scope: Scope, node: ast.AST) -> Iterator[Edit]:
    """Yield edits that replace the unknown callee of `node` in `scope` with a library function."""
    if not isinstance(node, ast.Call) or not isinstance(node.func, ast.Name | ast.Attribute):
        return
    name, field = get_last_name(node.func), "id" if isinstance(node.func, ast.Name) else "attr"
    if name not in _LIBRARY_NAMES and name not in scope.program.signatures:
        for match in difflib.get_close_matches(name, _LIBRARY_NAMES, cutoff=_MIN_NAME_SIMILARITY):
            text = _format_with(node.func, **{field: match})
            yield scope.parsed.replace_node(node.func, text, "wrong-function", 3)


OPERATORS = (
    correct_spelling,
    swap_function,
    regroup_terms,
    swap_operator,
    swap_operands,
    remove_operation,
    add_operation,
    add_sign,
    change_constant,
    change_variable,
)
