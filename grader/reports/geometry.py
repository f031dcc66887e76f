"""Layout of transition graphs and goal charts. The templates render the coordinates as SVG.

Points and sizes are complex numbers, x + yj, with y increasing downwards.
"""

import math
from typing import NamedTuple

from grader.reports.comparisons import format_outcome_label, group_equivalent_actions
from grader.reports.notation import format_number, format_percent
from grader.results import GoalChart, MdpDiagram, Outcome

_MAX_NODE_LABEL_LENGTH = 3  # with longer state labels, only the table is shown
# Node centers by state count. There are at most two rows, so self-loops can point outwards.
_NODE_CENTERS = {
    1: (0j,),
    2: (0j, 210 + 0j),
    3: (0j, 240 + 0j, 120 + 175j),
    4: (0j, 290 + 0j, 290 + 250j, 250j),
}
_NODE_RADIUS = 26
_LINE_HEIGHT = 15
_CHARACTER_WIDTH = 7.2
_PLOT_LEFT, _PLOT_RIGHT, _PLOT_TOP, _PLOT_BOTTOM = 62, 440, 12, 212
_MAX_TICKS = 11


class Node(NamedTuple):
    """A state of a transition graph."""

    state: str
    center: complex
    reward: str
    terminal: bool


class Edge(NamedTuple):
    """All outcomes from one state to another: two SVG paths, and a label line per outcome."""

    curve_path: str
    arrowhead_path: str
    label_lines: tuple[str, ...]
    label_origin: complex  # top left corner
    label_size: complex


class GraphLayout(NamedTuple):
    """The transition graph of one action, or of a group of equivalent actions."""

    actions: str
    nodes: tuple[Node, ...]
    edges: tuple[Edge, ...]
    origin: complex  # top left corner of the SVG viewBox
    size: complex


class Series(NamedTuple):
    """One curve of a chart, as an SVG path and its data points."""

    label: str
    path: str
    points: tuple[complex, ...]


class ChartLayout(NamedTuple):
    """A goal chart. Each tick, and the target line, is a (coordinate, label) pair."""

    optimum: Series
    curves: tuple[Series, ...]
    x_ticks: tuple[tuple[float, str], ...]
    y_ticks: tuple[tuple[float, str], ...]
    target: tuple[float, str] | None


def compute_graph_layouts(diagram: MdpDiagram) -> list[GraphLayout]:
    """Return a layout per group of equivalent actions in `diagram`; none above four states.

    A single graph with the edges of all actions would be unreadable.
    """
    centers = _NODE_CENTERS.get(diagram.n_states)
    labels = diagram.state_labels or tuple(map(str, range(diagram.n_states)))
    if centers is None or max(map(len, labels)) > _MAX_NODE_LABEL_LENGTH:
        return []
    rewards = [f"R={format_number(reward, 3)}" for reward in diagram.state_rewards]
    nodes = tuple(
        Node(labels[state], center, rewards[state] if rewards else "", state in diagram.terminal)
        for state, center in enumerate(centers)
    )
    edges_by_actions = {
        actions: _compute_edges(diagram, centers, outcomes)
        for actions, outcomes in group_equivalent_actions(diagram, diagram.outcomes)
    }
    corners = [center + sign * _NODE_RADIUS * (1 + 1j) for center in centers for sign in (-1, 1)]
    corners += [
        corner
        for edges in edges_by_actions.values()
        for edge in edges
        for corner in (edge.label_origin, edge.label_origin + edge.label_size)
    ]
    xs, ys = [corner.real for corner in corners], [corner.imag for corner in corners]
    origin = complex(min(xs) - 6, min(ys) - 6)
    size = complex(max(xs) + 6, max(ys) + 6) - origin
    return [
        GraphLayout(actions, nodes, edges, _round_point(origin), _round_point(size))
        for actions, edges in edges_by_actions.items()
    ]


def _compute_edges(
    diagram: MdpDiagram, centers: tuple[complex, ...], outcomes: list[Outcome]
) -> tuple[Edge, ...]:
    labels: dict[tuple[int, int], list[str]] = {}
    for outcome in outcomes:
        label = format_outcome_label(diagram, outcome)
        labels.setdefault((outcome.state, outcome.next_state), []).append(label)
    edges: list[Edge] = []
    # Horizontal edges come first, because their labels have only one candidate position.
    for source, target in sorted(
        labels, key=lambda states: abs((centers[states[0]] - centers[states[1]]).imag)
    ):
        lines = labels[source, target]
        size = complex(_CHARACTER_WIDTH * max(map(len, lines)) + 8, _LINE_HEIGHT * len(lines) + 3)
        if source == target:
            controls, candidates = _compute_self_loop(centers[source], size)
        else:
            controls, candidates = _compute_arc(
                centers[source], centers[target], size, is_bidirectional=(target, source) in labels
            )
        free_positions = (
            position
            for position in candidates
            if all(_is_clear_of_label(edge, position, size) for edge in edges)
        )
        label_origin = _round_point(next(free_positions, candidates[0]) - size / 2)
        tip = controls[3]
        backward = _normalize_vector(controls[2] - tip)
        arrowhead = _format_coordinates(tip, tip + backward * (10 + 4j), tip + backward * (10 - 4j))
        curve = f"M{_format_coordinates(controls[0])}C{_format_coordinates(*controls[1:])}"
        edges.append(Edge(curve, f"M{arrowhead}Z", tuple(lines), label_origin, _round_point(size)))
    return tuple(edges)


