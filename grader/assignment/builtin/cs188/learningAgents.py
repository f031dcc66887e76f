"""Replaces the course's module `learningAgents`."""


class ValueEstimationAgent:
    """The base class of the agents. It stores its hyperparameters."""

    def __init__(
        self, alpha: float = 1.0, epsilon: float = 0.05, gamma: float = 0.8, numTraining: int = 10
    ) -> None:
        self.alpha, self.epsilon = alpha, epsilon
        self.discount, self.numTraining = gamma, numTraining
