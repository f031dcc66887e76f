"""Algorithms that run for a given number of iterations, so that the order of updates matters."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from reference.bellman import (
    Combine,
    as_state_values,
    bellman_backup,
    best,
    greedy_policy,
    policy_from_q,
    policy_matrix,
    sweep,
)
from reference.evaluation import policy_evaluation
from reference.matrices import Floats, Ints
from reference.mdp import MDP


class Update(NamedTuple):
    """One iteration of prioritized sweeping."""

    values: Floats  # after it
    margin: float  # of its closest comparison; at 0, the order of ties matters


def value_iterates(
    mdp: MDP,
    gamma: float,
    sweeps: int,
    values: ArrayLike | None = None,
    *,
    in_place: bool = False,
    backwards: bool = False,
) -> Floats:
    """(sweeps + 1, S): `values`, or zeros, and the result of each sweep of value iteration."""
    _check_count("sweeps", sweeps)
    rows = [_get_initial_values(mdp, values)]
    for _ in range(sweeps):
        rows.append(sweep(mdp, rows[-1], gamma, best, in_place=in_place, backwards=backwards))
    return np.array(rows)


def policy_iterates(
    mdp: MDP, gamma: float, rounds: int, initial_policy: ArrayLike | None = None
) -> tuple[Floats, Ints]:
    """The values (rounds, S) and actions (rounds + 1, S) of policy iteration, oldest first.

    Values i are those of policy i, and policy i + 1 is greedy for them. Policy 0 is
    `initial_policy`, or else the first available action of each state.
    """
    _check_count("rounds", rounds)
    values = np.zeros((rounds, mdp.n_states))
    if initial_policy is None:
        policies = [mdp.selectable.argmax(axis=1)]
    else:
        policies = [policy_from_q(policy_matrix(mdp, initial_policy))]
    for index in range(rounds):
        values[index] = policy_evaluation(mdp, policies[index], gamma)
        policies.append(greedy_policy(mdp, values[index], gamma))
    return values, np.array(policies)


def truncated_value_iteration(
    mdp: MDP,
    gamma: float,
    sweeps: int,
    values: ArrayLike | None = None,
    *,
    in_place: bool = False,
    backwards: bool = False,
) -> Floats:
    """The values after exactly `sweeps` sweeps of value iteration from `values`, or from zero."""
    _check_count("sweeps", sweeps)
    updated = _get_initial_values(mdp, values)
    for _ in range(sweeps):
        updated = sweep(mdp, updated, gamma, best, in_place=in_place, backwards=backwards)
    return updated


def asynchronous_value_iteration(
    mdp: MDP,
    gamma: float,
    iterations: int,
    values: ArrayLike | None = None,
    *,
    combine: Combine = best,
) -> Floats:
    """Back up state i mod S in iteration i, in place, starting from `values` or from zero.

    A terminal state takes an iteration like any other. `combine` is that of `sweep`.
    """
    _check_count("iterations", iterations)
    updated = _get_initial_values(mdp, values)
    for remaining in range(iterations, 0, -mdp.n_states):
        updated[:remaining] = sweep(mdp, updated, gamma, combine, in_place=True)[:remaining]
    return updated


def prioritized_updates(
    mdp: MDP, gamma: float, threshold: float, priority: Callable[[Floats], Floats] = np.abs
) -> Iterator[Update]:
    """Yield each update of prioritized sweeping from zero, until its queue is empty.

    The queue starts with every non-terminal state, at the `priority` of its Bellman error. Each
    update removes and backs up the state with the highest priority. A predecessor whose absolute
    error then exceeds `threshold` enters the queue, or keeps the higher of its two priorities.
    """
    outcomes, values = mdp.outcomes, np.zeros(mdp.n_states)
    is_edge = (outcomes.probability > 0) & ~mdp.terminal[outcomes.state]
    predecessors: list[set[int]] = [set() for _ in range(mdp.n_states)]
    for source, target in zip(outcomes.state[is_edge], outcomes.next_state[is_edge], strict=True):
        predecessors[target].add(source)
    backups = bellman_backup(mdp, values, gamma)
    queue = np.where(mdp.terminal, -np.inf, priority(backups))  # -inf if a state is not queued
    while (highest := queue.max()) > -np.inf:
        state, values = queue.argmax(), values.copy()
        values[state], queue[state] = backups[state], -np.inf
        lead, backups = highest - queue.max(), bellman_backup(mdp, values, gamma)
        states = np.fromiter(predecessors[state], int)
        errors = backups[states] - values[states]
        excess = np.abs(errors) - threshold
        queue[states] = np.maximum(queue[states], np.where(excess > 0, priority(errors), -np.inf))
        yield Update(values, float(np.abs(excess).min(initial=lead)))


def prioritized_sweeping(mdp: MDP, gamma: float, iterations: int, threshold: float) -> Floats:
    """The values after at most `iterations` of `prioritized_updates`. Terminal states keep 0."""
    _check_count("iterations", iterations)
    values = np.zeros(mdp.n_states)
    for update in islice(prioritized_updates(mdp, gamma, threshold), iterations):
        values = update.values
    return values


def _get_initial_values(mdp: MDP, values: ArrayLike | None) -> Floats:
    return np.zeros(mdp.n_states) if values is None else as_state_values(mdp, values).copy()


def _check_count(name: str, count: int) -> None:
    if count < 0:
        raise ValueError(f"{name} must be at least 0; got {count}.")
