"""Loads an assignment, with the validation and the defaults that depend on its algorithms."""

from collections.abc import Iterator
from pathlib import Path

from grader.adapters.interface import VIEW_ROLE
from grader.algorithms.registry import ALGORITHMS, MISTAKES
from grader.algorithms.spec import AlgorithmSpec
from grader.assignment.loading import find_assignment, read_assignment
from grader.assignment.roles import (
    AUXILIARY_ROLES,
    FIXED_ROLES,
    FUNCTION_ROLE,
    INPUT_BY_ROLE,
    MODEL_ROLES,
    PARAMETER_ROLE,
    UNGRADED_RESULTS,
    get_output_name,
    list_return_roles,
)
from grader.assignment.schema import Assignment, Exercise
from grader.assignment.validation import validate_choices
from grader.errors import InputError
from grader.suite import Backup


def load_assignment(name_or_file: str | None, near: Path = Path()) -> Assignment:
    """Return the validated assignment that `find_assignment(name_or_file, near)` locates.

    Raises an InputError that lists the file's problems.
    """
    assignment = read_assignment(find_assignment(name_or_file, near), _validate_algorithms)
    exercises = tuple(
        exercise.model_copy(
            update={
                "gammas": exercise.gammas or _get_default_gammas(exercise),
                "layout": assignment.layout,
            }
        )
        for exercise in assignment.exercises
    )
    return assignment.model_copy(update={"exercises": exercises})


def load_assignment_for_submissions(name_or_file: str | None, near: Path) -> Assignment:
    """Load an assignment like `load_assignment`, for the untrusted submissions at `near`.

    A file that was merely found there may be a student's, so it must not run code outside the
    sandbox. Raises InputError if it would.
    """
    assignment = load_assignment(name_or_file, near)
    has_functions = any(environment.function for environment in assignment.environments)
    if name_or_file is None and (has_functions or assignment.pytest_exercises):
        path = find_assignment(None, near)
        raise InputError(
            f"{path} runs Python code outside the sandbox, so it is used only if you name it. "
            f"If it comes from the course staff, add: --assignment {path}"
        )
    return assignment


def _get_default_gammas(exercise: Exercise) -> tuple[float, ...]:
    if not exercise.has_input("gamma"):
        return (1.0,)
    default = exercise.get_default("gamma") or 1
    return tuple(dict.fromkeys([default if 0 < default < 1 else 0.9, 0.9, 0.5]))


def _validate_algorithms(assignment: Assignment) -> Iterator[str]:
    # An exercise with an unknown algorithm is reported once, and not again where it is referred to.
    specs = [(exercise, ALGORITHMS.get(exercise.algorithm)) for exercise in assignment.exercises]
    stubbed = [exercise.name for exercise, spec in specs if not spec or spec.dependency_stub]
    yield from validate_choices("credit", assignment.credit, MISTAKES)
    for exercise, spec in specs:
        problems = [
            *validate_choices("algorithm", [exercise.algorithm], sorted(ALGORITHMS)),
            *(_validate_exercise(exercise, spec, assignment) if spec else ()),
            *validate_choices("builds_on", exercise.builds_on, stubbed),
            *validate_choices("credit", exercise.credit, MISTAKES),
        ]
        yield from (f"exercises[{exercise.name}].{problem}" for problem in problems)
    for each in assignment.pytest_exercises:
        yield from validate_choices(f"pytest_exercises[{each.name}].credit", each.credit, MISTAKES)
    if chart := assignment.goal_chart:
        solvers = [
            exercise.name
            for exercise, spec in specs
            if not spec or (spec.traits.is_solver and exercise.has_input("gamma"))
        ]
        yield from validate_choices("goal_chart.exercises", chart.exercises, solvers)


