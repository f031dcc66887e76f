"""Finds the editable code of a program slice, and the variables that an edit can use there."""

import ast
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from grader.assignment.roles import FUNCTION_ROLE
from grader.assignment.schema import Assignment, Exercise
from grader.grading.repair.edits import ParsedStatement, format_node
from grader.grading.source_analysis import FunctionSource, get_last_name
from grader.submissions.statements import Statement

_MAX_STATEMENT_LENGTH = 30_000
_MAX_LITERAL_LENGTH = 8  # the items of a longer list or dict are data
_GAMMA_NAMES = ("gamma", "discount", "discount_factor")
_DISPLAY_CALLS = ("print", "display", "show", "plot", "warn")
# Nodes that compute no result, or that mark code as unwritten.
_SKIPPED_NODES = (ast.Assert, ast.Raise, ast.JoinedStr, ast.Import, ast.ImportFrom, ast.arg)


class Program:
    """The parsed `statements` of the program slice of `exercise`."""

    def __init__(
        self, statements: Sequence[Statement], exercise: Exercise, assignment: Assignment
    ) -> None:
        self.exercise, self.assignment = exercise, assignment
        self.statements = [
            ParsedStatement(each) for each in statements if len(each.code) <= _MAX_STATEMENT_LENGTH
        ]
        self.signatures: dict[str, list[str]] = {}  # parameter names, by function, method or class
        self.numpy_name = "__import__('numpy')"  # a slice omits an unused import
        for parsed in self.statements:
            for node, parent in parsed.parents.items():
                if isinstance(node, ast.alias) and node.name == "numpy":
                    self.numpy_name = node.asname or node.name
                elif isinstance(node, ast.FunctionDef):
                    self._add_signature(node, parent)
                elif isinstance(node, ast.ClassDef):  # a dataclass, unless `__init__` follows
                    fields = [each for each in node.body if isinstance(each, ast.AnnAssign)]
                    names = [get_last_name(field.target) for field in fields]
                    self.signatures[node.name] = names

    def _add_signature(self, function: ast.FunctionDef, parent: ast.AST) -> None:
        arguments = [*function.args.args, *function.args.kwonlyargs]
        names = [each.arg for each in arguments if each.arg not in ("self", "cls")]
        is_constructor = isinstance(parent, ast.ClassDef) and function.name == "__init__"
        self.signatures[getattr(parent, "name", "") if is_constructor else function.name] = names

    def list_scopes(self) -> list["Scope"]:
        """Return the editable scopes that the entry point may use, the nearest to it first."""
        scopes = list(self._iter_scopes())
        # Without a `def` of the exercise, such as for a closure, any scope may be the entry point.
        pending = [scope for scope in scopes if scope.is_entry_point] or scopes
        reached: list[Scope] = []
        while pending:
            reached += pending
            names = {
                get_last_name(node) for scope in pending for node in scope.list_nonlocal_nodes()
            }
            pending = [each for each in scopes if each not in reached and each.is_named_by(names)]
        return reached

    def _iter_scopes(self) -> Iterator["Scope"]:
        """Yield each function, method and top-level statement, except those of other exercises.

        Those are either correct or stubbed, so an edit there could only compensate for the fault.
        """
        exercises = self.assignment.exercises
        for parsed in self.statements:
            for node in parsed.tree.body:
                owner = node.name if isinstance(node, ast.ClassDef) else None
                for part in node.body if isinstance(node, ast.ClassDef) else [node]:
                    graded = [each for each in exercises if _defines_exercise(part, owner, each)]
                    if self.exercise in graded or not graded:
                        yield Scope(self, parsed, part, is_entry_point=bool(graded))


def _defines_exercise(node: ast.stmt, class_name: str | None, exercise: Exercise) -> bool:
    signature = exercise.signature
    if not isinstance(node, ast.FunctionDef):
        return False
    if class_name is None:
        return node.name == exercise.name
    return class_name == signature.global_name and node.name in signature.method_names


