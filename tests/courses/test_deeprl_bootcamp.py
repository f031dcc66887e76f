"""The built-in assignment deeprl-bootcamp."""

import pytest

from grader.algorithms.audit import audit_suite
from grader.algorithms.loading import load_assignment
from grader.apps.starter import build_starter_notebook
from tests.marking import get_failed_exercises, get_suite, grade_notebook
from tests.notebooks import build_notebook

pytestmark = pytest.mark.slow

NAME = "deeprl-bootcamp"
LOOPS = """
import numpy as np

def compute_qpi(vpi, mdp, gamma):
    Q = np.zeros((mdp.nS, mdp.nA))
    for s, a in np.ndindex(Q.shape):
        for p, target, r in mdp.P[s][a]:
            Q[s, a] += p * (r + gamma * vpi[target])
    return Q

def value_iteration(mdp, gamma, nIt, grade_print=print):
    Vs, pis = [np.zeros(mdp.nS)], []
    for _ in range(nIt):
        V, pi = Vs[-1].copy(), np.zeros(mdp.nS)
        for s, row in mdp.P.items():
            highest = -np.inf
            for a in row:
                q = sum(p * (r + gamma * Vs[-1][target]) for p, target, r in row[a])
                if q > highest:
                    highest, pi[s] = q, a
            V[s] = highest
        Vs.append(V)
        pis.append(pi)
    return Vs, pis

def compute_vpi(pi, mdp, gamma):
    A, b = np.eye(mdp.nS), np.zeros(mdp.nS)
    for s in mdp.P:
        for p, target, r in mdp.P[s][pi[s]]:
            A[s, target] -= gamma * p
            b[s] += p * r
    return np.linalg.solve(A, b)

def policy_iteration(mdp, gamma, nIt, grade_print=print):
    Vs, pis = [], [np.zeros(mdp.nS, int)]
    for _ in range(nIt):
        Vs.append(compute_vpi(pis[-1], mdp, gamma))
        pis.append(compute_qpi(Vs[-1], mdp, gamma).argmax(axis=1))
    return Vs, pis
"""
MATRICES = """
import numpy as np

def build_arrays(mdp):
    T, R = np.zeros((mdp.nS, mdp.nA, mdp.nS)), np.zeros((mdp.nS, mdp.nA))
    for s, a in np.ndindex(R.shape):
        p, targets, rewards = zip(*mdp.P[s][a])
        T[s, a], R[s, a] = np.bincount(targets, p, mdp.nS), np.dot(p, rewards)
    return T, R

def value_iteration(mdp, gamma, nIt):
    T, R = build_arrays(mdp)
    Vs, pis = np.zeros((nIt + 1, mdp.nS)), []
    for i in range(nIt):
        Q = R + gamma * T @ Vs[i]
        Vs[i + 1] = Q.max(axis=1)
        pis.append(Q.argmax(axis=1).tolist())
    return Vs, pis

def compute_vpi(pi, mdp, gamma):
    T, R = (table[range(mdp.nS), pi] for table in build_arrays(mdp))
    return np.linalg.inv(np.eye(mdp.nS) - gamma * T) @ R

def compute_qpi(vpi, mdp, gamma):
    T, R = build_arrays(mdp)
    return R + gamma * T @ vpi

def policy_iteration(mdp, gamma, nIt):
    if nIt == 0:
        return [], [[0] * mdp.nS]
    Vs, pis = policy_iteration(mdp, gamma, nIt - 1)
    V = compute_vpi(pis[-1], mdp, gamma)
    return [*Vs, V], [*pis, np.argmax(compute_qpi(V, mdp, gamma), axis=1)]
"""


def test_audit_builtin_has_no_gaps():
    assert [gap for audit in audit_suite(get_suite(NAME)) for gap in audit.gaps] == []


def test_grade_starter_scores_zero():
    assert grade_notebook(build_starter_notebook(load_assignment(NAME)), NAME).score == 0


@pytest.mark.parametrize("source", [LOOPS, MATRICES], ids=["loops", "matrices"])
def test_grade_correct_solution_earns_full_marks(source):
    result = grade_notebook(build_notebook(source), NAME)
    assert (get_failed_exercises(result), result.score) == ({}, 10)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("Vs[-1][target]", "V[target]", {"value_iteration": "wrong-sweep-order"}),
        ("q > highest", "q >= highest", {"value_iteration": "wrong-tie-break"}),
        ("highest = -np.inf", "highest = V[s]", {"value_iteration": "values-never-fall"}),
        ("highest = -np.inf", "highest = 0", {"value_iteration": "values-never-fall"}),
        ("solve(A, b)", "solve(A.T, b)", {"compute_vpi": "system-transposed"}),
        ("Q[s, a] +=", "Q[s, a] =", {"compute_qpi": "one-outcome-only"}),
    ],
)
def test_grade_single_bug_is_named(old, new, expected):
    assert old in LOOPS
    result = grade_notebook(build_notebook(LOOPS.replace(old, new)), NAME)
    assert get_failed_exercises(result) == expected
