"""Policy evaluation: to convergence, or truncated after a given number of sweeps."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import reference
from grader.algorithms.mdp_data import get_mdp
from grader.algorithms.mistakes.arguments import (
    GAMMA_IGNORED,
    POLICY_IGNORED,
    STEP_COUNT_IGNORED,
    STEP_COUNT_OFF_BY_ONE,
    VALUES_RESTARTED,
)
from grader.algorithms.mistakes.model import (
    BACKUP_MISTAKES,
    ITERATED_BACKUP_MISTAKES,
    build_mutation_config,
    ignore_termination,
)
from grader.algorithms.mistakes.ordering import WRONG_SWEEP_ORDER, list_sweep_options
from grader.algorithms.mistakes.stopping import STOPPING_MISTAKES, list_iterative_configs
from grader.algorithms.simulation import (
    SimulationResult,
    SolverConfig,
    SolverSimulator,
    list_update_modes,
)
from grader.algorithms.spec import AlgorithmSpec, CaseOptions, ExerciseContext, MistakeSpec, Variant
from grader.algorithms.tolerances import compute_rounding_tolerance, compute_stopping_tolerance
from grader.suite import AlgorithmKind, AlgorithmTraits, CaseInputs, ExpectedOutput


def _compute_evaluation(inputs: CaseInputs) -> ExpectedOutput:
    mdp, policy = get_mdp(inputs.instance.mdp), inputs.policy
    assert policy is not None
    values = reference.policy_evaluation(mdp, policy, inputs.gamma)
    tolerance = compute_stopping_tolerance(inputs, values, policy > 0, policy)
    q = reference.q_from_v(mdp, values, inputs.gamma)
    return ExpectedOutput({"values": (values,), "q_values": (q,)}, q, values, tolerance)


def _compute_truncated_evaluation(inputs: CaseInputs) -> ExpectedOutput:
    """Accept each sweep order that the exercise allows."""
    mdp, policy, gamma = get_mdp(inputs.instance.mdp), inputs.policy, inputs.gamma
    assert policy is not None
    run_sweeps = partial(
        reference.truncated_policy_evaluation, mdp, policy, inputs.start_values, gamma=gamma
    )
    previous, orders = run_sweeps(inputs.steps - 1), list_sweep_options(inputs.exercise)
    accepted = tuple(run_sweeps(inputs.steps, **options) for options in orders)
    q, tolerance = reference.q_from_v(mdp, previous, gamma), compute_rounding_tolerance(accepted[0])
    return ExpectedOutput({"values": accepted}, q, previous, tolerance)


def _compute_policy_backup(inputs: CaseInputs) -> ExpectedOutput:
    mdp, values = get_mdp(inputs.instance.mdp), inputs.start_values
    assert inputs.policy is not None
    updated = reference.truncated_policy_evaluation(mdp, inputs.policy, values, 1, inputs.gamma)
    q = reference.q_from_v(mdp, values, inputs.gamma)
    return ExpectedOutput({"values": (updated,)}, q, values, compute_rounding_tolerance(q))


def _simulate_evaluation(simulator: SolverSimulator) -> SimulationResult:
    tables, _ = simulator.build_solution(simulator.evaluate_policy(simulator.get_policy()))
    return tables, simulator.mdp.rewards


def _simulate_truncated_evaluation(simulator: SolverSimulator) -> SimulationResult:
    values = simulator.evaluate_truncated(simulator.get_policy(), simulator.inputs.start_values)
    return {"values": values}, simulator.mdp.rewards


def _stub_evaluation(
    transitions: Any, rewards: Any, policy: Any, gamma: Any, threshold: Any
) -> Any:
    chain, rewards = np.einsum("sa,sat->st", policy, transitions), (policy * rewards).sum(axis=1)
    if threshold is None:
        # Just below gamma 1, the system also has a solution for a policy that never terminates.
        system = np.eye(len(rewards)) - min(gamma, 1 - 1e-10) * chain
        return {"values": np.linalg.solve(system, rewards)}
    # No more exact than `threshold` asks, or the stub would hide a caller's incorrect threshold.
    values, change = np.zeros(len(rewards)), np.inf
    while change >= threshold:
        previous, values = values, rewards + gamma * chain @ values
        change = np.abs(values - previous).max()
    return {"values": values}


def _stub_q_evaluation(
    transitions: Any, rewards: Any, policy: Any, gamma: Any, threshold: Any
) -> Any:
    q, change = np.zeros_like(rewards), np.inf
    while change >= (1e-10 if threshold is None else threshold):
        previous, q = q, rewards + gamma * transitions @ (policy * q).sum(axis=1)
        change = np.abs(q - previous).max()
    return {"q_values": q}


def _stub_truncated_evaluation(
    transitions: Any, rewards: Any, policy: Any, values: Any, steps: Any, gamma: Any
) -> Any:
    for _ in range(steps):
        values = (policy * (rewards + gamma * transitions @ values)).sum(axis=1)
    return {"values": values}


def _stub_policy_backup(
    transitions: Any, rewards: Any, policy: Any, values: Any, gamma: Any, state: Any
) -> Any:
    q = rewards[state] + gamma * transitions[state] @ values
    return {"values": (policy[state] * q).sum(axis=-1)}


def _list_transposed_variants(context: ExerciseContext) -> Iterator[Variant]:
    configs = [SolverConfig(system=lambda discounted: np.eye(len(discounted)) - discounted.T)]
    if "terminated" not in (context.exercise.layout.outcome or ("terminated",)):
        # Transposed, the transitions into terminal states are no longer without effect.
        configs.append(replace(build_mutation_config(ignore_termination), system=configs[0].system))
    yield "the system's matrix is transposed", *configs


_SYSTEM_TRANSPOSED = MistakeSpec(
    "system-transposed",
    "The linear system is transposed",
    "Each row of the system is one state's equation. "
    "Which index of your matrix is the state, which the next one?",
    _list_transposed_variants,
)
_SYSTEM_SIGN = MistakeSpec(
    "system-wrong-sign",
    "A sign in the linear system is incorrect",
    "Write down one state's Bellman equation, move all unknowns to the left, "
    "and compare the signs with your code.",
    (
        (
            "the discounted term has the opposite sign",
            SolverConfig(system=lambda discounted: np.eye(len(discounted)) + discounted),
        ),
        (
            "one side has the opposite sign",
            SolverConfig(system=lambda discounted: discounted - np.eye(len(discounted))),
        ),
    ),
)

_EVALUATION = AlgorithmSpec(
    name="policy_evaluation",
    required_inputs=("policy",),
    optional_inputs=("gamma", "threshold", "values"),
    outputs=("values",),
    compute_expected=_compute_evaluation,
    simulate_solver=_simulate_evaluation,
    mistakes=(
        GAMMA_IGNORED,
        *ITERATED_BACKUP_MISTAKES,
        POLICY_IGNORED,
        _SYSTEM_TRANSPOSED,
        _SYSTEM_SIGN,
        *STOPPING_MISTAKES,
    ),
    list_correct_configs=list_iterative_configs,
    dependency_stub=_stub_evaluation,
    traits=AlgorithmTraits(AlgorithmKind.POLICY_EVALUATION),
    case_options=CaseOptions(
        has_infinite_horizon=True, has_stopping_rule=True, tests_default_threshold=True
    ),
)
SPECS = (
    _EVALUATION,
    replace(
        _EVALUATION,
        name="q_policy_evaluation",
        optional_inputs=("gamma", "threshold"),
        outputs=("q_values",),
        dependency_stub=_stub_q_evaluation,
        case_options=CaseOptions(has_infinite_horizon=True, has_stopping_rule=True),
    ),
    AlgorithmSpec(
        name="truncated_policy_evaluation",
        required_inputs=("policy", "steps"),
        optional_inputs=("gamma", "values"),
        outputs=("values",),
        compute_expected=_compute_truncated_evaluation,
        simulate_solver=_simulate_truncated_evaluation,
        mistakes=(
            GAMMA_IGNORED,
            *BACKUP_MISTAKES,
            POLICY_IGNORED,
            STEP_COUNT_OFF_BY_ONE,
            STEP_COUNT_IGNORED,
            VALUES_RESTARTED,
            WRONG_SWEEP_ORDER,
        ),
        list_correct_configs=list_iterative_configs,
        expand_config=list_update_modes,  # before convergence, the order changes the values
        dependency_stub=_stub_truncated_evaluation,
        traits=AlgorithmTraits(
            AlgorithmKind.POLICY_EVALUATION,
            basis_description="the values before the last sweep, with synchronous sweeps",
            may_update_values=True,
        ),
        case_options=CaseOptions(tests_many_steps=True, depends_on_sweep_order=True),
    ),
    AlgorithmSpec(
        name="policy_backup",
        required_inputs=("policy", "values"),
        optional_inputs=("gamma", "state"),
        outputs=("values",),
        compute_expected=_compute_policy_backup,
        simulate_solver=_simulate_truncated_evaluation,  # a case without `steps` has one sweep
        mistakes=(GAMMA_IGNORED, *BACKUP_MISTAKES, POLICY_IGNORED),
        dependency_stub=_stub_policy_backup,
        traits=AlgorithmTraits(basis_description="the values that were passed in"),
    ),
)
