"""The handout's environments, as the assignment file describes them."""

import json
import math
import traceback
import warnings
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

import reference
from grader.algorithms.cases.environment_files import load_mdp, validate_size
from grader.algorithms.mdp_data import export_mdp
from grader.assignment.schema import Assignment, Environment
from grader.errors import InputError
from grader.suite import ProblemInstance
from reference.mdp import MDP, Convention

_ACTION_NAMES = {
    "FrozenLakeEnv": ("left", "down", "right", "up"),
    "CliffWalkingEnv": ("up", "right", "down", "left"),
    "TaxiEnv": ("south", "north", "east", "west", "pickup", "dropoff"),
}
_CLIFF = ("F" * 12,) * 3 + ("S" + "C" * 10 + "G",)


def build_handout_instances(assignment: Assignment) -> list[ProblemInstance]:
    """Return an instance for each environment of `assignment`. Raises InputError."""
    return [
        build_instance(settings, assignment, f"environments[{number}]")
        for number, settings in enumerate(assignment.environments, 1)
    ]


def build_instance(settings: Environment, assignment: Assignment, key: str) -> ProblemInstance:
    """Return the instance that `settings` describes. Raises an InputError that names `key`."""
    if assignment.layout.costs:
        rows = tuple((*row[:4], 0.0 - row[4], row[5]) for row in settings.outcomes)
        settings = settings.model_copy(update={"outcomes": rows})
    try:
        if settings.file:
            instance = _load_file_instance(settings, assignment)
        elif settings.id:
            instance = _load_gymnasium_instance(settings, assignment.rewards)
        else:
            instance = _build_tabular_instance(settings, assignment.rewards)
    except Exception as error:  # a constructor or an instructor's function may raise any error
        raise InputError(f"{key}: {_describe_error(error, settings)}") from error
    if len(instance.action_names) != instance.mdp.n_actions:
        raise InputError(
            f"{key}.action_names must have one name for each of the "
            f"{instance.mdp.n_actions} actions; got {len(instance.action_names)}."
        )
    instance = _add_map(instance, settings.map, key) if settings.map else instance
    if not instance.decision_mask.any():
        raise InputError(f"{key}: every state is terminal. Add a state in which the agent acts.")
    if not assignment.is_parametric and _hides_termination(assignment, instance):
        raise InputError(
            f"{key}: its terminal states are not self-loops without reward, so answers need "
            'to know them. Add "terminated" to `layout.outcome`, or supply the role "terminal".'
        )
    return instance


def _describe_error(error: Exception, settings: Environment) -> str:
    message = str(error).rstrip(".")
    if settings.id:
        return f"{message}. Check `id` and `options` against gymnasium's documentation."
    if not settings.file:
        return f"{message}. Fix `outcomes`."
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if frame.filename == settings.file:
            return f"{type(error).__name__}: {message}. Fix line {frame.lineno} of {settings.file}."
    return f"{message}. Fix {settings.file}."


def _load_file_instance(settings: Environment, assignment: Assignment) -> ProblemInstance:
    mdp = _apply_terminal_actions(settings, load_mdp(settings, assignment))
    if settings.state_shape and math.prod(settings.state_shape) != mdp.n_states:
        raise ValueError(
            f"state_shape={list(settings.state_shape)} does not match the {mdp.n_states} states"
        )
    return ProblemInstance(
        settings.name or "the handout's MDP",
        export_mdp(mdp),
        settings.action_names or build_action_names(mdp.n_actions, settings.first_action),
        parameters=settings.parameters,
        first_action=settings.first_action,
        state_shape=settings.state_shape,
    )


def _add_map(instance: ProblemInstance, tiles: tuple[str, ...], key: str) -> ProblemInstance:
    """Return `instance` on the grid `tiles`. `key` names its environment in an InputError."""
    letters, state_count = "".join(tiles), instance.mdp.n_states
    if len(letters) != state_count or len(set(map(len, tiles))) > 1 or not letters.isascii():
        raise InputError(
            f"{key}.map must have rows of equal length, with one ASCII letter for each of the "
            f"{state_count} states; got {list(tiles)}."
        )
    if not set(instance.action_names) <= set(_ACTION_NAMES["FrozenLakeEnv"]):
        raise InputError(
            f"{key}.map needs `action_names` among left, down, right and up; "
            f"got {list(instance.action_names)}."
        )
    return replace(instance, tiles=tiles, directions=instance.action_names)


