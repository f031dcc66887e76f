"""The host's handle on one kernel: its start, its sockets, and the supervision of its cells."""

import asyncio
import secrets
import shutil
import time
from collections.abc import Callable, Collection, Coroutine, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from io import FileIO
from pathlib import Path
from typing import Any, TypeVar

import zmq
import zmq.asyncio
from jupyter_client.asynchronous.client import AsyncKernelClient
from jupyter_client.channels import AsyncZMQSocketChannel
from jupyter_client.session import Session

from grader.assignment.schema import Limits
from grader.errors import UngradableSubmissionError
from grader.sandbox.backends import Capability
from grader.sandbox.config import (
    KILL_SIGNALS,
    LINES_FILE,
    MAX_MESSAGE_BYTES,
    MB,
    PAYLOAD_FILE,
    SCRATCH_DIRECTORY,
    KernelConfig,
    select_preloadable_modules,
)
from grader.sandbox.directories import create_directory, remove_directory
from grader.sandbox.monitor import ResourceMonitor, TerminationReason
from grader.sandbox.platforms import HAS_UNIX_SOCKETS, ProcessTree
from grader.sandbox.server_process import ServerProcess

T = TypeVar("T")
LimitCheck = Callable[[], TerminationReason | None]

_SAMPLE_INTERVAL_SECONDS = 0.025
_STARTUP_TIMEOUT_SECONDS = 120
_GRACE_SECONDS = 0.5  # measured like the limits, so load on the machine does not shorten it
_MAX_SOCKET_PATH_BYTES = 100
_MAX_QUEUED_MESSAGES = 8
_SERVER_KILLED = "The grader's kernel server was killed while this submission ran. Grade it again."


