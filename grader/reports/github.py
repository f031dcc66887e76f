"""GitHub Actions output: workflow commands, annotations and the job summary."""

import glob
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from html import escape
from pathlib import Path

from grader.reports.file_lines import find_file_line
from grader.reports.notation import replace_unprintable
from grader.reports.outcomes import classify_outcome
from grader.reports.sections import format_total, list_diagnoses
from grader.reports.terminal import format_exercise, format_single_line, format_summary
from grader.results import ExerciseResult, Location, Result

_ANNOTATION_LEVELS = {"failed": "error", "excused": "notice"}
_MAX_ANNOTATION_LENGTH = 4000
# GitHub drops a summary larger than 1 MiB. This many characters fit even after HTML escaping.
_MAX_SUMMARY_LENGTH = 100_000


def is_github_actions() -> bool:
    """Return whether this process runs in a GitHub Actions job."""
    return os.environ.get("GITHUB_ACTIONS", "").lower() not in ("", "false")


@contextmanager
def suspend_commands() -> Iterator[None]:
    """Make the runner ignore workflow commands that are printed within this context.

    The runner executes `##[...]` anywhere in a line, so a gutter cannot make student text safe.
    """
    token = secrets.token_hex(16)
    print(f"::stop-commands::{token}", flush=True)
    try:
        yield
    finally:
        print(f"\n::{token}::", flush=True)


def publish_annotations(result: Result, notebook: Path) -> None:
    """Print annotations on `notebook` for the failures in `result`, and write the job summary."""
    for annotation in _format_annotations(result, notebook):
        print(annotation, flush=True)
    if summary_path := os.environ.get("GITHUB_STEP_SUMMARY"):
        with Path(summary_path).open("a", encoding="utf-8") as file:
            file.write("\n\n".join(_render_job_summary(result, notebook)) + "\n\n")


def _format_annotations(result: Result, notebook: Path) -> Iterator[str]:
    if result.cause:
        title = "The notebook can't be checked"
        yield _format_command("error", result.cause, file=_format_path(notebook), title=title)
    for exercise in result.exercises:
        if not (level := _ANNOTATION_LEVELS.get(classify_outcome(exercise))):
            continue
        hints = [f"{each.finding}\nHint: {each.hint}" for each in list_diagnoses(exercise.feedback)]
        message = "\n\n".join(hints) or "The job summary has the details."
        title = format_summary(exercise)
        for path, line in _find_annotated_lines(exercise, notebook):
            file = _format_path(path)
            yield _format_command(level, message, file=file, line=str(line), title=title)
            level = "notice"  # the other lines are less likely


def _find_annotated_lines(exercise: ExerciseResult, notebook: Path) -> list[tuple[Path, int]]:
    """Return the file and line of each suspect line of `exercise`, or else of its definition."""
    locations = exercise.locations
    if not locations and exercise.feedback and (code := exercise.feedback.code):
        source = code.code.partition("\n")[0]
        locations = (Location(file=notebook.name, cell=code.cell, line=code.line, source=source),)
    paths = [_find_file(location.file, notebook) for location in locations]
    lines = map(find_file_line, paths, locations)
    return list(zip(paths, lines, strict=True)) or [(notebook, 1)]


def _find_file(name: str, notebook: Path) -> Path:
    """Return the file `name` in the directory `notebook` or near the file `notebook`."""
    directory = notebook if notebook.is_dir() else notebook.parent
    if (directory / name).is_file():
        return directory / name
    return next(directory.rglob(glob.escape(Path(name).name)), notebook)


def _format_path(path: Path) -> str:
    resolved, workspace = path.resolve(), Path(os.environ.get("GITHUB_WORKSPACE", ".")).resolve()
    is_in_workspace = resolved.is_relative_to(workspace)
    return (resolved.relative_to(workspace) if is_in_workspace else path).as_posix()


def _format_command(level: str, message: str, **properties: str) -> str:
    parameters = ",".join(
        f"{key}={_escape_command_data(value).replace(':', '%3A').replace(',', '%2C')}"
        for key, value in properties.items()
    )
    return f"::{level} {parameters}::{_escape_command_data(message[:_MAX_ANNOTATION_LENGTH])}"


def _escape_command_data(text: str) -> str:
    return replace_unprintable(text).replace("%", "%25").replace("\n", "%0A")


def _render_job_summary(result: Result, notebook: Path) -> Iterator[str]:
    """Yield HTML blocks, because GitHub does not interpret Markdown inside them."""
    yield f"<h2>{escape(format_single_line(notebook.as_posix()))}: {format_total(result)}</h2>"
    if result.cause:
        yield _render_preformatted(result.cause, _MAX_SUMMARY_LENGTH)
    for exercise in result.exercises:
        summary = escape(format_summary(exercise))
        if classify_outcome(exercise) == "passed":
            yield f"<p>✅ {summary}</p>"
        else:
            max_length = _MAX_SUMMARY_LENGTH // len(result.exercises)
            yield f"<details><summary>{'➖' if exercise.optional else '❌'} {summary}</summary>"
            yield _render_preformatted(format_exercise(exercise), max_length)
            yield "</details>"


def _render_preformatted(text: str, max_length: int) -> str:
    if len(text) > max_length:
        text = f"{text[:max_length]}\n... The log has the rest."
    return f"<pre>{escape(replace_unprintable(text))}</pre>"
