"""Relates a run to the previous one: whether it is the same assignment, class and students."""

import json
from collections import defaultdict
from collections.abc import Collection, Sequence

from grader.assignment.schema import Assignment
from grader.course.rows import KeyHistory, Student
from grader.course.state import ClassState
from grader.errors import InputError
from grader.reports.notation import format_truncated_list
from grader.results import ClassResults, Result
from grader.submissions.submission import Submission

# Each identifies one person. Moodle's numbers do not: a group's id can equal a participant's.
_PERSONAL_IDS = ("canvas_id", "username", "sid", "email")


class MismatchError(InputError):
    """The results directory belongs to another assignment or another class."""


def link_student_keys(
    submissions: Sequence[Submission], state: ClassState | None, results: ClassResults | None
) -> dict[str, KeyHistory]:
    """Return the history of the key of each of `submissions`, given the previous run.

    A key changes with a student's name, or with the member who submits for a group.
    """
    earlier = (
        state.students
        if state
        else [Student(ungraded=row) for row in results.submissions]
        if results
        else []
    )
    histories = {student.key: student.key_history for student in earlier}
    current_keys = {submission.student for submission in submissions}
    keys_by_identity = defaultdict(set)
    for submission in submissions:
        for identity in _list_identities(
            submission.roster_key or submission.student, submission.ids
        ):
            keys_by_identity[identity].add(submission.student)

    former_keys: dict[str, list[str]] = defaultdict(list)
    departed_keys = []
    for student in (student for student in earlier if student.key not in current_keys):
        identities = _list_identities(student.roster_key or student.key, student.ungraded.ids)
        successors = {key for identity in identities for key in keys_by_identity[identity]}
        if len(successors) == 1:
            former_keys[successors.pop()] += [student.key, *student.key_history.former_keys]
        else:
            departed_keys.append(student.key)
    linked = {}
    for key in current_keys:
        history = histories.get(key) or KeyHistory(
            departed_keys=() if key in former_keys else tuple(departed_keys)
        )
        aliases = sorted({*history.former_keys, *former_keys.get(key, ())} - current_keys)
        linked[key] = history.model_copy(update={"former_keys": tuple(aliases)})
    return linked


def _list_identities(roster_key: str, ids: dict[str, str]) -> list[tuple[str, str]]:
    return [("roster", roster_key), *((name, ids[name]) for name in _PERSONAL_IDS if name in ids)]


def validate_same_assignment(
    assignment: Assignment, state: ClassState | None, results: ClassResults | None
) -> None:
    """Raise MismatchError unless `assignment` is an edition of the one that was graded before.

    It must share an exercise with it, and two of: the title, most signatures, the environments.
    Without a `state`, only the title and the exercise names in `results` are known.
    """
    names = {exercise.name for exercise in assignment.all_exercises}
    if state:
        earlier = state.assignment
        title, earlier_names = earlier.title, {exercise.name for exercise in earlier.all_exercises}
        signatures, earlier_signatures = _list_signatures(assignment), _list_signatures(earlier)
        agreements = (
            assignment.title == title,
            2 * len(signatures & earlier_signatures) > len(signatures | earlier_signatures),
            _dump_environments(assignment) == _dump_environments(earlier),
        )
        is_same = sum(agreements) >= 2
    elif results:
        title = results.title
        earlier_names = {
            each.name for row in results.submissions for each in row.exercises
        } or names
        is_same = assignment.title == title or names == earlier_names
    else:
        return
    if not (is_same and names & earlier_names):
        raise MismatchError(f'the results of another assignment, "{title}"')


def validate_same_class(
    submitters: Collection[str], state: ClassState | None, results: ClassResults | None
) -> None:
    """Raise MismatchError if `submitters` lacks most of those in `state`, or else in `results`."""
    if state:
        earlier = [student.key for student in state.students if student.version.downloaded]
    else:
        earlier = (
            [row.student for row in results.submissions if has_submission(row)] if results else []
        )
    absent = [student for student in earlier if student not in submitters]
    if 2 * len(absent) > len(earlier):
        raise MismatchError(
            f"the results of another class: {len(absent)} of its {len(earlier)} submissions are "
            f"not in this source ({format_truncated_list(absent, 3)})"
        )


def has_submission(row: Result) -> bool:
    """Return whether the student of the published `row` submitted anything, whatever its status."""
    return bool(row.notebook_page or row.cause)


def _list_signatures(assignment: Assignment) -> set[tuple[str, ...]]:
    signatures = {(each.name, *each.arguments.values()) for each in assignment.exercises}
    return signatures | {(each.name, *each.names) for each in assignment.pytest_exercises}


def _dump_environments(assignment: Assignment) -> str:
    return json.dumps([each.model_dump(mode="json") for each in assignment.environments])
