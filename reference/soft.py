"""Maximum-entropy control: V(s) = t log of the sum over a of exp(Q(s,a) / t), at temperature t."""

import numpy as np

from reference.bellman import Combine, best, sweep
from reference.convergence import converge, exhaust_iterates
from reference.matrices import Floats
from reference.mdp import MDP


def soft_maximum(temperature: float) -> Combine:
    """Combine action values by their log-sum-exp at `temperature`."""
    if not temperature > 0:
        raise ValueError(f"temperature must be above 0; got {temperature}.")
    return lambda q, states: temperature * np.logaddexp.reduce(q / temperature, axis=-1)


def except_in_terminal_states(mdp: MDP, combine: Combine) -> Combine:
    """Combine action values by `combine`, but by their maximum in the terminal states of `mdp`."""
    return lambda q, states: np.where(mdp.terminal[states], best(q, states), combine(q, states))


def soft_value_iteration(
    mdp: MDP, gamma: float, temperature: float, threshold: float, *, terminal_entropy: bool = False
) -> Floats:
    """Sweep from zero until no value changes by `threshold`.

    A terminal state has no choice, and so no entropy unless `terminal_entropy` is set.
    The error is below threshold * gamma / (1 - gamma).
    """
    combine = soft_maximum(temperature)
    if not terminal_entropy:
        combine = except_in_terminal_states(mdp, combine)
    iterates = converge(lambda v: sweep(mdp, v, gamma, combine), np.zeros(mdp.n_states), threshold)
    return exhaust_iterates(iterates)[1]
