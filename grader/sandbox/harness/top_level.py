"""Runs top-level statements as a function: inputs replace variables, and results are read back."""

import __future__

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any
from unittest.mock import patch

import gymnasium
import numpy as np

from grader.adapters.interface import STEP_RESULT
from grader.sandbox.harness.dependency_stubs import StubFunction
from grader.sandbox.harness.inspection import CELL_FILE

# Cell, line, source, the input variables to restore afterwards, and whether an error is fatal.
_Statement = tuple[int, int, str, Sequence[str], bool]


class _StepTaken(BaseException):
    """Ends an episode at its first step. The argument is the action."""


def build_entry_point(
    namespace: Mapping[str, Any],
    statements: Sequence[_Statement],
    roles: Mapping[str, str],
    parameters: Mapping[str, str],
    result_variables: Sequence[str],
) -> Callable[..., Any]:
    """Return a function that runs `statements` in a copy of `namespace`.

    `roles` declares its parameters, and `parameters` names the one that sets each input variable.
    It returns the values of `result_variables`.
    """
    flags = __future__.annotations.compiler_flag
    compiled = [
        (compile(source, CELL_FILE.format(cell, line - 1, 0), "exec", flags), restored, is_required)
        for cell, line, source, restored, is_required in statements
    ]

    def run_statements(inputs: dict[str, Any]) -> Any:
        stubs = {name: each for name, each in namespace.items() if isinstance(each, StubFunction)}
        scope = {name: value for name, value in namespace.items() if name not in result_variables}
        scope |= inputs
        for code, restored, is_required in compiled:
            try:
                exec(code, scope)
            except Exception:
                if is_required:
                    raise
            scope |= {name: inputs[name] for name in restored} | stubs
        if STEP_RESULT in result_variables:
            return None
        if missing := [name for name in result_variables if name not in scope]:
            raise NameError(f"name '{missing[0]}' is not defined", name=missing[0])
        results = tuple(scope[name] for name in result_variables)
        return results if len(results) > 1 else results[0]

    def run_top_level(*values: Any) -> Any:
        by_role = dict(zip(roles.values(), values, strict=True))
        arguments = dict(zip(roles, values, strict=True))
        if STEP_RESULT in result_variables:
            by_role["env"] = _prepare_first_step(by_role["env"], by_role["state"])
            arguments |= {name: by_role["env"] for name, role in roles.items() if role == "env"}
        make = (lambda *args, **options: by_role["env"]) if "env" in by_role else gymnasium.make
        try:
            with patch.object(gymnasium, "make", make):
                return run_statements({key: arguments[name] for key, name in parameters.items()})
        except _StepTaken as step:
            return step.args[0]

    return run_top_level


def _prepare_first_step(environment: Any, state: int) -> Any:
    """Return a copy of `environment` that starts in `state` and raises `_StepTaken` on a step."""

    def take_step(action: Any) -> None:
        raise _StepTaken(action)

    environment = copy.copy(environment)
    environment.s, environment.step = state, take_step
    environment.initial_state_distrib = 1.0 * (np.arange(environment.nS) == state)
    return environment
