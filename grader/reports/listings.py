"""Listings of a student's code: suspect lines, tracebacks and, for staff, repairs."""

from collections.abc import Iterator, Sequence

from grader.reports.blocks import Block, Listing, Verbatim
from grader.results import Excerpt, Location, RepairEdit

_MAX_UNCROPPED_LINES = 18
_LINES_BEFORE, _LINES_AFTER = 8, 4  # of a suspect line, in a cropped listing


def build_marked_listings(
    locations: Sequence[Location], excerpts: Sequence[Excerpt]
) -> Iterator[Listing]:
    """Yield listings that mark each of `locations`, in order, within its context in `excerpts`."""
    remaining = list(locations)
    while remaining:
        location = remaining[0]
        excerpt = next((each for each in excerpts if _contains(each, location)), None)
        if excerpt:
            excerpt = _crop_excerpt(excerpt, location.line)
            marked = [other for other in remaining if _contains(excerpt, other)]
        else:
            excerpt = Excerpt(cell=location.cell, line=location.line, code=location.source)
            marked = [location]
        also = "".join(f", then line {other.line}" for other in marked[1:])
        verb = "Look at" if len(remaining) == len(locations) else "Also look at"
        caption = f"{verb} {format_location(location)}{also}"
        yield Listing(caption, excerpt, frozenset(other.line for other in marked))
        remaining = [other for other in remaining if other not in marked]


def build_code_listing(excerpt: Excerpt) -> Listing:
    """Return a listing of `excerpt`, captioned with its cell and lines."""
    return Listing(f"In {_format_line_range(excerpt)}", excerpt)


def build_traceback_listings(frames: Sequence[Excerpt]) -> Iterator[Listing]:
    """Yield a listing for each of `frames`, outermost first."""
    for depth, frame in enumerate(frames):
        yield Listing(f"{'Then in' if depth else 'In'} {_format_line_range(frame)}", frame)


def build_repair_blocks(repair: Sequence[RepairEdit]) -> Iterator[Block]:
    """Yield the edits of `repair` as diffs. Only output for staff may include them."""
    for edit in repair:
        lines = [f"- {line}" for line in edit.before.splitlines()]
        lines += [f"+ {line}" for line in edit.after.splitlines()]
        caption = f"In {format_location(edit.location)}"
        yield Verbatim(caption, "\n".join([edit.description, *lines]), "quoted")


def format_location(location: Location) -> str:
    """Return the position of `location`, such as "cell 7, line 3" or "planning.py, line 12"."""
    if not location.file.lower().endswith(".py"):
        return f"cell {location.cell}, line {location.line}"
    cell = f", cell {location.cell}" if location.cell > 1 else ""
    return f"{location.file}{cell}, line {location.line}"


def _contains(excerpt: Excerpt, location: Location) -> bool:
    """Return whether `location` is a line of `excerpt`. The text tells files apart."""
    lines, index = excerpt.code.split("\n"), location.line - excerpt.line
    is_in_range = location.cell == excerpt.cell and 0 <= index < len(lines)
    return is_in_range and lines[index].strip().startswith(location.source.strip())


def _crop_excerpt(excerpt: Excerpt, line: int) -> Excerpt:
    lines = excerpt.code.rstrip("\n").split("\n")
    if len(lines) <= _MAX_UNCROPPED_LINES:
        return excerpt
    index = line - excerpt.line
    start = max(0, index - _LINES_BEFORE)
    code = "\n".join(lines[start : index + _LINES_AFTER + 1])
    return excerpt.model_copy(update={"line": excerpt.line + start, "code": code})


def _format_line_range(excerpt: Excerpt) -> str:
    first_line = excerpt.line
    last_line = first_line + excerpt.code.rstrip("\n").count("\n")
    origin = excerpt.file or f"cell {excerpt.cell}"
    if last_line == first_line:
        return f"{origin}, line {first_line}"
    return f"{origin}, lines {first_line} to {last_line}"
