"""The parking MDP: a state is the number of occupied spaces, and an action is a price."""

from typing import Any

import numpy as np


def build_parking(space_count: int, price_count: int) -> dict[str, Any]:
    """Return the arrays of the MDP with `space_count` spaces and `price_count` prices."""
    states, prices = np.arange(space_count + 1), np.arange(price_count)
    mean_demand = 0.9 * states[:, None] + 0.1 * space_count * (1 - prices / price_count)
    weights = np.exp(-np.abs(np.arange(2 * space_count) - mean_demand[..., None]) / 5)
    # Any demand of at least `space_count` fills the street.
    transitions = np.add.reduceat(weights, states, axis=-1) / weights.sum(axis=-1, keepdims=True)
    welfare = np.where(states < space_count, states, space_count / 3)
    rewards = np.broadcast_to(welfare[:, None, None] + welfare, transitions.shape)
    return {"transitions": transitions, "rewards": rewards.copy()}
