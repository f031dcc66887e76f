"""Lists the files of a directory or zip archive, and expands nested archives."""

import os
import shutil
import stat
import struct
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from itertools import count
from pathlib import Path

from grader.errors import InputError, UngradableSubmissionError
from grader.submissions.reading import MAX_FILE_BYTES
from grader.submissions.submission import File, sanitize_filename

MAX_UNPACKED_BYTES = 10_000_000_000
# A nested zip may be one submission or a whole download, so its limit grows with its size.
MAX_INNER_ZIP_BYTES = 250_000_000
MAX_INNER_ZIP_RATIO = 20
MAX_ZIP_DEPTH = 4
MAX_DIRECTORY_DEPTH = 40

_MAX_NAME_LENGTH = 500  # twice what file systems allow
_BYTES_PER_ENTRY = 4096  # the minimum disk usage of a file
_UTF8_FLAG = 0x800
_UNICODE_PATH_FIELD = 0x7075
_IGNORED_NAMES = frozenset(
    {"__macosx", "__pycache__", "node_modules", "site-packages", "thumbs.db", "desktop.ini"}
)
_VIRTUALENV_MARKERS = frozenset({"pyvenv.cfg", "conda-meta"})
_VIRTUALENV_ENTRIES = _VIRTUALENV_MARKERS | {
    "bin",
    "etc",
    "include",
    "lib",
    "lib64",
    "scripts",
    "share",
}
_ZIP_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    NotImplementedError,
    ValueError,
    OverflowError,
)
_LINK_PROBLEM = (
    "is a link or a special file, which is not followed. Replace it with a regular file."
)
_DAMAGED_MEMBER_PROBLEM = "is damaged inside its zip. Get a fresh copy."


def list_files(source: Path, scratch_directory: Path, ignore: Collection[Path]) -> list[File]:
    """Return the files of the directory or zip `source`, except the paths in `ignore`.

    Archive members that grading needs are extracted to `scratch_directory`. Raises InputError if
    `source` can't be unpacked.
    """
    unpacker = _Unpacker(scratch_directory)
    try:
        if source.is_dir():
            files = list(
                walk_directory(source.resolve(), ignore={path.resolve() for path in ignore})
            )
            return unpacker.expand_zips(files, MAX_UNPACKED_BYTES, depth=0)
        return unpacker.unpack_zip(File((), "", source), MAX_UNPACKED_BYTES, depth=1)
    except UngradableSubmissionError as error:
        raise InputError(f"{source} {error}") from None
    except OSError as error:
        raise InputError(
            f"Can't unpack {source} into {scratch_directory.parent}: {error.strerror}."
        ) from None


def walk_directory(
    directory: Path, parts: tuple[str, ...] = (), ignore: Collection[Path] = ()
) -> Iterator[File]:
    """Yield the files under `directory`, with the path prefix `parts`, skipping `ignore`.

    Symbolic links are followed only at the top level, where staff created them.
    """
    try:
        with os.scandir(directory) as scan:
            entries = sorted(scan, key=lambda entry: entry.name)
    except OSError as error:
        yield _create_file((*parts, ""), problem=f"can't be read: {error.strerror}.")
        return
    is_virtualenv = any(entry.name in _VIRTUALENV_MARKERS for entry in entries)
    entries = [entry for entry in entries if not _is_ignored(entry.name, is_virtualenv)]
    if parts and not entries and not is_virtualenv:
        yield _create_file((*parts, ""))
    for entry in entries:
        path, entry_parts = Path(entry.path), (*parts, sanitize_filename(entry.name))
        if path in ignore:
            continue
        if not entry.is_dir(follow_symlinks=not parts):
            yield stat_file(path, entry_parts, follow_link=not parts)
        elif len(parts) < MAX_DIRECTORY_DEPTH:
            yield from walk_directory(path, entry_parts, ignore)


def stat_file(path: Path, parts: tuple[str, ...], *, follow_link: bool) -> File:
    """Return the File for `path`, named `parts`.

    A symbolic link is reported as unreadable unless `follow_link` is set.
    """
    try:
        status = path.stat(follow_symlinks=follow_link)
    except OSError as error:
        return _create_file(parts, problem=f"can't be read: {error.strerror}.")
    file = _create_file(
        parts, status.st_size, None if stat.S_ISREG(status.st_mode) else _LINK_PROBLEM
    )
    return file if file.problem else replace(file, location=path)


def _create_file(parts: tuple[str, ...], size: int = 0, problem: str | None = None) -> File:
    file = File(parts, "/".join(parts), None, size, problem)
    if size > MAX_FILE_BYTES and not file.is_zip:
        advice = " Clear its outputs and save it." if file.is_notebook else ""
        return replace(
            file, problem=f"is larger than the limit of {MAX_FILE_BYTES // 10**6} MB.{advice}"
        )
    return file


def _is_ignored(name: str, in_virtualenv: bool) -> bool:
    name = name.lower()
    is_hidden = name.startswith("._") or (name.startswith(".") and not name.endswith(".ipynb"))
    return is_hidden or name in _IGNORED_NAMES or (in_virtualenv and name in _VIRTUALENV_ENTRIES)


