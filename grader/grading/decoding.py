"""Validates and decodes the kernel's answer to one case. Student code can forge any part of it."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import product
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, NonNegativeInt

from grader.adapters.labels import MAX_LABEL_LENGTH
from grader.assignment.roles import FLAG_RESULTS, UNGRADED_RESULTS, get_output_name
from grader.suite import Array, CaseInputs, Mask, ProblemInstance, Tables

Text = Annotated[
    str,
    AfterValidator(lambda text: text.encode(errors="replace").decode().replace("\0", "")[:100_000]),
]
Label = Annotated[
    str, AfterValidator(lambda text: "".join(filter(str.isprintable, text[:MAX_LABEL_LENGTH])))
]
# A cell number or a module's path in the scratch directory, and a line.
Frame = tuple[int | Text, int]
StackFrames = tuple[Frame, ...]  # outermost first
Limit = Literal["cpu", "wall", "memory", "crash", "result", "processes"]

_ROW_SUM_TOLERANCE = 0.02  # accepts 0.33 for a third
_STOCHASTIC_POLICIES = ("policy_matrix", "action_probabilities")
_TABLES_BY_ACTION = ("q_values", "policy_matrix")
_MAX_TUPLE_LENGTH = 8  # of a result with extra items, such as a sweep count


class Error(BaseModel):
    """An exception that student code raised."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    type: Text
    message: Text
    stack_frames: StackFrames
    name: Text  # of the module or variable that was not found
    is_os_error: bool = False  # a file, socket or process was denied or missing
    is_adapter_error: bool = False  # the assignment's adapter file raised it

    @property
    def is_placeholder(self) -> bool:
        """Whether it marks unwritten code, as `Exception("Not implemented yet")` also does."""
        says_so = self.type == "Exception" and self.message.lower().startswith("not implemented")
        return says_so or self.type == "NotImplementedError"


