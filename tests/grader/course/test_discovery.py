import os
import pickle
import subprocess
import sys
from datetime import UTC, datetime

import pytest

from grader.course.discovery import load_single_submission, open_class
from grader.errors import InputError, UngradableSubmissionError
from tests.downloads import GITHUB_ROSTER, build_downloads, build_zip, get_public_ids, write_files
from tests.notebooks import build_notebook

FUNCTIONS = ("value_iteration",)
ADA, JORG, DRAFT = (build_notebook(f"def value_iteration():\n    return {n}") for n in (1, 2, 3))
SCRIPT = b"def value_iteration():\n    return 4\n"
DOWNLOADS = build_downloads(ADA, JORG, DRAFT)


def load_class(source, **options):
    """Return the submission set of `source`, and each student's files or problem."""
    with open_class(source, FUNCTIONS, **options) as submission_set:
        return submission_set, {
            each.student: each.problem or each.load() for each in submission_set.submissions
        }


def write_and_load_class(directory, files):
    return load_class(write_files(directory, files))[1]


@pytest.mark.parametrize("form", ["directory", "zip", "zip of the directory", "zip in a directory"])
@pytest.mark.parametrize("kind", DOWNLOADS)
def test_open_class_each_layout_returns_latest_submission_and_ids(tmp_path, kind, form):
    layout, files, students = DOWNLOADS[kind]
    if form == "zip of the directory":
        files = {f"Lab 2/{name}": data for name, data in files.items()}
    write_files(tmp_path, files if form == "directory" else {"download.zip": build_zip(files)})
    submission_set, loaded = load_class(
        tmp_path if form in ("directory", "zip in a directory") else tmp_path / "download.zip"
    )
    assert submission_set.layout == layout
    assert {each.student: get_public_ids(each.ids) for each in submission_set.submissions} == dict(
        students
    )
    assert [loaded[student].content for student, _ in students] == [ADA, JORG]
    assert [path.rpartition("/")[2] for path in submission_set.unassigned_files] == (
        ["index.html"] if kind == "brightspace" else []
    )


@pytest.mark.parametrize("kind", DOWNLOADS)
def test_open_class_notebook_added_to_download_is_assigned_and_keeps_keys(tmp_path, kind):
    _, files, students = DOWNLOADS[kind]
    loaded = write_and_load_class(tmp_path, files | {"zoe.ipynb": DRAFT})
    assert set(loaded) == {"zoe", *dict(students)}
    assert loaded["zoe"].content == DRAFT


def test_open_class_notebook_beside_zip_is_assigned(tmp_path):
    loaded = write_and_load_class(
        tmp_path, {"Lab 2.zip": build_zip(DOWNLOADS["moodle-flat"][1]), "zoe.ipynb": DRAFT}
    )
    assert set(loaded) == {"Ada Okafor_912", "Jörg Müller_913", "zoe"}


@pytest.mark.parametrize(
    ("kind", "times"),
    [
        ("blackboard", [datetime(2026, 10, 5, 21, 14, 9), datetime(2026, 10, 5, 10)]),
        ("brightspace", [datetime(2026, 10, 5, 21, 14), datetime(2026, 10, 6, 0, 5)]),
        ("nbgrader", [datetime(2026, 10, 5, 19, 14, 9, 120000, UTC), None]),
        ("sakai", [None, datetime(2026, 10, 5, 21, 14, 9, 120000, UTC)]),
        (
            "gradescope",
            [datetime(2026, 10, 5, 21, 14, 9, 120000, UTC), datetime(2026, 10, 5, 23, tzinfo=UTC)],
        ),
    ],
)
def test_open_class_each_layout_parses_submission_times(tmp_path, kind, times):
    submission_set, _ = load_class(write_files(tmp_path, DOWNLOADS[kind][1]))
    assert [each.submitted_at for each in submission_set.submissions] == times


