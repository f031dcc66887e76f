"""The 4x3 grid. State 0 is terminal, and the cells follow in ascending order of (x, y)."""

from typing import Any

_MOVES = ((0, 1), (-1, 0), (0, -1), (1, 0))  # north, west, south, east
_EXIT_ACTION = len(_MOVES)
_WALL = (1, 1)
_EXIT_REWARDS = {(3, 2): 1.0, (3, 1): -1.0}


def build_grid(noise: float, living_reward: float) -> dict[int, Any]:
    """Return the table. A move earns `living_reward`, and slips with probability `noise`."""
    cells = [(x, y) for x in range(4) for y in range(3) if (x, y) != _WALL]
    states = {cell: state for state, cell in enumerate(cells, 1)}

    def list_outcomes(x: int, y: int, action: int) -> list[tuple[float, int, float, bool]]:
        probabilities: dict[int, float] = {}
        for turn, probability in ((0, 1 - noise), (1, noise / 2), (-1, noise / 2)):
            dx, dy = _MOVES[(action + turn) % len(_MOVES)]
            next_state = states.get((x + dx, y + dy), states[x, y])
            probabilities[next_state] = probabilities.get(next_state, 0) + probability
        return [(p, next_state, living_reward, False) for next_state, p in probabilities.items()]

    table: dict[int, Any] = {0: {}}
    for cell, state in states.items():
        if cell in _EXIT_REWARDS:
            table[state] = {_EXIT_ACTION: [(1.0, 0, _EXIT_REWARDS[cell], True)]}
        else:
            table[state] = {action: list_outcomes(*cell, action) for action in range(len(_MOVES))}
    return table
