"""Reads CSV files and .xlsx workbooks in any locale's dialect, and writes CSV files."""

import codecs
import csv
import io
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

from grader.course.workbooks import is_workbook, read_worksheets
from grader.errors import InputError

MAX_SHEET_BYTES = 50_000_000

_SEPARATORS = ",;\t"
_MAX_HEADER_SEARCH_ROWS = 30
_BOM = "\ufeff"
_SEPARATOR_LINE = re.compile(r'"?sep=([^"\w\r\n])"?[,;\t]*(?=[\r\n])', re.IGNORECASE)
# Excel's code pages, each with a weight for chardet's confidence. A few names are too little
# evidence, so the most common code pages win close calls.
_CODE_PAGE_WEIGHTS = {
    "cp1252": 2.0,
    "mac-roman": 1.5,
    **dict.fromkeys(("cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256"), 1.0),
    **dict.fromkeys(("cp850", "cp932", "gb18030", "big5hkscs"), 1.0),
    "cp949": 0.3,  # chardet overrates it for Chinese names
}
_MIN_CONFIDENCE_RATIO = 1.2  # of the best decoding to any different one
_SAVE_ADVICE = 'In your spreadsheet, save it as "CSV UTF-8" or as .xlsx.'
_FORMULA = re.compile(r"'*(\s*[=+\-@＝＋－＠]|[\t\r\n])")


class MissingHeaderError(InputError):
    """No row of the file names any of the expected columns."""


@dataclass(frozen=True)
class Row:
    """One row of a table."""

    line: int  # 1-based line in the file
    cells: tuple[str, ...]  # as saved, one for each column
    has_extra_cells: bool = False  # empty ones, past the last column


@dataclass(frozen=True)
class Sheet:
    """A parsed table, with the dialect that is needed to write it back."""

    path: Path
    header: tuple[str, ...]
    rows: tuple[Row, ...]  # below the header, without the empty ones
    separator: str
    has_bom: bool
    title_rows: tuple[tuple[str, ...], ...] = ()  # above the header, without the empty ones

    @cached_property
    def _column_indices(self) -> dict[str, list[int]]:
        indices = defaultdict(list)
        for index, title in enumerate(self.header):
            indices[normalize_column_name(title)].append(index)
        return dict(indices)

    def find_column(self, *names: str) -> int | None:
        """Return the index of the first of `names` that is a column, or None.

        Letter case and spacing are ignored. Raises InputError if the name matches several columns.
        """
        for name in names:
            indices = self._column_indices.get(normalize_column_name(name), [])
            if len(indices) > 1:  # q1_1 and q11 normalize to the same name
                indices = [
                    index
                    for index in indices
                    if self.header[index].strip().casefold() == name.casefold()
                ] or indices
            if len(indices) > 1:
                raise InputError(
                    f'{self.path} has {len(indices)} columns named "{name}". '
                    "Remove or rename all but one."
                )
            if indices:
                return indices[0]
        return None

    def get_text(self, row: Row, *names: str) -> str:
        """Return the cell of `row` in the first existing column of `names`, or "" if none exists.

        Surrounding whitespace and the prefix added by `escape_formula` are removed.
        """
        column = self.find_column(*names)
        cell = "" if column is None else row.cells[column]
        return (cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell).strip()

    def parse_number(self, row: Row, *names: str) -> float | None:
        """Return the number in `row` under the first existing column of `names`, or None if empty.

        Accepts a decimal point or a decimal comma. Raises InputError if the cell is invalid or
        ambiguous.
        """
        cell = self.get_text(row, *names)
        if not cell:
            return None
        location = f'{self.path}, line {row.line}: "{cell}" in the column "{names[0]}"'
        digits = re.sub(
            r"(?<=\d)[\s'’](?=\d{3}\b)", "", unicodedata.normalize("NFKC", cell)
        ).replace("−", "-")
        thousands = r"\." if self.separator == ";" else ","
        if re.fullmatch(rf"[+-]?[1-9]\d{{0,2}}{thousands}\d{{3}}", digits):
            raise InputError(
                f"{location} could be thousands or decimals. "
                "Write it without the mark, or add a decimal 0."
            )
        if re.fullmatch(r"[+-]?\d{1,3}((,\d{3})+\.|(\.\d{3})+,)\d+", digits):
            digits = re.sub(r"[.,](?=.*[.,])", "", digits)
        if not re.fullmatch(r"[+-]?(\d{1,15}([.,]\d*)?|[.,]\d+)([eE][+-]?\d\d)?", digits):
            raise InputError(f"{location} is not a number. Write it like 2.5 or 2,5.")
        return float(digits.replace(",", "."))


def normalize_column_name(name: str) -> str:
    """Return `name` case-folded, and without whitespace, hyphens and underscores."""
    return re.sub(r"[\s_\ufeff-]", "", unicodedata.normalize("NFKC", name).casefold())


