import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reference import best_goal_chance, random_mdp
from tests.reference.models import conventions, quick, seeds


@quick
@given(
    seeds,
    st.integers(2, 4),
    st.integers(1, 5),
    conventions,
    st.booleans(),
    st.sampled_from([None, 1]),
)
def test_random_mdp_meets_documented_guarantees(
    seed, outcomes, terminal, rewards, absorbing, decimals
):
    options = {
        "outcomes": outcomes,
        "terminal": terminal,
        "absorbing": absorbing,
        "decimals": decimals,
    }
    mdp = random_mdp(seed, 12, 2, rewards=rewards, reward_range=(-5, 3), **options)
    assert mdp.terminal.sum() == terminal
    assert not mdp.terminal[0]
    entered, repeats = set(), 0
    for state, lists in mdp.to_table().items():
        assert best_goal_chance(mdp, mdp.terminal, 12, state) > 0
        for rows in lists.values():
            if absorbing and mdp.terminal[state]:
                assert rows == [
                    (
                        1.0,
                        state,
                        min(0, mdp.state_rewards[state]) if rewards == "state" else 0,
                        True,
                    )
                ]
                continue
            probabilities, targets, outcome_rewards, terminated = map(
                np.array, zip(*rows, strict=True)
            )
            assert len(set(probabilities[probabilities > 0])) == len(rows) == outcomes
            assert (terminated == mdp.terminal[targets]).all()
            assert -5 <= outcome_rewards.min() <= outcome_rewards.max() <= 3
            assert rewards != "state" or (outcome_rewards == mdp.state_rewards[targets]).all()
            assert (
                decimals is None
                or (
                    (probabilities.round(1) == probabilities)
                    & (outcome_rewards.round() == outcome_rewards)
                ).all()
            )
            if not mdp.terminal[state]:
                entered |= set(targets)
                repeats += len(set(targets)) < outcomes
    assert entered == set(range(12))
    assert repeats


def test_random_mdp_same_seed_is_reproducible():
    table = random_mdp(1, 5, 2).to_table()
    assert (
        table
        == random_mdp(np.random.default_rng(1), 5, 2).to_table()
        != random_mdp(2, 5, 2).to_table()
    )


def test_random_mdp_explicit_terminal_states_are_used():
    assert np.flatnonzero(random_mdp(0, 6, 2, terminal=[0, 4]).terminal).tolist() == [0, 4]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"terminal": 3}, "from 0 to 2"),
        ({"terminal": [3]}, "from 0 to 2"),
        ({"terminal": [0, 1, 2]}, "must not be terminal"),
        ({"outcomes": 0}, "outcomes must be at least one"),
        ({"outcomes": 5, "decimals": 1}, "decimals"),
        ({"reward_range": (0.2, 0.8), "decimals": 1}, "no whole reward"),
    ],
)
def test_random_mdp_invalid_options_raise(options, message):
    with pytest.raises(ValueError, match=message):
        random_mdp(0, 3, 2, **options)
