"""The algorithms and stated rules of docs/algorithms.md, graded in a real kernel."""

import pytest

from grader.algorithms.audit import audit_suite
from grader.algorithms.loading import load_assignment
from grader.errors import InputError
from tests.marking import get_exercise_result, get_failed_exercises, get_suite, grade_notebook
from tests.notebooks import build_notebook

HEADER = """
title = "Variants"
rewards = "transition"
environments = [{ id = "FrozenLake-v1", options = { desc = ["SFF", "FHG"] } }]
[[exercises]]
name = "solve"
"""
LOOKAHEAD = """
import numpy as np

def compute_q(P, V, s, gamma):
    return [sum(p * (r + gamma * V[t]) for p, t, r, _ in P[s][a]) for a in P[s]]

def compute_table(P, V, gamma):
    return np.array([compute_q(P, V, s, gamma) for s in P])
"""
ACTION_SET_HEADER = """
title = "Variants with action sets"
rewards = "transition"
[[environments]]
terminal_actions = TERMINAL_ACTIONS
outcomes = [
    [0, 1, 0.5, 1, -1, false], [0, 1, 0.5, 2, 2, false], [0, 2, 1, 0, -2, false],
    [1, 0, 1, 2, -3, false], [1, 2, 0.75, 3, 1, false], [1, 2, 0.25, 0, -1, false],
    [2, 1, 1, 3, -4, false], [3, 0, 1, 4, 5, true], [3, 1, 1, 1, 0.5, false],
]
[[exercises]]
name = "solve"
"""
ACTION_SET_LOOKAHEAD = """
def compute_q(P, V, s, gamma):
    q = np.full(3, -1e9 if P[s] else 0.0)
    for a in P[s]:
        q[a] = sum(p * (r + gamma * V[t]) for p, t, r, _ in P[s][a])
    return q
"""
ACTION_SET_CHANGES = (
    ("gamma), P[s]))", "gamma), range(3)))"),
    ("[0] * len(P)", "[min(P[s], default=0) for s in P]"),
    ("P[s][0] != [(1, s, 0, True)]", "P[s] and P[s].get(0) != [(1, s, 0, True)]"),
    ("/ t).sum(axis=1))", "/ t).sum(axis=1)) * [bool(P[s]) for s in P]"),
)
SWEEPS = """
algorithm = "truncated_value_iteration"
arguments = { P = "table", gamma = "gamma", k = "steps", V = "initial_values" }
returns = ["values", "q_values", "policy"]
"""
SWEEPS_SOURCE = """
def solve(P, gamma, k, V=None):
    V = np.zeros(len(P)) if V is None else V
    for _ in range(k):
        old = V.copy()
        for s in sorted(P):
            V[s] = max(compute_q(P, old, s, gamma))
    Q = compute_table(P, V, gamma)
    return V, Q, Q.argmax(axis=1)
"""
EXERCISES = {
    "free": (SWEEPS, SWEEPS_SOURCE),
    "stated": (SWEEPS + 'sweep_order = "synchronous"\nties = "lowest"', SWEEPS_SOURCE),
    "descending": (
        SWEEPS + 'sweep_order = "descending"',
        SWEEPS_SOURCE.replace("V.copy()", "V").replace("sorted(P)", "sorted(P)[::-1]"),
    ),
    "asynchronous": (
        """
        algorithm = "asynchronous_value_iteration"
        arguments = { P = "table", gamma = "gamma", k = "steps" }
        returns = ["values"]
        """,
        """
        def solve(P, gamma, k):
            V, states = np.zeros(len(P)), list(P)
            for i in range(k):
                s = states[i % len(states)]
                V[s] = max(compute_q(P, V, s, gamma))
            return V
        """,
    ),
    "warm": (
        """
        algorithm = "value_iteration"
        arguments = { P = "table", V = "initial_values", gamma = "gamma", tol = "threshold" }
        returns = ["values", "policy"]
        ties = "highest"
        """,
        """
        def solve(P, V, gamma, tol):
            V = np.zeros(len(P)) if V is None else V
            while True:
                old, V = V, compute_table(P, V, gamma).max(axis=1)
                if np.abs(V - old).max() < tol:
                    return V, [max(zip(compute_q(P, V, s, gamma), P[s]))[1] for s in P]
        """,
    ),
    "backup": (
        """
        algorithm = "policy_backup"
        arguments = { P = "table", V = "values", pi = "policy_matrix", s = "state", g = "gamma" }
        returns = ["value"]
        """,
        """
        def solve(P, V, pi, s, g):
            return np.dot(pi[s], compute_q(P, V, s, g))
        """,
    ),
    "value_lists": (
        """
        algorithm = "value_iterates"
        arguments = { P = "table", gamma = "gamma", k = "steps" }
        returns = ["values_by_step", "policy_by_step"]
        """,
        """
        def solve(P, gamma, k):
            values, policies = [np.zeros(len(P))], []
            for _ in range(k):
                V, policy = values[-1].copy(), []
                for s in P:
                    q = compute_q(P, V, s, gamma)
                    V[s] = max(q)
                    policy.append(np.argmax(q))
                values.append(V)
                policies.append(policy)
            return values, policies
        """,
    ),
    "policy_lists": (
        """
        algorithm = "policy_iterates"
        arguments = { P = "table", gamma = "gamma", k = "steps", policy = "initial_policy" }
        returns = ["values_by_step", "policy_by_step"]
        """,
        """
        def solve(P, gamma, k, policy=None):
            values, policies = [], [[0] * len(P) if policy is None else policy]
            for _ in range(k):
                V = np.zeros(len(P))
                for _ in range(120):
                    V = np.array([compute_q(P, V, s, gamma)[policies[-1][s]] for s in P])
                values.append(V)
                Q = compute_table(P, V, gamma)
                policies.append(Q.argmax(axis=1))
            return values, policies
        """,
    ),
    "prioritized": (
        """
        algorithm = "prioritized_sweeping"
        arguments = { P = "table", gamma = "gamma", k = "steps", theta = "threshold" }
        returns = ["values"]
        defaults = { k = 1000, theta = 1e-5 }
        """,
        """
        def solve(P, gamma, k, theta):
            V = np.zeros(len(P))
            states = [s for s in P if P[s][0] != [(1, s, 0, True)]][::-1]
            def compute_priority(s):
                return -abs(max(compute_q(P, V, s, gamma)) - V[s])
            queue = {s: compute_priority(s) for s in states}
            for _ in range(k):
                if not queue:
                    break
                s = min(queue, key=queue.get)
                del queue[s]
                V[s] = max(compute_q(P, V, s, gamma))
                for p in states:
                    priority = compute_priority(p)
                    if abs(priority) > theta and any(o[1] == s for a in P[p] for o in P[p][a]):
                        queue[p] = min(queue.get(p, np.inf), priority)
            return V
        """,
    ),
    "soft": (
        """
        algorithm = "soft_value_iteration"
        arguments = { P = "table", gamma = "gamma", t = "temperature", tol = "threshold" }
        returns = ["values", "q_values"]
        """,
        """
        def solve(P, gamma, t, tol):
            V = np.zeros(len(P))
            while True:
                Q = compute_table(P, V, gamma)
                old, V = V, t * np.log(np.exp(Q / t).sum(axis=1))
                if np.abs(V - old).max() < tol:
                    return V, Q
        """,
    ),
    "q_evaluation": (
        """
        algorithm = "q_policy_evaluation"
        arguments = { P = "table", pi = "policy_matrix", gamma = "gamma", tol = "threshold" }
        returns = ["q_values"]
        """,
        """
        def solve(P, pi, gamma, tol):
            Q = np.zeros(pi.shape)
            while True:
                old, Q = Q, compute_table(P, (pi * Q).sum(axis=1), gamma)
                if np.abs(Q - old).max() < tol:
                    return Q
        """,
    ),
}
VARIANT_MISTAKES = {
    "wrong-sweep-order",
    "wrong-tie-break",
    "wrong-priority",
    "wrong-soft-maximum",
    "temperature-misapplied",
    "iterates-aliased",
    "iterates-misaligned",
}
IN_PLACE = ("V.copy()", "V")
LAST_ACTION = ("Q.argmax(axis=1)", "len(P[0]) - 1 - Q[:, ::-1].argmax(axis=1)")
slow = pytest.mark.slow


