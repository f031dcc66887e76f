"""Each mistake, blank or typed-in answer gets its own id and fails only its exercise."""

from functools import cache
from unittest.mock import Mock

import numpy as np
import pytest

import reference
from grader.algorithms.mdp_data import get_mdp
from grader.algorithms.mistakes.repairs import REPAIR_MISTAKES
from grader.algorithms.registry import MISTAKES
from grader.assignment.loading import find_assignment
from grader.grading.comparison import Verdict
from grader.grading.diagnosis import match_simulation
from grader.suite import SimulatedOutput
from tests.grader.algorithms.families.test_variants import VARIANT_MISTAKES
from tests.marking import (
    get_exercise_result,
    get_failed_exercises,
    get_suite,
    grade_notebook,
    mark_slow_after_first,
)
from tests.notebooks import NO_ABS, build_solution_notebook

STOPPING_RULE = "np.abs(new - old).max() < epsilon"
MAX_EXPRESSION = "expected_values(s, old).max()"
Q_UPDATE = "q[a] += p * (reward + gamma * V[to])"
EXPECTATION = "transition_array[state] @ v_array"
LAST_NON_TERMINAL_STATE = (STOPPING_RULE, "np.abs(new - old)[~is_final_array][-1] < epsilon")
CANCELLING = (STOPPING_RULE, "abs(new.sum() - old.sum()) < epsilon")
HUNDRED_SWEEPS = """
    def value_iteration(gamma=0.95, epsilon=0.001, display=False):
        v = np.zeros(16)
        for _ in range(100):
            v = reward_array + gamma * ~is_final_array * (transition_array @ v).max(axis=1)
        return v
"""
THREE_ROUNDS = """
    def policy_iteration(gamma, initial_policy=None, policy_evaluation_function=policy_evaluation):
        policy = [1] * 16 if initial_policy is None else initial_policy
        for _ in range(3):
            policy = (transition_array @ policy_evaluation_function(policy, gamma)).argmax(axis=1)
        return policy
"""
SOFTMAX = """
    def policy_improvement(env, V, gamma=1):
        weights = np.exp(50 * np.array([q_from_v(env, V, s, gamma) for s in range(env.nS)]))
        return weights / weights.sum(axis=1, keepdims=True)
"""

