import json
import subprocess
import sys
import zipfile
from contextlib import closing
from pathlib import Path

import pytest

from grader.algorithms.loading import load_assignment
from grader.algorithms.suite_building import build_suite
from grader.apps.authoring import write_assignment
from grader.apps.checker import Checker
from grader.errors import InputError
from grader.grading.scoring import dump_unweighted_settings
from grader.reports.outcomes import describe_unchecked_points
from grader.reports.pages import render_student_page
from grader.submissions.exercise_files import load_local_submission
from grader.submissions.helper_files import load_submission_files
from grader.submissions.submission import SubmissionFiles
from tests.notebooks import build_notebook

EXAMPLE = Path(__file__).parents[3] / "docs/examples/pytest-exercises"
SOLUTION = (EXAMPLE / "solution.py").read_text()
CELLS = (
    "import numpy as np, collections, os",
    "def double(x):\n    return 2 * x",
    "def update(q):\n    q[0] = 7",
    "def fail():\n    print('SECRET' + 'output')\n    raise KeyError('SECRET' + 'message')",
    "def loop():\n    while True: pass",
    "def draw():\n    return np.random.default_rng().random()",
    "def count():\n    return collections.defaultdict(float, {(1, 'a'): 2.0})",
    "def load():\n    import not_installed_library",
    "def list_files():\n    return os.listdir()",
    "def blank():\n    pass",
    "class Broken:\n    def f(self)\n        pass",
    "def fill(table):\n    table['a'] = 1",
    "table = {}\nfill(table)",
    "def shell():\n    return type(get_ipython()).__name__",
)
# By exercise: the globals that it reads, the body of its test, and the expected outcome.
CASES = {
    "double": ("double", "assert student.double(np.ones(2)).tolist() == [2, 2]", "passed"),
    "update": ("update", "q = np.zeros(2); student.update(q); assert q[0] == 7", "passed"),
    "count": ("count", "assert student.count()[5] + student.count()[1, 'a'] == 2", "passed"),
    "variable": ("table", "assert student.table == {'a': 1}", "passed"),
    "fidelity": ("shell", "assert student.shell() != '_ShellStub'", "passed"),
    "files": ("list_files", "assert 'tests.py' not in student.list_files()", "passed"),
    "expected_error": ("fail", "pytest.raises(StudentError, student.fail)", "passed"),
    "incorrect": ("double", "assert student.double(1) == 3", "assertion"),
    "unusable": ("double", "student.double(1)[0]", "raised"),
    "raises": ("fail", "student.fail()", "raised"),
    "loops": ("loop", "pytest.raises(BaseException, student.loop)", "limit"),
    "missing": ("absent", "pytest.raises(BaseException, lambda: student.absent)", "missing"),
    "syntax": ("Broken", "student.Broken().f()", "syntax"),
    "blank": ("blank", "assert student.blank() is None", "left-blank"),
    "skips": ("double", "student.double(1); pytest.skip()", "uncertain"),
    "name_error": ("double", "student.double(1); undefined", "uncertain"),
    "early_error": ("double", "1 / 0", "uncertain"),
    "no_call": ("double", "pass", "uncertain"),
    "undeclared": ("double", "student.update", "uncertain"),
    "library": ("load", "student.load()", "uncertain"),
}


def write_tests(directory, cases, key="public_tests", settings="optional = true"):
    tests = ["import numpy as np, pytest\nfrom grader.modelling import StudentError"]
    tables = ['title = "Tests"\nlimits = { cpu_seconds = 0.3 }']
    for name, (defined, body, _) in cases.items():
        tests.append(f"def test_{name}(student):\n    {body}")
        tables.append(
            f'[[pytest_exercises]]\nname = "{name}"\ndefines = ["{defined}"]\n'
            f'{key} = ["tests.py::test_{name}"]\n{settings}'
        )
    (directory / "tests.py").write_text("\n".join(tests))
    (directory / "assignment.toml").write_text("\n".join(tables))
    return load_assignment(str(directory))


@pytest.fixture(scope="module")
def checker():
    with closing(Checker()) as checker:
        yield checker


