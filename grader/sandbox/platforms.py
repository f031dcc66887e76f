"""Process control and measurement, which differ between Linux, macOS and Windows.

The only other modules that test the platform are `backends` and `harness.sandbox_shims`.
"""

import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from io import FileIO
from pathlib import Path

import psutil

HAS_UNIX_SOCKETS = os.name == "posix"

_HAS_PROC_CHILDREN = Path("/proc/thread-self/children").exists()
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 1, 36, 38
_MAX_OPEN_FILES = 1024


class ProcessTree:
    """The kernel process `pid` and all its descendants.

    On Unix the kernel leads a session and a process group, which sandboxed code cannot leave.
    """

    def __init__(self, pid: int) -> None:
        self.pid = pid

    def is_alive(self) -> bool:
        """Return whether the kernel process itself has not exited."""
        try:
            status = psutil.Process(self.pid).status()
        except psutil.Error:
            return False
        return status not in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD)

    if sys.platform == "win32":

        def list_processes(self) -> list[psutil.Process]:
            """Return the kernel and its descendants."""
            try:
                kernel = psutil.Process(self.pid)
                return [kernel, *kernel.children(recursive=True)]
            except psutil.Error:
                return []

        def interrupt(self) -> None:
            """Raise KeyboardInterrupt in the running cell."""
            with suppress(OSError):
                os.kill(self.pid, signal.CTRL_BREAK_EVENT)

        def suspend(self) -> None:
            """Stop all processes until `resume` is called."""
            self._call_on_each("suspend")

        def resume(self) -> None:
            """Undo `suspend`."""
            self._call_on_each("resume")

        def kill(self) -> None:
            """Kill all processes."""
            self._call_on_each("kill")

        def _call_on_each(self, method_name: str) -> None:
            for process in self.list_processes():
                with suppress(psutil.Error):
                    getattr(process, method_name)()

    else:

        def list_processes(self) -> list[psutil.Process]:
            """Return the kernel and its descendants."""
            pids = self._find_descendants() if _HAS_PROC_CHILDREN else self._find_session_members()
            processes = []
            for pid in pids:
                with suppress(psutil.Error):
                    processes.append(psutil.Process(pid))
            return processes

        def interrupt(self) -> None:
            """Raise KeyboardInterrupt in the running cell."""
            self._send_group_signal(signal.SIGINT)

        def suspend(self) -> None:
            """Stop all processes until `resume` is called."""
            self._send_group_signal(signal.SIGSTOP)

        def resume(self) -> None:
            """Undo `suspend`."""
            self._send_group_signal(signal.SIGCONT)

        def kill(self) -> None:
            """Kill all processes."""
            with suppress(OSError):
                os.kill(self.pid, signal.SIGKILL)  # it may not have created its group yet
            self._send_group_signal(signal.SIGKILL)

        def _find_descendants(self) -> set[int]:
            """Walk /proc. Orphans are included, because the kernel is their subreaper."""
            pids, pending = set(), [self.pid]
            while pending:
                pids.add(pid := pending.pop())
                for thread_directory in _list_thread_directories(pid):
                    pending += map(int, _read_proc_file(f"{thread_directory}/children").split())
            return pids

        def _find_session_members(self) -> Iterator[int]:
            """Query every process of the machine, which is slower than `_find_descendants`."""
            for pid in psutil.pids():
                with suppress(OSError):
                    if pid and os.getsid(pid) == self.pid:
                        yield pid

        def _send_group_signal(self, signal_number: int) -> None:
            with suppress(OSError):
                os.killpg(self.pid, signal_number)


# Measurements, made by the host.


def is_runnable(process: psutil.Process, added_cpu_seconds: float) -> bool:
    """Return whether a thread of `process` is running or queued for a CPU.

    Outside Linux this is inferred from `added_cpu_seconds`, its CPU time since the last sample.
    """
    if sys.platform != "linux":
        return added_cpu_seconds > 0
    states = (
        _read_proc_file(f"{thread_directory}/stat").rpartition(b") ")[2][:1]
        for thread_directory in _list_thread_directories(process.pid)
    )
    return b"R" in states


def measure_unshared_bytes(process: psutil.Process) -> int:
    """Return the memory of `process`. Slower than RSS, but counts pages shared by forks once."""
    try:
        try:
            memory = process.memory_full_info()
        except psutil.AccessDenied:  # another user's process, inside a container
            return process.memory_info().rss
    except psutil.Error:
        return 0
    return int(getattr(memory, "pss", memory.uss))