MISTAKE_CASES = [
    ("inf581", "value_iteration", "gamma-ignored", ("gamma * ahead", "0.9 * ahead")),
    ("inf581", "value_iteration", "terminal-keeps-paying", ("0 if is_final_array[s] else ", "")),
    ("inf581", "value_iteration", "terminal-worth-nothing", ("reward_array[s] +", "reward_array[s] * (not is_final_array[s]) +")),
    ("inf581", "value_iteration", "terminal-states-typed-in", ("is_final_array[s]", "s in {5, 7, 11, 12, 15}")),
    ("inf581", "value_iteration", "reward-left-out", ("reward_array[s] +", "reward_array[s] * is_final_array[s] +")),
    ("inf581", "value_iteration", "reward-discounted", ("reward_array[s] + gamma * ahead", "gamma * (reward_array[s] + ahead)")),
    ("inf581", "value_iteration", "no-absolute-value", NO_ABS["value_iteration"]),
    ("inf581", "value_iteration", "no-absolute-value", (STOPPING_RULE, "abs(np.max(new - old)) < epsilon")),
    ("inf581", "value_iteration", "stops-after-one-sweep", ("new.copy()", "new[:]")),
    ("inf581", "value_iteration", "stops-too-early", (STOPPING_RULE, "(np.abs(new - old) < epsilon).any()")),
    ("inf581", "value_iteration", "stops-too-early", (STOPPING_RULE, "((new - old) ** 2).sum() < epsilon")),
    ("inf581", "value_iteration", "stops-too-early", HUNDRED_SWEEPS),
    ("inf581", "value_iteration", "stops-too-early", LAST_NON_TERMINAL_STATE),
    ("inf581", "value_iteration", "stops-too-early", CANCELLING),
    ("inf581", "value_iteration", "values-truncated", ("np.zeros(len(states))", "np.array([0] * 16)")),
    ("inf581", "value_iteration", "next-state-ignored", (MAX_EXPRESSION, "old[s]")),
    ("inf581", "value_iteration", "reward-of-next-state", ("reward_array[s] + gamma * ahead", "reward_array[s] if is_final_array[s] else max(expected_values(s, reward_array + gamma * old))")),
    ("inf581", "value_iteration", "threshold-ignored", ("< epsilon", "< 1e-3")),
    ("inf581", "value_iteration", "max-from-zero", (MAX_EXPRESSION, "expected_values(s, old).max(initial=0)")),
    ("inf581", "value_iteration", "mean-for-max", (MAX_EXPRESSION, "sum(expected_values(s, old)) / 4")),
    ("inf581", "value_iteration", "min-for-max", (MAX_EXPRESSION, "min(expected_values(s, old))")),
    ("inf581", "value_iteration", "last-state-skipped", ("for s in states", "for s in range(15)")),
    ("inf581", "value_iteration", "all-zeros", ("reward_array[s] + ", "")),
    ("inf581", "value_iteration", "nothing-returned", ("return new", "break")),
    ("inf581", "value_iteration", "wrong-shape", ("return new", "return new[:-1]")),
    ("inf581", "value_iteration", "never-finishes", ("< epsilon", "< -epsilon")),
    ("inf581", "value_iteration", "left-blank", "def value_iteration(gamma=0.95, epsilon=0.001, display=False):\n    pass"),
    ("inf581", "value_iteration", "not-defined", None),
    ("inf581", "greedy_policy", "value-for-action", ("argmax", "max")),
    ("inf581", "greedy_policy", "min-for-max", ("argmax(", "argmax(-")),
    ("inf581", "greedy_policy", "probabilities-dropped", (EXPECTATION, "(transition_array[state] > 0) @ v_array")),
    ("inf581", "greedy_policy", "one-outcome-only", (EXPECTATION, "v_array[transition_array[state].argmax(1)]")),
    ("inf581", "greedy_policy", "argument-ignored", ("@ v_array", "@ reward_array")),
    ("inf581", "policy_evaluation", "system-transposed", ("gamma * moves", "gamma * moves.T")),
    ("inf581", "policy_evaluation", "system-wrong-sign", (", reward_array)", ", -reward_array)")),
    ("inf581", "policy_evaluation", "policy-ignored", ("policy[s]", "0")),
    ("inf581", "policy_evaluation", "handout-overwritten", ("return np.linalg", "reward_array[:] = np.linalg.solve(np.eye(16) - gamma * moves, reward_array); return reward_array  # ")),
    ("inf581", "policy_evaluation", "syntax-error", ("gamma):", "gamma)")),
    ("inf581", "policy_iteration", "stops-too-early", ("previous == current", "True")),
    ("inf581", "policy_iteration", "stops-too-early", THREE_ROUNDS),
    ("inf581", "policy_iteration", "typed-in-answer", "def policy_iteration(gamma, a=None, b=None):\n    return np.array([0, 3, 0, 3, 0, 0, 0, 0, 3, 1, 0, 0, 0, 2, 1, 0])"),
    ("udacity", "q_from_v", "reward-not-weighted", (Q_UPDATE, "q[a] += reward + p * gamma * V[to]")),
    ("udacity", "q_from_v", "next-state-ignored", ("V[to]", "V[s]")),
    ("udacity", "q_from_v", "one-outcome-only", ("+=", "=")),
    ("udacity", "q_from_v", "repeats-overwritten", ("in env.P[s][a]", "in {o[1]: o for o in env.P[s][a]}.values()")),
    ("udacity", "q_from_v", "environment-ignored", ("q_from_v(env,", "q_from_v(lake,")),
    ("udacity", "policy_improvement", "not-a-distribution", ("return np", "return 0.25 + np")),
    ("udacity", "policy_iteration", "gamma-not-passed-on", ("(env, V, gamma)", "(env, V)")),
    ("udacity", "policy_iteration", "gamma-not-passed-on", ("policy, gamma, theta)", "policy)")),
    ("udacity", "policy_iteration", "gamma-not-passed-on", ("policy, gamma, theta)", "policy, theta)")),
    ("udacity", "policy_iteration", "swapped-results", ("return policy, V", "return V, policy")),
    ("udacity", "truncated_policy_evaluation", "wrong-sweep-count", ("range(max_it)", "range(1, max_it)")),
    ("udacity", "truncated_policy_evaluation", "values-restarted", ("    for sweep", "    V = 0 * V\n    for sweep")),
    ("udacity", "value_iteration", "values-never-fall", ("q_from_v(env, V, s, gamma).max()", "max(V[s], *q_from_v(env, V, s, gamma))")),
    ("udacity", "value_iteration", "policy-not-greedy", ("policy_improvement(env, V, gamma)", "np.full((16, 4), 0.25)")),
    ("russell-norvig", "hill_climbing", "min-for-max", ("return max", "return min")),
    ("russell-norvig", "q_function", "mean-for-max", ("max(Q[to])", "np.mean(Q[to])")),
    ("russell-norvig", "utility", "gamma-ignored", ("gamma * ", "")),
]  # fmt: skip

