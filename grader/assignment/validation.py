"""The rules that span several settings and hold for every algorithm.

Each function yields one message per problem, starting with the key to fix.
"""

import difflib
import math
from collections import Counter
from collections.abc import Collection, Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import PurePosixPath
from zoneinfo import ZoneInfo

from grader.adapters.interface import STEP_RESULT
from grader.adapters.layout import DEFAULT_AXES, OUTCOME_FIELDS
from grader.assignment.entry_points import validate_entry_points
from grader.assignment.environments import validate_environments
from grader.assignment.pytest_files import validate_pytest_exercises
from grader.assignment.roles import UNGRADED_RESULTS
from grader.assignment.schema import Assignment, Deadline, Exercise


def validate_assignment(assignment: Assignment) -> Iterator[str]:
    """Yield the problems of `assignment` that can be found without knowing its algorithms."""
    if assignment.exercises and not assignment.environments:
        yield "environments: must have at least 1 item; got []"
    yield from validate_pytest_exercises(assignment)
    names = [exercise.name for exercise in assignment.all_exercises]
    names += [question.name for question in assignment.questions]
    for name, count in Counter(names).items():
        if count > 1 or name in assignment.provided:
            yield (
                f"exercises[{name}].name: `{name}` is used twice among exercises, questions and "
                "`provided`; rename one"
            )
    if assignment.files:
        yield "files: no such setting; did you mean `public_files`?"
    yield from _validate_fallback_modules(assignment)
    yield from validate_environments(assignment)
    if assignment.rewards != "state" and "state_rewards" in assignment.provided.values():
        yield f'provided: `state_rewards` needs rewards = "state"; got "{assignment.rewards}"'
    for exercise in assignment.exercises:
        yield from (f"exercises[{exercise.name}].{each}" for each in _validate_exercise(exercise))
    try:
        TopologicalSorter({each.name: each.builds_on for each in assignment.exercises}).prepare()
    except CycleError as error:
        cycle = error.args[1]
        yield (
            f"exercises[{cycle[0]}].builds_on: {' -> '.join(cycle)} is a cycle; "
            "remove one dependency"
        )
    yield from _validate_layout(assignment)
    yield from _validate_variables(assignment)
    if assignment.whole_notebook and any(assignment.file_patterns.values()):
        yield "whole_notebook: it runs one file, so no exercise may set `file`; remove one of them"
    yield from validate_entry_points(assignment)
    if assignment.deadline:
        yield from _validate_time_zone(assignment.deadline)


def _validate_fallback_modules(assignment: Assignment) -> Iterator[str]:
    names = list(assignment.handout_modules)
    for path in map(PurePosixPath, assignment.fallback_modules):
        if path.suffix != ".py" or not path.stem.isidentifier():
            yield f'fallback_modules: give a module\'s file, as in "course/util.py"; got "{path}"'
        elif path.stem in names:
            yield (
                f"fallback_modules: `{path.stem}` is listed twice here and in `handout_modules`; "
                "remove one"
            )
        names.append(path.stem)


def validate_choices(key: str, values: Collection[str], choices: Collection[str]) -> Iterator[str]:
    """Yield a message about `key` for each of `values` that is not among `choices`."""
    for value in values:
        if value in choices:
            continue
        if matches := difflib.get_close_matches(value, choices, n=1):
            fix = f"did you mean `{matches[0]}`?"
        else:
            fix = f"choose from {', '.join(choices)}" if choices else "remove it"
        yield f"{key}: `{value}` is not valid here; {fix}"


