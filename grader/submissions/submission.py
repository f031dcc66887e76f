"""The data model of submissions: files, notebook cells, one student's submission and a class."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Literal, NamedTuple

from grader.errors import UngradableSubmissionError

# Browsers add .txt or .json to a downloaded notebook.
_SUBMISSION_SUFFIX = re.compile(r"(\.ipynb(\.txt|\.json)?|\.py)$", re.IGNORECASE)
PLAIN_DATA_SUFFIXES = (".txt", ".map", ".dat", ".npy", ".npz", ".pkl", ".pickle")
_TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".yaml", ".yml")


@dataclass(frozen=True)
class File:
    """A file found among the submissions.

    A zip archive counts as a directory, and an empty directory as one file with an empty name.
    """

    parts: tuple[str, ...]  # the path, relative to the directory being processed
    origin: str  # the path relative to the source, for messages
    location: Path | None = None  # None if it can't be read or isn't needed
    size: int = 0
    problem: str | None = None  # why it is unreadable; follows `origin` in a message

    @property
    def name(self) -> str:
        return self.parts[-1]

    @property
    def stem(self) -> str:
        return _SUBMISSION_SUFFIX.sub("", self.name) or self.name

    @property
    def is_script(self) -> bool:
        return self.name.lower().endswith(".py")

    @property
    def is_notebook(self) -> bool:
        return not self.is_script and _SUBMISSION_SUFFIX.search(self.name) is not None

    @property
    def is_data(self) -> bool:
        return not self.is_notebook and self.name.lower().endswith(
            PLAIN_DATA_SUFFIXES + _TABLE_SUFFIXES
        )

    @property
    def is_zip(self) -> bool:
        return is_zip_name(self.name)

    def with_parts(self, *parts: str) -> "File":
        """Return a copy whose path is `parts`."""
        return replace(self, parts=parts)

    def read(self) -> bytes:
        """Return the content. Raises UngradableSubmissionError if the file is unreadable."""
        if self.location is None:
            raise UngradableSubmissionError(f"{self.origin} {self.problem}")
        try:
            return self.location.read_bytes()
        except OSError as error:
            raise UngradableSubmissionError(
                f"{self.origin} can't be read: {error.strerror}."
            ) from None


def is_zip_name(name: str) -> bool:
    """Return whether `name` ends in .zip, in any letter case."""
    return name.lower().endswith(".zip")


def group_by_top_directory(files: Iterable[File]) -> dict[str, list[File]]:
    """Group `files` by top-level directory, with paths relative to that directory."""
    directories = defaultdict(list)
    for file in files:
        if len(file.parts) > 1:
            directories[file.parts[0]].append(file.with_parts(*file.parts[1:]))
    return directories


def sanitize_filename(name: str) -> str:
    """Return `name` in a form that is safe to print and to save.

    Distinct names stay distinct, through escapes such as \\xe9.
    """
    name = name.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")
    return re.sub(
        r"[\x00-\x1f\x7f-\x9f]",
        lambda match: f"\\x{ord(match[0]):02x}",
        unicodedata.normalize("NFC", name),
    )


CellKind = Literal["code", "markdown", "raw"]
CellPart = tuple[CellKind, str]  # a kind and a source, before cells are numbered


class Cell(NamedTuple):
    """A notebook cell, reduced to the fields that grading reads."""

    number: int  # 1-based, counting Markdown cells
    kind: CellKind
    source: str  # with \n line ends


@dataclass(frozen=True)
class SubmissionFiles:
    """A notebook or script and its helper files, as bytes, for grading on any machine."""

    filename: str
    content: bytes
    # Keyed by POSIX path, relative to the scratch directory.
    helpers: Mapping[str, bytes] = field(default_factory=dict)
    # The notebook's directory, as a POSIX path relative to the scratch directory.
    working_directory: str = ""
    # The exercises that are not graded in this file, each with its own; None if that is missing.
    by_exercise: Mapping[str, "SubmissionFiles | None"] = field(default_factory=dict)


GROUP_KEY = "group"  # in `ids`: the student's group in the groups file
INTERNAL_ID_PREFIX = "_"  # marks keys of `ids` that only export reads


@dataclass(frozen=True)
class Submission:
    """One student's identity, submission time and files on disk."""

    student: str  # unique, and the same in every run
    name: str
    ids: dict[str, str] = field(default_factory=dict)
    submitted_at: datetime | None = None  # naive where the layout states no zone
    late: bool = False  # as flagged by the LMS
    on_time: bool = False  # as flagged by an LMS that gives no timestamp
    extension: datetime | None = None  # the due time that the LMS granted to this student
    roster_key: str = ""  # the key of their row in the roster
    problem: str | None = None  # why there is nothing to grade
    notebook: File | None = None
    helpers: tuple[File, ...] = ()  # relative to the notebook; ".." ascends `notebook.parts`
    by_exercise: Mapping[str, "Submission | None"] = field(default_factory=dict)  # other files

    def load(self) -> SubmissionFiles:
        """Read the files. Valid in any local process until the scratch directory is removed."""
        if self.notebook is None:
            raise UngradableSubmissionError(self.problem)
        has_parent = any(file.parts[0] == ".." for file in self.helpers)
        directory = "/".join(self.notebook.parts[:-1]) if has_parent else ""
        helpers = {
            posixpath.normpath(posixpath.join(directory, *file.parts)): file.read()
            for file in self.helpers
        }
        others = {name: other.load() if other else None for name, other in self.by_exercise.items()}
        return SubmissionFiles(self.notebook.name, self.notebook.read(), helpers, directory, others)


@dataclass(frozen=True)
class SubmissionSet:
    """The submissions of a class."""

    layout: str
    submissions: list[Submission]
    unassigned_files: list[str]  # paths of the files that belong to no submission
    absent: list[Submission] = field(default_factory=list)  # on the roster, with no files
    warnings: list[str] = field(default_factory=list)  # for staff
    records_lateness: bool = False  # the layout's LMS knows which submissions are late


def build_student_key(name: str, lms_id: str) -> str:
    """Return the key of the student who has `name` and `lms_id` in a download."""
    return f"{name}_{lms_id}"
