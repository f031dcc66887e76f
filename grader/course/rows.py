"""Builds a student's row from the cached results and the marks."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from grader.assignment.schema import Assignment
from grader.course.adjustments import apply_marks
from grader.course.cache import (
    PAGE_SUFFIX,
    CachedAnswers,
    CachedGrade,
    CachedRun,
    CacheKeys,
    CacheReader,
    compute_digest,
    parse_record,
    serialize_record,
)
from grader.course.directory import build_page_name
from grader.course.marks import Marks, SubmissionVersion, get_whole_run_points
from grader.course.store import ResultStore
from grader.grading.scoring import apply_weights
from grader.reports.pages import collect_descriptions
from grader.reports.statistics import is_class_majority
from grader.results import Record, Result


class KeyHistory(Record):
    """The other keys under which a student's marks may have been entered."""

    former_keys: tuple[str, ...] = ()  # known to be theirs
    departed_keys: tuple[str, ...] = ()  # these left the class in the run in which the key appeared


class Student(Record):
    """A member of the class, and the cache keys of their submission. It is kept in the store."""

    ungraded: Result  # the row before grading
    keys: CacheKeys | None = None  # None if there is nothing to grade
    version: SubmissionVersion = SubmissionVersion()
    roster_key: str = ""  # under which staff may have entered marks while the student was missing
    extension: datetime | None = None  # granted in the LMS
    may_be_late: bool = False  # the LMS tracks lateness and has not said that this is on time
    key_history: KeyHistory = KeyHistory()
    notebook_digest: str = ""  # of the main file in the download
    timed_digest: str = ""  # the `notebook_digest` whose time `ungraded.submitted_at` is
    downloaded_files: str = ""  # the JSON of a StoredSubmission; empty if none was readable
    is_on_time: bool = False  # as flagged by an LMS that gives no timestamp
    replacement: str = ""  # the value of the replacement mark that was graded
    common_errors: tuple[tuple[str, str], ...] = ()  # (exercise, error), most frequent first

    @property
    def key(self) -> str:
        return self.ungraded.student

    def get_page_path(self, directory: str) -> str:
        """Return the relative path of this student's page in the page `directory`."""
        return f"{directory}/{build_page_name(self.key)}"

    def build_row(
        self,
        read: CacheReader,
        marks: Marks,
        assignment: Assignment,
        *,
        with_feedback: bool = False,
    ) -> Result:
        """Return the final result, from the cache entries that `read` returns and from `marks`."""
        fields: dict[str, object] = {"page": self.get_page_path("students")}
        is_time_outdated = self.timed_digest != self.notebook_digest
        if is_time_outdated:
            fields["submitted_at"] = None
        if self.keys:
            result = self._load_result(self.keys, read, assignment, with_feedback)
            fields |= {
                name: getattr(result, name)
                for name in ("status", "cause", "exercises", "goal_chart")
            }
            if cached := parse_record(CachedAnswers, read(self.keys.answers)):
                fields |= {
                    "answers": cached.answers,
                    "notebook_page": self.get_page_path("notebooks"),
                }
            whole = parse_record(CachedRun, read(self.keys.whole_run))
            if whole and whole.run:
                fields |= {"whole_run": whole.run, "executed_page": self.get_page_path("executed")}
            if (
                whole
                and whole.cause
                and get_whole_run_points(assignment)
                and marks.whole_run is None
            ):
                if result.status == "graded":
                    cause = f"The whole notebook couldn't be run. {whole.cause}"
                    fields |= {"status": "attention", "cause": cause}
                else:  # overriding the exercises must not make this run's zero final
                    fields["whole_run"] = None
        if marks.extension is None and self.extension:
            marks = replace(marks, extension=self.extension)
        row = self.ungraded.model_copy(update=fields)
        return apply_marks(row, marks, assignment, may_be_late=self.may_be_late or is_time_outdated)

    def build_report_key(self, row: Result, assignment: Assignment, page_digest: str) -> str:
        """Return the key of the report for `row`, which has no feedback."""
        # Credit can change a remark in the feedback without changing an overridden score.
        credit = repr(
            [assignment.credit, *(exercise.credit for exercise in assignment.all_exercises)]
        )
        feedback_key = self.keys.feedback if self.keys else ""
        texts = repr([assignment.title, collect_descriptions(assignment)])
        parts = (page_digest, feedback_key, texts, credit, row.model_dump_json())
        return compute_digest(*parts) + PAGE_SUFFIX

    def _load_result(
        self, keys: CacheKeys, read: CacheReader, assignment: Assignment, with_feedback: bool
    ) -> Result:
        if with_feedback:
            result = Result.model_validate_json(read(keys.feedback) or b"")
        else:
            result = CachedGrade.model_validate_json(read(keys.grade) or b"").result
        result = apply_weights(result, assignment)
        if not self.common_errors:
            return result
        exercise, error = self.common_errors[0]
        cause = result.cause or f"Most of the class has the same error in {exercise}: {error}"
        certain = tuple(
            each for each in result.exercises if each.name not in dict(self.common_errors)
        )
        return result.model_copy(
            update={"status": "attention", "cause": cause, "exercises": certain}
        )


def flag_common_errors(
    store: ResultStore, students: Sequence[Student], assignment: Assignment
) -> list[Student]:
    """Return `students` with `common_errors` set, and have the next run regrade the affected ones.

    Automatic results are counted, before overrides, so settling one row never releases another.
    """
    errors = [_load_errors(store, student, assignment) for student in students]
    submission_count = sum(bool(student.version.graded) for student in students)
    counts = Counter(item for own_errors in errors for item in own_errors.items())
    common = [
        item for item, count in counts.most_common() if is_class_majority(count, submission_count)
    ]
    flagged = []
    for student, own_errors in zip(students, errors, strict=True):
        shared = tuple((name, error) for name, error in common if own_errors.get(name) == error)
        if shared and student.keys:  # repairing the machine does not change the cache key
            cached = CachedGrade.model_validate_json(store.get_cached(student.keys.grade) or b"")
            retried = cached.model_copy(update={"retry": True})
            store.put_cached({student.keys.grade: serialize_record(retried)})
        flagged.append(student.model_copy(update={"common_errors": shared}))
    return flagged


def _load_errors(store: ResultStore, student: Student, assignment: Assignment) -> dict[str, str]:
    """Return the errors of `student` that cost points, by exercise."""
    cached = student.keys and parse_record(CachedGrade, store.get_cached(student.keys.grade))
    if not cached or not cached.errors:
        return {}
    exercises = apply_weights(cached.result, assignment).exercises
    return {
        e.name: cached.errors[e.name]
        for e in exercises
        if e.name in cached.errors and e.score < e.max_score
    }
