"""The host's handle on the kernel server, and the environment in which the server runs."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import platformdirs

from grader.sandbox.backends import SandboxBackend
from grader.sandbox.config import KERNELS_DIRECTORY, LOG_FILE, TOOLS_DIRECTORY, KernelConfig
from grader.sandbox.directories import remove_directory

# Some interpreters do not start without these.
_INHERITED_VARIABLES = (
    "LD_LIBRARY_PATH",
    "DYLD_LIBRARY_PATH",
    "PYTHONHOME",
    "SYSTEMROOT",
    "COMSPEC",
    "PATHEXT",
)
_FIXED_VARIABLES = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "VECLIB_MAXIMUM_THREADS": "1",
    "PYTHONHASHSEED": "0",
    "PYTHONUTF8": "1",
    "LANG": "C.UTF-8",
    "USER": "student",
    "MPLBACKEND": "Agg",
    "SDL_VIDEODRIVER": "dummy",
    "SDL_AUDIODRIVER": "dummy",
    "NUMBA_DISABLE_JIT": "1",  # compiling takes seconds per kernel, charged as student CPU time
    "MALLOC_ARENA_MAX": "1",  # otherwise each thread reserves 64 MB of the memory limit
    # For installers that bypass the pip stub.
    "PIP_NO_INDEX": "1",
    "PIP_DRY_RUN": "1",
    "UV_OFFLINE": "1",
    "CONDA_DRY_RUN": "1",
}
# Exits with status 0, because notebooks check the status.
_PIP_STUB = """\
import os, sys

def main(*arguments):
    print("pip installs nothing while a notebook is graded.")
    return 0

if os.path.basename(sys.argv[0]).startswith("pip"):
    sys.exit(main())
"""


class ServerProcess:
    """A kernel server that `backend` starts, and whose kernels serve requests with `harness`."""

    def __init__(self, backend: SandboxBackend, harness: str) -> None:
        self.backend, self._harness = backend, harness
        self.root = _create_root_directory()
        self._process: subprocess.Popen[bytes] | None = None
        with suppress(OSError):  # retried, and reported, when the first kernel is requested
            self._start_process()

    def is_alive(self) -> bool:
        """Return whether the server is running."""
        return self._process is not None and self._process.poll() is None

    def create_kernel_directory(self) -> Path:
        """Return a new directory for one kernel. Restarts the server if it has exited."""
        if not self.is_alive():
            self.close()
            self.root = _create_root_directory()
            self._start_process()
        return Path(tempfile.mkdtemp(prefix="", dir=self.root / KERNELS_DIRECTORY))

    def start_kernel(self, config: KernelConfig) -> int:
        """Start a kernel with `config` and return its pid."""
        return self._send_request("start", config)

    def wait_for_kernel(self, pid: int) -> int:
        """Wait for the kernel `pid`. Return its exit code, or the negated fatal signal number."""
        return self._send_request("wait", pid)

    def end_kernel(self, pid: int) -> None:
        """Kill and reap the kernel `pid` and its descendants."""
        with suppress(OSError):
            self._send_request("end", pid)

    def read_last_stderr_line(self) -> str:
        """Return the last line logged by the server or a starting kernel, and clear the log."""
        log_path = self.root / LOG_FILE
        try:
            log_text = log_path.read_text(encoding="utf-8", errors="replace")
            log_path.write_bytes(b"")
        except OSError:
            return ""
        return log_text.strip().rpartition("\n")[2]

    def close(self) -> None:
        """Kill the server and remove its directory."""
        self._kill_process()
        remove_directory(self.root)

    def _start_process(self) -> None:
        (self.root / KERNELS_DIRECTORY).mkdir()
        with (self.root / LOG_FILE).open("ab") as log:
            self._process = self.backend.start_server(
                self.root,
                self._harness,
                env=_prepare_environment(self.root),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
            )

    def _kill_process(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(OSError), process:
                process.kill()
            process.wait()

    def _send_request(self, command: str, argument: object) -> int:
        if not (self._process and self._process.stdin and self._process.stdout):
            raise OSError("The kernel server is not running.")
        try:
            self._process.stdin.write(json.dumps([command, argument]).encode() + b"\n")
            self._process.stdin.flush()
            if response := self._process.stdout.readline():
                return int(response)
            raise OSError(f"The kernel server exited during a {command!r} request.")
        except BaseException:
            self._kill_process()  # otherwise a late response would be matched to the next request
            raise


def _create_root_directory() -> Path:
    return Path(tempfile.mkdtemp(prefix="dpgrade-")).resolve()


def _prepare_environment(root: Path) -> dict[str, str]:
    """Write the pip stub under `root`, and return the environment of the server and its kernels.

    Only allowlisted variables are inherited, so that no secret reaches student code.
    """
    tools_directory = root / TOOLS_DIRECTORY
    tools_directory.mkdir()
    (tools_directory / "pip.py").write_text(_PIP_STUB, encoding="utf-8")
    return {
        **{name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ},
        **dict.fromkeys(("HOME", "USERPROFILE", "TMPDIR", "IPYTHONDIR"), str(root)),
        **_FIXED_VARIABLES,
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.defpath]),
        "PYTHONPATH": str(tools_directory),
        "MPLCONFIGDIR": str(_prepare_font_cache(fallback=tools_directory)),
    }


def _prepare_font_cache(fallback: Path) -> Path:
    """Return a persistent directory if possible: Matplotlib can take seconds to list the fonts."""
    directory = platformdirs.user_cache_path("dpgrade") / "matplotlib"
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError:
        return fallback
    return directory if os.access(directory, os.W_OK) else fallback
