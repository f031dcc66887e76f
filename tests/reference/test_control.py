import contextlib
import itertools

import numpy as np
import pytest
from gymnasium.envs.toy_text.frozen_lake import generate_random_map
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import reference as dp
from tests.reference.models import (
    build_deterministic_mdp,
    gammas,
    generate_mdps,
    load_gymnasium_mdp,
    quick,
    seeds,
)

each_solver = pytest.mark.parametrize(
    "solve",
    [
        pytest.param(dp.policy_iteration, id="policy"),
        pytest.param(lambda mdp, gamma: dp.value_iteration(mdp, gamma, 1e-10), id="value"),
        pytest.param(
            lambda mdp, gamma: dp.value_iteration(mdp, gamma, 1e-10, in_place=True), id="in place"
        ),
        pytest.param(
            lambda mdp, gamma: dp.truncated_policy_iteration(mdp, gamma, 3, 1e-10), id="truncated"
        ),
    ],
)


@each_solver
@pytest.mark.parametrize(
    ("name", "rewards", "gamma", "first"),
    [
        ("FrozenLake-v1", "state", 0.95, 0.171448),
        ("FrozenLake-v1", "transition", 0.95, 0.180472),
        ("FrozenLake-v1", "transition", 1, 14 / 17),
        ("FrozenLake-v1", "state", 1, 14 / 17),
        ("FrozenLake8x8-v1", "transition", 1, 1),
        ("Taxi-v4", "transition", 0.9, 17),
        ("Taxi-v4", "transition", 1, 19),
        ("CliffWalking-v1", "transition", 0.9, -7.712321),
        ("CliffWalking-v1", "transition", 1, -14),
    ],
)
def test_solver_standard_environment_attains_known_values(solve, name, rewards, gamma, first):
    mdp = load_gymnasium_mdp(name, rewards)
    values, policy, _ = solve(mdp, gamma)
    assert values[0] == pytest.approx(first, abs=5e-7)
    assert_allclose(dp.policy_evaluation(mdp, policy, gamma), values, atol=1e-7)


def build_quantecon_model(mdp, gamma):
    """Return the same problem from the table alone, with an extra absorbing state."""
    from quantecon.markov import DiscreteDP

    sink = mdp.n_states
    rewards, probabilities = (
        np.zeros((sink + 1, mdp.n_actions)),
        np.zeros((sink + 1, mdp.n_actions, sink + 1)),
    )
    probabilities[sink, :, sink] = 1
    for state, lists in mdp.to_table().items():
        for action, outcomes in lists.items():
            for probability, to, reward, done in outcomes:
                if mdp.state_rewards is not None:
                    reward, done = mdp.state_rewards[state], mdp.terminal[state]
                rewards[state, action] += probability * reward
                probabilities[state, action, sink if done else to] += probability
    return DiscreteDP(rewards, probabilities, gamma)


@quick
@given(generate_mdps(), gammas)
def test_solvers_random_mdp_match_quantecon(mdp, gamma):
    peer = build_quantecon_model(mdp, gamma)
    expected = peer.value_iteration(epsilon=1e-11, max_iter=100_000).v
    exact = dp.policy_iteration(mdp, gamma)
    assert_allclose(exact.values, expected[:-1], atol=1e-10)
    assert_allclose(
        dp.linear_programming(mdp, gamma).values, expected[:-1], atol=1e-7 / (1 - gamma)
    )
    assert_allclose(peer.evaluate_policy(np.append(exact.policy, 0)), expected, atol=1e-10)
    assert_allclose(
        dp.truncated_policy_iteration(mdp, gamma, 2, 1e-10).values, expected[:-1], atol=1e-8
    )
    assert_allclose(
        dp.q_value_iteration(mdp, gamma, 1e-10),
        (peer.R + gamma * peer.Q @ expected)[:-1],
        atol=1e-8,
    )
    for in_place in (False, True):
        approximate = dp.value_iteration(mdp, gamma, 1e-3, in_place=in_place).values
        assert np.abs(approximate - expected[:-1]).max() <= 1e-3 * gamma / (1 - gamma) + 1e-10


