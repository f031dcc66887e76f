"""Splits and parses untrusted source, and distinguishes newer Python syntax from syntax errors."""

import ast
import json
import re
import subprocess
import sys
import textwrap
import warnings
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from grader.errors import UngradableSubmissionError

PARSE_ERRORS = (SyntaxError, ValueError, RecursionError, MemoryError)

_NEWEST_VERSION = (3, 15)
_MAX_CHECKED_SOURCES = 2000
_TIMEOUT_SECONDS = 60
# Errors that CPython raises after parsing, such as `return` outside a function. Top-level `await`
# is valid in a cell.
_COMPILER_RULES = "F404,F407,F622,F701,F702,F706,F707"
# A handout's `<YOUR CODE>`, as a statement or as the value of an assignment or a `return`.
_PLACEHOLDER = re.compile(
    r"^([ \t]*+(?:return\b|[\w.,\[\] ]++[-+*/]?=)?[ \t]*+)<[^<>\n]++>", re.MULTILINE
)
_PLACEHOLDER_NAME = "__placeholder__"


def parse_statements(source: str) -> list[ast.stmt] | None:
    """Return the top-level statements of `source`, or None if it is not valid Python."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source).body
    except PARSE_ERRORS:
        return None


def is_unfilled_template(source: str) -> bool:
    """Return whether `source` is a function with placeholders such as `<YOUR CODE>` and no answer.

    A placeholder statement that is left over beside other code is only a syntax error.
    """
    code = _PLACEHOLDER.sub(rf"\1{_PLACEHOLDER_NAME}", textwrap.dedent(source))
    match parse_statements(code):
        case [ast.FunctionDef(body=body)] if _PLACEHOLDER_NAME in code:
            nodes = [node for statement in body for node in ast.walk(statement)]
        case _:
            return False
    lacks_value = any(
        getattr(node.value, "id", None) == _PLACEHOLDER_NAME
        for node in nodes
        if isinstance(node, ast.Return | ast.Assign | ast.AugAssign)
    )
    return lacks_value or not any(isinstance(node, ast.Call | ast.BinOp) for node in nodes)


def find_newer_syntax(sources: Iterable[str]) -> set[str]:
    """Return the `sources` that are invalid in this Python version and valid in a newer one.

    Ruff's parser knows which version introduced each construct. Only the longest
    `_MAX_CHECKED_SOURCES` are checked: a notebook exceeds that count through pasted text, one line
    per source. Raises UngradableSubmissionError if Ruff fails.
    """
    candidates = sorted(dict.fromkeys(sources), key=len, reverse=True)[:_MAX_CHECKED_SOURCES]
    valid = set(candidates) - _find_invalid(candidates, _NEWEST_VERSION)
    return _find_invalid(valid, min(sys.version_info[:2], _NEWEST_VERSION))


def _find_invalid(sources: Collection[str], version: tuple[int, int]) -> set[str]:
    if not sources:
        return set()
    by_filename = {f"{index}.py": source for index, source in enumerate(sources)}
    options = [
        "--isolated",
        "--no-cache",
        "--no-respect-gitignore",
        "--ignore-noqa",
        "--exit-zero",
        "--no-fix",
    ]
    options += [
        f"--select={_COMPILER_RULES}",
        f"--target-version=py{version[0]}{version[1]}",
        "--output-format=json",
    ]
    try:
        from ruff import find_ruff_bin  # type: ignore[import-untyped]

        with TemporaryDirectory(prefix="dpgrade-syntax-") as directory:
            for filename, source in by_filename.items():
                Path(directory, filename).write_bytes(source.encode(errors="replace"))
            command = [find_ruff_bin(), "check", *options, "."]
            process = subprocess.run(
                command, cwd=directory, capture_output=True, check=True, timeout=_TIMEOUT_SECONDS
            )
        return {by_filename[Path(error["filename"]).name] for error in json.loads(process.stdout)}
    except (ImportError, OSError, ValueError, subprocess.SubprocessError) as error:
        raise UngradableSubmissionError(
            "The code has a syntax error, and ruff failed to check it against newer "
            f"Python versions: {error!r:.200}"
        ) from error


_TOKEN = re.compile(
    r"""\#[^\n]*|\\\n|[()\[\]{}\n]
    |(?P<triple>'{3}|"{3})(?:\\.|(?!(?P=triple)).)*+(?P=triple)?
    |(?P<quote>['"])(?:\\.|(?!(?P=quote))[^\n])*+(?P=quote)?""",
    re.DOTALL | re.VERBOSE,
)
# An escape (`%cd`, `!ls`), an assignment from one, or a request for help. Their text is not lexed
# as Python.
_MAGIC_LINE = re.compile(
    r"""[ \t]*+(?:[%!?,;/]
    |(?:[\w., \t()]|\[[^\[\]\n]*+\])++=[ \t]*+[%!](?!=)
    |[\w.*\[\]-]++\?)(?:\\\n|[^\n])*+\n?""",
    re.VERBOSE,
)


class LogicalLine(NamedTuple):
    """A line of source with its continuation lines."""

    text: str  # with its line end
    is_magic: bool


def split_logical_lines(source: str) -> Iterator[LogicalLine]:
    """Yield the logical lines of the IPython `source` in one pass, even if it is invalid.

    The lines concatenate to `source`. An unclosed bracket or triple quote extends to its end.
    """
    start = 0
    while start < len(source):
        magic = _MAGIC_LINE.match(source, start)
        end = magic.end() if magic else _find_line_end(source, start)
        yield LogicalLine(source[start:end], magic is not None)
        start = end


def _find_line_end(source: str, start: int) -> int:
    depth = 0
    for token in _TOKEN.finditer(source, start):
        if token[0] == "\n" and not depth:
            return token.end()
        depth = max(0, depth + (token[0] in "([{") - (token[0] in ")]}"))
    return len(source)


def select_imported_modules(modules: Iterable[str], imports: Collection[str]) -> list[str]:
    """Return, sorted, those of `modules` that are or contain one of the dotted names `imports`."""
    return sorted(m for m in modules if any(f"{name}.".startswith(f"{m}.") for name in imports))
