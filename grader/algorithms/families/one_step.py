"""One-step backups, and action selection from given values."""

from dataclasses import replace
from typing import Any

import reference
from grader.algorithms.mdp_data import get_mdp
from grader.algorithms.mistakes.arguments import GAMMA_IGNORED
from grader.algorithms.mistakes.maximization import MAXIMUM_MISTAKES, SELECTION_MISTAKES
from grader.algorithms.mistakes.model import (
    ACTION_VALUE_MISTAKES,
    BACKUP_MISTAKES,
    ENVIRONMENT_IGNORED,
    PROBABILITY_MISTAKES,
)
from grader.algorithms.simulation import SimulationResult, SolverSimulator
from grader.algorithms.spec import AlgorithmSpec, CaseOptions
from grader.algorithms.tolerances import compute_rounding_tolerance, compute_truncation_tolerance
from grader.suite import AlgorithmKind, AlgorithmTraits, Array, Backup, CaseInputs, ExpectedOutput

_GIVEN_VALUES = "the values that were passed in"


def _get_q_values(inputs: CaseInputs) -> Array:
    assert inputs.q_values is not None
    return inputs.q_values


def _build_expected(q: Array, basis: Array) -> ExpectedOutput:
    accepted: dict[str, tuple[Array, ...]] = {"values": (q.max(axis=1),), "q_values": (q,)}
    return ExpectedOutput(accepted, q, basis, compute_rounding_tolerance(q))


def _compute_backup(inputs: CaseInputs) -> ExpectedOutput:
    mdp, values = get_mdp(inputs.instance.mdp), inputs.start_values
    expected = _build_expected(reference.q_from_v(mdp, values, inputs.gamma), values)
    return replace(expected, tolerance=expected.tolerance + compute_truncation_tolerance(inputs))


def _compute_q_backup(inputs: CaseInputs) -> ExpectedOutput:
    mdp, q = get_mdp(inputs.instance.mdp), _get_q_values(inputs)
    return _build_expected(reference.q_backup(mdp, q, inputs.gamma), q.max(axis=1))


def _compute_hill_climbing(inputs: CaseInputs) -> ExpectedOutput:
    mdp, utilities = get_mdp(inputs.instance.mdp), inputs.start_values
    return _build_expected(reference.expected_utilities(mdp, utilities), utilities)


def _compute_policy_from_q(inputs: CaseInputs) -> ExpectedOutput:
    return _build_expected(_get_q_values(inputs), inputs.start_values)


def _simulate_backup_of(simulator: SolverSimulator, values: Array) -> SimulationResult:
    tables, preference = simulator.build_solution(values)
    combine = simulator.config.combine(simulator.mdp, values)
    return tables | {"values": combine(tables["q_values"], slice(None))}, preference


def _simulate_backup(simulator: SolverSimulator) -> SimulationResult:
    return _simulate_backup_of(simulator, simulator.inputs.start_values)


def _simulate_q_backup(simulator: SolverSimulator) -> SimulationResult:
    combine = simulator.config.combine(simulator.mdp, simulator.zeros)
    return _simulate_backup_of(simulator, combine(_get_q_values(simulator.inputs), slice(None)))


def _simulate_hill_climbing(simulator: SolverSimulator) -> SimulationResult:
    utilities = reference.expected_utilities(simulator.mdp, simulator.inputs.start_values)
    return {}, simulator.config.preference(utilities, simulator.mdp)


def _simulate_policy_from_q(simulator: SolverSimulator) -> SimulationResult:
    return {}, simulator.config.preference(_get_q_values(simulator.inputs), simulator.mdp)


def _stub_backup(transitions: Any, rewards: Any, values: Any, gamma: Any, state: Any) -> Any:
    return {"q_values": rewards[state] + gamma * transitions[state] @ values}


def _stub_q_backup(transitions: Any, rewards: Any, q_values: Any, gamma: Any, state: Any) -> Any:
    return {"q_values": rewards[state] + gamma * transitions[state] @ q_values.max(axis=1)}


def _stub_policy_from_q(transitions: Any, rewards: Any, q_values: Any, state: Any) -> Any:
    return {"q_values": q_values[state]}


SPECS = (
    AlgorithmSpec(
        name="bellman_backup",
        required_inputs=("values",),
        optional_inputs=("gamma", "state"),
        outputs=("values",),
        compute_expected=_compute_backup,
        simulate_solver=_simulate_backup,
        mistakes=(GAMMA_IGNORED, *BACKUP_MISTAKES, *MAXIMUM_MISTAKES),
        dependency_stub=_stub_backup,
        traits=AlgorithmTraits(basis_description=_GIVEN_VALUES),
    ),
    AlgorithmSpec(
        name="q_from_v",
        required_inputs=("values",),
        optional_inputs=("gamma", "state", "action"),
        outputs=("q_values",),
        compute_expected=_compute_backup,
        simulate_solver=_simulate_backup,
        mistakes=(GAMMA_IGNORED, *BACKUP_MISTAKES),
        dependency_stub=_stub_backup,
        traits=AlgorithmTraits(basis_description=_GIVEN_VALUES),
    ),
    AlgorithmSpec(
        name="q_backup",
        required_inputs=("q_values",),
        optional_inputs=("gamma", "state", "action"),
        outputs=("q_values",),
        compute_expected=_compute_q_backup,
        simulate_solver=_simulate_q_backup,
        mistakes=(GAMMA_IGNORED, *BACKUP_MISTAKES, *MAXIMUM_MISTAKES),
        dependency_stub=_stub_q_backup,
        traits=AlgorithmTraits(
            basis_description="the best action values in the table that was passed in"
        ),
    ),
    AlgorithmSpec(
        name="greedy_policy",
        required_inputs=("values",),
        optional_inputs=("gamma", "state"),
        outputs=("policy",),
        compute_expected=_compute_backup,
        simulate_solver=_simulate_backup,
        mistakes=(GAMMA_IGNORED, *ACTION_VALUE_MISTAKES, ENVIRONMENT_IGNORED, *SELECTION_MISTAKES),
        dependency_stub=_stub_backup,
        traits=AlgorithmTraits(AlgorithmKind.ACTION_SELECTION, basis_description=_GIVEN_VALUES),
        case_options=CaseOptions(expectation_only_rewards=("state",)),
    ),
    AlgorithmSpec(
        name="hill_climbing",
        required_inputs=("values",),
        optional_inputs=("state",),
        outputs=("policy",),
        compute_expected=_compute_hill_climbing,
        simulate_solver=_simulate_hill_climbing,
        mistakes=(*PROBABILITY_MISTAKES, ENVIRONMENT_IGNORED, *SELECTION_MISTAKES),
        traits=AlgorithmTraits(
            AlgorithmKind.ACTION_SELECTION,
            backup=Backup.EXPECTATION,
            basis_description="the utilities that were passed in",
        ),
        case_options=CaseOptions(expectation_only_rewards=("state", "transition")),
    ),
    AlgorithmSpec(
        name="policy_from_q",
        required_inputs=("q_values",),
        optional_inputs=("state",),
        outputs=("policy",),
        compute_expected=_compute_policy_from_q,
        simulate_solver=_simulate_policy_from_q,
        mistakes=SELECTION_MISTAKES,
        dependency_stub=_stub_policy_from_q,
        traits=AlgorithmTraits(AlgorithmKind.ACTION_SELECTION, backup=Backup.NONE),
    ),
)
