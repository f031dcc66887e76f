"""Counted iterations and soft values, against quantecon and the textbooks' published tables."""

import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose

import reference as dp
from tests.reference.models import build_deterministic_mdp, gammas, generate_mdps, quick
from tests.reference.test_control import build_quantecon_model

MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))


def build_grid(cells, terminal, rewards, slip):
    """Return the grid of `cells`, in which a move goes to each side with probability `slip`."""
    transitions = np.zeros((len(cells), 4, len(cells)))
    for state, action in np.ndindex(len(cells), 4):
        for turn, probability in ((0, 1 - 2 * slip), (1, slip), (-1, slip)):
            target = tuple(np.add(cells[state], MOVES[(action + turn) % 4]))
            is_move = target in cells and state not in terminal
            transitions[state, action, cells.index(target) if is_move else state] += probability
    return dp.MDP.from_arrays(transitions, rewards, terminal)


def build_sutton_barto_grid():
    rewards = np.outer([0, *[-1] * 14, 0], np.ones(4))
    return build_grid(list(np.ndindex(4, 4)), [0, 15], rewards, slip=0)


@pytest.mark.parametrize(
    ("sweep_count", "upper_half"),
    [
        (1, [0, -1, -1, -1, -1, -1, -1, -1]),
        (2, [0, -1.7, -2, -2, -1.7, -2, -2, -2]),
        (3, [0, -2.4, -2.9, -3, -2.4, -2.9, -3, -2.9]),
        (10, [0, -6.1, -8.4, -9, -6.1, -7.7, -8.4, -8.4]),
    ],
)
def test_truncated_evaluation_gridworld_matches_sutton_and_barto(sweep_count, upper_half):
    values = dp.truncated_policy_evaluation(
        build_sutton_barto_grid(), np.full((16, 4), 0.25), np.zeros(16), sweep_count, 1
    )
    assert_allclose(values, upper_half + upper_half[::-1], atol=0.0501)  # Figure 4.1


def test_q_policy_evaluation_gridworld_adds_one_step_to_published_values():
    q = dp.q_policy_evaluation(build_sutton_barto_grid(), np.full((16, 4), 0.25), 1)
    assert_allclose([q[11, 2], q[7, 2]], [-1, -15])  # down; Exercise 4.1


@pytest.mark.parametrize(
    "solve",
    [
        lambda mdp: dp.truncated_value_iteration(mdp, 1, 60),
        lambda mdp: dp.truncated_value_iteration(mdp, 1, 60, in_place=True, backwards=True),
        lambda mdp: dp.asynchronous_value_iteration(mdp, 1, 600),
        lambda mdp: dp.policy_iterates(mdp, 1, 6)[0][-1],
        lambda mdp: dp.soft_value_iteration(mdp, 1, 1e-5, 1e-8),
    ],
)
def test_solvers_four_by_three_world_match_russell_and_norvig(solve):
    cells = [cell for cell in np.ndindex(3, 4) if cell != (1, 1)]
    mdp = build_grid(cells, [3, 6], [*[-0.04] * 3, 1, -0.04, -0.04, -1, *[-0.04] * 4], slip=0.1)
    expected = [0.812, 0.868, 0.918, 1, 0.762, 0.660, -1, 0.705, 0.655, 0.611, 0.388]
    assert_allclose(solve(mdp), expected, atol=5e-4)


@pytest.mark.slow
@quick
@given(generate_mdps(), gammas)
def test_iterates_random_mdp_match_quantecon(mdp, gamma):
    peer, values = build_quantecon_model(mdp, gamma), np.zeros(mdp.n_states + 1)
    for row in dp.value_iterates(mdp, gamma, 4):
        assert_allclose(row, values[:-1], atol=1e-10)
        values = peer.bellman_operator(values)
    rows, policies = dp.policy_iterates(mdp, gamma, 3)
    for row, policy, improved in zip(rows, policies[:-1], policies[1:], strict=True):
        values = peer.evaluate_policy(np.append(policy, 0))
        assert_allclose(row, values[:-1], atol=1e-10)
        q = dp.q_policy_evaluation(mdp, policy, gamma)
        assert_allclose(q[range(len(q)), improved], peer.bellman_operator(values)[:-1], atol=1e-10)
    if mdp.state_rewards is None:
        optimum = peer.value_iteration(epsilon=1e-11, max_iter=100_000).v[:-1]
        values = dp.prioritized_sweeping(mdp, gamma, 10_000, 1e-10)
        assert_allclose(values[~mdp.terminal], optimum[~mdp.terminal], atol=1e-8)


def test_single_state_updates_chain_follow_their_order():
    chain = build_deterministic_mdp([(1, 1)], [(2, 2)], [(3, 8)])
    assert dp.asynchronous_value_iteration(chain, 0.5, 2).tolist() == [1, 2, 0, 0]
    assert dp.asynchronous_value_iteration(chain, 0.5, 5).tolist() == [2, 2, 8, 0]
    assert dp.prioritized_sweeping(chain, 0.5, 2, 1e-5).tolist() == [0, 6, 8, 0]
    assert dp.prioritized_sweeping(chain, 0.5, 9, 1e-5).tolist() == [4, 6, 8, 0]


def test_soft_value_iteration_self_loops_match_closed_form():
    mdp = build_deterministic_mdp([(0, 1), (0, 3)])
    expected = 2 * np.log(np.exp(1 / 2) + np.exp(3 / 2)) / (1 - 0.9)
    assert_allclose(dp.soft_value_iteration(mdp, 0.9, 2, 1e-12), [expected, 0])
