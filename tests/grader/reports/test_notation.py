import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from grader.reports.notation import format_compact_number, format_number, format_probability


@settings(derandomize=True)
@given(st.floats())
def test_format_compact_number_any_float_fits_seven_characters(value):
    assert len(format_compact_number(value)) <= 7


@pytest.mark.parametrize(
    ("value", "expected"), [(-0.0, "0"), (-1e-9, "-1e-09"), (math.nan, "NaN"), (-math.inf, "-inf")]
)
def test_format_number_special_values_are_normalized(value, expected):
    assert format_number(value) == expected


@pytest.mark.parametrize(
    ("value", "expected"), [(1 / 3, "1/3"), (0.25, "0.25"), (1.0, "1"), (0.123456, "0.123")]
)
def test_format_probability_repeating_decimal_becomes_fraction(value, expected):
    assert format_probability(value) == expected
