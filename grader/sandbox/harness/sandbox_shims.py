"""Replaces operations that correct code uses and the sandbox denies with permitted equivalents.

A sandboxed kernel cannot read dpgrade's packages, so the harness must import this module first.
"""

import ctypes
import functools
import mmap
import os
import posixpath
import re
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

# The default pool size. It is fixed so that a pool stays within `limits.processes` on any machine.
_CPU_COUNT = 4
_SEMAPHORE_BYTES = 64  # at least sizeof(sem_t)
_ONE_PATH_FUNCTIONS = (
    "open stat lstat access mkdir rmdir listdir scandir remove unlink chmod utime readlink statvfs"
)
_TWO_PATH_FUNCTIONS = "rename replace link symlink"
_PATH_KEYWORDS = ("file", "path", "src", "dst")
_GOOGLE_DRIVE = re.compile(r"/content/g?drive(?=/|$)")
_PATH_IN_COMMAND = re.compile(r"(?<![\w./~:})-])/[\w./-]+")


@functools.cache
def install_sandbox_shims() -> None:
    """Enable `multiprocessing`, and redirect /tmp, /content and /kaggle to the scratch directory.

    Call it in the notebook's working directory, which /content and /kaggle/working then denote.
    Further calls have no effect.
    """
    if sys.platform == "linux":
        _install_semaphores()
        _install_process_termination()
        _configure_multiprocessing()
    _install_path_redirection(
        _PathMap(scratch=Path(tempfile.gettempdir()), working_directory=Path.cwd())
    )


def _install_semaphores() -> None:
    """Back `multiprocessing` locks with unnamed semaphores, because named ones need /dev/shm."""
    extension: Any = import_module("_multiprocessing")
    libc = ctypes.CDLL(None)

    class UnnamedSemLock(extension.SemLock):  # type: ignore[misc]
        def __new__(cls, kind: int, value: int, maxvalue: int, name: str, unlink: bool) -> Any:
            if value < 0:
                raise ValueError(f"A semaphore's initial value must be at least 0; got {value}.")
            memory = mmap.mmap(-1, _SEMAPHORE_BYTES)  # shared with forks
            address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
            libc.sem_init(ctypes.c_void_p(address), 1, value)
            semaphore = cls._rebuild(address, kind, maxvalue, None)
            semaphore.memory = memory  # unmapped with the semaphore
            return semaphore

    extension.SemLock = UnnamedSemLock


def _install_process_termination() -> None:
    """Implement `Process.terminate`, which `with Pool()` calls, without the denied signals."""
    popen_fork: Any = import_module("multiprocessing.popen_fork")
    context = import_module("multiprocessing").get_context("fork")

    class SelfTerminatingPopen(popen_fork.Popen):  # type: ignore[misc]
        def _launch(self, process: Any) -> None:
            self._exit_request = context.Semaphore(0)
            bootstrap = process._bootstrap

            def bootstrap_with_exit_thread(**options: Any) -> Any:
                threading.Thread(target=self._exit_on_request, daemon=True).start()
                return bootstrap(**options)

            process._bootstrap = bootstrap_with_exit_thread
            try:
                super()._launch(process)
            finally:
                del process._bootstrap

        def _exit_on_request(self) -> None:
            self._exit_request.acquire()
            os._exit(1)

        def _send_signal(self, signal_number: int) -> None:
            if self.poll() is None:
                self._exit_request.release()
                self.wait()
                self.returncode = -signal_number

    popen_fork.Popen = SelfTerminatingPopen


def _configure_multiprocessing() -> None:
    # Only a forked process inherits the shims and can call a notebook's functions.
    context = import_module("multiprocessing.context")
    fork_context = context._concrete_contexts["fork"]
    context._concrete_contexts.update(spawn=fork_context, forkserver=fork_context)
    context._default_context._default_context = fork_context
    # joblib spawns its workers. With this setting it runs tasks in the calling process.
    os.environ["JOBLIB_MULTIPROCESSING"] = "0"
    # By default, Value and Array are stored in /dev/shm.
    import_module("multiprocessing.heap").Arena._dir_candidates = []
    vars(os).update(
        {
            name: lambda: _CPU_COUNT
            for name in ("cpu_count", "process_cpu_count")
            if hasattr(os, name)
        }
    )

    manager_class = import_module("multiprocessing.managers").BaseManager
    start_manager = manager_class.start

    def start_if_sockets_are_allowed(*arguments: Any, **options: Any) -> None:
        # Raise the PermissionError here; from the manager's process it would arrive as an EOFError.
        socket.socket(socket.AF_UNIX).close()
        start_manager(*arguments, **options)

    manager_class.start = start_if_sockets_are_allowed


