"""What staff do between runs: apply and import marks, read their history, replace a submission."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from grader.course.directory import RunInProgressError, open_directory
from grader.course.discovery import load_single_submission
from grader.course.ledger import EditOrigin, MarkLedger
from grader.course.marks import REPLACEMENT
from grader.course.publishing import get_default_author, publish_results, sync_marks
from grader.course.run import regrade_class
from grader.course.spreadsheets import escape_formula, serialize_sheet
from grader.course.state import ClassState, build_class_list, load_published_state
from grader.course.stored_submissions import StoredSubmission
from grader.errors import InputError, UngradableSubmissionError
from grader.results import ClassResults
from grader.submissions.reading import read_all_cells
from grader.submissions.submission import GROUP_KEY, SubmissionFiles, sanitize_filename


def apply_marks_files(
    path: Path, files: Sequence[Path] = (), author: str | None = None
) -> tuple[ClassResults | None, list[str]]:
    """Merge marks.csv and `files` into the results directory `path`, as marks by `author`.

    Return the new results and the warnings of the merge. The results are None while a run is in
    progress, since that run publishes them. Raises InputError.
    """
    with open_directory(path) as directory, ExitStack() as stack:
        try:
            stack.enter_context(directory.lock_run())
            is_run_in_progress = False
        except RunInProgressError:
            is_run_in_progress = True
        state = load_published_state(directory)
        marks = sync_marks(directory, state, state.build_contexts(), files, author)
        return None if is_run_in_progress else publish_results(
            directory, state, marks
        ), marks.warnings


def format_history(path: Path) -> str:
    """Return every change to the marks of the results directory `path` as CSV, oldest first."""
    with open_directory(path) as directory:
        entries = directory.store.list_marks()
    rows = [("time", "author", "student", "field", "value", "action", "source")]
    for entry in entries:
        is_file = entry.field == REPLACEMENT and entry.value
        value = (
            StoredSubmission.model_validate_json(entry.value).filename if is_file else entry.value
        )
        rows.append(
            (
                entry.created_at,
                entry.author,
                entry.student,
                entry.field,
                value,
                entry.kind,
                entry.source,
            )
        )
    return serialize_sheet(
        ([escape_formula(sanitize_filename(cell)) for cell in row] for row in rows), bom=False
    ).decode()


def replace_submission(path: Path, key: str, file: Path | None) -> tuple[str, ClassResults]:
    """Grade `file` for the student `key` of the results directory `path`, in this and later runs.

    With `file=None`, the download counts again. Return the student's key and the new results.
    Raises InputError.
    """
    with open_directory(path) as directory:
        store, state = directory.store, load_published_state(directory)
        assignment = state.assignment
        submission_files = file and _load_replacement(file, state)
        with store.transaction():
            ledger = MarkLedger(store.list_marks(), assignment, build_class_list(state.students))
            student = find_student(key, state, ledger)
            value = (
                StoredSubmission.create(submission_files, store.add_file).model_dump_json()
                if submission_files
                else ""
            )
            for member in _list_group_members(student, state):
                origin = EditOrigin(
                    get_default_author(), "dpgrade replace", ledger.get_context(member)
                )
                ledger.set_value(member, REPLACEMENT, value, origin)
            store.add_marks(ledger.new_entries)
    try:
        results = regrade_class(path)
    except InputError as error:
        raise InputError(
            f"The change is saved, and the next `dpgrade grade` applies it. {error}"
        ) from error
    return student, results


def _load_replacement(file: Path, state: ClassState) -> SubmissionFiles:
    if not file.exists():
        raise InputError(f"{file} doesn't exist.")
    functions = state.assignment.defined_names
    try:
        submission_files = load_single_submission(
            file, functions, state.assignment.submission_file, state.assignment.file_patterns
        )
        read_all_cells(submission_files)
    except UngradableSubmissionError as error:
        raise InputError(f"{file} cannot be graded, so nothing was replaced. {error}") from None
    return submission_files


def _list_group_members(key: str, state: ClassState) -> list[str]:
    """Return `key` and the students who share its submission through the groups file."""
    shared = {
        s.key: (s.ungraded.ids.get(GROUP_KEY) or s.key, s.version.downloaded)
        for s in state.students
    }
    return [member for member, submission in shared.items() if submission == shared[key]]


def find_student(key: str, state: ClassState, ledger: MarkLedger) -> str:
    """Return the key of the student of `state` whose key, alias in `ledger`, name or id is `key`.

    Raises InputError unless exactly one matches.
    """
    if (student := ledger.resolve_student(key)) and student in ledger.students.names:
        return student
    matches = [
        student.key
        for student in state.students
        if key.casefold()
        in map(str.casefold, (student.ungraded.name, *student.ungraded.ids.values()))
    ]
    if len(matches) != 1:
        raise InputError(
            f'"{key}" matches {len(matches)} students. Give a value from the column "student" of '
            "grades.csv. A student who submitted nothing has a row once you grade with --roster."
        )
    return matches[0]
