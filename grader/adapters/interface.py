"""The contract between the harness and a course's programming interface.

The assignment schema imports `Signature`, so this module must not import NumPy or gymnasium.
"""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from grader.adapters.model import MdpModel

_OPTIONAL_ROLE_PREFIXES = (
    "false",
    "true",
    "none",
    "default",
    "initial_",
    "function:",
    "old_policy",
    "max_iterations",
)
STEP_RESULT = "env.step"  # in `result_variables`: the action of an episode's first step
VIEW_ROLE = "view:"  # followed by the name of a view that the adapter file defines
VIEW_METHOD = "build_{}_view"  # the adapter's method for such a view
INSTANCE = "self"  # in an attribute's name: the instance of the exercise's class
_POSITIONAL_KINDS = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.POSITIONAL_ONLY)


def get_global_name(exercise_name: str) -> str:
    """Return the class of `exercise_name` if that is "Class.method", or else `exercise_name`."""
    return exercise_name.partition(".")[0]


class Signature(NamedTuple):
    """An exercise's entry point, as the assignment declares it."""

    function: str
    roles: dict[str, str]  # by parameter, in order
    defaults: dict[str, Any]
    returns: tuple[str, ...]
    constructor: tuple[str, ...] = ()  # the parameters that go to the class of a method
    called_by_constructor: bool = False
    read_from: tuple[str, ...] = ()  # the argument or attribute that holds each result
    method_aliases: tuple[str, ...] = ()  # other names of the method, if the class lacks it

    @property
    def global_name(self) -> str:
        """The variable that holds the entry point: its own name, or that of its class."""
        return get_global_name(self.function)

    @property
    def method(self) -> str:
        """The method's name, or "" if the entry point is not a method."""
        return self.function.partition(".")[2]

    @property
    def method_names(self) -> tuple[str, ...]:
        """The method's name and its aliases; none if the entry point is not a method."""
        return (self.method, *self.method_aliases) if self.method else ()

    @property
    def is_plain_function(self) -> bool:
        """Whether all inputs are parameters, and all results are returned."""
        return not (self.method or self.read_from or any("." in name for name in self.roles))

    def resolve_method(self, owner: type) -> str:
        """Return the first of the method's name and aliases that the class `owner` has."""
        return next((name for name in self.method_names if hasattr(owner, name)), self.method)

    def select_own_parameters(self) -> Signature:
        """Return the signature without the constructor's parameters and without attributes."""
        names = [name for name in self.roles if name not in self.constructor and "." not in name]
        return self._replace(roles={name: self.roles[name] for name in names})

    def select_constructor_parameters(self) -> Signature:
        """Return the signature of the constructor of the method's class."""
        return self._replace(roles={name: self.roles[name] for name in self.constructor})

    def prepend_instance(self) -> Signature:
        """Return the signature with `self` as its first parameter."""
        return self._replace(roles={INSTANCE: "instance", **self.roles})

    def select_definition_parameters(self) -> Signature:
        """Return the signature as the entry point's `def` statement declares it."""
        own = self.select_own_parameters()
        return own.prepend_instance() if self.method else own

    def list_index_parameters(self) -> list[str]:
        """Return the parameters with the roles "state" and "action", in that order."""
        name_by_role = {role: name for name, role in self.roles.items()}
        return [name_by_role[role] for role in ("state", "action") if role in name_by_role]

    def match_parameters(self, function: Any) -> dict[str, str] | None:
        """Map the parameters of `function` to the declared ones; None means call by position."""
        try:
            parameters = inspect.signature(function, follow_wrapped=False).parameters
        except (TypeError, ValueError):
            return None
        kinds = {name: parameter.kind for name, parameter in parameters.items()}
        if any(kind in _POSITIONAL_KINDS for kind in kinds.values()):
            return None
        student_names = [name for name in kinds if kinds[name] != inspect.Parameter.VAR_KEYWORD]
        # Parameters with a declared name match by name, at any position. The others match in order.
        matches = {name: name for name in self.roles if name in student_names}
        renamed = [name for name in student_names if name not in matches]
        for index, (name, role) in enumerate(self.roles.items()):
            if name in student_names:
                continue
            is_optional = role.startswith(_OPTIONAL_ROLE_PREFIXES)
            if renamed and not (is_optional and student_names.index(renamed[0]) != index):
                matches[renamed.pop(0)] = name
            elif len(student_names) < len(parameters):  # it has **kwargs
                matches[name] = name
            elif not is_optional:
                return None  # Python's own TypeError then describes the mismatch
        return matches

    def get_parameter_roles(self, function: Any) -> dict[str, str]:
        """Return the role of each parameter of `function`; none if it is called by position."""
        matches = self.match_parameters(function) or {}
        return {name: self.roles[declared_name] for name, declared_name in matches.items()}

    def bind_roles(self, function: Any) -> tuple[inspect.Signature, dict[str, str]]:
        """Return the signature by which other code calls `function`, and each parameter's role.

        That is the function's own signature if it matches this one, and otherwise this one.
        """
        if roles := inspect.isfunction(function) and self.get_parameter_roles(function):
            return inspect.signature(function, follow_wrapped=False), roles
        parameters, is_optional = [], False
        for name, role in self.roles.items():
            is_optional |= name in self.defaults or role.startswith(_OPTIONAL_ROLE_PREFIXES)
            default = self.defaults.get(name) if is_optional else inspect.Parameter.empty
            parameters.append(
                inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=default)
            )
        return inspect.Signature(parameters), self.roles


