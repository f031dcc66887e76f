"""Splits cells into top-level statements, so that part of a cell can run without the rest."""

import ast
import re
import textwrap
import warnings
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

from grader.submissions.effects import Effects, analyze_effects
from grader.submissions.python2 import convert_python2
from grader.submissions.submission import Cell
from grader.submissions.syntax import (
    PARSE_ERRORS,
    find_newer_syntax,
    parse_statements,
    split_logical_lines,
)

# Magics that run their Python in the notebook's namespace, and only add timing or hide output.
_WRAPPER_MAGIC = re.compile(
    r"^[ \t]*%%(?:time|capture|prun)\b.*$|(?<![\w%\"'])%time[ \t]+", re.MULTILINE
)
_MAGIC = re.compile(r"^[ \t]*[%!?]|=\s*[%!]|\?\s*$|\A\s*[ \t]\S", re.MULTILINE)
_STARTS_STATEMENT = re.compile(r"(?!(?:else|elif|except|finally|return)\b)[^\W\d]|@")
_FUNCTION_DEFINITION = re.compile(r"^[ \t]*def[ \t]+(\w+)", re.MULTILINE)
_CLASS_DEFINITION = re.compile(r"^class[ \t]+(\w+)", re.MULTILINE)
_METHOD_START = re.compile(r"([ \t]+)(?:def[ \t]+\w|@\w)")
_WRITTEN_MODULE = re.compile(r"\s*%%(?:writefile|file)[ \t].*\.py[ \t]*$", re.MULTILINE)
_MAY_END_STATEMENT = re.compile(r"""[)\]}"']""")
_IS_INCOMPLETE = re.compile("never closed|unterminated triple")
_MAX_JOINED_BLOCKS = 30


@dataclass(frozen=True, eq=False)
class Statement:
    """A top-level statement, with its cell number and its 1-based line in that cell."""

    cell: int
    line: int
    code: str
    effects: Effects


@dataclass(frozen=True)
class InvalidBlock:
    """A block of a cell that is not valid Python."""

    cell: int
    line: int
    code: str
    error_line: int
    message: str
    needs_newer_python: bool = False  # `code` is valid in a newer Python than this one
    method: str = ""  # "Class.method", if `code` is one method of a class that is otherwise valid

    @property
    def defines(self) -> list[str]:
        if self.method:
            return [self.method]
        functions, classes = (
            pattern.findall(self.code) for pattern in (_FUNCTION_DEFINITION, _CLASS_DEFINITION)
        )
        methods = [f"{owner}.{name}" for owner in classes[:1] for name in functions]
        return [*functions, *classes, *methods]


@dataclass(frozen=True)
class Script:
    """The parsed code of a submission, in source order."""

    cells: Sequence[Cell]
    statements: tuple[Statement, ...]
    invalid_blocks: tuple[InvalidBlock, ...]


def parse_cells(
    cells: Sequence[Cell], handout_magics: Collection[str] = (), *, allow_python2: bool = False
) -> Script:
    """Parse the code in `cells`. A block with a syntax error becomes an InvalidBlock.

    A cell under one of the cell magics `handout_magics` is parsed as if it had no magic.
    `allow_python2` converts print statements and tabs.
    """
    code_cells = (_remove_magic(cell, handout_magics) for cell in cells if cell.kind == "code")
    if allow_python2:
        code_cells = (cell._replace(source=convert_python2(cell.source)) for cell in code_cells)
    pieces = [
        piece for cell in code_cells for piece in (*_split_cell(cell), *_check_written_module(cell))
    ]
    statements = tuple(piece for piece in pieces if isinstance(piece, Statement))
    return Script(
        cells,
        statements,
        _mark_newer_syntax([piece for piece in pieces if isinstance(piece, InvalidBlock)], cells),
    )


def _remove_magic(cell: Cell, magics: Collection[str]) -> Cell:
    match = re.match(r"(\s*)%%(\w+).*", cell.source)
    if not match or match[2] not in magics:
        return cell
    return cell._replace(source=match[1] + cell.source[match.end() :])


def _check_written_module(cell: Cell) -> list[InvalidBlock]:
    """Return the invalid definitions in `cell`, if it writes a module with `%%writefile`."""
    pieces = _split_written_module(cell)
    return [piece for piece in pieces if isinstance(piece, InvalidBlock) and piece.defines]


def _split_written_module(cell: Cell) -> Iterator[Statement | InvalidBlock]:
    if cell.kind == "code" and _WRITTEN_MODULE.match(cell.source):
        yield from _split_cell(_remove_magic(cell, ("writefile", "file")))


