import os
import subprocess
import sys
from pathlib import Path

import psutil

from grader.sandbox.installation import PROJECT_DIRECTORY
from tests.grader.sandbox.support import run_code
from tests.processes import has_exited, wait_until
from tests.sandbox_support import needs_linux

pytestmark = needs_linux

START_DAEMON = """
import os, time
emit([os.getcwd(), os.getpid(), os.getppid()])
reader, writer = os.pipe()
if os.fork() == 0:
    os.setsid()
    if os.fork() == 0:
        os.write(writer, b"%d" % os.getpid())
        time.sleep(600)
    os._exit(0)
emit(int(os.read(reader, 20)))
"""


def test_end_kernel_with_daemon_leaves_no_process_or_file(each_launcher):
    [[scratch_directory, kernel_pid, _], daemon_pid], _ = run_code(each_launcher, START_DAEMON)
    assert not psutil.pid_exists(kernel_pid)
    assert not psutil.pid_exists(daemon_pid)
    assert not Path(scratch_directory).parent.exists()


def test_server_after_host_is_killed_leaves_no_process_or_file(tmp_path):
    host_code = f"""
from grader.assignment.schema import Limits
from tests.grader.sandbox.support import create_launcher, send_code
with create_launcher().start_kernel({{}}, Limits(cpu_seconds=600)) as kernel:
    [[_, *pids], daemon_pid], _ = send_code(kernel, {START_DAEMON!r})
    print(*pids, daemon_pid, flush=True)
    send_code(kernel, "while True: pass")
"""
    options = {
        "cwd": PROJECT_DIRECTORY,
        "env": os.environ | {"TMPDIR": str(tmp_path)},
        "stdout": subprocess.PIPE,
    }
    with subprocess.Popen([sys.executable, "-c", host_code], **options) as host:
        processes = [psutil.Process(int(pid)) for pid in host.stdout.readline().split()]
        host.kill()
    assert len(processes) == 3
    wait_until(lambda: all(map(has_exited, processes)))
    assert not list(tmp_path.iterdir())


def test_server_and_host_after_many_kernels_leak_no_descriptors(launcher):
    [server_pid], _ = run_code(launcher, "import os; emit(os.getppid())")

    def count_descriptors():
        return psutil.Process().num_fds() + psutil.Process(server_pid).num_fds()

    initial_count = count_descriptors()
    for code in ["emit(1)", "import os; os._exit(0)"] * 10:
        run_code(launcher, code)
    wait_until(lambda: count_descriptors() <= initial_count)
