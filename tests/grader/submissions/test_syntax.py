"""Recognition of a handout's angle-bracket placeholders."""

import pytest

from grader.submissions.syntax import is_unfilled_template


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("<YOUR CODE>\n    return <YOUR CODE>", True),
        ("if is_terminal(s):\n        return 0\n    return < YOUR CODE >", True),
        ("V[s] = <YOUR CODE HERE >  # a number\n    return abs(V[s])", True),
        ('"""Solve it."""\n    <YOUR CODE: the loop>\n    return V, policy', True),
        ("<YOUR CODE>\n    return max(V)", False),
        ("# V = <YOUR CODE>\n    return max(V", False),
        ("if s < 0 or s > 9\n        return 0", False),
        ("return s <> 0", False),
    ],
)
def test_is_unfilled_template_requires_placeholder_without_answer(body, expected):
    assert is_unfilled_template(f"def solve(V, s):\n    {body}") is expected
