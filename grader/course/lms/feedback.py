"""Converts a student's HTML page to other file types. The page is the only input."""

import html
import io
import json
import re
import textwrap
import zipfile
from collections.abc import Mapping
from html.parser import HTMLParser

from grader.submissions.submission import File

_LINE_WIDTH = 96
_PARAGRAPH_TAGS = frozenset(
    {"p", "h1", "h2", "h3", "h4", "h5", "h6", "figure", "table", "ul", "summary"}
)
_LINE_TAGS = frozenset({"li", "tr", "br", "div", "figcaption", "pre"})
_HIDDEN_TAGS = frozenset({"head", "style", "script", "svg", "math"})


def convert_report(page: str, filename: str) -> bytes | None:
    """Return the HTML `page` in the format of `filename`, or None if that can't hold a report."""
    file = File((filename,), filename)
    if file.is_zip:
        return build_zip({"report.html": page.encode()})
    if filename.lower().endswith((".html", ".htm")):
        return page.encode()
    text = _extract_text(page)
    if file.is_notebook:
        return _build_notebook(text)
    if file.is_script:
        # Python looks for an encoding declaration in the first two lines, so they are fixed.
        lines = ["Grading report", "", *text.splitlines()]
        return "".join(f"# {line}".rstrip() + "\n" for line in lines).encode()
    return text.encode() if filename.lower().endswith((".txt", ".md")) else None


def replace_student_name(page: str, name: str) -> str:
    """Return the HTML `page` with `name` as its title and main heading."""
    return re.sub(
        r"(?s)<(title|h1)>.*?</\1>",
        lambda match: f"<{match[1]}>{html.escape(name)}</{match[1]}>",
        page,
    )


def build_zip(files: Mapping[str, bytes]) -> bytes:
    """Return a zip archive of `files`, which maps paths to contents."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for path, data in files.items():
            archive.writestr(path, data)
    return content.getvalue()


def _build_notebook(text: str) -> bytes:
    # Viewers sanitize HTML differently, but all show a fenced block literally, without any math.
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    cell = {
        "cell_type": "markdown",
        "metadata": {},
        "source": f"# Grading report\n\n{fence}text\n{text}{fence}\n",
    }
    return json.dumps(
        {"cells": [cell], "metadata": {}, "nbformat": 4, "nbformat_minor": 4}, indent=1
    ).encode()


def _extract_text(page: str) -> str:
    extractor = _TextExtractor()
    extractor.feed(page)
    extractor.close()
    extractor.end_line()
    return re.sub(r"\n{3,}", "\n\n", "\n".join(extractor.lines)).strip("\n") + "\n"


class _TextExtractor(HTMLParser):
    """Collects a page's visible text in `lines`. Code keeps its indentation and line numbers."""

    def __init__(self) -> None:
        super().__init__()
        self.lines: list[str] = []
        self._buffer: list[str] = []
        self._hidden_depth = 0
        self._is_preformatted = False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = dict(attrs)
        self._handle_boundary(tag)
        if tag == "svg" and (label := attributes.get("aria-label")):
            self._buffer.append(f"[Diagram omitted. {label}]")
        if tag == "math":
            self._buffer.append(attributes.get("alttext") or "")
        if tag in _HIDDEN_TAGS:
            self._hidden_depth += 1
        elif tag == "pre":
            self._is_preformatted = True
        elif tag == "h2":
            self.lines.append("=" * _LINE_WIDTH)
        elif tag in ("td", "th"):
            self._buffer.append(" | ")
        elif line_number := attributes.get("data-line"):
            marker = ">" if "data-suspect" in attributes else " "
            self._buffer.append(f"{line_number:>3}{marker} ")

    def handle_endtag(self, tag: str) -> None:
        self._handle_boundary(tag)
        if tag in _HIDDEN_TAGS:
            self._hidden_depth -= 1
        elif tag == "pre":
            self._is_preformatted = False
        elif tag == "span" and not self._is_preformatted:
            self._buffer.append(" ")

    def handle_data(self, data: str) -> None:
        if not self._hidden_depth:
            self._buffer.append(data)

    def end_line(self) -> None:
        """Move the buffered text to `lines`."""
        text, self._buffer = "".join(self._buffer), []
        if self._is_preformatted:
            self.lines += [f"    {line}".rstrip() for line in text.splitlines()]
        else:
            self.lines += textwrap.wrap(" ".join(text.split()), _LINE_WIDTH, break_on_hyphens=False)

    def _handle_boundary(self, tag: str) -> None:
        if tag in _PARAGRAPH_TAGS | _LINE_TAGS:
            self.end_line()
        if tag in _PARAGRAPH_TAGS:
            self.lines.append("")
