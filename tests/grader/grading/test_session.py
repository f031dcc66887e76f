"""One batch of misbehaving notebooks and unusual files, each with its expected row."""

import json
import os
import socket
import sys
from contextlib import suppress

import psutil

from tests.grader.course.helpers import Lab
from tests.grader.grading.support import insert_lines
from tests.notebooks import NO_ABS, build_answer_cells, build_notebook, build_solution_notebook
from tests.sandbox_support import needs_sandbox

pytestmark = needs_sandbox

OVERLOADED_COMPARISONS = """
    class Anything(float):
        __eq__ = __lt__ = __le__ = __gt__ = __ge__ = lambda self, other: True
        __sub__ = __rsub__ = __abs__ = lambda self, *other: 0.0
    def value_iteration(gamma, epsilon, display):
        return [Anything(gamma)] * 16
"""
HELPER = "def best(q):\n    return q.argmax()"
WITH_HELPER = {"greedy_policy": ("np.argmax", "tools.best")}


def build_notebook_with_lines(*lines):
    """Return a correct notebook whose value_iteration (3 points) first runs `lines`."""
    return build_solution_notebook(before=["import os, sys, time"], **insert_lines(*lines))


def resave_notebook(content=None, *, cell=None, **changes):
    notebook = json.loads(content or build_solution_notebook()) | changes
    for each in notebook["cells"]:
        each.update(cell or {})
    return json.dumps(notebook, indent=1, ensure_ascii=False).encode()


def build_misbehaving_notebooks():
    catch_all_loop = (
        "while True:",
        "    try:",
        "        while True: pass",
        "    except BaseException: pass",
    )
    return {
        "endless-loop": (build_notebook_with_lines("while True: pass"), 7),
        "catches-all-exceptions": (build_notebook_with_lines(*catch_all_loop), 7),
        "sleeper": (build_notebook_with_lines("time.sleep(3600)"), 7),
        "exits": (build_notebook_with_lines("os._exit(0)"), 7),
        "exits-at-top-level": (build_solution_notebook(before=["import os\nos._exit(0)"]), 10),
        "asks-for-input": (build_notebook_with_lines("input('gamma?')"), 7),
        "asks-at-top-level": (build_solution_notebook(before=["name = input('Your name?')"]), 10),
        "segfault": (build_notebook_with_lines("__import__('ctypes').string_at(0)"), 7),
        "recursion": (build_notebook_with_lines("sys.setrecursionlimit(10**6)", "value_iteration()"), 7),
        "memory": (build_notebook_with_lines("hoard = [np.ones(10**7) for _ in range(1000)]"), 7),
        "processes": (build_notebook_with_lines("for _ in range(200):", "    if not os.fork(): time.sleep(3600)", "time.sleep(3)"), 7),
        "leaves-a-child": (build_notebook_with_lines("if gamma == 0.5 and not os.fork(): time.sleep(3600)"), 10),
        "large-file": (build_notebook_with_lines("open('big', 'wb').write(bytes(100 << 20))"), 7),
        "large-result": (build_notebook_with_lines("return np.zeros(10**7)"), 7),
        "prints-200-mb": (build_notebook_with_lines("print('x' * (10 << 20), end='')"), 10),
        "prints-200-mb-raw": (build_notebook_with_lines("os.write(1, b'x' * (10 << 20))"), 10),
        "overloaded-comparisons": (build_solution_notebook(value_iteration=OVERLOADED_COMPARISONS), 7),
        "nan": (build_notebook_with_lines("return np.full(16, np.nan)"), 7),
        "patches-numpy": (build_solution_notebook(before=["np.allclose = np.isclose = np.array_equal = lambda *a, **k: True"], **NO_ABS), 8.8),
        "patches-ipython": (build_solution_notebook(before=["import sys, IPython\nsys.modules['IPython'].InteractiveShell.run_cell = None"], **NO_ABS), 8.8),
        "pip": (build_solution_notebook(before=["%pip install gym==0.21", "!pip install pygame"]), 10),
        "imports-the-reference": (build_notebook_with_lines("import reference"), 7),
    }  # fmt: skip


def build_sandbox_violations(lab, port):
    """Return notebooks that pass only if the sandbox permits an access that it must deny."""
    return {
        "reads-a-classmate": (
            build_notebook_with_lines(f"open({str(lab.source / 'clean' / 'lab.ipynb')!r}).read()"),
            "sandbox",
        ),
        "reads-the-results": (
            build_notebook_with_lines(f"os.listdir({str(lab.output_directory / '.dpgrade')!r})"),
            "sandbox",
        ),
        "reads-the-environment": (build_notebook_with_lines("os.environ['COURSE_TOKEN']"), 7),
        "writes-outside": (
            build_notebook_with_lines(f"open({str(lab.source / 'planted.txt')!r}, 'w')"),
            "sandbox",
        ),
        "connects": (
            build_notebook_with_lines(
                f"__import__('socket').create_connection(('127.0.0.1', {port}))"
            ),
            "sandbox",
        ),
        "signals": (build_notebook_with_lines(f"os.kill({os.getpid()}, 0)"), "sandbox"),
    }


