"""A harness that runs a solution once, and reports its MDPs, variables and first calls.

It runs in the sandbox. `observation.py` sends the request and reads the reply, which has one line
of JSON per statement, so that nothing recorded is lost if the kernel stops.
"""

import __future__

import io
import json
import sys
import time
import warnings
from collections.abc import Callable, Iterable
from contextlib import redirect_stderr, redirect_stdout, suppress
from numbers import Integral, Real
from types import FrameType, FunctionType
from typing import Any

import gymnasium
import numpy as np

from grader.adapters import model as views
from grader.adapters.layout import DEFAULT_AXES, OUTCOME_FIELDS, Layout
from grader.sandbox.harness import shims
from grader.sandbox.harness.import_hooks import NullObject, stub_modules
from grader.sandbox.harness.protocol import PLOTTING_PACKAGES

_FILE_NAME = "<solution>"
_STATEMENT_CPU_SECONDS = 1.0  # a longer statement is an experiment, whose first calls suffice
_MAX_MODELS = 3


class _StatementSkipped(BaseException):
    """Aborts a statement that runs episodes or exceeds its CPU time."""


def serve(payload: bytes, send: Callable[[bytes], None]) -> None:
    """Run the statements of the request `payload`, and pass each line of the reply to `send`."""
    request, output = json.loads(payload), io.StringIO()
    shims.install_for_whole_notebook(request["course_modules"], request["working_directory"])
    stub_modules(PLOTTING_PACKAGES, {})
    sys.argv = [_FILE_NAME]
    tracer = _Tracer(request["functions"], request["view_roles"])
    with redirect_stdout(output), redirect_stderr(output), warnings.catch_warnings(action="ignore"):
        for code, bound_names in request["statements"]:
            tracer.run_statement(code, bound_names)
            send(json.dumps(tracer.pop_update()).encode())


class _Tracer:
    """Records the first call of each of `functions`, and which of `view_roles` each value has."""

    def __init__(self, functions: list[str], view_roles: list[str]) -> None:
        self._untraced, self._view_roles = set(functions), view_roles
        self._names: dict[str, Any] = {"__name__": "__main__", "get_ipython": NullObject()}
        self._models: list[views.MdpModel] = []
        self._layout: dict[str, tuple[str, ...]] = {}
        self._update: dict[str, Any] = {}
        self._deadline = 0.0
        self.pop_update()
        make = gymnasium.make

        def make_environment(*args: Any, **options: Any) -> Any:
            environment: Any = make(*args, **options)
            self._register_models([environment])
            vars(environment)["step"] = self._skip_statement
            return environment

        vars(gymnasium)["make"] = make_environment

    def pop_update(self) -> dict[str, Any]:
        """Return what was recorded since the last call."""
        update, self._update = self._update, {"models": [], "variables": {}, "calls": {}}
        return update | {"layout": self._layout}

    def run_statement(self, code: str, bound_names: list[str]) -> None:
        """Run `code`, and describe `bound_names`: the variables that it may bind or mutate."""
        self._deadline = time.process_time() + _STATEMENT_CPU_SECONDS
        sys.settrace(self._trace_call)
        with suppress(BaseException):
            flags = __future__.annotations.compiler_flag
            exec(compile(code, _FILE_NAME, "exec", flags), self._names)
        sys.settrace(None)
        variables = {name: self._names[name] for name in bound_names if name in self._names}
        self._update["variables"] = self._describe_values(variables)

    def _skip_statement(self, *args: Any) -> None:
        raise _StatementSkipped

    def _trace_call(self, frame: FrameType, event: str, argument: Any) -> None:
        code = frame.f_code
        if code.co_filename != _FILE_NAME:
            return
        if code.co_qualname in self._untraced:
            self._untraced.remove(code.co_qualname)
            self._update["calls"][code.co_name] = self._describe_values(dict(frame.f_locals))
        elif time.process_time() > self._deadline:
            self._skip_statement()

    def _describe_values(self, values: dict[str, Any]) -> dict[str, Any]:
        self._register_models(list(values.values()))
        return {
            name: {**_describe_type(value), "roles": self._match_views(value)}
            for name, value in values.items()
        }

    def _register_models(self, values: list[Any]) -> None:
        """Record the MDPs among `values`: environments, tables, and pairs of arrays."""
        for value in values:
            with suppress(Exception):  # most values are not MDPs
                table = _read_table(value) or self._build_array_table(value, values)
                is_new = table and all(model.table != table for model in self._models)
                if is_new and len(self._models) < _MAX_MODELS:
                    if not isinstance(value, np.ndarray) and not _has_flags(value):
                        self._layout["outcome"] = OUTCOME_FIELDS[:3]
                    self._models.append(_build_model(table, self._layout))
                    self._update["models"].append(_describe_model(table, value))

    def _build_array_table(self, transitions: Any, values: Iterable[Any]) -> views.Table:
        """Return the table of new `transitions`, with the rewards among `values`.

        The first two axes are state and action, in either order. An order that differs from the
        default is recorded in the layout.
        """
        if not (_is_distribution(transitions) and transitions.ndim == 3):
            return {}
        if self._match_views(transitions) or transitions.shape[2] not in transitions.shape[:2]:
            return {}
        rewards = next(
            np.broadcast_to(np.atleast_3d(value), transitions.shape)
            for value in values
            if isinstance(value, np.ndarray)
            and value.shape in (transitions.shape, transitions.shape[:2])
            and not _is_distribution(value)
        )
        if len(transitions) != transitions.shape[2]:
            transitions, rewards = transitions.swapaxes(0, 1), rewards.swapaxes(0, 1)
            for role in ("transitions", "transition_rewards", "action_rewards"):
                self._layout[role] = ("action", "state", *DEFAULT_AXES[role][2:])
        return {
            state: {
                action: [
                    (float(row[index]), index, float(rewards[state, action, index]), False)
                    for index in np.flatnonzero(row).tolist()
                ]
                for action, row in enumerate(rows)
            }
            for state, rows in enumerate(transitions)
        }

    def _match_views(self, value: Any) -> list[str]:
        """Return the roles of the views of a recorded MDP that equal `value`."""
        with suppress(Exception):
            if _read_table(value):
                owner_role = "env" if _has_flags(value) else "model"
                return [owner_role if hasattr(value, "P") else "table"]
        return [
            role
            for role in self._view_roles
            if any(_equals_view(value, model, role) for model in self._models)
        ]


