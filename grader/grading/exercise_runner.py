"""Runs each exercise, and retries failures to find the attempt that counts.

All exercises first run in one kernel on the fast path: only their program slices, with plots,
magics and course modules stubbed. A failed one is retried with dependency stubs, with other
statements and in a full-fidelity run. Thus an optimization never costs points, and correct answers
need no retries.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from graphlib import TopologicalSorter
from itertools import product

import numpy as np

from grader.assignment.roles import FUNCTION_ROLE
from grader.grading.comparison import Verdict, judge_answer
from grader.grading.decoding import Answer, Error
from grader.grading.loop_bounds import select_hidden_cases
from grader.grading.requests import ExecutionPlan, Task, build_dependency_stub
from grader.grading.session import Session, TaskAnswers
from grader.sandbox.harness.protocol import PLOTTING_PACKAGES, DependencyStub
from grader.submissions.slicing import ProgramSlicer
from grader.submissions.statements import Statement
from grader.submissions.syntax import select_imported_modules
from grader.suite import AlgorithmKind, Case, ExerciseCases, Suite

_TIE_TOLERANCE = 1e-9
# Of the time limits. With every dependency stubbed, a correct caller is fast.
_STUBBED_TIME_FRACTION = 0.3
# Magics and shell commands that no function can depend on. The fast path also drops most others.
_HARMLESS_COMMAND = re.compile(
    r"get_ipython\(\)\.(run_\w+_magic\('(matplotlib|pip|conda|(re)?load_ext|autoreload|config|timeit)'"
    r"|system\('(\S*python\S* -m )?(pip|apt|conda))"
)


@dataclass(frozen=True)
class Attempt:
    """The verdicts on one exercise's cases under one plan."""

    cases: ExerciseCases
    plan: ExecutionPlan
    failed_statements: dict[Statement, Error]  # on public cases
    public_verdicts: list[Verdict]
    hidden_verdicts: list[Verdict]
    is_unconfirmed: bool = False  # the fast path raised, but the full-fidelity run timed out

    @property
    def graded_verdicts(self) -> list[Verdict]:
        return (self.public_verdicts if self.cases.public_share else []) + self.hidden_verdicts

    @property
    def passed(self) -> bool:
        return all_pass(self.graded_verdicts)

    @property
    def needs_stub(self) -> bool:
        """Whether the function can make a correct caller fail.

        It can if it is incorrect, or if it treats nearly tied actions as tied, which is allowed.
        """
        if self.cases.traits.kind is not AlgorithmKind.ACTION_SELECTION or not self.passed:
            return not self.passed
        errors = (error for verdict in self.graded_verdicts for error in verdict.output_errors)
        return any(error.amount.max() > _TIE_TOLERANCE for error in errors)

    @property
    def earned_fraction(self) -> float:
        """The fraction of the exercise's points that the verdicts earn."""
        if self.passed:
            return 1.0
        public_fraction = self.cases.public_share * all_pass(self.public_verdicts)
        return public_fraction + (1 - self.cases.public_share) * all_pass(self.hidden_verdicts)

    @property
    def first_failure(self) -> Verdict:
        return next(verdict for verdict in self.graded_verdicts if not verdict.passed)

    @property
    def dependency_stub(self) -> DependencyStub:
        """A correct replacement for the function, with the same result types and side effects."""
        answers = [verdict.answer for verdict in self.public_verdicts if verdict.answer]
        answer = max(answers, key=lambda answer: answer.updates_in_place, default=None)
        return build_dependency_stub(self.cases, answer)

    @property
    def first_failures(self) -> list[Verdict]:
        """The first failed case of each share that is lost."""
        shares = (self.public_verdicts if self.cases.public_share else [], self.hidden_verdicts)
        return [next(v for v in share if not v.passed) for share in shares if not all_pass(share)]

    @property
    def is_undefined(self) -> bool:
        return all(verdict.answer and verdict.answer.undefined for verdict in self.public_verdicts)

    @property
    def hit_time_limit(self) -> bool:
        return any(
            verdict.answer and verdict.answer.limit in ("cpu", "wall")
            for verdict in self.graded_verdicts
        )


