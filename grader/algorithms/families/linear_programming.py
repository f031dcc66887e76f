"""The optimal values as the solution of a linear program, primal or dual."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

import reference
from grader.algorithms.families.value_iteration import (
    SOLVER_OUTPUTS,
    build_optimal_output,
    stub_solver,
)
from grader.algorithms.mdp_data import get_mdp
from grader.algorithms.mistakes.arguments import GAMMA_IGNORED, GAMMA_NOT_PASSED_ON
from grader.algorithms.mistakes.model import (
    ACTION_VALUE_MISTAKES,
    ENVIRONMENT_IGNORED,
    keep_outcomes,
    scale_rewards,
)
from grader.algorithms.simulation import SimulationResult, SolverConfig, SolverSimulator
from grader.algorithms.spec import AlgorithmSpec, CaseOptions, IllConditionedCaseError, MistakeSpec
from grader.algorithms.tolerances import compute_rounding_tolerance
from grader.assignment.schema import Assignment, Exercise
from grader.suite import AlgorithmTraits, Array, CaseInputs, ExpectedOutput
from reference.linear_program import minimize_values
from reference.mdp import MDP


@dataclass(frozen=True)
class _ProgramConfig(SolverConfig):
    """A config that also replaces the function from the MDP and gamma to the program's solution."""

    solve: Callable[[MDP, float], Array] = lambda mdp, gamma: minimize_values(mdp, gamma)[0]


def _compute_expected(inputs: CaseInputs) -> ExpectedOutput:
    if inputs.gamma == 1:
        raise IllConditionedCaseError  # see `_validate_gammas`
    mdp = get_mdp(inputs.instance.mdp)
    values = reference.linear_programming(mdp, inputs.gamma).values
    # Violating each constraint by d changes the values by at most d / (1 - gamma). The rounding
    # tolerance is 100 times the d of HiGHS, which leaves room for interior-point solvers.
    error_bound = compute_rounding_tolerance(values) / (1 - inputs.gamma)
    return build_optimal_output(values, reference.q_from_v(mdp, values, inputs.gamma), error_bound)


def _simulate_solver(simulator: SolverSimulator) -> SimulationResult:
    config = simulator.config
    solve = config.solve if isinstance(config, _ProgramConfig) else _ProgramConfig.solve
    return simulator.build_solution(solve(simulator.mdp, simulator.gamma))


def _validate_gammas(exercise: Exercise, assignment: Assignment) -> Iterator[str]:
    if 1 in exercise.gammas:
        yield (
            "gammas: each must be below 1, because a cycle without rewards can make the linear "
            f"program unbounded; got {list(exercise.gammas)}. Remove 1."
        )


def _negate_rewards(mdp: MDP) -> MDP:
    return scale_rewards(mdp, np.full(mdp.n_states, -1.0))


def _drop_self_transitions(mdp: MDP) -> MDP:
    """Return `mdp` with the same expected rewards, but no term for a state's own value."""
    is_self = mdp.outcomes.next_state == mdp.outcomes.state
    if mdp.state_rewards is None:
        return mdp.replace_outcomes(terminated=mdp.outcomes.terminated | is_self)
    return keep_outcomes(mdp, ~is_self)


def _list_constraint_configs(mutate: Callable[[MDP], MDP]) -> tuple[SolverConfig, ...]:
    """Return configs with constraints from the mutated MDP, and a policy from either MDP."""
    return (
        _ProgramConfig(solve=lambda mdp, gamma: minimize_values(mutate(mdp), gamma)[0]),
        SolverConfig(model=lambda inputs: mutate(get_mdp(inputs.instance.mdp))),
    )


# Reversing only the inequalities, or only the primal objective, makes the program unbounded. Then
# there are no values by which to tell the two apart.
_REVERSED = _ProgramConfig(
    solve=lambda mdp, gamma: -minimize_values(_negate_rewards(mdp), gamma)[0]
)
_MISTAKES = (
    MistakeSpec(
        "lp-nonnegative-bounds",
        "The values are constrained to be non-negative",
        "With negative rewards, a value can be negative. "
        "Which bounds does your solver put on a variable by default?",
        (
            (
                "every value has the lower bound 0",
                _ProgramConfig(solve=lambda mdp, gamma: minimize_values(mdp, gamma, 0)[0]),
            ),
        ),
    ),
    MistakeSpec(
        "lp-direction-reversed",
        "The program optimizes in the opposite direction",
        "Must a state's value be at least, or at most, each of its action values? Check the "
        "direction of your inequalities, and whether your solver minimizes or maximizes.",
        (
            (
                "the program finds the values of the worst policy",
                _REVERSED,
                replace(_REVERSED, preference=lambda q, mdp: -q),
            ),
        ),
    ),
    MistakeSpec(
        "lp-reward-sign",
        "The rewards have the opposite sign",
        "Write one constraint in the form that your solver expects. "
        "When you multiply an inequality by -1, what happens to each side?",
        (("the rewards are negated", *_list_constraint_configs(_negate_rewards)),),
    ),
    MistakeSpec(
        "lp-self-transition-lost",
        "A transition to the same state is lost",
        "If an action can lead back to its own state, that state's value is on both sides of the "
        "constraint. Does your code add the two coefficients, or overwrite one with the other?",
        (
            (
                "the constraints omit the transitions from a state to itself",
                *_list_constraint_configs(_drop_self_transitions),
            ),
        ),
    ),
)

SPECS = (
    AlgorithmSpec(
        name="linear_programming",
        optional_inputs=("gamma",),
        outputs=SOLVER_OUTPUTS,
        compute_expected=_compute_expected,
        simulate_solver=_simulate_solver,
        mistakes=(
            GAMMA_IGNORED,
            GAMMA_NOT_PASSED_ON,
            *ACTION_VALUE_MISTAKES,
            ENVIRONMENT_IGNORED,
            *_MISTAKES,
        ),
        validate=_validate_gammas,
        dependency_stub=stub_solver,
        traits=AlgorithmTraits(is_solver=True),
        case_options=CaseOptions(has_infinite_horizon=True),
    ),
)