def _hides_termination(assignment: Assignment, instance: ProblemInstance) -> bool:
    """Return whether the outcome tuples of `assignment` lack a flag that `instance` needs."""
    roles = {role for exercise in assignment.exercises for role in exercise.arguments.values()}
    is_redundant = instance.absorbing and assignment.rewards == "transition"
    return not (
        is_redundant
        or "terminated" in assignment.layout.build_layout().outcome
        or "terminal" in {*roles, *assignment.provided.values()}
    )


def build_action_names(count: int, first_action: int = 0) -> tuple[str, ...]:
    """Return default names for `count` actions, numbered from `first_action`."""
    return tuple(f"action {first_action + action}" for action in range(count))


def _load_gymnasium_instance(settings: Environment, rewards: Convention) -> ProblemInstance:
    import gymnasium  # slow to import, and an MDP that is written out doesn't need it

    with warnings.catch_warnings(action="ignore"):
        env = gymnasium.make(settings.id or "", **settings.options)
    unwrapped: Any = env.unwrapped
    class_name = type(unwrapped).__name__
    validate_size(len(getattr(unwrapped, "P", ())), int(getattr(env.action_space, "n", 0)))
    mdp = reference.from_gymnasium(env, rewards)
    tiles = (
        tuple(b"".join(row).decode() for row in unwrapped.desc)
        if class_name == "FrozenLakeEnv"
        else ()
    )
    return ProblemInstance(
        name=settings.name or settings.id or "",
        mdp=export_mdp(_apply_terminal_actions(settings, mdp)),
        gymnasium_id=settings.id,
        gymnasium_options=json.dumps(settings.options, default=str),
        action_names=settings.action_names
        or _ACTION_NAMES.get(class_name)
        or build_action_names(mdp.n_actions),
        tiles=_CLIFF if class_name == "CliffWalkingEnv" else tiles,
        directions=_ACTION_NAMES.get(class_name, ()),
        starts=tuple(np.flatnonzero(getattr(unwrapped, "initial_state_distrib", [1])).tolist())
        or (0,),
        step_limit=env.spec.max_episode_steps if env.spec else None,
    )


def _build_tabular_instance(settings: Environment, rewards: Convention) -> ProblemInstance:
    rows = settings.outcomes
    n_states, n_actions = (
        1 + max(max(row[0], row[3]) for row in rows),
        1 + max(row[1] for row in rows),
    )
    validate_size(n_states, n_actions)
    outcomes: defaultdict[tuple[int, int], list[Any]] = defaultdict(list)
    for state, action, *outcome in rows:
        if min(state, action) < 0:
            raise ValueError(
                f"states and actions must be at least 0; got state {state}, action {action}"
            )
        outcomes[state, action].append(outcome)
    listed_states = {row[0] for row in rows}
    terminal_states = {row[3] for row in rows if row[5]} - listed_states
    if missing_states := set(range(n_states)) - listed_states - terminal_states:
        raise ValueError(
            f"state {min(missing_states)} has no rows, and no terminated outcome enters it"
        )
    has_action_sets = len(outcomes) < len(listed_states) * n_actions
    for state in () if has_action_sets and not settings.terminal_actions else terminal_states:
        # A terminal state needs no rows. Its reward is the maximum over the outcomes that enter it,
        # so its self-loop must not exceed a negative one.
        entry_reward = max(row[4] for row in rows if row[3] == state) if rewards == "state" else 0
        outcomes.update(
            {
                (state, action): [(1, state, min(0, entry_reward), True)]
                for action in range(n_actions)
            }
        )
    mdp = MDP.from_table(
        [[outcomes[s, a] for a in range(n_actions)] for s in range(n_states)], rewards
    )
    return ProblemInstance(
        settings.name or "the handout's MDP",
        export_mdp(_apply_terminal_actions(settings, mdp)),
        settings.action_names or build_action_names(n_actions),
    )


def _apply_terminal_actions(settings: Environment, mdp: MDP) -> MDP:
    if settings.terminal_actions is False:
        return mdp.restrict_actions(~mdp.terminal[:, None])
    return mdp