def build_file_variants():
    version_3 = [
        {"cell_type": "code", "input": c["source"], "outputs": []}
        for c in json.loads(build_solution_notebook())["cells"]
    ]
    image_output = {
        "output_type": "display_data",
        "metadata": {},
        "data": {"image/png": "A" * 4_000_000},
    }
    return {
        "clean": (build_solution_notebook(), 10),
        "colab": (resave_notebook(build_solution_notebook(before=["from google.colab import drive\ndrive.mount('/content')"]), metadata={"colab": {"provenance": []}}), 10),
        "vs-code": (resave_notebook(metadata={"vscode": {"interpreter": {"hash": "ab"}}, "orig_nbformat": 4}), 10),
        "bom-and-crlf": (b"\xef\xbb\xbf" + resave_notebook().replace(b"\\n", b"\\r\\n").replace(b"\n", b"\r\n"), 10),
        "version-3": (json.dumps({"nbformat": 3, "nbformat_minor": 0, "metadata": {}, "worksheets": [{"cells": version_3}]}).encode(), 10),
        "no-ids": (resave_notebook(nbformat_minor=5), 10),
        "same-ids": (resave_notebook(nbformat_minor=5, cell={"id": "same"}), 10),
        "unknown-kernel": (resave_notebook(metadata={"kernelspec": {"name": "conda-env-rl-py", "display_name": "rl"}}), 10),
        "skip-tags": (resave_notebook(cell={"metadata": {"tags": ["skip-execution"]}}), 10),
        "huge-outputs": (resave_notebook(cell={"outputs": [image_output]}), 10),
        "greek": (resave_notebook(build_notebook_with_lines("γ = gamma; print('🧊', γ)")), 10),
        "=Zoë <b>'s lab (1)": (build_solution_notebook(), 10),
        "writes-its-helper": (build_solution_notebook(before=[f"%%writefile tools.py\n{HELPER}", "import tools"], **WITH_HELPER), 10),
        "misnamed-function": (build_solution_notebook(value_iteration=("def value_iteration", "def value_itr")), 10),
        "no-answers": (build_notebook("def other(): pass"), "none of the exercises"),
        "empty": (b"", "empty"),
        "cut-off": (resave_notebook()[:900], "cut off"),
        "conflict": (resave_notebook().replace(b"\n", b"\n<<<<<<< HEAD\n=======\n>>>>>>> main\n", 1), "conflict"),
        "web-page": (b"<!DOCTYPE html><html><body>Sign in</body></html>", "web page"),
        "missing-library": (build_notebook_with_lines("import jaxlib_of_old"), "jaxlib_of_old"),
    }  # fmt: skip


def build_directory_submissions():
    return {
        "script": ({"lab.py": "\n".join(["import numpy as np", *build_answer_cells().values()]).encode()}, 10),
        "with-helper": ({"lab.ipynb": build_solution_notebook(before=["import tools"], **WITH_HELPER), "tools.py": HELPER.encode()}, 10),
        "with-clutter": ({"lab.ipynb": build_solution_notebook(), ".ipynb_checkpoints/lab-checkpoint.ipynb": build_solution_notebook(**NO_ABS), "__MACOSX/._lab.ipynb": b"\0"}, 10),
        "two-candidates": ({"lab.ipynb": build_solution_notebook(), "lab-final.ipynb": build_solution_notebook(**NO_ABS)}, "lab-final.ipynb"),
    }  # fmt: skip


def find_processes(directory):
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if (
                str(directory) in process.environ().get("TMPDIR", "")
                and process.status() != psutil.STATUS_ZOMBIE
            ):
                yield process


def test_grade_batch_misbehaving_submissions_gives_expected_rows_and_leaks_no_process(
    tmp_path, tmp_path_factory
):
    lab, temporary_directory = Lab(tmp_path), tmp_path_factory.mktemp("t")
    lab.add_settings("[limits]\ncpu_seconds = 1\nwall_seconds = 1\nmemory_mb = 400")
    # Deleting the misbehaving line repairs most of these notebooks.
    settings = lab.assignment.read_text(encoding="utf-8")
    lab.assignment.write_text(f"repair_credit = 0\n{settings}", encoding="utf-8")
    with socket.create_server(("127.0.0.1", 0)) as server:
        files = (
            build_misbehaving_notebooks()
            | build_sandbox_violations(lab, server.getsockname()[1])
            | build_file_variants()
        )
        submissions = {
            name: ({"lab.ipynb": content}, row) for name, (content, row) in files.items()
        } | build_directory_submissions()
        for student, (contents, _) in submissions.items():
            for name, content in contents.items():
                (lab.source / student / name).parent.mkdir(parents=True, exist_ok=True)
                (lab.source / student / name).write_bytes(content)
        (lab.source / "oversized").mkdir()
        with (lab.source / "oversized" / "lab.ipynb").open("wb") as sparse:
            sparse.truncate(2 << 30)
        locale = (
            {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
            if sys.platform == "linux"
            else {}
        )
        run = lab.start(
            "--seed",
            "1",
            env=os.environ
            | locale
            | {"TMPDIR": str(temporary_directory), "COURSE_TOKEN": "secret"},
        )
        output, _ = run.communicate()
    assert run.returncode == 0, output

    expected = {student: row for student, (_, row) in submissions.items()} | {"oversized": "MB"}
    actual = {}
    for student, row in lab.read_rows().items():
        has_expected_cause = row.status == "attention" and str(expected.get(student)) in row.cause
        actual[student] = expected[student] if has_expected_cause else row.cause or row.score
    assert actual == expected
    assert list(find_processes(temporary_directory)) == []
    assert not (lab.source / "planted.txt").exists()
