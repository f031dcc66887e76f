"""Imports a sibling notebook as a module, as import_ipynb, importnb, nbimporter and ipynb.fs do."""

import ast
import importlib.abc
import json
import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

_FULL, _DEFINITIONS = "ipynb.fs.full", "ipynb.fs.defs"
_LIBRARY_MODULES = frozenset(
    {"import_ipynb", "importnb", "nbimporter", "ipynb", "ipynb.fs", _FULL, _DEFINITIONS}
)
# These magics would run the cell's code in the shell's namespace instead of the module's.
_WRAPPER_MAGIC = re.compile(r"\A\s*%%(?:time|capture|prun)\b.*|^%time[ \t]+", re.MULTILINE)


def install_notebook_importer() -> None:
    """Make the notebooks on `sys.path` importable.

    The finder comes last, so it shadows no real module. It is always active, because program
    slicing drops `import import_ipynb`, whose name no statement reads.
    """
    if not any(isinstance(finder, _NotebookFinder) for finder in sys.meta_path):
        sys.meta_path.append(_NotebookFinder())


class _NotebookFinder(importlib.abc.MetaPathFinder):
    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: Any = None
    ) -> ModuleSpec | None:
        if name in _LIBRARY_MODULES:
            return ModuleSpec(name, _LibraryLoader(), is_package=True)
        package, _, stem = name.rpartition(".")
        directories = sys.path if path is None or package in (_FULL, _DEFINITIONS) else path
        notebook = _find_notebook(stem, directories)
        if notebook is None:
            return None
        spec = ModuleSpec(
            name, _NotebookLoader(notebook, package == _DEFINITIONS), origin=str(notebook)
        )
        spec.has_location = True
        return spec


def _find_notebook(stem: str, directories: Iterable[str]) -> Path | None:
    """Return the notebook `stem` in `directories`. An underscore also matches a space or hyphen."""
    for directory in directories:
        for separator in "_ -":
            path = Path(directory, f"{stem.replace('_', separator)}.ipynb")
            if path.is_file():
                return path.resolve()
    return None


class _NotebookLoader(importlib.abc.Loader):
    def __init__(self, path: Path, definitions_only: bool = False) -> None:
        self._path, self._definitions_only = path, definitions_only

    def exec_module(self, module: ModuleType) -> None:
        from IPython.core.getipython import get_ipython
        from IPython.core.inputtransformer2 import TransformerManager

        # Magics behave as they do in the importing notebook, whose shell may be a stub.
        vars(module)["get_ipython"] = getattr(sys.modules["__main__"], "get_ipython", get_ipython)
        for cell in json.loads(self._path.read_bytes(), strict=False)["cells"]:
            if cell.get("cell_type") == "code":
                source = _WRAPPER_MAGIC.sub("", "".join(cell.get("source") or ""))
                tree = ast.parse(TransformerManager().transform_cell(source), str(self._path))
                if self._definitions_only:
                    tree.body = list(filter(_is_definition, tree.body))
                exec(compile(tree, str(self._path), "exec"), vars(module))


def _is_definition(node: ast.stmt) -> bool:
    """Return whether `ipynb.fs.defs` keeps `node`: an import, a function, a class or a constant."""
    if isinstance(node, ast.Assign):
        names = [
            name.id
            for target in node.targets
            for name in ast.walk(target)
            if isinstance(name, ast.Name)
        ]
        return all(name == name.upper() for name in names)
    return isinstance(
        node, ast.Import | ast.ImportFrom | ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
    )


class _ImportContext(nullcontext[None]):
    """Replaces `importnb.Notebook` and `importnb.imports`. A no-op: the finder is always active."""

    def __init__(self, *args: object, **options: object) -> None:
        super().__init__()

    @staticmethod
    def load_file(filename: str, **options: object) -> ModuleType:
        """Run the notebook `filename`, and return it as a module."""
        module = ModuleType(Path(filename).stem)
        _NotebookLoader(Path(filename)).exec_module(module)
        return module


class _LibraryModule(ModuleType):
    """Finds submodules only in `sys.modules`, so that a notebook unloaded from there runs again."""

    Notebook = imports = _ImportContext

    def __setattr__(self, name: str, value: object) -> None:
        if not isinstance(value, ModuleType):
            super().__setattr__(name, value)

    def __getattr__(self, name: str) -> ModuleType:
        if module := sys.modules.get(f"{self.__name__}.{name}"):
            return module
        raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")


class _LibraryLoader(importlib.abc.Loader):
    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _LibraryModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass
