"""The roles with which an assignment file describes variables, arguments and results."""

from typing import Literal, get_args

# Forms of the MDP, which a handout provides as variables or a function takes as arguments.
ModelRole = Literal[
    "env",
    "table",
    "model",
    "n_states",
    "n_actions",
    "states",
    "actions",
    "action_names",
    "transitions",
    "state_rewards",
    "action_rewards",
    "transition_rewards",
    "terminal",
    "available_actions",
]
HelperRole = Literal["reachable_states", "expected_value", "expected_values"]
Provided = Literal[ModelRole, HelperRole, "display"]
MODEL_ROLES: tuple[str, ...] = get_args(ModelRole)

InputName = Literal[
    "gamma",
    "threshold",
    "steps",
    "episodes",
    "temperature",
    "values",
    "q_values",
    "policy",
    "initial_policy",
    "state",
    "action",
]
START_POLICY_ROLES = ("start_policy", "start_policy_matrix")  # an initial policy that is never None
# The input of a case that each argument role carries.
INPUT_BY_ROLE: dict[str, InputName] = {
    "gamma": "gamma",
    "threshold": "threshold",
    "steps": "steps",
    "episodes": "episodes",
    "temperature": "temperature",
    "values": "values",
    "initial_values": "values",
    "q_values": "q_values",
    "policy": "policy",
    "policy_matrix": "policy",
    "initial_policy": "initial_policy",
    "initial_policy_matrix": "initial_policy",
    **dict.fromkeys(START_POLICY_ROLES, "initial_policy"),
    "state": "state",
    "action": "action",
}
# Roles that are the same in every case: a constant, or the parameter's entry in `defaults`.
FIXED_ROLES = ("false", "true", "none", "default")
# Roles whose values suit each case but do not affect its expected output.
AUXILIARY_ROLES = ("old_policy", "old_policy_matrix", "max_iterations")
FUNCTION_ROLE = "function:"  # followed by an exercise's name: the student's own function
PARAMETER_ROLE = "parameter:"  # followed by a key of the environment's `parameters`

# Results that are not compared with an expected table. A trailing question mark means that an
# answer may omit the result.
UngradedResult = Literal[
    "ignored", "count", "changed", "stable", "ignored?", "count?", "changed?", "stable?"
]
UNGRADED_RESULTS: tuple[str, ...] = get_args(UngradedResult)
FLAG_RESULTS = ("changed", "stable", "changed?", "stable?")  # checked against the old policy

Returned = Literal[
    "values",
    "value",
    "q_values",
    "action_values",
    "action_probabilities",
    "policy",
    "policy_matrix",
    "action",
    "values_by_step",
    "policy_by_step",
    "chance",
    UngradedResult,
]


# The complete tables that an algorithm computes.
OutputName = Literal["values", "q_values", "policy", "values_by_step", "policy_by_step", "chance"]


def list_return_roles(per_state: bool, per_action: bool) -> tuple[str, ...]:
    """Return the valid result roles of a function called `per_state` or `per_action`."""
    if per_action:
        return ("value",)
    if per_state:
        return "value", "action", "action_values", "action_probabilities"
    return *get_args(OutputName), "policy_matrix"


def get_output_name(returned: str, per_action: bool) -> str:
    """Return the table that holds a result with the role `returned`, given `per_action` calls."""
    value = "q_values" if per_action else "values"
    tables = {
        "value": value,
        "action_values": "q_values",
        "action": "policy",
        "action_probabilities": "policy",
        "policy_matrix": "policy",
    }
    return tables.get(returned, returned)
