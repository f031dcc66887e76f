"""The test process: runs pytest on the instructor's files, and reports each outcome to the host."""

import os
import sys
import traceback
import zlib
from collections.abc import Callable, Collection, Generator
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from grader.adapters.plain_data import seed_generators
from grader.grading.pytest_exercises.channel import Channel, Outcome
from grader.grading.pytest_exercises.proxies import KernelClient, StudentError, StudentGlobals

_MAX_MESSAGE_LENGTH = 1500
# What a test raises when it unpacks, indexes or computes with a value of an unexpected form.
_UNUSABLE_VALUE_ERRORS = (
    TypeError,
    ValueError,
    LookupError,
    AttributeError,
    ArithmeticError,
    StopIteration,
)


class _GradingPlugin:
    """Provides the fixtures for the globals in `names`, and reports outcomes to `channel`."""

    def __init__(self, channel: Channel, names: Collection[str]) -> None:
        self._channel, self._names = channel, names
        self._client = KernelClient(channel)
        self._student_fixtures: set[str] = set()  # those whose setup has used student code
        self._initial_operation_count = 0
        self._outcome: tuple[Outcome, str] | None = None

    @pytest.fixture(scope="session", name="student")
    def get_student_globals(self) -> StudentGlobals:
        return StudentGlobals(self._client, self._names)

    @pytest.fixture(scope="session", name="import_in_sandbox")
    def get_importer(self) -> Callable[[str], Any]:
        return partial(self._client.apply_operation, "import")

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            lines = report.longreprtext.strip().splitlines() or [""]
            message = "The tests were skipped." if report.skipped else lines[-1].removeprefix("E ")
            self._channel.send_message(["invalid", report.nodeid.partition("::")[0], message])

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        random_seed = zlib.crc32(nodeid.encode())
        seed_generators(random_seed)
        self._initial_operation_count, self._outcome = self._client.operation_count, None
        # Another seed, so that student code does not draw the same numbers as the test.
        self._channel.send_message(["start", nodeid, zlib.crc32(b"kernel", random_seed)])

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, object, object]:
        initial_count = self._client.operation_count
        try:
            return (yield)
        finally:
            if self._client.operation_count > initial_count:
                self._student_fixtures.add(fixturedef.argname)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        error = call.excinfo.value if call.excinfo else None
        if report.skipped or item.get_closest_marker("xfail"):
            self._report_invalid(item, error, "A test was skipped or is expected to fail.")
        elif error and (outcome := self._classify_error(item, error)):
            if not self._outcome or self._outcome[0] == "passed":
                self._outcome = outcome, _format_error(error, with_type=outcome == "unusable")
        elif error or report.failed:
            message = _format_error(error, with_type=True) if error else "The test did not run."
            self._report_invalid(item, error, message)
        elif call.when == "call":
            self._outcome = self._outcome or ("passed", "")
        if call.when == "teardown" and self._outcome:
            self._channel.send_message(["finish", *self._outcome])
        return report

    def _classify_error(self, item: pytest.Item, error: BaseException) -> Outcome | None:
        """Return the outcome of `item` after `error`, or None if student code cannot cause it."""
        has_used_student_code = (
            self._client.operation_count > self._initial_operation_count
            or self._student_fixtures.intersection(getattr(item, "fixturenames", ()))
        )
        if not has_used_student_code or isinstance(error, pytest.FixtureLookupError):
            return None
        if isinstance(error, StudentError):
            return "raised"
        if isinstance(error, AssertionError | pytest.fail.Exception):
            return "assertion"
        return "unusable" if isinstance(error, _UNUSABLE_VALUE_ERRORS) else None

    def _report_invalid(self, item: pytest.Item, error: BaseException | None, message: str) -> None:
        frames = traceback.walk_tb(error.__traceback__ if error else None)
        lines = [line for frame, line in frames if Path(frame.f_code.co_filename) == item.path]
        line = lines[-1] if lines else (item.location[1] or 0) + 1
        location = f"{item.nodeid.partition('::')[0]}, line {line}"
        self._channel.send_message(["invalid", location, message])


def _format_error(error: BaseException, *, with_type: bool) -> str:
    if isinstance(error, pytest.FixtureLookupError):
        return f"There is no fixture named {error.argname}."
    prefix = f"{type(error).__name__}: " if with_type else ""
    lines = [prefix + str(error).strip(), *getattr(error, "__notes__", ())]
    return "\n".join(lines)[:_MAX_MESSAGE_LENGTH]


def _run_tests(channel: Channel, directory: str, node_ids: list[str], names: list[str]) -> None:
    root, initial_path, initial_directory = Path(directory), list(sys.path), Path.cwd()
    initial_modules = set(sys.modules)
    configuration = root.with_name("pytest.ini")  # empty, so that pytest searches for no other
    configuration.touch()
    os.chdir(root)
    sys.path.append(directory)  # last, so that a course's `grader.py` does not shadow dpgrade
    seed_generators(0)
    options = ["-c", str(configuration), f"--rootdir={root}", f"--confcutdir={root}"]
    options += ["--import-mode=append", "--capture=no", "--tb=short", "-p", "no:cacheprovider"]
    exit_code = pytest.main([*options, *node_ids], [_GradingPlugin(channel, names)])
    if exit_code not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
        message = f"pytest ended with {pytest.ExitCode(exit_code).name}. Check the test names."
        channel.send_message(["invalid", node_ids[0].partition("::")[0], message])
    os.chdir(initial_directory)
    sys.path[:] = initial_path
    for name in sys.modules.keys() - initial_modules:
        if repr(directory)[1:-1] in repr(getattr(sys.modules[name], "__spec__", None)):
            del sys.modules[name]  # the next run imports its own copy
    channel.send_message(["done"])


def main() -> None:
    """Run the tests that each message on stdin names, and exit when the host closes stdin."""
    reader, writer = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    null_device = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1):  # what a test prints must not be parsed as a message
        os.dup2(null_device, descriptor)
    channel = Channel(reader, writer, on_eof=partial(os._exit, 0))
    while True:
        _run_tests(channel, **channel.receive_message())
