import pytest

from grader.grading.loop_bounds import estimate_max_cap


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("for _ in range(300): pass", 300),
        ("solve(env, 0.9, int(5e2))", 500),
        ("options = {'sweeps': 2 * 10**2}", 200),
        ("for _ in range(env.nS**2): pass", 256),
        ("n = len(P)\nlimit = 10 * n\nwhile count < limit: pass", 160),
        ("def f(gamma=0.99):\n    for _ in range(round(2 / (1 - gamma))): pass", 200),
        ("while change > 1e-8: pass", None),
        ("for s in range(16):\n    for a in range(env.nA): pass", None),
        ("def f(cap=1000):\n    for i in range(cap):\n        if i == cap - 1: pass", None),
        ("x = 9 ** 9 ** 9 ** 9 + 1 / 0 + (-1) ** 0.5", None),
    ],
)
def test_estimate_max_cap_evaluates_limits(source, expected):
    assert estimate_max_cap([source], 16, 4) == pytest.approx(expected)


@pytest.mark.parametrize(
    "source", ["def (", "x = " + "1 + " * 20_000 + "1", "\0"], ids=["syntax", "depth", "null"]
)
def test_estimate_max_cap_unparsable_source_assumes_a_cap(source):
    assert estimate_max_cap([source], 16, 4) > 500
