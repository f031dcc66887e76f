"""Searches for one edit, or a chain of two, after which an answer passes every fixed case.

The fixed cases are the public and the diagnostic ones. Neither they nor the step budget depend on
the run's seed or on a clock, so the result does not either.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from grader.assignment.schema import Assignment
from grader.grading.comparison import Verdict
from grader.grading.exercise_runner import Attempt
from grader.grading.loop_bounds import select_hidden_cases
from grader.grading.repair.candidates import list_edits
from grader.grading.repair.edits import Edit
from grader.grading.repair.trials import (
    MAX_CALL_STEPS,
    Candidate,
    Trial,
    TrialRunner,
    estimate_iterations,
    estimate_sweeps,
)
from grader.grading.requests import ExecutionPlan
from grader.grading.session import Session
from grader.grading.top_level import is_top_level_program
from grader.submissions.slicing import ProgramSlice
from grader.submissions.statements import Statement
from grader.suite import Case

_SINGLE_EDIT_STEPS = 5_000_000
_SECOND_EDIT_STEPS = 1_000_000  # for each first edit of a chain
_MAX_FIRST_EDITS = 3
_BATCH_SIZES = (4, 8, 16, 24)  # the last one repeats
_MIN_REQUEST_STEPS = 20_000
_MIN_SCREEN_STEPS = 400_000
_SCREEN_STEP_FACTOR = 30  # of the unedited code, which may stop after its first sweep
_MAX_EXTRA_SCREEN_STEPS = 1_000_000
_BASELINE_ITERATION_FACTOR = 16  # an asynchronous method iterates once per state and sweep
_QUICK_CASE_COUNT = 3
_TIME_FACTOR = 4  # of the time limits, so that the step limits are reached first
_MAX_KERNEL_STOPS = 3  # only library code, whose steps are not counted, reaches a kernel's limits


@dataclass(frozen=True)
class _Screen:
    """Cheap cases that reject most candidates, and the trial of the code that is being edited."""

    cases: Sequence[Case]
    baseline: Trial
    max_steps: int


def find_repair(
    attempt: Attempt, verdicts: Sequence[Verdict], mistake: str | None, session: Session
) -> tuple[Edit, ...]:
    """Return the verified edits that repair the failed `attempt`; none if the search fails.

    `verdicts` are those of the fixed cases, and `mistake` is their diagnosis. The search runs in
    a fork of `session`, so it takes nothing from the submission's time budget.
    """
    if is_top_level_program(attempt.plan.program, attempt.cases.exercise.name):
        return ()  # the harness compiles such code itself, without step counting
    with session.fork(_MAX_KERNEL_STOPS, _TIME_FACTOR) as search_session:
        return _RepairSearch(attempt, search_session).run(verdicts, mistake)


class _RepairSearch:
    """The state of the search for one exercise."""

    def __init__(self, attempt: Attempt, session: Session) -> None:
        self._cases, self._session = attempt.cases, session
        self._original = Candidate(attempt.plan.program)
        self._runner = TrialRunner(session, attempt.plan)
        self._iteration_factor = 1.0
        # A function that reads a global can have slow experiments in its slice. Only the final
        # verification runs them.
        self._skipped = _find_experiments(attempt.plan.program, session.assignment)
        self._max_failed_statements = 0
        # Candidates that pass the screen run on these before they run on all cases.
        self._quick_cases: list[Case] = []

    def run(self, verdicts: Sequence[Verdict], mistake: str | None) -> tuple[Edit, ...]:
        """Return the edits of the first verified candidate. `find_repair` has the parameters."""
        cases = self._list_cases(self._original)
        failed = [verdict for verdict in verdicts if not verdict.passed]
        if len(cases) == len(self._cases.public_cases) or not any(v.answer for v in failed):
            return ()  # typed-in results could pass the public cases, or no fixed case fails
        if any(verdict.answer and verdict.answer.limit == "wall" for verdict in failed):
            return ()  # waiting takes no steps, so every trial would run until the time limit
        self._quick_cases = sorted(cases, key=self._estimate_cost)[:_QUICK_CASE_COUNT]
        failed_cases = [verdict.case for verdict in failed]
        screen = self._find_screen(self._original, failed_cases)
        if self._skipped and not (screen and _reproduces_failure(screen.baseline, failed)):
            self._skipped = set()
            screen = self._find_screen(self._original, failed_cases)
        if not screen or not _reproduces_failure(screen.baseline, failed):
            return ()
        self._max_failed_statements = screen.baseline.failed_statement_count
        improvements: list[Trial] = []
        if repair := self._try_edits(screen, mistake, _SINGLE_EDIT_STEPS, improvements):
            return repair.edits
        for first in _select_first_edits(improvements, screen):
            next_screen = self._find_screen(first.candidate, first.failed_cases)
            if next_screen and (
                repair := self._try_edits(next_screen, None, _SECOND_EDIT_STEPS, [])
            ):
                return repair.edits
        return ()

    def _estimate_cost(self, case: Case) -> tuple[int, bool]:
        """Return a sort key for `case`. On a tie, diagnostic cases expose more faults."""
        return estimate_sweeps(case), case in self._cases.public_cases

    def _list_cases(self, candidate: Candidate) -> list[Case]:
        """Return the cases that `candidate` must pass, in the order in which grading runs them."""
        diagnostics, diagnostic_cases = self._cases.diagnostics, []
        for each in (self._original, candidate):
            sources = self._session.get_sources(ExecutionPlan(each.program))
            diagnostic_cases += select_hidden_cases(diagnostics.cases.value, sources)
        other_cases = dict.fromkeys(diagnostic_cases) or diagnostics.tie_breakers.value
        return [*self._cases.public_cases, *other_cases]

    def _find_screen(self, candidate: Candidate, failed_cases: Sequence[Case]) -> _Screen | None:
        """Return the screen made of the cheapest of `failed_cases` that `candidate` fails."""
        cases = self._list_cases(candidate)
        for case in sorted(filter(cases.__contains__, failed_cases), key=self._estimate_cost):
            # A stale cache fails only after the earlier calls on the same MDP.
            earlier = cases[: cases.index(case)]
            related = [each for each in earlier if each.inputs.instance is case.inputs.instance]
            for sequence in [[case], *([[*related, case]] if related else [])]:
                [trial] = self._runner.run_trials(
                    [candidate], sequence, MAX_CALL_STEPS, _BASELINE_ITERATION_FACTOR, self._skipped
                )
                answer, step_count = trial.verdicts[-1].answer, 0
                if not answer or answer.limit:
                    return None  # the time goes into code whose steps are not counted
                if trial.error < math.inf:
                    step_count = answer.step_count
                    factor = 1.5 * answer.iteration_count / estimate_iterations(case)
                    self._iteration_factor = max(self._iteration_factor, factor)
                if not trial.passed:
                    max_steps = max(_MIN_SCREEN_STEPS, _SCREEN_STEP_FACTOR * step_count)
                    max_steps = min(max_steps, step_count + _MAX_EXTRA_SCREEN_STEPS)
                    return _Screen(sequence, trial, min(max_steps, MAX_CALL_STEPS))
        return None

    def _try_edits(
        self, screen: _Screen, mistake: str | None, step_budget: int, improvements: list[Trial]
    ) -> Candidate | None:
        """Return the first verified edit of the baseline of `screen` within `step_budget`.

        Edits that only reduce the error are appended to `improvements`.
        """
        max_step_count = self._runner.step_count + step_budget
        for trial in self._iter_trials(screen, mistake, max_step_count):
            # After a failed definition, an earlier definition of the function would be called.
            if trial.failed_statement_count > self._max_failed_statements:
                continue
            if trial.passed and self._runner.step_count < max_step_count + MAX_CALL_STEPS:
                trial = self._verify_candidate(trial.candidate)
                if trial.passed:
                    return trial.candidate
                improvements.append(trial)
            elif not trial.passed and _is_improvement(trial, screen.baseline, mistake):
                improvements.append(trial)
        return None

    def _iter_trials(
        self, screen: _Screen, mistake: str | None, max_step_count: int
    ) -> Iterator[Trial]:
        """Yield the trial of each edit on `screen`, until the runner reaches `max_step_count`."""
        base, answer = screen.baseline.candidate, screen.baseline.verdicts[-1].answer
        traceback = answer.error.stack_frames[-1:] if answer and answer.error else ()
        assignment = self._session.assignment
        edits = list_edits(base.program, self._cases.exercise, assignment, mistake, traceback)
        edits = [edit for edit in edits if edit.statement not in self._skipped]
        batch_sizes, initial_step_count = iter(_BATCH_SIZES), self._runner.step_count
        while edits and (remaining_steps := max_step_count - self._runner.step_count) > 0:
            # Few candidates run until the step limit, so a batch may risk a multiple of the budget.
            affordable_count = 1 + 4 * remaining_steps // screen.max_steps
            size = min(next(batch_sizes, _BATCH_SIZES[-1]), affordable_count)
            batch, edits = map(base.apply_edit, edits[:size]), edits[size:]
            used_steps = self._runner.step_count - initial_step_count
            request_size = _compute_request_size(size, screen.baseline, used_steps)
            limits = screen.max_steps, self._iteration_factor
            while candidates := list(islice(batch, request_size)):
                yield from self._runner.run_trials(candidates, screen.cases, *limits, self._skipped)

    def _verify_candidate(self, candidate: Candidate) -> Trial:
        """Return the trial of `candidate` on all cases, or on the quick ones if it fails those."""
        limits = MAX_CALL_STEPS, self._iteration_factor
        [trial] = self._runner.run_trials([candidate], self._quick_cases, *limits, self._skipped)
        if trial.passed:
            [trial] = self._runner.run_trials([candidate], self._list_cases(candidate), *limits)
            if not trial.passed:
                cheapest = min(trial.failed_cases, key=self._estimate_cost)
                self._quick_cases = [cheapest, *self._quick_cases[:-1]]
        return trial


def _compute_request_size(batch_size: int, baseline: Trial, used_steps: int) -> int:
    """Return how many of `batch_size` edits of `baseline` one request runs, after `used_steps`.

    Each request has a fixed cost, but the trials that follow the verified edit in it are wasted.
    """
    request_count = batch_size * baseline.step_count // (_MIN_REQUEST_STEPS + used_steps // 2)
    return math.ceil(batch_size / max(1, request_count))


def _find_experiments(program: ProgramSlice, assignment: Assignment) -> set[Statement]:
    """Return the top-level loops of `program` that run episodes or exercises of `assignment`."""
    graded = {exercise.signature.global_name for exercise in assignment.exercises}
    return {
        statement
        for statement in program
        if statement.code.startswith(("for ", "while "))
        and (statement.effects.reads & graded or ".step(" in statement.code)
    }


def _reproduces_failure(baseline: Trial, failed: Sequence[Verdict]) -> bool:
    """Return whether `baseline` raises only if its graded run, which is in `failed`, does."""
    verdict = baseline.verdicts[-1]
    graded = next(each for each in failed if each.case is verdict.case)
    return not (
        graded.tables and verdict.answer and (verdict.answer.error or verdict.answer.undefined)
    )


def _is_improvement(trial: Trial, baseline: Trial, mistake: str | None) -> bool:
    """Return whether `trial` has less error than `baseline`, or another one without `mistake`.

    Two faults can partly cancel, so removing the diagnosed one may increase the error.
    """
    removes_mistake = trial.candidate.edits[-1].mistake == mistake
    return trial.error < baseline.error or (
        removes_mistake and baseline.error < trial.error < math.inf
    )


def _select_first_edits(improvements: Sequence[Trial], screen: _Screen) -> list[Trial]:
    """Return those of `improvements` to continue from: the likeliest edits and the lowest error."""

    def get_error(trial: Trial) -> float:
        is_screened_out = any(case in screen.cases for case in trial.failed_cases)
        return trial.error if is_screened_out else 0

    best = sorted(improvements, key=get_error)
    ordered = [*improvements[:1], *best[:1], *improvements[1:2], *best[1:]]
    return list({id(trial): trial for trial in ordered}.values())[:_MAX_FIRST_EDITS]
