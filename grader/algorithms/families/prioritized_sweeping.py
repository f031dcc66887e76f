"""Prioritized sweeping, on cases whose result does not depend on the order of tied priorities."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

import reference
from grader.algorithms.families.truncated_iteration import LOOKAHEAD_TRAITS, build_lookahead_output
from grader.algorithms.families.value_iteration import SOLVER_OUTPUTS
from grader.algorithms.mdp_data import get_mdp
from grader.algorithms.mistakes.arguments import GAMMA_IGNORED, STEP_COUNT_OFF_BY_ONE
from grader.algorithms.mistakes.model import BACKUP_MISTAKES
from grader.algorithms.simulation import SimulationResult, SolverConfig, SolverSimulator
from grader.algorithms.spec import AlgorithmSpec, CaseOptions, IllConditionedCaseError, MistakeSpec
from grader.assignment.schema import Assignment, Exercise
from grader.suite import DEFAULT_THRESHOLD, Array, CaseInputs, ExpectedOutput
from reference.iterates import prioritized_updates

_TIE_MARGIN = 1e-12  # relative to the largest value; rounding can decide a closer comparison


@dataclass(frozen=True)
class _PriorityConfig(SolverConfig):
    priority: Callable[[Array], Array] = np.abs  # of a state, given its Bellman error


def _compute_expected(inputs: CaseInputs) -> ExpectedOutput:
    """Accept a tie only near the optimum, from which no later backup moves the values away."""
    mdp, gamma = get_mdp(inputs.instance.mdp), inputs.gamma
    assert inputs.threshold is not None
    values = np.zeros(mdp.n_states)
    for update in islice(prioritized_updates(mdp, gamma, inputs.threshold), inputs.steps):
        if update.margin < _TIE_MARGIN * max(1, np.abs(update.values).max()):
            optimum = reference.policy_iteration(mdp, gamma).values
            distance = float(np.abs(values - optimum)[~mdp.terminal].max())
            if distance > DEFAULT_THRESHOLD:
                raise IllConditionedCaseError
            expected = build_lookahead_output(inputs, values)
            return replace(expected, tolerance=expected.tolerance + 2 * distance)
        values = update.values
    return build_lookahead_output(inputs, values)


def _simulate_solver(simulator: SolverSimulator) -> SimulationResult:
    priority = _PriorityConfig(**vars(simulator.config)).priority
    updates = prioritized_updates(simulator.mdp, simulator.gamma, simulator.threshold, priority)
    values = simulator.zeros
    for update in islice(updates, simulator.steps):
        values = update.values
    return simulator.build_solution(values)


def _validate_rewards(exercise: Exercise, assignment: Assignment) -> Iterator[str]:
    if assignment.rewards == "state":
        yield (
            'algorithm: prioritized_sweeping needs rewards = "transition", because it never '
            'updates a terminal state; got "state"'
        )


_WRONG_PRIORITY = MistakeSpec(
    "wrong-priority",
    "States leave the queue in an incorrect order",
    "The state with the largest absolute error is due first. "
    "Does your queue return its lowest or its highest priority, and what do you push?",
    (
        (
            "the state with the smallest error is updated first",
            _PriorityConfig(priority=lambda errors: -np.abs(errors)),
        ),
    ),
)

SPECS = (
    AlgorithmSpec(
        name="prioritized_sweeping",
        required_inputs=("steps", "threshold"),
        optional_inputs=("gamma",),
        outputs=SOLVER_OUTPUTS,
        compute_expected=_compute_expected,
        simulate_solver=_simulate_solver,
        mistakes=(GAMMA_IGNORED, *BACKUP_MISTAKES, STEP_COUNT_OFF_BY_ONE, _WRONG_PRIORITY),
        validate=_validate_rewards,
        traits=LOOKAHEAD_TRAITS,
        case_options=CaseOptions(default_steps=(40, 3, 11), needs_distinct_rewards=True),
    ),
)
