"""Tests of `dpgrade new` after the assignment file was edited."""

import nbformat
import pytest

from grader.apps.authoring import write_assignment
from grader.assignment.loading import find_assignment
from grader.errors import InputError

TERMS = """
[whole_notebook]
points = 1
[deadline]
due = 2030-03-01T18:00:00
timezone = "Europe/Paris"
penalty_per_day = 0.1
"""


def edit_assignment(path):
    path.write_text(path.read_text().replace("points = 0", "points = 4") + TERMS)


def test_new_edited_assignment_refreshes_starter_with_points_and_deadline(tmp_path):
    write_assignment("inf581", tmp_path)
    starter = tmp_path / "starter.ipynb"
    nbformat.write(nbformat.read(starter, 4), starter)  # as Jupyter saves it
    edit_assignment(tmp_path / "assignment.toml")
    assert write_assignment(str(tmp_path), tmp_path) == [starter]
    for expected in (
        "Total: 15 points",
        "4 for the written questions, 1 for a notebook that runs",
        "The role of gamma (4 points)",
        "Due: 2030-03-01 18:00 (Europe/Paris)",
        "10% per day",
    ):
        assert expected in starter.read_text()


@pytest.mark.parametrize("edited_name", [None, "starter.ipynb", "assignment.toml"])
def test_new_other_directory_refreshes_only_unedited_files(tmp_path, edited_name):
    source, handout = tmp_path / "mine.toml", tmp_path / "handout"
    source.write_bytes(find_assignment("inf581").read_bytes())
    paths = write_assignment(str(source), handout)
    edit_assignment(source)
    if edited_name is None:
        assert write_assignment(str(source), handout) == paths
        assert (handout / "assignment.toml").read_bytes() == source.read_bytes()
        return
    edited = handout / edited_name
    edited.write_text(edited.read_text().replace("Greedy policy", "My notes"))
    contents = [path.read_bytes() for path in paths]
    with pytest.raises(InputError, match=edited_name):
        write_assignment(str(source), handout)
    assert [path.read_bytes() for path in paths] == contents


def test_new_other_assignment_keeps_refreshed_original(tmp_path):
    for name in ("lab", "other"):
        write_assignment("inf581", tmp_path / name)
    edit_assignment(tmp_path / "lab/assignment.toml")
    write_assignment(str(tmp_path / "lab"), tmp_path / "lab")
    for source in ("inf581", str(tmp_path / "other")):
        with pytest.raises(InputError, match=r"assignment\.toml"):
            write_assignment(source, tmp_path / "lab")
