"""Audits the generated cases with simulated solvers, on several seeds."""

from dataclasses import replace

import numpy as np
import pytest

from grader.algorithms.audit import audit_suite
from grader.algorithms.registry import get_case_options, list_correct_configs, simulate_error_ratio
from grader.algorithms.simulation import SolverConfig
from grader.grading.comparison import compute_error_ratio
from tests.marking import get_suite, mark_slow_after_first

BUILT_INS = pytest.mark.parametrize("assignment", ["inf581", "udacity", "russell-norvig"])
SEEDS = pytest.mark.parametrize("seed", mark_slow_after_first(1, 2))


@BUILT_INS
@SEEDS
def test_hidden_cases_accept_correct_solvers(assignment, seed):
    for cases in get_suite(assignment, seed).exercises.values():
        for name, config in list_correct_configs(cases.exercise).items():
            for form in (
                config,
                replace(config, max_sweeps=1000, in_place=True, returns_previous=not config.exact),
            ):
                assert (
                    max(simulate_error_ratio(case, form) for case in cases.hidden_cases.list_all())
                    <= 1
                ), (
                    cases.exercise.name,
                    name,
                )


@BUILT_INS
@SEEDS
@pytest.mark.parametrize("in_place", [False, True])
def test_hidden_cases_reject_a_loose_stopping_rule(assignment, seed, in_place):
    config = SolverConfig(
        exact=False, in_place=in_place, threshold_factor=5, fallback_threshold=1e-3
    )
    for cases in get_suite(assignment, seed).exercises.values():
        if get_case_options(cases.exercise).has_stopping_rule:
            assert (
                max(simulate_error_ratio(case, config) for case in cases.hidden_cases.regular) > 1.5
            ), cases.exercise.name


@pytest.mark.parametrize("assignment", ["inf581", "udacity"])
def test_long_case_rejects_its_cap(assignment):
    long_cases = [
        item
        for cases in get_suite(assignment).exercises.values()
        for item in cases.hidden_cases.long.items()
    ]
    assert (
        min(
            simulate_error_ratio(
                case, SolverConfig(exact=False, in_place=True, max_sweeps=min(cap, 650))
            )
            for cap, case in long_cases
        )
        > 1.2
    )


@BUILT_INS
@SEEDS
def test_solver_cases_reject_constant_and_random_policies(assignment, seed):
    rng = np.random.default_rng(seed)
    for cases in get_suite(assignment, seed).exercises.values():
        if cases.traits.is_solver and cases.exercise.returns != ("values",):
            for case in cases.public_cases + cases.hidden_cases.list_all():
                if (
                    case.inputs.has_equal_changes
                    and case.inputs.threshold == cases.exercise.get_default("threshold")
                ):
                    continue  # a precision test, with rewards below the tie tolerance
                n_states, n_actions = case.inputs.instance.mdp.rewards.shape
                rows = [*np.eye(n_actions), np.full(n_actions, 1 / n_actions)]
                policies = [np.tile(row, (n_states, 1)) for row in rows]
                policies.append(np.eye(n_actions)[rng.integers(n_actions, size=n_states)])
                assert min(compute_error_ratio(case, {"policy": policy}) for policy in policies) > 1


def write_assignment(directory, exercise):
    path = directory / "assignment.toml"
    path.write_text(f"""
        title = "Defaults"
        rewards = "transition"
        environments = [{{ id = "FrozenLake-v1", options = {{ desc = ["SFF", "FHG"] }} }}]
        [[exercises]]
        name = "solve"
        {exercise}
    """)
    return path


def test_truncated_evaluation_uses_given_values_and_defaults(tmp_path):
    exercise = """
        algorithm = "truncated_policy_evaluation"
        arguments = { env = "env", pi = "policy", V = "values", sweeps = "steps", gamma = "gamma" }
        defaults = { sweeps = 7, gamma = 1 }
        given_values = [1, 2, 3, 4, 0, 0]
        returns = ["values"]
    """
    suite = get_suite(write_assignment(tmp_path, exercise))
    inputs = [case.inputs for case in suite.exercises["solve"].public_cases]
    assert inputs[0].values.tolist() == [1, 2, 3, 4, 0, 0]
    assert 7 in {each.steps for each in inputs}
    assert 1 in {each.gamma for each in inputs}
    assert audit_suite(suite)[0].untested == []


def test_audit_unsafe_default_gamma_is_reported_as_untested(tmp_path):
    exercise = """
        algorithm = "policy_iteration"
        arguments = { env = "env", gamma = "gamma" }
        defaults = { gamma = 1 }
        returns = ["policy"]
    """
    [audit] = audit_suite(get_suite(write_assignment(tmp_path, exercise)))
    assert audit.gaps == []
    assert [message.partition(":")[0] for message in audit.untested] == [
        "The default gamma=1 is untested"
    ]
