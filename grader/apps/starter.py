"""Generates the starter notebook from an assignment. It contains no solution."""

import json
import math
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import replace

from grader.adapters.interface import INSTANCE, VIEW_ROLE, Signature
from grader.adapters.layout import Layout
from grader.adapters.source import (
    ENV_IMPORTS,
    format_environment,
    format_provided_variables,
    format_table,
)
from grader.algorithms.cases.environments import build_handout_instances
from grader.assignment.roles import FUNCTION_ROLE
from grader.assignment.schema import Assignment, Exercise, PytestExercise
from grader.suite import ProblemInstance

_ROLE_DESCRIPTIONS = {
    "env": "the environment, with `P`, `nS` and `nA`",
    "table": "for each state and action, a list of `({outcome})`",
    "model": "the model, with `nS`, `nA` and `P[state][action]`, a list of `({outcome})`",
    "n_states": "the number of states",
    "n_actions": "the number of actions",
    "states": "the list of states",
    "actions": "the list of actions",
    "action_names": "each action's name",
    "transitions": "the probabilities, by {axes}",
    "state_rewards": "each state's {reward}",
    "action_rewards": "the expected {reward}, by {axes}",
    "transition_rewards": "the {reward}, by {axes}",
    "terminal": "for each state, whether it ends the episode",
    "available_actions": "whether an action can be taken, by state and action",
    "reachable_states": "`(state, action)` gives the states that may follow",
    "expected_value": "`(state, action, v_array)` gives the expected value of the next state",
    "expected_values": (
        "`(state, v_array)` gives the expected value of the next state for each action"
    ),
}
_DRAW_GRID = '''def draw(values=None):
    """Draw the map, with a number for each state if you give some."""
    tiles = {tiles!r}
    shades = [[{{"H": 0.7, "C": 0.7, "G": 0.35}}.get(tile, 0.08) for tile in row] for row in tiles]
    plt.matshow(shades, cmap="Blues", vmin=0, vmax=1)
    for state, tile in enumerate("".join(tiles)):
        row, column = divmod(state, len(tiles[0]))
        label = state if values is None else f"{{values[state]:.3g}}"
        plt.text(column, row, f"{{tile}}\\n{{label}}", ha="center", va="center")
    plt.axis("off")
    plt.show()


draw()'''
_DRAW_BARS = '''def draw(values):
    """Draw a number for each state."""
    plt.bar(range(len(values)), values)
    plt.xlabel("state")
    plt.show()'''
_COMMON_IMPORTS = (
    "import matplotlib.pyplot as plt\nimport numpy as np\n\nfrom grader import check\n"
)
_PARAMETRIC_INTRODUCTION = (
    "You code the problem's dynamics yourself. Hidden cases call your functions with other "
    "arguments, so use every one of them.\n\n"
    "Run the `check` cell under an exercise to see how your function would be graded. "
    "It needs the assignment's files beside this notebook, but your code cannot use them."
)
_PLACEHOLDER = "Your answer here"


def build_starter_notebook(
    assignment: Assignment, answers: Mapping[str, str] | None = None
) -> bytes:
    """Return the starter notebook of `assignment` as .ipynb content.

    `answers` replaces the blank cells of exercises and questions, by name.
    """
    cells: list[dict[str, object]] = [
        {
            "cell_type": cell_type,
            "id": f"cell-{number}",
            "metadata": {},
            "source": source.splitlines(keepends=True),
        }
        | ({"execution_count": None, "outputs": []} if cell_type == "code" else {})
        for number, (cell_type, source) in enumerate(_generate_cells(assignment, answers or {}), 1)
    ]
    metadata = {"kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"}}
    notebook = {"cells": cells, "metadata": metadata, "nbformat": 4, "nbformat_minor": 5}
    return json.dumps(notebook, indent=1).encode() + b"\n"


