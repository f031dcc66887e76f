"""The built-in `cs188`, with fallback modules, method aliases and Python 2."""

import json
import subprocess
import sys

import pytest

from grader.algorithms.audit import audit_suite
from grader.algorithms.loading import load_assignment
from grader.apps.authoring import write_assignment
from grader.errors import InputError
from grader.grading.whole_notebook import run_whole_notebook
from grader.submissions.submission import SubmissionFiles
from tests.marking import get_failed_exercises, get_launcher, get_suite, grade_notebook
from tests.notebooks import build_notebook

Q_VALUE = "ValueIterationAgent.computeQValueFromValues"
ACTION = "ValueIterationAgent.computeActionFromValues"
SWEEPS = "ValueIterationAgent.runValueIteration"
ASYNCHRONOUS, PRIORITIZED = f"Asynchronous{SWEEPS}", f"PrioritizedSweeping{SWEEPS}"
REQUIRED = [Q_VALUE, ACTION, SWEEPS]

HEADER = """
import mdp, util
from learningAgents import ValueEstimationAgent

class ValueIterationAgent(ValueEstimationAgent):
    def __init__(self, mdp, discount=0.9, iterations=100):
        self.mdp, self.discount, self.iterations = mdp, discount, iterations
        self.values = util.Counter()
"""
SOLUTION = f"""{HEADER}
        self.runValueIteration()

    def compute_backup(self, s):
        actions = self.mdp.getPossibleActions(s)
        return max([self.computeQValueFromValues(s, a) for a in actions] or [0])

    def runValueIteration(self):
        for _ in range(self.iterations):
            updated = self.values.copy()
            for s in self.mdp.getStates():
                updated[s] = self.compute_backup(s)
            self.values = updated

    def computeQValueFromValues(self, state, action):
        return sum(
            p * (self.mdp.getReward(state, action, s2) + self.discount * self.values[s2])
            for s2, p in self.mdp.getTransitionStatesAndProbs(state, action)
        )

    def computeActionFromValues(self, state):
        q = util.Counter()
        for action in self.mdp.getPossibleActions(state):
            q[action] = self.computeQValueFromValues(state, action)
        return q.argMax()

class AsynchronousValueIterationAgent(ValueIterationAgent):
    def runValueIteration(self):
        states = self.mdp.getStates()
        for index in range(self.iterations):
            s = states[index % len(states)]
            self.values[s] = self.compute_backup(s)

class PrioritizedSweepingValueIterationAgent(ValueIterationAgent):
    def __init__(self, mdp, discount=0.9, iterations=100, theta=1e-5):
        self.theta = theta
        ValueIterationAgent.__init__(self, mdp, discount, iterations)

    def runValueIteration(self):
        queue, predecessors = util.PriorityQueue(), {{s: set() for s in self.mdp.getStates()}}
        compute_error = lambda s: abs(self.values[s] - self.compute_backup(s))
        for s in self.mdp.getStates():
            for a in self.mdp.getPossibleActions(s):
                queue.update(s, -compute_error(s))
                for s2, _ in self.mdp.getTransitionStatesAndProbs(s, a):
                    predecessors[s2].add(s)
        for _ in range(self.iterations):
            if not queue.isEmpty():
                state = queue.pop()
                self.values[state] = self.compute_backup(state)
                for s in predecessors[state]:
                    if compute_error(s) > self.theta:
                        queue.update(s, -compute_error(s))
"""
# Python 2, with the loop in the constructor and the oldest edition's method names.
OLD_EDITION = f"""{HEADER}
        for index in xrange(iterations):
\t    print "sweep", index  # a tab is 8 columns
            states = mdp.getStates()
            self.values = dict((s, self.getQValue(s, self.getPolicy(s))) for s in states)

    def getQValue(self, state, action):
        if state == "TERMINAL_STATE":
            return 0
        total = 0
        for s2 in self.mdp.getStates():
            p = dict(self.mdp.getTransitionStatesAndProbs(state, action)).get(s2, 0)
            future = self.discount * self.values.get(s2, 0)
            total += p * (self.mdp.getReward(state, action, s2) + future)
        return total

    def getPolicy(self, state):
        actions = self.mdp.getPossibleActions(state)
        if "exit" in actions:
            return "exit"
        return max(actions, key=lambda a: self.getQValue(state, a)) if actions else None
"""
BLANK = f"""{HEADER}
        self.runValueIteration()

    def runValueIteration(self):
        "To do"

    def computeQValueFromValues(self, state, action):
        "To do"
        util.raiseNotDefined()

    def computeActionFromValues(self, state):
        "To do"
        util.raiseNotDefined()
"""


