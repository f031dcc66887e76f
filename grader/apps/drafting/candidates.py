"""Enumerates the roles that a function's parameters may have, the most plausible first.

Names and types only order and prune the candidates. Running the function decides.
"""

import ast
import heapq
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from pydantic import BaseModel

from grader.algorithms.registry import ALGORITHMS
from grader.algorithms.spec import AlgorithmSpec
from grader.apps.drafting.source import Function, Parameter
from grader.assignment.roles import (
    AUXILIARY_ROLES,
    FIXED_ROLES,
    FUNCTION_ROLE,
    INPUT_BY_ROLE,
    MODEL_ROLES,
    START_POLICY_ROLES,
)

_POLICY_NAMES = r"(\w+_)?(pi|policy)"
# A role that is not listed here matches its own name.
_NAME_PATTERNS = {
    "env": r"env\w*|mdp",
    "model": r"mdp",
    "table": r"p|model",
    "n_states": r"ns|n(um)?_?states?|states?_count",
    "n_actions": r"na|n(um)?_?actions?|actions?_count",
    "transitions": r"t|p|trans\w*",
    "state_rewards": r"r|reward\w*",
    "action_rewards": r"r|reward\w*",
    "transition_rewards": r"r|reward\w*",
    "gamma": r"\w*gamma|discount\w*",
    "threshold": r"tol\w*|theta|eps\w*|thresh\w*|delta",
    "steps": r"[hkn]|horizon|\w*(steps|sweeps|it|iters?|iterations?)",
    "episodes": r"\w*episodes",
    "values": r"[uv]|v_\w+|vpi|\w*value\w*|utilit\w+",
    "initial_values": r"[uv]0?|v_\w+|\w*(value|init)\w*",
    "q_values": r"q|q_\w+",
    "policy": _POLICY_NAMES,
    "policy_matrix": _POLICY_NAMES,
    "initial_policy": _POLICY_NAMES,
    "initial_policy_matrix": _POLICY_NAMES,
    "old_policy": _POLICY_NAMES,
    "old_policy_matrix": _POLICY_NAMES,
    "max_iterations": r"\w*(steps|sweeps|it|iters?|iterations?)",
    "state": r"s",
    "action": r"a",
}
# The kinds of value that a role can have. An input role that is not listed here can have any.
_KINDS_BY_ROLE = {
    "gamma": ("float", "int"),
    "threshold": ("float",),
    "steps": ("int",),
    "episodes": ("int",),
    "state": ("int",),
    "action": ("int",),
    "values": ("vector",),
    "initial_values": ("vector",),
    "q_values": ("matrix",),
    "policy": ("vector",),
    "policy_matrix": ("matrix",),
    "initial_policy": ("vector",),
    "initial_policy_matrix": ("matrix",),
    "old_policy": ("vector",),
    "old_policy_matrix": ("matrix",),
    "max_iterations": ("int", "float"),
}
# The roles that a usage suggests for a parameter whose value is unknown.
_ROLES_BY_USAGE = {
    "environment": ("env",),
    "container": ("table", "transitions", "action_rewards", "values", "q_values", "policy"),
    "index": ("state", "action"),
    "factor": ("gamma",),
    "bound": ("threshold",),
    "count": ("n_states", "n_actions", "steps", "episodes"),
}
_OMISSIBLE_PREFIX = "initial_"  # of the roles whose value is None in some cases
_MIN_ITERATION_CAP = 100  # a default this large is a safety limit, not an exact count
_MAX_COMBINATIONS = 20_000
# Candidates are tried in order of the sum of their parameters' costs.
_CONVENTIONAL_COST, _MATCHED_VIEW_COST, _TYPED_COST, _CONSTANT_COST, _UNTYPED_COST = 0, 1, 2, 3, 4


class ObservedValue(BaseModel):
    """The value of a variable, an argument or a default."""

    kind: str  # "stub" if it comes from a missing course module
    value: bool | int | float | None = None
    roles: tuple[str, ...] = ()  # of the MDP's views that equal it


def is_conventional_name(name: str, role: str) -> bool:
    """Return whether courses commonly use `name` for a variable with `role`."""
    return name == role or bool(re.fullmatch(_NAME_PATTERNS.get(role, role), name.lower()))


def count_named_words(function_name: str, algorithm: str) -> int:
    """Return the word count of `algorithm` if `function_name` has all of its words, else 0."""
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", "_", function_name).lower())
    expected = algorithm.split("_")
    return len(expected) * all(any(each[:4] == word[:4] for word in words) for each in expected)


def evaluate_default(
    parameter: Parameter, variables: Mapping[str, ObservedValue]
) -> ObservedValue | None:
    """Return the default of `parameter`, which may name one of `variables`, or None without one."""
    if parameter.default is None:
        return None
    text = ast.unparse(parameter.default)
    if re.fullmatch(r"(np|numpy|math)\.[iI]nf|float\('inf'\)", text):
        return ObservedValue(kind="float", value=float("inf"))
    with suppress(ValueError, TypeError):
        value = ast.literal_eval(re.sub(r"^int\((.*)\)$", r"\1", text))
        value = int(value) if text.startswith("int(") else value
        if value is None or isinstance(value, int | float):
            return ObservedValue(
                kind="none" if value is None else type(value).__name__, value=value
            )
    return variables.get(text, ObservedValue(kind="other"))


