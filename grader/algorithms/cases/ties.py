"""Removes ties between actions. Rounding can make policy iteration alternate between them."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

import reference
from grader.algorithms.mdp_data import export_mdp, get_mdp
from grader.algorithms.spec import IllConditionedCaseError
from grader.suite import Array, ProblemInstance

_PERTURBATION, _MAX_ATTEMPTS = 0.02, 8
_CLEAR_GAP, _MIN_GAP = 1e-3, 1e-7  # relative to the best action's value


def compute_action_gaps(instance: ProblemInstance, q: Array) -> Array:
    """Return the best minus the second-best value of `q` in each graded state of `instance`."""
    mdp, best_actions = get_mdp(instance.mdp), q.argmax(axis=1)
    gaps = q.max(axis=1, keepdims=True) - q
    is_alternative = np.arange(mdp.n_actions) != best_actions[:, None]
    if len(mdp.outcomes.state) == mdp.available.sum():
        # Actions with the same single outcome have bit-identical values, so argmax is stable.
        next_states = mdp.expectation(mdp.outcomes.next_state.astype(float))
        best_next_states = next_states[np.arange(len(q)), best_actions]
        is_alternative &= (gaps != 0) | (next_states != best_next_states[:, None])
    return np.asarray(np.where(is_alternative, gaps, np.inf).min(axis=1)[instance.decision_mask])


def has_clear_gaps(instance: ProblemInstance, gammas: Sequence[float]) -> bool:
    """Return whether no best action of `instance` is tied, or nearly so, at any of `gammas`."""
    return _compute_min_gap(instance, gammas) >= _CLEAR_GAP


def remove_ties(
    instance: ProblemInstance,
    gammas: Sequence[float],
    is_acceptable: Callable[[ProblemInstance], bool],
) -> ProblemInstance:
    """Return `instance`, or a perturbed copy, that has no ties at `gammas` and `is_acceptable`.

    Rewards are perturbed only if perturbed probabilities do not suffice.
    Raises IllConditionedCaseError if neither does.
    """
    if has_clear_gaps(instance, gammas) and is_acceptable(instance):
        return instance
    if instance.parameters is not None:  # answers code the dynamics, so they cannot be perturbed
        if _compute_min_gap(instance, gammas) >= _MIN_GAP and is_acceptable(instance):
            return instance
        raise IllConditionedCaseError
    rng = np.random.default_rng(0)
    for perturbs_rewards in (False, True):
        fallbacks: list[tuple[float, ProblemInstance]] = []
        for _ in range(_MAX_ATTEMPTS):
            perturbed = _perturb_mdp(instance, rng, perturbs_rewards)
            gap = _compute_min_gap(perturbed, gammas)
            if gap >= _CLEAR_GAP and is_acceptable(perturbed):
                return perturbed
            if gap < _MIN_GAP / 1e6:
                break  # this kind of perturbation leaves an exact tie
            if _MIN_GAP <= gap < _CLEAR_GAP:
                fallbacks.append((gap, perturbed))
        for _, perturbed in sorted(fallbacks, key=lambda pair: -pair[0]):
            if is_acceptable(perturbed):
                return perturbed
    raise IllConditionedCaseError


def perturb_rewards(instance: ProblemInstance) -> ProblemInstance:
    """Return a perturbed copy of `instance`, in which no two states have the same Bellman error."""
    perturbed = _perturb_mdp(instance, np.random.default_rng(0), perturbs_rewards=True)
    return replace(perturbed, name=f"{instance.name} (perturbed so that no priorities tie)")


def _compute_min_gap(instance: ProblemInstance, gammas: Sequence[float]) -> float:
    mdp, min_gap = get_mdp(instance.mdp), np.inf
    for gamma in gammas:
        q = reference.q_from_v(mdp, reference.policy_iteration(mdp, gamma).values, gamma)
        scale = np.abs(q.max(axis=1))[instance.decision_mask] + 1e-12
        min_gap = min(min_gap, (compute_action_gaps(instance, q) / scale).min())
    return float(min_gap)


def _perturb_mdp(
    instance: ProblemInstance, rng: np.random.Generator, perturbs_rewards: bool
) -> ProblemInstance:
    mdp = get_mdp(instance.mdp)
    outcomes, state_rewards = mdp.outcomes, mdp.state_rewards
    pairs = outcomes.state * mdp.n_actions + outcomes.action
    weights = outcomes.probability * rng.uniform(1 - _PERTURBATION, 1 + _PERTURBATION, len(pairs))
    outcomes = outcomes._replace(probability=weights / np.bincount(pairs, weights)[pairs])
    is_absorbed = mdp.terminal[outcomes.state] & instance.absorbing
    if perturbs_rewards and state_rewards is None:
        costs = ~is_absorbed * rng.uniform(0, _PERTURBATION, len(pairs))
        outcomes = outcomes._replace(reward=outcomes.reward - costs)
    elif perturbs_rewards and state_rewards is not None:
        state_rewards = state_rewards - rng.uniform(0, _PERTURBATION, mdp.n_states)
        rewards = state_rewards[outcomes.next_state]
        outcomes = outcomes._replace(reward=np.where(is_absorbed, np.minimum(0, rewards), rewards))
    return replace(
        instance,
        name=f"{instance.name} (perturbed so that no actions tie)",
        mdp=export_mdp(replace(mdp, outcomes=outcomes, state_rewards=state_rewards)),
    )
