"""Plans the tasks that a class still needs, and has workers run them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from grader.assignment.schema import Assignment
from grader.course.cache import (
    CachedAnswers,
    CachedGrade,
    CachedRun,
    CacheEntries,
    CacheKeyBuilder,
    CacheKeys,
    compute_digest,
    compute_submission_digest,
    parse_record,
)
from grader.course.continuity import (
    link_student_keys,
    validate_same_assignment,
    validate_same_class,
)
from grader.course.directory import ResultsDirectory, read_results_if_valid
from grader.course.discovery import open_class
from grader.course.ledger import ClassList, MarkLedger
from grader.course.marks import REPLACEMENT, SubmissionVersion, get_whole_run_points
from grader.course.migration import (
    apply_recovered_roster,
    load_recovered_roster,
    save_recovered_roster,
)
from grader.course.publishing import preview_marks, publish_run
from grader.course.rows import KeyHistory, Student
from grader.course.state import (
    ClassState,
    RunOptions,
    add_answer_digests,
    build_class_list,
    group_by_roster_key,
    open_roster_files,
)
from grader.course.stored_submissions import load_graded_files, save_downloaded_files
from grader.course.tasks import GradeTask, Task, WholeRunTask, encode_page, read_submission
from grader.errors import UngradableSubmissionError
from grader.reports.notation import format_truncated_list
from grader.reports.pages import render_executed_page
from grader.results import ClassResults, Result, UnassignedFile
from grader.submissions.submission import Submission, SubmissionFiles, SubmissionSet

ProgressCallback = Callable[[int, int], None]  # the finished and the total number of tasks
_UNPLACED_REASON = "It belongs to no student's submission."


class Executor(Protocol):
    """Runs tasks, on this machine or on a cluster."""

    def reserve(self, task_count: int) -> None:
        """Prepare for at least `task_count` tasks."""

    def run(
        self, tasks: Iterable[Task], assignment: Assignment, seed: int
    ) -> Iterator[CacheEntries]:
        """Yield the entries of each of `tasks` as it finishes."""


@dataclass(frozen=True)
class _PendingTask:
    student: Student
    is_whole_run: bool


class Batch:
    """One run over a class. Only the submissions on their way to a worker are held in memory."""

    def __init__(
        self,
        directory: ResultsDirectory,
        assignment: Assignment,
        options: RunOptions,
        executor: Executor,
        progress: ProgressCallback,
    ) -> None:
        self._directory = directory
        self._store = directory.store
        self._assignment = assignment
        self._options = options
        self._executor = executor
        self._progress = progress
        self._seed = directory.load_seed() if options.seed is None else options.seed
        self._run_all = options.run_all or bool(get_whole_run_points(assignment))
        self._key_builder = CacheKeyBuilder.create(assignment, self._seed, options.contain)

    def run(
        self,
        source: Path,
        roster: Path | None,
        groups: Path | None,
        forget_roster: bool,
        notes: Sequence[str] = (),
    ) -> ClassResults:
        """Grade the submissions in `source`, and publish the results with `notes` as warnings.

        `roster` and `groups` default to the stored files, unless `forget_roster` is set. Raises
        MismatchError, before any change, if the directory belongs to another assignment or class.
        """
        store, directory = self._store, self._directory
        earlier_state = ClassState.load(store)
        earlier_results = None if earlier_state else read_results_if_valid(directory.path)
        validate_same_assignment(self._assignment, earlier_state, earlier_results)
        scratch = directory.reset_scratch()
        with (
            open_roster_files(store, scratch, roster, groups, forget_roster) as files,
            open_class(
                source,
                self._assignment.defined_names,
                [directory.path, *files.original_paths],
                scratch,
                submission_file=self._assignment.submission_file,
                file_patterns=self._assignment.file_patterns,
                roster=files.roster,
                groups=files.groups,
            ) as found,
        ):
            histories = link_student_keys(
                [*found.submissions, *found.absent], earlier_state, earlier_results
            )
            submitters = {
                key
                for s in found.submissions
                for key in (s.student, *histories[s.student].former_keys)
            }
            validate_same_class(submitters, earlier_state, earlier_results)
            files.save(store)
            if roster or forget_roster:
                save_recovered_roster(store, ())
            elif earlier_results and not files.roster:
                save_recovered_roster(store, earlier_results.submissions)
            if recovered_roster := load_recovered_roster(store):
                found = apply_recovered_roster(recovered_roster, found)
            warnings = (*files.warnings, *found.warnings)
            roster_digest = compute_digest(files.roster.read_bytes()) if files.roster else ""
            roster_digest = roster_digest or ("recovered" if recovered_roster else "")
            timed_students = {}
            if earlier_state and roster_digest and earlier_state.roster_digest == roster_digest:
                timed_students = {student.key: student for student in earlier_state.students}
            students = self._read_students(found, histories, timed_students)
            aliases = {key: s.key for s in students for key in s.key_history.former_keys}
            aliases |= {s.roster_key: s.student for s in found.submissions if s.roster_key}
            state = ClassState(
                options=self._options,
                assignment=self._assignment,
                page_digest=self._key_builder.page_digest,
                roster_digest=roster_digest,
                records_lateness=found.records_lateness,
                summary=self._build_summary(found),
                download_warnings=warnings,
                students=tuple(students),
            )
        return publish_run(directory, self._grade_students(state, aliases, notes), earlier_state)

    def regrade(self, state: ClassState) -> ClassResults:
        """Grade what has changed in the stored submissions of `state`, and publish the results."""
        aliases = build_class_list(state.students).aliases
        return publish_run(self._directory, self._grade_students(state, aliases), state)

    def _build_summary(self, found: SubmissionSet) -> ClassResults:
        return ClassResults(
            title=self._assignment.title,
            layout=found.layout,
            contained=self._options.contain,
            submissions=(),
            unplaced=tuple(
                UnassignedFile(path=path, reason=_UNPLACED_REASON)
                for path in found.unassigned_files
            ),
        )

    def _grade_students(
        self, state: ClassState, aliases: Mapping[str, str], notes: Sequence[str] = ()
    ) -> ClassState:
        """Return `state` after its missing tasks have run. `aliases` maps former keys to keys."""
        students, pending_tasks = self._plan_tasks(state, aliases)
        ledger = preview_marks(self._directory, students, self._assignment)

        self._progress(0, len(pending_tasks))
        if pending_tasks:
            pending_tasks.sort(key=lambda pending: pending.is_whole_run)
            tasks = (self._build_task(pending, ledger) for pending in pending_tasks)
            for count, entries in enumerate(
                self._executor.run(tasks, self._assignment, self._seed), start=1
            ):
                self._directory.save(entries)
                self._progress(count, len(pending_tasks))

        warnings = (
            *notes,
            *state.download_warnings,
            *_describe_duplicates(students),
            *self._describe_failed_runs(students),
        )
        students.sort(key=lambda student: (student.key.casefold(), student.key))
        return state.model_copy(
            update={
                "page_digest": self._key_builder.page_digest,
                "summary": state.summary.model_copy(update={"warnings": warnings}),
                "students": tuple(add_answer_digests(each, self._store) for each in students),
            }
        )

    def _read_students(
        self,
        found: SubmissionSet,
        histories: Mapping[str, KeyHistory],
        timed_students: Mapping[str, Student],
    ) -> list[Student]:
        """Store the files in `found`, and return the students, without cache keys.

        `timed_students` were timed by this run's roster.
        """
        absent_keys = {submission.student for submission in found.absent}
        students = []
        for submission in (*found.submissions, *found.absent):
            student, files = _read_student(submission, is_absent=submission.student in absent_keys)
            updates: dict[str, object] = {"key_history": histories.get(student.key, KeyHistory())}
            earlier = timed_students.get(student.key)
            if (
                earlier
                and submission.submitted_at
                and earlier.ungraded.submitted_at == submission.submitted_at
            ):
                updates["timed_digest"] = earlier.timed_digest
            if files:
                updates["downloaded_files"] = save_downloaded_files(self._store, files)
            students.append(student.model_copy(update=updates))
        return students

    def _plan_tasks(
        self, state: ClassState, aliases: Mapping[str, str]
    ) -> tuple[list[Student], list[_PendingTask]]:
        """Return the students of `state` with their replacements and cache keys, and the tasks."""
        ledger = MarkLedger(
            self._store.list_marks(), self._assignment, ClassList({}, aliases=aliases)
        )
        students, pending_tasks = [], []
        for student in state.students:
            replacement = ledger.get_value(student.key, REPLACEMENT)
            student = student.model_copy(update={"replacement": replacement, "common_errors": ()})
            files = load_graded_files(self._store, student)
            digest = student.version.downloaded
            if files and replacement:
                digest = compute_submission_digest(files)
            keys = files and self._key_builder.build_keys(student.key, files)
            student = student.model_copy(
                update={
                    "keys": keys,
                    "version": student.version.model_copy(update={"graded": digest}),
                    "may_be_late": bool(digest)
                    and state.records_lateness
                    and not student.is_on_time,
                }
            )
            students.append(student)
            if files and keys:
                kinds = self._list_missing_tasks(student, keys, files)
                pending_tasks += [_PendingTask(student, is_whole_run) for is_whole_run in kinds]
                self._executor.reserve(len(pending_tasks))
        return students, pending_tasks

    def _list_missing_tasks(
        self, student: Student, keys: CacheKeys, files: SubmissionFiles
    ) -> Iterator[bool]:
        """Yield `is_whole_run` for each task that `student` needs, and render missing pages."""
        directory, read_cached = self._directory, self._store.get_cached
        cached_grade = parse_record(CachedGrade, read_cached(keys.grade))
        if cached_grade is None or cached_grade.retry:
            yield False
        elif not (
            directory.has_page(student.get_page_path("notebooks"), keys.notebook_page)
            and read_cached(keys.answers)
        ):
            with suppress(UngradableSubmissionError):  # the row has the cause
                directory.save(read_submission(student.key, files, keys, self._assignment))
        cached_run = parse_record(CachedRun, read_cached(keys.whole_run))
        if (
            cached_run
            and cached_run.run
            and not directory.has_page(student.get_page_path("executed"), keys.executed_page)
        ):
            page = render_executed_page(student.key, read_cached(keys.executed_notebook) or b"")
            directory.stage(keys.executed_page, encode_page(page))
        is_unreadable = (
            cached_grade and cached_grade.result.status == "attention" and not cached_grade.retry
        )
        if self._run_all and (cached_run is None or cached_run.cause) and not is_unreadable:
            yield True

    def _build_task(self, pending: _PendingTask, ledger: MarkLedger) -> Task:
        student = pending.student
        files = load_graded_files(self._store, student)
        assert files and student.keys
        if pending.is_whole_run:
            return WholeRunTask(student, student.keys, files)
        marks = ledger.get_marks(student.key)
        return GradeTask(student, student.keys, files, marks, self._key_builder.page_digest)

    def _describe_failed_runs(self, students: Iterable[Student]) -> Iterator[str]:
        by_cause = defaultdict(list)
        for student in students if self._run_all else ():
            if student.keys and parse_record(
                CachedAnswers, self._store.get_cached(student.keys.answers)
            ):
                whole = parse_record(CachedRun, self._store.get_cached(student.keys.whole_run))
                if whole and whole.cause:
                    by_cause[whole.cause].append(student.key)
        for cause, affected in by_cause.items():
            yield (
                f"The whole notebook couldn't be run for {format_truncated_list(affected)}. {cause}"
            )


def _read_student(
    submission: Submission, is_absent: bool
) -> tuple[Student, SubmissionFiles | None]:
    """Return the student of `submission`, without cache keys, and the files if they can be read."""
    files, cause, digest = None, None, ""
    if not is_absent:
        try:
            files = submission.load()
            digest = compute_submission_digest(files)
        except UngradableSubmissionError as error:
            cause = str(error)
            digest = compute_digest(cause)
    notebook_digest = compute_digest(files.content) if files else digest
    ungraded = Result(
        student=submission.student,
        name=submission.name,
        ids=submission.ids,
        submitted_at=submission.submitted_at,
        late=submission.late,
        status="attention" if cause else "missing",
        cause=cause,
        score=None,
        max_score=0,
    )
    student = Student(
        ungraded=ungraded,
        version=SubmissionVersion(graded=digest, downloaded=digest),
        roster_key=submission.roster_key,
        extension=submission.extension,
        is_on_time=submission.on_time,
        notebook_digest=notebook_digest,
        timed_digest=notebook_digest,
    )
    return student, files


def _describe_duplicates(students: list[Student]) -> Iterator[str]:
    for keys in group_by_roster_key(students).values():
        if len(keys) > 1:
            yield (
                f"{format_truncated_list(keys)} are one student of the roster, "
                "who is not exported until you keep one submission."
            )
