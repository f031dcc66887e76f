import numpy as np
import pytest

from reference import NotConverged, converge, largest_change


def compute_signed_change(old, new):
    return (new - old).max()


def test_converge_stops_at_first_change_below_threshold():
    assert [v[0] for v in converge(lambda v: v / 2, np.array([8.0]), 1)] == [4, 2, 1, 0.5]


def test_converge_custom_change_function_is_used():
    assert (
        len(list(converge(lambda v: v / 2, np.array([8.0]), 1, change=compute_signed_change))) == 1
    )


def test_converge_max_sweeps_exceeded_raises():
    with pytest.raises(NotConverged, match="after 5 sweeps"):
        list(converge(lambda v: v + 1, np.zeros(1), 0.5, max_sweeps=5))


@pytest.mark.parametrize("change", [largest_change, compute_signed_change])
def test_converge_overflow_raises(change):
    with pytest.raises(NotConverged, match="finite"):
        list(converge(lambda v: v * [1e200, 1], np.array([-1e200, 0]), 0.5, change=change))


def test_converge_nonpositive_threshold_raises():
    with pytest.raises(ValueError, match="above 0"):
        list(converge(lambda v: v, np.zeros(1), 0))
