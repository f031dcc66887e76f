"""The optimal values as the solution of a linear program.

    minimize    the sum of V(s) over all states
    subject to  V(s) >= r(s,a) + gamma * sum of P(s'|s,a) V(s')   for every state s and action a

SciPy is imported on the first call, because importing it takes longer than solving a small MDP.
"""

from typing import Any

import numpy as np

from reference.bellman import greedy_policy
from reference.control import Solution
from reference.convergence import NotConverged
from reference.matrices import Floats
from reference.mdp import MDP


def linear_programming(mdp: MDP, gamma: float) -> Solution:
    """Solve the linear program of `mdp` with discount `gamma`, and add the greedy policy.

    The error is at most the solver's feasibility tolerance, 1e-7, divided by 1 - gamma.
    `gamma` must be below 1: at 1, a cycle without rewards puts no lower bound on its values.
    """
    if not 0 <= gamma < 1:
        raise ValueError(f"gamma must be in [0, 1); got {gamma}. Use policy_iteration at gamma 1.")
    values, iteration_count = minimize_values(mdp, gamma)
    return Solution(values, greedy_policy(mdp, values, gamma), iteration_count)


def minimize_values(mdp: MDP, gamma: float, lower_bound: float | None = None) -> tuple[Floats, int]:
    """Return the solution (S,) of the program for `mdp` and `gamma`, and the solver's iterations.

    `lower_bound` also constrains every value. Raises NotConverged if there is no solution.
    """
    from scipy.optimize import linprog
    from scipy.sparse import csr_array, eye_array, kron

    # Row s * A + a is the constraint gamma * P(s,a) V - V(s) <= -r(s,a).
    outcomes, shape = mdp.outcomes, (mdp.n_states * mdp.n_actions, mdp.n_states)
    rows = outcomes.state * mdp.n_actions + outcomes.action
    transitions = csr_array((mdp.continuation(), (rows, outcomes.next_state)), shape=shape)
    own_values = kron(eye_array(mdp.n_states), np.ones((mdp.n_actions, 1)))
    constraints: Any = gamma * transitions - own_values  # the type stubs omit sparse matrices
    is_constraint = mdp.selectable.ravel()
    result = linprog(
        np.ones(mdp.n_states),
        A_ub=constraints.tocsr()[is_constraint],
        b_ub=-mdp.rewards.ravel()[is_constraint],
        bounds=(lower_bound, None),
    )
    if not result.success:
        raise NotConverged(f"The linear program has no solution at gamma={gamma}: {result.message}")
    return np.asarray(result.x, np.float64), result.nit
