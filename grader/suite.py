"""The suite: every case of an assignment with its expected output, as data.

`grader.algorithms` builds it and `grader.grading` consumes it. Nothing here can solve an MDP.
Shapes use S for the number of states and A for the number of actions.
"""

import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from grader.adapters.model import MdpModel, Table
from grader.assignment.schema import Assignment, Exercise

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]
Tables = dict[str, Array]  # by output name; policies are probabilities, actions on the last axis
_T = TypeVar("_T")

# Allowed where the student chooses a stopping threshold or a tie margin. The tolerances that
# follow from a threshold are computed in `algorithms.tolerances`.
DEFAULT_THRESHOLD = 1e-3
ROUNDING_TOLERANCE = 1e-5  # relative; covers float32, and np.allclose as a stopping rule
CLEAR_ERROR_RATIO = 4  # in tolerances; a smaller error could come from an imprecise correct answer


class Deferred(Generic[_T]):
    """A value that `compute` returns on first use, so that correct answers do not pay for it."""

    def __init__(self, compute: Callable[[], _T]) -> None:
        self._compute = compute

    @cached_property
    def value(self) -> _T:
        return self._compute()


@dataclass(frozen=True)
class Resolved(Generic[_T]):
    """A precomputed value in place of a `Deferred`."""

    value: _T


class OutcomeColumns(NamedTuple):
    """The outcomes of all actions, as arrays of equal length."""

    state: NDArray[np.integer[Any]]
    action: NDArray[np.integer[Any]]
    probability: Array
    next_state: NDArray[np.integer[Any]]
    reward: Array
    terminated: Mask


@dataclass(frozen=True, eq=False)
class MdpData:
    """The arrays that describe an MDP. They are those of `reference.MDP`."""

    n_states: int
    n_actions: int
    outcomes: OutcomeColumns
    state_rewards: Array | None  # (S,); None if rewards belong to transitions
    terminal: Mask  # (S,)
    rewards: Array  # (S, A): the expected immediate reward
    continuation: Array  # per outcome: its probability, or 0 if the episode ends there
    available: Mask  # (S, A): whether the action can be taken; a terminal state may have none
    selectable: Mask  # (S, A): `available`, but all true in a state without actions

    def build_transitions(self) -> Array:
        """Return the (S, A, S) probabilities that the episode continues in each next state."""
        shape, outcomes = (self.n_states, self.n_actions, self.n_states), self.outcomes
        indices = np.ravel_multi_index(
            (outcomes.state, outcomes.action, outcomes.next_state), shape
        )
        return np.bincount(indices, self.continuation, np.prod(shape)).astype(float).reshape(shape)


