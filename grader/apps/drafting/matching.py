"""Finds a function's algorithm, argument roles and result order by running it on small cases.

A call depends only on the argument roles. So each candidate for `arguments` runs once, and its
outputs are compared with those of every algorithm that takes these inputs, in every result order.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from typing import Any

import numpy as np

from grader.algorithms.cases.environments import build_handout_instances
from grader.algorithms.cases.random_inputs import (
    add_random_tables,
    build_hidden_instance,
    count_hidden_outcomes,
    generate_mdp,
)
from grader.algorithms.registry import build_case
from grader.algorithms.spec import AlgorithmSpec, IllConditionedCaseError
from grader.apps.drafting.candidates import (
    count_named_words,
    evaluate_default,
    generate_arguments,
    list_specs,
)
from grader.apps.drafting.observation import Observations
from grader.apps.drafting.source import Function, SolutionSource
from grader.assignment.roles import get_output_name, list_return_roles
from grader.assignment.schema import Assignment, Exercise
from grader.errors import UngradableSubmissionError
from grader.grading.comparison import Verdict, judge_answer
from grader.grading.decoding import Answer, list_call_indices
from grader.grading.requests import ExecutionPlan, Task
from grader.grading.session import Session
from grader.sandbox.launcher import KernelLauncher
from grader.submissions.slicing import ProgramSlicer
from grader.submissions.statements import Script
from grader.submissions.submission import SubmissionFiles
from grader.suite import Case, CaseInputs, ProblemInstance

# Low gammas converge quickly. Generated MDPs have no ties, and tell all algorithms apart.
_GAMMAS, _STEPS, _THRESHOLD = (0.7, 0.5), (3, 2), 1e-6
_MAX_CANDIDATES, _TIMEOUT_SECONDS = 200, 5  # per function
_CPU_SECONDS, _CPU_SECONDS_PER_ACTION_VALUE = 0.5, 0.002  # per call
_MAX_RESULT_COUNT = 8

_Run = list[tuple[Case, Answer]]
_Criterion = Callable[[Verdict], bool]


@dataclass(frozen=True)
class Match:
    """One exercise for each algorithm that a function may compute."""

    exercises: list[Exercise]
    passed: bool  # otherwise only the function's name and the shapes of its outputs fit


@dataclass(frozen=True)
class Solution:
    """The instructor's solution, with what reading and running it showed."""

    files: SubmissionFiles
    script: Script
    source: SolutionSource
    observations: Observations