def grade_cells(checker, assignment, *cells):
    files = SubmissionFiles("lab.ipynb", build_notebook(*cells))
    return checker.check_submission(files, assignment)


@pytest.fixture(scope="module")
def results(checker, tmp_path_factory):
    assignment = write_tests(tmp_path_factory.mktemp("tests"), CASES)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTEST_ADDOPTS", "--collect-only")
        patch.setenv("PYTHONOPTIMIZE", "1")
        result = grade_cells(checker, assignment, *CELLS)
    return {exercise.name: exercise for exercise in result.exercises}


@pytest.mark.parametrize("name", CASES)
def test_pytest_exercise_each_kind_of_test_has_its_outcome(results, name):
    result = results[name]
    problem = result.feedback.problem
    outcome = "passed" if result.passed else problem.kind if problem else result.mistake
    assert (outcome or "uncertain", result.score) == (CASES[name][2], result.passed)


def test_hidden_tests_failure_and_error_reach_no_page(checker, tmp_path):
    cases = {
        "first": ("fail", "student.fail()", None),
        "second": ("double", "student.double(1); SECRET_NAME", None),
    }
    result = grade_cells(checker, write_tests(tmp_path, cases, "hidden_tests", ""), *CELLS)
    assert (result.status, [each.score for each in result.exercises]) == ("attention", [0])
    assert "tests.py, line 6" in result.cause
    assert "SECRETmessage" in result.exercises[0].staff_notes[0]
    page = render_student_page(result, "Tests")
    assert not any(text in page for text in ("SECRETm", "SECRETo", "SECRET_", "test_first"))


@pytest.mark.slow
def test_mixed_assignment_environment_in_sandbox_is_seeded_and_scored(checker, tmp_path):
    (tmp_path / "tests.py").write_text(
        "def test_episodes(student, import_in_sandbox):\n"
        "    env = import_in_sandbox('gymnasium').make('FrozenLake-v1')\n"
        "    assert not student.count_steps(env, episodes=50)\n"
    )
    (tmp_path / "assignment.toml").write_text(
        (EXAMPLE.parent / "table-arguments.toml").read_text()
        + '[[pytest_exercises]]\nname = "count_steps"\npublic_tests = ["tests.py"]'
    )
    code = (
        "def count_steps(env, episodes):\n    count = 0\n    for _ in range(episodes):\n"
        "        env.reset()\n        while not env.step(env.action_space.sample())[2]:\n"
        "            count += 1\n    return count"
    )
    cells = (EXAMPLE.parent / "table-arguments.py").read_text(), code
    assignment = load_assignment(str(tmp_path))
    first, second = (grade_cells(checker, assignment, *cells) for _ in range(2))
    assert (first.score, first.max_score, first) == (5, 6, second)
    assert first.exercises[1].feedback.problem.kind == "assertion"


@pytest.mark.slow
@pytest.mark.parametrize(
    "source",
    [
        "",
        "def test_f(:",
        "import pytest\npytest.skip(allow_module_level=True)",
        "import os\nos._exit(0)",
        "def test_f(student, unknown_fixture):\n    student.double(1)",
        "def test_other(student):\n    student.double(1)",
    ],
)
def test_invalid_test_file_needs_attention(checker, tmp_path, source):
    write_tests(tmp_path, {"f": ("double", "pass", None)}, settings="")
    (tmp_path / "tests.py").write_text(source)
    result = grade_cells(checker, load_assignment(str(tmp_path)), *CELLS)
    assert (result.status, result.exercises) == ("attention", ())
    assert "need fixing by staff: in tests.py" in result.cause


@pytest.mark.slow
def test_exercise_with_own_file_is_graded_there(checker, tmp_path):
    cases = {"first": ("double", "assert student.double(1) == 2", None)}
    write_tests(tmp_path, cases, settings='file = "agent.py"')
    path = tmp_path / "assignment.toml"
    path.write_text(
        path.read_text() + '\n[[pytest_exercises]]\nname = "second"\nfile = "lab.py"\n'
        'public_tests = ["second.py"]'
    )
    (tmp_path / "second.py").write_text("def test_value(student):\n    assert student.second == 3")
    (tmp_path / "agent.py").write_text(CELLS[1])
    (tmp_path / "lab.py").write_text("second = 3")
    assignment = load_assignment(str(tmp_path))
    files = load_local_submission(tmp_path / "lab.py", assignment.file_patterns, None)
    assert checker.check_submission(files, assignment).score == 2


