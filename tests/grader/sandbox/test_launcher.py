import subprocess
import sys
import time

import pytest

from grader.assignment.schema import Limits
from grader.errors import UngradableSubmissionError
from grader.sandbox.server_process import ServerProcess
from tests.grader.sandbox.support import create_launcher, run_code, send_code
from tests.sandbox_support import needs_linux


def test_launcher_import_loads_no_slow_or_linux_only_module():
    modules = {"numpy", "zmq", "pydantic", "asyncio", "psutil", "landlock", "pyseccomp"}
    code = f"import sys, grader.sandbox.launcher; print({modules} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_start_kernel_keeps_state_between_requests_but_not_kernels(each_launcher):
    files = {"pkg/helper.py": b"x = 7", "δ.txt": "é".encode()}
    with each_launcher.start_kernel(files, Limits()) as kernel:
        assert send_code(kernel, "import numpy, pkg.helper; numpy.x = pkg.helper.x") == ([], None)
        assert send_code(kernel, "emit(numpy.x); emit(open('δ.txt').read())") == ([7, "é"], None)
    code = "import numpy, os; emit(hasattr(numpy, 'x')); emit(os.listdir())"
    assert run_code(each_launcher, code) == ([False, []], None)


def test_start_kernel_twice_gives_independent_kernels(launcher):
    with launcher.start_kernel({}, Limits()) as first:
        send_code(first, "x = 1")
        assert run_code(launcher, "emit(x)") == (["NameError"], None)
        assert send_code(first, "emit(x)") == ([1], None)


def test_launcher_past_deadline_raises_ungradable():
    with create_launcher(deadline=time.monotonic()) as launcher:
        with pytest.raises(UngradableSubmissionError, match="timeout"):
            run_code(launcher, "while True: pass")
        with pytest.raises(UngradableSubmissionError, match="timeout"):
            launcher.run_notebook([], {}, Limits(), "")


def test_start_kernel_failing_every_attempt_raises_ungradable_with_cause():
    with (
        create_launcher(harness="no_such_harness") as launcher,
        pytest.raises(UngradableSubmissionError, match="no_such_harness"),
    ):
        run_code(launcher, "emit(1)")


@needs_linux
def test_start_kernel_failing_once_is_retried(launcher, monkeypatch):
    start_kernel, configs = ServerProcess.start_kernel, []

    def fail_first_start(server, config):
        configs.append(config)
        if len(configs) == 1:
            config = config._replace(shell_address="invalid")
        return start_kernel(server, config)

    monkeypatch.setattr(ServerProcess, "start_kernel", fail_first_start)
    assert run_code(launcher, "emit(1)") == ([1], None)
    assert len(configs) == 2
