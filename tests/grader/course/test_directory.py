import re

from hypothesis import given, settings
from hypothesis import strategies as st

from grader.course.directory import build_page_name


def test_build_page_name_safe_key_is_unchanged():
    assert build_page_name("okaforada_4107") == "okaforada_4107.html"


def test_build_page_name_similar_keys_stay_distinct():
    students = [
        "ada",
        "Ada",
        "ADA",
        "ada ",
        "adä",
        "../ada",
        "con",
        "",
        "李",
        "王",
        "a" * 300,
        "a" * 301,
    ]
    students.append(build_page_name("Ada").removesuffix(".html"))
    names = {build_page_name(student).casefold() for student in students}
    assert len(names) == len(students)
    assert "con.html" not in names


@settings(derandomize=True)
@given(st.text(st.characters()))
def test_build_page_name_any_text_returns_safe_name(student):
    assert re.fullmatch(r"[a-z0-9_][a-z0-9_-]{0,80}\.html", build_page_name(student))
