"""Presents an MDP as a dict of `(next state, probability, reward)` lists by state and action."""

from typing import Any

from grader.adapters.course import Adapter
from grader.adapters.model import MdpModel


class OutcomeDictAdapter(Adapter):
    """Defines the role "view:outcomes"."""

    def label_state(self, model: MdpModel, state: int) -> int:
        """Return `state`. With labels, a policy is a dict that may omit terminal states."""
        return state

    def build_outcomes_view(self, model: MdpModel) -> dict[Any, list[Any]]:
        """Return the outcomes of `model`. Terminal states have no keys."""
        return {
            (state, action): [
                (next_state, probability, reward) for probability, next_state, reward, _ in outcomes
            ]
            for state, row in self.build_labelled_table(model).items()
            for action, outcomes in row.items()
        }
