"""Markov decision processes and the dynamic programming algorithms that solve them."""

from reference.bellman import (
    bellman_backup,
    best,
    best_actions,
    expected_utilities,
    greedy_policy,
    hill_climbing,
    policy_from_q,
    policy_improvement,
    policy_matrix,
    q_backup,
    q_from_v,
    restrict_policy,
    sweep,
    under,
)
from reference.control import (
    Solution,
    backward_induction,
    policy_iteration,
    q_value_iteration,
    truncated_policy_iteration,
    value_iteration,
    value_iteration_history,
)
from reference.convergence import NotConverged, converge, largest_change
from reference.environments import from_gymnasium, frozen_lake
from reference.evaluation import (
    iterative_policy_evaluation,
    policy_evaluation,
    q_policy_evaluation,
    truncated_policy_evaluation,
)
from reference.generate import random_mdp
from reference.goal import best_goal_chance, goal_chance
from reference.iterates import (
    asynchronous_value_iteration,
    policy_iterates,
    prioritized_sweeping,
    truncated_value_iteration,
    value_iterates,
)
from reference.linear_program import linear_programming
from reference.mdp import MDP, Outcomes
from reference.rollouts import Estimate, bootstrap, rollouts
from reference.soft import soft_value_iteration

__all__ = [
    "MDP",
    "Estimate",
    "NotConverged",
    "Outcomes",
    "Solution",
    "asynchronous_value_iteration",
    "backward_induction",
    "bellman_backup",
    "best",
    "best_actions",
    "best_goal_chance",
    "bootstrap",
    "converge",
    "expected_utilities",
    "from_gymnasium",
    "frozen_lake",
    "goal_chance",
    "greedy_policy",
    "hill_climbing",
    "iterative_policy_evaluation",
    "largest_change",
    "linear_programming",
    "policy_evaluation",
    "policy_from_q",
    "policy_improvement",
    "policy_iterates",
    "policy_iteration",
    "policy_matrix",
    "prioritized_sweeping",
    "q_backup",
    "q_from_v",
    "q_policy_evaluation",
    "q_value_iteration",
    "random_mdp",
    "restrict_policy",
    "rollouts",
    "soft_value_iteration",
    "sweep",
    "truncated_policy_evaluation",
    "truncated_policy_iteration",
    "truncated_value_iteration",
    "under",
    "value_iterates",
    "value_iteration",
    "value_iteration_history",
]
