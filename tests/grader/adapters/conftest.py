import pytest

from grader.adapters.model import MdpModel


@pytest.fixture
def model():
    """Three states, with a repeated next state and an impossible terminating outcome."""
    table = {
        0: {
            0: [(0.25, 0, -2.0, False), (0.75, 2, 3.0, True)],
            1: [(0.5, 1, 1.0, False), (0.5, 1, 1.0, False), (0.0, 0, -2.0, True)],
        },
        1: {0: [(1.0, 0, -2.0, False)], 1: [(1.0, 2, 3.0, True)]},
        2: {0: [(1.0, 2, 0.0, True)], 1: [(1.0, 2, 0.0, True)]},
    }
    return MdpModel(table, [-2.0, 1.0, 3.0], [2], ("left", "right"), ("SFG",), 0, step_limit=1)
