"""Formatting of numbers, lists and untrusted text, shared by all report formats."""

import math
import re
from collections.abc import Sequence
from fractions import Fraction

# Control characters except tab and newline, line separators, bidirectional overrides, and code
# points that are invalid in UTF-8 or XML.
_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_ANSI_ESCAPE = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


def replace_unprintable(text: str) -> str:
    """Replace each character of `text` that is unsafe in a page, terminal or log with U+FFFD."""
    return _UNPRINTABLE.sub("\ufffd", text)


def normalize_output(output: str) -> str:
    """Remove ANSI escapes and outer blank lines from `output`, and convert CR to newline.

    Tracebacks print ANSI colors, and progress bars print carriage returns.
    """
    text = _ANSI_ESCAPE.sub("", output).replace("\r\n", "\n").replace("\r", "\n")
    return text.rstrip().lstrip("\n")


def format_number(value: float, digits: int = 6) -> str:
    """Format `value` with at most `digits` significant digits, and negative zero as 0."""
    return "NaN" if math.isnan(value) else f"{value:z.{digits}g}"


def format_compact_number(value: float) -> str:
    """Format `value` in at most seven characters, the width of a grid cell."""
    if not math.isfinite(value):
        return format_number(value)
    if abs(value) >= 99_999:
        return f"{value:.0e}".replace("e+", "e")
    decimals = 3 if abs(value) < 10 else 2 if abs(value) < 100 else 0
    return f"{value:z.{decimals}f}"


def format_points(points: float) -> str:
    """Format `points` with at most two decimals and no trailing zeros."""
    return f"{points:z.2f}".rstrip("0").rstrip(".")


def format_score(score: float | None, maximum: float) -> str:
    """Return "`score` / `maximum`", with a dash if `score` is None."""
    return f"{'-' if score is None else format_points(score)} / {format_points(maximum)}"


def format_percent(fraction: float) -> str:
    """Format `fraction` as a percentage with at most one decimal."""
    return f"{100 * fraction:.1f}".removesuffix(".0") + "%"


def format_probability(probability: float) -> str:
    """Format `probability`, as a fraction such as 1/3 if only that is exact.

    Exact values let a student reproduce a derivation by hand.
    """
    fraction = Fraction(probability).limit_denominator(12)
    if round(probability, 3) != probability and math.isclose(fraction, probability):
        return str(fraction)
    return format_number(probability, 3)


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, pluralized with "s" unless `count` is 1."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def join_words(words: Sequence[str], conjunction: str = "and") -> str:
    """Join `words` with commas, and with `conjunction` before the last one."""
    if len(words) <= 1:
        return "".join(words)
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}"


def format_truncated_list(names: Sequence[str], max_count: int = 5) -> str:
    """Join the first `max_count` of `names`, followed by the number omitted."""
    if len(names) > max_count:
        names = [*names[:max_count], f"{len(names) - max_count:,} more"]
    return join_words(names)