def test_open_class_canvas_names_give_keys_and_late_flags(tmp_path):
    files = {
        "okaforada_4107_1_dp.ipynb": ADA,
        "okaforada_4107_2_maze-1.py": b"SIZE = 4",
        "okaforada_LATE_4109_3_dp.ipynb": JORG,
        "LATE_anon_x7Kq2_4_dp.ipynb": ADA,
        "3_4110_5_dp.ipynb": ADA,
        "lee_4111_link.html": b"<html>",
    }
    submission_set, loaded = load_class(write_files(tmp_path, files))
    late = {each.student: each.late for each in submission_set.submissions}
    assert late == {
        "okaforada_4107": False,
        "okaforada_4109": True,
        "anon_x7Kq2": True,
        "3_4110": False,
        "lee_4111": False,
    }
    assert all(each.on_time != each.late for each in submission_set.submissions)
    assert loaded["okaforada_4107"].helpers == {"maze.py": b"SIZE = 4"}
    assert "only lee_4111_link.html" in loaded["lee_4111"]


@pytest.mark.parametrize("suffix", ["-1", "-7", "-0f8fad5b-d9cb-469f-a165-70867728950e"])
def test_open_class_canvas_duplicate_suffix_restores_helper_names(tmp_path, suffix):
    files = {
        f"ada_1_1_dp{suffix}.ipynb": build_notebook("%run helpers.ipynb\nopen('maze.txt')"),
        f"ada_1_2_helpers{suffix}.ipynb": ADA,
        f"ada_1_3_maze{suffix}.txt": b"SFFG",
    }
    helpers = write_and_load_class(tmp_path, files)["ada_1"].helpers
    assert helpers == {"helpers.ipynb": ADA, "maze.txt": b"SFFG", f"maze{suffix}.txt": b"SFFG"}


def test_open_class_canvas_suffix_is_students_own_keeps_name(tmp_path):
    files = {
        "ada_1_1_dp.ipynb": build_notebook("%run lab-1.py\ndef value_iteration(): ..."),
        "ada_1_2_lab-1.py": b"",
        "ada_1_3_map-1.txt": b"1",
        "ada_1_4_map-2.txt": b"2",
    }
    assert write_and_load_class(tmp_path, files)["ada_1"].helpers == {
        "lab-1.py": b"",
        "map-1.txt": b"1",
        "map-2.txt": b"2",
    }


def test_open_class_submission_file_selects_among_notebooks(tmp_path):
    write_files(tmp_path, {"ada_1_1_lab-1.py": SCRIPT, "ada_1_2_solution.ipynb": DRAFT})
    assert load_class(tmp_path, submission_file="lab-1.py")[1]["ada_1"].content == SCRIPT
    assert load_single_submission(tmp_path, FUNCTIONS, "*lab-1.py").content == SCRIPT


def test_open_class_file_fits_two_layouts_uses_majority(tmp_path):
    submission_set, loaded = load_class(
        write_files(
            tmp_path, {"ada_1_7_assignsubmission_file_dp.ipynb": ADA, "bo_2_8_dp.ipynb": ADA}
        )
    )
    assert (submission_set.layout, list(loaded)) == ("Canvas", ["ada_1", "bo_2"])


@pytest.mark.parametrize("kind", DOWNLOADS)
def test_open_class_each_layout_sets_records_lateness(tmp_path, kind):
    submission_set, _ = load_class(write_files(tmp_path, DOWNLOADS[kind][1]))
    assert submission_set.records_lateness == (kind not in ("repositories", "plain"))


def test_open_class_nbgrader_without_timestamps_records_no_lateness(tmp_path):
    submission_set, _ = load_class(write_files(tmp_path, {"submitted/ada/lab/dp.ipynb": ADA}))
    assert (submission_set.layout, submission_set.records_lateness) == ("nbgrader", False)


@pytest.mark.parametrize(("later_name", "expected_day"), [("maze.py", 6), ("notes.txt", 5)])
def test_open_class_later_upload_sets_time_only_if_used(tmp_path, later_name, expected_day):
    files = {
        "1-9 - Ada - Oct 5, 2026 914 PM - dp.ipynb": build_notebook(
            "import maze\ndef value_iteration(): ..."
        ),
        f"1-9 - Ada - Oct 6, 2026 914 PM - {later_name}": b"",
    }
    submission_set, loaded = load_class(write_files(tmp_path, files))
    assert loaded["Ada_1"].helpers == {later_name: b""}
    assert submission_set.submissions[0].submitted_at.day == expected_day


