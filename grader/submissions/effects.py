"""Static analysis of the global names that a top-level statement reads, binds and mutates.

An over-approximation only costs run time, so uncertain cases count as reads and writes.
"""

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
NamePairs = frozenset[tuple[str, str]]
# The names that a call may invoke, and those plus the names in its arguments.
CallNames = tuple[frozenset[str], frozenset[str]]

# fmt: off
# These mutate their receiver even when their result is used.
_MUTATING_METHODS = frozenset({"pop", "popitem", "popleft", "setdefault"})
_READ_ONLY_CALLS = frozenset({
    "print", "pprint", "display", "len", "type", "help", "plt", "sns", "plot", "imshow", "scatter",
    "bar", "hist", "head", "tail", "describe", "render", "close", "mean", "sum", "max", "min",
    "round", "reshape", "check",
})
_VIEW_CALLS = frozenset({
    "array", "asarray", "reshape", "ravel", "view", "transpose", "squeeze", "swapaxes", "moveaxis",
    "zip", "enumerate", "reversed", "iter", "list", "tuple", "dict", "getattr", "get", "values",
    "items", "setdefault",
})
# fmt: on
_PROCESS_MODULES = frozenset({"sys", "os", "warnings", "builtins", "importlib", "shutil"})
_NAMESPACE_ACCESS = frozenset({"exec", "eval", "globals", "vars", "__main__"})
_FILE_MAGICS = frozenset({"run", "writefile", "file"})


@dataclass(frozen=True)
class Effects:
    """The effects of one top-level statement on the global namespace."""

    reads: frozenset[str]
    binds: frozenset[str]
    changes: frozenset[str]  # names whose objects it may mutate
    aliases: NamePairs  # names that may share an object afterwards
    calls: frozenset[CallNames]
    deferred_reads: frozenset[str]  # read when the functions that it defines are called
    deferred_writes: frozenset[str]  # rebound or mutated when those functions are called
    mutates_arguments: bool  # one of those functions may mutate an argument
    imports: frozenset[str]
    is_definition: bool
    has_global_effects: bool  # it may affect code that shares no name with it
    is_opaque: bool  # it may read or write any name


def analyze_effects(body: Sequence[ast.stmt]) -> Effects:
    """Return the combined effects of the statements in `body`."""
    all_nodes = [node for statement in body for node in ast.walk(statement)]
    immediate_nodes = list(_walk_outside_functions(body))
    functions = [node for node in immediate_nodes if isinstance(node, Function)]
    reads, changes = _find_exposed_reads(body), _find_mutated_names(immediate_nodes)
    deferred_reads = {name for function in functions for name in _find_free_names(function)}
    mutated_by_function = [_find_names_mutated_by_call(function) for function in functions]
    declared = {name for node in all_nodes if isinstance(node, ast.Global) for name in node.names}
    return Effects(
        reads=frozenset(reads),
        binds=frozenset(_iter_bound_names(body)),
        changes=frozenset(changes),
        aliases=_find_alias_pairs(immediate_nodes),
        calls=frozenset(_iter_call_names(immediate_nodes)),
        deferred_reads=frozenset(deferred_reads),
        deferred_writes=frozenset(declared | (deferred_reads & set().union(*mutated_by_function))),
        mutates_arguments=any(
            changed & _get_parameter_names(f)
            for f, changed in zip(functions, mutated_by_function, strict=True)
        ),
        imports=frozenset(_iter_imported_modules(all_nodes)),
        is_definition=all(map(_is_definition, body)),
        has_global_effects=bool(changes & _PROCESS_MODULES)
        or any(map(_can_load_code, immediate_nodes)),
        is_opaque=bool((reads | deferred_reads) & _NAMESPACE_ACCESS),
    )


def _find_names_mutated_by_call(function: Function) -> set[str]:
    aliases = Aliases(_find_alias_pairs(ast.walk(function)))
    return aliases.filter_names(
        _find_free_names(function) | _get_parameter_names(function),
        aliases.get_objects(_find_mutated_names(ast.walk(function))),
    )


