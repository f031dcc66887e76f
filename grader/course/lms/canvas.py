"""Canvas: the submissions zip, the gradebook and group set exports, and the feedback re-upload."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from fnmatch import fnmatch

from grader.course.lms.feedback import convert_report, replace_student_name
from grader.course.lms.records import (
    AssignedFile,
    Download,
    ExportRequest,
    Grade,
    Listing,
    Lms,
    Matches,
    ParsedName,
    RosterEntry,
    Submitter,
    Upload,
    assign_by_name,
)
from grader.course.lms.roster import (
    FIRST_NAME_COLUMNS,
    LAST_NAME_COLUMNS,
    list_name_forms,
    normalize_name,
    read_group,
    read_ids,
    read_name,
)
from grader.course.spreadsheets import (
    Row,
    Sheet,
    escape_formula,
    normalize_column_name,
    serialize_sheet,
)
from grader.errors import InputError
from grader.reports.notation import format_truncated_list
from grader.results import Result
from grader.submissions.code_search import find_imported_names, find_run_notebooks, read_code
from grader.submissions.submission import (
    GROUP_KEY,
    INTERNAL_ID_PREFIX,
    File,
    Submission,
    build_student_key,
    sanitize_filename,
)

_USER_ID = "canvas_id"
_DOWNLOADED_NAME = f"{INTERNAL_ID_PREFIX}canvas_file"  # it holds the attachment id

_NAME = re.compile(
    r"(?:(?P<late_anonymous>LATE_)?anon_(?P<anonymous>[A-Za-z0-9]{5})"
    # The lookahead keeps a date from being read as a pair of ids.
    r"|(?P<name>[^\sA-Z.]*?)(?P<late>_LATE|_late)?_(?!20\d\d_\d\d?_)(?P<user>[1-9]\d*))"
    r"_(?:[1-9]\d*_(?P<filename>.+)|(?P<typed>(?:text|link)\.html))"
)
_DUPLICATE_SUFFIX = re.compile(
    r"(?<=.)-(\d|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12})(?=(\.[^.]+)?$)"
)

_GROUP_SET_ID_COLUMNS = ("canvas_user_id", _USER_ID)
_NAME_COLUMNS = ("Student", "LastName", "FirstName")
# In the order that the import requires.
_IDENTITY_COLUMNS = (
    *_NAME_COLUMNS,
    "ID",
    "SIS User ID",
    "SIS Login ID",
    "Integration ID",
    "Root Account",
    "Section",
)
_ASSIGNMENT_COLUMN = re.compile(r"(?P<title>.*)\((?P<id>\d+)\)\s*", re.DOTALL)


def _parse_name(name: str) -> ParsedName | None:
    if not (match := _NAME.fullmatch(name)):
        return None
    if anonymous_id := match["anonymous"]:
        key, ids = build_student_key("anon", anonymous_id), {"canvas_anonymous_id": anonymous_id}
    else:
        key, ids = (
            build_student_key(match["name"], match["user"]),
            {_USER_ID: match["user"], _DOWNLOADED_NAME: name},
        )
    late = bool(match["late"] or match["late_anonymous"])
    owner = Submission(key, match["name"] or key, ids, late=late, on_time=not late)
    return ParsedName(owner, match["filename"] or match["typed"])


def _read_download(listing: Listing) -> Download:
    download = assign_by_name(listing.files, _parse_name)
    # Names like ada_581_2_lab.ipynb fit by accident: they are few, or share a first number.
    user_ids = {
        owner.student: owner.ids.get(_USER_ID, owner.student)
        for owner, _ in download.assigned_files
    }
    unassigned_names = {file.parts[0] for file in download.unassigned_files if file.is_notebook}
    if len(user_ids) < len(unassigned_names) or 2 * len(set(user_ids.values())) <= len(user_ids):
        return Download()
    by_student = defaultdict(list)
    for assigned in download.assigned_files:
        by_student[assigned.owner.student].append(assigned)
    download.assigned_files = [
        restored
        for files in by_student.values()
        for restored in _restore_filenames(files, listing.submission_file)
    ]
    return download


def _restore_filenames(
    assigned_files: list[AssignedFile], submission_file: str | None
) -> Iterator[AssignedFile]:
    """Undo Canvas's renaming of a resubmitted `maze.txt` to `maze-1.txt`, in one student's files.

    The suffix may be the student's own. A data file therefore gets both names. A code file gets
    one, since a copy would be a second candidate for grading.
    """
    files = [file for _, file in assigned_files]
    stripped_files = [
        file.with_parts(_DUPLICATE_SUFFIX.sub("", file.parts[0]), *file.parts[1:]) for file in files
    ]
    path_counts = Counter(file.parts for file in stripped_files)
    code = ""
    if len(files) > 1 and stripped_files != files:
        code = "\n".join(
            read_code(file) or "" for file in files if file.is_notebook or file.is_script
        )

    def is_referenced(file: File) -> bool:
        if submission_file and fnmatch(
            file.name.lower(), submission_file.lower().rpartition("/")[2]
        ):
            return True
        return (
            file.name in code
            or file.name in find_run_notebooks(code)
            or file.stem in find_imported_names(code)
        )

    for (owner, file), stripped in zip(assigned_files, stripped_files, strict=True):
        if stripped == file or len(file.parts) > 1 or path_counts[stripped.parts] > 1:
            yield AssignedFile(owner, file)
        elif not (stripped.is_notebook or stripped.is_script):
            yield from (AssignedFile(owner, file), AssignedFile(owner, stripped))
        elif is_referenced(file) or (file.is_notebook and not is_referenced(stripped)):
            yield AssignedFile(owner, file)
        else:
            yield AssignedFile(owner, stripped)


def _read_roster(sheet: Sheet) -> list[RosterEntry] | None:
    is_gradebook = (
        sheet.find_column("ID") is not None
        and sheet.find_column("Section", "SIS Login ID") is not None
    )
    if not is_gradebook and (
        sheet.find_column(*_GROUP_SET_ID_COLUMNS) is None
        or sheet.find_column("Group name", "Group") is None
    ):
        return None
    entries = []
    for row in sheet.rows:
        user_id, name = sheet.get_text(row, *_GROUP_SET_ID_COLUMNS, "ID"), read_name(sheet, row)
        if not user_id or normalize_column_name(name) in ("student,test", "teststudent"):
            continue  # rows without an id hold the posting policy and the points possible
        if not user_id.isdecimal():
            raise InputError(
                f'{sheet.path}, line {row.line}: "{user_id}" is no Canvas ID. '
                "A spreadsheet may have changed it: export the file again."
            )
        split_name = sheet.get_text(row, *LAST_NAME_COLUMNS) + sheet.get_text(
            row, *FIRST_NAME_COLUMNS
        )
        surname_first = sheet.get_text(row, "Student") or split_name or name
        key = build_student_key(
            re.sub(r"\W", "", sanitize_filename(surname_first).lower()), user_id
        )
        ids = {_USER_ID: user_id, **read_ids(sheet, row)}
        entries.append(RosterEntry(key, name, ids, read_group(sheet, row), row=row))
    return entries


def _match_submitters(entries: Sequence[RosterEntry], submitters: Sequence[Submitter]) -> Matches:
    by_user_id = {entry.ids[_USER_ID]: [entry] for entry in entries if _USER_ID in entry.ids}
    return {
        each.student: by_user_id.get(each.ids[_USER_ID], [])
        for each in submitters
        if _USER_ID in each.ids
    }


def _is_group_submission(submitter: Submitter, entry: RosterEntry) -> bool:
    """Return whether the name in the downloaded file of `submitter` is not that of `entry`."""
    name = normalize_name(submitter.student.rpartition("_")[0])
    return _USER_ID in submitter.ids and bool(name) and name not in list_name_forms(entry.name)


def _fill_gradebook(request: ExportRequest) -> Upload:
    """Return one assignment's column for the graded students. Canvas reads a blank as a change."""
    sheet = request.gradebook
    if sheet.find_column("Section") is None:
        raise InputError(
            f'{sheet.path} has no column "Section", which Canvas needs. Export the gradebook again.'
        )
    column = _find_assignment_column(sheet, request.requested_column, request.results.title)
    title = sheet.header[column].strip()
    points_row = _find_points_row(sheet)
    maximum = sheet.parse_number(points_row, title)
    if not maximum or maximum < 0:
        raise InputError(
            f'"{title}" has no points possible in {sheet.path}. '
            "Set them in Canvas and export again."
        )
    maximum_text = points_row.cells[column].strip()
    decimal_mark = "," if re.search(r",\d\d?$", maximum_text) else "."

    identity = {
        name: index for name in _IDENTITY_COLUMNS if (index := sheet.find_column(name)) is not None
    }
    upload = Upload(title, maximum)
    rows = [[*identity, title], ["    Points Possible", *[""] * (len(identity) - 1), maximum_text]]
    for grade in request.grades:
        cells = [cell.strip() for cell in grade.row.cells]
        if cells[column].upper() in ("EX", "N/A"):
            upload.skip_grade(grade, f"is excused or not assigned in Canvas ({cells[column]})")
            continue
        score = grade.format_score(maximum, decimal_mark)
        upload.add_grade(grade, cells[column], score)
        row = [
            escape_formula(cells[index]) if name in _NAME_COLUMNS else cells[index]
            for name, index in identity.items()
        ]
        rows.append([*row, score])
    upload.content = serialize_sheet(
        rows, separator=";" if sheet.separator == ";" else ",", bom=sheet.has_bom
    )
    if penalized := [
        grade.entry.student for grade in upload.exported if _has_late_penalty(grade.result)
    ]:
        upload.notices.append(
            f"A late penalty is already deducted for {format_truncated_list(penalized)}. "
            "Turn off Canvas's own late policy (in the gradebook's settings) before "
            "the import, or it applies too."
        )
    return upload


