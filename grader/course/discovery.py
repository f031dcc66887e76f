"""From a directory, a zip or one notebook to one submission for each student."""

import sys
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from functools import partial
from importlib.machinery import PathFinder
from pathlib import Path
from tempfile import TemporaryDirectory

from grader.course.lms.groups import read_groups, share_submissions
from grader.course.lms.matching import apply_roster, list_group_warnings
from grader.course.lms.records import AssignedFile, Download, Listing
from grader.course.lms.registry import detect_layout, read_roster
from grader.errors import InputError, UngradableSubmissionError
from grader.sandbox.installation import OWN_PACKAGES
from grader.submissions.archives import list_files
from grader.submissions.code_search import (
    find_imported_names,
    has_any_definition,
    is_candidate_submission,
    read_code,
)
from grader.submissions.exercise_files import FilePatterns, choose_exercise_files
from grader.submissions.helper_files import (
    MAX_HELPER_BYTES,
    FileFinder,
    create_list_finder,
    create_sibling_finder,
    enforce_helper_limits,
    find_named_helpers,
    find_own_helpers,
    inspect_file,
)
from grader.submissions.submission import (
    PLAIN_DATA_SUFFIXES,
    File,
    Submission,
    SubmissionFiles,
    SubmissionSet,
    group_by_top_directory,
    is_zip_name,
)


@contextmanager
def open_class(
    source: Path,
    functions: Collection[str],
    ignore: Collection[Path] = (),
    unpack_in: Path | None = None,
    *,
    submission_file: str | None = None,
    file_patterns: FilePatterns | None = None,
    roster: Path | None = None,
    groups: Path | None = None,
) -> Iterator[SubmissionSet]:
    """Yield the submissions in `source`, which can be loaded until the block ends.

    `functions` are the exercises' names, and `submission_file` is a pattern for the file to grade.
    `file_patterns` holds the exercises' own patterns, if submissions have several such files.
    The paths in `ignore` are skipped, and zips are unpacked under `unpack_in`. The file `roster`
    adds names, times and absent students; `groups` gives each member their group's submission.
    """
    class_roster = read_roster(roster) if roster else None
    group_roster = read_groups(groups, class_roster) if groups else None
    patterns = file_patterns or dict.fromkeys(functions)
    with _open_source(source, patterns, submission_file, ignore, unpack_in) as submission_set:
        download_names = {each.student: each.name for each in submission_set.submissions}
        if class_roster:
            submission_set = apply_roster(class_roster, submission_set)
        if group_roster:
            submission_set = share_submissions(group_roster, submission_set, download_names)
        if class_roster:
            warnings = list_group_warnings(class_roster, submission_set.submissions)
            submission_set = replace(submission_set, warnings=[*submission_set.warnings, *warnings])
        yield submission_set


def load_single_submission(
    path: Path,
    functions: Collection[str],
    submission_file: str | None = None,
    file_patterns: FilePatterns | None = None,
) -> SubmissionFiles:
    """Read one student's notebook, script, directory or zip at `path`.

    The other parameters are as for `open_class`. Raises UngradableSubmissionError if there is no
    readable file to grade.
    """
    patterns = file_patterns or dict.fromkeys(functions)
    if not path.is_dir() and not (file := inspect_file(path)).is_zip:
        return _read_single_file(path, file, patterns).submissions[0].load()
    with TemporaryDirectory(prefix="dpgrade-intake-") as temporary_directory:
        files = list_files(path, Path(temporary_directory), ())
        if not files:
            raise UngradableSubmissionError(f"{path} is empty.")
        return _build_submission(
            _assign_files(path.name, files), patterns, submission_file, None
        ).load()


@contextmanager
def _open_source(
    source: Path,
    functions: FilePatterns,
    submission_file: str | None,
    ignore: Collection[Path],
    unpack_in: Path | None,
) -> Iterator[SubmissionSet]:
    if not source.is_dir() and not (file := inspect_file(source)).is_zip:
        yield _read_single_file(source, file, functions)
        return
    with TemporaryDirectory(prefix="dpgrade-intake-", dir=unpack_in) as temporary_directory:
        files = list_files(source, Path(temporary_directory), ignore)
        layout, download = detect_layout(
            Listing(files, source.resolve().name, functions, submission_file)
        )
        submission_set = _collect_submissions(layout, download, functions, submission_file)
        if not submission_set.submissions:
            problems = "".join(
                f" {file.origin} {file.problem}" for file in files[:5] if file.problem
            )
            raise InputError(
                f"{source} holds no notebook (.ipynb), and no script that answers an "
                f"exercise.{problems}"
            )
        yield submission_set