class CallInputs(NamedTuple):
    """The inputs of one case, with states and actions as integers. It holds no expected output."""

    model: MdpModel
    arguments: dict[str, Any]  # by role, such as "gamma" or "policy"
    # For an entry point of one state, or one state and action: each of them, by role.
    call_indices: list[dict[str, int]] | None
    size_limit: int  # the maximum count of numbers in one encoded output


class CallResult(NamedTuple):
    """What the entry point produced for one case."""

    outputs: list[Any]  # one per item of `call_indices`, or a single one
    updates_in_place: bool = False  # the entry point modified its `values` argument


class SubmissionAdapter(ABC):
    """Presents an MDP in a course's form, calls one exercise's entry point and encodes its output.

    It runs in the sandbox. The harness creates one adapter per job, and then:

    1. puts `build_globals` into `namespace` and runs the student's statements, in a full-fidelity
       run with `restore_model` after each;
    2. calls `prepare_calls` and `find_entry_point`;
    3. calls `call_entry_point` for each case, and `encode_output` for each of its outputs.

    `signature` declares the entry point, `provided` maps the handout's variables to their roles,
    and `namespace` is the notebook's globals.
    """

    def __init__(
        self, signature: Signature, provided: Mapping[str, str], namespace: dict[str, Any]
    ) -> None:
        self.signature, self.provided, self.namespace = signature, provided, namespace

    @abstractmethod
    def build_globals(self, model: MdpModel) -> dict[str, Any]:
        """Return the variables that the handout provides, for `model`."""

    @abstractmethod
    def call_entry_point(self, entry_point: Any, inputs: CallInputs) -> CallResult:
        """Run `entry_point`, the result of `find_entry_point`, on `inputs`.

        An output need not be a return value: it may be read from an attribute or an argument.
        The harness reports any exception as the student's error.
        """

    @abstractmethod
    def encode_output(self, output: Any, inputs: CallInputs) -> Any:
        """Convert `output` to the format of `serialize_result`, within `inputs.size_limit`."""

    def find_entry_point(self) -> Any:
        """Return the student's function, class or method, or None if it is undefined."""
        entry_point = self.namespace.get(self.signature.function)
        return entry_point if callable(entry_point) else None

    def format_labels(self) -> dict[str, list[str]]:
        """Return the course's labels for the last call's MDP, by "state" and "action"."""
        return {}

    def restore_model(self, model: MdpModel) -> None:
        """Put `model` back into any provided variable that the last statement has rebound."""
        return

    def prepare_calls(
        self,
        model: MdpModel,
        call_models: Sequence[MdpModel],
        run_program: Callable[[MdpModel], object] | None,
    ) -> None:
        """Prepare calls on `call_models`, after the statements have run with `model`.

        In a full-fidelity run, `run_program` runs them again with another MDP, so that the adapter
        can collect objects that the notebook builds. Its last call must be with `model`.
        """
        return
