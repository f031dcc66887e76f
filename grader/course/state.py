"""What a results directory remembers between runs: the settings, the assignment and the class.

These records are stored as JSON and are a released format: a new field needs a default.
"""

import filecmp
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Self
from urllib.parse import quote, unquote_to_bytes

from pydantic import BeforeValidator, Field, PlainSerializer

from grader.assignment.schema import Assignment
from grader.course.cache import CachedAnswers, compute_digest, parse_record
from grader.course.directory import ResultsDirectory
from grader.course.ledger import ClassList
from grader.course.marks import MarkContext, compute_maxima
from grader.course.rows import Student
from grader.course.spreadsheets import read_sheet_bytes
from grader.course.store import ResultStore
from grader.errors import InputError
from grader.results import ClassResults, Record

_STATE_SETTING = "class"
# Stored percent-encoded, since JSON cannot hold a file name that is not valid UTF-8.
_StoredPath = Annotated[
    Path,
    PlainSerializer(lambda path: quote(os.fsencode(path))),
    BeforeValidator(
        lambda path: os.fsdecode(unquote_to_bytes(path)) if isinstance(path, str) else path
    ),
]


class RunOptions(Record):
    """The options of `dpgrade grade` that `dpgrade replace` repeats."""

    source: _StoredPath
    seed: int | None = None  # None for the directory's secret seed
    contain: bool = True
    run_all: bool = False


class ClassState(Record):
    """All that is needed to publish the results again without reading the submissions."""

    options: RunOptions
    assignment: Assignment
    assignment_files: dict[str, str] = Field(default_factory=dict)  # digests in the store, by name
    page_digest: str
    roster_digest: str = ""  # empty without a roster
    records_lateness: bool = False  # the LMS of the download knows which submissions are late
    summary: ClassResults  # without rows
    download_warnings: tuple[str, ...] = ()  # those of `summary` that a regrade does not affect
    students: tuple[Student, ...]

    @classmethod
    def load(cls, store: ResultStore) -> Self | None:
        """Return the state of the last published run, or None if there is none."""
        content = store.get_setting(_STATE_SETTING)
        return cls.model_validate_json(content) if content else None

    def save(self, store: ResultStore) -> None:
        """Make this the state of the last published run."""
        files = {name: store.add_file(content) for name, content in self.assignment.files.items()}
        state = self.model_copy(update={"assignment_files": self.assignment_files | files})
        store.set_setting(_STATE_SETTING, state.model_dump_json())

    def load_assignment(self, store: ResultStore) -> Assignment:
        """Return `assignment` with the content of its public files."""
        files = {name: store.get_file(digest) for name, digest in self.assignment_files.items()}
        return self.assignment.model_copy(update={"files": files})

    def build_contexts(self) -> dict[str, MarkContext]:
        """Return the context that the published pages show for each student."""
        maxima = compute_maxima(self.assignment)
        return {s.key: MarkContext(submission=s.version, maxima=maxima) for s in self.students}


def load_published_state(directory: ResultsDirectory) -> ClassState:
    """Return the state of the last run into `directory`. Raises InputError if none has finished."""
    if state := ClassState.load(directory.store):
        return state
    raise InputError(
        f"No run into {directory.path} has finished yet. Let `dpgrade grade` finish first."
    )


class _StoredFile(Record):
    path: _StoredPath  # where it was given
    digest: str


@dataclass
class RosterFiles:
    """The roster and the groups file of a run: the given ones, or copies of the stored ones."""

    roster: Path | None = None
    groups: Path | None = None
    original_paths: list[Path] = field(default_factory=list)  # they are not submissions
    warnings: list[str] = field(default_factory=list)
    changes: dict[str, Path | None] = field(default_factory=dict)  # for `save`, by setting

    def save(self, store: ResultStore) -> None:
        """Store the given files for later runs."""
        with store.transaction():
            for setting, path in self.changes.items():
                stored = path and _StoredFile(
                    path=path.absolute(), digest=store.add_file(read_sheet_bytes(path))
                )
                store.set_setting(setting, stored.model_dump_json() if stored else "")


@contextmanager
def open_roster_files(
    store: ResultStore, scratch: Path, roster: Path | None, groups: Path | None, forget: bool
) -> Iterator[RosterFiles]:
    """Yield `roster` and `groups`, each defaulting to the stored file unless `forget` is set."""
    files = RosterFiles()
    with TemporaryDirectory(dir=scratch) as copies:

        def resolve_file(setting: str, given: Path | None) -> Path | None:
            content = store.get_setting(setting)
            if given or forget or not content:
                files.changes[setting] = given
                files.original_paths += filter(None, [given])
                return given
            stored = _StoredFile.model_validate_json(content)
            files.original_paths.append(stored.path)
            copy = Path(copies, setting, stored.path.name)
            copy.parent.mkdir()
            copy.write_bytes(store.get_file(stored.digest))
            if stored.path.is_file() and not filecmp.cmp(stored.path, copy, shallow=False):
                files.warnings.append(
                    f"{stored.path} has changed since it was given as --{setting}, and the earlier "
                    "copy was used. Give it again to use the new one."
                )
            return copy

        files.roster, files.groups = resolve_file("roster", roster), resolve_file("groups", groups)
        yield files


def group_by_roster_key(students: Sequence[Student]) -> dict[str, list[str]]:
    """Return the keys of the `students` that match each row of the roster."""
    groups = defaultdict(list)
    for student in students:
        if student.roster_key:
            groups[student.roster_key].append(student.key)
    return groups


def build_class_list(students: Sequence[Student]) -> ClassList:
    """Return the names, versions and roster aliases of `students`."""
    groups = group_by_roster_key(students)
    return ClassList(
        names={student.key: student.ungraded.name for student in students},
        versions={student.key: student.version for student in students},
        aliases={former: s.key for s in students for former in s.key_history.former_keys}
        | {roster_key: keys[0] for roster_key, keys in groups.items() if len(keys) == 1},
        departed_keys={student.key: student.key_history.departed_keys for student in students},
    )


def add_answer_digests(student: Student, store: ResultStore) -> Student:
    """Return `student` with the digests of their cached written answers in `version`."""
    cached = student.keys and parse_record(CachedAnswers, store.get_cached(student.keys.answers))
    digests = {a.name: compute_digest(a.text) for a in cached.answers if a.text} if cached else {}
    return student.model_copy(
        update={"version": student.version.model_copy(update={"answers": digests})}
    )
