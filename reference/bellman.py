"""The operations that every algorithm is built from: backups, sweeps and greedy selection.

V has the shape (S,) and Q the shape (S, A). A policy is an action per state, or an (S, A) matrix of
probabilities. Q is -inf for an unavailable action, so that no maximum selects it.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from reference.matrices import Bools, Floats, Ints
from reference.mdp import MDP, check_indices

# A policy matrix may have been rounded to float32.
SINGLE_PRECISION = 1e-6
_MIN_FINITE = -1e300

# Reduces action values to state values: (S, A) and slice(None) to (S,), or (A,) and one state to
# a scalar.
Combine: TypeAlias = Callable[[Floats, int | slice], Floats | float]


def q_from_v(mdp: MDP, values: ArrayLike, gamma: float) -> Floats:
    """Q(s,a) = r(s,a) + gamma * sum of P(s'|s,a) V(s')."""
    check_gamma(gamma)
    q = mdp.successor_values(gamma * as_state_values(mdp, values))
    q += mdp.rewards
    return mdp.mask_unavailable(q)


def bellman_backup(mdp: MDP, values: ArrayLike, gamma: float) -> Floats:
    """V'(s) = max over a of Q(s,a)."""
    return sweep(mdp, values, gamma, best)


def q_backup(mdp: MDP, q: ArrayLike, gamma: float) -> Floats:
    """Q'(s,a) = r(s,a) + gamma * sum of P(s'|s,a) max over a' of Q(s',a')."""
    return q_from_v(mdp, mdp.mask_unavailable(np.asarray(q)).max(axis=-1), gamma)


def expected_utilities(mdp: MDP, utilities: ArrayLike) -> Floats:
    """(S, A): the sum of P(s'|s,a) U(s') over all outcomes, terminated or not, with no reward."""
    next_utilities = as_state_values(mdp, utilities)[mdp.outcomes.next_state]
    return mdp.mask_unavailable(mdp.expectation(next_utilities))


def sweep(
    mdp: MDP,
    values: ArrayLike,
    gamma: float,
    combine: Combine,
    *,
    in_place: bool = False,
    backwards: bool = False,
) -> Floats:
    """Return a new array of `values` after one backup, with action values reduced by `combine`.

    If `in_place`, each state reads the new values of the states before it, in descending order of
    states if `backwards`.
    """
    if not in_place:
        return np.asarray(combine(q_from_v(mdp, values, gamma), slice(None)))
    check_gamma(gamma)
    # The appended 1 multiplies the reward column, so that each state needs a single product.
    discounted = np.append(gamma * as_state_values(mdp, values), 1.0)
    updated = np.empty(mdp.n_states)
    for state in range(mdp.n_states)[:: -1 if backwards else 1]:
        columns, block = mdp.blocks[state]
        updated[state] = value = combine(block.dot(discounted[columns]), state)
        discounted[state] = gamma * value
    return updated


def best(q: Floats, states: int | slice) -> Floats | float:
    """Combine action values by taking the largest."""
    # For one state, argmax is several times cheaper to call than max.
    largest: Floats | float = q[q.argmax()] if q.ndim == 1 else q.max(axis=-1)
    return largest


def under(policy: Floats) -> Combine:
    """Combine action values by their expectation under a policy matrix."""

    def compute_mean(q: Floats, states: int | slice) -> Floats | float:
        q = np.maximum(q, _MIN_FINITE)  # 0 * -inf is NaN
        mean: Floats | float = (
            q.dot(policy[states]) if q.ndim == 1 else np.einsum("sa,sa->s", q, policy[states])
        )
        return mean

    return compute_mean


def policy_matrix(mdp: MDP, policy: ArrayLike) -> Floats:
    """(S, A): each action's probability, from an action per state or from such a matrix.

    Raises ValueError if `policy` takes an unavailable action.
    """
    probabilities = _convert_to_matrix(mdp, np.asarray(policy))
    if mdp.has_action_sets and (is_invalid := (probabilities > 0) & ~mdp.selectable).any():
        state, action = np.argwhere(is_invalid)[0]
        raise ValueError(f"policy takes action {action}, which is unavailable in state {state}.")
    return probabilities


def restrict_policy(mdp: MDP, policy: Floats) -> Floats:
    """(S, A): `policy` given that its action is available; uniform where that is impossible."""
    if not mdp.has_action_sets:
        return policy
    weights = policy * mdp.selectable
    weights = np.where(weights.any(axis=1, keepdims=True), weights, mdp.selectable)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def _convert_to_matrix(mdp: MDP, given: np.ndarray) -> Floats:
    if given.shape == (mdp.n_states,):
        check_indices("action", given, mdp.n_actions)
        return np.asarray(given[:, None] == np.arange(mdp.n_actions), np.float64)
    if given.shape != (mdp.n_states, mdp.n_actions):
        raise ValueError(
            f"policy must have the shape ({mdp.n_states},) or ({mdp.n_states}, {mdp.n_actions}); "
            f"got {given.shape}."
        )
    # The row of a state without actions is a placeholder, and may be all zeros.
    is_empty = np.asarray(~(given.any(axis=1) | mdp.available.any(axis=1)))
    probabilities = np.where(is_empty[:, None], 1 / mdp.n_actions, given.astype(np.float64))
    totals = probabilities.sum(axis=1, keepdims=True)
    if not (probabilities.min() >= 0 and np.abs(totals - 1).max() <= SINGLE_PRECISION):
        raise ValueError(
            "Each row of policy must be non-negative and sum to 1; got a minimum entry of "
            f"{probabilities.min():g} and sums from {totals.min():g} to {totals.max():g}."
        )
    return np.asarray(probabilities / totals)


def policy_from_q(q: ArrayLike) -> Ints:
    """The first of each state's best actions."""
    actions: Ints = np.asarray(q).argmax(axis=-1)
    return actions


def best_actions(q: ArrayLike, tolerance: float) -> Bools:
    """(S, A): whether the action is within `tolerance` of its state's best."""
    q_values = np.asarray(q, np.float64)
    is_best: Bools = q_values >= q_values.max(axis=-1, keepdims=True) - tolerance
    return is_best


def greedy_policy(mdp: MDP, values: ArrayLike, gamma: float) -> Ints:
    """argmax over a of Q(s,a). At gamma 1 it may never terminate, unlike a solver's policy."""
    return policy_from_q(q_from_v(mdp, values, gamma))


def policy_improvement(mdp: MDP, values: ArrayLike, gamma: float) -> Floats:
    """The greedy policy as a matrix."""
    return policy_matrix(mdp, greedy_policy(mdp, values, gamma))


def hill_climbing(mdp: MDP, utilities: ArrayLike) -> Ints:
    """In each state, the action whose next state has the highest expected utility."""
    return policy_from_q(expected_utilities(mdp, utilities))


def as_state_values(mdp: MDP, values: ArrayLike) -> Floats:
    """Return `values` as an array. Raises ValueError unless its shape is (S,)."""
    array = np.asarray(values, np.float64)
    if array.shape != (mdp.n_states,):
        raise ValueError(f"values must have the shape ({mdp.n_states},); got {array.shape}.")
    return array


def check_gamma(gamma: float) -> None:
    """Raise ValueError unless `gamma` is in [0, 1]."""
    if not 0 <= gamma <= 1:
        raise ValueError(f"gamma must be in [0, 1]; got {gamma}.")
