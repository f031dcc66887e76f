"""marks.csv, a two-way view of the stored marks.

Each row carries the revision that it was written with. Comparing a saved row with that revision
gives the cells that its author edited, so an older copy or a second marker's copy merges instead
of overwriting.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

from grader.course.cache import compute_digest
from grader.course.directory import MARKS_FILE, PUBLISHED_MARK_ID
from grader.course.ledger import Cell, EditOrigin, MarkLedger
from grader.course.marks import (
    COMMENT,
    EXTENSION,
    GROUP_PREFIX,
    MarkContext,
    SubmissionVersion,
    list_possible_times,
    read_value,
)
from grader.course.spreadsheets import (
    Row,
    Sheet,
    escape_formula,
    normalize_column_name,
    parse_sheet,
    serialize_sheet,
)
from grader.course.store import ResultStore
from grader.errors import InputError
from grader.results import Record

STUDENT, NAME, CONFIRM, REVISION = "student", "name", "confirm", "revision"
_CONFLICT_PREFIX = "CONFLICT: "
_CONFIRM_PREFIX = "needed: "
_CONFIRMATIONS = {"yes", "y", "x", "ok", "true", "1", "ja", "oui", "si", "sí"}
# Text without effect is stored under these fields, so that it stays in the history.
_UNUSED_PREFIX = "unused column "
_UNMATCHED_ROW = "unmatched row"


class _Revision(Record):
    """What a row showed when it was written."""

    student: str
    last_id: int
    context: MarkContext
    cells: dict[str, str]  # canonical and non-empty, by field


@dataclass(frozen=True)
class _ParsedRow:
    row: Row
    student: str | None  # a student or a group; None if the row matches nobody
    values: dict[str, str]  # canonical, by field


class MarksFile:
    """One saved marks file. `content` is None or empty if `path` does not exist yet."""

    def __init__(
        self, path: Path, content: bytes | None, ledger: MarkLedger, store: ResultStore
    ) -> None:
        self.warnings: list[str] = []
        self._ledger = ledger
        self._store = store
        # A new store accepts any revision: it may be replacing a lost one.
        self._has_published = store.get_setting(PUBLISHED_MARK_ID) is not None
        self._rows: list[_ParsedRow] = []
        self._edits: dict[tuple[str, str], tuple[str, int]] = {}  # the value and its line
        self._known_columns = (STUDENT, NAME, *ledger.fields, CONFIRM, REVISION)
        self._saved = Sheet(path, (), (), ",", has_bom=True)
        if content:
            self._saved = parse_sheet(content, path, self._known_columns)
            _validate_sheet(self._saved)
        self._sheet = replace(self._saved, header=self._map_columns())
        self._fields = [
            f for f in self._sheet.header if f not in (STUDENT, NAME, CONFIRM, REVISION)
        ]

    def merge(self, author: str, source: str, earlier_contexts: Mapping[str, MarkContext]) -> None:
        """Merge the edited cells into the ledger. Raises InputError for an invalid cell.

        `earlier_contexts` has the published context of each student, which applies to rows
        without a revision.
        """
        key_index = self._sheet.find_column(STUDENT) or 0
        guarded_keys = {_guard_key(key): key for key in self._ledger.students.names}
        for row in self._sheet.rows:
            key = row.cells[key_index]
            student = self._ledger.resolve_student(guarded_keys.get(key, key))
            if student is None:
                self._keep_unmatched_row(row, key, EditOrigin(author, source, MarkContext()))
                continue
            context = earlier_contexts.get(student) or self._ledger.get_context(student)
            values = self._merge_row(row, student, EditOrigin(author, source, context))
            self._rows.append(_ParsedRow(row, student, values))
            if self._ledger.is_orphaned(student):
                self._warn_of_unmatched_row(row, key)
        for title, field in zip(self._saved.header, self._sheet.header, strict=True):
            if field.startswith(_UNUSED_PREFIX) and any(
                row.values.get(field) for row in self._rows
            ):
                self.warnings.append(
                    f'{self._sheet.path.name}: the column "{title}" matches nothing in the '
                    'assignment, so it has no effect. Correct its name, or start it with "note".'
                )

    def list_outdated_cells(self) -> list[str]:
        """Describe each stored mark that the file, as saved, lacks or contradicts."""
        saved = {
            (row.student, field, value) for row in self._rows for field, value in row.values.items()
        }
        return [
            f'"{field}" of {student}'
            for student in self._ledger.students.names
            for field, cell in self._ledger.get_cells(student).items()
            if field in self._ledger.fields and cell.value and not cell.conflicts
            if (student, field, cell.value) not in saved
        ]

    def render(self) -> tuple[bytes, dict[str, str]]:
        """Return the file with the current marks in its saved layout, and its rows' revisions."""
        ledger = self._ledger
        keys = [
            *ledger.students.names,
            *(k for k in ledger.list_other_keys() if _is_group(k) or ledger.is_orphaned(k)),
        ]
        notes = {
            f: None
            for key in keys
            for f, c in ledger.get_cells(key).items()
            if c.value and _is_note(f)
        }
        present = {normalize_column_name(field) for field in self._sheet.header}
        added = [
            field
            for field in (*self._known_columns, *notes)
            if normalize_column_name(field) not in present
        ]
        fields = [*self._sheet.header, *added]

        listed = {row.student for row in self._rows}
        new_rows = [_ParsedRow(Row(0, ()), key, {}) for key in keys if key not in listed]
        table: list[Sequence[str]] = [
            *self._saved.title_rows,
            [*self._saved.header, *map(escape_formula, added)],
        ]
        revisions: dict[str, str] = {}
        for parsed in (*self._rows, *new_rows):
            cells = dict(zip(fields, parsed.row.cells, strict=False))
            if parsed.student is not None:
                content, updates = self._render_row(parsed.student, parsed.values, fields)
                revision = f"r{compute_digest(content)[:16]}"  # the letter keeps it text in Excel
                if revision in revisions:  # a second row of one student, which is now merged
                    continue
                revisions[revision] = content
                cells.setdefault(STUDENT, _guard_key(parsed.student))
                cells[NAME] = cells.get(NAME) or escape_formula(
                    ledger.students.names.get(parsed.student, "")
                )
                cells |= updates | {REVISION: revision}
            table.append([cells.get(field, "") for field in fields])
        return serialize_sheet(
            table, separator=self._saved.separator, bom=self._saved.has_bom
        ), revisions

    def _map_columns(self) -> tuple[str, ...]:
        """Return the field of each saved column."""
        known = {self._saved.find_column(field): field for field in self._known_columns}
        fields: list[str] = []
        for index, title in enumerate(map(str.strip, self._saved.header)):
            field = known.get(index) or (title if _is_note(title) else _UNUSED_PREFIX + title)
            is_repeated = index not in known and normalize_column_name(field) in map(
                normalize_column_name, fields
            )
            fields.append(f"{field} ({index + 1})" if is_repeated else field)
        return tuple(fields)

    def _keep_unmatched_row(self, row: Row, key: str, origin: EditOrigin) -> None:
        self._rows.append(_ParsedRow(row, None, {}))
        cells = [
            f"{field}: {text}"
            for field in self._fields
            if (text := self._sheet.get_text(row, field))
        ]
        if not cells:
            return
        value = "; ".join(cells)
        history = self._ledger.get_cells(key).get(_UNMATCHED_ROW, Cell()).entries
        if all(entry.value != value for entry in history):
            self._ledger.set_value(key, _UNMATCHED_ROW, value, origin)
        self._warn_of_unmatched_row(row, key)

    def _warn_of_unmatched_row(self, row: Row, key: str) -> None:
        self.warnings.append(
            f'{self._sheet.path.name}, line {row.line}: "{key}" is not one student of this class, '
            "so the row has no effect."
        )

    def _merge_row(self, row: Row, student: str, origin: EditOrigin) -> dict[str, str]:
        """Merge the edits of `row`, and return the canonical value of each of its fields."""
        token, confirmation = (
            self._sheet.get_text(row, REVISION),
            self._sheet.get_text(row, CONFIRM),
        )
        stored = self._store.get_revision(token) if token else None
        if token and not stored and self._has_published:
            reason = (
                "comes from another results directory. To merge the row anyway, empty that cell."
            )
            raise self._build_error(row, REVISION, reason)
        base = _Revision.model_validate_json(stored) if stored else None
        if base and self._ledger.resolve_student(base.student) == student:
            origin = replace(
                origin, context=base.context, revision=token, last_seen_id=base.last_id
            )
        else:
            base = None
            if confirmation.startswith(_CONFIRM_PREFIX):  # stale in a store that is lost
                unknown = SubmissionVersion(graded="unknown", downloaded="unknown")
                origin = replace(origin, context=MarkContext(submission=unknown))

        values = {}
        for field in self._fields:
            shown, cell_origin = (
                (base.cells.get(field, ""), origin)
                if base
                else self._find_base(student, field, origin)
            )
            values[field] = value = self._read_cell(row, field, shown, origin.context)
            # Without a revision, an empty cell may just predate the mark, so it clears nothing.
            if value != shown and (value or base):
                self._merge_cell(row, student, field, value, cell_origin)
            elif (
                base and origin.source != MARKS_FILE
            ):  # marks.csv itself is rewritten after each merge
                self._ledger.merge_reverted_edit(student, field, value, origin)
        if confirmation.casefold() in _CONFIRMATIONS:
            self._ledger.confirm_marks(student, origin)
        elif confirmation and not confirmation.startswith(_CONFIRM_PREFIX):
            raise self._build_error(
                row, CONFIRM, "is not understood. Write yes, or leave it empty."
            )
        return values

    def _find_base(self, student: str, field: str, origin: EditOrigin) -> tuple[str, EditOrigin]:
        """For a row without a revision, return the previous value from the same source."""
        entries = self._ledger.get_cells(student).get(field, Cell()).entries
        for entry in reversed(entries):
            if entry.source == origin.source and not entry.revision and entry.kind != "confirm":
                return entry.value, replace(origin, last_seen_id=entry.id)
        return "", origin

    def _read_cell(self, row: Row, field: str, shown: str, context: MarkContext) -> str:
        text = self._sheet.get_text(row, field).replace("\r\n", "\n")
        if text == shown:
            return shown
        # Spreadsheets rewrite dates in an ambiguous local format, and drop the seconds.
        if field == EXTENSION and shown[:16] in {time[:16] for time in list_possible_times(text)}:
            return shown
        if field in self._ledger.fields and text.startswith(_CONFLICT_PREFIX):
            raise self._build_error(
                row, field, "is a conflict. Replace it with the value that counts."
            )
        maximum = self._ledger.maxima.get(field)
        if maximum is not None:
            maximum = max(maximum, context.maxima.get(field, 0))
        try:
            return read_value(self._sheet, row, field, maximum)
        except ValueError as error:
            raise self._build_error(row, field, str(error)) from None

    def _merge_cell(
        self, row: Row, student: str, field: str, value: str, origin: EditOrigin
    ) -> None:
        if _is_group(student) and field in self._ledger.fields and field != COMMENT:
            raise InputError(
                f"{self._sheet.path}, line {row.line}: a group's row takes only a comment. "
                "Give points in the students' rows."
            )
        other_value, other_line = self._edits.setdefault((student, field), (value, row.line))
        if other_value != value:
            raise InputError(
                f"{self._sheet.path}: lines {other_line} and {row.line} are for the same student "
                f'and differ in "{field}". Keep one of the two values.'
            )
        seen, current = origin.context, self._ledger.get_context(student)
        if value and field in current.maxima and float(value) > seen.maxima.get(field, -1):
            # The row had no such field or a lower maximum, so the value is for the new weights.
            is_same_version = seen.submission.graded == current.submission.graded
            submission = current.submission if is_same_version else seen.submission
            origin = replace(
                origin, context=MarkContext(submission=submission, maxima=current.maxima)
            )
        self._ledger.merge_edit(student, field, value, origin)

    def _render_row(
        self, student: str, saved_values: Mapping[str, str], fields: Sequence[str]
    ) -> tuple[str, dict[str, str]]:
        """Return the JSON of the row's revision, and the cells that must be rewritten."""
        cells = self._ledger.get_cells(student)
        values = {field: _format_cell(cells[field]) for field in fields if field in cells}
        revision = _Revision(
            student=student,
            last_id=max(
                (cell.entries[-1].id for cell in cells.values() if cell.entries), default=0
            ),
            context=self._ledger.get_context(student),
            cells={field: value for field, value in sorted(values.items()) if value},
        )
        updates = {
            field: self._localize(field, value)
            for field in {*values, *saved_values}
            if (value := values.get(field, "")) != saved_values.get(field)
        }
        stale_fields = ", ".join(self._ledger.find_stale_fields(student))
        updates[CONFIRM] = _CONFIRM_PREFIX + stale_fields if stale_fields else ""
        return revision.model_dump_json(), updates

    def _localize(self, field: str, value: str) -> str:
        """Return `value` as a cell. Locales that separate with semicolons read 1.5 as a date."""
        is_number = field in self._ledger.maxima and not value.startswith(_CONFLICT_PREFIX)
        return (
            value.replace(".", ",")
            if is_number and self._saved.separator == ";"
            else escape_formula(value)
        )

    def _build_error(self, row: Row, field: str, reason: str) -> InputError:
        text = self._sheet.get_text(row, field)
        return InputError(
            f'{self._sheet.path}, line {row.line}: "{text}" in the column "{field}" {reason}'
        )


