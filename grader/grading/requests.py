"""Converts tasks to the kernel's protocol records. They hold no expected output and no run seed."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import groupby
from typing import Any

import numpy as np

from grader.adapters.layout import Layout
from grader.adapters.model import MdpModel
from grader.assignment.roles import PARAMETER_ROLE
from grader.grading.decoding import Answer, list_call_indices, match_returns
from grader.sandbox.harness.protocol import UNAVAILABLE_REWARD, Call, DependencyStub, Job
from grader.submissions.slicing import ProgramSlice
from grader.submissions.statements import Statement
from grader.suite import (
    DEFAULT_THRESHOLD,
    Array,
    Case,
    CaseInputs,
    ExerciseCases,
    MdpData,
    ProblemInstance,
)

_DEFAULT_CAP, _UNDISCOUNTED_CAP = 1000, 100_000  # values of the role "max_iterations"


@dataclass(frozen=True)
class ExecutionPlan:
    """The statements and dependency stubs that prepare the kernel for one exercise."""

    program: ProgramSlice  # the slice that the exercise needs
    dependency_stubs: tuple[DependencyStub, ...] = ()
    full_program: ProgramSlice | None = None  # replaces `program` in a full-fidelity run
    demos: frozenset[Statement] = frozenset()

    @property
    def full_fidelity(self) -> bool:
        return self.full_program is not None

    @property
    def executed(self) -> ProgramSlice:
        return self.program if self.full_program is None else self.full_program


@dataclass(frozen=True)
class StepLimits:
    """Deterministic limits of each call. `harness.step_counter` defines a step."""

    max_steps: int
    max_iterations: Mapping[Case, int]  # of one run of a conditional loop


@dataclass(frozen=True, eq=False)
class Task:
    """Cases to run under one plan."""

    plan: ExecutionPlan
    cases: Sequence[Case]  # of one exercise; exceeding a limit on one ends the task
    step_limits: StepLimits | None = None  # only on the fast path


def build_jobs(
    task: Task, keyed_cases: Sequence[tuple[int, Case]], keys: Mapping[Statement, int]
) -> Iterator[Job]:
    """Yield the jobs of `task`: one per sequence of `keyed_cases` with the same global MDP.

    Statements that are not in `keys` are not executed.
    """
    plan, signature = task.plan, task.cases[0].inputs.exercise.signature
    program = [keys[statement] for statement in plan.executed if statement in keys]
    optional = frozenset(program) - {keys.get(statement) for statement in plan.program}
    demos = optional & {keys.get(statement) for statement in plan.demos}
    groups = groupby(keyed_cases, lambda keyed: _select_global_instance(keyed[1].inputs))
    for instance, group in groups:
        keyed_group = list(group)
        handout = keyed_group[0][1].inputs.handout_instance
        layout = keyed_group[0][1].inputs.exercise.layout.build_layout()
        environment = handout.gymnasium_id, handout.gymnasium_options, layout
        calls = [
            _build_call(key, case, task, _build_model(case.inputs.instance, *environment))
            for key, case in keyed_group
        ]
        yield Job(
            signature,
            program,
            _build_model(instance, *environment),
            list(plan.dependency_stubs),
            calls,
            optional,
            demos,
            task.step_limits.max_steps if task.step_limits else 0,
        )


def build_dependency_stub(cases: ExerciseCases, answer: Answer | None) -> DependencyStub:
    """Return the dependency stub for `cases`, with the types and side effects of `answer`."""
    answer, exercise, source = answer or Answer(), cases.exercise, cases.traits.stub_source
    assert source is not None  # validation allows `builds_on` only for algorithms with a stub
    takes_old_policy = any(role.startswith("old_policy") for role in exercise.arguments.values())
    returns = tuple(role.removesuffix("?") for role in exercise.returns)
    if answer.results and answer.results[0] is not None:
        returns = match_returns(answer.results[0], exercise.returns)
    return DependencyStub(
        exercise.signature._replace(returns=returns),
        source,
        exercise.gammas[0],
        answer.containers,
        answer.updates_in_place and (cases.traits.may_update_values or takes_old_policy),
        returns_list=answer.returns_list,
        layout=exercise.layout.build_layout(),
    )


@lru_cache(maxsize=1024)  # one object per MDP, so that a request holds each table once
def _build_model(
    instance: ProblemInstance, gymnasium_id: str | None, options_json: str, layout: Layout
) -> MdpModel:
    model = instance.model if instance.parameters is None else _build_placeholder(instance)
    return replace(model, gymnasium_id=gymnasium_id, gymnasium_options=options_json, layout=layout)


def _build_placeholder(instance: ProblemInstance) -> MdpModel:
    """Return a model with the action sets of `instance`, but no dynamics: answers code them."""
    table = {
        state: {action: [(1.0, state, 0.0, False)] for action in np.flatnonzero(row).tolist()}
        for state, row in enumerate(instance.mdp.available)
    }
    return MdpModel(table, [], [], instance.action_names, tiles=(), start=0, step_limit=None)


def build_arguments(inputs: CaseInputs) -> dict[str, Any]:
    """Return the values of `inputs`, by the role and in the layout that the exercise takes."""
    roles, layout = inputs.exercise.arguments.values(), inputs.exercise.layout.build_layout()
    instance = inputs.instance
    by_role: dict[str, Any] = {
        "gamma": inputs.gamma,
        "threshold": inputs.threshold,
        "steps": inputs.steps,
        "episodes": inputs.episodes,
        "temperature": inputs.temperature,
        "values": inputs.start_values,
        "initial_values": inputs.values,
        "q_values": inputs.q_values,
    }
    policies = {
        "policy": inputs.policy,
        "initial_policy": inputs.initial_policy,
        "start_policy": inputs.initial_policy,
    }
    if any(role.startswith("old_policy") for role in roles):
        policies["old_policy"] = inputs.old_policy
    if "max_iterations" in roles:
        by_role["max_iterations"] = _compute_iteration_cap(inputs)
    for role, policy in policies.items():
        # A state without actions has a row of zeros.
        policy = None if policy is None else policy * inputs.instance.mdp.available
        by_role |= {
            f"{role}_matrix": policy,
            role: None if policy is None else policy.argmax(axis=1) + instance.first_action,
        }
    if instance.state_shape:
        by_role |= {
            role: table.reshape(*instance.state_shape, *table.shape[1:])
            for role, table in by_role.items()
            if isinstance(table, np.ndarray)
        }
    by_role |= {PARAMETER_ROLE + name: value for name, value in (instance.parameters or {}).items()}
    return {role: layout.export_value(role, by_role[role]) for role in roles if role in by_role}


def _compute_iteration_cap(inputs: CaseInputs) -> float:
    """Return the handout's default cap, raised so that it never stops a correct answer early."""
    exercise, gamma = inputs.exercise, inputs.gamma
    name = next(name for name, role in exercise.arguments.items() if role == "max_iterations")
    default = exercise.defaults.get(name, _DEFAULT_CAP)
    if math.isinf(default):
        return default
    if gamma == 1:
        return max(int(default), _UNDISCOUNTED_CAP)
    # The error shrinks by gamma per sweep. The target suits the strictest usual stopping rule.
    max_value = max(1.0, np.abs(inputs.instance.mdp.rewards).max()) / (1 - gamma)
    initial_error = max_value + np.abs(inputs.start_values).max()
    target = (inputs.threshold or DEFAULT_THRESHOLD) * (1 - gamma) / 2
    sweep_count = math.ceil(math.log(target / initial_error, gamma))
    return max(int(default), sweep_count + inputs.instance.mdp.n_states)


