"""The restrictions that kernels of the Linux back ends apply to themselves.

Landlock decides which files a kernel can open, and seccomp which system calls it can make.
This module can be imported only on Linux.
"""

import ctypes
import errno
import fcntl
import os
import socket
import struct
import sys
import sysconfig
import tempfile
import termios
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import pyseccomp as seccomp
from landlock import FSAccess, Ruleset
from pyseccomp import EQ, MASKED_EQ, Arg

from grader.sandbox.config import KERNELS_DIRECTORY, TOOLS_DIRECTORY
from grader.sandbox.installation import OWN_PACKAGES, PROJECT_DIRECTORY, list_site_directories
from grader.sandbox.platforms import call_libc, set_no_new_privileges, set_parent_death_signal

_CAPABILITIES_VERSION = 0x20080522
_CAP_DAC_OVERRIDE, _CAP_DAC_READ_SEARCH = 1 << 1, 1 << 2
_CapabilityHeader, _CapabilitySets = ctypes.c_uint32 * 2, ctypes.c_uint32 * 6


class LandlockIsolation:
    """The `Isolation` of `LandlockBackend`, for the server whose directory is `root`."""

    def __init__(self, root: Path) -> None:
        self._file_rules, self._syscall_filter = _FileRules(root), _SyscallFilter()

    def restrict_files(self, scratch_directory: Path) -> None:
        """Allow reading Python and system files, and writing only in `scratch_directory`."""
        sys.path[:] = [str(scratch_directory), *self._file_rules.readable_import_paths]
        self._file_rules.apply_rulesets(scratch_directory)
        _drop_capabilities()

    def restrict_system_calls(self) -> None:
        """Install the seccomp filter."""
        self._syscall_filter.install_filter()


class UserIsolation:
    """The `Isolation` of `UnprivilegedUserBackend`: the kernel runs as `user_id`."""

    def __init__(self, user_id: int) -> None:
        self._user_id, self._syscall_filter = user_id, _SyscallFilter()

    def restrict_files(self, scratch_directory: Path) -> None:
        """Make the user the owner of `scratch_directory`, and let it traverse the parents."""
        for directory in scratch_directory.parents[:3]:  # up to the server's root directory
            directory.chmod(0o711)
        for path in (scratch_directory, *scratch_directory.rglob("*")):
            os.chown(path, self._user_id, self._user_id)

    def restrict_system_calls(self) -> None:
        """Change the user and install the seccomp filter."""
        # The user cannot be changed before connecting, because root owns the host's sockets.
        os.setgroups([])
        os.setgid(self._user_id)
        os.setuid(self._user_id)
        set_parent_death_signal()  # setuid clears it
        set_no_new_privileges()
        self._syscall_filter.install_filter()


def _drop_capabilities() -> None:
    header, current_sets = _CapabilityHeader(_CAPABILITIES_VERSION, 0), _CapabilitySets()
    call_libc("capget", header, current_sets)
    # Root may need to bypass permission bits to read the installation. Landlock still applies.
    retained = current_sets[0] & (_CAP_DAC_OVERRIDE | _CAP_DAC_READ_SEARCH)
    call_libc("capset", header, _CapabilitySets(retained, retained))


# fmt: off
_SYSTEM_PATHS = (
    "/bin", "/lib", "/lib64", "/usr/bin", "/usr/lib", "/usr/lib64", "/usr/local/lib",
    "/etc/ld.so.cache", "/etc/localtime", "/etc/mime.types", "/etc/fonts", "/usr/share/fonts",
    "/usr/local/share/fonts", "/usr/share/zoneinfo", "/sys/devices/system/cpu",
    "/dev/zero", "/dev/random", "/dev/urandom",
)
# fmt: on
_READ_FILE = FSAccess.READ_FILE | FSAccess.EXECUTE


class _FileRules:
    """Two Landlock rulesets, both of which must allow an access.

    Landlock cannot exclude a subdirectory of an allowed directory, so hiding dpgrade's packages
    takes one rule for each of their siblings. That ruleset is built once. A second, small one
    narrows write access from the directories of all kernels to this kernel's scratch directory.
    """

    def __init__(self, root: Path) -> None:
        trees = _find_readable_trees(root)
        self._tree_rules = [(str(tree), _get_read_access(tree)) for tree in trees]
        self._handled_access = FSAccess.all()
        self._write_access = self._handled_access & ~(
            FSAccess.MAKE_CHAR | FSAccess.MAKE_BLOCK | FSAccess.MAKE_SOCK
        )
        self._shared_ruleset = self._build_ruleset(
            _generate_read_rules(trees, excluded=_find_own_packages(trees)),
            writable_directory=root / KERNELS_DIRECTORY,
        )
        self.readable_import_paths = [
            entry for entry in sys.path if any(map(Path(entry).resolve().is_relative_to, trees))
        ]

    def apply_rulesets(self, scratch_directory: Path) -> None:
        kernel_ruleset = self._build_ruleset(self._tree_rules, scratch_directory)
        for ruleset in (self._shared_ruleset, kernel_ruleset):
            ruleset.apply()
            os.close(ruleset._fd)  # the descriptor would let this kernel add rules for later ones

    def _build_ruleset(
        self, read_rules: Iterable[tuple[str, FSAccess]], writable_directory: Path
    ) -> Ruleset:
        ruleset = Ruleset(self._handled_access)
        for path, access in read_rules:
            with suppress(FileNotFoundError, PermissionError):
                ruleset.allow(path, rules=access)
        ruleset.allow(os.devnull, rules=FSAccess.READ_FILE | FSAccess.WRITE_FILE)
        ruleset.allow(writable_directory, rules=self._write_access)
        return ruleset


