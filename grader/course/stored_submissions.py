"""Keeps submissions in the store, so that no command but `grade` needs the download.

Each distinct file is stored once. A file from the download is a cache entry, which is pruned when
no published row refers to it. A replacement is permanent, like the mark that refers to it.
"""

import hashlib
from collections.abc import Callable, Iterator
from typing import Self

from pydantic import Field

from grader.course.rows import Student
from grader.course.store import ResultStore
from grader.errors import InputError
from grader.results import Record
from grader.submissions.submission import SubmissionFiles


class StoredSubmission(Record):
    """A submission whose file contents are replaced by their keys in the store."""

    filename: str
    digest: str
    helpers: dict[str, str]
    working_directory: str
    by_exercise: dict[str, "StoredSubmission | None"] = Field(default_factory=dict)

    @classmethod
    def create(cls, files: SubmissionFiles, add_file: Callable[[bytes], str]) -> Self:
        """Pass each content in `files` to `add_file`, which stores it and returns its key."""
        return cls(
            filename=files.filename,
            digest=add_file(files.content),
            helpers={name: add_file(content) for name, content in files.helpers.items()},
            working_directory=files.working_directory,
            by_exercise={
                name: cls.create(other, add_file) if other else None
                for name, other in files.by_exercise.items()
            },
        )

    def load(self, get_file: Callable[[str], bytes]) -> SubmissionFiles:
        """Return the files, with the content that `get_file` returns for each key."""
        helpers = {name: get_file(digest) for name, digest in self.helpers.items()}
        others = {
            name: other.load(get_file) if other else None
            for name, other in self.by_exercise.items()
        }
        return SubmissionFiles(
            self.filename, get_file(self.digest), helpers, self.working_directory, others
        )

    def list_keys(self) -> Iterator[str]:
        """Yield the key of each file."""
        yield from (self.digest, *self.helpers.values())
        for other in filter(None, self.by_exercise.values()):
            yield from other.list_keys()


def save_downloaded_files(store: ResultStore, files: SubmissionFiles) -> str:
    """Add `files` to `store`, and return the value of `Student.downloaded_files`."""

    def add_file(content: bytes) -> str:
        key = f"{hashlib.sha256(content).hexdigest()}.file"
        if not store.has_cached(key):
            store.put_cached({key: content})
        return key

    return StoredSubmission.create(files, add_file).model_dump_json()


def list_file_keys(student: Student) -> list[str]:
    """Return the cache keys of the downloaded files of `student`, also if they were replaced."""
    if not student.downloaded_files:
        return []
    return list(StoredSubmission.model_validate_json(student.downloaded_files).list_keys())


def load_graded_files(store: ResultStore, student: Student) -> SubmissionFiles | None:
    """Return the files in `store` that count for `student`: the replacement, else the download's.

    Return None if the student submitted nothing readable. Raises InputError if `store` lacks them.
    """
    if student.replacement:
        return StoredSubmission.model_validate_json(student.replacement).load(store.get_file)
    error = InputError(
        f"{store.path} lacks the files of {student.key}, as after a run of an older dpgrade. "
        "Run `dpgrade grade` on the download once to store them."
    )

    def get_file(key: str) -> bytes:
        if (content := store.get_cached(key)) is None:
            raise error
        return content

    if student.downloaded_files:
        return StoredSubmission.model_validate_json(student.downloaded_files).load(get_file)
    if student.version.downloaded and not student.ungraded.cause:
        raise error
    return None
