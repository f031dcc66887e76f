"""Counterexamples are small, and their snippets reproduce them in a notebook."""

import contextlib
import io
import re

import numpy as np
import pytest

from grader.apps.starter import build_starter_notebook
from grader.submissions.reading import read_cells
from grader.submissions.submission import SubmissionFiles
from tests.marking import get_exercise_result, get_suite, grade_notebook
from tests.notebooks import NO_ABS, build_answer_cells, build_solution_notebook


def run_snippet(assignment, cells, snippet):
    """Return the numbers that `snippet` prints, and assert that it restores the variables."""
    names = {}
    content = build_starter_notebook(get_suite(assignment).assignment, cells)
    for cell in read_cells(SubmissionFiles("lab.ipynb", content)):
        if cell.kind == "code" and not cell.source.startswith(("check(", "def draw")):
            exec(cell.source.replace("import matplotlib.pyplot as plt", ""), names)
    before = {
        name: names[name] for name in get_suite(assignment).assignment.provided if name in names
    }
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(snippet, names)
    assert all(names[name] is value for name, value in before.items())
    return [
        float(number)
        for number in re.findall(r"-?\d+\.?\d*(?:e-?\d+)?", printed.getvalue().replace("64(", "("))
    ]


@pytest.mark.parametrize(
    ("assignment", "name", "change"),
    [
        ("inf581", "value_iteration", NO_ABS["value_iteration"]),
        ("inf581", "value_iteration", ("np.zeros(len(states))", "np.zeros(16); gamma = 0.95")),
        ("inf581", "policy_evaluation", ("moves,", "moves.T,")),
        ("udacity", "policy_evaluation", ("(reward + gamma * V[to])", "gamma * (reward + V[to])")),
        ("udacity", "truncated_policy_evaluation", ("range(max_it)", "range(max_it + 1)")),
        ("russell-norvig", "value_iteration", ("s, gamma)", "s, 0.95)")),
    ],
)
def test_counterexample_incorrect_function_is_small_and_reproducible(assignment, name, change):
    content = build_solution_notebook(assignment, **{name: change})
    result = grade_notebook(content, assignment)
    example = get_exercise_result(result, name).feedback.counterexample
    comparison = example.evidence.comparison
    assert example.evidence.diagram.n_states <= 3
    printed = run_snippet(
        assignment, build_answer_cells(assignment, **{name: change}), example.snippet
    )
    np.testing.assert_allclose(printed[: len(comparison.values)], comparison.values, atol=1e-5)
    assert example.derivation[-1].endswith(
        f"Yours is {comparison.values[comparison.worst.state]:.5g}."
    )


def test_snippet_corrected_code_prints_expected_value():
    incorrect = build_solution_notebook(
        value_iteration=("0 if is_final_array[s] else ", ""), policy_evaluation=None
    )
    example = get_exercise_result(
        grade_notebook(incorrect), "value_iteration"
    ).feedback.counterexample
    printed = run_snippet("inf581", build_answer_cells(), example.snippet)
    state, expected = re.search(r"expected in state (\d+): (\S+)", example.snippet).groups()
    assert printed[int(state)] == pytest.approx(float(expected), abs=1e-3)


@pytest.mark.parametrize(
    "access",
    [
        "env.unwrapped.P, env.env.P, env.env.env.P, env.env.unwrapped.nS, getattr(env, 'env').nA",
        "env.observation_space.n, env.action_space.sample(), env.spec.max_episode_steps,"
        " env.spec.id",
        "env.reset(seed=0), env.step(0), env.unwrapped.s,"
        " env.unwrapped.initial_state_distrib, env.close()",
        "env.unwrapped.desc.shape, env.unwrapped.nrow, env.unwrapped.ncol",
    ],
)
def test_snippet_accepted_env_access_reproduces_counterexample(access):
    change = "    V = np.zeros(env.nS)", f"    {access}\n    V, gamma = np.zeros(env.nS), 0.7"
    content = build_solution_notebook("udacity", policy_evaluation=change)
    result = grade_notebook(
        content,
        "udacity",
        only=["policy_evaluation"],
    )
    example = result.exercises[0].feedback.counterexample
    printed = run_snippet(
        "udacity", build_answer_cells("udacity", policy_evaluation=change), example.snippet
    )
    values = example.evidence.comparison.values
    np.testing.assert_allclose(printed[: len(values)], values, atol=1e-5)


def test_starter_expectation_helpers_random_values_agree_to_the_last_bit():
    snippet = """
rng = np.random.default_rng(0)
tables = rng.normal(size=(50, 16))
calls = [(s, a, v) for v in tables for s in states for a in actions]
print(sum(expected_value(s, a, v) != expected_values(s, v)[a] for s, a, v in calls))
"""
    assert run_snippet("inf581", {}, snippet) == [0]