def _walk_outside_functions(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    for node in nodes:
        yield node
        if not isinstance(node, Function):
            yield from _walk_outside_functions(ast.iter_child_nodes(node))


def _iter_bound_names(nodes: Iterable[ast.AST]) -> Iterator[str]:
    """Yield the names that `nodes` bind in their own scope."""
    for node in nodes:
        if isinstance(node, Definition):
            yield node.name
        elif isinstance(node, ast.alias):
            yield (node.asname or node.name).partition(".")[0]
        elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            yield node.id
        elif isinstance(node, ast.MatchAs | ast.MatchStar) and node.name:
            yield node.name
        elif not isinstance(node, ast.Lambda | ast.comprehension):
            yield from _iter_bound_names(ast.iter_child_nodes(node))


def _get_parameter_names(function: Function) -> set[str]:
    return {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}


def _find_free_names(function: Function) -> set[str]:
    body = [function.body] if isinstance(function, ast.Lambda) else function.body
    declared = {
        name for node in ast.walk(function) if isinstance(node, ast.Global) for name in node.names
    }
    used = _find_loaded_names(body).union(
        *(
            _find_free_names(node)
            for node in _walk_outside_functions(body)
            if isinstance(node, Function)
        )
    )
    return used - ({*_iter_bound_names(body), *_get_parameter_names(function)} - declared)


def _find_loaded_names(nodes: Iterable[ast.AST]) -> set[str]:
    """Return the names that `nodes` read when they run, excluding function bodies."""
    names: set[str] = set()
    for node in nodes:
        if isinstance(node, Function):
            names |= _find_loaded_names([node.args, *getattr(node, "decorator_list", [])])
        elif isinstance(node, Comprehension):
            targets = set(_iter_bound_names(generator.target for generator in node.generators))
            first = node.generators[0]  # its iterable is evaluated in the enclosing scope
            inner = [
                first.target,
                *first.ifs,
                *(child for child in ast.iter_child_nodes(node) if child is not first),
            ]
            names |= (_find_loaded_names(inner) - targets) | _find_loaded_names([first.iter])
        elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store):
            names.add(node.id)
        else:
            names |= _find_loaded_names(ast.iter_child_nodes(node))
            if isinstance(node, ast.AugAssign):
                names.update(_iter_root_names(node.target))
    return names


def _find_exposed_reads(body: Sequence[ast.stmt], targets: Iterable[str] = ()) -> set[str]:
    """Return the names that `body` may read before binding them, except the loop `targets`."""
    reads: set[str] = set()
    bound = set(targets)
    for node in body:
        if isinstance(node, ast.For):
            loaded = _find_loaded_names(
                [node.iter, node.target, *node.orelse]
            ) | _find_exposed_reads(node.body, _iter_bound_names([node.target]))
        elif isinstance(node, ast.While | ast.If):
            loaded = (
                _find_loaded_names([node.test])
                | _find_exposed_reads(node.body)
                | _find_exposed_reads(node.orelse)
            )
        else:
            loaded = _find_loaded_names([node])
        reads |= loaded - bound
        if isinstance(node, ast.Assign):
            bound.update(_iter_bound_names(node.targets))
    return reads


def _get_callee_name(call: ast.Call) -> str:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def _get_arguments(call: ast.Call) -> list[ast.expr]:
    return [*call.args, *(keyword.value for keyword in call.keywords)]


def _iter_root_names(node: ast.AST) -> Iterator[str]:
    """Yield the names whose objects the expression `node` may be, contain or be a view of."""
    if isinstance(node, ast.Name):
        yield node.id
    elif isinstance(node, ast.Attribute | ast.Subscript | ast.Starred):
        yield from _iter_root_names(node.value)
    elif isinstance(node, ast.Tuple | ast.List | ast.Dict | ast.IfExp | ast.BoolOp):
        for child in ast.iter_child_nodes(node):
            yield from _iter_root_names(child)
    elif isinstance(node, ast.Call) and _get_callee_name(node) in _VIEW_CALLS:
        viewed = [node.func.value] if isinstance(node.func, ast.Attribute) else []
        for child in viewed + _get_arguments(node):
            yield from (name for name in _iter_root_names(child) if name not in ("np", "numpy"))


def _find_alias_pairs(nodes: Iterable[ast.AST]) -> NamePairs:
    sides: list[tuple[list[ast.expr], list[ast.expr]]] = []
    for node in nodes:
        if isinstance(node, ast.Assign):
            sides.append((node.targets, [node.value, node.targets[0]]))
        elif isinstance(node, ast.AnnAssign | ast.NamedExpr) and node.value:
            sides.append(([node.target], [node.value]))
        elif isinstance(node, ast.For):
            sides.append(([node.target], [node.iter]))
    pairs: set[tuple[str, str]] = set()
    for targets, values in sides:
        names, others = (
            list(_iter_bound_names(targets)),
            [name for value in values for name in _iter_root_names(value)],
        )
        if names and others:
            # Aliasing is transitive, so linking each name to the first connects all pairs.
            pairs.update((names[0], other) for other in names + others)
    return frozenset(pairs)