def all_pass(verdicts: Sequence[Verdict]) -> bool:
    """Return whether each of `verdicts` passed."""
    return all(verdict.passed for verdict in verdicts)


class ExerciseRunner:
    """Runs the exercises of `suite` in `session`, on the program slices of `slicer`."""

    def __init__(self, suite: Suite, slicer: ProgramSlicer, session: Session) -> None:
        self._suite, self._slicer, self._session = suite, slicer, session
        # Only final attempts, which remain valid after an `UngradableSubmissionError`.
        self.attempts: dict[str, Attempt] = {}

    def run_exercises(self, names: Sequence[str], *, full_fidelity: bool = False) -> None:
        """Add the exercises in `names` and their dependencies to `attempts`.

        `full_fidelity` skips the fast path.
        """
        plans = {
            name: self._build_plan(name, full_fidelity)
            for name in self._include_dependencies(names)
            if name not in self.attempts
        }
        first_attempts = self._run_plans(plans)
        self.attempts |= {name: first for name, first in first_attempts.items() if first.passed}
        for name, plan in plans.items():
            if name not in self.attempts:
                attempt = self._retry_exercise(name, plan, first_attempts.get(name))
                if self._needs_confirmation(attempt):
                    attempt = self._confirm_failure(attempt)
                self.attempts[name] = attempt

    def run_once(self, name: str) -> Attempt:
        """Run exercise `name` once on the fast path, with incorrect dependencies stubbed."""
        plan = self._build_plan(name, full_fidelity=False)
        return self._run_plan(name, self._stub_dependencies(name, plan))

    def _build_plan(self, name: str, full_fidelity: bool) -> ExecutionPlan:
        program = self._slicer.slice_for(*self._list_functions(name))
        if full_fidelity:
            return ExecutionPlan(program, (), self._slicer.full_program, self._slicer.demos)
        return ExecutionPlan(program)

    def _stub_dependencies(
        self, name: str, plan: ExecutionPlan, *, include_correct: bool = False
    ) -> ExecutionPlan:
        dependencies = self._list_used_dependencies(name, plan)
        attempts = [self.attempts[other] for other in dependencies if other in self.attempts]
        stubs = tuple(a.dependency_stub for a in attempts if include_correct or a.needs_stub)
        return replace(plan, dependency_stubs=stubs)

    def _retry_exercise(
        self, name: str, plan: ExecutionPlan, first_attempt: Attempt | None
    ) -> Attempt:
        """Return the best attempt at exercise `name` with the fidelity of `plan`."""
        stubbed_plan = self._stub_dependencies(name, plan)
        attempts = [self._run_plan(name, stubbed_plan)] if stubbed_plan.dependency_stubs else []
        if not (attempts and attempts[0].passed):
            attempts.append(first_attempt or self._run_plan(name, plan))
        attempt = _select_best(*attempts)
        for alternative, time_fraction in self._list_alternatives(attempt):
            failure = attempt.first_failure
            probe, _ = self._run_probe(attempt, failure, alternative, time_fraction)
            if probe.passed or (_has_results(probe) and not _has_results(failure)):
                attempt = _select_best(self._run_plan(name, alternative), attempt)
            if attempt.passed:
                break
        return attempt

    def _list_alternatives(self, attempt: Attempt) -> Iterator[tuple[ExecutionPlan, float]]:
        """Yield other plans that may pass, each with its fraction of the time limits."""
        if attempt.passed:
            return
        name, plan, answer = attempt.cases.exercise.name, attempt.plan, attempt.first_failure.answer
        has_raised = bool(answer and answer.error)
        at_first_use = self._slicer.slice_at_first_use(name, plan.executed, raised=has_raised)
        if at_first_use != plan.executed:
            program = tuple(filter(set(at_first_use).__contains__, plan.program))
            full_program = at_first_use if plan.full_fidelity else None
            yield replace(plan, program=program, full_program=full_program), 1
        if attempt.hit_time_limit:
            # A dependency may be correct but slow.
            stubbed_plan = self._stub_dependencies(name, plan, include_correct=True)
            if len(stubbed_plan.dependency_stubs) > len(plan.dependency_stubs):
                yield stubbed_plan, _STUBBED_TIME_FRACTION
        elif not plan.full_fidelity:
            widened = self._slicer.widen_slice(plan.program)
            if widened != plan.program:
                yield replace(plan, program=widened), 1

    def _run_probe(
        self, attempt: Attempt, failure: Verdict, plan: ExecutionPlan, time_fraction: float = 1
    ) -> tuple[Verdict, dict[Statement, Error]]:
        """Run only the case of `failure`. If it is public, also return the failed statements."""
        is_hidden = failure not in attempt.public_verdicts
        [answers] = self._session.run_tasks(
            [Task(plan, [failure.case])], is_hidden=is_hidden, time_fraction=time_fraction
        )
        self._session.close_kernel()
        verdict = judge_answer(failure.case, answers.by_case.get(failure.case))
        return verdict, {} if is_hidden else answers.failed_statements

    def _needs_confirmation(self, attempt: Attempt) -> bool:
        """Return whether an optimization of the fast path may have made `attempt` fail."""
        if attempt.passed or attempt.plan.full_fidelity:
            return False
        if any(not (v.tables or (v.answer and v.answer.limit)) for v in attempt.first_failures):
            return True  # an error, a missing function or a malformed result
        imports = {name for s in attempt.plan.program for name in s.effects.imports}
        stubbed_modules = select_imported_modules(self._suite.assignment.handout_modules, imports)
        commands = (
            _HARMLESS_COMMAND.sub("", statement.code) for statement in self._slicer.full_program
        )
        return (
            not attempt.failed_statements.keys().isdisjoint(attempt.plan.program)
            or any(map(self._session.has_module, stubbed_modules))
            or any("get_ipython()" in code for code in commands)
        )

    def _confirm_failure(self, attempt: Attempt) -> Attempt:
        """Return `attempt` if a full-fidelity run fails in the same way, else the better one."""
        name = attempt.cases.exercise.name
        plan = self._build_plan(name, full_fidelity=True)
        probe_plan = replace(plan, dependency_stubs=attempt.plan.dependency_stubs)
        failed_statements = attempt.failed_statements
        first, *others = attempt.first_failures
        # One probe confirms all shares that fail in the same way.
        distinct = [v for v in others if _classify_verdict(v) != _classify_verdict(first)]
        for failure in (first, *distinct):
            probe, failed_in_probe = self._run_probe(attempt, failure, probe_plan)
            if failure is first:
                failed_statements = failed_in_probe
            is_same_kind = _classify_verdict(probe) == _classify_verdict(failure)
            if not is_same_kind or not _has_same_tables(probe, failure):
                full_attempt = self._retry_exercise(name, plan, None)
                has_new_timeout = full_attempt.hit_time_limit and not attempt.hit_time_limit
                is_unconfirmed = has_new_timeout and _imports_plotting(plan)
                candidates = [replace(full_attempt, is_unconfirmed=is_unconfirmed), attempt]
                # On a tie, incorrect values explain more than a definition that fails only here.
                if first.tables and full_attempt.is_undefined:
                    candidates.reverse()
                return _select_best(*candidates)
        return replace(attempt, failed_statements=failed_statements)

    def _include_dependencies(self, names: Sequence[str]) -> list[str]:
        """Return `names` and their transitive dependencies, each after its own dependencies."""
        ordered = (other for name in names for other in (*self._list_dependencies(name), name))
        return list(dict.fromkeys(ordered))

    def _list_dependencies(self, name: str) -> list[str]:
        return self._include_dependencies(self._suite.exercises[name].exercise.builds_on)

    def _list_functions(self, name: str) -> list[str]:
        """Return `name` and the names of the functions that it takes as arguments."""
        roles = self._suite.exercises[name].exercise.arguments.values()
        return [
            name,
            *(r.removeprefix(FUNCTION_ROLE) for r in roles if r.startswith(FUNCTION_ROLE)),
        ]

    def _list_used_dependencies(self, name: str, plan: ExecutionPlan) -> list[str]:
        if plan.full_fidelity:  # a magic can hide any use
            return self._list_dependencies(name)
        used_names = set(self._list_functions(name))
        for effects in (statement.effects for statement in plan.program):
            used_names |= effects.reads | effects.deferred_reads | effects.binds
        code = "\n".join(statement.code for statement in plan.program)
        return [
            other
            for other in self._list_dependencies(name)
            if other in used_names or any(f".{each}" in code for each in self._list_methods(other))
        ]

    def _list_methods(self, name: str) -> tuple[str, ...]:
        """Return the method name and aliases of exercise `name`; none if it is not a method."""
        return self._suite.exercises[name].exercise.signature.method_names

    def _run_plans(self, plans: dict[str, ExecutionPlan]) -> dict[str, Attempt]:
        """Run `plans` in dependency order, first on the public and then on the hidden cases.

        An exercise whose dependency failed is omitted, because it may not terminate.
        """
        exercises = self._suite.exercises
        dependencies: dict[str, set[str]] = {}
        public_tasks, hidden_tasks = {}, {}
        for name, plan in plans.items():
            cases, sources = exercises[name], self._session.get_sources(plan)
            dependencies[name] = plans.keys() & self._list_used_dependencies(name, plan)
            public_tasks[name] = Task(plan, cases.public_cases)
            hidden_tasks[name] = Task(plan, select_hidden_cases(cases.hidden_cases, sources))

        answers: dict[Task, TaskAnswers] = {}
        verdicts: dict[Case, Verdict] = {}
        failed_names: set[str] = set()
        attempts: dict[str, Attempt] = {}
        for is_hidden, level in product((False, True), _group_by_level(dependencies)):
            names = [name for name in level if not dependencies[name] & failed_names]
            tasks = [(hidden_tasks if is_hidden else public_tasks)[name] for name in names]
            answers |= zip(tasks, self._session.run_tasks(tasks, is_hidden=is_hidden), strict=True)
            for name, task in zip(names, tasks, strict=True):
                cases, by_case = exercises[name], answers[task].by_case
                verdicts |= {case: judge_answer(case, by_case.get(case)) for case in task.cases}
                if not all(verdicts[case].passed for case in task.cases):
                    failed_names.add(name)
                if is_hidden:
                    attempts[name] = Attempt(
                        cases,
                        task.plan,
                        answers[public_tasks[name]].failed_statements,
                        public_verdicts=[verdicts[case] for case in cases.public_cases],
                        hidden_verdicts=[verdicts[case] for case in task.cases],
                    )
        self._session.close_kernel()
        return attempts

    def _run_plan(self, name: str, plan: ExecutionPlan) -> Attempt:
        return self._run_plans({name: plan})[name]


