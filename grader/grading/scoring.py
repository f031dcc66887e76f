"""Converts the unweighted outcome of grading into scores, without running student code."""

from collections.abc import Collection, Iterable, Mapping

from grader.assignment.schema import Assignment, Exercise, PytestExercise
from grader.results import ExerciseResult, Feedback, Result

_DECIMAL_DIGITS = 6
_CREDIT_REMARK_PREFIX = "The assignment gives "


def dump_unweighted_settings(assignment: Assignment) -> str:
    """Return the JSON of the settings of `assignment` that running and judging code depend on.

    Assignments with equal JSON and equal `files` give results that differ only in what
    `apply_weights` sets. `handout_share` is included because it selects the cases and the best
    attempt, and `optional` because it decides whether a result needs attention.
    """
    # Settings are excluded by name, so that a new setting invalidates cached results by default.
    return assignment.model_dump_json(
        exclude={
            **dict.fromkeys(("title", "description", "credit", "repair_credit"), True),
            **dict.fromkeys(("questions", "deadline", "whole_notebook", "submission_file"), True),
            "exercises": {"__all__": {"title", "description", "points", "credit"}},
            "pytest_exercises": {"__all__": {"title", "description", "points", "credit"}},
        }
    )


def apply_weights(result: Result, assignment: Assignment, *, only: Collection[str] = ()) -> Result:
    """Return `result` with the points, credit and exercise titles of `assignment`.

    `result` comes from `grade_submission`, with or without feedback, and has no staff adjustments.
    `only` names the exercises that count towards `max_score`; the default is all of them.

    Raises ValueError if an exercise of `result` has no `earned_fraction`.
    """
    settings = {exercise.name: exercise for exercise in assignment.all_exercises}
    exercises = tuple(
        _score_exercise(exercise, settings[exercise.name], assignment)
        for exercise in result.exercises
    )
    score = _sum_points(exercise.score for exercise in exercises if not exercise.optional)
    requested = [settings[name] for name in only or settings]
    max_score = _sum_points(exercise.points for exercise in requested if not exercise.optional)
    return result.model_copy(
        update={
            "exercises": exercises,
            "score": score if result.status == "graded" else None,
            "max_score": max_score,
        }
    )


def _sum_points(points: Iterable[float]) -> float:
    return round(sum(points, 0.0), _DECIMAL_DIGITS)


def _score_exercise(
    result: ExerciseResult, exercise: Exercise | PytestExercise, assignment: Assignment
) -> ExerciseResult:
    if result.earned_fraction is None:
        raise ValueError(
            f"exercises[{result.name}].earned_fraction is None, so its score cannot be "
            "recomputed. Grade the submission again."
        )
    credit = _compute_credit(result, assignment.credit | exercise.credit, assignment.repair_credit)
    applied_credit = credit if credit > result.earned_fraction else 0
    feedback = result.feedback and _score_feedback(result.feedback, exercise.points, applied_credit)
    return result.model_copy(
        update={
            "title": exercise.title or exercise.name,
            "score": round(exercise.points * max(result.earned_fraction, credit), _DECIMAL_DIGITS),
            "max_score": exercise.points,
            "feedback": feedback,
        }
    )


def _compute_credit(
    result: ExerciseResult, credit_by_mistake: Mapping[str, float], repair_credit: float
) -> float:
    """Return the fraction of its points that `result` earns at least."""
    mistakes = result.mistakes or filter(None, [result.mistake])
    credits = [credit_by_mistake.get(mistake, 0) for mistake in mistakes]
    if len(result.repair) > 1:
        return min(credits, default=0)  # credit for one fault must not excuse the other
    return max([*credits, repair_credit if result.repair else 0])


def _score_feedback(feedback: Feedback, points: float, applied_credit: float) -> Feedback:
    shares = tuple(
        share.model_copy(update={"points": round(points * share.fraction, _DECIMAL_DIGITS)})
        for share in feedback.shares
    )
    remarks = [text for text in feedback.remarks if not text.startswith(_CREDIT_REMARK_PREFIX)]
    if applied_credit:
        remarks.insert(0, f"{_CREDIT_REMARK_PREFIX}{applied_credit:.0%} credit for this mistake.")
    return feedback.model_copy(update={"shares": shares, "remarks": tuple(remarks)})
