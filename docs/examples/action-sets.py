def evaluate(P, policy, gamma, theta):
    V, delta = [0.0] * len(P), theta
    while delta >= theta:
        delta = 0
        for s in P:
            value = sum(
                policy[s][a] * p * (r + gamma * V[t]) for a in P[s] for p, t, r, _ in P[s][a]
            )
            delta, V[s] = max(delta, abs(value - V[s])), value
    return V


def q_value(P, V, s, a, gamma):
    return sum(p * (r + gamma * V[t]) for p, t, r, _ in P[s][a])


def solve(P, gamma, theta):
    V, policy, delta = [0.0] * len(P), [None] * len(P), theta
    while delta >= theta:
        delta = 0
        for s in P:
            q = {a: q_value(P, V, s, a, gamma) for a in P[s]}
            if q:
                policy[s] = max(q, key=q.get)
                delta, V[s] = max(delta, abs(q[policy[s]] - V[s])), q[policy[s]]
    return V, policy