@pytest.fixture(scope="module")
def assignments(tmp_path_factory):
    directory = tmp_path_factory.mktemp("variants")
    for name, (settings, _) in EXERCISES.items():
        (directory / f"{name}.toml").write_text(HEADER + settings)
    return {name: directory / f"{name}.toml" for name in EXERCISES}


def grade_variant(assignments, name, old="", new=""):
    source = EXERCISES[name][1]
    assert old in source
    return grade_notebook(build_notebook(LOOKAHEAD, source.replace(old, new)), assignments[name])


@pytest.mark.parametrize(
    "name", [name if name == "stated" else pytest.param(name, marks=slow) for name in EXERCISES]
)
def test_variant_correct_solution_passes_and_audit_has_no_gaps(assignments, name):
    assert get_failed_exercises(grade_variant(assignments, name)) == {}
    assert [gap for audit in audit_suite(get_suite(assignments[name])) for gap in audit.gaps] == []


@pytest.mark.parametrize("change", [IN_PLACE, pytest.param(LAST_ACTION, marks=slow)])
def test_truncated_value_iteration_no_stated_rule_accepts_other_form(assignments, change):
    assert get_failed_exercises(grade_variant(assignments, "free", *change)) == {}


@slow
@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("policy_lists", *LAST_ACTION),
        ("value_lists", "compute_q(P, V,", "compute_q(P, values[-1],"),
        ("prioritized", "[::-1]", ""),
        ("soft", ".sum(axis=1))", ".sum(axis=1)) * [P[s][0] != [(1, s, 0, True)] for s in P]"),
    ],
)
def test_variant_other_correct_form_passes(assignments, name, old, new):
    assert get_failed_exercises(grade_variant(assignments, name, old, new)) == {}


