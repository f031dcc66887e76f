"""`check` inside a notebook: the session's history, and the worker process that grades it.

Grading runs in the worker, so it can neither modify nor block the notebook's kernel. The worker
persists, which makes later checks fast. Every `import grader` loads this module, so anything
that is slow to import, in the standard library too, is imported lazily.
"""

import atexit
import os
import sys
from contextlib import closing, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from subprocess import Popen


class CellExecution(NamedTuple):
    """One execution of a cell in the IPython session."""

    number: int  # the execution count, shown beside the cell as in [7]
    source: str
    cell_id: str | None  # None if the front end sends none, or `grader` was not yet imported
    deleted_cell_ids: list[str]  # deleted since the previous execution


class CheckRequest(NamedTuple):
    """What the notebook sends to the worker for one call of `check`."""

    working_directory: str
    assignment: str | None
    functions: list[tuple[list[str], str]]  # per function: its variable names, its source or ""
    executions: list[CellExecution]


class ExecutionHistory:
    """Records the cell ids of the executions in `shell`.

    IPython keeps each execution's source, but its cell id is available only while it runs.
    """

    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._metadata: dict[int, dict[str, Any]] = {}
        self._record_metadata(len(self._sources) - 1)
        shell.events.register("pre_run_cell", lambda _: self._record_metadata(len(self._sources)))

    def list_executions(self) -> list[CellExecution]:
        """Return the session's executions, oldest first."""
        executions = []
        for number, source in enumerate(self._sources):
            metadata = self._metadata.get(number, {})
            cell_id = metadata.get("cellId") or metadata.get("colab", {}).get("cell_id")
            deleted_cell_ids = metadata.get("deletedCells", [])
            executions.append(CellExecution(number, source, cell_id, deleted_cell_ids))
        return executions

    @property
    def _sources(self) -> list[str]:
        return list(self._shell.history_manager.input_hist_raw)

    def _record_metadata(self, number: int) -> None:
        self._metadata[number] = getattr(self._shell, "parent_header", {}).get("metadata", {})


def _get_shell() -> Any:
    """Return the IPython shell, or None outside IPython."""
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None


_history = ExecutionHistory(shell) if (shell := _get_shell()) else None


def check(*functions: object, assignment: str | Path | None = None) -> None:
    """Show how `functions` would be graded. Without `functions`, check every exercise.

    A string among `functions` is the name of an exercise.
    `assignment` is a built-in name or a file. The default is the `assignment.toml` beside the
    notebook.
    """
    if _history is None:
        print(
            "check() works inside a notebook. In a terminal, run: dpgrade check FILE",
            file=sys.stderr,
        )
        return
    from IPython.display import display

    request = CheckRequest(
        working_directory=str(Path.cwd()),
        assignment=None if assignment is None else str(assignment),
        functions=[(_find_names(function), _get_source(function)) for function in functions],
        executions=_history.list_executions(),
    )
    display(_send_request(request), raw=True)


def _find_names(function: object) -> list[str]:
    """Return the names of the notebook's variables that are bound to `function`.

    A method has the name "Class.method".
    """
    if isinstance(function, str):
        return [function]
    variables = list(_get_shell().user_ns.items())
    variables += [
        (f"{name}.{attribute}", getattr(owner, attribute, None))
        for name, owner in variables
        if isinstance(owner, type)
        for attribute in dir(owner)
    ]
    return [name for name, value in variables if value is function and callable(value)]


def _get_source(function: Any) -> str:
    import inspect

    try:
        return inspect.getsource(function).strip()
    except (OSError, TypeError):
        return ""


def _send_request(request: CheckRequest) -> Any:
    """Send `request` to the worker, and return its report by MIME type."""
    import json
    import pickle

    if _get_worker().poll() is not None:
        _terminate_worker()
    worker = _get_worker()
    assert worker.stdin and worker.stdout
    try:
        with suppress(OSError):  # the worker has exited, which the empty response shows
            worker.stdin.write(pickle.dumps(request))
            worker.stdin.flush()
        response = worker.stdout.readline()
    except KeyboardInterrupt:
        _terminate_worker()  # its kernels exit with it
        raise KeyboardInterrupt("The check was stopped.") from None
    if not response:
        _terminate_worker()
        return {"text/plain": "Not checked: the grading process exited. Run this cell again."}
    return json.loads(response)


@cache
def _get_worker() -> "Popen[bytes]":
    from subprocess import PIPE

    from grader.sandbox.installation import start_python

    atexit.register(_terminate_worker)
    return start_python(__name__, stdin=PIPE, stdout=PIPE)


def _terminate_worker() -> None:
    with suppress(OSError), _get_worker() as worker:
        worker.kill()
    worker.wait()
    _get_worker.cache_clear()
    atexit.unregister(_terminate_worker)


def main() -> None:
    """Run the worker: answer each `CheckRequest` on stdin with a line of JSON, until EOF."""
    import json
    import pickle

    from dpgrade_bootstrap import prioritize_own_packages

    prioritize_own_packages()  # the worker inherits the notebook's PYTHONPATH
    from grader.apps.checker import Checker

    # Redirect stdout, so that a library's output is not parsed as a response.
    responses, sys.stdout = sys.stdout, sys.stderr
    with closing(Checker()) as checker, suppress(EOFError, BrokenPipeError):
        from grader.apps.notebook_report import build_report  # loads while the server starts

        while True:
            request = pickle.load(sys.stdin.buffer)
            os.chdir(request.working_directory)
            print(json.dumps(build_report(request, checker)), file=responses, flush=True)
