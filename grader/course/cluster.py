"""Runs tasks on a Dask cluster. Files and results are sent as bytes: no shared disk is needed."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from itertools import islice
from queue import SimpleQueue
from typing import Any, Self

from distributed import Client, KilledWorker, Worker, WorkerPlugin, as_completed, get_worker

from grader.algorithms.suite_building import build_suite
from grader.assignment.schema import Assignment
from grader.course.cache import CacheEntries, get_versions
from grader.course.tasks import WORKER_DIED_CAUSE, Task, run_task
from grader.course.workers import require_backend
from grader.errors import InputError
from grader.sandbox.launcher import KernelLauncher
from grader.suite import Suite

_CONNECT_TIMEOUT_SECONDS = 10
_WORKER_TIMEOUT_SECONDS = 120
_TASKS_PER_THREAD = 3  # submitted at a time; the files of the other tasks are not loaded yet
_VERSION_ADVICE = "Install the same versions on every machine of the cluster, and restart it."


class _GradingPlugin(WorkerPlugin):
    """A Dask worker's state between tasks. Workers that join or restart later also receive it."""

    def __init__(self, suite: Suite, contain: bool) -> None:
        self.suite = suite
        self.contain = contain
        self.versions = get_versions()

    def setup(self, worker: Worker) -> None:
        self.problem = _find_worker_problem(self.versions, self.contain, worker)
        self.launchers: SimpleQueue[KernelLauncher] = SimpleQueue()
        self.cleanup = ExitStack()
        for _ in range(0 if self.problem else worker.state.nthreads):
            launcher = KernelLauncher(require_backend(self.contain))
            self.launchers.put(self.cleanup.enter_context(launcher))

    def teardown(self, worker: Worker) -> None:
        self.cleanup.close()

    def run(self, task: Task) -> CacheEntries:
        if self.problem:
            raise InputError(self.problem)
        launcher = self.launchers.get()
        try:
            return run_task(task, self.suite, launcher)
        finally:
            self.launchers.put(launcher)


class ClusterExecutor:
    """Runs tasks on the workers of a Dask scheduler."""

    def __init__(self, address: str, contain: bool, name: str) -> None:
        """Connect to the scheduler at `address`. With `contain`, every worker needs a sandbox.

        `name` identifies the worker plugin, which replaces any left by a killed run of that name.
        """
        self._address = address
        self._contain = contain
        self._name = f"dpgrade-{name}"
        try:
            self._client = Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(
                f"Can't reach a Dask scheduler at {address} ({error}). "
                "Give the address that `dask scheduler` printed."
            ) from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._client.close()

    def reserve(self, task_count: int) -> None:
        """Ignore `task_count`: the cluster is sized externally."""

    def run(
        self, tasks: Iterable[Task], assignment: Assignment, seed: int
    ) -> Iterator[CacheEntries]:
        """Yield the cache entries of `tasks` in completion order.

        The suite is built from `assignment` and `seed`. Raises InputError if the cluster fails, or
        a machine has other versions or lacks a required sandbox.
        """
        self._check_machines()
        self._client.register_plugin(
            _GradingPlugin(build_suite(assignment, seed), self._contain), name=self._name
        )
        try:
            yield from self._stream_results(iter(tasks))
        finally:
            with suppress(OSError):
                self._client.unregister_worker_plugin(self._name)

    def _check_machines(self) -> None:
        try:
            self._client.wait_for_workers(1, timeout=_WORKER_TIMEOUT_SECONDS)
        except TimeoutError:
            raise InputError(
                f"The cluster has no workers. Start some with `dask worker {self._address}`."
            ) from None
        expected_versions = get_versions()
        try:
            problems = [
                self._client.run_on_scheduler(
                    _find_machine_problem, "The scheduler", expected_versions, False
                ),
                *self._client.run(_find_worker_problem, expected_versions, self._contain).values(),
            ]
        except Exception as error:  # unpickling the function remotely can raise any exception
            raise InputError(
                f"A machine of the cluster can't run this dpgrade ({error}). {_VERSION_ADVICE}"
            ) from error
        if problem := next(filter(None, problems), None):
            raise InputError(problem)

    def _stream_results(self, pending_tasks: Iterator[Task]) -> Iterator[CacheEntries]:
        running: dict[Any, Task] = {}
        finished = as_completed(loop=self._client.loop)

        def submit_tasks() -> None:
            free_slots = _TASKS_PER_THREAD * max(1, sum(self._client.nthreads().values())) - len(
                running
            )
            for task in islice(pending_tasks, max(0, free_slots)):
                future = self._client.submit(_run_on_worker, self._name, task, pure=False)
                running[future] = task
                finished.add(future)

        submit_tasks()
        for future in finished:
            task = running.pop(future)
            try:
                entries = future.result()
            except KilledWorker:
                entries = task.build_failure(WORKER_DIED_CAUSE)
            except InputError:
                raise
            except Exception as error:
                raise InputError(
                    f"The cluster failed ({error}). Finished results are saved: "
                    "run the same command again."
                ) from error
            yield entries
            submit_tasks()


def _run_on_worker(name: str, task: Task) -> CacheEntries:
    plugin = get_worker().plugins[name]
    assert isinstance(plugin, _GradingPlugin)
    return plugin.run(task)


def _find_worker_problem(
    expected: dict[str, str], contain: bool, dask_worker: Worker
) -> str | None:
    return _find_machine_problem(f"The worker {dask_worker.address}", expected, contain)


def _find_machine_problem(machine: str, expected: dict[str, str], contain: bool) -> str | None:
    """Return why this `machine` must not grade, or None.

    It needs the `expected` versions and, if `contain` is set, a sandbox.
    """
    actual = get_versions()
    differences = [
        f"{name} {actual[name]}, not {version}"
        for name, version in expected.items()
        if actual[name] != version
    ]
    if differences:
        return f"{machine} has {'; '.join(differences)}. {_VERSION_ADVICE}"
    try:
        require_backend(contain)
    except InputError as error:
        return f"{machine}: {error}"
    return None