class _Unpacker:
    """Extracts members to numbered files, so that no member name determines an output path."""

    def __init__(self, scratch_directory: Path) -> None:
        self._targets = (scratch_directory / str(number) for number in count())
        self._unpacked_bytes = 0

    def expand_zips(self, files: Iterable[File], max_bytes: int, depth: int) -> list[File]:
        """Replace each zip in `files` by its members, extracting at most `max_bytes`.

        A zip that can't be opened is kept, with its `problem` set. `depth` counts the enclosing
        zips.
        """
        byte_limit = self._unpacked_bytes + max_bytes
        expanded = []
        for file in files:
            if not file.is_zip or file.problem:
                expanded.append(file)
                continue
            zip_max_bytes = max(MAX_INNER_ZIP_BYTES, MAX_INNER_ZIP_RATIO * file.size)
            try:
                members = self.unpack_zip(
                    file, min(zip_max_bytes, byte_limit - self._unpacked_bytes), depth + 1
                )
                expanded += members or [_create_file((*file.parts, ""))]
            except UngradableSubmissionError as error:
                expanded.append(replace(file, location=None, problem=str(error)))
        return expanded

    def unpack_zip(self, zip_file: File, max_bytes: int, depth: int) -> list[File]:
        """Return the files of `zip_file`, at nesting level `depth`, within `max_bytes`."""
        if depth > MAX_ZIP_DEPTH:
            raise UngradableSubmissionError(
                f"is nested in {MAX_ZIP_DEPTH} other zips, which is the limit. Unpack it yourself."
            )
        try:
            archive = zipfile.ZipFile(str(zip_file.location))
        except (*_ZIP_ERRORS, OSError):
            raise UngradableSubmissionError(
                "can't be opened as a zip: it is cut off or damaged. Get a fresh copy."
            ) from None
        with archive:
            members = list(_iter_members(archive, zip_file.parts))
            # zipfile never yields more than the declared size, so check it before any write.
            size = sum(_BYTES_PER_ENTRY + file.size * _is_needed(file) for file, _ in members)
            if size > max_bytes:
                raise UngradableSubmissionError(
                    f"unpacks to more than its limit of {max_bytes // 10**6:,} MB. "
                    "Unpack it yourself."
                )
            self._unpacked_bytes += size
            files = [
                self._extract_member(archive, member, file) if _is_needed(file) else file
                for file, member in members
            ]
        return self.expand_zips(files, max_bytes - size, depth)

    def _extract_member(
        self, archive: zipfile.ZipFile, member: zipfile.ZipInfo, file: File
    ) -> File:
        target = next(self._targets)
        try:
            with archive.open(member) as source, target.open("wb") as output:
                shutil.copyfileobj(source, output)
        except _ZIP_ERRORS:
            return replace(file, problem=_DAMAGED_MEMBER_PROBLEM)
        return replace(file, location=target)


def _is_needed(file: File) -> bool:
    return not file.problem and (file.is_notebook or file.is_script or file.is_data or file.is_zip)


def _iter_members(
    archive: zipfile.ZipFile, prefix: tuple[str, ...]
) -> Iterator[tuple[File, zipfile.ZipInfo]]:
    paths = [(_parse_member_path(member), member) for member in archive.infolist()]
    virtualenvs = {
        path[:index]
        for path, _ in paths
        for index, name in enumerate(path)
        if name in _VIRTUALENV_MARKERS
    }
    kept = [
        (path, member)
        for path, member in paths
        if path
        and not any(
            _is_ignored(name, path[:index] in virtualenvs) for index, name in enumerate(path)
        )
    ]
    nonempty_directories = virtualenvs | {
        path[:index] for path, _ in kept for index in range(len(path))
    }
    for path, member in sorted(kept, key=lambda entry: entry[0]):
        if not member.filename.endswith(("/", "\\")):
            yield (
                _create_file(prefix + path, member.file_size, _find_member_problem(member)),
                member,
            )
        elif path not in nonempty_directories:
            yield _create_file((*prefix, *path, "")), member


def _parse_member_path(member: zipfile.ZipInfo) -> tuple[str, ...]:
    names = _decode_member_name(member).replace("\\", "/").split("/")
    path = tuple(
        sanitize_filename(name[-_MAX_NAME_LENGTH:]) for name in names if name not in ("", ".", "..")
    )
    return path if len(path) <= MAX_DIRECTORY_DEPTH else ()


def _decode_member_name(member: zipfile.ZipInfo) -> str:
    """Return the name of `member`. Without the UTF-8 flag, zipfile decodes every name as CP437."""
    if member.flag_bits & _UTF8_FLAG:
        return member.filename
    raw_name = member.orig_filename.encode("cp437")
    try:
        # CP437 names are not valid UTF-8, whose lead bytes are box-drawing and math symbols there.
        return (
            (_find_unicode_path(member.extra, raw_name) or raw_name)
            .decode("utf-8")
            .partition("\0")[0]
        )
    except UnicodeDecodeError:
        return member.filename


def _find_unicode_path(extra: bytes, raw_name: bytes) -> bytes | None:
    """Return the Info-ZIP Unicode path in `extra`, which zipfile ignores before Python 3.12."""
    prefix = struct.pack("<BL", 1, zlib.crc32(raw_name))  # another checksum marks a stale field
    offset = 0
    while offset + 4 <= len(extra):
        field_id, size = struct.unpack_from("<HH", extra, offset)
        offset += 4 + size
        if field_id == _UNICODE_PATH_FIELD and (field := extra[offset - size : offset]).startswith(
            prefix
        ):
            return field.removeprefix(prefix)
    return None


def _find_member_problem(member: zipfile.ZipInfo) -> str | None:
    if stat.S_ISLNK(member.external_attr >> 16):
        return _LINK_PROBLEM
    if member.flag_bits & 1:
        return "is locked with a password. Unpack its zip yourself."
    if member.header_offset < 0:
        return _DAMAGED_MEMBER_PROBLEM
    # The other methods decompress without a bound on memory.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        return "uses an unsupported compression method. Unpack its zip yourself."
    return None
