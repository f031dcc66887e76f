"""Selects the file to grade among one student's files."""

import re
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from hashlib import sha256

from grader.errors import UngradableSubmissionError
from grader.submissions.code_search import (
    find_imported_names,
    find_run_notebooks,
    has_any_definition,
    read_code,
)
from grader.submissions.submission import File, sanitize_filename

# What Canvas, browsers, Colab, Jupyter and file managers add to the name of a second copy.
_COPY_AFFIX = re.compile(r"^copy_of_|(-\d{1,2}|_?\(\d+\)|[_-]+copy_?\d*){1,4}(?=\.\w+$)")
_SOLUTION_WORD = re.compile(
    r"[_.(\[-]{0,3}(solutions?|solved|soln|answers?(_?key)?|(muster)?l(ö|oe)sung(en)?"
    r"|corrig[eé]|soluci[oó]n|(?<![a-z])sols?(?![a-z]))[)\]]?"
)


def choose_notebook(
    files: Sequence[File], functions: Collection[str], submission_file: str | None = None
) -> File:
    """Return the notebook or script among one student's `files` that implements `functions`.

    Files that match `submission_file`, a name or glob, take precedence. Without a match, the
    content decides. Raises UngradableSubmissionError if the choice would be a guess.
    """
    candidates = [file for file in files if file.is_notebook or file.is_script]
    matches = match_files(candidates, submission_file) if submission_file else []
    candidates = matches or candidates
    if len(candidates) > 1:
        candidates = _filter_by_content(candidates, functions)
    if not candidates:
        raise UngradableSubmissionError(_describe_missing_notebook(files))
    if len(candidates) > 1:
        setting = f'submission_file = "{submission_file}"'
        if not submission_file:
            advice = "Remove all but one, or set submission_file in the assignment."
        elif matches:
            advice = f"Each matches {setting}. Remove all but one."
        else:
            advice = f"None matches {setting}. Rename the one to grade."
        raise UngradableSubmissionError(
            f"{len(candidates)} files could be the one to grade: {_format_file_list(candidates)}. "
            f"{advice}"
        )
    (chosen,) = candidates
    if submission_file and is_course_solution(chosen, submission_file):
        raise UngradableSubmissionError(
            f"{chosen.origin} is named like the course's solution, and there is no other file for "
            f'submission_file = "{submission_file}". If the student wrote it, rename it.'
        )
    if chosen.problem:
        raise UngradableSubmissionError(f"{chosen.origin} {chosen.problem}")
    return chosen


def match_files(files: Sequence[File], pattern: str) -> list[File]:
    """Return the `files` whose name matches the last component of `pattern`.

    If some are also in the directories that `pattern` names, return the least nested of those, so
    that a copy under `build/` does not count.
    """
    *directories, name_pattern = pattern.split("/")
    matches = [file for file in files if _matches_pattern(file.name, name_pattern)]
    suffix = _normalize_name("/".join(["", *directories]))
    in_directory = [
        file
        for file in matches
        if _normalize_name("/".join(["", *file.parts[:-1]])).endswith(suffix)
    ]
    if not (directories and in_directory):
        return matches
    min_depth = min(len(file.parts) for file in in_directory)
    return [file for file in in_directory if len(file.parts) == min_depth]


def _normalize_name(name: str) -> str:
    """Return `name` without the differences in case, spaces and suffix that a download causes."""
    return re.sub(r"(?<=\.ipynb)\.(txt|json)$", "", sanitize_filename(name).casefold()).replace(
        " ", "_"
    )


def _matches_pattern(name: str, pattern: str) -> bool:
    if braces := re.fullmatch(r"(.*?)\{([^{}]*,[^{}]*)\}(.*)", pattern):
        before, choices, after = braces.groups()
        return any(_matches_pattern(name, before + each + after) for each in choices.split(","))
    name, pattern = _normalize_name(name), _normalize_name(pattern)
    # A copy number may follow a name that itself ends in a number, as in lab-2-1.ipynb.
    names = {
        name,
        _COPY_AFFIX.sub("", name),
        re.sub(r"(-\d{1,2})?(_?\(\d+\))?(?=\.\w+$)", "", name),
    }
    return pattern in names or any(fnmatchcase(variant, pattern) for variant in names)


