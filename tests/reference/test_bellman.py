import numpy as np
import pytest
from gymnasium.envs.toy_text.frozen_lake import generate_random_map
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal

import reference as dp
from reference.matrices import Banded
from tests.reference.models import (
    build_deterministic_mdp,
    gammas,
    generate_mdps,
    load_gymnasium_mdp,
    quick,
)


def compute_action_values(mdp, lists, state, values, gamma):
    """One state's Q, written as a student would write it."""
    if mdp.state_rewards is None:
        return [
            sum(p * (r + gamma * values[to] * (not done)) for p, to, r, done in each)
            for each in lists.values()
        ]
    discount = 0 if mdp.terminal[state] else gamma
    return [
        mdp.state_rewards[state] + discount * sum(p * values[to] for p, to, *_ in each)
        for each in lists.values()
    ]


def assert_sweeps_match_loops(mdp, gamma):
    rng = np.random.default_rng(0)
    values, policy = (
        rng.normal(size=mdp.n_states),
        rng.dirichlet(np.ones(mdp.n_actions), mdp.n_states),
    )
    values.flags.writeable = False
    table = mdp.to_table()
    q = np.array(
        [compute_action_values(mdp, lists, state, values, gamma) for state, lists in table.items()]
    )
    assert_allclose(dp.q_from_v(mdp, values, gamma), q, atol=1e-12)
    assert_allclose(dp.bellman_backup(mdp, values, gamma), q.max(axis=1), atol=1e-12)
    assert_allclose(
        dp.q_backup(mdp, values[:, None] - np.arange(mdp.n_actions), gamma), q, atol=1e-12
    )
    assert_allclose(
        dp.sweep(mdp, values, gamma, dp.under(policy)), (q * policy).sum(axis=1), atol=1e-12
    )
    greedy, expected = values.copy(), values.copy()
    for state, lists in table.items():
        greedy[state] = max(compute_action_values(mdp, lists, state, greedy, gamma))
        expected[state] = policy[state] @ compute_action_values(mdp, lists, state, expected, gamma)
    assert_allclose(dp.sweep(mdp, values, gamma, dp.best, in_place=True), greedy, atol=1e-12)
    assert_allclose(
        dp.sweep(mdp, values, gamma, dp.under(policy), in_place=True), expected, atol=1e-12
    )


@quick
@given(generate_mdps(), gammas)
def test_sweep_random_mdp_matches_explicit_loops(mdp, gamma):
    assert_sweeps_match_loops(mdp, gamma)


@pytest.mark.parametrize("rewards", ["transition", "state"])
def test_sweep_sparse_storage_matches_explicit_loops(rewards):
    lake, scattered = (
        dp.frozen_lake(generate_random_map(20, seed=0), rewards=rewards),
        load_gymnasium_mdp("Taxi-v4", rewards),
    )
    assert isinstance(lake.transitions, Banded)
    for mdp in (lake, scattered, dp.random_mdp(0, 200, 3, rewards=rewards)):
        assert_sweeps_match_loops(mdp, 0.9)


def test_greedy_selection_returns_best_actions():
    mdp = build_deterministic_mdp([(0, 0), (1, 1)])
    assert dp.greedy_policy(mdp, [4, 99], 0.5)[0] == 0
    assert dp.policy_improvement(mdp, [1, 0], 0.5)[0].tolist() == [0, 1]
    assert dp.best_actions([[1, 0.95, 0.8]], 0.1).tolist() == [[True, True, False]]


def test_hill_climbing_counts_the_utility_of_terminal_states_and_no_reward():
    mdp = build_deterministic_mdp([(0, 50), (1, 0)])
    assert_array_equal(dp.expected_utilities(mdp, [1, 2]), [[1, 2], [2, 2]])
    assert dp.hill_climbing(mdp, [1, 2])[0] == 1


@pytest.mark.parametrize(
    "policy", [[0], [0, 2], [0, -1], [0.5, 0], [[1, 1], [1, 0]], [[2, -1], [1, 0]]]
)
def test_policy_matrix_invalid_policy_raises(policy):
    with pytest.raises(ValueError, match=r"policy|action"):
        dp.policy_matrix(build_deterministic_mdp([(0, 0), (1, 1)]), policy)


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize(("values", "gamma"), [([0], 0.5), ([0, 0], 1.1), ([0, 0], np.nan)])
def test_sweep_invalid_values_or_gamma_raises(values, gamma, in_place):
    with pytest.raises(ValueError, match="must"):
        dp.sweep(build_deterministic_mdp([(1, 0)]), values, gamma, dp.best, in_place=in_place)
