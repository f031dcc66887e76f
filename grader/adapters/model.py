"""An MDP and its views: the forms in which a handout provides it or a function takes it.

This module must not import gymnasium, which is slow to load.

Students read the view builders: `source.py` copies them into starters and snippets, without
annotations and comments. A builder may therefore use only NumPy and other functions of this module.
Each of its parameters is named after the role of the view that it receives.
"""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType, SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from grader.adapters.layout import Layout

# table[state][action] lists (probability, next_state, reward, terminated). table[state] holds
# only the available actions, and each state's are in ascending order.
Table = dict[int, dict[int, list[tuple[float, int, float, bool]]]]
Array = NDArray[np.float64]


def count_states(table: Table) -> int:
    """Return the number of states in `table`."""
    return len(table)


def count_actions(table: Table) -> int:
    """Return the number of actions in `table`, over all states."""
    return 1 + max(max(row, default=0) for row in table.values())


def list_states(table: Table) -> list[int]:
    """Return the states of `table`."""
    return list(table)


def list_actions(table: Table) -> list[int]:
    """Return the actions of `table`."""
    return list(range(count_actions(table)))


def build_transitions(table: Table) -> Array:
    """Return the probabilities in `table`, by state, action and next state."""
    transitions = np.zeros((len(table), count_actions(table), len(table)))
    for state in table:
        for action, outcomes in table[state].items():
            for probability, next_state, _, _ in outcomes:
                transitions[state, action, next_state] += probability
    return transitions


def build_weighted_rewards(table: Table) -> Array:
    """Return probability times reward in `table`, by state, action and next state."""
    rewards = np.zeros((len(table), count_actions(table), len(table)))
    for state in table:
        for action, outcomes in table[state].items():
            for probability, next_state, reward, _ in outcomes:
                rewards[state, action, next_state] += probability * reward
    return rewards


def build_action_rewards(table: Table) -> Any:
    """Return the expected rewards in `table`, by state and action."""
    return build_weighted_rewards(table).sum(axis=2)


def build_transition_rewards(table: Table, transitions: Array) -> Array:
    """Return the rewards in `table` by state, action and next state; 0 where `transitions` is 0."""
    rewards = build_weighted_rewards(table)
    return np.divide(rewards, transitions, out=rewards, where=transitions > 0)


def build_state_rewards(table: Table) -> Array:
    """Return the reward for entering each state of `table`."""
    rewards = np.full(len(table), -np.inf)
    for state in table:
        for outcomes in table[state].values():
            for _, next_state, reward, _ in outcomes:
                rewards[next_state] = max(rewards[next_state], reward)
    return np.where(rewards > -np.inf, rewards, 0.0)


def build_terminal_mask(table: Table) -> NDArray[np.bool_]:
    """Return whether entering each state of `table` ends the episode."""
    is_terminal = np.array([not table[state] for state in table])
    for state in table:
        for outcomes in table[state].values():
            for probability, next_state, _, terminated in outcomes:
                is_terminal[next_state] |= terminated and probability > 0
    return is_terminal


def build_action_mask(table: Table) -> NDArray[np.bool_]:
    """Return whether each action is available in `table`, by state and action."""
    is_available = np.zeros((len(table), count_actions(table)), dtype=bool)
    for state in table:
        is_available[state, list(table[state])] = True
    return is_available


def build_reachable_states(transitions: Array) -> Callable[..., Any]:
    """Return the handout's `reachable_states` function for `transitions`."""

    def find_reachable_states(state: int, action: int) -> Any:
        """Return the states that may follow `action` in `state`."""
        return np.flatnonzero(transitions[state, action])

    return find_reachable_states


# Policy iteration compares the results of the next two functions, and can cycle if they differ in
# the last bit. Both sum each row in the same order, which a matrix product does not.
def build_expected_value(transitions: Array) -> Callable[..., Any]:
    """Return the handout's `expected_value` function for `transitions`."""

    def compute_expected_value(state: int, action: int, v_array: ArrayLike) -> Any:
        """Return the expectation of `v_array` over the states that follow `action` in `state`."""
        return np.add.reduce(transitions[state, action] * np.asarray(v_array), -1)

    return compute_expected_value


