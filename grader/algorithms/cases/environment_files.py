"""Loads an MDP from a file beside the assignment: a Python function, or arrays in an .npz file."""

import io
import sys
import zipfile
from collections.abc import Mapping
from functools import lru_cache
from types import ModuleType
from typing import Any

import numpy as np

from grader.assignment.schema import Assignment, Environment
from reference.mdp import MDP, build_state_mask

MAX_STATES, MAX_ACTIONS, MAX_OUTCOMES = 1024, 128, 2_500_000
_MAX_ARCHIVE_MB = 256  # uncompressed
_REQUIRED_ARRAYS, _OPTIONAL_ARRAYS = ("transitions", "rewards"), ("terminal", "available_actions")


def load_mdp(settings: Environment, assignment: Assignment) -> MDP:
    """Return the MDP in the file of `settings`, with the reward convention of `assignment`.

    Raises ValueError for an invalid MDP, and propagates any error of the instructor's function.
    """
    content = assignment.files[settings.file]
    if settings.function:
        function = getattr(_import_source(settings.file, content), settings.function, None)
        if not callable(function):
            raise ValueError(f"{settings.file} defines no function `{settings.function}`")
        model = function(**settings.options, **settings.parameters or {})
    else:
        model = _read_archive(content)
    if isinstance(model, Mapping) and any(isinstance(key, str) for key in model):
        mdp = _convert_arrays(model, assignment.rewards)
    else:
        mdp = _convert_table(getattr(getattr(model, "unwrapped", model), "P", model))
    if assignment.layout.costs:
        outcomes = mdp.outcomes._replace(reward=0.0 - mdp.outcomes.reward)
        state_rewards = None if mdp.state_rewards is None else 0.0 - mdp.state_rewards
        mdp = MDP(mdp.n_states, mdp.n_actions, outcomes, state_rewards)
    if not (is_used := mdp.available.any(axis=0)).all():
        raise ValueError(f"action {is_used.argmin()} is available in no state")
    return mdp if mdp.state_rewards is not None else mdp.with_convention(assignment.rewards)


def validate_size(n_states: int, n_actions: int, outcome_count: int = 0) -> None:
    """Raise ValueError if `n_states`, `n_actions` or `outcome_count` exceeds its limit."""
    if n_states > MAX_STATES or n_actions > MAX_ACTIONS:
        raise ValueError(
            f"an environment may have at most {MAX_STATES} states and {MAX_ACTIONS} actions; "
            f"got {n_states} states and {n_actions} actions"
        )
    if outcome_count > MAX_OUTCOMES:
        raise ValueError(
            f"an environment may have at most {MAX_OUTCOMES:,} outcomes; got {outcome_count:,}"
        )


@lru_cache(maxsize=16)
def _import_source(file_name: str, source: bytes) -> ModuleType:
    module = ModuleType("dpgrade_environment")
    sys.modules[module.__name__] = module  # dataclasses look up the module of their class
    exec(compile(source, file_name, "exec"), vars(module))
    return module


def _read_archive(content: bytes) -> dict[str, Any]:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        size_mb = sum(entry.file_size for entry in archive.infolist()) / 2**20
    if size_mb > _MAX_ARCHIVE_MB:
        raise ValueError(f"the arrays may have at most {_MAX_ARCHIVE_MB} MB; got {size_mb:.0f} MB")
    with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
        return dict(arrays)


def _convert_table(table: Any) -> MDP:
    if not isinstance(table, Mapping | list | tuple):
        raise ValueError(
            "the function must return a table, an environment with a table `P` or a dict of "
            f"arrays; got {type(table).__name__}"
        )
    validate_size(len(table), 0)
    mdp = MDP.from_table(table)
    validate_size(mdp.n_states, mdp.n_actions, len(mdp.outcomes.state))
    return mdp


def _convert_arrays(arrays: Mapping[str, Any], convention: str) -> MDP:
    if not set(_REQUIRED_ARRAYS) <= set(arrays) <= {*_REQUIRED_ARRAYS, *_OPTIONAL_ARRAYS}:
        raise ValueError(
            f"the arrays must be {' and '.join(_REQUIRED_ARRAYS)}, and optionally "
            f"{' and '.join(_OPTIONAL_ARRAYS)}; got {', '.join(map(str, arrays))}"
        )
    transitions, rewards = np.array(arrays["transitions"], float), np.asarray(arrays["rewards"])
    if transitions.ndim != 3 or transitions.shape[0] != transitions.shape[2]:
        raise ValueError(f"transitions must have the shape (S, A, S); got {transitions.shape}")
    if (rewards.ndim == 1) != (convention == "state"):
        shapes = "(S,)" if convention == "state" else "(S, A) or (S, A, S)"
        raise ValueError(
            f'with rewards = "{convention}", the array `rewards` must have the shape {shapes}; '
            f"got {rewards.shape}"
        )
    n_states, n_actions, _ = transitions.shape
    is_terminal = build_state_mask(n_states, arrays.get("terminal", ()))
    is_available = np.asarray(arrays.get("available_actions", transitions.any(axis=2)), bool)
    if is_available.shape != (n_states, n_actions):
        raise ValueError(
            f"available_actions must have the shape {n_states, n_actions}; got {is_available.shape}"
        )
    transitions[~is_available] = 0
    if (is_empty := is_available & ~transitions.any(axis=2) & ~is_terminal[:, None]).any():
        state, action = np.argwhere(is_empty)[0]
        raise ValueError(f"the probabilities of state {state}, action {action} sum to 0, not 1")
    validate_size(n_states, n_actions, int(np.count_nonzero(transitions)))
    # Probabilities that were stored as float32 sum to 1 only within their precision.
    totals = transitions.sum(axis=2, keepdims=True)
    np.divide(transitions, totals, out=transitions, where=np.abs(totals - 1) < 1e-6)
    return MDP.from_arrays(transitions, rewards, is_terminal | ~transitions.any(axis=(1, 2)))
