"""Edit operators for the mistakes that are typical of dynamic programming."""

import ast
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from grader.grading.loop_bounds import ACCEPTED_CAP
from grader.grading.repair.edits import Edit, format_node, format_operand, list_factors
from grader.grading.repair.scopes import Scope
from grader.grading.repair.statement_edits import list_written_tables
from grader.grading.source_analysis import get_last_name

_OUTCOME_LENGTH = 4  # gymnasium's (probability, next state, reward, terminated)
_ROUNDING_CALLS = ("round", "around", "int", "floor")
_ARRAY_CONSTRUCTORS = ("array", "asarray", "full", "zeros_like", "full_like")


def pass_argument(scope: Scope, node: ast.AST) -> Iterator[Edit]:
    """Yield edits that pass a variable of `scope` to its parameter in the call `node`."""
    if not isinstance(node, ast.Call) or not (parameters := scope.find_parameters(node)):
        return
    keywords = {keyword.arg: keyword.value for keyword in node.keywords}
    arguments = dict(zip(parameters, node.args, strict=False)) | keywords
    variables, callee = scope.list_variables(node), get_last_name(node.func)
    for index, parameter in enumerate(parameters):
        is_gamma = scope.is_gamma(parameter)
        names = [name for name in variables if name.removeprefix("self.") == parameter]
        names = scope.gamma_names if is_gamma else names
        if not names and parameter not in arguments:
            names = [name for name in scope.parameters if not scope.usages[name]]
        mistake = "gamma-not-passed-on" if is_gamma else "argument-not-passed-on"
        for name in names:
            value, current = ast.Name(name), arguments.get(parameter)
            if current and format_node(current) == name:
                continue
            calls = []
            if not current:
                keyword = ast.keyword(parameter, value)
                calls.append(ast.Call(node.func, node.args, [*node.keywords, keyword]))
            elif parameter not in keywords and len(node.args) < len(parameters):
                shifted = [*node.args[:index], value, *node.args[index:]]
                calls.append(ast.Call(node.func, shifted, node.keywords))
            edits = [scope.parsed.replace_node(node, format_node(c), mistake, 0) for c in calls]
            if current and is_gamma:
                edits.append(scope.parsed.replace_node(current, name, mistake, 0))
            # An argument at another position is misordered, and not omitted.
            if name not in map(format_node, node.args):
                description = f"pass `{name}` to `{callee}`"
                yield from (replace(e, description=description, callee=callee) for e in edits)


def pass_argument_everywhere(scope: Scope, node: ast.AST) -> Iterator[Edit]:
    """Yield an edit that passes gamma in all calls of the function `node` that omit it."""
    if node is not scope.root:
        return
    edits_by_call: defaultdict[ast.AST, list[Edit]] = defaultdict(list)
    for call in scope.nodes:
        for edit in pass_argument(scope, call):
            is_nested = any(each in edits_by_call for each in scope.parsed.iter_ancestors(call))
            if edit.mistake == "gamma-not-passed-on" and not is_nested:
                edits_by_call[call].append(edit)
    edits = [first for first, *_ in edits_by_call.values()]
    if len(edits) > 1:
        yield replace(
            edits[0],
            replacements=tuple(each for edit in edits for each in edit.replacements),
            lines=tuple(dict.fromkeys(line for edit in edits for line in edit.lines)),
            description=" and ".join(dict.fromkeys(edit.description for edit in edits)),
        )


def add_absolute_value(scope: Scope, node: ast.AST) -> Iterator[Edit]:
    """Yield edits that take the absolute value of the difference `node` in `scope`."""
    match node:
        case ast.BinOp(left=left, op=ast.Sub(), right=right):
            if isinstance(left, ast.Constant) or isinstance(right, ast.Constant):
                return
            if not _get_absolute_operand(scope.parsed.parents[node]):
                sides = [_get_absolute_operand(side) or side for side in (left, right)]
                text = f"abs({' - '.join(map(format_operand, sides))})"
                is_misplaced = sides != [left, right]
                mistake = "wrong-grouping" if is_misplaced else "no-absolute-value"
                yield scope.parsed.replace_node(node, text, mistake, 0)


def _get_absolute_operand(node: ast.AST) -> ast.expr | None:
    """Return `x` if `node` is `abs(x)`."""
    match node:
        case ast.Call(func=callee, args=[operand]):
            return operand if get_last_name(callee) in ("abs", "fabs", "absolute") else None
    return None


