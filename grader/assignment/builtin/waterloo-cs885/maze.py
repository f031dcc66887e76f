"""A 4x4 maze. Each move goes sideways with probability 0.15 for each side."""

from typing import Any

import numpy as np

_MOVES = ((-1, 0), (1, 0), (0, -1), (0, 1))  # up, down, left, right
_SIZE, _PENALTY_STATE, _GOAL_STATE, _END_STATE = 4, 9, 14, 16


def build_maze() -> dict[str, Any]:
    """Return the arrays of the maze. Every action leads from the goal to the end state."""
    transitions = np.zeros((_END_STATE + 1, len(_MOVES), _END_STATE + 1))
    for state, action in np.ndindex(_END_STATE, len(_MOVES)):
        down, right = _MOVES[action]
        for move, probability in (
            ((down, right), 0.7),
            ((right, down), 0.15),
            ((-right, -down), 0.15),
        ):
            row, column = np.clip(np.add(divmod(state, _SIZE), move), 0, _SIZE - 1)
            transitions[state, action, row * _SIZE + column] += probability
    transitions[[_GOAL_STATE, _END_STATE]] = np.eye(_END_STATE + 1)[_END_STATE]
    rewards = np.full(transitions.shape[:2], -1.0)
    rewards[_PENALTY_STATE], rewards[_GOAL_STATE], rewards[_END_STATE] = -70, 100, 0
    return {"transitions": transitions, "rewards": rewards, "terminal": [_END_STATE]}
