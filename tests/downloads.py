"""Each LMS's downloads, gradebooks and worksheets, and simulations of its grade import."""

import csv
import io
import re
import zipfile

from tests.notebooks import build_notebook

CANVAS_GRADEBOOK = """\
Student,ID,SIS User ID,SIS Login ID,Section,Notes,Lab 1 (5530),Lab 2 (5531),\
Current Score,Final Score
,,,,,,,Manual Posting,,
    Points Possible,,,,,,5.00,25.00,(read only),(read only)
"Okafor, Ada",4107,00123,aokafor,A,,4.00,,80.00,13.33
"Müller, Jörg",4108,00124,jmueller,A,,,,,0.00
"Okafor, Ada",4109,00125,aokafor2,B,,3.50,20.00,78.33,78.33
"Student, Test",9999,,a1b2c3,A,,,,,0.00
"""
MOODLE_ENGLISH = """\
\ufeffIdentifier,"Full name","Email address",Status,Grade,"Maximum Grade","Grade can be changed",\
"Last modified (submission)","Last modified (grade)","Feedback comments"
"Participant 912","Ada Okafor",ada@example.edu,"Submitted for grading",,25.00,Yes,\
"Monday, 5 October 2026, 9:14 PM",-,
"Participant 913","Jörg Müller",jm@example.edu,"Submitted for grading",,25.00,Yes,\
"Tuesday, 6 October 2026, 12:05 AM",-,
"Participant 914","Ada Okafor",ada2@example.edu,"No submission",20.00,25.00,Yes,-,\
"Friday, 2 October 2026, 10:00 AM","- Oral exam, well done"
"""
MOODLE_GERMAN = """\
\ufeffID;Vollständiger Name;E-Mail-Adresse;Status;Bewertung;Bestwertung;\
Bewertung kann geändert werden;\
Zuletzt geändert (Abgabe);Zuletzt geändert (Bewertung);Feedback als Kommentar
Teilnehmer/in912;Ada Okafor;ada@example.edu;Zur Bewertung abgegeben;;25,00;Ja;\
Montag, 5. Oktober 2026, 21:14;-;
Teilnehmer/in913;Jörg Müller;jm@example.edu;Zur Bewertung abgegeben;;25,00;Ja;\
Dienstag, 6. Oktober 2026, 00:05;-;
Teilnehmer/in914;Ada Okafor;ada2@example.edu;Keine Abgabe;20,00;25,00;Ja;-;\
Freitag, 2. Oktober 2026, 10:00;- Oral exam, well done
"""
SAKAI_GRADES = """\
"Lab 2","SCORE_GRADE_TYPE"
""
"Display ID","ID","Last Name","First Name","grade"
"aokafor","aokafor","Okafor","Ada",""
"jm","jm","Müller","Jörg",""
"bli","bli","Li","Bo",""
"""
GITHUB_ROSTER = """\
"identifier","github_username","github_id","name"
"Ada Okafor","ada","1001",""
"Jörg Müller","Jorg","1002","J"
"bli","","",""
"""
# For each language: the header, the identifier's prefix, the maximum, a date, and an extension.
MOODLE_LANGUAGES = {
    "en": (
        "Identifier|Full name|Status|Group|Grade|Maximum grade|Grade can be changed|"
        "Last modified (submission)|Last modified (grade)|Feedback comments",
        "Participant ",
        "25.00",
        "Friday, {} July 2027, 10:43 AM",
        "Submitted for grading - 3 days late - Extension granted until: {} - ",
    ),
    "de": (
        "ID|Vollständiger Name|Status|Gruppe|Bewertung|Bestwertung|Bewertung kann geändert werden|"
        "Zuletzt geändert (Abgabe)|Zuletzt geändert (Bewertung)|Feedback als Kommentar",
        "Teilnehmer/in",
        "25,00",
        "Freitag, {}. Juli 2027, 10:43",
        "Zur Bewertung abgegeben – Verlängertes Abgabeende bis: {}",
    ),
    "fr": (
        "Identifiant|Nom complet|Statut|Groupe|Note|Note maximale|La note peut être modifiée|"
        "Dernière modification (travail remis)|Dernière modification (note)|"
        "Feedback par commentaires",
        "Participant",
        "25,00",
        "vendredi {} juillet 2027, 10:43",
        "Remis pour évaluation - Prolongation accordée jusqu'au&nbsp;: {} - ",
    ),
    "es": (
        "Identificador|Nombre completo|Estado|Grupo|Calificación|Calificación máxima|"
        "La calificación puede ser cambiada|Última modificación (entrega)|"
        "Última modificación (calificación)|Comentarios de retroalimentación",
        "Participante",
        "25,00",
        "viernes, {} de julio de 2027, 10:43",
        "Enviado para calificar\nPlazo ampliado hasta: {}",
    ),
}
_GRADESCOPE_METADATA = """\
---
submission_71:
  :submitters:
  - :name: Ada Okafor
    :sid: '00123'
    :email: ada@example.edu
  :created_at: 2026-10-05 21:14:09.120000000 Z
  :score: 0.0
  :results: !ruby/hash:ActiveSupport::HashWithIndifferentAccess
    output: none
submission_72:
  :submitters:
  - :name: Jörg Müller
    :sid:
    :email: jm@example.edu
  :created_at: 2026-10-05 16:00:00.000000000 -07:00
"""


