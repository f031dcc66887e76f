import csv
import io
from datetime import datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from grader.course.ledger import ClassList, MarkLedger
from grader.course.marks import Marks
from grader.course.marks_file import MarksFile
from grader.course.spreadsheets import serialize_sheet
from grader.course.store import ResultStore
from grader.errors import InputError
from tests.grader.course.builders import build_assignment

NAMES = {"ada": "Ada Okafor", "bo": "Bo Lind"}


class Marker:
    """Saves marks files against one store."""

    def __init__(self, store, names=NAMES):
        self.store, self.names, self.assignment = store, names, build_assignment()

    def save(self, content=""):
        """Merge `content`, and return the rewritten file."""
        content = content.encode() if isinstance(content, str) else content
        self.ledger = MarkLedger(self.store.list_marks(), self.assignment, ClassList(self.names))
        self.file = MarksFile(
            self.store.path.with_name("marks.csv"), content, self.ledger, self.store
        )
        self.file.merge("kim", "marks.csv", {})
        rendered, revisions = self.file.render()
        self.store.add_marks(self.ledger.new_entries)
        self.store.add_revisions(revisions)
        return rendered

    def get_marks(self, student="ada"):
        return self.ledger.get_marks(student)


@pytest.fixture
def marker(tmp_path):
    with ResultStore(tmp_path / "store") as store:
        yield Marker(store)


def parse_rows(content, separator=","):
    return list(
        csv.reader(io.StringIO(content.decode("utf-8-sig"), newline=""), delimiter=separator)
    )


def edit_cell(content, column, value, student="ada"):
    header, *rows = parse_rows(content)
    next(row for row in rows if row[0] == student)[header.index(column)] = value
    return serialize_sheet([header, *rows])


def get_cell(content, column, student="ada"):
    header, *rows = parse_rows(content)
    return next(row for row in rows if row[0] == student)[header.index(column)]


@pytest.mark.parametrize(
    "content",
    [
        "student,mark gamma,comment\nada,1.5,Très bien\n",
        "\ufeffstudent;mark gamma;comment\r\nada;1,5;Très bien\r\n",
        "student;mark gamma;comment\r\nada;1,5;Très bien\r\n".encode("cp1252"),
        'Lab 4 marks,,\n,,\nComment,STUDENT,Mark_Gamma\n\nTrès bien, ADA ,"1,5"\n,,\n',
        "student\tmark gamma\tcomment\nada\t1.5\t\nada\t\tTrès bien\n",
    ],
)
def test_merge_any_dialect_gives_same_marks(marker, content):
    for _ in range(2):
        content = marker.save(content)
        assert marker.get_marks() == Marks(questions={"gamma": 1.5}, comment="Très bien")
        assert marker.get_marks("bo") == Marks()
        assert not marker.file.warnings


def test_render_keeps_layout_and_typed_text(marker):
    text = (
        "My marks\nstudent;mark gamma;notes;mark old;notes\n"
        'ada;1,50;"two\nlines";=1+1;x\ngone;2;;;\n'
    )
    rendered = marker.save(text)
    assert len(marker.file.warnings) == 2
    before, after = parse_rows(text.encode(), ";"), parse_rows(rendered, ";")
    assert [new[: len(old)] for old, new in zip(before, after, strict=False)] == before
    assert "override total" in after[1]
    assert after[-1][:6] == ["bo", "", "", "", "", "Bo Lind"]
    assert marker.save(rendered) == rendered
    assert {"=1+1", "mark gamma: 2"} <= {entry.value for entry in marker.store.list_marks()}


def test_merge_older_copy_restores_marks_and_notes(marker):
    empty = marker.save()
    marker.save("student,mark gamma,note to self\nada,1.5,check\n")
    restored = marker.save(empty)
    assert marker.file.list_outdated_cells() == ['"mark gamma" of ada']
    assert (get_cell(restored, "mark gamma"), get_cell(restored, "note to self")) == (
        "1.5",
        "check",
    )


def test_merge_same_copy_twice_does_not_revert_later_edit(marker):
    first = edit_cell(marker.save(), "mark gamma", "1")
    marker.save(edit_cell(marker.save(first), "mark gamma", "2"))
    marker.save(first)
    assert marker.get_marks() == Marks(questions={"gamma": 2})


