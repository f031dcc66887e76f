"""Grades methods, classes and labelled models through adapter files."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from grader.adapters.course import Adapter
from grader.adapters.model import MdpModel
from grader.algorithms.loading import load_assignment
from grader.apps.starter import build_starter_notebook
from grader.errors import InputError
from grader.grading.pipeline import grade_submission
from grader.reports.pages import render_student_page
from grader.submissions.submission import SubmissionFiles
from tests.marking import (
    get_exercise_result,
    get_failed_exercises,
    get_launcher,
    get_suite,
    grade_notebook,
)
from tests.notebooks import build_notebook

EXAMPLE = Path(__file__).parents[3] / "docs/examples/agent"
ASSIGNMENT = EXAMPLE / "agent.toml"
SOLUTION = (EXAMPLE / "solution.py").read_text()
ADAPTER = (EXAMPLE / "adapter.py").read_text()


def grade_agent(source=SOLUTION, adapter=ADAPTER, **options):
    suite = get_suite(ASSIGNMENT)
    assignment = suite.assignment.model_copy(update={"files": {"adapter.py": adapter.encode()}})
    submission = SubmissionFiles("agent.py", source.encode())
    suite = replace(suite, assignment=assignment)
    return grade_submission("ada", submission, suite, get_launcher(), **options)


def test_adapter_correct_class_earns_full_marks():
    result = grade_agent()
    assert (result.score, result.cause) == (3, None)


def test_adapter_incorrect_method_is_named_and_stubbed():
    result = grade_agent(SOLUTION.replace("self.discount * ", ""))
    assert get_failed_exercises(result) == {"Agent.q_value": "gamma-ignored"}
    feedback = get_exercise_result(result, "Agent.q_value").feedback
    assert (
        feedback.code.code.split()
        == SOLUTION.split("\n\n")[1].replace("self.discount * ", "").split()
    )
    assert feedback.counterexample.derivation and not feedback.counterexample.snippet
    plan = get_exercise_result(result, "Agent.plan")
    assert plan.feedback.stubbed_dependencies == ("Agent.q_value",)


def test_starter_class_skeleton_is_blank():
    result = grade_notebook(build_starter_notebook(load_assignment(str(ASSIGNMENT))), ASSIGNMENT)
    assert result.score == 0
    assert set(get_failed_exercises(result).values()) == {"left-blank"}


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("return Mdp(", "return Missing(", "NameError"),
        ("in self._table[state][action]", "in self._tabel[state][action]", "AttributeError"),
        ("for p, s2, reward, _ in", "for p, s2, reward in", "ValueError"),
        pytest.param(
            "        return [(s2,",
            "        state = state.upper()\n        return [(s2,",
            "KeyError",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            "        return [(s2,",
            "        assert state != 's2'\n        return [(s2,",
            "AssertionError",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            "self._table[state][action]]",
            "self.outcomes(state, action)]",
            "RecursionError",
            marks=pytest.mark.slow,
        ),
        pytest.param('f"s{state}"', '"s"', "distinct hashables", marks=pytest.mark.slow),
        pytest.param("class Mdp:", "1 / 0\nclass Mdp:", "ZeroDivision", marks=pytest.mark.slow),
    ],
)
def test_adapter_own_error_needs_attention(old, new, cause):
    result = grade_agent(adapter=ADAPTER.replace(old, new), only=["Agent.q_value"])
    assert result.status == "attention"
    assert "adapter file" in result.cause and cause in result.cause


@pytest.mark.parametrize(
    ("old", "new", "exercise", "score"),
    [
        ("return max(self.mdp.actions(state), ", "return 1 or max([], ", "Agent.best_action", 0),
        # One edit repairs each of these.
        ("outcomes(state, action)", "outcomes(action, state)", "Agent.q_value", 0.6),
        ("            }", "            }\n        self.values = [0]", "Agent.plan", 0.6),
    ],
)
def test_adapter_student_error_loses_points(old, new, exercise, score):
    result = grade_agent(SOLUTION.replace(old, new), only=[exercise])
    assert (result.status, result.score) == ("graded", score)


@pytest.mark.slow
def test_method_assigned_in_later_cell_is_graded():
    blank = SOLUTION.replace("def best_action", "def choose").replace(
        "    def plan", "    def best_action(self, state):\n        pass\n\n    def plan"
    )
    result = grade_notebook(build_notebook(blank, "Agent.best_action = Agent.choose"), ASSIGNMENT)
    assert result.score == 3


@pytest.mark.slow
def test_class_and_function_with_gamma_on_model_use_stub_that_writes_argument(tmp_path):
    header = ASSIGNMENT.read_text().split("[[exercises]]")[0]
    header = header[: header.index("[class_code]")] + header[header.index("[[environments]]") :]
    path = tmp_path / "assignment.toml"
    path.write_text(
        header
        + """
