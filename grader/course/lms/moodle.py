"""Moodle: the submissions zip, the grading worksheet, feedback comments and the feedback zip."""

import html
import re
import zlib
from collections.abc import Iterator, Sequence
from datetime import datetime

from markupsafe import Markup

from grader.course.lms.records import (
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
    FULL_NAME_COLUMNS,
    GROUP_COLUMNS,
    GroupIndex,
    list_name_forms,
    normalize_name,
    read_group,
    read_ids,
    read_name,
)
from grader.course.lms.times import parse_iso_time, parse_localized_time
from grader.course.spreadsheets import (
    Row,
    Sheet,
    escape_formula,
    normalize_column_name,
    serialize_sheet,
)
from grader.errors import InputError
from grader.reports.notation import format_score, format_truncated_list, replace_unprintable
from grader.results import Result
from grader.submissions.submission import Submission, build_student_key, sanitize_filename

_NUMBER = "moodle_participant"  # in a group's download it is the group id, which looks the same
_NAME = re.compile(
    r"(?P<name>.+?)(?:_(?P<number>\d+))?_+assignsubmission_[a-z]+(?:_(?P<filename>.*))?"
)

# The worksheet's strings in English, German, French and Spanish.
_IDENTIFIER = ("Identifier", "ID", "Identifiant", "Identificador")
_PARTICIPANT = ("Participant", "Teilnehmer/in", "Participante")
_STATUS = ("Status", "Statut", "Estado")
_GRADE = ("Grade", "Bewertung", "Note", "Calificación")
_MAXIMUM = ("Maximum grade", "Bestwertung", "Note maximale", "Calificación máxima")
_SCALE = ("Scale", "Skala", "Barème", "Escala")
_CHANGEABLE = (
    "Grade can be changed",
    "Bewertung kann geändert werden",
    "La note peut être modifiée",
    "La calificación puede ser cambiada",
)
_NO = ("no", "nein", "non")
_SUBMITTED_AT = (
    "Last modified (submission)",
    "Zuletzt geändert (Abgabe)",
    "Dernière modification (travail remis)",
    "Última modificación (entrega)",
)
_GRADED_AT = (
    "Last modified (grade)",
    "Zuletzt geändert (Bewertung)",
    "Dernière modification (note)",
    "Última modificación (calificación)",
)
_ONLINE_TEXT = ("Online text", "Texteingabe online", "Texte en ligne", "Texto en línea")
_COMMENTS = (
    "Feedback comments",
    "Feedback als Kommentar",
    "Feedback par commentaires",
    "Comentarios de retroalimentación",
)
_EXTENSION = (
    "Extension granted until",
    "Verlängertes Abgabeende bis",
    "Erweiterung der Abgabe möglich bis",
    "Prolongation accordée",
    "Plazo ampliado hasta",
)
# By the grade column's title. Spanish sites differ, so there the worksheet's numbers decide.
_DECIMAL_MARKS = (("Grade", "."), ("Bewertung", ","), ("Note", ","))

_DATE_FRAGMENT = re.compile(r"\d{4}|\d[:/.]\d")
_OVERWRITE_OPTION = (
    '"Allow updating records that have been modified more recently in Moodle than in the '
    'spreadsheet" (the only checkbox of the upload form)'
)
# Plain-text delimiters, because some versions strip the tags from a downloaded worksheet.
_SUMMARY = re.compile(
    r"(?:<p>)?\[dpgrade\](?P<body>(?:(?!\[dpgrade\]).)*?)"
    r"\[dpgrade (?P<checksum>[0-9a-f]{8})\](?:</p>)?",
    re.DOTALL,
)


def _parse_name(name: str) -> ParsedName | None:
    if not (match := _NAME.fullmatch(name)):
        return None
    owner = Submission(match["name"], match["name"])  # the default group has no number
    if number := match["number"]:
        owner = Submission(build_student_key(owner.name, number), owner.name, {_NUMBER: number})
    return ParsedName(owner, match["filename"] or "")


def _read_download(listing: Listing) -> Download:
    return assign_by_name(listing.files, _parse_name)


def _is_known_language(sheet: Sheet) -> bool:
    if sheet.find_column("Identifier") is not None and sheet.find_column("Grade") is not None:
        return True
    return sheet.find_column(*_GRADED_AT) is not None and sheet.find_column(*_GRADE) is not None


