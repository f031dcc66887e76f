"""From the automatic result to the final one: marks, overrides, the late policy and comments."""

import math
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from grader.assignment.schema import Assignment, Deadline
from grader.course.marks import (
    DAYS_LATE,
    QUESTION_PREFIX,
    TOTAL,
    WHOLE_RUN,
    Extension,
    Marks,
    compute_maxima,
    get_whole_run_points,
)
from grader.results import Adjustment, ExerciseResult, Result, WholeRun, WrittenAnswer

_UNANSWERED_MISTAKES = ("left-blank", "not-defined")


def apply_marks(
    result: Result, marks: Marks, assignment: Assignment, *, may_be_late: bool = False
) -> Result:
    """Return `result` with `marks` and the late policy of `assignment` applied.

    `may_be_late` is whether a submission without a time needs `days late` before it is complete.
    An overridden total is final: no penalty or unmarked question affects it.
    """
    result = _override_exercises(result, marks, assignment)
    result = _compute_total(result, marks, assignment)
    if assignment.deadline:
        result = _apply_deadline(result, marks, assignment.deadline, may_be_late)
    if marks.total is not None:
        override = _build_override("the total", result.score, marks.total)
        result = _update_result(result, override, status="graded", score=marks.total, pending=())
    pending = (*marks.pending, *(result.pending if result.status == "graded" else ()))
    comments = [(marks.group_comments.get(e.group or ""), e.name) for e in result.exercises]
    adjustments = (
        Adjustment(kind="comment", text=text, exercise=name)
        for text, name in (*comments, (marks.comment, None))
        if text
    )
    return _update_result(result, *adjustments, pending=pending, complete=not pending)


def _update_result(result: Result, *adjustments: Adjustment, **changes: object) -> Result:
    return result.model_copy(update={"adjustments": (*result.adjustments, *adjustments), **changes})


def _build_override(
    subject: str, before: float | None, after: float, exercise: str | None = None
) -> Adjustment:
    change = f"set {subject}" if before is None else f"changed {subject} from {before:g}"
    text = f"Staff {change} to {after:g}."
    return Adjustment(kind="override", text=text, exercise=exercise, before=before, after=after)


def _override_exercises(result: Result, marks: Marks, assignment: Assignment) -> Result:
    if not marks.overrides:
        return result
    counted = [exercise for exercise in assignment.all_exercises if not exercise.optional]
    automatic = {exercise.name: exercise for exercise in result.exercises}
    if result.status != "graded":
        # Without an automatic score, an exercise that has no override would be a silent zero.
        required = {each.name for each in counted if each.points}
        # If every score is certain, the cause lies elsewhere, and a partial override leaves it
        # open.
        if not (required - automatic.keys() or required) <= marks.overrides.keys():
            return result
        placeholders = {
            each.name: ExerciseResult(
                name=each.name,
                title=each.title or each.name,
                score=0,
                max_score=each.points,
                passed=False,
            )
            for each in counted
        }
        result = _update_result(
            result, status="graded", exercises=tuple((placeholders | automatic).values())
        )
    exercises, overrides = [], []
    for exercise in result.exercises:
        score = marks.overrides.get(exercise.name)
        if score is not None:
            before = exercise.score if exercise.name in automatic else None
            overrides.append(_build_override(exercise.name, before, score, exercise.name))
        exercises.append(
            exercise if score is None else exercise.model_copy(update={"score": score})
        )
    return _update_result(result, *overrides, exercises=tuple(exercises))


