"""A solution to taxi.toml."""


def action_values(env, V, s, gamma):
    return [
        sum(p * (r + (0 if ends else gamma * V[to])) for p, to, r, ends in env.P[s][a])
        for a in range(env.nA)
    ]


def value_iteration(env, gamma=0.9, theta=1e-6):
    V = [0.0] * env.nS
    while True:
        Q = [action_values(env, V, s, gamma) for s in range(env.nS)]
        previous, V = V, [max(row) for row in Q]
        if max(abs(new - old) for new, old in zip(V, previous, strict=True)) < theta:
            return V, [row.index(max(row)) for row in Q]