def build_expected_values(transitions: Array) -> Callable[..., Any]:
    """Return the handout's `expected_values` function for `transitions`."""

    def compute_expected_values(state: int, v_array: ArrayLike) -> Any:
        """Return, for each action, the expectation of `v_array` over the states after `state`."""
        return np.add.reduce(transitions[state] * np.asarray(v_array), -1)

    return compute_expected_values


VIEW_BUILDERS: Mapping[str, Callable[..., Any]] = MappingProxyType(
    {
        "n_states": count_states,
        "n_actions": count_actions,
        "states": list_states,
        "actions": list_actions,
        "transitions": build_transitions,
        "state_rewards": build_state_rewards,
        "action_rewards": build_action_rewards,
        "transition_rewards": build_transition_rewards,
        "terminal": build_terminal_mask,
        "available_actions": build_action_mask,
        "reachable_states": build_reachable_states,
        "expected_value": build_expected_value,
        "expected_values": build_expected_values,
    }
)


def get_input_roles(builder: Callable[..., Any]) -> tuple[str, ...]:
    """Return the roles of the views that `builder`, a value of `VIEW_BUILDERS`, takes."""
    return builder.__code__.co_varnames[: builder.__code__.co_argcount]


@dataclass
class MdpModel:
    """The data of one MDP, as it is sent to the sandbox."""

    table: Table
    state_rewards: list[float]
    terminal: list[int]
    action_names: tuple[str, ...]
    tiles: tuple[str, ...]
    start: int
    step_limit: int | None
    gymnasium_id: str | None = None  # of the environment that holds the table
    gymnasium_options: str = "{}"  # JSON
    layout: Layout = Layout()  # noqa: RUF009 (immutable). Only `build_view` applies it.

    @property
    def n_states(self) -> int:
        """The number of states."""
        return count_states(self.table)

    @property
    def n_actions(self) -> int:
        """The number of actions, over all states."""
        return len(self.action_names)

    @cached_property
    def reward_range(self) -> tuple[float, float]:
        """The minimum and the maximum reward of any outcome."""
        rows = self.table.values()
        rewards = [outcome[2] for row in rows for outcomes in row.values() for outcome in outcomes]
        return float(min(rewards)), float(max(rewards))

    def copy_table(self) -> Table:
        """Return a copy of `table` that student code may modify."""
        return {
            state: {action: list(outcomes) for action, outcomes in row.items()}
            for state, row in self.table.items()
        }

    def build_view(self, role: str) -> Any:
        """Return the view for `role` in the course's layout. Student code may modify it."""
        if role == "model":
            desc = np.asarray(self.tiles, dtype="c") if self.tiles else None
            table = self.build_view("table")
            return SimpleNamespace(P=table, nS=self.n_states, nA=self.n_actions, desc=desc)
        view = self.copy_table() if role == "table" else copy.copy(self.get_cached_view(role))
        return self.layout.export_value(role, view)

    def get_cached_view(self, role: str) -> Any:
        """Return the view for `role`. All callers share it, so they must not modify it."""
        if role not in self._views:
            if role not in VIEW_BUILDERS:
                roles = ", ".join(sorted({*self._views, *VIEW_BUILDERS}))
                raise ValueError(f"role must be one of {roles}; got {role!r}.")
            builder = VIEW_BUILDERS[role]
            self._views[role] = builder(*map(self.get_cached_view, get_input_roles(builder)))
        return self._views[role]

    @cached_property
    def _views(self) -> dict[str, Any]:
        # A field takes precedence over its builder, which is for notebooks that have only a table.
        return {
            "table": self.table,
            "n_actions": self.n_actions,
            "action_names": dict(enumerate(self.action_names)),
            "state_rewards": np.array(self.state_rewards),
            "terminal": np.bincount(self.terminal, minlength=self.n_states) > 0,
        }
