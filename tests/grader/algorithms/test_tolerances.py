"""The tolerances bound the error of a correct iteration, and little more."""

from dataclasses import replace

import numpy as np
import pytest

import reference
from grader.algorithms.cases.constructed import build_constructed_cases
from grader.algorithms.mdp_data import export_mdp
from grader.algorithms.registry import build_case, simulate_error_ratio
from grader.algorithms.simulation import SolverConfig
from grader.algorithms.spec import IllConditionedCaseError
from grader.algorithms.tolerances import (
    compute_rounding_tolerance,
    compute_sampling_tolerance,
    compute_stopping_tolerance,
)
from grader.assignment.schema import Exercise, HiddenMdpSettings
from grader.suite import CaseInputs, ProblemInstance

EXERCISE = Exercise(
    name="solve",
    algorithm="value_iteration",
    arguments={"env": "env", "gamma": "gamma", "theta": "threshold"},
    returns=("values",),
    gammas=(0.9,),
)


def build_inputs(mdp, gamma, threshold):
    instance = ProblemInstance("an MDP", export_mdp(mdp), ("action",) * mdp.n_actions)
    return CaseInputs(EXERCISE, instance, instance, gamma, threshold)


def build_geometric_mdp(termination_probability):
    """Return an MDP whose episodes last 1 / termination_probability steps on average."""
    outcomes = [(1 - termination_probability, 0, 1, False), (termination_probability, 1, 1, True)]
    return reference.MDP.from_table([[outcomes], [[(1, 1, 0, True)]]])


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("gamma", [0.5, 0.95, 1])
@pytest.mark.parametrize("norm", [np.max, np.mean, np.linalg.norm])
def test_stopping_tolerance_any_norm_bounds_the_last_two_iterates(seed, gamma, norm):
    mdp = reference.random_mdp(seed, 8, 3, terminal=3, reward_range=(-10, 10))
    policy = np.full((8, 3), 1 / 3)
    exact = reference.policy_evaluation(mdp, policy, gamma)
    *_, previous, last = reference.converge(
        lambda values: reference.sweep(mdp, values, gamma, reference.under(policy)),
        np.zeros(8),
        1e-3,
        change=lambda old, new: norm(abs(new - old)),
    )
    tolerance = compute_stopping_tolerance(
        build_inputs(mdp, gamma, 1e-3), exact, policy > 0, policy
    )
    assert 0 < np.abs([previous - exact, last - exact]).max() <= tolerance


@pytest.mark.parametrize("state_count", [8, 16, 64])
@pytest.mark.parametrize("in_place", [False, True])
def test_stopping_tolerance_equal_changes_accepts_mean_and_rejects_factor_5(state_count, in_place):
    handout = build_inputs(reference.random_mdp(0, state_count, 4), 0.9, None).instance
    config = SolverConfig(in_place=in_place)
    mean = replace(config, change=lambda old, new: abs(new - old).mean(), returns_previous=True)
    cases = build_constructed_cases(EXERCISE, handout, HiddenMdpSettings())
    assert [case.inputs.has_equal_changes for case in cases] == [True, True]
    for case in cases:
        assert simulate_error_ratio(case, mean) <= 1
        assert simulate_error_ratio(case, replace(config, threshold_factor=5)) > 1


def test_stopping_tolerance_gamma_1_scales_with_expected_episode_length():
    case = build_case(build_inputs(build_geometric_mdp(1 / 20), 1, 1e-3))
    assert case.expected.tolerance == pytest.approx((2 * 1e-3 + 20 * 1e-5) * 20, rel=0.01)


def test_stopping_tolerance_gamma_1_very_long_episodes_raise():
    with pytest.raises(IllConditionedCaseError):
        build_case(build_inputs(build_geometric_mdp(1 / 1000), 1, 1e-3))


@pytest.mark.parametrize("scale", [1e-3, 1, 1e6])
def test_rounding_tolerance_covers_float32_but_not_float16(scale):
    table = np.random.default_rng(0).uniform(-1, 1, 100)
    error = np.abs((table * scale).astype(np.float32) - table * scale).max()
    assert error <= compute_rounding_tolerance(table * scale)
    assert np.abs(table.astype(np.float16) - table).max() > compute_rounding_tolerance(table)


def test_sampling_tolerance_covers_estimates_at_maximum_variance():
    errors = np.abs(np.random.default_rng(0).binomial(2500, 0.5, 10_000) / 2500 - 0.5)
    assert errors.max() <= compute_sampling_tolerance(2500) <= 2 * errors.max()
