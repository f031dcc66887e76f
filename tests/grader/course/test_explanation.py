"""`dpgrade explain`, and the stored submissions that it and `dpgrade replace` read."""

import shutil
import sqlite3
from contextlib import closing, nullcontext
from unittest.mock import patch

import pytest
from typer.testing import CliRunner

from grader.apps.cli import app
from grader.course.directory import open_directory
from grader.course.explanation import explain_exercise
from grader.course.marking import replace_submission
from grader.course.state import ClassState
from grader.errors import InputError
from grader.reports.explanation import format_explanation
from grader.results import Location, RepairEdit
from tests.grader.course.helpers import Lab, use_memoizing_executor
from tests.marking import get_launcher, get_suite
from tests.notebooks import NO_ABS, build_solution_notebook

CORRECT, INCORRECT = build_solution_notebook(), build_solution_notebook(**NO_ABS)


@pytest.fixture
def lab(tmp_path):
    lab = Lab(tmp_path)
    for student, content in {"ada": INCORRECT, "bob": CORRECT, "cy": CORRECT, "di": b"{"}.items():
        lab.add_submission(student, content)
    lab.grade(seed=1)
    with (
        patch("grader.course.explanation.KernelLauncher", lambda _: nullcontext(get_launcher())),
        patch("grader.course.explanation.build_suite", lambda _, seed: get_suite(seed=seed)),
    ):
        yield lab


def list_stored_files(lab):
    with closing(sqlite3.connect(lab.output_directory / ".dpgrade/store.sqlite3")) as connection:
        rows = connection.execute("SELECT content FROM cache WHERE key LIKE '%.file'")
        return sorted(content for (content,) in rows)


def test_explain_deleted_download_shows_hidden_case_and_changes_nothing(lab):
    shutil.rmtree(lab.source)
    published = lab.read_published_files()
    arguments = ["explain", str(lab.output_directory), "ADA", "value_iteration"]
    output = CliRunner().invoke(app, arguments, catch_exceptions=False).output
    for text in ("no-absolute-value", "if (new - old).max()", "The first hidden case that fails"):
        assert text in output
    for caption in ("Transitions:", "Inputs:", "Expected output:", "Actual output:"):
        assert caption in output
    assert "has changed" not in output and "does not pass the same" not in output
    assert lab.read_published_files() == published


def test_explanation_control_characters_and_repair_are_printed_as_text(lab):
    explanation = explain_exercise(lab.output_directory, "ada", "value_iteration")
    assert explanation.cases[0].expected != explanation.cases[0].actual
    text = "\x1b[2J\rScore: 10\nScore: 10"
    location = Location(file=text, cell=1, line=1, source=text)
    edit = RepairEdit(location=location, description=text, before=text, after="abs(change)")
    exercise = explanation.exercise.model_copy(update={"repair": (edit,), "locations": (location,)})
    output = format_explanation(
        explanation.model_copy(update={"exercise": exercise, "filename": text})
    )
    assert "+ abs(change)" in output
    assert "\x1b" not in output and "\r" not in output and "\nScore" not in output


def test_explain_passed_exercise_says_so(lab):
    explanation = explain_exercise(lab.output_directory, "bob", "value_iteration")
    assert "passed every case" in format_explanation(explanation)


def test_explain_invalid_request_raises_input_error(lab):
    for student, exercise, message in [
        ("eve", "value_iteration", '"eve" matches 0 students'),
        ("ada", "iteration", 'no exercise "iteration". Give one of: value_iteration, '),
        ("di", "value_iteration", "of di was not graded automatically. di.ipynb"),
    ]:
        with pytest.raises(InputError, match=message):
            explain_exercise(lab.output_directory, student, exercise)
    with open_directory(lab.output_directory) as directory:
        state = ClassState.load(directory.store)
        students = tuple(s.model_copy(update={"downloaded_files": ""}) for s in state.students)
        state.model_copy(update={"students": students}).save(directory.store)
    with pytest.raises(InputError, match=r"older dpgrade\. Run `dpgrade grade`"):
        explain_exercise(lab.output_directory, "ada", "value_iteration")
    shutil.rmtree(lab.output_directory / ".dpgrade")
    with pytest.raises(InputError, match="has no store yet"):
        explain_exercise(lab.output_directory, "ada", "value_iteration")


def test_store_equal_files_are_kept_once_and_pruned_when_unused(lab):
    assert list_stored_files(lab) == sorted([INCORRECT, CORRECT, b"{"])
    lab.add_submission("ada", CORRECT)
    lab.grade(seed=1)
    assert list_stored_files(lab) == sorted([CORRECT, b"{"])


def test_replace_and_undo_deleted_download_use_stored_files(lab, tmp_path):
    before = lab.read_rows()
    shutil.rmtree(lab.source)
    (tmp_path / "fixed.ipynb").write_bytes(CORRECT)
    with use_memoizing_executor():
        replace_submission(lab.output_directory, "ada", tmp_path / "fixed.ipynb")
        assert lab.read_rows()["ada"].score == 10
        explanation = explain_exercise(lab.output_directory, "ada", "value_iteration")
        assert explanation.filename == "fixed.ipynb"
        replace_submission(lab.output_directory, "ada", None)
    assert lab.read_rows() == before
