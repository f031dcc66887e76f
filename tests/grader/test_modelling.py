import gymnasium
import numpy as np
import pytest

import reference
from grader.modelling import Model, assert_same_model, build_mdp

TABLE = {"a": {"go": [(0.5, "a", 1, False), (0.5, "b", 2, True)]}}


def build_model(*outcomes, **other_actions):
    return Model.from_table({"a": {"go": list(outcomes), **other_actions}})


def test_assert_same_model_order_repeats_and_zeros_are_ignored():
    outcomes = (0.25, "b", 2, True), (0, "c", 9, False), (0.5, "a", 1, False), (0.25, "b", 2, True)
    assert_same_model(build_model(*outcomes, stay=[]), Model.from_table(TABLE))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (build_model((1, "a", 1, False)), "probability of next state 'a' is 1, not 0.5"),
        (build_model((0.5, "a", 3, False), (0.5, "b", 2, True)), "reward for .* is 3, not 1"),
        (build_model((0.5, "a", 1, False), (0.5, "b", 2, False)), r"\(terminated\) is 0,"),
        (build_model(*TABLE["a"]["go"], stay=[(1, "a", 0, False)]), "action 'stay'"),
        (build_model((np.nan, "a", 1, False)), "expected a list of"),
        (build_model((1, "a")), "expected a list of"),
        (Model.from_table(TABLE | {"z": TABLE["a"]}), "'z' should not exist"),
    ],
)
def test_assert_same_model_difference_is_named(model, message):
    with pytest.raises(AssertionError, match=message):
        assert_same_model(model, Model.from_table(TABLE))


def test_assert_same_model_action_rewards_are_compared_as_expectations():
    expected = Model.from_dicts({0: {0: {0: 0.5, 1: 0.5}}, 1: {0: {1: 1}}}, {0: {0: {1: 4}}})
    transitions = [[[0.5, 0.5]], [[0, 1]]]
    assert_same_model(Model.from_arrays(transitions, [[2], [0]]), expected)
    with pytest.raises(AssertionError, match="expected reward is 4, not 2"):
        assert_same_model(Model.from_arrays(transitions, [[4], [0]]), expected)


def test_build_mdp_map_has_the_values_of_its_table():
    table = gymnasium.make("FrozenLake-v1", desc=["SFF", "FHG"]).unwrapped.P
    mdps = build_mdp(Model.from_table(table)).mdp, reference.MDP.from_table(table)
    np.testing.assert_allclose(*(reference.policy_iteration(mdp, 0.9).values for mdp in mdps))


def test_build_mdp_invalid_distribution_fails():
    with pytest.raises(AssertionError, match=r"sum to 0\.5"):
        build_mdp(build_model((0.5, "a", 1, False)))