def _find_mutated_names(nodes: Iterable[ast.AST]) -> set[str]:
    mutated: list[ast.expr] = []
    for node in nodes:
        if isinstance(node, ast.Subscript | ast.Attribute) and not isinstance(node.ctx, ast.Load):
            mutated.append(node)
        elif isinstance(node, ast.AugAssign):
            mutated.append(node.target)
        elif isinstance(node, ast.keyword) and node.arg == "out":
            mutated.append(node.value)
        elif isinstance(node, ast.Call) and _get_callee_name(node) in _MUTATING_METHODS:
            mutated.append(node.func)
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            mutated += _find_mutated_operands(node.value)
    return {name for node in mutated for name in _iter_root_names(node)}


def _find_mutated_operands(call: ast.Call) -> list[ast.expr]:
    """Return the operands that `call` may mutate, given that its result is discarded."""
    if not _READ_ONLY_CALLS.isdisjoint([_get_callee_name(call), *_iter_root_names(call.func)]):
        return []
    if isinstance(call.func, ast.Attribute):
        return [call.func] if _get_callee_name(call) == "append" else [call.func, *call.args[:1]]
    return call.args[:1] if _get_callee_name(call) in ("setattr", "shuffle") else []


def _iter_call_names(nodes: Iterable[ast.AST]) -> Iterator[CallNames]:
    for call in nodes:
        if isinstance(call, ast.Call) and (callees := frozenset(_iter_root_names(call.func))):
            yield callees, callees.union(*map(_iter_root_names, _get_arguments(call)))


def _iter_imported_modules(nodes: Iterable[ast.AST]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))


def _is_definition(node: ast.stmt) -> bool:
    is_lambda = isinstance(node, ast.Assign) and isinstance(node.value, ast.Lambda)
    return is_lambda or isinstance(node, Definition | ast.Import | ast.ImportFrom)


def _can_load_code(node: ast.AST) -> bool:
    if isinstance(node, ast.alias):
        return node.name == "*"
    if (
        isinstance(node, ast.Call)
        and _get_callee_name(node) in ("run_line_magic", "run_cell_magic")
        and node.args
    ):
        return getattr(node.args[0], "value", None) in _FILE_MAGICS
    return (
        isinstance(node, ast.Constant)
        and isinstance(node.value, str)
        and node.value.endswith(".py")
    )


class DependencyGraph:
    """A directed graph of names, built from (source, target) `pairs`."""

    def __init__(self, pairs: Iterable[tuple[str, str]]) -> None:
        self._successors: defaultdict[str, set[str]] = defaultdict(set)
        for name, other in pairs:
            self._successors[name].add(other)

    def find_reachable(self, names: Iterable[str]) -> set[str]:
        """Return `names` and every name that is reachable from them."""
        found = set(names)
        pending = list(found)
        while pending:
            unvisited = self._successors.get(pending.pop(), set()) - found
            found |= unvisited
            pending += unvisited
        return found


class Aliases:
    """Partitions names into classes that may share an object, given the alias `pairs`."""

    def __init__(self, pairs: Iterable[tuple[str, str]]) -> None:
        edges = [edge for name, other in pairs for edge in ((name, other), (other, name))]
        graph = DependencyGraph(edges)
        self._objects: dict[str, str] = {}
        for name, _ in edges:
            if name not in self._objects:
                self._objects |= dict.fromkeys(graph.find_reachable([name]), name)

    def get_objects(self, names: Iterable[str]) -> set[str]:
        """Return the object ids of `names`. Names that may share an object have the same id."""
        return {self._objects.get(name, name) for name in names}

    def merge_objects(self, object_ids: set[str]) -> None:
        """Treat all `object_ids` as one object in later lookups."""
        merged = min(object_ids, default="")
        names = [
            *object_ids,
            *(name for name, current in self._objects.items() if current in object_ids),
        ]
        self._objects |= dict.fromkeys(names, merged)

    def filter_names(self, names: Iterable[str], object_ids: set[str]) -> set[str]:
        """Return the `names` that may refer to one of `object_ids`."""
        return {name for name in names if self._objects.get(name, name) in object_ids}