def _generate_cells(
    assignment: Assignment, answers: Mapping[str, str]
) -> Iterator[tuple[str, str]]:
    """Yield the type and the source of each cell."""
    sections = f"# {assignment.title}", _format_grading_terms(assignment), assignment.description
    yield "markdown", "\n\n".join(sections).strip()
    if not assignment.environments:
        yield "code", _COMMON_IMPORTS.strip()
    elif assignment.is_parametric:
        yield "markdown", _PARAMETRIC_INTRODUCTION
        yield "code", _COMMON_IMPORTS.strip()
    else:
        instance = build_handout_instances(assignment)[0]
        yield "markdown", _format_introduction(assignment, instance)
        yield "code", "\n".join(_format_setup(assignment, instance))
        tiles = list(instance.tiles)
        yield "code", _DRAW_GRID.format(tiles=tiles) if tiles else _DRAW_BARS
    if assignment.starter_code:
        yield "code", assignment.starter_code.strip()
    groups: dict[str, list[Exercise]] = {}  # the methods of a class share a cell
    for exercise in assignment.exercises:
        groups.setdefault(exercise.signature.global_name, []).append(exercise)
    for exercises in groups.values():
        yield from _generate_exercise_cells(exercises, assignment, answers)
    for each in assignment.pytest_exercises:
        yield from _generate_pytest_cells(each, answers)
    for question in assignment.questions:
        prompt = question.description.strip()
        if question.marker not in " ".join(prompt.split()):
            prompt += f"\n\n{question.marker}"
        points = _format_points(question.points) if question.points else "no points"
        yield "markdown", f"## {question.title} ({points})\n\n{prompt.strip()}"
        yield "markdown", answers.get(question.name, _PLACEHOLDER)


def _generate_pytest_cells(
    exercise: PytestExercise, answers: Mapping[str, str]
) -> Iterator[tuple[str, str]]:
    points = "optional" if exercise.optional else _format_points(exercise.points)
    heading = f"## {exercise.title or exercise.name} ({points})"
    yield "markdown", f"{heading}\n\n{exercise.description}".strip()
    blank = exercise.starter or f"# Define {', '.join(exercise.names)} here."
    yield "code", answers.get(exercise.name, blank).strip()
    if exercise.public_tests:
        yield "code", f'check("{exercise.name}")'


def _format_points(points: float) -> str:
    return f"{points:g} point{'s' * (points != 1)}"


def _format_grading_terms(assignment: Assignment) -> str:
    """Return Markdown that states the points and the deadline of `assignment`."""
    whole_notebook, deadline = assignment.whole_notebook, assignment.deadline
    points_by_part = {
        "the exercises": assignment.exercise_points,
        "the written questions": sum(question.points for question in assignment.questions),
        "a notebook that runs from top to bottom without an error": (
            whole_notebook.points if whole_notebook else 0
        ),
    }
    parts = [f"{points:g} for {part}" for part, points in points_by_part.items() if points]
    text = f"**Total: {_format_points(sum(points_by_part.values()))}**"
    text += f" ({', '.join(parts)})." if parts else "."
    if deadline:
        zone = deadline.due.tzname() or deadline.timezone
        text += f"\n\n**Due: {deadline.due:%Y-%m-%d %H:%M} ({zone}).**"
        if deadline.grace_minutes:
            text += f" The grace period is {deadline.grace_minutes:g} minutes."
        if deadline.penalty_per_day:
            text += (
                f" The late penalty is {100 * deadline.penalty_per_day:g}% per day, "
                f"up to {100 * deadline.max_penalty:g}%."
            )
    return text


def _generate_exercise_cells(
    exercises: list[Exercise], assignment: Assignment, answers: Mapping[str, str]
) -> Iterator[tuple[str, str]]:
    """Yield the cells of one function, or of the `exercises` that are methods of one class."""
    definitions = []
    for exercise in exercises:
        points = _format_points(exercise.points)
        title = f"{exercise.title or exercise.name} ({'optional' if exercise.optional else points})"
        yield "markdown", f"## {title}\n\n{exercise.description}".strip()
        definitions.append(answers.get(exercise.name, _format_blank(exercise)).strip())
    if exercises[0].signature.method:
        given = assignment.class_code.get(exercises[0].signature.global_name)
        methods = (textwrap.indent(definition, "    ") for definition in definitions)
        definitions = [(given or _format_class_header(exercises)).strip(), *methods]
    yield "code", "\n\n".join(definitions)
    for exercise in exercises:
        yield "code", f"check({exercise.name})"


