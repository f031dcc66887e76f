"""Explains why a function returned no comparable result, and whether the cause is external.

A failure whose cause may lie outside the student's code needs attention, and is never a zero.
"""

import ast
import difflib
import platform
import re
from collections.abc import Collection, Iterator, Mapping
from itertools import groupby

from grader.adapters.interface import get_global_name
from grader.assignment.schema import Limits
from grader.grading.comparison import Verdict
from grader.grading.decoding import Answer, Error, StackFrames
from grader.grading.endless_loops import find_outermost_loop
from grader.grading.exercise_runner import Attempt
from grader.grading.source_map import SourceMap, build_excerpt
from grader.results import Excerpt, Problem
from grader.sandbox.installation import OWN_PACKAGES
from grader.submissions.python2 import has_python2_syntax, is_python2_error
from grader.submissions.slicing import ProgramSlice, ProgramSlicer
from grader.submissions.statements import InvalidBlock, Script, Statement
from grader.submissions.syntax import select_imported_modules

_SYNTAX_ERRORS = ("SyntaxError", "IndentationError", "TabError")
_IMPORT_ERRORS = ("ModuleNotFoundError", "ImportError")
# Messages of code that runs under another version of a library, or of Python.
_VERSION_DRIFT = re.compile(
    r"was removed|has been removed|no longer (supported|available)|[Dd]eprecated"
    r"|only 0-dimensional arrays"
    r"|'(DataFrame|Series)' object has no attribute '(append|iteritems|applymap|ix|as_matrix)'"
    r"|'\w+_(matrix|array)' object has no attribute '[AH]'"
    r"|module '(matplotlib\.cm' has no attribute 'get_cmap"
    r"|itertools' has no attribute 'batched"
    r"|math' has no attribute '(sumprod|fma)|copy' has no attribute 'replace)'"
)
_OLD_STEP_RESULT = "too many values to unpack (expected 4"


def find_call_problem(verdict: Verdict, sources: SourceMap, limits: Limits) -> Problem | None:
    """Return the format error, exception or breach of `limits` in `verdict`, quoting `sources`."""
    if verdict.format_error:
        return Problem(kind="shape", message=str(verdict.format_error))
    return build_answer_problem(verdict.answer, sources, limits)


def build_answer_problem(
    answer: Answer | None, sources: SourceMap, limits: Limits
) -> Problem | None:
    """Return the exception or breach of `limits` in `answer`, quoting `sources`."""
    if answer and answer.error:
        return _build_exception_problem(answer.error, sources)
    if not (answer and answer.limit):
        return None
    message = {
        "cpu": f"It was stopped after {limits.cpu_seconds:g} seconds of computing.",
        "wall": f"It was stopped after waiting for {limits.wall_seconds:g} seconds.",
        "memory": f"It was stopped for using more than {limits.memory_mb} MB of memory.",
        "processes": f"It was stopped for exceeding {limits.processes} processes or threads.",
        "result": f"It was stopped for returning more than {limits.result_mb} MB.",
        "crash": "It made Python exit or crash.",
    }[answer.limit]
    frames = answer.stopped_at
    if answer.limit == "cpu" and (loop := find_outermost_loop(frames, sources)):
        frames = (loop.header,)  # the line that the interrupt hit differs between runs
    return Problem(kind="limit", message=message, traceback=_build_traceback(frames, sources))


