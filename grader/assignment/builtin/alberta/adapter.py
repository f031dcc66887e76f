"""Presents an MDP as an object with `S`, `A` and `transitions(s, a)`."""

from typing import Any

import numpy as np

from grader.adapters.course import Adapter
from grader.adapters.model import MdpModel


class ParkingWorld:
    """The course's interface to `model`."""

    def __init__(self, model: MdpModel) -> None:
        self.S, self.A = list(range(model.n_states)), list(range(model.n_actions))
        self.num_spaces, self.num_prices = model.n_states - 1, model.n_actions
        roles = "transition_rewards", "transitions"
        self._outcomes = np.stack([model.build_view(role) for role in roles], axis=-1)

    def transitions(self, s: int, a: int) -> Any:
        """Return the reward and the probability of each next state after `a` in `s`."""
        return self._outcomes[s, a].copy()

    def support(self, s: int, a: int) -> list[tuple[int, float]]:
        """Return each next state after `a` in `s`, with its reward."""
        return list(enumerate(self._outcomes[s, a, :, 0]))

    def p(self, s_: int, r: float, s: int, a: int) -> Any:
        """Return the probability of the next state `s_` and the reward `r` after `a` in `s`."""
        reward, probability = self._outcomes[s, a, s_]
        return probability if r == reward else 0


class ParkingAdapter(Adapter):
    """Defines the role "view:env"."""

    def build_env_view(self, model: MdpModel) -> ParkingWorld:
        """Return `model` with the course's interface."""
        return ParkingWorld(model)