@pytest.mark.slow
def test_generators_without_seed_repeat(checker, tmp_path):
    cases = {"draw": ("draw", "assert not [student.draw(), np.random.rand()]", None)}
    assignment = write_tests(tmp_path, cases)
    first, second = (grade_cells(checker, assignment, *CELLS) for _ in range(2))
    assert first.exercises[0].feedback.problem.kind == "assertion"
    assert first == second


def test_example_solution_earns_full_marks(checker):
    assert grade_cells(checker, load_assignment(str(EXAMPLE)), SOLUTION).score == 10


def test_example_incorrect_answers_show_the_first_difference(checker):
    code = SOLUTION.replace("0 if terminated else", "").replace("1.5", "3.0")
    code = code.replace("totals.count(total) / len(totals)", "1 / len(set(totals))")
    result = grade_cells(checker, load_assignment(str(EXAMPLE)), code)
    assert [each.score for each in result.exercises] == [3, 0, 0]
    assert (
        "In state 0, action 'roll': the probability of next state 1 is 0.5, not 0.666666667."
        in result.exercises[1].feedback.problem.message
    )


def test_student_files_lack_staff_tests_and_still_check(checker, tmp_path):
    written = {path.name for path in write_assignment(str(EXAMPLE), tmp_path)}
    assert written == {
        "assignment.toml",
        "starter.ipynb",
        "q_learning_public.py",
        "design_public.py",
    }
    assignment = load_assignment(str(tmp_path))
    result = checker.check_submission(load_submission_files(tmp_path / "starter.ipynb"), assignment)
    assert (result.score, result.max_score, result.exercises[0].mistake) == (0, 7, "left-blank")
    assert "DiceGame" in describe_unchecked_points(assignment)
    with pytest.raises(InputError, match=r"q_learning_hidden\.py is not beside"):
        build_suite(assignment, 1)


def test_cache_key_changed_test_differs(tmp_path):
    keys = {
        dump_unweighted_settings(write_tests(tmp_path, {"f": ("f", body, None)}, "hidden_tests"))
        for body in ("pass", "student.f()")
    }
    assert len(keys) == 2


def test_loading_hidden_file_also_public_is_rejected(tmp_path):
    with pytest.raises(InputError, match=r"tests\.py is for staff only"):
        write_tests(tmp_path, {"f": ("f", "pass", None)}, settings='hidden_tests = ["./tests.py"]')


def run_module(*arguments, **options):
    command = [sys.executable, "-m", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **options)


@pytest.mark.slow
def test_commands_example_works_in_each(tmp_path):
    submissions, output = tmp_path / "submissions", tmp_path / "results"
    submissions.mkdir()
    (submissions / "ada.ipynb").write_bytes(build_notebook(SOLUTION))
    (submissions / "bob.py").write_text(SOLUTION.replace("0 if terminated else", ""))
    (submissions / "cy.ipynb").write_bytes(build_notebook("x = 1"))
    options = ["--assignment", EXAMPLE, "--out", output, "--jobs", 2]
    process = run_module("grader", "grade", submissions, *options)
    rows = json.loads((output / "results.json").read_text())["submissions"]
    assert [row["score"] for row in rows] == [10, 8, None], process.stderr
    assert "DiceGame" in (output / "grades.csv").read_text()

    (submissions / "pytest.ini").write_text(
        f"[pytest]\ndpgrade_notebooks = ada.ipynb\ndpgrade_assignment = {EXAMPLE}"
    )
    assert "3 passed" in run_module("pytest", cwd=submissions).stdout

    run_module("grader", "gradescope", EXAMPLE, "--out", tmp_path / "autograder.zip", check=True)
    with zipfile.ZipFile(tmp_path / "autograder.zip") as archive:
        assert any(name.endswith("q_learning_hidden.py") for name in archive.namelist())
