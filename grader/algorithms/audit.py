"""Checks a suite against simulated correct and incorrect answers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from grader.algorithms.cases.hidden import build_hidden_cases
from grader.algorithms.cases.public import build_public_cases
from grader.algorithms.registry import (
    list_correct_configs,
    list_mistake_variants,
    simulate_error_ratio,
)
from grader.algorithms.simulation import SolverConfig
from grader.algorithms.spec import MistakeVariant
from grader.algorithms.suite_building import PUBLIC_SEED
from grader.assignment.schema import Assignment, Exercise
from grader.suite import CLEAR_ERROR_RATIO, Case, ExerciseCases, Suite


@dataclass(frozen=True)
class DetectedMistake:
    """The errors, in tolerances, of the variant of a mistake that is hardest to detect."""

    mistake: str
    public_error_ratio: float
    hidden_error_ratio: float


@dataclass(frozen=True)
class ExerciseAudit:
    """How well the cases of one exercise separate correct from incorrect answers."""

    exercise: str
    case_counts: tuple[int, int]  # public, hidden
    accepted: dict[str, float]  # the maximum error ratio of each correct form
    caught: list[DetectedMistake]
    harmless: list[str]  # mistakes that change no answer under this assignment's assumptions
    gaps: list[str]  # misgraded answers, each with the fix
    untested: list[str]  # defaults that no case passes, each with the reason


def audit_suite(suite: Suite) -> list[ExerciseAudit]:
    """Return the audit of each exercise of `suite`."""
    return [_audit_exercise(cases, suite.assignment) for cases in suite.exercises.values()]


def _audit_exercise(cases: ExerciseCases, assignment: Assignment) -> ExerciseAudit:
    exercise, hidden = cases.exercise, cases.hidden_cases.regular
    public = cases.public_cases if cases.public_share else []
    accepted = {
        name: _compute_max_error_ratio([*public, *cases.hidden_cases.list_all()], config)
        for name, config in list_correct_configs(exercise).items()
    }
    gaps = [
        f"A correct answer ({name}) is rejected or never finishes. Choose other `gammas`, "
        "or give the function a threshold argument."
        for name, error_ratio in accepted.items()
        if error_ratio > 1
    ]
    variants = list_mistake_variants(exercise, assignment)
    detected: dict[str, DetectedMistake] = {}
    missed = set()
    for variant in variants:
        mistake, config = variant.mistake, variant.configs[0]
        ratios = (_compute_max_error_ratio(group, config) for group in (public, hidden))
        result = DetectedMistake(mistake, *ratios)
        if _get_error_ratio(result) > 1:
            detected[mistake] = min(detected.get(mistake, result), result, key=_get_error_ratio)
        elif fix := _suggest_fix(variant, cases, assignment):
            missed.add(mistake)
            gaps.append(f"{mistake} earns full marks when {variant.description}. {fix}")
    mistakes = dict.fromkeys(variant.mistake for variant in variants)
    return ExerciseAudit(
        exercise=exercise.name,
        case_counts=(len(public), len(hidden)),
        accepted=accepted,
        caught=list(detected.values()),
        harmless=[mistake for mistake in mistakes if mistake not in detected.keys() | missed],
        gaps=gaps,
        untested=_list_untested_defaults(cases, public + hidden),
    )


def _list_untested_defaults(cases: ExerciseCases, graded: Sequence[Case]) -> list[str]:
    exercise, messages = cases.exercise, []
    for name, default in exercise.defaults.items():
        role = exercise.arguments[name]
        if role in ("gamma", "steps") and all(
            getattr(case.inputs, role) != default for case in graded
        ):
            reason = "no graded case uses it"
            if role == "gamma" and default == 1 and cases.public_share:
                reason = (
                    f"{exercise.algorithm} is not guaranteed to succeed at gamma=1 "
                    "on the handout's environment"
                )
            messages.append(f"The default {name}={default:g} is untested: {reason}.")
    return messages


def _get_error_ratio(result: DetectedMistake) -> float:
    return max(result.public_error_ratio, result.hidden_error_ratio)


def _compute_max_error_ratio(cases: Sequence[Case], config: SolverConfig) -> float:
    maximum = 0.0
    for case in cases:
        if math.isinf(maximum := max(maximum, simulate_error_ratio(case, config))):
            break
    return maximum


def _suggest_fix(
    variant: MistakeVariant, cases: ExerciseCases, assignment: Assignment
) -> str | None:
    """Return a change to the assignment that would reject `variant`, or None if it is harmless."""
    exercise, config, hidden = cases.exercise, variant.configs[0], cases.hidden_cases.regular
    handouts = list(dict.fromkeys(case.inputs.handout_instance for case in cases.public_cases))

    def is_rejected(candidates: Sequence[Case]) -> bool:
        return _compute_max_error_ratio(candidates, config) >= CLEAR_ERROR_RATIO

    def build_cases(exercise: Exercise) -> list[Case]:
        return build_hidden_cases(exercise, handouts, assignment.unseen, [variant], PUBLIC_SEED)

    if not cases.public_share and is_rejected(cases.public_cases):
        return "Add the public cases: set `handout_share` above 0."
    if assignment.is_parametric:
        return None  # only the problem's own MDPs can be tested, and it is harmless on those
    if variant.needs_slow_convergence:
        slow_cases = build_public_cases(exercise.model_copy(update={"gammas": (0.99,)}), handouts)
        if _compute_max_error_ratio(slow_cases, config) > 1:
            return "Add a case that converges slowly: put 0.99 last in `gammas`."
        return None
    if hidden and all(variant.is_harmless(c.inputs) for c in (cases.public_cases[0], hidden[0])):
        return None
    if not hidden and is_rejected(build_cases(exercise)):
        return "Add hidden cases: set `handout_share` below 1."
    if exercise.steps and is_rejected(build_cases(exercise.model_copy(update={"steps": (3,)}))):
        return "Add a case with another count: put 3 in `steps`."
    return None
