"""The probability that a policy reaches the goal within a step limit: exact, or by rollouts."""

import numpy as np

import reference
from grader.algorithms.mdp_data import get_mdp
from grader.algorithms.mistakes.arguments import POLICY_IGNORED, STEP_COUNT_OFF_BY_ONE
from grader.algorithms.mistakes.model import ENVIRONMENT_IGNORED, PROBABILITY_MISTAKES
from grader.algorithms.simulation import SimulationResult, SolverSimulator
from grader.algorithms.spec import AlgorithmSpec, CaseOptions
from grader.algorithms.tolerances import compute_sampling_tolerance
from grader.suite import ROUNDING_TOLERANCE, Array, CaseInputs, ExpectedOutput, ProblemInstance
from reference.mdp import MDP


def _compute_probability(mdp: MDP, policy: Array, steps: int, instance: ProblemInstance) -> Array:
    return np.array(reference.goal_chance(mdp, policy, instance.goals, steps, instance.starts[0]))


def _compute_expected(inputs: CaseInputs) -> ExpectedOutput:
    mdp = get_mdp(inputs.instance.mdp)
    assert inputs.policy is not None
    probability = _compute_probability(mdp, inputs.policy, inputs.steps, inputs.instance)
    tolerance = ROUNDING_TOLERANCE + compute_sampling_tolerance(inputs.episodes)
    return ExpectedOutput({"chance": (probability,)}, mdp.rewards, inputs.start_values, tolerance)


def _simulate_solver(simulator: SolverSimulator) -> SimulationResult:
    mdp, instance = simulator.mdp, simulator.inputs.instance
    probability = _compute_probability(mdp, simulator.get_policy(), simulator.steps, instance)
    return {"chance": probability}, mdp.rewards


_MISTAKES = (*PROBABILITY_MISTAKES, ENVIRONMENT_IGNORED, POLICY_IGNORED)
SPECS = (
    AlgorithmSpec(
        name="goal_chance",
        required_inputs=("policy", "steps"),
        outputs=("chance",),
        compute_expected=_compute_expected,
        simulate_solver=_simulate_solver,
        mistakes=(*_MISTAKES, STEP_COUNT_OFF_BY_ONE),
        case_options=CaseOptions(default_steps=(20, 8)),
    ),
    AlgorithmSpec(
        name="rollouts",
        required_inputs=("policy", "episodes", "steps"),
        outputs=("chance",),
        compute_expected=_compute_expected,
        simulate_solver=_simulate_solver,
        mistakes=_MISTAKES,
        case_options=CaseOptions(default_steps=(30, 12)),
    ),
)
