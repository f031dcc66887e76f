"""Builders of workbooks and zip files in the formats that other programs write."""

import io
import zipfile

from openpyxl import Workbook


def build_workbook(worksheets, number_formats=None):
    """Return an .xlsx file with the rows of `worksheets` by title. The title "hidden" hides one."""
    workbook = Workbook()
    for title, rows in worksheets.items():
        worksheet = workbook.create_sheet(title)
        worksheet.sheet_state = "hidden" if title == "hidden" else "visible"
        for row in rows:
            worksheet.append(row)
        for coordinate, number_format in (number_formats or {}).items():
            worksheet[coordinate].number_format = number_format
    content = io.BytesIO()
    workbook.save(content)
    return content.getvalue()


class _UnflaggedZipInfo(zipfile.ZipInfo):
    def _encodeFilenameFlags(self):  # noqa: N802 (overrides zipfile's method)
        return self.filename.encode("cp437"), self.flag_bits


def build_unflagged_zip(files, extra=b""):
    """Return a zip of `files`, keyed by raw name, with `extra` fields and no UTF-8 flag."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for raw_name, data in files.items():
            member = _UnflaggedZipInfo(raw_name.decode("cp437"))
            member.extra = extra
            archive.writestr(member, data)
    assert not any(member.flag_bits & 0x800 for member in zipfile.ZipFile(content).infolist())
    return content.getvalue()