def _find_readable_trees(root: Path) -> list[Path]:
    """Return the disjoint files and directories that a kernel may read."""
    # Never allow a whole prefix: after `python -m venv .`, the prefix is the course directory.
    candidates = [
        *map(Path, _SYSTEM_PATHS),
        *(
            Path(prefix, name)
            for prefix in (sys.prefix, sys.base_prefix)
            for name in ("bin", "pyvenv.cfg")
        ),
        Path(sys.base_prefix, "lib"),
        Path(sysconfig.get_path("stdlib")),
        *list_site_directories(),
        root / TOOLS_DIRECTORY,
        Path(os.environ["MPLCONFIGDIR"]),
    ]
    paths = {path.resolve() for path in candidates if os.access(path, os.F_OK)}
    return sorted(path for path in paths if paths.isdisjoint(path.parents))


def _find_own_packages(trees: Iterable[Path]) -> set[Path]:
    """Return dpgrade's packages: this copy, and those of other interpreters within `trees`."""
    parents = {
        PROJECT_DIRECTORY,
        *list_site_directories(),
        *(site for tree in trees for site in tree.glob("python*/*-packages")),
    }
    return {
        (parent / name).resolve()
        for parent in parents
        for name in OWN_PACKAGES
        if os.access(parent / name, os.F_OK)
    }


def _generate_read_rules(
    trees: Iterable[Path], excluded: Collection[Path]
) -> Iterator[tuple[str, FSAccess]]:
    """Yield rules that allow reading everything in `trees` except the paths in `excluded`."""
    ancestors = {parent for path in excluded for parent in path.parents}
    pending = list(trees)
    while pending:
        path = pending.pop()
        if path in ancestors:
            yield str(path), FSAccess.READ_DIR  # the import system lists the directory
            # Symlinks need no rule: Landlock checks the target when one is opened.
            pending += [entry for entry in path.iterdir() if not entry.is_symlink()]
        elif path not in excluded:
            yield str(path), _get_read_access(path)


def _get_read_access(path: Path) -> FSAccess:
    return _READ_FILE | FSAccess.READ_DIR if path.is_dir() else _READ_FILE


# These affect only the process itself, its open descriptors, or paths that Landlock checks.
_ALLOWED_SYSCALLS = """
    read write readv writev pread64 pwrite64 preadv pwritev preadv2 pwritev2 lseek
    close close_range dup dup2 dup3
    pipe pipe2 sendfile copy_file_range ftruncate fsync fdatasync fadvise64 flock creat
    stat lstat fstat newfstatat statx statfs fstatfs access faccessat faccessat2 readlink readlinkat
    getdents getdents64 getcwd chdir fchdir umask mkdir mkdirat rmdir unlink unlinkat
    rename renameat renameat2 link linkat symlink symlinkat
    brk mmap munmap mremap mprotect madvise msync mincore membarrier
    poll ppoll select pselect6 epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait
    epoll_pwait2 eventfd eventfd2
    sendto recvfrom recvmsg shutdown getsockname getpeername getsockopt
    futex set_robust_list set_tid_address rseq arch_prctl sched_yield restart_syscall
    rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending rt_sigsuspend rt_sigtimedwait
    sigaltstack pause
    nanosleep clock_nanosleep clock_gettime clock_getres gettimeofday time times
    alarm setitimer getitimer
    fork vfork execve execveat wait4 waitid exit exit_group
    getpid getppid gettid getpgrp getuid geteuid getgid getegid getresuid getresgid getgroups
    getrlimit setrlimit getrusage getrandom getcpu uname sysinfo
    sched_get_priority_min sched_get_priority_max
"""
# Landlock does not protect a file's mode, owner or timestamps, and the kernel's process group must
# contain all its descendants. These return success and do nothing, so that shutil.copy and ZeroMQ's
# threads still work.
_IGNORED_SYSCALLS = """
    chmod fchmod fchmodat fchmodat2 chown fchown lchown fchownat utime utimes utimensat futimesat
    setsid setpgid sched_getparam sched_getscheduler sched_setparam sched_setscheduler
"""
_DENIED_SYSCALLS = "socket connect bind listen accept accept4 ptrace truncate"
_UNSUPPORTED_SYSCALLS = "listxattr llistxattr flistxattr"  # shutil.copy2 ignores ENOTSUP

