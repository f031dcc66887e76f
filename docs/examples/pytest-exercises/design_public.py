import reference
from grader.modelling import Model, build_mdp


def test_best_action_depends_on_gamma(student):
    mdp = build_mdp(Model.from_table(student.P), max_states=10).mdp
    best_actions = []
    for gamma in (0.5, 0.9):
        values = reference.policy_iteration(mdp, gamma).values
        q = reference.q_from_v(mdp, values, gamma)[0]
        best_actions.append({action for action in range(len(q)) if q[action] > q.max() - 1e-9})
    assert best_actions[0].isdisjoint(best_actions[1]), "An action is best for both gammas."
