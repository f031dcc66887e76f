"""Locates a failure without a repair: from a traceback, a signature, an import or a loop.

The evidence is a public or diagnostic case, never a hidden one.
"""

import ast
import re
import sys
from collections.abc import Collection, Sequence
from typing import NamedTuple

from grader.grading.comparison import Verdict
from grader.grading.decoding import Error, Frame, StackFrames
from grader.grading.diagnosis import Finding
from grader.grading.endless_loops import find_outermost_loop, list_inner_loops
from grader.grading.exercise_runner import Attempt
from grader.grading.source_map import SourceMap
from grader.results import Location, Problem

# Python's own messages for arguments that do not match the parameters.
_ARGUMENT_MISMATCH = re.compile(
    r"([\w.]+)\(\) (?:takes|missing \d+ required|got (?:an|mul|some)).*"
)
_MODULE_NAMES = (
    "np",
    "numpy",
    "scipy",
    "pd",
    "plt",
    "gym",
    "gymnasium",
)  # besides the standard library
# Other exceptions, such as an IndexError, too often come from a value that another line computed.
_LOCAL_ERROR = re.compile(
    r"(Type|Attribute|Name|Syntax|Indentation|Tab)Error|ValueError: .* values to unpack"
)
_MAX_INNER_LOOPS = 1  # with more, too few of the lines would be at fault


class Cause(NamedTuple):
    """A named mistake with the lines that show it."""

    finding: Finding
    locations: tuple[Location, ...]


def find_cause(attempt: Attempt, verdicts: Sequence[Verdict], sources: SourceMap) -> Cause | None:
    """Return the changed signature or missing import in `sources` that fails `verdicts`, or None.

    `attempt` supplies the signature and the failed statements.
    """
    errors = [v.answer.error for v in verdicts if v.answer and not v.passed]
    if not errors or not errors[0] or any(e is None or e.type != errors[0].type for e in errors):
        return None
    return _find_changed_signature(attempt, errors[0], sources) or _trace_missing_import(
        attempt, errors[0], sources
    )


def locate_problem(problem: Problem | None, sources: SourceMap) -> tuple[Location, ...]:
    """Return the lines of `sources` in the syntax error or exception `problem`, innermost first."""
    is_located = problem and (
        problem.kind == "syntax"
        or (problem.kind == "raised" and _LOCAL_ERROR.match(problem.message))
    )
    return sources.locate_excerpts(reversed(problem.traceback)) if problem and is_located else ()


def locate_failure(
    verdicts: Sequence[Verdict], sources: SourceMap, other_exercises: Collection[str]
) -> tuple[Location, ...]:
    """Return the suspect lines of the first of `verdicts` that raised or exceeded the CPU limit.

    Lines in the functions `other_exercises` are omitted, because those have their own reports.
    """
    if any(verdict.output_errors and not verdict.passed for verdict in verdicts):
        return ()  # incorrect values are then the likely cause, and they arise on another line
    for answer in (verdict.answer for verdict in verdicts if verdict.answer):
        if answer.error:
            if not _LOCAL_ERROR.match(f"{answer.error.type}: {answer.error.message}"):
                return ()
            frames = _select_own_frames(answer.error.stack_frames, sources, other_exercises)
            return sources.locate_frames(reversed(frames))
        if answer.limit == "cpu":
            frames = _select_own_frames(answer.stopped_at, sources, other_exercises)
            if not (loop := find_outermost_loop(frames, sources)):
                return ()
            inner_loops = list_inner_loops(loop, sources, other_exercises)
            if len(inner_loops) > _MAX_INNER_LOOPS:
                return ()
            loops = (loop, *inner_loops)
            return sources.locate_frames(test for each in loops for test in each.list_exit_tests())
    return ()


def _select_own_frames(
    frames: StackFrames, sources: SourceMap, other_exercises: Collection[str]
) -> StackFrames:
    others = {sources.functions[name][1] for name in other_exercises if name in sources.functions}
    return tuple(
        frame
        for frame in frames
        if others.isdisjoint(node for _, node in sources.list_enclosing_nodes((frame,)))
    )


def _find_changed_signature(attempt: Attempt, error: Error, sources: SourceMap) -> Cause | None:
    # Without a frame of the student's, the call that failed is the grader's.
    match = _ARGUMENT_MISMATCH.fullmatch(error.message)
    if error.type != "TypeError" or error.stack_frames or not match:
        return None
    signature, name = attempt.cases.exercise.signature, match[1]
    if name not in sources.functions:
        return None
    unit, function = sources.functions[name]
    if function.name == "__init__" and signature.method:
        expected = signature.select_constructor_parameters().prepend_instance()
    elif name == signature.function or function.name in signature.method_names:
        expected = signature.select_definition_parameters()
    else:
        return None
    text = (
        f"The handout defines `{name}({', '.join(expected.roles)})`, but yours is "
        f"`{name}({ast.unparse(function.args)[:200]})`, so it could not be called."
    )
    locations = sources.locate_frames([unit.get_frame(function)])
    return Cause(Finding("changed-signature", text), locations)


def _trace_missing_import(attempt: Attempt, error: Error, sources: SourceMap) -> Cause | None:
    name = error.name
    if error.type != "NameError" or not name.isidentifier():
        return None
    frames: list[Frame]
    if failed := [
        (statement, failure)
        for statement, failure in attempt.failed_statements.items()
        if statement.effects.imports and name in statement.effects.binds
    ]:
        statement, failure = failed[-1]
        frames = [*reversed(failure.stack_frames), (statement.cell, statement.line)]
        reason = f"its import in cell {statement.cell} raised {failure.type}"
    elif any(name in statement.effects.binds for statement in sources.script.statements):
        return None
    elif inactive_import := _find_inactive_import(name, sources):
        (cell, line), state = inactive_import
        frames, reason = [(cell, line)], f"its import in cell {cell} {state}"
    elif _is_module_use(error, sources):
        cells = [each.cell for each in sources.script.statements if each.effects.imports]
        frames = list(error.stack_frames[-1:])
        reason = "nothing imports it"
        if frames and isinstance(frames[0][0], str):
            reason = "the module that uses it does not import it"
        elif cells:
            reason += f". Your other imports start in cell {cells[0]}"
    else:
        return None
    finding = Finding("missing-import", f"`{name}` is undefined, because {reason}.")
    return Cause(finding, sources.locate_frames(frames))


def _find_inactive_import(name: str, sources: SourceMap) -> tuple[Frame, str] | None:
    """Return the first line that would import `name` if it ran, and why it did not."""
    pattern = re.compile(
        rf"(?P<comment>#\s*)?(?:from [\w.]+ )?import (?:.*(?:,| as) *)?{name}\b(?![\w.]* as )"
    )
    invalid_lines = {(block.cell, block.error_line) for block in sources.script.invalid_blocks}
    for cell in sources.script.cells:
        for number, line in enumerate(cell.source.split("\n"), 1):
            if not (match := pattern.match(line.strip()[:200])):
                continue
            if cell.kind != "code":
                return (cell.number, number), "is not in a code cell"
            if match["comment"]:
                return (cell.number, number), "is commented out"
            if (cell.number, number) in invalid_lines:
                return (cell.number, number), "has a syntax error"
    return None


def _is_module_use(error: Error, sources: SourceMap) -> bool:
    """Return whether the undefined name of `error` is a module's, and is used like one."""
    is_module = error.name in _MODULE_NAMES or error.name in sys.stdlib_module_names
    lines = sources.locate_frames(error.stack_frames[-1:])
    return is_module and any(re.search(rf"\b{error.name}\.\w", line.source) for line in lines)