class FunctionMatcher:
    """Matches the functions of `solution` under the top-level settings of `assignment`."""

    def __init__(
        self, solution: Solution, assignment: Assignment, launcher: KernelLauncher
    ) -> None:
        self._solution, self._launcher = solution, launcher
        self._handout = handout = build_handout_instances(assignment)[0]
        cpu_seconds = _CPU_SECONDS + _CPU_SECONDS_PER_ACTION_VALUE * handout.mdp.rewards.size
        limits = assignment.limits.model_copy(update={"cpu_seconds": cpu_seconds})
        self._assignment = assignment.model_copy(update={"limits": limits})
        graded = [exercise.name for exercise in assignment.exercises]
        self._slicer = ProgramSlicer(solution.script, assignment.provided, graded)
        self._get_instance = cache(self._generate_instance)

    def find_match(self, function: Function) -> Match | None:
        """Return the algorithms that `function` passes, under the first `arguments` with any.

        Without one, return a guess if the function is named after an algorithm, and else None.
        """
        observations = self._solution.observations
        first_call = observations.calls.get(function.name, {})
        candidates = generate_arguments(function, first_call, observations.variables)
        plan = ExecutionPlan(self._slicer.slice_for(function.name))
        deadline, guesses = None, list[Exercise]()
        with (
            suppress(UngradableSubmissionError),  # too many candidates exceeded a limit
            Session(self._launcher, self._solution.files, self._assignment) as session,
        ):
            for arguments in islice(candidates, _MAX_CANDIDATES):
                specs = list_specs(list(arguments.values()))
                if run := self._run_candidate(function, arguments, specs, plan, session):
                    if exercises := self._compare_outputs(function, run, specs, _is_correct):
                        return Match(exercises, passed=True)
                    named = [spec for spec in specs if count_named_words(function.name, spec.name)]
                    guesses = guesses or self._compare_outputs(function, run, named, _is_decodable)
                deadline = deadline or time.monotonic() + _TIMEOUT_SECONDS
                if time.monotonic() > deadline:
                    break
        return Match(guesses, passed=False) if guesses else None

    def _run_candidate(
        self,
        function: Function,
        arguments: dict[str, str],
        specs: Sequence[AlgorithmSpec],
        plan: ExecutionPlan,
        session: Session,
    ) -> _Run:
        """Call `function` with `arguments`, which `specs` take. Return [] if any call fails."""
        if self._assignment.rewards != "state" and "state_rewards" in arguments.values():
            return []
        variables = self._solution.observations.variables
        defaults = {
            parameter.name: default.value
            for parameter in function.parameters
            if (default := evaluate_default(parameter, variables)) and default.value is not None
        }
        template = self._assignment.get_exercise(function.name).model_copy(
            update={
                "algorithm": specs[0].name,
                "arguments": arguments,
                "defaults": defaults,
                "layout": self._assignment.layout,
            }
        )
        needs_goal = any("chance" in spec.outputs for spec in specs)
        try:
            cases = [build_case(inputs) for inputs in self._generate_inputs(template, needs_goal)]
        except IllConditionedCaseError:
            return []
        [answers] = session.run_tasks([Task(plan, cases)], is_hidden=False)
        run = [(case, answers.by_case.get(case) or Answer()) for case in cases]
        return run if all(answer.results for _, answer in run) else []

    def _compare_outputs(
        self, function: Function, run: _Run, specs: Sequence[AlgorithmSpec], accepts: _Criterion
    ) -> list[Exercise]:
        """Return an exercise for each of `specs` under which the outputs of `run` are accepted."""
        template, exercises = run[0][0].inputs.exercise, []
        for spec in specs:
            for gammas in self._list_fixed_gammas(function, template, spec):
                exercise = template.model_copy(update={"algorithm": spec.name, "gammas": gammas})
                if returns := _find_returns(exercise, spec, run, accepts):
                    exercises.append(exercise.model_copy(update={"returns": returns}))
                    break
        # An algorithm that explains fewer of the outputs than another is no match.
        min_ignored = min((each.returns.count("ignored") for each in exercises), default=0)
        return [each for each in exercises if each.returns.count("ignored") == min_ignored]

    def _generate_instance(self, needs_goal: bool) -> ProblemInstance:
        handout, exercise = self._handout, self._assignment.exercises[0]
        outcome_count = count_hidden_outcomes(handout, self._assignment.unseen)
        mdp = generate_mdp(
            handout,
            exercise.model_copy(update={"returns": ("chance",) * needs_goal}),
            np.random.default_rng(0),
            (handout.mdp.n_states, handout.mdp.n_actions, outcome_count),
            (-1, 1),
            ends_in_last_state=True,
        )
        return build_hidden_instance(handout, mdp)

    def _generate_inputs(self, exercise: Exercise, needs_goal: bool) -> Iterator[CaseInputs]:
        instance = self._get_instance(needs_goal)
        for index, (gamma, steps) in enumerate(zip(_GAMMAS, _STEPS, strict=True)):
            inputs = CaseInputs(exercise, instance, self._handout, gamma)
            inputs = add_random_tables(inputs, np.random.default_rng(index), (-2, 2), index)
            threshold = _THRESHOLD if exercise.has_input("threshold") else None
            yield replace(
                inputs, threshold=threshold, steps=steps if exercise.has_input("steps") else 1
            )

    def _list_fixed_gammas(
        self, function: Function, exercise: Exercise, spec: AlgorithmSpec
    ) -> list[tuple[float, ...]]:
        """Return the candidates for `gammas`: the constants that a function without gamma reads."""
        is_irrelevant = self._assignment.rewards in spec.case_options.expectation_only_rewards
        if exercise.has_input("gamma") or is_irrelevant or "gamma" not in spec.optional_inputs:
            return [()]
        source, variables = self._solution.source, self._solution.observations.variables
        names = [function.name, *sorted(source.find_reachable_names(function.name))]
        constants = [
            *(variables[name].value for name in names if name in variables),
            *exercise.defaults.values(),
            *(
                x
                for name in names
                if name in source.functions
                for x in source.functions[name].float_literals
            ),
        ]
        return [(float(x),) for x in dict.fromkeys([*constants, 1]) if x and 0.1 <= x <= 1]


