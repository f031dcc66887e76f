"""Renders untrusted Markdown with TeX formulas as HTML and MathML, without scripts or requests.

The parsers are imported on first use, because most commands render no Markdown.
"""

import re
from functools import cache, lru_cache
from typing import TYPE_CHECKING

from markupsafe import Markup, escape

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.rules_block import StateBlock
    from markdown_it.rules_core import StateCore
    from markdown_it.rules_inline import StateInline
    from math_core import LatexToMathML

_MAX_MARKDOWN_LENGTH = 20_000
_MAX_HTML_LENGTH = 400_000
_MAX_TABLE_CELLS = 10_000  # the parser pads each row to the width of the header
_MAX_FORMULA_LENGTH = 2_000
# The converter recurses in native code, where a stack overflow would end the process. Each level
# of nesting needs one of these characters.
_NESTING_CHARACTERS, _MAX_NESTING_CHARACTERS = "{\\^_", 300
_FORMULA = re.compile(
    r"""
      \$\$ (?P<display_dollars> (?:\\.|[^\\$]|\$(?!\$))++ ) \$\$
    | \$ (?!\d[^$]*\s\$) (?P<dollars> (?:\\.|[^\\$])++ ) \$ (?!\d)  # but not "$5 or $10"
    | \\\[ (?P<display_brackets> (?:\\[^][]|[^\\])++ ) \\\]
    | \\\( (?P<parentheses> (?:\\[^()]|[^\\])++ ) \\\)
    | (?P<display_environment> \\begin\{(?P<name>[a-zA-Z]+\*?)\} .*? \\end\{(?P=name)\} )
    """,
    re.VERBOSE | re.DOTALL,
)
# A macro can multiply the size and the depth of a formula in each expansion.
_MACRO_DEFINITION = re.compile(r"\\([egx]?def|(future)?let|\w*[cC]ommand|Declare\w+)(?![a-zA-Z])")
_MAX_EXPANSIONS = 100  # of predefined macros, such as \ldots
# Patterns that notebooks accept, each with an equivalent that the converter accepts.
_TEX_REPLACEMENTS = {
    r"\\[mh]box\b": r"\\text",
    r"\\text\{([^{}$]*)\$([^$]*)\$": r"\\text{\1}\2\\text{",
    r"\\mathbbm\b": r"\\mathbb",
    r"\\([lL]arge|small)\b": " ",
    r"\\tag\{([^{}]*)\}": r"\\qquad\\text{(\1)}",
    r"\{(split|eqnarray\*?)\}": "{aligned}",
}
_HEADING_OFFSET = 3  # levels 1 to 3 belong to the surrounding page


def render_markdown(markdown: str) -> Markup | None:
    """Render untrusted `markdown` as HTML for an element with the CSS class `markdown`.

    Raw HTML and invalid formulas are shown as text, and images as their captions. Return None if
    the input or the output is too long, as when `markdown` contains a pasted image.
    """
    return _render_cached_markdown(markdown) if len(markdown) <= _MAX_MARKDOWN_LENGTH else None


@lru_cache(maxsize=256)
def _render_cached_markdown(markdown: str) -> Markup | None:
    lines = markdown.split("\n")
    if len(lines) * max(line.count("|") for line in lines) > _MAX_TABLE_CELLS:
        return None
    html = _get_parser().render(markdown)
    return Markup(html) if len(html) <= _MAX_HTML_LENGTH else None


@cache
def _get_parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    parser = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
    parser.disable("reference")  # each use repeats the URL, so the output could be quadratic
    parser.block.ruler.before("table", "formula", _parse_formula_lines, {"alt": ["paragraph"]})
    parser.inline.ruler.before("escape", "formula", _parse_formula)
    parser.core.ruler.push("demote_headings", _demote_headings)
    parser.add_render_rule(
        "formula", lambda _, tokens, index, *__: _render_formula(**tokens[index].meta)
    )
    parser.add_render_rule(
        "image", lambda _, tokens, index, *__: str(escape(f"[image: {tokens[index].content}]"))
    )
    return parser


def _demote_headings(state: "StateCore") -> None:
    for token in state.tokens:
        if token.type in ("heading_open", "heading_close"):
            token.tag = f"h{min(6, int(token.tag[1]) + _HEADING_OFFSET)}"


def _match_formula(text: str, start: int, end: int) -> re.Match[str] | None:
    return _FORMULA.match(text, start, min(end, start + _MAX_FORMULA_LENGTH))


def _parse_formula_lines(state: "StateBlock", start_line: int, end_line: int, silent: bool) -> bool:
    """Keep a multi-line display formula in one paragraph, even if a line resembles a list item."""
    start = state.bMarks[start_line] + state.tShift[start_line]
    match = _match_formula(state.src, start, state.eMarks[end_line - 1])
    if not (match and _is_display(match) and "\n" in match[0]):
        return False
    if not silent:
        state.line = start_line + match[0].count("\n") + 1
        state.push("paragraph_open", "p", 1)
        token = state.push("inline", "", 0)
        token.content = state.getLines(start_line, state.line, state.blkIndent, False).strip()
        token.children = []
        state.push("paragraph_close", "p", -1)
    return True


def _parse_formula(state: "StateInline", silent: bool) -> bool:
    """Consume a formula before Markdown can interpret its `*`, `_` and backslashes."""
    if match := _match_formula(state.src, state.pos, state.posMax):
        if not silent:
            state.push("formula", "math", 0).meta = {"match": match}
        state.pos = match.end()
    return match is not None


def _is_display(match: re.Match[str]) -> bool:
    return str(match.lastgroup).startswith("display")


def _render_formula(match: re.Match[str]) -> str:
    """Return the formula in `match` as MathML, or as its source if it cannot be converted."""
    from math_core import LatexError

    source, tex = escape(match[0]), match[str(match.lastgroup)]
    for pattern, replacement in _TEX_REPLACEMENTS.items():
        tex = re.sub(pattern, replacement, tex)
    is_shallow = sum(map(tex.count, _NESTING_CHARACTERS)) <= _MAX_NESTING_CHARACTERS
    if is_shallow and not _MACRO_DEFINITION.search(tex):
        try:
            mathml = _get_converter().convert_with_local_state(tex, displaystyle=_is_display(match))
        except LatexError:
            pass
        else:
            return mathml.replace("<math", f'<math alttext="{source}"', 1)
    return f"<code>{source}</code>"


@cache
def _get_converter() -> "LatexToMathML":
    from math_core import LatexToMathML

    return LatexToMathML(
        max_expansions=_MAX_EXPANSIONS, id_prefix="tex-", allow_unreliable_rendering=True
    )
