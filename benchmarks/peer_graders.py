"""Installs nbgrader and otter-grader, and configures the lab and its tests in each.

A peer's `command` grades every notebook and writes its feedback. A second run has nothing left
to grade, so it measures the start-up time.

The tests are what a careful instructor would write. They try several discount factors and
thresholds on the lab's lake, allow the error that the threshold implies, accept any best action,
and accept lists, column vectors and tuples. They use no other MDP and no dependency stubs.
"""

import csv
import json
import os
import shutil
import subprocess
import sys
from importlib.metadata import version

import gymnasium
import numpy as np
from classes import build_code_cell

import reference

TIMEOUT_SECONDS = 5  # per test, like dpgrade's limit per call
_TIME_LIMIT = """\
import signal
import numpy as np

def _raise_timeout(*_):
    raise TimeoutError("The test exceeded its timeout of {seconds} s.")

signal.signal(signal.SIGALRM, _raise_timeout)
signal.alarm({seconds})
try:
    for _case in {cases!r}:{test}
finally:
    signal.alarm(0)
"""
_TESTS = {
    "value_iteration": """
        _gamma, _epsilon, _expected, _tolerance = _case
        _answer = value_iteration(_gamma, _epsilon, False)
        _values = np.ravel(_answer[0] if isinstance(_answer, tuple) else _answer)
        np.testing.assert_allclose(
            _values, _expected, rtol=0, atol=_tolerance, err_msg=f"gamma {_gamma}"
        )""",
    "greedy_policy": """
        _values, _best = _case
        for _state in _best:
            _action = greedy_policy(_state, np.array(_values))
            assert _action in _best[_state], f"Not a best action in state {_state}."
""",
    "policy_evaluation": """
        _policy, _gamma, _expected, _tolerance = _case
        _values = np.ravel(policy_evaluation(np.array(_policy), _gamma))
        np.testing.assert_allclose(
            _values, _expected, rtol=0, atol=_tolerance, err_msg=f"gamma {_gamma}"
        )""",
    "policy_iteration": """
        _gamma, _best = _case
        _policy = policy_iteration(_gamma, np.zeros(16, int))
        for _state in _best:
            assert _policy[_state] in _best[_state], f"Suboptimal in {_state} at gamma {_gamma}."
""",
}
_LAB_LIBRARIES = ("gymnasium", "ipykernel", "matplotlib", "numpy", "pandas", "seaborn")
_INSTALLED_MARKER = "installed"
# One process for all notebooks, which is otter's fastest mode without Docker.
_OTTER_LOOP = """
import json, pathlib
from otter.api import grade_submission

for notebook in sorted(pathlib.Path("submissions").absolute().glob("*.ipynb")):
    feedback = notebook.with_suffix(".txt")
    if not feedback.exists():
        autograder = pathlib.Path("autograder.zip").absolute()
        results = grade_submission(str(notebook), str(autograder), quiet=True)
        feedback.write_text(results.summary())
        passed = {name: result.passed_all for name, result in results.results.items()}
        notebook.with_suffix(".json").write_text(json.dumps(passed))
"""
_NBCLIENT_LOOP = """
import pathlib, nbclient, nbformat

for notebook in sorted(pathlib.Path("submissions").glob("*.ipynb")):
    if not notebook.with_suffix(".ran").exists():
        nbformat.write(nbclient.execute(nbformat.read(notebook, 4)), notebook.with_suffix(".ran"))
"""
_OTTER_TEST = """\
from otter.test_files import test_case

OK_FORMAT = False
name = {name!r}

@test_case(points=1)
def test(env):
    exec({source!r}, dict(env))
"""


def build_tests():
    """Return, for each exercise, source code that raises if the student's function is incorrect."""
    lake = reference.from_gymnasium(gymnasium.make("FrozenLake-v1"), "state")
    optimal = {
        gamma: reference.policy_iteration(lake, gamma) for gamma in (0.5, 0.8, 0.9, 0.95, 0.99)
    }
    rng = np.random.default_rng(0)

    def find_best_actions(values, gamma):
        tied = reference.best_actions(reference.q_from_v(lake, values, gamma), 1e-9)
        return {
            state: np.flatnonzero(tied[state]).tolist()
            for state in np.flatnonzero(~lake.terminal).tolist()
        }

    cases = {
        "value_iteration": [
            (gamma, epsilon, optimal[gamma].values.tolist(), epsilon / (1 - gamma))
            for gamma, epsilon in ((0.95, 1e-3), (0.9, 1e-6), (0.5, 1e-6))
        ],
        "greedy_policy": [
            (values.tolist(), find_best_actions(values, 0.95))
            for values in (optimal[0.95].values, rng.normal(size=16))
        ],
        "policy_evaluation": [
            (
                policy.tolist(),
                gamma,
                reference.policy_evaluation(lake, policy, gamma).tolist(),
                1e-3 / (1 - gamma),
            )
            for policy in (optimal[0.99].policy, rng.integers(4, size=16))
            for gamma in (0.99, 0.9, 0.5)
        ],
        "policy_iteration": [
            (gamma, find_best_actions(optimal[gamma].values, gamma)) for gamma in (0.99, 0.9, 0.8)
        ],
    }
    return {
        name: _TIME_LIMIT.format(seconds=TIMEOUT_SECONDS, cases=cases[name], test=test)
        for name, test in _TESTS.items()
    }


