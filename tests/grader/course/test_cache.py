import pytest

from grader.course import cache
from grader.course.cache import CacheKeyBuilder
from grader.submissions.submission import SubmissionFiles
from tests.grader.course.builders import build_assignment

FILES = SubmissionFiles("dp.ipynb", b"{}", {"helper.py": b"x = 1"})


def build_keys(submission_files=FILES, seed=1, contain=True, **settings):
    return CacheKeyBuilder.create(build_assignment(**settings), seed, contain).build_keys(
        "ada", submission_files
    )


@pytest.mark.parametrize(
    "change",
    [
        {"submission_files": SubmissionFiles("dp.ipynb", b"{ }", FILES.helpers)},
        {"submission_files": SubmissionFiles("dp.ipynb", b"{}", FILES.helpers, "lab")},
        {"submission_files": SubmissionFiles("dp.ipynb", b"{}", {"helper.py": b"x = 2"})},
        {"submission_files": SubmissionFiles("dp.ipynb", b"{}", {"other.py": b"x = 1"})},
        {"seed": 2},
        {"contain": False},
        {"handout_share": 0.5},
        {"limits": {"cpu_seconds": 9}},
        {"files": {"map.txt": b"SFG"}},
        {"exercises": build_assignment().exercises[:1]},
    ],
)
def test_build_keys_grading_input_changed_changes_grade_key(change):
    assert build_keys(**change).grade != build_keys().grade


def test_build_keys_library_version_changed_changes_every_key(monkeypatch):
    before = build_keys()
    monkeypatch.setattr("grader.course.cache.version", lambda name: "0")
    assert not set(before) & set(build_keys())


def test_build_keys_new_exercises_or_seed_keeps_whole_run_key():
    assert (
        build_keys(seed=2, exercises=build_assignment().exercises[:1]).whole_run
        == build_keys().whole_run
    )


def test_build_keys_new_points_or_credit_keeps_every_key():
    exercises = [
        each.model_copy(update={"points": 9, "title": "New"})
        for each in build_assignment().exercises
    ]
    assert build_keys(exercises=exercises, credit={"no-absolute-value": 0.5}) == build_keys()


@pytest.mark.parametrize("source", ["templates/report.css", "grader/reports/pages.py"])
def test_build_keys_page_source_changed_changes_only_page_keys(monkeypatch, source):
    before, sources = build_keys(), cache._read_sources()
    monkeypatch.setattr(cache, "_read_sources", lambda: sources | {source: b"changed"})
    changed = {name for name, key in build_keys()._asdict().items() if key not in before}
    assert changed == {"notebook_page", "executed_page"}
