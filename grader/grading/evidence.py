"""Presents one public case to the student: the call, and the returned and expected outputs."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from grader.assignment.roles import FUNCTION_ROLE
from grader.assignment.schema import Limits
from grader.grading.comparison import MAX_ERROR, OutputError, Verdict
from grader.grading.problems import find_call_problem
from grader.grading.requests import build_arguments
from grader.grading.source_map import SourceMap
from grader.results import Comparison, Difference, Evidence, MdpDiagram, Outcome
from grader.suite import Array, CaseInputs, Mask, MdpData, ProblemInstance

_MAX_GRAPH_STATES = 6  # a larger MDP is not drawn as a graph
_TIE_TOLERANCE = 1e-9


def build_evidence(verdict: Verdict, sources: SourceMap, limits: Limits) -> Evidence:
    """Return the evidence for `verdict`. `sources` supply tracebacks; `limits` bound the output."""
    printed = verdict.answer.printed if verdict.answer and not verdict.passed else ""
    return Evidence(
        diagram=_build_diagram(verdict.labelled_instance),
        call=_format_call(verdict.case.inputs),
        comparison=_build_comparison(verdict) if verdict.output_errors else None,
        problem=find_call_problem(verdict, sources, limits),
        printed=printed[: limits.output_kb * 1024],
    )


@lru_cache(maxsize=1024)
def _format_call(inputs: CaseInputs) -> str:
    values = build_arguments(inputs)
    signature, arguments = inputs.exercise.signature, {}
    for name, role in inputs.exercise.arguments.items():
        if role not in ("false", "true", "none", "default") and not role.startswith(FUNCTION_ROLE):
            is_scalar = role in values and not isinstance(values[role], np.ndarray)
            arguments[name] = f"{name}={values[role]!r}" if is_scalar else name

    def join_arguments(names: Iterable[str]) -> str:
        return ", ".join(arguments[name] for name in names if name in arguments)

    callee = signature.function
    if signature.method:
        constructor = join_arguments(signature.constructor)
        callee = f"{signature.global_name}({constructor}).{signature.method}"
    call = f"{callee}({join_arguments(signature.select_own_parameters().roles)})"
    attributes = join_arguments(name for name in arguments if "." in name)
    return f"{call} given {attributes}" if attributes else call


def describe_case(inputs: CaseInputs) -> str:
    """Return one line that names the call and the MDP of `inputs`."""
    note = f", with {inputs.note}" if inputs.note else ""
    return f"{_format_call(inputs)} on {inputs.instance.name}{note}"


def find_max_error_index(verdict: Verdict) -> tuple[OutputError, tuple[int, ...]]:
    """Return the first incorrect output of `verdict`, and the index of its largest error ratio.

    Values take precedence over policies, which are derived from them. The index of a table by step
    starts with the step.
    """
    incorrect = (error for error in verdict.output_errors if error.error_ratio > 1)
    error = min(incorrect, key=lambda error: error.output.startswith("policy"))
    return error, tuple(map(int, np.unravel_index(error.ratios.argmax(), error.ratios.shape)))


def get_state_index(error: OutputError, index: tuple[int, ...]) -> int:
    """Return the state that `index` refers to in the output of `error`, or 0 for a scalar."""
    if error.output.endswith("_by_step"):
        return index[-1]
    return index[0] if index else 0


@lru_cache(maxsize=256)
def _build_diagram(instance: ProblemInstance) -> MdpDiagram:
    mdp, name = instance.mdp, instance.name
    shown_count = mdp.n_states - instance.padding
    if instance.padding:
        name += f", with {instance.padding} more states that are unreachable"
    is_drawn = shown_count <= _MAX_GRAPH_STATES and instance.parameters is None
    state_rewards = [] if mdp.state_rewards is None else mdp.state_rewards[:shown_count].tolist()
    return MdpDiagram(
        name=name,
        n_states=shown_count,
        action_names=instance.action_names,
        terminal=tuple(np.flatnonzero(mdp.terminal[:shown_count]).tolist()),
        tiles=instance.tiles,
        directions=instance.directions,
        outcomes=list_outcomes(mdp) if is_drawn else (),
        state_rewards=tuple(state_rewards),
        state_shape=instance.state_shape,
        state_labels=instance.state_labels[:shown_count],
    )


def list_outcomes(mdp: MdpData) -> tuple[Outcome, ...]:
    """Return the transitions from the non-terminal states of `mdp`."""
    rows = zip(*(column.tolist() for column in mdp.outcomes), strict=True)
    return tuple(
        Outcome(**dict(zip(mdp.outcomes._fields, row, strict=True)))
        for row in rows
        if not mdp.terminal[row[0]]
    )


def _build_comparison(verdict: Verdict) -> Comparison:
    instance = verdict.case.inputs.instance
    n_states = instance.mdp.n_states
    shown = slice(n_states - instance.padding)
    worst = None if verdict.passed else find_max_error_index(verdict)
    step = worst[1][0] if worst and worst[0].output.endswith("_by_step") else 0
    if not worst and verdict.case.inputs.extra_iterate_counts:
        step = verdict.case.inputs.steps - 1  # the first iterate is only the initialization
    fields: dict[str, Any] = {}
    is_incorrect = np.zeros(n_states, dtype=bool)
    for error in verdict.output_errors:
        if error.output == "chance":
            continue
        table, expected, ratios = verdict.tables[error.output], error.expected, error.ratios
        if error.output.endswith("_by_step"):
            table, expected, ratios = (
                by_step[min(step, len(by_step) - 1)] for by_step in (table, expected, ratios)
            )
        is_incorrect |= (ratios > 1).reshape(n_states, -1).any(axis=1)
        if error.output.startswith("policy"):
            best_actions = _find_best_actions(expected)
            fields["actions"] = _list_actions(table > 0, instance)[shown]
            fields["expected_actions"] = _list_actions(best_actions, instance)[shown]
        else:
            name = error.output.removesuffix("_by_step")
            # In a state that is not graded, any returned value is correct.
            expected = np.where(instance.value_mask, expected.T, table.T).T
            if name == "q_values":
                expected = np.where(instance.mdp.available, expected, np.nan)
            fields[name] = table[shown].tolist()
            fields[f"expected_{name}"] = expected[shown].tolist()
    return Comparison(
        **fields,
        incorrect_states=tuple(np.flatnonzero(is_incorrect[shown]).tolist()),
        worst=_build_difference(verdict, *worst) if worst else None,
    )


def _list_actions(action_mask: Mask, instance: ProblemInstance) -> list[list[int]]:
    rows = (action_mask & instance.decision_mask[:, None]).tolist()
    return [[action for action, is_set in enumerate(row) if is_set] for row in rows]


def format_actions(action_mask: Mask, action_names: Sequence[str]) -> str:
    """Return those of `action_names` that `action_mask` selects, as alternatives."""
    return " or ".join(action_names[action] for action in np.flatnonzero(action_mask).tolist())


def _build_difference(verdict: Verdict, error: OutputError, index: tuple[int, ...]) -> Difference:
    action_names = verdict.labelled_instance.action_names
    state, table = get_state_index(error, index), verdict.tables[error.output]
    if error.output.startswith("policy"):
        returned = format_actions(table[index] > 0, action_names)
        expected = format_actions(_find_best_actions(error.expected[index]), action_names)
    else:
        returned, expected = f"{table[index]:.6g}", f"{error.expected[index]:.6g}"
    location = f"state {verdict.labelled_instance.format_state(state)}"
    if error.output == "q_values":
        location += f", {action_names[index[1]]}"
    elif error.output.endswith("_by_step"):
        location += f", row {index[0]}"
    elif error.output == "chance":
        location = "the probability of reaching the goal"
    amount = float(error.amount[index])
    return Difference(
        state=state,
        location=location,
        returned=returned,
        expected=expected,
        amount=amount if amount < MAX_ERROR else float("inf"),
        tolerance=float(error.tolerance[index]),
    )


def _find_best_actions(q: Array) -> Mask:
    return np.asarray(q >= q.max(axis=-1, keepdims=True) - _TIE_TOLERANCE)