@pytest.mark.parametrize(
    ("column", "first", "second"), [("mark gamma", "1", "2"), ("comment", "Good", "Poor")]
)
def test_merge_concurrent_edits_conflict_until_resolved(marker, column, first, second):
    empty = marker.save()
    marker.save(edit_cell(empty, column, first))
    conflicted = marker.save(edit_cell(empty, column, second))
    assert get_cell(conflicted, column) == f"CONFLICT: {first} | {second}"
    assert marker.save(conflicted) == conflicted
    assert marker.get_marks().pending
    marker.save(edit_cell(conflicted, column, first))
    assert get_cell(marker.save(edit_cell(empty, column, second)), column) == first
    assert not marker.get_marks().pending


def test_merge_equal_concurrent_edits_do_not_conflict(marker):
    empty = marker.save()
    marker.save(edit_cell(empty, "mark gamma", "1.5"))
    marker.save(edit_cell(empty, "mark gamma", "1,50"))
    assert marker.get_marks() == Marks(questions={"gamma": 1.5})


def test_merge_emptied_cell_clears_mark_only_with_revision(marker):
    marked = marker.save("student,mark gamma\nada,1\n")
    marker.save("student,mark gamma\nada,\n")
    assert marker.get_marks().questions == {"gamma": 1}
    marker.save(edit_cell(marked, "mark gamma", ""))
    assert marker.get_marks() == Marks()


def test_merge_script_without_revisions_can_change_its_marks(marker):
    for value in (1, 2, 1):
        marker.save(f"student,mark gamma\nada,{value}\n")
        assert marker.get_marks() == Marks(questions={"gamma": value})


def test_merge_date_rewritten_by_spreadsheet_is_unchanged(marker):
    saved = marker.save(edit_cell(marker.save(), "extension", "2026-10-07"))
    marker.save(edit_cell(saved, "extension", "10/7/2026"))
    assert marker.get_marks() == Marks(extension=datetime(2026, 10, 7, 23, 59, 59))


def test_merge_column_filled_before_its_question_exists_applies_later(marker):
    marker.assignment = build_assignment(questions=[])
    saved = marker.save("student,mark gamma\nada,1\n")
    marker.assignment = build_assignment()
    marker.save(saved)
    assert marker.get_marks() == Marks(questions={"gamma": 1})


@pytest.mark.parametrize(
    ("cell", "extension"),
    [
        ("2", timedelta(days=2)),
        ("2026-10-07 12:00", datetime(2026, 10, 7, 12)),
        ("2026-10-07", datetime(2026, 10, 7, 23, 59, 59)),
        ("07.10.2026 12:00", datetime(2026, 10, 7, 12)),
        ("10/27/2026 1:00 PM", datetime(2026, 10, 27, 13)),
    ],
)
def test_merge_extension_is_parsed(marker, cell, extension):
    marker.save(f"student,extension\nada,{cell}\n")
    assert marker.get_marks().extension == extension


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("student,mark gamma\nada,15\n", "line 2.*from 0 to 2"),
        ("student,override first\nada,-1\n", "from 0 to 4"),
        ("student,override total\nada,good\n", "not a number"),
        ("student,extension\nada,07/10/2026\n", "either of two dates"),
        ("student,extension\nada,soon\n", "neither a number of days nor a date"),
        ("student,days late\nada,1.5\n", "whole number"),
        ("student,mark gamma\nada,1\nAda,2\n", "lines 2 and 3"),
        ("student,mark gamma,override first,comment\nada,1,2,,\n", "decimal point"),
        ("student,override first\ngroup:first:x,1\n", "takes only a comment"),
        ("name,mark gamma\nAda,1\n", 'no column "student"'),
        ("student,confirm\nada,no\n", "Write yes"),
        ("student,comment\nada,CONFLICT: a | b\n", "is a conflict"),
    ],
)
def test_merge_ambiguous_or_invalid_cell_raises(marker, text, message):
    with pytest.raises(InputError, match=message):
        marker.save(text)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    st.sets(
        st.text("aA07 =',;\"-@é", min_size=1, max_size=4).filter(str.strip), min_size=1, max_size=6
    )
)
def test_merge_any_student_keys_round_trip(tmp_path_factory, students):
    names = {student: student for student in sorted(students | {"007", "'007", "7", "=a", "'=a"})}
    with ResultStore(tmp_path_factory.mktemp("marks") / "store") as store:
        marker = Marker(store, names)
        header, *rows = parse_rows(marker.save())
        assert not any(cell.lstrip().startswith(("=", "-", "@")) for row in rows for cell in row)
        for index, row in enumerate(rows):
            row[header.index("comment")] = f"row {index}"
        marker.save(serialize_sheet([header, *rows]))
    assert [marker.get_marks(student).comment for student in names] == [
        f"row {i}" for i in range(len(names))
    ]
