"""The shortcuts of simulated iterations give the results of the plain loop."""

import numpy as np
import pytest

from grader.algorithms.iteration import memoize_step, reject_cycles, reject_divergence
from reference.convergence import NotConverged, converge, exhaust_iterates

STEP_LIMIT, THRESHOLD = 3000, 1e-6


def run_iteration(step):
    return exhaust_iterates(converge(step, np.zeros(2), THRESHOLD, max_sweeps=STEP_LIMIT))


def test_memoize_step_equal_key_shares_results():
    key, values = object(), np.ones(2)
    assert memoize_step(lambda v: v + 1, key)(values).tolist() == [2, 2]
    assert memoize_step(lambda v: v + 5, key)(values).tolist() == [2, 2]
    assert memoize_step(lambda v: v + 5, object())(values).tolist() == [6, 6]


def test_memoize_step_oversized_result_is_not_stored():
    step, values = memoize_step(lambda v: v + 1, object()), np.zeros(200_000)
    assert step(values) is not step(values)


def test_reject_cycles_periodic_iterates_raise_early():
    with pytest.raises(NotConverged, match="cycle after 7 steps"):
        run_iteration(reject_cycles(lambda v: (v + 1) % 4))


@pytest.mark.parametrize(
    "step", [lambda v: v + np.array([1, -1]), lambda v: v * [1.1, 0] + 1, lambda v: v - 1e-3]
)
def test_reject_divergence_unbounded_values_raise_early(step):
    with pytest.raises(NotConverged, match="diverge after 16 steps"):
        run_iteration(reject_divergence(step, STEP_LIMIT, THRESHOLD))


@pytest.mark.parametrize(
    "step",
    [
        lambda v: 0.995 * v + 1,
        lambda v: np.maximum(v - 1, -2900),  # a costly exit eventually beats a self-loop
        lambda v: np.minimum(v + 1, 2900),
        lambda v: v + THRESHOLD / 2,
    ],
)
def test_reject_divergence_convergent_iteration_is_unchanged(step):
    guarded_step = reject_cycles(reject_divergence(step, STEP_LIMIT, THRESHOLD))
    np.testing.assert_equal(run_iteration(guarded_step), run_iteration(step))