def grade_script(source, **options):
    return grade_notebook(source.encode(), "cs188", filename="valueIterationAgents.py", **options)


def test_cs188_solution_without_course_modules_passes_every_exercise():
    result = grade_script(SOLUTION)
    assert (get_failed_exercises(result), len(result.exercises), result.score) == ({}, 5, 4)


@pytest.mark.slow
def test_cs188_old_edition_with_python2_modules_earns_full_marks():
    helpers = {"util.py": b"SEED = 1L", "learningAgents.py": b"import game"}
    assert grade_script(OLD_EDITION, helpers=helpers, only=REQUIRED).score == 4


def test_fallback_modules_importable_submitted_module_is_used():
    helpers = {"util.py": b"from collections import Counter\nadd_all = sum"}
    source = SOLUTION.replace("return sum(", "return util.add_all(")
    assert get_failed_exercises(grade_script(source, helpers=helpers, only=[Q_VALUE])) == {}


def test_call_exercise_attribute_from_skipped_method_is_available():
    loop = "        for _ in range(self.iterations):\n            updated"
    source = SOLUTION.replace(loop, f"        self.gamma = self.discount\n{loop}")
    source = source.replace("self.discount * ", "self.gamma * ")
    assert get_failed_exercises(grade_script(source, only=[Q_VALUE])) == {}


@pytest.mark.parametrize("paths", ['"cs188/util.txt"', '"cs188/util.py", "util.py"', '"none.py"'])
def test_fallback_modules_invalid_path_is_rejected(tmp_path, paths):
    write_assignment("cs188", tmp_path)
    path = tmp_path / "assignment.toml"
    path.write_text(path.read_text().replace('"cs188/util.py"', paths))
    with pytest.raises(InputError, match="fallback_modules: "):
        load_assignment(str(path))


@pytest.mark.slow
def test_fallback_modules_whole_notebook_imports_them():
    files = SubmissionFiles("lab.ipynb", build_notebook("import util\nutil.Counter()[xrange(1)]"))
    run = run_whole_notebook(files, load_assignment("cs188"), get_launcher())
    assert run.error is None


@pytest.mark.slow
def test_cs188_starter_and_blank_score_zero(tmp_path):
    write_assignment("cs188", tmp_path)
    starter = (tmp_path / "starter.ipynb").read_bytes()
    exiting_util = {"util.py": b"import sys\nCounter = dict\nraiseNotDefined = lambda: sys.exit(1)"}
    for result in (
        grade_notebook(starter, "cs188"),
        grade_script(BLANK, only=REQUIRED),
        grade_script(BLANK, only=[Q_VALUE], helpers=exiting_util),
    ):
        assert result.score == 0
        assert set(get_failed_exercises(result).values()) == {"left-blank"}
    cells = ("".join(c["source"]) for c in json.loads(starter)["cells"] if c["cell_type"] == "code")
    code = "\n".join(cell for cell in cells if not cell.startswith("check("))
    code += "\nassert Gridworld().getPossibleActions(11) == (4,)"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "exercise", "mistake"),
    [
        ("self.discount * ", "", Q_VALUE, "gamma-ignored"),
        ("q[action] = ", "q[action] = -", ACTION, "min-for-max"),
        ("self.values.copy()", "self.values", SWEEPS, "wrong-sweep-order"),
        ("index in range(self.iterations", "index in range(self.iterations + 1", ASYNCHRONOUS,
         "wrong-sweep-count"),
        ("-compute_error", "compute_error", PRIORITIZED, "wrong-priority"),
    ],
)  # fmt: skip
def test_cs188_single_mistake_is_named_and_penalized_once(old, new, exercise, mistake):
    assert get_failed_exercises(grade_script(SOLUTION.replace(old, new))) == {exercise: mistake}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("self.discount * ", "", {Q_VALUE: "gamma-ignored"}),
        ("max(actions", "min(actions", {ACTION: "min-for-max"}),
    ],
)
def test_method_aliases_incorrect_method_is_stubbed_for_callers(old, new, expected):
    result = grade_script(OLD_EDITION.replace(old, new), only=REQUIRED)
    assert get_failed_exercises(result) == expected


@pytest.mark.slow
@pytest.mark.parametrize("statement", ["total = 0L", "total = max(None, 0)", "{}.has_key(1)"])
def test_allow_python2_unconverted_construct_needs_attention(statement):
    result = grade_script(OLD_EDITION.replace("total = 0", statement), only=[Q_VALUE])
    assert result.status == "attention"
    assert "Python 2" in result.cause


@pytest.mark.slow
def test_audit_cs188_has_no_gaps():
    assert [gap for audit in audit_suite(get_suite("cs188")) for gap in audit.gaps] == []