def build_zip(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


def write_files(directory, files):
    for name, data in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(data)
    return directory


def build_downloads(ada, jorg, draft):
    """Return, for each layout, its name, its files, and the key and ids of Ada and of Jörg.

    `ada` and `jorg` are their notebooks. `draft` is a notebook that must not be graded.
    """
    canvas = [("okaforada_4107", {"canvas_id": "4107"}), ("müllerjörg_4108", {"canvas_id": "4108"})]
    moodle = [
        ("Ada Okafor_912", {"moodle_participant": "912"}),
        ("Jörg Müller_913", {"moodle_participant": "913"}),
    ]
    usernames = [("aokafor", {"username": "aokafor"}), ("j_mueller", {"username": "j_mueller"})]
    return {
        "canvas": (
            "Canvas",
            {
                "okaforada_4107_88213_dp-1.ipynb": ada,
                "okaforada_4107_88214_report.pdf": b"%PDF-1.4",
                "müllerjörg_LATE_4108_88300_2026_lab.zip": build_zip(
                    {"lab/dp.ipynb": jorg, "__MACOSX/lab/._dp.ipynb": b"\0\5"}
                ),
            },
            canvas,
        ),
        "moodle-flat": (
            "Moodle",
            {
                "Ada Okafor_912_assignsubmission_file_dp.ipynb": ada,
                "Jörg Müller_913_assignsubmission_file_my_lab.ipynb": jorg,
            },
            moodle,
        ),
        "moodle-folders": (
            "Moodle",
            {
                "Ada Okafor_912_assignsubmission_file/dp.ipynb": ada,
                "Ada Okafor_912_assignsubmission_file/"
                ".ipynb_checkpoints/dp-checkpoint.ipynb": draft,
                "Ada Okafor_912_assignsubmission_onlinetext/onlinetext.html": b"<p>Hello</p>",
                "Jörg Müller_913_assignsubmission_file_/lab.zip": build_zip({"dp.ipynb": jorg}),
            },
            moodle,
        ),
        "blackboard": (
            "Blackboard",
            {
                "Lab_2_aokafor_attempt_2026-10-04-08-00-00_dp.ipynb": draft,
                "Lab_2_aokafor_attempt_2026-10-05-21-14-09_dp.ipynb": ada,
                "Lab_2_aokafor_attempt_2026-10-05-21-14-09.txt": b"Name: Ada Okafor",
                "Lab_2_j_mueller_attempt_2026-10-05-10-00-00_dp.ipynb": jorg,
            },
            usernames,
        ),
        "sakai": (
            "Sakai",
            {
                "Lab 2/grades.csv": SAKAI_GRADES.encode(),
                "Lab 2/Okafor, Ada(aokafor)/Submission attachment(s)/dp.ipynb": ada,
                "Lab 2/Okafor, Ada(aokafor)/Feedback Attachment(s)/corrected.ipynb": draft,
                "Lab 2/Okafor, Ada(aokafor)/timestamp.txt": b"20261005211409120",
                "Lab 2/Müller, Jörg(jm)/Submission attachment(s)/dp.ipynb": jorg,
                "Lab 2/Müller, Jörg(jm)/comments.txt": b"",
                "Lab 2/Li, Bo(bli)/comments.txt": b"",
            },
            [
                ("Okafor, Ada(aokafor)", {"username": "aokafor"}),
                ("Müller, Jörg(jm)", {"username": "jm"}),
            ],
        ),
        "brightspace": (
            "Brightspace",
            {
                "20417-66120 - Ada Okafor - Oct 5, 2026 1130 AM - dp.ipynb": draft,
                "20417-66120 - Ada Okafor - Oct 5, 2026 914 PM - dp - final.ipynb": ada,
                "20417-66120 - Ada Okafor - Oct 7, 2026 916 PM - report.pdf": b"%PDF-1.4",
                "20418-66120 - Jörg Müller - Oct 6, 2026 1205 AM/dp.ipynb": jorg,
                "index.html": b"<html>",
            },
            [
                ("Ada Okafor_20417", {"brightspace_id": "20417"}),
                ("Jörg Müller_20418", {"brightspace_id": "20418"}),
            ],
        ),
        "nbgrader": (
            "nbgrader",
            {
                "submitted/aokafor/lab2/dp.ipynb": ada,
                "submitted/aokafor/lab2/timestamp.txt": b"2026-10-05 21:14:09.120000 Europe/Oslo",
                "submitted/aokafor/lab1/intro.ipynb": build_notebook("print(1)"),
                "submitted/left/lab1/intro.ipynb": build_notebook("print(1)"),
                "submitted/j_mueller/lab2/dp.ipynb": jorg,
                "submitted/j_mueller/lab2/timestamp.txt": b"",
                "autograded/aokafor/lab2/dp.ipynb": draft,
                "source/lab2/dp.ipynb": draft,
            },
            usernames,
        ),
        "gradescope": (
            "Gradescope",
            {
                "assignment_55_export/submission_metadata.yml": _GRADESCOPE_METADATA.encode(),
                "assignment_55_export/submission_71/dp.ipynb": ada,
                "assignment_55_export/submission_72/dp.ipynb": jorg,
            },
            [
                ("Ada Okafor_00123", {"sid": "00123", "email": "ada@example.edu"}),
                ("Jörg Müller_jm@example.edu", {"email": "jm@example.edu"}),
            ],
        ),
        "repositories": (
            "GitHub Classroom",
            {
                "lab-submissions/lab-ada/dp.ipynb": ada,
                "lab-submissions/lab-ada/.git/HEAD": b"ref: refs/heads/main",
                "lab-submissions/lab-ada/env/pyvenv.cfg": b"",
                "lab-submissions/lab-ada/env/share/example.ipynb": draft,
                "lab-submissions/lab-jorg/notebooks/dp.ipynb": jorg,
                "lab-submissions/lab-jorg/scratch.ipynb": build_notebook("1 + 1"),
            },
            [("lab-ada", {"github_username": "ada"}), ("lab-jorg", {"github_username": "jorg"})],
        ),
        "plain": (
            "one notebook per student",
            {"ada.ipynb": ada, "jörg.ipynb": jorg},
            [("ada", {}), ("jörg", {})],
        ),
    }


def build_group_worksheet(language, members):
    """Return a worksheet for `members`, each (number, name, group, day of extension or None)."""
    header, prefix, maximum, date, extension = MOODLE_LANGUAGES[language]
    content = io.StringIO()
    writer = csv.writer(content)
    writer.writerow(header.split("|"))
    for number, name, group, day in members:
        status = extension.format(date.format(day)) if day else ""
        writer.writerow(
            [f"{prefix}{number}", name, status, group, "", maximum, "", date.format(9), "-", ""]
        )
    return content.getvalue()


def get_public_ids(ids):
    return {key: value for key, value in ids.items() if not key.startswith("_")}


def read_zip(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def parse_table(content):
    text = content.decode("utf-8-sig")
    return list(
        csv.reader(
            io.StringIO(text, newline=""), delimiter=";" if ";" in text.partition("\n")[0] else ","
        )
    )


def simulate_canvas_import(content):
    """Return the grades that Canvas would set from `content`, by (user id, assignment id).

    A blank cell erases a grade, and is returned as None.
    """
    header, *rows = parse_table(content)
    assert header[:2] == ["Student", "ID"] or header[:3] == ["LastName", "FirstName", "ID"]
    section = header.index("Section")
    assert header[header.index("ID") + 1 : section] in (
        [],
        ["SIS Login ID"],
        ["SIS User ID", "SIS Login ID"],
    )
    assignments = {
        index: re.fullmatch(r".* \((\d+)\)", header[index])[1]
        for index in range(section + 1, len(header))
    }
    return {
        (row[header.index("ID")], assignment): float(row[index].replace(",", "."))
        if row[index]
        else None
        for row in rows
        if row[0] != "    Points Possible"
        for index, assignment in assignments.items()
    }


def simulate_moodle_import(content, language):
    """Return each participant's (grade or None, feedback) after Moodle imports `content`."""
    identifier, grade, modified, prefix, decimal_separator = {
        "en": ("Identifier", "Grade", "Last modified (grade)", "Participant ", "."),
        "de": ("ID", "Bewertung", "Zuletzt geändert (Bewertung)", "Teilnehmer/in", ","),
        "fr": ("Identifiant", "Note", "Dernière modification (note)", "Participant", ","),
        "es": (
            "Identificador",
            "Calificación",
            "Última modificación (calificación)",
            "Participante",
            ",",
        ),
    }[language]
    header, *rows = parse_table(content)
    assert {identifier, grade, modified} <= set(header)
    imported = {}
    for row in rows:
        cell = row[header.index(grade)]
        assert re.fullmatch(rf"(\d+[{decimal_separator}]\d\d)?", cell)
        imported[row[header.index(identifier)][len(prefix) :]] = (
            float(cell.replace(decimal_separator, ".")) if cell else None,
            row[-1],
        )
    return imported
