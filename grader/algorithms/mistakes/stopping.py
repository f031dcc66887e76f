"""The correct and the incorrect stopping rules of iterative algorithms."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from grader.algorithms.simulation import SolverConfig, list_update_modes
from grader.algorithms.spec import ExerciseContext, MistakeSpec, Variant, list_basic_configs
from grader.assignment.schema import Exercise
from grader.suite import DEFAULT_THRESHOLD

_SWEEP_CAPS = (3, 5, 10, 20, 50, 100, 200, 300, 500)
_IMPROVEMENT_COUNTS = (
    "not at all",
    "only once",
    "only twice",
    "only three times",
    "only four times",
    "only five times",
)


def list_iterative_configs(exercise: Exercise) -> dict[str, SolverConfig]:
    """Return the correct forms of an `exercise` whose algorithm may use sweeps, by name."""
    iterative = SolverConfig(exact=False, fallback_threshold=DEFAULT_THRESHOLD)
    configs = list_basic_configs(exercise) | {
        "synchronous sweeps": iterative,
        "in-place sweeps": replace(iterative, in_place=True),
        "in-place sweeps from the first action": replace(iterative, in_place=True, start="first"),
        "previous sweep returned": replace(iterative, returns_previous=True),
        "Euclidean stopping rule": replace(
            iterative, change=lambda old, new: float(np.linalg.norm(new - old))
        ),
    }
    if exercise.has_input("threshold"):
        configs["mean change as stopping rule"] = replace(
            iterative, change=lambda old, new: abs(new - old).mean()
        )
    return configs


def _list_loop_forms(*configs: SolverConfig) -> tuple[SolverConfig, ...]:
    """Return each of `configs` in both sweep orders, returning the new or the old values."""
    return tuple(
        replace(form, returns_previous=returns_previous)
        for config in configs
        for form in list_update_modes(replace(config, exact=False))
        for returns_previous in (False, True)
    )


def _list_capped_forms(*caps: int) -> tuple[SolverConfig, ...]:
    configs = (SolverConfig(max_sweeps=cap, exact=False) for cap in caps)
    return tuple(form for config in configs for form in list_update_modes(config))


def _list_signed_change_variants(context: ExerciseContext) -> Iterator[Variant]:
    increase = SolverConfig(change=lambda old, new: float((new - old).max()))
    decrease = SolverConfig(change=lambda old, new: float((old - new).max()))
    abs_after_max = SolverConfig(change=lambda old, new: abs(float((new - old).max())))
    coarse_increase = replace(increase, fallback_threshold=DEFAULT_THRESHOLD)
    yield (
        "change is measured as new minus old, without an absolute value",
        *_list_loop_forms(increase, abs_after_max, coarse_increase),
    )
    yield (
        "change is measured as old minus new, without an absolute value",
        *_list_loop_forms(decrease),
    )


def _list_early_stop_variants(context: ExerciseContext) -> Iterator[Variant]:
    yield (
        "the loop ends after its second round, as when arrays become aliased",
        *_list_capped_forms(2),
    )
    yield "the loop ends after a fixed number of rounds", *_list_capped_forms(*_SWEEP_CAPS)
    last = SolverConfig(monitored_states=lambda mdp: [-1])
    last_updated = SolverConfig(monitored_states=lambda mdp: np.flatnonzero(~mdp.terminal)[-1:])
    yield "only the last updated state's change is tested", *_list_loop_forms(last, last_updated)
    minimum = SolverConfig(change=lambda old, new: float(abs(new - old).min()))
    yield "the smallest change is tested, not the largest", *_list_loop_forms(minimum)
    signed_sum = SolverConfig(change=lambda old, new: abs(float((new - old).sum())))
    yield "increases and decreases cancel in the stopping rule", *_list_loop_forms(signed_sum)
    if context.exercise.has_input("threshold"):
        square_sum = SolverConfig(change=lambda old, new: float(((new - old) ** 2).sum()))
        square_max = SolverConfig(change=lambda old, new: float(((new - old) ** 2).max()))
        yield "the change is squared before it is tested", *_list_loop_forms(square_sum, square_max)
        yield (
            "the loop ends at a change of 10 to 20 times the threshold",
            *_list_loop_forms(SolverConfig(threshold_factor=10), SolverConfig(threshold_factor=20)),
        )


def _list_constant_threshold_variants(context: ExerciseContext) -> Iterator[Variant]:
    for constant in (1e-3, 1e-2, 1e-4):
        description = f"the threshold is {constant:g} whatever is passed in"
        yield description, *_list_loop_forms(SolverConfig(threshold=constant))


def _list_round_cap_variants(context: ExerciseContext) -> Iterator[Variant]:
    caps = (1, False), (2, True), (2, False), (1, True), (3, False), (4, False), (5, False)
    for max_rounds, returns_previous in caps:
        config = SolverConfig(max_rounds=max_rounds, returns_previous=returns_previous)
        description = f"the policy is improved {_IMPROVEMENT_COUNTS[max_rounds - returns_previous]}"
        yield description, config, replace(config, start="first")


_NO_ABSOLUTE_VALUE = MistakeSpec(
    "no-absolute-value",
    "The stopping rule sees change in one direction only",
    "Values can rise from sweep to sweep, and with negative rewards they fall. "
    "What does your measure of change make of each?",
    _list_signed_change_variants,
)
_STOPS_AFTER_ONE_SWEEP = MistakeSpec(
    "stops-after-one-sweep",
    "It stops after one sweep",
    "The usual cause is aliasing: after `new = old` both names are one array, so their difference "
    "is always zero. A misplaced return or stop flag has the same effect.",
    (("the loop ends after its first round", *_list_capped_forms(1)),),
)
_STOPS_TOO_EARLY = MistakeSpec(
    "stops-too-early",
    "It stops too early",
    "Print what your stopping rule compares in each round. "
    "Can it be met while the answer is still changing?",
    _list_early_stop_variants,
)
_THRESHOLD_IGNORED = MistakeSpec(
    "threshold-ignored",
    "The stopping threshold is ignored",
    "The caller decides how precise the answer must be. "
    "Follow the threshold argument to where your loop ends.",
    _list_constant_threshold_variants,
    applies_to=lambda context: context.exercise.has_input("threshold"),
    needs_slow_convergence=True,
)

# For algorithms that sweep until the values change by less than a threshold.
STOPPING_MISTAKES = (
    _NO_ABSOLUTE_VALUE,
    _STOPS_AFTER_ONE_SWEEP,
    _STOPS_TOO_EARLY,
    _THRESHOLD_IGNORED,
)
STOPS_AFTER_FEW_ROUNDS = replace(_STOPS_TOO_EARLY, variants=_list_round_cap_variants)
STOPS_ON_SAME_POLICY = replace(
    _STOPS_TOO_EARLY,
    variants=(
        (
            "the loop ends as soon as the policy repeats, before the values have converged",
            *list_update_modes(SolverConfig(stops_on_same_policy=True)),
        ),
    ),
)