class Answer(BaseModel):
    """What the harness reports about one case: results, an exception or an exceeded limit."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    results: list[Any] | None = None  # one per call index; see grader.adapters.serialization
    containers: tuple[Literal["array", "list", "dict"], ...] = ()  # of each part of a result
    returns_list: bool = False  # several results came as a list, not as a tuple
    updates_in_place: bool = False  # the call changed its `values` or `old_policy` argument
    error: Error | None = None
    undefined: bool = False
    defined_at: tuple[int, int] | None = None  # cell and line
    limit: Limit | None = None
    stopped_at: StackFrames = ()
    printed: Text = ""
    unread: tuple[Text, ...] = ()  # roles of arguments that the function never reads
    after_overwriting: bool = False  # an earlier call has changed one of the handout's arrays
    computes: bool = True  # the function contains a call, a loop or arithmetic
    evaluated: bool | None = None  # whether it evaluated a policy; None if not monitored
    labels: dict[Literal["state", "action"], tuple[Label, ...]] = {}  # for reports only
    # Only under step limits: the steps of the call, and the iterations of its longest loop run.
    step_count: NonNegativeInt = 0
    iteration_count: NonNegativeInt = 0
    program_step_count: NonNegativeInt = 0  # of the top-level statements before the call


class OutputFormatError(Exception):
    """The result does not have the expected format. The message is shown to the student."""


class InvalidDistributionError(OutputFormatError):
    """A row of a policy matrix is not a probability distribution."""


class UnavailableActionError(OutputFormatError):
    """A policy takes an action that its state does not have."""


class IncorrectFlagError(OutputFormatError):
    """A result with the role `changed` or `stable` contradicts the policies."""


def apply_labels(inputs: CaseInputs, answer: Answer | None) -> CaseInputs:
    """Return `inputs` with the state and action labels of `answer`, for messages and reports."""
    if not (answer and answer.labels):
        return inputs
    states, actions = answer.labels.get("state", ()), answer.labels.get("action", ())
    return replace(inputs, instance=_label_instance(inputs.instance, states, actions))


@lru_cache(maxsize=256)
def _label_instance(
    instance: ProblemInstance, states: tuple[str, ...], actions: tuple[str, ...]
) -> ProblemInstance:
    has_action_labels = len(actions) == instance.mdp.n_actions
    return replace(
        instance,
        state_labels=states if len(states) == instance.mdp.n_states else (),
        action_names=actions if has_action_labels else instance.action_names,
        has_action_labels=has_action_labels,
    )


def list_call_indices(inputs: CaseInputs) -> list[dict[str, int]] | None:
    """Return the graded states, or state-action pairs, on which to call the function of `inputs`.

    Return None if the function takes no state, and so is called once.
    """
    roles, instance = inputs.exercise.arguments.values(), inputs.instance
    if "state" not in roles:
        return None
    is_policy = not {"action", "action_probabilities"}.isdisjoint(inputs.exercise.returns)
    mask = instance.decision_mask if is_policy else instance.value_mask
    states = np.flatnonzero(mask).tolist()
    if "action" in roles:
        pairs = np.argwhere(mask[:, None] & instance.mdp.available).tolist()
        return [{"state": state, "action": action} for state, action in pairs]
    if "action_values" in inputs.exercise.returns:
        states = [state for state in states if instance.mdp.available[state].any()]
    return [{"state": state} for state in states]


def decode_results(
    results: Sequence[Any],
    inputs: CaseInputs,
    returns: Sequence[str],
    *,
    normalizes_policies: bool = True,
) -> Tables:
    """Convert `results`, one per call on `inputs`, to an array for each role in `returns`.

    With `normalizes_policies`, policies become action probabilities, and their ungraded entries are
    replaced. Raises OutputFormatError if a result is malformed.
    """
    call_indices = list_call_indices(inputs)
    if len(results) != len(call_indices or [None]):
        raise OutputFormatError("Its results could not be read.")
    returns, layout = (
        match_returns(results[0] if results else None, returns),
        inputs.exercise.layout.build_layout(),
    )
    parts_by_call = [_split_result(result, len(returns)) for result in results]
    takes_action = "action" in inputs.exercise.arguments.values()
    tables = {}
    for position, role in enumerate(returns):
        if role in UNGRADED_RESULTS:
            continue
        output = get_output_name(role, per_action=takes_action)
        shape = _get_output_shape(output, role, inputs)
        if call_indices is None:
            raw, available = parts_by_call[0][position], inputs.instance.mdp.available
            if inputs.instance.parameters is not None and not role.endswith("_by_step"):
                raw = _index_by_state(raw, inputs.instance)
            has_state_rows = role in _TABLES_BY_ACTION and not layout.get_permutation(role)
            if has_state_rows and isinstance(raw, list) and len(raw) == len(available):
                raw = list(map(_expand_row, raw, available))
            shape = shape[::-1] if layout.get_permutation(role) else shape
            has_horizon = inputs.extra_iterate_counts is None
            table = _decode_table(raw, role, shape, has_horizon, may_unwrap_tuple=len(returns) == 1)
        else:
            table = np.full(shape, np.nan)
            for call_index, parts in zip(call_indices, parts_by_call, strict=True):
                index = tuple(call_index.values())
                raw = parts[position]
                if role in ("action_values", "action_probabilities"):
                    raw = _expand_row(raw, inputs.instance.mdp.available[index])
                table[index] = _decode_numbers(raw, shape[len(index) :], role)
        table = layout.import_array(role, table)
        if output.startswith("policy") and normalizes_policies:
            instance = inputs.instance
            if role in _STOCHASTIC_POLICIES:
                table = _normalize_policy(table, instance)
            else:
                table = _encode_one_hot(table, instance)
            table = _restrict_policy(table, instance)
        tables[output] = table
    return tables


def validate_flags(results: Sequence[Any], inputs: CaseInputs, must_change: Mask) -> None:
    """Raise IncorrectFlagError if a flag in `results`, which are valid for `inputs`, is incorrect.

    `must_change` (S,) marks the states whose old action is incorrect. If an answer only switches
    between tied actions or changes a terminal state's entry, either value of the flag is correct.
    """
    returns = match_returns(results[0], inputs.exercise.returns)
    policy = decode_results(results, inputs, returns, normalizes_policies=False)["policy"]
    if policy.ndim == 1:
        is_unchanged = policy == inputs.old_policy.argmax(axis=1) + inputs.instance.first_action
    else:
        is_unchanged = (policy == inputs.old_policy * inputs.instance.mdp.available).all(axis=1)
    for result, call_index in zip(results, list_call_indices(inputs) or [{}], strict=True):
        states = call_index.get("state", slice(None))
        for role, flag in zip(returns, _split_result(result, len(returns)), strict=False):
            if role not in FLAG_RESULTS:
                continue
            if not isinstance(flag, int | float):
                raise IncorrectFlagError(f"`{role}` is {_describe_value(flag)}, not True or False.")
            claims_change = bool(flag) == (role == "changed")
            if is_unchanged[states].all() if claims_change else must_change[states].any():
                relation = "equals" if claims_change else "differs from"
                raise IncorrectFlagError(
                    f"`{role}` is {bool(flag)}, but the new policy {relation} the old one."
                )


def _index_by_state(raw: Any, instance: ProblemInstance) -> Any:
    """Return a table of a problem given by parameters with integer states as its keys.

    A dict may be keyed by index tuples. A list may omit all terminal states, or the last ones.
    """
    is_terminal, shape = instance.mdp.terminal, instance.state_shape
    if isinstance(raw, dict) and len(shape) > 1:
        with suppress(TypeError, ValueError, LookupError, OverflowError):
            return {"dict": [(np.ravel_multi_index(key, shape), item) for key, item in raw["dict"]]}
    if isinstance(raw, list) and len(shape) < 2 and len(raw) < len(is_terminal):
        if len(raw) == (~is_terminal).sum():
            return {"dict": list(zip(np.flatnonzero(~is_terminal).tolist(), raw, strict=True))}
        if is_terminal[len(raw) :].all():
            return {"dict": list(enumerate(raw))}
    return raw


def _expand_row(raw: Any, available: Mask) -> Any:
    """Return `raw` keyed by action, if it lists one entry for each `available` action only."""
    if isinstance(raw, list) and len(raw) == available.sum() < len(available):
        return {"dict": list(zip(np.flatnonzero(available).tolist(), raw, strict=True))}
    return raw


def _restrict_policy(policy: Array, instance: ProblemInstance) -> Array:
    """Return `policy` with available actions in the states of `instance` that are not graded.

    Raises OutputFormatError if it takes an unavailable action in a graded state.
    """
    selectable = instance.mdp.selectable
    is_invalid = (policy > 0) & ~selectable
    if (is_graded := is_invalid & instance.decision_mask[:, None]).any():
        *_, state, action = np.argwhere(is_graded)[0]
        raise UnavailableActionError(
            f"For state {instance.format_state(state)} it chose {instance.action_names[action]}, "
            "which is not available in that state."
        )
    uniform = selectable / selectable.sum(axis=1, keepdims=True)
    return np.where(is_invalid.any(axis=-1, keepdims=True), uniform, policy)


def match_returns(result: Any, returns: Sequence[str]) -> tuple[str, ...]:
    """Return `returns` without question marks, and without the optional roles that `result` omits.

    The longest match counts. Tables are told from counts and flags by their type.
    """

    def is_match(role: str, part: Any) -> bool:
        is_scalar = role in ("count", "changed", "stable", "value", "action", "chance")
        return role == "ignored" or is_scalar != isinstance(part, list | dict)

    choices = [(role[:-1], "") if role.endswith("?") else (role,) for role in returns]
    variants = [tuple(filter(None, roles)) for roles in product(*choices)]
    parts = result if isinstance(result, list) else []
    matches = (v for v in variants if len(v) <= len(parts) and all(map(is_match, v, parts)))
    return max(matches, key=len, default=variants[-1])


def _split_result(result: Any, part_count: int) -> Sequence[Any]:
    if part_count == 1:
        return [result]
    if isinstance(result, list) and part_count <= len(result) <= _MAX_TUPLE_LENGTH:
        return result
    raise OutputFormatError(
        f"It returned {_describe_value(result)}, where a tuple of {part_count} results was "
        "expected."
    )


def _get_output_shape(output: str, role: str, inputs: CaseInputs) -> tuple[int, ...]:
    n_states, n_actions = inputs.instance.mdp.n_states, inputs.instance.mdp.n_actions
    if output == "q_values" or role in _STOCHASTIC_POLICIES:
        return n_states, n_actions
    value_count, policy_count = inputs.decision_count + 1, inputs.decision_count
    if inputs.extra_iterate_counts:
        value_count, policy_count = (inputs.steps + extra for extra in inputs.extra_iterate_counts)
    shapes: dict[str, tuple[int, ...]] = {
        "values_by_step": (value_count, n_states),
        "policy_by_step": (policy_count, n_states),
        "chance": (),
    }
    return shapes.get(output, (n_states,))


def _decode_table(
    raw: Any, role: str, shape: tuple[int, ...], has_horizon: bool, may_unwrap_tuple: bool
) -> Array:
    """Decode a complete output. With `may_unwrap_tuple`, it may be the first item of a tuple.

    With `has_horizon`, a table by step is that of a finite horizon, and not a list of iterates.
    """
    if role.endswith("_by_step") and has_horizon:
        raw = _normalize_steps(raw, role, shape)
    try:
        return _decode_numbers(raw, shape, role)
    except OutputFormatError:
        is_tuple = isinstance(raw, list) and 1 < len(raw) <= _MAX_TUPLE_LENGTH
        if may_unwrap_tuple and is_tuple and (isinstance(raw[0], list | dict) or not shape):
            return _decode_table(raw[0], role, shape, has_horizon, may_unwrap_tuple=False)
        raise


def _normalize_steps(raw: Any, role: str, shape: tuple[int, ...]) -> Any:
    """Return `raw` with its rows in step order, and the optional last row added or removed.

    That row is optional because no decision and no transition reward follows the last step.
    """
    if isinstance(raw, dict) and isinstance(pairs := raw.get("dict"), list):
        try:
            # The keys may count from 0 or from 1.
            raw = [row for _, row in sorted(pairs, key=lambda pair: float(pair[0]))]
        except (TypeError, ValueError, LookupError, OverflowError):
            return raw
    if isinstance(raw, list) and role == "policy_by_step" and len(raw) == shape[0] + 1:
        return raw[:-1]
    if isinstance(raw, list) and role == "values_by_step" and len(raw) == shape[0] - 1:
        return [*raw, [0] * shape[1]]
    return raw


def _decode_numbers(raw: Any, shape: tuple[int, ...], role: str) -> Array:
    holds_actions = role.startswith("policy") and "matrix" not in role
    if raw is not None or role == "action":
        with suppress(TypeError, ValueError, LookupError, OverflowError):
            return _convert_to_array(raw, shape, fill_value=math.nan if holds_actions else 0)
    template = ("one number", "{} numbers", "a table of {} by {} numbers")[len(shape)]
    expected = "one action" if role == "action" else template.format(*shape)
    raise OutputFormatError(f"It returned {_describe_value(raw)}, where {expected} should be.")


def _convert_to_array(raw: Any, shape: tuple[int, ...], fill_value: float) -> Array:
    if isinstance(raw, dict):
        table = np.full(shape, fill_value, dtype=float)
        for key, item in raw["dict"]:
            index = tuple(key) if isinstance(key, list) else (key,)
            if not all(0 <= part == int(part) for part in index):
                raise ValueError
            table[tuple(map(int, index))] = _convert_to_array(item, shape[len(index) :], fill_value)
        return table
    if raw is None or isinstance(raw, str):  # a placeholder, which is accepted in a terminal state
        return np.full(shape, np.nan)
    try:
        table = np.array(raw, dtype=float)
    except (TypeError, ValueError):
        return np.array([_convert_to_array(item, shape[1:], fill_value) for item in raw]).reshape(
            shape
        )
    if len(shape) == 2 and table.squeeze().shape[-1:] != shape[-1:] and shape[-1] > 1:
        raise ValueError
    return table.reshape(shape)  # accepts column vectors and grids


def _encode_one_hot(actions: Array, instance: ProblemInstance) -> Array:
    decision_mask, n_actions, first = (
        instance.decision_mask,
        instance.mdp.n_actions,
        instance.first_action,
    )
    is_invalid = ~np.isin(actions, first + np.arange(n_actions)) & decision_mask
    if is_invalid.any():
        index = tuple(np.argwhere(is_invalid)[0])
        given = "no number" if np.isnan(actions[index]) else f"{actions[index]:.6g}"
        problem = f"{given}, but the actions are {first} to {first + n_actions - 1}"
        if instance.has_action_labels:
            problem = f"none of the actions {', '.join(instance.action_names)}"
        raise OutputFormatError(f"For state {instance.format_state(index[-1])} it gave {problem}.")
    return np.eye(n_actions).take(np.where(decision_mask, actions - first, 0).astype(int), axis=0)


def _normalize_policy(policy: Array, instance: ProblemInstance) -> Array:
    policy = np.where(instance.decision_mask[:, None], policy, 1 / instance.mdp.n_actions)
    with np.errstate(all="ignore"):
        sums = policy.sum(axis=1)
    is_invalid = ~((np.abs(sums - 1) <= _ROW_SUM_TOLERANCE) & (policy >= 0).all(axis=1))
    if is_invalid.any():
        state = int(is_invalid.argmax())
        row = ", ".join(f"{probability:.4g}" for probability in policy[state])
        raise InvalidDistributionError(
            f"The policy's row for state {instance.format_state(state)} is [{row}]: "
            "not probabilities that sum to 1."
        )
    return np.asarray(policy / sums[:, None])


def _describe_value(raw: Any) -> str:
    if isinstance(raw, list):
        row_lengths = {len(item) if isinstance(item, list) else None for item in raw}
        if len(row_lengths) == 1 and None not in row_lengths:
            return f"a table of {len(raw)} by {row_lengths.pop()}"
        return f"a sequence of {len(raw)} item{'s' * (len(raw) != 1)}"
    if isinstance(raw, dict):
        name = "".join(filter(str.isprintable, str(raw.get("other", "dict"))))[:60]
        return f"a {name}" if "other" in raw else "a dict with other keys or entries"
    return "text" if isinstance(raw, str) else "None" if raw is None else "a single number"
