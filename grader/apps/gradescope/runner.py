"""Grades the one submission in a Gradescope container. `run_autograder` starts this module."""

import json
import os
import subprocess
import sys
import time
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy

from grader.algorithms.loading import load_assignment
from grader.algorithms.suite_building import build_suite
from grader.apps.gradescope import Visibility
from grader.apps.gradescope.settings import ASSIGNMENT_DIRECTORY, SETTINGS_FILE, Settings
from grader.apps.packaging import PYTHON_CODE
from grader.assignment.schema import Assignment
from grader.course.adjustments import apply_marks
from grader.course.marks import Marks, get_whole_run_points
from grader.course.tasks import summarize_run
from grader.errors import InputError, UngradableSubmissionError
from grader.grading.pipeline import grade_submission
from grader.grading.whole_notebook import run_whole_notebook
from grader.reports.blocks import Section
from grader.reports.notation import replace_unprintable
from grader.reports.sections import build_sections
from grader.reports.terminal import WIDTH, format_section, format_single_line
from grader.results import ExerciseResult, Result, WholeRun, WrittenAnswer
from grader.sandbox.backends import (
    Capability,
    SandboxBackend,
    SandboxPolicy,
    SandboxUnavailableError,
    select_backend,
)
from grader.sandbox.installation import PROJECT_DIRECTORY
from grader.sandbox.launcher import KernelLauncher
from grader.submissions.archives import list_files
from grader.submissions.exercise_files import choose_exercise_files, load_exercise_files
from grader.submissions.helper_files import find_own_helpers
from grader.submissions.reading import read_all_cells
from grader.submissions.submission import File, Submission, SubmissionFiles
from grader.submissions.written_answers import find_answers
from grader.suite import Suite

_STUDENT = "submission"
_NOBODY_ID = 65534
_PUBLIC_DIRECTORIES = ("environment", "python")  # created by setup.sh

_LANDLOCK_MESSAGE = "Student code ran in a sandbox of Landlock and seccomp."
_FALLBACK_MESSAGE = (
    "WEAKER SANDBOX: this Linux has no Landlock. Student code ran under seccomp as an "
    "unprivileged user. It could not access the network, the autograder's files or dpgrade's, but "
    "could access anything that is open to every user."
)
_NO_SCORES_MESSAGE = "NOT GRADED. The 0 is not a mark: Gradescope needs a number."
_PARTIAL_SCORES_MESSAGE = (
    "NOT GRADED IN FULL. The total is not final: it counts only the exercises whose scores are "
    "certain."
)
_NOT_GRADED_MESSAGE = """\
{summary} The cause:

{cause}

If you can fix that, submit again. Otherwise tell the course staff."""


def run_autograder(root: Path) -> None:
    """Grade `root`/submission with the settings in `root`/source, and write results.json."""
    source_directory = root / "source"
    settings = Settings.model_validate_json((source_directory / SETTINGS_FILE).read_bytes())
    deadline = time.monotonic() + settings.kernel_timeout_seconds
    assignment = load_assignment(str(source_directory / ASSIGNMENT_DIRECTORY))
    suite = build_suite(assignment, settings.seed)
    suite = replace(suite, assignment=_adapt_assignment(suite.assignment, settings))
    (root / "results").mkdir(exist_ok=True)
    backend = _prepare_backend(root)
    isolates_files = Capability.FILE_ISOLATION in backend.capabilities
    print(_LANDLOCK_MESSAGE if isolates_files else _FALLBACK_MESSAGE)
    filename = ""
    with KernelLauncher(backend, deadline=deadline) as launcher:
        try:
            submission = _load_submission(root, suite.assignment)
            filename, result = submission.filename, _grade_all_parts(submission, suite, launcher)
        except UngradableSubmissionError as error:
            result = Result(
                student=_STUDENT, status="attention", score=None, max_score=0, cause=str(error)
            )
    if result.cause:
        print(f"NEEDS ATTENTION: {replace_unprintable(result.cause)}")
    for exercise in result.exercises:
        for note in exercise.staff_notes:
            print(f"{exercise.name}: {note}")
    results = build_results(result, filename, settings.visibility)
    results["extra_data"]["containment"] = backend.name
    (root / "results/results.json").write_text(json.dumps(results, indent=1), encoding="ascii")


def _adapt_assignment(assignment: Assignment, settings: Settings) -> Assignment:
    """Cap the limits, and remove what Gradescope handles: written answers' points and due dates."""
    questions = tuple(
        question.model_copy(update={"points": 0}) for question in assignment.questions
    )
    changes = {"questions": questions, "deadline": None, "limits": settings.cap_limits(assignment)}
    return assignment.model_copy(update=changes)


def _prepare_backend(root: Path) -> SandboxBackend:
    """Select the back end. If it does not isolate files, make those under `root` private."""
    try:
        backend = select_backend(SandboxPolicy.REQUIRED, fallback_user_id=_NOBODY_ID)
    except SandboxUnavailableError as error:
        raise InputError(f"No sandbox is available for student code. {error}") from error
    if Capability.FILE_ISOLATION not in backend.capabilities:
        _restrict_permissions(root)
    return backend


