"""Grades notebooks in the test process, and caches kernel launchers and suites between tests."""

import atexit
from functools import cache

import pytest

from grader.algorithms.loading import load_assignment
from grader.algorithms.suite_building import build_suite
from grader.grading.pipeline import grade_submission
from grader.sandbox.backends import SandboxPolicy, select_backend
from grader.sandbox.launcher import KernelLauncher
from grader.submissions.submission import SubmissionFiles


@cache
def get_launcher(contain=True):
    policy = SandboxPolicy.IF_AVAILABLE if contain else SandboxPolicy.DISABLED
    launcher = KernelLauncher(select_backend(policy))
    atexit.register(launcher.close)
    return launcher


@cache
def get_suite(assignment="inf581", seed=1, cpu_seconds=None, submission_seconds=None):
    settings = load_assignment(str(assignment))
    if cpu_seconds:
        limits = settings.limits.model_copy(
            update={"cpu_seconds": cpu_seconds, "wall_seconds": 2 * cpu_seconds}
        )
        settings = settings.model_copy(update={"limits": limits})
    if submission_seconds:
        limits = settings.limits.model_copy(update={"submission_seconds": submission_seconds})
        settings = settings.model_copy(update={"limits": limits})
    return build_suite(settings, seed)


def grade_notebook(
    content,
    assignment="inf581",
    *,
    seed=1,
    cpu_seconds=None,
    submission_seconds=None,
    contain=True,
    helpers=None,
    filename="lab.ipynb",
    **options,
):
    submission = SubmissionFiles(filename, content, helpers or {})
    return grade_submission(
        "ada",
        submission,
        get_suite(assignment, seed, cpu_seconds, submission_seconds),
        get_launcher(contain),
        **options,
    )


def get_failed_exercises(result):
    """Return the mistake id, or None, of each exercise that failed in `result`."""
    assert result.status == "graded", result.cause
    return {exercise.name: exercise.mistake for exercise in result.exercises if not exercise.passed}


def get_exercise_result(result, name):
    return next(exercise for exercise in result.exercises if exercise.name == name)


def mark_slow_after_first(*values):
    """Return `values` as test parameters, of which only the first runs without `-m slow`."""
    return [values[0], *(pytest.param(value, marks=pytest.mark.slow) for value in values[1:])]
