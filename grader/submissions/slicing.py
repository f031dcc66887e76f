"""Program slicing: selects the statements that must run before a graded function is called."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import product
from typing import Literal

from grader.adapters.interface import VIEW_ROLE, get_global_name
from grader.submissions.effects import Aliases, DependencyGraph, analyze_effects
from grader.submissions.statements import Script, Statement, extract_method

ProgramSlice = tuple[Statement, ...]
_Target = tuple[Literal["name", "object"], str]  # a name is bound; an object is mutated


_PLOTTING_PACKAGES = ("matplotlib", "seaborn", "plotly")
_DEMO_CALL = re.compile(r"\.(step|plot)\(|_magic\('timeit'")


class ProgramSlicer:
    """Computes slices of `script`.

    `provided` maps each name that the grader supplies to its role. `graded` names the graded
    functions, classes and methods. A method is sliced as its whole class.
    """

    def __init__(
        self, script: Script, provided: Mapping[str, str], graded: Collection[str]
    ) -> None:
        self._script, self._provided = script, provided
        self.graded = frozenset(map(get_global_name, graded))
        # By graded class: the statements that assign its attributes, such as a method.
        self._patches = {
            owner: [s for s in script.statements if _assigns_attribute(s, owner)]
            for owner in {get_global_name(name) for name in graded if "." in name}
        }
        self._binders: defaultdict[str, list[Statement]] = defaultdict(list)
        for statement in script.statements:
            for name in statement.effects.binds:
                self._binders[name].append(statement)
        self._aliases = Aliases(
            pair for statement in script.statements for pair in statement.effects.aliases
        )
        self._mutations = _find_mutated_objects(
            script.statements, self._aliases, self.graded, provided
        )
        self._statements_with_setup: ProgramSlice = tuple(
            statement for statement in script.statements if not self._is_always_supplied(statement)
        )
        setup = set(self._iter_setup_statements())
        self._sliceable: ProgramSlice = tuple(
            statement for statement in self._statements_with_setup if statement not in setup
        )
        self._writers: defaultdict[_Target, list[int]] = defaultdict(list)
        for index, statement in enumerate(self._sliceable):
            patched = {owner for owner, patches in self._patches.items() if statement in patches}
            for name in statement.effects.binds | patched:
                self._writers["name", name].append(index)
            for object_id in self._mutations[statement]:
                self._writers["object", object_id].append(index)

    def find_definition(
        self, function: str, location: tuple[int, int] | None = None
    ) -> Statement | None:
        """Return the statement that binds `function` at `location`, a (cell, line) pair.

        Falls back to the last statement that binds it, or None.
        """
        binders = self._binders[get_global_name(function)]
        return next(
            (statement for statement in binders if (statement.cell, statement.line) == location),
            binders[-1] if binders else None,
        )

    def find_method(self, name: str, definition: Statement) -> Statement | None:
        """Return the method `name`, as "Class.method", in the class `definition`.

        Return None if it is not there, or if another statement may replace it.
        """
        owner, _, method = name.partition(".")
        is_replaced = any(method in patch.code for patch in self._patches.get(owner, ()))
        return extract_method(definition, method) if method and not is_replaced else None

    def list_definitions(self, function: str) -> list[Statement]:
        """Return the definitions and imports that bind `function`, in source order."""
        if "." in function:
            owners = self._binders[get_global_name(function)]
            return list(filter(None, (self.find_method(function, owner) for owner in owners)))
        return [each for each in self._binders[function] if each.effects.is_definition]

    @property
    def provided_names(self) -> set[str]:
        return set(self._provided)

    @property
    def functions(self) -> list[str]:
        return [
            name
            for name, binders in self._binders.items()
            if any(statement.effects.is_definition for statement in binders)
        ]

    def slice_for(self, *functions: str) -> ProgramSlice:
        """Return the statements that `functions` depend on, in source order."""
        statements, end = self._sliceable, len(self._sliceable)
        if any(statement.effects.is_opaque for statement in statements):
            return statements
        selected: set[int] = set()
        selected_writer_counts: dict[_Target, int] = {}
        names = [get_global_name(function) for function in functions]
        pending_targets = [(target, end) for target in self._iter_targets(names)]
        pending_indices = [
            index
            for index, statement in enumerate(statements)
            if statement.effects.has_global_effects
        ]
        while pending_targets or pending_indices:
            if pending_targets:
                target, end_index = pending_targets.pop()
                writers, writer_count = self._writers[target], selected_writer_counts.get(target, 0)
                selected_writer_counts[target] = max(writer_count, bisect_left(writers, end_index))
                pending_indices += writers[writer_count : selected_writer_counts[target]]
            elif (index := pending_indices.pop()) not in selected:
                selected.add(index)
                effects = statements[index].effects
                pending_targets += [(target, index) for target in self._iter_targets(effects.reads)]
                pending_targets += [
                    (target, end) for target in self._iter_targets(effects.deferred_reads)
                ]
        return tuple(statements[index] for index in sorted(selected))

    def slice_at_first_use(
        self, function: str, program: ProgramSlice, *, raised: bool
    ) -> ProgramSlice:
        """Return `program` without the statements that reuse a name after `function` is first used.

        A later helper of the same name counts as a correction of the earlier one and is kept,
        unless the notebook had already called `function`, or `function` `raised` an error with it.
        """
        statements, function = self._statements_with_setup, get_global_name(function)
        binders = [
            index
            for index, statement in enumerate(statements)
            if function in statement.effects.binds
        ]
        if not binders:
            return program
        definition_index = max(
            (index for index in binders if statements[index].effects.is_definition),
            default=binders[-1],
        )
        callers = DependencyGraph(
            (used, name)
            for effects in (
                statement.effects for statement in statements if statement.effects.is_definition
            )
            for used, name in product(effects.reads | effects.deferred_reads, effects.binds)
        ).find_reachable([function])
        later = [
            (index, statement.effects)
            for index, statement in enumerate(statements)
            if index > definition_index and not statement.effects.is_definition
        ]
        first_use = next((index for index, effects in later if effects.reads & callers), None)
        start = first_use or definition_index + 1
        earlier = {name for statement in statements[:start] for name in statement.effects.binds}
        names = (earlier | self._provided.keys()) - self.graded
        objects = self._aliases.get_objects(names - set(self.functions))

        def is_reuse(statement: Statement) -> bool:
            if statement.effects.is_definition and (
                statement.effects.imports or not (first_use or raised)
            ):
                return False
            return bool(statement.effects.binds & names or self._mutations[statement] & objects)

        reuses = set(filter(is_reuse, statements[start:]))
        return tuple(statement for statement in program if statement not in reuses)

    def widen_slice(self, program: ProgramSlice) -> ProgramSlice:
        """Return `program` plus the other statements, including the handout's setup code.

        This is the fallback for a missed dependency or a modified setup. The notebook's own calls
        of graded functions stay excluded: they are slow, and may not terminate if a function is
        incorrect.
        """
        selected = set(program)
        return tuple(
            statement
            for statement in self._statements_with_setup
            if statement in selected
            or statement.effects.is_definition
            or not statement.effects.reads & self.graded
        )

    @cached_property
    def full_program(self) -> ProgramSlice:
        """Every statement, for a full-fidelity run.

        Includes single invalid lines, which may be IPython commands such as `cd src`.
        """
        lines = (
            Statement(block.cell, block.line, block.code, analyze_effects([]))
            for block in self._script.invalid_blocks
            if "\n" not in block.code and not block.method
        )
        return tuple(
            sorted(
                [*self._script.statements, *lines],
                key=lambda statement: (statement.cell, statement.line),
            )
        )

    @cached_property
    def demos(self) -> frozenset[Statement]:
        """The statements that call a graded function, plot, run episodes or use such results."""
        names, demos = {*self.graded, *self._get_provided_names("display")}, set()
        for statement in self._script.statements:
            effects = statement.effects
            is_plot_import = any(
                name.partition(".")[0] in _PLOTTING_PACKAGES for name in effects.imports
            )
            if (
                is_plot_import
                or names & (effects.reads | effects.deferred_reads)
                or _DEMO_CALL.search(statement.code)
            ):
                names |= effects.binds - self._provided.keys()
                if (
                    not effects.is_definition
                    and not effects.imports
                    and not effects.binds & self.graded
                ):
                    demos.add(statement)
            else:
                names -= effects.binds - self.graded - self._provided.keys()
        return frozenset(demos)

    def _iter_targets(self, names: Collection[str]) -> Iterator[_Target]:
        yield from (("name", name) for name in names)
        yield from (
            ("object", object_id)
            for object_id in self._aliases.get_objects(set(names) - self.graded)
        )

    def _get_provided_names(self, *roles: str) -> set[str]:
        return {name for name, role in self._provided.items() if role in roles}

    def _is_always_supplied(self, statement: Statement) -> bool:
        """Return whether `statement` binds only the environment or display helpers."""
        binds = statement.effects.binds
        views = {name for name, role in self._provided.items() if role.startswith(VIEW_ROLE)}
        return bool(binds) and binds <= views | self._get_provided_names("env", "display")

    def _iter_setup_statements(self) -> Iterator[Statement]:
        """Yield the handout's statements that initialize the provided variables.

        A student's later changes to those variables are not setup, so they run.
        """
        model = self._get_provided_names("env", "table")
        helpers = self._get_provided_names(
            "reachable_states", "expected_value", "expected_values", "display"
        )
        variables = self._provided.keys() - helpers
        first_cell: dict[str, int] = {}
        rebuilt: set[str] = set()
        for statement in self._statements_with_setup:
            effects = statement.effects
            bound = (effects.binds - effects.reads) & variables
            filled = self._aliases.filter_names(
                variables - model - rebuilt - effects.binds, self._mutations[statement]
            )
            if bound - first_cell.keys():
                first_cell.update(dict.fromkeys(bound, statement.cell))
                yield statement
            elif bound:
                rebuilt |= bound
            elif filled and (
                effects.reads & model
                or any(first_cell.get(name) == statement.cell for name in filled)
            ):
                yield statement


def _assigns_attribute(statement: Statement, owner: str) -> bool:
    pattern = rf"\b{owner}\.\w+\s*=(?!=)|\bsetattr\(\s*{owner}\b"
    return not statement.effects.is_definition and re.search(pattern, statement.code) is not None


_MAX_TRACKED_OBJECTS = 64


def _find_mutated_objects(
    statements: Sequence[Statement],
    aliases: Aliases,
    graded: Collection[str],
    provided: Collection[str] = (),
) -> dict[Statement, set[str]]:
    """Return the objects that each of `statements` may mutate, directly or through calls.

    Mutations by `graded` functions are excluded: the grader calls them itself, and the notebook's
    calls are slow.

    The result has up to one entry per statement and object. To keep it linear, the objects that
    functions mutate are merged in `aliases` if there are more than `_MAX_TRACKED_OBJECTS`, which
    only selects more statements. Those of `provided` stay distinct, because a statement that
    mutates one may be classified as the handout's setup.
    """
    # Each statement is a node between its reads and its bindings, which avoids an edge per pair.
    nodes = {
        f"#{index}": statement.effects
        for index, statement in enumerate(statements)
        if statement.effects.binds.difference(graded)
    }
    users = DependencyGraph(
        [
            (used, node)
            for node, effects in nodes.items()
            for used in effects.reads | effects.deferred_reads
        ]
        + [
            (node, name)
            for node, effects in nodes.items()
            for name in effects.binds
            if name not in graded
        ]
    )
    argument_mutators = users.find_reachable(
        node for node, effects in nodes.items() if effects.mutates_arguments
    )

    written = aliases.get_objects(
        name for effects in nodes.values() for name in effects.deferred_writes
    )
    if len(written) > _MAX_TRACKED_OBJECTS:
        aliases.merge_objects(written - aliases.get_objects(provided))
    mutators: defaultdict[str, set[str]] = defaultdict(set)
    for node, effects in nodes.items():
        for object_id in aliases.get_objects(effects.deferred_writes):
            mutators[object_id].add(node)
    read = {
        name
        for statement in statements
        if not statement.effects.is_definition
        for name in statement.effects.reads
    }
    mutated_by_use: defaultdict[str, list[str]] = defaultdict(list)
    for object_id, mutator_nodes in mutators.items():
        for name in users.find_reachable(mutator_nodes) & read:
            mutated_by_use[name].append(object_id)

    def find_mutated_by(statement: Statement) -> set[str]:
        effects = statement.effects
        passed = (
            name
            for callees, names in effects.calls
            if callees & argument_mutators
            for name in names
        )
        return aliases.get_objects([*effects.changes, *passed]).union(
            *(mutated_by_use[name] for name in effects.reads)
        )

    return {
        statement: set() if statement.effects.is_definition else find_mutated_by(statement)
        for statement in statements
    }
