import numpy as np
import pytest

from grader.grading.comparison import judge_answer
from grader.grading.decoding import Answer
from tests.marking import get_failed_exercises, get_suite, grade_notebook
from tests.notebooks import build_notebook

SOURCE = """
import numpy as np

def improve_policy(env, gamma, value_func, policy):
    q = np.array([[sum(p * (r + gamma * value_func[t] * (not end)) for p, t, r, end in env.P[s][a])
                   for a in range(env.nA)] for s in range(env.nS)])
    new = q.argmax(axis=1)
    return FLAG, new
"""


def select_first(q):
    return q.argmax(axis=1)


def select_last(q):
    return q.shape[1] - 1 - q[:, ::-1].argmax(axis=1)


def has_regret(q, old, new):
    return (q[np.arange(len(q)), old] < q.max(axis=1) - 1e-9).any()


@pytest.mark.parametrize(
    ("select_actions", "compute_flag", "expected"),
    [
        (select_first, lambda q, old, new: (old != new).any(), True),
        (select_last, lambda q, old, new: (old != new).any(), True),
        (select_first, has_regret, True),
        (select_last, has_regret, True),
        (select_first, lambda q, old, new: False, False),
        (select_first, lambda q, old, new: True, False),
        (select_first, lambda q, old, new: (old == new).all(), False),
        (select_first, lambda q, old, new: (old != new).sum() > 1, False),
    ],
)
def test_judge_answer_changed_flag_decides_both_shares(select_actions, compute_flag, expected):
    def is_passed(case):
        q, old = case.expected.q, case.inputs.old_policy.argmax(axis=1)
        new = select_actions(q)
        result = [int(compute_flag(q, old, new)), new.tolist()]
        return judge_answer(case, Answer(results=[result])).passed

    cases = get_suite("cmu-10703").exercises["improve_policy"]
    for share in (cases.public_cases, cases.hidden_cases.regular):
        assert all(map(is_passed, share)) is expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flag", "expected"),
    [
        ("(new != policy).any()", {}),
        ("False", {"improve_policy": "wrong-stability-flag"}),
        ("True", {"improve_policy": "wrong-stability-flag"}),
    ],
)
def test_grade_changed_flag_is_diagnosed(flag, expected):
    notebook = build_notebook(SOURCE.replace("FLAG", flag))
    result = grade_notebook(notebook, "cmu-10703", only=["improve_policy"])
    assert get_failed_exercises(result) == expected
