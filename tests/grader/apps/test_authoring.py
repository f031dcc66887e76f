"""Tests of `dpgrade new` and `dpgrade demo`."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml
from typer.testing import CliRunner

from grader.algorithms.loading import load_assignment
from grader.apps.authoring import write_repositories
from grader.apps.cli import app
from grader.apps.starter import build_starter_notebook
from grader.assignment.loading import find_assignment
from grader.errors import InputError
from tests.notebooks import build_answer_cells
from tests.processes import run_dpgrade

needs_bash = pytest.mark.skipif(sys.platform == "win32", reason="the pipelines run on Linux")
SOLUTION = build_starter_notebook(load_assignment("inf581"), build_answer_cells())


def create_repositories(directory, service="github"):
    assert (
        CliRunner().invoke(app, ["new", "inf581", str(directory), "--ci", service]).exit_code == 0
    )
    return directory


def read_commands(repository):
    github = repository / ".github/workflows/dpgrade.yml"
    if github.exists():
        (job,) = yaml.safe_load(github.read_bytes())["jobs"].values()
        return [step["run"] for step in job["steps"] if "run" in step]
    (job,) = yaml.safe_load((repository / ".gitlab-ci.yml").read_bytes()).values()
    return job["script"]


def run_pipeline(repository):
    """Run the pipeline's commands, except the installation, which needs the network."""
    install, *steps = read_commands(repository)
    assert "pip install -r requirements.txt" in install
    variables = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}",
        "HOME": str(repository.parent),
    }
    script = ["bash", "-e", "-c", "\n".join(steps)]
    return subprocess.run(script, cwd=repository, env=variables, capture_output=True, text=True)


def test_new_ci_services_share_commands_and_include_wheel(tmp_path):
    github, gitlab = (
        create_repositories(tmp_path / "github"),
        create_repositories(tmp_path / "gitlab", "gitlab"),
    )
    assert read_commands(github) == read_commands(gitlab) and read_commands(
        github / "handout"
    ) == read_commands(gitlab / "handout")
    assert (
        github / "handout" / (github / "handout/requirements.txt").read_text().strip()
    ).is_file()


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not on PATH")
def test_new_github_workflows_pass_actionlint(tmp_path):
    workflows = list(create_repositories(tmp_path).rglob(".github/workflows/*.yml"))
    assert len(workflows) == 2
    process = subprocess.run(["actionlint", *workflows], capture_output=True, text=True)
    assert process.returncode == 0, process.stdout


@needs_bash
@pytest.mark.slow
def test_student_pipeline_passes_only_with_correct_notebook(tmp_path):
    repository = Path(
        shutil.copytree(create_repositories(tmp_path / "staff") / "handout", tmp_path / "student")
    )
    assert run_pipeline(repository).returncode == 1
    assert len(ElementTree.parse(repository / "report.xml").findall(".//failure")) == 4
    (repository / "starter.ipynb").write_bytes(SOLUTION)
    assert run_pipeline(repository).returncode == 0
    assert "10 / 10" in (repository / "report.html").read_text(encoding="utf-8")


@needs_bash
@pytest.mark.slow
def test_staff_pipeline_requires_solution_and_blank_handout(tmp_path):
    staff = create_repositories(tmp_path / "staff")
    process = run_pipeline(staff)
    assert process.returncode == 1 and "solution.ipynb must earn full marks" in process.stdout

    (staff / "solution.ipynb").write_bytes(SOLUTION)
    process = run_pipeline(staff)
    assert process.returncode == 0 and "starter.ipynb earns 0" in process.stdout

    (staff / "handout/.old").mkdir()
    one_answer = {"greedy_policy": build_answer_cells()["greedy_policy"]}
    (staff / "handout/.old/draft.ipynb").write_bytes(
        build_starter_notebook(load_assignment("inf581"), one_answer)
    )
    process = run_pipeline(staff)
    assert (
        process.returncode == 1 and "draft.ipynb earns points in greedy_policy." in process.stdout
    )

    (staff / "assignment.toml").write_text("title = 'Changed'\n")
    process = run_pipeline(staff)
    assert process.returncode == 1 and "Changed" in process.stdout


def test_new_ci_existing_solution_is_kept_out_of_handout(tmp_path):
    (create_repositories(tmp_path) / "solution.ipynb").write_bytes(SOLUTION)
    shutil.rmtree(tmp_path / "handout")
    written = write_repositories(str(tmp_path / "assignment.toml"), tmp_path, "github")
    assert (tmp_path / "solution.ipynb").read_bytes() == SOLUTION
    assert tmp_path / "handout/starter.ipynb" in written
    assert all(
        path.is_relative_to(tmp_path / "handout") and b"argmax" not in path.read_bytes()
        for path in written
    )


def test_new_ci_solution_in_public_files_raises(tmp_path):
    (tmp_path / "solution.ipynb").write_bytes(SOLUTION)
    (tmp_path / "a.toml").write_bytes(
        b'public_files = ["solution.ipynb"]\n' + find_assignment("inf581").read_bytes()
    )
    with pytest.raises(InputError, match="give your solution"):
        write_repositories(str(tmp_path / "a.toml"), tmp_path / "lab", "gitlab")
    assert not (tmp_path / "lab").exists()


def test_new_existing_file_writes_nothing(tmp_path):
    (tmp_path / "starter.ipynb").write_text("my work")
    process = run_dpgrade("new", "inf581", tmp_path)
    assert (process.returncode, (tmp_path / "starter.ipynb").read_text()) == (2, "my work")
    assert not (tmp_path / "assignment.toml").exists()


def test_demo_grades_example_class_and_prints_page_path(tmp_path):
    process = run_dpgrade("demo", "--out", tmp_path)
    assert process.returncode == 0, process.stderr
    assert "index.html" in process.stdout
    rows = json.loads((tmp_path / "results.json").read_text())["submissions"]
    assert {
        row["student"]: (row["score"], {e["mistake"] for e in row["exercises"]} - {None})
        for row in rows
    } == {
        "all-right": (10, set()),
        "right-in-other-ways": (10, set()),
        "no-absolute-value": (8.8, {"no-absolute-value"}),
        "one-array-twice": (8.8, {"stops-after-one-sweep"}),
        "goal-pays-for-ever": (8, {"terminal-keeps-paying"}),
        "worst-action": (9.2, {"min-for-max"}),
        "one-round": (7, {"stops-too-early"}),
        "misspelt-name": (9.2, {"wrong-function"}),
        "not-started": (0, {"left-blank"}),
        "cut-off-upload": (None, set()),
    }
