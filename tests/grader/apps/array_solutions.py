"""Solved scripts whose functions take a gym table, or arrays of rewards and transitions."""

LAKE_MODULE = """
from gym.envs.registration import register

register(
    id="Dry-v0",
    entry_point="gym.envs.toy_text.frozen_lake:FrozenLakeEnv",
    kwargs={"map_name": "4x4", "is_slippery": False},
)
"""
TABLE_SCRIPT = """
import gym
import numpy as np
from lake_envs import *

def look_ahead(P, V, s, a, gamma):
    return sum(p * (r + gamma * V[s2]) for p, s2, r, _ in P[s][a])

def policy_evaluation(P, nS, nA, policy, gamma=0.9, tol=1e-3):
    V = np.zeros(nS)
    while True:
        old, V = V, np.array([look_ahead(P, V, s, policy[s], gamma) for s in range(nS)])
        if abs(V - old).max() < tol:
            return V

def policy_improvement(P, nS, nA, value_from_policy, policy, gamma=0.9):
    q = [[look_ahead(P, value_from_policy, s, a, gamma) for a in range(nA)] for s in range(nS)]
    return np.argmax(q, axis=1)

def policy_iteration(P, nS, nA, gamma=0.9, tol=1e-2):
    policy = np.zeros(nS, dtype=int)
    while True:
        V = policy_evaluation(P, nS, nA, policy, gamma, tol)
        old, policy = policy, policy_improvement(P, nS, nA, V, policy, gamma)
        if (old == policy).all():
            return V, policy

def value_iteration(P, nS, nA, gamma=0.9, tol=1e-3):
    V = np.zeros(nS)
    while True:
        q = np.array([[look_ahead(P, V, s, a, gamma) for a in range(nA)] for s in range(nS)])
        old, V = V, q.max(axis=1)
        if abs(V - old).max() < tol:
            return V, q.argmax(axis=1)

if __name__ == "__main__":
    env = gym.make("Dry-v0")
    print(policy_iteration(env.P, env.nS, env.nA), value_iteration(env.P, env.nS, env.nA))
"""
RIVER_MODULE = """
import numpy as np

def build_river():
    R, T = np.zeros((6, 2)), np.zeros((6, 2, 6))
    R[0, 0], R[5, 1] = 0.005, 1
    for s in range(6):
        back = {0: 0, 5: 0.4}.get(s, 0.09)
        T[s, 0, max(s - 1, 0)], T[s, 1, s] = 1, 0.6
        T[s, 1, max(s - 1, 0)] += back
        T[s, 1, min(s + 1, 5)] += 0.4 - back
    return R, T
"""
ARRAY_SCRIPT = """
import numpy as np
from riverswim import build_river

def bellman_backup(state, action, R, T, gamma, V):
    return R[state, action] + gamma * T[state, action] @ V

def policy_evaluation(policy, R, T, gamma, tol=1e-3):
    V = np.zeros(len(R))
    while True:
        old, V = V, np.array([bellman_backup(s, a, R, T, gamma, V) for s, a in enumerate(policy)])
        if abs(V - old).max() < tol:
            return V

def policy_improvement(policy, R, T, V_policy, gamma):
    return (R + gamma * T @ V_policy).argmax(axis=1)

def policy_iteration(R, T, gamma, tol=1e-3):
    policy = np.zeros(len(R), dtype=int)
    while True:
        V = policy_evaluation(policy, R, T, gamma, tol)
        old, policy = policy, policy_improvement(policy, R, T, V, gamma)
        if (old == policy).all():
            return V, policy

def value_iteration(R, T, gamma, tol=1e-3):
    V = np.zeros(len(R))
    while True:
        q = R + gamma * T @ V
        old, V = V, q.max(axis=1)
        if abs(V - old).max() < tol:
            return V, q.argmax(axis=1)

if __name__ == "__main__":
    R, T = build_river()
    print(policy_iteration(R, T, 0.9), value_iteration(R, T, 0.9))
"""
