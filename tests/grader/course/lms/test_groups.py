"""Group submissions and feedback files, from the download to the upload."""

import io
import shutil
from datetime import datetime

import nbformat
import pytest
from markdown_it import MarkdownIt

from grader.apps.cli import export
from grader.course.discovery import open_class
from grader.course.lms.feedback import convert_report
from grader.errors import InputError
from grader.reports.pages import render_student_page
from grader.results import Result, WrittenAnswer
from tests.downloads import (
    MOODLE_LANGUAGES,
    build_group_worksheet,
    read_zip,
    simulate_canvas_import,
    simulate_moodle_import,
    write_files,
)
from tests.grader.course.helpers import Lab
from tests.notebooks import NO_ABS, build_notebook, build_solution_notebook

# Each group's id is the participant number of a student in the other group.
MOODLE_MEMBERS = [
    (2, "Ada Okafor", "Team A", 12),
    (3, "Bo Li", "Team A", 10),
    (1, "Cy Ng", "Team B", None),
]
CANVAS_GRADEBOOK = """\
Student,ID,SIS Login ID,Section,Lab (5)
    Points Possible,,,,10
"Okafor, Ada",1,ada,A,
"Li, Bo",2,bo,A,
"Ng, Cy",3,cy,A,
"""
GROUP_FILES = {
    "Canvas": """\
name,canvas_user_id,user_id,login_id,sections,group_name,canvas_group_id,group_id
"Okafor, Ada",1,,ada,A,Team 3,70,
"Li, Bo",2,,bo,A,Team 3,70,
"Ng, Cy",3,,cy,A,,,
""",
    "logins": "student,group\nada,Team 3\nbo,Team 3\n",
    "names": "Name;Group\nAda Okafor;Team 3\nBo Li;Team 3\n",
}


def run_export(lab, gradebook, directory):
    """Return the upload and the files of the feedback zip."""
    write_files(directory, {"gradebook.csv": gradebook.encode()})
    export(
        lab.output_directory,
        directory / "gradebook.csv",
        directory / "upload.csv",
        None,
        directory / "feedback.zip",
    )
    return (directory / "upload.csv").read_bytes(), read_zip(directory / "feedback.zip")


def read_class(directory, names, **tables):
    write_files(directory, {f"in/{name}": build_notebook("def f(): ...") for name in names})
    write_files(directory, {option: text.encode() for option, text in tables.items()})
    with open_class(
        directory / "in", ["f"], **{option: directory / option for option in tables}
    ) as submission_set:
        return submission_set


@pytest.fixture(scope="module")
def moodle_lab(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("moodle"))
    files = {"Team A_1_assignsubmission_file/dp.ipynb": build_solution_notebook()}
    write_files(
        lab.source,
        files | {"Team B_2_assignsubmission_file/dp.ipynb": build_solution_notebook(**NO_ABS)},
    )
    roster = lab.source.with_name("roster.csv")
    roster.write_bytes(build_group_worksheet("fr", MOODLE_MEMBERS).encode())
    lab.grade(roster=roster)
    return lab


@pytest.mark.parametrize("language", MOODLE_LANGUAGES)
def test_export_moodle_groups_addresses_reports_by_group_id(moodle_lab, tmp_path, capsys, language):
    upload, reports = run_export(
        moodle_lab, build_group_worksheet(language, MOODLE_MEMBERS), tmp_path
    )
    imported = simulate_moodle_import(upload, language)
    assert {number: score for number, (score, _) in imported.items()} == {"2": 25, "3": 25, "1": 22}
    assert "Score: 8.8 / 10" in imported["1"][1]
    assert {name: b"Team A" in report for name, report in reports.items()} == {
        "Team A_1_assignsubmission_file/report.html": True,
        "Team B_2_assignsubmission_file/report.html": False,
    }
    assert "Upload the worksheet before the feedback zip" in capsys.readouterr().out


@pytest.mark.parametrize("language", MOODLE_LANGUAGES)
def test_open_class_moodle_status_sets_latest_extension_of_group(tmp_path, language):
    names = ["Team A_1_assignsubmission_file/dp.ipynb", "Team B_2_assignsubmission_file/dp.ipynb"]
    submission_set = read_class(
        tmp_path, names, roster=build_group_worksheet(language, MOODLE_MEMBERS)
    )
    assert [each.extension for each in submission_set.submissions] == [
        datetime(2027, 7, 12, 10, 43),
        None,
    ]
    assert {each.submitted_at for each in submission_set.submissions} == {
        datetime(2027, 7, 9, 10, 43)
    }
    assert [
        "Team A_1 have different extensions" in warning for warning in submission_set.warnings
    ] == [True]


@pytest.fixture(scope="module")
def canvas_lab(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("canvas"))
    files = {
        "team3_1_80_a.pdf": b"%PDF",
        "team3_1_81_dp-1.ipynb": build_solution_notebook(before=["maze = open('maze.txt').read()"]),
        "team3_1_82_maze-1.txt": b"SFFG",
        "ngcy_3_83_dp.ipynb": build_solution_notebook(**NO_ABS),
    }
    write_files(lab.source, files)
    write_files(
        lab.source.parent,
        {"roster": CANVAS_GRADEBOOK.encode(), "groups": GROUP_FILES["Canvas"].encode()},
    )
    grade_with_groups(lab)
    return lab


def grade_with_groups(lab):
    lab.grade(roster=lab.source.with_name("roster"), groups=lab.source.with_name("groups"))