def add_copy(scope: Scope, node: ast.AST) -> Iterator[Edit]:
    """Yield edits that copy a table which `node` in `scope` assigns or passes to a function."""
    match node:
        case ast.Assign(value=ast.Tuple(elts=values)):
            rank = 0
        case ast.Assign(value=value):
            values, rank = [value], 0
        case ast.Call(func=callee, args=values) if (
            scope.find_parameters(node) or get_last_name(callee) == "append"
        ):
            rank = 3
        case _:
            return
    for value in values:
        if isinstance(value, ast.Name | ast.Attribute | ast.Subscript):
            text = format_node(value)
            if "index" not in scope.usages[text] and not scope.is_gamma(text):
                yield scope.parsed.replace_node(value, f"{text}.copy()", "missing-copy", rank)


def _is_term(scope: Scope, node: ast.expr) -> bool:
    """Return whether `node` is a summand, or an update that may be one."""
    if isinstance(node, ast.Constant) or not isinstance(getattr(node, "ctx", ast.Load()), ast.Load):
        return False
    match scope.parsed.parents[node]:
        case ast.BinOp(op=ast.Add() | ast.Sub()) | ast.AugAssign():
            return True
        case ast.GeneratorExp(elt=item) | ast.ListComp(elt=item):
            return node is item
        case ast.Assign() | ast.Return():
            return isinstance(node, ast.BinOp | ast.Subscript)
    return False


def _is_discounted(scope: Scope, node: ast.expr) -> bool:
    """Return whether a discount variable of `scope` is a factor of `node`."""
    return any(scope.is_gamma(format_node(factor)) for factor in list_factors(node))


def _list_outcome_variables(scope: Scope, index: int) -> list[str]:
    """Return the variables of `scope` to which item `index` of an outcome is unpacked."""
    targets = (n for n in scope.nodes if isinstance(n, ast.Tuple) and isinstance(n.ctx, ast.Store))
    names = (get_last_name(n.elts[index]) for n in targets if len(n.elts) == _OUTCOME_LENGTH)
    return list(dict.fromkeys(filter(None, names)))


def _list_state_variables(scope: Scope, node: ast.AST) -> list[str]:
    """Return the variables that may hold a state at `node`."""
    names = [*scope.list_by_role("state"), *scope.list_loop_variables(node)]
    return [name for name in names if scope.usages[name]]


def insert_factor(scope: Scope, node: ast.AST) -> Iterator[Edit]:
    """Yield edits that multiply the term `node` in `scope` by gamma or by a probability."""
    if not isinstance(node, ast.expr) or not _is_term(scope, node):
        return
    factors = list(map(format_node, list_factors(node)))
    loop_variables = scope.list_loop_variables(node)
    options = [
        (name, "missing-factor", 3) if scope.usages[name] else (name, "gamma-ignored", 1)
        for name in scope.gamma_names
    ]
    for name in dict.fromkeys([*loop_variables, *scope.list_variables(node)]):
        if not scope.usages[name] and name not in scope.parameters:
            # Where the term is one variable, `name` may have been meant instead of it.
            options.append((name, "missing-factor", 5 if isinstance(node, ast.Name) else 2))
        elif name in loop_variables and "index" not in scope.usages[name]:
            options.append((name, "missing-factor", 4))
    indices = _list_state_variables(scope, node)
    for role, index_count in (("policy_matrix", 2), ("transitions", 3)):
        for table in scope.list_by_role(role) if len(indices) >= index_count else ():
            entry = table + "".join(f"[{name}]" for name in indices[:index_count])
            options.append((entry, "missing-factor", 4))
    for factor, mistake, rank in options:
        if factor not in factors:
            text = f"{factor} * {format_operand(node)}"
            yield scope.parsed.replace_node(node, text, mistake, rank)


def use_gamma(scope: Scope, node: ast.AST) -> Iterator[Edit]:
    """Yield edits that replace the constant factor `node` in `scope` with gamma."""
    if isinstance(node, ast.Constant) and isinstance(node.value, float) and 0.1 < node.value <= 1:
        is_default = isinstance(scope.parsed.parents[node], ast.arguments)
        for name in () if is_default else scope.gamma_names:
            yield scope.parsed.replace_node(node, name, "gamma-ignored", 0)


