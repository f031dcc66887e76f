"""nbgrader: `submitted/<student>/<assignment>/dp.ipynb`, beside an optional `timestamp.txt`."""

from collections import defaultdict
from dataclasses import replace

from grader.course.lms.records import AssignedFile, Download, Listing, Lms
from grader.course.lms.times import parse_iso_time
from grader.submissions.code_search import has_any_definition, read_code
from grader.submissions.submission import File, Submission, group_by_top_directory

_SUBMITTED = "submitted"
_COURSE_DIRECTORIES = (_SUBMITTED, "autograded", "feedback", "release", "source")


def _read_download(listing: Listing) -> Download:
    download = Download(
        unassigned_files=[
            file for file in listing.files if file.parts[0] not in _COURSE_DIRECTORIES
        ]
    )
    assignments: dict[str, list[File]] = defaultdict(list)
    for file in group_by_top_directory(listing.files).get(_SUBMITTED, []):
        (assignments[file.parts[1]] if len(file.parts) > 2 else download.unassigned_files).append(
            file
        )
    relevant = [
        files
        for files in assignments.values()
        if any(_defines_exercise(file, listing) for file in files)
    ]
    for assignment_files in relevant or assignments.values():
        for login, files in group_by_top_directory(assignment_files).items():
            owner = Submission(login, login, {"username": login})
            for timestamp in (
                file for file in files if file.parts[1:] == ("timestamp.txt",) and file.location
            ):
                text = timestamp.read().decode("utf-8-sig", errors="replace")
                owner = replace(owner, submitted_at=parse_iso_time(text))
            download.assigned_files += [AssignedFile(owner, file) for file in files]
    download.records_lateness = any(owner.submitted_at for owner, _ in download.assigned_files)
    return download


def _defines_exercise(file: File, listing: Listing) -> bool:
    return (file.is_notebook or file.is_script) and has_any_definition(
        read_code(file) or "", listing.functions
    )


LMS = Lms("nbgrader", _read_download, root_names=(_SUBMITTED,))
