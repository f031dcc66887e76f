"""Backward induction over a finite horizon."""

from collections.abc import Iterator

import numpy as np

import reference
from grader.algorithms.mdp_data import get_mdp
from grader.algorithms.mistakes.arguments import GAMMA_IGNORED, STEP_COUNT_OFF_BY_ONE
from grader.algorithms.mistakes.maximization import MAXIMUM_MISTAKES
from grader.algorithms.mistakes.model import BACKUP_MISTAKES
from grader.algorithms.simulation import SimulationResult, SolverSimulator
from grader.algorithms.spec import AlgorithmSpec, CaseOptions
from grader.algorithms.tolerances import compute_rounding_tolerance
from grader.assignment.schema import Assignment, Exercise
from grader.suite import AlgorithmTraits, CaseInputs, ExpectedOutput


def _compute_expected(inputs: CaseInputs) -> ExpectedOutput:
    mdp, gamma = get_mdp(inputs.instance.mdp), inputs.gamma
    by_step, _ = reference.backward_induction(mdp, inputs.decision_count, gamma)
    return ExpectedOutput(
        accepted={"values_by_step": (by_step,), "values": (by_step[0],)},
        q=np.array([reference.q_from_v(mdp, values, gamma) for values in by_step[1:]]),
        basis=by_step[1:],
        tolerance=compute_rounding_tolerance(by_step),
    )


def _simulate_solver(simulator: SolverSimulator) -> SimulationResult:
    inputs, state_rewards = simulator.inputs, simulator.mdp.state_rewards
    final_values = simulator.zeros if state_rewards is None else state_rewards
    by_step = [final_values]
    for _ in range(inputs.decision_count + simulator.steps - inputs.steps):
        by_step.insert(0, simulator.apply_backup(by_step[0]))
    # An off-by-one step count still gives a table of the expected shape.
    rows = np.array([*by_step, final_values][: inputs.decision_count + 1])
    preference = np.array([simulator.compute_preference(values) for values in rows[1:]])
    return {"values_by_step": rows, "values": rows[0]}, preference


def _validate_steps(exercise: Exercise, assignment: Assignment) -> Iterator[str]:
    if assignment.rewards == "state" and 1 in exercise.steps:
        yield (
            'steps: each must be at least 2 with rewards = "state", because one step has no '
            f"decision; got {list(exercise.steps)}. Remove 1."
        )


SPECS = (
    AlgorithmSpec(
        name="backward_induction",
        required_inputs=("steps",),
        optional_inputs=("gamma",),
        outputs=("values_by_step", "policy_by_step", "values"),
        compute_expected=_compute_expected,
        simulate_solver=_simulate_solver,
        mistakes=(GAMMA_IGNORED, *BACKUP_MISTAKES, *MAXIMUM_MISTAKES, STEP_COUNT_OFF_BY_ONE),
        validate=_validate_steps,
        traits=AlgorithmTraits(basis_description="the correct values one step later"),
        case_options=CaseOptions(default_steps=(8, 3), steps_are_horizon=True),
    ),
)
