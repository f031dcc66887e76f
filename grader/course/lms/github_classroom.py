"""GitHub Classroom: clones in `<slug>-submissions/<slug>-<login>/`, and the classroom's roster."""

import re
from collections import defaultdict
from collections.abc import Sequence

from grader.course.lms.records import (
    AssignedFile,
    Download,
    Listing,
    Lms,
    Matches,
    RosterEntry,
    Submitter,
)
from grader.course.lms.roster import read_table
from grader.course.spreadsheets import Sheet
from grader.submissions.submission import Submission, is_zip_name

_LOGIN = "github_username"  # the roster's column, and the key in `ids`
_CLONE_DIRECTORY = re.compile(r"(?P<prefix>.+-)submissions(?:\.zip)?")


def _read_download(listing: Listing) -> Download:
    download = Download(records_lateness=False)
    for file in listing.files:
        repository = file.parts[0]
        ancestors = [listing.source_name, *file.origin.split("/")[: -len(file.parts)]]
        match = _CLONE_DIRECTORY.fullmatch(ancestors[-1])
        if (
            match
            and file.parts[1:]
            and repository.startswith(match["prefix"])
            and not is_zip_name(repository)
        ):
            owner = Submission(
                repository, repository, {_LOGIN: repository.removeprefix(match["prefix"])}
            )
            download.assigned_files.append(AssignedFile(owner, file.with_parts(*file.parts[1:])))
        else:
            download.unassigned_files.append(file)
    return download


def _read_roster(sheet: Sheet) -> list[RosterEntry] | None:
    return None if sheet.find_column(_LOGIN) is None else read_table(sheet, {_LOGIN: _LOGIN})


def _match_submitters(entries: Sequence[RosterEntry], submitters: Sequence[Submitter]) -> Matches:
    """Match clones whose directory was renamed, under the slug that yields the most logins."""
    by_login = {entry.ids[_LOGIN].casefold(): entry for entry in entries if _LOGIN in entry.ids}
    by_slug: dict[str, Matches] = defaultdict(dict)
    for key in (submitter.student for submitter in submitters if _LOGIN not in submitter.ids):
        for hyphen in re.finditer("-", key):
            if entry := by_login.get(key[hyphen.end() :].casefold()):
                by_slug[key[: hyphen.start()]][key] = [entry]
    return max(by_slug.values(), key=len, default={})


LMS = Lms(
    "GitHub Classroom",
    _read_download,
    roster_columns=(_LOGIN,),
    read_roster=_read_roster,
    match_submitters=_match_submitters,
)