@slow
@pytest.mark.parametrize("terminal_actions", ["true", "false"])
@pytest.mark.parametrize("name", EXERCISES)
def test_variant_action_sets_correct_solution_passes(tmp_path, name, terminal_actions):
    settings, source = EXERCISES[name]
    path = tmp_path / "assignment.toml"
    path.write_text(ACTION_SET_HEADER.replace("TERMINAL_ACTIONS", terminal_actions) + settings)
    for old, new in ACTION_SET_CHANGES:
        source = source.replace(old, new)
    notebook = build_notebook(LOOKAHEAD, ACTION_SET_LOOKAHEAD, source)
    assert get_failed_exercises(grade_notebook(notebook, path)) == {}
    [audit] = audit_suite(get_suite(path))
    assert max(audit.accepted.values()) <= 1


def test_tie_rule_opposite_action_is_named_and_derived(assignments):
    result = grade_variant(assignments, "stated", *LAST_ACTION)
    assert get_failed_exercises(result) == {"solve": "wrong-tie-break"}
    derivation = get_exercise_result(result, "solve").feedback.counterexample.derivation
    assert derivation[-1].startswith("Ties go to the lowest action")


def test_sweep_order_in_place_for_synchronous_is_named(assignments):
    result = grade_variant(assignments, "stated", *IN_PLACE)
    assert get_failed_exercises(result) == {"solve": "wrong-sweep-order"}


@slow
@pytest.mark.parametrize(
    ("name", "old", "new", "expected"),
    [
        ("descending", "[::-1]", "", "wrong-sweep-order"),
        ("free", "range(k)", "range(k + 1)", "wrong-sweep-count"),
        ("free", " if V is None else V", "", "values-restarted"),
        (
            "asynchronous",
            "list(P)",
            "[s for s in P if P[s][0] != [(1, s, 0, True)]]",
            "wrong-sweep-count",
        ),
        ("asynchronous", "max(", "min(", "min-for-max"),
        (
            "warm",
            "max(zip(compute_q(P, V, s, gamma), P[s]))[1]",
            "np.argmax(compute_q(P, V, s, gamma))",
            "wrong-tie-break",
        ),
        ("warm", "np.abs(V - old)", "(V - old)", "no-absolute-value"),
        ("value_lists", "values[-1].copy()", "values[-1]", "iterates-aliased"),
        (
            "value_lists",
            "append(policy)",
            "append(compute_table(P, V, gamma).argmax(1))",
            "iterates-misaligned",
        ),
        ("value_lists", "return values,", "return values[1:],", "wrong-shape"),
        ("policy_lists", "argmax", "argmin", "min-for-max"),
        ("policy_lists", " if policy is None else policy", "", None),
        ("prioritized", "-abs(", "abs(", "wrong-priority"),
        ("prioritized", "range(k)", "range(k - 1)", "wrong-sweep-count"),
        ("soft", "t * np.log(np.exp(Q / t).sum(axis=1))", "Q.max(axis=1)", "wrong-soft-maximum"),
        ("soft", "t * np.log(np.exp(Q / t)", "np.log(np.exp(Q)", "temperature-misapplied"),
        ("q_evaluation", "(pi * Q).sum", "Q.mean", "policy-ignored"),
        ("backup", "np.dot(pi[s], ", "np.mean(", "policy-ignored"),
    ],
)
@pytest.mark.usefixtures("without_repair")
def test_variant_single_bug_is_named(assignments, name, old, new, expected):
    assert get_failed_exercises(grade_variant(assignments, name, old, new)) == {"solve": expected}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            EXERCISES["warm"][0] + 'sweep_order = "ascending"',
            "cannot be tested for value_iteration",
        ),
        (EXERCISES["backup"][0] + 'ties = "lowest"', "needs a policy or an action"),
        (EXERCISES["backup"][0].replace('"values"', '"initial_values"'), "always needs values"),
    ],
)
def test_load_assignment_untestable_rule_raises(tmp_path, settings, message):
    (tmp_path / "assignment.toml").write_text(HEADER + settings)
    with pytest.raises(InputError, match=message):
        load_assignment(str(tmp_path / "assignment.toml"))


def test_prioritized_sweeping_unavoidable_tie_raises(tmp_path):
    path = tmp_path / "assignment.toml"
    header = HEADER.replace(
        '"FrozenLake-v1", options = { desc = ["SFF", "FHG"] }', '"CliffWalking-v1"'
    )
    path.write_text(header + EXERCISES["prioritized"][0])
    with pytest.raises(InputError, match="priorities tie on CliffWalking-v1"):
        get_suite(path)
