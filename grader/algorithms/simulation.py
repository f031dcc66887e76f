"""The configurable operations from which each family simulates correct and incorrect solvers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, Literal

import numpy as np

import reference
from grader.algorithms.iteration import Step, memoize_step, reject_cycles, reject_divergence
from grader.algorithms.mdp_data import get_mdp
from grader.assignment.schema import SweepOrder
from grader.suite import Array, CaseInputs, Tables
from reference.bellman import best, sweep, under
from reference.convergence import converge, largest_change
from reference.matrices import build_linear_sweep
from reference.mdp import MDP

Combine = Callable[[Array, Any], Any]  # see `reference.bellman.Combine`
# The numeric outputs by name, and the preference whose argmax is the policy.
SimulationResult = tuple[Tables, Array]
MAX_SWEEPS = 3000
_MAX_PROBABILITY_SUM = 1.001  # a mutated MDP above it can diverge at any gamma
_ALL_STATES = slice(None)
# The fields of `SolverConfig` that decide whether a loop runs and where it ends, not its iterates.
_STOPPING_FIELDS = frozenset(
    {
        "change",
        "monitored_states",
        "threshold",
        "threshold_factor",
        "fallback_threshold",
        "returns_previous",
        "max_sweeps",
        "stops_on_same_policy",
        "exact",
    }
)


@dataclass(frozen=True)
class SolverConfig:
    """How an implementation differs from the textbook's. The defaults are a correct one.

    A family that needs further fields defines a subclass in its own module.
    """

    model: Callable[[CaseInputs], MDP] = lambda inputs: get_mdp(inputs.instance.mdp)
    gamma: Callable[[float], float] = lambda gamma: gamma
    sweep_gamma: float | None = None  # replaces gamma in the values only
    greedy_gamma: float | None = None  # replaces gamma in action selection only
    combine: Callable[[MDP, Array], Combine] = lambda mdp, old_values: best
    preference: Callable[[Array, MDP], Array] = lambda q, mdp: q  # its argmax is the action
    last_of_ties: bool = False  # used if the exercise has no tie rule
    reverses_tie_rule: bool = False
    given_policy: Callable[[Array], Array] = lambda policy: policy
    system: Callable[[Array], Array] | None = (
        None  # maps gamma * P to a substitute for I - gamma * P
    )
    in_place: bool = False  # used if the exercise states no sweep order
    sweep_order: SweepOrder | None = None  # replaces the stated one
    change: Callable[[Array, Array], float] = largest_change
    monitored_states: Callable[[MDP], Any] = lambda mdp: _ALL_STATES  # by the stopping rule
    threshold: float | None = None  # replaces the case's threshold
    threshold_factor: float = 1
    fallback_threshold: float = 1e-6  # used if the case has no threshold
    returns_previous: bool = False  # returns the iterate before the last
    max_sweeps: int | None = None
    steps: Callable[[int], int] = lambda steps: steps
    restarts: bool = False  # truncated evaluation starts from zero
    exact: bool = True  # policies are evaluated by solving the linear system
    start: Literal["uniform", "first"] = "uniform"  # the initial policy, if the case has none
    max_rounds: int | None = None  # of policy improvement
    stops_on_same_policy: bool = False

    def is_start_dependent(self, inputs: CaseInputs) -> bool:
        """Return whether the result for `inputs` depends on an initial policy that is not given."""
        is_omitted = inputs.initial_policy is None and inputs.exercise.has_input("initial_policy")
        return bool(self.max_rounds) and is_omitted


def list_update_modes(config: SolverConfig) -> tuple[SolverConfig, ...]:
    """Return `config` with synchronous and with in-place sweeps."""
    return config, replace(config, in_place=True)


class SolverSimulator:
    """The steps of dynamic programming on `inputs`, as `config` performs them."""

    def __init__(self, config: SolverConfig, inputs: CaseInputs) -> None:
        self.config, self.inputs, self.mdp = config, inputs, config.model(inputs)
        self.gamma = config.sweep_gamma or config.gamma(inputs.gamma)
        self.greedy_gamma = config.greedy_gamma or config.gamma(inputs.gamma)
        self.threshold = config.threshold_factor * (
            config.threshold or inputs.threshold or config.fallback_threshold
        )
        self.steps = config.steps(inputs.steps)
        self.zeros = np.zeros(self.mdp.n_states)
        order = config.sweep_order or inputs.exercise.sweep_order
        in_place = config.in_place if order is None else order != "synchronous"
        self.sweep_options = {"in_place": in_place, "backwards": order == "descending"}
        self._policy_sweep: tuple[bytes, Step] | None = None

    def get_initial_values(self) -> Array:
        """Return the values from which the implementation starts."""
        return self.zeros if self.config.restarts else self.inputs.start_values

    def get_policy(self) -> Array:
        """Return the policy that the implementation follows, given the case's `policy`."""
        assert self.inputs.policy is not None
        return reference.restrict_policy(self.mdp, self.config.given_policy(self.inputs.policy))

    def compute_preference(self, values: Array) -> Array:
        """Return the (S, A) table whose argmax the implementation selects, given `values`."""
        q = reference.q_from_v(self.mdp, values, self.greedy_gamma)
        return self.config.preference(q, self.mdp)

    def select_actions(self, preference: Array) -> Array:
        """Return the one-hot policy that maximizes `preference` over its last axis."""
        selects_last = self.config.last_of_ties
        if rule := self.inputs.exercise.ties:
            selects_last = (rule == "highest") != self.config.reverses_tie_rule
        order = slice(None, None, -1 if selects_last else 1)
        preference = self.mdp.mask_unavailable(preference)
        return np.asarray(np.eye(self.mdp.n_actions)[order][preference[..., order].argmax(axis=-1)])

    def apply_backup(self, values: Array) -> Array:
        """Return `values` after one sweep of the Bellman optimality backup."""
        combine = self.config.combine(self.mdp, values)
        return sweep(self.mdp, values, self.gamma, combine, **self.sweep_options)

    def get_policy_sweep(self, policy: Array) -> Step:
        """Return one sweep of the backup for `policy`. It is cached until `policy` changes."""
        key = policy.tobytes()
        if self._policy_sweep is None or self._policy_sweep[0] != key:
            self._policy_sweep = key, self._build_policy_sweep(policy)
        return self._policy_sweep[1]

    def _build_policy_sweep(self, policy: Array) -> Step:
        mdp, options = self.mdp, self.sweep_options
        chain = mdp.chain(self.gamma * policy)
        if chain.sum(axis=1).max() < _MAX_PROBABILITY_SUM:
            return build_linear_sweep(chain, (policy * mdp.rewards).sum(axis=1), **options)
        # The values may fall exponentially to the lower bound of `under`, which is not linear.
        return partial(sweep, mdp, gamma=self.gamma, combine=under(policy), **options)

    def build_solution(self, values: Array) -> SimulationResult:
        """Return the outputs of a solver whose final values are `values`."""
        q = reference.q_from_v(self.mdp, values, self.gamma)
        return {"values": values, "q_values": q}, self.compute_preference(values)

    def share_step(self, step: Step) -> Step:
        """Return `step`, memoized across the configs that differ only in their stopping rule.

        Its result must depend on nothing but its argument, the config and the case's inputs.
        """
        fields = (item for item in vars(self.config).items() if item[0] not in _STOPPING_FIELDS)
        return memoize_step(step, (step.__qualname__, self.inputs, *fields))

    def compute_final_iterates(self, step: Step) -> tuple[Array, Array]:
        """Repeat `step` until the stopping rule holds, and return its last argument and result.

        Raises NotConverged.
        """
        config, states = self.config, self.config.monitored_states(self.mdp)

        def measure_change(old: Array, new: Array) -> float:
            return config.change(old[states], new[states])

        change = config.change if states is _ALL_STATES else measure_change
        if not config.max_sweeps:  # a capped loop returns even if it does not converge
            if change is largest_change:
                step = reject_divergence(step, MAX_SWEEPS, self.threshold)
            step = reject_cycles(step)
        previous = last = self.get_initial_values()
        iterates = converge(step, last, self.threshold, change=change, max_sweeps=MAX_SWEEPS)
        for values in islice(iterates, config.max_sweeps):
            previous, last = last, values
        return previous, last

    def iterate_until_stopped(self, step: Step) -> Array:
        """Return the values that a loop over `step` returns. Raises NotConverged."""
        previous, last = self.compute_final_iterates(step)
        return previous if self.config.returns_previous else last

    def evaluate_policy(self, policy: Array) -> Array:
        """Return the values of `policy`, from the linear system or by iteration."""
        config, mdp = self.config, self.mdp
        if config.system:
            discounted = self.gamma * np.einsum("sa,sat->st", policy, mdp.dense())
            return np.linalg.solve(config.system(discounted), (policy * mdp.rewards).sum(axis=1))
        if config.exact and self.gamma < 1 and mdp.expectation(1.0).max() < _MAX_PROBABILITY_SUM:
            return reference.policy_evaluation(mdp, policy, self.gamma)
        return self.iterate_until_stopped(self.get_policy_sweep(policy))

    def evaluate_truncated(self, policy: Array, values: Array) -> Array:
        """Return `values` after `steps` sweeps of the backup for `policy`."""
        values = self.zeros if self.config.restarts else values
        apply_sweep = self.get_policy_sweep(policy)
        for _ in range(self.steps):
            values = apply_sweep(values)
        return values
