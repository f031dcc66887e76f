import pytest

from grader.algorithms.loading import load_assignment
from grader.assignment.loading import find_assignment
from grader.errors import InputError, UngradableSubmissionError
from grader.submissions.archives import walk_directory
from grader.submissions.file_selection import choose_notebook
from tests.downloads import write_files
from tests.notebooks import build_notebook


def choose_from_names(directory, names, submission_file):
    files = {
        name: build_notebook(f"def solve():\n    return {index}")
        for index, name in enumerate(names)
    }
    return choose_notebook(
        list(walk_directory(write_files(directory, files))), ["solve"], submission_file
    ).origin


@pytest.mark.parametrize(
    ("name", "submission_file"),
    [
        ("My_DP.ipynb", "My_DP.ipynb"),
        ("src/my dp.IPYNB", "My_DP.ipynb"),
        ("My_DP-1.ipynb", "My_DP.ipynb"),
        ("My_DP (1)-2.ipynb", "My_DP.ipynb"),
        ("My_DP.ipynb.txt", "My_DP.ipynb"),
        ("Copy of My_DP.ipynb", "My_DP.ipynb"),
        ("lab-2-1.ipynb", "lab-2.ipynb"),
        ("lab[2].ipynb", "lab[2].ipynb"),
        ("lab2_ada.ipynb", "LAB2_*.ipynb"),
        ("solution.ipynb", "solution.ipynb"),
    ],
)
def test_choose_notebook_one_match_returns_it(tmp_path, name, submission_file):
    assert (
        choose_from_names(tmp_path, ["My_DP_Solution.ipynb", name, "draft.ipynb"], submission_file)
        == name
    )


@pytest.mark.parametrize(
    "name", ["ada.ipynb", "ada_solution.ipynb", "dp_solver.ipynb", "ada_solution/dp.ipynb"]
)
def test_choose_notebook_renamed_only_notebook_returns_it(tmp_path, name):
    assert choose_from_names(tmp_path, [name], "dp.ipynb") == name


@pytest.mark.parametrize("submission_file", ["dp.ipynb", "dp*.ipynb"])
@pytest.mark.parametrize(
    "name",
    [
        "DP_Solution.ipynb",
        "dp (solved)-1.ipynb",
        "Lösung_dp.ipynb",
        "solution (1).ipynb",
        "solutions/dp.ipynb",
    ],
)
def test_choose_notebook_only_course_solution_raises(tmp_path, name, submission_file):
    with pytest.raises(UngradableSubmissionError, match=r"course's solution.*submission_file"):
        choose_from_names(tmp_path, [name], submission_file)


@pytest.mark.parametrize(
    ("other_name", "submission_file", "message"),
    [
        ("dp (1).ipynb", "dp.ipynb", 'Each matches submission_file = "dp.ipynb"'),
        ("dp-Copy1.ipynb", "dp.ipynb", "Each matches"),
        ("dp_solution.ipynb", "dp*", "Each matches"),
        ("draft.ipynb", "lab.ipynb", 'None matches submission_file = "lab.ipynb"'),
        ("dp_solution.ipynb", None, "set submission_file"),
    ],
)
def test_choose_notebook_several_candidates_names_setting(
    tmp_path, other_name, submission_file, message
):
    with pytest.raises(UngradableSubmissionError, match=message):
        choose_from_names(tmp_path, ["dp.ipynb", other_name], submission_file)


@pytest.mark.parametrize("submission_file", ["", "dp", "../dp.ipynb"])
def test_load_assignment_unmatchable_submission_file_raises(tmp_path, submission_file):
    settings = (
        f'submission_file = "{submission_file}"\n'.encode() + find_assignment("inf581").read_bytes()
    )
    with pytest.raises(InputError, match=f'submission_file: .*got "{submission_file}"'):
        load_assignment(str(write_files(tmp_path, {"assignment.toml": settings})))