def describe_conflicts(ledger: MarkLedger) -> Iterator[str]:
    """Yield a warning for each cell of `ledger` that has conflicting values."""
    for key in (*ledger.students.names, *filter(_is_group, ledger.list_other_keys())):
        for field, cell in ledger.get_cells(key).items():
            if cell.conflicts and not field.startswith(_UNUSED_PREFIX):
                entries = filter(None, (cell.current, *cell.conflicts))
                values = " and ".join(f'"{entry.value}" by {entry.author}' for entry in entries)
                yield f'Conflict in "{field}" of {key}: {values}. Enter the value that counts.'


def _format_cell(cell: Cell) -> str:
    if not cell.conflicts:
        return cell.value
    values = (cell.value, *(entry.value for entry in cell.conflicts))
    return _CONFLICT_PREFIX + " | ".join(value or "(empty)" for value in values)


def _validate_sheet(sheet: Sheet) -> None:
    if sheet.find_column(STUDENT) is None:
        raise InputError(
            f'{sheet.path} has no column "student". Restore it: it identifies the rows.'
        )
    # In a text editor, 2,5 without quotes makes two cells and shifts the rest to the right.
    for row in sheet.rows if sheet.separator == "," else ():
        pairs = [f"{a},{b}" for a, b in pairwise(row.cells) if a.isdecimal() and b.isdecimal()]
        if pairs and row.has_extra_cells:
            raise InputError(
                f"{sheet.path}, line {row.line} has more cells than the header. "
                f"If {pairs[-1]} is one number, write it with a decimal point."
            )


def _is_note(title: str) -> bool:
    return normalize_column_name(title).startswith("note")


def _is_group(key: str) -> bool:
    return key.casefold().startswith(GROUP_PREFIX)


def _guard_key(student: str) -> str:
    """Prefix an apostrophe if a spreadsheet would alter `student`: 007, 20260012345678, 1-2."""
    is_fragile = re.fullmatch(r"(?![1-9]\d{0,10}$)'*\d[\d\s.,:/eE+-]*", student)
    return f"'{student}" if is_fragile else escape_formula(student)
