"""Writes the files of `dpgrade new` and `dpgrade demo`, and never overwrites an edited file."""

import hashlib
import json
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from grader.algorithms.loading import load_assignment
from grader.apps.packaging import DEMO_ANSWERS_PATH, build_wheel, read_template
from grader.apps.starter import build_starter_notebook
from grader.assignment.loading import FILE_NAME, find_assignment
from grader.assignment.pytest_files import collect_test_files
from grader.errors import InputError

DEMO_ASSIGNMENT = "inf581"
HANDOUT_DIRECTORY = "handout"
_STARTER_FILE = "starter.ipynb"
_METADATA_KEY = "dpgrade"  # in the starter's metadata: the digests of what was written
_SOLUTION_FILE = "solution.ipynb"
_PIPELINE_FILES = {"github": ".github/workflows/dpgrade.yml", "gitlab": ".gitlab-ci.yml"}


def write_assignment(name_or_file: str, directory: Path) -> list[Path]:
    """Write the assignment `name_or_file` and its starter to `directory`. Return the new files.

    The files of an earlier call are refreshed if they are unedited.
    """
    files = _build_student_files(name_or_file, directory)
    return _write_new_files(directory, files, _find_unedited_files(name_or_file, directory))


def write_repositories(name_or_file: str, directory: Path, service: str) -> list[Path]:
    """Write a staff repository for `name_or_file` to `directory`, and return the new files.

    Its subdirectory `handout` is an exact copy of the students' repository. Each of the two has
    a pipeline for `service`, which is "github" or "gitlab".
    """
    wheel_name, wheel = build_wheel()
    handout_directory = directory / HANDOUT_DIRECTORY
    student_files = _build_student_files(name_or_file, handout_directory)
    if _SOLUTION_FILE in student_files:
        raise InputError(
            f"public_files lists {_SOLUTION_FILE}, which would give your solution to the "
            "students. Remove it from public_files."
        )
    handout_files = {
        **_read_repository_templates("student", service),
        **student_files,
        "requirements.txt": f"./vendor/{wheel_name}\n".encode(),
        f"vendor/{wheel_name}": wheel,
    }
    # Like the starter, the solution requires the assignment in its own directory.
    files = _read_repository_templates("staff", service)
    files |= read_assignment_files(name_or_file, for_staff=True)
    if not (directory / _SOLUTION_FILE).exists():
        files[_SOLUTION_FILE] = student_files[_STARTER_FILE]
    files |= {f"{HANDOUT_DIRECTORY}/{name}": content for name, content in handout_files.items()}
    return _write_new_files(directory, files, _find_unedited_files(name_or_file, handout_directory))


def write_demo_class(directory: Path) -> None:
    """Write example submissions to `directory`: the starter, with correct and incorrect answers."""
    if not DEMO_ANSWERS_PATH.is_file():
        raise InputError(
            "This copy of dpgrade was built for students, so it lacks the demo's answers."
        )
    demo = tomllib.loads(DEMO_ANSWERS_PATH.read_text(encoding="utf-8"))
    assignment = load_assignment(DEMO_ASSIGNMENT)
    notebooks = {"not-started.ipynb": build_starter_notebook(assignment)}
    for student, replacements in demo["submissions"].items():
        answers = dict(demo["correct"])
        for name, (old, new) in replacements.items():
            answers[name] = answers[name].replace(old, new)
        notebooks[f"{student}.ipynb"] = build_starter_notebook(assignment, answers)
    notebooks["cut-off-upload.ipynb"] = notebooks["all-right.ipynb"][:2000]
    _write_new_files(directory, notebooks)


def read_assignment_files(name_or_file: str, *, for_staff: bool = False) -> dict[str, bytes]:
    """Return, by relative path, the assignment file `name_or_file` and its public files.

    `for_staff` adds the private and hidden tests.
    """
    assignment = load_assignment(name_or_file)
    return {
        **assignment.files,
        **collect_test_files(assignment, for_staff=for_staff),
        FILE_NAME: find_assignment(name_or_file).read_bytes(),
    }


def _build_student_files(name_or_file: str, directory: Path) -> dict[str, bytes]:
    """Return the starter and the assignment's files for `directory`, by relative path."""
    source, files = find_assignment(name_or_file), read_assignment_files(name_or_file)
    starter = json.loads(build_starter_notebook(load_assignment(name_or_file)))
    # The starter imports these modules, so they must be beside it.
    for path in map(PurePosixPath, load_assignment(name_or_file).fallback_modules):
        files.setdefault(path.name, files[str(path)])
    # In the assignment's own directory the files are originals, which no refresh may replace.
    originals = {(source.parent / name).resolve() for name in files if name != FILE_NAME}
    originals.add(source.resolve())
    starter["metadata"][_METADATA_KEY] = {
        "source": source.name,
        "cells": _hash_cells(starter),
        "copies": {
            name: hashlib.sha256(content).hexdigest()
            for name, content in files.items()
            if (directory / name).resolve() not in originals
        },
    }
    return {_STARTER_FILE: json.dumps(starter, indent=1).encode() + b"\n", **files}


def _hash_cells(notebook: Any) -> str:
    """Return a digest of the non-empty cells of `notebook`. Running or saving it has no effect."""
    cells = [(cell["cell_type"], "".join(cell["source"])) for cell in notebook["cells"]]
    return hashlib.sha256(json.dumps([cell for cell in cells if cell[1]]).encode()).hexdigest()


def _find_unedited_files(name_or_file: str, directory: Path) -> list[Path]:
    """Return the starter in `directory` and its copies of `name_or_file`, where unedited."""
    try:
        starter = json.loads((directory / _STARTER_FILE).read_bytes())
        record = starter["metadata"][_METADATA_KEY]
        paths = [directory / _STARTER_FILE] if record["cells"] == _hash_cells(starter) else []
        copies = record["copies"] if record["source"] == find_assignment(name_or_file).name else {}
        return paths + [
            path
            for name, digest in copies.items()
            if (path := directory / name).is_file()
            and hashlib.sha256(path.read_bytes()).hexdigest() == digest
        ]
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return []  # no starter, or one that dpgrade did not write


def _read_repository_templates(owner: str, service: str) -> dict[str, bytes]:
    return {
        _PIPELINE_FILES[service]: read_template(f"{service}/{owner}.yml"),
        "README.md": read_template(f"{owner}.md"),
        ".gitignore": read_template("gitignore"),
    }


def _write_new_files(
    directory: Path, files: Mapping[str, bytes], replaceable: Collection[Path] = ()
) -> list[Path]:
    """Write and return those of `files` that are missing from `directory` or differ there.

    Writes nothing and raises InputError if one that differs is not in `replaceable`.
    """
    contents = {directory / name: content for name, content in files.items()}
    new_paths = [
        path for path in contents if not path.exists() or path.read_bytes() != contents[path]
    ]
    for path in new_paths:
        if path.exists() and path not in replaceable:
            raise InputError(
                f"{path} exists and may contain edits, which would be overwritten. "
                "Move it, or choose another directory."
            )
    for path in new_paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents[path])
    return new_paths