def is_course_solution(file: File, pattern: str) -> bool:
    """Return whether `file` is named `pattern` plus a word for "solution", or that word alone.

    The word may also be a directory's name. Other names, such as ada_solution, are the student's.
    """
    if _SOLUTION_WORD.search(_normalize_name(pattern)):
        return False
    pattern = pattern.rpartition("/")[2]
    if any(_SOLUTION_WORD.fullmatch(_normalize_name(directory)) for directory in file.parts[:-1]):
        return True
    remainder, word_count = _SOLUTION_WORD.subn("", _normalize_name(file.name))
    is_word_only = _COPY_AFFIX.sub("", remainder) in (".ipynb", ".py")
    return word_count > 0 and (is_word_only or _matches_pattern(remainder.lstrip("_-"), pattern))


def _filter_by_content(files: list[File], functions: Collection[str]) -> list[File]:
    """Return the `files` that implement `functions`, without helpers, duplicates and exports."""
    code_by_file = {file: read_code(file) for file in files}
    # A damaged notebook may be the intended submission, so it remains a candidate.
    damaged = [file for file, code in code_by_file.items() if code is None and file.is_notebook]
    codes = {file: code for file, code in code_by_file.items() if code is not None}
    imports = {file: find_imported_names(code) for file, code in codes.items()}
    implementations = [file for file, code in codes.items() if has_any_definition(code, functions)]
    stems = {file.stem for file in implementations} | {
        directory for file in implementations for directory in file.parts[-2:-1]
    }
    defining = set(implementations)
    implementations += [
        file
        for file in codes
        if file.is_notebook and file not in defining and imports[file] & stems
    ]
    if not implementations:
        return [file for file in files if file.is_notebook] or files
    imported = {word for file in implementations for word in imports[file]}
    run_notebooks = {
        name for file in implementations for name in find_run_notebooks(codes[file]) - {file.name}
    }
    entry_points = [
        file
        for file in implementations
        if file.name not in run_notebooks and not _is_imported(file, imported)
    ] or implementations
    first_copies = {
        _compute_fingerprint(file, codes[file]): file for file in reversed(entry_points)
    }
    distinct = list(reversed(first_copies.values()))
    notebooks = {_extract_indented_lines(codes[file]) for file in distinct if file.is_notebook}
    exports = {
        file
        for file in distinct
        if file.is_script and _extract_indented_lines(codes[file]) in notebooks
    }
    return [file for file in distinct if file not in exports] + damaged


def _is_imported(file: File, imported: set[str]) -> bool:
    return file.is_script and not imported.isdisjoint([file.stem, *file.parts[-2:-1]])


def _compute_fingerprint(file: File, code: str) -> object:
    """Return a value that is equal for duplicates.

    Notebooks are compared in full, because the written answers are outside their `code`.
    """
    return sha256(file.read()).digest() if file.is_notebook else code


def _extract_indented_lines(code: str) -> tuple[str, ...]:
    """Return the indented lines of `code`, which an export to a script leaves unchanged."""
    return tuple(line.rstrip() for line in code.split("\n") if line[:1].isspace() and line.strip())


def _describe_missing_notebook(files: Sequence[File]) -> str:
    for file in files:
        if file.problem and (file.is_zip or not file.name):
            return f"{file.origin} {file.problem}"
    if named := [file for file in files if file.name]:
        return (
            f"No notebook (.ipynb) or script (.py) was submitted, only {_format_file_list(named)}."
        )
    return f"{files[0].origin} is empty."


def _format_file_list(files: Sequence[File]) -> str:
    suffix = f" and {len(files) - 5} more" if len(files) > 5 else ""
    return ", ".join(file.origin for file in files[:5]) + suffix
