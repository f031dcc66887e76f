"""Edit operators that change, move, insert or delete a statement of a function."""

import ast
from collections.abc import Iterator
from dataclasses import replace

from grader.grading.repair.edits import Edit, format_node, format_operand
from grader.grading.repair.scopes import Scope

_COMPOUND_STATEMENTS = (ast.For, ast.While, ast.If)
_MOVABLE_STATEMENTS = (ast.Assign, ast.AugAssign, ast.Return, ast.Break, ast.Expr, ast.If)


def change_assignment(scope: Scope, node: ast.AST) -> Iterator[Edit]:
    """Yield edits that make the assignment `node` in `scope` accumulate, or overwrite."""
    replace_node = scope.parsed.replace_node
    match node:
        case ast.AugAssign(target=target, value=value):
            name, text = format_node(target), format_node(value)
            yield replace_node(node, f"{name} = {text}", "wrong-accumulation", 2)
            yield replace_node(node, f"{name} = max({name}, {text})", "wrong-accumulation", 4)
        case ast.Assign(targets=[target], value=value) if scope.parsed.list_loops(node):
            name, text = format_node(target), format_node(value)
            is_accumulating = name in map(format_node, getattr(value, "args", ()))
            if is_accumulating or isinstance(value, ast.Constant) or isinstance(target, ast.Tuple):
                return
            texts = [f"{name} += {text}", f"{name} = max({name}, {text})"]
            if isinstance(value, ast.Compare | ast.UnaryOp | ast.BoolOp):
                texts = [f"{name} = {name} {op} {format_operand(value)}" for op in ("and", "or")]
            for text in texts:
                yield replace_node(node, text, "wrong-accumulation", 2)


def move_statement(scope: Scope, node: ast.AST) -> Iterator[Edit]:
    """Yield edits that move `node` in `scope` into or out of a block, or past a neighbor."""
    parsed = scope.parsed
    if not isinstance(node, _MOVABLE_STATEMENTS) or node is scope.root:
        return
    block, parent = parsed.get_block(node), parsed.parents[node]
    index = block.index(node)
    is_initialization = isinstance(node, ast.Assign) and not isinstance(node.value, ast.BinOp)
    destinations: list[tuple[ast.stmt, bool, int]] = []  # anchor, whether after it, and rank
    if isinstance(parent, _COMPOUND_STATEMENTS):
        destinations.append((parent, True, 2 if node is block[-1] else 4))
        destinations.append((parent, False, 2 if node is block[0] and is_initialization else 4))
    for later in block[index + 1 :]:
        if isinstance(later, ast.For | ast.While):
            destinations.append((later.body[0], False, 2 if is_initialization else 4))
            destinations.append((later, True, 4))
    for previous in block[:index][-1:]:
        destinations.append((previous, False, 3))
        if isinstance(previous, _COMPOUND_STATEMENTS):
            destinations.append((previous.body[-1], True, 2))
    text = format_node(node)
    for anchor, is_after, rank in destinations:
        insertion = parsed.build_insertion(text, anchor, after=is_after)
        relation = "after" if is_after else "before"
        description = f"move `{_format_header(node)}` {relation} `{_format_header(anchor)}`"
        # Of two exchanged statements, either one can be called misplaced.
        lines = (node.lineno, anchor.lineno) if anchor in block and rank == 3 else (node.lineno,)
        replacements = parsed.build_deletion(node), insertion
        yield Edit(parsed.statement, replacements, lines, description, "misplaced-statement", rank)


def _format_header(node: ast.stmt) -> str:
    return format_node(node).partition("\n")[0]


def delete_statement(scope: Scope, node: ast.AST) -> Iterator[Edit]:
    """Yield the edit that deletes `node` from its function in `scope`."""
    if isinstance(node, (*_MOVABLE_STATEMENTS, ast.Continue)) and node is not scope.root:
        deletion, description = (
            scope.parsed.build_deletion(node),
            f"delete `{_format_header(node)}`",
        )
        # Without its stopping rule, a capped loop hides any fault in the measure of change.
        if not any(isinstance(part, ast.Break) for part in ast.walk(node) if part is not node):
            statement, lines = scope.parsed.statement, (node.lineno,)
            yield Edit(statement, (deletion,), lines, description, "extra-statement", 3)


def insert_statement(scope: Scope, node: ast.AST) -> Iterator[Edit]:
    """Yield edits that add a reset, an update or a `return` that `node` in `scope` lacks."""
    parsed, mistake = scope.parsed, "missing-statement"
    match node:
        case (
            ast.AugAssign(target=ast.Name(id=name))
            | ast.Assign(targets=[ast.Name(id=name)], value=ast.Call(args=[ast.Name(), _]))
        ):
            for loop in parsed.list_loops(node)[1:]:
                yield parsed.insert_statement(f"{name} = 0", loop.body[0], node, mistake)
        case ast.While(body=body) | ast.For(body=body) if not parsed.list_loops(node):
            written = list_written_tables(node)
            unwritten = [name for name in scope.list_variables(node) if name not in written]
            unwritten = [name for name in unwritten if name not in scope.parameters]
            for source in written:
                for target in unwritten:
                    text = f"{target} = {source}.copy()"
                    edit = parsed.insert_statement(text, body[-1], node, mistake, after=True)
                    yield replace(edit, rank=5)
        case ast.FunctionDef(body=[*_, last]) if not isinstance(last, ast.Return | ast.While):
            for name in scope.first_lines:
                yield parsed.insert_statement(f"return {name}", last, last, mistake, after=True)


def list_written_tables(node: ast.AST) -> list[str]:
    """Return the variables to whose items `node` assigns."""
    stores = (
        part.value
        for part in ast.walk(node)
        if isinstance(part, ast.Subscript) and isinstance(part.ctx, ast.Store)
    )
    return list(dict.fromkeys(table.id for table in stores if isinstance(table, ast.Name)))


OPERATORS = (change_assignment, delete_statement, move_statement, insert_statement)
