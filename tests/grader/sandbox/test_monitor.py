import os
import subprocess
import sys

import pytest

from tests.grader.sandbox.support import run_code
from tests.sandbox_support import needs_linux

pytestmark = needs_linux


def test_waiting_time_while_queued_for_busy_cpu_is_not_charged(unsandboxed_launcher):
    """The main thread joins a lowest-priority thread that shares its core with a busy process."""
    pin_core = f"import os, time\nos.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}])\n"
    code = """
import threading
def run_at_low_priority():
    os.nice(19)
    end = time.monotonic() + 0.8
    while time.monotonic() < end: pass
thread = threading.Thread(target=run_at_low_priority); thread.start(); thread.join()
emit("done")
"""
    with subprocess.Popen([sys.executable, "-c", pin_core + "while True: pass"]) as busy_process:
        try:
            actual = run_code(unsandboxed_launcher, pin_core + code, wall_seconds=0.3)
        finally:
            busy_process.kill()
    assert actual == (["done"], None)


def test_memory_limit_applies_to_sum_over_processes(each_launcher):
    code = "import os, time\nos.fork(); os.fork()\ndata = b'x' * (70 * 2**20)\ntime.sleep(600)"
    assert run_code(each_launcher, code, memory_mb=100)[1] == "memory"


@pytest.mark.parametrize("open_file", ["open(str(n), 'wb')", "tempfile.TemporaryFile()"])
def test_memory_limit_includes_files(launcher, open_file):
    code = f"""
        import tempfile
        files = [{open_file} for n in range(60)]
        for file in files: file.write(b'x' * 2**20)
    """
    assert run_code(launcher, code, memory_mb=40)[1] == "memory"


@pytest.mark.parametrize(
    "statement",
    ["os.fork() or time.sleep(600)", "threading.Thread(target=time.sleep, args=[600]).start()"],
)
@pytest.mark.parametrize(("count", "expected_reason"), [(8, None), (30, "processes")])
def test_process_limit_counts_processes_and_threads(
    each_launcher, statement, count, expected_reason
):
    code = f"import os, threading, time\nfor _ in range({count}): {statement}"
    assert run_code(each_launcher, code, processes=8)[1] == expected_reason
