"""Seeded random MDPs that expose the mistakes which FrozenLake hides."""

import math
from collections.abc import Sequence

import numpy as np

from reference.matrices import Bools, Floats, Ints
from reference.mdp import MDP, Convention, Outcomes, build_state_mask

# The fraction of state-action pairs that deliberately list a next state twice.
REPEAT_FRACTION = 0.25
# With varying action sets, the probability that an action which no guarantee needs is removed.
UNAVAILABLE_FRACTION = 0.4


def random_mdp(
    rng_or_seed: np.random.Generator | int,
    n_states: int,
    n_actions: int,
    *,
    outcomes: int = 3,
    terminal: int | Sequence[int] = 1,
    reward_range: tuple[float, float] = (-1.0, 1.0),
    rewards: Convention = "transition",
    absorbing: bool = True,
    decimals: int | None = None,
    varying_actions: bool = False,
) -> MDP:
    """An MDP with `outcomes` outcomes per action, of unequal probability, some of them repeated.

    `terminal` is a number of states other than state 0, or the states themselves. An outcome is
    terminated exactly when it enters one. Every state can reach one and, given enough outcomes, is
    entered from a non-terminal state. Terminal states have zero-reward self-loops if `absorbing`,
    and otherwise list outcomes like any other state. `decimals` rounds the probabilities and makes
    the rewards integers, for examples that are checked by hand. With `varying_actions`, one
    non-terminal state has every action, and the others have random subsets.
    """
    if min(n_states, n_actions, outcomes) < 1:
        raise ValueError(
            "n_states, n_actions and outcomes must be at least one; "
            f"got {n_states}, {n_actions} and {outcomes}."
        )
    rng = np.random.default_rng(rng_or_seed)
    is_terminal = _draw_terminal_states(rng, n_states, terminal)
    shape = (n_states, n_actions, outcomes)
    state, action, outcome_index = np.indices(shape)
    next_state, is_required = _draw_next_states(rng, is_terminal, shape)
    probability = _draw_probabilities(rng, shape, decimals)
    if rewards == "state":
        state_rewards = _draw_rewards(rng, (n_states,), reward_range, decimals)
        reward, loop_reward = state_rewards[next_state], np.minimum(0.0, state_rewards)[state]
    else:
        reward, loop_reward = _draw_rewards(rng, shape, reward_range, decimals), np.zeros(shape)

    loops = is_terminal[state] & absorbing
    next_state[loops], probability[loops], reward[loops] = state[loops], 1.0, loop_reward[loops]
    is_listed = ~loops | (outcome_index == 0)
    if varying_actions:
        is_listed &= _draw_action_sets(rng, is_terminal, is_required)[state, action]
    columns = Outcomes(
        state[is_listed],
        action[is_listed],
        probability[is_listed],
        next_state[is_listed],
        reward[is_listed],
        is_terminal[next_state[is_listed]],
    )
    return MDP(n_states, n_actions, columns).with_convention(rewards)


def _draw_terminal_states(
    rng: np.random.Generator, n_states: int, terminal: int | Sequence[int]
) -> Bools:
    if isinstance(terminal, int | np.integer):
        if not 0 <= terminal < n_states:
            raise ValueError(
                f"The number of terminal states must be from 0 to {n_states - 1}, not {terminal}."
            )
        return build_state_mask(n_states, 1 + rng.choice(n_states - 1, terminal, replace=False))
    is_terminal = build_state_mask(n_states, terminal)
    if is_terminal.all():
        raise ValueError("At least one state must not be terminal.")
    return is_terminal


def _draw_action_sets(rng: np.random.Generator, is_terminal: Bools, is_required: Bools) -> Bools:
    """Return (S, A) action sets that include `is_required`, with one removal if any is possible."""
    is_removable = ~is_required & ~is_terminal[:, None]
    nonterminal = rng.permutation(np.flatnonzero(~is_terminal))
    is_removable[nonterminal[is_removable[nonterminal].sum(axis=1).argmin()]] = False
    is_removed = is_removable & (rng.random(is_removable.shape) < UNAVAILABLE_FRACTION)
    is_removed.flat[rng.permutation(np.flatnonzero(is_removable))[:1]] = True
    return np.asarray(~is_removed)


def _draw_next_states(
    rng: np.random.Generator, is_terminal: Bools, shape: tuple[int, int, int]
) -> tuple[Ints, Bools]:
    """Return random next states, and the (S, A) actions that meet `random_mdp`'s guarantees."""
    n_states, n_actions, outcomes = shape
    next_state = rng.integers(n_states, size=shape)
    is_fixed = np.zeros(shape, bool)
    nonterminal, terminal = (
        rng.permutation(np.flatnonzero(~is_terminal)),
        rng.permutation(np.flatnonzero(is_terminal)),
    )

    # One path runs through all non-terminal states, then terminates or returns to its start.
    path = (
        nonterminal,
        rng.integers(n_actions, size=len(nonterminal)),
        rng.integers(outcomes, size=len(nonterminal)),
    )
    next_state[path], is_fixed[path] = (
        np.append(nonterminal[1:], terminal[0] if len(terminal) else nonterminal[0]),
        True,
    )

    # Free outcomes enter the states that the path leaves out.
    unentered = np.append(terminal[1:], nonterminal[:1]) if len(terminal) else terminal
    free = rng.permutation(np.flatnonzero(~is_fixed & ~is_terminal[:, None, None]))[
        : len(unentered)
    ]
    next_state.flat[free], is_fixed.flat[free] = unentered[: len(free)], True

    if outcomes > 1:
        # Repeat a next state by overwriting whichever of the first two outcomes is still free.
        lists = np.argwhere(~is_fixed[..., :2].all(axis=-1) & ~is_terminal[:, None])
        state, action = rng.permutation(lists)[: math.ceil(REPEAT_FRACTION * len(lists))].T
        source = is_fixed[state, action, 1].astype(int)
        next_state[state, action, 1 - source] = next_state[state, action, source]
    return next_state, np.asarray(is_fixed.any(axis=-1))


def _draw_probabilities(
    rng: np.random.Generator, shape: tuple[int, int, int], decimals: int | None
) -> Floats:
    """Positive probabilities that sum to 1, no two in a list alike."""
    outcomes = shape[-1]
    if decimals is None:
        weights = rng.uniform(0.15, 1.0, shape)
        probabilities: Floats = weights / weights.sum(axis=-1, keepdims=True)
        return probabilities
    # Assign 1, 2, 3, ... units, then the remainder in ascending order, so that all stay distinct.
    units, minimums = 10**decimals, np.arange(1, outcomes + 1)
    if units < minimums.sum():
        raise ValueError(f"{outcomes} unequal probabilities need more than {decimals} decimals.")
    remainder = rng.multinomial(
        units - minimums.sum(), rng.dirichlet(np.ones(outcomes), shape[:-1])
    )
    return np.asarray(rng.permuted(minimums + np.sort(remainder), axis=-1) / units)


def _draw_rewards(
    rng: np.random.Generator,
    shape: tuple[int, ...],
    reward_range: tuple[float, float],
    decimals: int | None,
) -> Floats:
    low, high = (
        reward_range
        if decimals is None
        else (math.ceil(reward_range[0]), math.floor(reward_range[1]))
    )
    if not low <= high:
        raise ValueError(
            f"The range {reward_range} holds no {'reward' if decimals is None else 'whole reward'}."
        )
    if decimals is None:
        return rng.uniform(low, high, shape)
    return rng.integers(int(low), int(high), shape, endpoint=True).astype(np.float64)
