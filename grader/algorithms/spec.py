"""The types that describe an algorithm and its mistakes.

To add an algorithm, define an `AlgorithmSpec` in `families/` and add it to that module's `SPECS`.
A new module must also be listed in `registry.py`.
To add a mistake, define a `MistakeSpec` and append it to the `mistakes` of the algorithms that
can have it, directly or through one of the shared tuples in `mistakes/`.
"""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from grader.algorithms.mdp_data import get_mdp
from grader.algorithms.simulation import SimulationResult, SolverConfig, SolverSimulator
from grader.assignment.roles import InputName, OutputName
from grader.assignment.schema import Assignment, Exercise
from grader.suite import AlgorithmTraits, CaseInputs, ExpectedOutput
from reference.bellman import q_from_v
from reference.mdp import Convention


class IllConditionedCaseError(Exception):
    """A correct implementation is not guaranteed to succeed on these inputs."""


class ExerciseContext(NamedTuple):
    """What decides which variants of a mistake an exercise can have."""

    exercise: Exercise
    rewards: Convention
    traits: AlgorithmTraits
    dependencies: tuple[tuple[Exercise, AlgorithmTraits], ...]  # in the order of `builds_on`


# A description, which completes "Your answers match what you get when ...", and the
# implementations that fit it but give different numbers. Cases are chosen to reject the first.
Variant = tuple[str, *tuple[SolverConfig, ...]]


@dataclass(frozen=True)
class MistakeSpec:
    """A named mistake. Specs with the same `id` differ only in their variants."""

    id: str  # stable: assignment files and results refer to it
    title: str
    hint: str
    variants: tuple[Variant, ...] | Callable[[ExerciseContext], Iterable[Variant]] = ()
    applies_to: Callable[[ExerciseContext], bool] = lambda context: True
    # Only slow convergence exposes it. Public cases test that, so no verdict depends on the seed.
    needs_slow_convergence: bool = False

    def list_variants(self, context: ExerciseContext) -> list["MistakeVariant"]:
        """Return the variants that the exercise of `context` can have."""
        if not self.applies_to(context):
            return []
        variants = self.variants(context) if callable(self.variants) else self.variants
        return [
            MistakeVariant(self.id, variant[0], variant[1:], self.needs_slow_convergence)
            for variant in variants
        ]


@dataclass(frozen=True)
class MistakeVariant:
    """One way to make a mistake in one exercise. See `Variant` and `MistakeSpec`."""

    mistake: str
    description: str
    configs: tuple[SolverConfig, ...]
    needs_slow_convergence: bool

    def is_harmless(self, inputs: CaseInputs) -> bool:
        """Return whether it mutates the MDP of `inputs` without changing any backup."""
        model, mdp = self.configs[0].model, get_mdp(inputs.instance.mdp)
        probe = 1.0 + np.arange(mdp.n_states)
        if mdp.state_rewards is None and inputs.instance.absorbing:
            probe[mdp.terminal] = 0
        return model is not SolverConfig.model and np.allclose(
            q_from_v(model(inputs), probe, 1), q_from_v(mdp, probe, 1)
        )


@dataclass(frozen=True)
class CaseOptions:
    """The properties of an algorithm that case generation depends on."""

    default_steps: tuple[int, ...] = (3, 1, 2)  # tested if the exercise sets no `steps`
    # Its values are a fixed point, so a self-loop with a reward needs gamma < 1.
    has_infinite_horizon: bool = False
    steps_are_horizon: bool = False  # `steps` counts rewards; see `CaseInputs.decision_count`
    has_stopping_rule: bool = False  # it sweeps until the values change by less than a threshold
    can_cycle: bool = False  # it may alternate between tied actions, so its cases have no ties
    stops_on_stable_policy: bool = False  # it evaluates each policy fully and ends on a repeat
    # The reward conventions under which its result depends only on the expected next value.
    # It then needs no gamma, and any value of a terminal state is a valid input.
    expectation_only_rewards: tuple[Convention, ...] = ()
    tests_default_threshold: bool = False  # adds a case that needs the default's precision
    tests_many_steps: bool = False  # adds a case that rejects a clamped step count
    needs_distinct_rewards: bool = False  # the handout's rewards are perturbed
    extra_iterate_counts: tuple[int, int] | None = None  # see `CaseInputs`
    depends_on_sweep_order: bool = False  # an exercise may then set `sweep_order`


def list_basic_configs(exercise: Exercise) -> dict[str, SolverConfig]:
    """Return the correct forms that every algorithm has, by name, whatever the `exercise`."""
    return {
        "textbook form": SolverConfig(),
        "last of tied actions": SolverConfig(last_of_ties=True, start="first"),
    }


@dataclass(frozen=True, kw_only=True)
class AlgorithmSpec:
    """Everything that dpgrade knows about one algorithm."""

    name: str  # the value of `algorithm` in an assignment file
    required_inputs: tuple[InputName, ...] = ()
    optional_inputs: tuple[InputName, ...] = ()
    outputs: tuple[OutputName, ...]
    # May raise IllConditionedCaseError or reference.NotConverged, which discards the case.
    compute_expected: Callable[[CaseInputs], ExpectedOutput]
    # Runs the algorithm as the simulator's config prescribes, correctly or with a mistake.
    simulate_solver: Callable[[SolverSimulator], SimulationResult]
    # Hidden cases are added until each variant is rejected, so reordering changes the cases.
    mistakes: tuple[MistakeSpec, ...]
    list_correct_configs: Callable[[Exercise], Mapping[str, SolverConfig]] = list_basic_configs
    # Returns the forms of a mistake's config that are equally likely but give different numbers.
    expand_config: Callable[[SolverConfig], tuple[SolverConfig, ...]] = lambda config: (config,)
    # Returns a message for each violated rule of this algorithm, starting with the exercise's key.
    validate: Callable[[Exercise, Assignment], Iterable[str]] = lambda exercise, assignment: ()
    # A correct function that replaces an incorrect dependency; None if nothing can build on it.
    # Only its own source enters the kernel, so it reveals no other exercise and may use no global
    # but `np`. It takes the (S, A, S) continuation probabilities, the (S, A) expected rewards and
    # inputs by their names, and returns "values" or "q_values" in a dict.
    dependency_stub: Callable[..., dict[str, Any]] | None = None
    traits: AlgorithmTraits = field(default_factory=AlgorithmTraits)
    case_options: CaseOptions = field(default_factory=CaseOptions)

    def build_traits(self) -> AlgorithmTraits:
        """Return `traits` with the source of `dependency_stub`."""
        if (stub := self.dependency_stub) is None:
            return self.traits
        source = (
            f"from typing import Any\n{inspect.getsource(stub)}\ncompute_stub = {stub.__name__}"
        )
        return replace(self.traits, stub_source=source)
