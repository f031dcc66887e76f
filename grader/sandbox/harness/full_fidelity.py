"""Runs statements in the real IPython shell, as Jupyter does, and interrupts slow optional ones."""

import ast
import builtins
import importlib
import itertools
import signal
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

import numpy as np

from grader.sandbox.harness.inspection import CELL_FILE
from grader.sandbox.harness.protocol import Code

_DEMO_SECONDS = 0.05
# A share of the CPU limit, so that a statement is interrupted before the host kills the kernel.
_OPTIONAL_SHARE = 0.5
_INTERRUPT_INTERVAL_SECONDS = 0.01


class _StatementTimeout(BaseException):
    """An optional statement has used up its CPU time."""


class ShellExecutor:
    """Executes statements with `shell.run_cell`. One per kernel, since it records the slow ones."""

    def __init__(self, shell: Any, cpu_seconds: float) -> None:
        self._shell, self._cpu_seconds = shell, cpu_seconds
        self._slow_statements: set[Code] = set()
        self._statement = Code(0, 1, "")
        self._serial_numbers = itertools.count(1)
        shell.compile.get_code_name = self._build_file_name
        shell.showtraceback = shell.showsyntaxerror = shell.ask_exit = lambda *args, **options: None
        shell.display_formatter.active_types = ["text/plain"]  # no figure is rendered to an image
        shell.ast_transformers.append(_LegacyScalarTransformer())
        vars(builtins).update(__to_scalar__=_convert_to_scalar, __to_element__=_convert_to_element)

    def execute_statement(self, statement: Code, *, is_optional: bool, is_demo: bool) -> None:
        """Run `statement` and raise its exception, if any.

        With `is_optional`, it is interrupted when slow. With `is_demo`, it is also skipped if it
        was slow in an earlier run.
        """
        is_slow = statement in self._slow_statements
        if is_demo and is_slow:
            return
        seconds = _DEMO_SECONDS if is_demo or is_slow else self._cpu_seconds * _OPTIONAL_SHARE
        self._statement, start_time = statement, time.process_time()
        with _interrupt_after(seconds if is_optional else 0):
            result = self._shell.run_cell(statement.source, silent=True)
        if is_optional and time.process_time() - start_time > seconds:
            self._slow_statements.add(statement)
        importlib.invalidate_caches()  # it may have written a module
        if not isinstance(result.error_in_exec, _StatementTimeout):
            result.raise_error()

    def _build_file_name(self, raw_source: str, source: str, number: int) -> str:
        # Any other source is the body of a cell magic, which starts one line further down.
        line_offset = self._statement.line - (raw_source == self._statement.source)
        return CELL_FILE.format(self._statement.cell, line_offset, next(self._serial_numbers))


@contextmanager
def _interrupt_after(cpu_seconds: float) -> Iterator[None]:
    """Raise `_StatementTimeout` in student code after `cpu_seconds`; never if that is 0."""
    if sys.platform == "win32":  # no CPU timer: the host's limit applies
        yield
        return
    signal.signal(signal.SIGPROF, _schedule_interrupt)
    signal.setitimer(signal.ITIMER_PROF, cpu_seconds, _INTERRUPT_INTERVAL_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        sys.settrace(None)


def _schedule_interrupt(signal_number: int, frame: FrameType | None) -> None:
    """Raise at the next line of student code. Raising here could leave a library half imported."""

    def raise_timeout(frame: FrameType, event: str, argument: Any) -> Any:
        if event == "line":
            raise _StatementTimeout
        return raise_timeout

    for caller, _ in traceback.walk_stack(frame):
        if caller.f_code.co_filename.startswith("<cell "):
            caller.f_trace = raise_timeout
            sys.settrace(lambda *_: None)


class _LegacyScalarTransformer(ast.NodeTransformer):
    """Restores what NumPy allowed before 2.4: an array of one element converts to a scalar."""

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        is_conversion = getattr(node.func, "id", None) in ("int", "float")
        if is_conversion and len(node.args) == 1 and not isinstance(node.args[0], ast.Starred):
            node.args = [_build_call("__to_scalar__", node.args[0])]
        return node

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        return (
            self._convert_value(node, node.targets[0])
            if len(node.targets) == 1
            else self.generic_visit(node)
        )

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        return self._convert_value(node, node.target)

    def _convert_value(self, node: ast.Assign | ast.AugAssign, target: ast.expr) -> ast.AST:
        self.generic_visit(node)
        # The container is evaluated twice, so it must hold no call.
        if isinstance(target, ast.Subscript) and not any(
            isinstance(part, ast.Call) for part in ast.walk(target.value)
        ):
            node.value = _build_call("__to_element__", node.value, target.value)
        return node


def _build_call(function_name: str, *arguments: ast.expr) -> ast.expr:
    return ast.copy_location(
        ast.Call(ast.Name(function_name, ast.Load()), list(arguments), []), arguments[0]
    )


def _convert_to_scalar(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.size != 1:
        raise TypeError("only length-1 arrays can be converted to Python scalars")
    return value.item() if isinstance(value, np.ndarray) else value


def _convert_to_element(value: Any, container: Any) -> Any:
    is_numeric_array = isinstance(container, np.ndarray) and container.dtype != object
    return (
        value.flat[0]
        if is_numeric_array and isinstance(value, np.ndarray) and value.size == 1
        else value
    )