def _is_distribution(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.min() >= 0 and np.allclose(value.sum(-1), 1)


def _read_table(value: Any) -> views.Table:
    """Return the table that `value` is or holds as `P`. Other values give {} or raise."""
    table = getattr(value, "P", value)
    if not isinstance(table, dict | list):
        return {}
    return {
        state: {
            action: [
                (float(probability), int(next_state), float(reward), any(terminated))
                for probability, next_state, reward, *terminated in table[state][action]
            ]
            for action in range(len(table[state]))
        }
        for state in range(len(table))
        if table[state][0][0]
    }


def _has_flags(value: Any) -> bool:
    """Return whether the outcomes of the table that `value` is or holds include `terminated`."""
    return len(getattr(value, "P", value)[0][0][0]) == len(OUTCOME_FIELDS)


def _build_model(table: views.Table, layout: dict[str, tuple[str, ...]]) -> views.MdpModel:
    axes = tuple((role, order) for role, order in layout.items() if role in DEFAULT_AXES)
    terminal = np.flatnonzero(views.build_terminal_mask(table)).tolist()
    return views.MdpModel(
        table,
        views.build_state_rewards(table).tolist(),
        terminal,
        (),
        (),
        0,
        1,
        layout=Layout(axes),
    )


def _describe_model(table: views.Table, owner: Any) -> dict[str, Any]:
    """Return the rows of `table`, and the gymnasium arguments that may reproduce `owner`."""
    constructors: list[tuple[str, dict[str, Any]]] = []
    if spec := getattr(owner, "spec", None):
        defaults = gymnasium.spec(spec.id).kwargs
        options = {
            key: value
            for key, value in spec.kwargs.items()
            if key != "render_mode" and value is not None and value != defaults.get(key)
        }
        constructors.append((spec.id, json.loads(json.dumps(options, default=str))))
    with suppress(Exception):  # a course's copy of FrozenLake has its map as `desc`
        tiles = [b"".join(row).decode() for row in getattr(owner, "unwrapped", owner).desc]
        for layout in ({}, {"map_name": "8x8"}, {"desc": tiles}):
            constructors += [("FrozenLake-v1", layout | s) for s in ({}, {"is_slippery": False})]
    outcomes = [
        (state, action, *outcome)
        for state, row in table.items()
        for action, outcomes in row.items()
        for outcome in outcomes
    ]
    return {"outcomes": outcomes, "constructors": constructors}


def _equals_view(value: Any, model: views.MdpModel, role: str) -> bool:
    try:
        view = model.build_view(role)
        if callable(view):
            samples = {"state": 1, "action": 1, "v_array": np.arange(model.n_states) ** 1.5}
            names = views.get_input_roles(view)
            if views.get_input_roles(value)[len(names) :]:
                return False
            value, view = (function(*map(samples.get, names)) for function in (value, view))
        is_same_type = isinstance(value, Integral) == isinstance(view, Integral)
        return is_same_type and np.shape(value) == np.shape(view) and np.allclose(value, view)
    except Exception:
        return False


def _describe_type(value: Any) -> dict[str, Any]:
    """Return the kind of `value`, and the value itself if it is a scalar."""
    if isinstance(value, NullObject):
        return {"kind": "stub"}
    if value is None:
        return {"kind": "none"}
    if isinstance(value, FunctionType) and value.__code__.co_filename == _FILE_NAME:
        return {"kind": "function"}
    if isinstance(value, bool | np.bool_):
        return {"kind": "bool", "value": bool(value)}
    if isinstance(value, Integral):
        return {"kind": "int", "value": int(value)}
    if isinstance(value, Real):
        return {"kind": "float", "value": float(value)}
    with suppress(Exception):
        array = np.array(list(value.values()) if isinstance(value, dict) else value, dtype=float)
        return {"kind": {1: "vector", 2: "matrix"}[array.ndim]}
    return {"kind": "other"}
