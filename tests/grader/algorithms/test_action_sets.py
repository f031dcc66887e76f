"""Grading on environments whose states have different actions."""

import warnings

import pytest

from grader.algorithms.audit import audit_suite
from grader.algorithms.loading import load_assignment
from grader.algorithms.suite_building import build_suite
from tests.grader.algorithms.test_families import EXAMPLES, grade_example
from tests.marking import get_exercise_result, get_failed_exercises, get_suite

EXAMPLE = EXAMPLES / "action-sets.toml"
SIGNATURES = {
    "policy_evaluation": ("policy_matrix gamma threshold", "values"),
    "truncated_policy_evaluation": ("policy steps values gamma", "values"),
    "bellman_backup": ("values gamma", "values"),
    "q_from_v": ("values gamma state", "action_values"),
    "q_backup": ("q_values gamma", "q_values"),
    "greedy_policy": ("values gamma", "policy_matrix"),
    "hill_climbing": ("values", "policy"),
    "policy_from_q": ("q_values", "policy"),
    "q_value_iteration": ("gamma threshold", "q_values"),
    "policy_iteration": ("gamma threshold initial_policy", "policy"),
    "truncated_policy_iteration": ("gamma threshold steps", "values"),
    "backward_induction": ("steps gamma", "policy_by_step"),
    "linear_programming": ("gamma", "values"),
    "goal_chance": ("policy steps", "chance"),
    "q_policy_evaluation": ("policy_matrix gamma threshold", "q_values"),
    "policy_backup": ("policy_matrix values gamma state", "value"),
    "truncated_value_iteration": ("steps gamma", "q_values"),
    "asynchronous_value_iteration": ("steps gamma", "values"),
    "value_iterates": ("steps gamma", "policy_by_step"),
    "policy_iterates": ("steps gamma", "policy_by_step"),
    "prioritized_sweeping": ("steps threshold gamma", "values"),
    "soft_value_iteration": ("gamma threshold", "q_values"),
}


def test_build_suite_four_state_example_has_published_values_and_similar_hidden_mdps():
    cases = get_suite(EXAMPLE).exercises["evaluate"]
    assert cases.public_cases[0].expected.accepted["values"][0] == pytest.approx([0, 2, 2, 0])
    instances = [case.inputs.instance for case in cases.hidden_cases.regular]
    assert not instances[0].mdp.selectable.all()
    for instance in instances:
        model = instance.model
        assert [state for state, row in model.table.items() if not row] == model.terminal
        assert model.n_actions == len(model.build_view("actions")) == 4


def test_grade_unavailable_action_fails_with_its_name():
    result = grade_example("action-sets", "return V, policy", "return V, [0] + policy[1:]")
    assert get_failed_exercises(result) == {"solve": "unavailable-action"}
    evidence = get_exercise_result(result, "solve").feedback.evidence
    assert "left, which is not available" in evidence.problem.message


def test_grade_incorrect_dependency_is_named_and_stubbed():
    result = grade_example(
        "action-sets", "sum(p * (r + gamma * V[t])", "sum(p * gamma * (r + V[t])"
    )
    assert get_failed_exercises(result) == {"q_value": "reward-discounted"}


@pytest.mark.slow
@pytest.mark.parametrize("rewards", ["transition", "state"])
def test_audit_every_algorithm_with_action_sets_has_no_gaps(rewards, tmp_path):
    text = EXAMPLE.read_text().split("[[exercises]]")[0].replace('"transition"', f'"{rewards}"')
    for name, (roles, output) in SIGNATURES.items():
        if (name, rewards) == ("prioritized_sweeping", "state"):
            continue  # not supported
        arguments = ", ".join(f'{role} = "{role}"' for role in ["table", *roles.split()])
        text += f'[[exercises]]\nname = "{name}"\nalgorithm = "{name}"\n'
        text += f'arguments = {{ {arguments} }}\nreturns = ["{output}"]\n'
    (tmp_path / "assignment.toml").write_text(text)
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        suite = build_suite(load_assignment(str(tmp_path)), 1)
        assert [gap for audit in audit_suite(suite) for gap in audit.gaps] == []
        for cases in suite.exercises.values():
            assert any(cases.diagnostics.example_rounds.value)
