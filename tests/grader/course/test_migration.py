"""results-4c7020b.zip holds a class, with the results and the upload that commit 4c7020b wrote."""

import shutil
from pathlib import Path

import pytest

from grader.course.directory import read_results
from grader.errors import InputError
from tests.downloads import simulate_moodle_import
from tests.grader.course.helpers import LmsLab
from tests.notebooks import append_markdown, build_solution_notebook

STABLE_FIELDS = {
    "student",
    "name",
    "status",
    "score",
    "max_score",
    "complete",
    "submitted_at",
    "adjustments",
}


@pytest.fixture
def lab(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("results-4c7020b.zip"), tmp_path)
    return LmsLab(tmp_path, (tmp_path / "gradebook.csv").read_text(encoding="utf-8"))


@pytest.fixture
def expected(lab):
    imported = simulate_moodle_import(
        lab.upload.with_name("expected-upload.csv").read_bytes(), "en"
    )
    grades = {key: grade for key, (grade, _) in imported.items() if grade is not None}
    assert grades == {"1": 9.6, "2": 10, "3": 5, "4": 0}
    return grades


def dump_rows(lab):
    return [
        row.model_dump(include=STABLE_FIELDS)
        for row in read_results(lab.output_directory).submissions
    ]


def test_export_before_regrade_equals_released_export(lab, expected):
    before = lab.read_published_files()
    assert lab.export() == expected
    assert lab.read_published_files() == before


@pytest.mark.parametrize("has_roster", [True, False])
def test_grade_keeps_scores_marks_comments_and_seed(lab, expected, has_roster):
    rows, marks = dump_rows(lab), lab.read_marks()
    seed = (lab.output_directory / ".dpgrade/seed").read_bytes()
    lab.grade(roster=lab.gradebook if has_roster else None)
    (lab.output_directory / "marks.csv").unlink()
    lab.grade()
    assert (dump_rows(lab), lab.export()) == (rows, expected)
    assert (lab.output_directory / ".dpgrade/seed").read_bytes() == seed
    assert not (lab.output_directory / ".dpgrade/saved").exists()
    assert (
        marks["Ada Okafor_1"]["note"] == lab.read_marks()["Ada Okafor_1"]["note"] == "checked twice"
    )


def test_grade_changes_since_release_hold_affected_rows(lab):
    lab.add_submission("Dee Roy_4_assignsubmission_file_dp", build_solution_notebook())
    lab.add_submission("Cy Rao_3_assignsubmission_file_dp", build_solution_notebook())
    lab.add_submission(
        "Ada Okafor_1_assignsubmission_file_dp",
        append_markdown(build_solution_notebook(), "## Why does it converge?", "Luck."),
    )
    lab.grade(roster=lab.gradebook)
    assert lab.export() == {"2": 10}


def test_marks_command_older_released_copy_conflicts(lab):
    released = (lab.output_directory / "marks.csv").read_bytes()
    lab.grade()
    (lab.output_directory / "marks.csv").write_bytes(released)
    lab.enter_marks("Cy Rao_3", override_total="3")
    lab.run_command("marks")
    assert lab.export().keys() == {"1", "2", "4"}


def test_grade_other_class_is_refused(lab):
    shutil.rmtree(lab.source)
    lab.source.mkdir()
    lab.add_submission("eve", build_solution_notebook())
    with pytest.raises(InputError, match="another class"):
        lab.grade()