def _restrict_permissions(root: Path) -> None:
    """Leave only Python and its libraries readable under `root` for the user `nobody`."""
    no_sandbox = "No sandbox is available for student code: there is no Landlock, and"
    if not PROJECT_DIRECTORY.is_relative_to(root):
        raise InputError(f"{no_sandbox} dpgrade is in {PROJECT_DIRECTORY}, outside {root}.")
    private_paths = [path for path in root.iterdir() if path.name not in _PUBLIC_DIRECTORIES]
    private_paths += [PROJECT_DIRECTORY / name for name in PYTHON_CODE]
    for path in private_paths:
        path.chmod(path.stat().st_mode & 0o700)
    for path in private_paths:
        if _is_readable_by_nobody_user(path):
            raise InputError(f"{no_sandbox} any user can read {path}.")
    for module in (os, numpy):  # if unreadable, correct submissions would fail at an import
        if not _is_readable_by_nobody_user(Path(str(module.__file__))):
            raise InputError(f"{no_sandbox} user id {_NOBODY_ID} cannot read {module.__file__}.")


def _is_readable_by_nobody_user(path: Path) -> bool:
    command = ["test", "-r", str(path)]
    return subprocess.call(command, user=_NOBODY_ID, group=_NOBODY_ID, extra_groups=[]) == 0


def _load_submission(root: Path, assignment: Assignment) -> SubmissionFiles:
    # List from `root`: top-level symlinks are followed, and a student's could point to the seed.
    ignored_paths = [path for path in root.iterdir() if path.name != "submission"]
    with TemporaryDirectory() as extraction_directory:
        files = list_files(root, Path(extraction_directory), ignore=ignored_paths)

        def load_file(notebook: File) -> SubmissionFiles:
            helpers = find_own_helpers(notebook, files)
            return Submission(_STUDENT, _STUDENT, notebook=notebook, helpers=helpers).load()

        chosen = choose_exercise_files(files, assignment.file_patterns, assignment.submission_file)
        return load_exercise_files(chosen, load_file)


def _grade_all_parts(submission: SubmissionFiles, suite: Suite, launcher: KernelLauncher) -> Result:
    """Grade the exercises and the whole-notebook run, and extract the written answers."""
    assignment = suite.assignment
    answers = find_answers(read_all_cells(submission), assignment.questions)
    updates: dict[str, object] = {"answers": answers}
    result = grade_submission(_STUDENT, submission, suite, launcher)
    if result.status == "graded" and get_whole_run_points(assignment):
        try:
            summary = summarize_run(run_whole_notebook(submission, assignment, launcher))
            if summary.cause:
                raise UngradableSubmissionError(summary.cause)
            updates["whole_run"] = summary.run
        except UngradableSubmissionError as error:  # the exercises' scores remain certain
            updates |= {
                "status": "attention",
                "score": None,
                "cause": f"The whole notebook couldn't be run. {error}",
            }
    return apply_marks(result.model_copy(update=updates), Marks(), assignment)


def build_results(result: Result, filename: str, visibility: Visibility) -> dict[str, Any]:
    """Convert `result`, for the file `filename`, to Gradescope's results.json.

    `visibility` applies to scores and feedback. All output is declared as plain text, because
    Gradescope's default format would render a student's HTML.
    """
    parts = [*result.exercises, *result.answers, result.whole_run]
    tests: list[dict[str, Any]] = [
        _build_test(section, part) | {"number": str(number), "visibility": visibility}
        for number, (section, part) in enumerate(zip_longest(build_sections(result), parts), 1)
        if section
    ]
    output, score = f"Graded {format_single_line(filename)}.", result.score
    if score is None:
        score = round(sum(test.get("score", 0) for test in tests), 6)
        output = _NOT_GRADED_MESSAGE.format(
            summary=_PARTIAL_SCORES_MESSAGE if result.exercises else _NO_SCORES_MESSAGE,
            cause=replace_unprintable(str(result.cause)),
        )
        # Always visible, so that the student can act before the deadline.
        notice = {"name": "Not graded", "status": "failed", "output": output}
        tests.insert(0, notice | {"visibility": Visibility.VISIBLE})
    return {
        "score": score,
        "output": output,
        **dict.fromkeys(("output_format", "test_output_format", "test_name_format"), "text"),
        "visibility": Visibility.VISIBLE,
        "stdout_visibility": Visibility.HIDDEN,
        "extra_data": {"status": result.status},
        "tests": tests,
    }


def _build_test(
    section: Section, part: ExerciseResult | WrittenAnswer | WholeRun | None
) -> dict[str, Any]:
    test: dict[str, Any] = {
        "name": format_single_line(section.title),
        "output": "\n".join(line.text for line in format_section(section, WIDTH)),
    }
    match part:
        case ExerciseResult(optional=True):
            test["name"] += " (optional)"
            test["status"] = "passed" if part.passed else "failed"
        case ExerciseResult():
            test |= {"score": part.score, "max_score": part.max_score}
            test["extra_data"] = {"name": part.name, "mistake": part.mistake}
        case WholeRun():
            test |= {"score": part.score, "max_score": part.max_score}
    return test


if __name__ == "__main__":
    try:
        run_autograder(Path(sys.argv[1]).resolve())
    except InputError as input_error:
        # Without results.json, Gradescope reports a failed autograder rather than a grade.
        print(f"dpgrade: Nothing was graded. {input_error}")
        sys.exit(2)
