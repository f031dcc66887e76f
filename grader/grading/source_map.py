"""Maps the kernel's stack frames to the student's lines, in cells and in helper modules."""

import ast
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

from grader.assignment.schema import Assignment
from grader.grading.decoding import Frame, StackFrames
from grader.results import Excerpt, Location
from grader.submissions.statements import Script
from grader.submissions.submission import Cell, SubmissionFiles
from grader.submissions.syntax import parse_statements

MAX_LOCATIONS = 3
_MAX_EXCERPT_LENGTH = 20_000
_MAX_LINE_LENGTH = 500
_MAX_CONTEXT_LINES = 20
_PARAGRAPH_BREAK = re.compile(r"\n[ \t]*\n(?=\S)")  # a blank line before an unindented one
_WRITEFILE = re.compile(
    r"""\s*%%(?:writefile|file)[ \t]+(?P<append>(?:-a|--append)[ \t]+)?"""
    r"""["']?(?P<path>.+\.py)["']?[ \t]*\n"""
)


class SourceUnit(NamedTuple):
    """A top-level statement or a module, with its syntax tree."""

    origin: int | str  # as in `Frame`
    line_offset: int  # the count of lines above it in `origin`
    tree: ast.Module

    def get_frame(self, node: ast.stmt) -> Frame:
        """Return the frame for the first line of `node`."""
        return self.origin, self.line_offset + node.lineno


def build_excerpt(cells: Iterable[Cell], cell: int, line: int, n_lines: int = 1) -> Excerpt:
    """Return `n_lines` of `cells` from `cell` and `line`, as written and with magics included."""
    source = next((candidate.source for candidate in cells if candidate.number == cell), "")
    code = "\n".join(source.split("\n")[max(0, line - 1) : line - 1 + n_lines])
    return Excerpt(cell=cell, line=line, code=code[:_MAX_EXCERPT_LENGTH])


