"""Builds the suite of an assignment."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import reference
from grader.algorithms.cases.constructed import build_long_cases
from grader.algorithms.cases.environments import build_handout_instances
from grader.algorithms.cases.examples import build_example_rounds, rescale_cases
from grader.algorithms.cases.hidden import build_hidden_cases, build_tie_breakers
from grader.algorithms.cases.old_policies import add_flag_cases
from grader.algorithms.cases.parametric import (
    build_hidden_parameter_cases,
    build_public_parameter_cases,
)
from grader.algorithms.cases.public import build_public_cases
from grader.algorithms.mdp_data import get_mdp
from grader.algorithms.registry import MISTAKES, get_spec, list_mistake_variants, simulate_solver
from grader.algorithms.simulation import SolverConfig
from grader.assignment.pytest_files import require_staff_files
from grader.assignment.schema import Assignment, Exercise, GoalChartSettings
from grader.suite import (
    Case,
    ChartBaseline,
    Deferred,
    Diagnostics,
    ExerciseCases,
    HiddenCases,
    MistakeSignature,
    ProblemInstance,
    Resolved,
    SimulatedOutput,
    Suite,
)

PUBLIC_SEED = 0  # for self-checks and audits
# Its cases are public. It exceeds every seed that dpgrade draws, so they are no run's hidden cases.
_DIAGNOSTIC_SEED = 2**128 + 1
_BASE_ENVIRONMENT_SIZE = 100  # state-action pairs up to which the time limits are not scaled


def build_suite(assignment: Assignment, seed: int) -> Suite:
    """Return the suite of `assignment`, with hidden cases drawn from `seed`. Raises InputError."""
    require_staff_files(assignment)
    instances, chart = build_handout_instances(assignment), assignment.goal_chart
    return Suite(
        assignment=_scale_time_limits(assignment, instances),
        exercises={
            exercise.name: _build_exercise_cases(exercise, assignment, instances, seed)
            for exercise in assignment.exercises
        },
        mistakes=dict(MISTAKES),  # a mapping proxy cannot be pickled
        chart_baseline=_compute_chart_baseline(instances[0], chart, assignment) if chart else None,
    )


def resolve_suite(suite: Suite) -> Suite:
    """Return `suite` with all deferred data computed, so that it loads without this package."""
    exercises = {}
    for name, cases in suite.exercises.items():
        deferred = cases.diagnostics
        signatures = [
            replace(signature, outputs=tuple(map(dict, signature.outputs)))
            for signature in deferred.signatures.value
        ]
        diagnostics = Diagnostics(
            cases=Resolved(deferred.cases.value),
            tie_breakers=Resolved(deferred.tie_breakers.value),
            example_rounds=Resolved(deferred.example_rounds.value),
            signatures=Resolved(signatures),
            rescaled_cases=Resolved(deferred.rescaled_cases.value),
        )
        exercises[name] = replace(cases, diagnostics=diagnostics)
    return replace(suite, exercises=exercises)


def _build_exercise_cases(
    exercise: Exercise, assignment: Assignment, instances: Sequence[ProblemInstance], seed: int
) -> ExerciseCases:
    share = assignment.handout_share if exercise.handout_share is None else exercise.handout_share
    build_public = build_public_parameter_cases if assignment.is_parametric else build_public_cases
    public_cases = add_flag_cases(build_public(exercise, instances))
    build_hidden = partial(_build_hidden_cases, exercise, assignment, instances, share)
    hidden_cases = build_hidden(seed)

    # Partial functions, unlike closures, can be pickled for the workers.
    cases = Deferred(partial(build_hidden, _DIAGNOSTIC_SEED))
    tie_breakers = Deferred(partial(build_tie_breakers, public_cases[0], assignment.unseen))
    example_rounds = Deferred(partial(build_example_rounds, public_cases[0]))
    if assignment.is_parametric:  # answers can solve no other MDP
        tie_breakers, example_rounds = Deferred(list), Deferred(list)
    list_cases = partial(_list_diagnosed_cases, public_cases, cases, tie_breakers, example_rounds)
    signatures = Deferred(partial(_build_signatures, exercise, assignment, list_cases))
    rescaled_cases = Deferred(partial(rescale_cases, cases))
    diagnostics = Diagnostics(cases, tie_breakers, example_rounds, signatures, rescaled_cases)
    traits = get_spec(exercise).build_traits()
    return ExerciseCases(exercise, traits, share, public_cases, hidden_cases, diagnostics)


def _build_hidden_cases(
    exercise: Exercise,
    assignment: Assignment,
    instances: Sequence[ProblemInstance],
    public_share: float,
    seed: int,
) -> HiddenCases:
    if public_share == 1:
        return HiddenCases()
    if assignment.is_parametric:
        cases = build_hidden_parameter_cases(exercise, assignment, instances, seed)
        return HiddenCases(add_flag_cases(cases))
    variants = list_mistake_variants(exercise, assignment)
    return HiddenCases(
        add_flag_cases(build_hidden_cases(exercise, instances, assignment.unseen, variants, seed)),
        build_long_cases(exercise, instances[0], assignment.unseen),
    )


def _list_diagnosed_cases(
    public_cases: list[Case],
    cases: Deferred[HiddenCases],
    tie_breakers: Deferred[list[Case]],
    example_rounds: Deferred[list[list[Case]]],
) -> list[Case]:
    examples = [case for cases in example_rounds.value for case in cases]
    return [*public_cases, *cases.value.list_all(), *tie_breakers.value, *examples]


def _build_signatures(
    exercise: Exercise, assignment: Assignment, list_cases: Callable[[], list[Case]]
) -> list[MistakeSignature]:
    return [
        MistakeSignature(
            variant.mistake,
            variant.description,
            tuple(_SimulatedOutputs(config, list_cases) for config in variant.configs),
        )
        for variant in list_mistake_variants(exercise, assignment)
    ]


class _SimulatedOutputs(Mapping[Case, SimulatedOutput | None]):
    """The outputs of `config`, each simulated on first use. A diagnosis reads few of them."""

    def __init__(self, config: SolverConfig, list_cases: Callable[[], list[Case]]) -> None:
        self._config, self._list_cases = config, list_cases
        self._outputs: dict[Case, SimulatedOutput | None] = {}

    def __getitem__(self, case: Case) -> SimulatedOutput | None:
        if case not in self._outputs:
            self._outputs[case] = simulate_solver(self._config, case.inputs)
        return self._outputs[case]

    def __iter__(self) -> Iterator[Case]:
        return iter(self._list_cases())

    def __len__(self) -> int:
        return len(self._list_cases())


def _compute_chart_baseline(
    instance: ProblemInstance, chart: GoalChartSettings, assignment: Assignment
) -> ChartBaseline:
    mdp, goals, start = get_mdp(instance.mdp), instance.goals, instance.starts[0]
    charted = [exercise for exercise in assignment.exercises if exercise.name in chart.exercises]
    graded_gammas = {gamma for exercise in charted for gamma in exercise.gammas if gamma < 1}
    gammas = tuple(sorted({*chart.gammas, *graded_gammas}))
    policies = [tuple(reference.policy_iteration(mdp, gamma).policy) for gamma in gammas]
    probabilities = {
        p: reference.goal_chance(mdp, p, goals, chart.steps, start) for p in set(policies)
    }
    limit = instance.step_limit
    best = reference.best_goal_chance(mdp, goals, limit, start) if limit else None
    return ChartBaseline(
        instance, gammas, tuple(probabilities[policy] for policy in policies), best
    )


def _scale_time_limits(assignment: Assignment, instances: Sequence[ProblemInstance]) -> Assignment:
    """Scale the CPU limits with the environment's size, so that no correct answer exceeds them."""
    if assignment.is_parametric:
        return assignment  # the cost depends on how answers code the dynamics, not on the MDP
    factor = max([1, *(each.mdp.rewards.size / _BASE_ENVIRONMENT_SIZE for each in instances)])
    scaled = {
        key: round(getattr(assignment.limits, key) * factor, 2)
        for key in ("cpu_seconds", "submission_seconds")
    }
    return assignment.model_copy(update={"limits": assignment.limits.model_copy(update=scaled)})
