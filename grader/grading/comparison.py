"""Judges decoded outputs: numbers against the case's tolerance, and policies by their regret."""

from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np

from grader.assignment.roles import FLAG_RESULTS
from grader.grading.decoding import (
    Answer,
    OutputFormatError,
    apply_labels,
    decode_results,
    validate_flags,
)
from grader.suite import DEFAULT_THRESHOLD, Array, Case, ProblemInstance, Tables

MAX_ERROR = 1e150  # replaces an infinite error, so that ratios and sums stay finite
_TIE_RULE_TOLERANCE = 0.01  # the probability that a policy may give to excluded actions


@dataclass(frozen=True)
class OutputError:
    """The error of one output at each index. It is 0 at indices that are not graded."""

    output: str
    expected: Array
    amount: Array
    tolerance: Array
    violates_tie_rule: bool = False  # the actions are optimal; `amount` is then a probability

    @property
    def ratios(self) -> Array:
        """`amount` as a multiple of `tolerance`, at each index."""
        return self.amount / self.tolerance

    @property
    def error_ratio(self) -> float:
        """The largest of `ratios`. The output is incorrect if it exceeds 1."""
        return float(self.ratios.max())


@dataclass(frozen=True)
class Verdict:
    """The answer to one case, its decoded tables and their errors."""

    case: Case
    answer: Answer | None  # None if an earlier case hit a limit
    tables: Tables = field(default_factory=dict)
    output_errors: tuple[OutputError, ...] = ()
    format_error: OutputFormatError | None = None
    passed: bool = False

    @property
    def labelled_instance(self) -> ProblemInstance:
        """The case's instance, with the course's state and action labels."""
        return apply_labels(self.case.inputs, self.answer).instance


def judge_answer(case: Case, answer: Answer | None) -> Verdict:
    """Decode `answer` and compare it with the expected output of `case`."""
    if answer is None or answer.results is None:
        return Verdict(case, answer)
    try:
        inputs = apply_labels(case.inputs, answer)
        tables = decode_results(answer.results, inputs, inputs.exercise.returns)
    except OutputFormatError as error:
        return Verdict(case, answer, format_error=error)
    output_errors = compute_output_errors(case, tables)
    passed = all(error.error_ratio <= 1 for error in output_errors)
    if passed and "policy" in tables and set(FLAG_RESULTS) & set(case.inputs.exercise.returns):
        old_policy_error = _compute_policy_error(case, "policy", case.inputs.old_policy)
        try:
            validate_flags(answer.results, case.inputs, old_policy_error.ratios > 1)
        except OutputFormatError as error:
            return Verdict(case, answer, tables, format_error=error)
    return Verdict(case, answer, tables, output_errors, passed=passed)


def compute_output_errors(case: Case, tables: Tables) -> tuple[OutputError, ...]:
    """Return the error of each of `tables` against the nearest output that `case` accepts."""
    if case.expected.follows_returned_policies and "policy_by_step" in tables:
        case = _follow_policies(case, tables["policy_by_step"])
    errors = tuple(_compute_output_error(case, output, table) for output, table in tables.items())
    for expected in case.expected.alternatives:
        # Errors are reported against the first form, which derivations describe.
        if any(error.error_ratio > 1 for error in errors):
            other_errors = compute_output_errors(Case(case.inputs, expected), tables)
            if all(error.error_ratio <= 1 or error.violates_tie_rule for error in other_errors):
                errors = other_errors
    return errors


def _follow_policies(case: Case, policies: Array) -> Case:
    """Return `case` with the values and action values that follow from the answer's `policies`.

    Rounding decides ties in policy iteration, and each choice changes all later iterates.
    """
    mdp, gamma, q = case.inputs.instance.mdp, case.inputs.gamma, case.expected.q.copy()
    transitions, rows = gamma * mdp.build_transitions(), []
    for index, policy in enumerate(policies[:-1], 1):
        system = np.eye(mdp.n_states) - np.einsum("sa,sat->st", policy, transitions)
        rows.append(np.linalg.solve(system, (policy * mdp.rewards).sum(axis=1)))
        q[index] = np.where(np.isfinite(q[index]), mdp.rewards + transitions @ rows[-1], -np.inf)
    accepted: dict[str, tuple[Array, ...]] = {"values_by_step": (np.array(rows),)}
    return Case(case.inputs, replace(case.expected, accepted=accepted, q=q))


def _compute_output_error(case: Case, output: str, table: Array) -> OutputError:
    if output.startswith("policy"):
        return _check_tie_rule(case, table, _compute_policy_error(case, output, table))
    errors = (
        compute_numeric_error(case, output, table, expected, case.expected.tolerance)
        for expected in case.expected.accepted[output]
    )
    return min(errors, key=lambda error: error.error_ratio)


def _check_tie_rule(case: Case, policy: Array, error: OutputError) -> OutputError:
    """Return the regret `error` of `policy`, or its violation of the tie rule if it is optimal."""
    is_excluded = case.expected.excluded_actions
    if is_excluded is None or error.error_ratio > 1:
        return error
    amount = (policy * is_excluded).sum(axis=-1) * case.inputs.instance.decision_mask
    if amount.max() <= _TIE_RULE_TOLERANCE:
        return error
    expected = np.where(is_excluded, -np.inf, error.expected)
    tolerance = np.full(amount.shape, _TIE_RULE_TOLERANCE)
    return OutputError(error.output, expected, amount, tolerance, violates_tie_rule=True)


