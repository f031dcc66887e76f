"""Finds the smallest public MDP that reproduces a failure, and derives its expected output."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from grader.assignment.schema import Assignment
from grader.grading.comparison import Verdict
from grader.grading.diagnosis import Finding, SimulatedOutputs, has_clear_error, match_simulation
from grader.grading.evidence import (
    build_evidence,
    find_max_error_index,
    format_actions,
    get_state_index,
)
from grader.grading.exercise_runner import Attempt
from grader.grading.session import (
    UNGRADED_TIME_FRACTION,
    Session,
    run_ungraded_cases,
    scale_time_limits,
)
from grader.grading.snippet import build_snippet
from grader.grading.source_map import SourceMap
from grader.grading.top_level import is_top_level_program
from grader.results import Counterexample
from grader.suite import CLEAR_ERROR_RATIO, AlgorithmTraits, Array, Backup, Case, CaseInputs

_MAX_CANDIDATES_PER_ROUND = 3  # for a named mistake
_MAX_SNIPPET_STATES = 64
_IN_PLACE_ORDERS = ("ascending", "descending")  # a derivation shows a synchronous backup


def find_counterexample(
    attempt: Attempt,
    verdicts: Sequence[Verdict],
    finding: Finding | None,
    session: Session,
    assignment: Assignment,
    source_map: SourceMap,
) -> Counterexample | None:
    """Return a small case that reproduces the failure of `attempt`, or None.

    Candidates run in `session`, and must show the mistake of `finding` if there is one. The
    fallback follows a failure in the public and diagnostic `verdicts`. The snippet uses the
    variables of `assignment`, and tracebacks quote `source_map`.
    """
    if assignment.is_parametric:
        return None  # the answer solves no other MDP, and the evidence shows its public call
    public_failures = [verdict for verdict in attempt.public_verdicts if not verdict.passed]
    if public_failures and not any(verdict.output_errors for verdict in public_failures):
        return None  # the traceback or the format error already explains the failure
    failures = [verdict for verdict in verdicts if verdict.answer and not verdict.passed]
    original = next(iter(failures), attempt.first_failure)
    limits = scale_time_limits(assignment.limits, UNGRADED_TIME_FRACTION)
    verdict = _search_examples(attempt, original, finding, session)
    if verdict is None:
        verdict, limits = _find_fallback(attempt, failures, session), assignment.limits
    if verdict is None:
        return None
    derivation = _format_derivation(verdict, attempt.cases.traits) if verdict.output_errors else ()
    sources = session.get_sources(attempt.plan)
    has_function = not is_top_level_program(attempt.plan.program, attempt.cases.exercise.name)
    is_small = _count_shown_states(verdict) <= _MAX_SNIPPET_STATES
    snippet = (
        build_snippet(verdict, assignment, attempt.plan.program, sources)
        if has_function and is_small
        else ""
    )
    return Counterexample(
        evidence=build_evidence(verdict, source_map, limits),
        derivation=tuple(derivation),
        snippet=snippet,
    )


def _count_shown_states(verdict: Verdict) -> int:
    instance = verdict.case.inputs.instance
    return instance.mdp.n_states - instance.padding


def _find_fallback(attempt: Attempt, failures: list[Verdict], session: Session) -> Verdict | None:
    """Return a public failure with a short snippet, or else a rescaled one of `failures`."""
    public_failures = [verdict for verdict in attempt.public_verdicts if not verdict.passed]
    if not public_failures:
        rescaled = attempt.cases.diagnostics.rescaled_cases.value
        cases = [rescaled[verdict.case] for verdict in failures if verdict.case in rescaled]
        verdicts = run_ungraded_cases(
            session, attempt.plan, cases[:_MAX_CANDIDATES_PER_ROUND], time_fraction=1
        )
        return next((each for each in verdicts if each.answer and not each.passed), None)
    small = (v for v in public_failures if _count_shown_states(v) <= _MAX_SNIPPET_STATES)
    return next((verdict for verdict in small if verdict.output_errors), None)


def _search_examples(
    attempt: Attempt, original: Verdict, finding: Finding | None, session: Session
) -> Verdict | None:
    simulated_outputs = finding.simulated_outputs if finding else None
    rounds = attempt.cases.diagnostics.example_rounds.value
    for cases in rounds:
        candidates = _select_candidates(cases, simulated_outputs)
        for verdict in run_ungraded_cases(session, attempt.plan, candidates):
            if _is_same_failure(
                verdict, original, simulated_outputs, has_handout_size=cases is rounds[-1]
            ):
                return verdict
    return None


def _select_candidates(cases: list[Case], simulated_outputs: SimulatedOutputs | None) -> list[Case]:
    """Return the cases on which the simulated mistake terminates with a clear error, or all."""
    if simulated_outputs is None:
        return cases
    candidates = (case for case in cases if has_clear_error(case, simulated_outputs))
    return list(islice(candidates, _MAX_CANDIDATES_PER_ROUND))


def _is_same_failure(
    verdict: Verdict,
    original: Verdict,
    simulated_outputs: SimulatedOutputs | None,
    has_handout_size: bool,
) -> bool:
    """Return whether `verdict` reproduces the failure `original`.

    Code may assume the handout's sizes, so an exception or a format error counts only with
    `has_handout_size`. A timeout counts only on a small MDP, which even slow code solves in time.
    """
    if verdict.passed or not verdict.answer:
        return False
    if verdict.output_errors:
        error, index = find_max_error_index(verdict)
        is_shown = get_state_index(error, index) < _count_shown_states(verdict)
        is_match = simulated_outputs is None or bool(match_simulation(verdict, simulated_outputs))
        return is_shown and is_match and error.error_ratio >= CLEAR_ERROR_RATIO
    if not original.answer:
        return False
    if verdict.answer.limit:
        return verdict.answer.limit == original.answer.limit and not has_handout_size
    if not has_handout_size:
        return False
    if verdict.answer.error and original.answer.error:
        return verdict.answer.error.type == original.answer.error.type
    return bool(verdict.format_error and original.format_error)


def _format_derivation(verdict: Verdict, traits: AlgorithmTraits) -> Iterator[str]:
    """Yield the lines of the Bellman equation, in numbers, for the state with the largest error."""
    inputs, q, basis = verdict.case.inputs, verdict.case.expected.q, verdict.case.expected.basis
    instance, backup = verdict.labelled_instance, traits.backup
    mdp, action_names = instance.mdp, instance.action_names
    error, index = find_max_error_index(verdict)
    is_in_place = inputs.policy is not None and inputs.exercise.sweep_order in _IN_PLACE_ORDERS
    if error.output in ("chance", *traits.underived_outputs) or is_in_place:
        return
    state = get_state_index(error, index)
    label = instance.format_state(state)
    step = index[0] if error.output.endswith("_by_step") else 0
    returned = verdict.tables[error.output][index]
    if (step == len(q) and q.ndim == 3) or (mdp.terminal[state] and backup is not Backup.NONE):
        value = 0 if mdp.state_rewards is None else mdp.state_rewards[state]
        reason = f"State {label} is terminal" if mdp.terminal[state] else "This is the last step"
        yield (
            f"{reason}: nothing follows, so V({label}) = {_format_number(value)}. "
            f"Yours is {_format_number(returned)}."
        )
        return
    if q.ndim == 3:
        q, basis = q[step], basis[step]

    actions = (
        [index[1]] if error.output == "q_values" else np.flatnonzero(mdp.selectable[state]).tolist()
    )
    follows_policy = inputs.policy is not None and error.output != "q_values"
    if inputs.policy is not None and follows_policy:
        actions = np.flatnonzero(inputs.policy[state]).tolist()
    if backup is not Backup.NONE:
        successors = np.unique(mdp.outcomes.next_state[mdp.outcomes.state == state])
        successors = successors[inputs.instance.value_mask[successors]]  # others are never added
        values = ", ".join(
            f"V({instance.format_state(other)}) = {_format_number(basis[other])}"
            for other in successors
        )
        if values:
            yield f"With {traits.basis_description}: {values}"
    for action in actions:
        sides = [f"Q({label}, {action_names[action]})"]
        if backup is not Backup.NONE:
            sides.append(_format_backup(inputs, state, action, basis, backup))
        yield " = ".join([*sides, _format_number(q[state, action])])

    if error.violates_tie_rule:
        yield (
            f"Ties go to the {inputs.exercise.ties} action, which is "
            f"{action_names[error.expected[index].argmax()]}. "
            f"Yours is {format_actions(returned != 0, action_names)}."
        )
        return
    if error.output.startswith("policy"):
        yield (
            f"The best is {action_names[q[state].argmax()]}. "
            f"Yours is {format_actions(returned != 0, action_names)}, "
            f"which gives up {_format_number(error.amount[index])}."
        )
        return
    if inputs.policy is not None and follows_policy:
        probabilities = inputs.policy[state]
        terms = " + ".join(_format_product(probabilities[a], q[state, a]) for a in actions)
        total = _format_number((probabilities[actions] * q[state, actions]).sum())
        yield f"Under the given policy, V({label}) = {terms} = {total}"
    elif error.output != "q_values":
        q_values = ", ".join(map(_format_number, q[state, actions]))
        yield f"V({label}) = max({q_values}) = {_format_number(q[state].max())}"
    yield f"Yours is {_format_number(returned)}."


def _format_backup(
    inputs: CaseInputs, state: int, action: int, values: Array, backup: Backup
) -> str:
    """Return the right-hand side of the equation for Q(`state`, `action`) under `values`."""
    mdp, gamma = inputs.instance.mdp, inputs.gamma
    outcomes = [outcome for outcome in inputs.instance.model.table[state][action] if outcome[0] > 0]
    expectation = " + ".join(
        _format_product(probability, values[next_state])
        for probability, next_state, _, _ in outcomes
    )
    if backup is Backup.EXPECTATION:
        return expectation
    if mdp.state_rewards is not None:
        state_reward = _format_number(mdp.state_rewards[state])
        return f"{state_reward} + {_format_number(gamma)} × ({expectation})"
    terms = []
    for probability, next_state, reward, terminated in outcomes:
        future = ", the end" if terminated else f" + {_format_product(gamma, values[next_state])}"
        terms.append(f"{_format_number(probability)} × ({_format_number(reward)}{future})")
    return " + ".join(terms)


def _format_number(value: float | Array) -> str:
    return f"{value + 0:.5g}"  # adding 0 turns -0.0 into 0.0


def _format_product(weight: float, value: float) -> str:
    factor = f"({_format_number(value)})" if value < 0 else _format_number(value)
    return f"{_format_number(weight)} × {factor}"
