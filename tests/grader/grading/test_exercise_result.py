"""Feedback reveals no hidden case, and an exception in it never discards a score."""

from unittest.mock import Mock

import pytest

from grader.errors import UngradableSubmissionError
from grader.reports.pages import render_student_page
from tests.marking import get_exercise_result, grade_notebook
from tests.notebooks import NO_ABS, build_solution_notebook


@pytest.mark.parametrize(
    "leak",
    [
        "print(seen)",
        "raise ValueError(str(seen))",
        "return seen",
        "raise type(str(seen), (Exception,), {})()",
        "raise ImportError(seen)",
    ],
)
def test_feedback_function_leaks_hidden_cases_is_independent_of_seed(leak):
    """The function records every MDP in memory and on disk, and emits the record via `leak`."""
    leaking_source = f"""
        def value_iteration(gamma, epsilon, display):
            with open("seen.txt", "a+") as log:
                log.write(repr(reward_array.tolist()))
                log.seek(0)
                seen = sys.seen = getattr(sys, "seen", "") + log.read()
            if reward_array.min() < 0:
                {leak}
            return reward_array
    """
    results = [
        grade_notebook(
            build_solution_notebook(before=["import sys"], value_iteration=leaking_source),
            seed=seed,
        )
        for seed in (2, 3)
    ]
    assert sum(exercise.passed for exercise in results[0].exercises) == 3
    assert render_student_page(results[0], "Lab") == render_student_page(results[1], "Lab")


@pytest.mark.parametrize(
    "target",
    [
        "grader.grading.diagnosis.diagnose_verdicts",
        "grader.grading.counterexample.run_ungraded_cases",
        "grader.grading.counterexample.build_snippet",
        "grader.grading.exercise_result.build_evidence",
        "grader.grading.exercise_result.detect_unanswered",
    ],
)
@pytest.mark.parametrize(
    "error", [ZeroDivisionError("injected"), UngradableSubmissionError("injected")]
)
def test_grade_feedback_step_raises_keeps_score_and_tells_staff(monkeypatch, target, error):
    monkeypatch.setattr(target, Mock(side_effect=error))
    result = grade_notebook(build_solution_notebook(**NO_ABS))
    assert (result.status, result.score) == ("graded", 8.8)
    assert "injected" in get_exercise_result(result, "value_iteration").staff_notes[0]
    assert "injected" not in render_student_page(result, "Lab")
