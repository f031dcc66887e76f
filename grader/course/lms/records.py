"""The `Lms` record that each LMS module defines, and the records that its functions exchange."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from decimal import ROUND_HALF_UP, Decimal
from pathlib import Path
from typing import NamedTuple, Protocol

from grader.course.spreadsheets import Row, Sheet
from grader.errors import InputError
from grader.results import ClassResults, Result
from grader.submissions.submission import File, Submission


@dataclass(frozen=True)
class Listing:
    """The files of a class, with what a layout needs to interpret them."""

    files: list[File]
    source_name: str  # of the directory or zip that was given
    functions: Collection[str]  # the exercises' names
    submission_file: str | None = None  # the assignment's pattern for the file to grade


class AssignedFile(NamedTuple):
    """A file of a download, and the submission that it belongs to."""

    owner: Submission  # without files
    file: File  # with the student's own path


class ParsedName(NamedTuple):
    """The owner and the original file name that an LMS encoded in a name."""

    owner: Submission  # without files
    filename: str  # the student's own; empty for a directory that the LMS created


NameParser = Callable[[str], ParsedName | None]


@dataclass
class Download:
    """A listing as one layout interprets it."""

    assigned_files: list[AssignedFile] = field(default_factory=list)
    unassigned_files: list[File] = field(default_factory=list)
    absent: list[Submission] = field(default_factory=list)  # named, but submitted nothing
    records_lateness: bool = True


def assign_by_name(files: Sequence[File], parse_name: NameParser) -> Download:
    """Assign each of `files` to the owner that `parse_name` finds in its top-level name."""
    download = Download()
    for file in files:
        if parsed := parse_name(file.parts[0]):
            path = (parsed.filename, *file.parts[1:]) if parsed.filename else file.parts[1:]
            download.assigned_files.append(
                AssignedFile(parsed.owner, file.with_parts(*path or file.parts))
            )
        else:
            download.unassigned_files.append(file)
    return download


class Submitter(Protocol):
    """What identifies the student of a `Submission`, a `Result` or a `RosterEntry`."""

    @property
    def student(self) -> str: ...
    @property
    def name(self) -> str: ...
    @property
    def ids(self) -> Mapping[str, str]: ...


@dataclass(frozen=True)
class RosterEntry:
    """One student of a roster."""

    student: str  # the key that their submission would have
    name: str
    ids: dict[str, str] = field(default_factory=dict)
    group: str = ""
    submitted_at: datetime | None = None
    extension: datetime | None = None
    warning: str = ""  # for staff, if this student has a submission
    row: Row | None = None


Matches = dict[str, list[RosterEntry]]  # by the submitter's key


@dataclass(frozen=True)
class Grade:
    """A final result, and the gradebook row that receives it."""

    entry: RosterEntry
    result: Result
    row: Row

    def format_score(self, maximum: float, decimal_mark: str) -> str:
        """Return the score scaled to `maximum`, with two decimals after `decimal_mark`."""
        assert self.result.score is not None
        score = (
            Decimal(str(self.result.score))
            * Decimal(str(maximum))
            / Decimal(str(self.result.max_score))
        )
        return str(score.quantize(Decimal("0.01"), ROUND_HALF_UP)).replace(".", decimal_mark)


@dataclass(frozen=True)
class ExportRequest:
    """The gradebook to fill, and the grades and results to fill it with."""

    gradebook: Sheet
    grades: Sequence[Grade]
    requested_column: str | None
    results: ClassResults
    results_directory: Path

    def read_report(self, result: Result) -> str:
        """Return the HTML of the student's page of `result`. Raises InputError if it is absent."""
        path = self.results_directory / (result.page or "")
        if not path.is_file():
            raise InputError(
                f"The report of {result.student} is missing. Run `dpgrade grade` again."
            )
        return path.read_text(encoding="utf-8")


@dataclass
class Upload:
    """The files for the LMS, and a summary of their effect."""

    column: str
    maximum: float
    content: bytes = b""
    exported: list[Grade] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)  # existing grades that are replaced
    skipped: list[str] = field(default_factory=list)  # each names a student and the reason
    feedback_files: dict[str, bytes] = field(default_factory=dict)  # by path in the feedback zip
    skipped_reports: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)

    def add_grade(self, grade: Grade, old_score: str, new_score: str) -> None:
        """Record that `grade` is exported as `new_score`, into a cell that held `old_score`."""
        self.exported.append(grade)
        if old_score.strip() and _normalize_number(old_score) != _normalize_number(new_score):
            self.changed.append(f"{grade.entry.student}: {old_score.strip()} becomes {new_score}")

    def skip_grade(self, grade: Grade, reason: str) -> None:
        """Record that `grade` is not exported, for `reason`."""
        self.skipped.append(f"{grade.entry.student}: {reason}")

    def skip_report(self, grade: Grade, reason: str) -> None:
        """Record that the feedback zip has no report for `grade`, for `reason`."""
        self.skipped_reports.append(f"{grade.entry.student}: {reason}")


def _normalize_number(number: str) -> str:
    return re.sub(r"\.0*$|(\.\d*[1-9])0+$", r"\1", number.strip().replace(",", "."))


@dataclass(frozen=True)
class Lms:
    """One system's formats. Only `name` and `read_download` are required."""

    name: str
    read_download: Callable[[Listing], Download]  # assigns no file if the layout doesn't fit

    # These locate a download inside the directories and zips that enclose it.
    parse_name: NameParser = lambda name: None
    root_names: tuple[str, ...] = ()  # files or directories at the top of every download
    root_directory_pattern: str | None = None

    roster_columns: tuple[str, ...] = ()  # they locate the header row
    read_roster: Callable[[Sheet], list[RosterEntry] | None] = lambda sheet: None
    id_key: str | None = None  # the key in `ids` of a number that is valid only in this LMS
    id_needs_name: bool = False  # that number identifies a student only with the download's name
    # Submitters that the result omits are matched by login, student id, email address or name.
    match_submitters: Callable[[Sequence[RosterEntry], Sequence[Submitter]], Matches] = (
        lambda entries, submitters: {}
    )
    # Whether the download lists a whole group's submission under this one member.
    is_group_submission: Callable[[Submitter, RosterEntry], bool] = lambda submitter, entry: False

    fill_gradebook: Callable[[ExportRequest], Upload] | None = None
    add_feedback: Callable[[ExportRequest, Upload], None] | None = None


@dataclass(frozen=True)
class Roster:
    """The students of a roster file, and the LMS that exported it."""

    lms: Lms | None  # None for a plain list or table
    entries: list[RosterEntry]
    sheet: Sheet | None  # None for a list without a header
