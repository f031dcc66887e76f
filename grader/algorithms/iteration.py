"""Wrappers that avoid redundant work in a simulated fixed-point iteration."""

from collections.abc import Callable, Hashable
from functools import lru_cache

import numpy as np

from grader.suite import Array
from reference.convergence import NotConverged

Step = Callable[[Array], Array]  # a pure function from one iterate to the next
_MAX_MEMOIZED_STEPS = 32
_MAX_BYTES_PER_STEP = 2**20  # of results; the arguments take as much again
_MIN_PROBE_STEP = 16  # most convergent iterations end before they would repay a probe
_PROBE_TOLERANCE = 1e-6  # relative to the largest increment


def memoize_step(step: Step, key: Hashable) -> Step:
    """Return `step` with a bounded cache that all steps with an equal `key` share."""
    results = _get_result_cache(key)

    def apply_step(values: Array) -> Array:
        argument = values.tobytes()
        if (result := results.get(argument)) is None:
            result = step(values)
            result.flags.writeable = False
            if (len(results) + 1) * result.nbytes <= _MAX_BYTES_PER_STEP:
                results[argument] = result
        return result

    return apply_step


@lru_cache(maxsize=_MAX_MEMOIZED_STEPS)
def _get_result_cache(key: Hashable) -> dict[bytes, Array]:
    return {}


def reject_cycles(step: Step) -> Step:
    """Return `step`, raising NotConverged once its arguments cycle.

    A loop whose stopping rule depends only on a step's argument and result never leaves a cycle.
    This is Brent's algorithm: it stores one argument, and replaces it at each power of two.
    """
    checkpoint, call_count = b"", 0

    def apply_step(values: Array) -> Array:
        nonlocal checkpoint, call_count
        argument = values.tobytes()
        if argument == checkpoint:
            raise NotConverged(f"The iterates cycle after {call_count} steps.")
        call_count += 1
        if call_count.bit_count() == 1:
            checkpoint = argument
        return step(values)

    return apply_step


def reject_divergence(step: Step, step_limit: int, threshold: float) -> Step:
    """Return `step`, raising NotConverged once its largest change cannot fall below `threshold`.

    At each power of two, it extrapolates the increment by `step_limit` steps and by half as many.
    A backup is linear, convex or concave along that line, so an increment that is equal at these
    three points is constant between them. One that only repeats may still end at another action.
    A backup is also monotonic, so a non-negative increment only has to be no smaller there.
    """
    call_count = 0

    def is_divergent(values: Array, increment: Array) -> bool:
        change = np.abs(increment).max()
        if not change > 2 * threshold:
            return False
        tolerance = _PROBE_TOLERANCE * change
        max_excess = np.inf if increment.min() > -tolerance else tolerance
        probes = (values + count * increment for count in (step_limit, step_limit // 2))
        excesses = (step(probe) - probe - increment for probe in probes)
        return all(-tolerance < excess.min() and excess.max() < max_excess for excess in excesses)

    def apply_step(values: Array) -> Array:
        nonlocal call_count
        call_count, result = call_count + 1, step(values)
        is_probed = call_count >= _MIN_PROBE_STEP and call_count.bit_count() == 1
        if is_probed and is_divergent(values, result - values):
            raise NotConverged(f"The values diverge after {call_count} steps.")
        return result

    return apply_step
