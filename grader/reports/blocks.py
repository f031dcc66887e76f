"""The format-independent document model of a report.

The HTML and text renderers consume the same blocks, so both formats have the same content.
Blocks are hashable, which lets their HTML be cached.
"""

from typing import Literal, NamedTuple

from grader.results import Excerpt, GoalChart, MdpDiagram


class Heading(NamedTuple):
    """A heading within a section."""

    text: str


class Paragraph(NamedTuple):
    """Text written by dpgrade, with inline code between backticks."""

    text: str


class Callout(NamedTuple):
    """A highlighted box, such as a diagnosis or an error."""

    title: str
    paragraphs: tuple[str, ...] = ()
    quoted: str = ""  # may contain student text, so it is rendered verbatim


class Listing(NamedTuple):
    """Source code with line numbers."""

    caption: str
    excerpt: Excerpt
    marked_lines: frozenset[int] = frozenset()  # the numbers of the suspect lines


class Prose(NamedTuple):
    """Markdown with formulas, written by a student or by staff."""

    caption: str
    markdown: str


class Verbatim(NamedTuple):
    """Preformatted text. `style` is also its CSS class."""

    caption: str
    text: str
    style: Literal["quoted", "derivation", "snippet"]


class Checklist(NamedTuple):
    """A group of checks. Each item is (description, passed); None means that it was not run."""

    title: str
    passed: bool
    items: tuple[tuple[str, bool | None], ...]


class Table(NamedTuple):
    """A table of formatted values."""

    caption: str
    header: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]
    incorrect_rows: frozenset[int] = frozenset()  # indices into `rows`


class GridCell(NamedTuple):
    """One state of a gridworld, with its formatted value and the directions of its actions."""

    state: str
    tile: str
    value: str
    directions: tuple[str, ...]
    is_incorrect: bool


class Grid(NamedTuple):
    """One gridworld within a `GridGroup`."""

    title: str
    rows: tuple[tuple[GridCell, ...], ...]


class GridGroup(NamedTuple):
    """Grids shown side by side, with one legend."""

    grids: tuple[Grid, ...]
    legend: str


class Graph(NamedTuple):
    """The transition graph of a small MDP."""

    diagram: MdpDiagram
    legend: str
    table: Table  # the same transitions, for formats without graphics


class Chart(NamedTuple):
    """A plot of goal probability against gamma."""

    chart: GoalChart
    table: Table  # the same data, for formats without graphics


class Details(NamedTuple):
    """Blocks that a page collapses under `summary`. Text reports omit them unless `in_text`."""

    summary: str
    blocks: "tuple[Block, ...]"
    in_text: bool = False


Block = (
    Heading
    | Details
    | Prose
    | Paragraph
    | Callout
    | Listing
    | Verbatim
    | Checklist
    | Table
    | GridGroup
    | Graph
    | Chart
)
Status = Literal["correct", "partial", "incorrect", "neutral"]


class Section(NamedTuple):
    """A top-level part of a report: an exercise, a written answer, the full run or the chart."""

    title: str
    blocks: tuple[Block, ...]
    name: str = ""  # the function name, for an exercise
    verdict: str = ""
    status: Status = "neutral"  # selects the CSS class and the terminal style
    points: str = ""
    cause: str = ""  # of a failure, in one line
    is_collapsed: bool = False  # there is nothing in it that the student must act on
