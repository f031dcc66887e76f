"""Fault localization, naming and credit by verified repair."""

# ruff: noqa: E501

import ast
from functools import cache

import pytest

from grader.algorithms.registry import MISTAKES
from grader.grading import exercise_result
from grader.grading.repair.candidates import list_edits
from grader.grading.scoring import apply_weights, dump_unweighted_settings
from grader.grading.session import Session
from grader.sandbox.harness.step_counter import StepCounter, StepLimitExceeded, instrument_source
from grader.submissions.statements import parse_cells
from grader.submissions.submission import Cell
from tests.marking import get_suite, grade_notebook
from tests.notebooks import build_answer_cells, build_solution_notebook

Q_UPDATE = "q[a] += p * (reward + gamma * V[to])"
SWAPPED_OUTCOME = ("p, to, reward", "p, reward, to")
HELPER = """
    def greedy_policy(state, v_array):
        return Lookahead(v_array).select_action(state)
    class Lookahead:
        def __init__(self, values):
            self.values = values
        def select_action(self, state):
            return np.argmin(transition_array[state] @ self.values)
"""
CACHED = """
    memo = {}
    def q_from_v(env, V, s, gamma=1):
        key = (env, s)
        if key not in memo:
            memo[key] = [[(p * r, p * gamma, t) for p, t, r, _ in env.P[s][a]] for a in range(4)]
        return [sum(r + weight * V[t] for r, weight, t in row) for row in memo[key]]
"""
TWO_FAULTS = """
    def truncated_policy_evaluation(env, policy, V, max_it=1, gamma=1):
        for sweep in range(max_it):
            for s in range(env.nS - 1):
                V[s] = np.dot(policy[s], q_from_v(env, V, s))
        return V
"""
TWO_CALLS = """
    def value_iteration(env, gamma=1, theta=1e-8):
        V = np.zeros(env.nS)
        while True:
            new = np.array([q_from_v(env, V, s).max() for s in range(env.nS)])
            if np.abs(new - V).max() < theta:
                return policy_improvement(env, new), new
            V = new
"""

# The assignment, the exercise, its change, a part of the faulty line, and one of the mistakes.
FAST_CASES = [
    ("inf581", "greedy_policy", HELPER, "np.argmin", "min-for-max"),
    ("inf581", "value_iteration", ("< epsilon", "< 30 * epsilon"), "30 *", "extra-operation"),
    ("inf581", "value_iteration", ("new.copy()", "new"), "old = new", "stops-after-one-sweep"),
    ("inf581", "policy_evaluation", ("- gamma * moves", "- gamma + moves"), "solve", "wrong-operator"),
    ("inf581", "policy_evaluation", ("linalg.solve", "linalg.sovle"), "sovle", "wrong-function"),
    ("udacity", "q_from_v", CACHED, "key = ", "stale-result"),
    ("udacity", "q_from_v", SWAPPED_OUTCOME, "reward, to", "wrong-order"),
    ("udacity", "q_from_v", ("    return q", "        return q"), "return q", "misplaced-statement"),
    ("udacity", "q_from_v", ("in range(env.nA)", "in range(1, env.nA)"), "(1,", "wrong-loop-range"),
    ("udacity", "value_iteration", ("    return policy_", "    V[0] = 0.5\n    return policy_"), "V[0]", "extra-statement"),
]  # fmt: skip
SLOW_CASES = [
    ("udacity", "value_iteration", TWO_CALLS, "improvement(env, new)", "gamma-not-passed-on"),
    ("inf581", "greedy_policy", ("np.argmax(transition_array[state] @ v_array)", "transition_array[state] @ v_array"), "return", "missing-operation"),
    ("inf581", "value_iteration", ("old = new.copy()", "old = new.round(2)"), "round", "extra-operation"),
    ("inf581", "value_iteration", ("ahead = 0 if", "ahead = 1 if"), "ahead = 1", "wrong-constant"),
    ("inf581", "value_iteration", (".max()\n", ".argmax()\n"), "argmax", "wrong-function"),
    ("inf581", "value_iteration", ("new[s] = r", "new[s] += r"), "+=", "wrong-accumulation"),
    ("inf581", "greedy_policy", ("@ v_array", "@ reward_array"), "@ reward", "wrong-variable"),
    ("inf581", "policy_evaluation", ("np.eye(len(states)) - gamma * moves", "gamma * (np.eye(len(states)) - moves)"), "solve", "wrong-grouping"),
    ("udacity", "policy_evaluation", ("chance * p *", "p *"), "total +=", "missing-factor"),
    ("inf581", "value_iteration", ("new.copy()", "new.coppy()"), "coppy", "wrong-function"),
    ("udacity", "q_from_v", ("in range(env.nA)", "in rnage(env.nA)"), "rnage", "wrong-function"),
    ("udacity", "q_from_v", ("\n    return q", ""), "for a in", "missing-statement"),
    ("udacity", "truncated_policy_evaluation", ("gamma)).sum()", "gamma))"), "V[s] =", "wrong-operator"),
]  # fmt: skip


