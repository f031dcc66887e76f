"""The HTML pages: a student's report, and the staff-only class, answer and notebook pages."""

import base64
import hashlib
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from markupsafe import Markup

from grader.assignment.schema import Assignment
from grader.reports import statistics
from grader.reports.blocks import Listing
from grader.reports.markup import load_asset, render_template
from grader.reports.notation import normalize_output
from grader.reports.sections import build_notices, build_sections, format_total, sort_failures_first
from grader.results import ClassResults, Excerpt, Result
from grader.submissions.submission import Cell

# The class page links to this file in its own directory, if there are written answers.
ANSWERS_PAGE = "answers.html"


class CellOutput(NamedTuple):
    """One output of an executed cell: either text or an image."""

    text: str = ""
    image_url: str = ""  # a data URL


def collect_descriptions(assignment: Assignment) -> dict[str, str]:
    """Return the Markdown that describes each exercise and question of `assignment`, by name."""
    exercises = {exercise.name: exercise.description for exercise in assignment.all_exercises}
    return exercises | {question.name: question.description for question in assignment.questions}


def render_student_page(
    result: Result, title: str, descriptions: Mapping[str, str] | None = None
) -> str:
    """Render `result` as a self-contained page for the student, under the assignment's `title`.

    `descriptions` comes from `collect_descriptions`.
    """
    context = _build_student_context(result, descriptions)
    return render_template("student.html", title=title, **context)


def render_result_fragment(result: Result) -> str:
    """Render `result` as a notebook's rich output, with scoped styles and no scripts."""
    return render_template("fragment.html", **_build_student_context(result))


def _build_student_context(
    result: Result, descriptions: Mapping[str, str] | None = None
) -> dict[str, object]:
    # `result` itself is never passed, so that a template cannot expose repairs or staff notes.
    return {
        "student": result.name or result.student,
        "total": format_total(result),
        "notices": list(build_notices(result)),
        "sections": sort_failures_first(build_sections(result, descriptions)),
    }


def render_class_page(results: ClassResults) -> str:
    """Render the staff overview of `results`: warnings, statistics, mistakes and all students."""
    script = load_asset("class.js")
    groups = statistics.group_incorrect_answers(results)
    has_answers = any(result.answers for result in results.submissions)
    return render_template(
        "class.html",
        results=results,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        status_counts=statistics.format_status_counts(results),
        averages=statistics.format_averages(results),
        alert=statistics.format_class_alert(results),
        format_certain_scores=statistics.format_certain_scores,
        exercise_names=statistics.list_exercise_names(results),
        warnings=statistics.collect_warnings(results),
        histogram=statistics.compute_score_histogram(results),
        pass_rates=statistics.compute_pass_rates(results),
        diagnosed_groups=[group for group in groups if group.mistake],
        undiagnosed_groups=[group for group in groups if not group.mistake],
        staff_notes=statistics.group_staff_notes(results),
        results_by_student={result.student: result for result in results.submissions},
        answers_page=ANSWERS_PAGE if has_answers else None,
    )


def render_answers_page(
    results: ClassResults, descriptions: Mapping[str, str] | None = None
) -> str:
    """Render all written answers in `results` for staff, under their questions' `descriptions`."""
    questions = defaultdict(list)
    for result in results.submissions:
        for answer in result.answers:
            questions[answer.name].append((result, answer))
    return render_template(
        "answers.html", title=results.title, questions=questions, descriptions=descriptions or {}
    )


def render_notebook_page(student: str, cells: Sequence[Cell]) -> str:
    """Render the `cells` that `student` submitted for staff, without their saved outputs."""
    return render_template(
        "notebook.html",
        student=student,
        subtitle="The notebook as submitted",
        cells=[(_render_cell(cell), ()) for cell in cells],
    )


def render_executed_page(student: str, notebook: bytes) -> str:
    """Render `notebook`, the executed .ipynb file of `student`, for staff.

    Text and image outputs are included. HTML and JavaScript outputs are omitted.
    """
    cells = [
        (
            _render_cell(Cell(number, cell["cell_type"], "".join(cell["source"]))),
            [_parse_output(output) for output in cell.get("outputs", ())],
        )
        for number, cell in enumerate(json.loads(notebook)["cells"], 1)
    ]
    subtitle = "The notebook, run from top to bottom"
    return render_template("notebook.html", student=student, subtitle=subtitle, cells=cells)


@lru_cache(maxsize=512)  # most cells are unchanged from the starter notebook
def _render_cell(cell: Cell) -> Markup:
    listing = None
    if cell.kind == "code":
        listing = Listing("", Excerpt(cell=cell.number, line=1, code=cell.source))
    return Markup(render_template("cell.html", cell=cell, listing=listing))


def _parse_output(output: dict[str, Any]) -> CellOutput:
    data = output.get("data", {})
    for mime_type in ("image/png", "image/jpeg", "image/svg+xml"):
        if content := _join_lines(data.get(mime_type)):
            if mime_type == "image/svg+xml":
                # In an <img> element, an SVG can neither run scripts nor fetch resources.
                content = base64.b64encode(content.encode(errors="replace")).decode()
            return CellOutput(image_url=f"data:{mime_type};base64,{''.join(content.split())}")
    traceback = _join_lines(output.get("traceback"), "\n")
    text = traceback or _join_lines(output.get("text") or data.get("text/plain"))
    return CellOutput(normalize_output(text))


def _join_lines(lines: object, separator: str = "") -> str:
    """Convert `lines` to text. Student code controls outputs, so it can be any JSON value."""
    return separator.join(map(str, lines)) if isinstance(lines, list) else str(lines or "")
