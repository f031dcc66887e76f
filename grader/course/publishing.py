"""From cached results and marks to the files that staff and students open."""

import getpass
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from grader.assignment.schema import Assignment
from grader.course.cache import CachedGrade, parse_record
from grader.course.directory import (
    MARKS_FILE,
    PUBLISHED_MARK_ID,
    RESULTS_FILE,
    ResultsDirectory,
    compute_marks_digest,
    read_marks_bytes,
    read_results_if_valid,
)
from grader.course.gradebook import build_grades_csv
from grader.course.ledger import MarkLedger
from grader.course.marks import DAYS_LATE, REPLACEMENT, MarkContext, Marks
from grader.course.marks_file import MarksFile, describe_conflicts
from grader.course.migration import recover_context
from grader.course.rows import Student, flag_common_errors
from grader.course.spreadsheets import read_sheet_bytes
from grader.course.state import ClassState, build_class_list
from grader.course.stored_submissions import list_file_keys
from grader.course.tasks import encode_page
from grader.errors import InputError
from grader.reports.notation import format_truncated_list
from grader.reports.pages import (
    ANSWERS_PAGE,
    collect_descriptions,
    render_answers_page,
    render_class_page,
    render_student_page,
)
from grader.results import ClassResults, Example, Result, ScoreChange

_MAX_UNNAMED_EXAMPLES = 50  # of the largest groups; a large class has hundreds


@dataclass(frozen=True)
class SyncedMarks:
    """The marks after the marks file was merged and rewritten."""

    ledger: MarkLedger
    file_digest: str  # of the marks file that `ledger` includes
    warnings: list[str]


