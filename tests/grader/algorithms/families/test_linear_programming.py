"""The linear_programming exercise type, graded in a real kernel."""

import pytest

from grader.algorithms.audit import audit_suite
from grader.algorithms.loading import load_assignment
from grader.errors import InputError
from tests.marking import get_failed_exercises, get_suite, grade_notebook
from tests.notebooks import build_notebook

ASSIGNMENT = """
    title = "Linear programming"
    rewards = "transition"
    environments = [{ id = "FrozenLake-v1" }]
    [[exercises]]
    name = "solve"
    algorithm = "linear_programming"
    arguments = { P = "table", gamma = "gamma" }
    defaults = { gamma = 1 }
    gammas = [0.9, 0.99]
    returns = ["values", "policy"]
"""
CALLER = """
    [[exercises]]
    name = "plan"
    algorithm = "value_iteration"
    arguments = { P = "table", gamma = "gamma" }
    returns = ["policy"]
    builds_on = ["solve"]
"""
MODEL = """
import numpy as np
from scipy.optimize import linprog

def build_arrays(P):
    T, R = np.zeros((len(P), len(P[0]), len(P))), np.zeros((len(P), len(P[0])))
    for s, a in np.ndindex(R.shape):
        for p, next_state, reward, done in P[s][a]:
            T[s, a, next_state] += p * (not done)
            R[s, a] += p * reward
    return T, R
"""
PRIMAL = """
def solve(P, gamma=1):
    T, R = build_arrays(P)
    A = gamma * T
    for s in range(len(P)):
        A[s, :, s] -= 1
    c, A, b = np.ones(len(P)), A.reshape(-1, len(P)), -R.ravel()
    V = linprog(c, A, b, bounds=(None, None)).x
    return V, (R + gamma * T @ V).argmax(axis=1)
"""
DUAL = """
def solve(P, gamma=1):
    T, R = build_arrays(P)
    flow = (np.eye(len(P))[:, None] - gamma * T).reshape(-1, len(P)).T
    start = np.full(len(P), 1 / len(P))
    result = linprog(-R.ravel(), A_eq=flow, b_eq=start, method="highs-ipm")
    policy = result.x.reshape(R.shape).argmax(axis=1)
    rows = range(len(P)), policy
    return list(np.linalg.solve(np.eye(len(P)) - gamma * T[rows], R[rows])), list(policy)
"""


def write_assignment(directory, text):
    path = directory / "assignment.toml"
    path.write_text(text)
    return path


@pytest.fixture(scope="module")
def assignment(tmp_path_factory):
    return write_assignment(tmp_path_factory.mktemp("lp"), ASSIGNMENT)


@pytest.mark.parametrize("source", [PRIMAL, DUAL], ids=["primal", "dual"])
def test_linear_programming_correct_solution_earns_full_marks(assignment, source):
    result = grade_notebook(build_notebook(MODEL + source), assignment)
    assert result.score == result.max_score == 1


@pytest.mark.parametrize(
    ("source", "old", "new", "mistake"),
    [
        (PRIMAL, ", bounds=(None, None)", "", "lp-nonnegative-bounds"),
        (PRIMAL, "(c, A, b,", "(-c, -A, -b,", "lp-direction-reversed"),
        (DUAL, "-R.ravel()", "R.ravel()", "lp-direction-reversed"),
        (PRIMAL, "-R.ravel()", "R.ravel()", "lp-reward-sign"),
        (PRIMAL, "-= 1", "= -1", "lp-self-transition-lost"),
        (PRIMAL, "+= p * reward", "+= reward", "reward-not-weighted"),
        (PRIMAL, "(c, A, b,", "(-c, A, b,", None),  # unbounded, so the answer raises
    ],
    ids=["bounds", "inequalities", "dual objective", "sign", "diagonal", "weights", "unbounded"],
)
@pytest.mark.usefixtures("without_repair")
def test_linear_programming_single_bug_is_diagnosed(assignment, source, old, new, mistake):
    assert old in MODEL + source
    result = grade_notebook(build_notebook((MODEL + source).replace(old, new)), assignment)
    assert get_failed_exercises(result) == {"solve": mistake}


@pytest.mark.usefixtures("without_repair")
def test_linear_programming_incorrect_dependency_is_replaced_by_stub(tmp_path):
    caller = "def plan(P, gamma):\n    return solve(P, gamma)[1]"
    notebook = build_notebook(MODEL + PRIMAL.replace("-R.ravel()", "R.ravel()"), caller)
    result = grade_notebook(notebook, write_assignment(tmp_path, ASSIGNMENT + CALLER))
    assert get_failed_exercises(result) == {"solve": "lp-reward-sign"}


@pytest.mark.parametrize("rewards", ["transition", "state"])
def test_linear_programming_audit_has_no_gaps(tmp_path, rewards):
    path = write_assignment(tmp_path, ASSIGNMENT.replace("transition", rewards))
    [audit] = audit_suite(get_suite(path))
    assert audit.gaps == []
    assert sum(result.mistake.startswith("lp-") for result in audit.caught) == 4
    assert [message.partition(":")[0] for message in audit.untested] == [
        "The default gamma=1 is untested"
    ]


def test_linear_programming_gamma_1_raises(tmp_path):
    with pytest.raises(InputError, match=r"gammas: each must be below 1.* Remove 1"):
        load_assignment(str(write_assignment(tmp_path, ASSIGNMENT.replace("0.99", "1"))))
