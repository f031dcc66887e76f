import pytest

from grader.errors import InputError, UngradableSubmissionError
from grader.submissions.helper_files import MAX_HELPER_FILES, load_submission_files
from tests.downloads import write_files
from tests.notebooks import build_notebook


def test_load_submission_files_mixed_directory_returns_only_referenced_files(tmp_path):
    code = (
        "import sys; sys.path.append('src')\nimport answers, plots\n"
        "%run shared.ipynb\nopen('data/lake.txt')"
    )
    expected = {
        "answers.py": b"from maze.walls import *\ndef value_iteration(): ...",
        "maze/__init__.py": b"",
        "maze/walls.py": b"import answers",
        "src/plots.py": b"",
        "shared.ipynb": build_notebook("1"),
        "data/lake.txt": b"SFFG",
    }
    unrelated = dict.fromkeys(
        ["taxes.csv", "other.py", "old.ipynb", "data/private.txt", "Documents/answers.py"], b""
    )
    write_files(tmp_path, {"dp.ipynb": build_notebook(code)} | expected | unrelated)
    files = load_submission_files(tmp_path / "dp.ipynb")
    assert (files.filename, files.content, files.helpers) == (
        "dp.ipynb",
        build_notebook(code),
        expected,
    )


def test_load_submission_files_too_many_helpers_raises(tmp_path):
    modules = {f"big/m{number}.py": b"" for number in range(MAX_HELPER_FILES + 1)}
    with pytest.raises(UngradableSubmissionError, match="limit"):
        load_submission_files(
            write_files(tmp_path, {"dp.ipynb": build_notebook("import big")} | modules) / "dp.ipynb"
        )


def test_load_submission_files_invalid_path_raises(tmp_path):
    with pytest.raises(InputError, match="doesn't exist"):
        load_submission_files(tmp_path / "dp.ipynb")
    with pytest.raises(InputError, match="is a directory"):
        load_submission_files(tmp_path)
