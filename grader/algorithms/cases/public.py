"""Public cases on the handout's environments. They are the same for every seed."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

import reference
from grader.algorithms.cases.random_inputs import (
    add_random_tables,
    build_policy,
    list_step_counts,
    set_terminal_values,
)
from grader.algorithms.cases.ties import (
    has_clear_gaps,
    perturb_rewards,
    remove_ties,
)
from grader.algorithms.mdp_data import get_mdp
from grader.algorithms.registry import (
    build_case,
    get_case_options,
    get_spec,
    list_correct_configs,
    simulate_error_ratio,
)
from grader.algorithms.simulation import SolverConfig
from grader.algorithms.spec import IllConditionedCaseError
from grader.assignment.roles import START_POLICY_ROLES
from grader.assignment.schema import Exercise
from grader.errors import InputError
from grader.suite import AlgorithmKind, Array, Backup, Case, CaseInputs, ProblemInstance

_SMALL_VALUE_RANGE = (0.0, 0.02)  # exposes an action that is selected after rounding
_MAX_INITIAL_POLICIES, _MAX_ROUNDS = 8, 10
_VARIED_INPUTS = ("values", "q_values", "policy", "initial_policy", "threshold")


def get_tight_threshold(n_states: int) -> float:
    """Return a threshold that exposes a hard-coded one.

    It shrinks as `n_states` grows, to offset the growth of `compute_stopping_tolerance`.
    """
    return 1e-6 if n_states <= 25 else 1e-7 if n_states <= 250 else 1e-8


def build_public_cases(exercise: Exercise, handouts: Sequence[ProblemInstance]) -> list[Case]:
    """Return the cases of `exercise` on each of `handouts`. Raises InputError."""
    cases = []
    for handout in handouts:
        try:
            cases += _build_handout_cases(exercise, handout, is_first=handout is handouts[0])
        except (IllConditionedCaseError, reference.NotConverged):
            if get_case_options(exercise).needs_distinct_rewards and 1 not in exercise.gammas:
                raise InputError(
                    f"exercises[{exercise.name}].steps: priorities tie on {handout.name}, so the "
                    f"result of {exercise.algorithm} is not unique. Use fewer `steps` and a lower "
                    "default for them, or an environment with stochastic transitions."
                ) from None
            fix = "Actions are nearly tied; raise the values in `gammas`."
            if 1 in exercise.gammas:
                fix = "Remove 1 from `gammas`."
            if handout.parameters is not None and get_case_options(exercise).can_cycle:
                fix = 'Actions may be tied; use algorithm = "value_iteration".'
            raise InputError(
                f"exercises[{exercise.name}].gammas={list(exercise.gammas)}: a correct "
                f"{exercise.algorithm} is not guaranteed to converge on {handout.name}. {fix}"
            ) from None
    return cases


def _omit_optional_policy(inputs: CaseInputs) -> CaseInputs:
    """Return `inputs` without its initial policy, unless the exercise requires one."""
    is_required = any(role in START_POLICY_ROLES for role in inputs.exercise.arguments.values())
    return inputs if is_required else replace(inputs, initial_policy=None)


def _build_handout_cases(
    exercise: Exercise, handout: ProblemInstance, is_first: bool
) -> list[Case]:
    spec, gammas, instance = get_spec(exercise), exercise.gammas, handout
    if spec.case_options.can_cycle:
        instance = remove_ties(handout, gammas, partial(_accepts_inexact_evaluation, exercise))
    if spec.case_options.needs_distinct_rewards:
        instance = perturb_rewards(handout)
    template = CaseInputs(exercise, instance, handout, gammas[0])
    min_count = 2 if any(map(exercise.has_input, _VARIED_INPUTS)) else 1
    cases = []
    for index in range(max(len(gammas), len(list_step_counts(template)), min_count)):
        inputs = replace(template, gamma=gammas[index % len(gammas)])
        cases.append(_build_first_valid_case(_generate_candidates(inputs, index, is_first)))
    if spec.traits.kind is AlgorithmKind.ACTION_SELECTION:
        inputs = add_random_tables(template, np.random.default_rng(0), _SMALL_VALUE_RANGE, 0)
        cases.append(build_case(replace(inputs, note="values that lie close together")))
    if exercise.get_default("gamma") == 1 and 1 not in gammas:
        cases += _build_undiscounted_cases(template)
    return cases


def _build_undiscounted_cases(template: CaseInputs) -> list[Case]:
    """Return a case at gamma 1, or none if convergence is not guaranteed, as the audit reports."""
    with suppress(IllConditionedCaseError, reference.NotConverged):
        candidates = _generate_candidates(replace(template, gamma=1.0), 0, is_first_handout=False)
        case, can_cycle = (
            _build_first_valid_case(candidates),
            get_case_options(template.exercise).can_cycle,
        )
        if not can_cycle or has_clear_gaps(template.instance, [1.0]):
            return [case]
    return []


def _accepts_inexact_evaluation(exercise: Exercise, instance: ProblemInstance) -> bool:
    """Return whether every correct form passes on `instance`.

    If students choose the threshold, a coarse evaluation can cycle between nearly tied actions.
    """
    if exercise.has_input("threshold") or not get_case_options(exercise).stops_on_stable_policy:
        return True
    cases = [build_case(CaseInputs(exercise, instance, instance, g)) for g in exercise.gammas]
    configs = list_correct_configs(exercise).values()
    return all(simulate_error_ratio(case, config) <= 1 for config in configs for case in cases)


def _build_first_valid_case(candidates: Iterator[CaseInputs]) -> Case:
    for inputs in candidates:
        with suppress(IllConditionedCaseError):
            return build_case(inputs)
    raise IllConditionedCaseError


def _generate_candidates(
    inputs: CaseInputs, case_index: int, is_first_handout: bool
) -> Iterator[CaseInputs]:
    """Yield alternative inputs for one case, in order of preference.

    Case 0 is the handout's own call. Later ones have tables that no answer can have hard-coded.
    """
    exercise, mdp, spec = inputs.exercise, get_mdp(inputs.instance.mdp), get_spec(inputs.exercise)
    optimal, is_first_case = (
        reference.policy_iteration(mdp, min(inputs.gamma, 0.99)),
        case_index == 0,
    )
    value_range = min(0.0, optimal.values.min()), max(1.0, optimal.values.max())
    inputs = add_random_tables(inputs, np.random.default_rng(case_index), value_range, case_index)
    if exercise.has_input("threshold"):
        threshold, default = get_tight_threshold(mdp.n_states), exercise.get_default("threshold")
        if default and is_first_case and (default < threshold or not spec.case_options.can_cycle):
            threshold = default
        inputs = replace(inputs, threshold=threshold)
    uses_given_values = is_first_case and is_first_handout and bool(exercise.given_values)
    if uses_given_values:
        if len(exercise.given_values) != mdp.n_states:
            raise InputError(
                f"exercises[{exercise.name}].given_values must have one value for each of the "
                f"{mdp.n_states} states; got {len(exercise.given_values)}."
            )
        layout = exercise.layout.build_layout()
        inputs = replace(
            inputs, values=layout.import_array("values", np.array(exercise.given_values))
        )
    if is_first_case:
        inputs = _omit_optional_policy(inputs)
        inputs = replace(
            inputs, temperature=exercise.get_default("temperature") or inputs.temperature
        )
        has_warm_start = "initial_values" in exercise.arguments.values()
        if (has_warm_start or spec.case_options.has_infinite_horizon) and not uses_given_values:
            inputs = replace(inputs, values=None)
    elif case_index == 1 and inputs.initial_policy is not None:
        policy = _find_slowest_initial_policy(inputs)
        yield replace(inputs, initial_policy=policy, note="a poor initial policy")
    if inputs.policy is not None:
        for policy, note in _generate_policies(inputs, optimal, case_index):
            yield replace(inputs, policy=policy, note=note)
    elif uses_given_values:
        yield replace(inputs, note="the handout's values")
    elif is_first_case and inputs.values is not None and spec.traits.backup is Backup.BELLMAN:
        values = set_terminal_values(inputs, optimal.values)
        yield replace(inputs, values=values, note="the optimal values")
    elif is_first_case and inputs.q_values is not None:
        q_values = reference.q_from_v(mdp, optimal.values, inputs.gamma)
        yield replace(inputs, q_values=q_values, note="the optimal action values")
    else:
        notes = (
            (inputs.initial_policy, "a random initial policy"),
            (inputs.values, "random values"),
            (inputs.q_values, "random action values"),
        )
        yield replace(inputs, note=next((note for table, note in notes if table is not None), ""))


def _generate_policies(
    inputs: CaseInputs, optimal: reference.Solution, case_index: int
) -> Iterator[tuple[Array, str]]:
    """Yield policies to evaluate, each with its description, in order of preference."""
    mdp, random_policy = get_mdp(inputs.instance.mdp), inputs.policy
    assert random_policy is not None
    optimal_policy = reference.policy_matrix(mdp, optimal.policy)
    is_stochastic = "policy_matrix" in inputs.exercise.arguments.values()
    if case_index == 0 and is_stochastic:
        uniform = np.full(optimal_policy.shape, 1 / mdp.n_actions)
        yield reference.restrict_policy(mdp, uniform), "the uniform policy"
    if case_index > 0:
        # An entirely random policy rarely reaches the goal, and then every value is zero.
        if is_stochastic:
            yield (random_policy + optimal_policy) / 2, "a mixed policy"
        is_optimal = np.arange(mdp.n_states) % 3 != case_index % 3
        is_optimal |= optimal.values > 0.6 * optimal.values.max()
        yield np.where(is_optimal[:, None], optimal_policy, random_policy), "a mediocre policy"
    yield optimal_policy, "an optimal policy"


def _find_slowest_initial_policy(inputs: CaseInputs) -> Array:
    """Return the constant policy that needs the most rounds. Three suffice from most policies."""
    mdp = inputs.instance.mdp
    actions = range(min(mdp.n_actions, _MAX_INITIAL_POLICIES))
    policies = [build_policy(mdp, np.full(mdp.n_states, action)) for action in actions]

    def count_rounds(policy: Array) -> int:
        case = build_case(replace(inputs, initial_policy=policy))
        for round_count in range(1, _MAX_ROUNDS):
            if simulate_error_ratio(case, SolverConfig(max_rounds=round_count)) <= 1:
                return round_count
        return _MAX_ROUNDS

    return max(policies, key=count_rounds)
