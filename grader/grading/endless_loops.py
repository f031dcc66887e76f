"""Finds the loop that does not terminate, independently of the line that the interrupt hit."""

import ast
from collections.abc import Collection, Iterator
from typing import NamedTuple

from grader.grading.decoding import Frame, StackFrames
from grader.grading.source_analysis import get_last_name
from grader.grading.source_map import SourceMap, SourceUnit

_LOOPS = (ast.While, ast.For)
_SCOPES = (ast.FunctionDef, ast.ClassDef)


class Loop(NamedTuple):
    """A loop in the student's code."""

    unit: SourceUnit
    node: ast.While | ast.For

    @property
    def header(self) -> Frame:
        return self.unit.get_frame(self.node)

    def list_exit_tests(self) -> list[Frame]:
        """Return the lines that decide whether the loop ends, or its header if there are none."""
        tests = [self.unit.get_frame(test) for test in _find_exit_tests(self.node.body)]
        has_test = isinstance(self.node, ast.While) and not isinstance(self.node.test, ast.Constant)
        return [self.header, *tests] if has_test or not tests else tests


def find_outermost_loop(frames: StackFrames, sources: SourceMap) -> Loop | None:
    """Return the outermost loop around `frames` that runs until a condition holds, or None.

    It is the same wherever the interrupt occurs: it is, or contains, the loop that does not end.
    """
    for unit, node in sources.list_enclosing_nodes(frames):
        if isinstance(node, ast.While) or (
            isinstance(node, ast.For) and any(_find_exit_tests(node.body))
        ):
            return Loop(unit, node)
    return None


def list_inner_loops(loop: Loop, sources: SourceMap, excluded: Collection[str]) -> list[Loop]:
    """Return the `while` loops in `loop` and in the functions that it calls, except `excluded`."""
    functions = [(name, *pair) for name, pair in sources.functions.items() if name not in excluded]
    pending: list[tuple[SourceUnit, ast.AST]] = [(loop.unit, loop.node)]
    visited: set[str] = set()
    loops = []
    while pending:
        unit, root = pending.pop()
        nodes = list(ast.walk(root))
        loops += [Loop(unit, n) for n in nodes if isinstance(n, ast.While) and n is not loop.node]
        called = {get_last_name(n.func) for n in nodes if isinstance(n, ast.Call)} - visited
        visited |= called
        pending += [(owner, node) for _, owner, node in functions if node.name in called]
    return loops


def _find_exit_tests(
    body: list[ast.stmt], test: ast.If | None = None, is_nested: bool = False
) -> Iterator[ast.If]:
    """Yield the innermost `if` around each exit in the loop `body`.

    `test` encloses `body`. With `is_nested`, a `break` belongs to an inner loop.
    """
    for node in body:
        is_exit = isinstance(node, ast.Return) or (isinstance(node, ast.Break) and not is_nested)
        if is_exit and test:
            yield test
        elif not isinstance(node, _SCOPES):
            children = [each for each in ast.iter_child_nodes(node) if isinstance(each, ast.stmt)]
            inner_test = node if isinstance(node, ast.If) else test
            yield from _find_exit_tests(children, inner_test, is_nested or isinstance(node, _LOOPS))
