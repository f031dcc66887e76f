"""Marks, lateness and remembered settings, each from the download to the upload."""

import csv
import io
import shutil
import sqlite3
from contextlib import closing

import pytest

from grader.assignment.loading import find_assignment
from grader.course.directory import open_directory, read_results
from grader.errors import InputError
from tests.downloads import build_zip
from tests.grader.course.helpers import LmsLab
from tests.notebooks import NO_ABS, append_markdown, build_solution_notebook

CORRECT, INCORRECT = (
    build_solution_notebook(),
    build_solution_notebook(**NO_ABS),
)  # 10 and 8.8 points
ADA, BO, CY = "okaforada_1", "lindbo_2", "raocy_3"
GRADEBOOK = """Student,ID,SIS Login ID,Section,Lab (7)
    Points Possible,,,,10
"Okafor, Ada",1,ada,A,
"Lind, Bo",2,bo,A,
"Rao, Cy",3,cy,A,
"""
DEADLINE = '[deadline]\ndue = 2026-10-05T23:59:00\ntimezone = "Europe/Paris"\npenalty_per_day = 0.1'
QUESTION = '[[questions]]\nname = "why"\ntitle = "Why"\nmarker = "Why does it converge"\npoints = 2'
WORKSHEET = """Identifier,Full name,Status,Grade,Maximum grade,\
Last modified (submission),Last modified (grade)
Participant 1,Ada Okafor,Submitted for grading,,100,"Monday, 5 October 2026, 10:00 AM",-
Participant 2,Bo Lind,Submitted for grading{status},,100,"Friday, 9 October 2026, 10:00 AM",-
"""


@pytest.fixture
def canvas(tmp_path):
    lab = LmsLab(tmp_path, GRADEBOOK)
    lab.add_submission(f"{ADA}_11_dp", CORRECT)
    lab.add_submission(f"{BO}_12_dp", INCORRECT)
    lab.grade(roster=lab.gradebook)
    return lab


@pytest.fixture
def moodle(tmp_path):
    lab = LmsLab(tmp_path, WORKSHEET.format(status=" - 3 days 10 hours late"))
    lab.add_settings(DEADLINE)
    for name in ("Ada Okafor_1", "Bo Lind_2"):
        lab.add_submission(f"{name}_assignsubmission_file_dp", CORRECT)
    return lab


def test_grade_older_and_second_copies_merge_and_show_conflict(canvas):
    marks = canvas.output_directory / "marks.csv"
    original = marks.read_bytes()
    canvas.enter_marks(ADA, override_total="9")
    canvas.enter_marks(BO, override_total="7")
    canvas.grade()
    marks.write_bytes(original)
    canvas.grade()
    assert canvas.export() == {"1": 9, "2": 7}
    assert f'"override total" of {ADA}' in read_results(canvas.output_directory).warnings[0]

    marks.write_bytes(original)
    canvas.enter_marks(BO, override_total="8")
    canvas.enter_marks(CY, override_total="0")
    canvas.grade()
    assert canvas.export() == {"1": 9, "3": 0}
    assert canvas.read_marks()[BO]["override total"] == "CONFLICT: 7 | 8"
    canvas.enter_marks(BO, override_total="8")
    canvas.grade()
    assert canvas.export() == {"1": 9, "2": 8, "3": 0}


@pytest.mark.parametrize("is_applied_first", [True, False])
@pytest.mark.parametrize(
    ("edit", "expected"), [({"confirm": "yes"}, 0), ({"override_total": ""}, 10)]
)
def test_grade_late_notebook_under_override_is_held_until_settled(
    canvas, is_applied_first, edit, expected
):
    canvas.enter_marks(CY, override_total="0")
    if is_applied_first:
        canvas.grade()
    canvas.add_submission("cy", CORRECT)
    for _ in range(2):
        assert not canvas.grade()["cy"].complete
    assert "3" not in canvas.export()
    assert canvas.read_marks()[CY]["confirm"] == "needed: override total"
    canvas.enter_marks(CY, **edit)
    canvas.grade()
    assert canvas.export()["3"] == expected


@pytest.mark.parametrize(
    ("points", "edit", "expected"), [(13, "13", 10), (1, "1", 10), (13, None, 5)]
)
def test_grade_reweighted_override_is_held_and_reruns_nothing(canvas, points, edit, expected):
    canvas.enter_marks(BO, **{"override value_iteration": "3"})
    canvas.grade()
    canvas.edit_settings("points = 3", f"points = {points}")
    for _ in range(2):
        assert (canvas.grade()[ADA].score, canvas.task_count) == (7 + points, 0)
    assert canvas.export() == {"1": 10}
    canvas.enter_marks(BO, **{"override value_iteration": edit} if edit else {"confirm": "yes"})
    canvas.grade()
    assert canvas.export() == {"1": 10, "2": expected}


