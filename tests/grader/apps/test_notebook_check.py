from contextlib import closing

import psutil
import pytest

from grader import check
from tests.grader.apps.front_end import FrontEnd
from tests.notebooks import build_answer_cells
from tests.processes import has_exited, wait_until

CORRECT = build_answer_cells()["greedy_policy"]
INCORRECT = CORRECT.replace("argmax", "argmin")
CHECK_CALL = "check(greedy_policy, assignment='inf581')"


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("live")


@pytest.fixture(scope="module")
def kernel(directory):
    with closing(FrontEnd(directory)) as front_end:
        front_end.run("import numpy as np")
        front_end.run("from grader import check")
        yield front_end


@pytest.fixture
def session(kernel):
    yield kernel
    kernel.run("pass", deletedCells=["answer", "other"])


def run_check(session):
    return session.run(CHECK_CALL)["text/plain"]


def list_descendants(session):
    return psutil.Process(session.manager.provisioner.pid).children(recursive=True)


def test_check_incorrect_function_shows_cell_number_and_passes_after_fix(session):
    number = session.run(INCORRECT + "  # <script>", cellId="answer")["execution_count"]
    outputs = session.run(CHECK_CALL)
    assert "Partly correct, 1.2 / 2" in outputs["text/plain"]
    assert f"cell {number}, line" in outputs["text/plain"]
    assert "<svg" in outputs["text/html"] or "<table" in outputs["text/html"]
    assert "&lt;script&gt;" in outputs["text/html"]
    session.run(CORRECT, cellId="answer")
    assert run_check(session) == "Greedy policy (greedy_policy): Correct, 2 / 2\nScore: 2 / 2"


def test_check_leaves_session_state_unchanged(session):
    session.run(
        "calls = []\n"
        + CORRECT.replace("    return", "    calls.append(np.random.rand())\n    return"),
        cellId="answer",
    )
    outputs = session.run(
        f"""import sys
np.random.seed(1); before = dict(globals())
{CHECK_CALL}
is_same = before | {{"before": before}} == globals()
is_same_draw = np.random.rand() == np.random.RandomState(1).rand()
print(calls, is_same, is_same_draw, "reference" in sys.modules)""",
        cellId="other",
    )
    assert "Correct, 2 / 2" in outputs["text/plain"]
    assert outputs["printed"] == "[] True True False\n"


def test_check_deleted_helper_cell_reports_name_error(session):
    session.run("%%time\ndef best(values):\n    return np.argmax(values)", cellId="other")
    session.run(CORRECT.replace("np.argmax", "best"), cellId="answer")
    assert "Correct, 2 / 2" in run_check(session)
    assert "NameError: name 'best'" in session.run(CHECK_CALL, deletedCells=["other"])["text/plain"]


def test_check_edit_with_syntax_error_replaces_old_definition(session):
    session.run(CORRECT, colab={"cell_id": "answer"})
    assert (
        session.run(CORRECT.replace("):", ")"), colab={"cell_id": "answer"})["ename"]
        == "SyntaxError"
    )
    assert "SyntaxError" in run_check(session)
    assert "in memory is from a cell that has since been changed" in run_check(session)


def test_check_duplicate_definitions_shows_warning(session):
    session.run(CORRECT, cellId="answer")
    session.run(INCORRECT, cellId="other")
    number = session.run(CORRECT, cellId="answer")["execution_count"]
    assert "Correct, 2 / 2" in run_check(session)
    assert f"This report is on [{number}], but the one lowest" in run_check(session)


def test_check_without_functions_grades_all_with_helper_file(session, directory):
    (directory / "helper.py").write_text("def choose(values):\n    return values.argmax()")
    session.run(
        "from helper import choose\n" + CORRECT.replace("np.argmax", "choose"), cellId="answer"
    )
    assert session.run("check(assignment='inf581')")["text/plain"].endswith("Score: 2 / 10")


@pytest.mark.parametrize(
    ("call", "expected_hint"),
    [
        ("check(greedy_policy)", 'assignment="NAME_OR_FILE"'),
        ("check(3, assignment='inf581')", "without calling it"),
        ("check(lambda: 1, assignment='inf581')", "by its name"),
    ],
)
def test_check_invalid_arguments_shows_hint_without_traceback(session, call, expected_hint):
    session.run(CORRECT, cellId="answer")
    outputs = session.run(call)
    assert expected_hint in outputs["text/plain"]
    assert "ename" not in outputs


def test_check_interrupted_terminates_processes_and_recovers(session):
    session.run("def greedy_policy(state, v_array):\n    while True: pass", cellId="answer")
    request = session.start(CHECK_CALL)
    wait_until(lambda: len(list_descendants(session)) >= 3)  # the worker, its server and a kernel
    processes = list_descendants(session)
    session.manager.interrupt_kernel()
    assert session.collect_outputs(request)["ename"] == "KeyboardInterrupt"
    wait_until(lambda: all(map(has_exited, processes)))
    session.run(CORRECT, cellId="answer")
    assert "Correct, 2 / 2" in run_check(session)


def test_check_outside_notebook_prints_command(capsys):
    check(print)
    assert "dpgrade check" in capsys.readouterr().err
