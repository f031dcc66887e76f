import pickle
import subprocess
import sys
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.toy_text.frozen_lake import generate_random_map
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal

import reference
from reference import MDP, Outcomes, from_gymnasium, frozen_lake, policy_iteration, random_mdp
from tests.reference.models import generate_mdps, load_gymnasium_mdp, quick


@pytest.mark.parametrize(
    ("name", "states"),
    [
        ("FrozenLake-v1", [5, 7, 11, 12, 15]),
        ("CliffWalking-v1", [47]),
        ("Taxi-v4", [0, 85, 410, 475]),
    ],
)
def test_terminal_standard_environment_matches_known_states(name, states):
    assert np.flatnonzero(load_gymnasium_mdp(name).terminal).tolist() == states


def test_terminal_zero_probability_outcome_is_ignored():
    assert not MDP.from_table([[[(1.0, 0, 0, False), (0.0, 0, 0, True)]]]).terminal.any()


def test_from_table_repeated_next_states_are_summed():
    mdp = MDP.from_table(
        [[[(0.25, 0, 4, False), (0.25, 0, -8, False), (0.5, 1, 6, True)]], [[(1, 1, 0, True)]]]
    )
    assert mdp.rewards.tolist() == [[2], [0]]
    assert mdp.dense().tolist() == [[[0.5, 0]], [[0, 0]]]
    assert mdp.dense(continuing=False).tolist() == [[[0.5, 0.5]], [[0, 1]]]


def test_state_rewards_are_maximum_entry_rewards_including_terminal_states():
    mdp = MDP.from_table([[[(0.5, 1, 2, True), (0.5, 1, 6, True)]], [[(1, 1, 0, True)]]], "state")
    assert mdp.state_rewards.tolist() == [0, 6]
    assert policy_iteration(mdp, 0.5).values.tolist() == [3, 6]


def test_to_table_returns_python_scalars():
    env = gymnasium.make("CliffWalking-v1", is_slippery=True)
    table = from_gymnasium(env).to_table()
    assert table == env.unwrapped.P
    assert [type(part) for part in table[0][0][0]] == [float, int, float, bool]


@quick
@given(generate_mdps())
def test_mdp_table_array_and_pickle_round_trips_are_lossless(mdp):
    by_state = mdp.state_rewards is not None
    for copy in (
        MDP.from_table(mdp.to_table(), "state" if by_state else "transition"),
        MDP.from_arrays(
            mdp.dense(continuing=False),
            mdp.state_rewards if by_state else mdp.rewards,
            mdp.terminal,
        ),
        pickle.loads(pickle.dumps(mdp)),
    ):
        assert_allclose(copy.dense(), mdp.dense())
        assert_allclose(copy.rewards, mdp.rewards, atol=1e-12)


def test_from_arrays_transition_rewards_are_accepted():
    mdp = MDP.from_arrays([[[0.25, 0.75]], [[0, 1]]], [[[4, 8]], [[9, 0]]], terminal=[1])
    assert mdp.to_table() == {
        0: {0: [(0.25, 0, 4, False), (0.75, 1, 8, True)]},
        1: {0: [(1, 1, 0, True)]},
    }


@pytest.mark.parametrize("slippery", [True, False])
def test_frozen_lake_matches_gymnasium(slippery):
    rows = generate_random_map(7, seed=3)[2:]
    rows[0] = "S" + rows[0][1:]
    expected_mdp = load_gymnasium_mdp("FrozenLake-v1", desc=rows, is_slippery=slippery)
    for actual, expected in zip(
        frozen_lake(rows, slippery=slippery).outcomes, expected_mdp.outcomes, strict=True
    ):
        assert_allclose(actual, expected)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: MDP.from_table({}), "at least one state"),
        (lambda: MDP.from_table({1: {0: []}}), "numbered from 0"),
        (lambda: MDP.from_table([[[(1, 0, 0)]]]), "must list"),
        (lambda: MDP.from_table([[[]]]), "sum to 0,"),
        (lambda: MDP.from_table([[[(0.9, 0, 0, False)]]]), "state 0, action 0 sum to 0.9,"),
        (lambda: MDP.from_table([[[(2, 0, 0, False), (-1, 0, 0, False)]]]), "from 0 to 1"),
        (lambda: MDP.from_table([[[(np.nan, 0, 0, False)]]]), "from 0 to 1"),
        (lambda: MDP.from_table([[[(1, -1, 0, False)]]]), "next state"),
        (lambda: MDP.from_table([[[(1, 0.5, 0, False)]]]), "whole number"),
        (lambda: MDP.from_table([[[(1, 0, np.inf, False)]]]), "finite"),
        (lambda: MDP.from_table([[[(1, 0, 0, False)]]], "action"), "not to 'action'"),
        (lambda: MDP.from_arrays(np.ones((2, 1, 1)), [0, 0]), "Transitions must"),
        (lambda: MDP.from_arrays([[[1]]], [0, 0]), "Rewards must"),
        (lambda: MDP.from_arrays([[[1]]], [0], terminal=[1]), "from 0 to 0"),
        (lambda: frozen_lake(["SF", "G"]), "equally long"),
        (lambda: frozen_lake("SFFG"), "list of"),
        (lambda: load_gymnasium_mdp("Blackjack-v1"), "no table P"),
    ],
)
def test_mdp_invalid_model_raises(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.parametrize("n_states", [6, 150])
@pytest.mark.parametrize("gamma", [0.9, 1.0])
@pytest.mark.parametrize("kept", [slice(None, None, 3), slice(0)])
def test_mdp_without_validation_can_be_solved(n_states, gamma, kept):
    mdp = random_mdp(0, n_states, 2)
    fewer = Outcomes(*(column[kept] for column in mdp.outcomes))
    with pytest.raises(ValueError, match="not 1"):
        replace(mdp, outcomes=fewer)
    invalid = replace(mdp, outcomes=fewer, validate=False)
    *_, swept = reference.value_iteration_history(invalid, gamma, 1e-10, in_place=True)
    assert_allclose(policy_iteration(invalid, gamma).values, swept, atol=1e-7)
    assert_array_equal(invalid.dense().sum(axis=2) < 1, True)


def test_small_mdp_imports_neither_scipy_nor_gymnasium():
    code = (
        "import sys, reference as r; r.policy_iteration(r.frozen_lake(['SF', 'HG']), 1.0);"
        "sys.exit('scipy' in sys.modules or 'gymnasium' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("convention", ["transition", "state"])
@pytest.mark.parametrize(
    ("column", "entries"),
    [
        ("state", [0, 0, 0]),
        ("action", [0, 0, 0]),
        ("probability", [0.5, 0.25, 0.75]),
        ("next_state", [1, 0, 0]),
        ("reward", [4.0, 5.0, 6.0]),
        ("terminated", [True, False, False]),
    ],
)
def test_replace_outcomes_any_column_leaves_no_stale_array(convention, column, entries):
    table = [[[(1, 0, 1, False)], [(1, 1, 2, False)]], [[(1, 1, 3, False)]]]
    mdp = MDP.from_table(table, convention).replace_outcomes(**{column: np.array(entries)})
    expected = MDP(2, 2, mdp.outcomes, mdp.state_rewards, validate=False)
    for name in ("available", "rewards", "transitions", "terminal"):
        np.testing.assert_array_equal(getattr(mdp, name), getattr(expected, name))