def _validate_exercise(
    exercise: Exercise, spec: AlgorithmSpec, assignment: Assignment
) -> Iterator[str]:
    yield from _validate_arguments(exercise, spec, assignment)
    per_action = exercise.has_input("action")
    roles = list_return_roles(per_state=exercise.has_input("state"), per_action=per_action)
    valid_roles = [role for role in roles if get_output_name(role, per_action) in spec.outputs]
    yield from validate_choices("returns", exercise.returns, [*valid_roles, *UNGRADED_RESULTS])
    needs_gamma = (
        "gamma" in spec.optional_inputs
        and not spec.case_options.steps_are_horizon
        and assignment.rewards not in spec.case_options.expectation_only_rewards
    )
    if needs_gamma and not exercise.has_input("gamma") and not exercise.gammas:
        yield (
            'gammas: required, because no argument has the role "gamma"; '
            "give the value that the handout fixes, as in gammas = [0.9]"
        )
    yield from _validate_stated_rules(exercise, spec)
    yield from spec.validate(exercise, assignment)


def _validate_stated_rules(exercise: Exercise, spec: AlgorithmSpec) -> Iterator[str]:
    if exercise.sweep_order and not spec.case_options.depends_on_sweep_order:
        names = [n for n, other in ALGORITHMS.items() if other.case_options.depends_on_sweep_order]
        yield (
            f'sweep_order: "{exercise.sweep_order}" cannot be tested for {spec.name}; remove it, '
            f"or use one of {', '.join(names)}"
        )
    outputs = [get_output_name(role, per_action=False) for role in exercise.returns]
    if exercise.ties and not any(output.startswith("policy") for output in outputs):
        yield f'ties: "{exercise.ties}" needs a policy or an action in `returns`; remove it'
    if "initial_values" in exercise.arguments.values() and "values" in spec.required_inputs:
        yield f'arguments: {spec.name} always needs values; replace "initial_values" by "values"'


def _suggest_role(parameter: str, role: str, valid_roles: list[str]) -> str:
    """Return the fix for `parameter`, whose `role` is an input of other algorithms only."""
    if f"start_{role}" in valid_roles:
        return f'write "start_{role}", or "initial_{role}" if the parameter may be None'
    if role in ("gamma", "threshold", "steps", "episodes", "temperature"):
        return f'to pass a constant, write "default" and set defaults.{parameter}'
    return f"choose from {', '.join(valid_roles)}"


def _validate_arguments(
    exercise: Exercise, spec: AlgorithmSpec, assignment: Assignment
) -> Iterator[str]:
    roles, inputs = list(exercise.arguments.values()), spec.required_inputs + spec.optional_inputs
    valid_roles = [
        *(role for role, name in INPUT_BY_ROLE.items() if name in inputs),
        *(role for role in MODEL_ROLES if role != "state_rewards" or assignment.rewards == "state"),
        *FIXED_ROLES,
        *(role for role in roles if role.startswith(VIEW_ROLE)),
        *AUXILIARY_ROLES,
        *(FUNCTION_ROLE + name for name in exercise.builds_on),
        *(
            PARAMETER_ROLE + name
            for first in assignment.environments[:1]
            for name in first.parameters or ()
        ),
    ]
    for parameter, role in exercise.arguments.items():
        if role not in valid_roles and role in INPUT_BY_ROLE:
            fix = _suggest_role(parameter, role, valid_roles)
            yield f'arguments.{parameter}: {spec.name} does not use the role "{role}"; {fix}'
        else:
            yield from validate_choices("arguments", [role], valid_roles)
    for name in spec.required_inputs:
        if not exercise.has_input(name):
            yield f'arguments: {spec.name} needs a parameter with the role "{name}"; add one'
    has_model = {*roles, *assignment.provided.values()} & {"env", "table", "model", "transitions"}
    if assignment.is_parametric and "chance" in spec.outputs:
        yield f"algorithm: {spec.name} needs an MDP, which a problem given by `parameters` lacks"
    needs_model = not (assignment.adapter or assignment.is_parametric)
    if needs_model and not has_model and spec.traits.backup is not Backup.NONE:
        yield (
            f'arguments: {spec.name} needs the MDP; add the role "env", "table" or "transitions", '
            "here or in `provided`"
        )
