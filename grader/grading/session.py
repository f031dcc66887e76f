"""Runs one submission's cases in as few kernels as limits and isolation of hidden cases allow."""

import json
import pickle
import posixpath
import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, Self

from grader.assignment.schema import Assignment, Limits
from grader.errors import UngradableSubmissionError
from grader.grading.comparison import Verdict, judge_answer
from grader.grading.decoding import Answer, Error, Limit
from grader.grading.requests import ExecutionPlan, Task, build_jobs
from grader.sandbox.harness.protocol import PLOTTING_PACKAGES, Code, Job, Request
from grader.sandbox.launcher import KernelLauncher
from grader.submissions.statements import Statement
from grader.submissions.submission import SubmissionFiles
from grader.submissions.syntax import parse_statements
from grader.suite import Case

_MAX_STOPS = 60  # kernel terminations per submission
UNGRADED_TIME_FRACTION = 0.2  # of the time limits


@dataclass
class TaskAnswers:
    """What the kernel has reported for one task."""

    by_case: dict[Case, Answer] = field(default_factory=dict)
    failed_statements: dict[Statement, Error] = field(default_factory=dict)
    is_aborted: bool = False  # a case exceeded a limit, so the remaining ones are skipped


def collect_files(submission: SubmissionFiles, assignment: Assignment) -> dict[str, bytes]:
    """Return the scratch directory's contents by path: the files of `submission` and `assignment`.

    The assignment's files go in the notebook's directory. The adapter and the environments' files
    are withheld unless they are public files: an answer could call them for the dynamics. A course
    module that is not valid Python, such as one for Python 2, is omitted, so a stub replaces it.
    """
    withheld = {assignment.adapter, *(environment.file for environment in assignment.environments)}
    withheld -= set(map(posixpath.normpath, assignment.public_files))
    public_files = {
        posixpath.join(submission.working_directory, name): data
        for name, data in assignment.files.items()
        if name not in withheld
    }
    module_paths = tuple(f"/{name.replace('.', '/')}.py" for name in assignment.handout_modules)
    return {
        path: data
        for path, data in {**submission.helpers, **public_files}.items()
        if not f"/{path}".endswith(module_paths)
        or parse_statements(data.decode("utf-8-sig", errors="replace")) is not None
    }


