"""Converts the most common Python 2 syntax, and recognizes the errors that the rest causes."""

import re

from grader.submissions.syntax import parse_statements, split_logical_lines

_PRINT_STATEMENT = re.compile(r"((?:[^\n#'\"]*:)?[ \t]*print)[ \t]*(?=[\w'\"\[{-])(?<!\w(?=\w))")
_REMOVED_SYNTAX = re.compile(
    r"\bprint[ \t]+[^\s(=]|<>|\b\d+L\b|\blambda[ \t]*\("
    r"|\b(?:except|raise)[ \t]+[\w.]+[ \t]*,|\bdef .*[(,][ \t]*\(|`.+`"
)
_REMOVED_BEHAVIOR = re.compile(
    r"has no attribute '(has_key|iter(items|keys|values))'"
    r"|not supported between instances of .*'NoneType'"
    r"|'(dict_(keys|values|items)|map|filter|zip|range)'"
    r"|name '(cmp|unicode|basestring)' is not defined|keyword argument 'cmp'|'cmp' is an invalid"
    r"|'builtin_function_or_method' object is not subscriptable"  # print [x]
    r"|No module named '(Queue|sets|cPickle)'"
)


def convert_python2(source: str) -> str:
    """Return `source` with print calls and without tabs, unless it is valid Python 3.

    Line numbers are preserved.
    """
    if parse_statements(source) is not None:
        return source
    lines = split_logical_lines(source.expandtabs(8))  # Python 2's tab width
    return "".join(_convert_print(line.text) for line in lines)


def _convert_print(line: str) -> str:
    match = _PRINT_STATEMENT.match(line)
    if not match:
        return line
    operands = line[match.end() :].rstrip()
    # A trailing comment starts at the first "#" that follows a complete expression.
    for end in (*(each.start() for each in re.finditer("#", operands[:1000])), len(operands)):
        if parse_statements(operands[:end]):
            return f"{match[1]}({operands[:end]})\n"
    return line


def has_python2_syntax(line: str) -> bool:
    """Return whether `line`, which has a syntax error, may be valid in Python 2."""
    return bool(_REMOVED_SYNTAX.search(line[:1000]))


def is_python2_error(message: str) -> bool:
    """Return whether correct Python 2 code can raise an error with `message` in Python 3."""
    return bool(_REMOVED_BEHAVIOR.search(message[:1000]))
