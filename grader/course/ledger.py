"""The current marks, derived from their history, and the merge of new edits into that history."""

import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import lru_cache
from typing import Literal

from grader.assignment.schema import Assignment
from grader.course.marks import (
    COMMENT,
    GROUP_PREFIX,
    REPLACEMENT,
    TOTAL,
    MarkContext,
    Marks,
    SubmissionVersion,
    build_marks,
    compute_maxima,
    list_fields,
)
from grader.course.store import MarkEntry


@dataclass(frozen=True)
class ClassList:
    """The students whom marks can be given to."""

    names: Mapping[str, str]  # by student key
    versions: Mapping[str, SubmissionVersion] = field(default_factory=dict)
    aliases: Mapping[str, str] = field(default_factory=dict)  # current keys by former or roster key
    departed_keys: Mapping[str, Sequence[str]] = field(default_factory=dict)  # see KeyHistory


@dataclass(frozen=True)
class EditOrigin:
    """Who made an edit, and what they saw when they made it."""

    author: str
    source: str
    context: MarkContext
    revision: str = ""  # of the edited row, if it has one
    last_seen_id: int = 0  # of the newest entry that the row showed


@dataclass
class Cell:
    """The history of one field of one student."""

    entries: list[MarkEntry] = field(default_factory=list)
    current: MarkEntry | None = None
    conflicts: list[MarkEntry] = field(default_factory=list)  # competing with `current`

    @property
    def value(self) -> str:
        return self.current.value if self.current else ""

    def append(self, entry: MarkEntry) -> None:
        """Apply `entry`, which must be newer than all earlier ones."""
        self.entries.append(entry)
        if entry.kind == "conflict":
            self.conflicts.append(entry)
        else:
            self.current = entry
            if entry.kind == "set":
                self.conflicts = []