def test_solvers_large_mdp_match_quantecon():
    mdp = load_gymnasium_mdp("Taxi-v4", is_rainy=True)
    expected = build_quantecon_model(mdp, 0.95).policy_iteration(max_iter=30).v
    assert_allclose(dp.policy_iteration(mdp, 0.95).values, expected[:-1], atol=1e-9)


@quick
@given(generate_mdps())
def test_backward_induction_agrees_with_quantecon(mdp):
    from quantecon.markov import backward_induction

    final = None if mdp.state_rewards is None else np.append(mdp.state_rewards, 0)
    expected, _ = backward_induction(build_quantecon_model(mdp, 0.9), 4, final)
    values, policy = dp.backward_induction(mdp, 4, 0.9)
    assert_allclose(values, expected[:, :-1], atol=1e-12)
    for time, actions in enumerate(policy):
        assert_allclose(
            dp.truncated_policy_evaluation(mdp, actions, values[time + 1], 1, 0.9), values[time]
        )


def test_value_iteration_history_yields_every_sweep():
    mdp = build_deterministic_mdp([(0, 1)])
    assert [values[0] for values in dp.value_iteration_history(mdp, 0.5, 0.3)] == [1, 1.5, 1.75]
    assert dp.value_iteration(mdp, 0.5, 0.3).iterations == 3


@quick
@given(seeds, st.integers(4, 13), st.sampled_from([0.9, 0.999, 1.0]), st.booleans())
def test_policy_iteration_tied_actions_terminates(seed, side, gamma, slippery):
    mdp = load_gymnasium_mdp(
        "FrozenLake-v1", desc=generate_random_map(side, 0.9, seed), is_slippery=slippery
    )
    start = np.random.default_rng(seed).integers(4, size=mdp.n_states)
    values = dp.policy_iteration(mdp, gamma, start).values
    assert_allclose(dp.bellman_backup(mdp, values, gamma), values, atol=1e-10)
    assert_allclose(dp.policy_iteration(mdp, gamma).values, values, atol=1e-8)


@settings(quick, max_examples=150)
@given(seeds, st.integers(1, 2))
def test_policy_iteration_gamma_1_matches_exhaustive_search(seed, outcomes):
    mdp = dp.random_mdp(seed, 5, 2, outcomes=outcomes, reward_range=(-1, 0), decimals=1)
    worth = []
    for policy in itertools.product(range(2), repeat=5):
        with contextlib.suppress(dp.NotConverged):
            worth.append(dp.policy_evaluation(mdp, policy, 1))
    start = np.random.default_rng(seed).integers(2, size=5)
    assert_allclose(dp.policy_iteration(mdp, 1, start).values, np.max(worth, axis=0), atol=1e-9)


@each_solver
def test_solver_gamma_1_prefers_zero_reward_cycle_to_net_loss(solve):
    values, policy, _ = solve(build_deterministic_mdp([(1, 1), (0, 0)], [(2, -2), (2, -2)]), 1)
    assert (values.tolist(), policy[0]) == ([0, -2, 0], 1)


def test_q_value_iteration_gamma_1_returns_attainable_values():
    assert dp.q_value_iteration(
        build_deterministic_mdp([(1, 1), (0, 0)], [(2, -2), (2, -2)]), 1, 1e-6
    )[0].tolist() == [-1, 0]


@pytest.mark.parametrize(
    "mdp", [build_deterministic_mdp([(1, 0), (0, 1)]), build_deterministic_mdp([(0, -1), (0, -2)])]
)
def test_solver_gamma_1_infinite_optimum_raises(mdp):
    with pytest.raises(dp.NotConverged):
        dp.policy_iteration(mdp, 1)
    with pytest.raises(dp.NotConverged):
        dp.value_iteration(mdp, 1, 10)
