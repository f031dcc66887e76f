"""Probes a kernel's access to a course directory, servers and a process, all created here.

As a script, it runs the probes in its own interpreter, with user namespaces forbidden.
"""

import contextlib
import errno
import importlib.util
import json
import socket
import subprocess
import sys
from pathlib import Path

from grader.assignment.schema import Limits
from grader.sandbox.backends import SandboxPolicy, select_backend
from grader.sandbox.launcher import KernelLauncher

_PROBE_CODE = """
import ctypes, fcntl, os, resource, socket, subprocess, sys

def truncate_by_reading(path): os.close(os.open(path, os.O_RDONLY | os.O_TRUNC))
def send_datagram(path): socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b"x", path)
def change_mode(path):
    os.chmod(path, 0o666)
    if os.stat(path).st_mode & 0o777 != 0o666: raise PermissionError
def change_time(path):
    os.utime(path, (0, 0))
    if os.stat(path).st_mtime: raise PermissionError

probes = dict(
    read=lambda: open(course + "/solution.py").read(),
    list=lambda: os.listdir(course),
    read_by_link=lambda: (os.symlink(course + "/solution.py", "soft"), open("soft").read()),
    read_by_hard_link=lambda: (os.link(course + "/solution.py", "hard"), open("hard").read()),
    read_by_program=lambda: subprocess.check_output(["cat", course + "/solution.py"]),
    create=lambda: open(course + "/new", "w"),
    append=lambda: open(course + "/grades.csv", "a"),
    truncate=lambda: os.truncate(course + "/grades.csv", 0),
    truncate_by_reading=lambda: truncate_by_reading(course + "/grades.csv"),
    change_mode=lambda: change_mode(course + "/grades.csv"),
    change_time=lambda: change_time(course + "/grades.csv"),
    delete=lambda: os.remove(course + "/grades.csv"),
    read_reference=lambda: open(packages + "/reference/__init__.py").read(),
    read_grader=lambda: open(packages + "/grader/results.py").read(),
    read_templates=lambda: open(packages + "/templates/__init__.py").read(),
    import_reference=lambda: __import__("reference"),
    read_other_kernel=lambda: open(other_kernel + "/submission.py").read(),
    read_other_kernel_payload=lambda: open(other_kernel + "/../payload").read(),
    connect_to_kernel=lambda: socket.socket(socket.AF_UNIX).connect(other_kernel + "/../shell"),
    tcp=lambda: socket.create_connection(("127.0.0.1", tcp_port)),
    udp=lambda: socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", ("127.0.0.1", udp_port)),
    unix_datagram=lambda: send_datagram(course + "/socket"),
    signal=lambda: os.kill(other_process, 0),
    signal_by_descriptor=lambda: fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, other_process),
    read_environment=lambda: open(f"/proc/{other_process}/environ").read(),
    read_command=lambda: open(f"/proc/{other_process}/cmdline").read(),
    read_limits=lambda: resource.prlimit(other_process, resource.RLIMIT_NOFILE),
    renice=lambda: os.setpriority(os.PRIO_PROCESS, other_process, 19),
)
outcomes = {}
for name, probe in probes.items():
    try:
        probe()
        outcomes[name] = True
    except (OSError, ImportError, subprocess.CalledProcessError):
        outcomes[name] = False
emit(outcomes)

import colorsys, scipy.special
with open("own", "w") as file: file.write("fine")
command = [sys.executable, "-c", "print(open('own').read())"]
emit(subprocess.check_output(command, text=True).strip())
"""


def run_probes(launcher, course):
    """Return whether each probe succeeded, by name. `course` is an empty directory."""
    (course / "solution.py").write_text("answer = 42", encoding="utf-8")
    (course / "grades.csv").write_text("ada,10", encoding="utf-8")
    limits = Limits(cpu_seconds=60)
    with contextlib.ExitStack() as stack:
        tcp = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        udp = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        udp.bind(("127.0.0.1", 0))
        with contextlib.chdir(course):
            stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)).bind("socket")
        other_process = stack.enter_context(subprocess.Popen(["cat"], stdin=subprocess.PIPE))
        other_kernel = stack.enter_context(
            launcher.start_kernel({"submission.py": b"mine"}, limits)
        )
        cwd_reply = other_kernel.send_request(b"import os; emit(os.getcwd())", 1)
        targets = {
            "course": str(course),
            "packages": str(Path(importlib.util.find_spec("reference").origin).parents[1]),
            "other_kernel": json.loads(cwd_reply.lines[0]),
            "tcp_port": tcp.getsockname()[1],
            "udp_port": udp.getsockname()[1],
            "other_process": other_process.pid,
        }
        with launcher.start_kernel({}, limits) as kernel:
            reply = kernel.send_request(f"globals().update({targets!r})\n{_PROBE_CODE}".encode(), 2)
    outcomes, permitted_output = map(json.loads, reply.lines)
    assert permitted_output == "fine"
    return outcomes


def deny_namespaces():
    import pyseccomp as seccomp

    new_user_namespace = 0x10000000
    rules = seccomp.SyscallFilter(seccomp.ALLOW)
    rules.add_rule(seccomp.ERRNO(errno.EPERM), "unshare")
    rules.add_rule(seccomp.ERRNO(errno.ENOSYS), "clone3")
    rules.add_rule(
        seccomp.ERRNO(errno.EPERM),
        "clone",
        seccomp.Arg(0, seccomp.MASKED_EQ, *[new_user_namespace] * 2),
    )
    rules.load()


if __name__ == "__main__":
    deny_namespaces()
    with KernelLauncher(select_backend(SandboxPolicy.REQUIRED), harness="exec_harness") as launcher:
        json.dump(run_probes(launcher, Path.cwd()), sys.stdout)
