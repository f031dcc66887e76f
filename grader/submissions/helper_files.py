"""Finds the modules and data files that a notebook depends on."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import islice, takewhile
from pathlib import Path

from grader.errors import InputError, UngradableSubmissionError
from grader.submissions.archives import stat_file, walk_directory
from grader.submissions.code_search import (
    count_parent_levels,
    find_imported_names,
    find_imported_packages,
    find_quoted_words,
    find_run_notebooks,
    read_code,
)
from grader.submissions.submission import File, Submission, SubmissionFiles, sanitize_filename

MAX_HELPER_BYTES = 20_000_000
MAX_HELPER_FILES = 500

_MAX_FILES_PER_DIRECTORY = 2000
_MAX_PARENT_LEVELS = 3

FileFinder = Callable[[str], Iterable[File]]  # returns the files under a top-level name


def load_submission_files(notebook: Path, original_path: Path | None = None) -> SubmissionFiles:
    """Read `notebook`, the modules that it imports and the data files that it names.

    Helpers are searched for in the directory of `notebook`, or of `original_path` if `notebook` is
    a copy, and in as many parent directories as its code refers to.
    """
    file = inspect_file(notebook)
    location = Path(os.path.normpath((original_path or notebook).absolute()))
    helpers = find_named_helpers(file, create_sibling_finder(location))
    levels = min(
        count_parent_levels(read_code(file) or ""), _MAX_PARENT_LEVELS, len(location.parents) - 1
    )
    for level in range(1, levels + 1):
        child = location.parents[level - 1]
        found = find_named_helpers(file, create_sibling_finder(child))
        helpers += [
            helper.with_parts(*[".."] * level, *helper.parts)
            for helper in found
            if helper.parts[0] != sanitize_filename(child.name)
        ]
    for level in _find_package_levels(file, location.parts[1:-1]):
        package = location.parents[level - 1]
        found = find_named_helpers(file, create_sibling_finder(package))
        modules = [helper for helper in found if helper.parts[0] == package.name]
        helpers = _add_package(helpers, modules)
    directories = map(sanitize_filename, location.parts[-1 - levels : -1])
    return Submission(
        file.stem,
        file.stem,
        notebook=file.with_parts(*directories, file.name),
        helpers=enforce_helper_limits(helpers),
    ).load()


def _find_package_levels(file: File, directories: Sequence[str]) -> list[int]:
    """Return the level of each package that contains the script `file` and that it imports.

    `directories` is the path to `file`, whose own directory has level 1. Of several directories
    with one name, the nearest counts.
    """
    code = (read_code(file) or "") if file.is_script else ""
    names = find_imported_packages(code) | (find_imported_names(code) & set(directories[-1:]))
    nearest_first = list(reversed(directories))
    return sorted(nearest_first.index(name) + 1 for name in names.intersection(directories))


def _add_package(helpers: Sequence[File], package: Sequence[File]) -> list[File]:
    """Return `helpers`, with `package` if it is within the limits. An answer may not need it."""
    files = [*helpers, *package]
    return files if _is_within_limits(files) else list(helpers)


def inspect_file(path: Path) -> File:
    """Return the File for `path`. Raises InputError if `path` is not a regular file."""
    if not path.is_file():
        raise InputError(
            f"{path} is a directory. Pass the path of the notebook in it."
            if path.is_dir()
            else f"{path} doesn't exist."
        )
    return stat_file(path.absolute(), (sanitize_filename(path.name),), follow_link=True)


def create_sibling_finder(notebook: Path) -> FileFinder:
    """Return a finder for the directory of `notebook`.

    It reads only the requested entries, because the directory may be a whole home directory.
    """
    directory = notebook.absolute().parent
    try:
        paths = {
            sanitize_filename(path.name): path
            for path in directory.iterdir()
            if not path.name.startswith(".")
        }
    except OSError:
        paths = {}

    def find_files(name: str) -> Iterable[File]:
        if name not in paths:
            return ()
        if paths[name].is_dir() and not paths[name].is_symlink():
            return islice(walk_directory(paths[name], (name,)), _MAX_FILES_PER_DIRECTORY)
        return [stat_file(paths[name], (name,), follow_link=False)]

    return find_files


def create_list_finder(files: Iterable[File]) -> FileFinder:
    """Return a finder that looks up `files` by their first path component."""
    files_by_top_name = defaultdict(list)
    for file in files:
        files_by_top_name[file.parts[0]].append(file)
    return lambda name: files_by_top_name.get(name, ())


def find_named_helpers(notebook: File, find_files: FileFinder) -> list[File]:
    """Return the files from `find_files` that `notebook` imports or names, transitively."""
    found = {notebook.parts: notebook}
    imported: set[str] = set()
    quoted: set[str] = set()
    run_notebooks: set[str] = set()
    unread = [notebook]
    while unread and len(found) <= MAX_HELPER_FILES + 1:
        code = "\n".join(read_code(file) or "" for file in unread)
        imported |= find_imported_names(code)
        quoted |= find_quoted_words(code)
        run_notebooks |= find_run_notebooks(code)
        names = quoted | run_notebooks | imported | {f"{word}.py" for word in imported}
        files = (
            file for name in sorted(names) for file in find_files(name) if file.parts not in found
        )
        new_files = [
            file
            for file in files
            if file.location
            and (file.name in run_notebooks or _is_referenced(file, imported, quoted))
        ]
        found |= {file.parts: file for file in new_files}
        unread = [file for file in new_files[:MAX_HELPER_FILES] if not file.is_data]
    return list(found.values())[1:]


def _is_referenced(file: File, imported: set[str], quoted: set[str]) -> bool:
    if file.is_script:
        return file.parts[0] in imported or file.stem in imported or file.name in quoted
    return file.is_data and file.name in quoted and file.size <= MAX_HELPER_BYTES


def find_own_helpers(notebook: File, files: Sequence[File]) -> tuple[File, ...]:
    """Return the helpers among one student's `files`, with paths relative to `notebook`.

    If the code refers to a parent directory, the files outside the notebook's directory also keep
    their real paths.
    """
    helpers = _select_helpers(notebook, files)
    depth = len(notebook.parts) - 1
    for level in _find_package_levels(notebook, notebook.parts[:-1]):
        # A copy of the package in the working directory makes its absolute imports succeed.
        root = notebook.parts[:-level]
        package = [
            file.with_parts(*file.parts[len(root) - 1 :])
            for file in files
            if file.location and file.is_script and file.parts[: len(root)] == root
        ]
        helpers = tuple(_add_package(helpers, package))
    code_files = (file for file in (notebook, *helpers) if not file.is_data)
    if not depth or not any(count_parent_levels(read_code(file) or "") for file in code_files):
        return helpers
    selected = {file.parts for file in helpers}
    outside = [
        file.with_parts(*[".."] * (depth - shared_depth), *file.parts[shared_depth:])
        for file in files
        if file.location
        and (shared_depth := _count_shared_directories(notebook, file)) < depth
        and file.parts[shared_depth:] in selected
    ]
    return enforce_helper_limits([*helpers, *outside])


def _select_helpers(notebook: File, files: Iterable[File]) -> tuple[File, ...]:
    """Return all modules and data in `files` if within the limits, else the referenced ones."""
    by_path: dict[tuple[str, ...], File] = {}
    # Files from parent directories move to the notebook's, so that they are importable without
    # `sys.path.append("..")`.
    for shared_depth, file in sorted(
        ((_count_shared_directories(notebook, file), file) for file in files),
        key=lambda pair: pair[0],
    ):
        if file.location and file is not notebook:
            by_path[file.parts[shared_depth:]] = file.with_parts(*file.parts[shared_depth:])
    directories = {path[:end] for path in by_path for end in range(len(path))}
    usable = [file for path, file in by_path.items() if path not in directories]
    modules_and_data = [file for file in usable if file.is_script or file.is_data]
    if _is_within_limits(modules_and_data) and not any(file.is_notebook for file in usable):
        return tuple(modules_and_data)
    named = find_named_helpers(notebook.with_parts(notebook.name), create_list_finder(usable))
    all_files = list(dict.fromkeys(modules_and_data + named))
    return enforce_helper_limits(all_files if _is_within_limits(all_files) else named)


def _count_shared_directories(notebook: File, file: File) -> int:
    pairs = zip(notebook.parts[:-1], file.parts[:-1], strict=False)
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


def _is_within_limits(files: list[File]) -> bool:
    # A file that is present at two paths counts once.
    sizes = {file.location or file.origin: file.size for file in files}
    return len(sizes) <= MAX_HELPER_FILES and sum(sizes.values()) <= MAX_HELPER_BYTES


def enforce_helper_limits(files: list[File]) -> tuple[File, ...]:
    """Return `files`. Raises UngradableSubmissionError if their count or size exceeds a limit."""
    if not _is_within_limits(files):
        raise UngradableSubmissionError(
            "The files that the notebook imports or names exceed the limit of "
            f"{MAX_HELPER_FILES} files or {MAX_HELPER_BYTES // 10**6} MB. "
            "Remove those that the answers don't need."
        )
    return tuple(files)