def find_written_definition(cells: Sequence[Cell], name: str) -> Statement | None:
    """Return the last statement that binds `name` in a module that one of `cells` writes."""
    pieces = [piece for cell in cells for piece in _split_written_module(cell)]
    statements = (piece for piece in reversed(pieces) if isinstance(piece, Statement))
    return next((each for each in statements if name in each.effects.binds), None)


def extract_method(definition: Statement, method: str) -> Statement | None:
    """Return the last `def` of `method` in the class `definition` as a statement, or None."""
    match parse_statements(definition.code):
        case [ast.ClassDef(body=body)]:
            for node in reversed(body):
                if isinstance(node, ast.FunctionDef) and node.name == method:
                    # Padded to the original line count, which excerpts of the cell need.
                    start = min([node.lineno, *(part.lineno for part in node.decorator_list)])
                    code = _unparse_without_docstring(node)
                    padding = "\n" * ((node.end_lineno or start) - start - code.count("\n"))
                    line = definition.line + start - 1
                    return Statement(definition.cell, line, code + padding, analyze_effects([node]))
    return None


def _unparse_without_docstring(function: ast.FunctionDef) -> str:
    if ast.get_docstring(function) is not None:
        function.body[0] = ast.Pass()
    return ast.unparse(function)


def _mark_newer_syntax(
    blocks: list[InvalidBlock], cells: Sequence[Cell]
) -> tuple[InvalidBlock, ...]:
    """Return `blocks`, with `needs_newer_python` set on those that a newer Python accepts.

    Whole `cells` are checked too, because recovery splits an unparsable statement at unindented
    lines.
    """
    cell_numbers = {block.cell for block in blocks}
    sources = {
        cell.number: _translate_magics(cell.source) for cell in cells if cell.number in cell_numbers
    }
    newer_sources = find_newer_syntax(
        [*sources.values(), *(textwrap.dedent(b.code) for b in blocks)]
    )
    return tuple(
        replace(block, needs_newer_python=True)
        if textwrap.dedent(block.code) in newer_sources or sources[block.cell] in newer_sources
        else block
        for block in blocks
    )


def _split_cell(cell: Cell) -> Iterator[Statement | InvalidBlock]:
    parse = _parse_cell if len(cell.source) < 20_000 else _parse_cell.__wrapped__
    for line, code, outcome in parse(cell.source):
        if isinstance(outcome, Effects):
            yield Statement(cell.number, line, code, outcome)
        else:
            yield InvalidBlock(
                cell.number, line, code, outcome.line, outcome.message, method=outcome.method
            )


class _ParseFailure(NamedTuple):
    line: int
    message: str
    method: str = ""


# The first line, the code, and either its effects or its syntax error.
_ParsedBlock = tuple[int, str, Effects | _ParseFailure]


@lru_cache(maxsize=512)  # most cells come from the handout and repeat across submissions
def _parse_cell(source: str) -> tuple[_ParsedBlock, ...]:
    try:
        return _parse_source(source, 1)
    except PARSE_ERRORS:
        pass
    source = _translate_magics(source)
    try:
        return _parse_source(source, 1)
    except PARSE_ERRORS:
        return tuple(_parse_with_recovery(source))


def _translate_magics(source: str) -> str:
    source = _WRAPPER_MAGIC.sub("", source)
    if not _MAGIC.search(source):
        return source
    # IPython is slow to import, and often not needed.
    from IPython.core.inputtransformer2 import TransformerManager

    # The transformer drops leading blank lines, which would shift the line numbers.
    blank_lines = source[: len(source) - len(source.lstrip())].count("\n")
    manager = TransformerManager()

    def translate_magic(line: str) -> str:
        code = "".join(manager.do_token_transforms(line.splitlines(keepends=True)))
        return code + "\n" * (line.count("\n") - code.count("\n"))

    try:
        lines = (source.removesuffix("\n") + "\n").splitlines(keepends=True)
        transforms: list[Any] = [*manager.cleanup_transforms, *manager.line_transforms]
        for transform in transforms:
            lines = transform(lines)
        # `transform_cell` tokenizes the whole cell again for each magic, which is quadratic.
        logical_lines = split_logical_lines("".join(lines))
        return "\n" * blank_lines + "".join(
            translate_magic(text) if magic else text for text, magic in logical_lines
        )
    except (*PARSE_ERRORS, RuntimeError, IndexError):
        return source


