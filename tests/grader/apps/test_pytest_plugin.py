import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

from tests.notebooks import build_solution_notebook

ARGMIN = {"greedy_policy": ("argmax", "argmin")}


def run_pytest(*arguments):
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-p",
        "no:hypothesispytest",
        "--junitxml=out.xml",
        *arguments,
    ]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def read_outcomes():
    cases = ElementTree.parse("out.xml").iter("testcase")
    return {
        (case.get("classname"), case.get("name")): next(
            (part.tag for part in case if part.tag != "properties"), "ok"
        )
        for case in cases
    }


def write_file(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content)


def test_plugin_with_testpaths_adds_one_test_per_exercise(course_directory):
    write_file("pytest.ini", b"[pytest]\ntestpaths = tests\ndpgrade_notebooks = labs/**/*.ipynb")
    write_file("tests/test_own.py", b"def test_greedy(): assert True")
    write_file("labs/ada.ipynb", build_solution_notebook(**ARGMIN))
    write_file("labs/cut.ipynb", b"{")
    write_file("labs/.ipynb_checkpoints/ada.ipynb", build_solution_notebook())
    write_file("other.ipynb", build_solution_notebook())
    process = run_pytest("-n", "2", "-k", "greedy or evaluation")
    assert process.returncode == 1
    assert read_outcomes() == {
        ("tests.test_own", "test_greedy"): "ok",
        ("labs.ada.ipynb", "greedy_policy"): "failure",
        ("labs.ada.ipynb", "policy_evaluation"): "ok",
        ("labs.cut.ipynb", "greedy_policy"): "error",
        ("labs.cut.ipynb", "policy_evaluation"): "error",
    }
    assert "on which it fails" in process.stdout
    assert "cut.ipynb is cut off" in process.stdout


def test_plugin_on_github_xfails_optional_exercise_and_suspends_commands(
    course_directory, monkeypatch
):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    settings = Path("assignment.toml").read_text()
    write_file(
        "staff/dp.toml", settings.replace("points = 2", "points = 2\noptional = true").encode()
    )
    write_file(
        "pyproject.toml",
        b'[tool.pytest.ini_options]\ndpgrade_notebooks = ["*.ipynb"]\n'
        b'dpgrade_assignment = "staff/dp.toml"',
    )
    write_file("lab.ipynb", build_solution_notebook(**ARGMIN))
    process = run_pytest()
    assert process.returncode == 0
    assert "3 passed, 1 xfailed" in process.stdout
    first, *_, last = process.stdout.splitlines()
    assert last == f"::{first.removeprefix('::stop-commands::')}::"


def test_plugin_unmatched_pattern_is_usage_error(course_directory):
    write_file("pytest.ini", b"[pytest]\ndpgrade_notebooks = lab.ipynb")
    process = run_pytest()
    assert process.returncode == 4
    assert "matches lab.ipynb" in process.stdout


def test_plugin_unconfigured_imports_nothing(course_directory):
    write_file("lab.ipynb", build_solution_notebook())
    write_file("grader.py", b"OWN = True")
    test = """import sys, grader
def test_it():
    assert grader.OWN and "pytest_dpgrade" in sys.modules and "numpy" not in sys.modules
"""
    write_file("test_own.py", test.encode())
    assert run_pytest().returncode == 0
    assert read_outcomes() == {("test_own", "test_it"): "ok"}


def test_plugin_submission_file_selects_among_glob_matches(course_directory):
    write_file(
        "assignment.toml", b'submission_file = "dp.ipynb"\n' + Path("assignment.toml").read_bytes()
    )
    write_file("pytest.ini", b"[pytest]\ndpgrade_notebooks =\n  */*.ipynb\n  solution.ipynb")
    for name in ("ada/dp", "ada/dp_solution", "bob/dp_solution", "solution"):
        write_file(f"{name}.ipynb", build_solution_notebook())
    output = run_pytest("--collect-only", "-q").stdout
    assert {line.partition("::")[0] for line in output.splitlines() if "::" in line} == {
        "ada/dp.ipynb",
        "solution.ipynb",
    }
    assert "dp_solution.ipynb is named like the course's solution" in output
