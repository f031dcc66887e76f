"""Runs tests in the test process, and relays their operations to a kernel."""

import json
import os
import pickle
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

from grader.errors import UngradableSubmissionError
from grader.grading.decoding import Answer, Error
from grader.grading.pytest_exercises.channel import Channel, Outcome
from grader.grading.requests import ExecutionPlan
from grader.grading.session import Session
from grader.sandbox.directories import create_directory
from grader.sandbox.harness.protocol import Code, Operation, ProgramRequest, Request
from grader.sandbox.installation import start_python
from grader.submissions.statements import Statement

# These change which tests run, whether their assertions run, or the text of their failures.
_IGNORED_VARIABLES = ("PYTHONPATH", "PYTHONOPTIMIZE", "PYTHONWARNINGS", "CI", "BUILD_NUMBER")
_FIXED_VARIABLES = {
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    "PYTHONHASHSEED": "0",
    "OPENBLAS_NUM_THREADS": "1",
}
_MIN_TIMEOUT_SECONDS = 30  # covers the start of the test process on a loaded machine


class InvalidTestsError(Exception):
    """The tests at `location`, a file with an optional line, cannot judge the submission."""

    def __init__(self, location: str, message: str) -> None:
        super().__init__(message.strip()[:300])
        self.location = location


@dataclass
class PytestVerdict:
    """What happened in one test."""

    node_id: str
    outcome: Outcome | None = None  # None if an earlier test exceeded a limit
    message: str = ""
    answer: Answer = field(default_factory=Answer)  # the kernel's answer that made the test fail
    missing_name: str | None = None
    printed: str = ""


@dataclass(frozen=True)
class PytestRun:
    """The verdicts of one pytest run against the program of `plan`."""

    plan: ExecutionPlan
    verdicts: list[PytestVerdict]
    failed_statements: dict[Statement, Error]

    @property
    def failures(self) -> list[PytestVerdict]:
        return [verdict for verdict in self.verdicts if verdict.outcome != "passed"]


