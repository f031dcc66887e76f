"""Grades an IPython session for the notebook `check`, and reports in HTML and in plain text."""

import json
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from grader.adapters.interface import get_global_name
from grader.algorithms.loading import load_assignment
from grader.apps.checker import Checker
from grader.apps.notebook_check import CellExecution, CheckRequest
from grader.apps.session_replay import (
    SessionCell,
    find_defining_cells,
    find_latest_cell,
    rebuild_notebook,
)
from grader.assignment.loading import find_assignment
from grader.errors import InputError, UngradableSubmissionError
from grader.reports.notation import join_words, replace_unprintable
from grader.reports.outcomes import describe_unchecked_points
from grader.reports.pages import render_result_fragment
from grader.reports.terminal import format_result
from grader.results import Result
from grader.submissions.helper_files import load_submission_files
from grader.submissions.submission import SubmissionFiles

_SESSION_FILENAME = "this-session.ipynb"


def build_report(request: CheckRequest, checker: Checker) -> dict[str, str]:
    """Grade the session in `request` with `checker`, and return the report by MIME type."""
    try:
        result, notices = _grade_session(request, checker)
    except (InputError, UngradableSubmissionError, OSError) as error:
        message = replace_unprintable(f"Not checked. {error}")
        return {"text/plain": message, "text/html": _render_notice(message)}
    return {
        "text/plain": "\n".join([format_result(result), *notices]),
        "text/html": "".join([*map(_render_notice, notices), render_result_fragment(result)]),
    }


def _render_notice(text: str) -> str:
    return (
        '<p class="tex2jax_ignore mathjax_ignore" style="white-space: pre-wrap">'
        f"<b>{escape(text)}</b></p>"
    )


def _grade_session(request: CheckRequest, checker: Checker) -> tuple[Result, list[str]]:
    """Return the result, and the notices to show with it."""
    try:
        find_assignment(request.assignment)
    except InputError as error:
        raise InputError(
            f'{error} Write check(your_function, assignment="NAME_OR_FILE").'
        ) from None
    assignment = load_assignment(request.assignment)
    exercise_names = [exercise.name for exercise in assignment.all_exercises]
    sources = dict(_match_exercises(request, exercise_names))
    cells = rebuild_notebook(
        request.executions, list(map(get_global_name, assignment.defined_names))
    )
    result = checker.check_submission(_build_submission(cells), assignment, list(sources))
    if result.cause and not result.exercises:
        raise UngradableSubmissionError(result.cause)
    notices = [
        notice
        for name in sources or exercise_names
        for notice in _describe_divergence(name, sources.get(name, ""), cells, request.executions)
    ]
    if not sources and (reminder := describe_unchecked_points(assignment)):
        notices.append(reminder)
    return Result.model_validate(_map_cell_numbers(result.model_dump(), cells)), notices


def _match_exercises(
    request: CheckRequest, exercise_names: Sequence[str]
) -> Iterator[tuple[str, str]]:
    """Yield the exercise name and the source of each function in `request`."""
    for variable_names, source in request.functions:
        names = [
            name for name in exercise_names if {name, get_global_name(name)} & {*variable_names}
        ]
        if not names:
            raise InputError(
                "Grading finds a function by its name, which must be "
                f"{join_words(exercise_names, 'or')}. "
                f"Pass the function itself, without calling it: check({exercise_names[0]})."
            )
        yield from ((name, source) for name in names)


def _build_submission(cells: Sequence[SessionCell]) -> SubmissionFiles:
    notebook = {"cells": [{"cell_type": "code", "source": cell.execution.source} for cell in cells]}
    with TemporaryDirectory() as directory:
        path = Path(directory, _SESSION_FILENAME)
        path.write_text(json.dumps(notebook), encoding="utf-8")
        return load_submission_files(path, original_path=Path(path.name))


def _describe_divergence(
    name: str, source: str, cells: Sequence[SessionCell], executions: Sequence[CellExecution]
) -> Iterator[str]:
    """Yield a notice for each way that function `name` may differ between memory and notebook.

    `source` is the source of the function in memory, or "" if it is unknown.
    """
    defining_cells = find_defining_cells(name, cells)
    is_from_session = source.startswith(f"def {name}(") and any(
        source in execution.source for execution in executions
    )
    is_current = defining_cells and source in find_latest_cell(defining_cells).execution.source
    if is_from_session and not is_current:
        yield (
            f"The {name} in memory is from a cell that has since been changed or deleted. "
            "This report is on the code as it is now."
        )
    numbers = sorted({cell.execution.number for cell in defining_cells if cell.execution.cell_id})
    if len(numbers) > 1:
        yield (
            f"Cells {join_words([f'[{number}]' for number in numbers])} each define {name}. "
            f"This report is on [{numbers[-1]}], but the one lowest in your notebook will be "
            "graded. Keep just one."
        )


def _map_cell_numbers(data: Any, cells: Sequence[SessionCell]) -> Any:
    """Replace the cell positions in `data`, a dumped result, with execution counts."""
    if isinstance(data, tuple):
        return [_map_cell_numbers(item, cells) for item in data]
    if not isinstance(data, dict):
        return data
    is_in_session = data.get("file", "") in ("", _SESSION_FILENAME)
    if is_in_session and data.keys() >= {"cell", "line"} and data["cell"] <= len(cells):
        return data | {"cell": cells[data["cell"] - 1].execution.number}
    return {key: _map_cell_numbers(value, cells) for key, value in data.items()}
