"""Grades a pytest exercise: runs its public and hidden tests, and builds the result."""

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass

from grader.adapters.interface import get_global_name
from grader.assignment.schema import PytestExercise
from grader.grading.decoding import Answer
from grader.grading.problems import (
    build_answer_problem,
    describe_external_error,
    describe_missing_module,
    describe_newer_syntax,
)
from grader.grading.pytest_exercises.relay import (
    InvalidTestsError,
    PytestRelay,
    PytestRun,
    PytestVerdict,
)
from grader.grading.requests import ExecutionPlan
from grader.grading.session import Session
from grader.grading.source_map import SourceMap, build_excerpt
from grader.grading.suspect_lines import locate_problem
from grader.results import Check, Diagnosis, Excerpt, ExerciseResult, Feedback, Problem, Share
from grader.submissions.slicing import ProgramSlicer
from grader.submissions.statements import InvalidBlock, Script
from grader.suite import Suite

_FINDINGS = {
    "left-blank": "The code that the tests call has no implementation.",
    "not-defined": "The tests found nothing to call.",
    "syntax-error": "Python cannot parse this code, so it never ran.",
}
_MISTAKE_BY_PROBLEM_KIND = {"missing": "not-defined", "syntax": "syntax-error"}


class UncertainScoreError(Exception):
    """An exercise's failure may not be the student's. The message is the cause for attention."""


