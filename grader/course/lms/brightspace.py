"""Brightspace: `20417-66120 - Ada Okafor - Oct 5, 2026 914 PM - dp.ipynb`, or a directory."""

import re
from dataclasses import replace

from grader.course.lms.records import (
    AssignedFile,
    Download,
    Listing,
    Lms,
    ParsedName,
    assign_by_name,
)
from grader.course.lms.times import parse_localized_time
from grader.submissions.submission import Submission, build_student_key

_NAME = re.compile(
    r"(?P<user>\d+)-\d+ - (?P<name>.+?) - (?P<time>.*?\d{4}.*?)(?: - (?P<filename>.+))?"
)
_LOGIN_AND_NAME = re.compile(r"(?:[a-z][a-z._-]*|\S*[\d@]\S*) \S.*")


def _parse_name(name: str) -> ParsedName | None:
    if not (match := _NAME.fullmatch(name)):
        return None
    key = build_student_key(match["name"], match["user"])
    owner = Submission(
        key, match["name"], {"brightspace_id": match["user"]}, parse_localized_time(match["time"])
    )
    return ParsedName(owner, match["filename"] or "")


def _read_download(listing: Listing) -> Download:
    download = assign_by_name(listing.files, _parse_name)
    # The login is a site-wide setting, so one name such as "de Vries Anna" does not imply it.
    if all(_LOGIN_AND_NAME.fullmatch(owner.name) for owner, _ in download.assigned_files):
        download.assigned_files = [
            AssignedFile(_split_login(owner), file) for owner, file in download.assigned_files
        ]
    return download


def _split_login(owner: Submission) -> Submission:
    login, _, name = owner.name.partition(" ")
    return replace(owner, name=name, ids=owner.ids | {"username": login})


LMS = Lms("Brightspace", _read_download, parse_name=_parse_name)
