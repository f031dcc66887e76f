"""Exercises that top-level code answers instead of a function."""

import textwrap

import pytest

from grader.algorithms.loading import load_assignment
from grader.errors import InputError
from tests.marking import get_failed_exercises, grade_notebook
from tests.notebooks import build_notebook, build_solution_notebook

RANDOM_EPISODE = """
import gymnasium as gym
env = gym.make("FrozenLake-v1", map_name="4x4", is_slippery=True, render_mode="human")
env.reset()
done = False
while not done:
    state, reward, done, truncated, info = env.step(env.action_space.sample())
"""
HILL_CLIMBING = """
env = gym.make("FrozenLake-v1", desc=None, map_name="4x4", is_slippery=True, render_mode="human")
env.reset()
state, info = env.reset()
utilities = [0.41, 0.38, 0.35, 0.34, 0.43, 0, 0.12, 0, 0.45, 0.48, 0.43, 0, 0, 0.59, 0.71, 1]
done = False
while not done:
    outcomes = env.unwrapped.P[state]
    scores = [sum(p * utilities[to] for p, to, _, _ in outcomes[a]) for a in range(4)]
    action = scores.index(max(scores))
    state, reward, terminated, truncated, info = env.step(action)
    print(state)
    done = terminated or truncated
"""
ASSIGNMENT = """
title = "A loop"
rewards = "transition"
provided = { T = "transitions", R = "action_rewards" }
environments = [{ id = "FrozenLake-v1", options = { desc = ["SFH", "FFG"] } }]

[[exercises]]
name = "value_iteration"
algorithm = "value_iteration"
arguments = { gamma = "gamma", theta = "threshold" }
returns = ["values", "policy"]
result_variables = ["V", "policy"]
gammas = [0.95, 0.5]
"""
VALUE_ITERATION = """
import numpy as np
gamma, theta = 0.8, 0.1
V = np.zeros(len(R))
for sweep in range(5000):
    old, V = V, (R + gamma * T @ V).max(axis=1)
    if np.abs(V - old).max() < theta:
        break
policy = (R + gamma * T @ V).argmax(axis=1)
"""


def grade_hill_climbing(*cells):
    content = build_solution_notebook("russell-norvig", hill_climbing=None, after=cells)
    return grade_notebook(content, "russell-norvig", only=["hill_climbing"])


@pytest.fixture(scope="module")
def assignment_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("top_level") / "assignment.toml"
    path.write_text(ASSIGNMENT)
    return path


def test_grade_episode_loop_of_the_handout_earns_full_marks():
    result = grade_hill_climbing(RANDOM_EPISODE, HILL_CLIMBING)
    assert result.score == 2
    assert "top-level code" in result.exercises[0].feedback.remarks[0]


@pytest.mark.slow
def test_grade_episode_loop_with_renamed_variables_earns_full_marks():
    source = HILL_CLIMBING.replace("utilities", "U").replace("env", "lake").replace("state", "cell")
    assert grade_hill_climbing(RANDOM_EPISODE, source).score == 2


@pytest.mark.slow
def test_grade_incorrect_episode_loop_gets_its_mistake():
    result = grade_hill_climbing(RANDOM_EPISODE, HILL_CLIMBING.replace("max(", "min("))
    assert get_failed_exercises(result) == {"hill_climbing": "min-for-max"}
    assert result.exercises[0].staff_notes == ()
    assert result.exercises[0].feedback.counterexample.snippet == ""


@pytest.mark.slow
def test_grade_random_episode_is_no_answer():
    assert get_failed_exercises(grade_hill_climbing(RANDOM_EPISODE)) == {
        "hill_climbing": "not-defined"
    }


def test_grade_result_variables_earn_full_marks(assignment_path):
    assert grade_notebook(build_notebook(VALUE_ITERATION), assignment_path).score == 1


@pytest.mark.slow
def test_grade_incorrect_result_variables_get_their_mistake(assignment_path):
    content = build_notebook(VALUE_ITERATION.replace("np.abs(V - old)", "(V - old)"))
    result = grade_notebook(content, assignment_path)
    assert get_failed_exercises(result) == {"value_iteration": "no-absolute-value"}


@pytest.mark.slow
def test_grade_top_level_loop_with_a_low_cap_fails(assignment_path):
    result = grade_notebook(build_notebook(VALUE_ITERATION.replace("5000", "100")), assignment_path)
    assert list(get_failed_exercises(result)) == ["value_iteration"]


@pytest.mark.slow
def test_grade_result_variables_under_a_main_guard_earn_full_marks(assignment_path):
    source = f'if __name__ == "__main__":{textwrap.indent(VALUE_ITERATION, "    ")}'
    assert grade_notebook(source.encode(), assignment_path, filename="lab.py").score == 1


@pytest.mark.slow
def test_grade_blank_result_variables_score_zero(assignment_path):
    blank = "import numpy as np\nV = np.zeros(6)\npolicy = np.zeros(6, int)"
    assert grade_notebook(build_notebook(blank), assignment_path).score == 0


@pytest.mark.parametrize("variables", ['["V"]', '["V", "value_iteration"]', '["env.step"]'])
def test_load_assignment_invalid_result_variables_raise(tmp_path, variables):
    (tmp_path / "assignment.toml").write_text(ASSIGNMENT.replace('["V", "policy"]', variables))
    with pytest.raises(InputError, match="result_variables"):
        load_assignment(str(tmp_path))