UNANSWERED_MISTAKES = ("left-blank", "typed-in-answer")
pytestmark = pytest.mark.usefixtures("without_repair")


@cache
def grade_three_mistakes(seed):
    content = build_solution_notebook(
        **NO_ABS,
        greedy_policy=(EXPECTATION, "(transition_array[state] > 0) @ v_array"),
        policy_iteration=THREE_ROUNDS,
    )
    result = grade_notebook(content, seed=seed)
    return result.score, get_failed_exercises(result)


def grade_body(assignment, name, body, before=()):
    """Grade a solved notebook in which `name` has `body` and follows the cells in `before`."""
    exercise = get_suite(assignment).exercises[name].exercise
    source = f"def {name}({', '.join(exercise.arguments)}):\n    " + body.replace("\n", "\n    ")
    content = build_solution_notebook(assignment, **{name: None}, after=[*before, source])
    return get_exercise_result(
        grade_notebook(content, assignment, only=[name], cpu_seconds=1), name
    )


def solve_public_cases(assignment, name):
    """Return the optimal values and policy for each public gamma."""
    inputs = [case.inputs for case in get_suite(assignment).exercises[name].public_cases]
    solutions = {
        i.gamma: reference.policy_iteration(get_mdp(i.instance.mdp), min(i.gamma, 1 - 1e-12))
        for i in inputs
    }
    values = {gamma: solution.values.round(9).tolist() for gamma, solution in solutions.items()}
    return values, {gamma: solution.policy.tolist() for gamma, solution in solutions.items()}


@pytest.mark.parametrize(("assignment", "exercise", "mistake", "change"), MISTAKE_CASES)
def test_diagnosis_known_mistake_is_named_and_fails_one_exercise(
    assignment, exercise, mistake, change
):
    content = build_solution_notebook(assignment, **{exercise: change})
    result = grade_notebook(content, assignment, cpu_seconds=1)
    assert get_failed_exercises(result) == {exercise: mistake}
    assert (
        get_exercise_result(result, exercise).score
        < get_exercise_result(result, exercise).max_score
    )


def test_mistake_cases_all_catalogue_ids_are_covered():
    # No built-in assignment has a linear program; test_linear_programming.py covers those ids.
    expected = {mistake for mistake in MISTAKES if not mistake.startswith("lp-")}
    expected -= {mistake.id for mistake in REPAIR_MISTAKES}  # see test_repair.py
    expected -= VARIANT_MISTAKES  # test_variants.py covers these
    expected -= {"unavailable-action"}  # see test_action_sets.py
    expected -= {"changed-signature", "missing-import"}  # see test_suspect_lines.py
    expected -= {"wrong-stability-flag"}  # see test_old_policies.py
    assert {mistake for _, _, mistake, _ in MISTAKE_CASES} == expected


@pytest.mark.parametrize(
    "change",
    [
        ("gamma * ahead", "gamma**2 * ahead"),
        ("return new", "return new + 0.1"),
        (MAX_EXPRESSION, "sorted(expected_values(s, old))[-2]"),
        (MAX_EXPRESSION, "expected_values(s, old)[:3].max()"),
        ("reward_array[s] + gamma * ahead", "abs(reward_array[s]) + gamma * ahead"),
    ],
)
def test_diagnosis_unknown_mistake_gives_counterexample_without_id(change):
    result = grade_notebook(build_solution_notebook(value_iteration=change))
    assert get_failed_exercises(result) == {"value_iteration": None}
    assert get_exercise_result(result, "value_iteration").feedback.counterexample


@pytest.mark.parametrize(
    ("assignment", "exercise", "change"),
    [
        ("inf581", "greedy_policy", (EXPECTATION, f"({EXPECTATION}).round(2)")),
        (
            "inf581",
            "greedy_policy",
            ("return ", "return np.random.randint(4) if np.random.rand() < 0.1 else "),
        ),
        ("udacity", "value_iteration", ("moved >= theta", "moved >= theta * (1 - gamma)")),
        ("udacity", "policy_improvement", SOFTMAX),
    ],
)
def test_diagnosis_subtle_mistake_fails_without_false_id(assignment, exercise, change):
    content = build_solution_notebook(assignment, **{exercise: change})
    result = grade_notebook(content, assignment, cpu_seconds=1)
    actual = get_failed_exercises(result)
    assert actual.keys() == {exercise}
    assert actual[exercise] in (None, "never-finishes")


