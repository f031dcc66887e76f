"""The two ways to drive a kernel with nbclient: harness requests, and whole-notebook runs."""

import json
import os
from collections.abc import Sequence
from io import FileIO
from typing import Any, NamedTuple, Protocol

from nbclient import NotebookClient
from nbformat import NotebookNode, from_dict, v4

from grader.assignment.schema import Limits
from grader.errors import UngradableSubmissionError
from grader.sandbox.config import MB, SERVE_CELL
from grader.sandbox.kernel_process import KernelProcess
from grader.sandbox.monitor import TerminationReason

_IOPUB_TIMEOUT_SECONDS = 3600  # in effect none: the resource monitor enforces the limits
_MIN_LINE_BYTES = 64  # charged per line, because even an empty line takes memory in the host
_OUTPUT_OVERHEAD_BYTES = 200
_MAX_OUTPUTS_PER_CELL = 200
_MAX_ERROR_CHARACTERS = 500
_OUTPUT_TYPES = ("stream", "display_data", "update_display_data", "execute_result", "error")
_TRUNCATION_NOTICE = "[Further output was left out.]\n"
_KERNELSPEC = {"name": "python3", "display_name": "Python 3", "language": "python"}


class Reply(NamedTuple):
    """The outcome of `Kernel.request`."""

    lines: list[bytes]
    stop: TerminationReason | None  # unless None, the kernel is dead
    seconds: float  # CPU time plus waiting time of the request, measured as for the limits


class Kernel:
    """Sends requests to the harness in `process`, and collects its replies within `limits`."""

    def __init__(self, process: KernelProcess, limits: Limits) -> None:
        self._process, self._limits = process, limits
        self._cell = from_dict({"cell_type": "code", "source": SERVE_CELL, "metadata": {}})
        self._client = _StatusOnlyClient(
            NotebookNode(cells=[self._cell]),
            record_timing=False,
            iopub_timeout=_IOPUB_TIMEOUT_SECONDS,
        )
        self._client.kc = process.client

    def send_request(
        self, payload: bytes, max_lines: int, max_seconds: float | None = None
    ) -> Reply:
        """Pass `payload` to the harness and return the lines that it sends.

        Each of the first `max_lines` lines restarts the time limits. The kernel is terminated with
        "budget" once the request has used more than `max_seconds` of CPU time plus waiting time.
        Raises UngradableSubmissionError if the kernel is killed from outside.
        """
        process, monitor, limits = self._process, self._process.monitor, self._limits
        for file in (process.payload_file, process.lines_file):
            file.seek(0)
            file.truncate()
        process.payload_file.write(payload)
        process.payload_file.flush()
        reader = _LineReader(process.lines_file, min(limits.result_mb, limits.file_mb) * MB)
        start_seconds = monitor.total_seconds

        def check_limits() -> TerminationReason | None:
            previous_count = reader.line_count
            reader.read_available()
            if previous_count < min(reader.line_count, max_lines):
                monitor.restart_timers()
            if max_seconds is not None and monitor.total_seconds - start_seconds > max_seconds:
                return "budget"
            if reader.has_overflowed():
                return "result"
            return monitor.find_exceeded_limit(limits.cpu_seconds, limits.wall_seconds)

        monitor.start_cell()
        cell = self._client.async_execute_cell(self._cell, 0, store_history=False)
        reason = process.execute_cell(cell, check_limits)
        reader.read_available()
        if reason == "crash" and reader.has_overflowed():
            reason = "result"
        return Reply(reader.get_complete_lines(), reason, monitor.total_seconds - start_seconds)


class _StatusOnlyClient(NotebookClient):
    """Discards all output."""

    def process_message(
        self, msg: dict[str, Any], cell: NotebookNode, cell_index: int
    ) -> NotebookNode | None:
        if msg["msg_type"] != "status":
            return None
        return super().process_message(msg, cell, cell_index)


