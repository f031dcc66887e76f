"""Static analysis of what a submitted function reads, calls and contains, including dead code."""

import ast
import re
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import get_args

from grader.adapters.interface import VIEW_ROLE
from grader.assignment.roles import FUNCTION_ROLE, INPUT_BY_ROLE, MODEL_ROLES, HelperRole
from grader.assignment.schema import Assignment, Exercise
from grader.grading.comparison import Verdict
from grader.submissions.statements import Statement
from grader.suite import AlgorithmKind, Suite

_MDP_ROLES = (*MODEL_ROLES, *get_args(HelperRole))
_SIZE_ROLES = ("n_states", "n_actions", "states", "actions", "action_names")
_SIZE_ATTRIBUTES = ("nS", "nA", "n", "shape", "size")
_SIZE_CALLS = ("len", "zeros_like", "ones_like", "empty_like")
# Calls that allocate, convert or display, and so compute no part of an algorithm.
# fmt: off
_BOILERPLATE_CALLS = frozenset({
    "zeros", "ones", "empty", "full", "array", "asarray", "copy", "deepcopy", "list", "tuple",
    "dict", "int", "float", "rand", "randint", "random", "choice", "range", "append", "print",
    "format", "NotImplementedError",
})
# fmt: on
_TABLE_INPUTS = ("values", "q_values", "policy", "initial_policy")
_VALUE_ITERATIONS = ("value_iteration", "q_value_iteration")
_NOT_EVALUATED = "It was never seen to evaluate a policy"
_NUMBER = re.compile(r"-?\d+\.?\d*(?:[eE][-+]?\d+)?")


@dataclass(frozen=True)
class FunctionSource:
    """The `definition` of the function of `exercise`, in the `program` slice that was graded."""

    definition: Statement
    program: Sequence[Statement]
    exercise: Exercise
    assignment: Assignment

    @cached_property
    def function(self) -> ast.FunctionDef | None:
        """The syntax tree of an undecorated `def`, or None for any other kind of definition."""
        match _parse_statements(self.definition.code):
            case [ast.FunctionDef(decorator_list=[]) as function]:
                return function
        return None

    @cached_property
    def body(self) -> list[ast.stmt]:
        return self.function.body if self.function else _parse_statements(self.definition.code)

    @cached_property
    def parameters(self) -> dict[str, str]:
        """The student's name for each handout parameter, matched by name and then by position."""
        if not self.function:
            return {}
        arguments, signature = self.function.args, self.exercise.signature
        expected = signature.select_own_parameters().roles
        declared = [a.arg for a in (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs)]
        declared = declared[bool(signature.method) :]  # `self` is analyzed like a global table
        renamed = [name for name in declared if name not in expected]
        missing = [name for name in expected if name not in declared]
        unchanged = {name: name for name in expected if name in declared}
        return unchanged | dict(zip(missing, renamed, strict=False))

    @cached_property
    def _local_names(self) -> set[str]:
        if not self.function:
            return set()
        return _find_names(self.body, ast.Store) | set(self.parameters.values())

    @cached_property
    def roles(self) -> dict[str, str]:
        """The role of each provided variable and parameter."""
        parameter_roles = {
            self.parameters.get(name, name): role for name, role in self.exercise.arguments.items()
        }
        return {**self.assignment.provided, **parameter_roles}

    def ignores_parameter(self, name: str) -> bool:
        """Return whether the source never reads the parameter that the handout calls `name`."""
        return name in self.parameters and self.parameters[name] not in _find_names(self.body)

    def find_reachable_code(self, excluded_names: Collection[str] = ()) -> list[ast.stmt]:
        """Return the body and, transitively, the writers of its globals except `excluded_names`."""
        pending = _find_names(self.body) - self._local_names
        visited = {*excluded_names, *self.assignment.provided}
        statements: set[Statement] = set()
        while pending := pending - visited:
            visited |= pending
            writers = [s for s in self.program if (s.effects.binds | s.effects.changes) & pending]
            statements.update(writers)
            pending = {name for s in writers for name in s.effects.reads | s.effects.deferred_reads}
        statements.discard(self.definition)
        return [
            *self.body,
            *(node for s in self.program if s in statements for node in _parse_statements(s.code)),
        ]

    def reads_mdp(self, code: Sequence[ast.AST]) -> bool:
        """Return whether `code` may read more of any MDP than its size."""
        names = {
            name
            for name, role in self.roles.items()
            if role.startswith((FUNCTION_ROLE, VIEW_ROLE))
            or (role in _MDP_ROLES and role not in _SIZE_ROLES)
        }
        return any(
            (isinstance(node, ast.Attribute) and node.attr in ("P", "step"))
            or (isinstance(node, ast.Name) and node.id in names)
            for node in self._walk_nodes(code)
        )

    @cached_property
    def is_single_call(self) -> bool:
        """Whether the body is one call without arguments, apart from literals and `pass`."""
        code = [
            node
            for node in self.body
            if not isinstance(node, ast.Pass)
            and not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))
        ]
        match code:
            case [ast.Expr(value=ast.Call(args=[], keywords=[]))]:
                return True
        return False

    @cached_property
    def is_boilerplate(self) -> bool:
        """Whether the function only allocates, displays and returns. False if uncertain."""
        if not self.function or self.reads_mdp(self.body):
            return False
        sizes = {name for name, role in self.roles.items() if role in _SIZE_ROLES}
        tables = {
            name for name, role in self.roles.items() if INPUT_BY_ROLE.get(role) in _TABLE_INPUTS
        }
        global_operands = self._find_operands(self.body) - self._local_names - sizes
        tables = self._add_assigned_names(tables | global_operands)
        inputs = {self.parameters.get(name, name) for name in self.exercise.arguments} - sizes
        variables = self._add_assigned_names(tables | inputs)
        for node in self._walk_nodes(self.body):
            match node:
                case ast.Call(func=callee) if get_last_name(callee) not in _BOILERPLATE_CALLS:
                    return False
                case ast.AugAssign() | ast.FunctionDef() | ast.Lambda() | ast.ClassDef():
                    return False
                case ast.BinOp() if self._find_operands([node]) & variables:
                    return False
                case ast.BinOp(left=ast.Subscript()) | ast.BinOp(right=ast.Subscript()):
                    return False
                case (
                    ast.Subscript(value=table, ctx=ast.Load())
                    | ast.For(iter=table)
                    | ast.comprehension(iter=table)
                ):
                    if self._find_operands([table]) & tables:
                        return False
        return True

    def _walk_nodes(self, code: Iterable[ast.AST]) -> Iterator[ast.AST]:
        """Yield the nodes of `code`, except size queries such as `env.nS` and display calls."""
        pending = list(code)
        while pending:
            match node := pending.pop():
                case ast.Attribute(attr=name, value=ast.Name() | ast.Attribute()) if (
                    name in _SIZE_ATTRIBUTES
                ):
                    continue
                case ast.Call(func=callee, args=[ast.Name() | ast.Attribute()]) if (
                    get_last_name(callee) in _SIZE_CALLS
                ):
                    continue
                case ast.Call(func=ast.Name(id=name)) if self.roles.get(name) == "display":
                    continue
            yield node
            pending.extend(ast.iter_child_nodes(node))

    def _find_operands(self, code: Iterable[ast.AST]) -> set[str]:
        """Return the variables whose contents `code` uses, except called functions and NumPy."""
        nodes = list(self._walk_nodes(code))
        callees = {node.func for node in nodes if isinstance(node, ast.Call)}
        names = {node.id for node in nodes if isinstance(node, ast.Name) and node not in callees}
        return names - {"np", "numpy"}

    def _add_assigned_names(self, names: set[str]) -> set[str]:
        """Return `names` and every variable that is assigned from one of them, transitively."""
        flows = [
            (self._find_operands([node.value]), _find_names([node], ast.Store))
            for node in self._walk_nodes(self.body)
            if isinstance(node, ast.Assign | ast.AnnAssign | ast.NamedExpr) and node.value
        ]
        while True:
            assigned = {name for sources, targets in flows if sources & names for name in targets}
            if assigned <= names:
                return names
            names = names | assigned


