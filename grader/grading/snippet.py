"""Builds code that reproduces a public case in a notebook, with only NumPy and gymnasium."""

import ast
import math
import re
import textwrap
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from grader.adapters.source import (
    ENV_IMPORTS,
    format_called_functions,
    format_environment,
    format_table,
    format_view,
)
from grader.assignment.roles import FUNCTION_ROLE, MODEL_ROLES
from grader.assignment.schema import Assignment
from grader.grading.comparison import Verdict
from grader.grading.evidence import find_max_error_index, get_state_index
from grader.grading.requests import build_arguments
from grader.submissions.slicing import ProgramSlice
from grader.suite import CaseInputs

_MAX_LITERAL_SIZE = 32  # numbers
_MAX_DERIVED_STATEMENTS = 8
_MAX_STATEMENT_LENGTH = 600  # characters, exclusive
_ATTRIBUTE = re.compile(r"""[.'"]\s*(\w+)""")  # after a dot, or quoted for getattr
_TABLE_ROLES = ("env", "table", "model")  # their code lists every outcome
_LITERAL_ROLES = ("state_rewards", "terminal", "action_names")  # written out at any size


def build_snippet(
    verdict: Verdict, assignment: Assignment, program: ProgramSlice, sources: Sequence[str]
) -> str:
    """Return code that calls the student's function on the case of `verdict`.

    It temporarily replaces the variables that `assignment` provides, and reruns the statements of
    `program` that depend on them. `sources` holds the text of `program` and of the helper modules.
    Return "" if the call needs an adapter, whose code the notebook lacks.
    """
    inputs, exercise = verdict.case.inputs, verdict.case.inputs.exercise
    if assignment.adapter or not exercise.signature.is_plain_function:
        return ""
    variables = {} if exercise.takes_model else _select_variables(assignment, program)
    call = (
        f"print({exercise.name}({_format_arguments(verdict, program)})){_format_expected(verdict)}"
    )
    entries = [f"    {name}={_format_role(role, inputs)}," for name, role in variables.items()]

    imports, setup = ["import numpy as np"], []
    if "env" in (*variables.values(), *exercise.arguments.values()):
        used_names = {name for source in sources for name in _ATTRIBUTE.findall(source)}
        imports = [*ENV_IMPORTS, *imports]
        setup = [
            *_format_padded_table(inputs),
            *format_environment(inputs.instance.model, used_names),
        ]
    elif any("P_" in code for code in (call, *entries)):
        setup = _format_padded_table(inputs)
    setup += format_called_functions([call, *entries])
    if not variables:
        return "\n".join([*imports, *setup, call])

    lines = ["from unittest.mock import patch", *imports, *setup, "example = dict(", *entries, ")"]
    lines.append("with patch.dict(globals(), example):  # your variables are restored afterwards")
    body = [*_find_derived_statements(program, set(variables)), call]
    return "\n".join([*lines, *(textwrap.indent(code, "    ") for code in body)])


def _select_variables(assignment: Assignment, program: ProgramSlice) -> dict[str, str]:
    """Return the role of each provided variable that the snippet replaces.

    The corrected code may need a variable that `program` does not read, so only the variables with
    the longest definitions are omitted when unused.
    """
    read_names = set().union(
        *(statement.effects.reads | statement.effects.deferred_reads for statement in program)
    )
    return {
        name: role
        for name, role in assignment.provided.items()
        if role in MODEL_ROLES and (name in read_names or role not in _TABLE_ROLES)
    }


def _format_padded_table(inputs: CaseInputs) -> list[str]:
    """Return lines that define `P_`, with one comprehension for all padding states."""
    table, padding = inputs.instance.model.table, inputs.instance.padding
    listed_count = len(table) - padding
    lines = format_table({state: table[state] for state in range(listed_count)})
    if padding:
        loops = f"{{a: [(1.0, s, 0.0, True)] for a in range({inputs.instance.mdp.n_actions})}}"
        row = loops if table[listed_count] else "{}"
        lines.append(f"P_.update({{s: {row} for s in range({listed_count}, {len(table)})}})")
    return lines


