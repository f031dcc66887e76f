"""Renamed, repeated and missing functions, and the time budget of a submission."""

from tests.marking import get_exercise_result, get_failed_exercises, grade_notebook
from tests.notebooks import NO_ABS, build_answer_cells, build_notebook, build_solution_notebook


def test_grade_single_renamed_function_is_graded_with_a_remark():
    cells = [
        source.replace("greedy_policy", "choose_action") for source in build_answer_cells().values()
    ]
    result = grade_notebook(
        build_notebook("import numpy as np", "def unrelated(a, b):\n    return 0", *cells)
    )
    exercise = get_exercise_result(result, "greedy_policy")
    assert result.score == 10
    assert "`choose_action`" in exercise.feedback.remarks[0]
    assert exercise.staff_notes == exercise.feedback.remarks


def test_grade_variant_of_another_exercise_does_not_answer_a_missing_one():
    variant = build_answer_cells("udacity")["value_iteration"].replace(
        "value_iteration", "value_iteration_2"
    )
    content = build_solution_notebook("udacity", policy_iteration=None, after=[variant])
    result = grade_notebook(content, "udacity")
    assert get_failed_exercises(result) == {"policy_iteration": "not-defined"}


def test_grade_file_without_any_exercise_needs_attention():
    result = grade_notebook(build_notebook("def fibonacci(n):\n    return n"))
    assert (result.status, result.exercises) == ("attention", ())
    assert "defines none of the exercises" in result.cause


def test_grade_function_defined_twice_gets_a_remark():
    content = build_solution_notebook(before=[build_answer_cells(**NO_ABS)["value_iteration"]])
    result = grade_notebook(content)
    assert "defined 2 times" in get_exercise_result(result, "value_iteration").feedback.remarks[0]


def test_grade_past_the_total_time_limit_needs_attention_and_keeps_the_certain_scores():
    content = build_solution_notebook(
        after=["import threading", *["threading.Event().wait(1)"] * 100], **NO_ABS
    )
    result = grade_notebook(content, submission_seconds=4)
    assert "submission_seconds=4" in result.cause
    assert [exercise.name for exercise in result.exercises] == [
        "greedy_policy",
        "policy_evaluation",
        "policy_iteration",
    ]
