import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from grader.algorithms.loading import load_assignment
from grader.apps.check_command import CheckCommand
from grader.apps.cli import check
from grader.apps.starter import build_starter_notebook
from grader.errors import InputError
from grader.grading.whole_notebook import run_whole_notebook
from grader.sandbox.backends import SandboxPolicy, select_backend
from grader.sandbox.launcher import KernelLauncher
from grader.submissions.submission import SubmissionFiles
from tests.notebooks import build_solution_notebook

ARGMIN = {"greedy_policy": ("argmax", "argmin")}


@pytest.fixture
def run_check(checker, course_directory):
    def run_check(content, *exercise_names, name="lab.ipynb"):
        if content is not None:
            Path(name).write_bytes(content)
        return CheckCommand(
            checker, Path(name), None, exercise_names, Path("out/lab.html"), Path("out/lab.xml")
        ).run()

    return run_check


def read_junit_report():
    suite = ElementTree.parse("out/lab.xml").find("testsuite")
    failures = {
        case.get("name"): part for case in suite for part in case if part.tag != "properties"
    }
    return [int(suite.get(total)) for total in ("tests", "failures", "errors", "skipped")], failures


def edit_assignment(old, new):
    text = Path("assignment.toml").read_text()
    assert old in text
    Path("assignment.toml").write_text(text.replace(old, new))


def test_check_mistake_exits_with_1_and_appears_in_every_report(run_check, capsys):
    assert run_check(build_solution_notebook(**ARGMIN)) == 1
    totals, failures = read_junit_report()
    assert totals == [4, 1, 0, 0]
    verdict, cause = failures["greedy_policy"].get("message").split(". ", 1)
    assert verdict == "Greedy policy (greedy_policy): Partly correct, 1.2 / 2"
    assert "np.argmin" in failures["greedy_policy"].text
    printed = capsys.readouterr().out
    assert f"{verdict}\n  {cause}\n" in printed
    assert printed.endswith("Score: 9.2 / 10\n")
    assert "9.2 / 10" in Path("out/lab.html").read_text(encoding="utf-8")
    assert run_check(None, "policy_evaluation") == 0
    assert read_junit_report()[0] == [1, 0, 0, 0]


@pytest.mark.parametrize(
    ("content", "exercise_names", "cause"),
    [
        (None, (), "doesn't exist"),
        (b'{"cells": [', (), "cut off"),
        (build_solution_notebook(), ["vi"], "exercises are value_iteration"),
    ],
)
def test_check_ungradable_input_exits_with_2_and_prints_cause(
    run_check, capsys, content, exercise_names, cause
):
    assert run_check(content, *exercise_names) == 2
    assert cause in capsys.readouterr().err
    totals, failures = read_junit_report()
    assert totals == [1, 0, 1, 0]
    assert cause in failures["notebook"].text


def test_check_optional_exercise_fails_only_when_selected_alone(run_check):
    edit_assignment('algorithm = "greedy_policy"', 'algorithm = "greedy_policy"\noptional = true')
    assert run_check(build_solution_notebook(**ARGMIN), "greedy_policy", "policy_evaluation") == 0
    assert read_junit_report()[0] == [2, 0, 0, 1]
    assert run_check(None, "greedy_policy") == 1


def test_check_manual_points_prints_reminder(run_check, capsys):
    edit_assignment("points = 0", "points = 1.5")
    assert run_check(build_solution_notebook()) == 0
    assert "not checked here: written answers (worth 1.5)" in capsys.readouterr().out


def test_check_report_path_is_notebook_raises(course_directory):
    with pytest.raises(InputError, match="could overwrite your submission"):
        check(Path("a.ipynb"), html=Path("b.ipynb"))


def test_check_blank_exercises_print_two_lines_each(run_check, capsys):
    assert run_check(build_starter_notebook(load_assignment("inf581"))) == 1
    lines = capsys.readouterr().out.splitlines()
    assert lines[1::2] == ["  Not written yet"] * 4


