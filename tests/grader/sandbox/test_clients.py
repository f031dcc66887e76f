import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from grader.assignment.schema import Limits
from grader.errors import UngradableSubmissionError
from tests.grader.sandbox.support import USE_CPU, join_text, run_code, run_sources


def test_request_with_large_payload_and_many_lines_returns_all(launcher):
    code = f"text = '{'x' * 5_000_000}'\nfor n in range(500): emit(len(text) + n)"
    assert run_code(launcher, code) == ([5_000_000 + n for n in range(500)], None)


@settings(derandomize=True, deadline=None, max_examples=10, database=None)
@given(st.lists(st.lists(st.binary().map(lambda line: line.replace(b"\n", b""))), max_size=3))
def test_request_in_sequence_returns_only_its_own_lines(launcher, requests):
    with launcher.start_kernel({}, Limits()) as kernel:
        for lines in requests:
            reply = kernel.send_request(f"for line in {lines!r}: send(line)".encode(), 10)
            assert (reply.lines, reply.stop) == (lines, None)


def test_request_restarts_timers_for_each_line_up_to_max_lines(launcher):
    code = USE_CPU + "for n in range(8): use_cpu(0.06); emit(n)"
    assert run_code(launcher, code, cpu_seconds=0.25) == (list(range(8)), None)
    assert run_code(launcher, code, cpu_seconds=0.25, max_lines=1)[1] == "cpu"


@pytest.mark.parametrize("statement", ["use_cpu(0.05)", "time.sleep(0.05)"])
def test_request_exceeding_max_seconds_across_lines_stops_with_budget(launcher, statement):
    code = USE_CPU + f"for n in range(1000): {statement}; emit(n)"
    with launcher.start_kernel({}, Limits()) as kernel:
        reply = kernel.send_request(code.encode(), 1000, max_seconds=0.4)
    assert (reply.stop, reply.lines[0], reply.lines[-1]) == ("budget", b"0", b'"KeyboardInterrupt"')
    assert reply.seconds > 0.4


def test_request_after_expensive_request_is_not_charged_for_it(launcher):
    with launcher.start_kernel({}, Limits()) as kernel:
        first = kernel.send_request((USE_CPU + "use_cpu(0.6); emit(1)").encode(), 10)
        second = kernel.send_request(b"emit(2)", 10, max_seconds=0.5)
    assert first.seconds > 0.5 > second.seconds
    assert (second.lines, second.stop) == ([b"2"], None)


@pytest.mark.parametrize(
    "code", ["while True: emit('x' * 100000)", "emit('x' * 2**23)", "while True: emit(0)"]
)
@pytest.mark.parametrize("limit", ["result_mb", "file_mb"])
def test_request_with_oversized_reply_stops_with_result(launcher, code, limit):
    with launcher.start_kernel({}, Limits(**{limit: 1})) as kernel:
        reply = kernel.send_request(code.encode(), 10)
    assert reply.stop == "result"
    assert sum(map(len, reply.lines)) <= 2**20


def test_run_cells_without_errors_keeps_text_values_and_plots(launcher):
    outputs, error = run_sources(
        launcher,
        "%matplotlib notebook\nimport helper, matplotlib.pyplot as plt\nplt.plot([1, 2]);",
        "print('γ', given, helper.x)",
        "import asyncio\nawait asyncio.sleep(0)\n6 * 7",
        "",
        prelude="given = 1; print('discarded')",
        files={"helper.py": b"x = 2"},
    )
    assert error is None
    assert "image/png" in outputs[0][0].data
    assert [join_text(cell_outputs) for cell_outputs in outputs[1:]] == ["γ 1 2\n", "42", ""]


def test_run_cells_with_exceptions_reports_first_and_continues(launcher):
    outputs, error = run_sources(launcher, "x = 1", "1 / 0", "input()", "print(x)")
    assert error == (3, "ZeroDivisionError: division by zero")
    assert [outputs[2][0].ename, join_text(outputs[3])] == ["StdinNotImplementedError", "1\n"]


def test_run_cells_sums_cpu_time_over_cells(launcher):
    sources = [USE_CPU + "use_cpu(0.2)"] * 20
    outputs, error = run_sources(launcher, *sources, "print(1)", notebook_seconds=1)
    assert error.cell > 2 and "CPU time" in error.message
    assert outputs[-1] == []


@pytest.mark.parametrize(
    ("source", "expected"), [("import os; os._exit(1)", "crashed"), ("time.sleep(600)", "waited")]
)
def test_run_cells_when_terminated_keeps_earlier_outputs(launcher, source, expected):
    outputs, error = run_sources(launcher, "import time; print(1)", source, wall_seconds=0.3)
    assert join_text(outputs[0]) == "1\n"
    assert error.cell == 3 and expected in error.message


def test_run_cells_with_excessive_output_truncates_it(launcher):
    outputs, error = run_sources(
        launcher,
        "for _ in range(200): print('x' * 10**6, end='')",
        "display({'text/plain': 'x' * 10**7}, raw=True)",
        "for n in range(300): display(n)",
        "for n in range(30): display({'text/plain': 'x' * 10**5}, raw=True)",
        result_mb=1,
    )
    assert error is None
    assert join_text(outputs[0]) == "x" * 4096 + "\n[Further text was left out.]\n"
    assert join_text(outputs[1]) == "[Too large to show.]"
    assert len(outputs[2]) == 201
    assert len(join_text(outputs[3])) < 2**20 and "left out" in join_text(outputs[3])


def test_run_cells_with_failing_prelude_raises_ungradable(launcher):
    with pytest.raises(UngradableSubmissionError, match="ZeroDivisionError"):
        run_sources(launcher, "1", prelude="1 / 0")