@dataclass(frozen=True, eq=False)
class ProblemInstance:
    """An MDP with what students see of it: its name, its map and the names of its actions."""

    name: str
    mdp: MdpData
    action_names: tuple[str, ...]
    tiles: tuple[str, ...] = ()
    starts: tuple[int, ...] = (0,)
    step_limit: int | None = None
    padding: int = 0  # unreachable last states, which bring a small example to the handout's size
    directions: tuple[str, ...] = ()  # on a map: the direction of each action, whatever its name
    gymnasium_id: str | None = None  # of a handout's environment
    gymnasium_options: str = "{}"  # JSON
    # Set if students code the dynamics from these values. The kernel then receives no MDP.
    parameters: Mapping[str, Any] | None = None
    first_action: int = 0  # the course's number for action 0
    state_shape: tuple[int, ...] = ()  # of the course's tables, if states are not integers
    sampled_states: tuple[int, ...] = ()  # if any, only these are graded
    state_labels: tuple[str, ...] = ()  # for reports; the adapter file defines them
    has_action_labels: bool = False  # answers name actions by `action_names`, and not by number

    def format_state(self, state: int) -> str:
        """Return the name of `state` in reports."""
        return self.state_labels[state] if self.state_labels else str(self.export_state(state))

    def export_state(self, state: int) -> int | tuple[int, ...]:
        """Return `state` as the course writes it."""
        if len(self.state_shape) < 2:
            return state
        return tuple(map(int, np.unravel_index(state, self.state_shape)))

    @cached_property
    def absorbing(self) -> bool:
        """Whether terminal states only loop without reward, which makes `terminated` redundant."""
        outcomes = self.mdp.outcomes
        from_terminal = self.mdp.terminal[outcomes.state]
        has_reward = (outcomes.reward != 0) if self.mdp.state_rewards is None else False
        return not (from_terminal & ((outcomes.next_state != outcomes.state) | has_reward)).any()

    @cached_property
    def value_mask(self) -> Mask:
        """(S,): whether the value is the same under every valid interpretation of `terminated`."""
        mdp, outcomes = self.mdp, self.mdp.outcomes
        if self.sampled_states:
            return np.isin(np.arange(mdp.n_states), self.sampled_states)
        if self.parameters is not None:
            return ~mdp.terminal  # an answer may store a final reward as a terminal state's value
        if self.absorbing or mdp.state_rewards is not None:
            return np.ones(mdp.n_states, dtype=bool)
        continues = ~outcomes.terminated & (outcomes.probability > 0)
        enters_terminal = mdp.terminal[outcomes.next_state] & ~mdp.terminal[outcomes.state]
        if not (continues & enters_terminal).any():
            return ~mdp.terminal
        # Taxi enters terminal states without terminating, but only from unreachable states.
        visited = np.isin(np.arange(mdp.n_states), self.starts)
        while True:
            successors = outcomes.next_state[continues & visited[outcomes.state]]
            if visited[successors].all():
                return visited
            visited[successors] = True

    @cached_property
    def q_mask(self) -> Mask:
        """(S, A): whether the action value is graded."""
        return self.value_mask[:, None] & self.mdp.available

    @cached_property
    def decision_mask(self) -> Mask:
        """(S,): whether the choice of action is graded."""
        return self.value_mask & ~self.mdp.terminal

    @cached_property
    def goals(self) -> list[int]:
        """The terminal states with a positive reward on entry, or all of them if none has one."""
        outcomes = self.mdp.outcomes
        rewarding = outcomes.next_state[outcomes.terminated & (outcomes.reward > 0)]
        states = rewarding if rewarding.size else np.flatnonzero(self.mdp.terminal)
        return sorted(set(states.tolist()))

    @cached_property
    def model(self) -> MdpModel:
        """The instance as the kernel receives it."""
        mdp = self.mdp
        table: Table = {
            state: {action: [] for action in np.flatnonzero(row).tolist()}
            for state, row in enumerate(mdp.available)
        }
        for state, action, *outcome in zip(*(c.tolist() for c in mdp.outcomes), strict=True):
            table[state][action].append(tuple(outcome))
        return MdpModel(
            table=table,
            state_rewards=[] if mdp.state_rewards is None else mdp.state_rewards.tolist(),
            terminal=np.flatnonzero(mdp.terminal).tolist(),
            action_names=self.action_names,
            tiles=self.tiles,
            start=self.starts[0],
            step_limit=self.step_limit,
        )


@dataclass(frozen=True, eq=False)
class CaseInputs:
    """The inputs of one call of an exercise's function."""

    exercise: Exercise
    instance: ProblemInstance
    handout_instance: ProblemInstance  # the handout's environment, which `instance` varies
    gamma: float
    threshold: float | None = None  # None if the student chooses it
    steps: int = 1
    episodes: int = 0
    values: Array | None = None  # (S,)
    q_values: Array | None = None  # (S, A)
    policy: Array | None = None  # (S, A)
    initial_policy: Array | None = None  # (S, A)
    given_old_policy: Array | None = None  # (S, A)
    note: str = ""  # describes the tables to the student
    # Each sweep changes all non-terminal values equally, which allows a tighter tolerance.
    has_equal_changes: bool = False
    # Actions with the same outcomes have bit-identical values, so a tie rule can be tested.
    has_exact_ties: bool = False
    temperature: float = 1
    # For lists of iterates: by how much the numbers of values and of policies exceed `steps`.
    extra_iterate_counts: tuple[int, int] | None = None

    @cached_property
    def random_seed(self) -> int:
        """The seed of the student's generators. Distinct seeds expose nondeterministic errors."""
        numbers = np.r_[self.gamma, self.start_values, self.instance.mdp.rewards.ravel()]
        return zlib.crc32(numbers.round(6).tobytes())

    @cached_property
    def old_policy(self) -> Array:
        """(S, A): `given_old_policy`, or else a random deterministic policy."""
        if self.given_old_policy is not None:
            return self.given_old_policy
        mdp = self.instance.mdp
        preference = np.random.default_rng(self.random_seed).random(mdp.rewards.shape)
        return np.asarray(np.eye(mdp.n_actions)[(preference * mdp.selectable).argmax(axis=1)])

    @property
    def start_values(self) -> Array:
        """(S,): `values`, or zeros if the case has none."""
        return np.zeros(self.instance.mdp.n_states) if self.values is None else self.values

    @property
    def decision_count(self) -> int:
        """The decisions in a horizon of `steps` rewards. The last state's reward needs none."""
        return self.steps - (self.instance.mdp.state_rewards is not None)