def read_sheet(path: Path, columns: Collection[str]) -> Sheet:
    """Read the table at `path`.

    The row that names the most `columns` is the header, and determines the separator.
    """
    return parse_sheet(read_sheet_bytes(path), path, columns)


def parse_sheet(content: bytes, path: Path, columns: Collection[str]) -> Sheet:
    """Parse `content` as `read_sheet` does. `path` is used in messages only."""
    raw_text = _convert_to_csv(content, path, columns)
    text = raw_text.removeprefix(_BOM)
    match_count, separator, header = _find_header(path, text, columns)
    if not match_count:
        raise MissingHeaderError(
            f"{path} has no header row. "
            f"It needs one with columns such as {', '.join(list(columns)[:4])}."
        )
    width = max(index for index, title in enumerate(header.cells, start=1) if title.strip())
    table = list(_parse_rows(path, text, separator, strict=True))
    rows = tuple(_fit_row(path, row, width) for row in table if row.line > header.line)
    title_rows = tuple(row.cells for row in table if row.line < header.line)
    return Sheet(path, header.cells[:width], rows, separator, raw_text.startswith(_BOM), title_rows)


def _find_header(path: Path, text: str, columns: Collection[str]) -> tuple[int, str, Row]:
    """Return the header's count of `columns`, the separator of `text`, and the header."""
    expected = {normalize_column_name(name) for name in columns}
    headers = [
        (
            len(expected.intersection(map(normalize_column_name, row.cells))),
            len(row.cells),
            -row.line,
            separator,
            row,
        )
        for separator in _SEPARATORS
        for row in islice(_parse_rows(path, text, separator, strict=False), _MAX_HEADER_SEARCH_ROWS)
    ]
    if not headers:
        raise InputError(f"{path} is empty.")
    match_count, *_, separator, header = max(
        headers, key=lambda candidate: (candidate[0], candidate[1] > 1, candidate[2], candidate[1])
    )
    return match_count, separator, header


def read_text(path: Path, columns: Collection[str] = ()) -> str:
    """Return the text that `read_sheet(path, columns)` parses, with a BOM if it `has_bom`."""
    return _convert_to_csv(read_sheet_bytes(path), path, columns)


def read_sheet_bytes(path: Path) -> bytes:
    """Return the content of `path`. Raises InputError if unreadable or above MAX_SHEET_BYTES."""
    try:
        if path.stat().st_size > MAX_SHEET_BYTES:
            raise InputError(
                f"{path} is larger than the limit of {MAX_SHEET_BYTES // 10**6} MB for a table."
            )
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from None


def _convert_to_csv(content: bytes, path: Path, columns: Collection[str]) -> str:
    """Return plain UTF-8 `content` as is, and other formats as CSV text with a BOM.

    Line numbers are preserved. `columns` selects a workbook's worksheet.
    """
    if is_workbook(content):
        return _BOM + _select_worksheet(content, path, columns)
    encoding = _detect_encoding(content, path)
    raw_text = content.decode(encoding)
    text = raw_text.removeprefix(_BOM)
    # Excel ignores the BOM of a file with a sep= line, and no LMS reads one.
    declaration = _SEPARATOR_LINE.match(text)
    if encoding == "utf-8" and not declaration:
        return raw_text
    separator = declaration[1] if declaration else "\t"
    text = text[declaration.end() :] if declaration else text
    if separator not in ",;":  # the only separators that Excel and Canvas accept in a .csv file
        rows = list(_parse_rows(path, text, separator, strict=False))
        if 2 * sum(len(row.cells) > 1 for row in rows) > len(rows):
            text = _replace_separator(_parse_rows(path, text, separator, strict=True))
    return _BOM + text


def _replace_separator(rows: Iterable[Row]) -> str:
    """Return `rows` as comma-separated text, each on its original line."""
    records, line = [], 1
    for row in rows:
        record = "\r\n" * (row.line - line) + serialize_sheet([row.cells], bom=False).decode()
        records.append(record)
        line += len(re.findall(r"\r\n?|\n", record))
    return "".join(records)


def _select_worksheet(content: bytes, path: Path, columns: Collection[str]) -> str:
    """Return, as CSV text, the worksheet whose header has the most of `columns`."""
    worksheets = read_worksheets(content, path, MAX_SHEET_BYTES)
    texts = {
        worksheet: serialize_sheet(worksheet.rows, bom=False).decode() for worksheet in worksheets
    }
    match_counts = {
        worksheet: _find_header(path, text, columns)[0] for worksheet, text in texts.items()
    }
    max_count = max(match_counts.values(), default=0)
    best = [worksheet for worksheet in worksheets if match_counts[worksheet] == max_count]
    if not best:
        raise InputError(f"{path} is empty.")
    if len({texts[worksheet] for worksheet in best}) > 1:
        titles = ", ".join(f'"{worksheet.title}"' for worksheet in best)
        raise InputError(
            f"{path}: each of the worksheets {titles} could be the table. "
            "Delete or hide all but one."
        )
    if cell := best[0].uncomputed_cell:
        raise InputError(
            f'{path}: the formula in cell {cell} of "{best[0].title}" has no saved value. '
            "Open the workbook in a spreadsheet and save it again."
        )
    return texts[best[0]]


