import pytest

from grader.algorithms.loading import load_assignment_for_submissions
from grader.errors import InputError

ASSIGNMENT = """
title = "Planted"
rewards = "transition"

[[environments]]
file = "planted.py"
function = "build"

[[exercises]]
name = "solve"
algorithm = "value_iteration"
arguments = { P = "table", gamma = "gamma" }
returns = ["values"]
"""


def test_load_assignment_for_submissions_found_file_with_code_is_refused(tmp_path):
    marker, path = tmp_path / "executed", tmp_path / "assignment.toml"
    (tmp_path / "planted.py").write_text(f"open({str(marker)!r}, 'w').close()\n", encoding="utf-8")
    path.write_text(ASSIGNMENT, encoding="utf-8")
    with pytest.raises(InputError, match=r"outside the sandbox.*--assignment"):
        load_assignment_for_submissions(None, tmp_path)
    assert not marker.exists()
    assert load_assignment_for_submissions(str(path), tmp_path).title == "Planted"
