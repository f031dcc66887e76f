"""A course's conventions for tables: axis orders, the fields of an outcome, and costs.

dpgrade computes with rewards and with one order of axes. `Layout` converts at the boundary.
"""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

OUTCOME_FIELDS = ("probability", "next_state", "reward", "terminated")
# The default axes of each role whose axes a course may reorder.
DEFAULT_AXES: Mapping[str, tuple[str, ...]] = MappingProxyType(
    {
        "transitions": ("state", "action", "next_state"),
        "transition_rewards": ("state", "action", "next_state"),
        "action_rewards": ("state", "action"),
        "q_values": ("state", "action"),
        "policy_matrix": ("state", "action"),
    }
)
# The roles that hold rewards or values, which are negated for a course that minimizes costs.
_SIGNED_ROLES = frozenset(
    {"state_rewards", "action_rewards", "transition_rewards"}
    | {"values", "value", "q_values", "action_values", "values_by_step"}
)


def get_base_role(role: str) -> str:
    """Return the role whose values have the same form as those of `role`."""
    return role.removeprefix("initial_").removeprefix("start_").removeprefix("old_")


class Layout(NamedTuple):
    """The conventions of one course. The default is dpgrade's own."""

    axes: tuple[tuple[str, tuple[str, ...]], ...] = ()  # pairs of a role and its axes
    outcome: tuple[str, ...] = OUTCOME_FIELDS
    costs: bool = False

    @property
    def changes_outcomes(self) -> bool:
        """Whether the course's outcome tuples differ from gymnasium's."""
        return self.costs or self.outcome != OUTCOME_FIELDS

    def get_axes(self, role: str) -> tuple[str, ...]:
        """Return the course's axes for `role`; none if they cannot be reordered."""
        role = get_base_role(role)
        return dict(self.axes).get(role) or DEFAULT_AXES.get(role, ())

    def get_permutation(self, role: str) -> tuple[int, ...] | None:
        """Return the argument of `np.transpose` that gives the course's axes of `role`, if any."""
        axes, default_axes = self.get_axes(role), Layout().get_axes(role)
        return None if axes == default_axes else tuple(map(default_axes.index, axes))

    def is_negated(self, role: str) -> bool:
        """Return whether the course's numbers for `role` have the opposite sign."""
        return self.costs and role in _SIGNED_ROLES

    def export_value(self, role: str, value: Any) -> Any:
        """Convert `value`, which has `role`, to the course's form. The result may be `value`."""
        if value is None:
            return None
        if role == "table" and self.changes_outcomes:
            return {
                state: {
                    action: list(map(self._export_outcome, outcomes))
                    for action, outcomes in row.items()
                }
                for state, row in value.items()
            }
        if permutation := self.get_permutation(role):
            value = value.transpose(permutation).copy()
        return 0.0 - value if self.is_negated(role) else value  # unary minus would give -0.0

    def import_array(self, role: str, array: Any) -> Any:
        """Convert `array`, which has `role`, from the course's form."""
        if permutation := self.get_permutation(role):
            array = array.transpose([permutation.index(axis) for axis in range(len(permutation))])
        return 0.0 - array if self.is_negated(role) else array

    def format_export(self, role: str, expression: str) -> str:
        """Return code that applies `export_value` for `role` to the code `expression`."""
        if role == "table" and self.changes_outcomes:
            fields = ", ".join(self.outcome)
            fields = fields.replace("reward", "0.0 - reward") if self.costs else fields
            outcomes = f"[({fields}) for {', '.join(OUTCOME_FIELDS)} in outcomes]"
            row = f"{{a: {outcomes} for a, outcomes in row.items()}}"
            return f"{{s: {row} for s, row in {expression}.items()}}"
        if permutation := self.get_permutation(role):
            expression = f"np.transpose({expression}, {permutation})"
        return f"(0.0 - {expression})" if self.is_negated(role) else expression

    def _export_outcome(self, outcome: tuple[Any, ...]) -> tuple[Any, ...]:
        fields = dict(zip(OUTCOME_FIELDS, outcome, strict=True))
        if self.costs:
            fields["reward"] = 0.0 - fields["reward"]
        return tuple(fields[name] for name in self.outcome)
