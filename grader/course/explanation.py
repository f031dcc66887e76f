"""Explains a published score to staff, by running the stored submission on its cases again."""

from pathlib import Path

from grader.algorithms.suite_building import build_suite
from grader.course.cache import CacheKeyBuilder
from grader.course.directory import open_directory
from grader.course.ledger import MarkLedger
from grader.course.marking import find_student
from grader.course.state import build_class_list, load_published_state
from grader.course.stored_submissions import load_graded_files
from grader.course.workers import require_backend
from grader.errors import InputError, UngradableSubmissionError
from grader.grading.diagnosis import UNANSWERED_MISTAKES
from grader.grading.pipeline import find_failing_cases
from grader.reports.explanation import Explanation
from grader.results import ExerciseResult, Result
from grader.sandbox.launcher import KernelLauncher

_CHANGED_SOFTWARE_NOTICE = (
    "dpgrade, a library or the seed has changed since this submission was graded, so the cases "
    "below may differ from those that decided the score. Run `dpgrade grade` to update the score."
)
_CHANGED_OUTCOME_NOTICE = (
    "The code does not pass the same cases as when it was graded. It may be nondeterministic, or "
    "close to a time limit. Check the score by hand."
)


def explain_exercise(path: Path, student_name: str, exercise_name: str) -> Explanation:
    """Explain the score of `exercise_name` for `student_name` in the results directory `path`.

    `student_name` is a key, a full name, a login or an id. Changes nothing. Raises InputError.
    """
    with open_directory(path) as directory:
        store, state = directory.store, load_published_state(directory)
        assignment, contain = state.load_assignment(store), state.options.contain
        ledger = MarkLedger(store.list_marks(), assignment, build_class_list(state.students))
        key = find_student(student_name, state, ledger)
        student = next(each for each in state.students if each.key == key)
        names = [exercise.name for exercise in assignment.all_exercises]
        if exercise_name not in names:
            raise InputError(
                f'There is no exercise "{exercise_name}". Give one of: {", ".join(names)}.'
            )
        files = load_graded_files(store, student)
        marks = ledger.get_marks(key)
        row = student.build_row(store.get_cached, marks, assignment, with_feedback=True)
        exercise = _get_graded_exercise(row, exercise_name)
        seed = directory.load_seed() if state.options.seed is None else state.options.seed
    assert files and student.keys
    notices = [each.text for each in row.adjustments if each.exercise == exercise_name]
    cases = []
    # The stored feedback suffices for a function that was never called, and for a pytest exercise.
    has_cases = any(each.name == exercise_name for each in assignment.exercises)
    if has_cases and not (exercise.passed or (exercise.feedback and exercise.feedback.problem)):
        keys = CacheKeyBuilder.create(assignment, seed, contain).build_keys(key, files)
        if keys.grade != student.keys.grade:
            notices.append(_CHANGED_SOFTWARE_NOTICE)
        try:
            with KernelLauncher(require_backend(contain)) as launcher:
                suite = build_suite(assignment, seed)
                cases = find_failing_cases(files, suite, launcher, exercise_name)
        except UngradableSubmissionError as error:
            raise InputError(f"The submission of {key} could not be run again. {error}") from None
        if not _has_same_outcome(exercise, {case.is_hidden for case in cases}):
            notices.append(_CHANGED_OUTCOME_NOTICE)
    graded_file = files.by_exercise.get(exercise_name, files)
    return Explanation(
        student=key,
        filename=graded_file.filename if graded_file else "not submitted",
        exercise=exercise,
        cases=tuple(cases),
        notices=tuple(notices),
    )


def _get_graded_exercise(row: Result, name: str) -> ExerciseResult:
    for exercise in row.exercises:
        if exercise.name == name and exercise.earned_fraction is not None:
            return exercise
    reason = row.cause or "No submission was found."
    raise InputError(f"{name} of {row.student} was not graded automatically. {reason}")


def _has_same_outcome(exercise: ExerciseResult, failed_shares: set[bool]) -> bool:
    """Return whether `exercise` lost the `failed_shares`, each given by whether it is hidden."""
    if not exercise.feedback or exercise.mistake in UNANSWERED_MISTAKES:
        return True  # an unanswered exercise also loses the shares that it passes
    lost = (share for share in exercise.feedback.shares if share.fraction and not share.earned)
    return {share.kind == "unseen" for share in lost} == failed_shares
