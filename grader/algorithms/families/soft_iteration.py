"""Soft value iteration, under each usual treatment of terminal states."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np

import reference
from grader.algorithms.mdp_data import get_mdp
from grader.algorithms.mistakes.arguments import GAMMA_IGNORED
from grader.algorithms.mistakes.model import ITERATED_BACKUP_MISTAKES, ignore_termination
from grader.algorithms.mistakes.stopping import STOPPING_MISTAKES, list_iterative_configs
from grader.algorithms.simulation import Combine, SimulationResult, SolverConfig, SolverSimulator
from grader.algorithms.spec import AlgorithmSpec, CaseOptions, IllConditionedCaseError, MistakeSpec
from grader.algorithms.tolerances import compute_stopping_tolerance
from grader.assignment.schema import Assignment, Exercise
from grader.suite import AlgorithmTraits, Array, CaseInputs, ExpectedOutput
from reference.mdp import MDP
from reference.soft import except_in_terminal_states, soft_maximum

# How often a terminal state earns the entropy of its actions.
_TerminalEntropy = Literal["never", "once", "forever"]
_THRESHOLD = 1e-10
_MAX_EXPONENT = 600  # a direct exp(Q / temperature) overflows at about 709


@dataclass(frozen=True)
class _SoftConfig(SolverConfig):
    soft_combine: Callable[[float], Combine] = soft_maximum  # given the temperature
    terminal_entropy: _TerminalEntropy = "never"


def _convert_config(config: SolverConfig) -> _SoftConfig:
    return _SoftConfig(**vars(config))


def _list_terminal_forms(config: SolverConfig) -> tuple[SolverConfig, ...]:
    soft_config = _convert_config(config)
    return tuple(replace(soft_config, terminal_entropy=each) for each in get_args(_TerminalEntropy))


def _apply_terminal_entropy(inputs: CaseInputs, mdp: MDP, entropy: _TerminalEntropy) -> MDP:
    """Return `mdp`, without termination if terminal states may count as ordinary self-loops."""
    if entropy == "forever" and inputs.instance.absorbing and mdp.state_rewards is None:
        return ignore_termination(mdp, inputs)
    return mdp


def _compute_form(inputs: CaseInputs, entropy: _TerminalEntropy) -> ExpectedOutput:
    mdp = _apply_terminal_entropy(inputs, get_mdp(inputs.instance.mdp), entropy)
    values = reference.soft_value_iteration(
        mdp, inputs.gamma, inputs.temperature, _THRESHOLD, terminal_entropy=entropy != "never"
    )
    is_generated = inputs.instance is not inputs.handout_instance
    if is_generated and np.abs(values).max() > _MAX_EXPONENT * inputs.temperature:
        raise IllConditionedCaseError
    q = reference.q_from_v(mdp, values, inputs.gamma)
    # The entropy differs between states, so their changes are never equal.
    tolerance = compute_stopping_tolerance(
        replace(inputs, has_equal_changes=False), values, np.isfinite(q)
    )
    return ExpectedOutput({"values": (values,), "q_values": (q,)}, q, values, tolerance)


def _compute_expected(inputs: CaseInputs) -> ExpectedOutput:
    if inputs.gamma == 1:
        raise IllConditionedCaseError
    if not inputs.instance.mdp.available.any(axis=1).all():
        return _compute_form(inputs, "never")  # its terminal states have no actions
    first, *others = (_compute_form(inputs, entropy) for entropy in get_args(_TerminalEntropy))
    return replace(first, alternatives=tuple(others))


def _simulate_solver(simulator: SolverSimulator) -> SimulationResult:
    config, inputs = _convert_config(simulator.config), simulator.inputs
    mdp = _apply_terminal_entropy(inputs, simulator.mdp, config.terminal_entropy)
    combine = config.soft_combine(inputs.temperature)
    if config.terminal_entropy == "never":
        combine = except_in_terminal_states(mdp, combine)
    soft = SolverSimulator(replace(config, model=lambda _: mdp, combine=lambda *_: combine), inputs)
    return soft.build_solution(soft.iterate_until_stopped(soft.apply_backup))


def _build_softmax_mean(temperature: float) -> Combine:
    def compute_mean(q: Array, states: int | slice) -> Array:
        weights = np.exp((q - q.max(axis=-1, keepdims=True)) / temperature)
        return np.asarray(np.nansum(weights * q, axis=-1) / weights.sum(axis=-1))

    return compute_mean


def _build_unscaled_maximum(temperature: float) -> Combine:
    return lambda q, states: soft_maximum(temperature)(q, states) / temperature


def validate_discounting(exercise: Exercise, assignment: Assignment) -> Iterator[str]:
    """Yield a message if `exercise` has the gamma 1, at which its values may not exist."""
    if 1 in exercise.gammas:
        yield f"gammas: {exercise.algorithm} needs gammas below 1; got {list(exercise.gammas)}"


_WRONG_SOFT_MAXIMUM = MistakeSpec(
    "wrong-soft-maximum",
    "The soft maximum is incorrect",
    "Compare the way in which you combine a state's action values with the handout's equation.",
    (
        ("the ordinary maximum is taken", _SoftConfig(soft_combine=lambda _: reference.best)),
        (
            "the action values are averaged with softmax weights, without the entropy",
            _SoftConfig(soft_combine=_build_softmax_mean),
        ),
    ),
)
_TEMPERATURE_MISAPPLIED = MistakeSpec(
    "temperature-misapplied",
    "The temperature is missing from the update",
    "The temperature occurs twice in the handout's equation. Find both in your code.",
    (
        (
            "the temperature is 1 whatever is passed in",
            _SoftConfig(soft_combine=lambda _: soft_maximum(1)),
        ),
        (
            "the logarithm is not multiplied by the temperature",
            _SoftConfig(soft_combine=_build_unscaled_maximum),
        ),
    ),
    applies_to=lambda context: context.exercise.has_input("temperature"),
)

SPECS = (
    AlgorithmSpec(
        name="soft_value_iteration",
        optional_inputs=("gamma", "threshold", "temperature"),
        outputs=("values", "q_values"),
        compute_expected=_compute_expected,
        simulate_solver=_simulate_solver,
        mistakes=(
            GAMMA_IGNORED,
            _WRONG_SOFT_MAXIMUM,
            _TEMPERATURE_MISAPPLIED,
            *ITERATED_BACKUP_MISTAKES,
            *STOPPING_MISTAKES,
        ),
        list_correct_configs=list_iterative_configs,
        expand_config=_list_terminal_forms,
        validate=validate_discounting,
        traits=AlgorithmTraits(underived_outputs=("values",)),
        case_options=CaseOptions(has_infinite_horizon=True, has_stopping_rule=True),
    ),
)
