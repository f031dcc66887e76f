"""Import hooks that stub, alias and hide modules, and the null object that stubs consist of."""

import dis
import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from grader.sandbox.installation import OWN_PACKAGES, PROJECT_DIRECTORY


class NullObject:
    """Accepts any use and does nothing. It replaces plots and a handout's own modules."""

    def __getattr__(self, name: str) -> "NullObject":
        if name.startswith("__"):
            raise AttributeError(name)
        return self

    def _get_self(self, *args: Any, **options: Any) -> "NullObject":
        return self

    __call__ = __getitem__ = __setitem__ = __enter__ = _get_self
    __add__ = __radd__ = __sub__ = __rsub__ = _get_self
    __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _get_self

    def __mro_entries__(self, bases: tuple[Any, ...]) -> tuple[type, ...]:
        return ()

    def __exit__(self, *error: object) -> None:
        pass

    def __iter__(self) -> Iterator["NullObject"]:
        """Yield as many items as the caller unpacks, as in `fig, axes = plt.subplots()`."""
        caller = sys._getframe(1)
        operation, count = caller.f_code.co_code[caller.f_lasti : caller.f_lasti + 2]
        return iter([self] * (count if dis.opname[operation] == "UNPACK_SEQUENCE" else 0))


class _StubModule(ModuleType):
    def __getattr__(self, name: str) -> NullObject:
        return getattr(NullObject(), name)  # type: ignore[no-any-return]

    def __call__(self, *args: Any, **options: Any) -> NullObject:
        return NullObject()


class _StubFinder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, packages: Collection[str], constants: Mapping[str, Any]) -> None:
        self._constants = constants
        self._prefixes = tuple(f"{package}." for package in packages)

    def is_stubbed(self, name: str) -> bool:
        return f"{name}.".startswith(self._prefixes)

    def find_spec(self, name: str, *args: Any) -> importlib.machinery.ModuleSpec | None:
        return (
            importlib.machinery.ModuleSpec(name, self, is_package=True)
            if self.is_stubbed(name)
            else None
        )

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> ModuleType:
        return _StubModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(self._constants)


class _ParentStubFinder(_StubFinder):
    """Stubs the parent packages of dotted module names, but none of their other modules."""

    def is_stubbed(self, name: str) -> bool:
        return any(prefix.startswith(f"{name}.") for prefix in self._prefixes)


def stub_missing_parents(modules: Collection[str]) -> None:
    """Stub each parent package of `modules` that the import system cannot find."""
    sys.meta_path.append(_ParentStubFinder(modules, {}))


def stub_missing_modules(packages: Collection[str], constants: Mapping[str, Any]) -> None:
    """Like `stub_modules`, but only for the `packages` that the import system cannot find."""
    sys.meta_path.append(_StubFinder(packages, constants))


def stub_modules(packages: Collection[str], constants: Mapping[str, Any]) -> None:
    """Stub `packages`. Every attribute that is not among `constants` is a null object."""
    finder = _StubFinder(packages, constants)
    for name in [name for name in sys.modules if packages and finder.is_stubbed(name)]:
        del sys.modules[name]
    sys.meta_path.insert(0, finder)


class _AliasFinder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Resolves `alias` and its submodules to `target` and its submodules."""

    def __init__(self, alias: str, target: str) -> None:
        self._alias, self._target = alias, target

    def find_spec(self, name: str, *args: Any) -> importlib.machinery.ModuleSpec | None:
        return (
            importlib.machinery.ModuleSpec(name, self)
            if f"{name}.".startswith(f"{self._alias}.")
            else None
        )

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(
            self._target + module.__name__.removeprefix(self._alias)
        )


def install_module_alias(alias: str, target: str) -> None:
    """Make importing `alias` or one of its submodules return the counterpart in `target`."""
    sys.meta_path.insert(0, _AliasFinder(alias, target))


class _FallbackFinder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, paths: Collection[str]) -> None:
        self._path_by_name = {Path(path).stem: Path(path).absolute() for path in paths}

    def find_spec(self, name: str, *args: Any) -> importlib.machinery.ModuleSpec | None:
        return importlib.machinery.ModuleSpec(name, self) if name in self._path_by_name else None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        submitted = importlib.machinery.PathFinder.find_spec(name)
        if submitted and submitted.origin:  # a directory without `__init__.py` has no origin
            with suppress(SyntaxError, ImportError):
                _load_module(submitted)
                return
        _load_module(importlib.util.spec_from_file_location(name, self._path_by_name[name]))


def _load_module(spec: Any) -> None:
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)


def install_fallback_modules(paths: Collection[str]) -> None:
    """Make each file in `paths` replace the module of its name, if that cannot be imported."""
    sys.meta_path.insert(0, _FallbackFinder(paths))


class _OwnPackageFinder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Finds a student's module in place of the dpgrade package of the same name."""

    def find_spec(self, name: str, *args: Any) -> importlib.machinery.ModuleSpec | None:
        if name not in OWN_PACKAGES:
            return None
        project_directory = PROJECT_DIRECTORY.resolve()
        search_path = [entry for entry in sys.path if Path(entry).resolve() != project_directory]
        if spec := importlib.machinery.PathFinder.find_spec(name, search_path):
            return spec
        if name == "grader":
            return importlib.machinery.ModuleSpec(name, self)
        raise ModuleNotFoundError(
            f"dpgrade's `{name}` cannot be imported by a submission", name=name
        )

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["check"] = NullObject()  # the starter's self-check cells


def hide_own_packages() -> None:
    """Unload dpgrade's packages, which can compute answers, and prevent their import."""
    for name in [name for name in sys.modules if name.partition(".")[0] in OWN_PACKAGES]:
        del sys.modules[name]
    sys.meta_path.insert(0, _OwnPackageFinder())