class MarkLedger:
    """Marks by student and field. New entries collect in `new_entries` for the caller to store."""

    def __init__(
        self, entries: Sequence[MarkEntry], assignment: Assignment, students: ClassList
    ) -> None:
        self.students = students
        self.fields = list_fields(assignment)
        self.maxima = compute_maxima(assignment)
        self.new_entries: list[MarkEntry] = []
        self.last_id = entries[-1].id if entries else 0
        self._exact_keys = {**students.aliases, **{key: key for key in students.names}}
        self._similar_keys: dict[str, set[str]] = defaultdict(set)
        for key, student in self._exact_keys.items():
            self._similar_keys[_normalize_key(key)].add(student)
        self._cells: dict[str, dict[str, Cell]] = defaultdict(lambda: defaultdict(Cell))
        for entry in entries:
            self._cells[self._exact_keys.get(entry.student, entry.student)][entry.field].append(
                entry
            )
        self._group_comments: dict[str, str] | None = None

    def resolve_student(self, key: str) -> str | None:
        """Return the student, former student or group that `key` names unambiguously, or None."""
        if key in self._exact_keys:
            return self._exact_keys[key]
        if self.get_cells(key).keys() & self.fields:
            return key
        candidates = self._similar_keys.get(_normalize_key(key), set())
        if len(candidates) == 1:
            return next(iter(candidates))
        return key.strip() if _normalize_key(key).startswith(GROUP_PREFIX) else None

    def get_cells(self, student: str) -> Mapping[str, Cell]:
        """Return the cells of `student` that have a history, by field."""
        return self._cells.get(student, {})

    def get_value(self, student: str, name: str) -> str:
        """Return the current value of the field `name` of `student`; empty if it has none."""
        return self.get_cells(student).get(name, Cell()).value

    def get_context(self, student: str) -> MarkContext:
        """Return the context in which a mark for `student` would be given now."""
        version = self.students.versions.get(student) or SubmissionVersion()
        return MarkContext(submission=version, maxima=self.maxima)

    def list_other_keys(self) -> list[str]:
        """Return the groups and former students that have a non-empty cell."""
        return [
            key
            for key, cells in self._cells.items()
            if key not in self.students.names
            and any(c.value or c.conflicts for c in cells.values())
        ]

    def is_orphaned(self, key: str) -> bool:
        """Return whether `key` is a former student who has marks."""
        is_former = key not in self._exact_keys and not key.casefold().startswith(GROUP_PREFIX)
        return is_former and any(self.get_value(key, name) for name in self.fields)

    def get_group_comments(self) -> dict[str, str]:
        """Return the comment of each group that has one, by label."""
        if self._group_comments is None:
            groups = (key for key in self.list_other_keys() if key.startswith(GROUP_PREFIX))
            comments = {key: self.get_value(key, COMMENT) for key in groups}
            self._group_comments = {key: text for key, text in comments.items() if text}
        return self._group_comments

    def find_stale_fields(self, student: str) -> dict[str, str]:
        """Return the fields of `student` that staff must confirm or change, with the reasons."""
        cells = self.get_cells(student)
        if not cells or student not in self.students.names:
            return {}
        # An overridden total makes every other score irrelevant.
        fields = (TOTAL,) if self.get_value(student, TOTAL) else self.fields
        context, stale = self.get_context(student), {}
        for name in (*fields, REPLACEMENT):
            entry = cells[name].current if name in cells else None
            if entry and entry.value:
                stale[name] = _parse_context(entry.context).describe_change(
                    context, name, entry.value
                )
        return {name: reason for name, reason in stale.items() if reason}

    def get_marks(self, student: str) -> Marks:
        """Return the current marks of `student`."""
        cells = {
            name: cell for name, cell in self.get_cells(student).items() if name in self.fields
        }
        marks = build_marks({name: c.value for name, c in cells.items() if c.value}, self.maxima)
        conflicts = [
            f'"{name}" has conflicting values in marks.csv: enter the one that counts.'
            for name, cell in cells.items()
            if cell.conflicts
        ]
        stale = [
            f'Since "{name}" was given, {reason}: change it, or write yes under "confirm".'
            for name, reason in self.find_stale_fields(student).items()
        ]
        orphans = [
            f'"{key}" has marks, and left the class when this row appeared: move or empty them.'
            for key in self.students.departed_keys.get(student, ())
            if self.is_orphaned(key)
        ]
        pending = (*conflicts, *orphans, *(marks.pending or stale))
        return replace(marks, group_comments=self.get_group_comments(), pending=pending)

    def merge_edit(self, student: str, name: str, value: str, origin: EditOrigin) -> None:
        """Record that the field `name` of `student` was changed to `value`.

        The edit becomes a conflict if the field has changed since `origin.last_seen_id`. Merging
        an edit a second time has no effect.
        """
        cell = self._cells[student][name]
        edits = [entry for entry in cell.entries if entry.kind != "confirm"]
        if origin.revision and any(
            (e.revision, e.value) == (origin.revision, value) for e in edits
        ):
            return
        is_concurrent = bool(edits) and edits[-1].id > origin.last_seen_id
        if value == cell.value and (is_concurrent or not cell.conflicts):
            return
        if not is_concurrent:
            self._append_entry(student, name, value, "set", origin)
        elif value not in {entry.value for entry in cell.conflicts}:
            self._append_entry(student, name, value, "conflict", origin)

    def merge_reverted_edit(self, student: str, name: str, value: str, origin: EditOrigin) -> None:
        """Record a conflict if the current value came from the same row of the same file.

        That row shows its original `value` again, so its author undid the edit, or sent an older
        copy.
        """
        cell = self.get_cells(student).get(name, Cell())
        edits = [entry for entry in cell.entries if entry.kind != "confirm"]
        if edits and (edits[-1].source, edits[-1].revision) == (origin.source, origin.revision):
            self.merge_edit(student, name, value, origin)

    def set_value(self, student: str, name: str, value: str, origin: EditOrigin) -> None:
        """Set the field `name` of `student` to `value`, whatever its history."""
        self._append_entry(student, name, value, "set", origin)

    def confirm_marks(self, student: str, origin: EditOrigin) -> None:
        """Renew the stale marks of `student` that `origin` saw in their current context."""
        context = self.get_context(student)
        for name in self.find_stale_fields(student):
            cell = self._cells[student][name]
            was_seen = not origin.revision or cell.entries[-1].id <= origin.last_seen_id
            if was_seen and not origin.context.describe_change(context, name, cell.value):
                self._append_entry(student, name, cell.value, "confirm", origin)

    def _append_entry(
        self,
        student: str,
        name: str,
        value: str,
        kind: Literal["set", "confirm", "conflict"],
        origin: EditOrigin,
    ) -> None:
        self.last_id += 1
        entry = MarkEntry(
            id=self.last_id,
            student=student,
            field=name,
            value=value,
            kind=kind,
            context=origin.context.model_dump_json(),
            author=origin.author,
            created_at=datetime.now(UTC).isoformat(timespec="seconds"),
            source=origin.source,
            revision=origin.revision,
        )
        self._cells[student][name].append(entry)
        self.new_entries.append(entry)
        self._group_comments = None


@lru_cache(maxsize=64)
def _parse_context(text: str) -> MarkContext:
    return MarkContext.model_validate_json(text)


def _normalize_key(key: str) -> str:
    return unicodedata.normalize("NFC", key).strip().lstrip("'").casefold()
