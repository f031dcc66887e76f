import numpy as np


class QLearner:
    def __init__(self, n_states, n_actions, alpha, gamma):
        self.q = np.zeros((n_states, n_actions))
        self.alpha, self.gamma = alpha, gamma

    def update(self, state, action, reward, next_state, terminated):
        future = 0 if terminated else self.q[next_state].max()
        self.q[state, action] += self.alpha * (reward + self.gamma * future - self.q[state, action])


class DiceGame:
    def __init__(self, faces, limit):
        self.faces, self.limit = faces, limit

    def start_state(self):
        return 0

    def actions(self, state):
        return ["stop", "roll"]

    def successors(self, state, action):
        if state == "end":
            return []
        if action == "stop":
            return [("end", 1.0, state)]
        totals = [state + face for face in self.faces]
        totals = ["end" if total > self.limit else total for total in totals]
        return [(total, totals.count(total) / len(totals), 0) for total in set(totals)]


P = {0: {0: [(1.0, 2, 1.0, True)], 1: [(1.0, 1, 0.0, False)]}}
P[1] = {0: [(1.0, 2, 1.5, True)]}
