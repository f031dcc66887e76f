"""Class-level statistics and warnings for staff, aggregated from the results."""

import re
from collections import Counter, defaultdict
from statistics import fmean, median
from typing import NamedTuple

from grader.reports.blocks import Block
from grader.reports.notation import format_count, format_points, format_score, format_truncated_list
from grader.reports.sections import build_example_blocks, get_problem_title
from grader.results import ClassResults, ExerciseResult, Result

MIN_CLASS_SIZE = 5  # in a smaller class, a majority can share an error by coincidence
_BIN_COUNT = 10  # excluding the bin for full marks

_GroupKey = tuple[str, str | None, str | None]  # exercise name, mistake id, behaviour


class HistogramBin(NamedTuple):
    """One bin of the score histogram. `label` is its lower bound in percent."""

    label: str
    student_count: int


class PassRate(NamedTuple):
    """The statistics of one exercise over all graded submissions."""

    name: str
    optional: bool
    passed_count: int
    graded_count: int
    mean_score: float
    max_score: float


class AnswerGroup(NamedTuple):
    """The students whose answers to one exercise share a mistake or an incorrect behaviour."""

    exercise: str
    mistake: str | None
    title: str
    hint: str
    students: list[Result]
    example_author: Result | None
    example_blocks: tuple[Block, ...]
    label: str | None  # addresses a comment in marks.csv to the whole group


def format_status_counts(results: ClassResults) -> str:
    """Return the number of students in `results`, in total and by status."""
    counts = Counter(result.status for result in results.submissions)
    parts = [f"{counts['graded']:,} graded"]
    if counts["attention"]:
        parts.append(f"{counts['attention']:,} for attention")
    if counts["missing"]:
        parts.append(f"{counts['missing']:,} missing")
    return f"{format_count(len(results.submissions), 'student')}: {', '.join(parts)}"


def format_averages(results: ClassResults) -> str:
    """Return the mean and median score in `results`, or an empty string if there are no scores."""
    scores = [result.score for result in results.submissions if result.score is not None]
    if not scores:
        return ""
    max_score = max(result.max_score for result in results.submissions)
    return (
        f"Mean {format_points(fmean(scores))}, median {format_points(median(scores))}, "
        f"out of {format_points(max_score)}"
    )


def is_class_majority(student_count: int, submission_count: int) -> bool:
    """Return whether `student_count` is over half of a large enough `submission_count`."""
    return submission_count >= MIN_CLASS_SIZE and 2 * student_count > submission_count


def format_class_alert(results: ClassResults) -> str | None:
    """Return an alert if most submissions in `results` need attention for the same cause.

    Causes that differ only in numbers, such as cell numbers, count as the same.
    """
    submitted = [result for result in results.submissions if result.status != "missing"]
    causes_by_pattern = defaultdict(list)
    for result in submitted:
        if result.status == "attention" and result.cause:
            causes_by_pattern[re.sub(r"\d+", "", result.cause)].append(result.cause)
    causes = max(causes_by_pattern.values(), key=len, default=[])
    if not is_class_majority(len(causes), len(submitted)):
        return None
    return (
        "The assignment or this machine is the likely cause: "
        f"{len(causes):,} of {len(submitted):,} submissions fail in the same way. "
        f"{causes[0].rstrip('.')}. Their totals are withheld. "
        "Fix the cause and run the same command again, or enter overrides in marks.csv."
    )


def format_certain_scores(result: Result) -> str:
    """Return the exercise scores of a `result` that needs attention, or an empty string."""
    scores = [
        f"{exercise.name} {format_score(exercise.score, exercise.max_score)}"
        for exercise in result.exercises
        if not exercise.optional
    ]
    return f"Certain scores: {', '.join(scores)}." if scores else ""


def list_exercise_names(results: ClassResults) -> list[str]:
    """Return the names of all exercises in `results`.

    A result that needs attention may lack exercises, so the longest rows determine the order.
    """
    rows = sorted((result.exercises for result in results.submissions), key=len, reverse=True)
    return list(dict.fromkeys(exercise.name for exercises in rows for exercise in exercises))


