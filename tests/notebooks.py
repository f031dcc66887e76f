"""Notebook builders for tests, and a correct solution to each built-in assignment."""

import json
import textwrap

INF581 = {
    "value_iteration": """
        def value_iteration(gamma=0.95, epsilon=0.001, display=False):
            new = np.zeros(len(states))
            while True:
                old = new.copy()
                for s in states:
                    ahead = 0 if is_final_array[s] else expected_values(s, old).max()
                    new[s] = reward_array[s] + gamma * ahead
                if np.abs(new - old).max() < epsilon:
                    return new
    """,
    "greedy_policy": """
        def greedy_policy(state, v_array):
            return np.argmax(transition_array[state] @ v_array)
    """,
    "policy_evaluation": """
        def policy_evaluation(policy, gamma):
            moves = np.array([transition_array[s, policy[s]] * (not is_final_array[s]) for s in states])
            return np.linalg.solve(np.eye(len(states)) - gamma * moves, reward_array)
    """,  # noqa: E501
    "policy_iteration": """
        def policy_iteration(gamma, initial_policy=None, policy_evaluation_function=policy_evaluation):
            current = [1 for s in states] if initial_policy is None else list(initial_policy)
            while True:
                worth = policy_evaluation_function(current, gamma)
                previous, current = current, [greedy_policy(s, worth) for s in states]
                if previous == current:
                    return current
    """,  # noqa: E501
}
UDACITY = {
    "policy_evaluation": """
        def policy_evaluation(env, policy, gamma=1, theta=1e-8):
            V = np.zeros(env.nS)
            while True:
                moved = 0
                for s in range(env.nS):
                    total = 0
                    for a, chance in enumerate(policy[s]):
                        for p, to, reward, done in env.P[s][a]:
                            total += chance * p * (reward + gamma * V[to])
                    moved, V[s] = max(moved, abs(total - V[s])), total
                if moved < theta:
                    return V
    """,
    "q_from_v": """
        def q_from_v(env, V, s, gamma=1):
            q = np.zeros(env.nA)
            for a in range(env.nA):
                for p, to, reward, done in env.P[s][a]:
                    q[a] += p * (reward + gamma * V[to])
            return q
    """,
    "policy_improvement": """
        def policy_improvement(env, V, gamma=1):
            return np.eye(env.nA)[[np.argmax(q_from_v(env, V, s, gamma)) for s in range(env.nS)]]
    """,
    "policy_iteration": """
        def policy_iteration(env, gamma=1, theta=1e-8):
            old, policy = None, np.ones((env.nS, env.nA)) / env.nA
            while not np.array_equal(old, policy):
                V = policy_evaluation(env, policy, gamma, theta)
                old, policy = policy, policy_improvement(env, V, gamma)
            return policy, V
    """,
    "truncated_policy_evaluation": """
        def truncated_policy_evaluation(env, policy, V, max_it=1, gamma=1):
            for sweep in range(max_it):
                for s in range(env.nS):
                    V[s] = (policy[s] * q_from_v(env, V, s, gamma)).sum()
            return V
    """,
    "truncated_policy_iteration": """
        def truncated_policy_iteration(env, max_it=1, gamma=1, theta=1e-8):
            V, moved = np.zeros(env.nS), np.inf
            while moved >= theta:
                policy, old = policy_improvement(env, V, gamma), V.copy()
                V = truncated_policy_evaluation(env, policy, V, max_it, gamma)
                moved = np.abs(V - old).max()
            return policy, V
    """,
    "value_iteration": """
        def value_iteration(env, gamma=1, theta=1e-8):
            V, moved = np.zeros(env.nS), np.inf
            while moved >= theta:
                old = V.copy()
                for s in range(env.nS):
                    V[s] = q_from_v(env, V, s, gamma).max()
                moved = np.abs(V - old).max()
            return policy_improvement(env, V, gamma), V
    """,
}
RUSSELL_NORVIG = {
    "utility": """
        def utility(env, U, s, gamma):
            return max(sum(p * (r + gamma * U[to]) for p, to, r, _ in env.P[s][a]) for a in range(env.nA))
    """,  # noqa: E501
    "q_function": """
        def q_function(env, Q, s, a, gamma):
            return sum(p * (r + gamma * max(Q[to])) for p, to, r, _ in env.P[s][a])
    """,
    "policy_from_q": """
        def policy_from_q(Q):
            return [int(np.argmax(row)) for row in Q]
    """,
    "hill_climbing": """
        def hill_climbing(env, utilities, s):
            return max(range(env.nA), key=lambda a: sum(p * utilities[to] for p, to, _, _ in env.P[s][a]))
    """,  # noqa: E501
    "value_iteration": """
        def value_iteration(env, gamma=0.95, epsilon=1e-6):
            U = [0.0] * env.nS
            while True:
                old, U = U, [utility(env, U, s, gamma) for s in range(env.nS)]
                if max(abs(a - b) for a, b in zip(old, U)) < epsilon:
                    return U
    """,
    "policy_iteration": """
        def policy_iteration(env, gamma=0.95):
            policy, U = [0] * env.nS, np.zeros(env.nS)
            while True:
                def look(s, a):
                    return sum(p * (r + gamma * U[to]) for p, to, r, _ in env.P[s][a])
                moved = 1
                while moved > 1e-4:
                    old, U = U, np.array([look(s, policy[s]) for s in range(env.nS)])
                    moved = abs(U - old).max()
                better = policy_from_q([[look(s, a) for a in range(env.nA)] for s in range(env.nS)])
                if better == policy:
                    return policy
                policy = better
    """,
}
SOLUTIONS = {"inf581": INF581, "udacity": UDACITY, "russell-norvig": RUSSELL_NORVIG}


def build_answer_cells(assignment="inf581", **changes):
    """Return the source of each exercise in the solution to `assignment`, by name.

    Each of `changes` is new source, an (old, new) replacement, or None to remove the cell.
    """
    cells = {
        name: textwrap.dedent(source).strip() for name, source in SOLUTIONS[assignment].items()
    }
    for name, change in changes.items():
        if isinstance(change, tuple):
            assert change[0] in cells[name], change[0]
            cells[name] = cells[name].replace(*change)
        elif change is None:
            del cells[name]
        else:
            cells[name] = textwrap.dedent(change).strip()
    return cells


def build_notebook(*sources):
    """Return the bytes of a notebook with one code cell for each of `sources`."""
    cells = [
        {
            "cell_type": "code",
            "execution_count": None,
            "metadata": {},
            "outputs": [],
            "source": textwrap.dedent(source),
        }
        for source in sources
    ]
    return json.dumps({"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 2}).encode()


def append_markdown(notebook, *sources):
    """Return the bytes of `notebook` with a Markdown cell appended for each of `sources`."""
    content = json.loads(notebook)
    content["cells"] += [
        {"cell_type": "markdown", "metadata": {}, "source": source} for source in sources
    ]
    return json.dumps(content).encode()


def build_solution_notebook(assignment="inf581", *, before=(), after=(), **changes):
    """Return the bytes of a solution to `assignment`, between the cells `before` and `after`.

    `changes` go to `build_answer_cells`. Without any, the notebook earns full marks.
    """
    return build_notebook(
        "import numpy as np", *before, *build_answer_cells(assignment, **changes).values(), *after
    )


# Fails the hidden cases of value_iteration: 8.8 of 10, with the mistake no-absolute-value.
NO_ABS = {"value_iteration": ("np.abs(new - old)", "(new - old)")}