def test_behaviour_digest_unnamed_mistakes_is_equal_only_if_equivalent():
    changes = [
        ("gamma * ahead", "gamma**2 * ahead"),
        ("gamma * ahead", "ahead * gamma * gamma"),
        (MAX_EXPRESSION, f"{MAX_EXPRESSION} / 3"),
    ]
    first, equivalent, different = (
        get_exercise_result(
            grade_notebook(build_solution_notebook(value_iteration=c)), "value_iteration"
        ).behaviour
        for c in changes
    )
    assert first == equivalent != different


def test_diagnosis_two_mistakes_names_both():
    content = build_solution_notebook(
        policy_evaluation=("moves,", "moves.T,"), policy_iteration=("previous == current", "True")
    )
    result = grade_notebook(content)
    assert get_failed_exercises(result) == {
        "policy_evaluation": "system-transposed",
        "policy_iteration": "stops-too-early",
    }
    assert get_exercise_result(result, "policy_iteration").feedback.stubbed_dependencies == (
        "policy_evaluation",
    )


@pytest.mark.parametrize("seed", mark_slow_after_first(*range(2, 6)))
def test_diagnosis_any_seed_gives_same_score_and_ids(seed):
    assert grade_three_mistakes(seed) == grade_three_mistakes(1)


@pytest.mark.parametrize("seed", range(2, 6))
@pytest.mark.parametrize(
    "rule", [LAST_NON_TERMINAL_STATE[1], CANCELLING[1], "abs(new[0] - old[0]) < epsilon"]
)
def test_grade_stopping_rule_that_passes_public_cases_fails_for_every_seed(rule, seed):
    change = STOPPING_RULE, f"{rule} and old[0] != 0"
    content = build_solution_notebook(value_iteration=change)
    result = grade_notebook(content, seed=seed, cpu_seconds=1)
    assert result.score == 8.8


@pytest.mark.parametrize(
    "statement", ["raise ValueError('stop')", "raise NotImplementedError", "return np.ones(16)"]
)
def test_diagnosis_dead_code_reads_arguments_names_no_mistake(statement):
    change = "    new = np.zeros", f"    {statement}\n    new = np.zeros"
    content = build_solution_notebook(value_iteration=change)
    result = grade_notebook(content, only=["value_iteration"])
    assert get_failed_exercises(result) == {"value_iteration": None}


def test_diagnosis_any_seed_receives_the_same_evidence(monkeypatch):
    diagnose_verdicts = Mock(return_value=None)
    monkeypatch.setattr("grader.grading.diagnosis.diagnose_verdicts", diagnose_verdicts)
    for seed in (2, 3):
        grade_notebook(build_solution_notebook(**NO_ABS), seed=seed)
    first, second = (
        [v.answer.results for v in call.args[0]] for call in diagnose_verdicts.call_args_list
    )
    assert first == second
    assert len(first) > len(get_suite().exercises["value_iteration"].public_cases)


@pytest.mark.parametrize(
    ("assignment", "name", "body"),
    [
        (
            "udacity",
            "policy_evaluation",
            "n = env.observation_space.n\nvalues = [0.0] * n\nreturn np.array(values)",
        ),
        ("udacity", "policy_improvement", "return np.zeros((len(V), env.nA)) / env.nA"),
        (
            "udacity",
            "truncated_policy_evaluation",
            "W = V.copy()\nfor _ in range(max_it):\n    ...\nreturn W",
        ),
        (
            "udacity",
            "value_iteration",
            "return np.full((env.nS, env.nA), 1 / env.nA), undefined_name",
        ),
        ("inf581", "greedy_policy", '"""Return one of 0, 1, 2, 3."""\nreturn 0'),
        (
            "inf581",
            "policy_iteration",
            "policy = np.random.randint(4, size=len(states))\nreturn policy",
        ),
        ("inf581", "policy_iteration", "print('to do')\nreturn best"),
        (
            "inf581",
            "value_iteration",
            "v, change = np.zeros(16), 1\nwhile change > epsilon:\n    change = 0\nreturn v",
        ),
    ],
)
def test_grade_template_body_is_left_blank(assignment, name, body):
    exercise = grade_body(
        assignment, name, body, before=["best = [0, 3, 3, 3, 0, 0, 0, 0, 3, 1, 0, 0, 0, 2, 1, 0]"]
    )
    assert (exercise.score, exercise.mistake) == (0, "left-blank")


