"""The goal chart agrees with the verdict, and an exception in it never discards a score."""

from unittest.mock import Mock

import pytest

from tests.marking import grade_notebook
from tests.notebooks import NO_ABS, build_solution_notebook

CONSTANT_POLICY = {"policy_iteration": ("return current", "return [1] * len(states)")}


def list_points(chart, curve):
    rows = zip(chart.gammas, curve.probabilities, chart.optimum, strict=True)
    return {gamma: (actual, optimum) for gamma, actual, optimum in rows if actual is not None}


def test_goal_chart_correct_is_on_optimum_and_incorrect_is_below():
    chart = grade_notebook(build_solution_notebook(**CONSTANT_POLICY)).goal_chart
    correct, incorrect = (list_points(chart, curve) for curve in chart.curves)
    assert chart.optimum[-1] == pytest.approx(0.8235, abs=1e-4)
    assert chart.best_within_environment_steps < chart.mark == 0.76
    assert list(correct) == [0.5, 0.95, 0.99]
    assert all(actual == optimum for actual, optimum in correct.values())
    assert list(incorrect) == [0.8, 0.9, 0.99]
    assert all(actual < optimum for actual, optimum in incorrect.values())


def test_goal_chart_hidden_cases_fail_has_no_curve():
    result = grade_notebook(build_solution_notebook(**NO_ABS), only=["value_iteration"])
    assert result.goal_chart.curves == ()


def test_grade_goal_chart_raises_keeps_score(monkeypatch):
    monkeypatch.setattr(
        "grader.grading.goal_chart._build_curve", Mock(side_effect=ZeroDivisionError)
    )
    result = grade_notebook(build_solution_notebook())
    assert (result.score, result.goal_chart) == (10, None)