def _has_late_penalty(result: Result) -> bool:
    return any(adjustment.kind == "late_penalty" for adjustment in result.adjustments)


def _find_points_row(sheet: Sheet) -> Row:
    for row in sheet.rows:
        if not sheet.get_text(row, "ID") and "pointspossible" in map(
            normalize_column_name, row.cells
        ):
            return row
    raise InputError(
        f'{sheet.path} has no row "Points Possible" to scale the grades to. '
        "Export the gradebook again."
    )


def _find_assignment_column(
    sheet: Sheet, requested_column: str | None, assignment_title: str
) -> int:
    columns = {
        index: match
        for index, title in enumerate(sheet.header)
        if (match := _ASSIGNMENT_COLUMN.fullmatch(title))
    }
    if not columns:
        raise InputError(
            f"{sheet.path} has no assignment. Publish the assignment in Canvas and export again."
        )
    if len(columns) == 1 and requested_column is None:
        return next(iter(columns))
    name = normalize_column_name(requested_column or assignment_title)
    matching = [
        index
        for index, match in columns.items()
        if name in map(normalize_column_name, match.group(0, "title", "id"))
    ]
    if len(matching) == 1:
        return matching[0]
    choices = ", ".join(f'"{sheet.header[index]}"' for index in matching or columns)
    problem = "has several assignments that could be meant"
    if requested_column and not matching:
        problem = f'has no assignment "{requested_column}"'
    raise InputError(f"{sheet.path} {problem}. Choose one with --column: {choices}.")


