"""The `dpgrade` command. Each subcommand imports its implementation lazily, to keep --help fast."""

import atexit
import gc
import io
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from grader.apps.gradescope import Visibility
from grader.errors import InputError

if TYPE_CHECKING:
    from rich.progress import Progress

    from grader.results import ClassResults

_EXIT_INPUT_ERROR = 2
_EXIT_INTERRUPTED = 130

_AssignmentArgument = Annotated[str, Argument(metavar="NAME_OR_FILE")]
_AssignmentOption = Annotated[
    str | None,
    Option(
        metavar="NAME_OR_FILE",
        help="A built-in name or a file. Default: an assignment.toml nearby.",
    ),
]
_ResultsArgument = Annotated[
    Path, Argument(metavar="DIR", help="The directory that `dpgrade grade --out` wrote.")
]
_StudentArgument = Annotated[str, Argument(help="The student's key, full name, login or id.")]


class CIService(StrEnum):
    GITHUB = "github"
    GITLAB = "gitlab"


app = typer.Typer(
    help="Grades Jupyter notebooks on dynamic programming.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def main() -> None:
    """Run the subcommand in `sys.argv`. An input or file error exits with 2 and no traceback."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # the locale may not encode every name
    try:
        app(prog_name="dpgrade")
    except (InputError, OSError) as error:
        message = "".join(
            char if char.isprintable() or char == "\n" else "?" for char in str(error)
        )
        typer.echo(f"dpgrade: {message}", err=True)
        sys.exit(_EXIT_INPUT_ERROR)


@app.command()
def demo(
    output_directory: Annotated[
        Path, Option("--out", metavar="DIR", help="The directory for the class and its results.")
    ] = Path("dpgrade-demo"),
) -> None:
    """Grade a small example class, with correct and incorrect answers."""
    from grader.algorithms.suite_building import PUBLIC_SEED
    from grader.apps.authoring import DEMO_ASSIGNMENT, write_demo_class
    from grader.course.run import grade_class
    from grader.sandbox.backends import SandboxPolicy, select_backend

    submissions_directory = output_directory / "submissions"
    write_demo_class(submissions_directory)
    with _show_progress() as progress:
        results = grade_class(
            submissions_directory,
            DEMO_ASSIGNMENT,
            output_directory,
            seed=PUBLIC_SEED,
            contain=bool(select_backend(SandboxPolicy.IF_AVAILABLE).capabilities),
            progress=progress,
        )
    _print_summary(results, output_directory)


@app.command()
def check(
    notebook: Annotated[Path, Argument(help="Your notebook, a Python script, or their directory.")],
    assignment: _AssignmentOption = None,
    exercise: Annotated[
        list[str] | None, Option(metavar="NAME", help="Check only this function. Repeatable.")
    ] = None,
    html: Annotated[
        Path | None, Option(metavar="FILE", help="Also write the report as a web page.")
    ] = None,
    junit: Annotated[
        Path | None, Option(metavar="FILE", help="Also write JUnit XML, for CI.")
    ] = None,
    watch: Annotated[bool, Option("--watch", help="Check again whenever you save.")] = False,
) -> None:
    """Check your own notebook.

    Exits with 0 on full marks, 1 on lost points and 2 if it can't be graded.
    """
    for option, path in (("--html", html), ("--junit", junit)):
        if path and (
            path.suffix.lower() in (".ipynb", ".py", ".toml")
            or path.resolve() == notebook.resolve()
        ):
            raise InputError(
                f"{option} {path} could overwrite your submission or the assignment. "
                "Name an .html or .xml file."
            )

    if not watch:
        gc.disable()  # a single check creates little garbage, and collection costs 1/7 of its time
        atexit.register(gc.freeze)

    from grader.apps.checker import Checker

    with closing(Checker()) as checker:
        from grader.apps.check_command import CheckCommand  # loads while the kernel server starts

        command = CheckCommand(checker, notebook, assignment, exercise or (), html, junit)
        if watch:
            command.watch_files()
        else:
            raise typer.Exit(command.run())


@app.command()
def grade(
    source: Annotated[
        Path, Argument(help="A directory or a zip of submissions, as downloaded from your LMS.")
    ],
    output_directory: Annotated[
        Path,
        Option(
            "--out", metavar="DIR", help="The results directory. A rerun grades only what changed."
        ),
    ],
    assignment: _AssignmentOption = None,
    roster: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="A gradebook or class list. Students without a submission get a row too.",
        ),
    ] = None,
    groups: Annotated[
        Path | None,
        Option(metavar="FILE", help="Canvas's list of group members, for a group assignment."),
    ] = None,
    forget_roster: Annotated[
        bool,
        Option("--forget-roster", help="Stop using the roster and the groups of earlier runs."),
    ] = False,
    replace: Annotated[
        bool,
        Option(
            "--replace",
            help="If --out holds another assignment or class, archive it and start over.",
        ),
    ] = False,
    run_all: Annotated[
        bool,
        Option(
            "--run-all", help="Also run every cell of each notebook, and keep the plots for staff."
        ),
    ] = False,
    jobs: Annotated[
        int | None,
        Option(metavar="N", min=1, help="Notebooks graded in parallel. Default: one per core."),
    ] = None,
    seed: Annotated[
        int | None,
        Option(
            metavar="N",
            min=0,
            help="The seed of the hidden MDPs. Default: a secret one, stored with the results.",
        ),
    ] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Grade on this Dask cluster.")
    ] = None,
    no_containment: Annotated[
        bool,
        Option(
            "--no-containment",
            help="Disable the sandbox: student code can access your files and the network. "
            "The results record this.",
        ),
    ] = False,
) -> None:
    """Grade a class: a report for each student, a class page and a table of grades."""
    from grader.course.run import grade_class

    try:
        with _show_progress() as progress:
            results = grade_class(
                source,
                assignment,
                output_directory,
                jobs=jobs,
                seed=seed,
                contain=not no_containment,
                run_all=run_all,
                roster=roster,
                groups=groups,
                forget_roster=forget_roster,
                replace=replace,
                scheduler=scheduler,
                progress=progress,
            )
    except KeyboardInterrupt:
        typer.echo(
            "Stopped. Finished results are saved: run the same command again to resume.", err=True
        )
        raise typer.Exit(_EXIT_INTERRUPTED) from None
    typer.echo(f"Layout: {results.layout}.")
    _print_summary(results, output_directory)


@app.command()
def marks(
    directory: _ResultsArgument,
    files: Annotated[
        list[Path] | None,
        Argument(metavar="[FILE]...", help="Markers' copies of marks.csv to merge."),
    ] = None,
    author: Annotated[
        str | None,
        Option(
            metavar="NAME", help="Who gave the marks. Default: each file's name, or your login."
        ),
    ] = None,
    history: Annotated[
        bool, Option("--history", help="Only print every change to the marks, as CSV.")
    ] = False,
) -> None:
    """Apply marks.csv and merge other markers' files. No student code runs."""
    from grader.course.marking import apply_marks_files, format_history

    if history:
        if files:
            raise typer.BadParameter("--history takes no FILE.")
        typer.echo(format_history(directory), nl=False)
        return
    results, warnings = apply_marks_files(directory, files or (), author)
    if results:
        _print_summary(results, directory)
    else:
        _print_lines("The marks are saved. The run that is in progress will apply them.", *warnings)


@app.command()
def replace(
    directory: _ResultsArgument,
    student: _StudentArgument,
    file: Annotated[
        Path | None, Argument(help="A notebook, a script, a directory or a zip.")
    ] = None,
    undo: Annotated[bool, Option("--undo", help="Grade the file in the download again.")] = False,
) -> None:
    """Grade another file for one student, instead of the one in the download."""
    from grader.course.marking import replace_submission
    from grader.reports.sections import format_total

    if undo == (file is not None):
        raise typer.BadParameter("Give either FILE or --undo.")
    key, results = replace_submission(directory, student, file)
    _print_summary(results, directory)
    for row in results.submissions:
        if row.student == key:
            _print_lines(f"{key}: {format_total(row)}")


@app.command()
def explain(
    directory: _ResultsArgument,
    student: _StudentArgument,
    exercise: Annotated[str, Argument(help="The exercise's name, as in grades.csv.")],
) -> None:
    """Show staff why an exercise lost points: the failing case, even if hidden, and the repair."""
    from grader.course.explanation import explain_exercise
    from grader.reports.explanation import format_explanation

    typer.echo(format_explanation(explain_exercise(directory, student, exercise)))


@app.command()
def export(
    results_directory: _ResultsArgument,
    gradebook: Annotated[
        Path, Option(metavar="FILE", help="Your Canvas gradebook or Moodle worksheet (CSV).")
    ],
    output_path: Annotated[
        Path, Option("--out", metavar="FILE", help="The CSV file to write, ready to upload.")
    ],
    column: Annotated[
        str | None, Option(metavar="NAME", help="The column to fill, if several match.")
    ] = None,
    feedback_zip: Annotated[
        Path | None,
        Option(metavar="FILE", help="Also write the students' reports as a zip for the LMS."),
    ] = None,
) -> None:
    """Fill in a Canvas gradebook or a Moodle grading worksheet with the final grades."""
    from grader.course.lms.upload import write_upload

    upload = write_upload(results_directory, gradebook, output_path, column, feedback_zip)
    _print_lines(
        f'Wrote {output_path}. Grades in "{upload.column}", out of {upload.maximum:g}: '
        f"{len(upload.exported)}."
    )
    if feedback_zip:
        _print_lines(f"Wrote {feedback_zip}. Reports: {len(upload.feedback_files)}.")
    sections = {
        "Grades that change": upload.changed,
        "Not exported": upload.skipped,
        "No report": upload.skipped_reports,
        "Before you upload": upload.notices,
    }
    for heading, entries in sections.items():
        if entries:
            _print_lines("", f"{heading} ({len(entries)}):", *(f"  {entry}" for entry in entries))


@app.command()
def init(
    solution: Annotated[Path, Argument(help="Your solved notebook, or a Python script.")],
    output_directory: Annotated[
        Path, Option("--out", metavar="DIR", help="The directory for assignment.toml.")
    ],
) -> None:
    """Draft an assignment file from your solution, with TODO comments on what is uncertain."""
    from grader.apps.drafting.draft import write_draft

    _print_lines(*write_draft(solution, output_directory))


@app.command()
def new(
    name: Annotated[
        str, Argument(help="A built-in's name, such as inf581, or an assignment file.")
    ],
    directory: Annotated[Path, Argument(metavar="DIR")],
    ci: Annotated[
        CIService | None,
        Option(help="Write a staff repository and a handout for students, each with a pipeline."),
    ] = None,
) -> None:
    """Write an assignment file to edit, and a starter notebook to hand out.

    Run it again to refresh an unedited starter after you change the assignment file.
    """
    from grader.apps.authoring import HANDOUT_DIRECTORY, write_assignment, write_repositories

    paths = write_repositories(name, directory, ci) if ci else write_assignment(name, directory)
    for path in paths:
        typer.echo(f"Wrote {path}")
    if ci:
        typer.echo(
            f"Students get {directory / HANDOUT_DIRECTORY} and nothing else. "
            f"{directory / 'README.md'} explains how."
        )


@app.command()
def audit(
    assignment: _AssignmentArgument,
    solution: Annotated[
        Path | None,
        Option(metavar="NOTEBOOK", help="Your solution or its directory. It must earn full marks."),
    ] = None,
    starter: Annotated[
        Path | None,
        Option(
            metavar="NOTEBOOK",
            help="The starter, or a directory of notebooks. Each must earn exactly 0.",
        ),
    ] = None,
) -> None:
    """Verify that an assignment accepts correct answers and catches each known mistake.

    Exits with 1 on a gap.
    """
    from grader.apps.audit import audit_assignment

    raise typer.Exit(0 if audit_assignment(assignment, solution, starter) else 1)


@app.command()
def gradescope(
    assignment: _AssignmentArgument,
    output_path: Annotated[
        Path, Option("--out", metavar="FILE", help="The zip to write. Keep it from students.")
    ],
    visibility: Annotated[
        Visibility, Option(help="When students see their scores and feedback.")
    ] = Visibility.VISIBLE,
    seed: Annotated[
        int | None,
        Option(
            metavar="N",
            min=0,
            help="The seed of the hidden MDPs. Default: a secret one, kept when you rebuild.",
        ),
    ] = None,
    memory_mb: Annotated[
        int, Option(metavar="N", min=512, help="The container's memory, as set on Gradescope.")
    ] = 768,
    minutes: Annotated[
        int, Option(metavar="N", min=1, help="The timeout, as set on Gradescope.")
    ] = 10,
    library: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Also install this library for student code. Repeatable."),
    ] = None,
) -> None:
    """Build an autograder zip for Gradescope."""
    from grader.apps.gradescope.builder import write_autograder

    instructions = write_autograder(
        assignment,
        output_path,
        seed=seed,
        visibility=visibility,
        memory_mb=memory_mb,
        minutes=minutes,
        libraries=library or (),
    )
    typer.echo(
        f"Wrote {output_path}. It contains the secret seed. "
        "Upload it to a programming assignment on Gradescope."
    )
    for instruction in instructions:
        typer.echo(f"  - {instruction}")


def _print_lines(*lines: str) -> None:
    """Print `lines`, which may contain student text, without control characters."""
    from grader.submissions.submission import sanitize_filename

    typer.echo("\n".join(map(sanitize_filename, lines)))


def _print_summary(results: "ClassResults", results_directory: Path) -> None:
    from rich.console import Console

    from grader.reports.terminal import print_summary

    print_summary(results, results_directory, Console())


@contextmanager
def _show_progress() -> Iterator[Callable[[int, int], None]]:
    """Yield a callback that prints the task count and, in a terminal, updates a progress bar."""
    with ExitStack() as stack:
        bar: Progress | None = None

        def update_progress(completed: int, total: int) -> None:
            nonlocal bar
            if completed == 0:
                typer.echo(f"To run: {total:,}." if total else "Nothing to grade again.", err=True)
                bar = stack.enter_context(_create_progress_bar(total))
            elif bar is not None:
                bar.update(bar.task_ids[0], completed=completed)

        yield update_progress


def _create_progress_bar(total: int) -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    console = Console(stderr=True)
    columns = "Grading", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    bar = Progress(
        *columns,
        console=console,
        transient=True,
        refresh_per_second=4,
        disable=not console.is_terminal,
    )
    bar.add_task("", total=total)
    return bar
