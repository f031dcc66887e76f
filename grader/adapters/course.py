"""The base class of an instructor's adapter file. It also calls methods and classes."""

import copy
import inspect
import traceback
from collections.abc import Callable, Hashable, Mapping, MutableMapping, Sequence
from contextlib import suppress
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

import numpy as np

from grader.adapters.interface import (
    INSTANCE,
    VIEW_METHOD,
    VIEW_ROLE,
    CallInputs,
    CallResult,
    Signature,
    SubmissionAdapter,
)
from grader.adapters.labels import Labels, MalformedResultError
from grader.adapters.model import MdpModel
from grader.adapters.role_adapter import RoleAdapter
from grader.adapters.view_arguments import (
    compile_with_argument_capture,
    get_call_arguments,
    has_invalid_argument,
)

__all__ = ["Adapter", "MalformedResultError"]

UNGRADED_ROLES = ("ignored", "count", "changed", "stable")
_ADAPTER_FILE = "<adapter>"  # the file name of the compiled adapter
# What a view raises when student code passes it an invalid state or action.
_ARGUMENT_ERRORS = (LookupError, TypeError, ValueError, AssertionError)
_MAX_VIEW_DEPTH = 50  # more consecutive frames of the adapter file mean that it recurses


class Adapter(RoleAdapter):
    """Presents MDPs, tables and calls in a course's form. Every public method below is a hook.

    A method `build_NAME_view(self, model)` defines the role "view:NAME". During a call, `model`
    is the case's MDP and `gamma` its discount factor, or None if no argument has that role.
    """

    model: MdpModel
    gamma: float | None = None
    constructor_methods: Sequence[str] = ()  # graded methods that their class's constructor calls

    def __init__(
        self, signature: Signature, provided: Mapping[str, str], namespace: dict[str, Any]
    ) -> None:
        views = {name: role for name, role in provided.items() if role.startswith(VIEW_ROLE)}
        others = {name: role for name, role in provided.items() if name not in views}
        super().__init__(signature, others, namespace)
        self._provided_views = views
        self._global_views: dict[str, Any] = {}
        self._hides_terminal_actions = False
        self.case_arguments: Mapping[str, Any] = {}  # of the current call, by role
        hooks = ("label_state", "label_action", "present_value", "read_value")
        self.converts_values = any(
            getattr(type(self), hook) is not getattr(Adapter, hook) for hook in hooks
        )
        if self.converts_values:
            self._containers = [np.array]

    def label_state(self, model: MdpModel, state: int) -> Hashable:
        """Return the course's name for the index `state` of `model`."""
        return state

    def label_action(self, model: MdpModel, action: int) -> Hashable:
        """Return the course's name for the index `action` of `model`."""
        return action

    def build_labelled_table(self, model: MdpModel) -> dict[Any, dict[Any, list[Any]]]:
        """Return the table of `model` with labels. A terminal state has no actions."""
        self._hides_terminal_actions = self._labels.hides_terminal_actions = True
        label, terminal = self._build_labels(model).get_label, set(model.terminal)
        return {
            label("state", state): {
                label("action", action): [
                    (probability, label("state", next_state), reward, terminated)
                    for probability, next_state, reward, terminated in outcomes
                ]
                for action, outcomes in row.items()
                if state not in terminal
            }
            for state, row in model.table.items()
        }

    def present_value(self, role: str, value: Any) -> Any:
        """Convert `value`, a number or an array with `role`, to the course's form."""
        return self._labels.apply_labels(role, value)

    def read_value(self, role: str, value: Any) -> Any:
        """Convert `value`, which has `role` and is not None, from the course's form."""
        return self._labels.remove_labels(role, value)

    def call_exercise(self, entry_point: Any, arguments: dict[str, Any]) -> Any:
        """Call `entry_point` with `arguments`, by name. Return the results in the course's form."""
        signature = self.signature
        skipped = () if signature.called_by_constructor else self.constructor_methods
        try:
            return self._call_skipping_methods(entry_point, arguments, skipped)
        except AttributeError:
            if signature.method and skipped:
                with suppress(Exception):  # a skipped method may assign the missing attribute
                    return self._call_skipping_methods(entry_point, arguments, ())
            raise

    def _call_skipping_methods(
        self, entry_point: Any, arguments: dict[str, Any], skipped: Sequence[str]
    ) -> Any:
        signature = self.signature
        objects = dict(arguments)
        self._assign_attributes(objects, is_instance=False)
        if signature.method:
            objects[INSTANCE] = instance = self._create_instance(arguments, skipped)
            self._assign_attributes(objects, is_instance=True)
            method = signature.resolve_method(type(instance))
            entry_point = _call_student_code(getattr, instance, method)
        result = None
        if not signature.called_by_constructor:
            result = _call_by_roles(entry_point, signature.select_own_parameters(), arguments)
        if not signature.read_from:
            return result
        objects.setdefault(INSTANCE, result)  # the entry point is a class
        index = [arguments[name] for name in signature.list_index_parameters()]
        results = tuple(
            _call_student_code(_read_location, objects, location, index)
            for location in signature.read_from
        )
        return results[0] if len(results) == 1 else results

    def build_globals(self, model: MdpModel) -> dict[str, Any]:
        """Return the provided variables for `model`, including the adapter's views."""
        self._select_model(model)
        self._global_model = model, self._labels
        self._global_views = {
            name: self._build_view(role, model) for name, role in self._provided_views.items()
        }
        return super().build_globals(model) | self._global_views

    def restore_model(self, model: MdpModel) -> None:
        """Put `model` back into the provided environments and views."""
        super().restore_model(model)
        self.namespace.update(self._global_views)

    def find_entry_point(self) -> Any:
        """Return the student's function, class or unbound method, or None if it is undefined."""
        if not self.signature.method:
            return super().find_entry_point()
        owner = self.namespace.get(self.signature.global_name)
        if not inspect.isclass(owner):
            return None
        method = getattr(owner, self.signature.resolve_method(owner), None)
        return method if callable(method) else None

    def call_entry_point(self, entry_point: Any, inputs: CallInputs) -> CallResult:
        """Run `entry_point` on `inputs`. The outputs use indices, not labels."""
        self._select_model(inputs.model)
        self.case_arguments, self.gamma = inputs.arguments, inputs.arguments.get("gamma")
        return super().call_entry_point(entry_point, inputs)

    def format_labels(self) -> dict[str, list[str]]:
        """Return the labels of the current MDP as strings, by "state" and "action"."""
        return self._labels.format_labels()

    def _select_model(self, model: MdpModel) -> None:
        self.model, self._labels = model, self._build_labels(model)

    def _has_invalid_argument(self, arguments: Mapping[str, Any]) -> bool:
        """Return whether `arguments`, of a view's method, are invalid for that view's MDP."""
        instance = arguments.get(INSTANCE)
        is_global = any(instance is view for view in self._global_views.values())
        model, labels = self._global_model if is_global else (self.model, self._labels)
        return has_invalid_argument(arguments, model, labels, self._hides_terminal_actions)

    def _build_labels(self, model: MdpModel) -> Labels:
        axes: list[list[Hashable] | None] = []
        for hook, count in (("label_state", model.n_states), ("label_action", model.n_actions)):
            is_overridden = getattr(type(self), hook) is not getattr(Adapter, hook)
            labels = [getattr(self, hook)(model, index) for index in range(count)]
            try:
                is_valid = len(set(labels)) == count
            except TypeError:
                is_valid = False
            if not is_valid:
                raise AdapterError(f"{hook} must return distinct hashables; got {labels!r:.100}")
            axes.append(labels if is_overridden else None)
        model_labels = Labels(model, *axes)
        model_labels.hides_terminal_actions = self._hides_terminal_actions
        return model_labels

    def _lacks_actions(self, state: Any) -> bool:
        """Return whether `state` is a valid index, and has no actions in the course's model."""
        return state in self.model.table and not self._labels.list_actions(state)

    def _build_view(self, role: str, model: MdpModel) -> Any:
        return getattr(self, VIEW_METHOD.format(role.removeprefix(VIEW_ROLE)))(model)

    def _build_argument(self, name: str, role: str, inputs: CallInputs) -> Any:
        if role.startswith(VIEW_ROLE):
            return self._build_view(role, inputs.model)
        return super()._build_argument(name, role, inputs)

    def _call_function(self, function: Any, arguments: dict[str, Any]) -> Any:
        index = [arguments[name] for name in self.signature.list_index_parameters()]
        if self._hides_terminal_actions and len(index) == 2 and index[0] in self.model.terminal:
            # The course's model has no such action, so the entry point is not called for it.
            value = self.model.state_rewards[index[0]] if self.model.state_rewards else 0.0
            return self.model.layout.export_value("value", value)
        presented = dict(arguments)
        for name, role in self.signature.roles.items():
            is_input = role in self.case_arguments or role in ("state", "action")
            if is_input and arguments[name] is not None:
                presented[name] = self.present_value(role, arguments[name])
        output = self.call_exercise(function, presented)
        if self.converts_values:
            output = self._read_results(output)
        # The next call may reuse the buffer.
        return copy.copy(output) if isinstance(output, np.ndarray | list) else output

    def _read_results(self, output: Any) -> Any:
        """Apply `read_value` to each graded part of `output`, which may have extra parts."""
        roles = list(self.signature.returns)
        required = [role for role in roles if not role.endswith("?")]
        has_parts = isinstance(output, tuple) and any(
            isinstance(part, Mapping | np.ndarray | list) for part in output
        )
        if len(required) == 1 and not has_parts:
            return self._read_result(required[0], output)
        if not isinstance(output, tuple | list) or len(output) < len(required):
            return output  # the grader reports the missing results
        for role in reversed(self.signature.returns):
            if role.endswith("?") and len(roles) > len(output):
                roles.remove(role)
        return (*map(self._read_result, roles, output), *output[len(roles) :])

    def _read_result(self, role: str, value: Any) -> Any:
        is_graded = role.removesuffix("?") not in UNGRADED_ROLES
        return self.read_value(role, value) if is_graded and value is not None else value

    def _create_instance(self, arguments: dict[str, Any], skipped: Sequence[str]) -> Any:
        """Construct the class from `arguments`, while its methods in `skipped` do nothing."""
        signature = self.signature
        owner = self.namespace[signature.global_name]
        originals = {name: vars(owner).get(name) for name in skipped if hasattr(owner, name)}
        for name in originals:
            setattr(owner, name, lambda *args, **keywords: None)
        try:
            return _call_by_roles(owner, signature.select_constructor_parameters(), arguments)
        finally:
            for name, original in originals.items():
                if original is None:
                    delattr(owner, name)
                else:
                    setattr(owner, name, original)

    def _assign_attributes(self, objects: dict[str, Any], *, is_instance: bool) -> None:
        """Assign each argument named `owner.attribute`, for the instance or for other owners."""
        for name in self.signature.roles:
            owner_name, _, attribute = name.partition(".")
            if attribute and (owner_name == INSTANCE) == is_instance:
                owner = (objects if owner_name in objects else self.namespace)[owner_name]
                if isinstance(owner, MutableMapping):
                    owner[attribute] = objects[name]
                elif not isinstance(owner, tuple):  # its view reads `gamma` from the adapter
                    setattr(owner, attribute, objects[name])


