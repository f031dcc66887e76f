"""Tests of `dpgrade init`."""

import textwrap

import pytest
from typer.testing import CliRunner

from grader.algorithms.loading import load_assignment
from grader.apps.cli import app
from grader.apps.drafting.draft import write_draft
from grader.apps.starter import build_starter_notebook
from grader.errors import InputError
from tests.grader.apps.array_solutions import ARRAY_SCRIPT, LAKE_MODULE, RIVER_MODULE, TABLE_SCRIPT
from tests.notebooks import SOLUTIONS, build_answer_cells

# No name suggests a role, nothing is called, and `f3` is a value iteration that returns 3 results.
UNCONVENTIONAL_SCRIPT = """
    import gymnasium as gym
    import numpy as np

    world = gym.make("FrozenLake-v1", desc=["SFF", "FHG"])
    RATE = 0.8

    def f1(x, y, z, w):
        return [sum(p * (r + x * z[t]) for p, t, r, _ in row) for row in w.P[y].values()]

    def f2(x):
        return [np.argmax(f1(RATE, s, x, world)) for s in range(len(x))]

    def f3(x, y=1e-5, z=0.9):
        V, count = np.zeros(len(x.P)), 0
        while True:
            q = np.array([f1(z, s, V, x) for s in range(len(V))])
            old, V, count = V, q.max(axis=1), count + 1
            if abs(V - old).max() < y:
                return q.argmax(axis=1), count, V

    def policy_evaluation(env, policy, gamma):
        return [f1(gamma, s, np.zeros(env.nS), env)[a] for s, a in enumerate(policy)]

    def format_row(row):
        return " ".join(row)
"""


def draft_script(directory, script, **modules):
    for name, source in {"solution": script, **modules}.items():
        (directory / f"{name}.py").write_text(textwrap.dedent(source))
    lines = write_draft(directory / "solution.py", directory)
    return load_assignment(str(directory)), [line for line in lines if line.startswith("TODO")]


def summarize_exercises(assignment):
    return {
        each.name: (each.algorithm, [*each.arguments.values()], [*each.returns])
        for each in assignment.exercises
    }


def assert_audit_passes(directory, solution):
    result = CliRunner().invoke(app, ["audit", str(directory), "--solution", str(solution)])
    assert "No gaps." in result.output, result.output


def test_init_unconventional_names_infers_roles_and_marks_uncertainty(tmp_path):
    assignment, todos = draft_script(tmp_path, UNCONVENTIONAL_SCRIPT)
    assert summarize_exercises(assignment) == {
        "f1": ("q_from_v", ["gamma", "state", "values", "env"], ["action_values"]),
        "f2": ("greedy_policy", ["values"], ["policy"]),
        "f3": ("value_iteration", ["env", "threshold", "gamma"], ["policy", "count", "values"]),
        "policy_evaluation": ("policy_evaluation", ["env", "policy", "gamma"], ["values"]),
    }
    assert assignment.provided == {"world": "env"}
    assert assignment.environments[0].options == {"desc": ["SFF", "FHG"]}
    assert assignment.get_exercise("f2").gammas == (0.8,)
    assert assignment.get_exercise("f3").builds_on == ("f1",)
    expected = ["functions: format_row.", "algorithm of f3", "policy_evaluation does not compute"]
    assert all(text in todo for text, todo in zip(expected, todos, strict=True))
    assert (tmp_path / "assignment.toml").read_text().count("# TODO") == 3


