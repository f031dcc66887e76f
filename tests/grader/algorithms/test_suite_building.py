import pickle
import subprocess
import sys

from grader.algorithms.loading import load_assignment
from grader.algorithms.suite_building import build_suite, resolve_suite
from grader.grading.pipeline import grade_submission
from grader.submissions.submission import SubmissionFiles
from tests.marking import get_launcher
from tests.notebooks import build_solution_notebook

GRADE_WITHOUT_SOLVERS = """
import pickle, sys
sys.modules["reference"] = sys.modules["grader.algorithms"] = None
from grader.grading.pipeline import grade_submission
from grader.sandbox.backends import SandboxPolicy, select_backend
from grader.sandbox.launcher import KernelLauncher
files, suite = pickle.load(sys.stdin.buffer)
with KernelLauncher(select_backend(SandboxPolicy.DISABLED)) as launcher:
    print(grade_submission("ada", files, suite, launcher).model_dump_json())
"""


def test_resolve_suite_grades_and_diagnoses_without_reference_or_algorithms():
    assignment = load_assignment("inf581")
    exercises = (assignment.get_exercise("greedy_policy"),)
    suite = build_suite(assignment.model_copy(update={"exercises": exercises}), seed=1)
    files = SubmissionFiles(
        "lab.ipynb", build_solution_notebook(greedy_policy=("argmax", "argmin"))
    )
    expected = grade_submission("ada", files, suite, get_launcher())
    assert expected.exercises[0].mistake == "min-for-max"
    assert expected.exercises[0].feedback.counterexample
    process = subprocess.run(
        [sys.executable, "-c", GRADE_WITHOUT_SOLVERS],
        input=pickle.dumps((files, resolve_suite(suite))),
        stdout=subprocess.PIPE,
        check=True,
    )
    assert process.stdout.decode().strip() == expected.model_dump_json()