@dataclass(frozen=True)
class SourceMap:
    """The student's code: `script`, from the file `filename`, and `helpers` by path.

    Paths are relative to the scratch directory, which contains `working_directory`.
    """

    script: Script
    filename: str = ""
    helpers: Mapping[str, bytes] = field(default_factory=dict)
    working_directory: str = ""

    @classmethod
    def create(cls, script: Script, files: SubmissionFiles, assignment: Assignment) -> Self:
        """Return the map of `script` and `files`, without the modules of `assignment`."""
        directory = files.working_directory
        supplied = {posixpath.join(directory, name) for name in assignment.files}
        suffixes = tuple(f"/{name.replace('.', '/')}.py" for name in assignment.handout_modules)
        helpers = {
            path: content
            for path, content in files.helpers.items()
            if path.endswith(".py") and path not in supplied and not f"/{path}".endswith(suffixes)
        }
        return cls(script, files.filename, helpers, directory)

    def quote_frame(self, frame: Frame) -> Excerpt | None:
        """Return the line of `frame`, or None if it is not the student's. `frame` may be forged."""
        origin, line = frame
        if not 0 < line < 10**7:
            return None
        if isinstance(origin, int):
            return build_excerpt(self.script.cells, origin, line) if 0 < origin < 10**6 else None
        if origin in self._writing_cells:
            for cell, header_length, line_count in self._writing_cells[origin]:
                if line <= line_count:
                    return build_excerpt([cell], cell.number, header_length + line)
                line -= line_count
        elif origin in self.helpers:
            excerpt = build_excerpt([Cell(1, "code", self._read_module(origin))], 1, line)
            path = posixpath.relpath(f"/{origin}", f"/{self.working_directory}")
            return excerpt.model_copy(update={"file": path})
        return None

    def locate_frames(self, frames: Iterable[Frame]) -> tuple[Location, ...]:
        """Return the first MAX_LOCATIONS distinct lines of the student among `frames`."""
        return self.locate_excerpts(filter(None, map(self.quote_frame, frames)))

    def locate_excerpts(self, excerpts: Iterable[Excerpt]) -> tuple[Location, ...]:
        """Return the first MAX_LOCATIONS distinct, non-blank lines among `excerpts`."""
        locations = (
            Location(
                file=excerpt.file or self.filename,
                cell=excerpt.cell,
                line=excerpt.line,
                source=excerpt.code[:_MAX_LINE_LENGTH],
            )
            for excerpt in excerpts
            if excerpt.code.strip()
        )
        return tuple(dict.fromkeys(locations))[:MAX_LOCATIONS]

    def quote_surroundings(self, locations: Iterable[Location]) -> tuple[Excerpt, ...]:
        """Return the lines around each of `locations`, within its paragraph of top-level code."""
        excerpts = []
        for location in locations:
            cells, file = self.script.cells, ""
            if location.file != self.filename:
                path = posixpath.normpath(posixpath.join(self.working_directory, location.file))
                cells, file = (Cell(1, "code", self._read_module(path)),), location.file
            first = max(1, location.line - _MAX_CONTEXT_LINES)
            code = build_excerpt(cells, location.cell, first, 2 * _MAX_CONTEXT_LINES).code
            for paragraph in _PARAGRAPH_BREAK.split(code):
                if location.line <= first + paragraph.count("\n"):
                    excerpts.append(
                        Excerpt(cell=location.cell, line=first, code=paragraph.rstrip(), file=file)
                    )
                    break
                first += paragraph.count("\n") + 2
        return tuple(dict.fromkeys(excerpts))

    def list_enclosing_nodes(self, frames: StackFrames) -> Iterator[tuple[SourceUnit, ast.stmt]]:
        """Yield the statements that contain each of `frames`, outermost first."""
        for origin, line in frames:
            for unit in self.units:
                for node in ast.walk(unit.tree) if unit.origin == origin else ():
                    if isinstance(node, ast.stmt) and (
                        node.lineno <= line - unit.line_offset <= (node.end_lineno or 0)
                    ):
                        yield unit, node

    @cached_property
    def units(self) -> list[SourceUnit]:
        """The modules that can be parsed, followed by the statements of `script`."""
        sources: list[tuple[int | str, int, str]] = [
            (path, 0, self._read_module(path)) for path in {**self.helpers, **self._writing_cells}
        ]
        sources += [(each.cell, each.line - 1, each.code) for each in self.script.statements]
        return [
            SourceUnit(origin, line_offset, ast.Module(body, []))
            for origin, line_offset, source in sources
            if (body := parse_statements(source))
        ]

    @cached_property
    def functions(self) -> dict[str, tuple[SourceUnit, ast.FunctionDef]]:
        """The last definition of each top-level function, and of each "Class.method"."""
        functions = {}
        for unit in self.units:
            for owner in (unit.tree, *unit.tree.body):
                if isinstance(owner, ast.Module | ast.ClassDef):
                    prefix = f"{owner.name}." if isinstance(owner, ast.ClassDef) else ""
                    for node in owner.body:
                        if isinstance(node, ast.FunctionDef):
                            functions[prefix + node.name] = unit, node
        return functions

    @cached_property
    def _writing_cells(self) -> dict[str, list[tuple[Cell, int, int]]]:
        """By module path: each `%%writefile` cell, with the line counts of its magic and body."""
        cells: dict[str, list[tuple[Cell, int, int]]] = {}
        for cell in self.script.cells:
            if cell.kind == "code" and (match := _WRITEFILE.match(cell.source)):
                path = posixpath.normpath(posixpath.join(self.working_directory, match["path"]))
                line_count = cell.source[match.end() :].rstrip().count("\n") + 1
                earlier = cells.get(path, []) if match["append"] else []
                # Line numbers are unknown after text that no cell wrote.
                is_mapped = bool(earlier) or not match["append"]
                cells[path] = [*earlier, (cell, match[0].count("\n"), line_count)] * is_mapped
        return cells

    def _read_module(self, path: str) -> str:
        if path in self._writing_cells:
            return "\n".join(
                build_excerpt([cell], cell.number, header_length + 1, line_count).code
                for cell, header_length, line_count in self._writing_cells[path]
            )
        return re.sub(r"\r\n?", "\n", self.helpers[path].decode("utf-8-sig", errors="replace"))
