"""Converts a cell and line to the line of the file on disk, for annotations."""

import json
import re
from pathlib import Path

from grader.errors import UngradableSubmissionError
from grader.results import Location
from grader.submissions.reading import read_cells
from grader.submissions.submission import SubmissionFiles

_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"(?P<colon>\s*:)?|\n', re.DOTALL)


def find_file_line(path: Path, location: Location) -> int:
    """Return the line of the notebook or script `path` that holds `location`, or 1 if none does."""
    try:
        content = path.read_bytes()
        text = content.decode("utf-8-sig", "replace")
        if text.lstrip().startswith("{"):
            return _find_notebook_line(text, location)
        return _find_script_line(text, SubmissionFiles(path.name, content), location)
    except (OSError, ValueError, LookupError, TypeError, UngradableSubmissionError):
        return 1  # the file has changed since it was graded, or has an old format


def _find_notebook_line(text: str, location: Location) -> int:
    line_number = 1

    def add_line_number(token: re.Match[str]) -> str:
        nonlocal line_number
        start = line_number
        line_number += token[0].count("\n")
        is_string_value = token[0] != "\n" and not token["colon"]
        return f'{{"line": {start}, "text": {token[0]}}}' if is_string_value else token[0]

    # The json module reports no positions, so each string is wrapped in an object with its line.
    notebook = json.loads(_JSON_TOKEN.sub(add_line_number, text), strict=False)
    source = notebook["cells"][location.cell - 1]["source"]
    cell_line = 1
    for part in source if isinstance(source, list) else [source]:
        if location.line <= cell_line + part["text"].removesuffix("\n").count("\n"):
            return int(part["line"]) if location.source.strip() in part["text"] else 1
        cell_line += part["text"].count("\n")
    return 1


def _find_script_line(text: str, files: SubmissionFiles, location: Location) -> int:
    """Count occurrences of the line's text, because cells omit the markers between them."""
    source = location.source.strip()
    earlier_count = sum(
        line.strip() == source and (cell.number, number) < (location.cell, location.line)
        for cell in read_cells(files)
        for number, line in enumerate(cell.source.split("\n"), 1)
    )
    lines = enumerate(text.split("\n"), 1)
    return [number for number, line in lines if line.strip() == source][earlier_count]