def test_grade_confirmation_for_outdated_row_settles_nothing(canvas):
    canvas.enter_marks(BO, override_total="9")
    canvas.grade()
    canvas.add_submission(f"{BO}_12_dp", CORRECT)
    canvas.grade()
    canvas.enter_marks(BO, confirm="yes")
    canvas.add_submission(f"{BO}_12_dp", append_markdown(CORRECT, "A third version."))
    assert not canvas.grade()[BO].complete


def test_grade_mark_is_stale_only_if_its_answer_changes(canvas):
    canvas.add_settings(QUESTION)
    for notebook, answer, is_complete in (
        (CORRECT, "Banach.", None),
        (INCORRECT, "Banach.", True),
        (CORRECT, "No.", False),
    ):
        canvas.add_submission(
            f"{ADA}_11_dp", append_markdown(notebook, "## Why does it converge?", answer)
        )
        row = canvas.grade()[ADA]
        if is_complete is None:
            canvas.enter_marks(ADA, mark_why="2")
        else:
            assert row.complete == is_complete


def test_grade_without_roster_uses_stored_roster(moodle):
    moodle.grade(roster=moodle.gradebook)
    moodle.grade()
    assert moodle.export() == {"1": 100, "2": 60}
    assert not moodle.grade(forget_roster=True)["Bo Lind_2"].complete


def test_grade_resubmission_is_not_timed_by_stored_roster(moodle):
    moodle.grade(roster=moodle.gradebook)
    moodle.add_submission("Ada Okafor_1_assignsubmission_file_dp", INCORRECT)
    for roster in (moodle.gradebook, None):
        moodle.grade(roster=roster)
        assert moodle.export() == {"2": 60}
    worksheet = WORKSHEET.format(status="").replace("Monday, 5", "Tuesday, 6")
    moodle.gradebook.write_text(worksheet, encoding="utf-8")
    moodle.grade(roster=moodle.gradebook)
    assert moodle.export() == {"1": 79.2, "2": 60}


def test_grade_moodle_extension_removes_penalty(moodle):
    moodle.grade(roster=moodle.gradebook)
    status = " - Extension granted until: Saturday, 10 October 2026, 11:59 PM"
    worksheet = WORKSHEET.replace(
        "Submitted for grading{status}", f'"Submitted for grading{status}"'
    )
    moodle.gradebook.write_text(worksheet, encoding="utf-8")
    assert moodle.export() == {"1": 100}
    moodle.grade(roster=moodle.gradebook)
    assert moodle.export() == {"1": 100, "2": 100}


def test_grade_canvas_late_file_is_held_and_named(canvas):
    canvas.add_settings(DEADLINE)
    canvas.add_submission("raocy_LATE_3_13_dp", CORRECT)
    canvas.grade()
    assert canvas.export() == {"1": 10, "2": 8.8}
    assert f"Not final for 1 student ({CY})" in canvas.read_published_files()["index.html"].decode()
    canvas.enter_marks(CY, days_late="2")
    canvas.grade()
    assert canvas.export()["3"] == 8
    canvas.add_submission("raocy_LATE_3_13_dp", INCORRECT)
    assert not canvas.grade()[CY].complete


@pytest.mark.parametrize("other", ["assignment", "class"])
def test_grade_other_assignment_or_class_needs_replace(canvas, other):
    canvas.enter_marks(BO, override_total="7")
    canvas.grade()
    before = canvas.read_published_files()
    if other == "assignment":
        shutil.copy(find_assignment("russell-norvig"), canvas.assignment)
    else:
        for path in canvas.source.iterdir():
            path.unlink()
        canvas.add_submission("dee", CORRECT)
    with pytest.raises(InputError, match=f"another {other}.*--replace"):
        canvas.grade()
    assert canvas.read_published_files() == before
    assert canvas.export() == {"1": 10, "2": 7}

    rows = canvas.grade(replace=True)
    assert CY not in rows
    assert not any(row.adjustments for row in rows.values())
    (archived,) = canvas.output_directory.glob(".dpgrade/replaced/*/marks.csv")
    assert archived.read_bytes() == before["marks.csv"]
    if other == "assignment":
        with pytest.raises(InputError, match="another results directory"):
            canvas.run_command("marks", archived)


def test_grade_renamed_student_keeps_marks(canvas):
    canvas.enter_marks(BO, override_total="7")
    canvas.grade()
    (canvas.source / f"{BO}_12_dp.ipynb").rename(canvas.source / "bergbo_2_12_dp.ipynb")
    for _ in range(2):
        canvas.grade(forget_roster=True)
        assert canvas.export()["2"] == 7


def test_grade_new_key_is_held_while_departed_key_has_marks(canvas):
    canvas.enter_marks(BO, override_total="7")
    canvas.grade()
    (canvas.source / f"{BO}_12_dp.ipynb").rename(canvas.source / "Bo L.ipynb")
    for _ in range(2):
        assert not canvas.grade(forget_roster=True)["Bo L"].complete
    canvas.enter_marks(BO, override_total="")
    assert canvas.grade()["Bo L"].complete


