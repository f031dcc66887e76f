"""Matches submissions to the entries of a roster. An ambiguous submission matches none."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from grader.course.lms.records import Matches, Roster, RosterEntry, Submitter
from grader.course.lms.registry import LMS_ID_KEYS, LMS_REGISTRY
from grader.course.lms.roster import list_name_forms, normalize_name
from grader.reports.notation import format_truncated_list
from grader.submissions.submission import GROUP_KEY, INTERNAL_ID_PREFIX, Submission, SubmissionSet


def match_roster(roster: Roster, submitters: Sequence[Submitter]) -> Matches:
    """Return for each of `submitters` their entry in `roster`, their group's entries, or none."""
    matches = roster.lms.match_submitters(roster.entries, submitters) if roster.lms else {}
    index = _RosterIndex(roster.entries)
    return {
        each.student: index.find_entries(each) for each in submitters if each.student not in matches
    } | matches


def apply_roster(roster: Roster, submission_set: SubmissionSet) -> SubmissionSet:
    """Return `submission_set` with the names, ids, times and absent students of `roster`."""
    matches = match_roster(roster, submission_set.submissions)
    submissions = [
        _merge_entries(roster, each, matches[each.student]) for each in submission_set.submissions
    ]
    warnings = [
        warning for key, entries in matches.items() for warning in _list_time_warnings(key, entries)
    ]

    present = set(matches) | {entry.student for entries in matches.values() for entry in entries}
    absent = [
        Submission(entry.student, entry.name or entry.student, entry.ids)
        for entry in roster.entries
        if entry.student not in present
    ]
    absent_matches = match_roster(roster, submission_set.absent)
    absent += [each for each in submission_set.absent if not absent_matches[each.student]]
    return replace(
        submission_set,
        submissions=submissions,
        absent=absent,
        warnings=[*submission_set.warnings, *warnings],
    )


def _merge_entries(
    roster: Roster, submission: Submission, entries: list[RosterEntry]
) -> Submission:
    times = {entry.submitted_at for entry in entries}
    # A notebook that staff added is not the one that the LMS timed.
    if roster.lms and roster.lms.id_key in submission.ids and len(times) == 1:
        submission = replace(submission, submitted_at=times.pop())
    # A group submits once, so no member can be on time unless the latest extension applies.
    if extensions := [entry.extension for entry in entries if entry.extension]:
        submission = replace(submission, extension=max(extensions))
    if len(entries) != 1:
        return submission
    (entry,) = entries
    keeps_name = any(
        lms.id_needs_name and lms.id_key in submission.ids for lms in LMS_REGISTRY.values()
    )
    name = submission.name if keeps_name else entry.name or submission.name
    return replace(
        submission,
        name=name,
        roster_key=entry.student,
        ids=_get_personal_ids(entry) | submission.ids,
    )


def _list_time_warnings(key: str, entries: list[RosterEntry]) -> Iterator[str]:
    yield from (entry.warning for entry in entries if entry.warning)
    if len({entry.extension for entry in entries}) > 1:
        latest = max(entry.extension for entry in entries if entry.extension)
        yield (
            f"The members of {key} have different extensions. "
            f"The latest, {latest:%Y-%m-%d %H:%M}, applies to all."
        )


def list_group_warnings(roster: Roster, submitters: Sequence[Submitter]) -> list[str]:
    """Return a warning if any of `submitters` is a group that only one entry of `roster` gets."""
    matches = match_roster(roster, submitters)
    keys = [
        each.student
        for each in submitters
        for entry in matches[each.student]
        if roster.lms and GROUP_KEY not in each.ids and roster.lms.is_group_submission(each, entry)
    ]
    warning = (
        f"Named after a group, not after the student in the roster: {format_truncated_list(keys)}. "
        "A groups file is needed to give every member the grade: "
        "export the group set as CSV, and grade with --groups FILE."
    )
    return [warning] if keys else []


class _RosterIndex:
    """Finds an entry by login, student id or email address, and failing that by name."""

    def __init__(self, entries: Sequence[RosterEntry]) -> None:
        self._by_id: dict[str, list[RosterEntry]] = defaultdict(list)
        self._by_name: dict[str, list[RosterEntry]] = defaultdict(list)
        for entry in entries:
            values = _get_id_values(entry)
            for value in values | {value.partition("@")[0] for value in values}:
                self._by_id[value].append(entry)
            for form in list_name_forms(entry.name):
                self._by_name[form].append(entry)

    def find_entries(self, submitter: Submitter) -> list[RosterEntry]:
        by_key = {
            entry.student: entry
            for value in _get_id_values(submitter)
            for entry in self._by_id.get(value, ())
        }
        entries = list(by_key.values())
        if not entries:
            namesakes = self._by_name.get(normalize_name(submitter.name or submitter.student), ())
            # An id of the same kind on both sides has failed to match, so these are two people.
            entries = [entry for entry in namesakes if not submitter.ids.keys() & entry.ids.keys()]
        return entries if len(entries) == 1 else []


def _get_personal_ids(person: Submitter) -> dict[str, str]:
    """Return the ids of `person` that identify them outside any one LMS."""
    return {
        key: value
        for key, value in person.ids.items()
        if key not in LMS_ID_KEYS and key != GROUP_KEY and not key.startswith(INTERNAL_ID_PREFIX)
    }


def _get_id_values(person: Submitter) -> set[str]:
    return {value.casefold() for value in (person.student, *_get_personal_ids(person).values())}
