"""Reads a solution's signatures, calls and imports without running it."""

import ast
import importlib.util
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from grader.sandbox.harness.protocol import PLOTTING_PACKAGES
from grader.submissions.statements import Script, Statement
from grader.submissions.submission import SubmissionFiles

# The sandbox supplies these, although they may not be installed.
_SUPPLIED_MODULES = ("gym", "google", "ipywidgets", "pyvirtualdisplay", "numba")


@dataclass(frozen=True)
class Parameter:
    """One parameter of a top-level function."""

    name: str
    default: ast.expr | None
    is_read: bool
    usages: frozenset[str]  # how the body uses it; see `_iter_usages`


@dataclass(frozen=True)
class Function:
    """A top-level function of the solution."""

    name: str
    parameters: tuple[Parameter, ...]
    global_names: frozenset[str]  # read by its body or its defaults
    float_literals: tuple[float, ...]
    returns_value: bool


@dataclass(frozen=True)
class SolutionSource:
    """The definitions and imports of a solution."""

    functions: Mapping[str, Function]  # by name, in source order; the last definition counts
    class_names: tuple[str, ...]
    course_modules: tuple[str, ...]
    course_names: Mapping[str, str]  # the course module from which each name is imported
    plotting_names: frozenset[str]

    def find_reachable_names(
        self, name: str, boundary: Mapping[str, Any] | None = None
    ) -> set[str]:
        """Return the globals that function `name` reads, also through other functions.

        The functions in `boundary` are not entered.
        """
        names: set[str] = set()
        pending = list(self.functions[name].global_names)
        while pending:
            if (other := pending.pop()) not in names and other != name:
                names.add(other)
                if other in self.functions and other not in (boundary or {}):
                    pending += self.functions[other].global_names
        return names

    def list_display_functions(self) -> list[str]:
        """Return the functions that plot and return nothing."""
        return [
            name
            for name, function in self.functions.items()
            if not function.returns_value and self.find_reachable_names(name) & self.plotting_names
        ]


def read_source(script: Script, files: SubmissionFiles) -> SolutionSource:
    """Return the definitions and imports of `script`, which was parsed from `files`."""
    functions, class_names, modules_by_name, modules = {}, [], {}, []
    for statement in script.statements:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(statement.code)
        for node in tree.body:
            if isinstance(node, ast.FunctionDef):
                functions[node.name] = _read_function(node, statement)
            elif isinstance(node, ast.ClassDef):
                class_names.append(node.name)
        for name, module in _iter_imports(tree):
            modules_by_name[name] = module
            modules.append(module)
    course_modules = tuple(m for m in dict.fromkeys(modules) if _is_course_module(m, files))
    return SolutionSource(
        functions,
        tuple(class_names),
        course_modules,
        {name: module for name, module in modules_by_name.items() if module in course_modules},
        frozenset(name for name, module in modules_by_name.items() if module in PLOTTING_PACKAGES),
    )


def _read_function(node: ast.FunctionDef, statement: Statement) -> Function:
    positional = [*node.args.posonlyargs, *node.args.args]
    padding = [None] * (len(positional) - len(node.args.defaults))
    defaults = [*padding, *node.args.defaults, *node.args.kw_defaults]
    body = [child for item in node.body for child in ast.walk(item)]
    names = {child.id for child in body if isinstance(child, ast.Name)}
    usages = {pair for child in body for pair in _iter_usages(child)}
    constants = [child.value for child in body if isinstance(child, ast.Constant)]
    return Function(
        node.name,
        tuple(
            Parameter(
                argument.arg,
                default,
                argument.arg in names,
                frozenset(usage for name, usage in usages if name == argument.arg),
            )
            for argument, default in zip(
                [*positional, *node.args.kwonlyargs], defaults, strict=True
            )
        ),
        statement.effects.reads | statement.effects.deferred_reads,
        tuple(value for value in constants if isinstance(value, float)),
        any(isinstance(child, ast.Return) and child.value for child in body),
    )


def _iter_usages(node: ast.AST) -> Iterator[tuple[str, str]]:
    """Yield each variable that is a direct operand of `node`, with the way in which it is used."""
    operands: list[tuple[ast.AST, str]] = []
    match node:
        case ast.Attribute(value=value, attr="P" | "nS" | "nA" | "unwrapped" | "step"):
            operands = [(value, "environment")]
        case ast.Subscript(value=value, slice=index):
            indices = index.elts if isinstance(index, ast.Tuple) else [index]
            operands = [(value, "container"), *((each, "index") for each in indices)]
        case ast.BinOp(left=left, op=ast.Mult(), right=right):
            operands = [(left, "factor"), (right, "factor")]
        case ast.Compare(left=left, comparators=others):
            operands = [(each, "bound") for each in (left, *others)]
        case ast.Call(func=ast.Name(id="range"), args=arguments):
            operands = [(each, "count") for each in arguments]
    yield from ((each.id, usage) for each, usage in operands if isinstance(each, ast.Name))


def _iter_imports(tree: ast.AST) -> Iterator[tuple[str, str]]:
    """Yield each name that `tree` imports, with its top-level module."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                module = alias.name.partition(".")[0]
                yield alias.asname or module, module
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            for alias in node.names:
                yield alias.asname or alias.name, node.module.partition(".")[0]


def _is_course_module(module: str, files: SubmissionFiles) -> bool:
    if any(module in path.removesuffix(".py").split("/") for path in files.helpers):
        return True
    return module not in (*_SUPPLIED_MODULES, "__main__") and not importlib.util.find_spec(module)
