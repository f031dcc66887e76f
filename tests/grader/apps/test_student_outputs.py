"""Every output for students shows the suspect line, and neither a repair nor a hidden case."""

import html
import io
import json
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from rich.console import Console

from grader.apps.gradescope.runner import build_results
from grader.apps.pytest_plugin import ExerciseTest
from grader.course.lms.feedback import convert_report
from grader.reports.github import publish_annotations
from grader.reports.outcomes import render_junit_xml
from grader.reports.pages import render_result_fragment, render_student_page
from grader.reports.terminal import format_result, print_result
from grader.results import Location, RepairEdit
from tests.marking import get_suite, grade_notebook
from tests.notebooks import build_solution_notebook

SUSPECT_LINE = "    return (new - old).max()"
NOTEBOOK = build_solution_notebook(
    before=[
        "def measure_change(new, old):\n"
        "    if not old.any():\n"
        "        print(f'rewards={sum(reward_array):.7f}')\n" + SUSPECT_LINE
    ],
    value_iteration=("np.abs(new - old).max()", "measure_change(new, old)"),
)


@pytest.fixture(scope="module")
def result():
    result = grade_notebook(NOTEBOOK, only=["value_iteration"])
    [exercise] = result.exercises
    location = Location(file="lab.ipynb", cell=2, line=4, source=SUSPECT_LINE)
    exercise = exercise.model_copy(update={"locations": (location,)})
    marker = RepairEdit(
        location=exercise.locations[0], description="SECRET", before="", after="SECRET"
    )
    exercise = exercise.model_copy(update={"repair": (*exercise.repair, marker)})
    return result.model_copy(update={"exercises": (exercise,)})


def render_terminal(result):
    console = Console(file=io.StringIO())
    print_result(result, console)
    return console.file.getvalue()


def render_pytest_failure(result):
    item = SimpleNamespace(
        name="value_iteration", parent=SimpleNamespace(result=result), user_properties=[]
    )
    with pytest.raises(pytest.fail.Exception) as failure:
        ExerciseTest.runtest(item)
    return f"{failure.value} {item.user_properties}"


def render_lms_feedback(result, filename):
    content = convert_report(render_student_page(result, "Lab"), filename)
    if filename.endswith(".zip"):
        content = zipfile.ZipFile(io.BytesIO(content)).read("report.html")
    return content.decode()


RENDERERS = {
    "page": lambda result: render_student_page(result, "Lab"),
    "terminal": render_terminal,
    "notebook": lambda result: render_result_fragment(result) + format_result(result),
    "junit": lambda result: render_junit_xml(result, "lab.ipynb").decode(),
    "pytest": render_pytest_failure,
    "gradescope": lambda result: json.dumps(build_results(result, "lab.ipynb", "visible")),
    "lms-notebook": lambda result: render_lms_feedback(result, "lab.ipynb"),
    "lms-script": lambda result: render_lms_feedback(result, "lab.py"),
    "lms-zip": lambda result: render_lms_feedback(result, "lab.zip"),
}


def assert_safe_for_student(output, result):
    text = html.unescape(output)
    assert "Look at cell 2, line 4" in text
    assert "Hint:" in text
    for edit in result.exercises[0].repair:
        assert edit.after.strip() not in text
        assert edit.description not in text
    assert "rewards=1.0000000" in text or "rewards=-" in text  # printed on a public case
    for case in get_suite().exercises["value_iteration"].hidden_cases.list_all():
        assert f"rewards={sum(case.inputs.instance.mdp.state_rewards):.7f}" not in text


@pytest.mark.parametrize("name", RENDERERS)
def test_student_output_located_failure_omits_repair_and_hidden_cases(result, name):
    assert_safe_for_student(RENDERERS[name](result), result)


def test_format_result_error_in_helper_module_marks_line_within_its_function():
    module = b"LIMIT = 1\n\n\ndef pick(values):\n\n    return valeus[0]\n\ndef other(): pass\n"
    notebook = build_solution_notebook(
        before=["from picking import pick"], greedy_policy=("np.argmax", "pick")
    )
    result = grade_notebook(notebook, helpers={"picking.py": module}, only=["greedy_policy"])
    expected = (
        "picking.py, line 6:\n   4 | def pick(values):\n   5 |\n>  6 |     return valeus[0]\n\n"
    )
    assert expected in format_result(result)


def test_publish_annotations_suspect_line_in_helper_gives_file_line(
    result, course_directory, monkeypatch, capsys
):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    notebook = json.loads(NOTEBOOK)
    for cell in notebook["cells"]:
        cell["source"] = cell["source"].splitlines(keepends=True)
    text = json.dumps(notebook, indent=1)
    Path("lab.ipynb").write_text(text)
    publish_annotations(result, Path("lab.ipynb"))
    annotations = capsys.readouterr().out
    line = text[: text.index(SUSPECT_LINE)].count("\n") + 1
    assert annotations.startswith(f"::error file=lab.ipynb,line={line},")
    assert_safe_for_student(annotations + Path("summary.md").read_text(encoding="utf-8"), result)
