"""The groups file, which gives every member of a group their own copy of its submission."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from grader.course.lms.matching import match_roster
from grader.course.lms.records import Roster, RosterEntry
from grader.course.lms.registry import read_roster
from grader.course.lms.roster import GroupIndex
from grader.errors import InputError
from grader.reports.notation import format_truncated_list
from grader.submissions.submission import GROUP_KEY, INTERNAL_ID_PREFIX, Submission, SubmissionSet


def read_groups(path: Path, roster: Roster | None) -> Roster:
    """Read the groups file at `path`, and identify each member in `roster` if there is one."""
    groups = read_roster(path)
    if not any(entry.group for entry in groups.entries):
        raise InputError(
            f'{path} puts no student in a group. It needs a column "group" or "group_name", '
            'and one such as "student", "name", "username" or "email".'
        )
    if roster is None:
        return groups
    matches = match_roster(roster, groups.entries)
    members: dict[str, RosterEntry] = {}
    for member in groups.entries:
        entries = matches[member.student]
        if len(entries) == 1:
            member = replace(entries[0], ids=member.ids | entries[0].ids, group=member.group)
        elif member.group and roster.lms and roster.lms.id_key not in member.ids:
            raise InputError(
                f'{path}: "{member.name}" matches no single student of the roster. '
                "Give their login or email address, or remove the row."
            )
        if members.setdefault(member.student, member).group != member.group:
            raise InputError(f'{path} puts "{member.name}" in two groups. Remove one of the rows.')
    return Roster(groups.lms or roster.lms, list(members.values()), groups.sheet)


def share_submissions(
    groups: Roster, submission_set: SubmissionSet, names: Mapping[str, str]
) -> SubmissionSet:
    """Return `submission_set` with a submission for each member of a group in `groups`.

    `names` maps each submission's key to the name that the download gave it.
    """
    index = GroupIndex(groups.entries)
    matches = match_roster(groups, submission_set.submissions)
    submissions: list[Submission] = []
    warnings = list(submission_set.warnings)
    by_group: dict[str, list[tuple[Submission, RosterEntry | None]]] = defaultdict(list)
    for submission in submission_set.submissions:
        entries = matches[submission.student]
        submitter = entries[0] if len(entries) == 1 else None
        members = index.find_members(names[submission.student])
        group = members[0].group if members else ""
        if (
            submitter
            and not group
            and not (groups.lms and groups.lms.is_group_submission(submission, submitter))
        ):
            group = submitter.group
        # A submitter who has an id of the members' kind must be one of them.
        is_identifiable = submission.roster_key or any(
            submission.ids.keys() & each.ids.keys() for each in members
        )
        is_consistent = submitter.group == group if submitter else not (group and is_identifiable)
        if len(entries) > 1:  # the LMS itself gives this grade to each member
            submissions.append(submission)
        elif group and is_consistent:
            by_group[group].append((submission, submitter))
        else:
            submissions.append(submission)
            if not is_consistent:
                warnings.append(
                    f"{submission.student} is not shared: the groups file doesn't put its "
                    f'submitter in a group named "{names[submission.student]}". '
                    "Check the group set."
                )

    for group, candidates in by_group.items():
        submitters = {submitter.student for _, submitter in candidates if submitter}
        others = [
            member for member in index.find_members(group) if member.student not in submitters
        ]
        if len(candidates) == 1:
            submissions += [_copy_for_member(candidates[0][0], member) for member in others]
        elif others:
            warnings.append(
                f"{group} has {len(candidates)} submissions, so none is shared with "
                f"{format_truncated_list([member.student for member in others])}. Keep one."
            )
        submissions += [
            replace(submission, ids=submission.ids | {GROUP_KEY: group})
            for submission, submitter in candidates
            if submitter or len(candidates) > 1
        ]
    # A member who has a submission under their own key keeps it.
    by_key = {submission.student: submission for submission in reversed(submissions)}
    absent = [each for each in submission_set.absent if each.student not in by_key]
    return replace(
        submission_set,
        submissions=[by_key[key] for key in sorted(by_key)],
        absent=absent,
        warnings=warnings,
    )


def _copy_for_member(submission: Submission, member: RosterEntry) -> Submission:
    internal_ids = {
        key: value for key, value in submission.ids.items() if key.startswith(INTERNAL_ID_PREFIX)
    }
    return replace(
        submission,
        student=member.student,
        name=member.name or member.student,
        ids=member.ids | internal_ids | {GROUP_KEY: member.group},
        extension=max(filter(None, (submission.extension, member.extension)), default=None),
        roster_key=member.student,
    )
