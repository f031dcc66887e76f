"""The test files of pytest exercises: which may be given to students, and reading them."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from grader.assignment.schema import Assignment, PytestExercise
from grader.errors import InputError


def validate_pytest_exercises(assignment: Assignment) -> Iterator[str]:
    """Yield the problems of the pytest exercises of `assignment`."""
    exercises = assignment.pytest_exercises
    student_paths = {
        *(PurePosixPath(path).as_posix().casefold() for path in assignment.public_files),
        *(path.casefold() for exercise in exercises for path in exercise.public_paths),
    }
    for exercise in exercises:
        key = f"pytest_exercises[{exercise.name}]"
        if exercise.sources:
            yield f"{key}.sources: no such setting; remove it"
        if not (exercise.public_tests or exercise.private_tests or exercise.hidden_tests):
            yield f"{key}: has no tests; give public_tests, private_tests or hidden_tests"
        for path in exercise.staff_paths:
            if path.casefold() in student_paths:
                yield (
                    f"{key}: {path} is for staff only, but public_tests or public_files would give "
                    "it to students; move its public part to another file"
                )


def read_test_sources(assignment: Assignment, directory: Path) -> Assignment:
    """Return `assignment` with the sources of its tests, which are in `directory`.

    Staff files may be absent, as they are in a student's copy. Raises InputError.
    """
    exercises = []
    for exercise in assignment.pytest_exercises:
        sources = {}
        present_paths = [path for path in exercise.staff_paths if (directory / path).exists()]
        for path in (*exercise.public_paths, *present_paths):
            try:
                sources[path] = (directory / path).read_text(encoding="utf-8-sig")
            except (OSError, UnicodeDecodeError):
                raise InputError(
                    f"pytest_exercises[{exercise.name}]: {path} is not a UTF-8 text file in "
                    f"{directory}. Give its path relative to the assignment file."
                ) from None
        exercises.append(exercise.model_copy(update={"sources": sources}))
    return assignment.model_copy(update={"pytest_exercises": tuple(exercises)})


def collect_test_files(assignment: Assignment, *, for_staff: bool) -> dict[str, bytes]:
    """Return the public test files of `assignment` by path, and the others too if `for_staff`."""
    files: dict[str, bytes] = {}
    for exercise in assignment.pytest_exercises:
        files |= exercise.encode_sources(exercise.sources if for_staff else exercise.public_paths)
    return files


def require_staff_files(assignment: Assignment) -> None:
    """Raise InputError if `assignment` was read without one of its staff files."""
    for exercise in assignment.pytest_exercises:
        if missing_paths := _list_missing_paths(exercise):
            raise InputError(
                f"pytest_exercises[{exercise.name}]: {missing_paths[0]} is not beside the "
                "assignment file. Use the staff's copy of the assignment, or correct the path."
            )


def drop_unavailable_tests(assignment: Assignment) -> Assignment:
    """Return what a self-check can grade of `assignment`.

    An exercise that lacks a staff file keeps only its public tests, and is dropped if it has none.
    """
    public_only = dict.fromkeys(("private_tests", "hidden_tests", "private_files"), ())
    exercises = tuple(
        exercise.model_copy(update=public_only) if _list_missing_paths(exercise) else exercise
        for exercise in assignment.pytest_exercises
        if exercise.public_tests or not _list_missing_paths(exercise)
    )
    return assignment.model_copy(update={"pytest_exercises": exercises})


def list_unchecked_exercises(assignment: Assignment) -> list[str]:
    """Return the names of the exercises of `assignment` whose staff files are absent."""
    return [each.name for each in assignment.pytest_exercises if _list_missing_paths(each)]


def _list_missing_paths(exercise: PytestExercise) -> list[str]:
    return [path for path in exercise.staff_paths if path not in exercise.sources]
