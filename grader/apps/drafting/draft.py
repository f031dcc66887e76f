"""Drafts an assignment file from a solution, with a TODO comment on whatever is uncertain."""

import json
import shlex
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from grader.algorithms.loading import load_assignment
from grader.algorithms.registry import ALGORITHMS
from grader.apps.drafting.candidates import count_named_words, is_conventional_name
from grader.apps.drafting.matching import FunctionMatcher, Match, Solution
from grader.apps.drafting.observation import find_provided_variables, observe_solution
from grader.apps.drafting.source import Function, read_source
from grader.assignment.loading import FILE_NAME
from grader.assignment.roles import FUNCTION_ROLE
from grader.assignment.schema import Assignment, Exercise
from grader.errors import InputError, UngradableSubmissionError
from grader.sandbox.backends import SandboxPolicy, select_backend
from grader.sandbox.launcher import KernelLauncher
from grader.submissions.helper_files import load_submission_files
from grader.submissions.reading import read_cells
from grader.submissions.statements import parse_cells
from grader.suite import AlgorithmKind

_FALLBACK_ENVIRONMENT = {"id": "FrozenLake-v1"}
_Matches = dict[str, Match]  # by function name


@dataclass
class _Table:
    """One table of the draft."""

    header: str
    settings: dict[str, Any]
    todos: list[str] = field(default_factory=list)


def write_draft(solution_path: Path, output_directory: Path) -> list[str]:
    """Draft `output_directory`/assignment.toml from `solution_path`. Return the lines to print.

    Raises InputError if that file exists, or if the solution is unreadable or has no function.
    """
    path = output_directory / FILE_NAME
    if path.exists():
        raise InputError(f"{path} exists and would be overwritten. Move it, or change --out.")
    tables = _draft_tables(solution_path)
    output_directory.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(map(_format_table, tables)), encoding="utf-8")
    lines = [f"Wrote {path}"]
    for table in tables:
        if "algorithm" in table.settings:
            lines.append(f"  {table.settings['name']}: {table.settings['algorithm']}")
    lines += [f"TODO: {todo}" for table in tables for todo in table.todos]
    try:
        load_assignment(str(path))
    except InputError as error:
        lines += str(error).splitlines()
    command = shlex.join(["dpgrade", "audit", str(path), "--solution", str(solution_path)])
    return [*lines, f"Review the draft, set the title and the points, then run: {command}"]


def _draft_tables(solution_path: Path) -> list[_Table]:
    try:
        files = load_submission_files(solution_path)
        script = parse_cells(read_cells(files))
    except UngradableSubmissionError as error:
        raise InputError(f"{solution_path} can't be read: {error}") from None
    source = read_source(script, files)
    if not source.functions:
        raise InputError(
            f"{solution_path} defines no top-level function. Give a solved notebook or script, "
            "or write the assignment file by hand."
        )
    backend = select_backend(SandboxPolicy.IF_AVAILABLE)
    with KernelLauncher(backend) as launcher:  # its server starts while the solution runs
        solution = Solution(files, script, source, observe_solution(script, source, files, backend))
        environments = [model.build_settings() for model in solution.observations.models]
        provided = find_provided_variables(script, source, solution.observations.variables)
        settings: dict[str, Any] = {
            "title": solution_path.stem,
            "environments": environments or [_FALLBACK_ENVIRONMENT],
            "handout_modules": source.course_modules,
            "layout": solution.observations.layout,
        }
        rewards, provided, matches = _match_functions(solution, settings, provided, launcher)
    top_level = {
        "title": settings["title"],
        "rewards": rewards,
        "handout_modules": source.course_modules,
    }
    tables = [_Table("", top_level, list(_list_omissions(solution, provided, matches)))]
    tables += [_Table("[layout]", settings["layout"])] if settings["layout"] else []
    tables += [_Table("[[environments]]", each) for each in settings["environments"]]
    if not environments:
        tables[-1].todos.append(
            "The solution built no MDP that dpgrade recognizes, so this environment is a guess. "
            "Replace it, or put the course's modules beside the solution and draft again."
        )
    tables += [_Table("[provided]", provided)] if provided else []
    return tables + [_draft_exercise(name, matches, solution) for name in matches]


def _match_functions(
    solution: Solution, settings: dict[str, Any], provided: dict[str, str], launcher: KernelLauncher
) -> tuple[str, dict[str, str], _Matches]:
    """Return the reward convention that explains the most functions, `provided` and the matches."""
    functions = [
        function
        for function in solution.source.functions.values()
        if function.returns_value and function.name not in provided
    ]
    placeholders = [
        Exercise(name=function.name, algorithm="", arguments={}, returns=("ignored",))
        for function in functions
    ]
    observed = [solution.observations.variables, *solution.observations.calls.values()]
    has_state_rewards = any("state_rewards" in v.roles for each in observed for v in each.values())
    conventions = ["state", "transition"] if has_state_rewards else ["transition"]
    results = [(conventions[0], provided, _Matches())]
    for rewards in conventions if functions else ():
        variables = {
            name: role
            for name, role in provided.items()
            if role != "state_rewards" or rewards == "state"
        }
        assignment = Assignment.model_validate(
            settings | {"rewards": rewards, "provided": variables, "exercises": placeholders}
        )
        matcher = FunctionMatcher(solution, assignment, launcher)
        matches = {f.name: found for f in functions if (found := matcher.find_match(f))}
        results.append((rewards, variables, matches))
        # Values differ between the conventions, so one function that returns them decides.
        if any(
            "value" in role for m in matches.values() if m.passed for role in m.exercises[0].returns
        ):
            return results[-1]
    return max(
        results, key=lambda result: (sum(m.passed for m in result[2].values()), len(result[2]))
    )


