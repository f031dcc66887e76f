"""Decodes a submitted notebook or script into cells, or reports why it is unreadable."""

import json
import re
import warnings
from collections.abc import Iterator
from importlib.util import decode_source
from typing import Any

from grader.errors import UngradableSubmissionError
from grader.submissions.scripts import split_script
from grader.submissions.submission import Cell, CellPart, SubmissionFiles

MAX_FILE_BYTES = 100_000_000
MAX_CODE_CHARACTERS = 1_000_000
MAX_CELLS = 10_000

_OTHER_FORMATS = (
    (rb"%PDF-", "is a PDF, not a notebook. Ask for the .ipynb file."),
    (
        rb"PK\x03\x04",
        "is a zip archive or an Office document, not a notebook. Ask for the .ipynb file.",
    ),
    (rb"\{\\rtf", "is a rich-text document, not a notebook. Ask for the .ipynb file."),
    (rb"version https://git-lfs", "is a Git LFS pointer. Run `git lfs pull` in its repository."),
    (
        rb"(?i)<(!doctype|html|head|meta|body|\?xml|!--)",
        "is a saved web page, not a notebook. Ask for the .ipynb file.",
    ),
)
_CONFLICT_PROBLEM = (
    "contains the markers of an unresolved merge conflict (<<<<<<<). "
    "Keep one version and remove them."
)
# nbdime leaves valid JSON, with the markers inside a code cell or in Markdown cells of their own.
_CONFLICT_IN_CODE = re.compile(r"^<{7} ", re.MULTILINE)
_CONFLICT_IN_MARKDOWN = re.compile(r'<span style="color:red">(<b>|\*\*)<{7}')


def read_cells(files: SubmissionFiles) -> list[Cell]:
    """Return the cells of the notebook or script in `files`.

    Outputs, ids, tags and metadata are ignored. Raises UngradableSubmissionError, with the file
    name and the cause, if the file is unreadable.
    """
    try:
        return _decode_cells(files)
    except UngradableSubmissionError as error:
        raise UngradableSubmissionError(f"{_sanitize_text(files.filename)} {error}") from None


def read_all_cells(files: SubmissionFiles) -> list[Cell]:
    """Like `read_cells`, but append the name and cells of each file in `files.by_exercise`."""
    cells = read_cells(files)
    others = {(each.filename, each.content): each for each in files.by_exercise.values() if each}
    for other in others.values():
        heading = Cell(0, "raw", f"File: {_sanitize_text(other.filename)}")
        cells += [heading, *read_cells(other)]
    return [cell._replace(number=number) for number, cell in enumerate(cells, 1)]


def _decode_cells(files: SubmissionFiles) -> list[Cell]:
    if len(files.content) > MAX_FILE_BYTES:
        raise UngradableSubmissionError(
            f"is larger than the limit of {MAX_FILE_BYTES // 10**6} MB. "
            "Clear its outputs and save it."
        )
    prefix = files.content[:4096].removeprefix(b"\xef\xbb\xbf").lstrip()
    for signature, cause in _OTHER_FORMATS:
        if re.match(signature, prefix):
            raise UngradableSubmissionError(cause)
    is_script = files.filename.lower().endswith(".py") and not prefix.startswith(b"{")
    parts = _decode_script(files.content) if is_script else _decode_notebook(files.content)
    cells = [
        Cell(number, kind, _sanitize_text(source))
        for number, (kind, source) in enumerate(parts, start=1)
    ]
    if not any(cell.source.strip() for cell in cells):
        raise UngradableSubmissionError("is empty.")
    _check_code_size(sum(len(cell.source) for cell in cells if cell.kind == "code"))
    if any(_has_conflict_markers(cell) for cell in cells):
        raise UngradableSubmissionError(_CONFLICT_PROBLEM)
    return cells


def _check_code_size(code_characters: int) -> None:
    if code_characters > MAX_CODE_CHARACTERS:
        raise UngradableSubmissionError(
            f"has more code than the limit of {MAX_CODE_CHARACTERS:,} characters."
        )


def _has_conflict_markers(cell: Cell) -> bool:
    marker = _CONFLICT_IN_CODE if cell.kind == "code" else _CONFLICT_IN_MARKDOWN
    return "<<<<<<<" in cell.source and marker.search(cell.source) is not None


