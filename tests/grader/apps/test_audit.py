from pathlib import Path

import pytest
from typer.testing import CliRunner

from grader.algorithms.audit import audit_suite
from grader.apps.audit import audit_assignment
from grader.apps.cli import app
from grader.assignment.loading import find_assignment
from grader.errors import InputError
from tests.marking import get_suite, mark_slow_after_first
from tests.notebooks import NO_ABS, build_solution_notebook


def run_audit(*arguments):
    return CliRunner().invoke(app, ["audit", *map(str, arguments)], catch_exceptions=False)


@pytest.mark.parametrize("name", mark_slow_after_first("russell-norvig", "inf581", "udacity"))
def test_audit_built_in_assignment_has_no_gaps(name):
    audits = audit_suite(get_suite(name))
    assert [gap for audit in audits for gap in audit.gaps] == []
    assert all(audit.caught and audit.accepted for audit in audits)


def test_audit_only_public_cases_reports_gap_and_fix(tmp_path):
    path = tmp_path / "public-only.toml"
    path.write_bytes(b"handout_share = 1\n" + find_assignment("inf581").read_bytes())
    result = run_audit(path)
    assert result.exit_code == 1
    output = " ".join(result.output.split())
    assert "GAP: no-absolute-value earns full marks" in output
    assert "set `handout_share` below 1" in output


def test_audit_incorrect_solution_exits_with_1(tmp_path):
    (tmp_path / "solution.ipynb").write_bytes(build_solution_notebook(**NO_ABS))
    result = run_audit("inf581", "--solution", tmp_path / "solution.ipynb")
    assert result.exit_code == 1 and "must earn full marks" in result.output


def test_audit_empty_solution_directory_raises_input_error(tmp_path):
    assignment = Path(__file__).parents[3] / "docs/examples/written-mdp.toml"
    with pytest.raises(InputError, match="is empty"):
        audit_assignment(str(assignment), tmp_path, None)


def test_audit_ungradable_starter_exits_with_1(tmp_path):
    (tmp_path / "starter.ipynb").write_bytes(build_solution_notebook()[:500])
    result = run_audit("inf581", "--starter", tmp_path)
    assert result.exit_code == 1 and "can't be graded" in result.output


@pytest.mark.parametrize(
    ("changes", "exit_code", "is_proven"),
    [(None, 0, False), ({}, 0, True), ({"policy_from_q": ("argmax", "argmin")}, 1, False)],
)
def test_audit_summary_claims_no_gaps_only_with_passing_solution(
    tmp_path, changes, exit_code, is_proven
):
    (tmp_path / "a.toml").write_text(
        'title = "A"\nrewards = "transition"\nenvironments = [{ id = "FrozenLake-v1" }]\n'
        '[[exercises]]\nname = "policy_from_q"\nalgorithm = "policy_from_q"\n'
        'arguments = { Q = "q_values" }\nreturns = ["policy"]\n'
    )
    solution = tmp_path / "solution.ipynb"
    solution.write_bytes(build_solution_notebook("russell-norvig", **changes or {}))
    result = run_audit(tmp_path / "a.toml", *([] if changes is None else ["--solution", solution]))
    assert result.exit_code == exit_code
    assert ("No gaps" in result.output, "Unproven" in result.output) == (is_proven, not is_proven)
