"""Supplies the initial values and policy that the methods require, and checks `nIterations`."""

from copy import deepcopy
from typing import Any

import numpy as np

from grader.adapters.course import Adapter, MalformedResultError
from grader.adapters.model import MdpModel

_MAX_COUNT = 3  # with nIterations=1; an answer may also count a first and a last step


class MdpClassAdapter(Adapter):
    """Defines the views of zeros, and replaces an absent initial policy."""

    def build_zeros_view(self, model: MdpModel) -> Any:
        """Return the value 0 for each state of `model`."""
        return np.zeros(model.n_states)

    def build_first_actions_view(self, model: MdpModel) -> Any:
        """Return the policy that takes action 0 in each state of `model`."""
        return np.zeros(model.n_states, dtype=int)

    def call_exercise(self, entry_point: Any, arguments: dict[str, Any]) -> Any:
        """Call `entry_point`, with action 0 everywhere if `arguments` has no initial policy."""
        if "initialPolicy" in arguments and arguments["initialPolicy"] is None:
            arguments["initialPolicy"] = self.build_first_actions_view(self.model)
        if "nIterations" not in arguments:
            return super().call_exercise(entry_point, arguments)
        limited_arguments = deepcopy(arguments) | {"nIterations": 1}
        results = super().call_exercise(entry_point, arguments)
        if (count := self._get_count(results)) > _MAX_COUNT:
            results = deepcopy(results)  # the next call may reuse the buffers
            limited_results = super().call_exercise(entry_point, limited_arguments)
            if repr(limited_results) == repr(results):
                raise MalformedResultError(f"With nIterations=1, it still ran {count} iterations.")
        return results

    def _get_count(self, results: Any) -> Any:
        """Return the number of iterations in `results`, or 0 if they have none."""
        index = self.signature.returns.index("count")
        count = results[index] if isinstance(results, list | tuple) and results[index:] else 0
        return count if isinstance(count, int | float | np.integer) else 0