def _list_omissions(
    solution: Solution, provided: Mapping[str, str], matches: _Matches
) -> Iterator[str]:
    """Yield a TODO for each part of `solution` that the draft does not cover."""
    source = solution.source
    used_names = {name for function in matches for name in source.find_reachable_names(function)}
    setup = [s.effects for s in solution.script.statements if s.effects.binds & provided.keys()]
    builders = {name for effects in setup for name in effects.reads}
    unmatched = [
        name
        for name, function in source.functions.items()
        if name not in {*matches, *provided, *builders} and (function.returns_value or not matches)
    ]
    if unmatched:
        yield (
            f"No algorithm matched these functions: {', '.join(unmatched)}. Each is a helper, is "
            "incorrect on a generated MDP, or needs an exercise written by hand."
        )
    if source.class_names:
        yield f"Classes are not drafted: {', '.join(source.class_names)}. Add their exercises."
    if modules := sorted({source.course_names[n] for n in used_names & {*source.course_names}}):
        yield f"The functions use the course modules {', '.join(modules)}. Add `public_files`."
    if cells := sorted({block.cell for block in solution.script.invalid_blocks if block.defines}):
        yield f"Functions with invalid syntax were skipped, in cells {cells}."


def _draft_exercise(name: str, matches: _Matches, solution: Solution) -> _Table:
    source = solution.source
    reachable = source.find_reachable_names(name, boundary=matches)
    builds_on = [
        other
        for other in matches
        if other in reachable
        and name not in source.find_reachable_names(other)  # a cycle is invalid
        and ALGORITHMS[matches[other].exercises[0].algorithm].dependency_stub
    ]
    kinds = {ALGORITHMS[matches[other].exercises[0].algorithm].traits.kind for other in builds_on}
    exercise, todos = _select_algorithm(
        matches[name].exercises, AlgorithmKind.POLICY_EVALUATION in kinds
    )
    if not matches[name].passed:
        todos.append(
            f"{name} does not compute {exercise.algorithm} on a generated MDP, so its exercise is "
            "a guess from the name. The audit shows where the outputs differ."
        )
    arguments = {
        parameter: role
        for parameter, role in exercise.arguments.items()
        if not role.startswith(FUNCTION_ROLE) or role.removeprefix(FUNCTION_ROLE) in builds_on
    }
    settings = {
        "name": name,
        "algorithm": exercise.algorithm,
        "arguments": arguments,
        "defaults": {key: value for key, value in exercise.defaults.items() if key in arguments},
        "returns": exercise.returns,
        "gammas": exercise.gammas,
        "builds_on": builds_on,
        "points": 1,
    }
    todos += _list_uncertain_parameters(source.functions[name], arguments)
    return _Table("[[exercises]]", settings, todos)


def _select_algorithm(
    matches: Sequence[Exercise], evaluates_policies: bool
) -> tuple[Exercise, list[str]]:
    """Return the one of `matches` that the function's name or calls suggest, and any TODO.

    All solvers return the same optimum, so their outputs cannot tell them apart.
    """
    name = matches[0].name

    def rank_match(exercise: Exercise) -> tuple[int, bool]:
        kind = ALGORITHMS[exercise.algorithm].traits.kind
        is_policy_iteration = kind is AlgorithmKind.POLICY_ITERATION
        return count_named_words(
            name, exercise.algorithm
        ), is_policy_iteration == evaluates_policies

    best = max(matches, key=rank_match)
    others = [match.algorithm for match in matches if match is not best]
    if count_named_words(name, best.algorithm) or not others:
        return best, []
    return best, [f"Confirm the algorithm of {name}. Its outputs also match {', '.join(others)}."]


def _list_uncertain_parameters(function: Function, arguments: Mapping[str, str]) -> Iterator[str]:
    for parameter in function.parameters:
        if parameter.name not in arguments:
            yield (
                f"`{parameter.name}` of {function.name} has no role, so it keeps its default and "
                "a generated starter lacks it."
            )
        elif arguments[parameter.name] == "default":
            for role in ("gamma", "threshold"):
                if is_conventional_name(parameter.name, role):
                    yield (
                        f"{function.name} matches no algorithm with `{parameter.name}` as "
                        f'"{role}", so only its default is tested. Check that the solution uses '
                        "it throughout."
                    )
        elif arguments[parameter.name] == "none" and parameter.default is None:
            yield (
                f"{function.name} never reads `{parameter.name}`, so it receives None. "
                "Give it another role if students may read it."
            )


def _format_table(table: _Table) -> str:
    lines = [table.header] if table.header else []
    for todo in table.todos:
        lines += textwrap.wrap(todo, 100, initial_indent="# TODO: ", subsequent_indent="# ")
    for key, value in table.settings.items():
        if key == "outcomes":
            lines += ["outcomes = [", *(f"    {_format_value(row)}," for row in value), "]"]
        elif value or key == "arguments":
            lines.append(f"{_format_key(key)} = {_format_value(value)}")
    return "\n".join([*lines, ""])


def _format_key(key: str) -> str:
    return key if key.isascii() and key.isidentifier() else _format_value(key)


def _format_value(value: Any) -> str:
    """Return `value` as inline TOML."""
    if isinstance(value, dict):
        pairs = (f"{_format_key(key)} = {_format_value(item)}" for key, item in value.items())
        return f"{{ {', '.join(pairs)} }}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_format_value, value))}]"
    return repr(value) if isinstance(value, float) else json.dumps(value, ensure_ascii=False)
