import pytest


def test_update_moves_towards_the_target(student):
    agent = student.QLearner(n_states=2, n_actions=2, alpha=0.5, gamma=0.9)
    agent.update(1, 0, 4.0, 0, False)
    agent.update(0, 1, 1.0, 1, False)
    assert agent.q[0, 1] == pytest.approx(0.5 * (1 + 0.9 * 2))