def _read_single_file(source: Path, file: File, functions: FilePatterns) -> SubmissionSet:
    if not (file.is_notebook or file.is_script):
        raise InputError(
            f"{source} is not a directory, a .zip, a notebook or a script. "
            "If it is an archive, unpack it."
        )
    find_sibling = create_sibling_finder(source)

    def find_shared(name: str) -> list[File]:
        return [other for other in find_sibling(name) if _can_be_shared(other, functions)]

    submission = _build_submission(_assign_files(file.stem, [file]), functions, None, find_shared)
    return SubmissionSet("one notebook", [submission], [])


def _assign_files(student: str, files: list[File]) -> list[AssignedFile]:
    return [AssignedFile(Submission(student, student), file) for file in files]


def _collect_submissions(
    layout: str, download: Download, functions: FilePatterns, submission_file: str | None
) -> SubmissionSet:
    """Group `download` by student. An unassigned file or directory is named after its student."""
    top_files = [file for file in download.unassigned_files if len(file.parts) == 1]
    flat = {file: file.stem for file in top_files if is_candidate_submission(file, functions)}
    flat |= {file: file.name[:-4] for file in top_files if file.is_zip}
    directories = group_by_top_directory(download.unassigned_files)
    student_directories = {
        name
        for name, files in directories.items()
        if is_zip_name(name) or any(is_candidate_submission(file, functions) for file in files)
    }
    has_directory_each = not layout and len(student_directories) > len(flat)
    if has_directory_each:
        student_directories = set(directories)

    by_student = defaultdict(list)
    for assigned in download.assigned_files:
        by_student[assigned.owner.student].append(assigned)
    for name in sorted(student_directories):
        student = name[:-4] if is_zip_name(name) else name
        by_student[student] += _assign_files(student, directories[name])
    for file, student in flat.items():
        by_student[student] += _assign_files(student, [file])

    remaining = [
        file
        for file in download.unassigned_files
        if file not in flat and file.parts[0] not in student_directories
    ]
    shared = [file for file in remaining if _can_be_shared(file, functions)]
    find_any = create_list_finder(shared)

    def find_shared(student: str, name: str) -> list[File]:
        """Exclude a file that is named after another student, even if it defines no exercise."""
        return [
            file
            for file in find_any(name)
            if file.stem == student or file.parts[1:] or file.stem not in by_student
        ]

    submissions = [
        _build_submission(
            files, functions, submission_file, partial(find_shared, student) if shared else None
        )
        for student, files in sorted(by_student.items())
    ]
    parts = [part for each in submissions for part in (each, *each.by_exercise.values()) if part]
    used = {file.origin for part in parts for file in part.helpers}
    return SubmissionSet(
        layout or ("one folder per student" if has_directory_each else "one notebook per student"),
        submissions,
        unassigned_files=sorted(file.origin for file in remaining if file.origin not in used),
        absent=[each for each in download.absent if each.student not in by_student],
        records_lateness=download.records_lateness,
    )


def _can_be_shared(file: File, functions: Collection[str]) -> bool:
    """Return whether the class may read `file`: no answers, and no table, which may hold marks."""
    if (
        file.is_notebook
        or file.size > MAX_HELPER_BYTES
        or not file.name.lower().endswith((".py", *PLAIN_DATA_SUFFIXES))
    ):
        return False
    if _shadows_library(file):
        return False
    try:
        return not has_any_definition(file.read().decode("utf-8-sig", errors="replace"), functions)
    except UngradableSubmissionError:
        return False