def find_definition_problem(
    attempt: Attempt, sources: SourceMap, slicer: ProgramSlicer
) -> Problem | None:
    """Return why `sources` never defined the function of `attempt` or one it calls, or None."""
    script = sources.script
    name, answer = attempt.cases.exercise.name, attempt.first_failure.answer
    is_undefined = bool(answer and answer.undefined)
    definition = slicer.find_definition(name)
    if block := find_invalid_block(attempt, script, slicer):
        frame = build_excerpt(script.cells, block.cell, block.error_line)
        return Problem(kind="syntax", message=block.message, traceback=(frame,))
    if not is_undefined:
        return None
    if definition in attempt.failed_statements:
        return _build_exception_problem(attempt.failed_statements[definition], sources)
    if definition:
        frame = build_excerpt(script.cells, definition.cell, definition.line)
        return Problem(
            kind="missing",
            message=f"`{name}` is not a function once this has run.",
            traceback=(frame,),
        )
    others = [other for other in slicer.functions if other not in slicer.graded]
    nearest = difflib.get_close_matches(name, others, n=1, cutoff=0.5)
    suggestion = f" The nearest name is `{nearest[0][:100]}`." if nearest else ""
    return Problem(
        kind="missing", message=f"The notebook defines no function named `{name}`.{suggestion}"
    )


def find_invalid_block(
    attempt: Attempt, script: Script, slicer: ProgramSlicer
) -> InvalidBlock | None:
    """Return the unparsable block of `script` with the function of `attempt` or a helper of it."""
    name, answer = attempt.cases.exercise.name, attempt.first_failure.answer
    definition = slicer.find_definition(name)
    is_public = attempt.first_failure in attempt.public_verdicts
    error = answer.error if is_public and answer else None
    unbound_name = error.name if error and error.type == "NameError" else None
    end = definition and (definition.cell, definition.line + definition.code.count("\n") + 1)
    # The definition may import a module that an earlier cell writes.
    failure = attempt.failed_statements.get(definition) if definition else None
    is_invalid_import = bool(failure and failure.type in _SYNTAX_ERRORS)
    for block in reversed(script.invalid_blocks):
        start = (block.cell, block.line)
        is_latest = not definition or start > (definition.cell, definition.line)
        is_graded_block = is_latest or is_invalid_import
        defines_exercise = get_global_name(name) in block.defines and is_graded_block
        if defines_exercise or unbound_name in block.defines or start == end:
            return block
    return None


def _build_exception_problem(error: Error, sources: SourceMap) -> Problem:
    message = f"{error.type}: {error.message}" if error.message else error.type
    return Problem(
        kind="raised",
        message=message[:600],
        traceback=_build_traceback(error.stack_frames, sources),
    )


def _build_traceback(frames: StackFrames, sources: SourceMap) -> tuple[Excerpt, ...]:
    # A comprehension or a recursion repeats its frame.
    distinct_frames = (frame for frame, _ in groupby(frames[-5:]))
    return tuple(filter(None, map(sources.quote_frame, distinct_frames)))


def find_external_cause(
    attempt: Attempt, script: Script, slicer: ProgramSlicer, missing_modules: Collection[str]
) -> str | None:
    """Return why the failure of `attempt` on `script` may not be the student's, or None.

    `missing_modules` are the course modules that were stubbed because the submission lacks them.
    """
    if attempt.passed:
        return None
    name = attempt.cases.exercise.name
    if (block := find_invalid_block(attempt, script, slicer)) and block.needs_newer_python:
        return describe_newer_syntax(name, block)
    if attempt.is_unconfirmed:
        return f"{name} raises an error while plots are stubbed, and times out when they are drawn."
    for failure in attempt.first_failures:
        is_public = failure in attempt.public_verdicts
        if cause := describe_external_error(
            name,
            failure.answer or Answer(),
            attempt.plan.program,
            attempt.failed_statements,
            script,
            is_public=is_public,
        ):
            return cause
    answer, program = attempt.first_failure.answer, attempt.plan.program
    return describe_missing_module(name, answer, program, missing_modules, slicer.provided_names)


def find_python2_cause(attempt: Attempt, script: Script, slicer: ProgramSlicer) -> str | None:
    """Return a cause if the failure of `attempt` on `script` may not occur in Python 2, or None."""
    if attempt.passed:
        return None
    block = find_invalid_block(attempt, script, slicer)
    errors = (each.answer.error for each in attempt.first_failures if each.answer)
    messages = [each.message for each in (*errors, *attempt.failed_statements.values()) if each]
    has_old_syntax = block and has_python2_syntax(
        build_excerpt(script.cells, block.cell, block.error_line).code
    )
    if not (has_old_syntax or any(map(is_python2_error, messages))):
        return None
    return (
        f"{attempt.cases.exercise.name} fails in a way that correct Python 2 code can. "
        "Convert the file to Python 3 and grade again, or override the score."
    )


