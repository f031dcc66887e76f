"""Sakai: `Okafor, Ada(aokafor)/Submission attachment(s)/dp.ipynb`, and its `grades.csv`."""

import re
from dataclasses import replace
from datetime import UTC, datetime

from grader.course.lms.records import AssignedFile, Download, Listing, Lms, ParsedName, RosterEntry
from grader.course.lms.roster import read_table
from grader.course.spreadsheets import Sheet
from grader.submissions.submission import File, Submission, group_by_top_directory

_DIRECTORY = re.compile(r"(?P<name>.+, .+?) ?\((?P<login>[^\s()]+)\)")
_ATTACHMENTS = "Submission attachment(s)"
_TIMESTAMP = "timestamp.txt"
_NOT_SUBMITTED_FILES = (_TIMESTAMP, "comments.txt", "feedbackText.html", "Feedback Attachment(s)")
_GRADEBOOKS = (("grades.csv",), ("grades.xls",), ("grades.xlsx",))
_LOGIN_COLUMN = "Display ID"


def _parse_name(name: str) -> ParsedName | None:
    match = _DIRECTORY.fullmatch(name)
    return (
        ParsedName(Submission(name, match["name"], {"username": match["login"]}), "")
        if match
        else None
    )


def _read_download(listing: Listing) -> Download:
    directories = group_by_top_directory(listing.files)
    owners = {name: parsed.owner for name in directories if (parsed := _parse_name(name))}
    if not any(
        file.parts[0] in (_ATTACHMENTS, _TIMESTAMP) for name in owners for file in directories[name]
    ):
        return Download()
    download = Download()
    for name, owner in owners.items():
        files = directories[name]
        owner = replace(owner, submitted_at=_read_timestamp(files))
        submitted = [
            file.with_parts(*file.parts[1:]) if file.parts[0] == _ATTACHMENTS else file
            for file in files
            if (file.name or file.problem) and file.parts[0] not in _NOT_SUBMITTED_FILES
        ]
        download.assigned_files += [AssignedFile(owner, file) for file in submitted]
        if not submitted:
            download.absent.append(replace(owner, submitted_at=None))
    download.unassigned_files = [
        file
        for file in listing.files
        if file.parts[0] not in owners and file.parts not in _GRADEBOOKS
    ]
    return download


def _read_timestamp(files: list[File]) -> datetime | None:
    """Return the time in `timestamp.txt` among `files`: 17 digits in UTC, to the millisecond."""
    content = next(
        (file.read() for file in files if file.parts == (_TIMESTAMP,) and file.location), b""
    )
    try:
        return datetime.strptime(content.decode().strip(), "%Y%m%d%H%M%S%f").replace(tzinfo=UTC)
    except ValueError:
        return None


def _read_roster(sheet: Sheet) -> list[RosterEntry] | None:
    return (
        None
        if sheet.find_column(_LOGIN_COLUMN) is None
        else read_table(sheet, {"username": _LOGIN_COLUMN})
    )


LMS = Lms(
    "Sakai",
    _read_download,
    parse_name=_parse_name,
    roster_columns=(_LOGIN_COLUMN,),
    read_roster=_read_roster,
)
