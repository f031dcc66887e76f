"""A solution to written-mdp.toml."""

import numpy as np


def policy_eval(policy, env, discount_factor=1.0, theta=1e-5):
    V = np.zeros(env.nS)
    while True:
        previous, V = V, np.zeros(env.nS)
        for s, a in np.ndindex(env.nS, env.nA):
            V[s] += policy[s][a] * sum(
                p * (r + discount_factor * previous[to]) for p, to, r, _ in env.P[s][a]
            )
        if np.abs(V - previous).max() < theta:
            return V
