"""Every self-check output shows the certain scores of a result that needs attention."""

from pathlib import Path
from xml.etree import ElementTree

import pytest

from grader.apps.check_command import CheckCommand
from grader.apps.checker import Checker
from grader.apps.notebook_check import CellExecution, CheckRequest
from grader.apps.notebook_report import build_report
from tests.notebooks import build_answer_cells, build_solution_notebook

CAUSE = "The time limit was exceeded."


@pytest.fixture(autouse=True)
def partial_results(monkeypatch, course_directory):
    """Grade normally, then keep only the score of greedy_policy."""
    check = Checker.check_submission

    def check_partially(*arguments):
        result = check(*arguments)
        certain = tuple(
            exercise for exercise in result.exercises if exercise.name == "greedy_policy"
        )
        return result.model_copy(
            update={"status": "attention", "score": None, "cause": CAUSE, "exercises": certain}
        )

    monkeypatch.setattr(Checker, "check_submission", check_partially)
    Path("lab.ipynb").write_bytes(build_solution_notebook())


def read_junit_outcomes():
    cases = ElementTree.parse("out.xml").iter("testcase")
    return {
        case.get("name"): [part.tag for part in case if part.tag != "properties"] for case in cases
    }


def test_check_command_with_attention_shows_certain_scores(checker, capsys):
    assert CheckCommand(checker, Path("lab.ipynb"), None, (), None, Path("out.xml")).run() == 2
    output = capsys.readouterr().out
    assert CAUSE in output and "2 / 2" in output and "Not graded yet" in output
    assert read_junit_outcomes() == {"notebook": ["error"], "greedy_policy": []}


def test_notebook_check_with_attention_shows_certain_scores(checker, course_directory):
    executions = [
        CellExecution(1, "import numpy as np", None, []),
        CellExecution(2, build_answer_cells()["greedy_policy"], None, []),
    ]
    report = build_report(
        CheckRequest(
            working_directory=str(course_directory),
            assignment=None,
            functions=[],
            executions=executions,
        ),
        checker,
    )
    for text in (report["text/plain"], report["text/html"]):
        assert CAUSE in text and "2 / 2" in text


def test_plugin_with_attention_reports_errors_only_for_uncertain_exercises():
    Path("pytest.ini").write_text("[pytest]\ndpgrade_notebooks = lab.ipynb")
    pytest.main(["-p", "no:hypothesispytest", "--junitxml=out.xml", "-k", "greedy or evaluation"])
    assert read_junit_outcomes() == {"greedy_policy": [], "policy_evaluation": ["error"]}