def test_grade_group_resubmitted_by_teammate_keeps_marks_and_shares_replacement(tmp_path):
    lab = LmsLab(tmp_path, GRADEBOOK)
    (tmp_path / "groups.csv").write_text(
        "username,group\nada,Team A\nbo,Team A\n", encoding="utf-8"
    )
    lab.add_submission("teama_1_11_dp", INCORRECT)
    lab.grade(roster=lab.gradebook, groups=tmp_path / "groups.csv")
    lab.enter_marks("teama_1", override_total="6")
    lab.grade()
    (lab.source / "teama_1_11_dp.ipynb").rename(lab.source / "teama_2_12_dp.ipynb")
    lab.grade()
    assert lab.export() == {"1": 6, "2": 8.8}
    (tmp_path / "fixed.ipynb").write_bytes(CORRECT)
    lab.run_command("replace", "ada", tmp_path / "fixed.ipynb")
    assert lab.export() == {"2": 10}


def test_marks_command_edit_undone_in_imported_file_conflicts(canvas, tmp_path):
    original = (canvas.output_directory / "marks.csv").read_bytes()
    canvas.enter_marks(BO, override_total="0")
    (canvas.output_directory / "marks.csv").replace(tmp_path / "kim.csv")
    canvas.run_command("marks", tmp_path / "kim.csv")
    (tmp_path / "kim.csv").write_bytes(original)
    canvas.run_command("marks", tmp_path / "kim.csv")
    assert canvas.read_marks()[BO]["override total"] == "CONFLICT: 0 | (empty)"
    assert canvas.export() == {"1": 10}


def test_marks_command_imports_files_with_authors(canvas, tmp_path):
    original = (canvas.output_directory / "marks.csv").read_bytes()
    for marker, student, total in (("kim", ADA, "9"), ("lee", BO, "7")):
        canvas.enter_marks(student, override_total=total)
        (canvas.output_directory / "marks.csv").replace(tmp_path / f"{marker}.csv")
        (canvas.output_directory / "marks.csv").write_bytes(original)
    shutil.rmtree(canvas.source)
    canvas.run_command("marks", tmp_path / "kim.csv", tmp_path / "lee.csv")
    assert canvas.export() == {"1": 9, "2": 7}
    history = csv.DictReader(io.StringIO(canvas.run_command("marks", "--history")))
    assert [(row["author"], row["student"], row["value"]) for row in history] == [
        ("kim", ADA, "9"),
        ("lee", BO, "7"),
    ]


def test_marks_command_during_run_stores_marks_and_blocks_export(canvas):
    canvas.enter_marks(ADA, override_total="9")
    with open_directory(canvas.output_directory) as directory, directory.lock_run():
        assert "in progress" in canvas.run_command("marks")
    with pytest.raises(InputError, match="has changed"):
        canvas.export()
    (canvas.output_directory / "marks.csv").unlink()
    canvas.grade()
    assert canvas.export()["1"] == 9


def test_replace_command_survives_reruns_until_download_changes(canvas, tmp_path):
    (tmp_path / "fixed.zip").write_bytes(build_zip({"lab/dp.ipynb": CORRECT}))
    assert f"{BO}: 10 / 10" in canvas.run_command("replace", "bo", tmp_path / "fixed.zip")
    canvas.run_command("replace", CY, tmp_path / "fixed.zip")
    (tmp_path / "fixed.zip").unlink()
    canvas.grade()
    assert (canvas.task_count, canvas.export()) == (0, {"1": 10, "2": 10, "3": 10})

    canvas.add_submission(f"{BO}_12_dp", append_markdown(INCORRECT, "Resubmitted."))
    assert not canvas.grade()[BO].complete
    canvas.run_command("replace", BO, "--undo")
    assert canvas.export()["2"] == 8.8


@pytest.mark.parametrize(
    ("student", "content", "message"), [("eve", CORRECT, "matches 0"), (BO, b"{", "nothing was")]
)
def test_replace_command_invalid_input_changes_nothing(canvas, tmp_path, student, content, message):
    (tmp_path / "new.ipynb").write_bytes(content)
    with pytest.raises(InputError, match=message):
        canvas.run_command("replace", student, tmp_path / "new.ipynb")
    assert canvas.export() == {"1": 10, "2": 8.8}


def test_grade_damaged_store_is_rebuilt_from_marks_file(canvas):
    canvas.enter_marks(BO, override_total="7")
    canvas.grade()
    store = canvas.output_directory / ".dpgrade/store.sqlite3"
    store.write_bytes(b"damaged" * 1000)
    with pytest.raises(InputError, match="is damaged"):
        canvas.grade()
    store.unlink()
    canvas.grade()
    assert canvas.export() == {"1": 10, "2": 7}


def test_grade_newer_store_is_refused(canvas):
    with closing(sqlite3.connect(canvas.output_directory / ".dpgrade/store.sqlite3")) as connection:
        connection.execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match="Upgrade dpgrade"):
        canvas.grade()
