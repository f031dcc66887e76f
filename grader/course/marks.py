"""The fields that staff fill in, their values, and the context in which a value was given."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from pydantic import Field

from grader.assignment.schema import Assignment
from grader.course.spreadsheets import Row, Sheet
from grader.results import Record

QUESTION_PREFIX = "mark "
OVERRIDE_PREFIX = "override "
GROUP_PREFIX = "group:"
TOTAL = "override total"
WHOLE_RUN = "override whole run"
EXTENSION = "extension"
DAYS_LATE = "days late"
COMMENT = "comment"
REPLACEMENT = "replacement"  # set by `dpgrade replace`; it has no column in marks.csv

_MAX_DAYS = 366
_DATE_FORMATS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y"),
    *("%d.%m.%y", "%d/%m/%y", "%m/%d/%y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"),
)
_TIME_FORMATS = ("%H:%M", "%H:%M:%S", "%I:%M %p", "%I:%M:%S %p")

Extension = timedelta | datetime  # additional time, or a new due time


@dataclass(frozen=True)
class Marks:
    """What staff have decided about one student."""

    questions: Mapping[str, float] = field(default_factory=dict)
    overrides: Mapping[str, float] = field(default_factory=dict)  # by exercise
    whole_run: float | None = None
    total: float | None = None
    extension: Extension | None = None
    days_late: int | None = None  # after the class's deadline
    comment: str = ""
    group_comments: Mapping[str, str] = field(default_factory=dict)  # by `ExerciseResult.group`
    pending: tuple[str, ...] = ()  # conflicts and stale marks, as sentences for staff


class SubmissionVersion(Record):
    """Digests of what a student submitted. They are empty for a missing student."""

    graded: str = ""  # of the graded files: the replacement if there is one
    downloaded: str = ""  # of the files in the download
    answers: dict[str, str] = Field(default_factory=dict)  # of each non-empty written answer


class MarkContext(Record):
    """The submission and the weights that a mark is given for."""

    submission: SubmissionVersion = Field(default_factory=SubmissionVersion)
    maxima: dict[str, float] = Field(default_factory=dict)  # by field

    def describe_change(self, current: "MarkContext", field: str, value: str) -> str | None:
        """Return why `value` of `field`, given in this context, is stale in `current`, or None."""
        old, new = self.submission, current.submission
        if field == REPLACEMENT or (field == DAYS_LATE and old.downloaded):
            return "the download has changed" if old.downloaded != new.downloaded else None
        if field not in current.maxima:
            return None
        question = field.removeprefix(QUESTION_PREFIX)
        if old.answers.get(question, old.graded) != new.answers.get(question, new.graded):
            return f"the {'submission' if question == field else 'answer'} has changed"
        weighted_fields = {*self.maxima, *current.maxima} if field == TOTAL else {field}
        is_reweighted = any(self.maxima.get(f) != current.maxima.get(f) for f in weighted_fields)
        return "the points have changed" if is_reweighted and value != "0" else None


def get_whole_run_points(assignment: Assignment) -> float:
    """Return the points that `assignment` gives for a whole-notebook run without errors."""
    return assignment.whole_notebook.points if assignment.whole_notebook else 0


def compute_maxima(assignment: Assignment) -> dict[str, float]:
    """Return the maximum of each field of `assignment` that holds points."""
    maxima = {QUESTION_PREFIX + q.name: q.points for q in assignment.questions if q.points}
    maxima |= {
        OVERRIDE_PREFIX + e.name: e.points for e in assignment.all_exercises if not e.optional
    }
    if points := get_whole_run_points(assignment):
        maxima[WHOLE_RUN] = points
    return maxima | {TOTAL: round(sum(maxima.values()), 6)}


def list_fields(assignment: Assignment) -> list[str]:
    """Return the fields that affect a result of `assignment`, in column order."""
    lateness_fields = (EXTENSION, DAYS_LATE) if assignment.deadline else ()
    return [*compute_maxima(assignment), *lateness_fields, COMMENT]


def read_value(sheet: Sheet, row: Row, field: str, maximum: float | None) -> str:
    """Return the canonical text of the cell `field` of `row`; empty for an empty cell.

    `maximum` is set for a field that holds points. Raises ValueError with the fix, or InputError,
    if the cell is invalid.
    """
    text = sheet.get_text(row, field).replace("\r\n", "\n")
    if not text or (maximum is None and field not in (EXTENSION, DAYS_LATE)):
        return text
    if field == EXTENSION and not re.fullmatch(r"[+-]?\d*[.,]?\d*", text):
        times = list_possible_times(text)
        if len(times) != 1:
            reason = (
                "could be either of two dates"
                if times
                else "is neither a number of days nor a date"
            )
            raise ValueError(f"{reason}. Write it like 2 or like 2026-10-07 23:59.")
        return times.pop()
    number = sheet.parse_number(row, field) or 0.0
    maximum = _MAX_DAYS if maximum is None else maximum
    if not 0 <= number <= maximum:
        raise ValueError(f"is out of range. Write a number from 0 to {maximum:g}.")
    if field == DAYS_LATE and not number.is_integer():
        raise ValueError("is not a whole number. Count each day that had begun.")
    return f"{number:.12g}"


def list_possible_times(text: str) -> set[str]:
    """Return the ISO form of each time that `text` could mean. A date alone lasts until its end."""
    text = " ".join(text.split())
    times = set()
    if ":" in text:
        with suppress(ValueError):
            times.add(datetime.fromisoformat(text))
    else:
        text += " 23:59:59"
    for date_format in () if times else _DATE_FORMATS:
        for time_format in _TIME_FORMATS:
            with suppress(ValueError):
                times.add(datetime.strptime(text, f"{date_format} {time_format}"))
    return {time.isoformat(" ") for time in times if 2000 <= time.year < 2200}


def build_marks(values: Mapping[str, str], maxima: Mapping[str, float]) -> Marks:
    """Convert the canonical, non-empty `values` of one student, by field, to Marks.

    Points above `maxima` are clamped and make the marks pending: a weight was lowered since.
    """
    points = {field: float(value) for field, value in values.items() if field in maxima}
    pending = tuple(
        f'"{field}" is above its maximum of {maxima[field]:g}: change it.'
        for field, number in points.items()
        if number > maxima[field] and (field == TOTAL or TOTAL not in points)
    )
    points = {field: min(number, maxima[field]) for field, number in points.items()}

    def select_points(prefix: str) -> dict[str, float]:
        return {
            f.removeprefix(prefix): number for f, number in points.items() if f.startswith(prefix)
        }

    total, whole_run = points.pop(TOTAL, None), points.pop(WHOLE_RUN, None)
    return Marks(
        questions=select_points(QUESTION_PREFIX),
        overrides=select_points(OVERRIDE_PREFIX),
        whole_run=whole_run,
        total=total,
        extension=_parse_extension(values.get(EXTENSION, "0")),
        days_late=int(values[DAYS_LATE]) if DAYS_LATE in values else None,
        comment=values.get(COMMENT, ""),
        pending=pending,
    )


def _parse_extension(value: str) -> Extension | None:
    return datetime.fromisoformat(value) if ":" in value else timedelta(days=float(value)) or None
