"""Text reports for terminals and logs.

Grids and tables use only ASCII. Every line of a student's text is prefixed with a gutter, so it
cannot be mistaken for a line of the report.
"""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from grader.reports import blocks, statistics
from grader.reports.notation import format_count, replace_unprintable
from grader.reports.sections import (
    build_exercise_section,
    build_notices,
    build_sections,
    format_total,
    sort_failures_first,
)
from grader.results import ClassResults, ExerciseResult, Result

if TYPE_CHECKING:
    from rich.console import Console

WIDTH = 100
_MAX_LIST_ITEMS = 5
_GUTTER = "  | "
_GRID_SEPARATOR = "    "
_ARROWS = {"left": "<", "down": "v", "up": "^", "right": ">"}
_CHECK_LABELS = {True: "[ok]  ", False: "[FAIL]", None: "[ - ] "}
_RICH_STYLES = {
    "heading": "bold",
    "muted": "dim",
    "correct": "bold green",
    "partial": "bold yellow",
    "incorrect": "bold red",
}
_ASCII_FALLBACKS = {
    "γ": "gamma",
    "ε": "epsilon",
    "θ": "theta",
    "π": "pi",
    "Σ": "sum",
    "×": "*",
    "·": "*",
    "−": "-",
    "→": "->",
    "≈": "~",
    "≤": "<=",
    "≥": ">=",
    "…": "...",
    "’": "'",
    "“": '"',
    "”": '"',
    "–": "-",
}

Style = blocks.Status | Literal["heading", "muted"]


class Line(NamedTuple):
    """One line of a text report."""

    text: str = ""
    style: Style = "neutral"


def print_result(result: Result, console: "Console") -> None:
    """Print `result` to `console`. The scores come last, so that they remain on the screen."""
    _print_lines(_format_result_lines(result, min(WIDTH, console.width)), console)


def print_summary(results: ClassResults, output_directory: Path, console: "Console") -> None:
    """Print a summary of `results`, and the class page's path in `output_directory`."""
    _print_lines(_format_class_lines(results, output_directory), console)


def format_result(result: Result) -> str:
    """Return the report of `result` as unstyled text."""
    return "\n".join(line.text for line in _format_result_lines(result, WIDTH))


def format_exercise(exercise: ExerciseResult) -> str:
    """Return the section of `exercise` as unstyled text."""
    return "\n".join(line.text for line in format_section(build_exercise_section(exercise), WIDTH))


def format_summary(exercise: ExerciseResult) -> str:
    """Return one line with the verdict of `exercise` and, if known, the cause of its failure."""
    section = build_exercise_section(exercise)
    return format_single_line(". ".join(filter(None, (_format_headline(section), section.cause))))


def format_section(section: blocks.Section, width: int) -> Iterator[Line]:
    """Yield the lines of `section`, with prose wrapped to `width` columns."""
    style: Style = "heading" if section.status == "neutral" else section.status
    yield Line(format_single_line(_format_headline(section)), style)
    previous: blocks.Block | None = None
    for block in _expand_details(section.blocks):
        if not isinstance(previous, blocks.Heading) and not isinstance(block, blocks.Checklist):
            yield Line()
        yield from _format_block(block, width)
        previous = block


def format_single_line(text: str) -> str:
    """Collapse all whitespace in `text` to single spaces, and replace unprintable characters."""
    return replace_unprintable(" ".join(text.split()))


def _expand_details(section_blocks: Iterable[blocks.Block]) -> Iterator[blocks.Block]:
    for block in section_blocks:
        if not isinstance(block, blocks.Details):
            yield block
        elif block.in_text:
            yield from (blocks.Heading(block.summary), *block.blocks)


def _format_headline(section: blocks.Section) -> str:
    name = f" ({section.name})" if section.name not in ("", section.title) else ""
    outcome = ", ".join(filter(None, (section.verdict, section.points)))
    return f"{section.title}{name}{': ' if outcome else ''}{outcome}"


