"""ipykernel's kernel, shell and streams, adapted to grading.

The kernel is built before its sockets exist, installs nothing, needs no terminal, and keeps its
messages within the size that the host accepts.
"""

import fnmatch
import io
import logging
import os
import subprocess
import sys
from collections.abc import Callable
from typing import Any

import tornado.platform.asyncio  # noqa: F401  (otherwise each fork imports it)
import zmq
from ipykernel._version import version_info
from ipykernel.iostream import IOPubThread, OutStream
from ipykernel.ipkernel import IPythonKernel
from ipykernel.shellchannel import ShellChannelThread
from ipykernel.zmqshell import ZMQInteractiveShell
from IPython.extensions.storemagic import StoreMagics
from jupyter_client.session import Session
from traitlets.config import Config
from zmq.eventloop.zmqstream import ZMQStream

from grader.sandbox.config import MAX_MESSAGE_BYTES, SERVE_CELL, KernelConfig

_TRUNCATION_NOTICE = "\n[Further text was left out.]\n"
_TOO_LARGE_NOTICE = "[Too large to show.]"
# The values that replace the content fields of an oversized message.
_PLACEHOLDER_FIELDS = {
    "data": {"text/plain": _TOO_LARGE_NOTICE},
    "evalue": _TOO_LARGE_NOTICE,
    "traceback": [],
    "code": "",
    "payload": [],
}


class GradingKernel(IPythonKernel):
    """An IPython kernel that also serves harness requests."""

    shell: Any
    session: Any

    def attach_sockets(
        self,
        config: KernelConfig,
        shell_socket: zmq.Socket[bytes],
        iopub_socket: zmq.Socket[bytes],
        handle_request: Callable[[], None],
    ) -> None:
        """Use the connected `shell_socket` and `iopub_socket`, with the session key in `config`.

        `handle_request` is called for each cell whose source is SERVE_CELL.
        """
        self._handle_request = handle_request
        self.session.key, self.session.pid = config.session_key.encode(), os.getpid()
        if config.max_output_characters is None:
            self.shell_stream, self.iopub_socket = ZMQStream(shell_socket), iopub_socket
        else:
            _enable_output(self, shell_socket, iopub_socket, config.max_output_characters)

    async def do_execute(self, code: str, *arguments: Any, **options: Any) -> dict[str, Any]:
        """Serve a request if `code` is SERVE_CELL. Otherwise, run `code` in the shell."""
        if code != SERVE_CELL:
            reply: dict[str, Any] = await super().do_execute(code, *arguments, **options)
            return reply
        # Bypass the shell, which the previous request may have patched.
        try:
            with self.shell.builtin_trap:
                self._handle_request()
        except BaseException as error:
            return {"status": "error", "ename": type(error).__name__, "evalue": "", "traceback": []}
        finally:
            # ipykernel flushes these streams, and student code may have closed them.
            sys.stdout = sys.stderr = io.StringIO()
        return {"status": "ok", "execution_count": 0, "user_expressions": {}, "payload": []}


def build_kernel() -> GradingKernel:
    """Return the process's kernel, without sockets, history, debugger or logging."""
    # debugpy is slow to import, and optional for ipykernel.
    sys.modules["debugpy"] = None  # type: ignore[assignment]
    logger = logging.getLogger("grader.sandbox")
    logger.disabled = True
    return GradingKernel.instance(
        config=Config(HistoryManager={"enabled": False}, Kernel={"_execute_sleep": 0.0}),
        session=BoundedSession(username="student"),
        shell_class=GradingShell,
        log=logger,
    )


