"""The entry point of the sandbox: starts a fresh kernel for each submission or notebook run.

Slow imports are deferred, so that the server starts while the caller imports its other modules.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Self

from grader.errors import UngradableSubmissionError
from grader.sandbox.server_process import ServerProcess

if TYPE_CHECKING:
    from grader.assignment.schema import Limits
    from grader.sandbox.backends import SandboxBackend
    from grader.sandbox.clients import Kernel, NotebookRun, SourceCell
    from grader.sandbox.kernel_process import EventLoop, KernelProcess

_MAX_START_ATTEMPTS = 3


class KernelLauncher:
    """Owns a kernel server that is started by `backend`. Use it from one thread at a time.

    `harness` names the module whose `serve(payload, send)` handles requests. Once
    `time.monotonic()` exceeds `deadline`, requests and notebook runs raise
    UngradableSubmissionError.
    """

    def __init__(
        self,
        backend: SandboxBackend,
        *,
        harness: str = "grader.sandbox.harness.main",
        deadline: float = math.inf,
    ) -> None:
        self._deadline = deadline
        self._resources = ExitStack()
        self._server = self._resources.enter_context(closing(ServerProcess(backend, harness)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Kill the server and remove its temporary files."""
        self._resources.close()

    @contextmanager
    def start_kernel(
        self, files: Mapping[str, bytes], limits: Limits, imports: Collection[str] = ()
    ) -> Iterator[Kernel]:
        """Yield a kernel that serves requests under `limits`, in a new directory with `files`.

        Slow libraries among the dotted names in `imports` are preloaded.
        """
        from grader.sandbox.clients import Kernel

        with self._start_process(files, limits, imports, publish_output=False) as process:
            yield Kernel(process, limits)

    def run_notebook(
        self, cells: Sequence[SourceCell], files: Mapping[str, bytes], limits: Limits, prelude: str
    ) -> NotebookRun:
        """Run the code `prelude`, then `cells`, in a new directory with `files`.

        The output of `prelude` is discarded. An exception in a cell does not end the run, but
        exceeding `limits` does.
        """
        from grader.sandbox.clients import run_cells

        imports = ["matplotlib.pyplot"]
        with self._start_process(files, limits, imports, publish_output=True) as process:
            return run_cells(process, cells, limits, prelude)

    @cached_property
    def _event_loop(self) -> EventLoop:
        from grader.sandbox.kernel_process import EventLoop

        return self._resources.enter_context(closing(EventLoop()))

    def _start_process(
        self,
        files: Mapping[str, bytes],
        limits: Limits,
        imports: Collection[str],
        *,
        publish_output: bool,
    ) -> closing[KernelProcess]:
        from grader.sandbox.kernel_process import KernelProcess

        for _ in range(_MAX_START_ATTEMPTS):
            try:
                return closing(
                    KernelProcess(
                        self._server,
                        self._event_loop,
                        files,
                        limits,
                        imports,
                        publish_output,
                        self._deadline,
                    )
                )
            except OSError as error:
                cause = self._server.read_last_stderr_line() or str(error)
        raise UngradableSubmissionError(
            f"Python could not be started for this submission in {_MAX_START_ATTEMPTS} attempts. "
            f"The student's code is not the cause: {cause}"
        )
