"""Imports dpgrade when a user's module is also named `grader`, `reference` or `templates`.

This module is outside those packages so that such a module cannot shadow it.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType

PACKAGES = ("grader", "reference", "templates")
_PROJECT_DIRECTORY = Path(__file__).resolve().parent  # site-packages, or a checkout

# By package: dpgrade's modules that are removed from `sys.modules` between two contexts.
_saved_modules: dict[str, dict[str, ModuleType]] = {}


def main() -> None:
    """Run the `dpgrade` command."""
    prioritize_own_packages()
    from grader.apps.cli import main as run_cli

    run_cli()


def prioritize_own_packages() -> None:
    """Move the `sys.path` entries that shadow one of `PACKAGES` behind dpgrade's directory.

    Call this first in a process that dpgrade owns. Processes that `multiprocessing` spawns
    inherit the order. Without a name collision, `sys.path` does not change.
    """
    if shadowing := [entry for entry in sys.path if _contains_foreign_package(entry)]:
        others = [entry for entry in sys.path if entry not in shadowing]
        sys.path[:] = [*others, str(_PROJECT_DIRECTORY), *shadowing]


@contextmanager
def use_own_packages() -> Iterator[None]:
    """Resolve `PACKAGES` to dpgrade's within the context, in a process shared with user code.

    On exit, `sys.path` and the user's modules are restored, and the modules that dpgrade imported
    leave `sys.modules` until the next context: the user's code may import its own later. A
    package that the user's code has already imported from dpgrade is shared.
    """
    swapped = [name for name in PACKAGES if _saved_modules.get(name) or not _is_imported(name)]
    user_path, user_modules = list(sys.path), {name: _pop_modules(name) for name in swapped}
    for name in swapped:
        sys.modules.update(_saved_modules.pop(name, {}))
    prioritize_own_packages()
    try:
        yield
    finally:
        sys.path[:] = user_path
        for name in swapped:
            _saved_modules[name] = _pop_modules(name)
            sys.modules.update(user_modules[name])


def _contains_foreign_package(path_entry: str) -> bool:
    specs = (PathFinder.find_spec(name, [path_entry]) for name in PACKAGES)
    # A namespace package has no origin, and never shadows a regular package.
    return any(spec and spec.origin and not _is_own_file(spec.origin, spec.name) for spec in specs)


def _is_imported(package: str) -> bool:
    """Return whether `sys.modules[package]` is dpgrade's package."""
    filename = getattr(sys.modules.get(package), "__file__", None)
    return filename is not None and _is_own_file(filename, package)


def _is_own_file(filename: str, package: str) -> bool:
    return Path(filename).resolve() == (_PROJECT_DIRECTORY / package / "__init__.py").resolve()


def _pop_modules(package: str) -> dict[str, ModuleType]:
    """Remove `package` and its submodules from `sys.modules`, and return them by name."""
    names = [name for name in list(sys.modules) if name.partition(".")[0] == package]
    return {name: sys.modules.pop(name) for name in names}