def _find_returns(
    exercise: Exercise, spec: AlgorithmSpec, run: _Run, accepts: _Criterion
) -> tuple[str, ...]:
    """Return the `returns` of `exercise` that `accepts` the outputs of `run`, or () if none."""
    per_action = exercise.has_input("action")
    roles = [
        role
        for role in list_return_roles(per_state=exercise.has_input("state"), per_action=per_action)
        if get_output_name(role, per_action) in spec.outputs
    ]
    # Actions are also valid numbers, so the policy roles come first.
    roles.sort(key=lambda role: not get_output_name(role, per_action).startswith("policy"))
    gamma = None if exercise.has_input("gamma") else (*exercise.gammas, 1.0)[0]
    try:
        cases = [
            build_case(replace(case.inputs, exercise=exercise, gamma=gamma or case.inputs.gamma))
            for case, _ in run
        ]
    except IllConditionedCaseError:
        return ()

    def is_accepted(role: str, position: int | None) -> bool:
        return all(
            accepts(_judge_result(case, answer, role, position))
            for case, (_, answer) in zip(cases, run, strict=True)
        )

    if whole_role := next((role for role in roles if is_accepted(role, None)), None):
        return (whole_role,)
    first_result = (run[0][1].results or [None])[0]
    if isinstance(first_result, list) and 1 < len(first_result) <= _MAX_RESULT_COUNT:
        returns = tuple(
            next(
                (role for role in roles if is_accepted(role, position)),
                _select_ungraded_role(part, exercise),
            )
            for position, part in enumerate(first_result)
        )
        if set(returns) & set(roles):
            # An unexplained table with one row per state may be an incorrect result.
            ignored = [
                part for part, role in zip(first_result, returns, strict=True) if role == "ignored"
            ]
            table_length = cases[0].inputs.instance.mdp.n_states
            return () if any(_is_table(part, table_length) for part in ignored) else returns
    return ()


def _select_ungraded_role(result: Any, exercise: Exercise) -> str:
    """Return the role of a `result` of `exercise` that no algorithm explains."""
    if not isinstance(result, int):
        return "ignored"
    # A flag may arrive as 0 or 1. The old policy is random, so an improvement changes it.
    if result in (0, 1) and any(r.startswith("old_policy") for r in exercise.arguments.values()):
        return "changed" if result else "stable"
    return "count"


def _is_table(result: Any, state_count: int) -> bool:
    return isinstance(result, list) and len(result) == state_count


def _judge_result(case: Case, answer: Answer, role: str, position: int | None) -> Verdict:
    """Judge `answer` to `case`, or its part at `position`, as a result with `role`."""
    # As a sole result, a list of tables would be decoded as a tuple that starts with the answer.
    exercise = case.inputs.exercise.model_copy(update={"returns": (role, "ignored")})
    inputs = replace(case.inputs, exercise=exercise)
    # An action is graded in fewer states than those on which the function was called.
    graded_indices = list_call_indices(inputs) or [{}]
    calls = zip(list_call_indices(case.inputs) or [{}], answer.results or (), strict=False)
    graded = {tuple(index.values()) for index in graded_indices}
    results = [result for index, result in calls if tuple(index.values()) in graded]
    if position is not None:
        if not all(isinstance(result, list) and position < len(result) for result in results):
            return Verdict(case, answer)
        results = [result[position] for result in results]
    return judge_answer(
        Case(inputs, case.expected), Answer(results=[[result, None] for result in results])
    )


def _is_correct(verdict: Verdict) -> bool:
    return verdict.passed


def _is_decodable(verdict: Verdict) -> bool:
    return bool(verdict.tables)