def _parse_source(source: str, first_line: int) -> tuple[_ParsedBlock, ...]:
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(source)
        # Some errors, such as `return` outside a function, are raised only by the compiler.
        compile(tree, "", "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    groups: list[tuple[int, list[ast.stmt]]] = []
    for node in tree.body:
        start = min(part.lineno for part in [node, *getattr(node, "decorator_list", [])])
        if groups and start == groups[-1][1][-1].end_lineno:
            groups[-1][1].append(node)
        else:
            groups.append((start, [node]))
    lines = source.split("\n")
    return tuple(
        (
            first_line + start - 1,
            "\n".join(lines[start - 1 : nodes[-1].end_lineno]),
            analyze_effects(nodes),
        )
        for start, nodes in groups
    )


def _parse_with_recovery(source: str) -> Iterator[_ParsedBlock]:
    """Parse each unindented block separately, so that a syntax error affects one function only."""
    lines = source.split("\n")
    starts = [
        line_index
        for line_index, line in enumerate(lines)
        if _STARTS_STATEMENT.match(line) and not lines[line_index - 1].startswith("@")
    ]
    bounds = [*sorted({0, *starts}), len(lines)]
    blocks = ["\n".join(lines[start:end]) for start, end in pairwise(bounds)]
    index = 0
    while index < len(blocks):
        block_count, pieces = _parse_leading_blocks(
            blocks[index : index + _MAX_JOINED_BLOCKS], bounds[index] + 1
        )
        yield from pieces
        index += block_count


def _parse_leading_blocks(
    blocks: list[str], first_line: int
) -> tuple[int, tuple[_ParsedBlock, ...]]:
    """Return the length and statements of the shortest valid prefix of `blocks`.

    If there is none, return 1 and the first block's error. An unindented line inside a string or
    brackets starts a block, but does not start a statement.
    """
    errors: list[Exception] = []
    for count, block in enumerate(blocks, start=1):
        if errors and not _MAY_END_STATEMENT.search(block) and not blocks[count - 2].endswith("\\"):
            continue
        try:
            return count, _parse_source("\n".join(blocks[:count]), first_line)
        except PARSE_ERRORS as error:
            errors.append(error.with_traceback(None))
            if (
                len(errors) > 1
                and str(error) == str(errors[-2])
                and not _IS_INCOMPLETE.search(str(error))
            ):
                break  # appending blocks does not affect this error
    invalid_block = first_line, blocks[0].rstrip(), _describe_failure(errors[0], first_line)
    return 1, _recover_class(blocks[0], first_line) or (invalid_block,)


def _describe_failure(error: Exception, first_line: int, method: str = "") -> _ParseFailure:
    line = first_line - 1 + (getattr(error, "lineno", None) or 1)
    message = f"{type(error).__name__}: {getattr(error, 'msg', 'the code is nested too deeply')}"
    return _ParseFailure(line, message, method)


def _recover_class(source: str, first_line: int) -> tuple[_ParsedBlock, ...]:
    """Return the class `source` and its invalid methods, or nothing if the error is elsewhere.

    In the class, each invalid method is replaced by one that raises a NameError with its name.
    """
    owner, lines = _CLASS_DEFINITION.search(source), source.split("\n")
    indents = {i: match[1] for i, line in enumerate(lines) if (match := _METHOD_START.match(line))}
    if not (owner and indents):
        return ()
    indent = indents[min(indents)]
    # A method may be slightly misindented, whereas a nested function is a whole level deeper.
    starts = [index for index, other in indents.items() if len(other) <= 1.5 * len(indent)]
    invalid_methods: dict[str, _ParsedBlock] = {}
    for start, end in pairwise([*starts, len(lines)]):
        code = "\n".join(lines[start:end]).rstrip()
        if not (function := _FUNCTION_DEFINITION.match(code)):
            continue  # a decorator
        name = f"{owner[1]}.{function[1]}"
        invalid_methods.pop(name, None)  # the last definition counts
        try:
            _parse_source(f"class Owner:\n{indent}pass\n{code}", 1)
        except PARSE_ERRORS as error:
            failure = _describe_failure(error, first_line + start - 2, name)
            invalid_methods[name] = first_line + start, code, failure
            body = f"raise NameError('{name} has a syntax error', name='{name}')"
            placeholder = f"{indent}def {function[1]}(*args, **keywords): {body}"
            lines[start:end] = [placeholder, *[""] * (end - start - 1)]
    try:
        return *_parse_source("\n".join(lines), first_line), *invalid_methods.values()
    except PARSE_ERRORS:
        return ()