def guard_terminal_states(scope: Scope, node: ast.AST) -> Iterator[Edit]:
    """Yield edits that make the future value `node` in `scope` zero once the episode has ended."""
    if not isinstance(node, ast.expr) or not _is_term(scope, node):
        return
    flags, tables = _list_outcome_variables(scope, -1), scope.list_by_role("terminal")
    masks = [f"(not {name})" for name in flags]
    for table in tables:
        states = _list_state_variables(scope, node)[:1]
        masks += [f"(not {table}[{state}])" for state in states]
        masks += [] if states else [f"~{table}", f"~{table}[:, None]"]
    # A second guard would only compensate for a fault in the first.
    has_guard = any(scope.usages[name] for name in (*flags, *tables))
    rank = 1 if _is_discounted(scope, node) and not has_guard else 5
    for mask in masks:
        text = f"{format_operand(node)} * {mask}"
        yield scope.parsed.replace_node(node, text, "terminal-keeps-paying", rank)


def add_reward(scope: Scope, node: ast.AST) -> Iterator[Edit]:
    """Yield edits that add the reward to `node` in `scope`: a discounted value, a 0 or a skip."""
    if not isinstance(node, ast.BinOp | ast.Constant | ast.Continue):
        return
    parsed, states = scope.parsed, _list_state_variables(scope, node)[:1]
    rewards = _list_outcome_variables(scope, 2)
    for table in scope.list_by_role("state_rewards"):
        rewards += [f"{table}[{state}]" for state in states] or [table]
    for reward in rewards:
        match node:
            case ast.BinOp() if _is_discounted(scope, node):
                factors = list_factors(node)
                for weight in (None, *factors[:1]):
                    rest = " * ".join(format_operand(f) for f in factors if f is not weight)
                    text = f"{reward} + {rest}"
                    text = f"{format_operand(weight)} * ({text})" if weight else text
                    yield parsed.replace_node(node, text, "missing-term", 3)
            case ast.Constant(value=0) if scope.classify_usage(node) == "value":
                ancestors = parsed.iter_ancestors(node)
                if not states or any(isinstance(each, ast.If | ast.IfExp) for each in ancestors):
                    yield parsed.replace_node(node, reward, "reward-left-out", 2)
            case ast.Continue() if states:
                for table in list_written_tables(scope.root):
                    text = f"{table}[{states[0]}] = {reward}"
                    yield parsed.insert_statement(text, node, node, "terminal-worth-nothing")


def lower_initial_maximum(scope: Scope, node: ast.AST) -> Iterator[Edit]:
    """Yield the edit that starts a running maximum at -inf, and not at the number `node`."""
    match node:
        case ast.Constant(value=int() | float()) | ast.UnaryOp(operand=ast.Constant()):
            target = _find_assignment_target(scope, node)
            is_number = format_node(node) not in ("True", "False")
            if is_number and target and not _is_counter(scope, target):
                yield scope.parsed.replace_node(node, "float('-inf')", "max-from-zero", 2)


def _find_assignment_target(scope: Scope, value: ast.expr) -> ast.expr | None:
    """Return what `value` is assigned to in `scope`, also as an item of a tuple, or None."""
    parent = scope.parsed.parents[value]
    if isinstance(parent, ast.Assign):
        return parent.targets[0]
    if isinstance(parent, ast.Tuple):
        targets = _find_assignment_target(scope, parent)
        if isinstance(targets, ast.Tuple) and len(targets.elts) == len(parent.elts):
            return targets.elts[parent.elts.index(value)]
    return None


def _is_counter(scope: Scope, target: ast.expr) -> bool:
    """Return whether `scope` increments `target`. Starting it at -inf would only remove a cap."""
    name = format_node(target)
    for node in ast.walk(scope.root):
        match node:
            case ast.AugAssign(target=operand) | ast.BinOp(operand, ast.Add(), ast.Constant(1)):
                if format_node(operand) == name:
                    return True
    return False


def raise_iteration_cap(scope: Scope, node: ast.AST) -> Iterator[Edit]:
    """Yield edits that allow more iterations than the number or the loop `node` in `scope`."""
    match node:
        case ast.Constant(value=int(cap)) if 2 < cap < ACCEPTED_CAP:
            bound, rank = node, 2
        case ast.For(target=ast.Name(id=name), iter=ast.Call(args=[bound])) if not scope.usages[
            name
        ] and not isinstance(bound, ast.Constant):
            rank = 4
        case _:
            return
    # A single backup of given values has no stopping rule, but it can truncate a sum.
    has_input = scope.program.exercise.has_input
    is_iterative = has_input("threshold") or has_input("steps") or not has_input("values")
    mistake = "stops-too-early" if is_iterative else "wrong-constant"
    for cap in (ACCEPTED_CAP, 3 * ACCEPTED_CAP):
        yield scope.parsed.replace_node(bound, str(cap), mistake, rank)


