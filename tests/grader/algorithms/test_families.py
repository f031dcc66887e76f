"""Every algorithm, signature and environment can be graded from an assignment file alone."""

from pathlib import Path

import pytest

from grader.algorithms.audit import audit_suite
from tests.marking import (
    get_exercise_result,
    get_failed_exercises,
    get_suite,
    grade_notebook,
    mark_slow_after_first,
)
from tests.notebooks import build_notebook

EXAMPLES = Path(__file__).parents[3] / "docs" / "examples"
EVERY_ALGORITHM = Path(__file__).with_name("every-algorithm.toml")
SOLUTION = """
import numpy as np

def plan(horizon, gamma):
    values, policy = [np.zeros(len(T))], []
    for _ in range(horizon):
        q = R + gamma * T @ values[0]
        values.insert(0, q.max(axis=1))
        policy.insert(0, q.argmax(axis=1))
    return values, policy

def q_iteration(T, R, gamma):
    Q = np.zeros(T.shape[:2])
    for sweeps in range(300):
        Q = (T * (R + gamma * Q.max(axis=1))).sum(axis=2)
    return Q, sweeps

def chance(env, policy, steps):
    won = [0] * env.nS
    for _ in range(steps):
        won = [sum(p * (r + won[to]) for p, to, r, _ in env.P[s][policy[s]]) for s in range(env.nS)]
    return won[0]

def play(env, policy, episodes, steps):
    wins = 0
    for _ in range(episodes):
        state, _ = env.reset()
        for _ in range(steps):
            state, reward, ended, _, _ = env.step(policy[state])
            wins += reward
            if ended:
                break
    return wins / episodes
"""


def grade_example(name, old="", new=""):
    source = (EXAMPLES / f"{name}.py").read_text()
    assert old in source
    return grade_notebook(
        source.replace(old, new).encode(), EXAMPLES / f"{name}.toml", filename="answer.py"
    )


@pytest.mark.parametrize(
    "path", mark_slow_after_first(*sorted(EXAMPLES.glob("*.toml"))), ids=lambda path: path.stem
)
def test_example_assignment_has_no_gaps_and_accepts_its_solution(path):
    assert [gap for audit in audit_suite(get_suite(path)) for gap in audit.gaps] == []
    assert get_failed_exercises(grade_example(path.stem)) == {}


@pytest.mark.slow
def test_taxi_ignoring_terminated_is_diagnosed():
    assert get_failed_exercises(grade_example("taxi", "0 if ends else ", "")) == {
        "action_values": "terminal-keeps-paying"
    }


def test_cpu_limit_large_environment_is_scaled():
    assert get_suite("inf581").assignment.limits.cpu_seconds == 5
    assert get_suite(EXAMPLES / "taxi.toml").assignment.limits.cpu_seconds == 150


def test_solver_swapped_results_are_diagnosed():
    result = grade_example("table-arguments", "V, Q.argmax(axis=1)", "Q.argmax(axis=1), V")
    assert get_failed_exercises(result) == {"value_iteration": "swapped-results"}


def test_credit_diagnosed_mistake_earns_configured_fraction():
    result = grade_example("written-mdp", "< theta", "< 0.01")
    assert get_failed_exercises(result) == {"policy_eval": "threshold-ignored"}
    assert result.score == 3
    assert "75% credit" in get_exercise_result(result, "policy_eval").feedback.remarks[0]


def test_other_algorithms_correct_solution_earns_full_marks():
    assert [gap for audit in audit_suite(get_suite(EVERY_ALGORITHM)) for gap in audit.gaps] == []
    assert get_failed_exercises(grade_notebook(build_notebook(SOLUTION), EVERY_ALGORITHM)) == {}


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("q.max(axis=1)", "q.mean(axis=1)", {"plan": "mean-for-max"}),
        ("policy.insert(0, ", "policy.append(", {"plan": None}),
        ("gamma * Q.max", "0.9 * Q.max", {"q_iteration": "gamma-ignored"}),
        (
            "range(steps):\n        won",
            "range(steps - 1):\n        won",
            {"chance": "wrong-sweep-count"},
        ),
        ("wins += reward", "wins += ended", {"play": None}),
    ],
)
@pytest.mark.usefixtures("without_repair")
def test_other_algorithms_single_bug_fails_its_exercise(old, new, expected):
    assert old in SOLUTION
    assert (
        get_failed_exercises(
            grade_notebook(build_notebook(SOLUTION.replace(old, new)), EVERY_ALGORITHM)
        )
        == expected
    )


@pytest.mark.parametrize(
    "environment",
    [
        'id = "CliffWalking-v1"',
        'id = "CliffWalking-v1"\noptions = { is_slippery = true }',
        'id = "FrozenLake-v1"\noptions = { is_slippery = false }',
        'id = "FrozenLake-v1"\noptions = { desc = ["SFFFFFG"] }',
    ],
)
def test_policy_iteration_other_environments_separate_correct_from_incorrect(environment, tmp_path):
    path = tmp_path / "assignment.toml"
    path.write_text(f"""
        title = "Elsewhere"
        rewards = "transition"
        [[environments]]
        {environment}
        [[exercises]]
        name = "solve"
        algorithm = "policy_iteration"
        arguments = {{ P = "table", gamma = "gamma" }}
        returns = ["policy", "values"]
    """)
    solution = """
        import numpy as np
        def solve(P, gamma):
            T, R = np.zeros((len(P), 4, len(P))), np.zeros((len(P), 4))
            for s, a in np.ndindex(R.shape):
                for p, to, r, ends in P[s][a]:
                    T[s, a, to] += p * (not ends)
                    R[s, a] += p * r
            policy, every = np.zeros(len(P), int), np.arange(len(P))
            while True:
                V = np.linalg.solve(np.eye(len(P)) - gamma * T[every, policy], R[every, policy])
                old, policy = policy, (R + gamma * T @ V).argmax(axis=1)
                if (old == policy).all():
                    return policy, V
    """
    assert get_failed_exercises(grade_notebook(build_notebook(solution), path)) == {}
    assert get_failed_exercises(
        grade_notebook(build_notebook(solution.replace("argmax", "argmin")), path)
    ) == {"solve": "min-for-max"}
