import io
import unicodedata
from pathlib import Path

import pytest
from rich.console import Console

from grader.reports.terminal import format_exercise, print_result, print_summary
from tests.grader.reports import factories


def capture_output(function, *arguments, encoding="utf-8", width=80):
    file = io.TextIOWrapper(io.BytesIO(), encoding=encoding, newline="\n")
    function(*arguments, Console(file=file, width=width, color_system=None))
    file.seek(0)
    return file.read()


def test_format_exercise_gridworld_shows_both_grids_with_ties_and_incorrect_states():
    evidence = factories.build_incorrect_exercise().feedback.evidence
    lines = format_exercise(factories.build_exercise(evidence=evidence)).split("\n")
    start = next(index for index, line in enumerate(lines) if line.split() == ["Yours", "Expected"])
    assert lines[start + 2 : start + 5] == [
        "|0S   X|1     |2     |3     |    |0S    |1     |2     |3     |",
        "| <    | v    | v    | <    |    | <v   | v    | v    | <v   |",
        "|   NaN| 0.125| 0.188| 0.250|    | 0.062| 0.125| 0.188| 0.250|",
    ]


def test_print_result_suspect_line_is_marked_between_hint_and_example():
    text = capture_output(print_result, factories.build_full_result())
    expected_order = ["Hint:", "\n> 10 |         if (new", "An example", "fall (cell 12, line 10)"]
    assert sorted(expected_order, key=text.index) == expected_order
    assert "A case that it passes" not in text


def test_print_result_wide_grids_are_stacked():
    lines = capture_output(
        print_result, factories.build_result_with_all_diagrams(), width=100
    ).split("\n")
    assert {"Yours", "Expected"} <= set(lines)
    assert max(map(len, lines)) <= 100


def test_print_result_narrow_terminal_does_not_wrap_snippet():
    exercise = factories.build_incorrect_exercise()
    assert f"\n{exercise.feedback.counterexample.snippet}\n" in capture_output(
        print_result, factories.build_result(exercise), width=40
    )


def test_print_result_full_result_matches_plain_text_and_ends_with_score():
    result = factories.build_full_result()
    text = capture_output(print_result, result, width=100)
    assert format_exercise(result.exercises[0]) in text
    assert text.endswith("Score: 4.2 / 9 so far\n")
    assert "SECRET" not in text


def test_text_reports_injected_text_emits_no_controls_markup_or_workflow_commands():
    for text in (
        capture_output(
            print_result,
            factories.build_full_result(factories.INJECTION_TEXT).model_copy(
                update={"adjustments": ()}
            ),
        ),
        capture_output(
            print_summary, factories.build_class_results(text=factories.INJECTION_TEXT), Path("out")
        ),
        format_exercise(factories.build_raising_exercise(factories.INJECTION_TEXT)),
    ):
        assert "[bold red]" in text
        assert {
            character for character in text if unicodedata.category(character).startswith("C")
        } == {"\n"}
        assert not any(line.lstrip().startswith("::") for line in text.split("\n"))


@pytest.mark.parametrize("encoding", ["ascii", "cp1252", "cp437"])
def test_print_result_non_utf8_encoding_uses_ascii_fallbacks(encoding):
    text = capture_output(print_result, factories.build_full_result("价值"), encoding=encoding)
    assert "V(1) = -1 + gamma" in text
    assert "| ??" in text


def test_print_summary_large_class_truncates_lists_and_names_class_page():
    results = factories.build_class_results(400).model_copy(
        update={"warnings": tuple(f"row {i}" for i in range(99))}
    )
    text = capture_output(print_summary, results, Path("out"))
    assert text.startswith("402 students: 400 graded, 1 for attention, 1 missing.")
    assert "(value_iteration): 200 students" in text
    assert "The sandbox was disabled" in text
    assert "and 95 more" in text
    assert text.endswith(f"Open {Path('out/index.html')}\n")
