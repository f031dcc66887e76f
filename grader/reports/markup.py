"""HTML generation: the Jinja2 environment and syntax highlighting."""

import re
from functools import cache, lru_cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape
from pydantic.alias_generators import to_snake
from pygments import highlight
from pygments.formatters.html import HtmlFormatter
from pygments.lexers.python import PythonLexer

from grader.reports import geometry, notation
from grader.reports.blocks import Block
from grader.reports.markdown import render_markdown

# Located by path, because `import templates` could resolve to a course's own templates.py.
_TEMPLATE_DIRECTORY = Path(__file__).parents[2] / "templates"

# One line, including any triple-quoted string that starts on it. Lexing dominates the cost of a
# page and submissions share most of their lines, so chunks are highlighted and cached separately.
# An incorrect chunk boundary can affect only the colors.
_CODE_CHUNK = re.compile(r"""((?:"{3}[\s\S]*?"{3}|'{3}[\s\S]*?'{3}|.)*+)\n""")
_MAX_HIGHLIGHT_LENGTH = 20_000


def render_template(name: str, **context: object) -> str:
    """Render the template `name` with `context`, and replace unprintable characters."""
    return notation.replace_unprintable(_get_environment().get_template(name).render(context))


def load_asset(name: str) -> Markup:
    """Return the stylesheet or script `name` from the template directory, for inlining."""
    return Markup(_get_environment().get_template(name).render())


def highlight_lines(code: str) -> list[Markup]:
    """Return each line of the Python source `code` as HTML. Very long code is only escaped."""
    code = code.rstrip("\n")
    if len(code) > _MAX_HIGHLIGHT_LENGTH:
        return [escape(line) for line in code.split("\n")]
    return [line for chunk in _CODE_CHUNK.findall(code + "\n") for line in _highlight_chunk(chunk)]


@cache
def _get_environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(_TEMPLATE_DIRECTORY),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters.update(
        load_asset=load_asset,
        render_block=_render_block,
        render_markdown=render_markdown,
        highlight_lines=highlight_lines,
        compute_graph_layouts=geometry.compute_graph_layouts,
        compute_chart_layout=geometry.compute_chart_layout,
        format_points=notation.format_points,
        format_score=notation.format_score,
        format_percent=notation.format_percent,
        format_count=notation.format_count,
    )
    return environment


# The pages of a class repeat most of their blocks. `typed` is needed because blocks are tuples:
# Heading("a") == Paragraph("a").
@lru_cache(maxsize=512, typed=True)
def _render_block(block: Block) -> Markup:
    """Render `block` with the template named after its type, which is compiled on first use."""
    template = _get_environment().get_template(f"blocks/{to_snake(type(block).__name__)}.html")
    return Markup(template.render(block=block))


@lru_cache(maxsize=8192)
def _highlight_chunk(chunk: str) -> tuple[Markup, ...]:
    html = highlight(chunk + "\n", PythonLexer(stripnl=False), _get_html_formatter())
    return tuple(map(Markup, html.split("\n")[:-1]))


@cache
def _get_html_formatter() -> "HtmlFormatter[str]":
    return HtmlFormatter(nowrap=True)