def _add_feedback(request: ExportRequest, upload: Upload) -> None:
    """Add a report for each downloaded attachment. Canvas shows it to all members of a group."""
    results = request.results.submissions
    if not any(_DOWNLOADED_NAME in result.ids for result in results):
        raise InputError(
            f"--feedback-zip needs Canvas's attachment ids, which {request.results_directory} "
            "lacks: it was graded by an older release, or not from a Canvas download. "
            "Run `dpgrade grade` on the download again, then export."
        )
    group_sizes = Counter(result.ids.get(GROUP_KEY) for result in results)
    recipients = defaultdict(list)
    for grade in upload.exported:
        group = grade.result.ids.get(GROUP_KEY, "")
        recipients[group, "" if group else grade.result.student].append(grade)
    for (group, _), grades in recipients.items():
        if group and len(grades) < group_sizes[group]:
            reason: str | None = (
                f"the report would reach all of {group}, and a member is not exported"
            )
        else:
            reason = _add_report(request, upload, grades, group)
        for grade in grades if reason else ():
            upload.skip_report(grade, str(reason))


def _add_report(
    request: ExportRequest, upload: Upload, grades: list[Grade], group: str
) -> str | None:
    """Add the one report for `grades` to `upload`, or return the reason why there is none."""
    result = grades[0].result
    match = _NAME.fullmatch(result.ids.get(_DOWNLOADED_NAME, ""))
    if not match or not match["filename"]:
        return "no file was submitted through Canvas"
    if not group and _is_group_submission(result, grades[0].entry):
        return "the report would reach a whole group; grade with --groups"
    pages = [request.read_report(grade.result) for grade in grades]
    if group:
        pages = [replace_student_name(page, group) for page in pages]
    if len(set(pages)) > 1:
        return f"the report would reach all of {group}, whose marks or comments differ"
    content = convert_report(pages[0], match["filename"])
    if content is None:
        return f"a report would not open under the name {match['filename']}"
    # Canvas takes the first two all-digit parts as the ids, so a numeric name must not be one.
    upload.feedback_files[f"group{match[0]}" if match["name"].isdecimal() else match[0]] = content
    return None


LMS = Lms(
    "Canvas",
    _read_download,
    parse_name=_parse_name,
    roster_columns=("Section", *_GROUP_SET_ID_COLUMNS),
    read_roster=_read_roster,
    id_key=_USER_ID,
    match_submitters=_match_submitters,
    is_group_submission=_is_group_submission,
    fill_gradebook=_fill_gradebook,
    add_feedback=_add_feedback,
)
