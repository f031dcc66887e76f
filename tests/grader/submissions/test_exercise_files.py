"""Submissions of several notebooks, and of a package."""

import pytest

from grader.apps.gradescope.runner import _load_submission
from grader.course.cache import compute_submission_digest
from grader.course.discovery import open_class
from grader.course.stored_submissions import StoredSubmission
from grader.errors import UngradableSubmissionError
from grader.grading.pipeline import grade_submission
from grader.submissions.exercise_files import load_local_submission
from grader.submissions.reading import read_all_cells
from tests.marking import get_failed_exercises, get_launcher, get_suite
from tests.notebooks import build_notebook

ASSIGNMENT = """
title = "Two files"
rewards = "transition"
handout_magics = ["export"]
handout_share = 1
environments = [{ outcomes = [[0, 0, 1.0, 1, 1, true], [0, 1, 1.0, 0, 0, false]] }]

[[exercises]]
name = "compute_q"
file = "Lookahead.ipynb"
algorithm = "q_from_v"
arguments = { T = "transitions", R = "action_rewards", V = "values", gamma = "gamma" }
returns = ["q_values"]

[[exercises]]
name = "back_up"
file = "course/backup.py"
algorithm = "bellman_backup"
arguments = { T = "transitions", R = "action_rewards", V = "values", gamma = "gamma" }
returns = ["values"]
"""
COMPUTE_Q = "def compute_q(T, R, V, gamma):\n    return R + gamma * T @ V\n"
BACK_UP = "def back_up(T, R, V, gamma):\n    return compute_q(T, R, V, gamma).max(axis=1)\n"
PACKAGE = {
    "course/__init__.py": "",
    "course/backup.py": (
        "from course.arrays import get_max\nfrom .model import compute_q\n"
        "def back_up(T, R, V, gamma):\n    return get_max(compute_q(T, R, V, gamma))\n"
    ),
    "course/arrays.py": "def get_max(table):\n    return table.max(axis=1)\n",
    "course/model.py": COMPUTE_Q,
    "build/lib/course/backup.py": "def back_up(T, R, V, gamma):\n    pass\n",
    "Lookahead.ipynb": f"%%export -a answers.py\n{COMPUTE_Q}",
}
PATTERNS = {"compute_q": "Lookahead.ipynb", "back_up": "Backup.ipynb"}


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    path = tmp_path_factory.mktemp("files") / "assignment.toml"
    path.write_text(ASSIGNMENT)
    return get_suite(path)


def write_files(directory, sources):
    for name, source in sources.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        is_notebook = name.endswith(".ipynb")
        (directory / name).write_bytes(build_notebook(source) if is_notebook else source.encode())
    return directory


def load_from_class(root, assignment):
    write_files(root / "with_another_student", PACKAGE)
    patterns = assignment.file_patterns
    with open_class(root, list(patterns), file_patterns=patterns) as found:
        return found.submissions[0].load()


def load_from_directory(root, assignment):
    return load_local_submission(root / "submission", assignment.file_patterns, None)


@pytest.mark.parametrize("load", [load_from_class, load_from_directory, _load_submission])
def test_grade_notebook_and_package_earn_full_marks(tmp_path, suite, load):
    write_files(tmp_path / "submission", PACKAGE)
    files = load(tmp_path, suite.assignment)
    result = grade_submission("ada", files, suite, get_launcher())
    assert result.score == 2
    assert result.exercises[1].feedback.remarks == ("Graded in `backup.py`.",)
    assert any("def back_up" in cell.source for cell in read_all_cells(files))


@pytest.mark.parametrize("load", [load_from_class, load_from_directory])
def test_grade_subpackage_module_imports_its_top_level_package(tmp_path, suite, load):
    sources = {
        "Lookahead.ipynb": COMPUTE_Q,
        "school/__init__.py": "",
        "school/shared/model.py": COMPUTE_Q,
        "school/course/backup.py": f"from school.shared.model import compute_q\n{BACK_UP}",
    }
    write_files(tmp_path / "submission", sources)
    result = grade_submission("ada", load(tmp_path, suite.assignment), suite, get_launcher())
    assert (result.score, result.cause) == (2, None)