def get_default_author() -> str:
    """Return the login name, which is recorded with marks that name no author."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "unknown"


def preview_marks(
    directory: ResultsDirectory, students: Sequence[Student], assignment: Assignment
) -> MarkLedger:
    """Return the marks with the marks file merged, and store nothing. Raises InputError."""
    store = directory.store
    ledger = MarkLedger(store.list_marks(), assignment, build_class_list(students))
    file = MarksFile(directory.path / MARKS_FILE, read_marks_bytes(directory.path), ledger, store)
    # The weights in the published results bound a value that was entered before they changed.
    earlier = _load_earlier_rows(directory, {}) if not store.get_setting(PUBLISHED_MARK_ID) else {}
    contexts = {
        key: recover_context(row, row, ledger.get_context(key)) for key, row in earlier.items()
    }
    file.merge("", MARKS_FILE, contexts)
    return ledger


def sync_marks(
    directory: ResultsDirectory,
    state: ClassState,
    earlier_contexts: Mapping[str, MarkContext],
    imports: Sequence[Path] = (),
    author: str | None = None,
    source: str = MARKS_FILE,
) -> SyncedMarks:
    """Store the edits in the marks file and in the files `imports`, and rewrite the marks file.

    `earlier_contexts` has the published context of each student. `source` is recorded with the
    edits in the marks file. If any file is invalid, InputError is raised and nothing changes.
    """
    store, path = directory.store, directory.path / MARKS_FILE
    with directory.lock_marks():
        content = read_marks_bytes(directory.path)
        with store.transaction():
            ledger = MarkLedger(
                store.list_marks(), state.assignment, build_class_list(state.students)
            )
            file = MarksFile(path, content, ledger, store)
            file.merge(
                (None if imports else author) or get_default_author(), source, earlier_contexts
            )
            warnings = [*file.warnings]
            if outdated := file.list_outdated_cells():
                warnings.append(
                    f"{MARKS_FILE} was older than the stored marks. Restored from the store: "
                    f"{format_truncated_list(outdated)}."
                )
            for other_path in imports:
                other = MarksFile(other_path, read_sheet_bytes(other_path), ledger, store)
                other.merge(author or other_path.stem, str(other_path.resolve()), earlier_contexts)
                warnings += other.warnings
            rendered, revisions = file.render()
            store.add_marks(ledger.new_entries)
            store.add_revisions(revisions)
        # A file that staff saved in the meantime is left for the next merge.
        if rendered != content and read_marks_bytes(directory.path) == content:
            try:
                directory.write_atomically(path, rendered)
                content = rendered
            except PermissionError:  # Excel locks a file that it has open
                warnings.append(
                    f"{MARKS_FILE} is locked and out of date. Close it, and run the command again."
                )
    return SyncedMarks(
        ledger, compute_marks_digest(content), [*warnings, *describe_conflicts(ledger)]
    )


def publish_run(
    directory: ResultsDirectory, state: ClassState, earlier_state: ClassState | None
) -> ClassResults:
    """Publish the `state` of a finished run, which follows the run of `earlier_state`."""
    students = flag_common_errors(directory.store, state.students, state.assignment)
    state = state.model_copy(update={"students": tuple(students)})
    aliases = build_class_list(students).aliases
    earlier_rows = _load_earlier_rows(directory, aliases)
    _validate_machine(directory, students, earlier_rows)
    if earlier_state:
        contexts = {
            aliases.get(key, key): each for key, each in earlier_state.build_contexts().items()
        }
    else:
        current, read = state.build_contexts(), directory.store.get_cached
        contexts = {
            s.key: recover_context(
                earlier_rows[s.key], s.build_row(read, Marks(), state.assignment), current[s.key]
            )
            for s in students
            if s.key in earlier_rows
        }
    # Merged only now, since staff may have gone on marking during the run.
    # A source of its own makes an older copy of a migrated file conflict instead of overwrite.
    source = f"{MARKS_FILE} (migrated)" if earlier_rows and not earlier_state else MARKS_FILE
    return publish_results(
        directory, state, sync_marks(directory, state, contexts, source=source), earlier_rows
    )


def publish_results(
    directory: ResultsDirectory,
    state: ClassState,
    marks: SyncedMarks,
    earlier_rows: Mapping[str, Result] | None = None,
) -> ClassResults:
    """Build the rows of `state` with `marks`, and replace every published file.

    `earlier_rows` are the published rows, by student; by default they are read from the directory.
    """
    store, ledger, assignment = directory.store, marks.ledger, state.assignment
    if earlier_rows is None:
        earlier_rows = _load_earlier_rows(directory, {})
    rows = [
        s.build_row(store.get_cached, _get_marks(s, ledger), assignment) for s in state.students
    ]
    keys, render_errors = _stage_pages(directory, state, rows, ledger)
    warnings = [*state.summary.warnings, *marks.warnings, *_list_warnings(rows, ledger, state)]
    warnings += [
        "dpgrade failed to render the feedback for "
        f"{format_truncated_list(affected)}, so they see only their scores: {error}"
        for error, affected in render_errors.items()
    ]
    unrendered = {student for affected in render_errors.values() for student in affected}
    rendered = [
        pair for pair in zip(state.students, rows, strict=True) if pair[0].key not in unrendered
    ]
    scores = {row.student: row.score for row in rows}
    changes = (
        ScoreChange(student=student, before=row.score, after=scores.get(student))
        for student, row in earlier_rows.items()
        if row.score != scores.get(student)
    )
    results = state.summary.model_copy(
        update={
            "submissions": tuple(rows),
            "changes": tuple(changes),
            "examples": tuple(_select_examples(directory, rendered, assignment)),
            "warnings": tuple(warnings),
            "marks_digest": marks.file_digest,
        }
    )
    for name, content in _render_class_files(results, assignment):
        directory.stage(name, content)
        keys[name] = name
    # Saved first: the cache entries of the earlier state are pruned below.
    state.save(store)
    retained_keys = {key for s in state.students for key in (*(s.keys or ()), *list_file_keys(s))}
    directory.publish(keys, retained_keys)
    store.set_setting(PUBLISHED_MARK_ID, str(ledger.last_id))
    return results


def _get_marks(student: Student, ledger: MarkLedger) -> Marks:
    marks = ledger.get_marks(student.key)
    if ledger.get_value(student.key, REPLACEMENT) == student.replacement:
        return marks
    return Marks(pending=("The file to grade has changed: run `dpgrade grade`.",))


def _load_earlier_rows(
    directory: ResultsDirectory, aliases: Mapping[str, str]
) -> dict[str, Result]:
    results = read_results_if_valid(directory.path)
    return (
        {aliases.get(row.student, row.student): row for row in results.submissions}
        if results
        else {}
    )


def _validate_machine(
    directory: ResultsDirectory, students: Iterable[Student], earlier_rows: Mapping[str, Result]
) -> None:
    """Raise InputError if the whole class lost its grades at once, as with a full /tmp."""
    causes = []
    for student in students:
        cached = student.keys and parse_record(
            CachedGrade, directory.store.get_cached(student.keys.grade)
        )
        if cached and cached.result.status == "graded":
            return
        earlier = earlier_rows.get(student.key)
        if (
            cached
            and cached.retry
            and earlier
            and earlier.status == "graded"
            and earlier.cause is None
        ):
            causes.append(cached.result.cause)
    if len(causes) > 1:
        raise InputError(
            f"No submission could be graded, so the earlier results were kept. {causes[0]}"
        )


def _stage_pages(
    directory: ResultsDirectory, state: ClassState, rows: Sequence[Result], ledger: MarkLedger
) -> tuple[dict[str, str], dict[str, list[str]]]:
    """Render the outdated reports. Return each page's key, and the students by rendering error."""
    assignment, keys, render_errors = state.assignment, {}, defaultdict(list)
    for student, row in zip(state.students, rows, strict=True):
        path = student.get_page_path("students")
        key = student.build_report_key(row, assignment, state.page_digest)
        if not directory.has_page(path, key):
            try:
                marks = _get_marks(student, ledger)
                full_row = student.build_row(
                    directory.store.get_cached, marks, assignment, with_feedback=True
                )
                report = render_student_page(
                    full_row, assignment.title, collect_descriptions(assignment)
                )
            except Exception as error:  # a rendering error must not cost a grade
                render_errors[f"{error!a:.200}"].append(row.student)
                key, report = f"brief-{key}", render_student_page(row, assignment.title)
            directory.stage(key, encode_page(report))
        keys[path] = key
        if student.keys and row.notebook_page:
            keys[row.notebook_page] = student.keys.notebook_page
        if student.keys and row.executed_page:
            keys[row.executed_page] = student.keys.executed_page
    return keys, render_errors


