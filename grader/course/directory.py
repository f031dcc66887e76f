"""The results directory: its locks, its seed, its store and the files that are published in it."""

import hashlib
import os
import re
import secrets
import shutil
import sqlite3
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic_core import from_json

from grader.course.cache import PAGE_SUFFIX
from grader.course.store import ResultStore
from grader.errors import InputError
from grader.results import ClassResults

MARKS_FILE = "marks.csv"
RESULTS_FILE = "results.json"
PUBLISHED_MARK_ID = "published_mark_id"  # the setting that holds the last mark that was applied
_PAGE_DIRECTORIES = ("students", "notebooks", "executed")
_CLASS_FILES = ("index.html", "answers.html", "grades.csv", RESULTS_FILE)
_PRIVATE_DIRECTORY = ".dpgrade"
_STORE_FILE = "store.sqlite3"
_FORMAT_1_LATENESS_WARNING = "No late penalty was applied where the time is unknown"
_MAX_STEM_LENGTH = 60
_WINDOWS_DEVICES = re.compile(r"con|prn|aux|nul|com\d|lpt\d")  # reserved with any extension


class RunInProgressError(InputError):
    """Another process holds the run lock of the results directory."""


def read_results(path: Path) -> ClassResults:
    """Return the published results of the results directory `path`, without their examples."""
    file = path / RESULTS_FILE
    try:
        # The feedback records under `examples` are not a stable format.
        return ClassResults.model_validate({**from_json(file.read_bytes()), "examples": ()})
    except OSError as error:
        raise InputError(
            f"Cannot read {file}: {error.strerror}. "
            "Give the directory that `dpgrade grade --out` wrote."
        ) from error
    except (ValueError, TypeError) as error:
        raise InputError(
            f"{file} is damaged or was written by a newer dpgrade. "
            "Run `dpgrade grade` again to rewrite it."
        ) from error


def read_results_if_valid(path: Path) -> ClassResults | None:
    """Return the published results of `path`, or None if they are absent or damaged."""
    try:
        return read_results(path)
    except InputError:
        return None


def load_final_results(path: Path) -> ClassResults:
    """Return the results in `path`. Raises InputError if they lack a mark that staff entered."""
    results = read_results(path)
    if compute_marks_digest(read_marks_bytes(path)) != results.marks_digest:
        raise InputError(
            f"{path / MARKS_FILE} has changed since the class was graded. Run the same "
            f"`dpgrade grade` command, or `dpgrade marks {path}`, to apply it. Then export."
        )
    if (path / _PRIVATE_DIRECTORY / _STORE_FILE).exists():
        with _open_store(path) as store:
            if store.get_last_mark_id() != int(store.get_setting(PUBLISHED_MARK_ID) or 0):
                raise InputError(
                    f"{path} holds marks or a replacement that the results do not include yet. "
                    "Run the same `dpgrade grade` command again. Then export."
                )
    return _withhold_unpenalized_rows(results)


def _withhold_unpenalized_rows(results: ClassResults) -> ClassResults:
    """Mark as incomplete the late rows for which format 1 stored only a warning."""
    if not any(text.startswith(_FORMAT_1_LATENESS_WARNING) for text in results.warnings):
        return results
    pending = {
        "complete": False,
        "pending": ("It is late, with no penalty: run `dpgrade grade` again.",),
    }
    rows = (
        row.model_copy(update=pending) if row.late and not row.days_late else row
        for row in results.submissions
    )
    return results.model_copy(update={"submissions": tuple(rows)})


def read_marks_bytes(path: Path) -> bytes | None:
    """Return the content of the marks file in the results directory `path`, or None."""
    try:
        return (path / MARKS_FILE).read_bytes()
    except FileNotFoundError:
        return None


def compute_marks_digest(content: bytes | None) -> str:
    """Return the `marks_digest` of results.json for a marks file with `content`."""
    return "" if content is None else hashlib.sha256(content).hexdigest()


def build_page_name(student: str) -> str:
    """Return a file name that is unique to `student` and safe in any file system and URL.

    It does not depend on the other students, so links stay valid when the class changes.
    """
    letters = unicodedata.normalize("NFKD", student).encode("ascii", "ignore").decode().lower()
    stem = "-".join(re.findall(r"[a-z0-9_]+", letters))[:_MAX_STEM_LENGTH].strip("-")
    if stem and stem == student and not _WINDOWS_DEVICES.fullmatch(stem):
        return f"{stem}.html"
    # An unchanged name never contains two consecutive hyphens, so it cannot collide with this form.
    tag = hashlib.sha256(student.encode("utf-8", "surrogatepass")).hexdigest()[:16]
    return f"{stem or 'student'}--{tag}.html"


