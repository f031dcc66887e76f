"""The built-ins whose entry points are plain functions: solutions, blanks and single mistakes."""

import pytest

from grader.algorithms.audit import audit_suite
from grader.apps.starter import build_starter_notebook
from tests.marking import get_failed_exercises, get_suite, grade_notebook
from tests.notebooks import build_notebook

pytestmark = pytest.mark.slow

# Two implementations of the same helpers: in-place sweeps over the table, and linear algebra.
LOOPS = """
import numpy as np

def compute_q(P, V, s, gamma):
    return np.array([sum(p * (r + gamma * V[to]) for p, to, r, _ in P[s][a]) for a in P[s]])

def sweep_values(P, gamma, tol, reduce):
    V, change = np.zeros(len(P)), np.inf
    while change >= tol:
        change = 0
        for s in P:
            value = reduce(s, compute_q(P, V, s, gamma))
            change, V[s] = max(change, abs(value - V[s])), value
    return V

def evaluate(P, weights, gamma, tol):
    return sweep_values(P, gamma, tol, lambda s, q: weights[s] @ q)

def optimize(P, gamma, tol):
    return sweep_values(P, gamma, tol, lambda s, q: q.max())

def select_actions(P, V, gamma):
    return np.array([np.argmax(compute_q(P, V, s, gamma)) for s in P])
"""
MATRICES = """
import numpy as np

def build_arrays(P):
    T, R = np.zeros((len(P), len(P[0]), len(P))), np.zeros((len(P), len(P[0])))
    for s, a in np.ndindex(R.shape):
        for p, to, r, done in P[s][a]:
            T[s, a, to] += p * (not done)
            R[s, a] += p * r
    return T, R

def compute_q(P, V, s, gamma):
    T, R = build_arrays(P)
    return R[s] + gamma * T[s] @ V

def evaluate(P, weights, gamma, tol):
    T, R = build_arrays(P)
    system = np.eye(len(P)) - gamma * np.einsum("sa,sat->st", weights, T)
    return np.linalg.solve(system, (weights * R).sum(axis=1))

def optimize(P, gamma, tol):
    (T, R), V = build_arrays(P), np.zeros(len(P))
    while True:
        old, V = V, (R + gamma * T @ V).max(axis=1)
        if np.linalg.norm(V - old) < tol:
            return V

def select_actions(P, V, gamma):
    T, R = build_arrays(P)
    return (R + gamma * T @ V).argmax(axis=1)
"""
GRIDWORLD = """
def policy_eval(policy, env, discount_factor=1.0, theta=1e-5):
    return evaluate(env.P, policy, discount_factor, theta)

def policy_improvement(env, policy_eval_fn=policy_eval, discount_factor=1.0):
    policy = np.ones((env.nS, env.nA)) / env.nA
    while True:
        V = policy_eval_fn(policy, env, discount_factor)
        old, policy = policy, np.eye(env.nA)[select_actions(env.P, V, discount_factor)]
        if (old == policy).all():
            return policy, V

def value_iteration(env, theta=1e-4, discount_factor=1.0):
    V = optimize(env.P, discount_factor, theta).reshape(getattr(env, "shape", -1)).ravel()
    return np.eye(env.nA)[select_actions(env.P, V, discount_factor)], V
"""
UVA = """
def policy_eval_v(policy, env, discount_factor=1.0, theta=1e-5):
    return evaluate(env.P, policy, discount_factor, theta)

def policy_iter_v(env, policy_eval_v=policy_eval_v, discount_factor=1.0):
    policy = np.ones((env.nS, env.nA)) / env.nA
    while True:
        V = policy_eval_v(policy, env, discount_factor)
        old, policy = policy, np.eye(env.nA)[select_actions(env.P, V, discount_factor)]
        if (old == policy).all():
            return policy, V

def value_iter_q(env, theta=1e-4, discount_factor=1.0):
    V = optimize(env.P, discount_factor, theta)
    Q = np.array([compute_q(env.P, V, s, discount_factor) for s in env.P])
    return np.eye(env.nA)[Q.argmax(axis=1)], Q
"""
FROZEN_LAKE = """
from lake_envs import *

def policy_evaluation(P, nS, nA, policy, gamma=0.9, tol=1e-3):
    return evaluate(P, np.eye(nA)[policy], gamma, tol)

def policy_improvement(P, nS, nA, value_from_policy, policy, gamma=0.9):
    return select_actions(P, value_from_policy, gamma)

def policy_iteration(P, nS, nA, gamma=0.9, tol=1e-2):
    policy = np.zeros(nS, int)
    while True:
        V = policy_evaluation(P, nS, nA, policy, gamma, tol=tol)
        old, policy = policy, policy_improvement(P, nS, nA, V, policy, gamma)
        if (old == policy).all():
            return V, policy

def value_iteration(P, nS, nA, gamma=0.9, tol=1e-3):
    V = optimize(P, gamma, tol)
    return V, select_actions(P, V, gamma)
"""
RIVER_SWIM = """
from riverswim import RiverSwim

def build_table(R, T):
    return {
        s: {a: [(p, to, R[s, a], False) for to, p in enumerate(T[s, a]) if p] for a in range(len(R[s]))}
        for s in range(len(R))
    }

def bellman_backup(state, action, R, T, gamma, V):
    return compute_q(build_table(R, T), V, state, gamma)[action]

def policy_evaluation(policy, R, T, gamma, tol=1e-3):
    return evaluate(build_table(R, T), np.eye(R.shape[1])[policy], gamma, tol)

def policy_improvement(policy, R, T, V_policy, gamma):
    return select_actions(build_table(R, T), V_policy, gamma)

def policy_iteration(R, T, gamma, tol=1e-3):
    policy = np.zeros(len(R), int)
    while True:
        V = policy_evaluation(policy, R, T, gamma, tol)
        old, policy = policy, policy_improvement(policy, R, T, V, gamma)
        if (old == policy).all():
            return V, policy

def value_iteration(R, T, gamma, tol=1e-3):
    V = optimize(build_table(R, T), gamma, tol)
    return V, select_actions(build_table(R, T), V, gamma)
"""  # noqa: E501
CMU = """
def evaluate_policy(env, gamma, policy, max_iterations=1000, tol=1e-3):
    return evaluate(env.P, np.eye(env.nA)[policy], gamma, tol), 1

def value_function_to_policy(env, gamma, value_function):
    return select_actions(env.P, value_function, gamma)

def improve_policy(env, gamma, value_func, policy):
    new_policy = value_function_to_policy(env, gamma, value_func)
    return (new_policy != policy).any(), new_policy

def policy_iteration(env, gamma, max_iterations=1000, tol=1e-3):
    policy, total = np.zeros(env.nS, int), 0
    for count in range(max_iterations):
        V, sweeps = evaluate_policy(env, gamma, policy, max_iterations, tol)
        total += sweeps
        changed, policy = improve_policy(env, gamma, V, policy)
        if not changed:
            return policy, V, count, total

def value_iteration(env, gamma, max_iterations=1000, tol=1e-3):
    return optimize(env.P, gamma, tol), 1
"""
INTERFACES = {
    "cs234-frozenlake": FROZEN_LAKE,
    "cs234-riverswim": RIVER_SWIM,
    "dennybritz": GRIDWORLD,
    "uva": UVA,
    "cmu-10703": CMU,
}
# The replacements that turn each interface into its other edition or variant.
VARIANTS = {
    "cs234-frozenlake": [("gamma=0.9, tol", "gamma=0.9, max_iteration=20, tol")],
    "cs234-riverswim": [("policy_improvement(policy, ", "policy_improvement(")],
    "cmu-10703": [("gamma, tol), 1", "gamma, tol)"), ("V, sweeps = ", "sweeps, V = 1, ")],
    "uva": [("\ndef policy_eval_v", "%%execwritefile -a dp_autograde.py\ndef policy_eval_v")],
}
every_course = pytest.mark.parametrize("name", INTERFACES)


