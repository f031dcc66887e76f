from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from grader.course import spreadsheets
from grader.course.spreadsheets import (
    escape_formula,
    parse_sheet,
    read_sheet,
    read_text,
    serialize_sheet,
)
from grader.errors import InputError


def write_and_read_sheet(directory, content):
    path = directory / "marks.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_sheet(path, ("student", "points"))


@pytest.mark.parametrize(
    "content",
    [
        "student,points\nJörg,2.5\n",
        "\ufeffStudent;POINTS\r\nJörg;2,5\r\n",
        "student\tpoints\rJörg\t2,5",
        'Marks, lab 2\n\n,,\n Points , Student ,,\n\n"2,5", Jörg ,,\n,,\n',
        "sep=;\nStudent;;\nstudent;points;note\nJörg;2.50\n",
    ],
)
def test_read_sheet_any_dialect_returns_same_rows(tmp_path, content):
    sheet = write_and_read_sheet(tmp_path, content)
    assert [
        (sheet.get_text(row, "student"), sheet.parse_number(row, "points")) for row in sheet.rows
    ] == [("Jörg", 2.5)]


@pytest.mark.parametrize(
    ("cell", "number"),
    [
        ("", None),
        ("−1", -1),
        ("2,5E+01", 25),
        ("２．５", 2.5),
        (",5", 0.5),
        ("0,125", 0.125),
        ("1.125", 1.125),
        ("1.000,50", 1000.5),
        ("1 000", 1000),
    ],
)
def test_parse_number_any_locale_returns_value(tmp_path, cell, number):
    sheet = write_and_read_sheet(tmp_path, f'student,points\nada,"{cell}"')
    assert sheet.parse_number(sheet.rows[0], "points") == number


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b\n1,2", "no header row"),
        ("student,points\nNúñez,1".encode("mac-roman"), "ambiguous encoding.*Núñez.*CSV UTF-8"),
        ("student,points\nZoë,1\n".encode() + "Jörg,1".encode("cp1252"), "mixes UTF-8.*J.rg"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "NUL bytes"),
        ("student,points\nada,1".encode("utf-16")[:-1], "invalid UTF-16"),
        ('sep=|\nstudent|points\n\n"a\nb"|1\nada|2|5', "line 6 has more cells"),
        ("student,points\n\nada,2,5", "line 3 has more cells"),
        ('student,points\n"ada,2\nbob,3', "line 2: a quoted cell"),
        ("student,points,Points\nada,1,2", "2 columns named"),
        ("student,points\nada,nan", 'line 2: "nan"'),
        ('student,points\nada,"1,234"', "thousands or decimals"),
        ("student;points\nada;1.234", "thousands or decimals"),
    ],
)
def test_read_sheet_ambiguous_or_invalid_content_raises(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        sheet = write_and_read_sheet(tmp_path, content)
        sheet.parse_number(sheet.rows[0], "points")


def test_read_sheet_oversized_or_missing_file_raises(tmp_path):
    with pytest.raises(InputError, match="Can't read"):
        read_sheet(tmp_path / "big.csv", ["student"])
    with (tmp_path / "big.csv").open("wb") as file:
        file.truncate(spreadsheets.MAX_SHEET_BYTES + 1)
    with pytest.raises(InputError, match="limit"):
        read_sheet(tmp_path / "big.csv", ["student"])


@settings(derandomize=True, deadline=None)
@given(st.text("=+-@＝'\",;\t\r\n aé", max_size=8), st.sampled_from(",;\t"))
def test_escape_formula_any_text_round_trips(tmp_path_factory, text, separator):
    content = serialize_sheet(
        [["student", "points"], [escape_formula(text), 1]], separator=separator
    )
    sheet = write_and_read_sheet(tmp_path_factory.getbasetemp(), content)
    (row,) = sheet.rows
    assert not row.cells[0].startswith(tuple("=+-@＝\t\r\n"))
    assert sheet.get_text(row, "student") == text.strip()


def test_find_column_similar_names_prefers_exact_match(tmp_path):
    sheet = write_and_read_sheet(tmp_path, "student,q1_1,Q11,Late-Days")
    assert [sheet.find_column(name) for name in ("q1_1", "q11", "late days")] == [1, 2, 3]


def test_serialize_sheet_any_separator_in_cell_is_quoted():
    assert serialize_sheet([["a;=1", None, 2.5]], bom=False) == b'"a;=1",,2.5\r\n'


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        *(
            (name, encoding)
            for name in ("Zoë Müller", "François", "José Núñez", "Jörg", "Søren", "João", "Hélène")
            for encoding in ("cp1252", "mac-roman")
        ),
        ("Łukasz Wiśniewski", "cp1250"),
        ("Иван Петров", "cp1251"),
        ("Ayşe Yıldız", "cp1254"),
        ("Jörg Müller", "cp850"),
        ("山田 太郎", "cp932"),
        ("王伟", "gbk"),
        ("김민준", "cp949"),
        *(("Zoë 王", encoding) for encoding in ("utf-16", "utf-16-le", "utf-16-be")),
    ],
)
def test_read_sheet_one_non_ascii_name_decodes_it(tmp_path, name, encoding):
    sheet = write_and_read_sheet(
        tmp_path, f"student,points\r\nada,1\r\n{name},2\r\n".encode(encoding)
    )
    assert [row.cells for row in sheet.rows] == [("ada", "1"), (name, "2")]
    assert sheet.has_bom


@pytest.mark.parametrize(
    ("content", "separator"),
    [
        ("student\tpoints\r\nJörg\t2,5\r\n".encode("utf-16"), ","),
        ("sep=;\r\nstudent;points\r\nJörg;2,5\r\n".encode("cp1252"), ";"),
        ("sep=|\nstudent|points\nJörg|2,5".encode(), ","),
    ],
)
def test_serialize_sheet_converted_sheet_writes_utf8_csv(content, separator):
    sheet = parse_sheet(content, Path("marks.csv"), ("student", "points"))
    rows = [*sheet.title_rows, sheet.header, *(row.cells for row in sheet.rows)]
    expected = f'student{separator}points\r\nJörg{separator}"2,5"\r\n'.encode("utf-8-sig")
    assert serialize_sheet(rows, separator=sheet.separator, bom=sheet.has_bom) == expected


def test_read_text_utf16_list_keeps_commas_in_names(tmp_path):
    (tmp_path / "list.txt").write_bytes("Müller, Zoë\r\nada\r\n".encode("utf-16"))
    assert read_text(tmp_path / "list.txt") == "\ufeffMüller, Zoë\r\nada\r\n"
