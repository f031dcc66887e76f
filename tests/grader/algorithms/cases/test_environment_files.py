"""Environments from Python and .npz files, and problems given by parameters."""

import numpy as np
import pytest

from grader.algorithms.cases.environments import build_handout_instances
from grader.algorithms.loading import load_assignment
from grader.errors import InputError
from tests.marking import get_failed_exercises, get_suite, grade_notebook

EXERCISE = """
[[exercises]]
name = "solve"
algorithm = "value_iteration"
arguments = { P = "table", gamma = "gamma" }
returns = ["values"]
"""
ARRAYS = {"transitions": [[[0.3, 0.7], [0, 0]], [[1, 0], [0, 1]]], "rewards": [[1, 0], [2, 3]]}
# A 1x3 corridor. Moves are -1, 0 and 1, and the agent earns `reward` for entering the last state.
CORRIDOR = """
def build(reward):
    moves = {0: (0, 1), 1: (-1, 0, 1), 2: (-1,)}
    return [{m + 1: [(1, s + m, reward * (s + m == 2), False)] for m in moves[s]} for s in moves]
"""
PARAMETRIC = """
file = "model.py"
function = "build"
parameters = { reward = 2 }
hidden_parameters = { reward = [3.0, 9.0] }
first_action = -1
state_shape = [1, 3]
[[exercises]]
name = "q"
algorithm = "q_from_v"
arguments = { s = "state", m = "action", V = "values", r = "parameter:reward" }
returns = ["value"]
gammas = [0.5]
[[exercises]]
name = "greedy"
algorithm = "greedy_policy"
arguments = { V = "values", r = "parameter:reward" }
returns = ["policy"]
gammas = [0.5]
"""
ANSWER = """
import os
def q(s, m, V, r):
    assert not os.path.exists("model.py")
    return r * (s[1] + m == 2) + 0.5 * V[s[0], s[1] + m]
def greedy(V, r):
    moves = [(0, 1), (-1, 0, 1), (-1,)]
    return {(0, j): max(moves[j], key=lambda m: q((0, j), m, V, r)) for j in range(3)}
"""


def write_assignment(directory, settings, source=""):
    (directory / "model.py").write_text(source)
    path = directory / "assignment.toml"
    path.write_text(f'title = "T"\nrewards = "transition"\n[[environments]]\n{settings}')
    return path


def load_instance(directory, settings, source=""):
    path = write_assignment(directory, settings + EXERCISE, source)
    return build_handout_instances(load_assignment(str(path)))[0]


def test_load_mdp_unreachable_terminal_state_stays_terminal(tmp_path):
    transitions = [[[0.5, 0.5, 0]], [[0, 1, 0]], [[1, 0, 0]]]
    np.savez(tmp_path / "a.npz", transitions=transitions, rewards=[[1], [0], [5]], terminal=[1, 2])
    model = load_instance(tmp_path, 'file = "a.npz"').model
    assert (list(model.terminal), model.table[2]) == ([1, 2], {0: [(1, 2, 0, True)]})


def test_load_mdp_archive_and_function_give_the_same_table(tmp_path):
    np.savez(tmp_path / "model.npz", **{k: np.float32(v) for k, v in ARRAYS.items()})
    settings = 'file = "./model.py"\nfunction = "build"\noptions = { unused = 1 }'
    for instance in (
        load_instance(tmp_path, 'file = "model.npz"'),
        load_instance(tmp_path, settings, f"def build(unused): return {ARRAYS}"),
    ):
        assert list(instance.model.table[0]) == [0]
        np.testing.assert_allclose(instance.mdp.build_transitions(), ARRAYS["transitions"], 1e-6)
        np.testing.assert_allclose(instance.mdp.rewards, ARRAYS["rewards"])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"rewards": np.array([None])}, "allow_pickle=False"),
        ({"T": [1]}, "got transitions, rewards, T"),
        ({"rewards": [1, 2]}, r"must have the shape \(S, A\) or"),
        ({"available_actions": np.ones((2, 2))}, "state 0, action 1 sum to 0"),
        ({"transitions": np.ones((1, 129, 1))}, "128 actions"),
    ],
)
def test_load_mdp_invalid_archive_raises(arrays, message, tmp_path):
    np.savez(tmp_path / "model.npz", **ARRAYS | arrays)
    with pytest.raises(InputError, match=message):
        load_instance(tmp_path, 'file = "model.npz"')


@pytest.mark.parametrize(
    ("settings", "source", "message"),
    [
        ("", "def build():\n    1 / 0", "ZeroDivisionError.*line 2 of model.py"),
        ("", "", "defines no function `build`"),
        ("", "def build(): pass", "got NoneType"),
        ("first_action = 1", "", "first_action: needs a problem given by `parameters`"),
        ("parameters = {}", "", 'has no "table"'),
    ],
)
def test_load_mdp_invalid_function_raises(settings, source, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load_instance(tmp_path, f'file = "model.py"\nfunction = "build"\n{settings}', source)


def test_grade_parametric_problem_uses_course_numbering_and_hidden_values(tmp_path):
    path = write_assignment(tmp_path, PARAMETRIC, CORRIDOR)
    hidden_cases = get_suite(path).exercises["q"].hidden_cases.regular
    assert all(3 <= case.inputs.instance.parameters["reward"] <= 9 for case in hidden_cases)
    assert get_failed_exercises(grade_notebook(ANSWER.encode(), path, filename="a.py")) == {}
    hard_coded = ANSWER.replace("return r *", "return 2 *").encode()
    assert grade_notebook(hard_coded, path, filename="a.py").exercises[0].score == 0.6
