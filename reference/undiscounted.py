"""Reachability analysis for gamma 1: where episodes terminate, and where they cycle for free."""

import numpy as np

from reference.convergence import NotConverged
from reference.matrices import Bools, Floats, Ints, compute_distances
from reference.mdp import MDP, PROBABILITY_TOLERANCE


def find_rewarding_states(mdp: MDP, policy: Floats, rewards: Floats) -> Bools:
    """Return the mask of states from which `policy` can reach a non-zero entry of `rewards` (S,).

    The others have the value 0. Raises NotConverged if rewards can continue indefinitely.
    """
    chain = mdp.chain(policy)
    earning = np.isfinite(compute_distances(chain, ~_is_zero(mdp, rewards)))
    exits = ~earning | _has_action(_can_terminate(mdp) & (policy > 0))
    endless = np.isinf(compute_distances(chain, exits))
    if endless.any():
        raise NotConverged(
            f"State {endless.argmax()} has no value at gamma 1: its rewards never stop."
        )
    return earning


def build_proper_policy(mdp: MDP, preferred: Ints) -> Ints:
    """Return a policy close to `preferred` from which policy iteration is optimal at gamma 1.

    It leads towards termination, so its values exist. It stays in a zero-reward cycle wherever it
    can: such a cycle has the value 0, but one step of it only ties with the current action, so no
    improvement step would prefer it to a costly termination.
    """
    states = np.arange(mdp.n_states)
    idling = _find_idle_actions(mdp)
    may_idle = _has_action(idling)
    allowed = np.where(
        may_idle[:, None], idling, _find_actions_towards(mdp, _can_terminate(mdp) | idling)
    )
    fallback = allowed.argmax(axis=1)

    policy = np.where(may_idle & ~idling[states, preferred], fallback, preferred)
    chain = mdp.chain(np.eye(mdp.n_actions)[policy])
    reaches_exit = np.isfinite(
        compute_distances(chain, may_idle | _can_terminate(mdp)[states, policy])
    )
    return np.where(reaches_exit, policy, fallback)


def _has_action(actions: Bools) -> Bools:
    """(S,): whether any of the state's actions is marked."""
    return np.asarray(actions.any(axis=1))


def _is_zero(mdp: MDP, rewards: Floats) -> Bools:
    """Return whether each of `rewards` is 0, up to the rounding error of terms that cancel."""
    listed_rewards = mdp.outcomes.reward if mdp.state_rewards is None else mdp.state_rewards
    return np.asarray(np.abs(rewards) <= 4 * np.spacing(np.abs(listed_rewards).max(initial=0.0)))


def _can_terminate(mdp: MDP) -> Bools:
    """(S, A): whether the action can be the episode's last."""
    continuation = mdp.successor_values(np.ones(mdp.n_states))
    return mdp.selectable & (continuation < 1 - PROBABILITY_TOLERANCE)


def _find_idle_actions(mdp: MDP) -> Bools:
    """(S, A): whether the action has no reward and leads only to states with such an action."""
    idling = _is_zero(mdp, mdp.rewards) & mdp.selectable
    while (leaving := idling & (mdp.successor_values(~_has_action(idling)) > 0)).any():
        idling &= ~leaving
    return idling


def _find_actions_towards(mdp: MDP, exits: Bools) -> Bools:
    """(S, A): `exits`, and in other states the action most likely to move closer to one."""
    steps = compute_distances(mdp.chain(np.ones(exits.shape)), _has_action(exits))
    closer = mdp.expectation(steps[mdp.outcomes.next_state] < steps[mdp.outcomes.state])
    closer = mdp.mask_unavailable(closer)
    return np.where(
        exits.any(axis=1, keepdims=True), exits, closer == closer.max(axis=1, keepdims=True)
    )