@cache
def grade_change(assignment, name, change, seed=1):
    content = build_solution_notebook(assignment, **{name: change})
    return grade_notebook(content, assignment, only=[name], seed=seed, cpu_seconds=1)


@pytest.mark.parametrize(
    ("assignment", "name", "change", "faulty_text", "mistake"),
    [*FAST_CASES, *(pytest.param(*case, marks=pytest.mark.slow) for case in SLOW_CASES)],
)
def test_repair_single_fault_is_located_named_and_credited(
    assignment, name, change, faulty_text, mistake
):
    [exercise] = grade_change(assignment, name, change).exercises
    assert any(faulty_text in location.source for location in exercise.locations)
    assert mistake in exercise.mistakes
    assert len(exercise.repair) == 1
    assert exercise.score == pytest.approx(0.6 * exercise.max_score)
    assert not exercise.passed and not exercise.staff_notes


def test_repair_record_holds_the_edit_and_feedback_does_not():
    [exercise] = grade_change("inf581", "greedy_policy", HELPER).exercises
    [edit] = exercise.repair
    assert (edit.location.file, edit.location.cell, edit.location.line) == ("lab.ipynb", 3, 7)
    assert edit.before == edit.location.source
    assert edit.after == edit.before.replace("argmin", "argmax")
    assert edit.after.strip() not in exercise.feedback.model_dump_json()


def test_repair_two_faults_reports_both_without_credit():
    result = grade_change("udacity", "truncated_policy_evaluation", TWO_FAULTS)
    [exercise] = result.exercises
    assert {location.line for location in exercise.locations} == {3, 4}
    assert set(exercise.mistakes) == {"gamma-not-passed-on", "wrong-loop-range"}
    assert len(exercise.feedback.other_diagnoses) == 1
    assert exercise.score == 0
    settings = get_suite("udacity").assignment
    lenient = settings.model_copy(update={"credit": {exercise.mistake: 1}})
    assert apply_weights(result, lenient).score == 0


def test_repair_other_seed_gives_the_same_result():
    first, second = (
        grade_change("udacity", "q_from_v", SWAPPED_OUTCOME, seed).exercises[0] for seed in (1, 2)
    )
    assert first.repair
    assert (first.score, first.mistakes) == (second.score, second.mistakes)
    assert first.repair == second.repair


def test_repair_credit_zero_restores_the_score_without_regrading():
    result, settings = grade_change("inf581", "greedy_policy", HELPER), get_suite().assignment
    strict = settings.model_copy(update={"repair_credit": 0})
    assert dump_unweighted_settings(strict) == dump_unweighted_settings(settings)
    assert (result.score, apply_weights(result, strict).score) == (1.2, 0)


@pytest.mark.slow
def test_repair_endless_loop_with_stubbed_dependency_is_located():
    content = build_solution_notebook(
        "udacity",
        q_from_v=(Q_UPDATE, "q[a] += reward"),
        value_iteration=("moved = np.abs(V - old)", "moved = np.abs(V + old)"),
    )
    result = grade_notebook(content, "udacity", only=["value_iteration"], cpu_seconds=1)
    [exercise] = result.exercises
    assert "q_from_v" in exercise.feedback.stubbed_dependencies
    assert [edit.after.strip() for edit in exercise.repair] == ["moved = np.abs(V - old).max()"]