def _sanitize_text(text: str) -> str:
    """Normalize line ends, and replace NULs and lone surrogates, which break HTML and JSON."""
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\0", "\ufffd")
    return text if text.isascii() else re.sub("[\ud800-\udfff]", "\ufffd", text)


def _decode_notebook(content: bytes) -> Iterator[CellPart]:
    try:
        notebook = json.loads(content, strict=False)
    except (ValueError, RecursionError) as error:
        raise UngradableSubmissionError(_describe_json_error(content, error)) from None
    if isinstance(notebook, dict) and "worksheets" in notebook and "cells" not in notebook:
        notebook = _upgrade_notebook(notebook)
    cells = notebook.get("cells") if isinstance(notebook, dict) else None
    if not isinstance(cells, list):
        raise UngradableSubmissionError("is JSON but not a notebook: it has no list of cells.")
    if len(cells) > MAX_CELLS:
        raise UngradableSubmissionError(f"has more cells than the limit of {MAX_CELLS:,}.")
    for number, cell in enumerate(cells, start=1):
        yield _read_cell(cell, number)


def _read_cell(cell: object, number: int) -> CellPart:
    """Return the kind and source of `cell`, whose 1-based position is `number`.

    Jupyter runs only cells of type `code`, so an unknown type is raw. Possible code is never
    dropped.
    """
    fields = cell if isinstance(cell, dict) else {"source": cell}
    kind, source = fields.get("cell_type"), fields.get("source", fields.get("input")) or ""
    if isinstance(source, list) and all(isinstance(line, str) for line in source):
        source = "".join(source)
    if isinstance(kind, str) and kind != "code":
        text = source if isinstance(source, str) else ""
        return "markdown" if kind in ("markdown", "heading") else "raw", text
    if not isinstance(source, str):
        raise UngradableSubmissionError(
            f"is damaged: the source of cell {number} is not text. Ask for a fresh copy."
        )
    if kind == "code" or "outputs" in fields or "execution_count" in fields:
        return "code", source
    if re.search(r"^def ", source, re.MULTILINE):
        raise UngradableSubmissionError(
            f"is damaged: cell {number} defines a function but has no cell_type. "
            "Ask for a fresh copy."
        )
    return "raw", source


def _describe_json_error(content: bytes, error: Exception) -> str:
    text = content.removeprefix(b"\xef\xbb\xbf").strip(b" \t\r\n\0")
    if not text:
        return "is empty."
    if text.startswith(b"<<<<<<< ") or b"\n<<<<<<< " in text:
        return _CONFLICT_PROBLEM
    if not text.startswith(b"{"):
        return "is not a notebook. If it is a Python script, rename it to end in .py."
    if isinstance(error, UnicodeDecodeError) and error.end < len(text):
        return "is not UTF-8 text, as a notebook must be. Save it as UTF-8."
    if (
        isinstance(error, json.JSONDecodeError)
        and error.pos < len(error.doc.rstrip())
        and text.endswith(b"\n}")
    ):
        return f"is damaged: its JSON breaks at line {error.lineno}. Ask for a fresh copy."
    return "is cut off or damaged: its JSON is incomplete. Ask for a fresh copy."


def _upgrade_notebook(notebook: dict[str, Any]) -> Any:
    import nbformat  # slow to import, and only old formats need it

    try:
        with warnings.catch_warnings(action="ignore"):
            for worksheet in notebook["worksheets"]:
                for cell in worksheet["cells"]:
                    cell["outputs"] = []  # a damaged output must not fail the conversion
            return nbformat.convert(nbformat.reader.reads(json.dumps(notebook)), 4)
    except Exception:  # nbformat does not validate first, so any exception type is possible
        raise UngradableSubmissionError(
            "is a damaged notebook in an old format. Open it in Jupyter and save it again."
        ) from None


def _decode_script(content: bytes) -> list[CellPart]:
    try:
        script = decode_source(content)
    except (SyntaxError, ValueError, LookupError):
        raise UngradableSubmissionError(
            "is not UTF-8 text, so Python can't read it. Save it as UTF-8."
        ) from None
    _check_code_size(len(script))
    return split_script(script)
