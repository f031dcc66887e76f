"""Helpers for tests that start processes: the dpgrade command line, and polling."""

import subprocess
import sys
import time

import psutil

DPGRADE = [sys.executable, "-X", "utf8", "-m", "grader"]


def run_dpgrade(*arguments, **options):
    """Run dpgrade with `arguments` and capture its text. `options` go to `subprocess.run`."""
    command = [*DPGRADE, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", **options)


def wait_until(condition, timeout=120):
    """Poll until `condition()` is true. Fail the test after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"condition is still false after timeout={timeout} s"
        time.sleep(0.01)


def has_exited(process):
    """Return whether `process`, a pid or a `psutil.Process`, has exited or is a zombie."""
    try:
        if isinstance(process, int):
            process = psutil.Process(process)
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
