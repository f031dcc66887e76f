class Agent:
    def __init__(self, mdp, discount, sweeps=10):
        self.mdp, self.discount, self.sweeps = mdp, discount, sweeps
        self.values = dict.fromkeys(mdp.states(), 0.0)
        self.plan()

    def q_value(self, state, action):
        outcomes = self.mdp.outcomes(state, action)
        return sum(p * (r + self.discount * self.values[s2]) for s2, p, r in outcomes)

    def best_action(self, state):
        return max(self.mdp.actions(state), key=lambda action: self.q_value(state, action))

    def plan(self):
        for _ in range(self.sweeps):
            self.values = {
                s: max((self.q_value(s, a) for a in self.mdp.actions(s)), default=0.0)
                for s in self.mdp.states()
            }
