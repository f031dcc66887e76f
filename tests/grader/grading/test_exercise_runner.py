"""Neither an optimization of the fast path nor an incorrect dependency costs points."""

import pytest

from tests.grader.grading.support import COURSE_MODULE, insert_lines
from tests.marking import get_exercise_result, get_failed_exercises, grade_notebook
from tests.notebooks import NO_ABS, build_answer_cells, build_notebook, build_solution_notebook

CUSTOM_MAGIC = """
    from IPython.core.magic import register_cell_magic
    @register_cell_magic
    def answer(line, cell):
        get_ipython().run_cell(cell)
"""


def wrap_in_magic(**changes):
    return [f"%%answer\n{source}" for source in build_answer_cells(**changes).values()]


CORRECT = {
    "pylab": build_notebook("%pylab inline", *build_answer_cells(greedy_policy=("np.argmax", "argmax")).values()),
    "custom cell magic": build_notebook("import numpy as np", CUSTOM_MAGIC, *wrap_in_magic()),
    "custom cell magic after an incorrect draft": build_solution_notebook(after=[CUSTOM_MAGIC, wrap_in_magic()[0]], **NO_ABS),
    "shell command": build_solution_notebook(before=["!mkdir -p plots"], **insert_lines("np.save('plots/gamma.npy', gamma)")),
    "shell output": build_solution_notebook(before=["size = !echo 16"], value_iteration=("len(states)", "int(size[0])")),
    "automagic": build_solution_notebook(before=["mkdir logs"], **insert_lines("open('logs/run.txt', 'w').close()")),
    "pandas plot in each sweep": build_solution_notebook(before=["import pandas as pd"], value_iteration=("old = new.copy()", "old = new.copy(); pd.Series(old).plot()")),
    "value from matplotlib": build_solution_notebook(before=["import matplotlib.pyplot as plt"], **insert_lines("assert len(plt.cm.Reds(gamma)) == 4")),
    "real environment": build_solution_notebook(before=["from gymnasium.envs.toy_text import FrozenLakeEnv"], **insert_lines("assert isinstance(env.unwrapped, FrozenLakeEnv) and env.spec.id == 'FrozenLake-v1'")),
    "reward range": build_solution_notebook(**insert_lines("assert env.reward_range[0] <= reward_array.min() <= env.reward_range[1]")),
    "own attribute on env": build_solution_notebook(**insert_lines("env._model = env._steps = 'mine'", "env.reset(), env.step(0)")),
    "copied env": build_solution_notebook(before=["import copy, pickle"], **insert_lines("assert pickle.loads(pickle.dumps(copy.deepcopy(env))).P == env.P")),
    "source of a function": build_solution_notebook(before=["import inspect"], **insert_lines("inspect.getsource(value_iteration)")),
    "one-element array as a float": build_solution_notebook(greedy_policy=("np.argmax(transition_array[state] @ v_array)", "int(np.argmax(transition_array[state] @ v_array, keepdims=True))")),
    "one-element array as an entry": build_solution_notebook(value_iteration=("new[s] = reward_array[s]", "new[s] = reward_array[[s]]")),
    "endless demo beside a magic": build_notebook("import numpy as np", CUSTOM_MAGIC, *wrap_in_magic(), "while True:\n    value_iteration()"),
    "process pool": build_solution_notebook(before=["from multiprocessing import Pool"], **insert_lines("with Pool(2) as pool: pool.map(abs, [1])")),
    "saves to Colab's directory": build_solution_notebook(**insert_lines("np.save('/content/gamma.npy', gamma)")),
}  # fmt: skip


@pytest.mark.parametrize("name", CORRECT)
def test_grade_correct_code_that_needs_the_real_shell_earns_full_marks(name):
    assert get_failed_exercises(grade_notebook(CORRECT[name])) == {}


def test_grade_mistake_inside_a_custom_magic_is_named_and_costs_once():
    incorrect = wrap_in_magic(greedy_policy=("argmax", "argmin"), **NO_ABS)
    result = grade_notebook(build_notebook("import numpy as np", CUSTOM_MAGIC, *incorrect))
    assert get_failed_exercises(result) == {
        "greedy_policy": "min-for-max",
        "value_iteration": "no-absolute-value",
    }


def test_grade_error_behind_a_shortcut_reports_the_real_error_and_line():
    incorrect = wrap_in_magic(**insert_lines("[][0]"))
    result = grade_notebook(build_notebook("import numpy as np", CUSTOM_MAGIC, *incorrect))
    problem = get_exercise_result(
        result,
        "value_iteration",
    ).feedback
    assert problem.evidence.problem.message.startswith("IndexError")
    assert problem.evidence.problem.traceback[-1].code.strip() == "[][0]"


@pytest.mark.parametrize("name", ["grader", "reference", "templates"])
def test_grade_helper_named_like_dpgrade_package_is_imported(name):
    content = build_solution_notebook(
        before=[f"import {name}"], greedy_policy=("np.argmax", f"{name}.find_best")
    )
    result = grade_notebook(
        content, helpers={f"{name}.py": b"def find_best(q):\n    return q.argmax()"}
    )
    assert get_failed_exercises(result) == {}


