"""Value iteration for a given number of sweeps, or of single-state updates."""

from dataclasses import dataclass, replace

import numpy as np

import reference
from grader.algorithms.families.value_iteration import SOLVER_OUTPUTS, VALUES_TRUNCATED
from grader.algorithms.mdp_data import get_mdp
from grader.algorithms.mistakes.arguments import (
    GAMMA_IGNORED,
    STEP_COUNT_IGNORED,
    STEP_COUNT_OFF_BY_ONE,
    VALUES_RESTARTED,
)
from grader.algorithms.mistakes.maximization import MAXIMUM_MISTAKES
from grader.algorithms.mistakes.model import ITERATED_BACKUP_MISTAKES
from grader.algorithms.mistakes.ordering import WRONG_SWEEP_ORDER, list_sweep_options
from grader.algorithms.simulation import (
    SimulationResult,
    SolverConfig,
    SolverSimulator,
    list_update_modes,
)
from grader.algorithms.spec import AlgorithmSpec, CaseOptions
from grader.algorithms.tolerances import compute_rounding_tolerance
from grader.suite import AlgorithmTraits, Array, CaseInputs, ExpectedOutput

# For every algorithm that applies the optimality backup a given number of times.
COUNTED_BACKUP_MISTAKES = (
    GAMMA_IGNORED,
    *ITERATED_BACKUP_MISTAKES,
    *MAXIMUM_MISTAKES,
    VALUES_TRUNCATED,
    STEP_COUNT_OFF_BY_ONE,
    VALUES_RESTARTED,
)
LOOKAHEAD_TRAITS = AlgorithmTraits(
    basis_description="the correct values after the last iteration", underived_outputs=("values",)
)


@dataclass(frozen=True)
class _AsynchronousConfig(SolverConfig):
    sweeps_all_states: bool = False  # in each iteration
    skips_terminal_states: bool = False  # they take no iteration


def build_lookahead_output(inputs: CaseInputs, values: Array) -> ExpectedOutput:
    """Return `values` for `inputs`, with the action values and the policy one step ahead."""
    q = reference.q_from_v(get_mdp(inputs.instance.mdp), values, inputs.gamma)
    tolerance = max(compute_rounding_tolerance(values), compute_rounding_tolerance(q))
    return ExpectedOutput({"values": (values,), "q_values": (q,)}, q, values, tolerance)


def _compute_truncated(inputs: CaseInputs) -> ExpectedOutput:
    mdp, gamma, steps = get_mdp(inputs.instance.mdp), inputs.gamma, inputs.steps
    first, *others = (
        build_lookahead_output(
            inputs, reference.truncated_value_iteration(mdp, gamma, steps, inputs.values, **options)
        )
        for options in list_sweep_options(inputs.exercise)
    )
    return replace(first, alternatives=tuple(others))


def _compute_asynchronous(inputs: CaseInputs) -> ExpectedOutput:
    arguments = get_mdp(inputs.instance.mdp), inputs.gamma, inputs.steps, inputs.values
    return build_lookahead_output(inputs, reference.asynchronous_value_iteration(*arguments))


def _simulate_truncated(simulator: SolverSimulator) -> SimulationResult:
    values = simulator.get_initial_values()
    for _ in range(simulator.steps):
        values = simulator.apply_backup(values)
    return simulator.build_solution(values)


def _simulate_asynchronous(simulator: SolverSimulator) -> SimulationResult:
    config, mdp, iterations = simulator.config, simulator.mdp, simulator.steps
    if isinstance(config, _AsynchronousConfig):
        if config.sweeps_all_states:
            return _simulate_truncated(simulator)
        states = np.flatnonzero(~mdp.terminal)
        if config.skips_terminal_states and states.size:
            cycle_count, index = divmod(iterations, states.size)
            iterations = cycle_count * mdp.n_states + int(states[index])
    values = simulator.get_initial_values()
    return simulator.build_solution(
        reference.asynchronous_value_iteration(
            mdp, simulator.gamma, iterations, values, combine=config.combine(mdp, values)
        )
    )


_UPDATE_COUNT_MISTAKE = replace(
    STEP_COUNT_OFF_BY_ONE,
    variants=(
        (
            "each iteration updates every state, not one",
            *list_update_modes(_AsynchronousConfig(sweeps_all_states=True)),
        ),
        (
            "a terminal state is skipped without counting as an iteration",
            _AsynchronousConfig(skips_terminal_states=True),
        ),
    ),
)

SPECS = (
    AlgorithmSpec(
        name="truncated_value_iteration",
        required_inputs=("steps",),
        optional_inputs=("gamma", "values"),
        outputs=SOLVER_OUTPUTS,
        compute_expected=_compute_truncated,
        simulate_solver=_simulate_truncated,
        mistakes=(*COUNTED_BACKUP_MISTAKES, STEP_COUNT_IGNORED, WRONG_SWEEP_ORDER),
        expand_config=list_update_modes,
        traits=LOOKAHEAD_TRAITS,
        case_options=CaseOptions(
            default_steps=(5, 1, 2), tests_many_steps=True, depends_on_sweep_order=True
        ),
    ),
    AlgorithmSpec(
        name="asynchronous_value_iteration",
        required_inputs=("steps",),
        optional_inputs=("gamma", "values"),
        outputs=SOLVER_OUTPUTS,
        compute_expected=_compute_asynchronous,
        simulate_solver=_simulate_asynchronous,
        mistakes=(*COUNTED_BACKUP_MISTAKES, _UPDATE_COUNT_MISTAKE),
        traits=LOOKAHEAD_TRAITS,
        case_options=CaseOptions(default_steps=(101, 7, 29)),
    ),
)