@dataclass(frozen=True, eq=False)
class Scope:
    """A function with its nested functions, or any other statement of a module or a class."""

    program: Program
    parsed: ParsedStatement
    root: ast.stmt
    is_entry_point: bool

    def list_nonlocal_nodes(self) -> list[ast.AST]:
        """Return the nodes of this scope, except the local variables of a function."""
        local_names = self.first_lines if isinstance(self.root, ast.FunctionDef) else {}
        return [node for node in ast.walk(self.root) if getattr(node, "id", "") not in local_names]

    def is_named_by(self, names: set[str]) -> bool:
        """Return whether code that mentions `names` may use what this scope defines."""
        effects = self.parsed.statement.effects
        is_method = isinstance(self.parsed.parents[self.root], ast.ClassDef)
        name = getattr(self.root, "name", "__")
        if is_method and not name.startswith("__"):
            return name in names
        is_own_class = is_method and self.program.exercise.signature.global_name in effects.binds
        return is_own_class or bool(names & (effects.binds | effects.changes))

    @cached_property
    def roles(self) -> dict[str, str]:
        """The role of each provided variable and parameter, by the student's name for it."""
        program = self.program
        statement = self.parsed.statement
        return FunctionSource(statement, (), program.exercise, program.assignment).roles

    @cached_property
    def nodes(self) -> list[ast.expr | ast.stmt]:
        """The editable nodes, in source order."""
        nodes: list[ast.expr | ast.stmt] = []
        pending: list[ast.AST] = [self.root]
        while pending:
            node = pending.pop()
            if not self._is_skipped(node):
                if isinstance(node, ast.expr | ast.stmt):
                    nodes.append(node)
                pending += reversed(list(ast.iter_child_nodes(node)))
        return nodes

    def _is_skipped(self, node: ast.AST) -> bool:
        parent = self.parsed.parents[node]
        if any(node is getattr(parent, field, None) for field in ("returns", "annotation")):
            return True
        match node:
            case ast.Expr(value=ast.Call(func=callee)):
                name = get_last_name(callee)
                return name in _DISPLAY_CALLS or self.roles.get(name) == "display"
            case ast.If(test=ast.Name(id=name), orelse=[]):
                return self.roles.get(name) == "false"
            case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Dict(values=items):
                return len(items) > _MAX_LITERAL_LENGTH
            case ast.Expr(value=ast.Constant()):
                return True
        return isinstance(node, _SKIPPED_NODES)

    @cached_property
    def parameters(self) -> list[str]:
        """The parameters of the function and of its nested functions, without `self`."""
        arguments = (node.arg for node in ast.walk(self.root) if isinstance(node, ast.arg))
        return [name for name in dict.fromkeys(arguments) if name != "self"]

    @cached_property
    def first_lines(self) -> dict[str, int]:
        """For each local variable and `self` attribute, the first line on which it can be bound."""
        lines = dict.fromkeys(self.parameters, 0)
        for node in self.nodes:
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and node.id != "_":
                ancestors = self.parsed.iter_ancestors(node)
                statement = next(each for each in ancestors if isinstance(each, ast.stmt))
                lines.setdefault(node.id, statement.lineno)
        for attribute in ast.walk(self.parsed.tree):
            match attribute:
                case ast.Attribute(value=ast.Name(id="self"), attr=name, ctx=context) if (
                    isinstance(context, ast.Store) or name in _GAMMA_NAMES
                ):
                    lines.setdefault(f"self.{name}", 0)
        return lines

    def list_variables(self, node: ast.expr | ast.stmt) -> list[str]:
        """Return the variables of `first_lines` that an edit can use at `node`."""
        names = [name for name, line in self.first_lines.items() if line <= node.lineno]
        cyclic_name = self._find_cyclic_name(node)
        return [name for name in names if name != cyclic_name]

    def _find_cyclic_name(self, node: ast.AST) -> str | None:
        """Return the variable that, instead of `node`, would store a table in itself, or None.

        NumPy takes exponential time to convert such a list, and no step limit ends that.
        """
        for ancestor in self.parsed.iter_ancestors(node):
            match ancestor:
                case (
                    ast.Assign(targets=[ast.Subscript(value=table)], value=value)
                    | ast.Call(
                        func=ast.Attribute(value=table, attr="append" | "insert"), args=[*_, value]
                    )
                ):
                    while isinstance(table, ast.Subscript):
                        table = table.value
                    if node in (table, value):
                        return format_node(value if node is table else table)
        return None

    def list_loop_variables(self, node: ast.AST) -> list[str]:
        """Return the targets of the loops and comprehensions around `node`, the outermost first."""
        targets = [
            loop.target
            for ancestor in reversed(list(self.parsed.iter_ancestors(node)))
            for loop in getattr(ancestor, "generators", [ancestor])
            if isinstance(loop, ast.For | ast.comprehension)
        ]
        names = (each for target in targets for each in ast.walk(target))
        return [each.id for each in names if isinstance(each, ast.Name) and each.id != "_"]

    @cached_property
    def usages(self) -> defaultdict[str, set[str]]:
        """How each variable is read: as "index", "table" or "value". It approximates a type."""
        usages: defaultdict[str, set[str]] = defaultdict(set)
        for node in self.nodes:
            if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load):
                usages[format_node(node)].add(self.classify_usage(node))
        return usages

    def classify_usage(self, node: ast.expr) -> str:
        """Return the entry of `usages` for the variable `node`."""
        parent = self.parsed.parents[node]
        if isinstance(parent, ast.Tuple):
            node, parent = parent, self.parsed.parents[parent]
        if isinstance(parent, ast.Subscript):
            return "table" if parent.value is node else "index"
        return "value"

    def list_by_role(self, *roles: str) -> list[str]:
        """Return the provided variables and the parameters that have one of `roles`."""
        available = {*self.program.assignment.provided, *self.parameters}
        return [name for name, role in self.roles.items() if role in roles and name in available]

    @cached_property
    def gamma_names(self) -> list[str]:
        """The variables that hold the discount factor."""
        return [name for name in self.first_lines if self.is_gamma(name)]

    def is_gamma(self, name: str) -> bool:
        """Return whether the variable or parameter `name` holds the discount factor."""
        name = name.removeprefix("self.")
        return name.lower() in _GAMMA_NAMES or self.roles.get(name) == "gamma"

    def find_parameters(self, call: ast.Call) -> list[str] | None:
        """Return the parameters of the student's function that `call` calls, or None."""
        name = get_last_name(call.func)
        role = self.roles.get(name, "")
        is_argument = role.startswith(FUNCTION_ROLE)
        return self.program.signatures.get(
            role.removeprefix(FUNCTION_ROLE) if is_argument else name
        )
