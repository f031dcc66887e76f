from contextlib import closing

import pytest

from grader.algorithms.loading import load_assignment
from grader.apps.checker import Checker
from grader.sandbox.backends import SandboxPolicy, select_backend
from grader.submissions.submission import SubmissionFiles
from tests.notebooks import build_solution_notebook


def get_score_importing_reference(checker, helpers):
    content = build_solution_notebook(
        greedy_policy=("    return", "    import reference\n    return")
    )
    submission = SubmissionFiles("lab.ipynb", content, helpers)
    return checker.check_submission(submission, load_assignment("inf581"), ["greedy_policy"]).score


@pytest.mark.usefixtures("without_repair")
def test_checker_submission_imports_reference_scores_zero(checker):
    assert get_score_importing_reference(checker, {}) == 0


@pytest.mark.usefixtures("without_repair")
def test_checker_without_sandbox_imports_only_student_reference(monkeypatch):
    monkeypatch.setattr(
        "grader.apps.checker.select_backend", lambda _: select_backend(SandboxPolicy.DISABLED)
    )
    with closing(Checker()) as checker:
        assert get_score_importing_reference(checker, {}) == 0
        assert get_score_importing_reference(checker, {"reference.py": b"# the student's"}) == 2
