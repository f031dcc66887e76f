"""Blackboard: `Lab 2_aokafor_attempt_2026-10-05-21-14-09_dp.ipynb`, beside a receipt."""

import re
from itertools import takewhile

from grader.course.lms.records import (
    AssignedFile,
    Download,
    Listing,
    Lms,
    ParsedName,
    assign_by_name,
)
from grader.course.lms.times import parse_iso_time
from grader.submissions.submission import Submission

_NAME = re.compile(
    r"(?P<title_and_login>.+?)_attempt_(?P<day>\d{4}-\d\d-\d\d)-(?P<time>\d\d-\d\d-\d\d)"
    r"(?:_(?P<filename>.+)|\.txt)"
)


def _parse_name(name: str) -> ParsedName | None:
    if not (match := _NAME.fullmatch(name)):
        return None
    time = parse_iso_time(f"{match['day']} {match['time'].replace('-', ':')}")
    owner = Submission(match["title_and_login"], match["title_and_login"], submitted_at=time)
    return ParsedName(owner, match["filename"] or "receipt")


def _read_download(listing: Listing) -> Download:
    download = assign_by_name(listing.files, _parse_name)
    # In Lab_2_a_okafor, the assignment's title is the prefix that all names share.
    columns = zip(
        *(owner.student.split("_")[:-1] for owner, _ in download.assigned_files), strict=False
    )
    title = "".join(
        f"{words[0]}_" for words in takewhile(lambda words: len(set(words)) == 1, columns)
    )
    for index, (owner, file) in enumerate(download.assigned_files):
        login = owner.student.removeprefix(title)
        download.assigned_files[index] = AssignedFile(
            Submission(login, login, {"username": login}, owner.submitted_at), file
        )
    return download


LMS = Lms("Blackboard", _read_download, parse_name=_parse_name)
