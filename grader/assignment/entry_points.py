"""Validates adapter files, and the settings for methods, attributes and in-place results.

Each function yields one message per problem, starting with the key to fix.
"""

import ast
from collections.abc import Iterator

from grader.adapters.interface import INSTANCE, VIEW_METHOD, VIEW_ROLE
from grader.assignment.schema import Assignment, Exercise


def validate_entry_points(assignment: Assignment) -> Iterator[str]:
    """Yield the problems with how the exercises of `assignment` are called and read."""
    for exercise in assignment.exercises:
        problems = _validate_entry_point(exercise, assignment)
        yield from (f"exercises[{exercise.name}].{problem}" for problem in problems)
    if not assignment.adapter:
        for key, role in _list_view_roles(assignment):
            yield f'{key}: "{role}" needs an adapter file; add adapter = "adapter.py"'
    classes = {each.signature.global_name for each in assignment.exercises if each.signature.method}
    for name in assignment.class_code.keys() - classes:
        yield f"class_code.{name}: no exercise is a method of `{name}`; remove it"


def validate_adapter(assignment: Assignment) -> Iterator[str]:
    """Yield the problems of the adapter file in `assignment.files`, without executing it."""
    if not assignment.adapter:
        return
    try:
        tree = ast.parse(assignment.adapter_source)
    except (SyntaxError, ValueError) as error:
        yield f"adapter: {assignment.adapter} is not valid Python in UTF-8: {error}"
        return
    functions = {node.name for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)}
    for key, role in _list_view_roles(assignment):
        if (method := VIEW_METHOD.format(role.removeprefix(VIEW_ROLE))) not in functions:
            yield f'{key}: "{role}" needs a method {method}(self, model) in {assignment.adapter}'


def _list_view_roles(assignment: Assignment) -> list[tuple[str, str]]:
    tables = {f"exercises[{each.name}].arguments": each.arguments for each in assignment.exercises}
    return [
        (key, role)
        for key, roles in {"provided": assignment.provided, **tables}.items()
        for role in roles.values()
        if role.startswith(VIEW_ROLE)
    ]


def _validate_entry_point(exercise: Exercise, assignment: Assignment) -> Iterator[str]:
    signature = exercise.signature
    parameters = [name for name in exercise.arguments if "." not in name]
    for key in ("constructor", "called_by_constructor", "method_aliases"):
        if getattr(exercise, key) and not signature.method:
            yield f'{key}: needs a name of the form "Class.method"; got "{exercise.name}"'
    for name in exercise.constructor:
        if name not in parameters:
            yield f"constructor: `{name}` is not a parameter in `arguments`; add it there"
    owners = [*parameters, *assignment.provided, *[INSTANCE] * bool(signature.method)]
    for name in exercise.arguments:
        if name.partition(".")[0] not in owners:
            yield f"arguments: `{name}` must be an attribute of one of {', '.join(owners)}"
    for location in exercise.read_from:
        if location == INSTANCE or location.partition(".")[0] not in (*parameters, INSTANCE):
            yield f'read_from: give a parameter or an attribute, as in "self.V"; got "{location}"'
    if exercise.read_from and len(exercise.read_from) != len(exercise.returns):
        yield (
            f"read_from: must have one item for each of the {len(exercise.returns)} in `returns`; "
            f"got {list(exercise.read_from)}"
        )
    if exercise.called_by_constructor:
        if not exercise.read_from:
            yield 'read_from: required with `called_by_constructor`, as in ["self.values"]'
        for name in signature.select_own_parameters().roles:
            yield f"constructor: must list `{name}`, because of `called_by_constructor`"