class _PathMap:
    """Maps the writable directories of Linux, Colab and Kaggle to directories under `scratch`."""

    def __init__(self, scratch: Path, working_directory: Path) -> None:
        self._targets = {  # the first matching prefix applies
            "/tmp": scratch / ".tmp",
            "/var/tmp": scratch / ".tmp",
            "/content": working_directory,
            "/kaggle/working": working_directory,
            "/kaggle": scratch / ".kaggle",
        }
        for target in self._targets.values():
            target.mkdir(exist_ok=True)
        # The scratch directory and Python itself may be under a prefix. They are not redirected.
        real_paths = [
            str(scratch),
            __file__,
            sys.prefix,
            sys.base_prefix,
            os.environ.get("MPLCONFIGDIR", ""),
            *sys.path,
        ]
        self._exempt = {
            (prefix, path.relative_to(prefix).parts[0])
            for real_path in real_paths
            for path in (Path(real_path), Path(real_path).resolve())
            for prefix in self._targets
            if Path(prefix) in path.parents
        }

    def redirect_path(
        self, path: Any, *, drive_directory: Callable[[Path], Path] | None = None
    ) -> Any:
        """Return the redirected `path`. Other values, such as file descriptors, are unchanged.

        A notebook assumes that the directories of the student's Google Drive exist. For a path
        there, `drive_directory` selects the directory to create.
        """
        if not isinstance(path, str | bytes | os.PathLike):
            return path
        normalized = posixpath.normpath(os.fsdecode(path))
        for prefix, target in self._targets.items():
            if f"{normalized}/".startswith(f"{prefix}/"):
                relative = normalized[len(prefix) + 1 :]
                if (prefix, relative.partition("/")[0]) in self._exempt:
                    return path
                redirected = target / relative
                if drive := _GOOGLE_DRIVE.match(normalized):
                    for name in ("MyDrive", "My Drive"):
                        (target / posixpath.basename(drive[0]) / name).mkdir(
                            parents=True, exist_ok=True
                        )
                    if drive_directory:
                        drive_directory(redirected).mkdir(parents=True, exist_ok=True)
                return os.fsencode(redirected) if isinstance(path, bytes) else str(redirected)
        return path

    def redirect_command(self, command: Any) -> Any:
        """Redirect the absolute paths in `command`, a shell command or an argument list."""
        if isinstance(command, list | tuple):
            return [self.redirect_command(argument) for argument in command]
        if not isinstance(command, str):
            return self.redirect_path(command)
        # The trailing slash is kept: a variable or a glob may follow it.
        return _PATH_IN_COMMAND.sub(
            lambda match: self.redirect_path(match[0].rstrip("/")) + "/" * match[0].endswith("/"),
            command,
        )


class _RedirectedFunction:
    """Wraps a built-in. Unlike a Python function, it does not bind when stored in a class."""

    def __init__(
        self, function: Callable[..., Any], redirect: Callable[[Any], Any], path_count: int
    ) -> None:
        functools.update_wrapper(self, function)
        self._function, self._redirect, self._path_count = function, redirect, path_count

    def __call__(self, /, *arguments: Any, **options: Any) -> Any:
        paths = map(self._redirect, arguments[: self._path_count])
        options.update(
            {name: self._redirect(options[name]) for name in _PATH_KEYWORDS if name in options}
        )
        return self._function(*paths, *arguments[self._path_count :], **options)


def _install_path_redirection(paths: _PathMap) -> None:
    redirect_file = functools.partial(paths.redirect_path, drive_directory=lambda path: path.parent)
    redirect_directory = functools.partial(paths.redirect_path, drive_directory=lambda path: path)
    path_counts = {
        getattr(os, name): path_count
        for path_count, names in ((1, _ONE_PATH_FUNCTIONS), (2, _TWO_PATH_FUNCTIONS))
        for name in names.split()
        if hasattr(os, name)
    }
    wrappers: dict[Any, Any] = {
        function: _RedirectedFunction(function, paths.redirect_path, count)
        for function, count in path_counts.items()
    }
    wrappers[open] = _RedirectedFunction(open, redirect_file, 1)
    wrappers[os.chdir] = _RedirectedFunction(os.chdir, redirect_directory, 1)
    wrappers[os.system] = _RedirectedFunction(os.system, paths.redirect_command, 1)
    for supported in (
        os.supports_dir_fd,
        os.supports_fd,
        os.supports_follow_symlinks,
        os.supports_effective_ids,
    ):
        supported.update([wrappers[function] for function in supported if function in wrappers])
    _replace_references(wrappers)

    initialize_popen: Any = subprocess.Popen.__init__

    def initialize_redirected(self: Any, args: Any, *arguments: Any, **options: Any) -> None:
        if "cwd" in options:
            options["cwd"] = redirect_directory(options["cwd"])
        initialize_popen(self, paths.redirect_command(args), *arguments, **options)

    subprocess.Popen.__init__ = initialize_redirected  # type: ignore[method-assign]


def _replace_references(wrappers: dict[Any, Any]) -> None:
    """Replace every loaded module's references to the built-in functions that `wrappers` maps."""
    modules = [module for name, module in list(sys.modules.items()) if name not in (os.name, "_io")]
    namespaces = [vars(module) for module in modules if issubclass(type(module), type(sys))]
    # np.loadtxt and np.savetxt look up `open` in this dictionary.
    namespaces.append(import_module("numpy.lib._datasource")._file_openers._file_openers)
    for namespace in namespaces:
        for name, value in list(namespace.items()):
            if type(value) is type(len) and value in wrappers:
                namespace[name] = wrappers[value]
    if sys.version_info[:2] == (3, 13):  # `Path.glob` uses class attributes
        globber = import_module("glob")._StringGlobber
        globber.scandir, globber.lstat = os.scandir, os.lstat
