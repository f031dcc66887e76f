"""Turns the current process into an isolated, resource-limited kernel."""

import asyncio
import gc
import importlib
import os
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterable
from contextlib import suppress
from io import FileIO
from os import _exit, getpid  # bound here, because student code can patch the `os` module
from pathlib import Path
from typing import Any, NoReturn

import zmq

from grader.sandbox import platforms
from grader.sandbox.backends import BACKENDS
from grader.sandbox.config import (
    KILL_SIGNALS,
    LINES_FILE,
    PAYLOAD_FILE,
    SCRATCH_DIRECTORY,
    KernelConfig,
    ServerConfig,
)
from grader.sandbox.ipython_kernel import build_kernel

Serve = Callable[[bytes, Callable[[bytes], None]], None]  # a harness's `serve(payload, send)`


class PreloadedKernel:
    """The initialization that depends only on `config`. It runs once, and forks share it."""

    def __init__(self, config: ServerConfig) -> None:
        self._kernel = build_kernel()
        self._serve = importlib.import_module(config.harness).serve
        backend = BACKENDS[config.backend_name](**config.backend_options)
        self._isolation = backend.build_isolation(Path(config.root))

    def preload_modules(self, modules: Iterable[str]) -> None:
        """Import `modules`, so that student code is not charged for the time."""
        for module in modules:
            _try_import(module)
        if "matplotlib" in sys.modules:
            _try_import("matplotlib.font_manager")  # it cannot save its font cache once sandboxed
        gc.freeze()  # otherwise the first collection in a fork copies every page

    def run_kernel(self, config: KernelConfig) -> NoReturn:
        """Run this process as the kernel that `config` describes, until it is killed."""
        try:
            self._start_kernel(config)
        except BaseException:
            traceback.print_exc(file=sys.__stderr__)
        finally:
            os._exit(1)  # a fork must never return to the server's code

    def _start_kernel(self, config: KernelConfig) -> None:
        scratch_directory = Path(config.directory, SCRATCH_DIRECTORY)
        platforms.detach_from_server()
        _patch_self_kill()
        _enter_directory(scratch_directory)
        platforms.set_resource_limits(config.max_memory_bytes, config.max_file_bytes)
        handler = _RequestHandler(Path(config.directory), self._serve)
        if self._isolation:
            # Landlock applies only to this thread and later ones, so it precedes ZeroMQ's threads.
            self._isolation.restrict_files(scratch_directory)
        loop = asyncio.SelectorEventLoop()
        asyncio.set_event_loop(loop)
        shell_socket, iopub_socket = _connect_sockets(config)
        if self._isolation:
            self._isolation.restrict_system_calls()
        self._kernel.attach_sockets(config, shell_socket, iopub_socket, handler.handle_request)
        self._kernel.start()
        os.dup2(1, 2)  # from here on, stderr is student output and must not reach the server's log
        gc.enable()
        loop.run_forever()


class _RequestHandler:
    """Passes a payload to `serve`, and its lines to the host, through two files in `directory`."""

    def __init__(self, directory: Path, serve: Serve) -> None:
        self._payload_file = FileIO(directory / PAYLOAD_FILE)
        self._lines_file = FileIO(directory / LINES_FILE, "a")
        self._serve, self._kernel_pid = serve, getpid()

    def handle_request(self) -> None:
        self._payload_file.seek(0)
        try:
            self._serve(self._payload_file.readall(), self._send_line)
        finally:
            self._exit_if_forked()

    def _send_line(self, line: bytes) -> None:
        self._exit_if_forked()
        try:
            if self._lines_file.write(line + b"\n") > len(line):
                return
        except OSError:
            pass
        _exit(1)  # after a partial write, later lines would be corrupt

    def _exit_if_forked(self) -> None:
        """Keep a process that student code forked from sending duplicate lines."""
        if getpid() != self._kernel_pid:
            _exit(0)


def main(server_fields: list[Any], kernel_fields: list[Any]) -> None:
    """Run a kernel without a fork. The arguments form a ServerConfig and a KernelConfig."""
    gc.disable()
    config = KernelConfig(*kernel_fields)
    kernel = PreloadedKernel(ServerConfig(*server_fields))
    kernel.preload_modules(config.preloaded_modules)
    kernel.run_kernel(config)


def _try_import(module: str) -> None:
    with suppress(Exception):  # the student's own import statement will report the error
        importlib.import_module(module)


def _patch_self_kill() -> None:
    """Turn `os.kill(os.getpid(), 9)`, Colab's restart idiom, into an exit.

    The host would otherwise attribute the signal to an external process instead of a crash.
    """
    send_signal, kernel_pid = os.kill, os.getpid()

    def kill_or_exit(pid: int, signal_number: int, /) -> None:
        if pid == kernel_pid == os.getpid() and signal_number in KILL_SIGNALS:
            os._exit(1)
        send_signal(pid, signal_number)

    vars(os)["kill"] = kill_or_exit


def _enter_directory(directory: Path) -> None:
    """Make `directory` the working, home and temporary directory, and the first import path."""
    os.chdir(directory)
    tempfile.tempdir = str(directory)
    os.environ.update(dict.fromkeys(("HOME", "USERPROFILE", "TMPDIR"), str(directory)))
    sys.path.insert(0, str(directory))


def _connect_sockets(config: KernelConfig) -> tuple[zmq.Socket[bytes], zmq.Socket[bytes]]:
    context = zmq.Context()
    shell_socket, iopub_socket = context.socket(zmq.ROUTER), context.socket(zmq.XPUB)
    # Block when the host's queue is full, so that the status that ends a cell is never dropped.
    iopub_socket.xpub_nodrop = True
    shell_socket.connect(config.shell_address)
    iopub_socket.connect(config.iopub_address)
    # The sockets connect in order, so the host's subscription proves that both are connected.
    iopub_socket.recv()
    return shell_socket, iopub_socket
