"""A student error is located, and a failure with an external cause needs attention."""

import sys

import pytest

from tests.grader.grading.support import COURSE_MODULE, insert_lines
from tests.marking import get_exercise_result, get_failed_exercises, grade_notebook
from tests.notebooks import NO_ABS, build_answer_cells, build_solution_notebook
from tests.sandbox_support import needs_sandbox

USES_CONSTANT = {
    "before": ["from frozenlake import FIRST_ACTION"],
    "q_from_v": (
        "for a in range(env.nA):",
        "for a in (a for a in range(env.nA) if a or a == FIRST_ACTION):",
    ),
}

NEEDS_ATTENTION = {
    "missing data file": (build_solution_notebook(**insert_lines("np.load('results.npy')")), "results.npy"),
    "missing data file at top level": (build_solution_notebook(before=["table = np.loadtxt('zeros.csv')", "size = len(table)"], value_iteration=("len(states)", "size")), "zeros.csv"),
    "removed from pandas": (build_solution_notebook(before=["import pandas as pd"], **insert_lines("pd.DataFrame().append({})")), "another version"),
    "old step interface": (build_solution_notebook(**insert_lines("state, reward, done, info = env.step(0)")), "another version"),
    "unknown cell magic": (build_solution_notebook(value_iteration="%%solution\n" + build_answer_cells()["value_iteration"]), "%%solution"),
    "two renamed candidates": (build_solution_notebook(value_iteration="\n".join(build_answer_cells()["value_iteration"].replace("value_iteration", name) for name in ("sweep_a", "sweep_b"))), "`sweep_a` and `sweep_b`"),
    "renamed and partly correct": (build_solution_notebook(value_iteration=build_answer_cells(**NO_ABS)["value_iteration"].replace("value_iteration", "solve")), "`solve`"),
}  # fmt: skip


def test_traceback_student_error_gives_cell_and_line():
    result = grade_notebook(build_solution_notebook(policy_evaluation=("np.eye", "np.eyes")))
    problem = get_exercise_result(result, "policy_evaluation").feedback.evidence.problem
    assert problem.message.startswith("AttributeError")
    assert (problem.traceback[-1].cell, problem.traceback[-1].line) == (4, 3)
    assert "np.eyes" in problem.traceback[-1].code


def test_problem_missing_function_suggests_nearest_name():
    result = grade_notebook(build_solution_notebook(value_iteration="def valueIteration(): pass"))
    assert (
        "`valueIteration`"
        in get_exercise_result(result, "value_iteration").feedback.problem.message
    )


@pytest.mark.parametrize("name", NEEDS_ATTENTION)
def test_grade_external_cause_needs_attention_and_keeps_the_certain_scores(name):
    content, cause = NEEDS_ATTENTION[name]
    result = grade_notebook(content)
    assert (result.status, result.score) == ("attention", None)
    assert cause in result.cause
    assert {e.name: e.score for e in result.exercises} == {
        "greedy_policy": 2,
        "policy_evaluation": 2,
        "policy_iteration": 3,
    }


@pytest.mark.parametrize(
    "line",
    [
        "undefined_name",
        "int(np.ones(2))",
        "new = np.ones(2); new[0] = new",
        "np.zero(1)",
        "import reference",
    ],
)
@pytest.mark.usefixtures("without_repair")
def test_grade_own_error_beside_unrelated_failures_is_a_final_zero(line):
    unrelated = [
        "import os, not_installed",
        "not_installed.run()",
        "import os\nos.chdir('/missing')",
        "open('a.csv')",
    ]
    content = build_solution_notebook(before=unrelated, **insert_lines(line))
    result = grade_notebook(content)
    assert result.score == 7


def test_grade_external_error_on_a_hidden_case_does_not_quote_it():
    content = build_solution_notebook(
        **insert_lines("if reward_array.min() < 0: open(f'secret-{reward_array[0]}')")
    )
    result = grade_notebook(content)
    assert result.status == "attention"
    assert "secret" not in result.model_dump_json(include={"cause", "exercises"})


@pytest.mark.usefixtures("without_repair")
def test_grade_constant_of_a_course_module_is_real_or_needs_attention():
    content = build_solution_notebook("udacity", **USES_CONSTANT)
    result = grade_notebook(content, "udacity", helpers={"frozenlake.py": COURSE_MODULE})
    assert get_failed_exercises(result) == {}
    result = grade_notebook(content, "udacity")
    assert result.status == "attention"
    assert "frozenlake" in result.cause


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="the syntax is valid here")
def test_grade_syntax_of_a_newer_python_is_never_a_zero():
    content = build_solution_notebook(
        value_iteration=("def value_iteration(", "def value_iteration[T](")
    )
    result = grade_notebook(content)
    assert result.score == 10 or "newer Python" in result.cause


@needs_sandbox
def test_grade_denied_socket_needs_attention():
    content = build_solution_notebook(**insert_lines("__import__('socket').socket()"))
    result = grade_notebook(content)
    assert "sandbox" in result.cause