def list_specs(roles: Sequence[str]) -> list[AlgorithmSpec]:
    """Return the algorithms that take exactly the inputs among the argument `roles`."""
    inputs = [INPUT_BY_ROLE[role] for role in roles if role in INPUT_BY_ROLE]
    if len(set(inputs)) < len(inputs) or ("action" in inputs and "state" not in inputs):
        return []
    omissible = {INPUT_BY_ROLE[role] for role in roles if role.startswith(_OMISSIBLE_PREFIX)}
    return [
        spec
        for spec in ALGORITHMS.values()
        if {*spec.required_inputs} <= {*inputs} <= {*spec.required_inputs, *spec.optional_inputs}
        and omissible.isdisjoint(spec.required_inputs)
    ]


def generate_arguments(
    function: Function,
    first_call: Mapping[str, ObservedValue],
    variables: Mapping[str, ObservedValue],
) -> Iterator[dict[str, str]]:
    """Yield values of `arguments` for `function` that some algorithm takes, cheapest first.

    `first_call` holds the arguments with which the solution called it, if it did. `variables` are
    the solution's globals. A parameter whose default an assignment file cannot hold is omitted.
    """
    rankings = {
        parameter.name: ranking
        for parameter in function.parameters
        if (ranking := _rank_roles(parameter, first_call.get(parameter.name), variables))
    }
    options = list(rankings.values())
    # Each combination is pushed once, by advancing only positions from the last advanced one.
    heap = [(0.0, (0,) * len(options), 0)]
    for _ in range(_MAX_COMBINATIONS):
        if not heap:
            return
        cost, indices, first_position = heapq.heappop(heap)
        roles = [ranking[index][1] for ranking, index in zip(options, indices, strict=True)]
        views = [role for role in roles if role in MODEL_ROLES]
        if len(set(views)) == len(views) and list_specs(roles):
            yield dict(zip(rankings, roles, strict=True))
        for position in range(first_position, len(options)):
            ranking, index = options[position], indices[position]
            if index + 1 < len(ranking):
                advanced = (*indices[:position], index + 1, *indices[position + 1 :])
                next_cost = cost + ranking[index + 1][0] - ranking[index][0]
                heapq.heappush(heap, (next_cost, advanced, position))


def _rank_roles(
    parameter: Parameter, argument: ObservedValue | None, variables: Mapping[str, ObservedValue]
) -> list[tuple[float, str]]:
    """Return the cost of each role that `parameter` may have, given an observed `argument`."""
    default = evaluate_default(parameter, variables)
    if default and default.kind == "function" and isinstance(parameter.default, ast.Name):
        return [(0, FUNCTION_ROLE + parameter.default.id)]
    if default and default.kind == "bool":
        return [(0, str(default.value).lower())]
    if default and default.kind == "other" and not default.roles:
        return []
    sample = argument if argument and argument.kind not in ("stub", "none") else default
    costs: dict[str, float] = {}
    for role in dict.fromkeys([*MODEL_ROLES, *INPUT_BY_ROLE, *AUXILIARY_ROLES]):
        if role in START_POLICY_ROLES:
            continue  # a run with a given policy cannot distinguish them from "initial_policy"
        is_conventional = is_conventional_name(parameter.name, role)
        if role in AUXILIARY_ROLES and not is_conventional:
            continue  # it does not affect the output, so no run can confirm it
        cost: float = _UNTYPED_COST
        if sample and role in sample.roles:
            cost = _MATCHED_VIEW_COST
        elif sample and role in MODEL_ROLES:
            if not is_conventional or sample.kind == "none":
                continue
        elif sample and role in _KINDS_BY_ROLE:
            if not _fits_role(sample, role) or (default and not _fits_role(default, role)):
                continue
            cost = _TYPED_COST
        elif any(role in _ROLES_BY_USAGE[usage] for usage in parameter.usages):
            cost = _TYPED_COST
        if role.startswith(_OMISSIBLE_PREFIX):
            cost += -0.5 if default and default.kind == "none" else 0.5
        costs[role] = _CONVENTIONAL_COST + cost / 10 if is_conventional else cost
    if default and default.value is not None:
        costs["default"] = _CONSTANT_COST
        if default.value >= _MIN_ITERATION_CAP and "steps" in costs:
            costs["steps"] = _UNTYPED_COST
    elif not parameter.is_read or (default and default.kind == "none"):
        costs["none"] = _CONSTANT_COST
    if not parameter.is_read:  # no run can confirm a role that its name and value don't suggest
        costs = {r: cost for r, cost in costs.items() if cost < _TYPED_COST or r in FIXED_ROLES}
    return sorted(((cost, role) for role, cost in costs.items()), key=lambda pair: pair[0])


def _fits_role(sample: ObservedValue, role: str) -> bool:
    if role in ("gamma", "threshold") and sample.value is not None:
        return 0 < sample.value < 1 or (role == "gamma" and sample.value == 1)
    return sample.kind == "none" or sample.kind in _KINDS_BY_ROLE[role]
