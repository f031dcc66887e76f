"""Selects the files of a submission whose exercises are spread over several notebooks or scripts.

`patterns` maps each exercise to its `file` setting, or to None if it has none.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from grader.errors import UngradableSubmissionError
from grader.submissions.archives import list_files
from grader.submissions.code_search import has_any_definition, read_code
from grader.submissions.file_selection import choose_notebook, is_course_solution, match_files
from grader.submissions.helper_files import inspect_file, load_submission_files
from grader.submissions.submission import File, SubmissionFiles

FilePatterns = Mapping[str, str | None]
_ANY_FILE = "*"


def choose_exercise_files(
    files: Sequence[File],
    patterns: FilePatterns,
    submission_file: str | None,
    preferred: File | None = None,
) -> dict[str, File | None]:
    """Return the one of `files` to grade for each exercise in `patterns`; None if it is missing.

    Exercises without a pattern share the file that `submission_file` or the content selects. The
    file `preferred` wins wherever it is a candidate. At least one exercise gets a file. Raises
    UngradableSubmissionError if a choice would be a guess.
    """
    shared_names = [name for name, pattern in patterns.items() if not pattern]
    if len(shared_names) == len(patterns):
        return dict.fromkeys(patterns, choose_notebook(files, shared_names, submission_file))
    selector = _FileSelector(files, patterns, submission_file, preferred)
    chosen = selector.choose_files()
    if not any(chosen.values()):
        fallback = preferred or choose_notebook(files, list(patterns), submission_file)
        return dict.fromkeys(patterns, fallback)
    return chosen


class _FileSelector:
    """Selects by file name first, and by content for the exercises whose file was renamed."""

    def __init__(
        self,
        files: Sequence[File],
        patterns: FilePatterns,
        submission_file: str | None,
        preferred: File | None,
    ) -> None:
        codes = {file: read_code(file) for file in files if file.is_notebook or file.is_script}
        self._definitions = {
            file: {name for name in patterns if has_any_definition(code or "", [name])}
            for file, code in codes.items()
        }
        self._unreadable = [f for f, code in codes.items() if code is None and f.is_notebook]
        self._patterns = {name: pattern or submission_file for name, pattern in patterns.items()}
        self._shared_names = [name for name, pattern in patterns.items() if not pattern]
        self._preferred = preferred
        self._chosen: dict[str, File] = {}

    def choose_files(self) -> dict[str, File | None]:
        if self._preferred and self._is_combined(self._preferred):
            return dict.fromkeys(self._patterns, self._preferred)
        for name, pattern in self._patterns.items():
            if pattern and pattern != _ANY_FILE:
                self._choose_file(name, match_files(list(self._definitions), pattern))
        for _ in range(2):  # the first pass may show which exercise a file with several is for
            for name in self._list_unassigned():
                candidates = self._list_candidates(name)
                unambiguous = [f for f in candidates if not self._list_conflicts(name, f)]
                self._choose_file(name, unambiguous)
        for name in self._list_unassigned():
            for file in [*self._list_candidates(name), *self._unreadable]:
                if file not in self._chosen.values():
                    raise UngradableSubmissionError(
                        f'No file matches "{self._patterns[name] or _ANY_FILE}", and {file.origin} '
                        f"may or may not be the one to grade for {name}. Rename or remove it."
                    )
        return {name: self._chosen.get(name) for name in self._patterns}

    def _choose_file(self, name: str, candidates: list[File]) -> None:
        if self._preferred and self._preferred in candidates:
            self._chosen[name] = self._preferred
        elif candidates:
            pattern = None if self._patterns[name] == _ANY_FILE else self._patterns[name]
            self._chosen[name] = choose_notebook(candidates, self._get_group(name), pattern)

    def _get_group(self, name: str) -> list[str]:
        return self._shared_names if name in self._shared_names else [name]

    def _list_unassigned(self) -> list[str]:
        return [name for name in self._patterns if name not in self._chosen]

    def _is_combined(self, file: File) -> bool:
        """Return whether `file` defines every exercise, and is named after none of them."""
        patterns = {pattern for pattern in self._patterns.values() if pattern} - {_ANY_FILE}
        is_named = any(match_files([file], pattern) for pattern in patterns)
        return self._definitions.get(file) == self._patterns.keys() and not is_named

    def _list_candidates(self, name: str) -> list[File]:
        """Return the files that define exercise `name`, except other exercises' model solutions."""
        others = {p for p in self._patterns.values() if p} - {self._patterns[name], _ANY_FILE}
        return [
            file
            for file, names in self._definitions.items()
            if names.intersection(self._get_group(name))
            and not any(is_course_solution(file, pattern) for pattern in others)
        ]

    def _list_conflicts(self, name: str, file: File) -> list[str]:
        """Return the exercises that `file` may be for, and whose handout may supply `name`."""
        is_only_candidate = self._list_candidates(name) == [file]
        if self._patterns[name] == _ANY_FILE or (self._is_combined(file) and is_only_candidate):
            return []
        return [
            other
            for other in self._definitions[file]
            if self._patterns[other] not in (self._patterns[name], _ANY_FILE)
            and self._chosen.get(other, file) == file
        ]


def load_exercise_files(
    chosen: Mapping[str, File | None],
    load_file: Callable[[File], SubmissionFiles],
    main_file: File | None = None,
) -> SubmissionFiles:
    """Return the submission of the `chosen` files, each read once with `load_file`.

    `main_file` is the first of them by default.
    """
    main_file = main_file or next(filter(None, chosen.values()))
    loaded = {file: load_file(file) for file in {main_file, *chosen.values()} if file}
    by_exercise = {
        name: loaded[file] if file else None for name, file in chosen.items() if file != main_file
    }
    return replace(loaded[main_file], by_exercise=by_exercise)


def load_local_submission(
    path: Path, patterns: FilePatterns, submission_file: str | None
) -> SubmissionFiles:
    """Read the submission in the directory `path`, or the file `path` and those beside it.

    `patterns` and `submission_file` are as for `choose_exercise_files`.
    """
    if path.is_dir():
        with TemporaryDirectory(prefix="dpgrade-intake-") as scratch_directory:
            files = list_files(path, Path(scratch_directory), ())
            if not files:
                raise UngradableSubmissionError(f"{path} is empty.")
            chosen = choose_exercise_files(files, patterns, submission_file)
            return load_exercise_files(chosen, _load_local_file)
    if not any(patterns.values()):
        return load_submission_files(path)
    preferred = inspect_file(path)
    siblings = [
        inspect_file(other)
        for other in sorted(path.parent.iterdir())
        if other.is_file() and other.name != path.name and not other.name.startswith(".")
    ]
    chosen = choose_exercise_files([preferred, *siblings], patterns, submission_file, preferred)
    return load_exercise_files(chosen, _load_local_file, preferred)


def _load_local_file(file: File) -> SubmissionFiles:
    if file.location is None:
        raise UngradableSubmissionError(f"{file.origin} {file.problem}")
    return replace(load_submission_files(file.location), filename=file.name)
