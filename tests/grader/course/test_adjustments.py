from datetime import UTC, datetime, timedelta

import pytest

from grader.course.adjustments import apply_marks
from grader.course.marks import Marks
from grader.results import WholeRun, WrittenAnswer
from tests.grader.course.builders import DEADLINE, QUESTION, build_assignment, build_result

ATTENTION = build_result(
    status="attention", score=None, cause="It is empty.", exercises=(), answers=()
)


def test_apply_marks_unmarked_question_is_incomplete():
    unmarked = apply_marks(build_result(), Marks(), build_assignment())
    assert (unmarked.score, unmarked.max_score, unmarked.complete) == (6, 10, False)
    for mark in (0, 1.5):
        marked = apply_marks(build_result(), Marks(questions={"gamma": mark}), build_assignment())
        assert (marked.score, marked.complete) == (6 + mark, True)


@pytest.mark.parametrize("text", ["", None])
def test_apply_marks_missing_answer_has_no_score(text):
    result = apply_marks(
        build_result(answers=(WrittenAnswer(name="gamma", title="", text=text),)),
        Marks(),
        build_assignment(),
    )
    assert result.answers[0].score is None
    assert not result.complete


def test_apply_marks_question_without_points_is_complete():
    result = apply_marks(
        build_result(), Marks(), build_assignment(questions=[QUESTION | {"points": 0}])
    )
    assert (result.complete, result.max_score, result.answers[0].text) == (
        True,
        8,
        "It weighs the future.",
    )


def test_apply_marks_override_replaces_score_and_adds_adjustment():
    result = apply_marks(
        build_result(), Marks(overrides={"second": 3.5}, comment="Nearly."), build_assignment()
    )
    assert (result.score, result.exercises[1].score) == (7.5, 3.5)
    assert [(each.kind, each.before, each.after) for each in result.adjustments] == [
        ("override", 2, 3.5),
        ("comment", None, None),
    ]


def test_apply_marks_attention_is_resolved_only_by_complete_overrides():
    partly = apply_marks(ATTENTION, Marks(overrides={"first": 4}), build_assignment())
    assert (partly.status, partly.score) == ("attention", None)

    fully = apply_marks(ATTENTION, Marks(overrides={"first": 4, "second": 1}), build_assignment())
    assert (fully.status, fully.score, fully.complete) == ("graded", 5, False)
    total = apply_marks(ATTENTION, Marks(total=0), build_assignment())
    assert (total.status, total.score, total.complete) == ("graded", 0, True)


def test_apply_marks_total_override_ignores_late_penalty():
    result = apply_marks(
        build_result(submitted_at=datetime(2026, 11, 1)), Marks(total=9), build_assignment()
    )
    assert (result.score, result.late, result.complete) == (9, True, True)


@pytest.mark.parametrize(
    ("submitted_at", "extension", "days"),
    [
        (datetime(2026, 10, 24, 23, 59), None, 0),
        (datetime(2026, 10, 24, 21, 59, tzinfo=UTC), None, 0),
        (datetime(2026, 10, 24, 22, 0, tzinfo=UTC), None, 1),
        # Summer time ends in Paris on the 25th, so that day has 25 hours.
        (datetime(2026, 10, 25, 23, 30), None, 2),
        (datetime(2026, 10, 25, 23, 59), timedelta(days=1), 0),
        (datetime(2026, 10, 25, 23, 0, tzinfo=UTC), timedelta(days=1), 1),
        (datetime(2026, 10, 28, 10, 0, tzinfo=UTC), datetime(2026, 10, 28, 11, 0), 0),
        (datetime(2026, 12, 1, 12, 0), None, 38),
    ],
)
def test_apply_marks_late_submission_deducts_per_day(submitted_at, extension, days):
    result = apply_marks(
        build_result(submitted_at=submitted_at), Marks(extension=extension), build_assignment()
    )
    assert (result.days_late, result.late) == (days, days > 0)
    assert result.score == pytest.approx(6 * (1 - min(0.5, days / 10)))
    assert [each.kind for each in result.adjustments] == ["extension"] * bool(extension) + [
        "late_penalty"
    ] * bool(days)


def test_apply_marks_within_grace_period_is_on_time():
    lenient = build_assignment(deadline=DEADLINE | {"grace_minutes": 15})
    times = [datetime(2026, 10, 25, 0, minute) for minute in (14, 15)]
    assert [
        apply_marks(build_result(submitted_at=time), Marks(), lenient).days_late for time in times
    ] == [0, 1]


def test_apply_marks_no_timestamp_deducts_only_entered_days():
    flagged = apply_marks(build_result(late=True), Marks(), build_assignment())
    assert (flagged.late, flagged.score) == (True, 6)
    assert not flagged.complete
    assert (
        apply_marks(
            build_result(), Marks(days_late=3, extension=timedelta(days=1)), build_assignment()
        ).score
        == 4.8
    )


def test_apply_marks_whole_run_points_require_no_error():
    lab = build_assignment(whole_notebook={"points": 1}, questions=[])
    assert apply_marks(build_result(whole_run=WholeRun(error=None)), Marks(), lab).score == 7
    assert apply_marks(build_result(whole_run=WholeRun(error="NameError")), Marks(), lab).score == 6
    assert (
        apply_marks(
            build_result(whole_run=WholeRun(error="NameError")), Marks(whole_run=0.5), lab
        ).score
        == 6.5
    )
    assert not apply_marks(build_result(), Marks(), lab).complete