def _select_best(*attempts: Attempt) -> Attempt:
    """Return the first of `attempts` with the highest `earned_fraction`."""
    return max(attempts, key=lambda attempt: attempt.earned_fraction)


def _group_by_level(dependencies: dict[str, set[str]]) -> Iterator[list[str]]:
    """Yield groups of exercise names, each one level after its last dependency."""
    sorter = TopologicalSorter(dependencies)
    sorter.prepare()
    while ready := sorter.get_ready():
        yield [name for name in dependencies if name in ready]
        sorter.done(*ready)


def _has_results(verdict: Verdict) -> bool:
    return bool(verdict.answer and verdict.answer.results is not None)


def _classify_verdict(verdict: Verdict) -> tuple[object, ...]:
    """Return the kind of outcome, without the details that differ between cases."""
    answer = verdict.answer or Answer()
    error = answer.error and (
        answer.error.type,
        answer.error.name,
        answer.error.stack_frames[-1:],
        answer.error.message[:24],
    )
    return verdict.passed, bool(verdict.format_error), answer.undefined, answer.limit, error


def _has_same_tables(verdict: Verdict, other: Verdict) -> bool:
    return all(
        np.allclose(table, other.tables[output], equal_nan=True)
        for output, table in verdict.tables.items()
    )


def _imports_plotting(plan: ExecutionPlan) -> bool:
    imports = (name for statement in plan.program for name in statement.effects.imports)
    return any(name.startswith(("pandas", *PLOTTING_PACKAGES)) for name in imports)
