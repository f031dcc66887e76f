"""Presents an MDP with the course's methods and labels, and values as a `util.Counter`."""

import importlib
from collections.abc import Hashable
from typing import Any

from grader.adapters.course import Adapter
from grader.adapters.model import MdpModel


class Gridworld:
    """The course's interface to the labelled `table`, whose keys are `states`."""

    def __init__(self, table: dict[Any, Any], states: list[Any], start: Any) -> None:
        self._table, self._states, self._start = table, states, start

    def getStates(self) -> list[Any]:
        return list(self._states)

    def getStartState(self) -> Any:
        return self._start

    def isTerminal(self, state: Any) -> bool:
        return not self._table[state]

    def getPossibleActions(self, state: Any) -> tuple[Any, ...]:
        return tuple(self._table[state])

    def getTransitionStatesAndProbs(self, state: Any, action: Any) -> list[tuple[Any, float]]:
        probabilities: dict[Any, float] = {}  # the course lists each next state once
        for probability, next_state, _, _ in self._table[state][action]:
            probabilities[next_state] = probabilities.get(next_state, 0) + probability
        return list(probabilities.items())

    def getReward(self, state: Any, action: Any, nextState: Any) -> Any:
        """Return the transition's reward. As in the course, an impossible one is no error."""
        row = self._table[state]
        if matches := [(p, r) for p, s2, r, _ in row.get(action, ()) if s2 == nextState and p]:
            return sum(p * r for p, r in matches) / sum(p for p, _ in matches)
        return next((outcomes[0][2] for outcomes in row.values()), 0.0)


class GridworldAdapter(Adapter):
    """Defines the labels, and the roles "view:mdp" and "view:ordered_mdp"."""

    def label_state(self, model: MdpModel, state: int) -> Hashable:
        """Return the course's sentinel for the first terminal `state`, and otherwise a pair."""
        return "TERMINAL_STATE" if state in model.terminal[:1] else (state, 0)

    def label_action(self, model: MdpModel, action: int) -> Hashable:
        """Return the name of `action`. Answers may assume that "exit" is a state's only action."""
        name = model.action_names[action]
        is_exit = all(
            len(row) == 1 and all(terminated for *_, terminated in row[action])
            for row in model.table.values()
            if action in row
        )
        return "jump" if name == "exit" and not is_exit else name

    def build_ordered_mdp_view(self, model: MdpModel) -> Gridworld:
        """Return `model` with its states in index order, which asynchronous updates follow."""
        table = self.build_labelled_table(model)
        return Gridworld(table, list(table), self.label_state(model, model.start))

    def build_mdp_view(self, model: MdpModel) -> Gridworld:
        """Return `model` with its terminal states first, as in the course."""
        table = self.build_labelled_table(model)
        states = sorted(table, key=lambda state: bool(table[state]))
        return Gridworld(table, states, self.label_state(model, model.start))

    def present_value(self, role: str, value: Any) -> Any:
        """Return `value` with labels, and as a `util.Counter` if `role` is "values"."""
        value = super().present_value(role, value)
        return importlib.import_module("util").Counter(value) if role == "values" else value

    def read_value(self, role: str, value: Any) -> Any:
        """Return `value` without labels. A state that a table of values lacks has the value 0."""
        if role == "values" and isinstance(value, dict):
            value = dict.fromkeys(self.build_labelled_table(self.model), 0) | value
        return super().read_value(role, value)
