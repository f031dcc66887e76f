"""The built-ins `gambler` and `jacks-car-rental`, against Sutton and Barto's chapter 4."""

from pathlib import Path

import numpy as np
import pytest

import reference
from grader.algorithms.cases.environments import build_instance
from grader.algorithms.loading import load_assignment
from grader.algorithms.mdp_data import get_mdp
from grader.apps.starter import build_starter_notebook
from tests.marking import get_failed_exercises, grade_notebook

GAMBLER, CAR_RENTAL = "gambler/vectorized.py", "jacks-car-rental/truncated.py"


def load_mdp(name, **parameters):
    assignment = load_assignment(name)
    settings = assignment.environments[0]
    settings = settings.model_copy(update={"parameters": settings.parameters | parameters})
    return get_mdp(build_instance(settings, assignment, "").mdp)


def grade_solution(path, old="", new="", **options):
    source = (Path(__file__).parent / path).read_text()
    assert old in source
    content = source.replace(old, new).encode()
    return grade_notebook(content, path.partition("/")[0], filename="answer.py", **options)


def test_gambler_subfair_coin_matches_figure_4_3():
    values, policy, _ = reference.policy_iteration(load_mdp("gambler", p_h=0.4), 1)
    assert values[[25, 50, 75]] == pytest.approx([0.16, 0.4, 0.64])
    assert (1 + policy[[25, 50, 75]]).tolist() == [25, 50, 25]


def test_gambler_superfair_coin_matches_the_ruin_formula():
    values = reference.policy_iteration(load_mdp("gambler", p_h=0.55), 1).values
    ratio = 0.45 / 0.55
    assert values[:100] == pytest.approx((1 - ratio ** np.arange(100)) / (1 - ratio**100))


def test_car_rental_optimal_policy_matches_figure_4_2():
    values, policy, _ = reference.policy_iteration(load_mdp("jacks-car-rental"), 0.9)
    moves = policy.reshape(21, 21) - 5
    assert moves[[0, 0, 20, 20], [0, 20, 0, 20]].tolist() == [0, -4, 5, 0]
    assert values[0] == pytest.approx(420, abs=2)


def test_car_rental_full_lots_are_worth_611_without_moves_and_637_optimally():
    mdp = load_mdp("jacks-car-rental")
    without_moves = reference.policy_evaluation(mdp, np.full(mdp.n_states, 5), 0.9)
    assert without_moves[-1] == pytest.approx(611.4, abs=0.05)
    assert reference.policy_iteration(mdp, 0.9).values[-1] == pytest.approx(637.0, abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gambler", "jacks-car-rental"])
def test_grade_starter_scores_zero(name):
    result = grade_notebook(build_starter_notebook(load_assignment(name)), name)
    assert {exercise.score for exercise in result.exercises} == {0}


@pytest.mark.slow
@pytest.mark.parametrize(
    "path", [GAMBLER, "gambler/in_place.py", CAR_RENTAL, "jacks-car-rental/exact.py"]
)
def test_grade_correct_solution_passes(path):
    assert get_failed_exercises(grade_solution(path)) == {}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "old", "new", "mistake"),
    [
        (GAMBLER, "discount_factor * values", "values", "gamma-ignored"),
        (GAMBLER, "p_h * ((win == 100) + ", "(win == 100) + p_h * (", "reward-not-weighted"),
        (
            GAMBLER,
            "return np.r_[0, 1 + q.argmax(axis=1)], values",
            "return values, np.r_[0, 1 + q.argmax(axis=1)]",
            "swapped-results",
        ),
        (CAR_RENTAL, "return reward + 0.9 *", "return 0.9 *", "reward-left-out"),
        (CAR_RENTAL, "next1 @ state_value @ next2", "state_value[state]", "next-state-ignored"),
        (CAR_RENTAL, "return reward + 0.9 *", "return 0.9 * reward + 0.9 *", "reward-discounted"),
        (CAR_RENTAL, "CUTOFF = 11", "CUTOFF = 9", "wrong-constant"),
        (CAR_RENTAL, "- 2 * abs(action)", "- 2 * action", None),
        (CAR_RENTAL, "min(state[1] + action, 20)", "state[1] + action", None),
    ],
)
def test_grade_single_bug_fails_with_its_name(path, old, new, mistake):
    name = "value_iteration_for_gamblers" if path == GAMBLER else "expected_return"
    assert get_failed_exercises(grade_solution(path, old, new, only=[name])) == {name: mistake}
