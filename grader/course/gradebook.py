"""Builds grades.csv, which has one row per student and one column per exercise."""

from grader.assignment.schema import Assignment
from grader.course.marks import get_whole_run_points
from grader.course.spreadsheets import escape_formula, serialize_sheet
from grader.reports.notation import replace_unprintable
from grader.results import ClassResults, Result
from grader.submissions.submission import INTERNAL_ID_PREFIX


def build_grades_csv(results: ClassResults, assignment: Assignment) -> bytes:
    """Return the content of grades.csv for `results` of `assignment`."""
    id_keys = {key for row in results.submissions for key in row.ids}
    id_columns = sorted(
        key for key in id_keys - {"student"} if not key.startswith(INTERNAL_ID_PREFIX)
    )
    exercises = [exercise.name for exercise in assignment.all_exercises if not exercise.optional]
    questions = [question.name for question in assignment.questions if question.points]
    has_whole_run = bool(get_whole_run_points(assignment))
    header = [
        "student",
        "name",
        *id_columns,
        "status",
        "score",
        "max_score",
        "complete",
        *exercises,
        *questions,
    ]
    header += [*["whole_run"] * has_whole_run, "days_late", "note"]

    def build_cells(row: Result) -> list[object]:
        scores = {exercise.name: exercise.score for exercise in row.exercises}
        marks = {answer.name: answer.score for answer in row.answers}
        manual_scores = [*map(marks.get, questions)]
        manual_scores += [row.whole_run.score if row.whole_run else None] * has_whole_run
        is_graded = row.status == "graded"
        notes = (row.cause, *row.pending, *(adjustment.text for adjustment in row.adjustments))
        return [
            *map(
                _format_text, (row.student, row.name, *(row.ids.get(key, "") for key in id_columns))
            ),
            row.status,
            _format_number(row.score),
            _format_number(row.max_score),
            "yes" if is_graded and row.complete else "no",
            *(_format_number(scores.get(name)) for name in exercises),
            *(_format_number(part) if is_graded else None for part in manual_scores),
            row.days_late or (None if row.late else 0),
            _format_text(" ".join(filter(None, notes))),
        ]

    return serialize_sheet([header, *map(build_cells, results.submissions)])


def _format_text(untrusted: str) -> str:
    """Escape `untrusted` for spreadsheets, and for printing the file in a terminal."""
    return escape_formula(replace_unprintable(untrusted))


def _format_number(points: float | None) -> str | None:
    return None if points is None else f"{round(points, 6):.12g}"
