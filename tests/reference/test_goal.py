import pytest

from reference import backward_induction, best_goal_chance, goal_chance, policy_iteration
from tests.reference.models import build_deterministic_mdp, load_gymnasium_mdp


@pytest.mark.parametrize("rewards", ["transition", "state"])
@pytest.mark.parametrize(("steps", "probability"), [(5, 0), (100, 0.7402), (1000, 0.8235)])
def test_goal_chance_frozen_lake_matches_known_values(rewards, steps, probability):
    lake = load_gymnasium_mdp("FrozenLake-v1", rewards)
    assert goal_chance(lake, policy_iteration(lake, 0.99).policy, [15], steps) == pytest.approx(
        probability, abs=5e-5
    )


def test_best_goal_chance_exceeds_stationary_policy():
    lake = load_gymnasium_mdp("FrozenLake-v1")
    values, _ = backward_induction(lake, 100)
    assert best_goal_chance(lake, [15], 100) == pytest.approx(values[0, 0])
    assert values[0, 0] > 0.7402 + 0.003


def test_goal_chance_nonterminal_goal_counts_once():
    cycle = build_deterministic_mdp([(1, 0)], [(0, 0)])
    assert [goal_chance(cycle, [0] * 3, [1], steps) for steps in (0, 1, 9)] == [0, 1, 1]
    assert goal_chance(cycle, [0] * 3, [1], 0, start=1) == 1


@pytest.mark.parametrize(("goals", "steps", "start"), [([2], 1, 0), ([1], -1, 0), ([1], 1, -1)])
def test_goal_chance_invalid_arguments_raise(goals, steps, start):
    with pytest.raises(ValueError, match="must be"):
        best_goal_chance(build_deterministic_mdp([(1, 0)]), goals, steps, start)
