import csv
import json
import shutil

import pytest

from grader.algorithms.loading import load_assignment
from grader.apps.starter import build_starter_notebook
from grader.course.directory import open_directory, read_results
from grader.course.lms.upload import write_upload
from grader.course.run import grade_class
from grader.errors import InputError
from tests.grader.course.helpers import Lab
from tests.notebooks import NO_ABS, append_markdown, build_solution_notebook

UNSAFE_NAME = "=cmd|'x' <img src=x> [red]"
QUESTION = '[[questions]]\nname = "why"\ntitle = "Why"\nmarker = "Why does it converge"\npoints = 2'


@pytest.fixture(scope="module")
def graded_class(tmp_path_factory):
    directory = tmp_path_factory.mktemp("class")
    lab = Lab(directory)
    lab.add_submission(
        "ada",
        append_markdown(
            build_solution_notebook(), "## Why does it converge?", "It is a contraction."
        ),
    )
    lab.add_submission("bo", build_solution_notebook(**NO_ABS))
    lab.add_submission("cut", build_solution_notebook()[:200])
    lab.add_submission(
        UNSAFE_NAME,
        build_solution_notebook(
            policy_evaluation="def policy_evaluation(p, g): return np.full(16, np.nan)"
        ),
    )
    (lab.output_directory / ".dpgrade").mkdir(parents=True)
    # A fixed seed makes the hidden cases deterministic.
    (lab.output_directory / ".dpgrade/seed").write_bytes(b"271828182845904523\n")
    process = lab.start("--jobs", "1")
    output = process.communicate()[0]
    assert process.returncode == 0, output
    return directory, output


@pytest.fixture
def lab(graded_class, tmp_path):
    shutil.copytree(graded_class[0], tmp_path, dirs_exist_ok=True)
    return Lab(tmp_path)


def test_grade_class_every_submission_gets_row_and_page(lab, graded_class):
    assert "4 students: 3 graded, 1 for attention" in graded_class[1]
    results = json.loads((lab.output_directory / "results.json").read_bytes())
    rows = {row["student"]: row for row in results["submissions"]}
    assert (results["format"], results["contained"]) == (1, True)
    assert [rows[student]["score"] for student in ("ada", "bo", "cut")] == [10, 8.8, None]
    assert rows["bo"]["exercises"][0]["mistake"] == "no-absolute-value"
    assert rows["bo"]["exercises"][0]["feedback"] is None
    assert next(each for each in results["examples"] if each["student"] == "bo")["exercise"][
        "feedback"
    ]
    files = lab.read_published_files()
    assert {row["page"] for row in rows.values()} == {
        name for name in files if name.startswith("students/")
    }
    assert b"contraction" in files[rows["ada"]["notebook_page"]]


