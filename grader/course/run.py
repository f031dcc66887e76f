"""Grades a class from start to end.

Slow modules are imported inside the function, while the first worker starts: on a rerun, start-up
is most of the time.
"""

import socket
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

from grader.course.workers import LocalExecutor, count_usable_cores, require_backend
from grader.errors import InputError

if TYPE_CHECKING:
    from grader.assignment.schema import Assignment
    from grader.course.batch import Executor, ProgressCallback
    from grader.results import ClassResults


def grade_class(
    source: Path,
    assignment: "Assignment | str | None",
    output_directory: Path,
    *,
    jobs: int | None = None,
    seed: int | None = None,
    contain: bool = True,
    run_all: bool = False,
    roster: Path | None = None,
    groups: Path | None = None,
    forget_roster: bool = False,
    replace: bool = False,
    scheduler: str | None = None,
    progress: "ProgressCallback" = lambda done, total: None,
) -> "ClassResults":
    """Grade what has changed in `source`, and publish the results in `output_directory`.

    The parameters are the options of `dpgrade grade`. Workers are spawned, so a script that calls
    this needs an `if __name__ == "__main__"` guard. Raises InputError.
    """
    if source.resolve() == output_directory.resolve():
        raise InputError(
            f"{output_directory} holds the submissions. "
            f"Give another directory as --out, such as {output_directory / 'results'}."
        )
    if not source.exists():
        raise InputError(f"{source} doesn't exist.")
    with _create_executor(jobs, contain, scheduler, output_directory) as executor:
        from grader.algorithms.loading import load_assignment_for_submissions
        from grader.course.batch import Batch
        from grader.course.continuity import MismatchError
        from grader.course.directory import open_directory
        from grader.course.state import RunOptions

        if assignment is None or isinstance(assignment, str):
            assignment = load_assignment_for_submissions(assignment, source)
        options = RunOptions(source=source.absolute(), seed=seed, contain=contain, run_all=run_all)
        with open_directory(output_directory, create=True) as directory, directory.lock_run():
            batch = Batch(directory, assignment, options, executor, progress)
            try:
                return batch.run(source, roster, groups, forget_roster)
            except MismatchError as error:
                if not replace:
                    raise InputError(
                        f"{output_directory} holds {error}. Nothing was changed. Give another "
                        "--out, or add --replace to archive those results and their marks."
                    ) from None
            note = f"The earlier results and marks were moved to {directory.archive()}."
            return batch.run(source, roster, groups, forget_roster, notes=(note,))


def regrade_class(output_directory: Path) -> "ClassResults":
    """Repeat the last run into `output_directory` on its stored submissions, without the download.

    Only what has changed is graded, such as a replacement. Raises InputError.
    """
    from grader.course.batch import Batch
    from grader.course.directory import open_directory
    from grader.course.state import load_published_state

    with open_directory(output_directory) as directory, directory.lock_run():
        state = load_published_state(directory)
        assignment, options = state.load_assignment(directory.store), state.options
        with _create_executor(None, options.contain, None, output_directory) as executor:
            batch = Batch(directory, assignment, options, executor, lambda done, total: None)
            return batch.regrade(state.model_copy(update={"assignment": assignment}))


def _create_executor(
    jobs: int | None, contain: bool, scheduler: str | None, output_directory: Path
) -> AbstractContextManager["Executor"]:
    if scheduler is None:
        return LocalExecutor(jobs or count_usable_cores(), require_backend(contain))
    if jobs is not None:
        raise InputError(
            "With --scheduler, the cluster decides how much runs at once. Leave out --jobs."
        )
    try:
        from grader.course.cluster import ClusterExecutor
    except ModuleNotFoundError as error:
        raise InputError(
            f"--scheduler needs Dask ({error}). In dpgrade's directory, run: "
            'pip install ".[cluster]"'
        ) from error
    return ClusterExecutor(
        scheduler, contain, name=f"{socket.gethostname()}:{output_directory.resolve()}"
    )
