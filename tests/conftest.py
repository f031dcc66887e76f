import os

import pytest

from tests.sandbox_support import require_sandbox_backend

# The matrices are small, and parallel test workers already use every core.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture
def without_repair(monkeypatch):
    """Skip the repair search in this process, for tests of the behavioral diagnosis alone."""
    monkeypatch.setattr("grader.grading.exercise_result.find_repair", lambda *arguments: ())


@pytest.fixture(scope="session")
def sandbox_backend():
    """The fixture behind the `needs_sandbox` marker."""
    return require_sandbox_backend()
