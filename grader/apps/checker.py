"""Grading with the public seed, for `dpgrade check`, the notebook `check` and the pytest plugin.

Imports are lazy, so that the kernel server starts while the remaining modules load.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from grader.errors import InputError, UngradableSubmissionError
from grader.sandbox.backends import SandboxPolicy, select_backend
from grader.sandbox.launcher import KernelLauncher

if TYPE_CHECKING:
    from grader.assignment.schema import Assignment
    from grader.results import Result
    from grader.submissions.submission import SubmissionFiles
    from grader.suite import Suite


class Checker:
    """Grades submissions, and reuses the kernel server and the suites between checks."""

    def __init__(self) -> None:
        # Use the sandbox if it is available, so that what a class run denies fails here too.
        self._launcher = KernelLauncher(select_backend(SandboxPolicy.IF_AVAILABLE))
        self._suites: dict[str, Suite] = {}

    def close(self) -> None:
        """Stop the kernel server."""
        self._launcher.close()

    def check_submission(
        self, submission: SubmissionFiles, assignment: Assignment, only: Sequence[str] = ()
    ) -> Result:
        """Grade `submission` on the exercises of `assignment` named in `only`, or on all."""
        from grader.assignment.pytest_files import drop_unavailable_tests
        from grader.grading.pipeline import grade_submission

        declared_names = [exercise.name for exercise in assignment.all_exercises]
        assignment = drop_unavailable_tests(assignment)
        names = [exercise.name for exercise in assignment.all_exercises]
        dropped = [name for name in declared_names if name not in names]
        if unavailable := [name for name in (only if names else dropped) if name in dropped]:
            raise InputError(f"`{unavailable[0]}` has no public tests, so only staff can grade it.")
        if unknown := [name for name in only if name not in names]:
            raise InputError(
                f"`{unknown[0]}` is not an exercise. The exercises are {', '.join(names)}."
            )
        return grade_submission(
            Path(submission.filename).stem,
            submission,
            self._get_suite(assignment),
            self._launcher,
            only=[name for name in names if name in only],
        )

    def _get_suite(self, assignment: Assignment) -> Suite:
        from grader.algorithms.suite_building import PUBLIC_SEED, build_suite

        suite = self._suites.get(assignment.title)
        if suite is None or suite.assignment != assignment:
            try:
                suite = self._suites[assignment.title] = build_suite(assignment, PUBLIC_SEED)
            except InputError:
                raise
            except Exception as error:  # a crash would exit with 1, which means lost points
                raise UngradableSubmissionError(
                    f"dpgrade failed on this assignment: {error!r:.300}"
                ) from error
        return suite