class _LineReader:
    """Incrementally reads up to `max_bytes` from `file`, to which the kernel appends."""

    def __init__(self, file: FileIO, max_bytes: int) -> None:
        self._file, self._max_bytes = file, max_bytes
        self._buffer = bytearray()
        self.line_count = 0

    def read_available(self) -> None:
        size = min(os.fstat(self._file.fileno()).st_size, self._max_bytes)
        chunk = self._file.read(max(0, size - len(self._buffer)))
        self._buffer += chunk
        self.line_count += chunk.count(b"\n")

    def has_overflowed(self) -> bool:
        return max(len(self._buffer), self.line_count * _MIN_LINE_BYTES) >= self._max_bytes

    def get_complete_lines(self) -> list[bytes]:
        return bytes(self._buffer).split(b"\n", self._max_bytes // _MIN_LINE_BYTES)[:-1]


class SourceCell(Protocol):
    """The attributes of a submission's cell that a notebook run reads."""

    @property
    def number(self) -> int: ...

    @property
    def kind(self) -> str: ...  # nbformat's `cell_type`

    @property
    def source(self) -> str: ...


class CellError(NamedTuple):
    """An exception or an exceeded limit in a notebook run."""

    cell: int  # the cell's number
    message: str


class NotebookRun(NamedTuple):
    """The outcome of `run_cells`."""

    notebook: bytes  # the executed .ipynb file
    error: CellError | None  # the first error


def run_cells(
    process: KernelProcess, cells: Sequence[SourceCell], limits: Limits, prelude: str
) -> NotebookRun:
    """Run the code `prelude` and then `cells` in `process`, until one of `limits` is exceeded.

    Raises UngradableSubmissionError if `prelude` fails.
    """
    notebook = v4.new_notebook(metadata={"kernelspec": _KERNELSPEC})
    client = _BoundedOutputClient(notebook, limits.result_mb * MB)
    client.kc = process.client
    monitor = process.monitor
    cpu_deadline = monitor.cpu_seconds + limits.notebook_seconds

    def run_cell(index: int, execution_count: int | None) -> TerminationReason | None:
        client.last_error = None
        remaining_seconds = cpu_deadline - monitor.cpu_seconds
        monitor.start_cell()
        cell = client.async_execute_cell(
            notebook.cells[index], index, execution_count, store_history=execution_count is not None
        )
        return process.execute_cell(
            cell, lambda: monitor.find_exceeded_limit(remaining_seconds, limits.wall_seconds)
        )

    notebook.cells = [v4.new_code_cell(prelude)]
    if failure := run_cell(0, None) or client.last_error:
        raise UngradableSubmissionError(
            f"The grader could not prepare the whole-notebook run: {failure}"
        )
    notebook.cells = [_build_cell_node(cell) for cell in cells]
    errors = []
    code_cells = [
        (index, cell)
        for index, cell in enumerate(cells)
        if cell.kind == "code" and cell.source.strip()
    ]
    for execution_count, (index, cell) in enumerate(code_cells, 1):
        reason = run_cell(index, execution_count)
        if message := _describe_termination(reason, limits) if reason else client.last_error:
            errors.append(CellError(cell.number, message.encode(errors="replace").decode()))
        if reason:
            notice = v4.new_output("stream", name="stderr", text=message)
            notebook.cells[index].outputs.append(notice)
            break
    return NotebookRun(json.dumps(notebook, default=str).encode(), errors[0] if errors else None)


class _BoundedOutputClient(NotebookClient):
    """Stores up to `max_bytes` of output in `notebook`."""

    def __init__(self, notebook: NotebookNode, max_bytes: int) -> None:
        super().__init__(
            notebook, record_timing=False, allow_errors=True, iopub_timeout=_IOPUB_TIMEOUT_SECONDS
        )
        self.on_cell_executed = self._record_error
        self.last_error: str | None = None  # of the cell that ran last
        self._remaining_bytes = max_bytes

    def process_message(
        self, msg: dict[str, Any], cell: NotebookNode, cell_index: int
    ) -> NotebookNode | None:
        message_type = msg["msg_type"]
        if message_type in ("status", "clear_output"):
            return super().process_message(msg, cell, cell_index)
        if message_type not in _OUTPUT_TYPES:
            return None
        size = len(json.dumps(msg["content"], default=str)) + _OUTPUT_OVERHEAD_BYTES
        if message_type == "update_display_data":
            # An update is copied into every output with its display id, so each copy is charged.
            targets = self._display_id_map.get(msg["content"]["transient"]["display_id"], {})
            size *= sum(map(len, targets.values()))
        if size <= self._remaining_bytes and len(cell.outputs) < _MAX_OUTPUTS_PER_CELL:
            self._remaining_bytes -= size
            return super().process_message(msg, cell, cell_index)
        if not cell.outputs or cell.outputs[-1].get("text") != _TRUNCATION_NOTICE:
            cell.outputs.append(v4.new_output("stream", name="stderr", text=_TRUNCATION_NOTICE))
        return None

    def _record_error(self, execute_reply: dict[str, Any], **cell: object) -> None:
        reply = execute_reply["content"]
        message = f"{reply.get('ename')}: {reply.get('evalue')}"[:_MAX_ERROR_CHARACTERS]
        self.last_error = None if reply["status"] == "ok" else message


def _build_cell_node(cell: SourceCell) -> NotebookNode:
    node = NotebookNode(
        cell_type=cell.kind, id=f"cell-{cell.number}", source=cell.source, metadata={}
    )
    if cell.kind == "code":
        node.update(outputs=[], execution_count=None)
    return node


def _describe_termination(reason: TerminationReason, limits: Limits) -> str:
    return {
        "cpu": f"The notebook used up its {limits.notebook_seconds:g} seconds of CPU time.",
        "wall": f"The cell waited for more than {limits.wall_seconds:g} seconds.",
        "memory": f"The notebook held more than {limits.memory_mb} MB of memory and files.",
        "processes": (
            f"The notebook ran more than {limits.processes} processes and threads at once."
        ),
    }.get(reason, "Python crashed or was told to exit.")
