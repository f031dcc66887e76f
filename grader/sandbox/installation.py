"""Locates dpgrade and the libraries of this interpreter, and starts subprocesses that use them."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

PROJECT_DIRECTORY = Path(__file__).parents[2]  # site-packages, or a checkout
# The top-level packages in PROJECT_DIRECTORY. Student code must not be able to import them.
OWN_PACKAGES = ("grader", "reference", "templates")


def list_site_directories() -> list[Path]:
    """Return the site-packages and dist-packages directories on `sys.path`."""
    return [
        Path(entry).absolute()
        for entry in sys.path
        if Path(entry).name in ("site-packages", "dist-packages")
    ]


def start_python(module: str, *arguments: object, **options: Any) -> subprocess.Popen[bytes]:
    """Run `module.main(*arguments)` in a subprocess that does not receive the terminal's Ctrl-C.

    `arguments` must be serializable as JSON. `options` are passed to `subprocess.Popen`.
    """
    program = (
        "import json, sys; directories, arguments = json.loads(sys.argv.pop());"
        "sys.path += [directory for directory in directories if directory not in sys.path];"
        f"from {module} import main; main(*arguments)"
    )
    directories = [str(directory) for directory in (*list_site_directories(), PROJECT_DIRECTORY)]
    command = [sys.executable, "-P", "-c", program, json.dumps([directories, arguments])]
    # Windows ignores start_new_session, and only Windows defines the flag.
    flags = getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)
    return subprocess.Popen(command, start_new_session=True, creationflags=flags, **options)
