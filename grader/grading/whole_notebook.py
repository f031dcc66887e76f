"""Runs a notebook from top to bottom, as its author would."""

from typing import TYPE_CHECKING

from grader.assignment.schema import Assignment
from grader.grading.session import collect_files
from grader.sandbox.launcher import KernelLauncher
from grader.submissions.reading import read_cells
from grader.submissions.submission import SubmissionFiles

if TYPE_CHECKING:
    from grader.sandbox.clients import NotebookRun


def run_whole_notebook(
    submission: SubmissionFiles, assignment: Assignment, launcher: KernelLauncher
) -> "NotebookRun":
    """Run every cell of `submission` in a kernel of `launcher`, under `assignment`'s limits."""
    arguments = (assignment.handout_modules, submission.working_directory)
    shims = "__import__('grader.sandbox.harness.shims').sandbox.harness.shims"
    course_arguments = (assignment.fallback_modules, assignment.allow_python2)
    # One expression, because the first call hides dpgrade's packages from later imports.
    prelude = (
        f"(lambda shims: shims.install_for_whole_notebook{arguments!r} "
        f"or shims.install_course_shims{course_arguments!r})({shims})"
    )
    return launcher.run_notebook(
        read_cells(submission), collect_files(submission, assignment), assignment.limits, prelude
    )
