"""The exact probability of reaching a goal within a step limit."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from reference.bellman import Combine, best, policy_matrix, sweep, under
from reference.mdp import MDP, build_state_mask, check_indices


def goal_chance(mdp: MDP, policy: ArrayLike, goals: ArrayLike, steps: int, start: int = 0) -> float:
    """The probability that `policy` enters one of `goals` within `steps` actions from `start`.

    It is 1 if `start` is a goal.
    """
    return _compute_goal_probability(mdp, under(policy_matrix(mdp, policy)), goals, steps, start)


def best_goal_chance(mdp: MDP, goals: ArrayLike, steps: int, start: int = 0) -> float:
    """The highest such probability of any policy, even a time-dependent one."""
    return _compute_goal_probability(mdp, best, goals, steps, start)


def _compute_goal_probability(
    mdp: MDP, combine: Combine, goals: ArrayLike, steps: int, start: int
) -> float:
    """Return the value of `start` in the MDP where entering a goal earns 1 and terminates."""
    if steps < 0:
        raise ValueError(f"steps must be at least 0; got {steps}.")
    check_indices("start", np.asarray(start), mdp.n_states)
    is_goal = build_state_mask(mdp.n_states, goals)
    if is_goal[start]:
        return 1.0
    enters_goal = is_goal[mdp.outcomes.next_state]
    outcomes = mdp.outcomes._replace(
        reward=enters_goal.astype(np.float64), terminated=mdp.outcomes.terminated | enters_goal
    )
    reachability = replace(mdp, outcomes=outcomes, state_rewards=None, validate=False)
    probabilities = np.zeros(mdp.n_states)
    for _ in range(steps):
        probabilities = sweep(reachability, probabilities, 1.0, combine)
    return float(probabilities[start])
