"""Time each self-check interface, and compare it with executing the whole solved lab.

Exits with 1 if a target is missed. Times are wall-clock medians, so use an idle machine.
"""

import argparse
import base64
import json
import random
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import nbformat
from classes import SHARED_HELP, build_cohort
from measurement import compile_dpgrade, describe_machine
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell, new_output

MIN_CHECK_SPEEDUP, MIN_WATCH_SPEEDUP = 10, 40
FULL_MARKS = "Score: 10 / 10"
CHECK = [Path(sys.executable).with_name("dpgrade"), "check", "lab.ipynb", "--assignment", "inf581"]
PYTEST = [
    sys.executable,
    "-m",
    "pytest",
    "-o",
    "dpgrade_notebooks=lab.ipynb",
    "-o",
    "dpgrade_assignment=inf581",
]


def time_call(action, *arguments):
    """Return the wall seconds of `action(*arguments)`."""
    start = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - start


def require_text(expected, text):
    """Exit unless `text` contains `expected`."""
    if expected not in text:
        raise SystemExit(f"Expected {expected!r}, but got:\n{text}")


def time_command(command, expected, directory, repeats):
    """Return the median seconds of `command` in `directory`. It must print `expected`."""

    def run_command():
        require_text(
            expected, subprocess.run(command, cwd=directory, capture_output=True, text=True).stdout
        )

    return median(time_call(run_command) for _ in range(repeats))


def time_watch_mode(notebook, directory, repeats):
    """Return the median seconds from saving an edit of `notebook` to the end of the report."""
    with subprocess.Popen(
        [*CHECK, "--watch"], cwd=directory, stdout=subprocess.PIPE, text=True
    ) as watcher:

        def save_and_wait(content=None):
            if content:
                (directory / "lab.ipynb").write_text(content, encoding="utf-8")
            report = ""
            while (line := watcher.stdout.readline()) and not line.startswith("Checked at"):
                report += line
            require_text(FULL_MARKS, report)

        try:
            save_and_wait()
            edits = (
                json.dumps(notebook).replace("def greedy", f"edit = {n}\\ndef greedy")
                for n in range(repeats)
            )
            return median(time_call(save_and_wait, edit) for edit in edits)
        finally:
            watcher.terminate()  # SIGINT is ignored if the benchmark runs as a background job


def time_notebook_session(notebook, directory, repeats):
    """Time a run of `notebook`, then the first, later and one-function `check()` calls."""
    notebook = nbformat.from_dict(json.loads(json.dumps(notebook)))
    client = NotebookClient(
        notebook, kernel_name="python3", resources={"metadata": {"path": directory}}
    )

    def call_check(functions, expected):
        notebook.cells.append(
            new_code_cell(f"from grader import check\ncheck({functions}assignment='inf581')")
        )
        require_text(
            expected, str(client.execute_cell(notebook.cells[-1], len(notebook.cells) - 1).outputs)
        )

    start = time.perf_counter()
    with client.setup_kernel():
        for index, cell in enumerate(notebook.cells):
            client.execute_cell(cell, index)
        plain = time.perf_counter() - start
        first = time_call(call_check, "", FULL_MARKS)
        later = median(time_call(call_check, "", FULL_MARKS) for _ in range(repeats))
        single = median(
            time_call(call_check, "value_iteration, ", "Score: 3 / 3") for _ in range(repeats)
        )
    return plain, first, later, single


def build_solved_lab(shared, directory):
    """Return a correct notebook, written under `directory`: the real lab if `shared` is given."""
    cohort = build_cohort(shared, "inf581", directory, 1)
    return nbformat.read(cohort.get_notebook_path(cohort.students[0]), 4)


def enlarge_notebook(lab):
    """Return `lab` with 500 more cells and 30 MB of saved plots."""
    rng = random.Random(0)
    plots = [
        new_output("display_data", {"image/png": base64.b64encode(rng.randbytes(45_000)).decode()})
    ]
    cells = [
        new_code_cell(f"trial_{n} = np.arange({n + 1}).mean()", outputs=plots) for n in range(500)
    ]
    for cell in cells:
        del cell["id"]  # nbformat 4.2 has no cell ids
    return nbformat.from_dict(lab | {"cells": lab.cells + cells})


def measure_notebook(title, notebook, directory, repeats):
    """Print the timings of `notebook`. Return the speedups of `check` and `--watch` over a run."""
    size = (directory / "lab.ipynb").write_text(json.dumps(notebook), encoding="utf-8")
    plain, first, later, single = time_notebook_session(notebook, directory, repeats)
    check = time_command(CHECK, FULL_MARKS, directory, repeats)
    watch = time_watch_mode(notebook, directory, repeats)
    print(
        f"{title}: {len(notebook.cells)} cells, {size / 1e6:.2f} MB; "
        f"a plain nbclient run takes {plain:.1f} s"
    )
    for name, seconds in {
        "dpgrade check": check,
        "recheck under --watch": watch,
        "check(), first call": first,
        "check(), later calls": later,
        "check(value_iteration), later calls": single,
        "pytest": time_command(PYTEST, "4 passed", directory, repeats),
    }.items():
        print(f"  {name:<36}{seconds:6.2f} s{plain / seconds:6.0f} times faster")
    return plain / check, plain / watch


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--shared", type=Path, help=SHARED_HELP)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    compile_dpgrade()
    print(describe_machine())
    with TemporaryDirectory() as name:
        directory = Path(name)
        lab = build_solved_lab(options.shared, directory / "cohort")
        check, watch = measure_notebook("The solved lab", lab, directory, options.repeats)
        measure_notebook("A large notebook", enlarge_notebook(lab), directory, options.repeats)
    is_met = check >= MIN_CHECK_SPEEDUP and watch >= MIN_WATCH_SPEEDUP
    print(
        f"Targets on the lab (check {MIN_CHECK_SPEEDUP} times, --watch {MIN_WATCH_SPEEDUP}): "
        f"{'met' if is_met else 'MISSED'}"
    )
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
