"""Compares the student's model with the expected one. Staff only: this file is an answer."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import pytest

from grader.modelling import Model, assert_same_model

FIELDS = ("next_state", "probability", "reward")
ACTIONS = ("Take", "Peek", "Quit")


class Game(NamedTuple):
    """The expected model. The fields are the arguments of `BlackjackMDP`."""

    card_values: list[int]
    multiplicity: int
    threshold: int
    peek_cost: int

    def list_outcomes(self, state: Any, action: str) -> list[Any]:
        """Return the outcomes of `action` in `state`, as tuples of `FIELDS`."""
        total, peeked, counts = state
        if counts is None or (action == "Peek" and peeked is not None):
            return []
        if action == "Quit":
            return [((total, None, None), 1, total)]
        top_cards = {index: count / sum(counts) for index, count in enumerate(counts) if count}
        outcomes: list[Any] = []
        for index, probability in (top_cards if peeked is None else {peeked: 1}).items():
            new_total = total + self.card_values[index]
            new_counts = (*counts[:index], counts[index] - 1, *counts[index + 1 :])
            if action == "Peek":
                outcomes.append(((total, index, counts), probability, -self.peek_cost))
            elif new_total > self.threshold:
                outcomes.append(((new_total, None, None), probability, 0))
            elif any(new_counts):
                outcomes.append(((new_total, None, new_counts), probability, 0))
            else:
                outcomes.append(((new_total, None, None), probability, new_total))
        return outcomes


def takes_last_card(state: Any, action: str) -> bool:
    """Return whether `action` in `state` empties the deck."""
    return action == "Take" and sum(state[2] or ()) == 1


def clear_final_peek(outcome: Any) -> Any:
    """Return `outcome` with `peeked` set to None if the game has ended, where it has no effect."""
    match outcome:
        case ((total, _, None), probability, reward):
            return (total, None, None), probability, reward
    return outcome


def build_model(
    start: Any,
    get_actions: Callable[[Any], Sequence[str]],
    get_outcomes: Callable[[Any, str], Any],
) -> Model:
    """Return the model that is reachable from `start` without taking the last card."""
    return Model(
        start=start,
        get_actions=lambda state: [
            action for action in get_actions(state) if not takes_last_card(state, action)
        ],
        get_outcomes=lambda state, action: [*map(clear_final_peek, get_outcomes(state, action))],
        fields=FIELDS,
    )


@pytest.mark.parametrize(
    "game", [Game([1, 3], 2, 4, 1), Game([4, 1, 2], 1, 9, 3), Game([5, 2, 4], 3, 7, 0)], ids=repr
)
def test_model_before_last_card_equals_expected(student: Any, game: Game) -> None:
    mdp = student.BlackjackMDP(*game)
    start = 0, None, (game.multiplicity,) * len(game.card_values)
    assert_same_model(
        build_model(mdp.startState(), mdp.actions, mdp.succAndProbReward),
        build_model(start, lambda state: ACTIONS, game.list_outcomes),
    )


@pytest.mark.parametrize(
    "game", [Game([4, 3], 2, 20, 1), Game([4, 3], 2, 14, 1), Game([3, 6, 2], 1, 10, 2)], ids=repr
)
def test_model_last_card_equals_expected(student: Any, game: Game) -> None:
    deck_total, indices = game.multiplicity * sum(game.card_values), range(len(game.card_values))
    states = [
        (deck_total - value, peeked, tuple(int(index == last_index) for index in indices))
        for last_index, value in enumerate(game.card_values)
        for peeked in (None, last_index)
    ]
    actual, expected = (
        Model.from_table(
            {
                state: {"Take": [*map(clear_final_peek, get_outcomes(state, "Take"))]}
                for state in states
            },
            fields=FIELDS,
        )
        for get_outcomes in (student.BlackjackMDP(*game).succAndProbReward, game.list_outcomes)
    )
    assert_same_model(actual, expected)
