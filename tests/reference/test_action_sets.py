"""MDPs whose states have different actions."""

import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose

import reference as dp
from tests.reference.models import generate_mdps, quick

FOUR_STATES = dp.MDP.from_table(
    [
        {2: [(1, 1, -1, False)], 1: [(1, 2, -3, False)]},
        {0: [(1, 0, -1, False)], 1: [(1, 3, 5, True)]},
        {3: [(1, 0, -1, False)], 2: [(1, 3, 5, True)]},
        {},
    ]
)


@pytest.mark.parametrize("in_place", [False, True])
def test_evaluation_four_state_example_matches_published_values(in_place):
    policy = FOUR_STATES.available / 2
    assert_allclose(dp.policy_evaluation(FOUR_STATES, policy, 1), [0, 2, 2, 0], atol=1e-12)
    values = dp.iterative_policy_evaluation(FOUR_STATES, policy, 1, 1e-10, in_place=in_place)
    assert_allclose(values, [0, 2, 2, 0], atol=1e-8)


def test_policy_iteration_undiscounted_takes_only_available_actions():
    values, policy, _ = dp.policy_iteration(FOUR_STATES, 1)
    assert_allclose(values, [4, 5, 5, 0])
    assert policy[:3].tolist() == [2, 1, 2]


def test_policy_matrix_unavailable_action_raises():
    with pytest.raises(ValueError, match="action 0, which is unavailable in state 0"):
        dp.policy_matrix(FOUR_STATES, [0, 1, 2, 0])


@quick
@given(generate_mdps(varying_actions=True, reward_range=(-3, 1)))
def test_solvers_varying_actions_match_quantecon_state_action_form(mdp):
    from quantecon.markov import DiscreteDP

    mdp = mdp.restrict_actions(~mdp.terminal[:, None])
    sink, table = mdp.n_states, mdp.to_table()
    pairs = [(state, action) for state in table for action in table[state] or [0]] + [(sink, 0)]
    rewards, probabilities = np.zeros(len(pairs)), np.zeros((len(pairs), sink + 1))
    for index, (state, action) in enumerate(pairs):
        for p, next_state, reward, _ in table.get(state, {}).get(action, [(1, sink, 0, True)]):
            probabilities[index, next_state] += p
            rewards[index] += p * reward
        if mdp.state_rewards is not None and state != sink:
            rewards[index] = mdp.state_rewards[state]
    peer = DiscreteDP(rewards, probabilities, 0.8, *np.array(pairs).T.copy())
    expected = peer.value_iteration(epsilon=1e-10, max_iter=10_000).v[:-1]
    for values, policy, _ in (
        dp.policy_iteration(mdp, 0.8),
        dp.value_iteration(mdp, 0.8, 1e-9),
        dp.value_iteration(mdp, 0.8, 1e-9, in_place=True),
        dp.truncated_policy_iteration(mdp, 0.8, 3, 1e-9),
        dp.linear_programming(mdp, 0.8),
    ):
        assert_allclose(values, expected, atol=1e-6)
        assert_allclose(dp.policy_evaluation(mdp, policy, 0.8), expected, atol=1e-6)
    assert_allclose(dp.q_value_iteration(mdp, 0.8, 1e-9).max(axis=1), expected, atol=1e-6)
    assert_allclose(dp.backward_induction(mdp, 100, 0.8)[0][0], expected, atol=1e-6)