def _shadows_library(file: File) -> bool:
    """Return whether `file`, beside a notebook, would shadow a standard or installed module."""
    if not file.is_script or file.parts[1:] not in ((), ("__init__.py",)):
        return False
    name = file.parts[0].removesuffix(".py")
    if name in OWN_PACKAGES:  # not libraries for students
        return False
    # The current directory is on sys.path under `python -m`, and may be the submissions directory.
    spec = PathFinder.find_spec(
        name, [entry for entry in sys.path if Path(entry).resolve() != Path.cwd()]
    )
    return name in sys.stdlib_module_names or bool(spec and spec.origin)


def _build_submission(
    assigned_files: list[AssignedFile],
    functions: FilePatterns,
    submission_file: str | None,
    find_shared: FileFinder | None,
) -> Submission:
    # If each exercise has its own file, one file's upload does not supersede another's.
    has_several_files = any(functions.values())
    assigned_files = _drop_superseded_files(assigned_files, () if has_several_files else functions)
    files = [file for _, file in assigned_files]

    def build_part(notebook: File) -> Submission:
        own_files = find_own_helpers(notebook, files)
        helpers = {file.parts: file for file in own_files}
        if find_shared:
            helpers = {
                file.parts: file
                for file in find_named_helpers(notebook.with_parts(notebook.name), find_shared)
            } | helpers
        owner = _get_owner(notebook, own_files, assigned_files)
        return replace(
            owner, notebook=notebook, helpers=enforce_helper_limits(list(helpers.values()))
        )

    try:
        chosen = choose_exercise_files(files, functions, submission_file)
        parts = {file: build_part(file) for file in dict.fromkeys(chosen.values()) if file}
    except UngradableSubmissionError as error:
        return replace(assigned_files[0].owner, problem=str(error))
    main = latest = next(iter(parts.values()))
    if _list_upload_times(assigned_files):
        latest = max(parts.values(), key=lambda part: part.submitted_at or datetime.min)
    return replace(
        latest,
        notebook=main.notebook,
        helpers=main.helpers,
        late=any(part.late for part in parts.values()),
        by_exercise={
            name: parts[file] if file else None
            for name, file in chosen.items()
            if file != main.notebook
        },
    )


def _list_upload_times(assigned_files: list[AssignedFile]) -> list[datetime]:
    """Return the distinct times of `assigned_files`, latest first, if all are comparable."""
    times = [owner.submitted_at for owner, _ in assigned_files if owner.submitted_at]
    is_comparable = (
        len(times) == len(assigned_files) and len({time.tzinfo is None for time in times}) == 1
    )
    return sorted(set(times), reverse=True) if is_comparable else []


def _drop_superseded_files(
    assigned_files: list[AssignedFile], functions: Collection[str]
) -> list[AssignedFile]:
    """Keep the latest version of each path, and of the answers only the latest upload.

    A later upload without answers, such as a PDF, adds to the submission and does not replace it.
    """
    times = _list_upload_times(assigned_files)
    if len(times) < 2:
        return assigned_files
    kept: list[AssignedFile] = []
    answer_code: list[str] = []
    for time in times:
        kept_paths = {file.parts for _, file in kept}
        has_answers, imported = bool(answer_code), find_imported_names("\n".join(answer_code))
        for owner, file in assigned_files:
            if owner.submitted_at != time or file.parts in kept_paths:
                continue
            code = read_code(file) if file.is_notebook or file.is_script or file.is_zip else ""
            # An unreadable file may be the answer.
            is_answer = code is None or has_any_definition(code, functions)
            if not (is_answer and has_answers) or (file.is_script and file.stem in imported):
                kept.append(AssignedFile(owner, file))
                answer_code += [code or ""] if is_answer else []
    return kept


def _get_owner(
    notebook: File, helpers: tuple[File, ...], assigned_files: list[AssignedFile]
) -> Submission:
    """Return the owner of `notebook`, with the time of the last upload that its code depends on."""
    owners = {file.origin: owner for owner, file in assigned_files}
    owner = owners[notebook.origin]
    if len(_list_upload_times(assigned_files)) < 2:
        return owner
    dependencies = [
        notebook,
        *find_named_helpers(notebook.with_parts(notebook.name), create_list_finder(helpers)),
    ]
    return replace(
        owner,
        submitted_at=max(filter(None, (owners[file.origin].submitted_at for file in dependencies))),
    )
