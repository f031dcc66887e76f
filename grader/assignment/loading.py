"""Finds and parses assignment files. Errors name the key to fix."""

import difflib
import filecmp
import reprlib
import tomllib
from collections.abc import Callable, Iterable
from importlib.resources import files
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from grader.assignment.entry_points import validate_adapter
from grader.assignment.pytest_files import read_test_sources
from grader.assignment.schema import Assignment, PytestExercise, Settings
from grader.assignment.validation import validate_assignment
from grader.errors import InputError

FILE_NAME = "assignment.toml"
_BUILT_IN = Path(str(files("grader.assignment"))) / "builtin"
_MAX_MB, _MAX_PUBLIC_MB = 4, 64
_MAX_PROBLEMS = 12


def list_built_in_names() -> list[str]:
    """Return the names of the built-in assignments."""
    return sorted(path.stem for path in _BUILT_IN.glob("*.toml"))


def list_built_in_staff_files() -> list[Path]:
    """Return the private and hidden test files of all built-in assignments."""
    return [
        _BUILT_IN / staff_path
        for path in _BUILT_IN.glob("*.toml")
        for settings in tomllib.loads(path.read_text(encoding="utf-8")).get("pytest_exercises", ())
        for staff_path in PytestExercise.model_validate(settings).staff_paths
    ]


def find_assignment(name_or_file: str | None, near: Path = Path()) -> Path:
    """Return the path of an assignment file. Raises InputError.

    `name_or_file` is a built-in's name, a file, or a directory that contains `assignment.toml`.
    If it is None, the file is searched for in `near`, its parents and the working directory.
    """
    choices = f"Name a built-in ({', '.join(list_built_in_names())}) or an assignment file."
    if name_or_file is None:
        for directory in (near.absolute(), *near.absolute().parents, Path.cwd()):
            if (directory / FILE_NAME).is_file():
                return directory / FILE_NAME
        raise InputError(
            f"There is no {FILE_NAME} near {near}, and no assignment was given. {choices}"
        )
    local = next(
        (path for path in (Path(name_or_file), Path(name_or_file) / FILE_NAME) if path.is_file()),
        None,
    )
    built_in = (
        _BUILT_IN / f"{name_or_file.lower()}.toml"
        if name_or_file.lower() in list_built_in_names()
        else None
    )
    if local and built_in and not filecmp.cmp(local, built_in, shallow=False):
        raise InputError(
            f"The assignment {name_or_file} is ambiguous: {local} differs from the built-in of "
            f"that name. Give ./{name_or_file} for the local assignment, or {built_in} for the "
            "built-in."
        )
    if path := local or built_in:
        return path
    raise InputError(f"There is no assignment {name_or_file}. {choices}")


def read_assignment(path: Path, validate: Callable[[Assignment], Iterable[str]]) -> Assignment:
    """Return the assignment in `path`, with the contents of its public files.

    `validate` yields further problems of an assignment that matches the schema. One InputError
    reports them together with those of `validate_assignment`.
    """
    try:
        if path.stat().st_size > _MAX_MB << 20:
            raise InputError(
                f"{path} is larger than {_MAX_MB} MB, which is too large for an assignment file."
            )
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        assignment = Assignment.model_validate(settings)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"{path} can't be read as TOML: {error}") from None
    except ValidationError as error:
        problems = [
            _format_error(details, settings)
            for details in error.errors()
            if not _counts_only_valid_items(details)
        ]
    else:
        problems = [*validate_assignment(assignment), *validate(assignment)]
    if not problems:
        files = _read_public_files(assignment, path.parent) | _read_adapter(assignment, path.parent)
        assignment = assignment.model_copy(update={"files": files})
        problems = list(validate_adapter(assignment))
    if problems:
        raise InputError(
            "\n  ".join([f"{path} needs fixing:", *list(dict.fromkeys(problems))[:_MAX_PROBLEMS]])
        )
    return read_test_sources(assignment, path.parent)


def _read_adapter(assignment: Assignment, directory: Path) -> dict[str, bytes]:
    if not assignment.adapter:
        return {}
    path = Path(assignment.adapter)
    if path.is_absolute() or ".." in path.parts or not (directory / path).is_file():
        raise InputError(
            f"adapter: {path} is not a file in {directory}. "
            "Give its path relative to the assignment file."
        )
    return {path.as_posix(): (directory / path).read_bytes()}


def _read_public_files(assignment: Assignment, directory: Path) -> dict[str, bytes]:
    """Return the contents of the public, fallback and environment files, by path."""
    key_by_name = dict.fromkeys(assignment.public_files, "public_files")
    key_by_name |= dict.fromkeys(assignment.fallback_modules, "fallback_modules")
    key_by_name |= {
        environment.file: f"environments[{number}].file"
        for number, environment in enumerate(assignment.environments, 1)
        if environment.file
    }
    for name, key in key_by_name.items():
        if Path(name).is_absolute() or ".." in Path(name).parts or not (directory / name).is_file():
            raise InputError(
                f"{key}: {name} is not a file in {directory}. "
                "Give its path relative to the assignment file."
            )
    total_bytes = sum((directory / name).stat().st_size for name in key_by_name)
    if total_bytes > _MAX_PUBLIC_MB << 20:
        raise InputError(
            f"public_files: the total size must be at most {_MAX_PUBLIC_MB} MB; "
            f"got {total_bytes / 2**20:.1f} MB. Remove the files that answers do not need."
        )
    return {Path(name).as_posix(): (directory / name).read_bytes() for name in key_by_name}


def _counts_only_valid_items(details: ErrorDetails) -> bool:
    """Return whether `details` calls a list too short only because some items are invalid."""
    return details["type"] == "too_short" and len(details["input"]) >= details["ctx"]["min_length"]


def _format_error(details: ErrorDetails, settings: Any) -> str:
    """Return pydantic's error `details` about the TOML `settings` as "key: problem and fix"."""
    key = ""
    for part in details["loc"]:
        try:
            settings = settings[part]
        except (LookupError, TypeError):
            settings = None
        if isinstance(part, int):
            key += f"[{settings.get('name', part + 1) if isinstance(settings, dict) else part + 1}]"
        elif settings is not None or details["type"] == "missing":
            key += f".{part}"
    if details["type"] == "missing":
        fix = "this is required; add it"
    elif details["type"] == "extra_forbidden":
        known_keys = {
            name for table in Settings.__subclasses__() for name in table.model_fields
        } - {"files", "sources"}
        given_key = str(details["loc"][-1])
        nearest = difflib.get_close_matches(given_key.lower(), known_keys, n=1)
        fix = (
            f"no such setting; did you mean `{nearest[0]}`?"
            if nearest
            else "no such setting; remove it"
        )
        fix = (
            "this setting doesn't belong in this table; move it" if given_key in known_keys else fix
        )
    elif details["type"] == "too_short":
        fix = f"must have at least {details['ctx']['min_length']} item; got {details['input']}"
    else:
        fix = (
            details["msg"]
            .removeprefix("Value error, ")
            .replace("Input should", "it should")
            .replace("tuple", "list")
        )
        if details["type"] != "value_error":  # those messages already name the value
            fix += f"; got {reprlib.repr(details['input'])}"
    return f"{key.lstrip('.')}: {fix}"