def measure_unlinked_bytes(process: psutil.Process) -> int:
    """Return the size of the deleted files that `process` keeps open. Always 0 outside Linux."""
    with suppress(OSError), os.scandir(f"/proc/{process.pid}/fd") as descriptors:
        return sum(
            status.st_size for entry in descriptors if (status := entry.stat()).st_nlink == 0
        )
    return 0


def _list_thread_directories(pid: int) -> list[str]:
    """Return the /proc directories of the threads of `pid`; none if it has exited."""
    try:
        return [entry.path for entry in os.scandir(f"/proc/{pid}/task")]
    except OSError:
        return []


def _read_proc_file(path: str) -> bytes:
    """Return the contents of `path`; empty if its process has exited."""
    try:
        with FileIO(path) as file:
            return file.readall()
    except OSError:
        return b""


# Supervision, by the server.


@contextmanager
def exit_with_parent(parent_pid: int) -> Iterator[None]:
    """On Unix, raise SystemExit in the block within a second after `parent_pid` has exited."""
    if sys.platform == "win32" or os.getppid() != parent_pid:
        yield
        return
    signal.signal(signal.SIGALRM, lambda *_: os.getppid() == parent_pid or sys.exit())
    signal.setitimer(signal.ITIMER_REAL, 1, 1)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def enable_subreaper() -> None:
    """On Linux, make this process the parent of its orphaned descendants."""
    if sys.platform == "linux":
        call_libc("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def wait_for_exit_code(pid: int, process: subprocess.Popen[bytes] | None) -> int:
    """Wait for the child `pid` and return its exit code in the form of `Popen.returncode`.

    `process` is its handle, or None if it was forked.
    """
    if process and sys.platform != "linux":
        return process.wait()
    # WNOWAIT leaves a zombie, so `pid` is not reused before its process group has been killed.
    status = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    assert status is not None
    return status.si_status if status.si_code == os.CLD_EXITED else -status.si_status


def kill_orphans(excluded_pids: Container[int]) -> None:
    """On Linux, kill and reap every child of this process except `excluded_pids`.

    A subreaper inherits the descendants of a dead kernel, even those that left its process group.
    """
    if sys.platform != "linux":
        return
    with suppress(ChildProcessError):
        # Fast path: this raises in the usual case, in which there are no children.
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        while orphan_pids := [
            child.pid for child in psutil.Process().children() if child.pid not in excluded_pids
        ]:
            for pid in orphan_pids:
                ProcessTree(pid).kill()
            for pid in orphan_pids:
                os.waitpid(pid, 0)


# Settings that a kernel applies to its own process.


def detach_from_server() -> None:
    """Reset the signal handlers inherited from the server, and become the root of a ProcessTree."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # ipykernel handles it while a cell runs
    if sys.platform == "win32":
        signal.signal(signal.SIGBREAK, lambda *_: signal.raise_signal(signal.SIGINT))
        return
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    if os.getsid(0) != os.getpid():
        os.setsid()
    set_parent_death_signal()
    enable_subreaper()


def set_resource_limits(max_memory_bytes: int, max_file_bytes: int) -> None:
    """Set the limits that the operating system can enforce. `ResourceMonitor` enforces the rest.

    `max_memory_bytes` is added to the current address space. `max_file_bytes` applies per file.
    """
    if sys.platform == "win32":
        return
    import resource

    limits = {
        resource.RLIMIT_FSIZE: max_file_bytes,
        resource.RLIMIT_NOFILE: _MAX_OPEN_FILES,
        resource.RLIMIT_CORE: 1,  # unlike 0, this also disables dumps piped to a crash reporter
    }
    if sys.platform == "linux":
        limits[resource.RLIMIT_AS] = psutil.Process().memory_info().vms + max_memory_bytes
    for kind, requested in limits.items():
        _, hard_limit = resource.getrlimit(kind)
        limit = requested if hard_limit == resource.RLIM_INFINITY else min(requested, hard_limit)
        resource.setrlimit(kind, (limit, limit))


def set_parent_death_signal() -> None:
    """On Linux, have this process killed when its parent exits."""
    if sys.platform == "linux":
        call_libc("prctl", _PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)


def set_no_new_privileges() -> None:
    """Forbid gaining privileges through execve, which seccomp requires. Linux only."""
    call_libc("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)


def call_libc(function: str, *arguments: object) -> None:
    """Call the C library's `function` with `arguments`. Raises OSError unless it returns 0."""
    c_arguments = [
        ctypes.c_long(argument) if isinstance(argument, int) else argument for argument in arguments
    ]
    if getattr(_load_libc(), function)(*c_arguments) != 0:
        # Reset errno, because the landlock package treats a stale value as a failure.
        error_number = ctypes.set_errno(0)
        raise OSError(error_number, f"{function}: {os.strerror(error_number)}")


@cache
def _load_libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)
