"""Arbitrary results are serialized, decoded, judged and presented without an exception."""

import json
from collections import deque
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from grader.adapters.serialization import serialize_result
from grader.assignment.schema import Limits
from grader.grading.comparison import judge_answer
from grader.grading.decoding import Answer, list_call_indices
from grader.grading.diagnosis import diagnose_verdicts
from grader.grading.evidence import build_evidence
from grader.grading.source_map import SourceMap
from grader.submissions.statements import parse_cells
from tests.marking import get_suite

EXERCISES = [
    ("inf581", "value_iteration"),
    ("inf581", "greedy_policy"),
    ("inf581", "policy_iteration"),
    ("udacity", "q_from_v"),
    ("udacity", "policy_iteration"),
]
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3)
FORGED = st.recursive(
    SCALARS | st.lists(SCALARS, min_size=16, max_size=16) | st.just(10**400),
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.dictionaries(st.sampled_from(["dict", "other", "x"]), inner)
    ),
    max_leaves=8,
)
RETURNED = st.recursive(
    SCALARS
    | st.complex_numbers()
    | st.sampled_from([print, Ellipsis, b"x", {1}, range(16), Decimal("NaN"), int])
    | arrays.arrays(
        arrays.scalar_dtypes(),
        st.sampled_from([(), (0,), (4,), (16,), (16, 4), (4, 16), (2, 2, 4)]),
    ),
    lambda inner: (
        st.tuples(inner, inner)
        | st.lists(inner, max_size=3)
        | st.dictionaries(SCALARS, inner, max_size=3)
    ),
    max_leaves=4,
)


def get_last_public_case(assignment, name):
    return get_suite(assignment).exercises[name].public_cases[-1]


def judge_raw_result(case, raw):
    return judge_answer(
        case,
        Answer(
            results=[json.loads(json.dumps(raw))] * len(list_call_indices(case.inputs) or [None])
        ),
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("assignment", "name"), EXERCISES)
@settings(max_examples=120, derandomize=True, deadline=None)
@given(raw=FORGED | RETURNED.map(lambda value: serialize_result(value, 400)))
def test_judge_answer_arbitrary_result_fails_without_raising(assignment, name, raw):
    verdict = judge_raw_result(get_last_public_case(assignment, name), raw)
    assert not verdict.passed
    evidence = build_evidence(verdict, SourceMap(parse_cells([])), Limits())
    assert evidence.problem or evidence.comparison.worst
    assert evidence.model_dump_json()
    diagnose_verdicts([verdict], get_suite(assignment).exercises[name], list, None)


@pytest.mark.parametrize(
    "variant",
    [
        list,
        tuple,
        deque,
        iter,
        lambda v: v[:, None],
        lambda v: v.astype(complex),
        lambda v: list(map(Fraction, v)),
    ],
)
def test_judge_answer_correct_values_in_any_container_passes(variant):
    case = get_last_public_case("inf581", "value_iteration")
    assert judge_raw_result(
        case, serialize_result(variant(case.expected.accepted["values"][0]), 400)
    ).passed


@pytest.mark.parametrize("invalid_value", [np.nan, np.inf, None, "0"])
def test_judge_answer_one_non_numeric_value_fails(invalid_value):
    case = get_last_public_case("inf581", "value_iteration")
    values = case.expected.accepted["values"][0].tolist()
    values[14] = invalid_value
    assert not judge_raw_result(case, serialize_result(values, 400)).passed


def test_judge_answer_error_near_tolerance_passes_only_below_it():
    case = get_last_public_case("inf581", "value_iteration")
    expected, tolerance = case.expected.accepted["values"][0], case.expected.tolerance
    assert judge_raw_result(case, serialize_result(expected + 0.99 * tolerance, 400)).passed
    assert not judge_raw_result(case, serialize_result(expected + 1.01 * tolerance, 400)).passed
