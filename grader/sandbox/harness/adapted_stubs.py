"""Dependency stubs that take and return the course's form, as functions or as methods."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from grader.adapters.course import UNGRADED_ROLES, Adapter
from grader.adapters.interface import INSTANCE, Signature
from grader.adapters.layout import get_base_role
from grader.sandbox.harness.dependency_stubs import StubFunction
from grader.sandbox.harness.protocol import DependencyStub

_ACTION_TABLES = ("q_values", "policy_matrix")
_CONVERTED_ROLES = ("state", "action", "values", "policy", *_ACTION_TABLES)


class AdaptedStub(StubFunction):
    """The callable for `stub`, whose inputs and results `adapter` converts."""

    def __init__(self, stub: DependencyStub, adapter: Adapter) -> None:
        self._declared, self._adapter = stub.signature, adapter
        # The base class computes with indices, and takes every input as a parameter.
        roles = {f"input_{index}": role for index, role in enumerate(stub.signature.roles.values())}
        is_converted = adapter.converts_values or bool(stub.signature.read_from)
        super().__init__(
            stub._replace(
                signature=stub.signature._replace(roles=roles, defaults={}),
                containers=() if is_converted else stub.containers,
                updates_in_place=stub.updates_in_place and not is_converted,
                returns_list=False,
            )
        )
        self._default_gamma = stub.gamma
        self._sequence_type = list if stub.returns_list else tuple
        self._own_parameters = self._declared.select_own_parameters()
        self._original: Any = None

        def call_method(instance: Any, /, *args: Any, **keywords: Any) -> Any:
            return self._call_stub(instance, args, keywords)

        self._method = call_method

    def patch_namespace(self, names: dict[str, Any]) -> None:
        """Replace the student's function, method or constructor in `names`."""
        owner = names.get(self._declared.global_name)
        if inspect.isclass(owner):
            name = self._declared.resolve_method(owner) or "__init__"
            if (original := getattr(owner, name, None)) is not self._method:
                self._original = original
                setattr(owner, name, self._method)
        elif not self._declared.method:
            if inspect.isfunction(owner):
                self._original = owner
                for scope in (names, owner.__globals__):
                    scope.update({name: self for name, value in scope.items() if value is owner})
            names[self._declared.function] = self

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        return self._call_stub(None, args, keywords)

    def _call_stub(self, instance: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        declared, adapter = self._declared, self._adapter
        objects = self._bind_arguments(instance, args, keywords)
        if self._lacks_actions(objects):
            return None if declared.returns == ("action",) else 0.0
        inputs = [
            self._read_input(role, self._find_argument(name, role, objects))
            for name, role in declared.roles.items()
        ]
        output = super().__call__(*inputs)
        parts = output if isinstance(output, tuple) else (output,)
        results = [
            part if role in UNGRADED_ROLES else adapter.present_value(role, part)
            for role, part in zip(declared.returns, parts, strict=False)
        ]
        results += parts[len(results) :]
        if not declared.read_from:
            return results[0] if len(results) == 1 else self._sequence_type(results)
        index = [objects[name] for name in declared.list_index_parameters()]
        for location, result in zip(declared.read_from, results, strict=False):
            _write_location(objects, location, index, result)
        return None

    def _lacks_actions(self, objects: Mapping[str, Any]) -> bool:
        """Return whether `objects` asks for an action or its value in a state without actions."""
        declared = self._declared
        index = [objects.get(name) for name in declared.list_index_parameters()]
        needs_action = declared.returns == ("action",) or index[1:] == [None]
        if not (index and needs_action) or declared.read_from:
            return False
        return self._adapter._lacks_actions(self._read_input("state", index[0]))

    def _bind_arguments(
        self, instance: Any, args: tuple[Any, ...], keywords: dict[str, Any]
    ) -> dict[str, Any]:
        """Return the call's arguments by their declared names."""
        declared = self._own_parameters
        if instance is not None:
            declared, args = declared.prepend_instance(), (instance, *args)
        signature, _ = declared.bind_roles(self._original)
        bound = signature.bind(*args, **keywords)
        bound.apply_defaults()
        matches = _match_bound_names(declared, self._original)
        return {declared_name: bound.arguments[name] for name, declared_name in matches.items()}

    def _find_argument(self, name: str, role: str, objects: Mapping[str, Any]) -> Any:
        """Return the input `name`: a parameter, an attribute, or else the current case's."""
        if name in objects:
            return objects[name]
        owner_name, _, attribute = name.rpartition(".")
        owner = objects.get(owner_name or INSTANCE)
        if hasattr(owner, attribute):
            return getattr(owner, attribute)
        if role == "gamma":
            return self._adapter.gamma or self._default_gamma
        value = self._adapter.case_arguments.get(role)
        return None if value is None else self._adapter.present_value(role, value)

    def _read_input(self, role: str, value: Any) -> Any:
        if value is None or get_base_role(role) not in _CONVERTED_ROLES:
            return value
        value, model = self._adapter.read_value(role, value), self._adapter.model
        if not isinstance(value, Mapping):
            return value
        is_matrix = get_base_role(role) in _ACTION_TABLES
        table = np.zeros((model.n_states, model.n_actions) if is_matrix else model.n_states)
        for state, entry in value.items():
            if isinstance(entry, Mapping):
                table[state, list(entry)] = list(entry.values())
            elif entry is not None and not isinstance(entry, str):  # a terminal state's placeholder
                table[state] = entry
        return table


def _match_bound_names(declared: Signature, original: Any) -> dict[str, str]:
    """Map the parameters of `declared.bind_roles(original)` to the declared ones."""
    matches = declared.match_parameters(original) if inspect.isfunction(original) else None
    return matches or {name: name for name in declared.roles}


def _write_location(
    objects: Mapping[str, Any], location: str, index: list[Any], value: Any
) -> None:
    """Store `value` in the argument or the attribute `location` of `objects`, under `index`."""
    owner_name, _, attribute = location.partition(".")
    target = objects[owner_name]
    if attribute and not index:
        setattr(target, attribute, value)
        return
    target = getattr(target, attribute) if attribute else target
    for key in index[:-1]:
        target = target[key]
    if index:
        target[index[-1]] = value
        return
    for key, entry in value.items() if isinstance(value, Mapping) else enumerate(value):
        target[key] = entry
