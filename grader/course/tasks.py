"""Per-student tasks for workers. A task is self-contained and returns cache entries."""

from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from grader.assignment.schema import Assignment
from grader.course.cache import (
    CachedAnswers,
    CachedRun,
    CacheEntries,
    CacheKeys,
    serialize_grade,
    serialize_record,
)
from grader.course.marks import Marks
from grader.course.rows import Student
from grader.errors import UngradableSubmissionError
from grader.reports.pages import (
    collect_descriptions,
    render_executed_page,
    render_notebook_page,
    render_student_page,
)
from grader.results import WholeRun
from grader.submissions.reading import read_all_cells
from grader.submissions.submission import SubmissionFiles
from grader.submissions.written_answers import find_answers

# The parent process creates tasks and never runs them, so it avoids these slow imports.
if TYPE_CHECKING:
    from grader.sandbox.clients import NotebookRun
    from grader.sandbox.launcher import KernelLauncher
    from grader.suite import Suite

WORKER_DIED_CAUSE = (
    "The process that was grading it died each time. "
    "Check the machine's memory, and run the same command again."
)
_MISSING_LIBRARY_HINT = (
    "Install the library where dpgrade runs, or put the missing file beside the notebook."
)


def encode_page(page: str) -> bytes:
    """Return the file content for the HTML `page`."""
    return page.encode("utf-8", errors="replace")


def read_submission(
    student: str, files: SubmissionFiles, keys: CacheKeys, assignment: Assignment
) -> CacheEntries:
    """Return the written answers and the notebook page for `files`, which need no kernel.

    Raises UngradableSubmissionError if `files` is unreadable.
    """
    cells = read_all_cells(files)
    answers = CachedAnswers(answers=find_answers(cells, assignment.questions))
    return {
        keys.notebook_page: encode_page(render_notebook_page(student, cells)),
        keys.answers: serialize_record(answers),
    }


def summarize_run(run: "NotebookRun") -> CachedRun:
    """Return the outcome of the whole-notebook `run`."""
    error = run.error and f"Cell {run.error.cell}: {run.error.message}"
    lacks_library = run.error and run.error.message.startswith("ModuleNotFoundError")
    cause = f"{error}. {_MISSING_LIBRARY_HINT}" if lacks_library else None
    return CachedRun(run=WholeRun(error=error), cause=cause)


@dataclass(frozen=True)
class GradeTask:
    """Grades the exercises of `files`, and renders its pages."""

    student: Student
    keys: CacheKeys
    files: SubmissionFiles
    marks: Marks
    page_digest: str

    def run(self, suite: "Suite", launcher: "KernelLauncher") -> CacheEntries:
        """Grade against `suite` in a kernel from `launcher`, and return the cache entries."""
        from grader.grading.pipeline import grade_submission

        assignment, student = suite.assignment, self.student
        try:
            entries = read_submission(student.key, self.files, self.keys, assignment)
        except UngradableSubmissionError as error:
            return self.build_failure(str(error), retry=False)
        result = grade_submission(student.key, self.files, suite, launcher)
        entries |= serialize_grade(self.keys, result, retry=result.status == "attention")
        # Rendering here uses every core. If the final row differs, the parent renders it again.
        row = student.build_row(entries.get, self.marks, assignment)
        key = student.build_report_key(row, assignment, self.page_digest)
        with suppress(Exception):  # the grade stands; the parent tries again, and tells staff
            row = student.build_row(entries.get, self.marks, assignment, with_feedback=True)
            entries[key] = encode_page(
                render_student_page(row, assignment.title, collect_descriptions(assignment))
            )
        return entries

    def build_failure(self, cause: str, retry: bool = True) -> CacheEntries:
        """Return the entries for an `attention` row with `cause`."""
        result = self.student.ungraded.model_copy(update={"status": "attention", "cause": cause})
        return serialize_grade(self.keys, result, retry)


@dataclass(frozen=True)
class WholeRunTask:
    """Runs every cell of `files`, and renders the executed notebook."""

    student: Student
    keys: CacheKeys
    files: SubmissionFiles

    def run(self, suite: "Suite", launcher: "KernelLauncher") -> CacheEntries:
        """Run the notebook with the limits of `suite` in a kernel from `launcher`."""
        from grader.grading.whole_notebook import run_whole_notebook

        run = run_whole_notebook(self.files, suite.assignment, launcher)
        return {
            self.keys.executed_page: encode_page(
                render_executed_page(self.student.key, run.notebook)
            ),
            self.keys.executed_notebook: run.notebook,
            self.keys.whole_run: serialize_record(summarize_run(run)),
        }

    def build_failure(self, cause: str) -> CacheEntries:
        """Return the entries for a notebook that could not be started because of `cause`."""
        return {self.keys.whole_run: serialize_record(CachedRun(run=None, cause=cause))}


Task = GradeTask | WholeRunTask


def run_task(task: Task, suite: "Suite", launcher: "KernelLauncher") -> CacheEntries:
    """Run `task`. Never raises, so that a failure on one submission affects no other."""
    try:
        return task.run(suite, launcher)
    except UngradableSubmissionError as error:
        return task.build_failure(str(error))
    except Exception as error:
        return task.build_failure(f"dpgrade failed on this submission: {error!a:.300}")
