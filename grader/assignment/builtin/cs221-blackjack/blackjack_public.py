"""Example transitions of the game."""

from typing import Any

import pytest

from grader.modelling import Model, assert_same_model

FIELDS = ("next_state", "probability", "reward")


def assert_outcomes(student: Any, state: Any, action: str, expected: list[Any]) -> None:
    """Assert that `action` in `state` has the outcomes `expected`, with two 2s and two 3s."""
    outcomes = student.BlackjackMDP([2, 3], 2, 12, 1).succAndProbReward(state, action)
    assert_same_model(
        Model.from_table({state: {action: outcomes}}, fields=FIELDS),
        Model.from_table({state: {action: expected}}, fields=FIELDS),
    )


@pytest.mark.parametrize(
    ("state", "action", "expected"),
    [
        ((2, None, (1, 2)), "Take", [((4, None, (0, 2)), 1 / 3, 0), ((5, None, (1, 1)), 2 / 3, 0)]),
        ((2, None, (1, 2)), "Peek", [((2, 0, (1, 2)), 1 / 3, -1), ((2, 1, (1, 2)), 2 / 3, -1)]),
        ((2, 0, (1, 2)), "Take", [((4, None, (0, 2)), 1, 0)]),
        ((2, 0, (1, 2)), "Peek", []),
        ((5, None, (1, 1)), "Quit", [((5, None, None), 1, 5)]),
        ((5, None, None), "Take", []),
    ],
    ids=["take", "peek", "take after peek", "peek after peek", "quit", "game over"],
)
def test_model_example_has_expected_outcomes(
    student: Any, state: Any, action: str, expected: list[Any]
) -> None:
    assert_outcomes(student, state, action, expected)


def test_model_last_card_pays_total(student: Any) -> None:
    assert_outcomes(student, (7, None, (0, 1)), "Take", [((10, None, None), 1, 10)])