def _read_roster(sheet: Sheet) -> list[RosterEntry] | None:
    # In any language, numbered participants come first and two titles differ only in a bracket.
    date_titles = [title.partition("(")[0] for title in sheet.header if title.endswith(")")]
    has_date_pair = len(set(date_titles)) < len(date_titles)
    is_numbered = all(re.fullmatch(r"\D+\d+", row.cells[0]) for row in sheet.rows)
    if not (_is_known_language(sheet) or (has_date_pair and is_numbered)):
        return None
    return [_read_entry(sheet, row) for row in sheet.rows]


def _find_name_column(sheet: Sheet) -> int | None:
    """Return the name's column. It follows the identifier, unless marking is blind."""
    if _is_known_language(sheet) or sheet.find_column(*_STATUS) == 1:
        return sheet.find_column(*FULL_NAME_COLUMNS)
    return 1


def _read_entry(sheet: Sheet, row: Row) -> RosterEntry:
    identifier = row.cells[sheet.find_column(*_IDENTIFIER) or 0].strip()
    if not (match := re.fullmatch(r"(?P<prefix>\D*?)\s*(?P<number>\d+)", identifier)):
        raise InputError(
            f'{sheet.path}, line {row.line}: "{identifier}" is no participant number. '
            "Remove the row, or download the worksheet again."
        )
    name = read_name(sheet, row)
    if not name and (name_column := _find_name_column(sheet)):
        name = sanitize_filename(row.cells[name_column].strip())
    key = build_student_key(name.replace("_", " ") or match["prefix"], match["number"])
    submitted_at = _parse_time(sheet.get_text(row, *_SUBMITTED_AT))
    extension, warning = None, ""
    # Without the submission time, no penalty is computed and the row waits for staff.
    for part in filter(
        _DATE_FRAGMENT.search, re.split(r"\s[-–—](?:\s|$)|\n", sheet.get_text(row, *_STATUS))
    ):
        if normalize_column_name(part).startswith(
            tuple(map(normalize_column_name, _EXTENSION))
        ) and (time := _parse_time(part.partition(":")[2])):
            extension = time
        else:
            submitted_at = None
            warning = (
                f'{key}: the worksheet\'s status "{sanitize_filename(part.strip())}" '
                "may be an extension, so their lateness is unknown. "
                'Fill in "days late" in marks.csv.'
            )
    ids = {_NUMBER: match["number"], **read_ids(sheet, row)}
    return RosterEntry(
        key, name, ids, read_group(sheet, row), submitted_at, extension, warning, row
    )


def _parse_time(text: str) -> datetime | None:
    return parse_localized_time(text) or parse_iso_time(text)


def _match_submitters(entries: Sequence[RosterEntry], submitters: Sequence[Submitter]) -> Matches:
    """Match by number and name together, or by a group's name. A number alone is ambiguous."""
    by_number = {entry.ids[_NUMBER]: entry for entry in entries if _NUMBER in entry.ids}
    groups = GroupIndex(entries)
    matches: Matches = {}
    for submitter in submitters:
        entry = by_number.get(submitter.ids.get(_NUMBER, ""))
        # Older versions give each member a copy, named "Team 3-Ada Okafor".
        suffixes = [submitter.name[hyphen.end() :] for hyphen in re.finditer("-", submitter.name)]
        if entry and _is_participant(submitter.name, entry):
            matches[submitter.student] = [entry]
        elif members := groups.find_members(submitter.name):
            matches[submitter.student] = members
        elif _NUMBER in submitter.ids:
            is_copy = any(_is_participant(suffix, entry) for suffix in suffixes if entry)
            matches[submitter.student] = [entry] if entry and is_copy else []
    return matches


def _is_participant(name: str, entry: RosterEntry) -> bool:
    """Return whether `name` is the name of `entry`, or its placeholder under blind marking."""
    prefix = entry.row.cells[0].rstrip("0123456789 ") if entry.row else ""
    placeholders = set(map(normalize_name, (*_PARTICIPANT, prefix, entry.student))) - {""}
    return normalize_name(name) in list_name_forms(entry.name) | placeholders


