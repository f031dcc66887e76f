"""Replaces a student's incorrect function with a correct one that has the same signature."""

import inspect
from collections.abc import Iterator
from typing import Any

import numpy as np

from grader.adapters.serialization import CONTAINERS
from grader.sandbox.harness.protocol import UNAVAILABLE_REWARD, DependencyStub


class _UngradedResult(int):
    """A placeholder for an ungraded result, usable as a count, a flag or a history."""

    def __len__(self) -> int:
        return 1

    def __iter__(self) -> Iterator[int]:
        return iter([1])

    def __getitem__(self, index: int | slice) -> Any:
        return [1][index]


class StubFunction:
    """The callable for a `DependencyStub`. The harness sets `dynamics` before each call."""

    def __init__(self, stub: DependencyStub) -> None:
        self._stub = stub
        scope: dict[str, Any] = {"np": np}
        exec(stub.source, scope)
        self._compute = scope["compute_stub"]
        self._input_roles = list(inspect.signature(self._compute).parameters)[2:]
        self._signature, self._roles = stub.signature.bind_roles(None)
        self.dynamics: Any = None
        self.__name__ = stub.signature.function

    def patch_namespace(self, names: dict[str, Any]) -> None:
        """Replace the student's function and its aliases, in `names` and in its own module."""
        original = names.get(self.__name__)
        if original is not self and inspect.isfunction(original):
            self._signature, self._roles = self._stub.signature.bind_roles(original)
            for scope in (names, original.__globals__):
                scope.update({name: self for name, value in scope.items() if value is original})
        names[self.__name__] = self

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        bound = self._signature.bind(*args, **keywords)
        bound.apply_defaults()
        inputs: dict[str, Any] = {
            "gamma": self._stub.gamma,
            "state": slice(None),
            "threshold": None,
        }
        inputs["values"] = np.zeros(len(self.dynamics[1]))
        inputs |= {
            role.removesuffix("_matrix"): bound.arguments[name]
            for name, role in self._roles.items()
        }
        if inputs.get("initial_values") is not None:
            inputs["values"] = inputs["initial_values"]
        tables = self._compute(
            *self.dynamics, *(self._convert_input(role, inputs[role]) for role in self._input_roles)
        )
        returns, layout = self._stub.signature.returns, self._stub.layout
        results = [
            layout.export_value(name, self._select_result(name, tables, inputs)) for name in returns
        ]
        # Callers expect the types that the student's function returns, and its extra results.
        results += [_UngradedResult(1)] * (len(self._stub.containers) - len(results))
        for index, container in enumerate(self._stub.containers):
            if isinstance(results[index], np.ndarray) and results[index].ndim:
                results[index] = CONTAINERS[container](results[index])
        if self._stub.updates_in_place:
            self._overwrite_argument(results, inputs)
        if len(results) == 1:
            return results[0]
        return results if self._stub.returns_list else tuple(results)

    def _overwrite_argument(self, results: list[Any], inputs: dict[str, Any]) -> None:
        """Copy a result into the argument that it updates, and put that argument in `results`."""
        role = "old_policy" if "old_policy" in inputs else "values"
        for index, name in enumerate(self._stub.signature.returns):
            if name.removesuffix("_matrix") == role.removeprefix("old_"):
                for key in range(len(results[index])):
                    inputs[role][key] = results[index][key]
                results[index] = inputs[role]

    def _convert_input(self, role: str, value: Any) -> Any:
        if role not in ("values", "q_values", "policy", "old_policy"):
            return value
        n_states, n_actions = self.dynamics[1].shape
        if isinstance(value, dict):
            value = [value.get(state, 0) for state in range(n_states)]
        if isinstance(value, list) and any(isinstance(row, dict) for row in value):
            value = [[(row or {}).get(action, 0) for action in range(n_actions)] for row in value]
        table, is_policy = np.asarray(value, dtype=float), role.endswith("policy")
        if table.size > n_states or not is_policy:
            table = self._stub.layout.import_array("policy_matrix" if is_policy else role, table)
        table = table.reshape(n_states, -1)
        if is_policy and table.shape[1] == 1:
            table = np.eye(n_actions)[np.nan_to_num(table[:, 0]).astype(int)]
        if role == "values":
            return table[:, 0]
        is_selectable = self.dynamics[1] > UNAVAILABLE_REWARD
        if role == "q_values":
            return np.where(is_selectable, table, UNAVAILABLE_REWARD)
        # A state without actions has no transitions, and its value is its reward under any row.
        is_empty = ~(table.any(axis=1) | self.dynamics[0].any(axis=(1, 2)))
        return np.where(is_empty[:, None], np.arange(n_actions) == 0, table) * is_selectable

    def _select_result(self, name: str, tables: dict[str, Any], inputs: dict[str, Any]) -> Any:
        if name == "count":
            return 1
        if name in ("changed", "stable"):
            old_policy = self._convert_input("old_policy", inputs["old_policy"])[inputs["state"]]
            is_stable = np.array_equal(
                old_policy, self._select_result("policy_matrix", tables, inputs)
            )
            return is_stable == (name == "stable")
        if name in ("policy", "action", "policy_matrix", "action_probabilities"):
            actions = tables["q_values"].argmax(axis=-1)
            return (
                np.eye(self.dynamics[1].shape[1])[actions]
                if name not in ("policy", "action")
                else actions
            )
        if name == "value" and "action" in inputs:
            return tables["q_values"][inputs["action"]]
        if name in ("values", "value"):
            return tables["values"] if "values" in tables else tables["q_values"].max(axis=-1)
        return _UngradedResult(1) if name == "ignored" else tables["q_values"]
