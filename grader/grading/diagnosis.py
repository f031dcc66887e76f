"""Names a mistake, but only if the answers to all cases match that mistake and no other.

Also detects blank and typed-in answers. No evidence depends on the run's seed, so the mistake id
does not either.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from grader.grading.comparison import (
    MAX_ERROR,
    Verdict,
    compute_error_ratio,
    compute_numeric_error,
    compute_regret,
)
from grader.grading.decoding import (
    IncorrectFlagError,
    InvalidDistributionError,
    OutputFormatError,
    UnavailableActionError,
    decode_results,
    match_returns,
)
from grader.grading.exercise_runner import Attempt
from grader.grading.loop_bounds import select_hidden_cases
from grader.grading.session import Session, run_ungraded_cases
from grader.grading.source_analysis import FunctionSource, find_numbers
from grader.suite import (
    CLEAR_ERROR_RATIO,
    DEFAULT_THRESHOLD,
    ROUNDING_TOLERANCE,
    Array,
    Case,
    ExerciseCases,
    MistakeSignature,
    SimulatedOutput,
    Tables,
)

SimulatedOutputs = Mapping[Case, SimulatedOutput | None]

# If a key and one of its values both match, the key is reported: it is true in either case.
_SUBSUMED_MISTAKES = {
    "gamma-not-passed-on": {"gamma-ignored"},
    "stops-after-one-sweep": {"stops-too-early"},
}
_MISTAKE_BY_UNREAD_ROLE = {
    "gamma": "gamma-ignored",
    "policy": "policy-ignored",
    "policy_matrix": "policy-ignored",
    "values": "argument-ignored",
    "q_values": "argument-ignored",
    "steps": "argument-ignored",
}


@dataclass(frozen=True)
class Finding:
    """A mistake id, and the sentence that tells the student what was observed."""

    mistake: str
    text: str
    simulated_outputs: SimulatedOutputs | None = None  # that match the student's answers


_BLANK = Finding("left-blank", "Your function computes nothing from its inputs.")
_TYPED_IN = Finding(
    "typed-in-answer", "The numbers that your function returns are typed into its code."
)
UNANSWERED_MISTAKES = (_BLANK.mistake, _TYPED_IN.mistake)
_MIN_INTEGER_RUN = 8  # a shorter run of small integers can be a coincidence


def diagnose_attempt(
    attempt: Attempt, verdicts: Sequence[Verdict], source: FunctionSource | None, session: Session
) -> Finding | None:
    """Return the mistake of a failed `attempt`, whose function is `source`, or None.

    The evidence is `verdicts`, from `collect_public_verdicts`. Tie-breakers run in `session`.
    """
    cases = attempt.cases

    def run_tie_breakers() -> list[Verdict]:
        return run_ungraded_cases(session, attempt.plan, cases.diagnostics.tie_breakers.value)

    return diagnose_verdicts(verdicts, cases, run_tie_breakers, source)


def collect_public_verdicts(attempt: Attempt, session: Session) -> list[Verdict]:
    """Return the verdicts of `attempt` on its public cases, and on the diagnostic ones.

    Diagnostic cases are fixed, and run in `session` instead of the hidden ones.
    """
    public_verdicts = attempt.public_verdicts if attempt.cases.public_share else []
    return public_verdicts + _run_diagnostic_cases(attempt, session)


def _run_diagnostic_cases(attempt: Attempt, session: Session) -> list[Verdict]:
    if not attempt.hidden_verdicts:
        return []
    sources = session.get_sources(attempt.plan)
    cases = select_hidden_cases(attempt.cases.diagnostics.cases.value, sources)
    if any(verdict.answer and verdict.answer.limit for verdict in attempt.public_verdicts):
        return run_ungraded_cases(session, attempt.plan, cases)
    # Under shorter time limits, slow code would be diagnosed as `never-finishes`.
    return run_ungraded_cases(session, attempt.plan, cases, time_fraction=1)


def diagnose_verdicts(
    verdicts: Sequence[Verdict],
    cases: ExerciseCases,
    run_tie_breakers: Callable[[], Sequence[Verdict]],
    source: FunctionSource | None,
) -> Finding | None:
    """Return the one mistake that explains `verdicts` of the function `source`, or None.

    `cases` supplies the mistake signatures. `run_tie_breakers` is called only if several match.
    """
    answered = [verdict for verdict in verdicts if verdict.answer]
    if all(verdict.passed for verdict in answered):
        return None
    if finding := _diagnose_format(answered) or _diagnose_tie_rule(answered):
        return finding
    signatures = cases.diagnostics.signatures.value
    findings = _match_signatures(answered, signatures)
    if len(findings) > 1:
        candidates = [signature for signature in signatures if signature.mistake in findings]
        tie_breakers = [verdict for verdict in run_tie_breakers() if verdict.answer]
        findings = _match_signatures([*answered, *tie_breakers], candidates)
    if len(findings) == 1:
        return findings.popitem()[1]
    return _diagnose_symptoms(answered, source, cases.traits.is_solver)


def match_simulation(verdict: Verdict, simulated_outputs: SimulatedOutputs) -> bool | None:
    """Return whether `verdict` matches `simulated_outputs`, or None if they have no prediction."""
    case, simulated = verdict.case, simulated_outputs[verdict.case]
    if simulated is None:
        return None
    for output, table in verdict.tables.items():
        if output.startswith("policy"):
            max_regret = compute_regret(case, table, simulated.preference).max()
            if max_regret > DEFAULT_THRESHOLD + 2 * ROUNDING_TOLERANCE:
                return False
        else:
            expected = simulated.tables[output]
            rounding_error = ROUNDING_TOLERANCE * float(
                np.abs(expected[~np.isneginf(expected)]).max(initial=0)
            )
            tolerance = 2 * case.expected.tolerance + rounding_error
            # Errors are capped, so the tolerance of a divergent simulation would admit any table.
            if tolerance >= MAX_ERROR and (np.abs(table) < MAX_ERROR).all():
                return False
            if not compute_numeric_error(case, output, table, expected, tolerance).error_ratio <= 1:
                return False
    return bool(verdict.tables)


def has_clear_error(case: Case, simulated_outputs: SimulatedOutputs) -> bool:
    """Return whether `simulated_outputs` reaches CLEAR_ERROR_RATIO on `case`."""
    simulated = simulated_outputs[case]
    if simulated is None:
        return False
    return compute_error_ratio(case, simulated.tables) >= CLEAR_ERROR_RATIO


def _is_discriminating(verdict: Verdict, simulated_outputs: SimulatedOutputs) -> bool:
    """Return whether the simulation is clearly incorrect, and its match is not due to ties."""
    simulated = simulated_outputs[verdict.case]
    if simulated is None or not has_clear_error(verdict.case, simulated_outputs):
        return False
    preference = simulated.preference[..., verdict.case.inputs.instance.decision_mask, :]
    is_best = preference >= preference.max(axis=-1, keepdims=True) - DEFAULT_THRESHOLD
    untied_fraction = (is_best.sum(axis=-1) == 1).mean()
    has_numeric_output = any(not output.startswith("policy") for output in verdict.tables)
    return bool(untied_fraction > 0.5) or has_numeric_output


def _match_signatures(
    verdicts: Sequence[Verdict], signatures: Sequence[MistakeSignature]
) -> dict[str, Finding]:
    """Return a finding, by mistake id, for each of `signatures` that matches all `verdicts`."""
    failed = [verdict for verdict in verdicts if not verdict.passed and verdict.tables]
    if not failed or all(_is_zero(verdict.tables) for verdict in verdicts):
        return {}
    # A failed case excludes most signatures, and low gammas are the fastest to simulate.
    ordered = sorted(verdicts, key=lambda verdict: (verdict.passed, verdict.case.inputs.gamma))
    findings: dict[str, Finding] = {}
    for signature in signatures:
        if signature.mistake in findings:
            continue
        for outputs in signature.outputs:
            is_consistent = all(match_simulation(v, outputs) is not False for v in ordered)
            if is_consistent and any(_is_discriminating(v, outputs) for v in failed):
                text = f"Your answers match what you get when {signature.description}."
                findings[signature.mistake] = Finding(signature.mistake, text, outputs)
                break
    subsumed = {other for mistake in findings for other in _SUBSUMED_MISTAKES.get(mistake, ())}
    return {mistake: finding for mistake, finding in findings.items() if mistake not in subsumed}


def _is_zero(tables: Tables) -> bool:
    numbers = [table for output, table in tables.items() if not output.startswith("policy")]
    return bool(numbers) and not any(np.nan_to_num(table, nan=1).any() for table in numbers)


def _diagnose_format(verdicts: Sequence[Verdict]) -> Finding | None:
    """Return the mistake that explains the format errors of `verdicts`, or None."""
    if all(v.passed or isinstance(v.format_error, IncorrectFlagError) for v in verdicts):
        text = "Your policy is correct, but not the flag that says whether it changed."
        return Finding("wrong-stability-flag", text)
    malformed = [verdict for verdict in verdicts if verdict.format_error and not verdict.tables]
    if malformed and all(isinstance(v.format_error, UnavailableActionError) for v in malformed):
        return Finding("unavailable-action", "Your policy takes an action that its state lacks.")
    if not malformed or any(v.passed and v.case.inputs.values is None for v in verdicts):
        return None
    is_always_malformed = len(malformed) == len(verdicts)
    results = [result for v in malformed if v.answer for result in v.answer.results or ()]
    if is_always_malformed and all(result is None for result in results):
        return Finding("nothing-returned", "Your function returns None.")
    returns = match_returns(next(iter(results), None), verdicts[0].case.inputs.exercise.returns)
    reversed_returns = returns[::-1] if len(returns) > 1 else ("ignored", *returns)
    if all(_is_correct_as(verdict, reversed_returns) for verdict in malformed):
        text = "Your results are correct, but they come in the opposite order."
        return Finding("swapped-results", text)
    if returns in (("action",), ("policy",)) and all(map(_is_best_value, malformed)):
        return Finding("value-for-action", "Your function returns the value of the best action.")
    if all(v.passed or isinstance(v.format_error, InvalidDistributionError) for v in verdicts):
        text = "The policy that you return has rows that are not probabilities."
        return Finding("not-a-distribution", text)
    has_shape_errors = all(str(v.format_error).startswith("It returned") for v in malformed)
    if is_always_malformed and has_shape_errors:
        text = "Your function's result does not have the shape that the exercise asks for."
        return Finding("wrong-shape", text)
    return None


def _diagnose_tie_rule(verdicts: Sequence[Verdict]) -> Finding | None:
    """Return `wrong-tie-break` if a violated tie rule is the only error of `verdicts`."""
    errors = [error for v in verdicts for error in v.output_errors if error.error_ratio > 1]
    if all(v.output_errors for v in verdicts) and all(e.violates_tie_rule for e in errors):
        rule = verdicts[0].case.inputs.exercise.ties
        text = f"Your actions are optimal, but of several tied ones you do not return the {rule}."
        return Finding("wrong-tie-break", text)
    return None


def _decode_as(verdict: Verdict, returns: Sequence[str]) -> Tables:
    """Decode the results of `verdict` with the roles `returns`. Return {} if they are malformed."""
    assert verdict.answer and verdict.answer.results is not None
    try:
        return decode_results(verdict.answer.results, verdict.case.inputs, returns)
    except OutputFormatError:
        return {}


def _is_correct_as(verdict: Verdict, returns: Sequence[str]) -> bool:
    tables = _decode_as(verdict, returns)
    return bool(tables) and compute_error_ratio(verdict.case, tables) <= 1


def _is_best_value(verdict: Verdict) -> bool:
    """Return whether the result is the best action's value, with or without reward and discount.

    With state rewards, neither changes which action is best.
    """
    inputs, expected = verdict.case.inputs, verdict.case.expected
    role = "value" if inputs.exercise.has_input("state") else "values"
    values = _decode_as(verdict, [role]).get("values")
    if values is None:
        return False
    best_q = expected.q.max(axis=1)
    best_expectation = (expected.q - inputs.instance.mdp.rewards).max(axis=1) / inputs.gamma
    return any(
        (np.abs(values - best)[inputs.instance.decision_mask] <= 2 * expected.tolerance).all()
        for best in (best_q, best_expectation)
    )


def _diagnose_symptoms(
    verdicts: Sequence[Verdict], source: FunctionSource | None, is_solver: bool
) -> Finding | None:
    """Return a finding that states an observed behavior without claiming its cause, or None."""
    failed = [verdict for verdict in verdicts if not verdict.passed and verdict.answer]
    answers = [verdict.answer for verdict in failed if verdict.answer]
    if all(answer.limit == "cpu" for answer in answers):
        return Finding("never-finishes", "Your function was still computing at the time limit.")
    if all(_is_zero(verdict.tables) for verdict in verdicts):
        return Finding("all-zeros", "Your function returns zeros for every input.")
    # An unread argument explains an incorrect result, but never an exception. The source must
    # confirm it, because the harness inspects bytecode, from which dead code is removed.
    unread_roles = answers[0].unread if any(verdict.tables for verdict in failed) else ()
    for name, role in verdicts[0].case.inputs.exercise.arguments.items():
        mistake = _MISTAKE_BY_UNREAD_ROLE.get(role)
        if mistake and role in unread_roles and source and source.ignores_parameter(name):
            text = f"Your function never reads the argument that the handout calls `{name}`."
            return Finding(mistake, text)
    if all(answer.after_overwriting for answer in answers):
        text = (
            "Your function is correct at first. It fails only after a call has changed one of the "
            "handout's arrays."
        )
        return Finding("handout-overwritten", text)
    has_only_output_errors = all(verdict.output_errors for verdict in failed)
    value_errors = [error for v in failed for error in v.output_errors if error.output != "policy"]
    has_correct_values = value_errors and all(error.error_ratio <= 1 for error in value_errors)
    if is_solver and has_only_output_errors and has_correct_values:
        text = "Your values are correct in every case, but your policy is not greedy for them."
        return Finding("policy-not-greedy", text)
    return None


def detect_unanswered(
    source: FunctionSource | None, public_verdicts: Sequence[Verdict]
) -> Finding | None:
    """Return `left-blank` or `typed-in-answer`, which earn nothing even if they pass, or None.

    The evidence is `public_verdicts` and the function's `source`, which is None if not found.
    """
    if source and source.is_boilerplate:
        # Only its own literals count: a template may return a global that another cell typed in.
        numbers = np.fromiter(find_numbers(source.body), float)
        has_table = len(numbers) >= _MIN_INTEGER_RUN and len(set(numbers)) > 2
        # A single literal can pass, for example a string of digits.
        has_passed = len(numbers) > 0 and any(verdict.passed for verdict in public_verdicts)
        is_typed_in = has_table or has_passed or _find_literal_outputs(public_verdicts, numbers)
        return _TYPED_IN if is_typed_in else _BLANK
    if source and _looks_up_results(source, public_verdicts):
        return _TYPED_IN
    answers = [verdict.answer for verdict in public_verdicts if verdict.answer]
    if source and source.function:
        # A course's blank may call a helper that raises or exits.
        errors = [answer.error for answer in answers]
        aborts = all(e and (e.is_placeholder or e.type == "SystemExit") for e in errors)
        return _BLANK if errors and aborts and source.is_single_call else None
    is_stub = all(not a.computes and a.error and a.error.is_placeholder for a in answers)
    return _BLANK if answers and is_stub else None


def _looks_up_results(source: FunctionSource, verdicts: Sequence[Verdict]) -> bool:
    """Return whether `source` passes a case with literals that it cannot have computed."""
    passed = [verdict for verdict in verdicts if verdict.passed]
    if not passed:
        return False
    code = source.find_reachable_code()
    is_long = any(v.case.inputs.instance.decision_mask.sum() >= _MIN_INTEGER_RUN for v in passed)
    for output in _find_literal_outputs(verdicts, np.fromiter(find_numbers(code), float)):
        is_policy = output.startswith("policy")
        has_fractions = not is_policy and any((v.tables[output] % 1).any() for v in passed)
        # A computation can end at its initial policy or at one literal, but not at a value table.
        may_be_computed = (is_policy or output == "chance") and source.reads_mdp(code)
        if (has_fractions or is_long) and not may_be_computed:
            return True
    return False


def _find_literal_outputs(verdicts: Sequence[Verdict], numbers: Array) -> list[str]:
    """Return the outputs that are a run of `numbers` in each of `verdicts` that is evidence."""
    matches: defaultdict[str, set[bool | None]] = defaultdict(set)
    for verdict in verdicts:
        for output in verdict.tables:
            matches[output].add(_match_literals(verdict, output, numbers))
    return [output for output, outcomes in matches.items() if outcomes - {None} == {True}]


def _match_literals(verdict: Verdict, output: str, numbers: Array) -> bool | None:
    """Return whether `output` occurs in `numbers`, or None if it is too uniform to be evidence."""
    table, decision_mask = verdict.tables[output], verdict.case.inputs.instance.decision_mask
    if output == "chance":
        return bool(np.isin(table, numbers).all()) if (table.round() != table).any() else None
    is_policy = output.startswith("policy")
    state_axis = int(output.endswith("_by_step"))
    forms = [table.argmax(axis=-1), table] if is_policy else [table]
    if len(np.unique(forms[0].compress(decision_mask, axis=state_axis))) < (2 if is_policy else 3):
        return None
    for form in forms:
        # Decoding may replace the entries of terminal states, and a dict may leave them out.
        trailing_axes = [1] * (form.ndim - 1 - state_axis)
        mask = np.broadcast_to(decision_mask.reshape(-1, *trailing_axes), form.shape).ravel()
        layouts = np.flatnonzero(mask), np.arange(mask.sum())
        if any(_contains_run(numbers, form.ravel()[mask], offsets) for offsets in layouts):
            return True
    return False


def _contains_run(numbers: Array, entries: Array, offsets: np.ndarray) -> bool:
    """Return whether `numbers[start + offsets]` equals `entries` for some start."""
    if len(numbers) <= offsets[-1]:
        return False
    windows = sliding_window_view(numbers, int(offsets[-1]) + 1)
    starts = np.arange(len(windows))
    for offset, entry in zip(offsets, entries, strict=True):
        starts = starts[windows[starts, offset] == entry]
    return bool(starts.size)