def test_check_calls_in_submission_are_ignored(run_check, capsys):
    cells = [
        "from grader import check\ncheck(greedy_policy)",
        "import grader; grader.check(greedy_policy, assignment='inf581')",
        "import grader as g\nfrom grader import check as c\nx = g.check(), c(greedy_policy)",
    ]
    # `exec` disables program slicing, so every statement runs.
    assert run_check(build_solution_notebook(after=[*cells, "exec('pass')"]), "greedy_policy") == 0
    assert (
        run_check(
            build_solution_notebook(
                before=cells, greedy_policy=("return", "check(); print('only this');")
            ),
            "greedy_policy",
        )
        == 1
    )
    assert "What your code printed:\n  | only this\n" in capsys.readouterr().out
    with KernelLauncher(select_backend(SandboxPolicy.DISABLED)) as launcher:
        notebook_run = run_whole_notebook(
            SubmissionFiles("lab.ipynb", build_solution_notebook(after=cells)),
            load_assignment("inf581"),
            launcher,
        )
    assert notebook_run.error is None
    assert not re.search(
        "Score|checked|dpgrade",
        json.dumps([cell["outputs"] for cell in json.loads(notebook_run.notebook)["cells"]]),
    )


def test_check_on_github_student_text_issues_no_command(
    run_check, course_directory, monkeypatch, capsys
):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    message = "##[error]a\n::error::b\n\n</pre><img src=x>"
    source = f"def greedy_policy(s, v):\n    raise ValueError({message!r})"
    cells = json.loads(build_solution_notebook(greedy_policy=source))
    for cell in cells["cells"]:
        cell["source"] = cell["source"].splitlines(keepends=True)
    text = json.dumps(cells, indent=1)
    assert run_check(text.encode(), "greedy_policy", name="a,b%.ipynb") == 1
    first, *lines = capsys.readouterr().out.splitlines()
    token = first.removeprefix("::stop-commands::")
    assert any("##[error]a" in line for line in lines)
    [annotation] = lines[lines.index(f"::{token}::") + 1 :]
    line = text[: text.index("def greedy_policy")].count("\n") + 1
    assert annotation.startswith(
        f"::error file=a%2Cb%25.ipynb,line={line},title=Greedy policy (greedy_policy)%3A Incorrect"
    )
    summary = Path("summary.md").read_text(encoding="utf-8")
    assert "&lt;/pre&gt;&lt;img src=x&gt;" in summary
    assert "<img" not in summary

    assert run_check(None, name="gone\n::warning::c.ipynb") == 2
    printed = capsys.readouterr()
    assert not printed.err
    assert token not in printed.out
    assert printed.out.splitlines()[-1].endswith("::gone%0A::warning::c.ipynb doesn't exist.")
    assert Path("summary.md").read_text(encoding="utf-8").startswith(summary)


def test_watch_ascii_locale_rechecks_each_save_and_survives_invalid_file(course_directory):
    Path("é.ipynb").write_bytes(
        build_solution_notebook(
            before=["from helper import pick"], greedy_policy=("np.argmax", "pick")
        )
    )
    Path("helper.py").write_text("from numpy import argmin as pick")
    command = [
        sys.executable,
        "-m",
        "grader",
        "check",
        "é.ipynb",
        "--exercise",
        "greedy_policy",
        "--watch",
    ]
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=environment
    ) as process:

        def read_report():
            lines = []
            while not (line := process.stdout.readline()).startswith("Checked at"):
                assert line, lines
                lines.append(line)
            return "".join(lines)

        try:
            assert "Score: 0 / 2" in read_report()
            Path("helper.py").write_text("from numpy import argmax as pick")
            assert "Score: 2 / 2" in read_report()
            Path("é.ipynb").write_bytes(b"{")
            assert "\\xe9.ipynb is cut off" in read_report()
        finally:
            process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stdout.read()
