import ast
import os
import subprocess
import sys
from pathlib import Path

import grader
from tests.notebooks import build_solution_notebook

UNIX_ONLY = {"fcntl", "termios", "resource", "pwd", "grp", "pty", "tty", "landlock", "pyseccomp"}
SLOW_IMPORTS = {
    "numpy",
    "scipy",
    "pydantic",
    "gymnasium",
    "IPython",
    "nbclient",
    "jinja2",
    "zmq",
    "reference",
}

# Libraries handle each platform themselves, so only dpgrade's imports are rejected.
SIMULATE_WINDOWS = f"""
import builtins, types
real_import = builtins.__import__

def import_unless_unix_only(name, globals=None, *arguments, **options):
    importer = (globals or {{}}).get("__name__", "").partition(".")[0]
    assert not (importer in ("grader", "reference") and name in {UNIX_ONLY}), name
    return real_import(name, globals, *arguments, **options)

builtins.__import__ = import_unless_unix_only
from grader.sandbox import backends
backends.sys = types.SimpleNamespace(platform="win32")
from grader.apps.cli import main
main()
"""


def list_imported_packages(*arguments):
    process = subprocess.run(
        [sys.executable, "-X", "importtime", *arguments], capture_output=True, text=True, check=True
    )
    return {
        line.rpartition("|")[2].strip().partition(".")[0] for line in process.stderr.splitlines()
    }


def test_help_imports_no_slow_package():
    modules = list_imported_packages("-m", "grader", "--help")
    assert "typer" in modules
    assert not modules & SLOW_IMPORTS


def test_import_grader_loads_only_standard_library():
    assert list_imported_packages("-c", "from grader import check") - list_imported_packages(
        "-c", ""
    ) - sys.stdlib_module_names == {"grader"}


def test_check_without_fork_or_sandbox_scores_full_marks(course_directory):
    (course_directory / "lab.ipynb").write_bytes(build_solution_notebook())
    command = [
        sys.executable,
        "-c",
        SIMULATE_WINDOWS,
        "check",
        "lab.ipynb",
        "--html",
        "a.html",
        "--junit",
        "a.xml",
    ]
    process = subprocess.run(
        command, env=os.environ | {"DPGRADE_NO_FORK": "1"}, capture_output=True, text=True
    )
    assert (process.returncode, process.stderr) == (0, "")
    assert process.stdout.endswith("Score: 10 / 10\n")


def test_unix_modules_imported_only_by_linux_isolation():
    """Covers the server and the kernels, whose imports the previous test cannot intercept."""
    importers = set()
    for path in Path(grader.__file__).parent.rglob("*.py"):
        for node in ast.parse(path.read_bytes()).body:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            names += [node.module] if isinstance(node, ast.ImportFrom) else []
            if set(names) & {*UNIX_ONLY, "grader.sandbox.linux_isolation"}:
                importers.add(path.stem)
    assert importers == {"linux_isolation"}
