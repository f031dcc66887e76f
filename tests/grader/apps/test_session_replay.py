import pytest

from grader.apps.notebook_check import CellExecution
from grader.apps.session_replay import rebuild_notebook

OLD, NEW, INVALID = "def f(): return 1", "def f(): return 2", "def f() return 3"
LOOP = "for i in 1, 2:\n    while i:\n        r = i = 0\n    print(r)"


def replay_steps(*steps):
    """Return the rebuilt cells' sources. A step is a source, or a (cell id, source) pair."""
    pairs = [(None, step) if isinstance(step, str) else step for step in steps]
    executions = [
        CellExecution(number, source, cell_id, [])
        for number, (cell_id, source) in enumerate(pairs, 1)
    ]
    return [cell.execution.source for cell in rebuild_notebook(executions, ["f"])]


@pytest.mark.parametrize(
    ("steps", "expected_sources"),
    [
        (["x = 1", "x *= 2", "x *= 2"], ["x = 1", "x *= 2"]),
        ([OLD, NEW, OLD], [NEW, OLD]),
        (["import os", "y = os.sep", "import os"], ["import os", "y = os.sep"]),
        ([OLD, INVALID], [INVALID]),
        (["k = 1\n" + OLD, INVALID, NEW], ["k = 1\n" + OLD, INVALID, NEW]),
        ([("a", "x = 1"), ("b", "x = 2"), ("a", "x = 3")], ["x = 3", "x = 2"]),
        ([("a", "y = x"), ("b", "x = 2"), ("a", "y = x")], ["x = 2", "y = x"]),
        ([("a", OLD), ("b", INVALID)], [OLD, INVALID]),
        (["x = 1", ("a", "x = 1"), ("a", "x = 2")], ["x = 2"]),
        (["x = 1", "x *= 2", "x = 1"], ["x = 1", "x *= 2"]),
        ([("a", "y = x"), ("b", "x = 2")], ["y = x", "x = 2"]),
        ([("a", "y = sum([])"), ("b", "sum = 2")] * 2, ["y = sum([])", "sum = 2"]),
        ([("a", LOOP), ("b", "r = 2")] * 2, [LOOP, "r = 2"]),
    ],
)
def test_rebuild_notebook_from_executions_orders_cells_as_saved(steps, expected_sources):
    assert replay_steps(*steps) == expected_sources