def _fill_worksheet(request: ExportRequest) -> Upload:
    """Return the whole worksheet with grades and comments. Moodle erases a comment left blank."""
    sheet = request.gradebook
    column = _find_grade_column(sheet, request.requested_column)
    comment_column = sheet.find_column(*_COMMENTS)
    maximum, decimal_mark = _read_grade_format(sheet, column)
    rows = {row.line: list(row.cells) for row in sheet.rows}
    upload = Upload(sheet.header[column], maximum)
    zeros, updated = [], []
    for grade in request.grades:
        score = grade.format_score(maximum, decimal_mark)
        value = float(score.replace(",", "."))
        if normalize_column_name(sheet.get_text(grade.row, *_CHANGEABLE)) in _NO:
            upload.skip_grade(grade, "the grade is locked in Moodle")
        elif not 0 <= value <= maximum:
            upload.skip_grade(grade, f"Moodle takes grades from 0 to {maximum:g}, not {score}")
        else:
            cells = rows[grade.row.line]
            if cells[column].strip() or sheet.get_text(grade.row, *_GRADED_AT).strip("'-"):
                updated.append(grade.entry.student)
            if value == 0:
                zeros.append(grade.entry.student)
            upload.add_grade(grade, cells[column], score)
            cells[column] = score
            if comment_column is not None:
                cells[comment_column] = _merge_comment(cells[comment_column], grade.result)
    if updated and sheet.find_column(_GRADED_AT[0]) is None:
        upload.notices.append(
            f"Tick {_OVERWRITE_OPTION}. Moodle can't parse this language's dates, "
            f"and would otherwise skip the existing grades of {format_truncated_list(updated)}."
        )
    if zeros:
        upload.notices.append(
            "Moodle 5.3 drops grades of 0 from an uploaded worksheet. "
            f"On that version, enter the 0 in Moodle for: {', '.join(zeros)}."
        )
    # Students typed these cells, and the import reads none of them.
    for index in (_find_name_column(sheet), sheet.find_column(*_ONLINE_TEXT)):
        if index is not None:
            for cells in rows.values():
                cells[index] = escape_formula(cells[index])
    # Moodle's import is case-sensitive, unlike `Sheet`.
    exact_titles = {
        normalize_column_name(title): title
        for title in (*_IDENTIFIER, *_GRADE, *_GRADED_AT, *_COMMENTS)
    }
    header = [exact_titles.get(normalize_column_name(title), title) for title in sheet.header]
    upload.content = serialize_sheet(
        [header, *rows.values()], separator=sheet.separator, bom=sheet.has_bom
    )
    return upload


def _find_grade_column(sheet: Sheet, requested_column: str | None) -> int:
    known = sheet.find_column(*_GRADE) if _is_known_language(sheet) else None
    if known is not None and sheet.find_column(*_GRADED_AT) is None:
        raise InputError(
            f'{sheet.path} lacks "{_GRADED_AT[0]}", which Moodle needs. '
            "Download the worksheet again."
        )
    column = sheet.find_column(requested_column) if requested_column else known
    if known is not None and column != known:
        raise InputError(
            f'Moodle reads grades from the column "{sheet.header[known]}" alone. '
            "Leave out --column."
        )
    if column is None:
        raise InputError(
            f"Name the grade's column in {sheet.path} with --column. "
            f"It has: {', '.join(sheet.header)}."
        )
    return column


def _read_grade_format(sheet: Sheet, grade_column: int) -> tuple[float, str]:
    """Return the maximum grade, and the decimal mark of the worksheet's language."""
    if sheet.find_column(*_SCALE) is not None:
        raise InputError(
            f"{sheet.path} grades on a scale. In Moodle, set the assignment's grade type to points."
        )
    # In any language, the maximum follows the grade.
    titles = (*_MAXIMUM, *sheet.header[grade_column + 1 : grade_column + 2])
    title = next((title for title in titles if sheet.find_column(title) is not None), "")
    maxima = {sheet.parse_number(row, title) for row in sheet.rows} - {None}
    maximum = maxima.pop() if len(maxima) == 1 else None
    if not maximum or maximum < 0:
        raise InputError(
            f"{sheet.path} doesn't give one maximum grade for all students. "
            "Download the worksheet again."
        )
    saved_mark = "," if re.search(r",\d\d?$", sheet.get_text(sheet.rows[0], title)) else "."
    return maximum, next(
        (mark for name, mark in _DECIMAL_MARKS if sheet.find_column(name) == grade_column),
        saved_mark,
    )


