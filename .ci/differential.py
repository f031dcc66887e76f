"""Check that the fast path and the full-fidelity run give the same scores and mistake ids.

Usage: differential.py ASSIGNMENT DIRECTORY
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

from grader.algorithms.loading import load_assignment
from grader.algorithms.suite_building import build_suite
from grader.grading.pipeline import grade_submission
from grader.sandbox.backends import SandboxPolicy, select_backend
from grader.sandbox.launcher import KernelLauncher
from grader.submissions.helper_files import load_submission_files


@cache
def prepare_worker(assignment_name):
    """Return this process's suite for `assignment_name`, and its kernel launcher."""
    return build_suite(load_assignment(assignment_name), seed=1), KernelLauncher(
        select_backend(SandboxPolicy.REQUIRED)
    )


def compare_runs(assignment_name, path):
    """Return a description of the disagreement on the notebook at `path`, or None."""
    suite, launcher = prepare_worker(assignment_name)
    outcomes = []
    for full_fidelity in (False, True):
        result = grade_submission(
            path.stem, load_submission_files(path), suite, launcher, full_fidelity=full_fidelity
        )
        outcomes.append((result.status, [(e.name, e.score, e.mistake) for e in result.exercises]))
    return (
        None
        if outcomes[0] == outcomes[1]
        else f"{path.name}\n  fast: {outcomes[0]}\n  full: {outcomes[1]}"
    )


def main():
    assignment_name, directory = sys.argv[1:]
    paths = sorted(Path(directory).glob("*.ipynb"))
    with ProcessPoolExecutor() as pool:
        disagreements = list(filter(None, pool.map(partial(compare_runs, assignment_name), paths)))
    print(
        *disagreements,
        f"{len(paths) - len(disagreements)} of {len(paths)} notebooks agree",
        sep="\n",
    )
    return bool(disagreements or not paths)


if __name__ == "__main__":
    sys.exit(main())
