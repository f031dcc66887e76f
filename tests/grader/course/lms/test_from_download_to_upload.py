"""The instructor's two commands, through real kernels."""

import zipfile
from contextlib import chdir
from unittest.mock import ANY

import pytest
from typer.testing import CliRunner

from grader.apps.cli import app
from grader.course.directory import read_results
from tests.downloads import (
    CANVAS_GRADEBOOK,
    GITHUB_ROSTER,
    MOODLE_ENGLISH,
    MOODLE_GERMAN,
    SAKAI_GRADES,
    build_downloads,
    build_zip,
    simulate_canvas_import,
    simulate_moodle_import,
    write_files,
)
from tests.grader.course.helpers import use_memoizing_executor
from tests.notebooks import NO_ABS, build_solution_notebook

DOWNLOADS = build_downloads(
    ada=build_solution_notebook(),
    jorg=build_solution_notebook(**NO_ABS),
    draft=build_solution_notebook(greedy_policy=("argmax", "argmin")),
)
WITH_UPLOAD = ("canvas", "moodle-flat", "moodle-folders")


def run_command(directory, command):
    with chdir(directory), use_memoizing_executor():
        result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def grade_download(directory, kind, gradebook=None):
    """Check the two students' grades and ids, and return the students who are missing."""
    layout, files, students = DOWNLOADS[kind]
    write_files(
        directory, {"download.zip": build_zip(files), "gradebook.csv": (gradebook or "").encode()}
    )
    roster = "--roster gradebook.csv" if gradebook else ""
    assert layout in run_command(
        directory, f"grade download.zip --assignment inf581 --out results --jobs 1 {roster}"
    )
    results = {result.student: result for result in read_results(directory / "results").submissions}
    for (student, ids), score in zip(students, (10, 8.8), strict=True):
        result = results.pop(student)
        assert result.score == pytest.approx(score)
        assert ids.items() <= result.ids.items()
    assert all(result.status == "missing" for result in results.values())
    return list(results)


@pytest.mark.parametrize("kind", [kind for kind in DOWNLOADS if kind not in WITH_UPLOAD])
def test_grade_each_layout_gives_expected_ids(tmp_path, kind):
    roster = {"sakai": SAKAI_GRADES, "repositories": GITHUB_ROSTER}.get(kind)
    assert grade_download(tmp_path, kind, roster) == (["bli"] if roster else [])


def test_export_canvas_download_uploads_grades(tmp_path):
    assert grade_download(tmp_path, "canvas", CANVAS_GRADEBOOK) == ["okaforada_4109"]
    printed = run_command(
        tmp_path, "export results --gradebook gradebook.csv --out upload.csv --column 5531"
    )
    assert simulate_canvas_import((tmp_path / "upload.csv").read_bytes()) == {
        ("4107", "5531"): 25,
        ("4108", "5531"): 22,
    }
    assert "okaforada_4109: no submission" in printed


@pytest.mark.parametrize(("kind", "language"), [("moodle-flat", "en"), ("moodle-folders", "de")])
def test_export_moodle_download_uploads_grades_and_reports(tmp_path, kind, language):
    assert grade_download(
        tmp_path, kind, {"en": MOODLE_ENGLISH, "de": MOODLE_GERMAN}[language]
    ) == ["Ada Okafor_914"]
    run_command(
        tmp_path,
        "export results --gradebook gradebook.csv --out upload.csv --feedback-zip feedback.zip",
    )
    imported = simulate_moodle_import((tmp_path / "upload.csv").read_bytes(), language)
    assert imported == {"912": (25, ANY), "913": (22, ANY), "914": (20, "- Oral exam, well done")}
    with zipfile.ZipFile(tmp_path / "feedback.zip") as archive:
        reports = {name.split("_")[1]: archive.read(name).decode() for name in archive.namelist()}
    assert {number: "Jörg Müller" in report for number, report in reports.items()} == {
        "912": False,
        "913": True,
    }
