"""Test helpers that create a class on disk and grade it."""

import csv
import subprocess
from contextlib import nullcontext
from dataclasses import replace
from unittest.mock import patch

from typer.testing import CliRunner

from grader.algorithms.suite_building import build_suite
from grader.apps.cli import app
from grader.assignment.loading import find_assignment
from grader.course.cache import compute_submission_digest
from grader.course.directory import read_results
from grader.course.lms.upload import write_upload
from grader.course.run import grade_class
from grader.course.spreadsheets import serialize_sheet
from grader.course.tasks import run_task
from grader.grading.pipeline import grade_submission
from grader.grading.scoring import dump_unweighted_settings
from tests.downloads import simulate_canvas_import, simulate_moodle_import
from tests.marking import get_launcher
from tests.notebooks import build_solution_notebook
from tests.processes import DPGRADE

_SUITES, _RESULTS = {}, {}


class MemoizingExecutor:
    """Runs tasks in this process through a real kernel, and grades equal files only once."""

    def reserve(self, task_count):
        pass

    def run(self, tasks, assignment, seed):
        settings = dump_unweighted_settings(assignment)
        if settings not in _SUITES:
            _SUITES[settings] = build_suite(assignment, 1)
        suite = replace(_SUITES[settings], assignment=assignment)

        def grade_once(student, submission_files, *arguments):
            key = settings, compute_submission_digest(submission_files)
            if key not in _RESULTS:
                _RESULTS[key] = grade_submission(student, submission_files, *arguments)
            return _RESULTS[key]

        with patch("grader.grading.pipeline.grade_submission", grade_once):
            yield from (run_task(task, suite, get_launcher()) for task in tasks)


def use_memoizing_executor():
    return patch("grader.course.run._create_executor", lambda *_: nullcontext(MemoizingExecutor()))


class Lab:
    """An assignment, its submissions and its results, all under `directory`."""

    def __init__(self, directory):
        self.source = directory / "in"
        self.output_directory = directory / "out"
        self.assignment = directory / "assignment.toml"
        self.source.mkdir(exist_ok=True)
        if not self.assignment.exists():
            self.assignment.write_bytes(find_assignment("inf581").read_bytes())

    def add_submission(self, student, content):
        (self.source / f"{student}.ipynb").write_bytes(content)

    def add_submissions(self, count):
        """Add `count` distinct notebooks, every third of which leaves an exercise blank."""
        blank = {"policy_iteration": "def policy_iteration(gamma): raise NotImplementedError"}
        for number in range(count):
            self.add_submission(
                f"s{number:02}",
                build_solution_notebook(
                    after=[f"number = {number}"], **({} if number % 3 else blank)
                ),
            )

    def add_settings(self, text):
        self.assignment.write_text(
            f"{self.assignment.read_text(encoding='utf-8')}\n{text}\n", encoding="utf-8"
        )

    def grade(self, **options):
        """Return the rows by student, and set `self.task_count` to the task count.

        Worker processes are used only if `options` has `jobs` or `scheduler`.
        """
        with nullcontext() if options.keys() & {"jobs", "scheduler"} else use_memoizing_executor():
            grade_class(
                self.source,
                None,
                self.output_directory,
                progress=lambda _, total: setattr(self, "task_count", total),
                **options,
            )
        return self.read_rows()

    def read_rows(self):
        return {row.student: row for row in read_results(self.output_directory).submissions}

    def start(self, *options, program=DPGRADE, **popen):
        command = [*program, "grade", self.source, "--out", self.output_directory, *options]
        return subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8", **popen
        )

    def enter_marks(self, student, **cells):
        with (self.output_directory / "marks.csv").open(encoding="utf-8-sig", newline="") as file:
            header, *rows = csv.reader(file)
        (row,) = (row for row in rows if row[0] == student)
        for column, value in cells.items():
            row[header.index(column if " " in column else column.replace("_", " "))] = value
        (self.output_directory / "marks.csv").write_bytes(serialize_sheet([header, *rows]))

    def read_published_files(self):
        files = (
            path
            for path in self.output_directory.rglob("*")
            if path.is_file() and ".dpgrade" not in path.parts
        )
        return {
            path.relative_to(self.output_directory).as_posix(): path.read_bytes() for path in files
        }

    def count_staged_pages(self):
        """Return the number of pages that a run has staged."""
        return len(list(self.output_directory.glob(".dpgrade/staging/*.html")))

    def read_marks(self):
        with (self.output_directory / "marks.csv").open(encoding="utf-8-sig", newline="") as file:
            return {row["student"]: row for row in csv.DictReader(file)}

    def edit_settings(self, old, new):
        text = self.assignment.read_text(encoding="utf-8")
        assert old in text
        self.assignment.write_text(text.replace(old, new, 1), encoding="utf-8")


class LmsLab(Lab):
    """A Lab with the LMS `gradebook` to export to."""

    def __init__(self, directory, gradebook):
        super().__init__(directory)
        self.gradebook, self.upload = directory / "gradebook.csv", directory / "upload.csv"
        self.gradebook.write_text(gradebook, encoding="utf-8")

    def export(self):
        """Return the grades that the LMS would import, by the student's number."""
        write_upload(self.output_directory, self.gradebook, self.upload)
        content = self.upload.read_bytes()
        if b"Participant" in content:
            return {
                key: grade
                for key, (grade, _) in simulate_moodle_import(content, "en").items()
                if grade is not None
            }
        return {key: grade for (key, _), grade in simulate_canvas_import(content).items()}

    def run_command(self, command, *arguments):
        with use_memoizing_executor():
            result = CliRunner().invoke(
                app,
                [command, str(self.output_directory), *map(str, arguments)],
                catch_exceptions=False,
            )
        assert result.exit_code == 0, result.output
        return result.output
