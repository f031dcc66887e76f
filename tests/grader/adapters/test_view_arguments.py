import numpy as np
import pytest

from grader.adapters.labels import Labels
from grader.adapters.view_arguments import has_invalid_argument


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"self": None}, False),
        ({"s": np.int64(1), "a": 1}, False),
        ({"state": 2}, False),
        ({"s_": 2, "r": -0.5, "s": 0, "a": 1}, False),
        ({"state": 0, "action": 1, "nextState": 3}, True),
        ({"state": 2, "action": 0}, True),
        ({"s": 0, "a": 2}, True),
        ({"s": 1.0}, True),
        ({"s": np.zeros(2)}, True),
        ({"action": None}, True),
    ],
)
def test_has_invalid_argument_indices_are_checked_by_name(model, arguments, expected):
    assert has_invalid_argument(arguments, model, Labels(model, None, None), True) is expected
