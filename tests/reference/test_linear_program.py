import pytest
from numpy.testing import assert_allclose

import reference as dp
from reference.linear_program import minimize_values
from tests.reference.models import build_deterministic_mdp, load_gymnasium_mdp


@pytest.mark.parametrize("name", ["FrozenLake8x8-v1", "CliffWalking-v1", "Taxi-v4"])
@pytest.mark.parametrize(("rewards", "gamma"), [("transition", 0.99), ("state", 0.5)])
def test_linear_programming_standard_environment_matches_policy_iteration(name, rewards, gamma):
    mdp = load_gymnasium_mdp(name, rewards)
    values, policy, _ = dp.linear_programming(mdp, gamma)
    expected = dp.policy_iteration(mdp, gamma).values
    assert_allclose(values, expected, rtol=0, atol=1e-7 / (1 - gamma))
    assert_allclose(dp.policy_evaluation(mdp, policy, gamma), expected, rtol=0, atol=1e-6)


def test_linear_programming_gamma_1_raises():
    with pytest.raises(ValueError, match=r"gamma must be in \[0, 1\); got 1"):
        dp.linear_programming(dp.random_mdp(0, 3, 2), 1)


def test_minimize_values_unbounded_program_raises():
    with pytest.raises(dp.NotConverged, match="no solution"):
        minimize_values(build_deterministic_mdp([(0, 0)]), 1)