def _select_global_instance(inputs: CaseInputs) -> ProblemInstance:
    """Return the MDP for the notebook's variables.

    A function that takes an MDP must use that argument, so the variables keep the handout's MDP.
    """
    handout = inputs.handout_instance
    has_same_shape = inputs.instance.mdp.rewards.shape == handout.mdp.rewards.shape
    return handout if inputs.exercise.takes_model and has_same_shape else inputs.instance


def _build_call(key: int, case: Case, task: Task, model: MdpModel) -> Call:
    inputs, mdp = case.inputs, case.inputs.instance.mdp
    is_monitored = case is task.cases[0] and not task.step_limits
    row_count = inputs.steps + 2 if case.expected.q.ndim == 3 else mdp.n_actions + 1
    return Call(
        key=key,
        model=model,
        inputs=build_arguments(inputs),
        call_indices=_export_call_indices(inputs),
        random_seed=inputs.random_seed,
        size_limit=64 + 4 * mdp.n_states * row_count,
        watch_evaluation=case.expected.accepts_stable_policy and is_monitored,
        dynamics=_build_dynamics(mdp) if task.plan.dependency_stubs else None,
        max_iterations=task.step_limits.max_iterations[case] if task.step_limits else 0,
    )


def _export_call_indices(inputs: CaseInputs) -> list[dict[str, Any]] | None:
    """Return the call indices of `inputs`, with states and actions as the course writes them."""
    call_indices: list[dict[str, Any]] | None = list_call_indices(inputs)
    for call_index in call_indices or ():
        call_index["state"] = inputs.instance.export_state(call_index["state"])
        if "action" in call_index:
            call_index["action"] += inputs.instance.first_action
    return call_indices


def _build_dynamics(mdp: MdpData) -> tuple[Array, Array]:
    return mdp.build_transitions(), np.where(mdp.selectable, mdp.rewards, UNAVAILABLE_REWARD)
