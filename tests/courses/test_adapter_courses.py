"""The built-ins `alberta` and `waterloo-cs885`: solutions, blanks and single mistakes."""

import pytest

from grader.algorithms.audit import audit_suite
from grader.apps.starter import build_starter_notebook
from tests.marking import get_failed_exercises, get_suite, grade_notebook
from tests.notebooks import build_notebook

pytestmark = pytest.mark.slow

ALBERTA_LOOPS = """
import numpy as np
import tools
import grader

env = tools.ParkingWorld(10, 4)

def compute_q(env, V, s, a, gamma):
    return sum(p * (r + gamma * V[s2]) for s2, (r, p) in enumerate(env.transitions(s, a)))

def bellman_update(env, V, pi, s, gamma):
    V[s] = sum(pi[s][a] * compute_q(env, V, s, a, gamma) for a in env.A)

def q_greedify_policy(env, V, pi, s, gamma):
    best = max(env.A, key=lambda a: compute_q(env, V, s, a, gamma))
    pi[s] = 0
    pi[s][best] = 1

def bellman_optimality_update(env, V, s, gamma):
    V[s] = max(compute_q(env, V, s, a, gamma) for a in env.A)

assert grader.near(1, 1, 0.1)
"""
ALBERTA_MATRICES = """
import numpy as np

def compute_row(env, V, s, gamma):
    rewards, probabilities = np.array([env.transitions(s, a) for a in env.A]).transpose(2, 0, 1)
    return (probabilities * (rewards + gamma * V)).sum(axis=1)

def bellman_update(env, V, pi, s, gamma):
    V[s] = pi[s] @ compute_row(env, V, s, gamma)

def q_greedify_policy(env, V, pi, s, gamma):
    q = compute_row(env, V, s, gamma)
    pi[s, :] = (q == q.max()) / (q == q.max()).sum()

def bellman_optimality_update(env, V, s, gamma):
    V[s] = compute_row(env, V, s, gamma).max()
"""
ALBERTA_BLANK = '''
def bellman_update(env, V, pi, s, gamma):
    """Update V."""

def q_greedify_policy(env, V, pi, s, gamma):
    """Update pi."""

def bellman_optimality_update(env, V, s, gamma):
    """Update V."""
'''
WATERLOO_CLASS = """
import numpy as np

class MDP:
    def __init__(self, T, R, discount):
        assert np.allclose(T.sum(axis=2), 1) and discount < 1
        self.T, self.R, self.discount = T, R, discount
        self.nActions, self.nStates = R.shape
"""
WATERLOO_METHODS = """
    def iterate(self, update, V, limit, tolerance):
        count, change = 0, np.inf
        while count < limit and change > tolerance:
            V, previous = update(V), V
            count, change = count + 1, np.abs(V - previous).max()
        return [V, count, change]

    def valueIteration(self, initialV, nIterations=np.inf, tolerance=0.01):
        return self.iterate(lambda V: self.q(V).max(axis=0), initialV, nIterations, tolerance)

    def q(self, V):
        return self.R + self.discount * self.T @ V

    def extractPolicy(self, V):
        return self.q(V).argmax(axis=0)

    def evaluatePolicy(self, policy):
        rows = policy, np.arange(self.nStates)
        return np.linalg.solve(np.eye(self.nStates) - self.discount * self.T[rows], self.R[rows])

    def policyIteration(self, initialPolicy, nIterations=np.inf):
        policy, count = initialPolicy, 0
        while True:
            V = self.evaluatePolicy(policy)
            policy, previous, count = self.extractPolicy(V), policy, count + 1
            if (policy == previous).all() or count >= nIterations:
                return [policy, V, count]

    def evaluatePolicyPartially(self, policy, initialV, nIterations=np.inf, tolerance=0.01):
        rows = policy, np.arange(self.nStates)
        return self.iterate(lambda V: self.q(V)[rows], initialV, nIterations, tolerance)

    def modifiedPolicyIteration(
        self, initialPolicy, initialV, nEvalIterations=5, nIterations=np.inf, tolerance=0.01
    ):
        policy, V, count, change = initialPolicy, initialV, 0, np.inf
        while count < nIterations and change > tolerance:
            partial, _, _ = self.evaluatePolicyPartially(policy, V, nEvalIterations, tolerance)
            policy, V = self.extractPolicy(partial), self.q(partial).max(axis=0)
            count, change = count + 1, np.abs(V - partial).max()
        return [policy, V, count, change]
"""
WATERLOO_LOOPS = """
    def lookahead(self, V, s):
        return [r + self.discount * row.dot(V) for r, row in zip(self.R[:, s], self.T[:, s])]

    def sweep(self, select, start, limit, tolerance):
        V, count = np.array(start, dtype=float), 0
        while True:
            change, count = 0, count + 1
            for s in range(self.nStates):
                value = select(s, self.lookahead(V, s))
                change, V[s] = max(change, abs(value - V[s])), value
            if change <= tolerance or count >= limit:
                return V, count, change

    def valueIteration(self, V0, limit=np.inf, tol=0.01):
        return self.sweep(lambda s, q: max(q), V0, limit, tol)

    def extractPolicy(self, V):
        return [int(np.argmax(self.lookahead(V, s))) for s in range(self.nStates)]

    def evaluatePolicy(self, policy):
        T = np.array([self.T[a, s] for s, a in enumerate(policy)])
        R = [self.R[a, s] for s, a in enumerate(policy)]
        return np.linalg.inv(np.identity(self.nStates) - self.discount * T).dot(R)

    def policyIteration(self, initialPolicy, nIterations=np.inf):
        policies = [list(initialPolicy)]
        while len(policies) < 2 or policies[-1] != policies[-2]:
            policies.append(self.extractPolicy(self.evaluatePolicy(policies[-1])))
            if len(policies) > nIterations:
                break
        return policies[-1], self.evaluatePolicy(policies[-1]), len(policies) - 1

    def evaluatePolicyPartially(self, policy, initialV, nIterations=np.inf, tolerance=0.01):
        return self.sweep(lambda s, q: q[policy[s]], initialV, nIterations, tolerance)

    def modifiedPolicyIteration(self, policy, V, k=5, nIterations=np.inf, tolerance=0.01):
        for count in range(10**6):
            V = self.evaluatePolicyPartially(policy, V, k, 0)[0]
            V, _, change = self.valueIteration(V, 1)
            policy = self.extractPolicy(V)
            if change <= tolerance or count >= nIterations:
                return policy, V, count, change
"""
WATERLOO_BLANK = """
    def valueIteration(self, initialV, nIterations=np.inf, tolerance=0.01):
        V = np.zeros(self.nStates)
        return [V, 0, 0]

    def extractPolicy(self, V):
        return np.zeros(self.nStates)

    def evaluatePolicy(self, policy):
        return np.zeros(self.nStates)

    def policyIteration(self, initialPolicy, nIterations=np.inf):
        return [np.zeros(self.nStates), np.zeros(self.nStates), 0]

    def evaluatePolicyPartially(self, policy, initialV, nIterations=np.inf, tolerance=0.01):
        return [np.zeros(self.nStates), 0, 0]

    def modifiedPolicyIteration(
        self, initialPolicy, initialV, nEvalIterations=5, nIterations=np.inf, tolerance=0.01
    ):
        return [np.zeros(self.nStates), np.zeros(self.nStates), 0, 0]
"""
SOLUTIONS = {
    "alberta": (ALBERTA_LOOPS, ALBERTA_MATRICES),
    "waterloo-cs885": (WATERLOO_CLASS + WATERLOO_METHODS, WATERLOO_CLASS + WATERLOO_LOOPS),
}
BLANKS = {"alberta": ALBERTA_BLANK, "waterloo-cs885": WATERLOO_CLASS + WATERLOO_BLANK}


