"""Recovers what a results directory without a store knows only through its results.json.

That is a directory of format 1, or one whose store was deleted. Its seed file is read unchanged,
and its marks.csv is merged like any marks file without revisions.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from pydantic import TypeAdapter

from grader.course.cache import compute_digest
from grader.course.continuity import has_submission
from grader.course.marks import (
    OVERRIDE_PREFIX,
    QUESTION_PREFIX,
    TOTAL,
    WHOLE_RUN,
    MarkContext,
    SubmissionVersion,
)
from grader.course.store import ResultStore
from grader.results import Record, Result
from grader.submissions.submission import Submission, SubmissionSet

_ROSTER_SETTING = "recovered_roster"
_OTHER_VERSION = "earlier"


class RecoveredEntry(Record):
    """What a published row says about a student, apart from the grade."""

    name: str
    ids: dict[str, str]
    submitted_at: datetime | None
    is_missing: bool


def save_recovered_roster(store: ResultStore, rows: Sequence[Result]) -> None:
    """Keep what a roster contributed to `rows`, since the roster itself was not stored."""
    entries = {
        row.student: RecoveredEntry(
            name=row.name,
            ids=row.ids,
            submitted_at=row.submitted_at,
            is_missing=not has_submission(row),
        )
        for row in rows
    }
    store.set_setting(
        _ROSTER_SETTING, TypeAdapter(dict[str, RecoveredEntry]).dump_json(entries).decode()
    )


def load_recovered_roster(store: ResultStore) -> dict[str, RecoveredEntry]:
    """Return what `save_recovered_roster` kept, by student."""
    return TypeAdapter(dict[str, RecoveredEntry]).validate_json(
        store.get_setting(_ROSTER_SETTING) or "{}"
    )


def apply_recovered_roster(
    roster: Mapping[str, RecoveredEntry], found: SubmissionSet
) -> SubmissionSet:
    """Return `found` with the names, ids, times and missing students of `roster`."""
    entries = dict(roster)
    submissions = []
    for submission in found.submissions:
        if entry := entries.pop(submission.student, None):
            time = submission.submitted_at or entry.submitted_at
            submission = replace(
                submission, name=entry.name, ids=entry.ids | submission.ids, submitted_at=time
            )
        submissions.append(submission)
    absent = [
        Submission(key, entry.name, entry.ids) for key, entry in entries.items() if entry.is_missing
    ]
    return replace(found, submissions=submissions, absent=absent)


def recover_context(earlier: Result, automatic: Result, current: MarkContext) -> MarkContext:
    """Return the context that staff saw in the published row `earlier`.

    The digest of the submission was not recorded, so it counts as unchanged if `automatic`, the
    new row without marks, has the same verdicts. `current` is the context of that new row.
    """
    maxima = {OVERRIDE_PREFIX + e.name: e.max_score for e in earlier.exercises if not e.optional}
    maxima |= {QUESTION_PREFIX + a.name: a.max_score for a in earlier.answers if a.max_score}
    if earlier.whole_run and earlier.whole_run.max_score:
        maxima[WHOLE_RUN] = earlier.whole_run.max_score
    maxima = current.maxima | maxima | {TOTAL: earlier.max_score}
    if not has_submission(earlier):
        return MarkContext(maxima=maxima)
    is_unchanged = has_submission(automatic) and _get_verdicts(earlier) == _get_verdicts(automatic)
    version = SubmissionVersion(
        graded=current.submission.graded if is_unchanged else _OTHER_VERSION,
        downloaded=current.submission.downloaded,
        answers={
            answer.name: compute_digest(answer.text) for answer in earlier.answers if answer.text
        },
    )
    return MarkContext(submission=version, maxima=maxima)


def _get_verdicts(row: Result) -> Mapping[str, bool] | None:
    """Return `passed` by exercise, or None for a row that needed attention."""
    return None if row.cause else {exercise.name: exercise.passed for exercise in row.exercises}
