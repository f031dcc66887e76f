"""Helpers for the tests of modelling and design exercises. They never run in a kernel.

A `Model` reads an MDP in a course's form. `assert_same_model` compares two models, and
`build_mdp` converts one to a `reference.MDP`, for a predicate.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

import reference
from grader.grading.pytest_exercises.proxies import InvalidTestError, StudentError

__all__ = ["LabelledMdp", "Model", "StudentError", "assert_same_model", "build_mdp"]

_GYMNASIUM_FIELDS = ("probability", "next_state", "reward", "terminated")
_DEFAULT_TOLERANCE = 1e-6
_MAX_REFERENCE_STATES = 100_000


class _Target(NamedTuple):
    next_state: Hashable
    terminated: bool


class _Outcome(NamedTuple):
    probability: float
    reward: float  # the mean over the merged outcomes


_Distribution = dict[_Target, _Outcome]


@dataclass(frozen=True, kw_only=True)
class Model:
    """An MDP whose states and actions are labels: numbers, strings, None or tuples of them.

    It has the states that are reachable from `start`, or else all of `states`.
    `get_actions(state)` lists the actions, and `get_outcomes(state, action)` lists tuples whose
    items `fields` names. An action without outcomes is unavailable, and a state without available
    actions is terminal. `has_action_rewards` means that a reward is an action's expected reward.
    """

    get_actions: Callable[[Any], Iterable[Any]]
    get_outcomes: Callable[[Any, Any], Iterable[Sequence[Any]]]
    fields: Sequence[str] = _GYMNASIUM_FIELDS
    start: Any = None
    states: Sequence[Any] | None = None
    has_action_rewards: bool = False

    def __post_init__(self) -> None:
        if not {"probability", "next_state"} <= set(self.fields) <= {*_GYMNASIUM_FIELDS, "ignored"}:
            raise InvalidTestError(
                "fields must hold probability and next_state, and may hold reward, terminated and "
                f"ignored; got {self.fields!r}."
            )

    @classmethod
    def from_table(
        cls, table: Any, *, fields: Sequence[str] = _GYMNASIUM_FIELDS, start: Any = None
    ) -> Self:
        """Read `table[state][action]`, a list of tuples of `fields`, from dicts or lists.

        With `start`, the states that are unreachable from it are ignored.
        """
        rows = {state: _convert_to_dict(row) for state, row in _convert_to_dict(table).items()}
        return cls(
            get_actions=lambda state: rows.get(state, ()),
            get_outcomes=lambda state, action: rows[state][action],
            fields=fields,
            start=start,
            states=list(rows) if start is None else None,
        )

    @classmethod
    def from_dicts(cls, probabilities: Any, rewards: Any, *, start: Any = None) -> Self:
        """Read two dicts by state, action and next state. A missing entry of `rewards` is 0."""
        table = {
            state: {
                action: [
                    (probability, target, rewards.get(state, {}).get(action, {}).get(target, 0))
                    for target, probability in _convert_to_dict(distribution).items()
                ]
                for action, distribution in _convert_to_dict(row).items()
            }
            for state, row in _convert_to_dict(probabilities).items()
        }
        return cls.from_table(table, fields=_GYMNASIUM_FIELDS[:3], start=start)

    @classmethod
    def from_arrays(cls, transitions: Any, rewards: Any, *, start: int | None = None) -> Self:
        """Read `transitions` of shape (S, A, S), and `rewards` of shape (S,), (S, A) or (S, A, S).

        With `start`, the states that are unreachable from it are ignored.
        """
        transitions, rewards = np.asarray(transitions, float), np.asarray(rewards, float)
        shape = transitions.shape
        if len(shape) != 3 or shape[0] != shape[2]:
            raise AssertionError(f"The transitions must have the shape (S, A, S); got {shape}.")
        if not rewards.ndim or rewards.shape != shape[: rewards.ndim]:
            raise AssertionError(
                f"The rewards must have the shape {shape[:1]}, {shape[:2]} or {shape}; "
                f"got {rewards.shape}."
            )
        return cls(
            get_actions=lambda state: range(shape[1]) if state in range(shape[0]) else (),
            get_outcomes=lambda state, action: [
                (
                    transitions[state, action, each],
                    each,
                    rewards[(state, action, each)[: rewards.ndim]],
                )
                for each in np.flatnonzero(transitions[state, action])
            ],
            fields=_GYMNASIUM_FIELDS[:3],
            start=start,
            states=range(shape[0]) if start is None else None,
            has_action_rewards=rewards.ndim < 3,
        )


class LabelledMdp(NamedTuple):
    """A `reference.MDP`, with the label of each state index and action index."""

    mdp: reference.MDP
    states: list[Hashable]
    actions: list[Hashable]


def assert_same_model(
    actual: Model, expected: Model, *, tolerance: float = _DEFAULT_TOLERANCE
) -> None:
    """Raise an AssertionError that shows the first transition in which `actual` is not `expected`.

    States are visited breadth first. Order and zero probabilities are ignored, and outcomes with
    the same next state are merged. `tolerance` is absolute, and relative for rewards above 1.
    """
    compared_fields = set(actual.fields) & set(expected.fields)
    try:
        expected_rows = _explore_model(expected, compared_fields, _MAX_REFERENCE_STATES)
    except Exception as error:
        raise InvalidTestError(f"The expected model is invalid: {error!r}") from error
    if actual.states is None and expected.states is None:
        actual_start, expected_start = map(_normalize_label, (actual.start, expected.start))
        if actual_start != expected_start:
            raise AssertionError(f"The start state is {actual_start!r}, not {expected_start!r}.")
    per_action = actual.has_action_rewards or expected.has_action_rewards
    for state, expected_row in expected_rows.items():
        row = _read_row(actual, state, compared_fields)
        for action in expected_row | row:
            outcomes, expected_outcomes = row.get(action, {}), expected_row.get(action, {})
            if difference := _find_difference(outcomes, expected_outcomes, tolerance, per_action):
                raise AssertionError(
                    f"In state {state!r}, action {action!r}: {difference}.\n"
                    f"Your outcomes:{_format_outcomes(outcomes)}\n"
                    f"Expected outcomes:{_format_outcomes(expected_outcomes)}"
                )
    if actual.states is not None and expected.states is not None:
        for state in map(_normalize_label, actual.states):
            if state not in expected_rows and _read_row(actual, state, compared_fields):
                raise AssertionError(f"The state {state!r} should not exist.")


def build_mdp(model: Model, *, max_states: int = 1024) -> LabelledMdp:
    """Return `model` as a `reference.MDP`. Raises AssertionError if it is not a valid MDP.

    It may have up to `max_states` states. In a terminal state, every action loops without reward.
    """
    rows = _explore_model(model, set(model.fields), max_states)
    actions = list(dict.fromkeys(action for row in rows.values() for action in row))
    if not actions:
        raise AssertionError("The MDP has no action.")
    states, actions = _sort_labels(list(rows)), _sort_labels(actions)
    indices = {state: index for index, state in enumerate(states)}
    table = []
    for state in states:
        row = {}
        for action, outcomes in rows[state].items():
            total = sum(outcome.probability for outcome in outcomes.values())
            if abs(total - 1) > _DEFAULT_TOLERANCE:
                raise AssertionError(
                    f"In state {state!r}, action {action!r}: the probabilities sum to {total:.9g}."
                )
            row[action] = [
                (probability / total, indices[target], reward, terminated or not rows[target])
                for (target, terminated), (probability, reward) in outcomes.items()
            ]
        default = [] if row else [(1.0, indices[state], 0.0, True)]
        table.append([row.get(action, default) for action in actions])
    return LabelledMdp(reference.MDP.from_table(table), states, actions)


def _sort_labels(labels: list[Any]) -> list[Any]:
    """Sort `labels` if they are integers, so that 0 to n - 1 are their own indices."""
    return sorted(labels) if all(isinstance(label, int) for label in labels) else labels


def _convert_to_dict(table: Any) -> dict[Any, Any]:
    if isinstance(table, Mapping):
        return dict(table)
    if isinstance(table, list | tuple | np.ndarray):
        return dict(enumerate(table))
    raise AssertionError(f"Expected a dict or a list in the model's table; got {table!r:.200}.")


def _normalize_label(label: Any) -> Any:
    if isinstance(label, np.ndarray | np.generic):
        label = label.tolist()
    return tuple(map(_normalize_label, label)) if isinstance(label, list | tuple) else label


def _explore_model(
    model: Model, fields: set[str], max_states: int
) -> dict[Hashable, dict[Hashable, _Distribution]]:
    """Return the row of each state of `model`, in breadth-first order."""
    initial_states = [model.start] if model.states is None else model.states
    pending = list(dict.fromkeys(map(_normalize_label, initial_states)))
    seen, rows = set(pending), {}
    for state in pending:
        if len(pending) > max_states:
            raise AssertionError(f"The model has more than {max_states:,} states.")
        rows[state] = _read_row(model, state, fields)
        for outcomes in rows[state].values():
            for next_state, _ in outcomes:
                if next_state not in seen:
                    seen.add(next_state)
                    pending.append(next_state)
    return rows


def _read_row(model: Model, state: Hashable, fields: set[str]) -> dict[Hashable, _Distribution]:
    """Return the merged outcomes of each available action in `state`, with only `fields` read."""
    row, location = {}, f"state {state!r}"
    try:
        for action in map(_normalize_label, model.get_actions(state)):
            location = f"state {state!r}, action {action!r}"
            outcomes = model.get_outcomes(state, action)
            try:
                row[action] = _merge_outcomes(outcomes, model.fields, fields)
            except (TypeError, ValueError):
                raise AssertionError(
                    f"In {location}: expected a list of ({', '.join(model.fields)}), with finite "
                    f"numbers and no negative probability; got {outcomes!r:.300}."
                ) from None
    except StudentError as error:
        error.add_note(f"It was raised for {location}.")
        raise
    return {action: outcomes for action, outcomes in row.items() if outcomes}


def _merge_outcomes(
    outcomes: Iterable[Sequence[Any]], names: Sequence[str], fields: set[str]
) -> _Distribution:
    sums: dict[_Target, tuple[float, float]] = {}
    for outcome in outcomes:
        items = {name: item for name, item in zip(names, outcome, strict=True) if name in fields}
        probability = float(items["probability"])
        if -1e-12 < probability <= 0:  # rounding can make 1 - p - q slightly negative
            continue
        reward = float(items.get("reward", 0))
        if probability < 0 or not math.isfinite(probability * reward):
            raise ValueError(outcome)
        target = _Target(_normalize_label(items["next_state"]), bool(items.get("terminated")))
        total, weighted_reward = sums.get(target, (0, 0))
        sums[target] = total + probability, weighted_reward + probability * reward
    return {target: _Outcome(total, reward / total) for target, (total, reward) in sums.items()}


def _find_difference(
    actual: _Distribution, expected: _Distribution, tolerance: float, per_action: bool
) -> str | None:
    def is_close(first: float, second: float) -> bool:
        return math.isclose(first, second, rel_tol=tolerance, abs_tol=tolerance)

    for target in expected | actual:
        outcome, expected_outcome = (
            each.get(target, _Outcome(0, 0)) for each in (actual, expected)
        )
        if not is_close(outcome.probability, expected_outcome.probability):
            return (
                f"the probability of {_format_target(target)} is {outcome.probability:.9g}, "
                f"not {expected_outcome.probability:.9g}"
            )
        has_reward = not per_action and target in actual and target in expected
        if has_reward and not is_close(outcome.reward, expected_outcome.reward):
            return (
                f"the reward for {_format_target(target)} is {outcome.reward:.9g}, "
                f"not {expected_outcome.reward:.9g}"
            )
    mean, expected_mean = (sum(p * r for p, r in each.values()) for each in (actual, expected))
    if per_action and not is_close(mean, expected_mean):
        return f"the expected reward is {mean:.9g}, not {expected_mean:.9g}"
    return None


def _format_target(target: _Target) -> str:
    return f"next state {target.next_state!r:.200}" + " (terminated)" * target.terminated


def _format_outcomes(outcomes: _Distribution, max_count: int = 6) -> str:
    lines = [
        f"\n  {_format_target(target)}: probability {probability:.6g}, reward {reward:.6g}"
        for target, (probability, reward) in sorted(outcomes.items(), key=repr)
    ]
    omitted = f"\n  and {len(lines) - max_count} more" if len(lines) > max_count else ""
    return "".join(lines[:max_count]) + omitted or " none"