def _format_role(role: str, inputs: CaseInputs) -> str:
    """Return an expression for the view `role` of the case's MDP: a literal, if that is short."""
    model = replace(inputs.instance.model, layout=inputs.exercise.layout.build_layout())
    if role not in _TABLE_ROLES:
        view = model.build_view(role)
        if role in _LITERAL_ROLES or np.size(view) <= _MAX_LITERAL_SIZE:
            return _format_literal(view)
    return format_view(role, model)


def _format_literal(value: object) -> str:
    if isinstance(value, np.ndarray):
        items = (value.round(12) if value.dtype.kind == "f" else value).tolist()
        return f"np.array({items})".replace("inf", "np.inf")
    return "np.inf" if value == math.inf else repr(value)


def _list_parameters(function_name: str, program: ProgramSlice) -> list[str]:
    """Return the parameters of the last `def` of `function_name` in `program`, if it has one."""
    for statement in reversed(program):
        if function_name in statement.effects.binds:
            match ast.parse(statement.code).body:
                case [ast.FunctionDef(args=arguments), *_]:
                    return [argument.arg for argument in (*arguments.args, *arguments.kwonlyargs)]
    return []


def _format_arguments(verdict: Verdict, program: ProgramSlice) -> str:
    """Return the call's arguments. A state or an action is the one with the largest error.

    They are keywords if the function in `program` omits or reorders the declared parameters.
    """
    inputs = verdict.case.inputs
    constants = {"false": False, "true": True, "none": None, "state": 0, "action": 0}
    if not inputs.instance.mdp.available.all():
        constants["state"], constants["action"] = np.argwhere(inputs.instance.q_mask)[0].tolist()
    value_by_role = build_arguments(inputs) | constants
    if verdict.output_errors:
        error, index = find_max_error_index(verdict)
        value_by_role |= {
            "state": get_state_index(error, index),
            "action": index[-1] if index else 0,
        }
    arguments = []
    for name, role in inputs.exercise.arguments.items():
        if role in MODEL_ROLES:
            arguments.append(_format_role(role, inputs))
        elif role.startswith(FUNCTION_ROLE):
            arguments.append(role.removeprefix(FUNCTION_ROLE))
        else:
            value = inputs.exercise.defaults[name] if role == "default" else value_by_role[role]
            arguments.append(_format_literal(value))
    by_name = dict(zip(inputs.exercise.arguments, arguments, strict=True))
    parameters = _list_parameters(inputs.exercise.name, program)
    if parameters and parameters != list(by_name) and by_name.keys() >= set(parameters):
        arguments = [f"{name}={by_name[name]}" for name in parameters]
    return ", ".join(arguments)


def _format_expected(verdict: Verdict) -> str:
    """Return a comment that gives the expected output where the error is largest."""
    if not verdict.output_errors:
        is_stopped = verdict.answer and verdict.answer.limit
        return "  # exceeds a limit, so be ready to interrupt the kernel" if is_stopped else ""
    error, index = find_max_error_index(verdict)
    is_policy = error.output.startswith("policy")
    value = error.expected[index]
    if verdict.case.inputs.exercise.layout.costs and not is_policy and error.output != "chance":
        value = 0.0 - value
    expected = f"action {value.argmax()}" if is_policy else f"{value:.5g}"
    location = "" if error.output == "chance" else f" in state {get_state_index(error, index)}"
    location += f" for action {index[1]}" if error.output == "q_values" else ""
    return f"  # expected{location}: {expected}"


def _find_derived_statements(program: ProgramSlice, variables: set[str]) -> list[str]:
    """Return the code of the statements in `program` that compute something from `variables`."""
    statements = []
    for statement in program:
        if (
            statement.effects.reads & variables
            and not statement.effects.is_definition
            and len(statement.code) < _MAX_STATEMENT_LENGTH
        ):
            variables = variables | statement.effects.binds
            statements.append(statement.code)
    return statements[:_MAX_DERIVED_STATEMENTS]