class EventLoop:
    """The asyncio loop and the ZeroMQ context that the kernels of one launcher share."""

    def __init__(self) -> None:
        self.context = zmq.asyncio.Context()
        self._loop = asyncio.SelectorEventLoop()  # ZeroMQ cannot use the default loop of Windows

    def run_coroutine(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Return the result of `coroutine`, even if the calling thread already runs a loop."""
        task = self._loop.create_task(coroutine)
        if not _has_running_loop():
            return self._run_task(task)
        with ThreadPoolExecutor(1) as executor:
            try:
                return executor.submit(self._run_task, task).result()
            finally:
                self._loop.call_soon_threadsafe(task.cancel)  # after Ctrl-C

    def close(self) -> None:
        """Close all sockets and the loop."""
        self.context.destroy(linger=0)
        self._loop.close()

    def _run_task(self, task: asyncio.Task[T]) -> T:
        try:
            return self._loop.run_until_complete(task)
        finally:
            # nbclient leaves tasks pending when a cell is terminated.
            while pending := asyncio.all_tasks(self._loop):
                for pending_task in pending:
                    pending_task.cancel()
                self._loop.run_until_complete(asyncio.gather(*pending, return_exceptions=True))


def _has_running_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


class _YieldingChannel(AsyncZMQSocketChannel):
    async def get_msg(self, timeout: float | None = None) -> dict[str, Any]:  # type: ignore[override]
        await asyncio.sleep(0)  # a continuous stream of messages must not starve the monitor
        return await (self._recv() if timeout is None else super().get_msg(timeout))


class _ListeningClient(AsyncKernelClient):
    """A Jupyter client that binds its sockets, which avoids port races and reconnection delays.

    It has only the shell and IOPub channels. `KernelProcess` replaces the heartbeat.
    """

    allow_stdin = False

    def __init__(self, context: zmq.asyncio.Context) -> None:
        session = Session(key=secrets.token_hex(16).encode(), username="grader")
        super().__init__(context=context, session=session)
        self._shell_channel = _YieldingChannel(context.socket(zmq.DEALER), self.session)
        self._iopub_channel = _YieldingChannel(context.socket(zmq.SUB), self.session)

    def bind_sockets(self, directory: Path) -> tuple[str, str]:
        """Bind the sockets, in `directory` if possible. Return the shell and IOPub addresses."""
        self.shell_channel.socket.sndtimeo = 1000  # sending blocks once the kernel has disconnected
        self.iopub_channel.socket.subscribe(b"")
        return (
            _bind_socket(self.shell_channel.socket, directory / "shell"),
            _bind_socket(self.iopub_channel.socket, directory / "iopub"),
        )

    def close(self) -> None:
        self.shell_channel.close()
        self.iopub_channel.close()


def _bind_socket(socket: zmq.asyncio.Socket, path: Path) -> str:
    socket.maxmsgsize = MAX_MESSAGE_BYTES
    socket.rcvhwm = _MAX_QUEUED_MESSAGES
    use_ipc = (
        HAS_UNIX_SOCKETS and len(bytes(path)) <= _MAX_SOCKET_PATH_BYTES and str(path).isascii()
    )
    socket.bind(f"ipc://{path}" if use_ipc else "tcp://127.0.0.1:*")
    return socket.getsockopt_string(zmq.LAST_ENDPOINT)


class KernelProcess:
    """One kernel, started by `server`. `KernelLauncher` documents the other parameters.

    Raises OSError if the kernel does not start. No student code has run at that point.
    """

    def __init__(
        self,
        server: ServerProcess,
        event_loop: EventLoop,
        files: Mapping[str, bytes],
        limits: Limits,
        imports: Collection[str],
        publish_output: bool,
        deadline: float,
    ) -> None:
        self._server, self._event_loop, self._deadline = server, event_loop, deadline
        self._was_terminated = False
        with ExitStack() as resources:
            directory = server.create_kernel_directory()
            resources.callback(remove_directory, directory)
            create_directory(directory / SCRATCH_DIRECTORY, files)
            self.payload_file = resources.enter_context((directory / PAYLOAD_FILE).open("wb"))
            self.lines_file = resources.enter_context(FileIO(directory / LINES_FILE, "w+"))
            try:
                self.client = resources.enter_context(closing(_ListeningClient(event_loop.context)))
                addresses = self.client.bind_sockets(directory)
            except zmq.ZMQError as error:
                raise OSError(str(error)) from error
            config = KernelConfig(
                str(directory),
                *addresses,
                session_key=self.client.session.key.decode(),
                preloaded_modules=select_preloadable_modules(imports),
                max_memory_bytes=limits.memory_mb * MB,
                max_file_bytes=limits.file_mb * MB,
                max_output_characters=limits.output_kb * 1024 if publish_output else None,
            )
            self._tree = ProcessTree(server.start_kernel(config))
            resources.callback(server.end_kernel, self._tree.pid)
            resources.callback(self._tree.kill)
            event_loop.run_coroutine(self._wait_until_ready())
            self.monitor = ResourceMonitor(self._tree, directory / SCRATCH_DIRECTORY, limits)
            self._resources = resources.pop_all()

    def close(self) -> None:
        """Kill the kernel and its descendants, and remove its directory."""
        self._resources.close()

    def execute_cell(
        self, cell: Coroutine[Any, Any, object], check_limits: LimitCheck
    ) -> TerminationReason | None:
        """Run `cell`, a coroutine of nbclient, until it ends or `check_limits` returns a reason.

        Returns why the kernel was terminated, or None if it is still usable. Raises
        UngradableSubmissionError if the cause lies outside the student's code.
        """
        self._tree.resume()
        reason = self._event_loop.run_coroutine(self._supervise_cell(cell, check_limits))
        # Evaluated before our own SIGKILL, whose exit code equals that of an external one.
        has_exited = reason == "crash" and not self._was_terminated and not self._tree.is_alive()
        if reason:
            self._was_terminated = True
            self._tree.kill()
        else:
            self._tree.suspend()  # usage is not monitored between cells
        if reason == "crash":
            self._check_infrastructure()
        if has_exited:
            self._check_external_kill()
        return reason

    def _check_external_kill(self) -> None:
        try:
            exit_code = self._server.wait_for_kernel(self._tree.pid)
        except OSError as error:
            raise UngradableSubmissionError(_SERVER_KILLED) from error
        if signal_name := KILL_SIGNALS.get(-exit_code):
            raise UngradableSubmissionError(
                f"The kernel was killed by a {signal_name} that the grader did not send, for "
                "example from an operator or the out-of-memory killer. Grade this submission again."
            )

    def _check_infrastructure(self) -> None:
        # Without process isolation, the student's code may have killed the server.
        is_isolated = Capability.PROCESS_ISOLATION in self._server.backend.capabilities
        if is_isolated and not self._server.is_alive():
            raise UngradableSubmissionError(_SERVER_KILLED)
        temporary_directory = self._server.root.parent
        if shutil.disk_usage(temporary_directory).free < MB:
            raise UngradableSubmissionError(
                f"The disk that holds {temporary_directory} is full. Free space and grade again."
            )

    async def _wait_until_ready(self) -> None:
        deadline = time.monotonic() + _STARTUP_TIMEOUT_SECONDS
        # The kernel's first IOPub message is the status "starting".
        for channel, event in (
            (self.client.iopub_channel, zmq.POLLIN),
            (self.client.shell_channel, zmq.POLLOUT),
        ):
            while not await channel.socket.poll(100, event):
                if not self._tree.is_alive():
                    raise OSError(f"Kernel pid={self._tree.pid} exited during start-up.")
                if time.monotonic() > deadline:
                    raise OSError(
                        f"Kernel pid={self._tree.pid} was not ready within "
                        f"startup_timeout={_STARTUP_TIMEOUT_SECONDS} s."
                    )

    async def _supervise_cell(
        self, cell: Coroutine[Any, Any, object], check_limits: LimitCheck
    ) -> TerminationReason | None:
        execution = asyncio.ensure_future(_try_cell(cell))
        while True:
            await asyncio.wait([execution], timeout=_SAMPLE_INTERVAL_SECONDS)
            if execution.done() and not execution.result():
                return "crash"
            if time.monotonic() > self._deadline:
                # Not a TerminationReason: elapsed time depends on load, so it must not cost points.
                self._tree.kill()
                raise UngradableSubmissionError(
                    "Grading was stopped because the autograder's timeout was about to expire."
                )
            self.monitor.sample_usage()
            reason = check_limits()
            if execution.done():
                return reason
            if reason:
                await self._interrupt_cell(execution, reason)
                return reason
            if not self._tree.is_alive():
                return "crash"

    async def _interrupt_cell(
        self, execution: asyncio.Future[bool], reason: TerminationReason
    ) -> None:
        """Interrupt the kernel, and give it a grace period to report where it was."""
        self._tree.interrupt()
        self.monitor.restart_timers()
        # Memory, processes or output would keep growing, so those get a single sample interval.
        is_time_limit = reason in ("cpu", "wall", "budget")
        while True:
            await asyncio.wait([execution], timeout=_SAMPLE_INTERVAL_SECONDS)
            if execution.done() or not is_time_limit or not self._tree.is_alive():
                return
            self.monitor.sample_usage()
            if self.monitor.find_exceeded_limit(_GRACE_SECONDS, _GRACE_SECONDS):
                return


async def _try_cell(cell: Coroutine[Any, Any, object]) -> bool:
    """Await `cell` and return whether it completed without an exception in the host."""
    try:
        await cell
    except Exception:  # the kernel can send malformed messages, which nbclient does not validate
        return False
    return True