class Session:
    """Owns the kernels and the time budget of one submission."""

    def __init__(
        self, launcher: KernelLauncher, submission: SubmissionFiles, assignment: Assignment
    ) -> None:
        self._launcher, self.assignment = launcher, assignment
        self.submission = submission
        self._files = collect_files(submission, assignment)
        self.working_directory = submission.working_directory
        self._exit_stack = ExitStack()
        self._kernel: Any = None
        self._has_run_hidden_cases = self._is_full_fidelity = False
        self._stop_count, self._max_stops = 0, _MAX_STOPS
        self._remaining_seconds = assignment.limits.submission_seconds
        self.limits = assignment.limits
        self._dropped: set[Statement] = set()  # top-level statements that hit a limit

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close_kernel()

    def fork(self, max_stops: int, time_factor: float) -> "Session":
        """Return a session of the same submission, with its own kernels and its own time budget.

        It allows `max_stops` kernel terminations, and `time_factor` times the time per call.
        """
        session = Session(self._launcher, self.submission, self.assignment)
        session._max_stops, session._dropped = max_stops, set(self._dropped)
        session.limits = scale_time_limits(self.limits, time_factor)
        return session

    def get_sources(self, plan: ExecutionPlan) -> list[str]:
        """Return the source of the slice of `plan`, of its cell magics and of each helper module.

        Cell magics are included because the slicer cannot analyze them.
        """
        cell_magics = [s for s in plan.full_program or () if "run_cell_magic" in s.code]
        modules = [data for path, data in self._files.items() if path.endswith(".py")]
        statement_sources = [statement.code for statement in (*plan.program, *cell_magics)]
        return statement_sources + [data.decode(errors="replace") for data in modules]

    def has_module(self, name: str) -> bool:
        """Return whether the scratch directory holds a module or package called `name`."""
        return any(
            f"/{name.replace('.', '/')}/" in f"/{path.removesuffix('.py')}/"
            for path in self._files
            if path.endswith(".py")
        )

    def close_kernel(self) -> None:
        """Shut down the kernel, if one is running. The next task starts a new one."""
        self._exit_stack.close()
        self._kernel, self._has_run_hidden_cases = None, False

    def list_missing_modules(self) -> list[str]:
        """Return the course modules that the scratch directory lacks."""
        return [name for name in self.assignment.handout_modules if not self.has_module(name)]

    def start_kernel(
        self, statements: list[Statement], limits: Limits, *, full_fidelity: bool
    ) -> None:
        """Start a kernel under `limits`, with the libraries that `statements` import preloaded."""
        imports = _list_preloaded_modules(statements, full_fidelity)
        kernel = self._launcher.start_kernel(self._files, limits, imports)
        self._kernel = self._exit_stack.enter_context(kernel)

    def send_payload(self, payload: bytes, max_lines: int) -> Any:
        """Return the kernel's reply to `payload`, which has up to `max_lines` valid lines.

        Raises UngradableSubmissionError if the submission exhausts its budget.
        """
        if self._remaining_seconds > 0:
            reply = self._kernel.send_request(payload, max_lines, self._remaining_seconds)
            self._remaining_seconds -= reply.seconds
            if reply.stop != "budget":
                return reply
        self.close_kernel()
        raise self._build_timeout_error()

    def record_stop(self) -> None:
        """Close a kernel that hit a limit or crashed. Too many raise UngradableSubmissionError."""
        self.close_kernel()
        self._stop_count += 1
        if self._stop_count > self._max_stops:
            raise UngradableSubmissionError(
                f"The notebook hit a limit or crashed its kernel more than {self._max_stops} times."
            )

    def run_tasks(
        self, tasks: Sequence[Task], *, is_hidden: bool, time_fraction: float = 1
    ) -> list[TaskAnswers]:
        """Return the answers to each of `tasks`, under `time_fraction` of the time limits.

        Students see the answers to public cases, so these never run in a kernel that has run tasks
        with `is_hidden`. Raises UngradableSubmissionError if the submission exhausts its budget.
        """
        is_full_fidelity = any(task.plan.full_fidelity for task in tasks)
        changes_fidelity = tasks and is_full_fidelity != self._is_full_fidelity
        if (self._has_run_hidden_cases and not is_hidden) or changes_fidelity:
            self.close_kernel()
            self._is_full_fidelity = is_full_fidelity
        limits = scale_time_limits(self.limits, time_fraction)
        previously_dropped = set(self._dropped)
        answers = {task: TaskAnswers() for task in tasks}
        while pending := _list_pending_cases(answers):
            self._send_request(pending, answers, limits)
            self._has_run_hidden_cases = is_hidden and self._kernel is not None
        if time_fraction < 1:  # a statement that exceeded the shorter limit may still be needed
            self._dropped = previously_dropped
        return list(answers.values())

    def _send_request(
        self, pending: list[tuple[Task, Case]], answers: dict[Task, TaskAnswers], limits: Limits
    ) -> None:
        """Run `pending` until all are done or the kernel stops, and record them in `answers`."""
        tasks = list(dict.fromkeys(task for task, _ in pending))
        executed = dict.fromkeys(statement for task in tasks for statement in task.plan.executed)
        statements = [statement for statement in executed if statement not in self._dropped]
        request = self._build_request(pending, tasks, statements)
        is_new_kernel = self._kernel is None
        if is_new_kernel:
            self.start_kernel(statements, limits, full_fidelity=request.full_fidelity)
        max_lines = _compute_max_lines(request)
        reply = self.send_payload(pickle.dumps(request), max_lines)

        parser = _ReplyParser(pending, statements, answers)
        parser.parse_lines(reply.lines[:max_lines])
        if parser.answer_count == len(pending) and not reply.stop:
            return
        self.record_stop()
        if parser.answer_count == len(pending):
            return
        task, case = pending[parser.answer_count]
        limit: Limit = reply.stop or "crash"
        if limit not in ("cpu", "wall") and not (is_new_kernel and task is tasks[0]):
            return  # another exercise may be the cause, so this task is retried in a new kernel
        if parser.statement:
            self._dropped.add(parser.statement)
        elif reply.lines:
            answers[task].by_case[case] = Answer(limit=limit, stopped_at=parser.stopped_at)
            answers[task].is_aborted = True

    def _build_timeout_error(self) -> UngradableSubmissionError:
        return UngradableSubmissionError(
            f"Grading took more than limits.submission_seconds={self.limits.submission_seconds:g} "
            "of CPU and waiting time. Look for slow statements or endless loops in the notebook, "
            "or raise the limit."
        )

    def _build_request(
        self, pending: list[tuple[Task, Case]], tasks: list[Task], statements: list[Statement]
    ) -> Request:
        keys = {statement: key for key, statement in enumerate(statements)}
        jobs: list[Job] = []
        for task in tasks:
            keyed_cases = [
                (key, case) for key, (owner, case) in enumerate(pending) if owner is task
            ]
            jobs += build_jobs(task, keyed_cases, keys)
        return Request(
            statements={key: Code(s.cell, s.line, s.code) for s, key in keys.items()},
            provided=dict(self.assignment.provided),
            graded=[exercise.signature.global_name for exercise in self.assignment.exercises],
            course_modules=self.assignment.handout_modules,
            fallback_modules=self.assignment.fallback_modules,
            allow_python2=self.assignment.allow_python2,
            full_fidelity=self._is_full_fidelity,
            working_directory=self.working_directory,
            cpu_seconds=self.limits.cpu_seconds,
            output_limit=self.limits.output_kb * 1024,
            jobs=jobs,
            adapter_source=self.assignment.adapter_source,
            constructor_methods=tuple(
                exercise.signature.method
                for exercise in self.assignment.exercises
                if exercise.called_by_constructor
            ),
        )