def test_grade_class_published_files_escape_text_and_omit_seed(lab):
    seed = (lab.output_directory / ".dpgrade/seed").read_bytes().strip()
    for name, content in lab.read_published_files().items():
        assert seed not in content
        assert b"<img src=x>" not in content or not name.endswith(".html")
    with (lab.output_directory / "grades.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = {row["student"]: row for row in csv.DictReader(file)}
    assert rows.keys() == {"ada", "bo", "cut", f"'{UNSAFE_NAME}"}
    assert (
        rows["bo"]["value_iteration"],
        rows["cut"]["value_iteration"],
        rows["cut"]["score"],
    ) == ("1.8", "", "")


def test_grade_class_deleted_pages_are_restored_without_grading(lab):
    before = lab.read_published_files()
    shutil.rmtree(lab.output_directory / "students")
    shutil.rmtree(lab.output_directory / "notebooks")
    lab.grade()
    assert lab.task_count == 0
    assert lab.read_published_files() == before


def test_grade_class_rerun_grades_changed_and_drops_removed_submissions(lab):
    lab.add_submission("bo", build_solution_notebook())
    (lab.source / f"{UNSAFE_NAME}.ipynb").unlink()
    rows = lab.grade()
    assert (lab.task_count, rows["bo"].score, rows["ada"].score) == (1, 10, 10)
    assert {(each.student, each.after) for each in read_results(lab.output_directory).changes} == {
        ("bo", 10),
        (UNSAFE_NAME, None),
    }
    assert not [name for name in lab.read_published_files() if "cmd" in name]


def test_grade_class_new_marks_questions_or_deadline_runs_no_task(lab):
    lab.add_settings(f"{QUESTION}\n[deadline]\ndue = 2026-10-05T23:59:00Z\npenalty_per_day = 0.25")
    lab.grade()
    assert lab.task_count == 0
    lab.enter_marks("cut", override_total="5", comment="Marked from the PDF.")
    rows = lab.grade()
    assert (lab.task_count, rows["ada"].answers[-1].text, rows["ada"].complete) == (
        0,
        "It is a contraction.",
        False,
    )
    assert (rows["cut"].status, rows["cut"].score, rows["cut"].complete) == ("graded", 5, True)
    assert b"Marked from the PDF." in lab.read_published_files()["students/cut.html"]

    lab.enter_marks("ada", mark_why="2", days_late="1")
    rows = lab.grade()
    assert (lab.task_count, rows["ada"].score, rows["ada"].max_score, rows["ada"].complete) == (
        0,
        9,
        12,
        True,
    )
    assert b"1 day late" in lab.read_published_files()["students/ada.html"]
    assert lab.read_marks()["ada"]["mark why"] == "2"


def test_grade_class_invalid_mark_leaves_results_unchanged(lab):
    lab.enter_marks("ada", override_total="100")
    before = lab.read_published_files()
    with pytest.raises(InputError, match="from 0 to 10"):
        lab.grade()
    assert lab.read_published_files() == before


def test_grade_class_roster_adds_missing_students(lab, tmp_path):
    (tmp_path / "roster.csv").write_text(
        "Student,Name\nada,Ada Okafor\ndee,Dee Rao\n\x1b[2J,\u202eX\n", encoding="utf-8"
    )
    rows = lab.grade(roster=tmp_path / "roster.csv")
    assert (lab.task_count, rows["dee"].status, rows["dee"].score, rows["dee"].name) == (
        0,
        "missing",
        None,
        "Dee Rao",
    )
    assert not {"\x1b", "\u202e"} & set(lab.read_published_files()["grades.csv"].decode())
    assert b"\x1b" not in lab.read_published_files()["marks.csv"]
    assert b"dee,Dee Rao" in lab.read_published_files()["marks.csv"]


def test_grade_class_missing_library_is_retried(lab):
    lab.add_submission(
        "ada", build_solution_notebook(greedy_policy=("return", "import absent_library; return"))
    )
    for _ in range(2):
        assert lab.grade()["ada"].status == "attention"
        assert lab.task_count == 1


def test_grade_class_whole_run_points_require_no_error(tmp_path):
    lab = Lab(tmp_path)
    lab.add_submission("clean", build_solution_notebook(after=["print('to the', 'end')"]))
    lab.add_submission("stops", build_solution_notebook(after=["1 / 0"]))
    lab.add_submission("lacks", build_solution_notebook(after=["import absent_library"]))
    lab.add_submission("starter", build_starter_notebook(load_assignment("inf581")))
    lab.add_settings("[whole_notebook]\npoints = 1")
    rows = lab.grade()
    assert (rows["clean"].score, rows["stops"].score, rows["stops"].max_score) == (11, 10, 11)
    assert (rows["starter"].score, rows["starter"].whole_run.error) == (0, None)
    assert (
        b"once at least one exercise has an answer"
        in lab.read_published_files()["students/starter.html"]
    )
    assert "ZeroDivisionError" in rows["stops"].whole_run.error
    assert b"to the end" in lab.read_published_files()[rows["clean"].executed_page]
    assert (rows["lacks"].status, rows["lacks"].score) == ("attention", None)
    assert "absent_library" in rows["lacks"].cause
    lab.enter_marks("lacks", override_whole_run="1")
    assert (lab.grade()["lacks"].score, lab.task_count) == (11, 1)
    shutil.rmtree(lab.output_directory / "executed")
    lab.grade()
    assert (
        lab.task_count,
        b"to the end" in lab.read_published_files()[rows["clean"].executed_page],
    ) == (1, True)


def test_grade_class_sandbox_unavailable_requires_opt_out(lab, monkeypatch):
    monkeypatch.setattr(
        "grader.sandbox.backends.LandlockBackend.get_unavailable_reason",
        lambda self: "There is no Landlock.",
    )
    with pytest.raises(InputError, match=r"no Landlock.*--no-containment"):
        lab.grade(jobs=1)
    assert (lab.grade(contain=False, jobs=1)["bo"].score, lab.task_count) == (8.8, 4)
    assert not read_results(lab.output_directory).contained


def test_grade_class_locked_directory_is_rejected(lab):
    before = lab.read_published_files()
    with open_directory(lab.output_directory) as directory, directory.lock_run():
        process = lab.start()
        assert "Another run is grading" in process.communicate()[0]
    assert (process.returncode, lab.read_published_files()) == (2, before)


def test_grade_class_unrelated_directory_is_not_overwritten(lab, tmp_path):
    (tmp_path / "grades.csv").write_text("mine", encoding="utf-8")
    with pytest.raises(InputError, match="not a results directory"):
        grade_class(lab.source, "inf581", tmp_path)
    assert (tmp_path / "grades.csv").read_text(encoding="utf-8") == "mine"


def test_load_seed_is_stable_and_distinct_per_directory(tmp_path):
    seeds = []
    for name in ("a", "a", "b"):
        with open_directory(tmp_path / name, create=True) as directory:
            seeds.append(directory.load_seed())
    assert seeds[0] == seeds[1] != seeds[2]


def test_grade_class_duplicate_submissions_warns(lab, tmp_path):
    roster = tmp_path / "roster.csv"
    roster.write_text("Student,Name,Email\n4107,Dee Rao,drao@example.edu\n", encoding="utf-8")
    lab.add_submission("drao", b"{")
    lab.add_submission("Dee Rao", b"{")
    lab.grade(roster=roster)
    assert "Dee Rao and drao are one student" in read_results(lab.output_directory).warnings[0]


def test_grade_class_late_notebook_keeps_marks_of_roster_row(lab, tmp_path):
    roster = tmp_path / "roster.csv"
    roster.write_text("Student,Name,Email\n4107,Dee Rao,drao@example.edu\n", encoding="utf-8")
    lab.grade(roster=roster)
    lab.enter_marks("4107", override_total="0", comment="Nothing came.")
    lab.grade(roster=roster)
    lab.add_submission("drao", build_solution_notebook())
    row = lab.grade(roster=roster)["drao"]
    assert (row.score, row.adjustments[-1].text) == (0, "Nothing came.")
    assert not row.complete


def test_grade_class_group_comment_appears_only_on_member_pages(lab):
    label = lab.read_rows()["bo"].exercises[0].group
    assert label.encode() in lab.read_published_files()["index.html"]
    (lab.output_directory / "marks.csv").write_text(
        f"student,comment\n{label},See slide 12.\ngroup:a:b,Lost.\n", encoding="utf-8"
    )
    lab.grade()
    pages = {
        name for name, content in lab.read_published_files().items() if b"See slide 12." in content
    }
    assert pages - {"marks.csv", "grades.csv", "results.json"} == {"students/bo.html"}
    assert 'nobody is in "group:a:b"' in read_results(lab.output_directory).warnings[0]


def test_write_upload_unapplied_marks_raises(lab, tmp_path):
    gradebook, upload = tmp_path / "gradebook.csv", tmp_path / "upload.csv"
    gradebook.write_text(
        "Student,ID,SIS Login ID,Section,Lab (7)\nPoints Possible,,,,10\nBo,4,bo,A,\n", "utf-8"
    )
    lab.enter_marks("bo", override_total="9")
    with pytest.raises(InputError, match=r"marks\.csv has changed"):
        write_upload(lab.output_directory, gradebook, upload)
    lab.grade()
    write_upload(lab.output_directory, gradebook, upload)
    assert upload.read_text(encoding="utf-8").endswith("Bo,4,bo,A,9.00\n")


def test_grade_class_render_failure_keeps_score(lab, monkeypatch):
    def raise_error(*_):
        raise KeyError("gauche")

    shutil.rmtree(lab.output_directory / "students")
    with monkeypatch.context() as patch:
        patch.setattr("grader.reports.sections.build_difference_table", raise_error)
        assert lab.grade()["bo"].score == 8.8
    assert b"8.8 / 10" in lab.read_published_files()["students/bo.html"]
    assert "KeyError('gauche')" in read_results(lab.output_directory).warnings[0]
    lab.grade()
    assert b"The largest difference" in lab.read_published_files()["students/bo.html"]
    assert not read_results(lab.output_directory).warnings


def test_grade_class_no_gradable_submission_keeps_earlier_results(lab):
    before = lab.read_published_files()
    for student in ("ada", "bo", UNSAFE_NAME):
        lab.add_submission(
            student,
            build_solution_notebook(greedy_policy=("return", "import absent_library; return")),
        )
    with pytest.raises(InputError, match=r"earlier results were kept.*absent_library"):
        lab.grade()
    assert lab.read_published_files() == before
