"""Optimal values and policies: V*(s) = max over a of Q*(s,a)."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from reference.bellman import (
    bellman_backup,
    best,
    best_actions,
    greedy_policy,
    policy_from_q,
    policy_matrix,
    q_backup,
    q_from_v,
    sweep,
)
from reference.convergence import NotConverged, converge, exhaust_iterates
from reference.evaluation import policy_evaluation, truncated_policy_evaluation
from reference.matrices import Floats, Ints
from reference.mdp import MDP
from reference.undiscounted import build_proper_policy

MAX_IMPROVEMENTS = 1000
# A gain below this fraction of the largest value may be rounding error, and following it could
# alternate between tied actions indefinitely.
TIE_TOLERANCE = 1e-12


class Solution(NamedTuple):
    """Values, an action per state, and the number of sweeps or policies computed."""

    values: Floats
    policy: Ints
    iterations: int


def value_iteration_history(
    mdp: MDP, gamma: float, threshold: float, *, in_place: bool = False
) -> Iterator[Floats]:
    """The values after each sweep of value iteration from zero."""
    return converge(
        lambda v: sweep(mdp, v, gamma, best, in_place=in_place), np.zeros(mdp.n_states), threshold
    )


def value_iteration(
    mdp: MDP, gamma: float, threshold: float, *, in_place: bool = False
) -> Solution:
    """Sweep from zero until no value changes by `threshold`.

    The error is below threshold * gamma / (1 - gamma).
    """
    sweeps, values = exhaust_iterates(
        value_iteration_history(mdp, gamma, threshold, in_place=in_place)
    )
    return _build_solution(mdp, values, gamma, sweeps)


def q_value_iteration(mdp: MDP, gamma: float, threshold: float) -> Floats:
    """Value iteration on action values, with the same bound on the error."""

    def apply_backup(q: Floats) -> Floats:
        return mdp.mask_unavailable(q_backup(mdp, q, gamma), 0.0)  # changes must be finite

    sweeps, q = exhaust_iterates(converge(apply_backup, np.zeros_like(mdp.rewards), threshold))
    q = mdp.mask_unavailable(q)
    return (
        q
        if gamma < 1
        else q_from_v(mdp, _build_solution(mdp, q.max(axis=1), gamma, sweeps).values, gamma)
    )


def policy_iteration(mdp: MDP, gamma: float, initial_policy: ArrayLike | None = None) -> Solution:
    """Evaluate exactly and improve, until no action gains more than rounding could explain.

    If `initial_policy` is a matrix, its most probable actions are used.
    """
    policy = policy_from_q(
        mdp.mask_unavailable(mdp.rewards)
        if initial_policy is None
        else policy_matrix(mdp, initial_policy)
    )
    if gamma == 1:
        policy = build_proper_policy(mdp, policy)
    states = np.arange(mdp.n_states)
    for iterations in range(1, MAX_IMPROVEMENTS + 1):
        values = policy_evaluation(mdp, policy, gamma)
        q = q_from_v(mdp, values, gamma)
        keep = best_actions(q, TIE_TOLERANCE * np.abs(values).max())[states, policy]
        if keep.all():
            return Solution(values, policy, iterations)
        # At gamma 1, switching to a tied action could create a cycle that never terminates.
        policy = (
            _improve_with_lookahead(mdp, values, gamma)
            if gamma < 1
            else np.where(keep, policy, policy_from_q(q))
        )
    raise NotConverged(f"The policy still changes after {MAX_IMPROVEMENTS} improvements.")


def truncated_policy_iteration(mdp: MDP, gamma: float, sweeps: int, threshold: float) -> Solution:
    """Improve, then evaluate for `sweeps` sweeps, until a round changes no value by `threshold`."""
    if sweeps < 1:
        raise ValueError(f"sweeps must be at least 1; got {sweeps}.")

    def run_round(values: Floats) -> Floats:
        return truncated_policy_evaluation(
            mdp, greedy_policy(mdp, values, gamma), values, sweeps, gamma
        )

    rounds, values = exhaust_iterates(converge(run_round, np.zeros(mdp.n_states), threshold))
    return _build_solution(mdp, values, gamma, rounds)


def backward_induction(mdp: MDP, steps: int, gamma: float = 1.0) -> tuple[Floats, Ints]:
    """The optimal values (steps + 1, S) and actions (steps, S) for a horizon of `steps` actions.

    Row t is time t.
    """
    if steps < 0:
        raise ValueError(f"steps must be at least 0; got {steps}.")
    values = np.zeros((steps + 1, mdp.n_states))
    policy = np.zeros((steps, mdp.n_states), int)
    if mdp.state_rewards is not None:
        values[steps] = mdp.state_rewards
    for time in reversed(range(steps)):
        q = q_from_v(mdp, values[time + 1], gamma)
        values[time], policy[time] = q.max(axis=1), policy_from_q(q)
    return values, policy


def _improve_with_lookahead(mdp: MDP, values: Floats, gamma: float) -> Ints:
    """Return the greedy policy after sqrt(S) backups of a policy's `values`.

    Its value is at least the backed-up values. Each backup propagates a reward by one transition,
    so sqrt(S) of them cross a grid, and cost less than one of the exact evaluations that they save.
    """
    for _ in range(math.isqrt(mdp.n_states)):
        values = bellman_backup(mdp, values, gamma)
    return greedy_policy(mdp, values, gamma)


def _build_solution(mdp: MDP, values: Floats, gamma: float, iterations: int) -> Solution:
    """Add the greedy policy to nearly optimal values.

    At gamma 1 a small change bounds no error and a greedy policy may never terminate, so policy
    iteration completes the solution.
    """
    policy = greedy_policy(mdp, values, gamma)
    if gamma == 1:
        values, policy, _ = policy_iteration(mdp, gamma, policy)
    return Solution(values, policy, iterations)
