"""Validates environment files and problems given by parameters.

Each function yields one message per problem, starting with the key to fix.
"""

from collections.abc import Iterator

from grader.assignment.roles import MODEL_ROLES
from grader.assignment.schema import Assignment, Environment, Exercise

_ONE_BACKUP_ALGORITHMS = ("q_from_v", "bellman_backup", "greedy_policy")
_NEEDS_PARAMETERS = "needs a problem given by `parameters`; remove it"


def validate_environments(assignment: Assignment) -> Iterator[str]:
    """Yield the problems of the environments of `assignment`, and of settings that need them."""
    for number, environment in enumerate(assignment.environments, 1):
        key = f"environments[{number}]"
        sources = [name for name in ("id", "outcomes", "file") if getattr(environment, name)]
        if len(sources) != 1:
            given = "neither" if not sources else "both" if len(sources) == 2 else "all three"
            yield (
                f"{key}: give either a gymnasium `id` or the `outcomes` of an MDP, or else a "
                f"`file`; got {given}"
            )
        problems = _validate_environment(environment, assignment.environments[0])
        yield from (f"{key}.{problem}" for problem in problems)
    for exercise in assignment.exercises:
        problems = _validate_exercise(exercise, assignment)
        yield from (f"exercises[{exercise.name}].{problem}" for problem in problems)
    if assignment.is_parametric:
        if set(assignment.provided.values()) - {"display"}:
            yield "provided: a problem given by `parameters` provides no MDP; remove it"
        if assignment.adapter and any(
            e.first_action or e.state_shape for e in assignment.environments
        ):
            yield (
                "adapter: cannot be combined with `first_action` or `state_shape`; remove those, "
                "and define label_state and label_action in the adapter"
            )
        if assignment.goal_chart:
            yield "goal_chart: a problem given by `parameters` has none; remove it"


def _validate_environment(environment: Environment, first: Environment) -> Iterator[str]:
    file, parameters = environment.file, environment.parameters
    if file and not file.endswith((".py", ".npz")):
        yield f'file: must end in .py or .npz; got "{file}"'
    if file.endswith(".py") != bool(environment.function):
        yield "function: required with a .py `file`, and not allowed otherwise"
    if file.endswith(".npz") and environment.options:
        yield "options: an .npz file takes none; remove them"
    if parameters is not None and not environment.function:
        yield "parameters: needs a .py `file` with a `function` that takes them"
    if (parameters is None) != (first.parameters is None):
        yield "parameters: give them in every environment, or in none"
    elif parameters is None:
        for key in ("hidden_parameters", "first_action", "state_shape"):
            if getattr(environment, key):
                yield f"{key}: {_NEEDS_PARAMETERS}"
    else:
        if parameters.keys() != (first.parameters or {}).keys():
            yield f"parameters: must have the first environment's names; got {list(parameters)}"
        for key in ("file", "function", "options", "first_action"):
            if getattr(environment, key) != getattr(first, key):
                yield f"{key}: must equal the first environment's, because answers hard-code it"
        for name, (low, high) in environment.hidden_parameters.items():
            if name not in parameters:
                yield f"hidden_parameters.{name}: is not in `parameters`; add it there"
            if low > high:
                yield f"hidden_parameters.{name}: must be [minimum, maximum]; got {[low, high]}"


def _validate_exercise(exercise: Exercise, assignment: Assignment) -> Iterator[str]:
    if not assignment.is_parametric:
        for key in ("sampled_states", "probability_tolerance"):
            if getattr(exercise, key):
                yield f"{key}: {_NEEDS_PARAMETERS}"
        return
    roles = set(exercise.arguments.values())
    for role in sorted(roles & set(MODEL_ROLES)):
        yield f'arguments: a problem given by `parameters` has no "{role}"; remove it'
    if exercise.builds_on:
        yield "builds_on: a problem given by `parameters` has no dependency stubs; remove it"
    if exercise.sampled_states and not exercise.has_input("state"):
        yield 'sampled_states: needs a parameter with the role "state"; remove it'
    if exercise.probability_tolerance and exercise.algorithm not in _ONE_BACKUP_ALGORITHMS:
        yield f"probability_tolerance: applies only to {', '.join(_ONE_BACKUP_ALGORITHMS)}"
    share = assignment.handout_share if exercise.handout_share is None else exercise.handout_share
    varied = {name for each in assignment.environments for name in each.hidden_parameters}
    takes_table = any(map(exercise.has_input, ("values", "q_values", "policy")))
    if share < 1 and not takes_table and varied.isdisjoint(exercise.parameter_names):
        yield (
            "arguments: hidden cases would repeat the public ones; take a parameter that is in "
            "`hidden_parameters`, or set handout_share = 1"
        )
