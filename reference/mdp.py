"""The one MDP type: a list of outcomes, and the arrays that the algorithms derive from it."""

from collections.abc import Mapping, Sequence
from dataclasses import InitVar, dataclass, replace
from functools import cached_property
from operator import index
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from reference.matrices import (
    Banded,
    Bools,
    Floats,
    Ints,
    Matrix,
    build_dense_matrix,
    build_matrix,
    optimize_storage,
    split_by_state,
)

Convention: TypeAlias = Literal["transition", "state"]
Table: TypeAlias = dict[int, dict[int, list[tuple[float, int, float, bool]]]]

# How far from 1 rounding may take a sum of probabilities.
PROBABILITY_TOLERANCE = 1e-9
# For the cached properties that read all outcomes: the columns that they do not depend on.
_UNREAD_COLUMNS = {
    "available": {"probability", "next_state", "reward", "terminated"},
    "rewards": {"next_state", "terminated"},
    "transitions": {"reward"},
}


class Outcomes(NamedTuple):
    """The outcomes of all actions, as arrays of equal length. A next state may be repeated."""

    state: Ints
    action: Ints
    probability: Floats
    next_state: Ints
    reward: Floats
    terminated: Bools


@dataclass(frozen=True, eq=False)
class MDP:
    """A finite Markov decision process with S states and A actions.

    Without `state_rewards`, each outcome earns its reward and nothing follows a terminated one.
    With them, a state earns r(s) and nothing follows a terminal state, whose value is thus r(s).
    In both cases Q = rewards + gamma * transitions V, so every algorithm serves both.

    An action is available in a state if it lists an outcome there. The others have Q = -inf.
    A state without actions is terminal, and a policy's entry for it is an arbitrary placeholder.

    `validate=False` allows a deliberately invalid model.
    """

    n_states: int
    n_actions: int
    outcomes: Outcomes
    state_rewards: Floats | None = None
    validate: InitVar[bool] = True

    def __post_init__(self, validate: bool) -> None:
        if validate:
            self._check_shapes()
            self._check_numbers()

    @classmethod
    def from_table(
        cls,
        P: Mapping[int, Any] | Sequence[Any],  # noqa: N803 (gymnasium's name)
        rewards: Convention = "transition",
    ) -> Self:
        """Read a table whose `P[s][a]` lists (probability, next state, reward, terminated).

        An action is unavailable in state s if `P[s]` omits it or lists no outcome for it.
        """
        try:
            actions = [
                sorted(row) if isinstance(row, Mapping) else range(len(row))
                for row in (P[state] for state in range(len(P)))
            ]
            n_actions = 1 + max((index(action) for row in actions for action in row), default=-1)
            rows = [
                (state, action, probability, next_state, reward, terminated)
                for state in range(len(P))
                for action in actions[state]
                for probability, next_state, reward, terminated in P[state][action]
            ]
            state, action, probability, next_state, reward, terminated = (
                np.array(rows, float).reshape(-1, 6).T.copy()
            )
        except (LookupError, TypeError, ValueError) as error:
            raise ValueError(
                "P[state][action] must list (probability, next state, reward, terminated) for "
                f"every state and action, both numbered from 0; reading it gave {error!r}."
            ) from error
        if not (np.isfinite(next_state) & (next_state == next_state.round())).all():
            raise ValueError("Every next state must be a whole number.")
        outcomes = Outcomes(
            state.astype(int),
            action.astype(int),
            probability,
            next_state.astype(int),
            reward,
            terminated != 0,
        )
        return cls(len(P), n_actions, outcomes).with_convention(rewards)

    @classmethod
    def from_arrays(
        cls, transitions: ArrayLike, rewards: ArrayLike, terminal: ArrayLike = ()
    ) -> Self:
        """Read `transitions` P(s'|s,a) of shape (S, A, S).

        `rewards` of shape (S,) belong to states; of shape (S, A) or (S, A, S), to transitions.
        `terminal` lists the states that end an episode, or marks them in a Boolean array.
        An action whose probabilities are all 0 is unavailable. The actions of a terminal state that
        no transition enters become self-loops without a transition reward.
        """
        probabilities, reward_table = np.array(transitions, float), np.array(rewards, float)
        if probabilities.ndim != 3 or probabilities.shape[0] != probabilities.shape[2]:
            raise ValueError(
                f"Transitions must have the shape (S, A, S); got {probabilities.shape}."
            )
        if reward_table.ndim == 0 or reward_table.shape != probabilities.shape[: reward_table.ndim]:
            raise ValueError(
                f"Rewards must have the shape (S,), (S, A) or (S, A, S), not {reward_table.shape}."
            )
        n_states, n_actions, _ = probabilities.shape
        is_terminal = build_state_mask(n_states, terminal)
        # Only an outcome that enters a state can mark it as terminal.
        for unreachable in np.flatnonzero(is_terminal & ~probabilities.any(axis=(0, 1))):
            is_available = probabilities[unreachable].any(axis=1)
            probabilities[unreachable] = 0
            probabilities[unreachable, is_available, unreachable] = 1
            if reward_table.ndim > 1:
                reward_table[unreachable] = 0
        # A dense model has millions of outcomes, so their indices take half the default size.
        indices = tuple(axis.astype(np.int32) for axis in np.nonzero(probabilities))
        state, action, next_state = indices
        reward = (
            reward_table[next_state]
            if reward_table.ndim == 1
            else reward_table[indices[: reward_table.ndim]]
        )
        outcomes = Outcomes(
            state, action, probabilities[indices], next_state, reward, is_terminal[next_state]
        )
        return cls(n_states, n_actions, outcomes, reward_table if reward_table.ndim == 1 else None)

    def with_convention(self, rewards: Convention) -> Self:
        """The same outcomes, with `rewards` on transitions or on states.

        A state's reward is the largest one listed for entering it, and 0 if nothing enters it.
        """
        if rewards == "transition":
            return (
                self
                if self.state_rewards is None
                else replace(self, state_rewards=None, validate=False)
            )
        if rewards != "state":
            raise ValueError(f'Rewards belong to a "transition" or a "state", not to {rewards!r}.')
        largest = np.full(self.n_states, -np.inf)
        np.maximum.at(largest, self.outcomes.next_state, self.outcomes.reward)
        return replace(
            self, state_rewards=np.where(np.isneginf(largest), 0.0, largest), validate=False
        )

    def restrict_actions(self, allowed: Bools) -> Self:
        """Return the MDP with only the actions in `allowed`, which has shape (S, A) or (S, 1)."""
        allowed = np.broadcast_to(allowed, (self.n_states, self.n_actions))
        rows = allowed[self.outcomes.state, self.outcomes.action]
        outcomes = Outcomes._make(column[rows] for column in self.outcomes)
        return replace(self, outcomes=outcomes, validate=False)

    def replace_outcomes(self, **columns: Any) -> Self:
        """Return the MDP with these `columns` of its outcomes, without validation.

        It shares the derived arrays that do not depend on `columns`.
        """
        mdp = replace(self, outcomes=self.outcomes._replace(**columns), validate=False)
        for name, unread_columns in _UNREAD_COLUMNS.items():
            if columns.keys() <= unread_columns:
                vars(mdp)[name] = getattr(self, name)
        return mdp

    def to_table(self) -> Table:
        """The outcomes of the available actions as gymnasium lists them, in plain numbers."""
        table: Table = {
            state: {action: [] for action in np.flatnonzero(row).tolist()}
            for state, row in enumerate(self.available)
        }
        for state, action, *outcome in zip(
            *(column.tolist() for column in self.outcomes), strict=True
        ):
            table[state][action].append(tuple(outcome))
        return table

    @cached_property
    def available(self) -> Bools:
        """(S, A): whether the action can be taken in the state."""
        available = np.zeros((self.n_states, self.n_actions), bool)
        available[self.outcomes.state, self.outcomes.action] = True
        return available

    @cached_property
    def selectable(self) -> Bools:
        """(S, A): what a policy may hold: an available action, or any in a state without one."""
        return np.asarray(self.available | ~self.available.any(axis=1, keepdims=True))

    @cached_property
    def has_action_sets(self) -> bool:
        """Whether some state has some of the actions but not all."""
        return not self.selectable.all()

    def mask_unavailable(self, q: Floats, fill_value: float = -np.inf) -> Floats:
        """Return `q` (..., S, A) with `fill_value` for each action that is not `selectable`."""
        return np.where(self.selectable, q, fill_value) if self.has_action_sets else q

    @cached_property
    def terminal(self) -> Bools:
        """(S,): whether the state has no action, or a possible terminated outcome enters it."""
        outcomes = self.outcomes
        terminal = np.asarray(~self.available.any(axis=1))
        terminal[outcomes.next_state[outcomes.terminated & (outcomes.probability > 0)]] = True
        return terminal

    @cached_property
    def rewards(self) -> Floats:
        """(S, A): the expected immediate reward."""
        if self.state_rewards is None:
            return self.expectation(self.outcomes.reward)
        return np.tile(self.state_rewards, (self.n_actions, 1)).T

    @cached_property
    def transitions(self) -> "Matrix | Banded":
        """(A * S, S): in row a * S + s, the probability of continuing in each next state.

        The rows of one action are contiguous, because NumPy takes a maximum over a few long rows
        many times faster than over many short ones.
        """
        shape = (self.n_actions * self.n_states, self.n_states)
        return optimize_storage(
            build_matrix(
                self.continuation(), self._compute_row_indices(), self.outcomes.next_state, shape
            )
        )

    @cached_property
    def blocks(self) -> list[tuple[Ints | slice, Floats]]:
        """Rewards and transitions split by state, for in-place sweeps."""
        return split_by_state(self.transitions, self.mask_unavailable(self.rewards))

    def continuation(self) -> Floats:
        """Each outcome's probability, or 0 where the next state's value doesn't count."""
        ends = (
            self.outcomes.terminated
            if self.state_rewards is None
            else self.terminal[self.outcomes.state]
        )
        return np.where(ends, 0.0, self.outcomes.probability)

    def dense(self, continuing: bool = True) -> Floats:
        """(S, A, S): a new array of all probabilities, or only of the `continuing` outcomes."""
        entries = self.continuation() if continuing else self.outcomes.probability
        rows = self.outcomes.state * self.n_actions + self.outcomes.action
        flat = build_dense_matrix(
            entries, rows, self.outcomes.next_state, (self.n_states * self.n_actions, self.n_states)
        )
        return flat.reshape(self.n_states, self.n_actions, self.n_states)

    def expectation(self, amounts: Floats | Bools | float) -> Floats:
        """(S, A): the expectation of an amount that is given for each outcome."""
        sums = np.bincount(
            self._compute_row_indices(),
            self.outcomes.probability * amounts,
            self.n_actions * self.n_states,
        )
        return sums.astype(np.float64, copy=False).reshape(self.n_actions, self.n_states).T

    def successor_values(self, values: Floats | Bools) -> Floats:
        """(S, A): a new array of the sum of P(s'|s,a) V(s') over the continuing outcomes."""
        sums = np.asarray(self.transitions @ values)
        return sums.reshape(self.n_actions, self.n_states).T

    def chain(self, weights: Floats) -> Matrix:
        """(S, S): the continuation probabilities, with actions weighted by `weights` (S, A)."""
        outcomes = self.outcomes
        entries = self.continuation() * weights[outcomes.state, outcomes.action]
        used = np.flatnonzero(entries)
        return build_matrix(
            entries[used],
            outcomes.state[used],
            outcomes.next_state[used],
            (self.n_states, self.n_states),
        )

    def _compute_row_indices(self) -> Ints:
        return self.outcomes.action * self.n_states + self.outcomes.state

    def _check_shapes(self) -> None:
        outcomes = self.outcomes
        if self.n_states < 1 or self.n_actions < 1:
            raise ValueError(
                "An MDP needs at least one state and one action; "
                f"got n_states={self.n_states}, n_actions={self.n_actions}."
            )
        if any(
            not isinstance(column, np.ndarray) or column.shape != (len(outcomes.state),)
            for column in outcomes
        ):
            raise ValueError("The outcomes must be one-dimensional arrays of equal length.")
        if outcomes.terminated.dtype != bool:
            raise ValueError("The outcomes' `terminated` must be a Boolean array.")
        if self.state_rewards is not None and np.shape(self.state_rewards) != (self.n_states,):
            raise ValueError(
                f"There must be one state reward for each of the {self.n_states} states."
            )
        check_indices("state", outcomes.state, self.n_states)
        check_indices("action", outcomes.action, self.n_actions)
        check_indices("next state", outcomes.next_state, self.n_states)

    def _check_numbers(self) -> None:
        if not np.isfinite(
            self.outcomes.reward if self.state_rewards is None else self.state_rewards
        ).all():
            raise ValueError("Every reward must be a finite number.")
        if not (self.outcomes.probability >= 0).all():
            raise ValueError("Every probability must be a number from 0 to 1.")
        if not self.available.any():
            raise ValueError("The MDP has no outcomes: all probabilities sum to 0, not 1.")
        totals = self.expectation(1.0)
        is_invalid = self.available & (np.abs(totals - 1) > PROBABILITY_TOLERANCE)
        if is_invalid.any():
            state, action = np.argwhere(is_invalid)[0]
            raise ValueError(
                f"The probabilities of state {state}, action {action} sum to "
                f"{totals[state, action]:.12g}, not 1."
            )


def check_indices(name: str, indices: Ints, count: int) -> None:
    """Raise ValueError unless `indices` are in [0, count). NumPy would wrap negative ones."""
    if indices.size and (
        indices.dtype.kind not in "iu" or indices.min() < 0 or indices.max() >= count
    ):
        raise ValueError(
            f"Every {name} must be an integer from 0 to {count - 1}; got {np.unique(indices)}."
        )


def build_state_mask(n_states: int, states: ArrayLike) -> Bools:
    """Return the (S,) mask of `states`, which are indices or already a mask."""
    given = np.asarray(states)
    if given.dtype == bool and given.shape == (n_states,):
        return given
    check_indices("state", given, n_states)
    mask = np.zeros(n_states, bool)
    mask[given.astype(int)] = True
    return mask
