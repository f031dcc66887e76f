"""One back end per isolation mechanism, and `select_backend`, which chooses among them.

This module is imported at start-up on every operating system, so Linux-only and slow imports are
deferred. To add a mechanism, subclass `SandboxBackend`, list it in `BACKENDS`, and make it a
candidate in `select_backend`.
"""

import importlib.util
import os
import subprocess
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping
from enum import Enum, Flag, auto
from pathlib import Path
from types import MappingProxyType
from typing import Any, ClassVar, Protocol

from grader.errors import InputError
from grader.sandbox.config import ServerConfig
from grader.sandbox.installation import list_site_directories, start_python

_USE_NEWER_LINUX = (
    "Grade on Linux 5.13 or newer with Landlock enabled "
    "(a virtual machine, WSL 2 or a container is sufficient)."
)
_LINUX_ONLY = f"Student code can be sandboxed only on Linux. {_USE_NEWER_LINUX}"


class SandboxUnavailableError(InputError):
    """A sandbox is required, and no back end can provide one. The message gives cause and fix."""


class SandboxPolicy(Enum):
    """What a caller asks of `select_backend`."""

    REQUIRED = auto()
    IF_AVAILABLE = auto()
    DISABLED = auto()


class Capability(Flag):
    """A guarantee about student code. Resource limits apply with every back end."""

    FILE_ISOLATION = auto()  # it can open only Python, system files and its scratch directory
    NETWORK_ISOLATION = auto()  # it cannot open a connection
    PROCESS_ISOLATION = auto()  # it cannot signal or trace other processes


class Isolation(Protocol):
    """The restrictions that a kernel process applies to itself before it runs student code."""

    def restrict_files(self, scratch_directory: Path) -> None:
        """Make `scratch_directory` the kernel's own. Called before any thread is started."""

    def restrict_system_calls(self) -> None:
        """Apply the remaining restrictions. Called once the kernel is connected to the host."""


class SandboxBackend(ABC):
    """Starts the kernel server, and defines how its kernels are isolated.

    The instance attributes are the constructor's arguments. They are sent to the server as JSON.
    """

    name: ClassVar[str]
    capabilities: ClassVar[Capability]

    @abstractmethod
    def get_unavailable_reason(self) -> str | None:
        """Return why this machine cannot use the back end and how to fix it, or None if it can."""

    @abstractmethod
    def build_isolation(self, root: Path) -> Isolation | None:
        """Precompute the restrictions, in the server process whose directory is `root`."""

    def start_server(self, root: Path, harness: str, **options: Any) -> subprocess.Popen[bytes]:
        """Start a kernel server in the directory `root`.

        `harness` names the module that serves requests. `options` are passed to `subprocess.Popen`.
        """
        use_fork = sys.platform == "linux" and os.environ.get("DPGRADE_NO_FORK") != "1"
        config = ServerConfig(str(root), os.getpid(), harness, use_fork, self.name, vars(self))
        return start_python("grader.sandbox.server", *config, cwd=root, **options)


class LandlockBackend(SandboxBackend):
    """Landlock and seccomp. Needs neither root nor namespaces, so it works inside containers."""

    name = "landlock"
    capabilities = (
        Capability.FILE_ISOLATION | Capability.NETWORK_ISOLATION | Capability.PROCESS_ISOLATION
    )

    def get_unavailable_reason(self) -> str | None:
        if sys.platform != "linux":
            return _LINUX_ONLY
        import landlock

        try:
            landlock.landlock_abi_version()
        except (landlock.LandlockError, ValueError):
            return f"This Linux has no Landlock, or it is disabled or blocked. {_USE_NEWER_LINUX}"
        if reason := _get_seccomp_unavailable_reason():
            return reason
        if not _is_in_site_directory("numpy"):
            return (
                "NumPy is not in a site-packages directory, so sandboxed code could not import it. "
                "Install dpgrade in a virtual environment with pip."
            )
        return None

    def build_isolation(self, root: Path) -> Isolation:
        from grader.sandbox.linux_isolation import LandlockIsolation

        return LandlockIsolation(root)


class UnprivilegedUserBackend(SandboxBackend):
    """Runs kernels as `user_id` under seccomp. For root on a Linux without Landlock (Gradescope).

    Only permission bits protect files, so the caller must make its own files private.
    """

    name = "user"
    capabilities = Capability.NETWORK_ISOLATION | Capability.PROCESS_ISOLATION

    def __init__(self, user_id: int) -> None:
        self.user_id = user_id

    def get_unavailable_reason(self) -> str | None:
        if sys.platform != "linux":
            return _LINUX_ONLY
        if reason := _get_seccomp_unavailable_reason():
            return reason
        if os.geteuid() != 0:
            return f"Only root can run student code as another user (uid={self.user_id})."
        return None

    def build_isolation(self, root: Path) -> Isolation:
        from grader.sandbox.linux_isolation import UserIsolation

        return UserIsolation(self.user_id)


class NoSandboxBackend(SandboxBackend):
    """Runs kernels with the caller's permissions, on any operating system."""

    name = "none"
    capabilities = Capability(0)

    def get_unavailable_reason(self) -> None:
        return None

    def build_isolation(self, root: Path) -> None:
        return None


BACKENDS: Mapping[str, type[SandboxBackend]] = MappingProxyType(
    {
        LandlockBackend.name: LandlockBackend,
        UnprivilegedUserBackend.name: UnprivilegedUserBackend,
        NoSandboxBackend.name: NoSandboxBackend,
    }
)


def select_backend(policy: SandboxPolicy, *, fallback_user_id: int | None = None) -> SandboxBackend:
    """Return the strongest available back end that `policy` permits.

    With `fallback_user_id`, kernels may run as that user where Landlock is unavailable.
    Raises SandboxUnavailableError if `policy` is REQUIRED and no sandbox is available.
    """
    if policy is SandboxPolicy.DISABLED:
        return NoSandboxBackend()
    candidates: list[SandboxBackend] = [LandlockBackend()]
    if fallback_user_id is not None:
        candidates.append(UnprivilegedUserBackend(fallback_user_id))
    reasons = []
    for backend in candidates:
        reason = backend.get_unavailable_reason()
        if reason is None:
            return backend
        if reason not in reasons:
            reasons.append(reason)
    if policy is SandboxPolicy.REQUIRED:
        raise SandboxUnavailableError(" ".join(reasons))
    return NoSandboxBackend()


def _get_seccomp_unavailable_reason() -> str | None:
    try:
        import pyseccomp
    except (RuntimeError, OSError):
        return (
            "The system library libseccomp is missing. "
            "Install it (on Debian and Ubuntu: apt install libseccomp2)."
        )
    if pyseccomp.get_api() < 2:
        return f"This Linux has no seccomp filters, or they are blocked. {_USE_NEWER_LINUX}"
    return None


def _is_in_site_directory(package: str) -> bool:
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        return False
    origin = Path(spec.origin).resolve()
    return any(origin.is_relative_to(directory.resolve()) for directory in list_site_directories())
