"""Weights can be applied to a cached result without grading again."""

import random
import subprocess
import sys

import pytest

from grader.algorithms.loading import load_assignment
from grader.algorithms.suite_building import build_suite
from grader.grading.scoring import apply_weights, dump_unweighted_settings
from grader.results import Result
from tests.marking import get_exercise_result, grade_notebook
from tests.notebooks import NO_ABS, build_solution_notebook

BASE = load_assignment("inf581")
MISSING_MODULE = ("    return np.linalg", "    import absent_library\n    return np.linalg")
NOTEBOOKS = {
    "correct": build_solution_notebook(),
    "public_only": build_solution_notebook(**NO_ABS),  # with the named mistake no-absolute-value
    "blank": build_solution_notebook(policy_iteration="def policy_iteration(gamma):\n    pass"),
    "attention": build_solution_notebook(policy_evaluation=MISSING_MODULE, **NO_ABS),
}


def update_exercises(assignment, **changes):
    exercises = tuple(exercise.model_copy(update=changes) for exercise in assignment.exercises)
    return assignment.model_copy(update={"exercises": exercises})


def generate_assignment(seed):
    """Return `BASE` with random points, credit and titles."""
    generator = random.Random(seed)

    def generate_credit():
        mistakes = generator.sample(["no-absolute-value", "left-blank"], generator.randint(0, 2))
        return {mistake: generator.choice([0.0, 0.3, 0.6, 0.85, 1.0]) for mistake in mistakes}

    exercises = tuple(
        exercise.model_copy(
            update={
                "points": generator.choice([0.0, 1 / 3, 2.5, 40.0]),
                "title": generator.choice(["", f"Part {index} of {seed}"]),
                "credit": generate_credit(),
            }
        )
        for index, exercise in enumerate(BASE.exercises)
    )
    return BASE.model_copy(update={"exercises": exercises, "credit": generate_credit()})


def grade_notebooks(assignment):
    suite = build_suite(assignment, 1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tests.marking.get_suite", lambda *_: suite)
        return {name: grade_notebook(content) for name, content in NOTEBOOKS.items()}


def strip_feedback(result):
    exercises = tuple(each.model_copy(update={"feedback": None}) for each in result.exercises)
    return result.model_copy(update={"exercises": exercises, "goal_chart": None})


@pytest.fixture(scope="module")
def cached_results():
    """Results graded with 0 points and with credit, after a JSON round trip."""
    results = grade_notebooks(update_exercises(BASE, points=0.0, credit={"no-absolute-value": 0.9}))
    return {name: Result.model_validate_json(r.model_dump_json()) for name, r in results.items()}


def test_apply_weights_random_weights_equals_regrade(cached_results):
    assignment = generate_assignment(1)
    for name, expected in grade_notebooks(assignment).items():
        result = cached_results[name]
        assert apply_weights(result, assignment) == expected
        assert apply_weights(strip_feedback(result), assignment) == strip_feedback(expected)
        for seed in range(100):
            result = apply_weights(result, generate_assignment(seed))
            assert result == apply_weights(cached_results[name], generate_assignment(seed))
            assert apply_weights(result, assignment) == expected


def test_apply_weights_zero_point_results_restores_scores(cached_results):
    results = {name: apply_weights(result, BASE) for name, result in cached_results.items()}
    assert {name: (r.status, r.score, r.max_score) for name, r in results.items()} == {
        "correct": ("graded", 10, 10),
        "public_only": ("graded", 8.8, 10),
        "blank": ("graded", 7, 10),
        "attention": ("attention", None, 10),
    }
    certain = get_exercise_result(results["attention"], "value_iteration")
    assert (certain.score, certain.title) == (1.8, BASE.get_exercise("value_iteration").title)
    assert [share.points for share in certain.feedback.shares] == [1.8, 1.2]
    assert apply_weights(results["correct"], BASE, only=["value_iteration"]).max_score == 3


@pytest.mark.parametrize(
    ("exercise_credit", "expected_score", "expected_remarks"),
    [
        ({}, 2.4, ("The assignment gives 80% credit for this mistake.",)),
        ({"no-absolute-value": 1.0}, 3, ("The assignment gives 100% credit for this mistake.",)),
        ({"no-absolute-value": 0.5}, 1.8, ()),
    ],
)
def test_apply_weights_changed_credit_replaces_score_and_remark(
    cached_results, exercise_credit, expected_score, expected_remarks
):
    assignment = BASE.model_copy(update={"credit": {"no-absolute-value": 0.8}})
    assignment = update_exercises(assignment, credit=exercise_credit)
    result = apply_weights(cached_results["public_only"], assignment)
    exercise = get_exercise_result(result, "value_iteration")
    assert (exercise.score, exercise.feedback.remarks) == (expected_score, expected_remarks)


def test_apply_weights_result_without_earned_fraction_loads_and_raises(cached_results):
    fields = apply_weights(cached_results["correct"], BASE).model_dump()
    for exercise in fields["exercises"]:
        del exercise["earned_fraction"]
        for share in exercise["feedback"]["shares"]:
            del share["fraction"]
    result = Result.model_validate(fields)
    assert result.score == 10
    with pytest.raises(ValueError, match="earned_fraction is None"):
        apply_weights(result, BASE)


def test_dump_unweighted_settings_random_weights_is_unchanged():
    dumps = {dump_unweighted_settings(generate_assignment(seed)) for seed in range(20)}
    assert dumps == {dump_unweighted_settings(BASE)}


@pytest.mark.parametrize(
    "assignment",
    [
        BASE.model_copy(update={"handout_share": 0.5}),
        update_exercises(BASE, handout_share=0.5),
        update_exercises(BASE, optional=True),
        update_exercises(BASE, gammas=(0.7,)),
    ],
)
def test_dump_unweighted_settings_judging_setting_changes_dump(assignment):
    assert dump_unweighted_settings(assignment) != dump_unweighted_settings(BASE)


def test_scoring_import_loads_no_numerical_library():
    code = "import sys, grader.grading.scoring; print({'numpy', 'gymnasium'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
