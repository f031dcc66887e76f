"""Runs a solution in the sandbox to find its environments, provided variables and arguments."""

import json
import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, get_args

import gymnasium
import numpy as np
from pydantic import BaseModel

from grader.apps.drafting.candidates import ObservedValue, is_conventional_name
from grader.apps.drafting.source import SolutionSource
from grader.assignment.roles import Provided
from grader.assignment.schema import Limits
from grader.sandbox.backends import SandboxBackend
from grader.sandbox.launcher import KernelLauncher
from grader.submissions.statements import Script
from grader.submissions.submission import SubmissionFiles

_HARNESS = "grader.apps.drafting.tracing"
_LIMITS = Limits(cpu_seconds=10, wall_seconds=30)


class ObservedModel(BaseModel):
    """An MDP that the solution built."""

    outcomes: list[tuple[int, int, float, int, float, bool]]
    constructors: list[tuple[str, dict[str, Any]]]  # gymnasium ids and options that may build it

    def build_settings(self) -> dict[str, Any]:
        """Return its entry in `environments`: an id if that builds the same table, or its rows."""
        for environment_id, options in self.constructors:
            # The id may be one that only a course module registers.
            with suppress(Exception), warnings.catch_warnings(action="ignore"):
                environment: Any = gymnasium.make(environment_id, **options).unwrapped
                rows = [
                    (state, action, *outcome)
                    for state, row in environment.P.items()
                    for action, outcomes in row.items()
                    for outcome in outcomes
                ]
                if np.allclose(rows, self.outcomes):
                    return {"id": environment_id} | ({"options": options} if options else {})
        return {"outcomes": self.outcomes}


class Observations(BaseModel):
    """What one run of the solution showed."""

    models: list[ObservedModel] = []
    layout: dict[str, list[str]] = {}  # the settings that differ from the defaults
    variables: dict[str, ObservedValue] = {}  # after the last statement that changed each
    calls: dict[str, dict[str, ObservedValue]] = {}  # the first arguments, by function


def observe_solution(
    script: Script, source: SolutionSource, files: SubmissionFiles, backend: SandboxBackend
) -> Observations:
    """Run `script`, parsed from `files` and described by `source`, in a kernel of `backend`."""
    statements = [
        (statement.code, sorted(statement.effects.binds | statement.effects.changes))
        for statement in script.statements
    ]
    request = {
        "statements": statements,
        "functions": list(source.functions),
        "view_roles": get_args(Provided),
        "course_modules": source.course_modules,
        "working_directory": files.working_directory,
    }
    with (
        KernelLauncher(backend, harness=_HARNESS) as launcher,
        launcher.start_kernel(files.helpers, _LIMITS) as kernel,
    ):
        reply = kernel.send_request(json.dumps(request).encode(), len(statements))
    observations = Observations()
    for line in reply.lines:
        update = Observations.model_validate(json.loads(line))
        observations.models += update.models
        observations.layout |= update.layout
        observations.variables |= update.variables
        observations.calls |= update.calls
    return observations


def find_provided_variables(
    script: Script, source: SolutionSource, variables: Mapping[str, ObservedValue]
) -> dict[str, str]:
    """Return the role of each of `variables` that the handout of `script` defines for students."""
    read_names = {name for function in source.functions.values() for name in function.global_names}
    # A driver under a main guard is not part of the handout's setup.
    setup_names = {
        name
        for statement in script.statements
        if "__name__" not in statement.effects.reads
        for name in statement.effects.binds
    }
    provided = {}
    for name, variable in variables.items():
        roles = ("env",) if variable.kind == "stub" and name == "env" else variable.roles
        # A number can equal a count by coincidence, as the side of a 4x4 grid does.
        if variable.kind == "int":
            roles = tuple(role for role in roles if is_conventional_name(name, role))
        if roles and (name in read_names or name in setup_names):
            provided[name] = max(roles, key=lambda role: is_conventional_name(name, role))
    return provided | dict.fromkeys(source.list_display_functions(), "display")