def _format_blank(exercise: Exercise) -> str:
    """Return the unsolved function, method or class of `exercise`."""
    signature = exercise.signature
    is_class = not signature.method and any(
        location.startswith(f"{INSTANCE}.") for location in signature.read_from
    )
    if is_class:
        constructor = signature.select_own_parameters().prepend_instance()
        header = _format_signature("__init__", constructor)
        return f"class {exercise.name}:\n    {header}\n        raise NotImplementedError"
    name, parameters = signature.method or exercise.name, signature.select_definition_parameters()
    return f"{_format_signature(name, parameters)}\n    raise NotImplementedError"


def _format_class_header(methods: list[Exercise]) -> str:
    """Return the class of `methods`, with a constructor that stores its arguments."""
    signatures = [method.signature for method in methods]
    longest = max(signatures, key=lambda signature: len(signature.constructor))
    constructor = longest.select_constructor_parameters().prepend_instance()
    body = [f"self.{name} = {name}" for name in longest.constructor]
    body += [f"self.{each.method}()" for each in signatures if each.called_by_constructor]
    lines = [f"class {longest.global_name}:", f"    {_format_signature('__init__', constructor)}"]
    return "\n".join([*lines, *(f"        {line}" for line in body or ["pass"])])


def _format_introduction(assignment: Assignment, instance: ProblemInstance) -> str:
    variables = [
        f"- `{name}`: {_describe_role(role, assignment.layout.build_layout())}"
        for name, role in assignment.provided.items()
        if role in _ROLE_DESCRIPTIONS
    ]
    actions = ", ".join(f"{index} {name}" for index, name in enumerate(instance.action_names))
    lines = [
        "## What you are given\n",
        *variables,
        f"\nThe actions are {actions}. Your functions are graded on {instance.name} and on hidden "
        "MDPs, with other rewards, negative ones too, and other terminal states. So don't "
        "hard-code anything about this one.\n",
        "Run the `check` cell under an exercise to see how your function would be graded. "
        "It needs `assignment.toml` beside this notebook.",
    ]
    return "\n".join(lines)


def _describe_role(role: str, layout: Layout) -> str:
    reward = "cost" if layout.costs else "reward"
    axes = " and ".join(", ".join(layout.get_axes(role)).replace("_", " ").rsplit(", ", 1))
    outcome = ", ".join(layout.outcome).replace("reward", reward)
    return _ROLE_DESCRIPTIONS[role].format(reward=reward, axes=axes, outcome=outcome)


def _format_setup(assignment: Assignment, instance: ProblemInstance) -> Iterator[str]:
    """Yield the lines of the cell that defines the provided variables for `instance`."""
    settings = assignment.environments[0]
    is_registered = settings.id and settings.terminal_actions is not False
    yield from ["import gymnasium as gym"] if is_registered else ENV_IMPORTS
    yield _COMMON_IMPORTS
    if is_registered:
        options = "".join(f", {key}={value!r}" for key, value in settings.options.items())
        yield f"env_ = gym.make({settings.id!r}{options}).unwrapped"
        sizes = "int(env_.observation_space.n), int(env_.action_space.n)"
        yield f"env_.nS, env_.nA, P_ = {sizes}, env_.P"
    else:
        yield from [*format_table(instance.model.table), *format_environment(instance.model)]
    model = replace(instance.model, layout=assignment.layout.build_layout())
    roles = assignment.provided.items()  # `starter_code` defines the adapter's views
    provided = {name: role for name, role in roles if not role.startswith(VIEW_ROLE)}
    yield from format_provided_variables(provided, model)


def _format_signature(function_name: str, signature: Signature) -> str:
    """Return the `def` line of `function_name`. Only trailing parameters may have defaults."""
    parameters: list[str] = []
    allows_default = True
    for name, role in reversed(signature.roles.items()):
        default = repr(signature.defaults[name]) if name in signature.defaults else None
        if signature.defaults.get(name) == math.inf:
            default = "np.inf"
        elif role.startswith(FUNCTION_ROLE):
            default = role.removeprefix(FUNCTION_ROLE)
        elif role.startswith("initial_"):
            default = "None"
        allows_default = allows_default and default is not None
        parameters.insert(0, f"{name}={default}" if allows_default else name)
    return f"def {function_name}({', '.join(parameters)}):"
