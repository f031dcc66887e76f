"""The implementation of `dpgrade audit`: prints the audit and grades the instructor's notebooks."""

import math
import shlex
from codecs import BOM_UTF8
from collections.abc import Sequence
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table

from grader.algorithms.audit import ExerciseAudit, audit_suite
from grader.algorithms.loading import load_assignment
from grader.algorithms.suite_building import PUBLIC_SEED, build_suite
from grader.apps.authoring import read_assignment_files
from grader.assignment.loading import FILE_NAME
from grader.assignment.schema import Assignment
from grader.errors import InputError, UngradableSubmissionError
from grader.grading.pipeline import grade_submission
from grader.reports.terminal import print_result
from grader.results import Result
from grader.sandbox.backends import SandboxPolicy, select_backend
from grader.sandbox.launcher import KernelLauncher
from grader.submissions.exercise_files import load_local_submission
from grader.submissions.submission import SubmissionFiles


def audit_assignment(name_or_file: str, solution: Path | None, starter: Path | None) -> bool:
    """Print the audit of the assignment `name_or_file`, and return whether it passed.

    It passes if it has no gap, `solution` earns full marks, and `starter`, a notebook or a
    directory of notebooks, earns 0.
    """
    starters = _find_notebooks(starter) if starter else []
    if starter and (starter / FILE_NAME).is_file():
        _validate_copies(name_or_file, starter)
    console = Console(markup=False, highlight=False)
    assignment = load_assignment(name_or_file)
    checks = [(path, _verify_starter) for path in starters]
    if solution:
        checks.append((solution, _verify_solution))
    files_by_path = {path: _load_files(path, assignment) for path, _ in checks}
    suite = build_suite(assignment, PUBLIC_SEED)
    audits = audit_suite(suite)
    _print_audits(audits, console)
    gap_count = sum(len(audit.gaps) for audit in audits)
    failed_paths = []
    if checks:
        with KernelLauncher(select_backend(SandboxPolicy.DISABLED)) as launcher:
            for path, verify_result in checks:
                result = grade_submission(path.stem, files_by_path[path], suite, launcher)
                if not verify_result(path, result, console):
                    failed_paths.append(path)
    summary = _format_summary(name_or_file, gap_count, failed_paths, solution)
    console.print(summary, style="bold", soft_wrap=True)
    return not gap_count and not failed_paths


def _load_files(path: Path, assignment: Assignment) -> SubmissionFiles:
    try:
        return load_local_submission(path, assignment.file_patterns, assignment.submission_file)
    except UngradableSubmissionError as error:
        raise InputError(f"{path} can't be graded: {error}") from None


def _format_summary(
    name_or_file: str, gap_count: int, failed_paths: Sequence[Path], solution: Path | None
) -> str:
    """Return the audit's conclusion. Simulated solvers bypass the assignment's interface."""
    lines = [f"{gap_count} gap{'s' * (gap_count != 1)} found."] if gap_count else []
    if failed_paths:
        lines.append(f"The audit failed on {', '.join(map(str, failed_paths))}.")
    if solution is None:
        lines.append(
            "Unproven: that correct code earns full marks. The solvers above are simulated, so "
            "nothing has tested `arguments`, `returns`, `provided` or `rewards` against your "
            f"handout. To prove it, run: dpgrade audit {shlex.quote(name_or_file)} "
            "--solution NOTEBOOK"
        )
    elif solution in failed_paths:
        lines.append(
            "Unproven: that correct code earns full marks. If your solution is correct, change "
            "`arguments`, `returns`, `provided` or `rewards` to match it, and audit again."
        )
    return "\n".join(lines) or "No gaps."


def _validate_copies(name_or_file: str, directory: Path) -> None:
    """Raise InputError unless `directory` has the students' files of `name_or_file`, unchanged."""
    for name, content in read_assignment_files(name_or_file).items():
        path = directory / name
        if not path.is_file() or _split_lines(path.read_bytes()) != _split_lines(content):
            raise InputError(
                f"{path} is missing or differs from the {name} of {name_or_file}, so self-checks "
                "would disagree with grading. Copy the file, or run `dpgrade new` again."
            )


def _split_lines(content: bytes) -> list[bytes]:
    """Return the lines of `content`. Test sources lose their BOM and line endings when read."""
    return content.removeprefix(BOM_UTF8).splitlines()


def _find_notebooks(path: Path) -> list[Path]:
    # Hidden directories are included: .ipynb_checkpoints may contain a copy of the solution.
    notebooks = sorted(path.rglob("*.ipynb")) if path.is_dir() else [path]
    if not notebooks:
        raise InputError(f"--starter {path} contains no notebook (.ipynb).")
    return notebooks


def _verify_solution(path: Path, result: Result, console: Console) -> bool:
    if result.status == "graded" and all(exercise.passed for exercise in result.exercises):
        console.print(f"Your solution earns full marks: {result.score:g} of {result.max_score:g}.")
        return True
    print_result(result, console)
    console.print(f"{path} must earn full marks, and doesn't.", style="bold red", soft_wrap=True)
    return False


def _verify_starter(path: Path, result: Result, console: Console) -> bool:
    solved = [exercise.name for exercise in result.exercises if exercise.score or exercise.passed]
    if result.status != "graded":
        problem = f"can't be graded: {result.cause}"
    elif solved:
        problem = f"earns points in {', '.join(solved)}. Remove the answers before you hand it out."
    else:
        console.print(f"{path} earns 0, as a starter should.", soft_wrap=True)
        return True
    console.print(f"{path} {problem}", style="bold red", soft_wrap=True)
    return False


def _print_audits(audits: Sequence[ExerciseAudit], console: Console) -> None:
    for audit in audits:
        _print_exercise_audit(audit, console)
    console.print(
        "\nMargins are multiples of the tolerance, "
        "for the variant of each mistake that is hardest to catch."
    )


def _print_exercise_audit(audit: ExerciseAudit, console: Console) -> None:
    public_count, hidden_count = audit.case_counts
    console.print(
        f"\n{audit.exercise}: {public_count} public and {hidden_count} hidden cases", style="bold"
    )
    accepted = {name: ratio for name, ratio in audit.accepted.items() if ratio <= 1}
    max_ratio = max(accepted.values(), default=0)
    console.print(
        f"Accepted, using at most {max_ratio:.0%} of the tolerance: {'; '.join(accepted)}."
    )
    table = Table("Mistake caught", "Public", "Hidden", box=box.SIMPLE_HEAD, show_edge=False)
    for caught in audit.caught:
        ratios = caught.public_error_ratio, caught.hidden_error_ratio
        table.add_row(caught.mistake, *map(_format_error_ratio, ratios))
    console.print(table)
    if audit.harmless:
        console.print(
            f"Within the tolerance on this assignment: {', '.join(audit.harmless)}.", style="dim"
        )
    for message in audit.untested:
        console.print(message, style="yellow")
    for gap in audit.gaps:
        console.print(f"GAP: {gap}", style="bold red")


def _format_error_ratio(ratio: float) -> str:
    if math.isinf(ratio):
        return "never converges"
    if ratio <= 1:
        return "passes"
    return f"{ratio:,.0f}x" if ratio >= 10 else f"{ratio:.1f}x"
