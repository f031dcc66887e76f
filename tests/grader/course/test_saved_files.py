"""From a zip without the UTF-8 flag, and gradebooks that Excel saved, to the upload."""

import codecs
import re
import unicodedata

import pytest

from grader.course.lms.upload import write_upload
from grader.course.run import grade_class
from grader.course.spreadsheets import serialize_sheet
from tests.downloads import CANVAS_GRADEBOOK, MOODLE_GERMAN, parse_table, simulate_canvas_import
from tests.notebooks import build_solution_notebook
from tests.saved_files import build_unflagged_zip, build_workbook

FORMATS = ["cp1252", "mac-roman", "unicode-text", "sep-line", "xlsx"]


def save_gradebook(text, file_format):
    rows = parse_table(text.encode())
    if file_format == "xlsx":
        typed = [
            [float(c.replace(",", ".")) if re.fullmatch(r"[\d.,]+", c) else c for c in row]
            for row in rows
        ]
        return build_workbook({"Grades": typed})
    if file_format == "unicode-text":
        return "".join("\t".join(row) + "\r\n" for row in rows).encode("utf-16")
    if file_format == "sep-line":
        return b"sep=;\r\n" + serialize_sheet(rows, separator=";", bom=False)
    return text.removeprefix("\ufeff").encode(file_format)


def grade_download(directory, name, roster):
    (directory / "download.zip").write_bytes(
        build_unflagged_zip({name.encode(): build_solution_notebook()})
    )
    (directory / "roster").write_bytes(roster)
    grade_class(
        directory / "download.zip",
        "inf581",
        directory / "results",
        jobs=1,
        roster=directory / "roster",
    )
    return directory / "results"


def export_gradebook(results_directory, directory, gradebook, column=None):
    (directory / "gradebook.csv").write_bytes(gradebook)
    write_upload(results_directory, directory / "gradebook.csv", directory / "upload.csv", column)
    upload = (directory / "upload.csv").read_bytes()
    assert upload.startswith(codecs.BOM_UTF8)
    return upload


@pytest.fixture(scope="module")
def results_by_name(tmp_path_factory):
    """Results with no LMS id in the download, so that only the decoded name can match."""
    name = unicodedata.normalize("NFD", "Jörg Müller/dp.ipynb")
    return grade_download(
        tmp_path_factory.mktemp("class"), name, "Jörg Müller\r\n".encode("cp1252")
    )


@pytest.mark.parametrize("file_format", FORMATS)
def test_export_canvas_gradebook_saved_by_excel_uploads_grade(
    results_by_name, tmp_path, file_format
):
    upload = export_gradebook(
        results_by_name, tmp_path, save_gradebook(CANVAS_GRADEBOOK, file_format), "5531"
    )
    assert simulate_canvas_import(upload) == {("4108", "5531"): 25}
    assert "Müller, Jörg" in upload.decode()


@pytest.mark.parametrize("file_format", FORMATS)
def test_export_moodle_worksheet_saved_by_excel_uploads_grade(
    results_by_name, tmp_path, file_format
):
    upload = export_gradebook(results_by_name, tmp_path, save_gradebook(MOODLE_GERMAN, file_format))
    header, *rows = parse_table(upload)
    assert header == parse_table(MOODLE_GERMAN.encode())[0]
    (row,) = (row for row in rows if row[0] == "Teilnehmer/in913")
    assert (row[1], row[header.index("Bewertung")]) == ("Jörg Müller", "25,00")
