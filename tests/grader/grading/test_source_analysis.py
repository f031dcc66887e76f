"""Staff are told when a policy iteration evaluates no policy."""

import pytest

from tests.marking import get_exercise_result, get_failed_exercises, grade_notebook
from tests.notebooks import build_solution_notebook


def test_staff_notes_policy_iteration_without_evaluation_reports_it():
    delegating_source = """
        def policy_iteration(gamma, initial_policy=None, policy_evaluation_function=None):
            v = value_iteration(gamma, 1e-9)
            return [greedy_policy(s, v) for s in states]
    """
    content = build_solution_notebook(policy_iteration=delegating_source)
    result = grade_notebook(content)
    exercise = get_exercise_result(result, "policy_iteration")
    assert exercise.score == exercise.max_score
    assert "never seen to evaluate a policy" in exercise.staff_notes[0]
    content = build_solution_notebook()
    result = grade_notebook(content)
    assert get_exercise_result(result, "policy_iteration").staff_notes == ()


@pytest.mark.parametrize(
    ("assignment", "source"),
    [
        (
            "udacity",
            "def policy_iteration(env, gamma=1, theta=1e-8):\n"
            "    return value_iteration(env, gamma, theta)",
        ),
        ("udacity", "policy_iteration = value_iteration"),
        (
            "udacity",
            "def evaluate_all(*arguments):\n    return value_iteration(*arguments)\n"
            "def policy_iteration(env, gamma=1, theta=1e-8):\n"
            "    return evaluate_all(env, gamma, theta)",
        ),
    ],
)
def test_staff_notes_policy_iteration_only_calls_value_iteration_names_the_callee(
    assignment, source
):
    content = build_solution_notebook(assignment, policy_iteration=None, after=[source])
    result = grade_notebook(
        content,
        assignment,
        only=["policy_iteration"],
    )
    assert get_failed_exercises(result) == {}
    assert "only calls `value_iteration`" in result.exercises[0].staff_notes[0]


def test_staff_notes_policy_iteration_warm_started_by_value_iteration_is_empty():
    change = "[1 for s in states]", "[greedy_policy(s, value_iteration(0.5, 0.1)) for s in states]"
    content = build_solution_notebook(policy_iteration=change)
    result = grade_notebook(content, only=["policy_iteration"])
    assert result.exercises[0].staff_notes == ()
