"""Patches the kernel so that notebooks for older libraries or for interactive use can run."""

import builtins
import functools
import os
import sys
import time
from collections.abc import Collection
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium
import gymnasium.envs.toy_text
import numpy as np
from gymnasium.envs.toy_text.utils import categorical_sample

from grader.adapters.environment import (
    DiscreteEnv,
    SuppliedEnv,
    build_environment,
    collect_constants,
)
from grader.adapters.model import MdpModel
from grader.sandbox.harness.import_hooks import (
    hide_own_packages,
    install_fallback_modules,
    install_module_alias,
    stub_missing_modules,
    stub_missing_parents,
    stub_modules,
)
from grader.sandbox.harness.notebook_imports import install_notebook_importer
from grader.sandbox.harness.protocol import PLOTTING_PACKAGES
from grader.sandbox.harness.sandbox_shims import install_sandbox_shims

# fmt: off
_REMOVED_FROM_NUMPY = {
    "float": float, "int": int, "object": object, "str": str, "complex": complex,
    "float_": np.float64, "complex_": np.complex128, "string_": np.bytes_, "unicode_": np.str_,
    "bool8": np.bool_, "Inf": np.inf, "Infinity": np.inf, "infty": np.inf, "PINF": np.inf,
    "NINF": -np.inf, "NaN": np.nan, "NAN": np.nan, "product": np.prod, "cumproduct": np.cumprod,
    "alltrue": np.all, "sometrue": np.any, "round_": np.round, "mat": np.asmatrix,
    "row_stack": np.vstack, "trapz": np.trapezoid, "asscalar": lambda array: array.item(),
    "asfarray": lambda array, dtype=float: np.asarray(array, dtype),
    "in1d": lambda array, *others, **options: np.isin(np.ravel(array), *others, **options),
}
# fmt: on
_INTERACTIVE_PACKAGES = ("google", "ipywidgets", "pyvirtualdisplay")  # `google` is for Colab
_MAX_SKIPPED_SLEEP_SECONDS = 2.0  # such sleeps pace animations
_sleep = time.sleep


def install_shims(
    course_modules: Collection[str], model: MdpModel | None, *, full_fidelity: bool
) -> None:
    """Patch this process for student code.

    The fast path stubs the plotting libraries and `course_modules`. With `full_fidelity`, the
    libraries are real, and a course module is stubbed only if it is missing. A stubbed course
    module holds the constants of the environment of `model`, if that is given.
    """
    constants = collect_constants(model) if model else {}
    if full_fidelity:
        stub_modules(_INTERACTIVE_PACKAGES, {})
        stub_missing_modules(course_modules, constants)
        install_sandbox_shims()
    else:
        stub_modules({*_INTERACTIVE_PACKAGES, *PLOTTING_PACKAGES}, {})
        stub_modules(course_modules, constants)
    stub_missing_parents(course_modules)
    install_notebook_importer()
    hide_own_packages()
    discrete = ModuleType("gymnasium.envs.toy_text.discrete")
    vars(discrete).update(DiscreteEnv=DiscreteEnv, categorical_sample=categorical_sample)
    sys.modules[discrete.__name__] = vars(gymnasium.envs.toy_text)["discrete"] = discrete
    install_module_alias("tqdm.notebook", "tqdm.std")
    install_module_alias("gym", "gymnasium")
    for name, value in _REMOVED_FROM_NUMPY.items():
        vars(np).setdefault(name, value)
    vars(time)["sleep"] = lambda seconds: (
        _sleep(seconds) if seconds > _MAX_SKIPPED_SLEEP_SECONDS else None
    )


def install_course_shims(fallback_modules: Collection[str], allow_python2: bool) -> None:
    """Install `fallback_modules`, which are relative to the current directory.

    `allow_python2` restores the names that Python 3 removed.
    """
    install_fallback_modules(fallback_modules)
    if allow_python2:
        vars(builtins).update(xrange=range, long=int, reduce=functools.reduce)
        vars(sys)["maxint"] = sys.maxsize


def patch_gymnasium_make(model: MdpModel) -> None:
    """Make `gymnasium.make` return an environment that holds `model`, whatever id it is given."""

    def make_environment(*args: Any, render_mode: str | None = None, **options: Any) -> Any:
        environment = build_environment(model)
        environment.render_mode = render_mode if render_mode == "ansi" else None
        return environment

    vars(gymnasium)["make"] = make_environment


def allow_rollouts(is_allowed: bool) -> None:
    """Make `step` of every supplied environment raise `RolloutSkipped` unless `is_allowed`."""
    SuppliedEnv.allows_rollouts = is_allowed


def enter_directory(directory: Path, library_paths: Collection[str]) -> None:
    """Make `directory` current, and put it before `library_paths` on the import path.

    As in Jupyter, imports also follow a later `%cd`.
    """
    directory.mkdir(parents=True, exist_ok=True)
    os.chdir(directory)
    sys.path[:] = [str(directory), "", *library_paths]


def install_for_whole_notebook(course_modules: Collection[str], working_directory: str) -> None:
    """Patch this process to run a whole notebook in `working_directory`.

    Missing `course_modules` are stubbed. The notebook creates real environments, which get the
    attributes of old gym versions.
    """
    enter_directory(Path(working_directory).absolute(), sys.path[1:])
    install_shims(course_modules, None, full_fidelity=True)
    add_legacy_attributes()


def add_legacy_attributes() -> None:
    """Make `gymnasium.make` return real environments with the attributes of old gym versions."""
    make = gymnasium.make

    def make_legacy_environment(*args: Any, **options: Any) -> Any:
        if options.get("render_mode") == "human":
            options["render_mode"] = None
        env: Any = make(*args, **options)
        if hasattr(env.unwrapped, "P"):
            for target in (env, env.unwrapped):
                vars(target).update(
                    P=env.unwrapped.P, nS=int(env.observation_space.n), nA=int(env.action_space.n)
                )
        return env

    vars(gymnasium)["make"] = make_legacy_environment