@every_course
def test_audit_course_has_no_gaps(name):
    assert [gap for audit in audit_suite(get_suite(name)) for gap in audit.gaps] == []


@every_course
def test_grade_solution_with_loops_earns_full_marks(name):
    assert grade_notebook(build_notebook(LOOPS, INTERFACES[name]), name).score == 10


@every_course
def test_grade_vectorized_solution_of_the_other_edition_earns_full_marks(name):
    source = INTERFACES[name]
    for old, new in VARIANTS.get(name, ()):
        assert old in source
        source = source.replace(old, new)
    assert grade_notebook(build_notebook(MATRICES, source), name).score == 10


@every_course
def test_grade_starter_and_zero_filled_blanks_score_zero(name):
    assignment = get_suite(name).assignment
    placeholders = {
        "values": "np.zeros({S})",
        "q_values": "np.zeros(({S}, {A}))",
        "policy": "np.zeros({S}, dtype=int)",
        "policy_matrix": "np.ones(({S}, {A})) / {A}",
    }
    sizes = {"cs234-frozenlake": ("nS", "nA"), "cs234-riverswim": ("R.shape[0]", "R.shape[1]")}
    states, actions = sizes.get(name, ("env.nS", "env.nA"))
    blanks = [
        f"def {exercise.name}({', '.join(exercise.arguments)}):\n    return "
        + ", ".join(placeholders.get(r, "0").format(S=states, A=actions) for r in exercise.returns)
        for exercise in assignment.exercises
    ]
    for content in (
        build_starter_notebook(assignment),
        build_notebook("import numpy as np", *blanks),
    ):
        assert grade_notebook(content, name).score == 0


@every_course
@pytest.mark.parametrize(
    ("old", "new", "mistake"),
    [
        ("abs(value - V[s])", "value - V[s]", "no-absolute-value"),
        ("q.max()", "q.mean()", "mean-for-max"),
        ("p * (r + gamma * V[to])", "p * gamma * (r + V[to])", "reward-discounted"),
    ],
)
def test_grade_single_mistake_is_named(name, old, new, mistake):
    solver = get_suite(name).assignment.exercises[-1].name
    content = build_notebook(LOOPS.replace(old, new), INTERFACES[name])
    assert get_failed_exercises(grade_notebook(content, name, only=[solver])) == {solver: mistake}