class GradingShell(ZMQInteractiveShell):
    """An IPython shell whose commands need no terminal and whose installer magics do nothing."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.db: Any = _MemoryDatabase()
        self.register_magics(StoreMagics)  # Jupyter's kernel application loads it by default

    def init_magics(self) -> None:
        """Register the standard magics, and replace the installers."""
        super().init_magics()
        for installer in ("pip", "uv", "conda", "mamba", "micromamba"):
            self.register_magic_function(_skip_installation, magic_name=installer)

    def enable_gui(self, gui: object = None) -> None:
        """Ignore `gui`, because there is no display."""

    def enable_matplotlib(self, gui: object = None) -> Any:
        """Enable inline plots, whichever `gui` is passed to `%matplotlib`."""
        return super().enable_matplotlib("inline")

    def system(self, cmd: str) -> None:
        """Run `!cmd` with a pipe. IPython uses a pseudo-terminal, which the sandbox denies."""
        with subprocess.Popen(
            self.var_expand(cmd, depth=1),
            shell=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        ) as process:
            while process.stdout and (text := process.stdout.read(4096)):
                sys.stdout.write(text)
        self.user_ns["_exit_code"] = process.returncode


class _MemoryDatabase(dict[str, Any]):
    """Replaces the files of `%cd`, `%bookmark` and `%store`, which the sandbox cannot write."""

    def keys(self, pattern: str = "*") -> list[str]:  # type: ignore[override]
        return fnmatch.filter(self, pattern)


def _skip_installation(line: str) -> None:
    print("Nothing is installed while a notebook is graded.")


class BoundedSession(Session):
    """A Jupyter session whose messages fit within MAX_MESSAGE_BYTES."""

    def serialize(
        self, msg: dict[str, Any], ident: list[bytes] | bytes | None = None
    ) -> list[bytes]:
        """Serialize `msg` for `ident`, with placeholder content if it would be too large."""
        frames = super().serialize(msg, ident)
        if max(map(len, frames)) <= MAX_MESSAGE_BYTES:
            return frames
        content = {
            name: _PLACEHOLDER_FIELDS.get(name, value) for name, value in msg["content"].items()
        }
        return super().serialize(msg | {"content": content}, ident)


class _BoundedStream(OutStream):
    """A stdout or stderr that publishes at most `max_characters` per cell."""

    def __init__(
        self, session: Session, thread: IOPubThread, name: str, max_characters: int
    ) -> None:
        super().__init__(session, thread, name, watchfd=False)
        self._max_characters = min(max_characters, MAX_MESSAGE_BYTES // 8)
        self._remaining_characters = self._max_characters

    def set_parent(self, parent: Any) -> None:
        """Reset the limit. ipykernel calls this at the start of each cell."""
        super().set_parent(parent)
        self._remaining_characters = self._max_characters

    def write(self, string: str) -> int:
        remaining = self._remaining_characters
        if remaining >= 0:
            is_truncated = len(string) > remaining
            super().write(string[:remaining] + _TRUNCATION_NOTICE if is_truncated else string)
            self._remaining_characters -= len(string)
        return len(string)


def _enable_output(
    kernel: Any,
    shell_socket: zmq.Socket[bytes],
    iopub_socket: zmq.Socket[bytes],
    max_characters: int,
) -> None:
    """Give `kernel` the threads, streams and inline plots that it has under Jupyter."""
    publisher = kernel.iopub_thread = IOPubThread(iopub_socket)
    publisher.start()
    kernel.iopub_socket = publisher.background_socket
    kernel.shell.displayhook.pub_socket = kernel.shell.display_pub.pub_socket = kernel.iopub_socket
    arguments: list[Any] = [shell_socket.context]
    if version_info < (7, 4):  # older versions of the thread also take the socket
        arguments.append(shell_socket)
    receiver = kernel.shell_channel_thread = ShellChannelThread(*arguments, daemon=True)
    kernel.shell_stream = receiver.shell_stream = ZMQStream(shell_socket, receiver.io_loop)
    receiver.start()
    kernel.shell.enable_matplotlib()
    sys.stdout = _BoundedStream(kernel.session, publisher, "stdout", max_characters)
    sys.stderr = _BoundedStream(kernel.session, publisher, "stderr", max_characters)
