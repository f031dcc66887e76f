"""Creates, measures and removes directories whose contents student code controls."""

import errno
import itertools
import math
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

_MAX_ENTRIES = 20_000


def create_directory(directory: Path, files: Mapping[str, bytes]) -> None:
    """Create `directory` with `files`, which maps relative paths to contents.

    Raises OSError for a path that would lie outside `directory`.
    """
    directory.mkdir()
    for name, content in files.items():
        path = directory / name
        if ".." in path.parts[len(directory.parts) :] or not path.is_relative_to(directory):
            raise OSError(f"The file name {name!r} must be a relative path without '..'.")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


def measure_directory_bytes(directory: Path) -> float:
    """Return the size of all files under `directory`, or infinity if it is too large or deep."""
    total_bytes, entry_count, pending = 0, 0, [str(directory)]
    while pending:
        try:
            with os.scandir(pending.pop()) as entries:
                for entry in entries:
                    entry_count += 1
                    if entry_count > _MAX_ENTRIES:
                        return math.inf
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(entry.path)
                    else:
                        total_bytes += entry.stat(follow_symlinks=False).st_size
        except OSError as error:
            if error.errno == errno.ENAMETOOLONG:
                return math.inf
    return total_bytes


def remove_directory(directory: Path) -> None:
    """Remove `directory` recursively. Unlike `shutil.rmtree`, handles any depth and permissions."""
    unused_paths = (directory / f"removed-{os.getpid()}-{index}" for index in itertools.count())
    pending = [directory]
    while pending:
        with suppress(OSError), os.scandir(pending[-1]) as entries:
            for entry in list(entries):
                with suppress(OSError):
                    if _is_real_directory(entry):
                        Path(entry).chmod(0o700)
                        # Moving subdirectories to the top level keeps every path short.
                        pending.insert(-1, Path(entry).rename(next(unused_paths)))
                    else:
                        Path(entry).unlink()
        with suppress(OSError):
            pending.pop().rmdir()
    with suppress(OSError):
        directory.rmdir()


def _is_real_directory(entry: os.DirEntry[str]) -> bool:
    """Return whether `entry` is a directory, and neither a symlink nor a Windows junction."""
    return entry.is_dir(follow_symlinks=False) and not getattr(
        entry.stat(follow_symlinks=False), "st_reparse_tag", 0
    )