class ResultsDirectory:
    """An open results directory.

    Results are cached in the store, and pages are staged as files. Visible files change only in
    `publish`, by renames, so a full disk leaves the previous ones intact.
    """

    def __init__(self, path: Path, store: ResultStore) -> None:
        self.path = path
        self.store = store
        self._private = path / _PRIVATE_DIRECTORY
        self._staging = self._private / "staging"
        self._published: dict[str, str] = {}

    @contextmanager
    def lock_run(self) -> Iterator[None]:
        """Hold the lock that staging and publishing require. Raises RunInProgressError."""
        try:
            lock = FileLock(self._private / "lock").acquire(timeout=0)
        except Timeout:
            raise RunInProgressError(
                f"Another run is grading into {self.path}. "
                "Wait for it to end, or give another --out."
            ) from None
        with lock:
            self._staging.mkdir(exist_ok=True)
            self._published = self.store.get_published()
            yield

    def lock_marks(self) -> FileLock:
        """Return the lock that serializes updates of the marks file. It is held briefly."""
        return FileLock(self._private / "marks.lock")

    def reset_scratch(self) -> Path:
        """Return an empty directory for temporary files, without what a killed run left there."""
        path = self._private / "scratch"
        shutil.rmtree(path, ignore_errors=True)
        path.mkdir(exist_ok=True)
        return path

    def load_seed(self) -> int:
        """Return the secret seed, which the first call creates."""
        path = self._private / "seed"
        if not path.exists():
            self.write_atomically(path, b"%d\n" % secrets.randbits(63))
        try:
            return int(path.read_bytes())
        except ValueError:
            raise InputError(f"{path} is damaged. Delete it to grade with a new seed.") from None

    def save(self, entries: Mapping[str, bytes]) -> None:
        """Stage the pages among `entries`, and then cache the others in one transaction."""
        records = {}
        for key, content in entries.items():
            if key.endswith(PAGE_SUFFIX):
                self.stage(key, content)
            else:
                records[key] = content
        self.store.put_cached(records)

    def stage(self, key: str, content: bytes) -> None:
        """Keep `content` for `publish`. It is not flushed, since it can be rendered again."""
        partial = self._staging / "partial"
        partial.write_bytes(content)
        partial.replace(self._staging / key)

    def has_page(self, name: str, key: str) -> bool:
        """Return whether the page `key` is staged, or is published at the relative path `name`."""
        is_published = self._published.get(name) == key and _has_content(self.path / name)
        return is_published or _has_content(self._staging / key)

    def write_atomically(self, path: Path, content: bytes) -> None:
        """Replace `path`, so that it has its old or its new content even after a power failure."""
        partial = self._private / f"{path.name}.partial"
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)

    def publish(self, keys: Mapping[str, str], retained_keys: Collection[str]) -> None:
        """Rename staged files to their paths, in the order of `keys`, which maps path to key.

        Other pages are deleted, and so are cache entries that are not in `retained_keys`.
        """
        for name in {name.partition("/")[0] for name in keys if "/" in name}:
            (self.path / name).mkdir(exist_ok=True)
        staged = {name: key for name, key in keys.items() if _has_content(self._staging / key)}
        # After a kill between the renames, the next run must not trust any of these files.
        self.store.set_published({name: key for name, key in keys.items() if name not in staged})
        for name, key in staged.items():
            (self._staging / key).replace(self.path / name)
        self.store.set_published(keys)
        self._published = dict(keys)

        for path in [*self._list_published_files(), *self._staging.iterdir()]:
            if path.relative_to(self.path).as_posix() not in keys:
                path.unlink(missing_ok=True)
        self.store.prune_cache(retained_keys)
        # The file cache of results directory format 1 is keyed by that release's source code.
        shutil.rmtree(self._private / "saved", ignore_errors=True)
        (self._private / "published.json").unlink(missing_ok=True)

    def archive(self) -> Path:
        """Copy the marks, the grades and the store to a new directory, and return it.

        Afterwards the results directory is empty, except for its seed and its archives.
        """
        archive = self._private / "replaced" / f"{datetime.now(UTC):%Y-%m-%dT%H-%M-%S.%f}"
        archive.mkdir(parents=True)
        with self.lock_marks():
            self.store.copy_to(archive / _STORE_FILE)
            for name in (RESULTS_FILE, "grades.csv", MARKS_FILE):
                with suppress(FileNotFoundError):
                    (self.path / name).replace(archive / name)
            for path in self._list_published_files():
                path.unlink(missing_ok=True)
            self.store.clear()
        self._published = {}
        return archive

    def _list_published_files(self) -> list[Path]:
        pages = (page for name in _PAGE_DIRECTORIES for page in (self.path / name).glob("*.html"))
        return [*pages, *(self.path / name for name in _CLASS_FILES)]


@contextmanager
def open_directory(path: Path, *, create: bool = False) -> Iterator[ResultsDirectory]:
    """Open the results directory `path`. With `create`, it and its store need not exist yet."""
    private = path / _PRIVATE_DIRECTORY
    if not create and not (private / _STORE_FILE).exists():
        read_results(path)
        raise InputError(f"{path} has no store yet. Run `dpgrade grade` on it once to create one.")
    try:
        if not private.is_dir():
            _validate_new_directory(path)
        path.mkdir(parents=True, exist_ok=True)
        private.mkdir(mode=0o700, exist_ok=True)
        with _open_store(path) as store:
            yield ResultsDirectory(path, store)
    except OSError as error:
        raise _build_write_error(path, error) from error


@contextmanager
def _open_store(path: Path) -> Iterator[ResultStore]:
    file = path / _PRIVATE_DIRECTORY / _STORE_FILE
    try:
        with ResultStore(file) as store:
            yield store
    except sqlite3.OperationalError as error:
        raise _build_write_error(path, error) from error
    except sqlite3.DatabaseError as error:
        raise InputError(
            f"{file} is damaged: {error}. Restore it from a backup, or move it away and run "
            f"`dpgrade grade` with your roster, which reads the marks from {MARKS_FILE}."
        ) from error


def _build_write_error(path: Path, error: Exception) -> InputError:
    return InputError(
        f"Cannot write the results to {path}: {error}. "
        "Finished results are saved. Fix the cause, and run the same command again."
    )


def _validate_new_directory(path: Path) -> None:
    if path.is_file():
        raise InputError(f"{path} is a file. Give a directory as --out.")
    existing = [name for name in (*_CLASS_FILES, *_PAGE_DIRECTORIES) if (path / name).exists()]
    if existing and not read_results_if_valid(path):
        raise InputError(
            f"{path} holds {existing[0]}, which grading would overwrite, and is not a results "
            "directory. Give a new or empty directory as --out."
        )


def _has_content(path: Path) -> bool:
    try:
        return path.stat().st_size > 0
    except FileNotFoundError:
        return False
