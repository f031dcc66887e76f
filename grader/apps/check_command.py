"""The implementation of `dpgrade check`: one check, its reports, and `--watch`."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console

from grader.algorithms.loading import load_assignment_for_submissions
from grader.apps.checker import Checker
from grader.assignment.loading import find_assignment
from grader.assignment.schema import Assignment
from grader.errors import InputError, UngradableSubmissionError
from grader.reports import github
from grader.reports.notation import replace_unprintable
from grader.reports.outcomes import describe_unchecked_points, get_exit_code, render_junit_xml
from grader.reports.terminal import print_result
from grader.results import Result
from grader.submissions.exercise_files import load_local_submission
from grader.submissions.helper_files import inspect_file, load_submission_files

_POLL_INTERVAL_SECONDS = 0.03


@dataclass(frozen=True)
class CheckCommand:
    """The arguments of `dpgrade check`. An empty `exercise_names` selects every exercise."""

    checker: Checker
    notebook: Path
    assignment: str | None
    exercise_names: Sequence[str]
    html_path: Path | None
    junit_path: Path | None

    def run(self) -> int:
        """Check the notebook, write every report and return the exit code.

        A failure to grade is written to every report too, so that none is left stale.
        """
        assignment = None
        try:
            if not self.notebook.is_dir():
                # A missing file is reported before a missing assignment.
                inspect_file(self.notebook)
            assignment = load_assignment_for_submissions(
                self.assignment, _get_directory(self.notebook)
            )
            submission = load_local_submission(
                self.notebook, assignment.file_patterns, assignment.submission_file
            )
            result = self.checker.check_submission(submission, assignment, self.exercise_names)
        except (InputError, UngradableSubmissionError) as error:
            result = Result(
                student=self.notebook.stem,
                status="attention",
                score=None,
                max_score=0,
                cause=str(error),
            )
        if github.is_github_actions():
            with github.suspend_commands():
                # Text on stderr could reach the log after workflow commands have resumed.
                self._print_result(result, assignment, errors_to_stderr=False)
            github.publish_annotations(result, self.notebook)
        else:
            self._print_result(result, assignment, errors_to_stderr=True)
        if self.junit_path:
            _write_report(self.junit_path, render_junit_xml(result, self.notebook.as_posix()))
        if self.html_path:
            from grader.reports.pages import collect_descriptions, render_student_page  # slow

            title = assignment.title if assignment else "Self-check"
            descriptions = collect_descriptions(assignment) if assignment else None
            page = render_student_page(result, title, descriptions)
            _write_report(self.html_path, page.encode())
        return get_exit_code(result)

    def watch_files(self) -> None:
        """Check now, and again whenever the notebook, a helper file or the assignment changes."""
        console = _create_console()
        for _ in _poll_changes(self.notebook, self.assignment):
            console.clear()
            self.run()
            console.print(
                f"Checked at {time.strftime('%H:%M:%S')}. Save to check again; Ctrl-C stops.\n",
                style="dim",
            )

    def _print_result(
        self, result: Result, assignment: Assignment | None, *, errors_to_stderr: bool
    ) -> None:
        if result.cause and not result.exercises:
            message = replace_unprintable(f"dpgrade: {result.cause}")
            _create_console(stderr=errors_to_stderr).print(message)
            return
        console = _create_console()
        print_result(result, console)
        if (
            assignment
            and not self.exercise_names
            and (reminder := describe_unchecked_points(assignment))
        ):
            console.print(reminder)


def _get_directory(path: Path) -> Path:
    return path if path.is_dir() else path.parent


def _create_console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def _write_report(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def _poll_changes(notebook: Path, assignment: str | None) -> Iterator[None]:
    """Yield immediately, and then after each change to a watched file.

    This polls because network drives, WSL and mounted directories often send no file events.
    """
    while True:
        files = _list_watched_files(notebook, assignment)
        checked = previous = _read_file_stats(files, notebook.parent)
        yield
        # A save is not atomic, and some editors delete the file first: wait for two equal polls.
        while (
            current := _read_file_stats(files, notebook.parent)
        ) == checked or current != previous:
            previous = current
            time.sleep(_POLL_INTERVAL_SECONDS)


def _list_watched_files(notebook: Path, assignment: str | None) -> list[Path]:
    directory = _get_directory(notebook)
    files = [notebook, *directory.glob("*.ipynb")]  # an exercise may be in another notebook
    if notebook.is_dir():
        files += [*notebook.rglob("*.ipynb"), *notebook.rglob("*.py")]
    with suppress(InputError, UngradableSubmissionError, OSError):  # the check reports these
        files.append(find_assignment(assignment, directory))
        submission = load_submission_files(notebook)
        root = notebook.absolute().parents[len(Path(submission.working_directory).parts)]
        files += [root / name for name in submission.helpers]
    return files


def _read_file_stats(files: Iterable[Path], directory: Path) -> dict[Path, tuple[int, int]]:
    """Return the modification time and size of `files` and of the modules in `directory`."""
    stats = {}
    for path in (*files, *directory.glob("*.py")):  # a missing module may be created later
        with suppress(OSError):
            stat = path.stat()
            stats[path] = stat.st_mtime_ns, stat.st_size
    return stats
