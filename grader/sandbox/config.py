"""The constants and configuration records that the host, the server and the kernels share."""

from collections.abc import Iterable
from typing import Any, NamedTuple

MB = 2**20
MAX_MESSAGE_BYTES = 4 * MB
SERVE_CELL = "# Serve the request."  # the cell source that makes a kernel call its harness
KILL_SIGNALS = {9: "SIGKILL", 15: "SIGTERM"}  # by number, because Windows has no signal.SIGKILL

# Entries of the server's root directory.
KERNELS_DIRECTORY, TOOLS_DIRECTORY, LOG_FILE = "kernels", "tools", "log"
# Entries of a kernel's directory. Once it is sandboxed, it can open only the scratch directory.
SCRATCH_DIRECTORY, PAYLOAD_FILE, LINES_FILE = "scratch", "payload", "lines"

# Slow imports that the server performs once for all kernels. This is an allowlist of exact names,
# because the server is not sandboxed and student code determines what is requested.
# fmt: off
_PRELOADABLE_MODULES = frozenset({
    "pandas", "seaborn", "tqdm", "networkx", "numba", "sympy", "PIL.Image", "mpl_toolkits.mplot3d",
    "matplotlib", "matplotlib.pyplot", "matplotlib.animation",
    "scipy", "scipy.integrate", "scipy.interpolate", "scipy.linalg", "scipy.ndimage",
    "scipy.optimize", "scipy.signal", "scipy.sparse", "scipy.sparse.linalg", "scipy.spatial",
    "scipy.special", "scipy.stats", "numpy.testing", "gymnasium.envs.toy_text",
})
# fmt: on


class ServerConfig(NamedTuple):
    """The settings that apply to every kernel of one server. Sent as JSON."""

    root: str  # the server's temporary directory
    host_pid: int
    harness: str  # the module whose `serve(payload, send)` handles requests
    use_fork: bool
    backend_name: str  # a key of `backends.BACKENDS`
    backend_options: dict[str, Any]


class KernelConfig(NamedTuple):
    """The settings of one kernel. Sent as JSON."""

    directory: str
    shell_address: str
    iopub_address: str
    session_key: str
    preloaded_modules: list[str]
    max_memory_bytes: int
    max_file_bytes: int
    max_output_characters: int | None  # per cell; None if the kernel only serves requests


def select_preloadable_modules(imports: Iterable[str]) -> list[str]:
    """Return the allowlisted modules that importing the dotted names in `imports` would load."""
    dotted_names = [f"{name}." for name in imports]
    return sorted(
        module
        for module in _PRELOADABLE_MODULES
        if any(name.startswith(f"{module}.") for name in dotted_names)
    )