@dataclass
class PytestGrader:
    """Grades `exercise` of `suite` for the submission that `script` holds and `session` runs."""

    exercise: PytestExercise
    suite: Suite
    script: Script
    session: Session
    relay: PytestRelay

    def __post_init__(self) -> None:
        definitions = {
            name
            for statement in self.script.statements
            if statement.effects.is_definition
            for name in statement.effects.binds
        }
        self._sources = SourceMap.create(
            self.script, self.session.submission, self.suite.assignment
        )
        self._functions = [name for name in self.exercise.names if name in definitions]
        # The slicer omits the calls of graded functions, but a variable may need their effects.
        reads_variables = len(self._functions) < len(self.exercise.names)
        self._slicer = ProgramSlicer(self.script, {}, () if reads_variables else self._functions)
        all_functions = definitions & {*map(get_global_name, self.suite.assignment.defined_names)}
        self._demos = ProgramSlicer(self.script, {}, all_functions).demos

    def grade_exercise(self, *, full_fidelity: bool) -> ExerciseResult:
        """Return the result, scored out of 1. `full_fidelity` skips the fast path.

        Raises UncertainScoreError, unless the exercise is optional.
        """
        exercise = self.exercise
        try:
            public_tests = exercise.public_tests + exercise.private_tests
            public_run = self._run_tests(public_tests, full_fidelity, is_hidden=False)
            hidden_run = self._run_tests(exercise.hidden_tests, full_fidelity, is_hidden=True)
        except UncertainScoreError as error:
            if not exercise.optional:
                raise
            return self._build_result(
                0, False, None, Feedback(remarks=(str(error),)), (str(error),)
            )
        return self._judge_runs(public_run, hidden_run)

    def is_missing(self) -> bool:
        """Return whether the notebook defines none of the exercise's names, even invalidly."""
        return not any(
            self._slicer.find_definition(name) or self._find_invalid_block([name])
            for name in self.exercise.names
        )

    def _run_tests(
        self, node_ids: Sequence[str], full_fidelity: bool, *, is_hidden: bool
    ) -> PytestRun | None:
        """Run `node_ids`, and confirm any failure in full fidelity. Return None without tests."""
        if not node_ids:
            return None
        exercise, slicer = self.exercise, self._slicer
        files = self.suite.assignment.files | exercise.encode_sources(exercise.sources)
        program = slicer.slice_for(*exercise.names)
        full_plan = ExecutionPlan(program, (), slicer.full_program, self._demos)
        for plan in [full_plan] if full_fidelity else [ExecutionPlan(program), full_plan]:
            try:
                run = self.relay.run_tests(node_ids, files, plan, exercise.names, self._functions)
            except InvalidTestsError as error:
                if not plan.full_fidelity:
                    continue  # a stubbed value may have caused it
                # The cause is on the student's page, and the message may quote a hidden test.
                detail = "List the file in private_tests to see the error." if is_hidden else error
                raise UncertainScoreError(
                    f"The tests of {exercise.name} need fixing by staff: in {error.location}, a "
                    f"test has an error, is skipped or is missing. {detail}"
                ) from None
            if not run.failures:
                return run
        if cause := self._find_external_cause(run, is_hidden):
            raise UncertainScoreError(cause)
        return run

    def _find_external_cause(self, run: PytestRun, is_hidden: bool) -> str | None:
        name, failure, program = self.exercise.name, run.failures[0], run.plan.program
        if (block := self._find_syntax_error(failure)) and block.needs_newer_python:
            return describe_newer_syntax(name, block)
        if cause := describe_external_error(
            failure.missing_name or name,
            failure.answer,
            program,
            run.failed_statements,
            self.script,
            is_public=not is_hidden,
        ):
            return cause
        missing_modules = self.session.list_missing_modules()
        return describe_missing_module(name, failure.answer, program, missing_modules, ())

    def _judge_runs(self, public: PytestRun | None, hidden: PytestRun | None) -> ExerciseResult:
        exercise, assignment = self.exercise, self.suite.assignment
        share = exercise.handout_share
        share = assignment.handout_share if share is None else share
        share = share if public and hidden else float(bool(public))
        is_blank = self._is_blank()
        shares = []
        if public:
            checks = tuple(
                Check(
                    description=verdict.node_id.partition("::")[2],
                    passed=verdict.outcome == "passed" if verdict.outcome else None,
                )
                for verdict in public.verdicts
            )
            earned = not (public.failures or is_blank)
            shares.append(
                Share(kind="public_tests", points=0, fraction=share, earned=earned, checks=checks)
            )
        if hidden:
            earned = not (hidden.failures or is_blank)
            shares.append(Share(kind="hidden_tests", points=0, fraction=1 - share, earned=earned))
        passed = all(each.earned for each in shares if each.fraction)
        fraction = 1.0 if passed else sum(each.fraction for each in shares if each.earned)

        failure = public.failures[0] if public and public.failures else None
        problem = self._build_problem(failure, public) if failure and public else None
        if not public and not passed:  # these need no output of a hidden test
            problem = self._build_static_problem()
        mistake = _MISTAKE_BY_PROBLEM_KIND.get(problem.kind) if problem else None
        if is_blank or (public and not fraction and _raises_not_implemented(public)):
            mistake = mistake or "left-blank"
        feedback = Feedback(
            code=self._build_code_excerpt(),
            shares=tuple(shares),
            problem=problem,
            printed=failure.printed if failure else "",
            diagnosis=self._build_diagnosis(mistake) if mistake else None,
            remarks=() if passed else self._describe_stopped_statements(),
        )
        notes = [
            f"The hidden test {each.node_id} failed. {self._build_problem(each, hidden).message}"
            for each in (hidden.failures[:1] if hidden and not mistake else ())
            if hidden
        ]
        return self._build_result(fraction, passed, mistake, feedback, tuple(notes))

    def _build_result(
        self,
        fraction: float,
        passed: bool,
        mistake: str | None,
        feedback: Feedback,
        staff_notes: tuple[str, ...],
    ) -> ExerciseResult:
        is_located = not passed and mistake != "left-blank"
        return ExerciseResult(
            name=self.exercise.name,
            title=self.exercise.name,
            score=fraction,
            max_score=1,
            earned_fraction=fraction,
            passed=passed,
            optional=self.exercise.optional,
            mistake=None if passed else mistake,
            locations=locate_problem(feedback.problem, self._sources) if is_located else (),
            staff_notes=staff_notes,
            feedback=feedback,
        )

    def _build_code_excerpt(self) -> Excerpt | None:
        if not (definition := self._slicer.find_definition(self.exercise.names[0])):
            return None
        line_count = definition.code.count("\n") + 1
        return build_excerpt(self.script.cells, definition.cell, definition.line, line_count)

    def _build_diagnosis(self, mistake: str) -> Diagnosis:
        title, hint = self.suite.mistakes[mistake]
        return Diagnosis(title=title, finding=_FINDINGS[mistake], hint=hint)

    def _build_problem(self, failure: PytestVerdict, run: PytestRun) -> Problem:
        if block := self._find_syntax_error(failure):
            return self._build_syntax_problem(block)
        answer = failure.answer
        if name := failure.missing_name:
            definition = self._slicer.find_definition(name)
            if definition in self.relay.stopped_statements:
                answer = self.relay.stopped_statements[definition]
            elif definition in run.failed_statements:
                answer = Answer(error=run.failed_statements[definition])
            else:
                return Problem(kind="missing", message=f"The notebook does not define `{name}`.")
        message = failure.message.encode(errors="replace").decode()
        if problem := build_answer_problem(answer, self._sources, self.session.limits):
            return problem.model_copy(update={"message": message or problem.message})
        test_name = failure.node_id.partition("::")[2]
        if failure.outcome == "unusable":
            return Problem(kind="raised", message=f"{test_name} can't use the result. {message}")
        return Problem(kind="assertion", message=f"{test_name}: {message}")

    def _build_static_problem(self) -> Problem | None:
        if block := self._find_invalid_block(self.exercise.names):
            return self._build_syntax_problem(block)
        message = f"The notebook does not define `{self.exercise.names[0]}`."
        return Problem(kind="missing", message=message) if self.is_missing() else None

    def _build_syntax_problem(self, block: InvalidBlock) -> Problem:
        frame = build_excerpt(self.script.cells, block.cell, block.error_line)
        return Problem(kind="syntax", message=block.message, traceback=(frame,))

    def _find_syntax_error(self, failure: PytestVerdict) -> InvalidBlock | None:
        error = failure.answer.error
        unbound = [error.name] if error and error.type == "NameError" and error.name else []
        return self._find_invalid_block([*self.exercise.names, *unbound])

    def _find_invalid_block(self, names: Sequence[str]) -> InvalidBlock | None:
        """Return an unparsable block that holds the last definition of one of `names`."""
        for name in names:
            pattern = rf"^(?:(?:def|class)\s+{re.escape(name)}\b|{re.escape(name)}\s*=)"
            definition = self._slicer.find_definition(name)
            start = (definition.cell, definition.line) if definition else (0, 0)
            for block in reversed(self.script.invalid_blocks):
                is_match = name == block.method or re.search(pattern, block.code, re.M)
                if (block.cell, block.line) > start and is_match:
                    return block
        return None

    def _is_blank(self) -> bool:
        """Return whether each of the exercise's names is a function with an empty body."""
        definitions = map(self._slicer.find_definition, self.exercise.names)
        return all(each and _is_empty_function(each.code) for each in definitions)

    def _describe_stopped_statements(self) -> tuple[str, ...]:
        return tuple(
            f"The statement in cell {statement.cell}, line {statement.line} exceeded a limit or "
            "crashed Python, so the tests ran without it."
            for statement in self._slicer.slice_for(*self.exercise.names)
            if statement in self.relay.stopped_statements
        )


def _raises_not_implemented(run: PytestRun) -> bool:
    errors = [verdict.answer.error for verdict in run.verdicts]
    return all(error and error.is_placeholder for error in errors)


def _is_empty_function(code: str) -> bool:
    def is_placeholder(node: ast.stmt) -> bool:
        if isinstance(node, ast.Expr):
            return isinstance(node.value, ast.Constant)
        return ast.unparse(node).partition("(")[0] in ("pass", "raise NotImplementedError")

    node = ast.parse(code).body[0]
    return isinstance(node, ast.FunctionDef) and all(map(is_placeholder, node.body))
