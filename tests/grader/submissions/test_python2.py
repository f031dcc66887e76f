"""The conversion of Python 2 syntax."""

import pytest

from grader.submissions.python2 import convert_python2


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ('print "a#b", x  # note\n', 'print("a#b", x  )\n'),
        ("if x: print x,\nprinter = 1\n", "if x: print(x,)\nprinter = 1\n"),
        ("print f(1,\n2)\ny = 1", "print(f(1,\n2))\ny = 1"),
        ("if x:\n\ty = 1\n        z = 2\n", "if x:\n        y = 1\n        z = 2\n"),
    ],
)
def test_convert_python2_print_or_tabs_becomes_python3(source, expected):
    assert convert_python2(source) == expected


@pytest.mark.parametrize("source", ["if x:\n\tprint(x, end='')\n", "print x +\n"])
def test_convert_python2_valid_or_unconvertible_source_is_unchanged(source):
    assert convert_python2(source) == source
