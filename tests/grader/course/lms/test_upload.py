import html
import re
import zipfile
from unittest.mock import ANY

import pytest

from grader.course.lms.upload import write_upload
from grader.errors import InputError
from grader.results import Adjustment, ClassResults, Result
from tests.downloads import (
    CANVAS_GRADEBOOK,
    MOODLE_ENGLISH,
    MOODLE_GERMAN,
    build_group_worksheet,
    parse_table,
    read_zip,
    simulate_canvas_import,
    simulate_moodle_import,
    write_files,
)

WORKSHEETS = {"en": MOODLE_ENGLISH, "de": MOODLE_GERMAN}
KEPT = (20, "- Oral exam, well done")


def build_result(name, canvas_id, participant, score, **fields):
    fields = {"status": "graded", "page": f"students/{participant}.html", "max_score": 10} | fields
    ids = {"canvas_id": canvas_id, "moodle_participant": participant}
    return Result(student=f"{name}_{participant}", name=name, ids=ids, score=score, **fields)


ADA = build_result("Ada Okafor", "4107", "912", 8.85)
JORG = build_result("Jörg Müller", "4108", "913", 0)


@pytest.fixture
def export(tmp_path):
    def run(gradebook, results=(ADA, JORG), out="upload.csv", title="Lab 2", **options):
        saved = ClassResults(title=title, submissions=tuple(results)).model_dump_json().encode()
        pages = {each.page: each.student.encode() for each in results if each.page}
        write_files(tmp_path, {"results.json": saved, "gradebook.csv": gradebook.encode()} | pages)
        upload = write_upload(tmp_path, tmp_path / "gradebook.csv", tmp_path / out, **options)
        assert (tmp_path / out).read_bytes() == upload.content
        return upload

    return run


def test_write_upload_canvas_scales_grades_of_one_assignment(export):
    upload = export(CANVAS_GRADEBOOK)
    assert simulate_canvas_import(upload.content) == {("4107", "5531"): 22.13, ("4108", "5531"): 0}
    assert parse_table(upload.content)[1:3] == [
        ["    Points Possible", "", "", "", "", "25.00"],
        ["Okafor, Ada", "4107", "00123", "aokafor", "A", "22.13"],
    ]
    assert upload.skipped == ["okaforada_4109: no submission"]


def test_write_upload_canvas_keeps_separator_decimal_mark_and_bom(export):
    gradebook = (
        "\ufefflastname;firstname;id;section;Lab (7)\n"
        "    Points Possible;;;;1.000,00\n=Okafor;Ada;4107;A;\n"
    )
    assert export(gradebook).content.decode() == (
        "\ufeffLastName;FirstName;ID;Section;Lab (7)\r\n"
        '    Points Possible;;;;"1.000,00"\r\n\'=Okafor;Ada;4107;A;"885,00"\r\n'
    )


@pytest.mark.parametrize("column", ["lab 1", "5530", "Lab 1 (5530)"])
def test_write_upload_named_column_lists_changed_grades(export, column):
    upload = export(CANVAS_GRADEBOOK, column=column)
    assert simulate_canvas_import(upload.content)["4107", "5530"] == 4.43
    assert upload.changed == ["okaforada_4107: 4.00 becomes 4.43"]


@pytest.mark.parametrize("language", WORKSHEETS)
def test_write_upload_moodle_changes_only_grades_and_comments(export, language):
    upload = export(WORKSHEETS[language])
    assert simulate_moodle_import(upload.content, language) == {
        "912": (22.13, ANY),
        "913": (0, ANY),
        "914": KEPT,
    }
    before, after = parse_table(WORKSHEETS[language].encode()), parse_table(upload.content)
    assert [row[:4] + row[5:-1] for row in after] == [row[:4] + row[5:-1] for row in before]


