"""Adapters, environment files and pytest exercises on Dask, on Gradescope and in pipelines."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from grader.algorithms.loading import load_assignment
from grader.apps.authoring import write_repositories
from grader.course.cache import CacheKeyBuilder
from tests.grader.apps.test_authoring import needs_bash, run_pipeline
from tests.grader.apps.test_gradescope import shared_container  # noqa: F401
from tests.grader.course.helpers import Lab
from tests.grader.course.test_cluster import cluster, start_worker  # noqa: F401
from tests.notebooks import build_notebook
from tests.sandbox_support import needs_sandbox

EXAMPLES = Path(__file__).parents[3] / "docs/examples"
SOURCE = "\n".join(
    (EXAMPLES / name / "solution.py").read_text() for name in ("agent", "pytest-exercises")
)
SOLUTION = build_notebook(SOURCE)
INCORRECT = build_notebook(SOURCE.replace("self.discount * ", ""))
ENVIRONMENTS = """
[[environments]]
file = "models/chain.py"
function = "build_chain"

[[environments]]
file = "models/chain.npz"
"""
CHAIN = """
def build_chain():
    row = {0: [(0.5, 0, -1, False), (0.5, 1, 2, True)], 1: [(1.0, 1, 0.5, True)]}
    return {0: row, 1: {action: [(1.0, 1, 0, True)] for action in row}}
"""


def write_archive(directory, reward):
    transitions = [[[0.5, 0.5], [0, 1]], [[0, 1], [0, 1]]]
    rewards = [[reward, 0.5], [0, 0]]
    np.savez(directory / "models/chain.npz", transitions=transitions, rewards=rewards, terminal=[1])


@pytest.fixture
def directory(tmp_path):
    """An assignment worth 13 points that uses every kind of file."""
    directory = tmp_path / "lab"
    shutil.copytree(EXAMPLES / "pytest-exercises", directory)
    (directory / "solution.py").unlink()
    shutil.copy(EXAMPLES / "agent/adapter.py", directory)
    (directory / "models").mkdir()
    (directory / "models/chain.py").write_text(CHAIN)
    write_archive(directory, 2)
    path = directory / "assignment.toml"
    pytest_exercises = path.read_text().partition("\n")[2]
    path.write_text((EXAMPLES / "agent/agent.toml").read_text() + ENVIRONMENTS + pytest_exercises)
    return directory


def append_comment(path):
    path.write_text(path.read_text() + "# edited\n")


def test_cache_key_edited_assignment_file_changes_grade_digest(directory):
    def compute_digest():
        return CacheKeyBuilder.create(load_assignment(str(directory)), 1, True).grade_digest

    digests = [compute_digest()]
    assert compute_digest() == digests[0]
    for name in ("adapter.py", "models/chain.py", "design_public.py", "q_learning_hidden.py"):
        append_comment(directory / name)
        digests.append(compute_digest())
    write_archive(directory, 3)
    assert len({*digests, compute_digest()}) == 6


@pytest.mark.slow
def test_cluster_assignment_files_reach_worker(cluster, directory, tmp_path):  # noqa: F811
    lab = Lab(directory)
    lab.add_submission("correct", SOLUTION)
    lab.add_submission("incorrect", INCORRECT)
    with start_worker(cluster, tmp_path / "worker"):
        process = lab.start("--assignment", directory, "--scheduler", cluster.scheduler_address)
        output = process.communicate()[0]
    assert process.returncode == 0, output
    rows = lab.read_rows()
    assert [(row.score, row.cause) for row in rows.values()] == [(13, None), (12.6, None)]
    assert rows["incorrect"].exercises[0].mistake == "gamma-ignored"


@pytest.mark.slow
@needs_sandbox
def test_gradescope_assignment_files_reach_runner(shared_container, directory):  # noqa: F811
    shared_container.upload_autograder(directory)
    shutil.rmtree(directory)
    for notebook, score in ((SOLUTION, 13), (INCORRECT, 12.6)):
        results, output = shared_container.submit_files({"lab.ipynb": notebook})
        assert (results["score"], results["extra_data"]["status"]) == (score, "graded"), output


@pytest.mark.slow
@needs_bash
def test_pipelines_assignment_files_are_used_and_compared(directory, tmp_path):
    staff = tmp_path / "staff"
    write_repositories(str(directory), staff, "github")
    student = shutil.copytree(staff / "handout", tmp_path / "student")
    assert not [*student.glob("*_private.py"), *student.glob("*_hidden.py")]
    (student / "starter.ipynb").write_bytes(SOLUTION)
    process = run_pipeline(student)
    assert process.returncode == 0, process.stdout + process.stderr

    (staff / "solution.ipynb").write_bytes(SOLUTION)
    process = run_pipeline(staff)
    assert process.returncode == 0 and "13 of 13" in process.stdout, process.stdout + process.stderr

    append_comment(staff / "adapter.py")
    process = run_pipeline(staff)
    assert process.returncode and "handout/adapter.py" in process.stdout + process.stderr