def _format_result_lines(result: Result, width: int) -> Iterator[Line]:
    sections = build_sections(result)
    detailed_sections = [s for s in sort_failures_first(sections) if not s.is_collapsed]
    separator = Line("=" * width, "muted")
    for section in detailed_sections:
        yield separator
        yield from format_section(section, width)
        yield Line()
    for notice in build_notices(result):
        yield from _format_block(notice, width)
        yield Line()
    if detailed_sections:
        yield separator
    for section in sections:
        if section.verdict:
            yield Line(format_single_line(_format_headline(section)), section.status)
        if section.cause:
            yield Line(f"  {format_single_line(section.cause)}")
    if result.max_score or not result.exercises:  # optional exercises alone have no score
        yield Line(f"Score: {format_total(result)}", "heading")


def _format_class_lines(results: ClassResults, output_directory: Path) -> Iterator[Line]:
    yield Line(f"{statistics.format_status_counts(results)}.", "heading")
    if averages := statistics.format_averages(results):
        yield Line(f"{averages}.")
    mistakes = [
        f"{group.title} ({group.exercise}): {format_count(len(group.students), 'student')}"
        for group in statistics.group_incorrect_answers(results)
        if group.mistake
    ]
    yield from _format_list("Most common mistakes", mistakes)
    causes = [
        f"{result.student}: {result.cause} {statistics.format_certain_scores(result)}".rstrip()
        for result in results.submissions
        if result.status == "attention"
    ]
    yield from _format_list("For attention", causes, "partial")
    unassigned_files = [f"{file.path}: {file.reason}" for file in results.unplaced]
    yield from _format_list("Unassigned files", unassigned_files, "partial")
    yield from _format_list("Warnings", statistics.collect_warnings(results), "partial")
    if results.changes:
        yield Line(f"{format_count(len(results.changes), 'score')} changed since the previous run.")
    if alert := statistics.format_class_alert(results):  # last, so that it remains on the screen
        yield Line(format_single_line(alert), "incorrect")
    yield Line(f"Open {output_directory / 'index.html'}", "heading")


def _format_list(title: str, items: list[str], style: Style = "neutral") -> Iterator[Line]:
    if items:
        yield Line(f"{title}:", style)
        yield from (Line(f"  - {format_single_line(item)}") for item in items[:_MAX_LIST_ITEMS])
    if len(items) > _MAX_LIST_ITEMS:
        yield Line(f"  and {len(items) - _MAX_LIST_ITEMS:,} more")


def _format_block(block: blocks.Block, width: int) -> Iterator[Line]:
    for line in _format_unsanitized_block(block, width):
        yield Line(replace_unprintable(line.text).rstrip(), line.style)


def _format_unsanitized_block(block: blocks.Block, width: int) -> Iterator[Line]:
    match block:
        case blocks.Heading(text):
            yield Line(text, "heading")
        case blocks.Paragraph(text):
            yield from _wrap_text(text, width)
        case blocks.Callout(title, paragraphs, quoted):
            yield from _wrap_text(title, width, "partial")
            for paragraph in paragraphs:
                yield from _wrap_text(paragraph, width, indent="  ")
            yield from _add_prefix(_GUTTER, quoted)
        case blocks.Listing(caption, excerpt, marked_lines):
            yield Line(f"{format_single_line(caption)}:", "muted")
            for number, code in enumerate(excerpt.code.rstrip("\n").split("\n"), excerpt.line):
                if number in marked_lines:
                    yield Line(f">{number:>3} | {code}", "incorrect")
                else:
                    yield Line(f"{number:>4} | {code}")
        case blocks.Prose(caption, markdown):
            yield Line(f"{caption}:", "muted")
            yield from _add_prefix(_GUTTER, markdown)
        case blocks.Verbatim(caption, text, style):
            yield Line(f"{format_single_line(caption)}:", "muted")
            yield from _add_prefix({"derivation": "  ", "snippet": ""}.get(style, _GUTTER), text)
        case blocks.Checklist(title, passed, items):
            yield Line(f"  {_CHECK_LABELS[passed]} {title}", "neutral" if passed else "incorrect")
            for text, item_passed in items:
                yield Line(f"      {_CHECK_LABELS[item_passed]} {format_single_line(text)}")
        case blocks.Table():
            yield from _format_table(block)
        case blocks.GridGroup(grids, legend):
            yield from _format_grids(grids, width)
            yield from _wrap_text(legend, width, "muted")
        case blocks.Graph(_, legend, table):
            yield from _format_table(table)
            yield from _wrap_text(legend, width, "muted")
        case blocks.Chart(_, table):
            yield from _format_table(table)