def test_write_upload_unknown_language_needs_column_and_matching_name(export):
    worksheet = (
        "Identificativo,Nome completo,Voto,Voto massimo,Modifica (consegna),Modifica (voto)\n"
        'Partecipante912,Ada Okafor,,"20,00",-,-\nPartecipante913,Bo Li,,"20,00",-,-\n'
    )
    with pytest.raises(InputError, match="--column"):
        export(worksheet)
    assert [row[2] for row in parse_table(export(worksheet, column="Voto").content)[1:]] == [
        "17,70",
        "",
    ]


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"score": 5, "complete": False}, "not marked"),
        (
            {"score": 5, "complete": False, "pending": ("Confirm the override.",)},
            "Confirm the override.",
        ),
        ({"score": None, "status": "attention", "cause": "It is empty."}, "It is empty."),
        ({"score": None, "status": "missing"}, "no submission"),
    ],
)
def test_write_upload_result_not_final_is_skipped(export, fields, reason):
    results = [ADA, build_result("Ada Okafor", "4109", "914", **fields)]
    assert list(simulate_canvas_import(export(CANVAS_GRADEBOOK, results).content)) == [
        ("4107", "5531")
    ]
    upload = export(MOODLE_ENGLISH, results)
    assert simulate_moodle_import(upload.content, "en") == {
        "912": (22.13, ANY),
        "913": (None, ""),
        "914": KEPT,
    }
    assert reason in upload.skipped[-1]


@pytest.mark.parametrize(
    ("gradebook", "others", "reason"),
    [
        (CANVAS_GRADEBOOK.replace("jmueller,A,,,", "jmueller,A,,,EX"), [JORG], "excused"),
        (MOODLE_ENGLISH.replace('Yes,"Tuesday', 'No,"Tuesday'), [JORG], "locked"),
        (
            MOODLE_ENGLISH,
            [build_result("Jörg Müller", "4108", "913", 11)],
            "from 0 to 25, not 27.50",
        ),
        (
            MOODLE_ENGLISH,
            [build_result("Team 3", "1", "913", 5)],
            "Team 3_913: matches no single row",
        ),
        (
            MOODLE_ENGLISH,
            [JORG, Result(student="jm", status="graded", score=9, max_score=10)],
            "has 2 submissions",
        ),
    ],
    ids=["excused", "locked", "above the maximum", "a group's id", "two submissions"],
)
def test_write_upload_grade_not_accepted_is_listed(export, gradebook, others, reason):
    upload = export(gradebook, [ADA, *others])
    assert [grade.result for grade in upload.exported] == [ADA]
    assert reason in "\n".join(upload.skipped)


def test_write_upload_moodle_feedback_addresses_each_participant(export, tmp_path):
    unmarked = build_result("Ada Okafor", "4109", "914", 5, complete=False)
    export(
        MOODLE_GERMAN.replace("Jörg Müller", "../Jörg_Müller"),
        [ADA, JORG, unmarked],
        feedback_path=tmp_path / "f.zip",
    )
    with zipfile.ZipFile(tmp_path / "f.zip") as archive:
        assert {name: archive.read(name).decode() for name in archive.namelist()} == {
            "Ada Okafor_912_assignsubmission_file/report.html": ADA.student,
            "Jörg Müller_913_assignsubmission_file/report.html": JORG.student,
        }


