from datetime import datetime

import pytest

from grader.course.lms.matching import apply_roster, match_roster
from grader.course.lms.registry import read_roster
from grader.course.lms.times import parse_iso_time, parse_localized_time
from grader.errors import InputError
from grader.submissions.submission import Submission, SubmissionSet
from tests.downloads import CANVAS_GRADEBOOK, MOODLE_ENGLISH, MOODLE_GERMAN, build_group_worksheet

GROUPS = "Identifier,Full name,Group,Grade\nParticipant 57,Lee Park,Team 1,\n"
GROUPS += "Participant 58,Ada Okafor,Team 3,\nParticipant 59,Bo Li,Team 3,\n"


def read_roster_text(directory, text):
    (directory / "roster.csv").write_text(text, encoding="utf-8")
    return read_roster(directory / "roster.csv")


def apply_roster_text(directory, text, submissions):
    submission_set = apply_roster(
        read_roster_text(directory, text), SubmissionSet("", submissions, [])
    )
    return submission_set.submissions, submission_set.absent


def build_moodle_submission(name, number):
    return Submission(f"{name}_{number}", name, {"moodle_participant": number})


def test_apply_roster_canvas_gradebook_gives_names_and_absent_keys(tmp_path):
    submitted = [Submission("okaforada_4107", "okaforada", {"canvas_id": "4107"})]
    (ada,), missing = apply_roster_text(tmp_path, CANVAS_GRADEBOOK, submitted)
    assert ada.name == "Okafor, Ada"
    assert [(each.student, each.ids["canvas_id"]) for each in missing] == [
        ("müllerjörg_4108", "4108"),
        ("okaforada_4109", "4109"),
    ]


@pytest.mark.parametrize("worksheet", [MOODLE_ENGLISH, MOODLE_GERMAN], ids=["en", "de"])
def test_apply_roster_moodle_worksheet_times_only_downloaded_files(tmp_path, worksheet):
    submitted = [
        build_moodle_submission("Ada Okafor", "912"),
        Submission("Jörg Müller", "Jörg Müller"),
    ]
    submissions, missing = apply_roster_text(tmp_path, worksheet, submitted)
    assert [each.submitted_at for each in submissions] == [datetime(2026, 10, 5, 21, 14), None]
    assert [each.student for each in missing] == ["Ada Okafor_914"]


@pytest.mark.parametrize(
    "text",
    [
        "ada\n\nbob\n",
        "\ufeffStudent\r\nADA\r\nbob",
        "Class of 2027\nName;Username\nAda Okafor;ada\n;\nBob Li;bob",
        "Student,Name\nada,Ada Okafor\nbob,Bob Li",
    ],
)
def test_apply_roster_plain_list_finds_absent_students(tmp_path, text):
    _, missing = apply_roster_text(tmp_path, text, [Submission("ada", "ada")])
    assert [each.student for each in missing] == ["bob"]


@pytest.mark.parametrize(
    ("text", "submission", "students"),
    [
        (GROUPS, build_moodle_submission("Team 3", "57"), ["Ada Okafor_58", "Bo Li_59"]),
        (GROUPS, build_moodle_submission("Team 3-Ada Okafor", "58"), ["Ada Okafor_58"]),
        (GROUPS, build_moodle_submission("Team 9", "57"), []),
        (GROUPS, build_moodle_submission("Bo Li", "58"), []),
        (GROUPS, build_moodle_submission("Participant", "58"), ["Ada Okafor_58"]),
        (GROUPS, Submission("58", "58"), []),
        (
            "Identifier,Grade\nParticipant 5,",
            build_moodle_submission("Participant", "5"),
            ["Participant_5"],
        ),
        ("Identifier,Grade\nParticipant 5,", build_moodle_submission("Team 3", "5"), []),
        (GROUPS, build_moodle_submission("Team 3-Participant", "58"), ["Ada Okafor_58"]),
        (
            GROUPS.replace("Team 1", "Team.3"),
            build_moodle_submission("Team 3", "1"),
            ["Ada Okafor_58", "Bo Li_59"],
        ),
        (GROUPS.replace("Team 1", "Team.3"), build_moodle_submission("Team3", "1"), []),
        (MOODLE_ENGLISH, Submission("Ada Okafor", "Ada Okafor"), []),
        (MOODLE_ENGLISH, Submission("ada2", "ada2"), ["Ada Okafor_914"]),
        (MOODLE_ENGLISH, Submission("x", "Jörg Müller", {"email": "other@example.edu"}), []),
        (CANVAS_GRADEBOOK, Submission("jörg_müller", "jörg_müller"), ["müllerjörg_4108"]),
        (CANVAS_GRADEBOOK, Submission("x", "x", {"sid": "00125"}), ["okaforada_4109"]),
        (CANVAS_GRADEBOOK, Submission("x", "Jörg Müller", {"canvas_id": "1"}), []),
    ],
    ids=lambda value: getattr(value, "student", ""),
)
def test_match_roster_ambiguous_submission_matches_nothing(tmp_path, text, submission, students):
    rows = match_roster(read_roster_text(tmp_path, text), [submission])[submission.student]
    assert [row.student for row in rows] == students


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Student\n", "lists no students"),
        ("Name\nAda\nAda", "lines 2 and 3"),
        ("a;b\nc;d", "no header row"),
        (CANVAS_GRADEBOOK.replace("4107", "4.1E+03"), "no Canvas ID"),
        (MOODLE_ENGLISH.replace("Participant 913", "Total"), "no participant number"),
    ],
    ids=lambda value: value[:20],
)
def test_read_roster_invalid_file_raises(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_roster_text(tmp_path, text)


@pytest.mark.parametrize(
    "status",
    [
        "Your new deadline: Friday, 9 July 2027, 10:43 AM",
        "Extension granted until: 07/09/27, 10:43",
    ],
)
def test_apply_roster_unreadable_date_in_status_leaves_lateness_unknown(tmp_path, status):
    worksheet = build_group_worksheet("en", [(1, "Ada", "A", None), (2, "Bo", "A", None)])
    roster = read_roster_text(tmp_path, worksheet.replace("Ada,,", f'Ada,"{status}",'))
    submission_set = apply_roster(
        roster, SubmissionSet("", [build_moodle_submission("A", "7")], [])
    )
    assert (
        submission_set.submissions[0].submitted_at,
        submission_set.submissions[0].extension,
    ) == (None, None)
    assert status in submission_set.warnings[0]


def test_parse_time_uncertain_text_returns_none():
    assert parse_localized_time("Monday, October 5, 2026, 12:14\u202fPM") == datetime(
        2026, 10, 5, 12, 14
    )
    for text in (
        "05/10/2026 21:14",
        "31 June 2026, 10:00",
        "5 marraskuuta 2026, 10:00",
        "2026-10-05 21:14:09 XYZ",
        "-",
    ):
        assert (parse_localized_time(text), parse_iso_time(text)) == (None, None)
