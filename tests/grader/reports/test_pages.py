import html
import math
import re

import pytest

from grader.reports.pages import (
    render_answers_page,
    render_class_page,
    render_notebook_page,
    render_result_fragment,
    render_student_page,
)
from grader.results import ClassResults, Comparison, Difference, Evidence
from grader.submissions.submission import Cell
from tests.grader.reports.factories import (
    build_class_results,
    build_evidence,
    build_exercise,
    build_full_result,
    build_goal_chart,
    build_grid_diagram,
    build_located_exercise,
    build_result,
    build_taxi_diagram,
)


def extract_text(markup):
    text = re.sub(r"<style>.*?</style>|<[^>]*>", " ", markup, flags=re.S)
    return " ".join(html.unescape(text).split())


def render_page_text(result):
    return extract_text(render_student_page(result, "Lab"))


def render_evidence_page(evidence):
    return render_student_page(build_result(build_exercise(evidence=evidence)), "Lab")


@pytest.fixture(scope="module")
def full_page_text():
    return render_page_text(build_full_result())


@pytest.mark.parametrize(
    "expected",
    [
        "4.2 / 9 so far",
        "This total is incomplete",
        "Late penalty: total from 4.7 to 4.2",
        "Partly correct 1.2 / 3",
        "The stopping rule ignores values that fall",
        "a correct q_from_v instead of yours",
        "state 6 -0.25 0.4375 0.688 0.019",
        "Incorrect states have a cross: 4 of 16",
        "V(1) = −1 + γ × V(0)",
        "Look at cell 12, line 10",
        "IndexError: Plain words In cell 20, line 4",
        "Then in cell 7, line 2",
        "What your code printed Plain words",
        "Not marked yet",
        "within 1,000 steps",
        "after 100 steps. Within that limit no policy reaches the target",
        "the best possible is 74.4%",
    ],
)
def test_student_page_full_result_contains_text(full_page_text, expected):
    assert expected in full_page_text


def test_student_page_failure_precedes_collapsed_correct_exercise():
    result = build_result(build_exercise("greedy_policy", 3), build_located_exercise())
    for markup in (render_student_page(result, "Lab"), render_result_fragment(result)):
        assert re.findall(r'id="section-\d"( open)?', markup) == [" open", ""]
        expected_order = ["ignores values that fall", "Look at", "An example", "Greedy policy"]
        assert sorted(expected_order, key=markup.index) == expected_order


def test_student_page_suspect_lines_are_marked_in_their_context():
    page = render_student_page(build_result(build_located_exercise()), "Lab")
    assert re.findall(r'data-line="(\d+)" data-suspect', page) == ["10", "3", "9"]
    assert "Also look at cell 4, line 3 def back_up" in extract_text(page)
    assert "Also look at planning.py, line 9" in page


def test_student_page_two_mistakes_shows_both_hints():
    exercise = build_located_exercise()
    other = exercise.feedback.diagnosis.model_copy(update={"hint": "Another hint."})
    feedback = exercise.feedback.model_copy(update={"other_diagnoses": (other,)})
    text = render_page_text(build_result(exercise.model_copy(update={"feedback": feedback})))
    assert "Hint: What is the largest change" in text
    assert "Hint: Another hint." in text


def test_pages_descriptions_and_written_answers_render_formulas():
    descriptions = {"gamma": r"What is $\gamma$?"}
    for page in (
        render_student_page(build_full_result("**$x$**"), "Lab", descriptions),
        render_answers_page(build_class_results(text="**$x$**"), descriptions),
    ):
        assert "<mi>γ</mi>" in page
        assert '<strong><math alttext="$x$">' in page


def test_class_page_example_shows_repair():
    text = extract_text(render_class_page(build_class_results()))
    assert "In cell 12, line 10 SECRET description - if (new - values)" in text
    assert "+ if SECRET_EDIT:" in text


def test_student_page_staff_notes_and_links_are_omitted():
    result = build_full_result()
    for markup in (render_student_page(result, "Lab"), render_result_fragment(result)):
        assert "SECRET" not in markup
        assert not re.search(r"staff/|<script|href=\"(?!#|data:)", markup)


def test_student_page_reachable_target_has_no_step_limit_note():
    result = build_result(goal_chart=build_goal_chart(best=0.8))
    assert "no policy reaches" not in render_page_text(result)


def test_student_page_without_score_shows_status_instead_of_zero():
    text = render_page_text(build_result(status="attention", score=None, cause="It needs torch."))
    assert "Not graded yet" in text
    assert "It needs torch." in text
    assert "Not submitted" in render_page_text(build_result(status="missing", score=None))


def test_student_page_incorrect_scalar_output_is_shown_as_failure():
    worst = Difference(
        state=0, location="the result", returned="0.5", expected="0.74", amount=0.24, tolerance=0.01
    )
    evidence = Evidence(
        diagram=build_grid_diagram(), call="evaluate(policy)", comparison=Comparison(worst=worst)
    )
    text = extract_text(render_evidence_page(evidence))
    assert "A case that it fails" in text
    assert "the result 0.5 0.74 0.24 0.01" in text


def test_student_page_large_mdp_lists_only_largest_errors():
    values = {7: 900.0, **dict.fromkeys(range(100, 400), 2.0), 450: math.nan, 460: -50.0}
    text = extract_text(render_evidence_page(build_evidence(build_taxi_diagram(), values)))
    table_text = text[text.index("5 of the 303 incorrect states") :]
    assert re.findall(r"(\d+) ✗ ", table_text) == ["7", "450", "460", "100", "101"]


def test_student_page_renamed_actions_keep_arrow_directions():
    diagram = build_grid_diagram()
    renamed = diagram.model_copy(update={"action_names": ("gauche", "bas", "droite", "haut")})
    default_page = render_evidence_page(build_evidence(diagram, {1: 9.0}))
    renamed_page = render_evidence_page(build_evidence(renamed, {1: 9.0}))
    arrows = re.compile(r'class="arrows" d="[^"]+"')
    assert arrows.findall(renamed_page) == arrows.findall(default_page) != []
    assert "gauche points left, bas points down" in extract_text(renamed_page)
    assert "points left" not in extract_text(default_page)


def test_class_page_all_sections_start_with_attention():
    page = render_class_page(build_class_results())
    expected_order = [
        "The sandbox was disabled",
        "unassigned.ipynb",
        "Changed since",
        "Pass rates",
        "Mistakes, the most",
        "Other incorrect",
        "It never solves the system.",
        'id="students"',
    ]
    assert sorted(expected_order, key=page.index) == expected_order


def test_class_page_empty_class_has_no_attention_section():
    page = render_class_page(ClassResults(title="Lab", submissions=()))
    assert "0 students" in page
    assert "Needs attention" not in page


def test_notebook_page_oversized_or_invalid_text_is_not_truncated():
    cells = [
        Cell(1, "markdown", "[" * 50_000),
        Cell(2, "code", "x = '\ud800'"),
        Cell(3, "code", "y<1;" * 50_000),
    ]
    page = render_notebook_page("ada", cells).encode().decode()
    assert "[" * 50_000 in page
    assert "y&lt;1;" * 50_000 in page