def _is_clear_of_label(edge: Edge, center: complex, size: complex) -> bool:
    """Return whether a box of `size` at `center` avoids the label of `edge`."""
    offset = edge.label_origin + edge.label_size / 2 - center
    min_offset = (edge.label_size + size) / 2
    return abs(offset.real) > min_offset.real + 2 or abs(offset.imag) > min_offset.imag + 2


def _compute_self_loop(center: complex, label_size: complex) -> tuple[list[complex], list[complex]]:
    """Return the four control points of a cubic Bezier curve, and its one label position."""
    outward = 1j if center.imag else -1j
    left, right = outward * _normalize_vector(2 - 1j), outward * _normalize_vector(2 + 1j)
    controls = [
        center + _NODE_RADIUS * left,
        center + 72 * left,
        center + 72 * right,
        center + _NODE_RADIUS * right,
    ]
    return controls, [center + outward * (58 + label_size.imag / 2)]


def _compute_arc(
    source: complex, target: complex, label_size: complex, *, is_bidirectional: bool
) -> tuple[list[complex], list[complex]]:
    """Return the four control points of a cubic Bezier curve, and label positions, best first."""
    span = target - source
    bend = _normalize_vector(span) * -30j if is_bidirectional else 0
    first, second = source + span / 3 + bend, source + 2 * span / 3 + bend
    start = source + _NODE_RADIUS * _normalize_vector(first - source)
    end = target + _NODE_RADIUS * _normalize_vector(second - target)
    # Non-horizontal edges may cross or run in parallel, so their labels avoid the midpoint.
    curve_parameters = (0.3, 0.45, 0.6, 0.75) if span.imag else (0.5,)
    label_offset = 0j
    if is_bidirectional and not span.imag:
        label_offset = _normalize_vector(bend) * (label_size.imag - _LINE_HEIGHT) / 2
    positions = [
        (1 - t) ** 3 * start + 3 * t * (1 - t) * ((1 - t) * first + t * second) + t**3 * end
        for t in curve_parameters
    ]
    return [start, first, second, end], [position + label_offset for position in positions]


def compute_chart_layout(chart: GoalChart) -> ChartLayout:
    """Return the layout of `chart`.

    The gammas are spaced evenly, not to scale, because the relevant ones cluster just below 1.
    """
    last_index = len(chart.gammas) - 1
    xs = [
        round(_PLOT_LEFT + (_PLOT_RIGHT - _PLOT_LEFT) * (index / last_index if last_index else 0.5))
        for index in range(last_index + 1)
    ]
    tick_stride = math.ceil(len(xs) / _MAX_TICKS)
    return ChartLayout(
        _build_series("Optimal", xs, chart.optimum),
        tuple(_build_series(curve.label, xs, curve.probabilities) for curve in chart.curves),
        tuple(zip(xs, map(format_number, chart.gammas), strict=True))[::-tick_stride],
        tuple(map(_build_y_tick, (0, 0.25, 0.5, 0.75, 1))),
        None if chart.mark is None else _build_y_tick(chart.mark),
    )


def _build_series(label: str, xs: list[int], probabilities: tuple[float | None, ...]) -> Series:
    path, points, command = "", [], "M"
    for x, probability in zip(xs, probabilities, strict=True):
        if probability is not None:
            points.append(complex(x, _compute_y(probability)))
            path += command + _format_coordinates(points[-1])
        command = "M" if probability is None else "L"  # a missing value leaves a gap
    return Series(label, path, tuple(points))


def _build_y_tick(probability: float) -> tuple[float, str]:
    return _compute_y(probability), format_percent(probability)


def _compute_y(probability: float) -> float:
    return round(_PLOT_BOTTOM - probability * (_PLOT_BOTTOM - _PLOT_TOP), 1)


def _normalize_vector(vector: complex) -> complex:
    return vector / abs(vector)


def _round_point(point: complex) -> complex:
    return complex(round(point.real), round(point.imag))


def _format_coordinates(*points: complex) -> str:
    return " ".join(f"{point.real:.1f},{point.imag:.1f}" for point in points)
