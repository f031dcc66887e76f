"""A solution to table-arguments.toml."""

import numpy as np


def value_iteration(P, nS, nA, gamma=0.9, tol=1e-3):
    V = np.zeros(nS)
    while True:
        Q = np.array(
            [
                [sum(p * (r + gamma * V[to]) for p, to, r, _ in P[s][a]) for a in range(nA)]
                for s in range(nS)
            ]
        )
        previous, V = V, Q.max(axis=1)
        if np.abs(V - previous).max() < tol:
            return V, Q.argmax(axis=1)