def compute_error_ratio(case: Case, tables: Tables) -> float:
    """Return the largest error of `tables` on `case`, as a multiple of its tolerance."""
    return max(gap.error_ratio for gap in compute_output_errors(case, tables))


def compute_numeric_error(
    case: Case, output: str, table: Array, expected: Array, tolerance: float
) -> OutputError:
    """Return `|table - expected|` at the indices of `output` that `case` grades.

    NaN and infinite entries have the error MAX_ERROR.
    """
    instance = case.inputs.instance
    state_mask = instance.q_mask if output == "q_values" else instance.value_mask
    is_graded = True if output == "chance" else state_mask
    with np.errstate(invalid="ignore"):  # both may be -inf for an unavailable action
        difference = np.where(np.isnan(table), np.inf, np.abs(table - expected))
    amount = np.where(is_graded, np.minimum(difference, MAX_ERROR), 0)
    return OutputError(output, expected, amount, np.full(amount.shape, tolerance))


def compute_regret(case: Case, policy: Array, q: Array) -> Array:
    """Return the one-step regret of `policy` under `q` in each state that `case` grades, else 0."""
    action_gaps = np.minimum(q.max(axis=-1, keepdims=True) - q, MAX_ERROR)
    return np.asarray((policy * action_gaps).sum(axis=-1) * case.inputs.instance.decision_mask)


def compute_regret_tolerance(case: Case, q: Array) -> Array:
    """Return the regret under `q` up to which a correct answer to `case` may choose each action.

    A value error of e shifts the gap between action a and the best action by at most
    gamma * e * |P(a) - P(best)|.
    """
    error_bound = case.expected.value_error_bound
    tie_margin = DEFAULT_THRESHOLD + 2 * (0 if error_bound else case.expected.tolerance)
    if error_bound < DEFAULT_THRESHOLD:
        return np.full(q.shape, tie_margin + 2 * error_bound)
    transitions = case.inputs.instance.mdp.build_transitions()
    best_transitions = transitions[np.arange(len(q)), q.argmax(axis=1)]
    distances = np.abs(transitions - best_transitions[:, None]).sum(axis=2)
    return np.asarray(tie_margin + case.inputs.gamma * error_bound * distances)


def _compute_policy_error(case: Case, output: str, policy: Array) -> OutputError:
    def compute_error(q: Array) -> OutputError:
        regret = compute_regret(case, policy, q)
        tolerance = (policy * compute_regret_tolerance(case, q)).sum(axis=-1)
        return OutputError(output, case.expected.q, regret, tolerance)

    error = compute_error(case.expected.q)
    if not case.expected.accepts_stable_policy or not error.amount.any():
        return error
    losses = _compute_value_losses(case, policy)
    stability_error = error
    if error.error_ratio > 1:
        # Policy iteration stops at a policy that is greedy for its own, slightly imprecise, values.
        transitions = case.inputs.instance.mdp.build_transitions()
        stability_error = compute_error(case.expected.q - case.inputs.gamma * transitions @ losses)
    if stability_error.error_ratio > 1:
        return error
    # Small one-step regrets can add up to a large loss. Only the tolerance is rescaled, so the
    # error still identifies the states with the largest regret.
    loss_ratio = losses[case.inputs.instance.decision_mask].max() / _compute_loss_tolerance(case)
    if loss_ratio > 1:
        tolerance = np.full(error.amount.shape, error.amount.max() / loss_ratio)
        return replace(error, tolerance=tolerance)
    return stability_error


def _compute_value_losses(case: Case, policy: Array) -> Array:
    """Return V* - V^policy for each state: the discounted sum of the regrets of `policy`."""
    mdp, outcomes = case.inputs.instance.mdp, case.inputs.instance.mdp.outcomes
    regrets = case.expected.basis - (policy * np.maximum(case.expected.q, -MAX_ERROR)).sum(axis=1)
    system = np.eye(mdp.n_states)
    weights = case.inputs.gamma * mdp.continuation * policy[outcomes.state, outcomes.action]
    np.subtract.at(system, (outcomes.state, outcomes.next_state), weights)
    return np.asarray(np.linalg.solve(system, regrets), dtype=float)


@lru_cache(maxsize=256)
def _compute_loss_tolerance(case: Case) -> float:
    """Return half the value loss of the best constant or uniform policy.

    The result is at least `value_error_bound`, which is what a tie margin can lose.
    """
    mdp, mask = case.inputs.instance.mdp, case.inputs.instance.decision_mask
    rows = [*np.eye(mdp.n_actions), np.full(mdp.n_actions, 1 / mdp.n_actions)]
    # Where a row has an unavailable action, the policy is uniform over the available ones.
    uniform = mdp.selectable / mdp.selectable.sum(axis=1, keepdims=True)
    policies = (np.where((~mdp.selectable @ row)[:, None] > 0, uniform, row) for row in rows)
    losses = (_compute_value_losses(case, policy) for policy in policies)
    return max(min(float(loss[mask].max()) for loss in losses) / 2, case.expected.value_error_bound)