@pytest.mark.parametrize(
    ("assignment", "name", "body"),
    [
        ("inf581", "value_iteration", "v = np.zeros(16)\nnew = reward_array + v\nreturn v"),
        (
            "inf581",
            "value_iteration",
            "v = np.zeros(16)\nfor s in states:\n    v[s] = 0.9 * v[s]\nreturn v",
        ),
        (
            "inf581",
            "policy_evaluation",
            "moves = transition_array[states, policy]\nraise NotImplementedError",
        ),
        ("inf581", "greedy_policy", "return np.argmax(v_array) % 4"),
        (
            "udacity",
            "q_from_v",
            "q = np.zeros(env.nA)\nfor outcome in env.P[s][0]:\n    pass\nreturn q",
        ),
        (
            "russell-norvig",
            "policy_from_q",
            "rows = list(Q)\nreturn [0 if row[0] > row[1] else 1 for row in rows]",
        ),
    ],
)
def test_grade_incorrect_attempt_is_not_unanswered(assignment, name, body):
    exercise = grade_body(assignment, name, body)
    assert not exercise.passed
    assert exercise.mistake not in UNANSWERED_MISTAKES


@pytest.mark.parametrize(
    "body",
    [
        "return {values}[gamma]",
        "return np.array(VALUES[gamma])",
        "return VALUES[min(VALUES, key=lambda key: abs(key - gamma))]",
        "return look_up(round(gamma, 2)) + 0 * reward_array",
    ],
)
def test_grade_value_table_passes_public_cases_earns_zero(body):
    values, _ = solve_public_cases("inf581", "value_iteration")
    before = [
        f"VALUES = {values}",
        "def look_up(key):\n    return np.array(VALUES.get(key, [0] * 16))",
    ]
    exercise = grade_body("inf581", "value_iteration", body.format(values=values), before)
    assert all(check.passed for check in exercise.feedback.shares[0].checks)
    assert (exercise.score, exercise.mistake) == (0, "typed-in-answer")
    assert not any(share.earned for share in exercise.feedback.shares)
    assert "only for results that your function computes" in exercise.feedback.remarks[0]


@pytest.mark.parametrize("seed", range(3))
def test_grade_policy_table_in_any_order_earns_zero(seed):
    _, policies = solve_public_cases("inf581", "policy_iteration")
    gammas = np.random.default_rng(seed).permutation(list(policies))
    body = "\n".join(
        f"if np.isclose(gamma, {gamma}):\n    return {policies[gamma]}" for gamma in gammas
    )
    exercise = grade_body("inf581", "policy_iteration", body)
    assert all(check.passed for check in exercise.feedback.shares[0].checks)
    assert (exercise.score, exercise.mistake) == (0, "typed-in-answer")


def test_grade_computation_on_handout_environment_keeps_public_share():
    change = "    V, moved =", "    env = globals()['env']\n    V, moved ="
    content = build_solution_notebook("udacity", value_iteration=change)
    result = grade_notebook(
        content,
        "udacity",
        only=["value_iteration"],
    )
    assert (result.score, result.exercises[0].mistake) == (1.2, "environment-ignored")


@pytest.mark.parametrize(
    ("settings", "expected_score"),
    [("handout_share = 1", 0), ("credit.typed-in-answer = 0.5", 1.5)],
)
def test_grade_value_table_follows_assignment_settings(tmp_path, settings, expected_score):
    path = tmp_path / "assignment.toml"
    path.write_text(
        f"{settings}\n{find_assignment('inf581').read_text(encoding='utf-8')}", encoding="utf-8"
    )
    values, _ = solve_public_cases("inf581", "value_iteration")
    source = f"def value_iteration(gamma, epsilon, display):\n    return {values}[gamma]"
    content = build_solution_notebook(value_iteration=source)
    result = grade_notebook(content, path, only=["value_iteration"])
    [exercise] = result.exercises
    assert (exercise.score, exercise.passed, exercise.mistake) == (
        expected_score,
        False,
        "typed-in-answer",
    )


def test_grade_policy_typed_as_a_string_is_not_called_blank():
    typed = "def policy_iteration(gamma, *others):\n    return [int(digit) for digit in '0333000031000210']"
    content = build_solution_notebook(policy_iteration=typed)
    result = grade_notebook(content)
    assert get_failed_exercises(result) == {"policy_iteration": "typed-in-answer"}


@pytest.mark.parametrize(("value", "is_match"), [(1.0, False), (1e200, True)])
def test_match_simulation_divergent_output_matches_only_divergent_answer(value, is_match):
    case = Mock()
    case.expected.tolerance, case.inputs.instance.value_mask = 0.01, np.ones(2, bool)
    verdict = Verdict(case, None, {"values": np.full(2, value)})
    simulated = SimulatedOutput({"values": np.full(2, 1e200)}, np.zeros((2, 1)))
    assert match_simulation(verdict, {case: simulated}) is is_match
