"""A required initial policy, and roles that an exercise's algorithm does not use."""

import pytest

from grader.algorithms.loading import load_assignment
from grader.errors import InputError
from tests.marking import grade_notebook
from tests.notebooks import build_notebook

ASSIGNMENT = """
title = "Policy iteration"
rewards = "transition"
environments = [{{ outcomes = [[0, 0, 1.0, 1, 1, true], [0, 1, 1.0, 0, 0.3, false]] }}]

[[exercises]]
name = "solve"
algorithm = "{algorithm}"
arguments = {{ T = "transitions", R = "action_rewards", gamma = "gamma", start = "{role}" }}
returns = ["policy"]
"""
SOLUTION = """
import numpy as np

def solve(T, R, gamma, start):
    states, policy = np.arange(len(R)), {first_policy}
    while True:
        values = np.linalg.solve(np.eye(len(R)) - gamma * T[states, policy], R[states, policy])
        improved = (R + gamma * T @ values).argmax(axis=1)
        if (improved == policy).all():
            return policy
        policy = improved
"""


def write_assignment(directory, algorithm, role):
    path = directory / "assignment.toml"
    path.write_text(ASSIGNMENT.format(algorithm=algorithm, role=role))
    return path


@pytest.mark.parametrize(
    ("role", "first_policy"),
    [
        ("start_policy", "np.array(list(start))"),
        pytest.param("start_policy_matrix", "np.argmax(start, axis=1)", marks=pytest.mark.slow),
    ],
)
def test_start_policy_answer_without_none_check_earns_full_marks(tmp_path, role, first_policy):
    notebook = build_notebook(SOLUTION.format(first_policy=first_policy))
    result = grade_notebook(notebook, write_assignment(tmp_path, "policy_iteration", role))
    assert result.score == 1


@pytest.mark.parametrize(
    ("algorithm", "role", "message"),
    [
        ("policy_iteration", "policy", 'arguments.start: policy_iteration .* write "start_policy"'),
        ("policy_from_q", "q_values", 'arguments.gamma: .* "default" and set defaults.gamma'),
    ],
)
def test_load_assignment_unused_role_names_the_fix(tmp_path, algorithm, role, message):
    with pytest.raises(InputError, match=message):
        load_assignment(str(write_assignment(tmp_path, algorithm, role)))
