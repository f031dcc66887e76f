"""Cache keys and cached records. A key covers all that its entry depends on, so none goes stale."""

import hashlib
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.metadata import version
from typing import NamedTuple, Self, TypeVar

from pydantic import Field

from grader.assignment.schema import Assignment
from grader.grading.scoring import dump_unweighted_settings
from grader.results import ExerciseResult, Record, Result, WholeRun, WrittenAnswer
from grader.sandbox.installation import OWN_PACKAGES, PROJECT_DIRECTORY
from grader.submissions.submission import SubmissionFiles

DECIDING_LIBRARIES = ("numpy", "scipy", "gymnasium", "pandas", "ipython")
PAGE_SUFFIX = ".html"  # ends the key of every rendered page
_PAGE_SOURCES = ("templates/", "grader/reports/")

CacheEntries = dict[str, bytes]  # by key
CacheReader = Callable[[str], bytes | None]
_RecordT = TypeVar("_RecordT", bound=Record)


def compute_digest(*parts: str | bytes) -> str:
    """Return a hexadecimal digest of the sequence `parts`."""
    hashed = hashlib.sha256()
    for part in parts:
        content = part.encode("utf-8", "surrogatepass") if isinstance(part, str) else part
        hashed.update(len(content).to_bytes(8))
        hashed.update(content)
    return hashed.hexdigest()[:40]


def compute_submission_digest(files: SubmissionFiles) -> str:
    """Return a digest of the content of `files`. The main file's name is not part of it."""
    others = (
        compute_digest(name, *((other.filename, compute_submission_digest(other)) if other else ()))
        for name, other in files.by_exercise.items()
    )
    return compute_digest(
        files.content, files.working_directory, _compute_files_digest(files.helpers), *others
    )


def get_versions() -> dict[str, str]:
    """Return the versions of the software that decides a grade or a page on this machine."""
    sources = _read_sources()
    page_sources = {
        name: sources.pop(name) for name in list(sources) if name.startswith(_PAGE_SOURCES)
    }
    return {
        "dpgrade": f"{version('dpgrade')} (sources {_compute_files_digest(sources)[:12]})",
        "templates": _compute_files_digest(page_sources)[:12],
        "Python": f"{sys.version_info.major}.{sys.version_info.minor}",
        **{library: version(library) for library in DECIDING_LIBRARIES},
    }


def _read_sources() -> dict[str, bytes]:
    return {
        path.relative_to(PROJECT_DIRECTORY).as_posix(): path.read_bytes()
        for package in OWN_PACKAGES
        for path in (PROJECT_DIRECTORY / package).rglob("*")
        if path.suffix in (".py", ".html", ".css", ".js", ".svg")
    }


def _compute_files_digest(files: Mapping[str, bytes]) -> str:
    return compute_digest(*(compute_digest(name, files[name]) for name in sorted(files)))


class CacheKeys(NamedTuple):
    """The keys of everything that is computed for one submission."""

    grade: str  # CachedGrade
    feedback: str  # the Result with its feedback
    answers: str  # CachedAnswers
    whole_run: str  # CachedRun
    executed_notebook: str  # the .ipynb file after the whole-notebook run
    notebook_page: str
    executed_page: str


@dataclass(frozen=True)
class CacheKeyBuilder:
    """The digests that all submissions of a run share."""

    page_digest: str
    grade_digest: str
    answers_digest: str
    whole_run_digest: str

    @classmethod
    def create(cls, assignment: Assignment, seed: int, contain: bool) -> Self:
        """Return the builder for a run. `contain` is whether student code is sandboxed."""
        versions = get_versions()
        page_digest = compute_digest(repr(versions))
        del versions["templates"]
        common = (repr(versions), _compute_files_digest(assignment.files), str(contain))
        without_exercises = assignment.model_copy(update={"exercises": (), "pytest_exercises": ()})
        questions = (each.model_dump_json(exclude={"points"}) for each in assignment.questions)
        return cls(
            page_digest=page_digest,
            grade_digest=compute_digest(*common, dump_unweighted_settings(assignment), str(seed)),
            answers_digest=compute_digest(repr(versions), *questions),
            whole_run_digest=compute_digest(*common, dump_unweighted_settings(without_exercises)),
        )

    def build_keys(self, student: str, files: SubmissionFiles) -> CacheKeys:
        """Return the keys for the submitted `files` of `student`."""
        files_digest = compute_digest(student, files.filename, compute_submission_digest(files))
        grade_digest = compute_digest(files_digest, self.grade_digest)
        run_digest = compute_digest(files_digest, self.whole_run_digest)
        return CacheKeys(
            grade=f"{grade_digest}.grade",
            feedback=f"{grade_digest}.feedback",
            answers=f"{compute_digest(files_digest, self.answers_digest)}.answers",
            whole_run=f"{run_digest}.run",
            executed_notebook=f"{run_digest}.ipynb",
            notebook_page=compute_digest(files_digest, self.page_digest) + PAGE_SUFFIX,
            executed_page=compute_digest(run_digest, self.page_digest) + PAGE_SUFFIX,
        )


class CachedGrade(Record):
    """An automatic result without its feedback, which is all that a rerun needs to read."""

    result: Result
    retry: bool = False  # the machine may be the cause, so the next run grades it again
    errors: dict[str, str] = Field(default_factory=dict)  # on public cases, by exercise


class CachedAnswers(Record):
    """The written answers of a submission."""

    answers: tuple[WrittenAnswer, ...]


class CachedRun(Record):
    """The outcome of a whole-notebook run."""

    run: WholeRun | None  # None if the notebook could not be started
    cause: str | None = None  # why the machine may be the cause; the next run tries again


def serialize_record(record: Record) -> bytes:
    """Return the cache entry for `record`."""
    return record.model_dump_json().encode()


def parse_record(record_type: type[_RecordT], content: bytes | None) -> _RecordT | None:
    """Return the cache entry `content` as a `record_type`, or None if it is absent."""
    return None if content is None else record_type.model_validate_json(content)


def serialize_grade(keys: CacheKeys, result: Result, retry: bool) -> CacheEntries:
    """Return the cache entries for the automatic `result`."""
    exercises = tuple(each.model_copy(update={"feedback": None}) for each in result.exercises)
    summary = result.model_copy(update={"exercises": exercises, "goal_chart": None})
    errors = {each.name: error for each in result.exercises if (error := _describe_error(each))}
    return {
        keys.grade: serialize_record(CachedGrade(result=summary, retry=retry, errors=errors)),
        keys.feedback: serialize_record(result),
    }


def _describe_error(exercise: ExerciseResult) -> str | None:
    """Return the error on a public case, in a form that is equal for all students who have it."""
    feedback = exercise.feedback
    problem = feedback and (feedback.problem or (feedback.evidence and feedback.evidence.problem))
    if not problem or exercise.optional or exercise.mistake == "left-blank":
        return None
    match problem.kind:
        case "missing":
            return "the function is not defined"
        case "syntax":  # unrelated errors share a message such as "invalid syntax"
            lines = (f"`{line.code.strip()[:200]}`" for line in problem.traceback)
            return " in ".join([problem.message, *lines])
        case "raised" | "limit" if not problem.message.startswith("NotImplementedError"):
            return re.sub(r"\b0x[0-9a-f]{6,}", "0x...", problem.message)
    return None