class PytestRelay:
    """Owns the test process of one submission, whose kernels and time budget `session` owns.

    `missing_modules` are the course modules to stub.
    """

    def __init__(self, session: Session, missing_modules: Sequence[str]) -> None:
        self._session, self._missing_modules = session, tuple(missing_modules)
        self._process: subprocess.Popen[bytes] | None = None
        self.stopped_statements: dict[Statement, Answer] = {}  # they exceeded a limit

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._stop_process()

    def run_tests(
        self,
        node_ids: Sequence[str],
        files: Mapping[str, bytes],
        plan: ExecutionPlan,
        names: Sequence[str],
        functions: Sequence[str],
    ) -> PytestRun:
        """Run `node_ids`, which are in `files`, against the program of `plan` in a new kernel.

        Tests may read the globals in `names`, of which `functions` are functions or classes.
        Raises InvalidTestsError, or UngradableSubmissionError if the time budget is exhausted.
        """
        first_file = node_ids[0].partition("::")[0]
        timeout_seconds = max(self._session.limits.submission_seconds, _MIN_TIMEOUT_SECONDS)
        channel = self._channel if self._process else self._start_process()
        failed_statements = self._run_program(plan, functions)
        with TemporaryDirectory(prefix="dpgrade-tests-", ignore_cleanup_errors=True) as parent:
            directory, is_finished = Path(parent, "tests").resolve(), False
            create_directory(directory, files)
            try:
                request = {"directory": str(directory), "node_ids": node_ids, "names": names}
                channel.send_message(request)
                verdicts = self._relay_messages(channel, first_file, timeout_seconds)
                is_finished = True
            except InvalidTestsError:
                is_finished = True
                raise
            except TimeoutError:
                message = f"The tests ran for {timeout_seconds:g} s without using student code."
                raise InvalidTestsError(first_file, message) from None
            except (EOFError, BrokenPipeError):
                raise InvalidTestsError(first_file, "The test process exited.") from None
            finally:
                self._session.close_kernel()
                if not is_finished:
                    self._stop_process()
        return PytestRun(plan, verdicts, failed_statements)

    def _start_process(self) -> Channel:
        environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("PYTEST_") and name not in _IGNORED_VARIABLES
        }
        self._process = start_python(
            f"{__package__}.pytest_process",
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=environment | _FIXED_VARIABLES,
        )
        assert self._process.stdin and self._process.stdout
        self._channel = Channel(self._process.stdout, self._process.stdin)
        return self._channel

    def _stop_process(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            process.wait()
            assert process.stdin
            with suppress(OSError):
                process.stdin.close()

    def _relay_messages(
        self, channel: Channel, first_file: str, timeout_seconds: float
    ) -> list[PytestVerdict]:
        verdicts: list[PytestVerdict] = []
        random_seed, operation_count = None, 0
        last_error = Answer()  # kept across tests, because pytest reraises a fixture's exception
        stopped_test: PytestVerdict | None = None
        invalid: InvalidTestsError | None = None
        output_limit = self._session.limits.output_kb * 1024
        while (message := channel.receive_message(timeout_seconds)) != ["done"]:
            match message:
                case ["start", node_id, random_seed]:
                    verdicts.append(PytestVerdict(node_id))
                case ["operation", *_] if stopped_test or invalid:
                    channel.send_message(["fail", "The run was stopped."])
                case ["operation", name, arguments, keywords]:
                    verdict, operation_count = verdicts[-1], operation_count + 1
                    operation = Operation(name, arguments, keywords, random_seed)
                    answer, random_seed = self._send_request(operation, [], {})[0], None
                    verdict.printed = (verdict.printed + answer.printed)[:output_limit]
                    last_error = answer if answer.error else last_error
                    stopped_test = verdict if answer.limit else None
                    channel.send_message(_build_reply(operation, answer, verdict))
                case ["finish", outcome, text] if not stopped_test and not verdicts[-1].outcome:
                    verdicts[-1].outcome, verdicts[-1].message = outcome, text
                    verdicts[-1].answer = last_error if outcome == "raised" else Answer()
                case ["invalid", location, text] if not stopped_test:
                    invalid = invalid or InvalidTestsError(location, text)
        if invalid:
            raise invalid
        if not operation_count:
            raise InvalidTestsError(first_file, "No test used student code.")
        if not stopped_test and not all(verdict.outcome for verdict in verdicts):
            raise InvalidTestsError(first_file, "A test did not finish.")
        return verdicts

    def _run_program(self, plan: ExecutionPlan, functions: Sequence[str]) -> dict[Statement, Error]:
        """Run `plan` in a new kernel, without the statements that exceed a limit."""
        session = self._session
        while True:
            statements = [each for each in plan.executed if each not in self.stopped_statements]
            settings = Request(
                statements={key: Code(s.cell, s.line, s.code) for key, s in enumerate(statements)},
                provided={},
                graded=list(functions),
                course_modules=self._missing_modules,
                full_fidelity=plan.full_fidelity,
                working_directory=session.working_directory,
                cpu_seconds=session.limits.cpu_seconds,
                output_limit=session.limits.output_kb * 1024,
                jobs=[],
                fallback_modules=session.assignment.fallback_modules,
                allow_python2=session.assignment.allow_python2,
            )
            required = set(plan.program)
            optional = frozenset(key for key, s in enumerate(statements) if s not in required)
            demos = frozenset(key for key in optional if statements[key] in plan.demos)
            failed_statements: dict[Statement, Error] = {}
            session.close_kernel()
            session.start_kernel(statements, session.limits, full_fidelity=plan.full_fidelity)
            request = ProgramRequest(settings, optional, demos)
            answer, statement = self._send_request(request, statements, failed_statements)
            if not answer.limit:
                return failed_statements
            if not statement:
                raise UngradableSubmissionError("The kernel stopped before it ran any statement.")
            self.stopped_statements[statement] = answer

    def _send_request(
        self,
        request: ProgramRequest | Operation,
        statements: Sequence[Statement],
        failed_statements: dict[Statement, Error],
    ) -> tuple[Answer, Statement | None]:
        """Return the answer to `request`, and the last of its `statements` that started.

        Adds those that raised an exception to `failed_statements`.
        """
        max_lines = 2 * len(statements) + 1
        reply = self._session.send_payload(pickle.dumps(request), max_lines)
        statement, stopped = None, Answer()
        with suppress(ValueError, IndexError, RecursionError):  # a forged line counts as a crash
            for line in reply.lines[: max_lines + 1]:
                match json.loads(line):
                    case ["statement", int(key)]:
                        statement = statements[key]
                    case ["failed", int(key), error]:
                        failed_statements[statements[key]] = Error.model_validate(error)
                    case ["answer", dict(answer)] if not reply.stop:
                        return Answer.model_validate(answer | {"limit": None}), statement
                    case ["interrupted", frames]:
                        stopped = Answer(stopped_at=frames)
        self._session.record_stop()
        return stopped.model_copy(update={"limit": reply.stop or "crash"}), statement


def _build_reply(operation: Operation, answer: Answer, verdict: PytestVerdict) -> list[Any]:
    """Return the message that gives `answer` to the test.

    A limit, a missing name or a blank fails `verdict` here, so that no test can accept it.
    """
    is_blank = answer.error and answer.error.is_placeholder
    is_missing = answer.undefined and operation.name == "global"
    if not (answer.limit or is_blank or is_missing):
        if answer.error:
            return ["error", answer.error.type, answer.error.message]
        return ["value", *(answer.results or ())]
    if not verdict.outcome:
        verdict.outcome, verdict.answer = "raised", answer
        verdict.missing_name = operation.arguments[0] if is_missing else None
    return ["fail", "The code is missing, is not implemented or exceeded a limit."]