class Peer:
    """A program to compare with: the package `name`, in the virtualenv `environment_name`."""

    def __init__(self, install_directory):
        self._environment = install_directory / self.environment_name
        self._bin = self._environment / "bin"
        self.variables = os.environ | {"PATH": f"{self._bin}{os.pathsep}{os.environ['PATH']}"}
        for name in ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "IPYTHONDIR", "MPLCONFIGDIR"):
            self.variables[name] = str(self._environment / name.lower())
        self.variables.pop("PYTHONDONTWRITEBYTECODE", None)

    def install_package(self):
        """Install the peer, with dpgrade's versions of the lab's libraries. Return its version."""
        if not (self._environment / _INSTALLED_MARKER).exists():
            print(f"Installing {self.environment_name} in {self._environment}", file=sys.stderr)
            subprocess.run([sys.executable, "-m", "venv", self._environment], check=True)
            libraries = [f"{library}=={version(library)}" for library in _LAB_LIBRARIES]
            self._run_program(
                "python", "-m", "pip", "install", "--compile", self.environment_name, *libraries
            )
            self._run_program("python", "-c", "import matplotlib.pyplot")  # builds the font cache
            (self._environment / _INSTALLED_MARKER).touch()
        return self._run_program(
            "python", "-c", f"import importlib.metadata as m; print(m.version({self.name!r}))"
        ).strip()

    def prepare_course(self, cohort, directory):
        """Write the notebooks of `cohort` to `directory`, in the layout that the peer reads."""
        (directory / "submissions").mkdir(parents=True)
        for student in cohort.students:
            shutil.copy(cohort.get_notebook_path(student), directory / "submissions")

    def _run_program(self, program, *arguments, cwd=None):
        command = [self._bin / program, *arguments]
        result = subprocess.run(
            command, cwd=cwd, env=self.variables, capture_output=True, text=True
        )
        if result.returncode:
            raise SystemExit(f"{self.name} failed:\n{result.stderr[-3000:]}")
        return result.stdout


class Nbgrader(Peer):
    name = environment_name = "nbgrader"
    command = ("sh", "-c", "nbgrader autograde lab && nbgrader generate_feedback lab")
    _GRADES = """
import csv, sys
from nbgrader.api import Gradebook

with Gradebook("sqlite:///gradebook.db") as book:
    for submission in book.assignment_submissions("lab"):
        for grade in submission.notebooks[0].grades:
            csv.writer(sys.stdout).writerow([submission.student_id, grade.name, grade.score])
"""

    def prepare_course(self, cohort, directory):
        test_metadata = {
            "grade": True,
            "locked": True,
            "solution": False,
            "points": 1,
            "schema_version": 3,
        }
        tests = [
            build_code_cell(source, nbgrader=test_metadata | {"grade_id": name})
            for name, source in build_tests().items()
        ]
        students_by_path = {f"submitted/{student}": student for student in cohort.students}
        for path, student in (students_by_path | {"source": next(iter(cohort.students))}).items():
            notebook = json.loads(cohort.get_notebook_path(student).read_bytes())
            notebook["cells"] += tests
            (directory / path / "lab").mkdir(parents=True)
            (directory / path / "lab/lab.ipynb").write_text(json.dumps(notebook), encoding="utf-8")
        self._run_program("nbgrader", "generate_assignment", "lab", cwd=directory)

    def read_verdicts(self, directory):
        passed = {}
        for student, name, score in csv.reader(
            self._run_program("python", "-c", self._GRADES, cwd=directory).splitlines()
        ):
            passed.setdefault(student, {})[name] = float(score) == 1
        return passed


class Otter(Peer):
    name = environment_name = "otter-grader"
    command = ("python", "-c", _OTTER_LOOP)

    def prepare_course(self, cohort, directory):
        super().prepare_course(cohort, directory)
        (directory / "tests").mkdir()
        for name, source in build_tests().items():
            (directory / f"tests/{name}.py").write_text(
                _OTTER_TEST.format(name=name, source=source), encoding="utf-8"
            )
        self._run_program("otter", "generate", cwd=directory)

    def read_verdicts(self, directory):
        return {
            path.stem: json.loads(path.read_bytes())
            for path in directory.glob("submissions/*.json")
        }


class Nbclient(Peer):
    """A baseline that only executes the notebook, and stops at the first error."""

    name, environment_name = "nbclient", "nbgrader"
    command = ("python", "-c", _NBCLIENT_LOOP)