def _list_warnings(rows: Sequence[Result], ledger: MarkLedger, state: ClassState) -> Iterator[str]:
    for row in rows:
        if row.status != "graded" and ledger.get_marks(row.student).overrides:
            yield (
                f"{row.student} still has no grade. "
                "Override every exercise that has no score, or the total."
            )
    groups = {exercise.group for row in rows for exercise in row.exercises}
    for group in sorted(ledger.get_group_comments().keys() - groups):
        yield (
            f'{MARKS_FILE}: nobody is in "{group}", so its comment has no effect. '
            "See the class page for groups."
        )
    deadline = state.assignment.deadline
    if deadline and deadline.penalty_per_day and not state.records_lateness:
        yield (
            "The submissions have no times, so a late penalty applies only where you fill in "
            f'"{DAYS_LATE}" in {MARKS_FILE}.'
        )


def _select_examples(
    directory: ResultsDirectory, rows: Iterable[tuple[Student, Result]], assignment: Assignment
) -> Iterator[Example]:
    groups = defaultdict(list)
    for student, row in rows:
        for exercise in row.exercises if row.status == "graded" else ():
            if exercise.group:
                groups[exercise.group].append((student, exercise))
    firsts = [members[0] for members in sorted(groups.values(), key=len, reverse=True)]
    named = [(student, exercise) for student, exercise in firsts if exercise.mistake]
    unnamed = [(student, exercise) for student, exercise in firsts if not exercise.mistake]
    for student, exercise in named + unnamed[:_MAX_UNNAMED_EXAMPLES]:
        row = student.build_row(directory.store.get_cached, Marks(), assignment, with_feedback=True)
        yield from (
            Example(student=row.student, exercise=each)
            for each in row.exercises
            if each.name == exercise.name
        )


def _render_class_files(
    results: ClassResults, assignment: Assignment
) -> Iterator[tuple[str, bytes]]:
    if any(row.answers for row in results.submissions):
        yield (
            ANSWERS_PAGE,
            encode_page(render_answers_page(results, collect_descriptions(assignment))),
        )
    yield "index.html", encode_page(render_class_page(results))
    yield "grades.csv", build_grades_csv(results, assignment)
    yield RESULTS_FILE, results.model_dump_json(indent=1).encode()
