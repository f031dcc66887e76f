from grader.reports import statistics
from tests.grader.reports.factories import build_class_results


def test_group_incorrect_answers_mixed_class_ranks_groups_by_size():
    diagnosed, undiagnosed = statistics.group_incorrect_answers(build_class_results(8))
    assert diagnosed.mistake == "no-absolute-value"
    assert [result.student for result in diagnosed.students] == ["s1", "s2", "s5", "s6"]
    assert diagnosed.example_author.student == "s1"
    assert undiagnosed.title == "The code raised an error"
    assert [result.student for result in undiagnosed.students] == ["s2", "s6"]


def test_compute_pass_rates_ungraded_students_are_excluded():
    rates = statistics.compute_pass_rates(build_class_results(8))
    assert [(rate.passed_count, rate.graded_count) for rate in rates] == [(4, 8), (6, 8)]


def test_compute_score_histogram_ungraded_students_are_excluded():
    histogram = statistics.compute_score_histogram(build_class_results(8))
    assert {label: count for label, count in histogram if count} == {"20": 2, "70": 2, "100": 4}
