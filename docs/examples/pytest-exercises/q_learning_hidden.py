import numpy as np


def test_final_transition_ignores_the_next_state(student):
    agent = student.QLearner(2, 2, 1.0, 0.9)
    agent.q = np.ones((2, 2))
    agent.update(0, 0, -3.0, 1, True)
    np.testing.assert_allclose(agent.q, [[-3, 1], [1, 1]])
