"""Observes student code: its output, its exceptions, the arguments it reads and what it calls."""

import dis
import errno
import inspect
import io
import os
import re
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import numpy as np

from grader.adapters.interface import Signature

# The file name of compiled code: its cell, the count of lines above it there, and a serial number.
CELL_FILE = "<cell {} +{} #{}>"
_CELL_FILE_PATTERN = re.compile(r"<cell (\d+) \+(\d+) ")
_MAX_FRAMES = 5
_LINEAR_SOLVERS = frozenset(
    {"solve", "inv", "pinv", "lstsq", "spsolve", "lu_solve", "splu", "gmres"}
)


class OutputBuffer(io.TextIOBase):
    """A text stream that keeps the first `limit` characters and discards the rest."""

    encoding = "utf-8"

    def __init__(self, limit: int) -> None:
        self._limit, self._text = limit, ""

    def write(self, text: str) -> int:
        if len(self._text) < self._limit:
            self._text += text[: self._limit - len(self._text)]
        return len(text)

    def pop_text(self) -> str:
        """Return the buffered text, and clear the buffer."""
        text, self._text = self._text, ""
        return text


def locate_frames(
    frames: Iterable[tuple[FrameType, int]], scratch_directory: Path
) -> list[tuple[int | str, int]]:
    """Return the origin and line of the innermost `frames` that belong to the submission.

    The origin is a cell number, or a module's path relative to `scratch_directory`.
    """
    lines = ((frame.f_code.co_filename, line) for frame, line in frames)
    return _locate_lines(lines, scratch_directory)


def _locate_lines(
    lines: Iterable[tuple[str, int | None]], scratch_directory: Path
) -> list[tuple[int | str, int]]:
    prefix = f"{scratch_directory}{os.sep}"
    locations: list[tuple[int | str, int]] = []
    for file_name, line in lines:
        if match := _CELL_FILE_PATTERN.match(file_name):
            locations.append((int(match[1]), int(match[2]) + (line or 1)))
        elif (path := os.path.normpath(file_name)).startswith(prefix):
            locations.append((path.removeprefix(prefix).replace(os.sep, "/"), line or 1))
    return locations[-_MAX_FRAMES:]


def describe_error(error: BaseException, scratch_directory: Path) -> dict[str, Any]:
    """Return the type, message and stack frames of `error` as size-limited JSON data.

    Frames in modules are relative to `scratch_directory`.
    """
    frames = locate_frames(traceback.walk_tb(error.__traceback__), scratch_directory)
    if isinstance(error, SyntaxError) and isinstance(error.lineno, int):
        frames += _locate_lines([(str(error.filename), error.lineno)], scratch_directory)
    try:
        message = str(error)[:500]
    except Exception:
        message = ""
    return {
        "type": type(error).__name__[:80],
        "message": message,
        "stack_frames": frames,
        "name": str(getattr(error, "name", None) or "")[:200]
        if isinstance(error, ImportError | NameError)
        else "",
        "is_os_error": any(map(_is_os_error, (error, error.__cause__))),
    }


def _is_os_error(error: BaseException | None) -> bool:
    """Return whether `error` is a denied or missing resource; exceeding `limits.file_mb` is not."""
    return isinstance(error, OSError) and error.errno != errno.EFBIG


def is_result_list(result: Any, signature: Signature) -> bool:
    """Return whether `result` is a list of the several results of `signature`, and not a table."""
    if not isinstance(result, list) or not 1 < len(result) <= len(signature.returns):
        return False
    return any(isinstance(part, list | dict | np.ndarray) for part in result)


def classify_containers(result: Any, signature: Signature) -> list[str]:
    """Return "list", "dict" or "array" for each part of `result`, which `signature` declares."""
    has_parts = isinstance(result, tuple) or is_result_list(result, signature)
    parts = result[:8] if has_parts else [result]
    return [
        "list" if isinstance(part, list) else "dict" if isinstance(part, dict) else "array"
        for part in parts
    ]


def inspect_function(function: Any, signature: Signature) -> dict[str, Any]:
    """Return the roles in `signature` that `function` never reads, and whether it computes."""
    if not inspect.isfunction(function):
        return {}
    read_names, computes = _scan_bytecode(function.__code__)
    unread = [
        role
        for name, role in signature.get_parameter_roles(function).items()
        if name not in read_names
    ]
    return {"unread": unread, "computes": computes}


@cache
def _scan_bytecode(code: CodeType) -> tuple[set[str], bool]:
    """Return the local names that `code` reads, and whether it has a call, jump or operator."""
    read_names, computes = set(code.co_cellvars), False
    for instruction in dis.get_instructions(code):
        if "LOAD_FAST" in instruction.opname:
            read_names.update(
                instruction.argval
                if isinstance(instruction.argval, tuple)
                else [instruction.argval]
            )
        computes = computes or any(
            word in instruction.opname for word in ("CALL", "JUMP", "BINARY", "FOR_ITER")
        )
    return read_names, computes


@contextmanager
def detect_policy_evaluation(function: Any, state_count: int) -> Iterator[list[str]]:
    """Yield a list that receives the name of the first policy evaluation that `function` calls.

    That is a linear solver, or a student's function that has "eval" in its name or is passed a
    policy over `state_count` states.
    """
    evaluations: list[str] = []

    def is_policy(value: Any) -> bool:
        try:
            table = np.asarray(
                list(value.values()) if isinstance(value, dict) else value, dtype=float
            )
        except (TypeError, ValueError):
            return False
        if table.shape == (state_count,):
            return bool(table.any() and (np.nan_to_num(table) % 1 == 0).all())
        return (
            table.ndim == 2
            and len(table) == state_count
            and bool(np.isclose(table.sum(axis=1), 1).any())
        )

    def inspect_call(frame: FrameType, event: str, argument: Any) -> None:
        code = frame.f_code
        if event == "call" and code is not getattr(function, "__code__", None):
            arguments = (frame.f_locals.get(name) for name in code.co_varnames[: code.co_argcount])
            is_student_code = code.co_filename.startswith("<cell ")
            if code.co_name in _LINEAR_SOLVERS or (
                is_student_code and ("eval" in code.co_name or any(map(is_policy, arguments)))
            ):
                evaluations.append(code.co_name)
                sys.setprofile(None)

    sys.setprofile(inspect_call)
    try:
        yield evaluations
    finally:
        sys.setprofile(None)
