"""Reconstructs, approximately, the saved notebook from the cells that a session has executed."""

import builtins
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from grader.apps.notebook_check import CellExecution
from grader.submissions.statements import parse_cells
from grader.submissions.submission import Cell

_BUILT_INS = {*dir(builtins), "display"}


@dataclass(frozen=True, eq=False)
class SessionCell:
    """A notebook cell, as of its latest execution."""

    execution: CellExecution
    first_number: int  # the execution count of its first execution
    bound_names: frozenset[str]
    required_names: frozenset[str]  # read from other cells while it executes
    invalid_definitions: frozenset[str]  # names whose definition has a syntax error

    def has_definition(self, name: str) -> bool:
        """Return whether the cell defines `name`, with or without a syntax error."""
        return name in self.bound_names or name in self.invalid_definitions

    def requires_cell(self, other: "SessionCell", bound_above: Collection[str]) -> bool:
        """Return whether the cell reads a name that `other` binds and `bound_above` lacks."""
        used_names = self.required_names.difference(bound_above) & other.bound_names
        if other.first_number < self.first_number:
            return bool(used_names)
        # `other` may have been inserted above this cell. `required_names` is an overapproximation,
        # so only an unambiguous dependency counts.
        return (
            other.first_number < self.execution.number
            and "*" not in bound_above
            and bool(used_names - self.bound_names - _BUILT_INS)
        )


def rebuild_notebook(
    executions: Sequence[CellExecution], function_names: Collection[str]
) -> list[SessionCell]:
    """Return the cells of the notebook that `executions` came from, top to bottom.

    Cells that raised are kept, as in a saved notebook. For each of `function_names`, the
    definition that was executed last comes last.
    """
    cells = [_analyze_cell(*version) for version in _find_latest_versions(executions)]
    cells = [cell for cell in cells if not _is_superseded_by_syntax_error(cell, cells)]
    ordered = list(_sort_by_dependency(cells))
    for name in function_names:
        defining_cells = find_defining_cells(name, ordered)
        if (
            defining_cells
            and (latest := find_latest_cell(defining_cells)) is not defining_cells[-1]
        ):
            ordered.append(latest)
    return ordered


def find_defining_cells(name: str, cells: Sequence[SessionCell]) -> list[SessionCell]:
    """Return those of `cells` that define `name`."""
    return [cell for cell in cells if cell.has_definition(name)]


def find_latest_cell(cells: Sequence[SessionCell]) -> SessionCell:
    """Return the one of `cells` that was executed last."""
    return max(cells, key=lambda cell: cell.execution.number)


def _find_latest_versions(executions: Sequence[CellExecution]) -> list[tuple[CellExecution, int]]:
    """Return each cell's latest execution, with the execution count of its first.

    A cell with an id keeps the position of its first execution. Without ids, only equal source
    shows that a cell was executed again.
    """
    versions: dict[tuple[str, str], tuple[CellExecution, int]] = {}
    for execution in executions:
        for cell_id in execution.deleted_cell_ids:
            versions.pop(("id", cell_id), None)
        source_key = ("source", execution.source)
        key = ("id", execution.cell_id) if execution.cell_id else source_key
        version_without_id = versions.pop(source_key, (execution, execution.number))
        versions[key] = execution, versions.get(key, version_without_id)[1]
    return list(versions.values())


def _analyze_cell(execution: CellExecution, first_number: int) -> SessionCell:
    script = parse_cells([Cell(execution.number, "code", execution.source.replace("\r\n", "\n"))])
    bound_names: frozenset[str] = frozenset()
    required_names: frozenset[str] = frozenset()
    for statement in script.statements:
        required_names |= statement.effects.reads - bound_names
        bound_names |= statement.effects.binds
    invalid_definitions = frozenset(
        name for block in script.invalid_blocks for name in block.defines
    )
    return SessionCell(execution, first_number, bound_names, required_names, invalid_definitions)


def _is_superseded_by_syntax_error(cell: SessionCell, cells: Sequence[SessionCell]) -> bool:
    """Return whether `cell` has no id, and a later version of a definition in it is invalid.

    If such a cell were kept, a function that the notebook no longer contains would pass.
    """
    if cell.execution.cell_id:
        return False
    return any(
        name in find_latest_cell(find_defining_cells(name, cells)).invalid_definitions
        for name in cell.bound_names - cell.invalid_definitions
    )


def _sort_by_dependency(cells: Sequence[SessionCell]) -> Iterator[SessionCell]:
    """Yield each of `cells` after those it requires, which may have been executed later."""
    pending, bound_names = list(cells), set[str]()
    while pending:
        stack = [pending.pop(0)]
        while stack:
            dependencies = (cell for cell in pending if stack[-1].requires_cell(cell, bound_names))
            if dependency := next(dependencies, None):
                pending.remove(dependency)
                stack.append(dependency)
            else:
                bound_names |= stack[-1].bound_names
                yield stack.pop()
