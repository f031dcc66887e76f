from contextlib import closing

import pytest

from grader.apps.checker import Checker
from grader.assignment.loading import find_assignment


@pytest.fixture(autouse=True)
def clear_ci_variables(monkeypatch):
    for name in ("GITHUB_ACTIONS", "GITHUB_STEP_SUMMARY", "GITHUB_WORKSPACE", "PYTEST_ADDOPTS"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def course_directory(tmp_path, monkeypatch):
    """The working directory, with inf581 as its assignment.toml."""
    (tmp_path / "assignment.toml").write_bytes(find_assignment("inf581").read_bytes())
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="module")
def checker():
    with closing(Checker()) as checker:
        yield checker
