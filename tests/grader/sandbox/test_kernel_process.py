import asyncio
import os
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from grader.assignment.schema import Limits
from grader.errors import UngradableSubmissionError
from tests.grader.sandbox.support import (
    SHORT_LIMITS,
    create_launcher,
    run_code,
    run_sources,
    send_code,
)
from tests.processes import has_exited, wait_until
from tests.sandbox_support import needs_linux

# The loop is in a function, because Python 3.11 can raise KeyboardInterrupt just outside a `try`
# block that starts with a loop.
IGNORE_INTERRUPTS = """
def loop_forever():
    while True: abs(1)
while True:
    try: loop_forever()
    except BaseException: pass
"""


def test_event_loop_from_thread_or_running_loop_completes(launcher):
    async def run_in_loop():
        return run_code(launcher, "emit(2)")

    with ThreadPoolExecutor(1) as executor:
        assert executor.submit(run_code, launcher, "emit(1)").result() == ([1], None)
        assert executor.submit(asyncio.run, run_in_loop()).result() == ([2], None)
    assert run_code(launcher, "emit(3)") == ([3], None)


def test_kernel_with_temporary_path_too_long_for_socket_starts(tmp_path, monkeypatch):
    directory = tmp_path / ("long" * 20)
    directory.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    with create_launcher() as launcher:
        assert run_code(launcher, "emit(1)") == ([1], None)
    assert not list(directory.iterdir())


@pytest.mark.parametrize(
    ("code", "expected_values", "expected_reason"),
    [
        ("while True: pass", ["KeyboardInterrupt"], "cpu"),
        (IGNORE_INTERRUPTS, [], "cpu"),
        ("import time; time.sleep(600)", ["KeyboardInterrupt"], "wall"),
        ("import os; os._exit(0)", [], "crash"),
        ("import ctypes; ctypes.string_at(0)", [], "crash"),
        ("input()", ["EOFError"], None),
        ("import sys; sys.stdout.close(); sys.stderr = None; sys.exit()", ["SystemExit"], None),
    ],
)
def test_request_failing_after_a_line_keeps_that_line(
    launcher, code, expected_values, expected_reason
):
    actual = run_code(launcher, f"emit(1)\n{code}", **SHORT_LIMITS)
    assert actual == ([1, *expected_values], expected_reason)


@needs_linux
@pytest.mark.parametrize(
    ("code", "expected_reasons"),
    [
        ("os.closerange(0, 1024); emit(1)", {"crash"}),
        ("os.kill(os.getpid(), signal.SIGSTOP)", {"wall"}),
        ("while True: os.write(1, b'x' * 100000); os.write(2, b'x')", {"cpu"}),
        ("t = Thread(target=lambda: exec('while True: pass')); t.start(); t.join()", {"cpu"}),
        ("if os.fork(): os.wait()\nwhile True: pass", {"cpu"}),
        ("from IPython.display import display\nwhile True: display('x' * 100000)", {"cpu"}),
        (
            "while True: kernel.send_response(kernel.iopub_socket, 'stream', {'text': 'x'*10**6})",
            {"cpu", "wall"},
        ),
        ("kernel.iopub_socket.send(b'invalid')", {"crash"}),
        ("kernel.session.send = lambda *args, **options: None", {"wall"}),
    ],
)
def test_request_with_misbehaving_code_is_terminated(launcher, code, expected_reasons):
    setup = "import os, signal, IPython\nfrom threading import Thread\n"
    setup += "kernel = IPython.get_ipython().kernel\n"
    assert run_code(launcher, setup + code, **SHORT_LIMITS)[1] in expected_reasons


@needs_linux
def test_kernel_between_requests_is_suspended(launcher):
    with launcher.start_kernel({}, Limits()) as kernel:
        [pid], _ = send_code(kernel, "import os; emit(os.getpid())")
        wait_until(lambda: psutil.Process(pid).status() == psutil.STATUS_STOPPED)


def test_request_after_server_is_killed_raises_ungradable(sandboxed_launcher):
    with sandboxed_launcher.start_kernel({}, Limits()) as kernel:
        pids, _ = send_code(kernel, "import os; emit(os.getppid()); emit(os.getpid())")
        server_process, kernel_process = map(psutil.Process, pids)
        server_process.kill()
        wait_until(lambda: has_exited(kernel_process))
        with pytest.raises(UngradableSubmissionError, match="server was killed"):
            send_code(kernel, "emit(1)")


@needs_linux
@pytest.mark.parametrize("signal_name", ["SIGKILL", "SIGTERM"])
@pytest.mark.parametrize("fixture_name", ["launcher", "no_fork_launcher"])
def test_request_after_external_kill_raises_ungradable(request, fixture_name, signal_name):
    with request.getfixturevalue(fixture_name).start_kernel({}, Limits()) as kernel:
        [pid], _ = send_code(kernel, "import os; emit(os.getpid())")
        os.kill(pid, signal.Signals[signal_name])
        with pytest.raises(UngradableSubmissionError, match=signal_name):
            send_code(kernel, "emit(1)")


@needs_linux
@pytest.mark.parametrize("signal_name", ["SIGKILL", "SIGTERM"])
def test_run_notebook_killed_during_cell_raises_ungradable(
    unsandboxed_launcher, tmp_path, signal_name
):
    pid_link = tmp_path / "pid"
    source = f"import os, time; os.symlink(str(os.getpid()), {str(pid_link)!r}); time.sleep(600)"
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(run_sources, unsandboxed_launcher, source, wall_seconds=60)
        wait_until(pid_link.is_symlink)
        os.kill(int(pid_link.readlink().name), signal.Signals[signal_name])
        with pytest.raises(UngradableSubmissionError, match=signal_name):
            future.result()


@needs_linux
@pytest.mark.parametrize(
    "statement", ["os._exit(9)", "os._exit(137)", "os.abort()", "os.kill(os.getpid(), 9)"]
)
def test_request_ending_own_kernel_reports_crash(each_launcher, statement):
    assert run_code(each_launcher, f"import os; {statement}") == ([], "crash")


@needs_linux
def test_request_after_exceeded_limit_reports_crash_not_external_kill(launcher):
    with launcher.start_kernel({}, Limits(cpu_seconds=0.1)) as kernel:
        assert send_code(kernel, "while True: pass")[1] == "cpu"
        assert send_code(kernel, "emit(1)") == ([], "crash")