def describe_newer_syntax(name: str, block: InvalidBlock) -> str:
    """Return the cause for attention if `block`, which `name` needs, is for a newer Python."""
    return (
        f"{name} uses syntax that Python {platform.python_version()} lacks "
        f"(cell {block.cell}, line {block.error_line}). "
        "Install dpgrade under a newer Python and grade again."
    )


def describe_external_error(
    name: str,
    answer: Answer,
    program: ProgramSlice,
    failed_statements: Mapping[Statement, Error],
    script: Script,
    *,
    is_public: bool,
) -> str | None:
    """Return why the error of `name` in `answer` or `failed_statements` may be external, or None.

    `program` is its slice of `script`. The error is quoted only if `is_public`.
    """
    for error in _trace_errors(name, answer, program, failed_statements):
        if cause := _describe_error(error, script):
            # What student code raises on a hidden case may reveal that case.
            detail = f"{error.type}: {error.message[:200]}" if is_public else "on a hidden case"
            cells = [cell for cell, _ in error.stack_frames if isinstance(cell, int)]
            if is_public and cells and error.type in _IMPORT_ERRORS:
                detail += f", in cell {cells[-1]}"
            return f"{name} {cause.format(detail)}"
    return None


def describe_missing_module(
    name: str,
    answer: Answer | None,
    program: ProgramSlice,
    missing_modules: Collection[str],
    provided_names: Collection[str],
) -> str | None:
    """Return a cause if `program`, in which `name` gave `answer`, uses one of `missing_modules`.

    Imports of `provided_names` do not count.
    """
    if module := _find_used_module(answer, program, missing_modules, provided_names):
        return (
            f"{name} uses the course module {module}, which is not here or is not valid Python. "
            "List it in the assignment's `public_files`, or put it beside the notebook."
        )
    return None


def _describe_error(error: Error, script: Script) -> str | None:
    """Return a template that takes the error's text, or None for an error of the student's own."""
    if error.is_adapter_error:
        return (
            "was not graded, because the assignment's adapter file raised an error ({}). "
            "Fix the adapter and grade again."
        )
    if error.type in _IMPORT_ERRORS:
        if error.name.partition(".")[0] in OWN_PACKAGES and "dpgrade's" in error.message:
            return None
    elif error.is_os_error:
        return (
            "needs a file, the network or a process that the sandbox denies or lacks ({}). "
            "Put a missing file beside the notebook, or grade this exercise by hand."
        )
    elif _VERSION_DRIFT.search(error.message) or _is_old_step_call(error, script):
        return (
            "may be written for another version of a library or of Python ({}). Check it by hand."
        )
    elif error.type != "UsageError":  # IPython's error for an unknown magic
        return None
    return (
        "needs code that is not here ({}). "
        "Install the library where dpgrade runs, or put the missing file beside the notebook."
    )


def _is_old_step_call(error: Error, script: Script) -> bool:
    """Before gym 0.26, `step` returned four values."""
    frames = [frame for frame in error.stack_frames if isinstance(frame[0], int)]
    if _OLD_STEP_RESULT not in error.message or not frames:
        return False
    cell_number, line = frames[-1]
    sources = (cell.source for cell in script.cells if cell.number == cell_number)
    lines = (text for source in sources for text in source.split("\n")[line - 1 : line])
    return any(".step(" in text for text in lines)


