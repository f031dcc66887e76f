"""The kernel server: starts and ends kernels at the request of the host (see `server_process`).

Each request is a JSON line `[command, argument]` on stdin. Each response is an integer on stdout.
"""

import gc
import json
import os
import subprocess
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

from grader.sandbox import platforms
from grader.sandbox.config import KernelConfig, ServerConfig
from grader.sandbox.directories import remove_directory
from grader.sandbox.installation import start_python


class ProcessSupervisor:
    """Starts kernels, by fork if `config.use_fork`, and ensures that no descendant outlives them.

    Forked kernels close `private_descriptors`.
    """

    def __init__(self, config: ServerConfig, private_descriptors: Collection[int]) -> None:
        self._config, self._private_descriptors = config, private_descriptors
        self._kernels: dict[int, subprocess.Popen[bytes] | None] = {}  # None for a fork
        platforms.enable_subreaper()
        if config.use_fork:
            from grader.sandbox.kernel_main import PreloadedKernel

            self._preloaded_kernel = PreloadedKernel(config)

    def start_kernel(self, kernel_config: KernelConfig) -> int:
        """Start a kernel with `kernel_config` and return its pid."""
        if self._config.use_fork:
            self._preloaded_kernel.preload_modules(kernel_config.preloaded_modules)
            process, pid = None, os.fork()
            if pid == 0:
                for descriptor in self._private_descriptors:
                    os.close(descriptor)
                self._preloaded_kernel.run_kernel(kernel_config)
        else:
            process = start_python("grader.sandbox.kernel_main", self._config, kernel_config)
            pid = process.pid
        self._kernels[pid] = process
        return pid

    def wait_for_kernel(self, pid: int) -> int:
        """Wait for the kernel `pid` and return its exit code in the form of `Popen.returncode`."""
        return platforms.wait_for_exit_code(pid, self._kernels[pid])

    def end_kernel(self, pid: int) -> int:
        """Kill and reap the kernel `pid` and its descendants. Return `pid`."""
        if pid in self._kernels:
            platforms.ProcessTree(pid).kill()
            if process := self._kernels.pop(pid):
                process.wait()
            else:
                os.waitpid(pid, 0)
            platforms.kill_orphans(excluded_pids=self._kernels)
        return pid

    def end_all_kernels(self) -> None:
        """Kill and reap every kernel."""
        for pid in list(self._kernels):
            self.end_kernel(pid)

    def handle_request(self, command: str, argument: Any) -> int:
        """Run `command` ("start", "wait" or "end") on `argument` and return the response."""
        if command == "start":
            return self.start_kernel(KernelConfig(*argument))
        return {"wait": self.wait_for_kernel, "end": self.end_kernel}[command](argument)


def main(*config_fields: Any) -> None:
    """Handle requests until EOF or the host's exit. `config_fields` form a ServerConfig."""
    gc.disable()  # imports create little garbage, and collections slow them down
    config = ServerConfig(*config_fields)
    requests, response_descriptor = os.fdopen(os.dup(0), "rb"), os.dup(1)
    with Path(os.devnull).open("r+b") as null_device:
        os.dup2(null_device.fileno(), 0)
        os.dup2(null_device.fileno(), 1)
    supervisor = None
    try:
        # EOF does not signal the host's exit if a fork of the host keeps the pipe open.
        with platforms.exit_with_parent(config.host_pid):
            try:
                supervisor = ProcessSupervisor(config, (requests.fileno(), response_descriptor))
                for request in requests:
                    response = supervisor.handle_request(*json.loads(request))
                    os.write(response_descriptor, b"%d\n" % response)
            except BrokenPipeError:
                pass
            except Exception:
                # Keep the root directory until the host has read the traceback from the log.
                sys.excepthook(*sys.exc_info())
                os.close(response_descriptor)
                requests.read()
    finally:
        if supervisor:
            supervisor.end_all_kernels()
        root = Path(config.root)
        os.chdir(root.parent)
        remove_directory(root)