def collect_warnings(results: ClassResults) -> list[str]:
    """Return the warnings on `results`: a disabled sandbox, pending scores, then the run's own."""
    warnings = []
    if not results.contained:
        warnings.append(
            "The sandbox was disabled: student code could access your files and the network."
        )
    students_by_reason = defaultdict(list)
    for result in results.submissions:
        for reason in result.pending:
            students_by_reason[reason].append(result.student)
    warnings += [
        f"Not final for {format_count(len(students), 'student')} "
        f"({format_truncated_list(students, 10)}). {reason}"
        for reason, students in students_by_reason.items()
    ]
    return [*warnings, *results.warnings]


def compute_score_histogram(results: ClassResults) -> list[HistogramBin]:
    """Count the scores in `results` in ten equal bins and one for full marks; empty if none."""
    counts = Counter(
        max(0, min(_BIN_COUNT, int(round(_BIN_COUNT * result.score / result.max_score, 9))))
        for result in results.submissions
        if result.score is not None and result.max_score
    )
    if not counts:
        return []
    return [
        HistogramBin(str(100 * index // _BIN_COUNT), counts[index])
        for index in range(_BIN_COUNT + 1)
    ]


def compute_pass_rates(results: ClassResults) -> list[PassRate]:
    """Return the pass rate of each exercise over the graded submissions in `results`."""
    exercises_by_name: dict[str, list[ExerciseResult]] = defaultdict(list)
    for result in _select_graded(results):
        for exercise in result.exercises:
            exercises_by_name[exercise.name].append(exercise)
    return [
        PassRate(
            name,
            exercises[0].optional,
            sum(exercise.passed for exercise in exercises),
            len(exercises),
            fmean(exercise.score for exercise in exercises),
            exercises[0].max_score,
        )
        for name, exercises in exercises_by_name.items()
    ]


def group_incorrect_answers(results: ClassResults) -> list[AnswerGroup]:
    """Group the incorrect answers in `results` by mistake or behaviour, largest group first."""
    students_by_key: dict[_GroupKey, list[Result]] = defaultdict(list)
    for result in _select_graded(results):
        for exercise in result.exercises:
            if not exercise.passed:
                students_by_key[_get_group_key(exercise)].append(result)
    examples = {_get_group_key(example.exercise): example for example in results.examples}
    results_by_student = {result.student: result for result in results.submissions}
    groups = []
    for key, students in students_by_key.items():
        name, mistake, behaviour = key
        label = next(exercise.group for exercise in students[0].exercises if exercise.name == name)
        title = mistake or ("Incorrect answer" if behaviour else "Ungrouped")
        group = AnswerGroup(name, mistake, title, "", students, None, (), label)
        if (example := examples.get(key)) and (feedback := example.exercise.feedback):
            group = group._replace(
                example_author=results_by_student.get(example.student),
                example_blocks=tuple(build_example_blocks(example.exercise, feedback)),
            )
            if feedback.diagnosis:
                group = group._replace(title=feedback.diagnosis.title, hint=feedback.diagnosis.hint)
            elif behaviour:
                group = group._replace(title=get_problem_title(feedback) or title)
        groups.append(group)
    return sorted(groups, key=lambda group: -len(group.students))


def group_staff_notes(results: ClassResults) -> dict[tuple[str, str], list[Result]]:
    """Map each (exercise name, staff note) in `results` to the students to whom it applies."""
    students_by_note: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for result in results.submissions:
        for exercise in result.exercises:
            for note in exercise.staff_notes:
                students_by_note[exercise.name, note].append(result)
    return dict(students_by_note)


def _select_graded(results: ClassResults) -> list[Result]:
    return [result for result in results.submissions if result.status == "graded"]


def _get_group_key(exercise: ExerciseResult) -> _GroupKey:
    return exercise.name, exercise.mistake, None if exercise.mistake else exercise.behaviour
