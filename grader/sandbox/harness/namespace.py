"""The globals in which a student's statements run, and the stub of the IPython shell."""

import builtins
import importlib
import sys
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from numpy import ndarray

from grader.sandbox.harness.import_hooks import NullObject
from grader.sandbox.harness.protocol import TOP_LEVEL_BUILDER, Request
from grader.sandbox.harness.shims import enter_directory, install_course_shims
from grader.sandbox.harness.top_level import build_entry_point

_PACKAGE_NAME = "__submission__"  # the working directory as a package, for relative imports


class _ShellStub:
    """A `get_ipython()` that ignores shell commands, and magics that load or write no code."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell

    def run_line_magic(self, name: str, line: str) -> Any:
        try:
            return self._shell.run_line_magic(name, line) if name == "run" else None
        except Exception as error:
            if isinstance(error.__cause__, OSError):  # IPython reports a missing file like this
                raise ImportError(str(error)) from None
            raise

    def run_cell_magic(self, name: str, line: str, cell: str) -> None:
        if name in ("writefile", "file"):
            self._shell.run_cell_magic(name, line, cell)
            importlib.invalidate_caches()

    def __getattr__(self, name: str) -> NullObject:
        return NullObject()


class Namespace:
    """The globals of one kernel. In a full-fidelity run, `get_ipython()` is the real shell."""

    def __init__(self, shell: Any, request: Request) -> None:
        self.names: dict[str, Any] = shell.user_ns  # the shell's own, because %run writes to it
        self._shell = shell
        self._provided = request.provided
        self._display_names = [name for name, role in request.provided.items() if role == "display"]
        self._full_fidelity = request.full_fidelity
        self._scratch_directory = Path.cwd()
        self._working_directory = self._scratch_directory / request.working_directory
        self._library_paths = sys.path[1:]
        enter_directory(self._working_directory, self._library_paths)
        install_course_shims(request.fallback_modules, request.allow_python2)
        self._library_modules = set(sys.modules)

    def reset_globals(self) -> None:
        """Clear the globals, unload the submission's modules and enter the working directory."""
        self._unload_helper_modules()
        enter_directory(self._working_directory, self._library_paths)
        self.names.clear()
        self.names.update(__name__="__main__", __builtins__=builtins)
        if self._full_fidelity:
            self._shell.init_user_ns()
        else:
            self.names.update(get_ipython=lambda: _ShellStub(self._shell), display=NullObject())
        self.names[TOP_LEVEL_BUILDER] = partial(build_entry_point, self.names)
        package = sys.modules[_PACKAGE_NAME] = ModuleType(_PACKAGE_NAME)
        package.__path__, self.names["__package__"] = [str(self._working_directory)], _PACKAGE_NAME
        self.names |= {name: NullObject() for name in self._display_names}

    def stub_display_helpers(self) -> AbstractContextManager[object]:
        """Replace the handout's display functions with null objects during a `with` block."""
        restore = ExitStack()
        for name in self._display_names:
            if name in self.names:
                restore.callback(self.names.__setitem__, name, self.names[name])
                self.names[name] = NullObject()
        return restore

    def hash_provided_arrays(self) -> list[int]:
        """Return a hash of the current contents of each array that the handout provides."""
        values = map(self.names.get, self._provided)
        return [hash(value.tobytes()) for value in values if type(value) is ndarray]

    def _unload_helper_modules(self) -> None:
        """Unload the submission's modules, which may hold values derived from the previous MDP."""
        for name in sys.modules.keys() - self._library_modules:
            path = str(getattr(sys.modules[name], "__file__", ""))
            if path.startswith(str(self._scratch_directory)):
                del sys.modules[name]
            else:
                self._library_modules.add(name)
