"""Policy iteration, with complete or with truncated evaluation."""

from dataclasses import replace

import numpy as np

import reference
from grader.algorithms.families.value_iteration import (
    SOLVER_OUTPUTS,
    build_optimal_output,
    stub_solver,
)
from grader.algorithms.iteration import Step, reject_cycles
from grader.algorithms.mdp_data import get_mdp
from grader.algorithms.mistakes.arguments import (
    GAMMA_IGNORED,
    GAMMA_NOT_PASSED_ON,
    STEP_COUNT_IGNORED_IN_ROUNDS,
    THRESHOLD_PASSED_AS_GAMMA,
    VALUES_RESTARTED_IN_ROUNDS,
)
from grader.algorithms.mistakes.maximization import SELECTION_MISTAKES
from grader.algorithms.mistakes.model import (
    ACTION_VALUE_MISTAKES,
    ENVIRONMENT_IGNORED,
    SWEEP_MISTAKES,
)
from grader.algorithms.mistakes.stopping import (
    STOPPING_MISTAKES,
    STOPS_AFTER_FEW_ROUNDS,
    STOPS_ON_SAME_POLICY,
    list_iterative_configs,
)
from grader.algorithms.simulation import MAX_SWEEPS, SimulationResult, SolverSimulator
from grader.algorithms.spec import AlgorithmSpec, CaseOptions
from grader.algorithms.tolerances import compute_stopping_tolerance
from grader.suite import AlgorithmKind, AlgorithmTraits, Array, CaseInputs, ExpectedOutput

_MAX_ROUNDS = 60


def _compute_optimum(inputs: CaseInputs) -> ExpectedOutput:
    mdp = get_mdp(inputs.instance.mdp)
    values = reference.policy_iteration(mdp, inputs.gamma).values
    q = reference.q_from_v(mdp, values, inputs.gamma)
    actions = np.ones(q.shape, dtype=bool)  # any policy can be an intermediate one
    return build_optimal_output(values, q, compute_stopping_tolerance(inputs, values, actions))


def _compute_stable_optimum(inputs: CaseInputs) -> ExpectedOutput:
    expected = _compute_optimum(inputs)
    # With the student's own threshold, it may also stop at a slightly suboptimal policy.
    factor = 2 if inputs.threshold is None else 1
    return replace(expected, tolerance=factor * expected.tolerance, accepts_stable_policy=True)


def _simulate_policy_iteration(simulator: SolverSimulator) -> SimulationResult:
    config, inputs, shape = simulator.config, simulator.inputs, simulator.mdp.rewards.shape
    if config.is_start_dependent(inputs):
        raise reference.NotConverged("The result depends on the implementation's initial policy.")
    if inputs.initial_policy is not None:
        policy = inputs.initial_policy
    elif config.start == "uniform":
        policy = reference.restrict_policy(simulator.mdp, np.full(shape, 1 / shape[1]))
    else:
        policy = simulator.select_actions(np.zeros(shape))
    preference = policy
    evaluate_policy: Step = simulator.evaluate_policy
    if not config.max_rounds:
        evaluate_policy = reject_cycles(evaluate_policy)
    for round_count in range(1, _MAX_ROUNDS):
        tables, next_preference = simulator.build_solution(evaluate_policy(policy))
        next_policy = simulator.select_actions(next_preference)
        if round_count == config.max_rounds:
            return tables, preference if config.returns_previous else next_preference
        if (next_policy == policy)[inputs.instance.decision_mask].all():
            return tables, next_preference
        policy, preference = next_policy, next_preference
    raise reference.NotConverged(f"The policy still changes after {_MAX_ROUNDS} rounds.")


def _simulate_truncated_iteration(simulator: SolverSimulator) -> SimulationResult:
    def select_policy(values: Array) -> Array:
        return simulator.select_actions(simulator.compute_preference(values))

    def run_round(values: Array) -> Array:
        return simulator.evaluate_truncated(select_policy(values), values)

    config, step = simulator.config, simulator.share_step(run_round)
    if not config.stops_on_same_policy:
        previous, values = simulator.compute_final_iterates(step)
        tables, _ = simulator.build_solution(previous if config.returns_previous else values)
        return tables, simulator.compute_preference(previous)
    values, step = simulator.zeros, reject_cycles(step)
    for _ in range(MAX_SWEEPS):
        previous, values = values, step(values)
        if np.array_equal(select_policy(previous), select_policy(values)):
            return simulator.build_solution(values)
    raise reference.NotConverged(f"The policy still changes after {MAX_SWEEPS} rounds.")


_TRAITS = AlgorithmTraits(AlgorithmKind.POLICY_ITERATION, is_solver=True)
SPECS = (
    AlgorithmSpec(
        name="policy_iteration",
        optional_inputs=("gamma", "threshold", "initial_policy"),
        outputs=SOLVER_OUTPUTS,
        compute_expected=_compute_stable_optimum,
        simulate_solver=_simulate_policy_iteration,
        mistakes=(
            GAMMA_IGNORED,
            GAMMA_NOT_PASSED_ON,
            THRESHOLD_PASSED_AS_GAMMA,
            *ACTION_VALUE_MISTAKES,
            ENVIRONMENT_IGNORED,
            *SELECTION_MISTAKES,
            STOPS_AFTER_FEW_ROUNDS,
        ),
        list_correct_configs=list_iterative_configs,
        dependency_stub=stub_solver,
        traits=_TRAITS,
        case_options=CaseOptions(
            has_infinite_horizon=True, can_cycle=True, stops_on_stable_policy=True
        ),
    ),
    AlgorithmSpec(
        name="truncated_policy_iteration",
        optional_inputs=("gamma", "threshold", "steps"),
        outputs=SOLVER_OUTPUTS,
        compute_expected=_compute_optimum,
        simulate_solver=_simulate_truncated_iteration,
        mistakes=(
            GAMMA_IGNORED,
            GAMMA_NOT_PASSED_ON,
            *ACTION_VALUE_MISTAKES,
            *SWEEP_MISTAKES,
            ENVIRONMENT_IGNORED,
            *SELECTION_MISTAKES,
            *STOPPING_MISTAKES,
            STOPS_ON_SAME_POLICY,
            VALUES_RESTARTED_IN_ROUNDS,
            STEP_COUNT_IGNORED_IN_ROUNDS,
        ),
        list_correct_configs=list_iterative_configs,
        dependency_stub=stub_solver,
        traits=_TRAITS,
        case_options=CaseOptions(has_infinite_horizon=True, has_stopping_rule=True, can_cycle=True),
    ),
)
