"""Bounds on the error of a correct implementation."""

import numpy as np

import reference
from grader.algorithms.mdp_data import get_mdp
from grader.algorithms.spec import IllConditionedCaseError
from grader.suite import DEFAULT_THRESHOLD, ROUNDING_TOLERANCE, Array, CaseInputs, Mask
from reference.mdp import MDP

_MAX_EPISODE_LENGTH = 300  # expected steps; beyond it, iteration at gamma 1 is too slow
_MAX_PARAMETRIC_EPISODE_LENGTH = 2000  # the instructor chooses these MDPs and their time limits
_SAMPLING_SIGMAS = 5
_ALLCLOSE_ATOL = 1e-8
# In-place sweeps and random initial values make the changes slightly unequal.
_EQUAL_CHANGE_FACTOR = 1.5


def compute_rounding_tolerance(table: Array) -> float:
    """Return the absolute error that floating-point rounding may cause in `table`."""
    return ROUNDING_TOLERANCE * max(1.0, float(np.abs(table[np.isfinite(table)]).max()))


def compute_sampling_tolerance(episodes: int) -> float:
    """Return the error allowed in a probability estimated from `episodes` episodes; 0 if none."""
    return _SAMPLING_SIGMAS * 0.5 / episodes**0.5 if episodes else 0


def compute_truncation_tolerance(inputs: CaseInputs) -> float:
    """Return the error of one backup that omits or moves the exercise's `probability_tolerance`."""
    max_reward = float(np.abs(inputs.instance.mdp.outcomes.reward).max())
    max_return = max_reward + inputs.gamma * float(np.abs(inputs.start_values).max())
    return 2 * inputs.exercise.probability_tolerance * max_return


def compute_stopping_tolerance(
    inputs: CaseInputs, values: Array, possible_actions: Mask, policy: Array | None = None
) -> float:
    """Return how far from the exact `values` an iteration with a correct stopping rule may end.

    If a sweep changes no value by more than d, the old and the new values are within d * horizon
    of the fixed point. A rule that averages the changes lets one state change by threshold * S.
    If `inputs.has_equal_changes`, the mean is close to the maximum, and a round of `steps` sweeps
    contracts by gamma ** steps. At gamma 1, the horizon is the longest expected episode under
    `policy`, or else under any choice among `possible_actions` (S, A).
    """
    mdp = get_mdp(inputs.instance.mdp)
    if inputs.has_equal_changes:
        threshold = inputs.threshold or DEFAULT_THRESHOLD
        change = threshold * _EQUAL_CHANGE_FACTOR / float(np.mean(~mdp.terminal))
        rounding = ROUNDING_TOLERANCE * float(np.abs(values).max()) + _ALLCLOSE_ATOL
        return (change + rounding) / (1 - inputs.gamma**inputs.steps)
    change = DEFAULT_THRESHOLD if inputs.threshold is None else inputs.threshold * mdp.n_states
    if inputs.gamma < 1:
        horizon = 1 / (1 - inputs.gamma)
    else:
        is_parametric = inputs.instance.parameters is not None
        limit = _MAX_PARAMETRIC_EPISODE_LENGTH if is_parametric else _MAX_EPISODE_LENGTH
        horizon = _compute_max_episode_length(mdp, possible_actions, policy, limit)
    return (change + compute_rounding_tolerance(values)) * horizon


def _compute_max_episode_length(
    mdp: MDP, possible_actions: Mask, policy: Array | None, limit: int
) -> float:
    """Return a bound on the expected episode length. Raises IllConditionedCaseError at `limit`."""
    lengths = np.zeros(mdp.n_states)
    while lengths.max() < limit:
        previous, by_action = lengths, 1 + reference.q_from_v(mdp, lengths, 1.0) - mdp.rewards
        by_action = mdp.mask_unavailable(by_action, 0.0)
        if policy is None:
            lengths = (by_action * possible_actions).max(axis=1)
        else:
            lengths = (by_action * policy).sum(axis=1)
        if (lengths - previous).max() < 0.01:
            return float(lengths.max()) / 0.99
    raise IllConditionedCaseError
