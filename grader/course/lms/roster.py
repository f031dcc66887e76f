"""The columns that the rosters of all systems share, and the comparison of names."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import replace

from grader.course.lms.records import RosterEntry
from grader.course.spreadsheets import Row, Sheet
from grader.errors import InputError
from grader.submissions.submission import sanitize_filename

FULL_NAME_COLUMNS = ("Full name", "Vollständiger Name", "Nom complet", "Nombre completo")
FIRST_NAME_COLUMNS = ("First name", "Given name", "Vorname")
LAST_NAME_COLUMNS = ("Last name", "Surname", "Family name", "Nachname")
GROUP_COLUMNS = ("Group", "Gruppe", "Groupe", "Grupo", "Group name", "Team")
_NAME_COLUMNS = (*FULL_NAME_COLUMNS, "Student name", "Name", "Student")
_EMAIL_COLUMNS = (
    "Email address",
    "Email",
    "E-Mail-Adresse",
    "Adresse de courriel",
    "Dirección de correo",
)
_ID_COLUMNS = (
    ("username", ("SIS Login ID", "Username", "Login", "Login ID", "Anmeldename")),
    ("sid", ("SIS User ID", "SID", "Student ID", "ID number", "ID-Nummer", "Matrikelnummer")),
    ("email", _EMAIL_COLUMNS),
)
COMMON_COLUMNS = (
    *("Student", "Name", "Email", "ID", "Identifier"),
    *(_NAME_COLUMNS + FIRST_NAME_COLUMNS + LAST_NAME_COLUMNS),
    *(column for _, columns in _ID_COLUMNS for column in columns),
)
_MAX_NAME_ROTATIONS = 8


def read_name(sheet: Sheet, row: Row) -> str:
    """Return the student's name in `row` of `sheet`, from one column or two."""
    first, last = sheet.get_text(row, *FIRST_NAME_COLUMNS), sheet.get_text(row, *LAST_NAME_COLUMNS)
    name = (
        f"{first} {last or sheet.get_text(row, 'Name')}"
        if first
        else sheet.get_text(row, *_NAME_COLUMNS) or last
    )
    return sanitize_filename(" ".join(name.split()))


def read_ids(sheet: Sheet, row: Row) -> dict[str, str]:
    """Return the login, student id and email address in `row` of `sheet`, where present."""
    return {
        key: sanitize_filename(value)
        for key, columns in _ID_COLUMNS
        if (value := sheet.get_text(row, *columns))
    }


def read_group(sheet: Sheet, row: Row) -> str:
    """Return the group's name in `row` of `sheet`, or an empty string."""
    return sanitize_filename(sheet.get_text(row, *GROUP_COLUMNS))


def read_table(
    sheet: Sheet, extra_id_columns: Mapping[str, str] | None = None
) -> list[RosterEntry]:
    """Return an entry for each row of `sheet`. `extra_id_columns` maps keys of `ids` to columns."""
    entries = []
    for row in sheet.rows:
        entry = _read_entry(sheet, row)
        entries.append(
            replace(entry, ids=entry.ids | _read_cells(sheet, row, extra_id_columns or {}))
        )
    return entries


def _read_entry(sheet: Sheet, row: Row) -> RosterEntry:
    name = read_name(sheet, row)
    ids = read_ids(sheet, row) | _read_cells(
        sheet, row, {"id": "ID", "identifier": "Identifier", "student": "Student"}
    )
    key = ids.get("student") or next(iter(ids.values()), name)
    if not key:
        raise InputError(
            f"{sheet.path}, line {row.line} names no student. Fill it in or remove it."
        )
    return RosterEntry(key, name or key, ids, read_group(sheet, row), row=row)


def _read_cells(sheet: Sheet, row: Row, columns: Mapping[str, str]) -> dict[str, str]:
    return {
        key: sanitize_filename(value)
        for key, column in columns.items()
        if (value := sheet.get_text(row, column))
    }


def normalize_name(name: str) -> str:
    """Return the letters and digits of `name`, case-folded. Downloads drop other characters."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def list_name_forms(name: str) -> set[str]:
    """Return the normalized forms of `name`, with the surname first or last."""
    words = name.replace(",", " ").split()
    starts = range(min(len(words), _MAX_NAME_ROTATIONS))
    return {normalize_name("".join(words[start:] + words[:start])) for start in starts} - {""}


class GroupIndex:
    """Finds a group's members by the name that a download gives the group."""

    def __init__(self, entries: Iterable[RosterEntry]) -> None:
        self._groups: dict[str, dict[str, list[RosterEntry]]] = {}
        for entry in entries:
            if entry.group:
                self._groups.setdefault(normalize_name(entry.group), {}).setdefault(
                    entry.group, []
                ).append(entry)

    def find_members(self, name: str) -> list[RosterEntry]:
        """Return the members of the group `name`; none if it is unknown or ambiguous."""
        groups = self._groups.get(normalize_name(name), {})
        if len(groups) > 1:  # "Team 1.1" and "Team 11" normalize to the same name
            return groups.get(name, [])
        return next(iter(groups.values()), [])