def _merge_comment(comment: str, result: Result) -> str:
    """Return the existing `comment`, with the summary of `result` replacing any earlier summary.

    A summary that staff have edited no longer matches its checksum, and is kept.
    """

    def remove_if_unedited(match: re.Match[str]) -> str:
        forms = (match["body"], Markup(match["body"]).striptags())
        return "" if match["checksum"] in map(_compute_checksum, forms) else match[0]

    text = replace_unprintable("\n".join(_format_summary(result))).replace("[dpgrade", "(dpgrade")
    lines = [
        "[dpgrade]",
        *map(html.escape, text.split("\n")),
        f"[dpgrade {_compute_checksum(text)}]",
    ]
    existing = _SUMMARY.sub(remove_if_unedited, comment).rstrip()
    return "\n".join(filter(None, (existing, f"<p>{' <br>'.join(lines)}</p>")))


def _compute_checksum(text: str) -> str:
    return f"{zlib.crc32(''.join(text.split()).encode()):08x}"


def _format_summary(result: Result) -> Iterator[str]:
    yield f"Score: {format_score(result.score, result.max_score)}"
    for exercise in result.exercises:
        if not exercise.optional:
            yield f"{exercise.title}: {format_score(exercise.score, exercise.max_score)}"
    for answer in result.answers:
        if answer.max_score:
            yield f"{answer.title}: {format_score(answer.score, answer.max_score)}"
    if result.whole_run and result.whole_run.max_score:
        yield (
            "Running the whole notebook: "
            f"{format_score(result.whole_run.score, result.whole_run.max_score)}"
        )
    for adjustment in result.adjustments:
        is_exercise_comment = adjustment.kind == "comment" and adjustment.exercise
        yield (
            f"{adjustment.exercise}: {adjustment.text}" if is_exercise_comment else adjustment.text
        )


def _add_feedback(request: ExportRequest, upload: Upload) -> None:
    """Add each report in the directory that "Upload multiple feedback files in a zip" expects."""
    for grade in upload.exported:
        if recipient := _find_recipient(request.gradebook, grade):
            # Moodle splits the name at underscores, and ignores one that starts with "." or "~".
            name = " ".join(re.findall(r"[^\W_]+", recipient[0]))[:60] or "Participant"
            path = f"{name}_{recipient[1]}_assignsubmission_file/report.html"
            upload.feedback_files[path] = request.read_report(grade.result).encode()
        else:
            upload.skip_report(
                grade, "the download gives no group id, so the report could reach another group"
            )
    upload.notices.append(
        "Upload the worksheet before the feedback zip. "
        f"After the zip, Moodle skips the worksheet's grades unless you tick {_OVERWRITE_OPTION}."
    )


def _find_recipient(sheet: Sheet, grade: Grade) -> tuple[str, str] | None:
    """Return the name and number to address the report of `grade` to, if they are certain.

    On a group assignment, Moodle reads every number as a group id and ignores the name.
    """
    result, entry = grade.result, grade.entry
    number = result.ids.get(_NUMBER)
    is_individual = number == entry.ids[_NUMBER] and _is_participant(result.name, entry)
    if sheet.find_column(*GROUP_COLUMNS) is not None:
        is_group = normalize_name(result.name) == normalize_name(entry.group) and not is_individual
        return (entry.group, number) if number and is_group else None
    # In an unknown language, only an individual's download rules out a group assignment.
    is_downloaded = is_individual and bool(result.exercises)
    return (entry.name, entry.ids[_NUMBER]) if _is_known_language(sheet) or is_downloaded else None


LMS = Lms(
    "Moodle",
    _read_download,
    parse_name=_parse_name,
    roster_columns=(*_GRADE[:2], *_GRADED_AT),
    read_roster=_read_roster,
    id_key=_NUMBER,
    id_needs_name=True,
    match_submitters=_match_submitters,
    fill_gradebook=_fill_worksheet,
    add_feedback=_add_feedback,
)
