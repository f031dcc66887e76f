"""A result in the terms of scripts and test runners: outcomes, exit codes and JUnit XML."""

from collections import Counter
from typing import Literal

from grader.assignment.pytest_files import list_unchecked_exercises
from grader.assignment.schema import Assignment
from grader.reports.notation import format_points, join_words, replace_unprintable
from grader.reports.terminal import format_exercise, format_single_line, format_summary
from grader.results import ExerciseResult, Result

EXIT_FULL_MARKS, EXIT_LOST_POINTS, EXIT_CANNOT_GRADE = 0, 1, 2

ExerciseOutcome = Literal["passed", "failed", "excused"]

_JUNIT_TAGS_BY_OUTCOME = {"failed": "failure", "excused": "skipped"}
_JUNIT_TAGS_BY_COUNTER = {
    "tests": "testcase",
    "failures": "failure",
    "errors": "error",
    "skipped": "skipped",
}


def classify_outcome(exercise: ExerciseResult) -> ExerciseOutcome:
    """Return the test outcome of `exercise`.

    A mistake that earns full credit is "passed". An incorrect optional exercise is "excused".
    """
    if exercise.passed or exercise.score >= exercise.max_score > 0:
        return "passed"
    return "excused" if exercise.optional else "failed"


def get_exit_code(result: Result) -> int:
    """Return the exit code for `result`. Optional exercises count only if there are no others."""
    if result.status != "graded":
        return EXIT_CANNOT_GRADE
    required = [exercise for exercise in result.exercises if not exercise.optional]
    if all(classify_outcome(exercise) == "passed" for exercise in required or result.exercises):
        return EXIT_FULL_MARKS
    return EXIT_LOST_POINTS


def describe_unchecked_points(assignment: Assignment) -> str:
    """Name the graded parts of `assignment` that a self-check skips; empty if there are none."""
    whole_notebook = assignment.whole_notebook
    points_by_part = {
        "written answers": sum(question.points for question in assignment.questions),
        "running from top to bottom": whole_notebook.points if whole_notebook else 0,
    }
    parts = [
        f"{part} (worth {format_points(points)})"
        for part, points in points_by_part.items()
        if points
    ]
    parts += [f"the staff's tests of {name}" for name in list_unchecked_exercises(assignment)]
    return f"Also graded, and not checked here: {join_words(parts)}." if parts else ""


def render_junit_xml(result: Result, notebook: str) -> bytes:
    """Render `result` as a JUnit test suite named `notebook`, with a test case per exercise."""
    # Imported lazily, because a check inside a notebook writes no XML.
    from xml.etree.ElementTree import Element, SubElement, indent, tostring

    notebook = replace_unprintable(notebook)
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name=notebook)
    if result.cause:
        case = SubElement(suite, "testcase", classname=notebook, name="notebook", file=notebook)
        error = SubElement(case, "error", message=format_single_line(result.cause))
        error.text = replace_unprintable(result.cause)
    for exercise in result.exercises:
        case = SubElement(suite, "testcase", classname=notebook, name=exercise.name, file=notebook)
        properties = SubElement(case, "properties")
        for name, value in (("score", exercise.score), ("max_score", exercise.max_score)):
            SubElement(properties, "property", name=name, value=str(value))
        if tag := _JUNIT_TAGS_BY_OUTCOME.get(classify_outcome(exercise)):
            SubElement(case, tag, message=format_summary(exercise)).text = format_exercise(exercise)
    tag_counts = Counter(element.tag for element in suite.iter())
    for counter, tag in _JUNIT_TAGS_BY_COUNTER.items():
        suite.set(counter, str(tag_counts[tag]))
    indent(root)
    return bytes(tostring(root, encoding="utf-8", xml_declaration=True))
