"""Mistakes in the use of an argument: gamma, the policy or the step count."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from grader.algorithms.simulation import SolverConfig, list_update_modes
from grader.algorithms.spec import ExerciseContext, MistakeSpec, Variant
from grader.assignment.schema import Exercise
from grader.suite import AlgorithmKind


def _build_constant_gamma_config(constant: float) -> SolverConfig:
    return SolverConfig(gamma=lambda gamma: constant)


def _list_constant_gamma_variants(context: ExerciseContext) -> Iterator[Variant]:
    exercise = context.exercise
    # Similar gammas give the same policy, so a policy cannot identify the exact constant.
    prefix = "about " if set(exercise.returns) <= {"action", "policy", "policy_matrix"} else ""
    for constant in dict.fromkeys(
        [0.9, exercise.get_default("gamma") or 1, 1, 0.99, 0.95, 0.8, 0.5]
    ):
        description = f"gamma is {prefix}{constant:g} whatever is passed in"
        yield description, _build_constant_gamma_config(constant)


GAMMA_IGNORED = MistakeSpec(
    "gamma-ignored",
    "Gamma is ignored",
    "Follow the gamma argument through your code. Is a hard-coded number used instead, is it "
    "missing from the update, or does a function that you call fall back on its own default?",
    _list_constant_gamma_variants,
    applies_to=lambda context: context.exercise.has_input("gamma"),
)


def _list_default_gamma_dependencies(
    context: ExerciseContext, kind: AlgorithmKind | None = None
) -> list[Exercise]:
    """Return the dependencies that have a default gamma; only those of `kind`, if it is given."""
    return [
        dependency
        for dependency, traits in context.dependencies
        if dependency.get_default("gamma") and kind in (None, traits.kind)
    ]


def _list_default_gamma_variants(context: ExerciseContext) -> Iterator[Variant]:
    for callee in _list_default_gamma_dependencies(context, AlgorithmKind.ACTION_SELECTION)[:1]:
        config = SolverConfig(greedy_gamma=callee.get_default("gamma"))
        yield f"gamma is not passed on to `{callee.name}`", *list_update_modes(config)
    evaluators = _list_default_gamma_dependencies(context, AlgorithmKind.POLICY_EVALUATION)
    for callee in (evaluators or _list_default_gamma_dependencies(context))[:1]:
        config = SolverConfig(sweep_gamma=callee.get_default("gamma"))
        yield f"gamma is not passed on to `{callee.name}`", *list_update_modes(config)


def _list_threshold_as_gamma_variants(context: ExerciseContext) -> Iterator[Variant]:
    evaluators = _list_default_gamma_dependencies(context, AlgorithmKind.POLICY_EVALUATION)
    if evaluators and context.exercise.has_input("threshold"):
        description = f"`{evaluators[0].name}` gets the threshold as its gamma"
        yield description, SolverConfig(sweep_gamma=1e-8)


GAMMA_NOT_PASSED_ON = MistakeSpec(
    "gamma-not-passed-on",
    "Gamma is not passed on",
    "A function with a default for gamma uses that default unless the call says otherwise. "
    "Look at every call that you make to another of your functions.",
    _list_default_gamma_variants,
    applies_to=lambda context: context.exercise.has_input("gamma"),
)
THRESHOLD_PASSED_AS_GAMMA = replace(GAMMA_NOT_PASSED_ON, variants=_list_threshold_as_gamma_variants)


def _list_other_policy_variants(context: ExerciseContext) -> Iterator[Variant]:
    uniform = SolverConfig(given_policy=lambda policy: np.full_like(policy, 1 / policy.shape[1]))
    yield "the uniform random policy is evaluated instead", uniform
    if "policy_matrix" in context.exercise.arguments.values():
        yield (
            "only the policy's most probable action is followed",
            SolverConfig(
                given_policy=lambda policy: np.eye(policy.shape[1])[policy.argmax(axis=1)]
            ),
        )


POLICY_IGNORED = MistakeSpec(
    "policy-ignored",
    "The given policy is not followed",
    "Evaluation asks what this policy earns, good or bad. "
    "Where does it decide how much each action counts?",
    _list_other_policy_variants,
)
STEP_COUNT_OFF_BY_ONE = MistakeSpec(
    "wrong-sweep-count",
    "The number of sweeps is incorrect",
    "Trace your loop by hand for a count of 1 and of 2. How often does its body run?",
    (
        ("there is one sweep too many", SolverConfig(steps=lambda steps: steps + 1)),
        ("there is one sweep too few", SolverConfig(steps=lambda steps: steps - 1)),
    ),
)
_SINGLE_SWEEP = SolverConfig(steps=lambda steps: 1)
STEP_COUNT_IGNORED = replace(
    STEP_COUNT_OFF_BY_ONE, variants=(("there is always just one sweep", _SINGLE_SWEEP),)
)
STEP_COUNT_IGNORED_IN_ROUNDS = replace(
    STEP_COUNT_OFF_BY_ONE,
    variants=(
        (
            "each round makes one sweep, whatever count is passed in",
            *list_update_modes(_SINGLE_SWEEP),
        ),
    ),
    applies_to=lambda context: all(map(context.exercise.has_input, ("steps", "threshold"))),
)
VALUES_RESTARTED = MistakeSpec(
    "values-restarted",
    "The given values are discarded",
    "A few sweeps help only if they continue from the current estimate. "
    "What does your first sweep start from?",
    (("the sweeps start from zero", SolverConfig(restarts=True)),),
    applies_to=lambda context: context.exercise.has_input("values"),
)
VALUES_RESTARTED_IN_ROUNDS = replace(
    VALUES_RESTARTED,
    variants=(
        ("each round starts again from zero", *list_update_modes(SolverConfig(restarts=True))),
    ),
    applies_to=lambda context: True,
)
