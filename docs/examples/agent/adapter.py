from grader.adapters.course import Adapter


class Mdp:
    def __init__(self, table):
        self._table = table

    def states(self):
        return list(self._table)

    def actions(self, state):
        return list(self._table[state])

    def outcomes(self, state, action):
        return [(s2, p, reward) for p, s2, reward, _ in self._table[state][action]]


class CourseAdapter(Adapter):
    def label_state(self, model, state):
        return f"s{state}"

    def label_action(self, model, action):
        return model.action_names[action]

    def build_mdp_view(self, model):  # the role "view:mdp"
        return Mdp(self.build_labelled_table(model))
