"""Runs edited programs in the sandbox under step limits, and judges their answers."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from grader.grading.comparison import MAX_ERROR, Verdict, judge_answer
from grader.grading.decoding import Answer
from grader.grading.repair.edits import Edit
from grader.grading.requests import ExecutionPlan, StepLimits, Task
from grader.grading.session import Session
from grader.submissions.slicing import ProgramSlice
from grader.submissions.statements import Statement
from grader.suite import Case

MAX_CALL_STEPS = 3_000_000
_STEPS_PER_PAIR = 50  # charged per state-action pair of a case, for the work outside student code
_FLOAT_PRECISION = 1e-17
_UNDISCOUNTED_SWEEPS = 10_000


@dataclass(frozen=True, eq=False)
class Candidate:
    """A program slice after `edits`. Each edit applies to the result of the previous one."""

    program: ProgramSlice
    edits: tuple[Edit, ...] = ()

    def apply_edit(self, edit: Edit) -> "Candidate":
        """Return this candidate after `edit`."""
        edited = replace(edit.statement, code=edit.build_code())
        program = tuple(edited if each is edit.statement else each for each in self.program)
        return Candidate(program, (*self.edits, edit))


@dataclass(frozen=True)
class Trial:
    """The verdicts on `candidate`."""

    candidate: Candidate
    verdicts: list[Verdict]
    failed_statement_count: int

    @property
    def passed(self) -> bool:
        return all(verdict.passed for verdict in self.verdicts)

    @property
    def failed_cases(self) -> list[Case]:
        return [verdict.case for verdict in self.verdicts if not verdict.passed]

    @property
    def step_count(self) -> int:
        """The steps that the budget is charged for this trial."""
        return sum(map(_count_steps, self.verdicts))

    @property
    def error(self) -> float:
        """The mean error of the last case in tolerances, or infinity if it has no valid output."""
        errors = self.verdicts[-1].output_errors
        mean = sum(float(error.ratios.mean()) for error in errors) if errors else math.inf
        # Rounded, so that floating-point differences between machines cannot reorder trials.
        return float(f"{mean:.3g}") if mean < MAX_ERROR else math.inf


def estimate_sweeps(case: Case) -> int:
    """Return the sweeps after which the values of `case` no longer change in floating point."""
    gamma = case.inputs.gamma
    if gamma >= 1:
        return _UNDISCOUNTED_SWEEPS
    return math.ceil(math.log(_FLOAT_PRECISION, gamma)) if gamma > 0 else 1


class TrialRunner:
    """Runs candidates in `session` with the dependency stubs of `plan`, and counts their steps."""

    def __init__(self, session: Session, plan: ExecutionPlan) -> None:
        self._session, self._stubs = session, plan.dependency_stubs
        self.step_count = 0

    def run_trials(
        self,
        candidates: Sequence[Candidate],
        cases: Sequence[Case],
        max_steps: int,
        iteration_factor: float,
        skipped: Collection[Statement] = (),
    ) -> list[Trial]:
        """Return the trial of each of `candidates` on `cases`.

        A call fails after `max_steps`, or once a loop runs `iteration_factor` times as long as
        convergence takes. The statements in `skipped` do not run.
        """
        max_iterations = {
            case: math.ceil(iteration_factor * estimate_iterations(case)) for case in cases
        }
        limits = StepLimits(max_steps, max_iterations)
        programs = (tuple(s for s in each.program if s not in skipped) for each in candidates)
        tasks = [Task(ExecutionPlan(program, self._stubs), cases, limits) for program in programs]
        replies = self._session.run_tasks(tasks, is_hidden=False)
        trials = []
        for candidate, answers in zip(candidates, replies, strict=True):
            verdicts = [judge_answer(case, answers.by_case.get(case)) for case in cases]
            trials.append(Trial(candidate, verdicts, len(answers.failed_statements)))
            self.step_count += trials[-1].step_count
        return trials


def estimate_iterations(case: Case) -> int:
    """Return the most iterations that one run of a loop usually needs on `case`."""
    return estimate_sweeps(case) + case.inputs.steps + case.inputs.instance.mdp.n_states


def _count_steps(verdict: Verdict) -> int:
    overhead = _STEPS_PER_PAIR * verdict.case.inputs.instance.mdp.rewards.size
    answer = verdict.answer or Answer()
    return (
        MAX_CALL_STEPS if answer.limit else overhead + answer.program_step_count + answer.step_count
    )
