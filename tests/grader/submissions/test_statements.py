import ast
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from IPython.core.inputtransformer2 import TransformerManager

from grader.submissions.statements import parse_cells
from grader.submissions.submission import Cell


def parse_cell(source):
    return parse_cells([Cell(1, "code", source)])


@pytest.mark.parametrize(
    ("version", "source"),
    [
        ((3, 12), 'def f(d):\n    print(f"{d["a"]}")'),
        ((3, 12), "x = f\"{'\\n'.join(y)}\""),
        ((3, 12), '%cd src\nx = f"{\ny\n}"'),
        ((3, 12), "def f[T](x: T): ..."),
        ((3, 12), "type Values = list[float]"),
        ((3, 13), "class A[T = int]: ..."),
        ((3, 14), "try: f()\nexcept KeyError, OSError: pass"),
        ((3, 14), 'x = t"{y}"'),
    ],
)
def test_parse_cells_newer_syntax_is_marked(version, source):
    expected = {True} if sys.version_info < version else set()
    assert {block.needs_newer_python for block in parse_cell(source).invalid_blocks} == expected


@pytest.mark.parametrize(
    "source",
    [
        "def f()\n    pass",
        'print "a"',
        'def f[T](x):\n    return f"{x["a"]" +',
        "return 1",
        "def f[T]():\n    break",
    ],
)
def test_parse_cells_syntax_error_is_not_marked(source):
    assert {block.needs_newer_python for block in parse_cell(source).invalid_blocks} == {False}


LINES = [
    *(
        "%cd src",
        "!echo it's (",
        "files = !ls",
        "a, b = %sx ls",
        "d['k'] = !ls",
        "len?",
        "!ls \\\n -l",
    ),
    *(
        "x = (1\n% 2)",
        "s = '''\n%cd a\n'''",
        "print('p = %d' % p)",
        "if x:\n    !ls",
        "# it's (",
        "x = y != z",
    ),
]


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.lists(st.sampled_from(LINES), max_size=6)
    .map("\n".join)
    .filter(lambda source: "it's (\n" not in source)
)
def test_parse_cells_magics_match_ipython(source):
    code = "\n".join(statement.code for statement in parse_cell(source).statements)
    assert ast.dump(ast.parse(code)) == ast.dump(
        ast.parse(TransformerManager().transform_cell(source))
    )