def test_open_class_later_upload_damaged_does_not_grade_earlier(tmp_path):
    files = {
        "1-9 - Ada - Oct 5, 2026 914 PM - dp.ipynb": ADA,
        "1-9 - Ada - Oct 6, 2026 914 PM - dp.zip": b"PK",
    }
    assert "damaged" in write_and_load_class(tmp_path, files)["Ada_1"]


def test_open_class_sakai_directory_without_submission_is_absent(tmp_path):
    submission_set, _ = load_class(write_files(tmp_path, DOWNLOADS["sakai"][1]))
    assert [each.student for each in submission_set.absent] == ["Li, Bo(bli)"]


@pytest.mark.parametrize(
    ("names", "roster"),
    [
        (["lab-2-ada/dp.ipynb", "lab-2-jorg/dp.ipynb"], GITHUB_ROSTER),
        (
            [
                f"{user} - Oct 5, 2026 914 PM - dp.ipynb"
                for user in ("1-9 - ao1 Ada Okafor", "2-9 - jm Jörg Müller")
            ],
            "Name\nAda Okafor\nJörg Müller\nbli",
        ),
    ],
    ids=["renamed GitHub directory", "Brightspace login"],
)
def test_open_class_login_in_name_matches_roster(tmp_path, names, roster):
    write_files(tmp_path, {f"in/{name}": ADA for name in names} | {"roster.csv": roster.encode()})
    submission_set, _ = load_class(tmp_path / "in", roster=tmp_path / "roster.csv")
    assert [each.roster_key for each in submission_set.submissions] == ["Ada Okafor", "Jörg Müller"]
    assert [each.student for each in submission_set.absent] == ["bli"]


@pytest.mark.parametrize(
    "names",
    [
        ["ada_581_2_lab", "bob_581_2_lab"],
        ["ada_2026_10_5"],
        ["ada_1_2_x", "bob", "eve"],
        ["ada", "Ada Okafor", "=1+1", "<b>", "γ🙂", ".ada", "a.b", "-rf"],
    ],
)
def test_open_class_flat_directory_uses_file_stem_as_key(tmp_path, names):
    assert set(write_and_load_class(tmp_path, {f"{name}.ipynb": ADA for name in names})) == set(
        names
    )


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_open_class_undecodable_names_stay_distinct(tmp_path):
    files = {os.fsdecode(name): ADA for name in (b"\xe9.ipynb", b"\xe8.ipynb", b"a\nb.ipynb")}
    assert set(write_and_load_class(tmp_path, files)) == {r"\xe9", r"\xe8", r"a\x0ab"}


def test_open_class_nested_file_names_do_not_change_owner(tmp_path):
    files = {
        "ada/submissions.zip": build_zip({"bob.ipynb": ADA}),
        "bob/eve_7_8_dp.ipynb": JORG,
        "c_submissions/x.ipynb": ADA,
    }
    assert set(write_and_load_class(tmp_path, files)) == {"ada", "bob", "c_submissions"}


@pytest.mark.parametrize(
    ("files", "chosen"),
    [
        ({"dp.ipynb": ADA, "copy/dp.ipynb": ADA}, "dp.ipynb"),
        (
            {"dp.ipynb": ADA, "export.py": b"# In[1]:\ndef value_iteration():\n    return 1\n"},
            "dp.ipynb",
        ),
        ({"run.ipynb": build_notebook("from dp import *"), "dp.py": SCRIPT}, "run.ipynb"),
        ({"run.ipynb": build_notebook("%run dp.ipynb"), "dp.ipynb": ADA}, "run.ipynb"),
        (
            {"plots.ipynb": build_notebook("1"), "dp.py": SCRIPT, "test_dp.py": b"import dp"},
            "dp.py",
        ),
        ({"DP.IPYNB.txt": ADA}, "DP.IPYNB.txt"),
    ],
)
def test_open_class_several_files_selects_implementation(tmp_path, files, chosen):
    assert (
        write_and_load_class(tmp_path, {"ada.zip": build_zip(files), "bob/dp.ipynb": JORG})[
            "ada"
        ].filename
        == chosen
    )


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"ada/dp.ipynb": ADA, "ada/final.ipynb": DRAFT}, "ada/dp.ipynb, ada/final.ipynb"),
        ({"ada/dp.ipynb": ADA, "ada/final.ipynb": DRAFT[:50]}, "2 files could be"),
        ({"ada/dp.ipynb": ADA, "ada/dp.py": SCRIPT}, "2 files could be"),
        ({"ada/dp.pdf": b"%PDF"}, "only ada/dp.pdf"),
        ({"ada.zip": build_zip({"dp.ipynb": ADA})[:60]}, "cut off or damaged"),
        ({"ada.zip": build_zip({})}, "is empty"),
        ({"ada/.git/HEAD": b""}, "is empty"),
    ],
)
def test_open_class_ambiguous_or_missing_notebook_sets_problem(tmp_path, files, cause):
    loaded = write_and_load_class(tmp_path, files | {"bob/dp.ipynb": JORG, "eve/dp.ipynb": JORG})
    assert cause in loaded["ada"]
    assert loaded["bob"].content == JORG


