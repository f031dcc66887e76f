"""Collects a course repository's notebooks as pytest tests, one for each exercise.

The process is shared with the course's tests, which may have their own `grader` or `reference`.
Every method that pytest calls and that may import lazily therefore runs in `use_own_packages`.
"""

import glob
from contextlib import ExitStack, closing
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from dpgrade_bootstrap import use_own_packages
from grader.algorithms.loading import load_assignment
from grader.apps.checker import Checker
from grader.assignment.loading import list_built_in_names
from grader.assignment.pytest_files import drop_unavailable_tests
from grader.assignment.schema import Assignment
from grader.errors import InputError, UngradableSubmissionError
from grader.reports import github
from grader.reports.notation import replace_unprintable
from grader.reports.outcomes import classify_outcome
from grader.reports.terminal import format_exercise, format_summary
from grader.results import Result
from grader.submissions.exercise_files import load_local_submission
from grader.submissions.file_selection import choose_notebook
from grader.submissions.helper_files import inspect_file
from grader.submissions.submission import SubmissionFiles


class CoursePlugin:
    """Collects the notebooks that match `patterns`.

    `assignment` is a built-in name, a path relative to the configuration file, or "" for the
    `assignment.toml` near each notebook.
    """

    def __init__(self, config: pytest.Config, patterns: list[str], assignment: str) -> None:
        self._config = config
        self._root = config.inipath.parent if config.inipath else config.rootpath
        self._assignment = assignment
        self._resources = ExitStack()
        self._notebooks = {path for pattern in patterns for path in self._find_notebooks(pattern)}
        self._explicit_notebooks = {self._root / pattern for pattern in patterns}
        if config.args_source is pytest.Config.ArgsSource.TESTPATHS:
            test_paths = [Path(argument).absolute() for argument in config.args]
            config.args += [
                str(path)
                for path in sorted(self._notebooks)
                if not any(map(path.is_relative_to, test_paths))
            ]

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        is_xdist_worker = hasattr(self._config, "workerinput")  # a worker writes no log
        if github.is_github_actions() and not is_xdist_worker:
            self._resources.enter_context(github.suspend_commands())

    @use_own_packages()
    def pytest_unconfigure(self) -> None:
        self._resources.close()

    def pytest_collect_file(
        self, file_path: Path, parent: pytest.Collector
    ) -> pytest.Collector | None:
        if file_path not in self._notebooks:
            return None
        return NotebookFile.from_parent(parent, path=file_path, plugin=self)

    @cached_property
    def checker(self) -> Checker:
        """The checker that all notebooks share, started on first use."""
        return self._resources.enter_context(closing(Checker()))

    def load_assignment_for(self, notebook: Path) -> Assignment:
        """Load the configured assignment, or else the one near `notebook`."""
        is_file = self._assignment and self._assignment.lower() not in list_built_in_names()
        name_or_file = str(self._root / self._assignment) if is_file else self._assignment
        return load_assignment(name_or_file or None, notebook.parent)

    def is_submission(self, notebook: Path, assignment: Assignment) -> bool:
        """Return whether to test `notebook`. Raise UngradableSubmissionError if it is ambiguous.

        Among a directory's glob matches, `assignment.submission_file` selects one.
        """
        if not assignment.submission_file or notebook in self._explicit_notebooks:
            return True
        files = [
            inspect_file(path) for path in sorted(self._notebooks) if path.parent == notebook.parent
        ]
        function_names = assignment.defined_names
        selected = choose_notebook(files, function_names, assignment.submission_file)
        return selected.location == notebook.absolute()

    def _find_notebooks(self, pattern: str) -> list[Path]:
        # Unlike Path.glob, glob.glob skips hidden directories such as .ipynb_checkpoints.
        names = glob.glob(pattern, root_dir=self._root, recursive=True)  # noqa: PTH207
        if notebooks := [self._root / name for name in names if name.lower().endswith(".ipynb")]:
            return notebooks
        raise pytest.UsageError(f"dpgrade_notebooks: no notebook in {self._root} matches {pattern}")


class NotebookFile(pytest.File):
    """A notebook that `plugin` has collected."""

    def __init__(self, *, plugin: CoursePlugin, **options: Any) -> None:
        super().__init__(**options)
        self._plugin = plugin

    @use_own_packages()
    def collect(self) -> list[pytest.Item]:
        """Return one test for each exercise."""
        try:
            self._assignment = self._plugin.load_assignment_for(self.path)
            is_submission = self._plugin.is_submission(self.path, self._assignment)
            has_several_files = any(self._assignment.file_patterns.values())
            other_files = self._load_submission().by_exercise if has_several_files else {}
        except (InputError, UngradableSubmissionError) as error:
            raise self.CollectError(replace_unprintable(str(error))) from None
        if not is_submission:
            pytest.skip(
                f"submission_file selects another file than {replace_unprintable(self.path.name)}"
            )
        return [
            ExerciseTest.from_parent(self, name=exercise.name)
            for exercise in drop_unavailable_tests(self._assignment).all_exercises
            if not other_files.get(exercise.name)  # the other file has that test
        ]

    @cached_property
    def result(self) -> Result:
        """The result of grading the notebook once, on all its selected exercises."""
        selected_names = [item.name for item in self.session.items if item.parent is self]
        return self._plugin.checker.check_submission(
            self._load_submission(), self._assignment, selected_names
        )

    def _load_submission(self) -> SubmissionFiles:
        assignment = self._assignment
        return load_local_submission(
            self.path, assignment.file_patterns, assignment.submission_file
        )


class ExerciseTest(pytest.Item):
    """One exercise of one notebook."""

    parent: NotebookFile

    @use_own_packages()
    def setup(self) -> None:
        """Grade the notebook. An exercise without a certain score is an error, not a failure."""
        try:
            result = self.parent.result
            is_scored = any(exercise.name == self.name for exercise in result.exercises)
            cause = None if is_scored else result.cause
        except (InputError, UngradableSubmissionError) as error:
            cause = str(error)
        if cause:
            pytest.fail(replace_unprintable(cause), pytrace=False)

    @use_own_packages()
    def runtest(self) -> None:
        """Report the exercise's score and outcome."""
        exercise = next(
            exercise for exercise in self.parent.result.exercises if exercise.name == self.name
        )
        self.user_properties += [("score", exercise.score), ("max_score", exercise.max_score)]
        outcome = classify_outcome(exercise)
        if outcome == "excused":
            pytest.xfail(format_summary(exercise))
        if outcome == "failed":
            details = format_exercise(exercise).partition("\n")[2]
            pytest.fail(f"{format_summary(exercise)}\n{details}", pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"{self.path.name}: {self.name}"
