"""From a results directory and the instructor's gradebook to the files to upload."""

import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from grader.course.directory import MARKS_FILE, load_final_results
from grader.course.lms.feedback import build_zip
from grader.course.lms.matching import list_group_warnings, match_roster
from grader.course.lms.records import ExportRequest, Grade, Roster, RosterEntry, Upload
from grader.course.lms.registry import LMS_REGISTRY, read_roster
from grader.course.spreadsheets import MissingHeaderError
from grader.errors import InputError
from grader.results import Result
from grader.submissions.submission import sanitize_filename

_MAX_REASONS_IN_ERROR = 10


def write_upload(
    results_directory: Path,
    gradebook: Path,
    output_path: Path,
    column: str | None = None,
    feedback_path: Path | None = None,
) -> Upload:
    """Fill in `gradebook` with the final grades in `results_directory`, and write `output_path`.

    `column` names the grade's column. If `feedback_path` is given, a zip of the students' reports
    is written there. Raises InputError, before writing, if no grade can be exported.
    """
    _validate_targets(gradebook, results_directory, [output_path, *filter(None, [feedback_path])])
    results = load_final_results(results_directory)
    try:
        roster = read_roster(gradebook, column)
    except MissingHeaderError:
        roster = Roster(None, [], None)
    if not (roster.sheet and roster.lms and roster.lms.fill_gradebook):
        names = " or ".join(
            sorted(name for name, lms in LMS_REGISTRY.items() if lms.fill_gradebook)
        )
        raise InputError(
            f"{gradebook} is not a gradebook or grading worksheet from {names}. If it is one in "
            "an unsupported language, name its grade column with --column. "
            f"For other systems, use {results_directory / 'grades.csv'}."
        )

    grades, skipped = _select_final_grades(roster, results.submissions)
    request = ExportRequest(roster.sheet, grades, column, results, results_directory)
    upload = roster.lms.fill_gradebook(request)
    upload.skipped[:0] = skipped
    upload.notices += list_group_warnings(roster, results.submissions)
    if not upload.exported:
        reasons = "".join(
            f"\n  {sanitize_filename(line)}" for line in upload.skipped[:_MAX_REASONS_IN_ERROR]
        )
        raise InputError(
            f"No student in {gradebook} has a final grade to upload, "
            f"so nothing was written.{reasons}"
        )

    if feedback_path:
        if roster.lms.add_feedback is None:
            raise InputError(
                f"{roster.lms.name} has no upload for feedback files. Leave out --feedback-zip."
            )
        roster.lms.add_feedback(request, upload)
        _write_atomically(feedback_path, build_zip(upload.feedback_files))
    _write_atomically(output_path, upload.content)
    return upload


def _select_final_grades(
    roster: Roster, results: Sequence[Result]
) -> tuple[list[Grade], list[str]]:
    """Return the final grades in the order of `roster`, and a reason for each other student."""
    candidates = [result for result in results if result.status != "missing" or result.pending]
    matches = match_roster(roster, candidates)
    skipped = [
        f"{each.student}: matches no single row of the gradebook"
        for each in candidates
        if not matches[each.student]
    ]
    results_by_entry = defaultdict(list)
    for result in candidates:
        for entry in matches[result.student]:
            results_by_entry[entry.student].append(result)
    grades = []
    for entry in roster.entries:
        if reason := _get_skip_reason(entry, results_by_entry[entry.student]):
            skipped.append(f"{entry.student}: {reason}")
        elif entry.row:
            grades.append(Grade(entry, results_by_entry[entry.student][0], entry.row))
    return grades, skipped


def _get_skip_reason(entry: RosterEntry, results: list[Result]) -> str | None:
    if not results:
        return "no submission"
    if len(results) > 1:
        students = ", ".join(result.student for result in results)
        return f"has {len(results)} submissions ({students}); keep one"
    (result,) = results
    if result.status != "graded" or result.score is None:
        status = "no submission." if result.status == "missing" else "needs attention."
        return " ".join(filter(None, (status, result.cause, *result.pending)))
    if not result.complete:
        return " ".join(result.pending) or "a written question is not marked yet"
    adjustment_kinds = {adjustment.kind for adjustment in result.adjustments}
    if (
        entry.extension
        and "late_penalty" in adjustment_kinds
        and "extension" not in adjustment_kinds
    ):
        return (
            "the late penalty ignores an extension in this worksheet; "
            "grade again with it as --roster"
        )
    return None if result.max_score > 0 else "the assignment carries no points"


def _validate_targets(gradebook: Path, results_directory: Path, targets: list[Path]) -> None:
    result_files = (results_directory / name for name in ("results.json", "grades.csv", MARKS_FILE))
    reserved = {path.resolve() for path in (gradebook, *result_files)}
    for target in targets:
        if target.resolve() in reserved or target.is_dir():
            raise InputError(
                f"Writing to {target} would replace something that is still needed. "
                "Give a new file name."
            )
        reserved.add(target.resolve())


def _write_atomically(path: Path, content: bytes) -> None:
    """Write `content` to `path` by a rename, because an LMS would accept a truncated gradebook."""
    temporary_path = path.with_name(f".dpgrade-{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path.write_bytes(content)
        temporary_path.replace(path)
    except OSError as error:
        with suppress(OSError):
            temporary_path.unlink()
        raise InputError(f"Can't write {path}: {error.strerror}.") from None