def _trace_errors(
    function_name: str,
    answer: Answer,
    program: ProgramSlice,
    failed_statements: Mapping[Statement, Error],
) -> Iterator[Error]:
    """Yield the error of `answer`, and those of the statements that the call depends on."""
    failed, in_slice = dict(failed_statements), set(program)
    unbound = {get_global_name(function_name)} if answer.undefined else set()
    pending = [answer.error] if answer.error else []
    # A failed statement of the slice can leave a table half filled, without any later error.
    pending += [
        failed.pop(statement)
        for statement in list(failed)
        if statement in in_slice
        and not (statement.effects.imports or statement.effects.has_global_effects)
    ]
    # An unknown cell magic may hold the real definition, behind the starter's.
    pending += [
        failed.pop(statement)
        for statement in list(failed)
        if _hides_definition(statement, {function_name})
    ]
    while pending or unbound:
        yield from pending
        unbound |= {error.name for error in pending if error.type == "NameError"}
        pending = [
            failed.pop(statement) for statement in list(failed) if _may_bind(statement, unbound)
        ]
        unbound = set()


def _may_bind(statement: Statement, names: set[str]) -> bool:
    effects = statement.effects
    may_import = bool(effects.imports or "run_line_magic" in statement.code)
    loads_code = effects.has_global_effects and may_import
    return bool(names) and (
        bool(effects.binds & names) or loads_code or _hides_definition(statement, names)
    )


def _hides_definition(statement: Statement, names: set[str]) -> bool:
    is_cell_magic = "run_cell_magic" in statement.code
    return is_cell_magic and not names.isdisjoint(re.findall(r"def (\w+)", statement.code))


def _find_used_module(
    answer: Answer | None,
    program: ProgramSlice,
    modules: Collection[str],
    provided_names: Collection[str],
) -> str | None:
    """Return one of `modules` from which the program slice takes a value. Its stub holds none."""
    error_type = answer.error.type if answer and answer.error else None
    has_name_error = error_type == "NameError"
    # A missing inherited member raises one of these.
    may_need_bases = error_type in ("AttributeError", "TypeError")
    for statement in program:
        effects = statement.effects
        imported = select_imported_modules(modules, effects.imports)
        if not imported:
            continue
        if has_name_error and any(name.endswith(".*") for name in effects.imports):
            return imported[0]
        stubbed_names = _find_imported_names(statement, modules).difference(provided_names)
        if not _find_value_reads(program, may_need_bases).isdisjoint(stubbed_names):
            return imported[0]
    return None


def _find_imported_names(statement: Statement, modules: Collection[str]) -> set[str]:
    return {
        (alias.asname or alias.name).partition(".")[0]
        for node in ast.walk(ast.parse(statement.code))
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
        if select_imported_modules(
            modules, [f"{getattr(node, 'module', '')}.{alias.name}".lstrip(".")]
        )
    }


def _has_independent_constructor(definition: ast.ClassDef) -> bool:
    """Return whether the class `definition` defines `__init__`, and never delegates to a base."""
    methods = {node.name for node in definition.body if isinstance(node, ast.FunctionDef)}
    base_names = {"super", *map(ast.unparse, definition.bases)}
    return "__init__" in methods and not any(
        isinstance(node, ast.Name | ast.Attribute) and ast.unparse(node) in base_names
        for statement in definition.body
        for node in ast.walk(statement)
    )


def _find_value_reads(program: ProgramSlice, may_need_bases: bool) -> set[str]:
    """Return the names that `program` reads, except in annotations or as a discarded call.

    Unless `may_need_bases`, the bases of a class with an independent constructor do not count.
    """
    names: set[str] = set()
    pending: list[ast.AST] = [ast.parse(statement.code) for statement in program]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Name):
            names.add(node.id)
        skipped = [getattr(node, "annotation", None), getattr(node, "returns", None)]
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            skipped, node = [node.value.func], node.value
        elif isinstance(node, ast.ClassDef) and not may_need_bases:
            skipped += node.bases if _has_independent_constructor(node) else []
        pending += (child for child in ast.iter_child_nodes(node) if child not in skipped)
    return names