def test_export_canvas_groups_gives_each_member_the_grade_and_one_report(
    canvas_lab, tmp_path, capsys
):
    upload, reports = run_export(canvas_lab, CANVAS_GRADEBOOK, tmp_path)
    assert simulate_canvas_import(upload) == {("1", "5"): 10, ("2", "5"): 10, ("3", "5"): 8.8}
    texts = {
        name: nbformat.reads(report.decode(), 4).cells[0].source for name, report in reports.items()
    }
    assert set(texts) == {"team3_1_81_dp-1.ipynb", "ngcy_3_83_dp.ipynb"}
    assert all(expected in texts["ngcy_3_83_dp.ipynb"] for expected in ("Ng, Cy", "8.8 / 10"))
    assert "Team 3" in texts["team3_1_81_dp-1.ipynb"]
    assert "Okafor" not in texts["team3_1_81_dp-1.ipynb"]
    assert "--groups" not in capsys.readouterr().out


def test_export_canvas_member_has_own_comment_omits_group_report(canvas_lab, tmp_path, capsys):
    shutil.copytree(canvas_lab.source.parent, tmp_path / "lab")
    lab = Lab(tmp_path / "lab")
    lab.enter_marks("team3_1", comment="For Ada only")
    grade_with_groups(lab)
    assert list(run_export(lab, CANVAS_GRADEBOOK, tmp_path)[1]) == ["ngcy_3_83_dp.ipynb"]
    assert "marks or comments differ" in capsys.readouterr().out


def test_export_canvas_member_excused_omits_group_report(canvas_lab, tmp_path):
    _, reports = run_export(canvas_lab, CANVAS_GRADEBOOK.replace("bo,A,", "bo,A,EX"), tmp_path)
    assert list(reports) == ["ngcy_3_83_dp.ipynb"]


@pytest.mark.parametrize("kind", GROUP_FILES)
def test_open_class_groups_file_gives_members_their_own_ids(tmp_path, kind):
    submission_set = read_class(
        tmp_path, ["team3_1_8_dp.ipynb"], roster=CANVAS_GRADEBOOK, groups=GROUP_FILES[kind]
    )
    assert {each.student: each.ids["canvas_id"] for each in submission_set.submissions} == {
        "team3_1": "1",
        "libo_2": "2",
    }
    assert ([each.student for each in submission_set.absent], submission_set.warnings) == (
        ["ngcy_3"],
        [],
    )


@pytest.mark.parametrize(
    ("kind", "expected"), [("Canvas", ["libo_2", "team3_1"]), ("logins", ["ada", "bo"])]
)
def test_open_class_groups_file_without_roster_gives_one_row_per_member(tmp_path, kind, expected):
    submission_set = read_class(tmp_path, ["team3_1_8_dp.ipynb"], groups=GROUP_FILES[kind])
    assert [each.student for each in submission_set.submissions] == expected


@pytest.mark.parametrize(
    ("names", "groups", "warning"),
    [
        (["team3_1_8_dp.ipynb"], {}, "A groups file is needed"),
        (["project9_1_8_dp.ipynb"], {"groups": GROUP_FILES["Canvas"]}, "Check the group set"),
        (["team3_3_8_dp.ipynb"], {"groups": GROUP_FILES["logins"]}, "Check the group set"),
        (
            ["team3_1_8_dp.ipynb", "cy.ipynb"],
            {"groups": GROUP_FILES["logins"] + "cy,Team 3"},
            "2 submissions",
        ),
    ],
)
def test_open_class_membership_unknown_warns_and_shares_nothing(tmp_path, names, groups, warning):
    submission_set = read_class(tmp_path, names, roster=CANVAS_GRADEBOOK, **groups)
    assert len(submission_set.submissions) == len(names)
    assert warning in submission_set.warnings[0]


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ("student\nada", "no student in a group"),
        ("student,group\nzoe,A", '"zoe" matches no single student'),
        ("student,group\nada,A\nAda Okafor,B", "two groups"),
    ],
)
def test_open_class_invalid_groups_file_raises(tmp_path, groups, message):
    with pytest.raises(InputError, match=message):
        read_class(tmp_path, ["team3_1_8_dp.ipynb"], roster=CANVAS_GRADEBOOK, groups=groups)


def test_convert_report_student_markup_is_escaped():
    text = "````\n<script>alert(1)</script> $x$ ![a](b)\rimport os"
    answer = WrittenAnswer(name="q", title="Q", text=text)
    result = Result(
        student="coding: rot13", status="graded", score=1, max_score=1, answers=(answer,)
    )
    page = render_student_page(result, "Lab")

    report = nbformat.reads(convert_report(page, "dp.ipynb").decode(), 4)
    nbformat.validate(report)
    tokens = MarkdownIt().parse(report.cells[0].source)
    assert [token.type for token in tokens] == ["heading_open", "inline", "heading_close", "fence"]
    assert "<script>alert(1)</script>" in tokens[-1].content

    script = convert_report(page, "dp.py")
    assert b"import os" in script
    assert compile(script, "dp.py", "exec").co_names == ()
    assert read_zip(io.BytesIO(convert_report(page, "lab.zip"))) == {"report.html": page.encode()}
    assert convert_report(page, "dp.pdf") is None


def test_convert_report_empty_cell_keeps_columns():
    page = "<table><tr><td>a</td><td>b</td></tr><tr><td></td><td>c</td></tr></table>"
    assert convert_report(page, "dp.txt") == b"| a | b\n| | c\n"