def test_init_flag_step_tables_and_ignored_gamma_get_their_own_roles(tmp_path):
    script = """
        import numpy as np

        def improve(R, T, V, policy, gamma=0.9):
            new = (R + gamma * T @ V).argmax(axis=1)
            return bool((new != policy).any()), new

        def plan(R, T, horizon):
            Vs = [np.zeros(len(R))]
            for _ in range(horizon):
                Vs.insert(0, (R + T @ Vs[0]).max(axis=1))
            return Vs

        def back_up(R, T, V, gamma=0.9):
            return (R + 0.9 * T @ V).max(axis=1)

        R, T = np.arange(12.0).reshape(6, 2), np.full((6, 2, 6), 1 / 6)
        improve(R, T, np.ones(6), np.zeros(6)), plan(R, T, 4), back_up(R, T, np.ones(6))
    """
    assignment, todos = draft_script(tmp_path, script)
    assert assignment.get_exercise("improve").returns == ("changed", "policy")
    assert assignment.get_exercise("plan").returns == ("values_by_step",)
    assert assignment.get_exercise("back_up").gammas == (0.9,)
    assert any('back_up matches no algorithm with `gamma` as "gamma"' in todo for todo in todos)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "setting", "expected"),
    [
        (
            """
            T, R = np.full((2, 5, 5), 0.2), np.arange(10.0).reshape(2, 5)
            def back_up(T, R, V, gamma):
                return (R + gamma * T @ V).max(axis=0)
            back_up(T, R, np.ones(5), 0.9)
            """,
            "transitions",
            ("action", "state", "next_state"),
        ),
        (
            """
            class Chain:
                nS, nA = 5, 2
                P = {s: {a: [(0.5, s, a), (0.5, a, s)] for a in range(2)} for s in range(5)}
            mdp = Chain()
            def back_up(mdp, V, s, gamma):
                rows = mdp.P[s].values()
                return max(sum(p * (r + gamma * V[t]) for p, t, r in row) for row in rows)
            """,
            "outcome",
            ("probability", "next_state", "reward"),
        ),
    ],
)
def test_init_other_layout_drafts_layout_table(tmp_path, script, setting, expected):
    assignment, _ = draft_script(tmp_path, "import numpy as np" + textwrap.dedent(script))
    assert getattr(assignment.layout, setting) == expected
    assert_audit_passes(tmp_path, tmp_path / "solution.py")


def test_init_existing_assignment_raises_and_keeps_it(tmp_path):
    (tmp_path / "assignment.toml").write_text("my work")
    with pytest.raises(InputError, match="would be overwritten"):
        draft_script(tmp_path, TABLE_SCRIPT)
    assert (tmp_path / "assignment.toml").read_text() == "my work"


def test_init_script_without_functions_raises(tmp_path):
    with pytest.raises(InputError, match="no top-level function"):
        draft_script(tmp_path, "x = 1")


@pytest.mark.slow
@pytest.mark.parametrize("name", SOLUTIONS)
def test_init_solved_starter_reproduces_built_in(tmp_path, name):
    built_in, solution = load_assignment(name), tmp_path / "solution.ipynb"
    solution.write_bytes(build_starter_notebook(built_in, build_answer_cells(name)))
    assert not any("TODO:" in line for line in write_draft(solution, tmp_path))
    draft = load_assignment(str(tmp_path))
    assert (draft.rewards, summarize_exercises(draft)) == (
        built_in.rewards,
        summarize_exercises(built_in),
    )
    assert_audit_passes(tmp_path, solution)


@pytest.mark.slow
def test_init_registered_environment_drafts_equivalent_id(tmp_path):
    assignment, todos = draft_script(tmp_path, TABLE_SCRIPT, lake_envs=LAKE_MODULE)
    [environment] = assignment.environments
    assert (environment.id, environment.options) == ("FrozenLake-v1", {"is_slippery": False})
    assert (assignment.handout_modules, todos) == (("lake_envs",), [])
    assert_audit_passes(tmp_path, tmp_path / "solution.py")


@pytest.mark.slow
def test_init_array_model_drafts_outcomes(tmp_path):
    assignment, todos = draft_script(tmp_path, ARRAY_SCRIPT, riverswim=RIVER_MODULE)
    assert (0, 0, 1.0, 0, 0.005, False) in assignment.environments[0].outcomes
    assert assignment.get_exercise("policy_improvement").arguments["policy"] == "old_policy"
    assert (len(assignment.exercises), todos) == (5, [])
    assert_audit_passes(tmp_path, tmp_path / "solution.py")
