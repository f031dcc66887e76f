"""Helpers that start kernels and run code in them."""

import json
import math
import textwrap

import nbformat
import pytest

from grader.assignment.schema import Limits
from grader.sandbox.backends import SandboxPolicy, select_backend
from grader.sandbox.launcher import KernelLauncher
from grader.submissions.submission import Cell

EXEC_HARNESS = "tests.grader.sandbox.exec_harness"
SHORT_LIMITS = {"cpu_seconds": 0.2, "wall_seconds": 0.3}
USE_CPU = """
import time
def use_cpu(seconds):
    end = time.process_time() + seconds
    while time.process_time() < end: pass
"""


def create_launcher(backend=None, *, fork=True, harness=EXEC_HARNESS, deadline=math.inf):
    """Return a launcher. By default, its kernels are sandboxed if the machine supports that."""
    backend = backend or select_backend(SandboxPolicy.IF_AVAILABLE)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DPGRADE_NO_FORK", "0" if fork else "1")
        return KernelLauncher(backend, harness=harness, deadline=deadline)


def send_code(kernel, code, max_lines=100):
    """Return the values that `code` emits in `kernel`, and the termination reason."""
    reply = kernel.send_request(textwrap.dedent(code).encode(), max_lines)
    return [json.loads(line) for line in reply.lines], reply.stop


def run_code(launcher, code, files=None, imports=(), max_lines=100, **limits):
    """Call `send_code` on a new kernel."""
    with launcher.start_kernel(files or {}, Limits(**limits), imports) as kernel:
        return send_code(kernel, code, max_lines)


def run_sources(launcher, *sources, prelude="", files=None, **limits):
    """Run `sources` as cells 2, 3, ... of a notebook. Return their outputs and the first error."""
    cells = [
        Cell(1, "markdown", "# Title"),
        *(Cell(number, "code", source) for number, source in enumerate(sources, 2)),
    ]
    result = launcher.run_notebook(cells, files or {}, Limits(**limits), prelude)
    notebook = nbformat.reads(result.notebook.decode(), 4)
    nbformat.validate(notebook)
    assert [cell.source for cell in notebook.cells] == [cell.source for cell in cells]
    return [cell.outputs for cell in notebook.cells[1:]], result.error


def join_text(outputs):
    return "".join(
        output.get("text") or output.get("data", {}).get("text/plain", "") for output in outputs
    )
