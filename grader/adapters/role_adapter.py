"""The adapter for plain functions, whose variables and parameters an assignment gives roles."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from grader.adapters.environment import SuppliedEnv, build_environment, replace_table
from grader.adapters.interface import (
    CallInputs,
    CallResult,
    Signature,
    SubmissionAdapter,
)
from grader.adapters.model import MdpModel
from grader.adapters.serialization import CONTAINERS, serialize_result

_CONSTANT_BY_ROLE = {"false": False, "true": True, "none": None}


class RoleAdapter(SubmissionAdapter):
    """Supplies variables and arguments by role, in the form that the student's function accepts."""

    def __init__(
        self, signature: Signature, provided: Mapping[str, str], namespace: dict[str, Any]
    ) -> None:
        super().__init__(signature, provided, namespace)
        self._global_environments: dict[str, Any] = {}  # by variable name
        self._customized_environments: dict[int, Any] = {}  # by the id of the model
        self._model_arguments: dict[tuple[str, int], Any] = {}  # by role and the id of the model
        self._containers = list(CONTAINERS.values())  # the last one that succeeded comes first
        self._parameter_matches: dict[str, str] | None = None

    def build_globals(self, model: MdpModel) -> dict[str, Any]:
        """Return the view of `model` for each provided variable but the display functions."""
        variables = {
            name: _build_view(role, model)
            for name, role in self.provided.items()
            if role != "display"
        }
        self._global_environments = {
            name: variables[name] for name, role in self.provided.items() if role == "env"
        }
        return variables

    def restore_model(self, model: MdpModel) -> None:
        """Put `model` into each environment that a statement has bound to a provided name."""
        for name, previous in self._global_environments.items():
            environment = self.namespace.get(name)
            unwrapped = getattr(environment, "unwrapped", environment)
            if environment is previous or isinstance(unwrapped, SuppliedEnv):
                pass
            elif "P" in getattr(unwrapped, "__dict__", ()):
                replace_table(unwrapped, model)
            else:
                environment = previous
            self.namespace[name] = self._global_environments[name] = environment

    def prepare_calls(
        self,
        model: MdpModel,
        call_models: Sequence[MdpModel],
        run_program: Callable[[MdpModel], object] | None,
    ) -> None:
        """Match the function's parameters, and collect an `env` for each of `call_models`.

        In Jupyter the argument is the notebook's own `env`, with whatever the notebook stored on
        it. If there is any such thing for `model`, `run_program` builds the `env` of each call.
        """
        takes_env = "env" in self.signature.roles.values()
        if run_program and takes_env and self._find_customized_environment(model):
            for key, call_model in {id(each): each for each in call_models}.items():
                run_program(call_model)
                self._customized_environments[key] = self._find_customized_environment(call_model)
            run_program(model)
        self._parameter_matches = self.signature.match_parameters(self.find_entry_point())

    def call_entry_point(self, entry_point: Any, inputs: CallInputs) -> CallResult:
        """Call `entry_point` on `inputs`, with each container type in turn until one succeeds.

        If none does, raise the first error.
        """
        roles = self.signature.roles
        arguments = {name: self._build_argument(name, role, inputs) for name, role in roles.items()}
        tables = {
            name: arguments[name]
            for name, role in roles.items()
            if isinstance(inputs.arguments.get(role), np.ndarray)
        }
        first_error = None
        for container in self._containers if tables else self._containers[:1]:
            try:
                outputs = []
                for call_index in inputs.call_indices or [{}]:
                    arguments |= {name: container(table) for name, table in tables.items()}
                    arguments |= {
                        name: call_index[role] for name, role in roles.items() if role in call_index
                    }
                    outputs.append(self._call_function(entry_point, arguments))
                updates_in_place = any(
                    roles[name] in ("values", "old_policy", "old_policy_matrix")
                    and not _is_equal(arguments[name], container(table))
                    for name, table in tables.items()
                )
            except (TypeError, ValueError, AttributeError, IndexError, KeyError) as error:
                first_error = first_error or error
            else:
                self._containers.sort(key=lambda other: other is not container)
                return CallResult(outputs, updates_in_place)
        assert first_error
        raise first_error

    def encode_output(self, output: Any, inputs: CallInputs) -> Any:
        """Serialize `output` within `inputs.size_limit`."""
        return serialize_result(output, inputs.size_limit)

    def _call_function(self, function: Any, arguments: dict[str, Any]) -> Any:
        if self._parameter_matches is None:
            output = function(*arguments.values())
        else:
            matches = self._parameter_matches.items()
            output = function(**{name: arguments[declared] for name, declared in matches})
        # The function may return the same buffer from every call.
        return output.copy() if isinstance(output, np.ndarray | list) else output

    def _build_argument(self, name: str, role: str, inputs: CallInputs) -> Any:
        if role in inputs.arguments or role in ("state", "action"):
            return inputs.arguments.get(role)
        if role in _CONSTANT_BY_ROLE:
            return _CONSTANT_BY_ROLE[role]
        if role == "default":
            return self.signature.defaults[name]
        if role.startswith("function:"):
            return self.namespace.get(role.removeprefix("function:"))
        return self._get_model_argument(role, inputs.model)

    def _get_model_argument(self, role: str, model: MdpModel) -> Any:
        """Return the view `role` of `model`, with its original contents.

        As in a notebook, there is one object per MDP, so that a cache keyed on its identity hits.
        """
        argument = self._model_arguments.get((role, id(model)))
        if argument is None or role not in ("env", "table", "transitions"):
            customized = self._customized_environments.get(id(model)) if role == "env" else None
            argument = customized or _build_view(role, model)
        elif role == "env":
            replace_table(argument.unwrapped, model)
        elif role == "table":
            argument.update(model.build_view(role))
        else:
            argument[...] = model.layout.export_value(role, model.get_cached_view(role))
        self._model_arguments[role, id(model)] = argument
        return argument

    def _find_customized_environment(self, model: MdpModel) -> Any:
        """Return a global environment with a class or attributes that one for `model` lacks."""
        default = build_environment(model)
        for environment in self._global_environments.values():
            has_extra_attributes = any(not hasattr(default, name) for name in vars(environment))
            if has_extra_attributes or type(environment) is not type(default):
                return environment
        return None


def _build_view(role: str, model: MdpModel) -> Any:
    return build_environment(model) if role == "env" else model.build_view(role)


def _is_equal(table: Any, other: Any) -> bool:
    table, other = (
        list(each.values()) if isinstance(each, dict) else each for each in (table, other)
    )
    return bool(np.array_equal(table, other))
