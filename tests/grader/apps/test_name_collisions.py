"""dpgrade beside a course's own `grader`, `reference` and `templates` (dpgrade_bootstrap.py)."""

import json
import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from dpgrade_bootstrap import PACKAGES, prioritize_own_packages
from grader.sandbox.installation import OWN_PACKAGES
from tests.grader.apps.front_end import FrontEnd
from tests.notebooks import build_answer_cells, build_solution_notebook

COURSE_TEST = """
def test_import():
    import grader, reference, templates
    assert grader.IS_COURSE and reference.IS_COURSE and templates.IS_COURSE
"""


def write_course_modules(directory, names=PACKAGES, filename="{}.py"):
    for name in names:
        path = directory / filename.format(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("IS_COURSE = True")


def run_script(name, *arguments, **variables):
    """Run the installed console script `name` with the extra environment `variables`."""
    command = [Path(sys.executable).with_name(name), *arguments]
    process = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


@pytest.fixture(autouse=True)
def notebook(course_directory):
    Path("lab.ipynb").write_bytes(build_solution_notebook())


def test_bootstrap_packages_equal_sandbox_list():
    assert set(PACKAGES) == set(OWN_PACKAGES)


def test_prioritize_own_packages_template_directory_keeps_path(course_directory, monkeypatch):
    (course_directory / "templates").mkdir()
    monkeypatch.syspath_prepend(course_directory)
    prioritize_own_packages()
    assert sys.path[0] == str(course_directory)


@pytest.mark.parametrize(
    ("filename", "launcher", "conftest"),
    [
        # On sys.path from the start, and imported before the plugin is configured.
        ("{}/__init__.py", ["python", "-m", "pytest"], "import grader, reference, templates"),
        # Added to sys.path during collection, and first imported after a notebook is graded.
        ("tests/{}.py", ["pytest"], None),
    ],
    ids=["imported-before", "imported-after"],
)
def test_plugin_course_modules_both_import_their_own(
    course_directory, filename, launcher, conftest
):
    write_course_modules(course_directory, filename=filename)
    if conftest:
        Path("conftest.py").write_text(conftest)
    Path("pytest.ini").write_text("[pytest]\ndpgrade_notebooks = lab.ipynb")
    Path("tests").mkdir(exist_ok=True)
    Path("tests/test_course.py").write_text(COURSE_TEST)
    # The second exercise runs after the course's test has imported its modules.
    test_ids = ["lab.ipynb::greedy_policy", "tests/test_course.py", "lab.ipynb::value_iteration"]
    assert "3 passed" in run_script(*launcher, "-p", "no:hypothesispytest", *test_ids)


@pytest.mark.parametrize(
    ("launcher", "names"),
    [(["dpgrade"], PACKAGES), (["python", "-m", "grader"], ["reference", "templates"])],
    ids=["script", "module"],
)
def test_check_course_modules_writes_html(course_directory, launcher, names):
    write_course_modules(course_directory, names)
    arguments = ["check", "lab.ipynb", "--exercise", "greedy_policy", "--html", "report.html"]
    run_script(*launcher, *arguments, PYTHONPATH=str(course_directory))
    assert "2 / 2" in Path("report.html").read_text(encoding="utf-8")


def test_grade_course_modules_writes_results(course_directory):
    write_course_modules(course_directory)
    Path("submissions").mkdir()
    Path("lab.ipynb").rename("submissions/ada.ipynb")
    arguments = ["grade", "submissions", "--out", "results", "--no-containment"]
    run_script("dpgrade", *arguments, PYTHONPATH=str(course_directory))
    (row,) = json.loads(Path("results/results.json").read_bytes())["submissions"]
    assert row["score"] == 10 and Path("results/index.html").is_file()


def test_notebook_check_sibling_modules_both_import_their_own(course_directory, monkeypatch):
    write_course_modules(course_directory, ["reference", "templates"])
    monkeypatch.setenv("PYTHONPATH", str(course_directory))
    with closing(FrontEnd(course_directory)) as front_end:
        front_end.run("import numpy as np, reference\nfrom grader import check")
        front_end.run(build_answer_cells()["greedy_policy"])
        assert "2 / 2" in front_end.run("check(greedy_policy)")["text/html"]
        outputs = front_end.run("import templates\nreference.IS_COURSE and templates.IS_COURSE")
    assert outputs["text/plain"] == "True"