# Excludes F_SETOWN and F_SETLEASE, which can signal or block other processes.
_ALLOWED_FCNTLS = "F_DUPFD F_DUPFD_CLOEXEC F_GETFD F_SETFD F_GETFL F_SETFL F_GETLK F_SETLK F_SETLKW"
_ALLOWED_IOCTLS = "TCGETS TIOCGWINSZ FIONBIO FIONREAD FIOCLEX FIONCLEX"
_CLONE_NAMESPACE_FLAGS, _CLONE_PARENT = 0x7E020000, 0x8000
_PR_SET_NAME, _PR_GET_NAME = 15, 16
_SECCOMP_SET_MODE_FILTER, _SECCOMP_FILTER_FLAG_TSYNC = 1, 1
_PID_PLACEHOLDER = 0x7ABCDEF1  # replaced by the kernel's pid in the compiled filter


class _SyscallFilter:
    """A seccomp allowlist. It is compiled once, because that takes longer than forking a kernel."""

    def __init__(self) -> None:
        # On ENOSYS, the C library falls back to an older system call.
        rules = seccomp.SyscallFilter(seccomp.ERRNO(errno.ENOSYS))
        for action, name, conditions in _generate_syscall_rules():
            if seccomp.resolve_syscall(seccomp.Arch.NATIVE, name) >= 0:  # on this architecture
                rules.add_rule(action, name, *conditions)
        with tempfile.TemporaryFile() as bpf_file:  # conda-forge's Python has no os.memfd_create
            rules.export_bpf(bpf_file)
            bpf_file.seek(0)
            self._program = bpf_file.read()
        self._seccomp_number = seccomp.resolve_syscall(seccomp.Arch.NATIVE, "seccomp")

    def install_filter(self) -> None:
        program = self._program.replace(
            struct.pack("I", _PID_PLACEHOLDER), struct.pack("I", os.getpid())
        )
        instructions = ctypes.create_string_buffer(program)
        header = struct.pack("HP", len(program) // 8, ctypes.addressof(instructions))
        call_libc(
            "syscall",
            self._seccomp_number,
            _SECCOMP_SET_MODE_FILTER,
            _SECCOMP_FILTER_FLAG_TSYNC,
            header,
        )


def _generate_syscall_rules() -> Iterator[tuple[int, str, list[Arg]]]:
    """Yield the action, the system call and the argument conditions of each rule."""
    for action, names in (
        (seccomp.ALLOW, _ALLOWED_SYSCALLS),
        (seccomp.ERRNO(0), _IGNORED_SYSCALLS),
        (seccomp.ERRNO(errno.EACCES), _DENIED_SYSCALLS),
        (seccomp.ERRNO(errno.ENOTSUP), _UNSUPPORTED_SYSCALLS),
    ):
        for name in names.split():
            yield action, name, []
    for name, *conditions in _generate_conditional_rules():
        yield seccomp.ALLOW, name, conditions


def _generate_conditional_rules() -> Iterator[tuple[str, *tuple[Arg, ...]]]:
    """Yield the system calls that are allowed only with certain arguments."""
    for name, flags_index in (("open", 1), ("openat", 2)):
        # Before Linux 6.2, Landlock permits O_RDONLY | O_TRUNC on a read-only file.
        yield name, Arg(flags_index, MASKED_EQ, os.O_TRUNC, 0)
        yield name, Arg(flags_index, MASKED_EQ, os.O_ACCMODE, os.O_WRONLY)
        yield name, Arg(flags_index, MASKED_EQ, os.O_ACCMODE, os.O_RDWR)
    for name in ("kill", "prlimit64", "sched_getaffinity"):
        yield name, Arg(0, EQ, 0)
        yield name, Arg(0, EQ, _PID_PLACEHOLDER)
    yield "tgkill", Arg(0, EQ, _PID_PLACEHOLDER)
    yield "clone", Arg(0, MASKED_EQ, _CLONE_NAMESPACE_FLAGS | _CLONE_PARENT, 0)
    # Stream sockets only, because a datagram socket can send to any address.
    yield "socketpair", Arg(0, EQ, socket.AF_UNIX), Arg(1, MASKED_EQ, 0xF, socket.SOCK_STREAM)
    for option in (_PR_SET_NAME, _PR_GET_NAME):
        yield "prctl", Arg(0, EQ, option)
    for command in _ALLOWED_FCNTLS.split():
        yield "fcntl", Arg(1, EQ, getattr(fcntl, command))
    for request in _ALLOWED_IOCTLS.split():
        yield "ioctl", Arg(1, EQ, getattr(termios, request))