def _find_identifiers(code: Iterable[ast.AST]) -> set[str]:
    """Return every variable and attribute name in `code`."""
    return {name for root in code for node in ast.walk(root) if (name := get_last_name(node))}


def find_numbers(code: Sequence[ast.AST]) -> Iterator[float]:
    """Yield the numbers in `code` in source order, also in strings, but no keys or indices."""
    pending = list(reversed(code))
    while pending:
        match node := pending.pop():
            case ast.Constant(value=int() | float() as number) if abs(number) < 1e300:
                yield float(number)
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant() as operand):
                yield from (-number for number in find_numbers([operand]))
            case ast.Constant(value=str(text)):
                yield from map(float, _NUMBER.findall(text))
            case ast.Expr(value=ast.Constant()) | ast.Assert():
                pass  # a docstring, or the student's own test
            case ast.Dict(values=values):
                pending.extend(reversed(values))
            case ast.Subscript(value=value):
                pending.append(value)
            case _:
                pending.extend(reversed(list(ast.iter_child_nodes(node))))


def _parse_statements(source: str) -> list[ast.stmt]:
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(source).body


def _find_names(code: Iterable[ast.AST], context: type[ast.expr_context] = ast.Load) -> set[str]:
    nodes = (node for root in code for node in ast.walk(root))
    return {
        node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, context)
    }


def get_last_name(node: ast.AST) -> str:
    """Return the name of a variable or the last name of an attribute `node`, else ""."""
    if isinstance(node, ast.Name):
        return node.id
    return node.attr if isinstance(node, ast.Attribute) else ""


def describe_delegation(source: FunctionSource, suite: Suite) -> str | None:
    """Return a staff note if `source` is a policy iteration that only calls value iteration."""
    kinds = {name: cases.traits.kind for name, cases in suite.exercises.items()}
    if kinds[source.exercise.name] is not AlgorithmKind.POLICY_ITERATION:
        return None
    solvers = {*_VALUE_ITERATIONS, *(n for n in kinds if kinds[n] is AlgorithmKind.VALUE_ITERATION)}
    code = source.find_reachable_code(excluded_names=solvers)
    identifiers = _find_identifiers(code)
    evaluators = {n for n in kinds if kinds[n] is AlgorithmKind.POLICY_EVALUATION}
    evaluators |= {"solve", "inv"}
    evaluators |= {name for name, role in source.roles.items() if role.startswith(FUNCTION_ROLE)}
    has_loop = any(isinstance(node, ast.While) for root in code for node in ast.walk(root))
    if not identifiers & solvers or identifiers & evaluators or has_loop:
        return None
    return f"{_NOT_EVALUATED}: it only calls `{min(identifiers & solvers)}`."


def describe_missing_evaluation(verdicts: Sequence[Verdict]) -> str | None:
    """Return a staff note if the monitored calls in `verdicts` never evaluated a policy."""
    observations = [
        verdict.answer.evaluated for verdict in verdicts if verdict.answer and verdict.tables
    ]
    if False not in observations or True in observations:
        return None
    return (
        f"{_NOT_EVALUATED}: it solves no linear system and passes no policy to a function. "
        "It may be value iteration under another name, or evaluate in a loop of its own."
    )
