import gymnasium
import numpy as np
import pytest

from reference import bootstrap, from_gymnasium, goal_chance, policy_iteration, rollouts


@pytest.mark.parametrize("noise", [0, 0.2])
def test_bootstrap_interval_contains_exact_probability(noise):
    env = gymnasium.make("FrozenLake-v1")
    lake = from_gymnasium(env)
    policy = (1 - noise) * np.eye(4)[policy_iteration(lake, 0.99).policy] + noise / 4
    estimate = bootstrap(rollouts(env, policy, 600, seed=0), seed=0, confidence=0.99)
    assert estimate.low < goal_chance(lake, policy, [15], 100) < estimate.high < estimate.low + 0.11


def test_rollouts_same_seed_is_reproducible():
    env, policy = gymnasium.make("CliffWalking-v1", is_slippery=True), np.full((48, 4), 0.25)
    first, again, other = (
        rollouts(env, policy, 10, seed=seed, max_steps=30).tolist() for seed in (1, 1, 2)
    )
    assert first == again != other
    assert bootstrap(first, seed=1) == bootstrap(first, seed=1)


def test_rollouts_nonterminating_episode_is_truncated_and_discounted():
    returns = rollouts(
        gymnasium.make("CliffWalking-v1"), [0] * 48, 2, seed=0, gamma=0.5, max_steps=3
    )
    assert bootstrap(returns, seed=0) == (-1.75, -1.75, -1.75)


def test_bootstrap_single_return_raises():
    with pytest.raises(ValueError, match="at least two"):
        bootstrap([1], seed=0)
