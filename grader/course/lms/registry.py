"""The supported systems, and detection of the one that wrote a download or a roster."""

import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path
from types import MappingProxyType

from grader.course.lms import (
    blackboard,
    brightspace,
    canvas,
    github_classroom,
    gradescope,
    moodle,
    nbgrader,
    sakai,
)
from grader.course.lms.records import Download, Listing, Lms, ParsedName, Roster, RosterEntry
from grader.course.lms.roster import COMMON_COLUMNS, read_table
from grader.course.spreadsheets import MissingHeaderError, Sheet, read_sheet, read_text
from grader.errors import InputError
from grader.submissions.code_search import is_candidate_submission
from grader.submissions.submission import (
    File,
    group_by_top_directory,
    is_zip_name,
    sanitize_filename,
)

# The first wins a tie, so the least distinctive layouts come last.
LMS_REGISTRY: Mapping[str, Lms] = MappingProxyType(
    {
        module.LMS.name: module.LMS
        for module in (
            gradescope,
            nbgrader,
            moodle,
            blackboard,
            brightspace,
            sakai,
            canvas,
            github_classroom,
        )
    }
)
LMS_ID_KEYS = frozenset(lms.id_key for lms in LMS_REGISTRY.values() if lms.id_key)

_ROOT_NAMES = frozenset(name for lms in LMS_REGISTRY.values() for name in lms.root_names)
_ROOT_DIRECTORY_PATTERNS = (
    r"submissions( ?\(\d+\))?(\.zip)?$",
    *(lms.root_directory_pattern for lms in LMS_REGISTRY.values() if lms.root_directory_pattern),
)
_ROSTER_COLUMNS = (
    *COMMON_COLUMNS,
    *(column for lms in LMS_REGISTRY.values() for column in lms.roster_columns),
)
_MAX_DRAFTS = 3


def detect_layout(listing: Listing) -> tuple[str, Download]:
    """Return the name of the layout that fits most files of `listing`, and its interpretation.

    If none fits, the name is empty and every file is unassigned.
    """
    files = listing.files
    if listing.source_name in _ROOT_NAMES:
        files = [file.with_parts(listing.source_name, *file.parts) for file in files]
    listing = replace(
        listing, files=_unwrap_listing(files, listing, is_zip_name(listing.source_name))
    )
    downloads = {"": Download(unassigned_files=listing.files, records_lateness=False)}
    downloads |= {name: lms.read_download(listing) for name, lms in LMS_REGISTRY.items()}
    return max(
        downloads.items(), key=lambda item: len({file.origin for _, file in item[1].assigned_files})
    )


def _unwrap_listing(files: list[File], listing: Listing, in_zip: bool) -> list[File]:
    """Strip from the paths of `files` the directories and zips that enclose a whole class."""
    directories = {
        name: children
        for name, children in group_by_top_directory(files).items()
        if not _parse_name(name)
    }
    wrappers = {name for name, children in directories.items() if _contains_download(children)}
    with_code = {
        file.parts[0]
        for file in files
        if len(file.parts) > 1 and (file.is_notebook or file.is_script)
    }
    if len(with_code) == 1 and (name := with_code.pop()) in directories:
        sibling_count = sum(file.is_notebook for file in files if len(file.parts) == 1)
        # A class's zip usually has one top directory. Elsewhere a few notebooks are drafts.
        is_zip_root = (in_zip or is_zip_name(name)) and not sibling_count
        max_drafts = 1 if is_zip_root else max(_MAX_DRAFTS, sibling_count)
        if _contains_class(name, directories[name], listing, max_drafts):
            wrappers.add(name)
    unwrapped = [file for file in files if file.parts[0] not in wrappers]
    for name in sorted(wrappers):
        unwrapped += _unwrap_listing(directories[name], listing, in_zip or is_zip_name(name))
    return unwrapped


def _parse_name(name: str) -> ParsedName | None:
    return next(filter(None, (lms.parse_name(name) for lms in LMS_REGISTRY.values())), None)


def _contains_download(files: list[File]) -> bool:
    names = {file.parts[0] for file in files}
    if (
        len(names) == 1
        and (directories := group_by_top_directory(files))
        and not _parse_name(*names)
    ):
        return _contains_download(*directories.values())
    return len({parsed.owner.student for parsed in map(_parse_name, names) if parsed}) > 1


def _contains_class(name: str, files: list[File], listing: Listing, max_drafts: int) -> bool:
    """Return whether `name`, the only directory with code, holds a class and not one student."""
    if name in _ROOT_NAMES:  # part of a layout, unless it is too shallow for that
        return not any(len(file.parts) > 2 for file in files)
    if any(re.search(pattern, name, re.IGNORECASE) for pattern in _ROOT_DIRECTORY_PATTERNS):
        return True
    if any(_parse_name(file.parts[0]) or file.parts[0] in _ROOT_NAMES for file in files):
        return True
    candidates = (file for file in files if is_candidate_submission(file, listing.functions))
    return any(islice(candidates, max_drafts, None))


def read_roster(path: Path, grade_column: str | None = None) -> Roster:
    """Read the gradebook, table or list of students at `path`. Raises InputError.

    `grade_column` locates the header row of a gradebook in an unknown language.
    """
    try:
        sheet = read_sheet(
            path, (*_ROSTER_COLUMNS, grade_column) if grade_column else _ROSTER_COLUMNS
        )
    except MissingHeaderError:
        lines = [
            line.strip().strip('"') for line in read_text(path).removeprefix("\ufeff").splitlines()
        ]
        if any(re.search(r"[;\t]|,.*[,@]|,\S", line) for line in lines):
            raise
        roster = Roster(
            None,
            [RosterEntry(key, key) for key in dict.fromkeys(map(sanitize_filename, lines)) if key],
            None,
        )
    else:
        roster = _parse_roster(sheet)
    if not roster.entries:
        raise InputError(f"{path} lists no students.")
    _validate_unique(path, roster)
    return roster


def _parse_roster(sheet: Sheet) -> Roster:
    for lms in LMS_REGISTRY.values():
        if (entries := lms.read_roster(sheet)) is not None:
            return Roster(lms, entries, sheet)
    return Roster(None, read_table(sheet), sheet)


def _validate_unique(path: Path, roster: Roster) -> None:
    id_key = roster.lms and roster.lms.id_key
    first_lines: dict[str, int] = {}
    for entry in roster.entries:
        key = entry.ids[id_key] if id_key else entry.student
        if entry.row and first_lines.setdefault(key, entry.row.line) != entry.row.line:
            raise InputError(
                f'{path}: lines {first_lines[key]} and {entry.row.line} are both "{key}". '
                "Remove one or, if they are two students, give each their own id."
            )
