"""Interfaces that an assignment file describes without an adapter file."""

import json
import math

import pytest

from grader.algorithms.loading import load_assignment
from grader.apps.starter import build_starter_notebook
from grader.assignment.schema import Assignment
from grader.errors import InputError
from grader.grading.decoding import match_returns
from tests.marking import get_exercise_result, get_failed_exercises, grade_notebook
from tests.notebooks import build_notebook

ASSIGNMENT = """
title = "Costs"
rewards = "transition"
handout_modules = ["lib.envs.corridor"]
provided = { T = "transitions", C = "action_rewards", mdp = "model" }

[layout]
transitions = ["action", "next_state", "state"]
action_rewards = ["action", "state"]
q_values = ["action", "state"]
outcome = ["next_state", "reward", "probability"]
costs = true

[[environments]]
outcomes = [
    [0, 0, 1.0, 0, 3, false], [0, 1, 0.8, 1, 1, false], [0, 1, 0.2, 0, 1, false],
    [1, 0, 1.0, 0, 2, false], [1, 1, 0.7, 2, 1, true], [1, 1, 0.3, 1, 1, false],
]

[[exercises]]
name = "compute_q"
algorithm = "q_from_v"
arguments = { T = "transitions", C = "action_rewards", J = "values", gamma = "gamma" }
returns = ["q_values"]

[[exercises]]
name = "evaluate"
algorithm = "policy_evaluation"
arguments = { mdp = "model", policy = "policy", gamma = "gamma", cap = "max_iterations" }
defaults = { cap = 5 }
returns = ["count?", "values"]

[[exercises]]
name = "improve"
algorithm = "greedy_policy"
arguments = { mdp = "model", J = "values", policy = "old_policy", gamma = "gamma" }
returns = ["changed", "policy"]

[[exercises]]
name = "iterate"
algorithm = "policy_iteration"
arguments = { mdp = "model", gamma = "gamma", cap = "max_iterations" }
defaults = { cap = inf }
returns = ["policy", "values", "count"]
builds_on = ["evaluate", "improve"]
"""
SOLUTION = """
import numpy as np
from lib.envs.corridor import draw

def compute_q(T, C, J, gamma):
    return C + gamma * np.einsum("ats,t->as", T, J)

def compute_cost(mdp, J, s, a, gamma):
    draw(J)
    return sum(p * (cost + gamma * J[to]) for to, cost, p in mdp.P[s][a])

def evaluate(mdp, policy, gamma, cap=5):
    J = np.zeros(mdp.nS)
    for count in range(cap):
        J = np.array([compute_cost(mdp, J, s, policy[s], gamma) for s in range(mdp.nS)])
    return [count, J]

def improve(mdp, J, policy, gamma):
    old_policy = list(policy)
    for s in range(mdp.nS):
        policy[s] = np.argmin([compute_cost(mdp, J, s, a, gamma) for a in range(mdp.nA)])
    return old_policy != list(policy), policy

def iterate(mdp, gamma, cap=np.inf):
    policy, total = np.zeros(mdp.nS, int), 0
    while total < cap:
        result = evaluate(mdp, policy, gamma, 120)
        assert type(result) is list and type(result[0]) is int
        total += result[0]
        if improve(mdp, result[1], policy, gamma)[0] is False:
            return policy, result[1], total
"""


@pytest.fixture(scope="module")
def assignment_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("layout") / "assignment.toml"
    path.write_text(ASSIGNMENT)
    return path


def test_grade_solution_in_the_course_layout_earns_full_marks(assignment_path):
    assert grade_notebook(build_notebook(SOLUTION), assignment_path).score == 4


def test_grade_incorrect_dependencies_are_stubbed_in_the_same_form(assignment_path):
    source = SOLUTION.replace("argmin", "argmax").replace("policy[s], gamma)", "0, gamma)")
    result = grade_notebook(build_notebook(source), assignment_path)
    assert get_failed_exercises(result) == {"evaluate": "policy-ignored", "improve": "min-for-max"}
    assert "negative rewards" in get_exercise_result(result, "improve").feedback.remarks[-1]


def test_starter_provided_variables_follow_the_layout(assignment_path):
    cells = json.loads(build_starter_notebook(load_assignment(str(assignment_path))))["cells"]
    setup = "".join(cells[2]["source"]).replace("import matplotlib.pyplot as plt", "")
    names = {}
    exec(setup, names)
    assert names["T"][1, 2, 1] == 0.7
    assert names["C"].tolist() == [[3, 2, 0], [1, 1, 0]]
    assert names["mdp"].P[1][0] == [(0, 2, 1)]


def test_assignment_infinite_default_survives_json(assignment_path):
    text = load_assignment(str(assignment_path)).model_dump_json()
    assert Assignment.model_validate_json(text).exercises[3].defaults == {"cap": math.inf}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"next_state", "state"]', '"state"]', "layout.transitions: must list"),
        ('"reward", "probability"]', '"cost", "probability"]', "layout.outcome: must list"),
        ('mdp = "model" }', 'mdp = "env" }', 'use the role "model"'),
        ('"old_policy"', '"none"', 'need a parameter with the role "old_policy"'),
        ("cap = inf", "gamma = inf", "defaults.gamma: must be finite"),
    ],
)
def test_load_assignment_invalid_form_names_the_setting(tmp_path, old, new, message):
    (tmp_path / "assignment.toml").write_text(ASSIGNMENT.replace(old, new))
    with pytest.raises(InputError, match=message):
        load_assignment(str(tmp_path))


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        ([0.5, 1.5], ("values",)),
        ([[0.5, 1.5], 7], ("values", "count")),
        ([True, [0.5, 1.5]], ("changed", "values")),
        ([True, [0.5, 1.5], 7], ("changed", "values", "count")),
    ],
)
def test_match_returns_optional_results_are_found_by_type(result, expected):
    assert match_returns(result, ("changed?", "values", "count?")) == expected
