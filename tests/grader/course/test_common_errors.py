import csv
import io

import pytest
from rich.console import Console

from grader.course.directory import read_results
from grader.reports.terminal import print_summary
from tests.grader.course.helpers import Lab
from tests.notebooks import build_solution_notebook

ALERT = "The assignment or this machine is the likely cause"
RAISES = build_solution_notebook(value_iteration=("np.zeros", "np.removed_function"))


def build_class(directory, notebooks):
    lab = Lab(directory)
    for index, content in enumerate(notebooks):
        lab.add_submission(f"s{index}", content)
    return lab


def format_summary(lab):
    output = io.StringIO()
    print_summary(read_results(lab.output_directory), lab.output_directory, Console(file=output))
    return output.getvalue()


def test_grade_class_common_error_withholds_scores_until_overridden(tmp_path):
    lab = build_class(tmp_path, [RAISES] * 3 + [build_solution_notebook()] * 2)
    rows = lab.grade()
    assert [(row.status, row.score) for row in rows.values()] == [("attention", None)] * 3 + [
        ("graded", 10)
    ] * 2
    assert "AttributeError" in rows["s0"].cause
    files = lab.read_published_files()
    for text in (format_summary(lab), files["index.html"].decode()):
        assert f"{ALERT}: 3 of 5" in text
        assert "Certain scores: greedy_policy" in text
    assert b"The scores shown are certain" in files[rows["s0"].page]
    row = next(csv.DictReader(io.StringIO(files["grades.csv"].decode("utf-8-sig"))))
    assert (row["score"], row["complete"], row["value_iteration"]) == ("", "no", "")
    assert float(row["greedy_policy"]) == rows["s4"].exercises[1].score

    lab.enter_marks("s0", **{"override total": "6"})
    marks = (lab.output_directory / "marks.csv").read_text(encoding="utf-8-sig")
    (lab.output_directory / "marks.csv").write_text(
        marks.replace("\ns1,s1,", "\ns1,s1,1", 1), encoding="utf-8"
    )
    rows = lab.grade()
    assert lab.task_count == 3
    assert [row.score for row in rows.values()] == [6, 8, None, 10, 10]
    assert [each.name for each in rows["s1"].exercises] == [
        each.name for each in rows["s4"].exercises
    ]


@pytest.mark.parametrize(
    ("notebooks", "attention_count"),
    [
        ([build_solution_notebook(value_iteration=None)] * 5, 5),
        ([b"%PDF-1.7"] * 5, 5),
        ([RAISES] * 4, 0),
        ([RAISES] * 3 + [build_solution_notebook()] * 3, 0),
        (
            [
                build_solution_notebook(
                    value_iteration="def value_iteration(gamma, epsilon): raise NotImplementedError"
                )
            ]
            * 5,
            0,
        ),
    ],
    ids=["missing function", "same cause", "small class", "half", "blank"],
)
def test_grade_class_alerts_only_on_majority_error(tmp_path, notebooks, attention_count):
    lab = build_class(tmp_path, notebooks)
    assert sum(row.status == "attention" for row in lab.grade().values()) == attention_count
    assert (ALERT in format_summary(lab)) == bool(attention_count)
