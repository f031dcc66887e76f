"""Decides whether student code passed an invalid state or action to a function of an adapter."""

import ast
import re
from collections.abc import Hashable, Mapping, Sequence
from numbers import Integral
from types import CodeType, FrameType
from typing import Any

from grader.adapters.labels import Labels
from grader.adapters.model import MdpModel

_ARGUMENTS_VARIABLE = "__call_arguments__"
_STATE_PARAMETER = re.compile(r"s(\d|_|p|_?prime|_?next)?|next_?s|.*state(\d|_)?", re.IGNORECASE)
_ACTION_PARAMETER = re.compile(r"a|.*action", re.IGNORECASE)


def compile_with_argument_capture(source: str, file_name: str) -> CodeType:
    """Compile `source` so that each function keeps its arguments, even if it rebinds them."""
    tree = ast.parse(source, file_name)
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            values = "".join(f"{parameter.arg}, " for parameter in _list_parameters(node))
            [capture] = ast.parse(f"{_ARGUMENTS_VARIABLE} = ({values})").body
            for part in ast.walk(capture):
                ast.copy_location(part, node)
            node.body.insert(ast.get_docstring(node) is not None, capture)
    return compile(tree, file_name, "exec")


def _list_parameters(function: ast.FunctionDef) -> list[ast.arg]:
    return [*function.args.posonlyargs, *function.args.args, *function.args.kwonlyargs]


def get_call_arguments(frame: FrameType) -> dict[str, Any]:
    """Return the arguments with which the function of `frame` was called, by parameter."""
    code, variables = frame.f_code, frame.f_locals
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    values = variables.get(_ARGUMENTS_VARIABLE) or map(variables.get, names)  # a lambda has none
    return dict(zip(names, values, strict=True))


def has_invalid_argument(
    arguments: Mapping[str, Any], model: MdpModel, labels: Labels, hides_terminal_actions: bool
) -> bool:
    """Return whether `arguments` hold a state or an action that `model`, with `labels`, lacks.

    A parameter's name gives its role. An action must be available in the preceding state. With
    `hides_terminal_actions`, a terminal state has none.
    """
    states = [labels.get_label("state", index) for index in range(model.n_states)]
    actions = [labels.get_label("action", index) for index in range(model.n_actions)]
    state = None
    for name, value in arguments.items():
        if _STATE_PARAMETER.fullmatch(name):
            if (state := _find_label(value, states)) is None:
                return True
        elif _ACTION_PARAMETER.fullmatch(name):
            if (action := _find_label(value, actions)) is None:
                return True
            if state is not None and (
                (hides_terminal_actions and state in model.terminal)
                or action not in model.table[state]
            ):
                return True
    return False


def _find_label(value: Any, labels: Sequence[Hashable]) -> int | None:
    """Return the index of `value` in `labels`, or None. A float is not an integer label."""
    try:
        index = {label: index for index, label in enumerate(labels)}[value]
    except (KeyError, TypeError):
        return None
    return None if isinstance(labels[index], int) and not isinstance(value, Integral) else index
