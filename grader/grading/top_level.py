"""Turns a notebook's top-level code into the function of an exercise with `result_variables`.

The result is one more statement, which defines the function, so the rest of grading is unchanged.
"""

import ast
import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace

from grader.adapters.interface import STEP_RESULT
from grader.assignment.roles import INPUT_BY_ROLE, MODEL_ROLES
from grader.assignment.schema import Assignment, Exercise
from grader.grading.source_analysis import find_numbers
from grader.sandbox.harness.protocol import TOP_LEVEL_BUILDER
from grader.submissions.effects import analyze_effects
from grader.submissions.slicing import ProgramSlice, ProgramSlicer
from grader.submissions.statements import Script, Statement, parse_cells
from grader.submissions.submission import Cell

_TABLE_INPUTS = ("values", "q_values", "policy")
_MAIN_GUARD = re.compile(r"""if __name__ *== *["']__main__["'] *:[ \t]*(#.*)?\n""")


def list_top_level_scripts(
    script: Script, exercise: Exercise, assignment: Assignment
) -> Iterator[Script]:
    """Yield `script` plus a definition of `exercise`, for each piece of code that may answer it.

    Code that reads none of the exercise's tables, or else nothing of the MDP, is no answer.
    """
    unguarded = replace(script, statements=tuple(_remove_main_guards(script.statements)))
    parameters = {exercise.input_variables.get(name, name): name for name in exercise.arguments}
    parameters |= _find_copies_of_given_values(unguarded, exercise)
    roles = {variable: exercise.arguments[name] for variable, name in parameters.items()}
    tables = {name for name, role in roles.items() if INPUT_BY_ROLE.get(role) in _TABLE_INPUTS}
    models = {name for name, role in roles.items() if role in MODEL_ROLES}
    graded = [other.name for other in assignment.exercises]
    for program in _list_programs(unguarded, exercise, assignment, graded):
        if _collect_reads(program) & (tables or {*models, *assignment.provided}):
            definition = _build_definition(program, exercise, parameters, graded)
            yield replace(script, statements=(*script.statements, definition))


def is_top_level_program(program: ProgramSlice, exercise_name: str) -> bool:
    """Return whether top-level code, and no function, answers `exercise_name` in `program`."""
    return any(s.code.startswith(f"{exercise_name} = {TOP_LEVEL_BUILDER}(") for s in program)


def _remove_main_guards(statements: Sequence[Statement]) -> Iterator[Statement]:
    """Yield `statements`, with each `if __name__ == "__main__"` block split into its own."""
    for statement in statements:
        if guard := _MAIN_GUARD.match(statement.code):
            source = "\n" * statement.line + textwrap.dedent(statement.code[guard.end() :])
            body = parse_cells([Cell(statement.cell, "code", source)])
            yield from [statement] if body.invalid_blocks else body.statements
        else:
            yield statement


def _list_programs(
    script: Script, exercise: Exercise, assignment: Assignment, graded: Sequence[str]
) -> Iterator[ProgramSlice]:
    """Yield the slice of the result variables, or that of each statement that takes a step."""

    def build_slice(statements: Sequence[Statement], *names: str) -> ProgramSlice:
        part = replace(script, statements=tuple(statements))
        return ProgramSlicer(part, assignment.provided, graded).slice_for(*names)

    if STEP_RESULT not in exercise.result_variables:
        program = build_slice(script.statements, *exercise.result_variables)
        if any(statement.effects.binds & {*exercise.result_variables} for statement in program):
            yield program
        return
    stepping_functions: set[str] = set()
    earlier: list[Statement] = []  # without other episodes, which would take the first step
    for statement in script.statements:
        effects = statement.effects
        names = effects.reads | effects.deferred_reads
        takes_step = ".step(" in statement.code or bool(names & stepping_functions)
        if takes_step and not effects.is_definition:
            # The slicer selects by name, so the statement is made to bind the exercise's.
            target = replace(statement, effects=replace(effects, binds=frozenset([exercise.name])))
            yield build_slice([*earlier, target], exercise.name)
        else:
            stepping_functions |= effects.binds if takes_step else set()
            earlier.append(statement)


def _collect_reads(program: ProgramSlice) -> set[str]:
    return {name for s in program for name in s.effects.reads | s.effects.deferred_reads}


def _find_copies_of_given_values(script: Script, exercise: Exercise) -> dict[str, str]:
    """Map each variable that is assigned the handout's `given_values` to the values parameter."""
    parameter = next((name for name, role in exercise.arguments.items() if role == "values"), "")
    return {
        name: parameter
        for statement in script.statements
        if exercise.given_values and not statement.effects.is_definition
        if len(statement.effects.binds) == 1
        if tuple(find_numbers(ast.parse(statement.code).body)) == exercise.given_values
        for name in statement.effects.binds
    }


def _build_definition(
    program: ProgramSlice, exercise: Exercise, parameters: dict[str, str], graded: Sequence[str]
) -> Statement:
    """Return the statement that defines `exercise` as a run of `program`.

    `parameters` maps each input variable to its parameter.
    """
    results, inputs, steps = set(exercise.result_variables), set(parameters), []
    for statement in program:
        effects = statement.effects
        # `values = np.array(values)` converts an input, whereas `gamma = 0.9` would replace it.
        replaced = (effects.binds - effects.reads) & inputs
        inputs -= replaced & results  # later assignments compute the result
        is_required = statement is program[-1] or bool((effects.binds | effects.changes) & results)
        steps.append(
            (statement.cell, statement.line, statement.code, sorted(replaced), is_required)
        )
    arguments = (steps, exercise.arguments, parameters, exercise.result_variables)
    call = f"{exercise.name} = {TOP_LEVEL_BUILDER}{arguments!r}"
    # Never run. It shows the code to the analyses of iteration caps and typed-in answers.
    source = "\n".join(s.code for s in program if "__future__" not in s.code)
    code = f"{call}\nif False:\n{textwrap.indent(source, '    ')}"
    effects = replace(
        analyze_effects(ast.parse(call).body),
        deferred_reads=frozenset(_collect_reads(program).intersection(graded)),
        imports=frozenset(name for statement in program for name in statement.effects.imports),
        is_definition=True,
    )
    return Statement(program[-1].cell, program[-1].line, code, effects)
