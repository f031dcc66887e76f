import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from reference import (
    MDP,
    NotConverged,
    iterative_policy_evaluation,
    policy_evaluation,
    truncated_policy_evaluation,
)
from tests.reference.models import (
    build_deterministic_mdp,
    gammas,
    generate_mdps,
    load_gymnasium_mdp,
    quick,
    seeds,
)


def test_policy_evaluation_four_states_matches_known_values():
    mdp = build_deterministic_mdp([(1, -1), (2, -3)], [(0, -1), (3, 5)], [(0, -1), (3, 5)])
    coin = np.full((4, 2), 0.5)
    assert_allclose(policy_evaluation(mdp, coin, 1), [0, 2, 2, 0], atol=1e-12)
    assert_allclose(iterative_policy_evaluation(mdp, coin, 1, 1e-10), [0, 2, 2, 0], atol=1e-8)
    assert truncated_policy_evaluation(mdp, coin, np.zeros(4), 1, 1, in_place=True).tolist() == [
        -2,
        1,
        1,
        0,
    ]
    assert truncated_policy_evaluation(mdp, coin, np.zeros(4), 1, 1).tolist() == [-2, 2, 2, 0]


@quick
@given(generate_mdps(), gammas, seeds, st.booleans(), st.booleans())
def test_iterative_evaluation_error_is_within_bound(mdp, gamma, seed, in_place, stochastic):
    probabilities = np.random.default_rng(seed).dirichlet(np.ones(mdp.n_actions), mdp.n_states)
    policy = probabilities if stochastic else probabilities.argmax(axis=1)
    exact = policy_evaluation(mdp, policy, gamma)
    swept = iterative_policy_evaluation(mdp, policy, gamma, 1e-3, in_place=in_place)
    assert np.abs(swept - exact).max() <= 1e-3 * gamma / (1 - gamma) + 1e-12
    assert_allclose(
        truncated_policy_evaluation(mdp, policy, exact, 3, gamma, in_place=in_place),
        exact,
        atol=1e-12,
    )


def test_policy_evaluation_gamma_1_zero_reward_cycle_has_value_0():
    assert policy_evaluation(
        build_deterministic_mdp([(1, 7)], [(2, 0)], [(1, 0)]), [0] * 4, 1
    ).tolist() == [
        7,
        0,
        0,
        0,
    ]
    assert_allclose(
        policy_evaluation(load_gymnasium_mdp("FrozenLake-v1"), [3] * 16, 1)[:4], 0, atol=1e-15
    )


def test_policy_evaluation_gamma_1_zero_mean_reward_has_value_0():
    mdp = MDP.from_table([[[(0.1, 0, 3, False), (0.3, 0, -1, False), (0.6, 0, 0, False)]]])
    assert_allclose(policy_evaluation(mdp, [0], 1), 0, atol=1e-15)


@pytest.mark.parametrize(
    "mdp",
    [
        build_deterministic_mdp([(0, -1e-6)]),
        build_deterministic_mdp([(1, 1)], [(0, -1)]),
        load_gymnasium_mdp("Taxi-v4"),
    ],
)
def test_policy_evaluation_gamma_1_nonterminating_rewards_raise(mdp):
    with pytest.raises(NotConverged, match="never stop"):
        policy_evaluation(mdp, [0] * mdp.n_states, 1)
    with pytest.raises(NotConverged, match="never stop"):
        iterative_policy_evaluation(mdp, [0] * mdp.n_states, 1, 1e-3)
