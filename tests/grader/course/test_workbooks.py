import io
import re
import zipfile
from datetime import date, datetime
from pathlib import Path

import pytest

from grader.course import spreadsheets, workbooks
from grader.course.spreadsheets import parse_sheet
from grader.errors import InputError
from tests.downloads import build_zip
from tests.saved_files import build_workbook

HEADER = ["student", "points"]
TABLE = [HEADER, ["Zoë", 2.5]]


def parse_cells(content):
    return [row.cells for row in parse_sheet(content, Path("marks.csv"), HEADER).rows]


def build_patched_workbook(pattern, replacement):
    """Return a workbook of TABLE with the regex `pattern` replaced in its XML."""
    with zipfile.ZipFile(io.BytesIO(build_workbook({"marks": TABLE}))) as archive:
        members = {name: archive.read(name).decode() for name in archive.namelist()}
    name = "xl/worksheets/sheet2.xml"
    members[name], replacement_count = re.subn(pattern, replacement, members[name])
    assert replacement_count == 1
    return build_zip(members)


@pytest.mark.parametrize(
    ("value", "number_format", "expected"),
    [
        (4107.0, "General", "4107"),
        (123456789012345, "General", "123456789012345"),
        (123, "00000", "00123"),
        ("00123", "@", "00123"),
        (0.1 + 0.2, "0", "0.3"),
        (0.5, "0%", "50%"),
        (True, "General", "TRUE"),
        (date(2026, 10, 5), "dd/mm/yyyy", "2026-10-05"),
        (datetime(2026, 10, 5), "m/d/yy h:mm", "2026-10-05T00:00:00"),
        (datetime(2026, 10, 5, 21, 14), "dd/mm/yyyy", "2026-10-05T21:14:00"),
        ('a;"b",\nc', "General", 'a;"b",\nc'),
    ],
)
def test_parse_sheet_typed_cell_returns_text(value, number_format, expected):
    content = build_workbook({"marks": [HEADER, ["Zoë", value]]}, {"B2": number_format})
    assert parse_cells(content) == [("Zoë", expected)]


def test_parse_sheet_several_worksheets_selects_visible_one_with_best_header():
    worksheets = {
        "notes": [["student"], ["x"]],
        "hidden": [HEADER, ["old", 1]],
        "marks": [["Lab 2"], [], *TABLE],
    }
    sheet = parse_sheet(build_workbook(worksheets), Path("marks.xlsx"), HEADER)
    assert [(row.line, row.cells) for row in sheet.rows] == [(4, ("Zoë", "2.5"))]
    assert (sheet.separator, sheet.has_bom) == (",", True)


@pytest.mark.parametrize(
    ("pattern", "replacement", "expected"),
    [
        ("<v>2.5</v>", "<f>1+2</f><v>3</v>", "3"),
        ('t="n"><v>2.5</v>', 't="str"><f>""</f><v></v>', ""),
        ("A1:B2", "A1:XFD1048576", "2.5"),
        ("A1:B2", "A1:A1", "2.5"),
    ],
)
def test_parse_sheet_formula_or_incorrect_range_returns_saved_value(pattern, replacement, expected):
    assert parse_cells(build_patched_workbook(pattern, replacement)) == [("Zoë", expected)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (build_workbook({}), "is empty"),
        (build_workbook({"A": TABLE, "B": [HEADER, ["ada", 1]]}), 'worksheets "A", "B"'),
        (build_workbook({"marks": [HEADER, ["ada", "=1+2"]]}), 'B2 of "marks" has no saved value'),
        (build_workbook({"marks": TABLE})[:-50], "damaged"),
        (build_patched_workbook("</sheetData>", ""), "damaged"),
        (
            build_patched_workbook("<worksheet", '<!DOCTYPE a [<!ENTITY b "c">]><worksheet'),
            "damaged",
        ),
        (build_patched_workbook('<row r="2"', '<row r="999999999999"'), "limit of 1,000 cells"),
        (build_patched_workbook('r="B2"', 'r="XFD2"'), "limit of 1,000 cells"),
        (
            build_patched_workbook("</sheetData>", " " * 10**6 + "</sheetData>"),
            "1 MB when decompressed",
        ),
        (build_zip({"dp.ipynb": b"{}"}), "not an .xlsx workbook"),
        (build_zip({"content.xml": b"<a/>"}), r"\.ods.*Save it as \.xlsx"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", r"\.xls or password-protected"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_parse_sheet_unusable_workbook_names_cause(monkeypatch, content, message):
    monkeypatch.setattr(workbooks, "MAX_CELL_COUNT", 1000)
    monkeypatch.setattr(spreadsheets, "MAX_SHEET_BYTES", 10**6)
    with pytest.raises(InputError, match=message):
        parse_cells(content)
