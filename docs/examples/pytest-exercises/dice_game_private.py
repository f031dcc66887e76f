import pytest

from grader.modelling import Model, assert_same_model

FIELDS = ("next_state", "probability", "reward")


@pytest.mark.parametrize(("faces", "limit"), [([1, 2], 3), ([1, 1, 4], 6)])
def test_model(student, faces, limit):
    def get_outcomes(total, action):
        if action == "stop":
            return [("end", 1, total)]
        return [(total + f if total + f <= limit else "end", 1 / len(faces), 0) for f in faces]

    expected = Model(
        start=0,
        get_actions=lambda state: [] if state == "end" else ["roll", "stop"],
        get_outcomes=get_outcomes,
        fields=FIELDS,
    )
    game = student.DiceGame(faces, limit)
    actual = Model(
        start=game.start_state(),
        get_actions=game.actions,
        get_outcomes=game.successors,
        fields=FIELDS,
    )
    assert_same_model(actual, expected)
