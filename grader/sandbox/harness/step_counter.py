"""Counts and limits the steps of student code, so that no clock decides whether a run ends.

The count comes from the syntax tree, and is therefore the same on every machine. Each execution of
a function body, a loop body or a comprehension item costs one step, plus one per call in it.
"""

import ast
import math
from functools import cache
from typing import Any

_COUNTER_NAME = "__step_counter__"
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


class StepLimitExceeded(BaseException):
    """Ends instrumented code. If that code catches it, its next step raises it again."""


class StepCounter:
    """The counts since the last `restart`. Instrumented code needs `hooks` in its globals."""

    def __init__(self) -> None:
        self.hooks = {_COUNTER_NAME: self}
        self.restart(0)

    @property
    def step_count(self) -> int:
        return self._max_steps - self.remaining_steps

    def restart(self, max_steps: int, max_iterations: float = math.inf) -> None:
        """Allow `max_steps` from now on, and `max_iterations` per run of a conditional loop."""
        self._max_steps = self.remaining_steps = max_steps
        self._max_iterations = max_iterations
        self.iteration_count = 0  # of the longest loop run

    def annotate_answer(self, answer: dict[str, Any]) -> dict[str, Any]:
        """Return `answer` with the counts. After an exceeded limit, it has no outcome."""
        is_exceeded = self.remaining_steps < 0
        counts = {"step_count": self.step_count, "iteration_count": self.iteration_count}
        return answer | counts | ({"results": None, "error": None} if is_exceeded else {})

    def count_steps(self, count: int) -> bool:
        """Add `count` steps and return True, or raise StepLimitExceeded."""
        self.remaining_steps -= count
        if self.remaining_steps < 0:
            raise StepLimitExceeded
        return True

    def count_iteration(self, previous_count: int) -> int:
        """Return `previous_count` + 1. If that exceeds `max_iterations`, the next step raises."""
        if previous_count >= self.iteration_count:
            self.iteration_count = previous_count + 1
            if self.iteration_count > self._max_iterations:
                self._max_steps, self.remaining_steps = self.step_count - 1, -1
        return previous_count + 1


def instrument_source(source: str) -> ast.Module:
    """Return the syntax tree of `source`, with updates of a `StepCounter`."""
    tree = ast.parse(source)
    _instrument_node(tree)
    return tree


def _instrument_node(node: ast.AST) -> tuple[int, bool]:
    """Instrument `node`. Return its uncounted calls, and whether it can exit the enclosing loop."""
    call_count = int(isinstance(node, ast.Call))
    has_exit = isinstance(node, ast.Break | ast.Return)
    for child in list(ast.iter_child_nodes(node)):
        if not isinstance(child, ast.Name | ast.Constant | ast.expr_context | ast.operator):
            child_call_count, child_has_exit = _instrument_node(child)
            call_count, has_exit = call_count + child_call_count, has_exit or child_has_exit
            if isinstance(child, ast.While) or (isinstance(child, ast.For) and child_has_exit):
                _count_iterations(child, node)
    if isinstance(node, _COMPREHENSIONS):
        node.generators[-1].ifs.insert(0, _parse_step_call(1 + call_count, node.lineno))
    elif isinstance(node, ast.For | ast.While | ast.FunctionDef):
        node.body[:0] = _parse_step_update(1 + call_count, node.lineno)
    else:
        return call_count, has_exit
    return 0, has_exit and not isinstance(node, ast.FunctionDef)


@cache  # the candidates of a search share these nodes, which compiling does not modify
def _parse_step_call(step_count: int, line: int) -> ast.expr:
    call = ast.parse(f"{_COUNTER_NAME}.count_steps({step_count})", mode="eval").body
    return ast.increment_lineno(call, line - 1)


@cache
def _parse_step_update(step_count: int, line: int) -> list[ast.stmt]:
    """Return `count_steps(step_count)` inlined at `line`. A call would take twice as long."""
    remaining = f"{_COUNTER_NAME}.remaining_steps"
    update = ast.parse(f"{remaining} -= {step_count}")
    check = ast.parse(f"if {remaining} < 0: {_COUNTER_NAME}.count_steps(0)")
    return [ast.increment_lineno(module, line - 1).body[0] for module in (update, check)]


def _count_iterations(loop: ast.For | ast.While, parent: ast.AST) -> None:
    """Give `loop` a counter variable, which `parent` initializes before it."""
    name = f"__iterations_{loop.lineno}__"
    source = f"{name} = 0; {name} = {_COUNTER_NAME}.count_iteration({name})"
    initialization, update = ast.parse(source).body
    loop.body.insert(0, update)
    for _, block in ast.iter_fields(parent):
        if isinstance(block, list) and loop in block:
            block.insert(block.index(loop), initialization)
