"""Fixed-point iteration with a stopping rule."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from reference.matrices import Floats

MAX_SWEEPS = 100_000


class NotConverged(ArithmeticError):  # noqa: N818 (a released name)
    """The values don't exist, or the algorithm didn't reach them within its limit."""


def largest_change(old: Floats, new: Floats) -> float:
    """max |new - old|."""
    difference = new - old
    return float(np.abs(difference, out=difference).max())


def converge(
    step: Callable[[Floats], Floats],
    start: Floats,
    threshold: float,
    *,
    change: Callable[[Floats, Floats], float] = largest_change,
    max_sweeps: int = MAX_SWEEPS,
) -> Iterator[Floats]:
    """Yield step(start), step(step(start)), ... through the first whose `change` < `threshold`.

    Raises NotConverged after `max_sweeps` steps, or if a value is not finite.
    """
    if not threshold > 0:
        raise ValueError(f"threshold must be above 0; got {threshold}.")
    old = start
    for sweeps in range(1, max_sweeps + 1):
        with np.errstate(over="ignore", invalid="ignore"):
            new = step(old)
            delta = change(old, new)
        # The largest change reveals a non-finite value without another pass; others may not.
        if not (math.isfinite(delta) if change is largest_change else np.isfinite(new).all()):
            raise NotConverged(f"The values are no longer finite after {sweeps} sweeps.")
        yield new
        if delta < threshold:
            return
        old = new
    raise NotConverged(
        f"The values still change by {threshold:g} or more after {max_sweeps} sweeps."
    )


def exhaust_iterates(iterates: Iterable[Floats]) -> tuple[int, Floats]:
    """Return the number of `iterates` and the last one."""
    return deque(enumerate(iterates, start=1), maxlen=1).pop()
