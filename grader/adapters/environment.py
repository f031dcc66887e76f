"""The `env` that student code receives: the handout's gymnasium environment, with another table.

`source.py` copies the methods of `DiscreteEnv` and `WrapperMixin` into starters and snippets, so
they may use only gymnasium and `categorical_sample`.
"""

import copy
import json
import sys
import warnings
from functools import cache
from typing import Any, ClassVar

import gymnasium
import gymnasium.envs.toy_text
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.envs.toy_text.utils import categorical_sample

from grader.adapters.model import MdpModel, Table

_make = gymnasium.make  # the harness replaces `gymnasium.make` for student code
_GRID_ATTRIBUTES = ("desc", "nrow", "ncol", "shape")


class RolloutSkipped(BaseException):
    """Aborts a top-level statement that runs episodes: they are slow, and may not terminate."""


class DiscreteEnv(gymnasium.Env[Any, Any]):
    """An environment defined by its table. Course modules for gym 0.21 and older subclass it."""

    def __init__(
        self, state_count: int, action_count: int, table: Table, start_distribution: Any
    ) -> None:
        self.nS, self.nA, self.P = state_count, action_count, table
        self.isd = self.initial_state_distrib = start_distribution
        self.observation_space, self.action_space = _Discrete(state_count), _Discrete(action_count)
        self.s, self.lastaction = 0, None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        """Sample a start state, after seeding the generator if `seed` is given."""
        super().reset(seed=seed)
        self.s = int(categorical_sample(self.initial_state_distrib, self.np_random))
        return self.s, {"prob": 1}

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict[str, Any]]:
        """Sample an outcome of `action` in the current state."""
        outcomes = self.P[self.s][action]
        index = categorical_sample([outcome[0] for outcome in outcomes], self.np_random)
        probability, self.s, reward, terminated = outcomes[index]
        self.lastaction = action
        return self.s, reward, terminated, False, {"prob": probability}


class WrapperMixin(gymnasium.Env[Any, Any]):
    """Adds the step limit, and the attributes that the wrappers of old gym versions provided."""

    _elapsed_steps = 0
    _max_episode_steps: int | None = None

    def __getattr__(self, name: str) -> Any:
        if name == "env":
            return self
        raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")

    def seed(self, seed: int | None = None) -> None:
        """Seed the generator with `seed`."""
        gymnasium.Env.reset(self, seed=seed)

    def reset(self, *, seed: int | None = None, **options: Any) -> Any:
        """Start an episode, after seeding the generator if `seed` is given."""
        self._elapsed_steps = 0
        return super().reset(seed=seed)

    def step(self, action: Any) -> Any:
        """Take `action`, and truncate the episode at the step limit."""
        state, reward, terminated, _, info = super().step(int(action))
        self._elapsed_steps += 1
        truncated = self._elapsed_steps == self._max_episode_steps
        return state, reward, terminated, truncated, info

    def render(self, *args: Any, **options: Any) -> Any:
        """Return text if `render_mode` is "ansi", and otherwise None."""
        return super().render() if self.render_mode == "ansi" else None


class SuppliedEnv(WrapperMixin):
    """The base of every environment in the sandbox: deterministic, and able to skip rollouts."""

    allows_rollouts: ClassVar[bool] = True

    def reset(self, *, seed: int | None = None, **options: Any) -> Any:
        """Start an episode. If the generator is unseeded, `seed` defaults to 0."""
        return super().reset(seed=0 if seed is None and self._np_random is None else seed)

    def step(self, action: Any) -> Any:
        """Take `action`, or raise `RolloutSkipped` unless `allows_rollouts` is set."""
        if not self.allows_rollouts:
            raise RolloutSkipped
        return super().step(action)


class _Discrete(gymnasium.spaces.Discrete):
    """A space that is seeded on first use, because seeding costs more than most calls do."""

    @property
    def np_random(self) -> np.random.Generator:
        if self._np_random is None:
            self.seed(0)
        return super().np_random


def build_environment(model: MdpModel) -> Any:
    """Return a new instance of the class that `model.gymnasium_id` names, holding `model`."""
    environment = copy.copy(_build_template(model.gymnasium_id, model.gymnasium_options))
    replace_table(environment, model)
    return environment


def collect_constants(model: MdpModel) -> dict[str, Any]:
    """Return the constants, such as `LEFT`, of the module that defines the environment of `model`.

    Course modules copy these constants.
    """
    base_class = type(_build_template(model.gymnasium_id, model.gymnasium_options)).__bases__[-1]
    attributes = vars(sys.modules[base_class.__module__]) if base_class is not DiscreteEnv else {}
    return {name: value for name, value in attributes.items() if name.isupper()}


def replace_table(environment: Any, model: MdpModel) -> None:
    """Set the table of `environment`, and every attribute derived from it, to that of `model`."""
    attributes = vars(environment)
    if model.tiles:
        environment.desc = np.asarray(model.tiles, dtype="c")
        environment.nrow, environment.ncol = environment.shape = environment.desc.shape
    elif "nrow" in attributes or attributes.get("nS") != model.n_states:
        # The grid belongs to another MDP.
        for name in _GRID_ATTRIBUTES:
            attributes.pop(name, None)
    start_distribution = np.bincount([model.start], minlength=model.n_states).astype(float)
    DiscreteEnv.__init__(
        environment, model.n_states, model.n_actions, model.copy_table(), start_distribution
    )
    attributes.update(
        s=model.start, reward_range=model.reward_range, _max_episode_steps=model.step_limit
    )


@cache
def _build_template(gymnasium_id: str | None, options_json: str) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):
            wrapped = _make(gymnasium_id or "", **json.loads(options_json) | {"render_mode": None})
        template: Any = wrapped.unwrapped
        template.spec, template.nS = wrapped.spec, len(template.P)
    except Exception:  # the MDP has no id, or its class is not importable in the sandbox
        template = DiscreteEnv.__new__(DiscreteEnv)
        template.spec = EnvSpec("Supplied-v0")
    template.__class__ = _export_class(
        type(type(template).__name__, (SuppliedEnv, type(template)), {})
    )
    return template


def _export_class(cls: type) -> type:
    """Make `cls` importable by pickle, although student code cannot import this module."""
    cls.__module__, cls.__qualname__ = "gymnasium.envs", f"{cls.__name__}{id(cls)}"
    setattr(gymnasium.envs, cls.__qualname__, cls)
    return cls


_export_class(_Discrete)
