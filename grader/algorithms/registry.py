"""The registry of algorithms and mistakes, and the operations that dispatch through it."""

import math
from collections.abc import Mapping
from dataclasses import replace
from types import MappingProxyType

import numpy as np

import reference
from grader.algorithms.families import (
    evaluation,
    finite_horizon,
    goal_probability,
    iterates,
    linear_programming,
    one_step,
    policy_iteration,
    prioritized_sweeping,
    soft_iteration,
    truncated_iteration,
    value_iteration,
)
from grader.algorithms.mistakes.ordering import WRONG_TIE_BREAK
from grader.algorithms.mistakes.repairs import REPAIR_MISTAKES
from grader.algorithms.mistakes.symptoms import SYMPTOM_MISTAKES
from grader.algorithms.simulation import SolverConfig, SolverSimulator
from grader.algorithms.spec import (
    AlgorithmSpec,
    CaseOptions,
    ExerciseContext,
    IllConditionedCaseError,
    MistakeVariant,
)
from grader.algorithms.tie_rule import apply_tie_rule
from grader.assignment.roles import UNGRADED_RESULTS, get_output_name
from grader.assignment.schema import Assignment, Exercise
from grader.errors import InputError
from grader.suite import Case, CaseInputs, Mistake, SimulatedOutput

_SPECS = (
    *one_step.SPECS,
    *evaluation.SPECS,
    *value_iteration.SPECS,
    *policy_iteration.SPECS,
    *finite_horizon.SPECS,
    *goal_probability.SPECS,
    *linear_programming.SPECS,
    *truncated_iteration.SPECS,
    *iterates.SPECS,
    *prioritized_sweeping.SPECS,
    *soft_iteration.SPECS,
)
ALGORITHMS: Mapping[str, AlgorithmSpec] = MappingProxyType({spec.name: spec for spec in _SPECS})
MISTAKES: Mapping[str, Mistake] = MappingProxyType(
    {
        mistake.id: Mistake(mistake.title, mistake.hint)
        for mistakes in (
            *(spec.mistakes for spec in _SPECS),
            (WRONG_TIE_BREAK,),
            SYMPTOM_MISTAKES,
            REPAIR_MISTAKES,
        )
        for mistake in mistakes
    }
)


def get_spec(exercise: Exercise) -> AlgorithmSpec:
    """Return the spec of the algorithm of `exercise`. Raises InputError if it is unknown."""
    if exercise.algorithm not in ALGORITHMS:
        raise InputError(
            f"exercises[{exercise.name}].algorithm: `{exercise.algorithm}` is unknown; "
            f"choose from {', '.join(sorted(ALGORITHMS))}."
        )
    return ALGORITHMS[exercise.algorithm]


def get_case_options(exercise: Exercise) -> CaseOptions:
    """Return the case options of the algorithm of `exercise`."""
    return get_spec(exercise).case_options


def build_case(inputs: CaseInputs) -> Case:
    """Return `inputs` with their expected output. Raises IllConditionedCaseError."""
    if counts := get_case_options(inputs.exercise).extra_iterate_counts:
        inputs = replace(inputs, extra_iterate_counts=counts)
    try:
        return Case(
            inputs, apply_tie_rule(inputs, get_spec(inputs.exercise).compute_expected(inputs))
        )
    except reference.NotConverged as error:
        raise IllConditionedCaseError from error


def simulate_solver(config: SolverConfig, inputs: CaseInputs) -> SimulatedOutput | None:
    """Return what the implementation that `config` describes returns for `inputs`.

    Return None if that is unpredictable: the values diverge, the policy cycles, or the
    implementation chooses its own initial policy.
    """
    exercise, simulator = inputs.exercise, SolverSimulator(config, inputs)
    if not np.array_equal(simulator.mdp.selectable, inputs.instance.mdp.selectable):
        return None  # it reads another MDP's action sets, and may raise an exception
    try:
        with np.errstate(all="ignore"):
            tables, preference = get_spec(exercise).simulate_solver(simulator)
    except (reference.NotConverged, np.linalg.LinAlgError):
        return None
    preference = simulator.mdp.mask_unavailable(preference)
    policy = simulator.select_actions(preference)
    tables |= {"policy": policy, "policy_by_step": policy}
    per_action = exercise.has_input("action")
    outputs = [
        get_output_name(role, per_action)
        for role in exercise.returns
        if role not in UNGRADED_RESULTS
    ]
    return SimulatedOutput({output: tables[output] for output in outputs}, preference)


def simulate_error_ratio(case: Case, config: SolverConfig) -> float:
    """Return the error of `config` on `case`, in tolerances; infinite if it never terminates."""
    # Imported here: loading an assignment needs the registry, but none of the grading code.
    from grader.grading.comparison import compute_error_ratio

    if config.is_start_dependent(case.inputs):
        return 0  # its own initial policy may already be optimal
    output = simulate_solver(config, case.inputs)
    return compute_error_ratio(case, output.tables) if output else math.inf


def list_correct_configs(exercise: Exercise) -> Mapping[str, SolverConfig]:
    """Return the correct implementations of `exercise` that every case must accept, by name."""
    return get_spec(exercise).list_correct_configs(exercise)


def list_mistake_variants(exercise: Exercise, assignment: Assignment) -> list[MistakeVariant]:
    """Return the variants of every mistake that `exercise` of `assignment` can have, in order."""
    spec, others = get_spec(exercise), map(assignment.get_exercise, exercise.builds_on)
    dependencies = tuple((other, get_spec(other).traits) for other in others)
    context = ExerciseContext(exercise, assignment.rewards, spec.traits, dependencies)
    return [
        replace(
            variant,
            configs=tuple(
                form for config in variant.configs for form in spec.expand_config(config)
            ),
        )
        for mistake in (*spec.mistakes, WRONG_TIE_BREAK)
        for variant in mistake.list_variants(context)
    ]
