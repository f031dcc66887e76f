"""Notebook changes and files that several grading tests share."""

_FIRST_LINE = "    new = np.zeros"
COURSE_MODULE = b"""
from gym.envs.toy_text import discrete
FIRST_ACTION = 0
class FrozenLakeEnv(discrete.DiscreteEnv):
    def __init__(self):
        table = {s: {a: [(1.0, s, 0, False)] for a in range(4)} for s in range(16)}
        super().__init__(16, 4, table, [1] + [0] * 15)
    def list_outcomes(self, state, action):
        return self.P[state][action]
"""


def insert_lines(*lines):
    """Return the change that makes INF581's value_iteration run `lines` first."""
    body = "".join(f"    {line}\n" for line in lines)
    return {"value_iteration": (_FIRST_LINE, body + _FIRST_LINE)}