def _validate_variables(assignment: Assignment) -> Iterator[str]:
    used_names = {exercise.name for exercise in assignment.exercises}
    for exercise in assignment.exercises:
        key, variables = f"exercises[{exercise.name}]", exercise.result_variables
        parameters = exercise.arguments if variables else ()
        yield from validate_choices(f"{key}.input_variables", exercise.input_variables, parameters)
        if STEP_RESULT in variables:
            has_inputs = {"env", "state"} <= set(exercise.arguments.values())
            if not has_inputs or len(variables) > 1 or exercise.returns != ("action",):
                yield (
                    f'{key}.result_variables: "{STEP_RESULT}" must be the only item, with '
                    'returns = ["action"] and arguments with the roles "env" and "state"'
                )
        elif variables:
            if len(variables) != len(exercise.returns) or not all(map(str.isidentifier, variables)):
                yield (
                    f"{key}.result_variables: must name one variable for each of "
                    f"{list(exercise.returns)}; got {list(variables)}"
                )
            for name in sorted(used_names.intersection(variables)):
                yield (
                    f"{key}.result_variables: `{name}` is already an exercise or another "
                    "exercise's variable; use a different name"
                )
            used_names.update(variables)


def _validate_layout(assignment: Assignment) -> Iterator[str]:
    layout = assignment.layout.build_layout()
    for role, axes in layout.axes:
        if sorted(axes) != sorted(DEFAULT_AXES[role]):
            yield (
                f"layout.{role}: must list {', '.join(DEFAULT_AXES[role])} once each, in any "
                f"order; got {list(axes)}"
            )
    if sorted(layout.outcome) not in (sorted(OUTCOME_FIELDS), sorted(OUTCOME_FIELDS[:3])):
        yield (
            "layout.outcome: must list probability, next_state, reward and optionally terminated "
            f"once each, in any order; got {list(layout.outcome)}"
        )
    roles = {role for exercise in assignment.exercises for role in exercise.arguments.values()}
    if layout.changes_outcomes and "env" in {*roles, *assignment.provided.values()}:
        yield (
            'layout: the role "env" always has gymnasium\'s outcomes and rewards; with `outcome` '
            'or `costs`, use the role "model" or "table"'
        )


def _validate_time_zone(deadline: Deadline) -> Iterator[str]:
    example = 'such as "Europe/Paris"'
    if deadline.timezone is None and deadline.due.tzinfo is None:
        yield (
            f"deadline.timezone: required, because due = {deadline.due.isoformat()} has no UTC "
            f"offset; give an IANA time zone, {example}"
        )
    try:
        ZoneInfo(deadline.timezone or "UTC")
    except (KeyError, ValueError, OSError):
        yield f'deadline.timezone: must be an IANA time zone, {example}; got "{deadline.timezone}"'


def _validate_exercise(exercise: Exercise) -> Iterator[str]:
    if exercise.has_input("action") and not exercise.has_input("state"):
        yield 'arguments: the role "action" needs a parameter with the role "state"; add one'
    yield from validate_choices("defaults", exercise.defaults, exercise.arguments)
    for name, role in exercise.arguments.items():
        default = exercise.defaults.get(name)
        if role == "default" and default is None:
            yield f'defaults.{name}: required, because `{name}` has the role "default"; add it'
        if role == "temperature" and default is not None and default <= 0:
            yield f"defaults.{name}: a temperature must be above 0; got {default}"
        if role == "threshold" and default is not None and not 0 < default < 1:
            yield f"defaults.{name}: a threshold must be in (0, 1); got {default}"
        may_be_infinite = role in ("max_iterations", "steps", "default")
        if default and not (math.isfinite(default) or (may_be_infinite and default > 0)):
            yield f'defaults.{name}: must be finite for the role "{role}"; got {default}'
    if set(exercise.returns) <= set(UNGRADED_RESULTS):
        yield 'returns: every result is "ignored", so nothing would be graded; name a result'
    has_flag = any(role.startswith(("changed", "stable")) for role in exercise.returns)
    if has_flag and not any(role.startswith("old_policy") for role in exercise.arguments.values()):
        yield 'returns: "changed" and "stable" need a parameter with the role "old_policy"; add one'
    if "layout" in exercise.model_fields_set:
        yield "layout: this setting applies to the whole assignment; move it to the top level"
    if not exercise.has_input("gamma") and len(exercise.gammas) > 1:
        yield (
            'gammas: must have one value, because no argument has the role "gamma"; '
            f"got {list(exercise.gammas)}. Keep the one that the handout fixes."
        )
    if exercise.given_values and not exercise.has_input("values"):
        yield 'given_values: no parameter has the role "values"; add one, or remove this setting'