@pytest.mark.parametrize("index", [0, 1])
@pytest.mark.parametrize("course", SOLUTIONS)
def test_built_in_correct_solution_earns_full_marks(course, index):
    result = grade_notebook(build_notebook(SOLUTIONS[course][index]), course)
    assert get_failed_exercises(result) == {}


@pytest.mark.parametrize("course", SOLUTIONS)
def test_built_in_starter_and_blank_score_zero(course):
    starter = build_starter_notebook(get_suite(course).assignment)
    for notebook in (starter, build_notebook(BLANKS[course])):
        result = grade_notebook(notebook, course)
        assert result.score == 0
        assert set(get_failed_exercises(result).values()) == {"left-blank"}


@pytest.mark.parametrize(
    ("course", "old", "new", "exercise", "mistake"),
    [
        ("alberta", "V[s] = max(", "V[s] = min(", "bellman_optimality_update", "min-for-max"),
        ("alberta", "    pi[s] = 0\n", "", "q_greedify_policy", "not-a-distribution"),
        (
            "alberta",
            "[a] * compute_q(env, V, s, a, gamma)",
            "[a] * compute_q(env, V, s, a, 1)",
            "bellman_update",
            "gamma-not-passed-on",
        ),
        ("waterloo-cs885", ".argmax(", ".argmin(", "MDP.extractPolicy", "min-for-max"),
        ("waterloo-cs885", ") - self.d", ") + self.d", "MDP.evaluatePolicy", "system-wrong-sign"),
        ("waterloo-cs885", "q(V).max(", "q(V).mean(", "MDP.valueIteration", "mean-for-max"),
    ],
)
def test_built_in_single_mistake_is_named_and_penalized_once(course, old, new, exercise, mistake):
    result = grade_notebook(build_notebook(SOLUTIONS[course][0].replace(old, new)), course)
    assert get_failed_exercises(result) == {exercise: mistake}


@pytest.mark.parametrize("course", SOLUTIONS)
def test_audit_built_in_has_no_gaps(course):
    assert [gap for audit in audit_suite(get_suite(course)) for gap in audit.gaps] == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "methods"),
    [
        ("count < limit and ", "", ["valueIteration", "evaluatePolicyPartially"]),
        (" or count >= nIterations", "", ["policyIteration"]),
        ("count < nIterations and ", "", ["modifiedPolicyIteration"]),
        ("count < limit", "count <= limit", []),
    ],
)
def test_waterloo_iteration_limit_fails_only_if_ignored(old, new, methods):
    source = SOLUTIONS["waterloo-cs885"][0]
    assert old in source
    result = grade_notebook(build_notebook(source.replace(old, new)), "waterloo-cs885")
    assert list(get_failed_exercises(result)) == [f"MDP.{method}" for method in methods]
