"""Estimates from source code which iteration caps an answer may have.

The estimate only selects a long case, which every correct answer passes. A false positive
therefore costs time and never points, so an uncertain analysis reports a cap.
"""

import ast
import operator
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import product

from grader.grading.source_analysis import get_last_name
from grader.suite import Case, HiddenCases

MIN_CAP = 40  # the short cases reject lower caps
ACCEPTED_CAP = 1000
_MAX_SOURCE_LENGTH = 200_000
_MAX_VALUE_COUNT = 32  # per expression, which keeps the analysis linear in the source length
_RESOLUTION_PASSES = 3  # length of the longest chain of assignments that is followed
_OPERATORS: dict[type[ast.operator], Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Pow: operator.pow,
    ast.LShift: lambda left, right: left * 2.0**right,
}
_LIMITERS = ("range", "islice")
_CONVERSIONS = ("int", "float", "round", "ceil", "floor", "min", "max")


def select_hidden_cases(cases: HiddenCases, sources: Sequence[str]) -> list[Case]:
    """Return those of `cases` to run on an answer whose slice and helper modules are `sources`.

    The shortest sufficient long case is added if the code may have an iteration cap that binds.
    """
    if not cases.long:
        return cases.regular
    mdp = cases.long[max(cases.long)].inputs.instance.mdp
    cap = _estimate_cached_cap(tuple(sources), mdp.n_states, mdp.n_actions)
    if cap is None:
        return cases.regular
    key = min((key for key in cases.long if key >= cap), default=max(cases.long))
    return [*cases.regular, cases.long[key]]


def estimate_max_cap(sources: Sequence[str], n_states: int, n_actions: int) -> float | None:
    """Return the largest possible iteration cap in [MIN_CAP, ACCEPTED_CAP) in `sources`, or None.

    Candidates are all constant expressions, the arguments of `range` and the operands of
    comparisons. In the latter two, a name stands for each value that is assigned to it, and an
    unknown term for `n_states` or `n_actions`.
    """
    sizes = {float(n_states), float(n_actions)}
    try:
        nodes = [node for source in sources for node in _parse_nodes(source)]
        if any(map(_has_unknown_bound, nodes)):
            return ACCEPTED_CAP - 1
        variables: dict[str, set[float]] = {}
        bindings = [binding for node in nodes for binding in _find_bindings(node)]
        for _ in range(_RESOLUTION_PASSES):
            resolved: defaultdict[str, set[float]] = defaultdict(set)
            for name, expression in bindings:
                resolved[name] |= _evaluate_node(expression, variables, sizes)
            variables = {name: _truncate_values(values) for name, values in resolved.items()}
        candidates = {value for node in nodes for value in _evaluate_node(node, {}, set())}
        for node in nodes:
            for expression in _find_limits(node):
                candidates |= _evaluate_node(expression, variables, sizes) - sizes
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ACCEPTED_CAP - 1
    # `range(1, 1000)` and `count == max_iter - 1` implement the accepted cap.
    return max((value for value in candidates if MIN_CAP <= value < ACCEPTED_CAP - 1), default=None)


# The repair search selects cases for the same slice several times.
_estimate_cached_cap = lru_cache(maxsize=16)(estimate_max_cap)


@lru_cache(maxsize=512)  # the program slices of one notebook share most statements
def _parse_nodes(source: str) -> list[ast.AST]:
    if len(source) > _MAX_SOURCE_LENGTH:
        raise ValueError(
            f"The source has {len(source)} characters; at most {_MAX_SOURCE_LENGTH} are analyzed."
        )
    return list(ast.walk(ast.parse(source)))


def _find_bindings(node: ast.AST) -> Iterator[tuple[str, ast.expr]]:
    """Yield each name that `node` binds, with its expression. Scopes are ignored."""
    match node:
        case ast.Assign(targets=targets, value=value):
            yield from ((name, value) for name in map(get_last_name, targets) if name)
        case ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value):
            yield name, value
        case ast.keyword(str(name), value):
            yield name, value
        case ast.arguments(args=parameters, defaults=defaults):
            names = [parameter.arg for parameter in parameters]
            yield from zip(reversed(names), reversed(defaults), strict=False)


def _has_unknown_bound(node: ast.AST) -> bool:
    """Return whether `node` is a `for` loop with an early exit, over neither range nor counter."""
    if not isinstance(node, ast.For):
        return False
    is_counted = any(
        get_last_name(part).endswith(("range", "count")) for part in ast.walk(node.iter)
    )
    early_exits = (part for part in ast.walk(node) if isinstance(part, ast.Break | ast.Return))
    return not is_counted and any(early_exits)


def _find_limits(node: ast.AST) -> list[ast.expr]:
    """Return the expressions in `node` that can limit a loop."""
    match node:
        case ast.Call(func=callee, args=arguments) if get_last_name(callee).endswith(_LIMITERS):
            return arguments
        case ast.Compare(left=left, comparators=comparators):
            return [left, *comparators]
        case ast.While(test=test):
            return [test]
    return []


def _evaluate_node(
    node: ast.AST, variables: dict[str, set[float]], unknown: set[float]
) -> set[float]:
    """Return the possible values of `node`. An unresolved term has the values in `unknown`."""
    match node:
        case ast.Constant(value=int(value) | float(value)):
            return {float(min(value, 1e300))}
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            values = set()
            operand_values = [_evaluate_node(side, variables, unknown) for side in (left, right)]
            for operands in product(*operand_values):
                with suppress(ArithmeticError):
                    values.add(abs(_OPERATORS[type(op)](*operands)))
            return _truncate_values(values)
        case ast.Call(func=callee, args=arguments) if get_last_name(callee) in _CONVERSIONS:
            value_sets = (_evaluate_node(argument, variables, unknown) for argument in arguments)
            return _truncate_values({value for value_set in value_sets for value in value_set})
    return variables.get(get_last_name(node), unknown)


def _truncate_values(values: set[float]) -> set[float]:
    """Keep _MAX_VALUE_COUNT of `values`, preferring the largest possible caps. NaN is dropped."""
    non_negative = (value for value in values if value >= 0)
    ordered = sorted(non_negative, key=lambda value: (value >= ACCEPTED_CAP, -value))
    return set(ordered[:_MAX_VALUE_COUNT])