@pytest.mark.parametrize(
    ("gradebook", "options", "message"),
    [
        (CANVAS_GRADEBOOK, {"title": "DP"}, r'--column: "Lab 1 \(5530\)", "Lab 2 \(5531\)"'),
        (CANVAS_GRADEBOOK, {"column": "Final Score"}, "no assignment"),
        (CANVAS_GRADEBOOK.replace("25.00", "0.00"), {}, "no points possible"),
        (MOODLE_ENGLISH.replace("Maximum Grade", "Scale"), {}, "scale"),
        (MOODLE_ENGLISH.replace("Participant 9", "Participant 8"), {}, "nothing was written"),
        (MOODLE_ENGLISH, {"column": "Status"}, "Leave out --column"),
        (MOODLE_ENGLISH, {"out": "gradebook.csv"}, "new file name"),
        ("student\nada", {}, "not a gradebook"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_write_upload_invalid_input_raises_and_writes_nothing(
    export, tmp_path, gradebook, options, message
):
    with pytest.raises(InputError, match=message):
        export(gradebook, **options)
    assert not (tmp_path / "upload.csv").exists()
    assert (tmp_path / "gradebook.csv").read_bytes() == gradebook.encode()


@pytest.mark.parametrize("strips_tags", [False, True])
def test_write_upload_repeated_on_filled_worksheet_replaces_only_summary(export, strips_tags):
    comment = Adjustment(kind="comment", text="Use <b> & a < 1\n[dpgrade 00000000]")
    first = export(
        MOODLE_ENGLISH, [build_result("Ada Okafor", "1", "914", 5, adjustments=(comment,))]
    )
    feedback = simulate_moodle_import(first.content, "en")["914"][1]
    assert feedback.startswith(KEPT[1])
    assert "Score: 5 / 10" in feedback
    assert "Use &lt;b&gt; &amp; a &lt; 1" in feedback
    worksheet = first.content.decode()
    if strips_tags:
        worksheet = html.unescape(re.sub("<[^>]*>", "", worksheet))

    updated = [build_result("Ada Okafor", "1", "914", 6)]
    second = export(worksheet, updated)
    feedback = simulate_moodle_import(second.content, "en")["914"][1]
    assert feedback.startswith(KEPT[1])
    assert re.findall(r"Score: (\d)", feedback) == ["6"]
    assert export(second.content.decode(), updated).content == second.content
    assert b"Use a loop" in export(worksheet.replace("Use", "Use a loop"), updated).content


@pytest.mark.parametrize(
    ("gradebook", "result", "expected"),
    [
        (MOODLE_GERMAN, ADA, None),
        (MOODLE_GERMAN, build_result("Ada Okafor", "1", "914", 5), "Allow updating records"),
        (MOODLE_ENGLISH, build_result("Ada Okafor", "1", "914", 5), None),
        (MOODLE_ENGLISH, JORG, "Moodle 5.3"),
    ],
    ids=["first grade", "German update", "English update", "zero"],
)
def test_write_upload_moodle_would_skip_grade_gives_notice(export, gradebook, result, expected):
    assert [expected in notice for notice in export(gradebook, [result]).notices] == [True] * bool(
        expected
    )


@pytest.mark.parametrize("name", ["Team A-Ada Okafor", "Ada Okafor"])
def test_write_upload_group_assignment_without_group_id_omits_report(export, tmp_path, name):
    worksheet = build_group_worksheet("en", [(2, "Ada Okafor", "Team A", None)])
    upload = export(worksheet, [build_result(name, "1", "2", 5)], feedback_path=tmp_path / "f.zip")
    assert len(upload.exported) == 1
    assert read_zip(tmp_path / "f.zip") == {}
    assert "no group id" in upload.skipped_reports[0]


def test_write_upload_canvas_feedback_without_attachment_ids_raises(export, tmp_path):
    with pytest.raises(InputError, match="older release"):
        export(CANVAS_GRADEBOOK, feedback_path=tmp_path / "f.zip")
    assert not (tmp_path / "upload.csv").exists()


def test_write_upload_canvas_late_penalty_gives_notice(export):
    penalty = Adjustment(kind="late_penalty", text="1 day late", before=10, after=9)
    late = build_result("Ada Okafor", "4107", "912", 9, adjustments=(penalty,))
    assert ["late policy" in notice for notice in export(CANVAS_GRADEBOOK, [late]).notices] == [
        True
    ]
    assert export(CANVAS_GRADEBOOK).notices == []


def test_write_upload_canvas_group_without_groups_file_gives_notice_and_no_report(export, tmp_path):
    ids = {"canvas_id": "4107", "_canvas_file": "team3_4107_8_dp.ipynb"}
    group = ADA.model_copy(update={"student": "team3_4107", "ids": ids})
    upload = export(CANVAS_GRADEBOOK, [group], feedback_path=tmp_path / "f.zip")
    assert "A groups file is needed" in upload.notices[0]
    assert read_zip(tmp_path / "f.zip") == {}