def simplify_stopping_rule(scope: Scope, node: ast.AST) -> Iterator[Edit]:
    """Yield edits that make the comparison `node` in `scope` test the threshold as it is given."""
    match node:
        case ast.Compare(left=left, ops=[ast.Lt() | ast.LtE() | ast.Gt() | ast.GtE()]):
            sides = [left, *node.comparators]
        case _:
            return
    for name in scope.list_by_role("threshold"):
        is_tested = name in map(get_last_name, ast.walk(node))
        for side in sides:
            if isinstance(side, ast.Constant) and isinstance(side.value, float):
                yield scope.parsed.replace_node(side, name, "threshold-ignored", 1)
            elif isinstance(side, ast.BinOp) and is_tested:
                has_threshold = name in map(get_last_name, ast.walk(side))
                texts = [name] if has_threshold else map(format_node, (side.left, side.right))
                for text in texts:
                    yield scope.parsed.replace_node(side, text, "extra-operation", 0)


def remove_rounding(scope: Scope, node: ast.AST) -> Iterator[Edit]:
    """Yield edits that drop the call `node` in `scope`, if it rounds."""
    if isinstance(node, ast.Call) and get_last_name(node.func) in _ROUNDING_CALLS and node.args:
        is_method = isinstance(node.args[0], ast.Constant)
        value = getattr(node.func, "value", node.args[0]) if is_method else node.args[0]
        for text in (format_node(value), f"{format_operand(value)}.copy()"):
            yield scope.parsed.replace_node(node, text, "extra-operation", 1)


def encode_policy(scope: Scope, node: ast.AST) -> Iterator[Edit]:
    """Yield edits that turn the actions which `node` in `scope` returns into a policy matrix."""
    numpy_name, returns = scope.program.numpy_name, scope.program.exercise.returns
    if isinstance(node, ast.Return) and node.value and "policy_matrix" in returns:
        sizes = scope.list_by_role("n_actions") + [f"{n}.nA" for n in scope.list_by_role("env")]
        for result, size in product(getattr(node.value, "elts", [node.value]), sizes[:1]):
            text = f"{numpy_name}.eye({size})[{format_node(result)}]"
            yield scope.parsed.replace_node(result, text, "wrong-shape", 4)


def use_float_array(scope: Scope, node: ast.AST) -> Iterator[Edit]:
    """Yield the edit that gives the array constructor `node` in `scope` a float data type."""
    if isinstance(node, ast.Call) and get_last_name(node.func) in _ARRAY_CONSTRUCTORS:
        keywords = [keyword for keyword in node.keywords if keyword.arg != "dtype"]
        call = ast.Call(node.func, node.args, [*keywords, ast.keyword("dtype", ast.Name("float"))])
        yield scope.parsed.replace_node(node, format_node(call), "wrong-data-type", 2)


def extend_cache_key(scope: Scope, node: ast.AST) -> Iterator[Edit]:
    """Yield edits that add a parameter of `scope` to the cache key that `node` assigns."""
    match node:
        case ast.Assign(targets=[ast.Name(id=name)], value=value) if any(
            isinstance(test, ast.Compare)
            and isinstance(test.ops[0], ast.In | ast.NotIn)
            and get_last_name(test.left) == name
            for test in scope.nodes
        ):
            for parameter in scope.parameters:
                text = f"({format_node(value)}, {parameter})"
                yield scope.parsed.replace_node(value, text, "stale-result", 1)


def recompute_global(scope: Scope, node: ast.AST) -> Iterator[Edit]:
    """Yield edits that repeat a top-level assignment in the function `node`, on its parameters."""
    if not isinstance(node, ast.FunctionDef):
        return
    for parsed in scope.program.statements:
        effects, assignment = parsed.statement.effects, parsed.tree.body[0]
        is_read = any(scope.usages[name] for name in effects.binds)
        if isinstance(assignment, ast.Assign) and is_read and effects.reads & {*scope.parameters}:
            text = format_node(assignment)
            edit = scope.parsed.insert_statement(text, node.body[0], node, "stale-result")
            yield replace(edit, rank=1, blamed_statement=parsed.statement, lines=(1,))


OPERATORS = (
    pass_argument_everywhere,
    pass_argument,
    add_absolute_value,
    add_copy,
    use_gamma,
    insert_factor,
    guard_terminal_states,
    add_reward,
    lower_initial_maximum,
    raise_iteration_cap,
    simplify_stopping_rule,
    remove_rounding,
    encode_policy,
    use_float_array,
    extend_cache_key,
    recompute_global,
)
