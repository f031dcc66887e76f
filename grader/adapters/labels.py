"""Converts tables between integer indices and a course's state and action labels."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from grader.adapters.layout import get_base_role
from grader.adapters.model import MdpModel

MAX_LABEL_LENGTH = 40
# What each role's value is indexed by, and whether its entries are actions.
_LAYOUT_BY_ROLE: Mapping[str, tuple[tuple[str, ...], bool]] = {
    "values": (("state",), False),
    "q_values": (("state", "action"), False),
    "policy": (("state",), True),
    "policy_matrix": (("state", "action"), False),
    "action_values": (("action",), False),
    "action_probabilities": (("action",), False),
    "action": ((), True),
    "values_by_step": (("step", "state"), False),
    "policy_by_step": (("step", "state"), True),
}


class MalformedResultError(Exception):
    """The student's result does not have the course's form. The student sees the message."""


class Labels:
    """The labels of the `states` and `actions` of `model`. None stands for the indices."""

    def __init__(
        self,
        model: MdpModel,
        states: Sequence[Hashable] | None,
        actions: Sequence[Hashable] | None,
    ) -> None:
        self._model = model
        self.hides_terminal_actions = False  # even if the table of `model` has self-loops
        self._labels = {"state": states, "action": actions, "step": None}
        self._indices = {
            axis: {label: index for index, label in enumerate(labels)}
            for axis, labels in self._labels.items()
            if labels is not None
        }

    def get_label(self, axis: str, index: int) -> Any:
        """Return the label of `index` on `axis`, which is "state" or "action"."""
        labels = self._labels[axis]
        return index if labels is None else labels[index]

    def format_labels(self) -> dict[str, list[str]]:
        """Return the labels as short strings for reports, by axis. Unlabelled axes are omitted."""
        return {
            axis: [str(label)[:MAX_LABEL_LENGTH] for label in indices]
            for axis, indices in self._indices.items()
        }

    def list_actions(self, state: int) -> list[int]:
        """Return the indices of the actions that the course's model has in the index `state`."""
        is_hidden = self.hides_terminal_actions and state in self._model.terminal
        return [] if is_hidden else list(self._model.table[state])

    def apply_labels(self, role: str, value: Any) -> Any:
        """Return `value`, which has `role` and uses indices, with dicts keyed by label."""
        if value is None or not self._indices:
            return value
        if role == "state":
            return self.get_label("state", value)
        if (role := get_base_role(role)) not in _LAYOUT_BY_ROLE:
            return value
        return self._label_table(np.asarray(value).tolist(), *_LAYOUT_BY_ROLE[role], state=None)

    def remove_labels(self, role: str, value: Any) -> Any:
        """Return `value`, which has `role` and uses labels, with dicts keyed by index.

        Raises MalformedResultError if a labelled axis is not a dict.
        """
        if value is None or not self._indices:
            return value
        if role == "state":
            return self._find_index("state", value)
        if (role := get_base_role(role)) not in _LAYOUT_BY_ROLE:
            return value
        return self._index_table(value, *_LAYOUT_BY_ROLE[role])

    def _label_table(
        self, table: Any, axes: tuple[str, ...], holds_actions: bool, state: int | None
    ) -> Any:
        if not axes:
            if not holds_actions:
                return table
            has_actions = state is None or self.list_actions(state)
            return self.get_label("action", int(table)) if has_actions else None
        axis = axes[0]
        entries = {
            self.get_label(axis, index): self._label_table(
                entry, axes[1:], holds_actions, index if axis == "state" else state
            )
            for index, entry in enumerate(table)
            if axis != "action" or state is None or index in self.list_actions(state)
        }
        is_dict = axis in self._indices or (axis == "action" and "state" in self._indices)
        return entries if is_dict else list(entries.values())

    def _index_table(self, table: Any, axes: tuple[str, ...], holds_actions: bool) -> Any:
        if table is None:
            return None
        if not axes:
            return self._find_index("action", table) if holds_actions else table
        axis = axes[0]
        if not isinstance(table, Mapping):
            if axis in self._indices or not isinstance(table, list | tuple | np.ndarray):
                raise MalformedResultError(
                    f"The result must be a dict keyed by {axis}; got {type(table).__name__}."
                )
            return [self._index_table(entry, axes[1:], holds_actions) for entry in table]
        if axes == ("state", "action"):
            table = self._nest_pairs(table)
        entries = {self._find_index(axis, key): entry for key, entry in table.items()}
        # Reading a missing key adds it to a defaultdict, so unknown keys are not an error.
        known = {key: entry for key, entry in entries.items() if not isinstance(key, str)}
        if entries and not known:
            raise MalformedResultError(
                f"The result must be a dict keyed by {axis}; got the key {next(iter(entries))}."
            )
        return {key: self._index_table(row, axes[1:], holds_actions) for key, row in known.items()}

    def _nest_pairs(self, table: Mapping[Any, Any]) -> Mapping[Any, Any]:
        """Return `table` by state and then action, if its keys are (state, action) pairs."""
        states = self._indices.get("state", ())
        if not all(isinstance(key, tuple) and len(key) == 2 and key not in states for key in table):
            return table
        nested: dict[Any, dict[Any, Any]] = {}
        for (state, action), entry in table.items():
            nested.setdefault(state, {})[action] = entry
        return nested

    def _find_index(self, axis: str, label: Any) -> Any:
        """Return the index of `label` on `axis`, or a string, which is never a valid index."""
        if axis not in self._indices:
            return label
        try:
            return self._indices[axis][label]
        except (KeyError, TypeError):
            return repr(label)[:40]