class AdapterError(Exception):
    """The adapter file breaks the contract of `Adapter`."""


def load_adapter_class(source: str) -> type[Adapter]:
    """Execute the adapter file `source`, and return the last subclass of `Adapter` in it."""
    module = ModuleType(__name__)  # dataclasses look their module up by name
    exec(compile_with_argument_capture(source, _ADAPTER_FILE), vars(module))
    classes = [value for value in vars(module).values() if inspect.isclass(value)]
    subclasses = [each for each in classes if issubclass(each, Adapter) and each is not Adapter]
    if not subclasses:
        raise AdapterError("the file must define a subclass of grader.adapters.course.Adapter")
    return subclasses[-1]


def is_adapter_error(
    error: BaseException, adapter: SubmissionAdapter, scratch_directory: Path
) -> bool:
    """Return whether the file of `adapter` caused `error`, and not code in `scratch_directory`.

    An error in that file is the student's only if their code passed an invalid state or action.
    """
    if isinstance(error, AdapterError):
        return True
    if isinstance(error, MalformedResultError) or not isinstance(error, Exception):
        return False
    student_frame_count = 0
    adapter_frames: list[FrameType] = []  # below the innermost frame of student code
    for frame, _ in traceback.walk_tb(error.__traceback__):
        code = frame.f_code
        is_submitted = code.co_filename.startswith(("<cell ", str(scratch_directory)))
        if is_submitted or code is _call_student_code.__code__:
            student_frame_count += 1
            adapter_frames = []
        elif code.co_filename == _ADAPTER_FILE:
            adapter_frames.append(frame)
    if not (adapter_frames and student_frame_count and isinstance(adapter, Adapter)):
        return bool(adapter_frames)
    if isinstance(error, RecursionError | MemoryError):  # raised wherever the resource runs out
        return len(adapter_frames) > _MAX_VIEW_DEPTH
    arguments = get_call_arguments(adapter_frames[0])
    return not (isinstance(error, _ARGUMENT_ERRORS) and adapter._has_invalid_argument(arguments))


def _call_student_code(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    """Call `function`. This frame marks an error as the student's, even a signature mismatch."""
    return function(*args, **keywords)


def _call_by_roles(function: Any, signature: Signature, arguments: Mapping[str, Any]) -> Any:
    matches = signature.match_parameters(function)
    if matches is None:
        return _call_student_code(function, *(arguments[name] for name in signature.roles))
    keywords = {name: arguments[declared] for name, declared in matches.items()}
    return _call_student_code(function, **keywords)


def _read_location(objects: Mapping[str, Any], location: str, index: Sequence[Any]) -> Any:
    """Return the argument or the attribute `location` of `objects`, subscripted by `index`."""
    owner_name, _, attribute = location.partition(".")
    value = getattr(objects[owner_name], attribute) if attribute else objects[owner_name]
    for key in index:
        value = value[key]
    return value
