"""Runs tasks in local worker processes.

Each process has its own kernel launcher, so a crash affects only its current task.
"""

import multiprocessing
import os
import pickle
import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection, wait
from typing import TYPE_CHECKING, Any, Self

from grader.errors import InputError
from grader.sandbox.backends import (
    SandboxBackend,
    SandboxPolicy,
    SandboxUnavailableError,
    select_backend,
)

if TYPE_CHECKING:
    from grader.assignment.schema import Assignment
    from grader.course.cache import CacheEntries
    from grader.course.tasks import Task
    from grader.sandbox.launcher import KernelLauncher
    from grader.suite import Suite

_MAX_ATTEMPTS = 3
_EXIT_TIMEOUT_SECONDS = 5


def count_usable_cores() -> int:
    """Return the number of CPU cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def require_backend(contain: bool) -> SandboxBackend:
    """Return the back end for a class run. Raises InputError if `contain` cannot be honored."""
    try:
        return select_backend(SandboxPolicy.REQUIRED if contain else SandboxPolicy.DISABLED)
    except SandboxUnavailableError as error:
        raise InputError(
            "Nothing was graded, since students' code could reach your files and the network. "
            f"{error} To grade on this machine anyway, add --no-containment; "
            "the results will say so."
        ) from error


class _Worker:
    """The parent's handle to one worker process."""

    def __init__(self, backend: SandboxBackend) -> None:
        # Spawn, because a fork would inherit the directory lock and other workers' pipes.
        context = multiprocessing.get_context("spawn")
        self.connection, child_connection = context.Pipe()
        self.process = context.Process(target=_serve_requests, args=(child_connection, backend))
        self.process.start()
        child_connection.close()
        self.has_suite = False
        self.is_idle = True

    def send_request(self, message: object) -> None:
        self.is_idle = False
        with suppress(OSError):  # the process has exited; `receive_response` reports that
            self.connection.send(message)

    def receive_response(self) -> Any:
        """Return the next response, or None if the process has exited."""
        try:
            response = self.connection.recv()
        except (EOFError, OSError):
            return None
        self.is_idle = True
        return response

    def stop(self) -> None:
        self.connection.close()
        if not self.is_idle:
            self.process.kill()

    def wait_for_exit(self) -> None:
        self.process.join(_EXIT_TIMEOUT_SECONDS)
        self.process.kill()
        self.process.join()
        self.process.close()


class LocalExecutor:
    """Runs tasks in up to `jobs` processes, whose kernels are isolated by `backend`.

    One process starts immediately, so that its kernel starts while the submissions are read.
    """

    def __init__(self, jobs: int, backend: SandboxBackend) -> None:
        self._jobs = jobs
        self._backend = backend
        self._workers = [_Worker(backend)]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for worker in self._workers:
            worker.stop()
        for worker in self._workers:
            worker.wait_for_exit()

    def reserve(self, task_count: int) -> None:
        """Start one process for each of `task_count` tasks, up to `jobs`."""
        while len(self._workers) < min(task_count, self._jobs):
            self._workers.append(_Worker(self._backend))

    def run(
        self, tasks: Iterable["Task"], assignment: "Assignment", seed: int
    ) -> Iterator["CacheEntries"]:
        """Yield the cache entries of `tasks` in completion order.

        The suite is built from `assignment` and `seed`. A task whose process exits is attempted up
        to `_MAX_ATTEMPTS` times.
        """
        from grader.course.tasks import WORKER_DIED_CAUSE

        suite = self._build_pickled_suite(assignment, seed)
        remaining_tasks = iter(tasks)
        running: dict[Any, tuple[_Worker, Task, int]] = {}

        def assign_task(worker: _Worker, task: "Task | None", attempt: int = 1) -> None:
            if task is not None:
                worker.send_request((None if worker.has_suite else suite, task))
                worker.has_suite = True
                running[worker.connection] = worker, task, attempt

        for worker in self._workers:
            assign_task(worker, next(remaining_tasks, None))
        while running:
            for connection in wait(list(running)):
                worker, task, attempt = running.pop(connection)
                entries = worker.receive_response()
                if entries is None:
                    worker = self._replace_worker(worker)
                    if attempt < _MAX_ATTEMPTS:
                        assign_task(worker, task, attempt + 1)
                        continue
                    entries = task.build_failure(WORKER_DIED_CAUSE)
                assign_task(worker, next(remaining_tasks, None))
                yield entries

    def _build_pickled_suite(self, assignment: "Assignment", seed: int) -> bytes:
        """Build the suite in a worker, so that the parent need not import the solvers."""
        for _ in range(_MAX_ATTEMPTS):
            worker = self._workers[0]
            worker.send_request((None, (assignment, seed)))
            response = worker.receive_response()
            if isinstance(response, InputError):
                raise response
            if isinstance(response, bytes):
                return response
            self._replace_worker(worker)
        raise InputError(
            "dpgrade's worker processes exit at startup. "
            "Check the errors above and the free memory."
        )

    def _replace_worker(self, dead_worker: _Worker) -> _Worker:
        worker = self._workers[self._workers.index(dead_worker)] = _Worker(self._backend)
        dead_worker.stop()
        dead_worker.wait_for_exit()
        return worker


def _serve_requests(connection: Connection, backend: SandboxBackend) -> None:
    # The parent handles Ctrl-C. Unlike SIG_IGN, a handler is not inherited by kernels.
    signal.signal(signal.SIGINT, lambda *_: None)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

    from grader.sandbox.launcher import KernelLauncher

    with KernelLauncher(backend) as launcher, suppress(EOFError, ConnectionError):
        # Import in a thread, so that an unused worker can exit immediately.
        import_thread = threading.Thread(target=_preload_modules, daemon=True)
        import_thread.start()
        suite = None
        while message := connection.recv_bytes():
            import_thread.join()
            pickled_suite, request = pickle.loads(message)
            suite = pickle.loads(pickled_suite) if pickled_suite else suite
            connection.send(_handle_request(request, suite, launcher))
    os._exit(0)  # skip interpreter finalization, which is slow with SciPy loaded


def _preload_modules() -> None:
    for module in ("grader.grading.pipeline", "grader.course.tasks"):
        import_module(module)


def _handle_request(
    request: Any, suite: "Suite | None", launcher: "KernelLauncher"
) -> "CacheEntries | bytes | InputError":
    """Run the task `request`. If `suite` is None, build one from `request`: (assignment, seed)."""
    from grader.algorithms.suite_building import build_suite
    from grader.course.tasks import run_task

    if suite is not None:
        return run_task(request, suite, launcher)
    try:
        return pickle.dumps(build_suite(*request))
    except InputError as error:
        return error


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
