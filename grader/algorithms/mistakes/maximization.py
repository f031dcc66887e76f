"""Mistakes in the maximum over actions, and in the selection of the best action."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from grader.algorithms.simulation import Combine, SolverConfig
from grader.algorithms.spec import MistakeSpec
from grader.suite import Array
from reference.mdp import MDP


def _list_reduction_configs(reduce: Callable[..., Array]) -> tuple[SolverConfig, ...]:
    """Return configs that use `reduce` instead of max, and select the best or the worst action."""

    def build_combine(mdp: MDP, old_values: Array) -> Combine:
        if not mdp.has_action_sets:
            return lambda q, states: reduce(q, axis=-1)
        options = {"initial": np.inf} if reduce is np.min else {}
        return lambda q, states: reduce(q, axis=-1, where=mdp.selectable[states], **options)

    config = SolverConfig(combine=build_combine)
    return config, replace(config, preference=lambda q, mdp: -q)


def build_bounded_max(lower_bounds: Array) -> Combine:
    """Return a maximum over actions that is at least `lower_bounds` (S,)."""
    return lambda q, states: np.maximum(q.max(axis=-1), lower_bounds[states])


def _build_max_from_zero(mdp: MDP, old_values: Array) -> Combine:
    """Return a maximum that starts from 0. A state's reward is added after it."""
    return build_bounded_max(
        np.zeros(mdp.n_states) if mdp.state_rewards is None else mdp.state_rewards
    )


def _prefer_first_unless_positive(q: Array, mdp: MDP) -> Array:
    """Return a preference for action 0 in the states where no action is worth more than 0."""
    gain = q if mdp.state_rewards is None else q - mdp.state_rewards[:, None]
    return np.where(gain.max(axis=-1, keepdims=True) > 0, q, np.arange(mdp.n_actions) == 0)


_MEAN_FOR_MAX = MistakeSpec(
    "mean-for-max",
    "Actions are averaged or summed",
    "The next state is random, but the agent chooses the action. "
    "Which of the two calls for an average?",
    (
        ("the actions' values are averaged", *_list_reduction_configs(np.mean)),
        ("the actions' values are added up", *_list_reduction_configs(np.sum)),
    ),
)
_MIN_FOR_MAX = MistakeSpec(
    "min-for-max",
    "The worst action is taken",
    "These are rewards, not costs. Check the direction of your comparison.",
    (("the worst action's value is taken", *_list_reduction_configs(np.min)),),
)
_MAX_FROM_ZERO = MistakeSpec(
    "max-from-zero",
    "The maximum starts too high",
    "Every action can be worth far less than zero, and then so is the best. "
    "What does your maximum start at?",
    (
        (
            "the search for the best action starts from zero",
            SolverConfig(combine=_build_max_from_zero),
        ),
    ),
    # Iterated from zero with rewards on transitions, this gives the values of values-never-fall.
    applies_to=lambda context: not context.traits.is_solver or context.rewards == "state",
)

# For algorithms whose values are a maximum over actions.
MAXIMUM_MISTAKES = (_MEAN_FOR_MAX, _MIN_FOR_MAX, _MAX_FROM_ZERO)
# For algorithms that return every iterate, and also have the mistake values-never-fall.
ITERATE_MAXIMUM_MISTAKES = (
    _MEAN_FOR_MAX,
    _MIN_FOR_MAX,
    replace(
        _MAX_FROM_ZERO,
        applies_to=lambda context: (
            context.exercise.has_input("values") or context.rewards == "state"
        ),
    ),
)
# For algorithms that only take an argmax.
SELECTION_MISTAKES = (
    replace(
        _MIN_FOR_MAX,
        variants=(("the worst action is chosen", SolverConfig(preference=lambda q, mdp: -q)),),
    ),
    replace(
        _MAX_FROM_ZERO,
        variants=(
            (
                "the search for the best action starts from zero, or near it",
                SolverConfig(preference=_prefer_first_unless_positive),
            ),
        ),
        applies_to=lambda context: True,
    ),
)
