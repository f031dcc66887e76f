"""Value iteration on state values or on action values, and what all optimal solvers share."""

from dataclasses import replace
from typing import Any

import numpy as np

import reference
from grader.algorithms.mdp_data import get_mdp
from grader.algorithms.mistakes.arguments import GAMMA_IGNORED, GAMMA_NOT_PASSED_ON
from grader.algorithms.mistakes.maximization import MAXIMUM_MISTAKES, build_bounded_max
from grader.algorithms.mistakes.model import ITERATED_BACKUP_MISTAKES
from grader.algorithms.mistakes.stopping import STOPPING_MISTAKES, list_iterative_configs
from grader.algorithms.simulation import (
    SimulationResult,
    SolverConfig,
    SolverSimulator,
    list_update_modes,
)
from grader.algorithms.spec import AlgorithmSpec, CaseOptions, MistakeSpec
from grader.algorithms.tolerances import compute_stopping_tolerance
from grader.assignment.roles import OutputName
from grader.suite import (
    DEFAULT_THRESHOLD,
    AlgorithmKind,
    AlgorithmTraits,
    Array,
    CaseInputs,
    ExpectedOutput,
)

SOLVER_OUTPUTS: tuple[OutputName, ...] = ("values", "policy", "q_values")


def build_optimal_output(values: Array, q: Array, error_bound: float) -> ExpectedOutput:
    """Return the expected output of a solver that finds `values` and `q` within `error_bound`."""
    accepted: dict[str, tuple[Array, ...]] = {"values": (values,), "q_values": (q,)}
    return ExpectedOutput(accepted, q, values, error_bound, error_bound)


def stub_solver(transitions: Any, rewards: Any, gamma: Any, threshold: Any) -> Any:
    """Return the optimal action values. This is the dependency stub of every solver."""
    q, change = np.zeros_like(rewards), np.inf
    while change >= (1e-10 if threshold is None else threshold):
        previous, q = q, rewards + gamma * transitions @ q.max(axis=1)
        change = np.abs(q - previous).max()
    return {"q_values": q}


def _compute_expected(inputs: CaseInputs) -> ExpectedOutput:
    mdp = get_mdp(inputs.instance.mdp)
    values, policy, _ = reference.policy_iteration(mdp, inputs.gamma)
    q = reference.q_from_v(mdp, values, inputs.gamma)
    if mdp.rewards.min() >= 0:
        # The values increase from zero at least as fast as under this optimal policy.
        actions = reference.policy_matrix(mdp, policy) > 0
    else:
        # Only the policies that are greedy near convergence bound the error.
        actions = reference.best_actions(q, 10 * DEFAULT_THRESHOLD)
    return build_optimal_output(values, q, compute_stopping_tolerance(inputs, values, actions))


def _simulate_solver(simulator: SolverSimulator) -> SimulationResult:
    step = simulator.share_step(simulator.apply_backup)
    return simulator.build_solution(simulator.iterate_until_stopped(step))


_INTEGER_VALUES = SolverConfig(combine=lambda mdp, old: lambda q, states: np.trunc(q.max(axis=-1)))
VALUES_TRUNCATED = MistakeSpec(
    "values-truncated",
    "Values lose their decimals",
    "An array keeps the type that it was created with. "
    "Print the dtype of the one in which you store the values.",
    (("values are stored as integers", *list_update_modes(_INTEGER_VALUES)),),
)
_MONOTONIC_VALUES = SolverConfig(combine=lambda mdp, old: build_bounded_max(old))
VALUES_NONDECREASING = MistakeSpec(
    "values-never-fall",
    "Values can never fall",
    "Something besides the actions takes part in your maximum: an initial zero, or the state's old "
    "value. With negative rewards it is the largest.",
    (("no value may drop below where it started", *list_update_modes(_MONOTONIC_VALUES)),),
)
_BACKUP_MISTAKES = (
    GAMMA_IGNORED,
    GAMMA_NOT_PASSED_ON,
    *ITERATED_BACKUP_MISTAKES,
    *MAXIMUM_MISTAKES,
)

_VALUE_ITERATION = AlgorithmSpec(
    name="value_iteration",
    optional_inputs=("gamma", "threshold", "values"),
    outputs=SOLVER_OUTPUTS,
    compute_expected=_compute_expected,
    simulate_solver=_simulate_solver,
    mistakes=(*_BACKUP_MISTAKES, VALUES_TRUNCATED, VALUES_NONDECREASING, *STOPPING_MISTAKES),
    list_correct_configs=list_iterative_configs,
    dependency_stub=stub_solver,
    traits=AlgorithmTraits(AlgorithmKind.VALUE_ITERATION, is_solver=True),
    case_options=CaseOptions(
        has_infinite_horizon=True, has_stopping_rule=True, tests_default_threshold=True
    ),
)
SPECS = (
    _VALUE_ITERATION,
    replace(
        _VALUE_ITERATION,
        name="q_value_iteration",
        optional_inputs=("gamma", "threshold"),
        mistakes=(*_BACKUP_MISTAKES, VALUES_NONDECREASING, *STOPPING_MISTAKES),
        case_options=CaseOptions(has_infinite_horizon=True, has_stopping_rule=True),
    ),
)