def test_open_class_single_student_directory_is_one_submission(tmp_path):
    with open_class(
        write_files(tmp_path, {"ada/a.ipynb": ADA, "ada/b.ipynb": DRAFT}), FUNCTIONS
    ) as submission_set:
        (submission,) = submission_set.submissions
        with pytest.raises(UngradableSubmissionError, match="2 files"):
            submission.load()


def test_open_class_flat_directory_shares_helpers_but_no_answers_or_tables(tmp_path):
    files = {
        "ada.ipynb": build_notebook(
            "import maze, bob\n%run eve.ipynb\nopen('roster.csv'), open('lake.txt'), "
            "open('bob.txt')"
        ),
        "bob.py": SCRIPT,
        "bob.txt": SCRIPT,
        "eve.ipynb": JORG,
        "maze.py": b"from tiles import walls",
        "tiles/walls.py": b"",
        "lake.txt": b"SFFG",
        "roster.csv": b"student",
        "unused.py": b"def valueiteration(): ...",
    }
    submission_set, loaded = load_class(write_files(tmp_path, files))
    assert {
        student: set(submission_files.helpers) for student, submission_files in loaded.items()
    } == {
        "ada": {"maze.py", "tiles/walls.py", "lake.txt"},
        "bob": set(),
        "eve": set(),
    }
    assert submission_set.unassigned_files == ["bob.txt", "roster.csv", "unused.py"]
    assert load_class(tmp_path / "ada.ipynb")[1] == {"ada": loaded["ada"]}


def test_open_class_student_directory_includes_modules_and_data(tmp_path):
    files = {
        "ada/nb/dp.ipynb": ADA,
        "ada/nb/maps/a.csv": b"1",
        "ada/maze.py": b"",
        "ada/a.png": b"",
        "bob/dp.py": SCRIPT,
    }
    assert write_and_load_class(tmp_path, files)["ada"].helpers == {
        "maps/a.csv": b"1",
        "maze.py": b"",
    }


def test_open_class_results_directory_is_ignored(tmp_path):
    write_files(tmp_path, {"ada.ipynb": ADA, "out/executed/ada.ipynb": ADA})
    submission_set, loaded = load_class(tmp_path, ignore=[tmp_path / "out"])
    assert (list(loaded), submission_set.unassigned_files) == (["ada"], [])


def test_submission_load_in_another_process_returns_content(tmp_path):
    write_files(tmp_path, {"class.zip": build_zip({"ada.ipynb": ADA})})
    load = (
        "import pickle, sys; sys.stdout.buffer.write(pickle.load(sys.stdin.buffer).load().content)"
    )
    with open_class(tmp_path / "class.zip", FUNCTIONS) as submission_set:
        sent = pickle.dumps(submission_set.submissions[0])
        assert subprocess.check_output([sys.executable, "-c", load], input=sent) == ADA


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("none", "doesn't exist"),
        ("docs", "holds no notebook"),
        ("cut.zip", "damaged"),
        ("class.tar", "unpack it"),
    ],
)
def test_open_class_no_submissions_raises(tmp_path, name, message):
    write_files(tmp_path, {"docs/a.pdf": b"", "cut.zip": b"PK", "class.tar": b""})
    with pytest.raises(InputError, match=message):
        load_class(tmp_path / name)
