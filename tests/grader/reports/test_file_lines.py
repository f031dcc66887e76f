import json

import pytest

from grader.reports.file_lines import find_file_line
from grader.results import Location

LINES = ["def f():\n", '    return "é:"\n']
LOCATION = Location(file="lab", cell=2, line=2, source='    return "é:"')


@pytest.mark.parametrize(
    ("source", "indent", "expected"), [(LINES, 1, 16), ("".join(LINES), 1, 14), (LINES, None, 1)]
)
def test_find_file_line_notebook_with_repeated_text_finds_cell(tmp_path, source, indent, expected):
    cells = [{"source": LINES}, {"outputs": LINES, "source": source}, {"source": LINES}]
    path = tmp_path / "lab.ipynb"
    path.write_text(json.dumps({"cells": cells}, indent=indent))
    assert find_file_line(path, LOCATION) == expected


def test_find_file_line_script_with_markers_counts_from_top(tmp_path):
    path = tmp_path / "lab.py"
    path.write_text("\n".join(["# %%\n" + "".join(LINES)] * 3), encoding="utf-8")
    assert find_file_line(path, LOCATION) == 7


@pytest.mark.parametrize("content", ["", "{", '{"cells": [{}, {"source": "a\\nb"}]}', "x = 1"])
def test_find_file_line_changed_file_returns_first_line(tmp_path, content):
    path = tmp_path / "lab.ipynb"
    path.write_text(content)
    assert find_file_line(path, LOCATION) == 1
