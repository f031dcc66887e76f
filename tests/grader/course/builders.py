"""Builders of a small assignment and result, for tests that need no kernel."""

from grader.assignment.schema import Assignment
from grader.results import ExerciseResult, Result, WrittenAnswer

DEADLINE = {
    "due": "2026-10-24T23:59:00",
    "timezone": "Europe/Paris",
    "penalty_per_day": 0.1,
    "max_penalty": 0.5,
}
QUESTION = {"name": "gamma", "title": "Gamma", "marker": "What is the discount factor", "points": 2}


def build_assignment(**overrides):
    exercise = {
        "algorithm": "value_iteration",
        "arguments": {"gamma": "gamma"},
        "returns": ["values"],
        "points": 4,
    }
    settings = {
        "title": "Lab",
        "rewards": "state",
        "environments": [{"id": "FrozenLake-v1"}],
        "exercises": [exercise | {"name": "first"}, exercise | {"name": "second"}],
        "questions": [QUESTION],
        "deadline": DEADLINE,
    }
    return Assignment.model_validate(settings | overrides)


def build_result(**overrides):
    """Return a result with scores of 4/4 and 2/4 and one written answer, plus `overrides`."""
    exercises = tuple(
        ExerciseResult(name=name, title=name, score=score, max_score=4, passed=score == 4)
        for name, score in (("first", 4), ("second", 2))
    )
    answers = (WrittenAnswer(name="gamma", title="Gamma", text="It weighs the future."),)
    result = Result(
        student="ada", status="graded", score=6, max_score=8, exercises=exercises, answers=answers
    )
    return result.model_copy(update=overrides)
