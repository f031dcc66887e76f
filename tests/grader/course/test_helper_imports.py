"""Imports from other notebooks and directories, and their isolation between students."""

import pytest

from grader.course.discovery import open_class
from grader.submissions.helper_files import load_submission_files
from tests.downloads import write_files
from tests.marking import grade_notebook
from tests.notebooks import INF581, build_notebook, build_solution_notebook

HELPER = "import numpy as np\nSIGN = 1\ndef select(values):\n    return np.argmax(SIGN * values)"


def load_class(directory, files):
    with open_class(write_files(directory, files), list(INF581)) as submission_set:
        return {submission.student: submission.load() for submission in submission_set.submissions}


def build_importing_notebook(*imports):
    return build_solution_notebook(before=imports, greedy_policy=("np.argmax", "select"))


@pytest.mark.parametrize(
    ("code", "filename", "last_cell"),
    [
        ("%run tools.ipynb", "tools.ipynb", ""),
        ("import import_ipynb\nfrom my_tools import select", "my tools.ipynb", "%%time\nSIGN = 1"),
        (
            "from importnb import Notebook\nwith Notebook():\n    from lib.tools import select",
            "lib/tools.ipynb",
            "",
        ),
        (
            "import importnb\nselect = importnb.Notebook.load_file('tools.ipynb').select",
            "tools.ipynb",
            "",
        ),
        ("from ipynb.fs.full.tools import *", "tools.ipynb", "!echo done"),
        (
            "import ipynb.fs.defs.tools\nselect = ipynb.fs.defs.tools.select",
            "tools.ipynb",
            "demo = 1 / 0",
        ),
    ],
)
def test_grade_sibling_notebook_import_earns_full_marks(tmp_path, code, filename, last_cell):
    files = {
        "ada/lab.ipynb": build_importing_notebook(code),
        f"ada/{filename}": build_notebook(HELPER, last_cell),
    }
    submission_files = load_class(tmp_path, files | {"bob/lab.ipynb": build_solution_notebook()})[
        "ada"
    ]
    assert submission_files == load_submission_files(tmp_path / "ada/lab.ipynb")
    assert grade_notebook(submission_files.content, helpers=submission_files.helpers).score == 10


@pytest.mark.parametrize(
    ("code", "path"),
    [
        ("sys.path.append('..')", "tools.py"),
        ("sys.path.append('../lib')", "lib/tools.py"),
        ("sys.path.append(str(Path.cwd().parent / 'lib'))", "lib/tools.py"),
        ("%cd ../src", "src/tools.py"),
    ],
)
def test_load_parent_directory_import_keeps_layout(tmp_path, code, path):
    content = build_importing_notebook(
        "import sys\nfrom pathlib import Path", code, "from tools import select"
    )
    files = {
        "ada/notebooks/lab.ipynb": content,
        f"ada/{path}": HELPER.encode(),
        "bob/lab.ipynb": build_solution_notebook(),
    }
    for submission_files in (
        load_class(tmp_path, files)["ada"],
        load_submission_files(tmp_path / "ada/notebooks/lab.ipynb"),
    ):
        assert (submission_files.working_directory, submission_files.helpers[path]) == (
            "notebooks",
            HELPER.encode(),
        )


def test_open_class_flat_directory_shares_no_library_name_or_student_file(tmp_path):
    content = build_solution_notebook(before=["import statistics, tqdm, random, maze, bob"])
    modules = dict.fromkeys(
        ["statistics.py", "tqdm.py", "random/__init__.py", "maze.py", "bob.py"], b"x = 1"
    )
    loaded = load_class(tmp_path, {"ada.ipynb": content, "bob.ipynb": content} | modules)
    assert (set(loaded["ada"].helpers), set(loaded["bob"].helpers)) == (
        {"maze.py"},
        {"maze.py", "bob.py"},
    )
