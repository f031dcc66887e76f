"""Compares how often the student's policies and optimal ones reach the goal, for each gamma.

It uses the answers to the public cases. Grading judges discounted values, which order policies
differently from goal probabilities, so the verdict decides which points are drawn.
"""

import logging
from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from grader.grading.comparison import Verdict
from grader.grading.exercise_runner import Attempt
from grader.results import Curve, GoalChart
from grader.suite import Array, ChartBaseline, ProblemInstance, Suite

_MIN_SHORTFALL = 0.001  # the resolution of the chart's percentages


def build_goal_chart(suite: Suite, attempts: Mapping[str, Attempt]) -> GoalChart | None:
    """Return the goal chart of `attempts`, or None if `suite` has none or no policy was returned.

    An exception is logged and also gives None, because feedback must never discard a score.
    """
    try:
        return _build_chart(suite, attempts)
    except Exception as error:
        logging.getLogger(__name__).warning("The goal chart was omitted after %r", error)
        return None


def _build_chart(suite: Suite, attempts: Mapping[str, Attempt]) -> GoalChart | None:
    settings, baseline = suite.assignment.goal_chart, suite.chart_baseline
    if not settings or not baseline:
        return None
    charted = [attempts[name] for name in settings.exercises if name in attempts]
    if not any(verdict.tables for attempt in charted for verdict in attempt.public_verdicts):
        return None
    curves = [_build_curve(attempt, baseline, settings.steps) for attempt in charted]
    return GoalChart(
        gammas=baseline.gammas,
        steps=settings.steps,
        mark=settings.mark,
        curves=tuple(curve for curve in curves if set(curve.probabilities) - {None}),
        optimum=baseline.optimum,
        environment_steps=baseline.instance.step_limit,
        best_within_environment_steps=baseline.best_within_step_limit,
    )


def _build_curve(attempt: Attempt, baseline: ChartBaseline, steps: int) -> Curve:
    """Return the points of `attempt`: on `baseline` if it passed, else only those below it."""
    exercise = attempt.cases.exercise
    returns_policy = any(role.startswith("policy") for role in exercise.returns)
    label = f"your {exercise.name}" if returns_policy else f"greedy for your {exercise.name}"
    optimum = dict(zip(baseline.gammas, baseline.optimum, strict=True))
    points: dict[float, float] = {}
    for verdict in attempt.public_verdicts:
        gamma, instance = verdict.case.inputs.gamma, verdict.case.inputs.handout_instance
        if instance is not baseline.instance or gamma not in optimum:
            continue
        if attempt.passed:
            points[gamma] = optimum[gamma]
        elif not verdict.passed and (policy := _extract_policy(verdict)) is not None:
            probability = _compute_goal_probability(instance, policy.tobytes(), steps)
            if probability < optimum[gamma] - _MIN_SHORTFALL:
                points.setdefault(gamma, probability)
    return Curve(label=label, probabilities=tuple(map(points.get, baseline.gammas)))


def _extract_policy(verdict: Verdict) -> Array | None:
    """Return the policy of `verdict`, else the greedy policy for its values, else None."""
    inputs, tables = verdict.case.inputs, verdict.tables
    if "policy" in tables or not tables:
        return tables.get("policy")
    mdp, q = inputs.handout_instance.mdp, tables.get("q_values")
    if q is None:
        rows = mdp.build_transitions().transpose(1, 0, 2).reshape(-1, mdp.n_states)
        with np.errstate(all="ignore"):
            discounted = rows @ (inputs.gamma * tables["values"])
            q = discounted.reshape(mdp.n_actions, -1).T + mdp.rewards
    return np.asarray(np.eye(mdp.n_actions)[np.where(mdp.selectable, q, -np.inf).argmax(axis=1)])


@lru_cache(maxsize=1024)  # a class has few different policies
def _compute_goal_probability(instance: ProblemInstance, policy: bytes, steps: int) -> float:
    """Return the probability that `policy`, an (S, A) array, reaches a goal within `steps`."""
    mdp, outcomes = instance.mdp, instance.mdp.outcomes
    weights = np.frombuffer(policy).reshape(mdp.rewards.shape)[outcomes.state, outcomes.action]
    # A Markov chain in which goals absorb and every other terminating outcome leaves the chain.
    is_goal = np.isin(np.arange(mdp.n_states), instance.goals)
    is_kept = ~is_goal[outcomes.state] & (is_goal[outcomes.next_state] | ~outcomes.terminated)
    chain = np.diag(is_goal.astype(float))
    probabilities = weights * outcomes.probability * is_kept
    np.add.at(chain, (outcomes.state, outcomes.next_state), probabilities)
    return float(np.linalg.matrix_power(chain, steps)[instance.starts[0]] @ is_goal)