def _can_decode(content: bytes, encoding: str) -> bool:
    try:
        return "\0" not in content.decode(encoding)
    except UnicodeError:
        return False


def _detect_encoding(content: bytes, path: Path) -> str:
    """Return the encoding of `content`. Raises InputError if it is binary, mixed or ambiguous."""
    if _can_decode(content, "utf-8"):
        return "utf-8"
    import chardet

    if b"\0" in content or content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = chardet.detect(content)["encoding"]
        if encoding and encoding.lower().startswith("utf") and _can_decode(content, encoding):
            return encoding
        raise InputError(
            f"{path} is binary or damaged: it has NUL bytes or invalid UTF-16. {_SAVE_ADVICE}"
        )

    # ASCII cells say nothing about the encoding, and would dilute the sample.
    cells = [cell for cell in re.split(rb'[,;\t\r\n"]', content) if not cell.isascii()]
    invalid_cells = [cell for cell in cells if not _can_decode(cell, "utf-8")]
    if content.startswith(codecs.BOM_UTF8) or 2 * len(invalid_cells) <= len(cells):
        example = invalid_cells[0][:60].decode(errors="replace")
        raise InputError(
            f"{path} mixes UTF-8 with another encoding, as in {example!r}. Retype it. "
            f"{_SAVE_ADVICE}"
        )
    encodings = [encoding for encoding in _CODE_PAGE_WEIGHTS if _can_decode(content, encoding)]
    sample = b" ".join([b"", *cells, b""])
    scores = dict.fromkeys(encodings, 0.0)
    for result in chardet.detect_all(
        sample, ignore_threshold=True, include_encodings=encodings, compat_names=False
    ):
        if (candidate := codecs.lookup(result["encoding"] or "ascii").name) in scores:
            scores[candidate] = result["confidence"] * _CODE_PAGE_WEIGHTS[candidate]
    # `scores` is never empty, because mac-roman decodes any bytes.
    best, *others = sorted(scores, key=scores.__getitem__, reverse=True)
    for other in (each for each in others if scores[each] * _MIN_CONFIDENCE_RATIO >= scores[best]):
        for cell in cells:
            if cell.decode(best) != cell.decode(other):
                raise InputError(
                    f"{path} has an ambiguous encoding: {cell.decode(best)[:60]!r} in {best} is "
                    f"{cell.decode(other)[:60]!r} in {other}. {_SAVE_ADVICE}"
                )
    return best


def _parse_rows(path: Path, text: str, separator: str, *, strict: bool) -> Iterator[Row]:
    csv.field_size_limit(MAX_SHEET_BYTES)  # a Moodle worksheet holds whole essays
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, strict=strict)
    line = 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield Row(line, tuple(cells))
            line = reader.line_num + 1
    except csv.Error:
        raise InputError(
            f"{path}, line {line}: a quoted cell doesn't end properly. Check its quotes."
        ) from None


def _fit_row(path: Path, row: Row, width: int) -> Row:
    if any(cell.strip() for cell in row.cells[width:]):
        raise InputError(
            f"{path}, line {row.line} has more cells than the header has columns. "
            "Give each column a name, and put quotes around a cell that contains the separator."
        )
    cells = row.cells[:width] + ("",) * (width - len(row.cells))
    return Row(row.line, cells, has_extra_cells=len(row.cells) > width)


def escape_formula(untrusted: str) -> str:
    """Escape `untrusted` so that no spreadsheet evaluates it. `Sheet.get_text` reverses this."""
    return f"'{untrusted}" if _FORMULA.match(untrusted) else untrusted


def serialize_sheet(
    rows: Iterable[Sequence[object]], *, separator: str = ",", bom: bool = True
) -> bytes:
    """Return `rows` as CSV with `separator`. None is an empty cell.

    Excel needs `bom` to read UTF-8. Pass students' text through `escape_formula` first.
    """
    lines = (
        separator.join("" if cell is None else _quote_cell(str(cell)) for cell in row) + "\r\n"
        for row in rows
    )
    return "".join(lines).encode("utf-8-sig" if bom else "utf-8", errors="replace")


def _quote_cell(cell: str) -> str:
    # csv.writer leaves the other separators bare, and a spreadsheet in another locale would start a
    # new cell there.
    return '"' + cell.replace('"', '""') + '"' if re.search(f'[{_SEPARATORS}"\r\n]', cell) else cell
