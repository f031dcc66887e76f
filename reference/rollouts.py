"""Monte Carlo rollouts of a policy in gymnasium, and confidence intervals for their mean."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from reference.bellman import check_gamma, policy_matrix
from reference.environments import from_gymnasium
from reference.matrices import Floats

if TYPE_CHECKING:
    from gymnasium import Env


class Estimate(NamedTuple):
    """A mean with its confidence interval."""

    mean: float
    low: float
    high: float


def rollouts(
    env: "Env[Any, Any]",
    policy: ArrayLike,
    episodes: int,
    *,
    seed: int,
    gamma: float = 1.0,
    max_steps: int = 1000,
) -> Floats:
    """The return of each of `episodes` episodes, each truncated after `max_steps` steps."""
    check_gamma(gamma)
    cumulative = policy_matrix(from_gymnasium(env), policy).cumsum(axis=1)
    # A child stream of `seed`, so that the policy's draws are independent of the environment's.
    rng = np.random.default_rng(seed).spawn(1)[0]
    returns = np.zeros(episodes)
    for episode in range(episodes):
        state, _ = env.reset(seed=seed if episode == 0 else None)
        for time in range(max_steps):
            action = cumulative[state].searchsorted(
                rng.random() * cumulative[state, -1], side="right"
            )
            state, reward, terminated, truncated, _ = env.step(int(action))
            returns[episode] += gamma**time * float(reward)
            if terminated or truncated:
                break
    return returns


def bootstrap(
    returns: ArrayLike, *, seed: int, confidence: float = 0.95, resamples: int = 2000
) -> Estimate:
    """The mean, with a percentile bootstrap interval."""
    from scipy import stats

    sample = np.asarray(returns, np.float64)
    if sample.ndim != 1 or len(sample) < 2 or not 0 < confidence < 1:
        raise ValueError(
            "returns must be a list of at least two numbers, and confidence in (0, 1); "
            f"got the shape {sample.shape} and confidence={confidence}."
        )
    low, high = stats.bootstrap(
        (sample,),
        np.mean,
        n_resamples=resamples,
        batch=100,
        confidence_level=confidence,
        method="percentile",
        random_state=np.random.default_rng(seed),
    ).confidence_interval
    return Estimate(float(sample.mean()), float(low), float(high))