def scale_time_limits(limits: Limits, time_fraction: float) -> Limits:
    """Return `limits` with `time_fraction` of the time per call."""
    names = ("cpu_seconds", "wall_seconds")
    return limits.model_copy(update={name: getattr(limits, name) * time_fraction for name in names})


def run_ungraded_cases(
    session: Session,
    plan: ExecutionPlan,
    cases: Sequence[Case],
    time_fraction: float = UNGRADED_TIME_FRACTION,
) -> list[Verdict]:
    """Judge public `cases` for feedback only, under `plan` and `time_fraction` of the limits."""
    [answers] = session.run_tasks([Task(plan, cases)], is_hidden=False, time_fraction=time_fraction)
    return [judge_answer(case, answers.by_case.get(case)) for case in cases]


def _list_preloaded_modules(statements: list[Statement], full_fidelity: bool) -> list[str]:
    imports = {name for statement in statements for name in statement.effects.imports}
    if not full_fidelity:
        imports = {name for name in imports if name.partition(".")[0] not in PLOTTING_PACKAGES}
    elif any(re.search("pylab|matplotlib", statement.code) for statement in statements):
        imports.add("matplotlib.pyplot")  # these magics import it
    return sorted(imports)


def _compute_max_lines(request: Request) -> int:
    """Return the most lines that a valid reply has: two per executed statement or call, plus 1."""
    step_count = 0
    for job in request.jobs:
        run_count = len(job.calls) + 2 if request.full_fidelity else 1
        step_count += len(job.program) * run_count + len(job.calls)
    return 2 * step_count + 1


def _list_pending_cases(answers_by_task: dict[Task, TaskAnswers]) -> list[tuple[Task, Case]]:
    return [
        (task, case)
        for task, answers in answers_by_task.items()
        for case in task.cases
        if not answers.is_aborted and case not in answers.by_case
    ]


@dataclass
class _ReplyParser:
    """Parses a kernel's reply, up to the first line that is out of order or malformed."""

    pending: list[tuple[Task, Case]]
    statements: list[Statement]
    answers: dict[Task, TaskAnswers]
    answer_count: int = 0
    statement: Statement | None = None  # the last one started; None once a call has started
    stopped_at: Any = ()

    def parse_lines(self, lines: Sequence[bytes]) -> None:
        try:
            for line in lines:
                task, case = self.pending[self.answer_count]
                match json.loads(line):
                    case ["statement", int(key)]:
                        self.statement = self.statements[key]
                    case ["failed", int(key), error]:
                        failed = self.answers[task].failed_statements
                        failed.setdefault(self.statements[key], Error.model_validate(error))
                    case ["call", self.answer_count]:
                        self.statement = None
                    case ["answer", self.answer_count, dict(answer)]:
                        fields = answer | {"limit": None}  # only the host may report a limit
                        self.answers[task].by_case[case] = Answer.model_validate(fields)
                        self.answer_count += 1
                    case ["interrupted", frames]:
                        self.stopped_at = Answer(stopped_at=frames).stopped_at
                        return
                    case _:
                        return
        except (ValueError, IndexError, RecursionError):
            return