@dataclass(frozen=True)
class ExpectedOutput:
    """The correct outputs of a case, and how far from them a correct answer may be."""

    accepted: dict[str, tuple[Array, ...]]  # every correct form of each numeric output
    # In `q` and in every other table of action values, an unavailable action has -inf.
    q: Array  # (S, A), or (steps, S, A) for a finite horizon; policies are judged by it
    basis: Array  # the values on the right-hand side of the equation for `q`
    tolerance: float
    value_error_bound: float = 0  # of the values from which a correct policy may be derived
    # The algorithm may stop at any policy that is greedy for its own values. `basis` is optimal.
    accepts_stable_policy: bool = False
    # Other correct results, such as those of another sweep order. All outputs must match one.
    alternatives: tuple["ExpectedOutput", ...] = ()
    # Row i of the values belongs to the answer's own policy i, and decides its policy i + 1.
    follows_returned_policies: bool = False
    excluded_actions: Mask | None = None  # like `q`: the actions that the tie rule rejects


@dataclass(frozen=True, eq=False)
class Case:
    """One call and its expected output. Cases are compared by identity."""

    inputs: CaseInputs
    expected: ExpectedOutput


@dataclass(frozen=True)
class SimulatedOutput:
    """What an implementation with a known mistake returns for a case."""

    tables: Tables
    preference: Array  # the policy takes an action with the largest entry


@dataclass(frozen=True)
class MistakeSignature:
    """The outputs that identify one way to make a mistake."""

    mistake: str  # its id
    description: str  # completes "Your answers match what you get when ..."
    # For each implementation: its output by case, or None where that cannot be predicted.
    outputs: tuple[Mapping[Case, SimulatedOutput | None], ...]


class Mistake(NamedTuple):
    """What a student is told about a named mistake."""

    title: str
    hint: str


class AlgorithmKind(Enum):
    """The role of an algorithm in the generic rules for diagnosis and dependency stubs."""

    ACTION_SELECTION = auto()  # only derives a policy from given values
    POLICY_EVALUATION = auto()
    POLICY_ITERATION = auto()
    VALUE_ITERATION = auto()
    OTHER = auto()


class Backup(Enum):
    """How `ExpectedOutput.q` follows from `ExpectedOutput.basis`."""

    BELLMAN = auto()  # the reward plus the discounted expectation
    EXPECTATION = auto()  # the expectation alone
    NONE = auto()  # `q` is an input


@dataclass(frozen=True)
class AlgorithmTraits:
    """What grading needs to know about an exercise's algorithm."""

    kind: AlgorithmKind = AlgorithmKind.OTHER
    is_solver: bool = False  # it computes the optimal values and policy
    backup: Backup = Backup.BELLMAN
    basis_description: str = "the correct values"  # completes "With ..." in a derivation
    underived_outputs: tuple[str, ...] = ()  # they do not follow from `q` and `basis`
    stub_source: str | None = None  # defines `compute_stub`; None if nothing can build on it
    may_update_values: bool = False  # its stub imitates an answer that overwrites `values`


@dataclass(frozen=True, eq=False)
class HiddenCases:
    """Cases on MDPs that students do not see."""

    regular: list[Case] = field(default_factory=list)
    # By the highest sweep cap that each rejects. At most one is run.
    long: dict[int, Case] = field(default_factory=dict)

    def list_all(self) -> list[Case]:
        """Return the regular and the long cases."""
        return [*self.regular, *self.long.values()]


@dataclass(frozen=True, eq=False)
class Diagnostics:
    """Public data for explaining a failure. None of it depends on the run's seed."""

    cases: Deferred[HiddenCases] | Resolved[HiddenCases]  # they stand for the hidden cases
    tie_breakers: Deferred[list[Case]] | Resolved[list[Case]]  # separate similar mistakes
    # Counterexample candidates, in rounds of increasing size.
    example_rounds: Deferred[list[list[Case]]] | Resolved[list[list[Case]]]
    signatures: Deferred[list[MistakeSignature]] | Resolved[list[MistakeSignature]]
    # For each of `cases`, one with other rewards. Some of `cases` are also hidden cases.
    rescaled_cases: Deferred[dict[Case, Case]] | Resolved[dict[Case, Case]]


@dataclass(frozen=True, eq=False)
class ExerciseCases:
    """All that is needed to grade and diagnose one exercise."""

    exercise: Exercise
    traits: AlgorithmTraits
    public_share: float
    public_cases: list[Case]
    hidden_cases: HiddenCases
    diagnostics: Diagnostics


class ChartBaseline(NamedTuple):
    """The goal probabilities that the goal chart compares with."""

    instance: ProblemInstance
    gammas: tuple[float, ...]  # those of the settings and of the charted exercises
    optimum: tuple[float, ...]  # of an optimal policy, for each gamma
    best_within_step_limit: float | None  # of any policy; None without a step limit


@dataclass(frozen=True, eq=False)
class Suite:
    """The cases of an assignment. It is built once per run and used for every submission."""

    assignment: Assignment
    exercises: dict[str, ExerciseCases]
    mistakes: Mapping[str, Mistake]  # by id
    chart_baseline: ChartBaseline | None = None
