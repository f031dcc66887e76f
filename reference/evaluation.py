"""The value of a given policy: V(s) = sum over a of pi(a|s) Q(s,a)."""

import numpy as np
from numpy.typing import ArrayLike

from reference.bellman import as_state_values, check_gamma, policy_matrix, q_from_v, sweep, under
from reference.convergence import NotConverged, converge, exhaust_iterates
from reference.matrices import Floats, solve_values
from reference.mdp import MDP
from reference.undiscounted import find_rewarding_states


def policy_evaluation(mdp: MDP, policy: ArrayLike, gamma: float) -> Floats:
    """Solve the linear system V = r + gamma P V exactly.

    At gamma 1, states that reach no further reward have the value 0, and rewards that never stop
    raise NotConverged.
    """
    check_gamma(gamma)
    probabilities = policy_matrix(mdp, policy)
    rewards = (probabilities * mdp.rewards).sum(axis=1)
    discounts = gamma if gamma < 1 else find_rewarding_states(mdp, probabilities, rewards)[:, None]
    try:
        values = solve_values(mdp.chain(discounts * probabilities), rewards)
    except np.linalg.LinAlgError as error:
        raise NotConverged("The policy's equations have no unique solution.") from error
    if not np.isfinite(values).all():
        raise NotConverged("The policy's values are not finite.")
    return values


def q_policy_evaluation(mdp: MDP, policy: ArrayLike, gamma: float) -> Floats:
    """Q(s,a): the exact value of taking action a in state s, and then following `policy`."""
    return q_from_v(mdp, policy_evaluation(mdp, policy, gamma), gamma)


def iterative_policy_evaluation(
    mdp: MDP, policy: ArrayLike, gamma: float, threshold: float, *, in_place: bool = False
) -> Floats:
    """Sweep from zero until no value changes by `threshold`.

    The error is below threshold * gamma / (1 - gamma).
    """
    probabilities = policy_matrix(mdp, policy)
    if gamma == 1:
        # Endless rewards that are smaller than the threshold would look like convergence.
        find_rewarding_states(mdp, probabilities, (probabilities * mdp.rewards).sum(axis=1))
    combine = under(probabilities)
    iterates = converge(
        lambda v: sweep(mdp, v, gamma, combine, in_place=in_place),
        np.zeros(mdp.n_states),
        threshold,
    )
    _, values = exhaust_iterates(iterates)
    return values


def truncated_policy_evaluation(
    mdp: MDP,
    policy: ArrayLike,
    values: ArrayLike,
    sweeps: int,
    gamma: float,
    *,
    in_place: bool = False,
    backwards: bool = False,
) -> Floats:
    """Sweep a fixed number of times, starting from `values`."""
    if sweeps < 0:
        raise ValueError(f"sweeps must be at least 0; got {sweeps}.")
    combine = under(policy_matrix(mdp, policy))
    updated = as_state_values(mdp, values).copy()
    for _ in range(sweeps):
        updated = sweep(mdp, updated, gamma, combine, in_place=in_place, backwards=backwards)
    return updated
