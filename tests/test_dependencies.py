"""Every third-party package that the source imports is declared in pyproject.toml."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
SOURCES = ["grader", "reference", "dpgrade_bootstrap", "pytest_dpgrade"]


def find_imported_packages():
    for source in SOURCES:
        for path in [*ROOT.glob(f"{source}/**/*.py"), *ROOT.glob(f"{source}.py")]:
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.Import):
                    yield from (alias.name.partition(".")[0] for alias in node.names)
                elif isinstance(node, ast.ImportFrom) and not node.level:
                    yield node.module.partition(".")[0]


def test_pyproject_third_party_imports_are_declared_with_lower_bounds():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    requirements = map(
        Requirement, project["dependencies"] + project["optional-dependencies"]["cluster"]
    )
    declared = {
        canonicalize_name(requirement.name)
        for requirement in requirements
        if ">=" in str(requirement)
    }
    distributions = packages_distributions()
    imported = set(find_imported_packages()) - sys.stdlib_module_names - set(SOURCES)
    undeclared = [
        name
        for name in imported
        if declared.isdisjoint(map(canonicalize_name, distributions.get(name, [name])))
    ]
    assert "zmq" in imported
    assert undeclared == []
