"""Read the worksheets of an .xlsx workbook as rows of text."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import date, datetime, time
from pathlib import Path
from typing import Any

from grader.errors import InputError

MAX_CELL_COUNT = 2_000_000  # empty cells and rows before the last one count too

_ZIP_SIGNATURE = b"PK\x03\x04"
_OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"  # .xls, and any password-protected workbook
_SAVE_ADVICE = 'Save it as .xlsx without a password, or as "CSV UTF-8".'


@dataclass(frozen=True, eq=False)
class Worksheet:
    """One worksheet of a workbook, with its cells as text."""

    title: str
    rows: list[list[str]]  # from row 1, without trailing empty cells
    uncomputed_cell: str | None  # the first formula without a cached value, such as "B2"


def is_workbook(content: bytes) -> bool:
    """Return whether `content` starts like a workbook, in a supported format or not."""
    return content.startswith((_ZIP_SIGNATURE, _OLE_SIGNATURE))


def read_worksheets(content: bytes, path: Path, max_bytes: int) -> list[Worksheet]:
    """Return the visible, non-empty worksheets in `content`. `path` is used in messages only.

    Raises InputError for another format, a damaged file, or more than `max_bytes` of XML or text.
    """
    if content.startswith(_OLE_SIGNATURE):
        raise InputError(f"{path} is an .xls or password-protected workbook. {_SAVE_ADVICE}")
    try:
        _validate_archive(content, path, max_bytes)
        with warnings.catch_warnings(
            action="ignore"
        ):  # about features that openpyxl would not save
            return list(_parse_worksheets(content, path, max_bytes))
    except (InputError, ImportError):
        raise
    except Exception as error:  # openpyxl has no exception type for malformed input
        raise InputError(
            f"{path} is damaged, or is not an .xlsx workbook. {_SAVE_ADVICE}"
        ) from error


def _validate_archive(content: bytes, path: Path, max_bytes: int) -> None:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = archive.infolist()
        if any(member.filename == "content.xml" for member in members):
            raise InputError(f"{path} is an OpenDocument (.ods) file. {_SAVE_ADVICE}")
        if sum(member.file_size for member in members) > max_bytes:
            raise _build_limit_error(path, f"{max_bytes // 10**6} MB when decompressed")
        # testzip reads in chunks, so a false declared size fails without a large allocation.
        methods = {member.compress_type for member in members}
        if methods - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED} or archive.testzip():
            raise zipfile.BadZipFile("unsupported compression method or incorrect checksum")


def _build_limit_error(path: Path, limit: str) -> InputError:
    return InputError(
        f"{path} exceeds the limit of {limit}. Copy only the table into a new workbook."
    )


def _parse_worksheets(content: bytes, path: Path, max_bytes: int) -> Iterator[Worksheet]:
    from openpyxl import load_workbook

    cell_count = character_count = 0
    # openpyxl loads cached values or formulas; detecting a missing value takes both.
    with (
        closing(
            load_workbook(io.BytesIO(content), read_only=True, data_only=True, keep_links=False)
        ) as values,
        closing(load_workbook(io.BytesIO(content), read_only=True, keep_links=False)) as formulas,
    ):
        for value_sheet, formula_sheet in zip(values.worksheets, formulas.worksheets, strict=True):
            if value_sheet.sheet_state != "visible":
                continue
            rows, uncomputed_cell = [], None
            for cells, formula_cells in zip(
                _iterate_rows(value_sheet), _iterate_rows(formula_sheet), strict=True
            ):
                row = [_format_cell(cell) for cell in cells]
                cell_count += len(row) or 1
                character_count += sum(map(len, row))  # a shared string is stored only once
                if cell_count > MAX_CELL_COUNT or character_count > max_bytes:
                    raise _build_limit_error(
                        path, f"{MAX_CELL_COUNT:,} cells or {max_bytes // 10**6} MB of text"
                    )
                for cell, formula in zip(cells, formula_cells, strict=True):
                    if formula.data_type == "f" and cell.value is None and cell.data_type != "str":
                        uncomputed_cell = uncomputed_cell or cell.coordinate
                while row and not row[-1].strip():
                    row.pop()
                rows.append(row)
            while rows and not rows[-1]:
                rows.pop()
            if rows:
                yield Worksheet(value_sheet.title, rows, uncomputed_cell)


def _iterate_rows(worksheet: Any) -> Iterator[tuple[Any, ...]]:
    worksheet.reset_dimensions()  # the declared range may be too small, or the whole grid
    yield from worksheet.iter_rows()


def _format_cell(cell: Any) -> str:
    """Return the value of `cell` as text: numbers unrounded, and dates in ISO 8601."""
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        if cell.number_format.endswith("%"):  # 50% must not be read as 0.5 points
            return f"{value * 100:.15g}%"
        if value % 1 == 0:  # a format such as 00000 holds the leading zeros of an id
            return str(int(value)).zfill(
                len(cell.number_format) if re.fullmatch("0+", cell.number_format) else 0
            )
        return f"{value:.15g}"
    if (
        isinstance(value, datetime)
        and value.time() == time()
        and "h" not in cell.number_format.lower()
    ):
        value = value.date()
    if isinstance(value, date | time):
        return value.isoformat()
    return str(value).replace("_x000D_", "\r")  # Excel's escape for a carriage return
