"""Grids, graphs and tables that show an MDP and compare a student's output with the expected."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from grader.reports.blocks import Block, Graph, Grid, GridCell, GridGroup, Table
from grader.reports.notation import (
    format_compact_number,
    format_count,
    format_number,
    format_probability,
    join_words,
)
from grader.results import Comparison, Difference, MdpDiagram, Outcome

_MAX_FULL_TABLE_STATES = 8
_TRUNCATED_TABLE_STATES = 5
_TILE_NAMES = {"S": "start", "H": "hole", "G": "goal", "C": "cliff"}


def build_difference_table(difference: Difference) -> Table:
    """Return a one-row table with the location, values, error and tolerance of `difference`."""
    header = ("Where", "Returned", "Expected", "Difference", "Tolerance")
    row = (
        difference.location,
        difference.returned,
        difference.expected,
        format_number(difference.amount, 3),
        format_number(difference.tolerance, 2),
    )
    return Table("The largest difference", header, (row,))


def build_comparison_blocks(diagram: MdpDiagram, comparison: Comparison | None) -> Iterator[Block]:
    """Yield blocks that show the MDP in `diagram` and, unless it is None, `comparison`."""
    if diagram.tiles:
        yield _build_grid_group(diagram, comparison or Comparison())
    elif diagram.outcomes:
        yield _build_graph(diagram)
    if comparison is None:
        return
    states, caption_suffix = _select_states(diagram, comparison)
    if not diagram.tiles and (comparison.values or comparison.actions):
        yield _build_state_table(diagram, comparison, states, caption_suffix)
    if comparison.q_values:
        yield _build_q_table(diagram, comparison, states, caption_suffix)


def format_outcome_label(diagram: MdpDiagram, outcome: Outcome) -> str:
    """Return the edge label of `outcome` in `diagram`, such as "p=1/3 r=-1 end"."""
    reward = "" if diagram.state_rewards else f" r={format_number(outcome.reward, 3)}"
    end_marker = " end" if _needs_end_marker(diagram, outcome) else ""
    return f"p={format_probability(outcome.probability)}{reward}{end_marker}"


def group_equivalent_actions(
    diagram: MdpDiagram, outcomes: Iterable[Outcome]
) -> list[tuple[str, list[Outcome]]]:
    """Group the actions of `diagram` whose transitions in `outcomes` are the same.

    Return, for each group, the joined action names and the outcomes of its first action.
    """
    outcomes_by_action: dict[int, list[Outcome]] = {}
    for outcome in outcomes:
        outcomes_by_action.setdefault(outcome.action, []).append(outcome)
    actions_by_transitions: dict[tuple[object, ...], list[int]] = {}
    for action, action_outcomes in sorted(outcomes_by_action.items()):
        transitions = tuple(
            (outcome.state, outcome.next_state, format_outcome_label(diagram, outcome))
            for outcome in action_outcomes
        )
        actions_by_transitions.setdefault(transitions, []).append(action)
    return [
        (_join_action_names(diagram, actions), outcomes_by_action[actions[0]])
        for actions in actions_by_transitions.values()
    ]


def _needs_end_marker(diagram: MdpDiagram, outcome: Outcome) -> bool:
    """Return whether `outcome` ends the episode although its next state is not terminal."""
    return outcome.terminated and outcome.next_state not in diagram.terminal


def _join_action_names(diagram: MdpDiagram, actions: Sequence[int]) -> str:
    return join_words([diagram.action_names[action] for action in actions], "or")


def _build_grid_group(diagram: MdpDiagram, comparison: Comparison) -> GridGroup:
    tiles = "".join(diagram.tiles)
    tile_names = [f"{tile} {name}" for tile, name in _TILE_NAMES.items() if tile in tiles]
    legend = [", ".join(tile_names) + "."]
    incorrect_states = comparison.incorrect_states
    grids: tuple[Grid, ...]
    if comparison.values or comparison.actions:
        values = tuple(map(format_compact_number, comparison.values))
        expected_values = tuple(map(format_compact_number, comparison.expected_values))
        if values != expected_values and not comparison.worst:
            legend.append("The differences between the values are within the tolerance.")
        grids = (
            _build_grid(diagram, "Yours", values, comparison.actions, incorrect_states),
            _build_grid(diagram, "Expected", expected_values, comparison.expected_actions, ()),
        )
    else:
        title = diagram.name[:1].upper() + diagram.name[1:]
        grids = (_build_grid(diagram, title, (), (), incorrect_states),)
    arrow_notes = [
        f"{name} points {direction}"
        for name, direction in zip(diagram.action_names, diagram.directions, strict=True)
        if name.lower() != direction
    ]
    if comparison.actions and arrow_notes:
        legend.append(f"Arrows: {', '.join(arrow_notes)}.")
    if any(len(actions) > 1 for actions in comparison.expected_actions):
        legend.append("Several arrows in an expected state are equally good actions.")
    if incorrect_states:
        legend.append(
            f"Incorrect states have a cross: {len(incorrect_states)} of {diagram.n_states}."
        )
    return GridGroup(grids, " ".join(legend))


@lru_cache(maxsize=256)
def _build_grid(
    diagram: MdpDiagram,
    title: str,
    values: tuple[str, ...],
    actions: tuple[tuple[int, ...], ...],
    incorrect_states: tuple[int, ...],
) -> Grid:
    incorrect_set = set(incorrect_states)
    cells = [
        GridCell(
            _format_state(diagram, state),
            tile,
            values[state] if values else "",
            tuple(diagram.directions[action] for action in actions[state]) if actions else (),
            state in incorrect_set,
        )
        for state, tile in enumerate("".join(diagram.tiles))
    ]
    width = len(diagram.tiles[0])
    rows = tuple(tuple(cells[start : start + width]) for start in range(0, len(cells), width))
    return Grid(title, rows)


def _build_graph(diagram: MdpDiagram) -> Graph:
    rows = []
    for state in range(diagram.n_states):
        state_label = _format_state(diagram, state)
        if diagram.state_rewards:
            state_label += f" (R={format_number(diagram.state_rewards[state], 3)})"
        if state in diagram.terminal:
            rows.append((state_label, "terminal", "", ""))
        state_outcomes = (outcome for outcome in diagram.outcomes if outcome.state == state)
        for action_label, outcomes in group_equivalent_actions(diagram, state_outcomes):
            for outcome in outcomes:
                outcome_label = format_outcome_label(diagram, outcome)
                next_state = _format_state(diagram, outcome.next_state)
                rows.append((state_label, action_label, next_state, outcome_label))
                state_label = action_label = ""  # label only the first row of a group
    reward_note = "R the reward of a state" if diagram.state_rewards else "r its reward"
    legend = f"p is the probability of an outcome and {reward_note}."
    if any(_needs_end_marker(diagram, outcome) for outcome in diagram.outcomes):
        legend += ' An outcome marked "end" terminates the episode.'
    header = ("State", "Action", "Next state", "Outcome")
    return Graph(diagram, legend, Table("", header, tuple(rows)))


def _select_states(diagram: MdpDiagram, comparison: Comparison) -> tuple[Sequence[int], str]:
    """Return the states to list in a table, and a caption suffix that describes the selection."""
    if diagram.n_states <= _MAX_FULL_TABLE_STATES:
        return range(diagram.n_states), "in every state"
    incorrect_states = comparison.incorrect_states
    if not incorrect_states:
        states = [state for state in range(diagram.n_states) if state not in diagram.terminal]
        return states[:_TRUNCATED_TABLE_STATES], f"in a few of the {diagram.n_states:,} states"
    states = sorted(incorrect_states, key=lambda state: -_compute_state_error(comparison, state))
    description = format_count(len(states), "incorrect state")
    if len(states) <= _TRUNCATED_TABLE_STATES:
        return states, f"in the {description}"
    return states[:_TRUNCATED_TABLE_STATES], f"in {_TRUNCATED_TABLE_STATES} of the {description}"


def _compute_state_error(comparison: Comparison, state: int) -> float:
    """Return a sort key for `state`. The state of `comparison.worst` ranks above all others."""
    if comparison.worst and comparison.worst.state == state:
        return math.inf
    pairs: list[tuple[float, float]] = []
    if comparison.values:
        pairs.append((comparison.values[state], comparison.expected_values[state]))
    if comparison.q_values:
        pairs += zip(comparison.q_values[state], comparison.expected_q_values[state], strict=True)
    # min() maps NaN and infinity to 1e308.
    return max(
        (
            min(1e308, abs(actual - expected))
            for actual, expected in pairs
            if not math.isnan(expected)
        ),
        default=0,
    )


def _build_state_table(
    diagram: MdpDiagram, comparison: Comparison, states: Sequence[int], caption_suffix: str
) -> Table:
    columns = {"State": [_format_state(diagram, state) for state in states]}
    for title, values in (
        ("Your value", comparison.values),
        ("Expected value", comparison.expected_values),
    ):
        if values:
            columns[title] = [format_number(values[state]) for state in states]
    for title, actions in (
        ("Your action", comparison.actions),
        ("Best action", comparison.expected_actions),
    ):
        if actions:
            columns[title] = [
                _join_action_names(diagram, actions[state]) or "-" for state in states
            ]
    rows = tuple(zip(*columns.values(), strict=True))
    incorrect_rows = _find_incorrect_rows(comparison, states)
    return Table(f"Your answer {caption_suffix}", tuple(columns), rows, incorrect_rows)


def _build_q_table(
    diagram: MdpDiagram, comparison: Comparison, states: Sequence[int], caption_suffix: str
) -> Table:
    rows = tuple(
        (state_label, source, *_format_q_row(q_values[state], comparison.expected_q_values[state]))
        for state in states
        for state_label, source, q_values in (
            (_format_state(diagram, state), "yours", comparison.q_values),
            ("", "expected", comparison.expected_q_values),
        )
    )
    incorrect_rows = frozenset(2 * index for index in _find_incorrect_rows(comparison, states))
    header = ("State", "Q", *diagram.action_names)
    return Table(f"Action values {caption_suffix}", header, rows, incorrect_rows)


def _format_state(diagram: MdpDiagram, state: int) -> str:
    if diagram.state_labels:
        return diagram.state_labels[state]
    shape = diagram.state_shape
    if len(shape) < 2:
        return str(state)
    return str(tuple(state // math.prod(shape[i + 1 :]) % size for i, size in enumerate(shape)))


def _format_q_row(values: Sequence[float], expected_values: Sequence[float]) -> Iterator[str]:
    """Yield each of `values`, or a dash where `expected_values` marks the action unavailable."""
    for value, expected in zip(values, expected_values, strict=True):
        yield "-" if math.isnan(expected) else format_number(value, 4)


def _find_incorrect_rows(comparison: Comparison, states: Sequence[int]) -> frozenset[int]:
    return frozenset(
        index for index, state in enumerate(states) if state in comparison.incorrect_states
    )