@pytest.mark.parametrize(("module_count", "has_package"), [(300, True), (600, False)])
def test_load_large_package_is_included_only_within_limits(
    tmp_path, suite, module_count, has_package
):
    sources = {f"school/shared/m{index}.py": "" for index in range(module_count)}
    # A reference to the parent directory adds each module under a second path.
    imports = "from school.shared import m0\n" + "PARENT = '..'\n" * has_package
    sources["school/course/backup.py"] = imports + BACK_UP
    write_files(tmp_path / "submission", sources)
    files = load_from_directory(tmp_path, suite.assignment)
    assert any(name.endswith("school/shared/m0.py") for name in files.helpers) == has_package


def test_grade_blank_function_gets_no_points_from_a_copy_in_another_file(tmp_path, suite):
    blank = "def compute_q(T, R, V, gamma):\n    pass"
    write_files(tmp_path, {"Lookahead.ipynb": blank, "backup.py": COMPUTE_Q + BACK_UP})
    files = load_local_submission(tmp_path, suite.assignment.file_patterns, None)
    result = grade_submission("ada", files, suite, get_launcher())
    assert get_failed_exercises(result) == {"compute_q": "left-blank"}


def test_grade_exercise_without_its_file_scores_zero(tmp_path, suite):
    write_files(tmp_path, {"Lookahead.ipynb": COMPUTE_Q})
    files = load_local_submission(tmp_path, suite.assignment.file_patterns, None)
    result = grade_submission("ada", files, suite, get_launcher())
    assert get_failed_exercises(result) == {"back_up": "not-defined"}


@pytest.mark.parametrize(
    ("sources", "expected"),
    [
        ({"a.ipynb": COMPUTE_Q, "Backup.ipynb": COMPUTE_Q + BACK_UP}, ["a.ipynb", "Backup.ipynb"]),
        ({"a.ipynb": COMPUTE_Q, "b.ipynb": COMPUTE_Q + BACK_UP}, ["a.ipynb", "b.ipynb"]),
        ({"Backup.ipynb": COMPUTE_Q + BACK_UP}, [None, "Backup.ipynb"]),
        ({"starter.ipynb": COMPUTE_Q + BACK_UP}, ["starter.ipynb", "starter.ipynb"]),
    ],
)
def test_load_local_submission_selects_a_file_per_exercise(tmp_path, sources, expected):
    files = load_local_submission(write_files(tmp_path, sources), PATTERNS, None)
    parts = [files.by_exercise.get(name, files) for name in PATTERNS]
    assert [part and part.filename for part in parts] == expected


def test_load_local_submission_only_the_course_solution_needs_attention(tmp_path):
    write_files(tmp_path, {"Lookahead Solution.ipynb": COMPUTE_Q, "Backup.ipynb": BACK_UP})
    with pytest.raises(UngradableSubmissionError, match="course's solution"):
        load_local_submission(tmp_path, PATTERNS, None)


def test_submission_digest_depends_on_every_file(tmp_path):
    digests = set()
    for source in (BACK_UP, f"{BACK_UP}# edited"):
        write_files(tmp_path, {"Lookahead.ipynb": COMPUTE_Q, "Backup.ipynb": source})
        files = load_local_submission(tmp_path / "Lookahead.ipynb", PATTERNS, None)
        digests.add(compute_submission_digest(files))
    assert len(digests) == 2


@pytest.mark.parametrize("name", ["lab.py", "submission.py"])
def test_load_local_submission_braces_match_each_alternative(tmp_path, name):
    write_files(tmp_path, {name: BACK_UP, "draft.py": f"{BACK_UP}# draft"})
    files = load_local_submission(tmp_path, {"back_up": None}, "{lab,submission}.py")
    assert files.filename == name


def test_stored_submission_keeps_every_file(tmp_path):
    write_files(tmp_path, {"Lookahead.ipynb": COMPUTE_Q, "Backup.ipynb": BACK_UP})
    files = load_local_submission(tmp_path, PATTERNS | {"absent": "Absent.ipynb"}, None)
    text = StoredSubmission.create(files, bytes.hex).model_dump_json()
    assert StoredSubmission.model_validate_json(text).load(bytes.fromhex) == files