def test_grade_import_after_cd_finds_the_helper():
    content = build_solution_notebook(
        before=["%cd src\nfrom tools import find_best"], greedy_policy=("np.argmax", "find_best")
    )
    result = grade_notebook(
        content, helpers={"src/tools.py": b"from numpy import argmax as find_best"}
    )
    assert get_failed_exercises(result) == {}


@pytest.mark.parametrize(
    ("setup", "outcomes"),
    [
        ("from frozenlake import FrozenLakeEnv\nenv = FrozenLakeEnv()", "env.list_outcomes(s, a)"),
        ("env._model = {(s, a): env.P[s][a] for s in env.P for a in env.P[s]}", "env._model[s, a]"),
    ],
)
def test_grade_env_argument_has_what_the_notebook_gave_its_own_env(setup, outcomes):
    content = build_solution_notebook("udacity", before=[setup], q_from_v=("env.P[s][a]", outcomes))
    result = grade_notebook(
        content, "udacity", helpers={"frozenlake.py": COURSE_MODULE}, only=["q_from_v"]
    )
    assert get_failed_exercises(result) == {}


def test_grade_missing_course_module_has_the_constants_of_gymnasium():
    change = ("range(env.nA):", "(lake.LEFT, lake.DOWN, lake.RIGHT, lake.UP):")
    content = build_solution_notebook(
        "udacity", before=["import frozenlake as lake"], q_from_v=change
    )
    result = grade_notebook(
        content,
        "udacity",
    )
    assert get_failed_exercises(result) == {}


def test_grade_correct_but_slow_dependency_does_not_fail_its_caller():
    slow = ("    q = np.zeros", "    sum(range(200_000))\n    q = np.zeros")
    content = build_solution_notebook("udacity", q_from_v=slow)
    result = grade_notebook(
        content,
        "udacity",
        cpu_seconds=1,
        only=["q_from_v", "value_iteration"],
    )
    assert get_failed_exercises(result) == {}
    assert (
        "q_from_v" in get_exercise_result(result, "value_iteration").feedback.stubbed_dependencies
    )


@pytest.mark.parametrize("module", ["reference", "grader.algorithms.families.value_iteration"])
def test_grade_without_sandbox_hides_reference_solvers(module):
    content = build_solution_notebook(**insert_lines(f"import {module}"))
    result = grade_notebook(content, contain=False)
    assert sum(exercise.score for exercise in result.exercises) == 7


@pytest.mark.parametrize(
    "change",
    [
        {"policy_iteration": ("policy_evaluation(env, policy, gamma, theta)", "policy_evaluation(env, policy, gamma, 0.01)")},
        {"truncated_policy_iteration": ("V.copy()", "V")},
    ],
)  # fmt: skip
def test_grade_fixing_a_dependency_never_lowers_the_score_of_its_caller(change):
    [name] = change
    broken = {
        "policy_evaluation": ("gamma * V[to]", "V[to] / 2"),
        "truncated_policy_evaluation": ("s, gamma)", "s, 0.5)"),
    }
    results = [
        grade_notebook(
            build_solution_notebook("udacity", **change, **other), "udacity", only=[name]
        )
        for other in (broken, {})
    ]
    assert results[0].score == results[1].score < results[1].max_score


def test_grade_stub_returns_a_usable_extra_result():
    counting = (
        "return np.linalg.solve(np.eye(len(states)) - gamma * moves, reward_array)",
        "return reward_array, 1",
    )
    caller = ("worth = policy_evaluation_function(current, gamma)", "worth, n = policy_evaluation_function(current, gamma); range(n + 1)")  # fmt: skip
    content = build_solution_notebook(policy_evaluation=counting, policy_iteration=caller)
    result = grade_notebook(content)
    assert list(get_failed_exercises(result)) == ["policy_evaluation"]


@pytest.mark.parametrize(
    ("key", "expected"), [("env, s, V.tobytes(), gamma", []), ("env, s, V.tobytes()", ["q_from_v"])]
)
def test_grade_cache_keyed_on_env_must_include_gamma(key, expected):
    cached = f"""
        cache, compute = {{}}, q_from_v
        def q_from_v(env, V, s, gamma=1):
            return cache.setdefault(({key}), compute(env, V, s, gamma))
    """
    content = build_solution_notebook("udacity", after=[cached])
    result = grade_notebook(content, "udacity", only=["q_from_v"])
    assert list(get_failed_exercises(result)) == expected


def test_grade_definition_failing_only_in_full_fidelity_keeps_named_mistake():
    source = "def greedy_policy(state: Undefined, v_array): return np.argmin(transition_array[state] @ v_array)"
    content = build_solution_notebook(before=["%env LEVEL=1"], greedy_policy=source)
    result = grade_notebook(content, only=["greedy_policy"])
    assert get_failed_exercises(result) == {"greedy_policy": "min-for-max"}
