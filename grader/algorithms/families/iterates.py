"""Value iteration and policy iteration that return every iterate, oldest first."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

import reference
from grader.algorithms.families.soft_iteration import validate_discounting
from grader.algorithms.families.value_iteration import VALUES_NONDECREASING, VALUES_TRUNCATED
from grader.algorithms.mdp_data import get_mdp
from grader.algorithms.mistakes.arguments import GAMMA_IGNORED, VALUES_RESTARTED
from grader.algorithms.mistakes.maximization import ITERATE_MAXIMUM_MISTAKES, SELECTION_MISTAKES
from grader.algorithms.mistakes.model import (
    ACTION_VALUE_MISTAKES,
    BACKUP_MISTAKES,
    ENVIRONMENT_IGNORED,
)
from grader.algorithms.mistakes.ordering import WRONG_SWEEP_ORDER, list_sweep_options
from grader.algorithms.simulation import (
    Combine,
    SimulationResult,
    SolverConfig,
    SolverSimulator,
    list_update_modes,
)
from grader.algorithms.spec import AlgorithmSpec, CaseOptions, IllConditionedCaseError, MistakeSpec
from grader.algorithms.tolerances import compute_rounding_tolerance, compute_stopping_tolerance
from grader.assignment.schema import Assignment, Exercise
from grader.suite import AlgorithmTraits, Array, CaseInputs, ExpectedOutput
from reference.mdp import MDP


@dataclass(frozen=True)
class _IterateConfig(SolverConfig):
    aliased: Literal["values", "policies"] | None = None  # that list repeats one array
    selects_from_next_values: bool = False
    keeps_first_action: bool = False  # where no action exceeds the maximum's initial value


def _record_sweep(
    mdp: MDP, values: Array, gamma: float, combine: Combine, options: dict[str, bool]
) -> tuple[Array, Array]:
    """Return `reference.sweep` of these arguments, and the action values that it combined."""
    recorded = np.empty(mdp.rewards.shape)

    def record_and_combine(q: Array, states: int | slice) -> Any:
        recorded[states] = q
        return combine(q, states)

    return reference.sweep(mdp, values, gamma, record_and_combine, **options), recorded


def _compute_value_iterates(inputs: CaseInputs) -> ExpectedOutput:
    """With in-place sweeps, a policy may be selected before its sweep or during it."""
    mdp, gamma, forms = get_mdp(inputs.instance.mdp), inputs.gamma, []
    for options in list_sweep_options(inputs.exercise):
        rows = reference.value_iterates(mdp, gamma, inputs.steps, inputs.values, **options)
        q = np.array([reference.q_from_v(mdp, values, gamma) for values in rows[:-1]])
        tolerance = compute_rounding_tolerance(rows)
        forms.append(ExpectedOutput({"values_by_step": (rows,)}, q, rows[:-1], tolerance))
        if options["in_place"]:
            sweeps = (_record_sweep(mdp, row, gamma, reference.best, options) for row in rows[:-1])
            forms.append(replace(forms[-1], q=np.array([recorded for _, recorded in sweeps])))
    return replace(forms[0], alternatives=tuple(forms[1:]))


def _compute_policy_iterates(inputs: CaseInputs) -> ExpectedOutput:
    if inputs.gamma == 1:
        raise IllConditionedCaseError  # an intermediate policy may never terminate
    mdp, gamma, initial = get_mdp(inputs.instance.mdp), inputs.gamma, inputs.initial_policy
    rows, _ = reference.policy_iterates(mdp, gamma, inputs.steps, initial)
    q = [reference.q_from_v(mdp, values, gamma) for values in rows]
    tolerance = compute_stopping_tolerance(inputs, rows, np.isfinite(q[0]))
    # Only a given initial policy is best in the first row; otherwise any is.
    first_row = np.zeros_like(q[0]) if initial is None else initial * (1 + 10 * tolerance)
    return ExpectedOutput(
        {"values_by_step": (rows,)},
        np.array([mdp.mask_unavailable(first_row), *q]),
        rows,
        tolerance,
        follows_returned_policies=True,
    )


def _build_lists(
    config: _IterateConfig, rows: list[Array], preferences: list[Array]
) -> SimulationResult:
    if config.aliased == "values":
        rows = rows[-1:] * len(rows)
    elif config.aliased == "policies":
        preferences = preferences[-1:] * len(preferences)
    return {"values_by_step": np.array(rows)}, np.array(preferences)


def _simulate_value_iterates(simulator: SolverSimulator) -> SimulationResult:
    config, mdp = _IterateConfig(**vars(simulator.config)), simulator.mdp
    rows, preferences = [simulator.get_initial_values()], []
    for _ in range(simulator.steps):
        combine = config.combine(mdp, rows[-1])
        values, q = _record_sweep(mdp, rows[-1], simulator.gamma, combine, simulator.sweep_options)
        if config.keeps_first_action:
            # Action 0 ties with the maximum's initial value, which rounding may or may not exceed.
            initial_maximum = combine(np.full(q.shape, -np.inf), slice(None))
            q[:, 0] = np.maximum(q[:, 0], initial_maximum)
        if config.selects_from_next_values:
            q = reference.q_from_v(mdp, values, simulator.gamma)
        rows.append(values)
        preferences.append(config.preference(q, mdp))
    return _build_lists(config, rows, preferences)


def _list_loop_forms(config: SolverConfig) -> tuple[SolverConfig, ...]:
    """Return `config` in both update modes, and with one loop for the maximum and its action."""
    forms = [config]
    if config.combine is not SolverConfig.combine:
        forms.append(replace(_IterateConfig(**vars(config)), keeps_first_action=True))
    return tuple(mode for form in forms for mode in list_update_modes(form))


def _simulate_policy_iterates(simulator: SolverSimulator) -> SimulationResult:
    mdp, initial = simulator.mdp, simulator.inputs.initial_policy
    first_actions = np.broadcast_to(-np.arange(mdp.n_actions, dtype=float), mdp.rewards.shape)
    rows: list[Array] = []
    preferences, previous = [first_actions if initial is None else initial], None
    for _ in range(simulator.steps):
        policy = simulator.select_actions(preferences[-1])
        is_stable = previous is not None and np.array_equal(policy, previous)
        rows.append(rows[-1] if is_stable else simulator.evaluate_policy(policy))
        preferences.append(simulator.compute_preference(rows[-1]))
        previous = policy
    return _build_lists(_IterateConfig(**vars(simulator.config)), rows, preferences)


def _validate_policy_iterates(exercise: Exercise, assignment: Assignment) -> Iterator[str]:
    yield from validate_discounting(exercise, assignment)
    if "policy_by_step" not in exercise.returns:
        yield (
            'returns: policy_iterates needs "policy_by_step", because the values depend on how '
            f"ties were broken; got {list(exercise.returns)}"
        )


_VALUES_ALIASED = _IterateConfig(aliased="values")
_ITERATES_ALIASED = MistakeSpec(
    "iterates-aliased",
    "A list holds the same array several times",
    "Appending an array to a list does not copy it. "
    "What happens to the earlier entries when the next iteration writes to that array?",
    (
        (
            "every entry of the list of values is the last one",
            _VALUES_ALIASED,
            replace(_VALUES_ALIASED, sweep_order="ascending"),
        ),
        ("every entry of the list of policies is the last one", _IterateConfig(aliased="policies")),
    ),
)
_ITERATES_MISALIGNED = MistakeSpec(
    "iterates-misaligned",
    "Each policy belongs to the next values",
    "Which entry of the list of values should the first policy be greedy for?",
    (
        (
            "each policy is greedy for the values after its sweep, not before it",
            _IterateConfig(selects_from_next_values=True),
        ),
    ),
    applies_to=lambda context: "policy_by_step" in context.exercise.returns,
)

SPECS = (
    AlgorithmSpec(
        name="value_iterates",
        required_inputs=("steps",),
        optional_inputs=("gamma", "values"),
        outputs=("values_by_step", "policy_by_step"),
        compute_expected=_compute_value_iterates,
        simulate_solver=_simulate_value_iterates,
        mistakes=(
            GAMMA_IGNORED,
            *BACKUP_MISTAKES,
            *ITERATE_MAXIMUM_MISTAKES,
            VALUES_NONDECREASING,
            VALUES_TRUNCATED,
            VALUES_RESTARTED,
            WRONG_SWEEP_ORDER,
            _ITERATES_ALIASED,
            _ITERATES_MISALIGNED,
        ),
        expand_config=_list_loop_forms,
        traits=AlgorithmTraits(
            basis_description="the correct values before that sweep",
            underived_outputs=("values_by_step",),
        ),
        case_options=CaseOptions(
            default_steps=(8, 3), depends_on_sweep_order=True, extra_iterate_counts=(1, 0)
        ),
    ),
    AlgorithmSpec(
        name="policy_iterates",
        required_inputs=("steps",),
        optional_inputs=("gamma", "initial_policy"),
        outputs=("values_by_step", "policy_by_step"),
        compute_expected=_compute_policy_iterates,
        simulate_solver=_simulate_policy_iterates,
        mistakes=(
            GAMMA_IGNORED,
            *ACTION_VALUE_MISTAKES,
            ENVIRONMENT_IGNORED,
            *SELECTION_MISTAKES,
            _ITERATES_ALIASED,
        ),
        validate=_validate_policy_iterates,
        traits=AlgorithmTraits(underived_outputs=("values_by_step", "policy_by_step")),
        case_options=CaseOptions(default_steps=(6, 2), extra_iterate_counts=(0, 1)),
    ),
)
