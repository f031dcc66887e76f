"""Presents an MDP with the getters of the course's class, and with labelled states and actions."""

from collections.abc import Hashable
from contextlib import suppress
from typing import Any

from grader.adapters.course import Adapter, MalformedResultError
from grader.adapters.model import MdpModel


class MDP:
    """The course's interface to the labelled `table`, with one reward for each next state."""

    def __init__(self, table: dict[Any, dict[Any, list[Any]]], initial_state: Hashable) -> None:
        # The private attributes have the course's names, because the handout reads them too.
        self._initial_state = initial_state
        self._transition_probs: dict[Any, Any] = {state: {} for state in table}
        self._rewards: dict[Any, Any] = {state: {} for state in table}
        self.n_states = len(table)
        for state, row in table.items():
            for action, outcomes in row.items():
                merged = merge_outcomes(outcomes)
                self._transition_probs[state][action], self._rewards[state][action] = merged

    def get_all_states(self) -> tuple[Any, ...]:
        """Return the states."""
        return tuple(self._transition_probs)

    def get_possible_actions(self, state: Hashable) -> tuple[Any, ...]:
        """Return the actions of `state`. An unknown state has none."""
        return tuple(self._transition_probs.get(state, ()))

    def is_terminal(self, state: Hashable) -> bool:
        """Return whether `state` has no actions."""
        return not self._transition_probs.get(state)

    def get_next_states(self, state: Hashable, action: Hashable) -> Any:
        """Return the probability of each state that can follow `action` in `state`."""
        self._validate_action(state, action)
        return self._transition_probs[state][action]

    def get_transition_prob(self, state: Hashable, action: Hashable, next_state: Hashable) -> Any:
        """Return the probability of `next_state` after `action` in `state`."""
        return self.get_next_states(state, action).get(next_state, 0.0)

    def get_reward(self, state: Hashable, action: Hashable, next_state: Hashable) -> Any:
        """Return the reward for reaching `next_state` after `action` in `state`."""
        self._validate_action(state, action)
        return self._rewards[state][action].get(next_state, 0.0)

    def reset(self) -> Hashable:
        """Return the initial state."""
        return self._initial_state

    def render(self) -> None:
        """Do nothing, because output isn't graded."""

    def _validate_action(self, state: Hashable, action: Hashable) -> None:
        if action not in self._transition_probs.get(state, ()):
            # Student code may catch this type, which the course's class raises.
            raise AssertionError(f"action {action!r} is not available in state {state!r}")


def merge_outcomes(outcomes: list[Any]) -> tuple[dict[Any, float], dict[Any, float]]:
    """Return the total probability and the mean reward of each next state in `outcomes`."""
    probabilities: dict[Any, float] = {}
    weighted_rewards: dict[Any, float] = {}
    for probability, state, reward, _ in outcomes:
        if probability:
            probabilities[state] = probabilities.get(state, 0.0) + probability
            weighted_rewards[state] = weighted_rewards.get(state, 0.0) + probability * reward
    return probabilities, {s: total / probabilities[s] for s, total in weighted_rewards.items()}


class PracticalRlAdapter(Adapter):
    """Defines the labels and the role "view:mdp"."""

    def label_state(self, model: MdpModel, state: int) -> Hashable:
        """Return `(row, column)` if `model` has a map, and otherwise a name such as "s0"."""
        return divmod(state, len(model.tiles[0])) if model.tiles else f"s{state}"

    def label_action(self, model: MdpModel, action: int) -> Hashable:
        """Return the name of `action` in `model`."""
        return model.action_names[action]

    def build_mdp_view(self, model: MdpModel) -> MDP:
        """Return `model` with the course's interface."""
        return MDP(self.build_labelled_table(model), self.label_state(model, model.start))

    def call_exercise(self, entry_point: Any, arguments: dict[str, Any]) -> Any:
        """Call `entry_point`, and reject a `get_new_state_value` that modifies `state_values`."""
        if self.signature.function != "get_new_state_value":
            return self._call_with_either_policy(entry_point, arguments)
        original_values = dict(arguments["state_values"])
        value = super().call_exercise(entry_point, arguments)
        if arguments["state_values"] != original_values:
            raise MalformedResultError("get_new_state_value must not modify `state_values`.")
        return value

    def _call_with_either_policy(self, entry_point: Any, arguments: dict[str, Any]) -> Any:
        """Call `entry_point`. After an error, retry without terminal states in `policy`.

        The handout doesn't say whether a policy maps a terminal state to None or omits it.
        """
        policy = dict(arguments.get("policy") or {})
        try:
            return super().call_exercise(entry_point, arguments)
        except (AssertionError, LookupError, TypeError, ValueError):
            if None in policy.values():
                policy = {state: action for state, action in policy.items() if action is not None}
                with suppress(Exception):
                    return super().call_exercise(entry_point, arguments | {"policy": policy})
            raise
