"""A random walk on a line whose two ends are terminal."""

from collections.abc import Sequence
from typing import Any


def build_number_line(
    state_count: int = 5,
    right_probabilities: Sequence[float] = (0.2, 0.3),
    step_reward: float = -5,
    omits_actions: bool = False,
) -> dict[int, dict[int, list[Any]]]:
    """Return the table of a line of `state_count` states.

    Each action moves right with its entry of `right_probabilities`, and otherwise left. A move
    that reaches no end pays `step_reward`. With `omits_actions`, each even state lacks an action.
    """
    end_rewards = {0: 10, state_count - 1: 50}
    table: dict[int, dict[int, list[Any]]] = {state: {} for state in range(state_count)}
    for state in range(1, state_count - 1):
        for action, right_probability in enumerate(right_probabilities):
            table[state][action] = [
                (probability, target, end_rewards.get(target, step_reward), target in end_rewards)
                for target, probability in (
                    (state + 1, right_probability),
                    (state - 1, 1 - right_probability),
                )
            ]
        if omits_actions and state % 2 == 0:
            del table[state][state % len(right_probabilities)]
    return table