@pytest.mark.parametrize(
    "body", ["pass", "return 0", "return [0, 3, 3, 3, 0, 0, 2, 0] [state % 8]"]
)
def test_repair_non_answer_earns_nothing(body):
    source = f"def greedy_policy(state, v_array):\n    {body}"
    [exercise] = grade_change("inf581", "greedy_policy", source).exercises
    assert (exercise.score, exercise.repair) == (0, ())


def test_repair_correct_answer_is_not_searched(monkeypatch):
    calls = []
    monkeypatch.setattr(exercise_result, "find_repair", lambda *arguments: calls.append(arguments))
    assert grade_notebook(build_solution_notebook(), only=["greedy_policy"]).score == 2
    assert not calls


def test_repair_exhausted_time_budget_leaves_the_result_graded(monkeypatch):
    fork = Session.fork

    def fork_without_time(*arguments):
        forked = fork(*arguments)
        forked._remaining_seconds = 0
        return forked

    monkeypatch.setattr(Session, "fork", fork_without_time)
    result = grade_notebook(build_solution_notebook(greedy_policy=HELPER))
    assert (result.status, result.score) == ("graded", 8)
    assert "repair step failed" in result.exercises[1].staff_notes[0]


@pytest.mark.parametrize("assignment", ["inf581", "udacity"])
def test_list_edits_every_edit_is_valid_python_with_a_known_mistake(assignment):
    sources = ["import numpy as np", *build_answer_cells(assignment).values()]
    script = parse_cells([Cell(number, "code", text) for number, text in enumerate(sources, 1)])
    settings = get_suite(assignment).assignment
    for exercise in settings.exercises:
        edits = list_edits(script.statements, exercise, settings, None, ())
        assert {edit.statement.effects.binds for edit in edits} == {frozenset([exercise.name])}
        for edit in edits:
            assert edit.mistake in MISTAKES
            ast.parse(edit.build_code())


@pytest.mark.parametrize("store", ["rows[state] = row", "rows[state][0] = 1", "rows.append(row)"])
def test_list_edits_no_edit_stores_a_table_in_itself(store):
    source = f"def greedy_policy(state, v_array):\n    rows, row = [], []\n    {store}"
    script, settings = parse_cells([Cell(1, "code", source)]), get_suite().assignment
    edits = list_edits(script.statements, settings.exercises[1], settings, None, ())
    lines = {edit.build_code().splitlines()[-1].strip() for edit in edits}
    assert any("v_array" in line for line in lines)
    assert lines.isdisjoint(
        ["rows[state] = rows", "row[state] = row", "rows[state][0] = rows", "rows.append(rows)"]
    )


def run_counted(source, *limits):
    counter = StepCounter()
    counter.restart(*limits)
    exec(compile(instrument_source(source), "", "exec"), dict(counter.hooks))
    return counter.step_count, counter.iteration_count


def test_step_counter_finite_code_counts_bodies_and_calls():
    assert run_counted("n = 0\nwhile n < 5:\n    n += abs(1)", 100) == (10, 5)
    assert run_counted("[n for n in (1, 2, 3)]", 100) == (3, 0)


@pytest.mark.parametrize("limits", [(100,), (10**9, 100)])
def test_step_counter_loop_that_catches_everything_is_ended(limits):
    source = "def f(): pass\nwhile True:\n    try: f()\n    except BaseException: pass"
    with pytest.raises(StepLimitExceeded):
        run_counted(source, *limits)


def test_repair_round_counter_is_not_named_as_initial_maximum():
    source = """
        def value_iteration(gamma=0.95, epsilon=0.001, display=False):
            values, change, rounds = np.zeros(len(states)), np.inf, 0
            while change >= epsilon and rounds < len(actions):
                old, rounds = values, rounds + 1
                values = reward_array + gamma * ~is_final_array * (transition_array @ old).max(axis=1)
                change = np.abs(values - old).max()
            return values
    """
    content = build_solution_notebook(value_iteration=source)
    (exercise,) = grade_notebook(content, only=["value_iteration"]).exercises
    assert not exercise.passed
    assert "max-from-zero" not in exercise.mistakes
    assert all("np.zeros" not in location.source for location in exercise.locations)
