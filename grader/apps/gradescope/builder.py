"""Builds the autograder zip that staff upload to Gradescope."""

import secrets
import sys
import zipfile
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path

from pydantic import ValidationError

from grader.algorithms.loading import load_assignment
from grader.algorithms.suite_building import build_suite
from grader.apps.authoring import read_assignment_files
from grader.apps.gradescope import Visibility
from grader.apps.gradescope.settings import ASSIGNMENT_DIRECTORY, SETTINGS_FILE, Settings
from grader.apps.packaging import build_wheel, build_zip, read_template
from grader.assignment.schema import Assignment
from grader.course.cache import DECIDING_LIBRARIES
from grader.course.marks import get_whole_run_points
from grader.errors import InputError

_SCRIPTS = ("setup.sh", "run_autograder")


def write_autograder(
    name_or_file: str,
    output_path: Path,
    *,
    seed: int | None,
    visibility: Visibility,
    memory_mb: int,
    minutes: int,
    libraries: Sequence[str],
) -> list[str]:
    """Write the autograder for `name_or_file` to `output_path`. Return instructions for staff.

    If `seed` is None, the seed of an existing zip at `output_path` is reused, or else one is
    generated. `visibility`, `memory_mb` and `minutes` are stored as `Settings`. `libraries` are
    additional pip requirements.
    """
    assignment, previous_seed = load_assignment(name_or_file), _read_seed(output_path)
    if seed is None:
        seed = secrets.randbits(63) if previous_seed is None else previous_seed
    settings = Settings(seed=seed, visibility=visibility, memory_mb=memory_mb, minutes=minutes)
    # An invalid assignment raises here, rather than at the first submission.
    suite = build_suite(assignment, seed)
    wheel_name, wheel = build_wheel()
    requirements = [
        f"./{wheel_name}",
        *(f"{name}=={version(name)}" for name in DECIDING_LIBRARIES),
        *libraries,
    ]
    files = {
        **{name: read_template(f"gradescope/{name}") for name in _SCRIPTS},
        **{
            f"{ASSIGNMENT_DIRECTORY}/{name}": content
            for name, content in read_assignment_files(name_or_file, for_staff=True).items()
        },
        SETTINGS_FILE: settings.model_dump_json(indent=1).encode(),
        "python-version": b"%d.%d\n" % sys.version_info[:2],
        "requirements.txt": "".join(f"{line}\n" for line in requirements).encode(),
        wheel_name: wheel,
    }
    content = build_zip(files, executable=_SCRIPTS)
    output_path.parent.mkdir(parents=True, exist_ok=True)
    output_path.touch(0o600)
    output_path.write_bytes(content)
    return list(_list_instructions(suite.assignment, settings))


def _read_seed(zip_path: Path) -> int | None:
    if not zip_path.exists():
        return None
    try:
        with zipfile.ZipFile(zip_path) as archive:
            return Settings.model_validate_json(archive.read(SETTINGS_FILE)).seed
    except (OSError, KeyError, zipfile.BadZipFile, ValidationError):
        raise InputError(
            f"{zip_path} exists and is not an autograder that dpgrade built. "
            "Give a new file as --out."
        ) from None


def _list_instructions(assignment: Assignment, settings: Settings) -> Iterator[str]:
    requested, capped = assignment.limits, settings.cap_limits(assignment)
    whole_run_points = get_whole_run_points(assignment)
    yield f"Set the autograder's points to {assignment.exercise_points + whole_run_points:g}."
    for question in assignment.questions:
        if question.points:
            yield (
                f'Turn on manual grading, and add the question "{question.title}" '
                f"with {question.points:g} points."
            )
    if assignment.deadline:
        yield (
            "The assignment's [deadline] and its late penalty don't apply on Gradescope. "
            "Set the due dates there."
        )
    if capped.memory_mb < requested.memory_mb:
        yield (
            f"Student code gets {capped.memory_mb} MB of the container's {settings.memory_mb} "
            "(--memory-mb)."
        )
    if capped.submission_seconds < requested.submission_seconds:
        yield (
            f"submission_seconds is lowered from {requested.submission_seconds:g} to "
            f"{capped.submission_seconds:g} to fit the timeout of {settings.minutes} minutes "
            "(--minutes)."
        )
    if whole_run_points and capped.notebook_seconds < requested.notebook_seconds:
        yield (
            f"A whole run gets {capped.notebook_seconds:g} CPU seconds of the "
            f"{settings.minutes} minutes (--minutes)."
        )
    yield "Test it with your solution. The staff-only output names the sandbox that was used."