def _wrap_text(text: str, width: int, style: Style = "neutral", indent: str = "") -> Iterator[Line]:
    lines = textwrap.wrap(
        text,
        width,
        initial_indent=indent,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return (Line(line, style) for line in lines)


def _add_prefix(prefix: str, text: str) -> Iterator[Line]:
    return (Line(prefix + line) for line in text.split("\n") if text)


def _format_table(table: blocks.Table) -> Iterator[Line]:
    if table.caption:
        yield Line(f"{table.caption}:", "muted")
    rows = [[format_single_line(cell) for cell in row] for row in (table.header, *table.rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for index, row in enumerate(rows, -1):  # the header has index -1
        text = "  " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        if index in table.incorrect_rows:
            yield Line(f"{text}  <- incorrect", "incorrect")
        else:
            yield Line(text)


def _format_grids(grids: Sequence[blocks.Grid], width: int) -> Iterator[Line]:
    """Yield `grids` side by side if they fit in `width` columns, and stacked otherwise."""
    drawings = [_draw_grid(grid) for grid in grids]
    if len(_GRID_SEPARATOR.join(drawing[-1] for drawing in drawings)) <= width:
        drawings = [[_GRID_SEPARATOR.join(parts) for parts in zip_longest(*drawings, fillvalue="")]]
    return (Line(line) for drawing in drawings for line in drawing)


def _draw_grid(grid: blocks.Grid) -> list[str]:
    cells = [cell for row in grid.rows for cell in row]
    formatters = [_format_cell_label]  # one per text line of a cell
    if any(cell.directions for cell in cells):
        formatters.append(_format_cell_arrows)
    if any(cell.value for cell in cells):
        formatters.append(_format_cell_value)
    width = max(len(formatter(cell)) for formatter in formatters for cell in cells)
    border = "+" + f"{'-' * width}+" * len(grid.rows[0])
    lines = [grid.title.ljust(len(border)), border]
    for row in grid.rows:
        for formatter in formatters:
            lines.append("|" + "".join(f"{formatter(cell):<{width}}|" for cell in row))
        lines.append(border)
    return lines


def _format_cell_label(cell: blocks.GridCell) -> str:
    name = f"{cell.state}{'' if cell.tile == 'F' else cell.tile}"
    return f"{name:<4} {'X' if cell.is_incorrect else ' '}"


def _format_cell_arrows(cell: blocks.GridCell) -> str:
    arrows = (arrow for direction, arrow in _ARROWS.items() if direction in cell.directions)
    return " " + "".join(arrows)


def _format_cell_value(cell: blocks.GridCell) -> str:
    return f"{cell.value:>6}"


def _print_lines(lines: Iterable[Line], console: "Console") -> None:
    from rich.text import Text  # imported lazily, because unstyled reports don't need rich

    text = Text("\n").join(
        Text(
            _replace_unencodable(replace_unprintable(line.text), console.encoding),
            _RICH_STYLES.get(line.style, ""),
        )
        for line in lines
    )
    # Hard wrapping would insert line breaks into snippets and paths that users copy.
    console.print(text, soft_wrap=True)


def _replace_unencodable(text: str, encoding: str) -> str:
    if text.isascii():
        return text
    return "".join(
        character if character.encode(encoding, "ignore") else _ASCII_FALLBACKS.get(character, "?")
        for character in text
    )