[[exercises]]
name = "backup"
algorithm = "bellman_backup"
arguments = { mdp = "view:mdp", "mdp.gamma" = "gamma", V = "values", s = "state" }
returns = ["value"]
read_from = ["V"]

[[exercises]]
name = "Solver"
algorithm = "value_iteration"
arguments = { mdp = "view:mdp", "mdp.gamma" = "gamma" }
returns = ["values"]
read_from = ["self.V"]
builds_on = ["backup"]
"""
    )
    shutil.copy(EXAMPLE / "adapter.py", tmp_path)
    source = """
def backup(mdp, V, s):
    outcomes = [mdp.outcomes(s, a) for a in mdp.actions(s)]
    V[s] = max((sum(p * (r + mdp.gamma * V[t]) for t, p, r in o) for o in outcomes), default=0)

class Solver:
    def __init__(self, mdp):
        self.V, change = dict.fromkeys(mdp.states(), 0), 1
        while change > 1e-7:
            old = dict(self.V)
            for s in old:
                backup(mdp, self.V, s)
            change = max(abs(old[s] - self.V[s]) for s in old)
"""
    assert get_failed_exercises(grade_notebook(build_notebook(source), path)) == {}
    result = grade_notebook(build_notebook(source.replace("V[s] = max(", "V[s] = min(")), path)
    assert get_failed_exercises(result) == {"backup": "min-for-max"}
    assert grade_notebook(build_starter_notebook(load_assignment(str(path))), path).score == 0


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"view:mdp"', '"view:graph"', "needs a method build_graph_view"),
        ('adapter = "adapter.py"', "", "needs an adapter file"),
        ('adapter = "adapter.py"', 'adapter = "absent.py"', "absent.py is not a file"),
        ('read_from = ["self.values"]', 'read_from = ["V"]', "give a parameter or an attribute"),
        ('["mdp", "discount"]', '["mdp", "rate"]', "`rate` is not a parameter"),
        ('"self.values" =', '"agent.values" =', "must be an attribute of"),
    ],
)
def test_load_assignment_invalid_entry_point_names_the_fix(tmp_path, old, new, message):
    shutil.copy(EXAMPLE / "adapter.py", tmp_path)
    (tmp_path / "assignment.toml").write_text(ASSIGNMENT.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        load_assignment(str(tmp_path))


@pytest.mark.parametrize(
    ("old", "new", "method", "line"),
    [
        ("in outcomes)", "in outcomes", "q_value", 9),
        pytest.param("    def best_", "   def best_", "best_action", 11, marks=pytest.mark.slow),
        pytest.param("def plan(self):", "def plan(self)", "plan", 14, marks=pytest.mark.slow),
    ],
)
def test_method_syntax_error_fails_only_that_method(old, new, method, line):
    result = grade_agent(SOLUTION.replace(old, new))
    assert get_failed_exercises(result) == {f"Agent.{method}": "syntax-error"}
    feedback = get_exercise_result(result, f"Agent.{method}").feedback
    assert feedback.problem.traceback[0].line == line
    assert feedback.code.code.count("def ") == 1


@pytest.mark.slow
def test_constructor_syntax_error_fails_every_method():
    result = grade_agent(SOLUTION.replace("self.plan()", "self.plan("))
    assert list(get_failed_exercises(result).values()) == ["syntax-error"] * 3


def test_report_labelled_model_shows_escaped_labels():
    adapter = ADAPTER.replace('f"s{state}"', 'f"<b>{state}"').replace(
        "model.action_names[action]", 'f"move{action}"'
    )
    result = grade_agent(SOLUTION.replace("self.discount * ", ""), adapter, only=["Agent.q_value"])
    feedback = result.exercises[0].feedback
    for evidence in (feedback.evidence, feedback.counterexample.evidence):
        assert re.fullmatch(r"state <b>\d, move\d", evidence.comparison.worst.location)
    assert re.match(r"Q\(<b>\d, move\d\) = ", feedback.counterexample.derivation[1])
    page = render_student_page(result, "Lab")
    assert ">&lt;b&gt;1<" in page and "<b>1" not in page


def test_present_value_hidden_terminal_actions_are_omitted():
    class LabellingAdapter(Adapter):
        def label_action(self, model, action):
            return model.action_names[action]

    table = {0: {0: [(1.0, 1, 1.0, True)]}, 1: {0: [(1.0, 1, 0.0, True)]}}
    model = MdpModel(table, [], [1], ("exit",), (), 0, None)
    adapter = LabellingAdapter(get_suite(ASSIGNMENT).assignment.exercises[0].signature, {}, {})
    adapter.build_globals(model)
    assert adapter.present_value("policy", [0, 0]) == ["exit", "exit"]
    adapter.build_labelled_table(model)
    assert adapter.present_value("policy", [0, 0]) == ["exit", None]
    assert adapter.present_value("q_values", [[1.0], [0.0]]) == [{"exit": 1.0}, {}]
