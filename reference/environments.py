"""MDPs from gymnasium environments and from FrozenLake maps."""

import reprlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from reference.mdp import MDP, Convention, Outcomes

if TYPE_CHECKING:
    from gymnasium import Env

# Left, down, right, up, as (rows, columns).
MOVES = ((0, -1), (1, 0), (0, 1), (-1, 0))


def from_gymnasium(env: "Env[Any, Any]", rewards: Convention = "transition") -> MDP:
    """The MDP in an environment's table `P`. Wrappers, such as the step limit, are ignored."""
    table = getattr(env.unwrapped, "P", None)
    if table is None:
        raise ValueError(
            f"{env.unwrapped} has no table P of transitions. "
            "Use an environment that has one, such as FrozenLake, CliffWalking or Taxi."
        )
    return MDP.from_table(table, rewards)


def frozen_lake(
    rows: Sequence[str], *, slippery: bool = True, rewards: Convention = "transition"
) -> MDP:
    """FrozenLake on the map `rows` of the letters S, F, H and G.

    It does not build gymnasium's table, whose memory use is prohibitive for a large map.
    """
    if (
        isinstance(rows, str)
        or len({len(row) for row in rows}) != 1
        or not set("".join(rows)) <= set("SFHG")
    ):
        raise ValueError(
            "rows must be a list of equally long strings of the letters S, F, H and G; "
            f"got {reprlib.repr(rows)}."
        )
    height, width = len(rows), len(rows[0])
    letters = np.array(list("".join(rows)))
    goal = letters == "G"
    is_terminal = goal | (letters == "H")
    row, column = np.divmod(np.arange(letters.size, dtype=np.int32), width)
    neighbours = np.stack(
        [
            (row + down).clip(0, height - 1) * width + (column + right).clip(0, width - 1)
            for down, right in MOVES
        ]
    )

    slip_offsets = np.array([-1, 0, 1] if slippery else [0])
    is_outcome = np.ones((letters.size, len(MOVES), len(slip_offsets)), bool)
    is_outcome[is_terminal, :, 1:] = False
    state, action, slip = (index.astype(np.int32) for index in np.nonzero(is_outcome))
    is_absorbed = is_terminal[state]
    next_state = np.where(
        is_absorbed, state, neighbours[(action + slip_offsets[slip]) % len(MOVES), state]
    )
    probability = np.where(is_absorbed, 1.0, 1 / len(slip_offsets))
    reward = (goal[next_state] & ~is_absorbed).astype(np.float64)
    outcomes = Outcomes(state, action, probability, next_state, reward, is_terminal[next_state])
    return MDP(letters.size, len(MOVES), outcomes).with_convention(rewards)