def _compute_total(result: Result, marks: Marks, assignment: Assignment) -> Result:
    answers = tuple(_score_answers(result, marks, assignment))
    scores = [exercise.score for exercise in result.exercises if not exercise.optional]
    scores += [answer.score or 0 for answer in answers]
    pending = [
        f'A written answer is unmarked: fill in "{QUESTION_PREFIX}{answer.name}".'
        for answer in answers
        if answer.max_score and answer.score is None
    ]

    run, run_points = result.whole_run, get_whole_run_points(assignment)
    is_unanswered = bool(result.exercises) and all(
        each.mistake in _UNANSWERED_MISTAKES and not each.score for each in result.exercises
    )
    run_score = None if run is None else run_points * (run.error is None and not is_unanswered)
    if marks.whole_run is not None:
        override = _build_override("the points for running cleanly", run_score, marks.whole_run)
        result = _update_result(result, override)
        run, run_score = run or WholeRun(error="The notebook was not run."), marks.whole_run
    if run:
        run = WholeRun(
            error=run.error, unanswered=is_unanswered, score=run_score or 0, max_score=run_points
        )
        scores.append(run.score)
    elif run_points:
        pending.append(f'The whole notebook could not be run: fill in "{WHOLE_RUN}".')

    is_graded = result.status == "graded"
    return _update_result(
        result,
        score=_round_points(sum(scores)) if is_graded else None,
        max_score=float(compute_maxima(assignment)[TOTAL]),
        answers=answers if is_graded or result.answers else (),
        whole_run=run,
        pending=tuple(pending),
    )


def _score_answers(result: Result, marks: Marks, assignment: Assignment) -> Iterator[WrittenAnswer]:
    found = {answer.name: answer for answer in result.answers}
    for question in assignment.questions:
        answer = found.get(question.name) or WrittenAnswer(
            name=question.name, title=question.title, text=None
        )
        score = marks.questions.get(question.name)
        yield answer.model_copy(update={"score": score, "max_score": question.points})


def _apply_deadline(result: Result, marks: Marks, deadline: Deadline, may_be_late: bool) -> Result:
    due_time = _compute_due_time(deadline, marks.extension)
    if marks.extension is not None:
        text = f"The deadline was extended to {due_time:%Y-%m-%d %H:%M %Z}."
        result = _update_result(result, Adjustment(kind="extension", text=text))
    if marks.days_late is not None:
        # Staff copy this count from an LMS that knows only the class's deadline.
        extended_days = (due_time.date() - _compute_due_time(deadline, None).date()).days
        days = max(0, marks.days_late - extended_days)
    elif result.submitted_at:
        days = _count_days_late(result.submitted_at, due_time, deadline)
    elif (result.late or may_be_late) and deadline.penalty_per_day and deadline.max_penalty:
        reason = (
            f'The LMS marks the submission as late: fill in "{DAYS_LATE}".'
            if result.late
            else "The submission time is unknown: give a current Moodle worksheet as --roster, "
            f'or fill in "{DAYS_LATE}", with 0 if it was on time.'
        )
        return _update_result(result, pending=(*result.pending, reason))
    else:
        return result
    result = _update_result(result, late=days > 0, days_late=days)

    penalty = min(days * deadline.penalty_per_day, deadline.max_penalty)
    if not penalty or not result.score or marks.total is not None:
        return result
    score = _round_points(result.score * (1 - penalty))
    text = (
        f"Handed in {days} day{'s' * (days > 1)} late: "
        f"{penalty * 100:g}% off, from {result.score:g} to {score:g}."
    )
    adjustment = Adjustment(kind="late_penalty", text=text, before=result.score, after=score)
    return _update_result(result, adjustment, score=score)


def _localize_time(time: datetime, deadline: Deadline) -> datetime:
    """Return `time` in the zone of `deadline`. A naive `time` is taken to be in that zone."""
    zone = ZoneInfo(deadline.timezone) if deadline.timezone else deadline.due.tzinfo
    return time.astimezone(zone) if time.tzinfo else time.replace(tzinfo=zone)


def _compute_due_time(deadline: Deadline, extension: Extension | None) -> datetime:
    if isinstance(extension, datetime):
        return _localize_time(extension, deadline)
    # Local arithmetic: 23:59 plus two days is 23:59, even across a daylight saving transition.
    return _localize_time(deadline.due, deadline) + (extension or timedelta())


def _count_days_late(submitted_at: datetime, due_time: datetime, deadline: Deadline) -> int:
    """Return the number of 24-hour periods that have begun since the grace period ended."""
    overdue = _localize_time(submitted_at, deadline).astimezone(UTC) - due_time.astimezone(UTC)
    return max(
        0, math.ceil((overdue - timedelta(minutes=deadline.grace_minutes)) / timedelta(days=1))
    )


def _round_points(points: float) -> float:
    return round(float(points), 6)
