"""Describes failed cases in full, hidden ones included. Only staff may see the descriptions."""

import sys
from typing import Any

import numpy as np

from grader.assignment.roles import get_output_name
from grader.assignment.schema import Limits
from grader.grading.comparison import Verdict
from grader.grading.evidence import build_evidence, list_outcomes
from grader.grading.exercise_runner import Attempt
from grader.grading.requests import build_arguments
from grader.grading.source_map import SourceMap
from grader.results import FailingCase

_MAX_RESULT_LENGTH = 4000  # characters of a result that could not be decoded


def list_failing_cases(attempt: Attempt, sources: SourceMap, limits: Limits) -> list[FailingCase]:
    """Return the first failed case of each share that `attempt` lost under `limits`.

    Tracebacks quote `sources`.
    """
    return [
        _describe_verdict(verdict, verdict not in attempt.public_verdicts, sources, limits)
        for verdict in attempt.first_failures
    ]


def _describe_verdict(
    verdict: Verdict, is_hidden: bool, sources: SourceMap, limits: Limits
) -> FailingCase:
    inputs, expected = verdict.case.inputs, verdict.case.expected
    instance = inputs.instance
    evidence = build_evidence(verdict, sources, limits)
    # Staff have the handout's environment. The dynamics of a parametric one follow from `inputs`.
    if instance is not inputs.handout_instance and instance.parameters is None:
        diagram = evidence.diagram.model_copy(update={"outcomes": list_outcomes(instance.mdp)})
        evidence = evidence.model_copy(update={"diagram": diagram})
    values = build_arguments(inputs)
    arguments = {
        name: values[role] for name, role in inputs.exercise.arguments.items() if role in values
    }
    per_action = "action" in inputs.exercise.arguments.values()
    outputs = [get_output_name(role, per_action) for role in inputs.exercise.returns]
    expected_tables = {
        name: forms[0] for name, forms in expected.accepted.items() if name in outputs
    }
    expected_tables |= {
        error.output: error.expected
        for error in verdict.output_errors
        if not error.output.startswith("policy")
    }
    actual: dict[str, Any] = {}
    for name, table in verdict.tables.items():
        is_deterministic = name.startswith("policy") and np.isin(table, (0, 1)).all()
        actual[name] = table.argmax(axis=-1) if is_deterministic else table
    if any(name.startswith("policy") for name in outputs):
        expected_tables["policy (one of the best)"] = expected.q.argmax(axis=-1)
    if not actual and verdict.answer and verdict.answer.results is not None:
        actual["result"] = repr(verdict.answer.results)[:_MAX_RESULT_LENGTH]
    return FailingCase(
        is_hidden=is_hidden,
        evidence=evidence,
        inputs=_format_values(arguments | dict(instance.parameters or {})),
        expected=_format_values(expected_tables),
        actual=_format_values(actual),
    )


def _format_values(values: dict[str, Any]) -> dict[str, str]:
    return {
        name: np.array2string(value, 96, separator=", ", threshold=sys.maxsize)
        if isinstance(value, np.ndarray)
        else str(value)
        for name, value in values.items()
    }
