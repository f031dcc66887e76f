import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from grader.errors import UngradableSubmissionError
from grader.submissions import reading
from grader.submissions.reading import read_cells
from grader.submissions.submission import Cell, SubmissionFiles
from tests.notebooks import build_notebook

CODE = "def f(γ):\n    return '🙂'"
EXPECTED = [Cell(1, "markdown", "# Lab"), Cell(2, "code", CODE)]
VERSION_3 = {
    "nbformat": 3,
    "nbformat_minor": 0,
    "metadata": {"name": ""},
    "worksheets": [
        {
            "cells": [
                {"cell_type": "heading", "level": 1, "metadata": {}, "source": ["Lab"]},
                {
                    "cell_type": "code",
                    "input": CODE.splitlines(True),
                    "language": "python",
                    "outputs": [{"odd": 1}],
                },
            ]
        }
    ],
}


def serialize_notebook(metadata=None, /, **code_cell):
    cells = [
        {"cell_type": "markdown", "source": ["# Lab"], "id": "a"},
        {"cell_type": "code", "source": CODE.splitlines(True), **code_cell},
    ]
    document = {"cells": cells, "metadata": metadata or {}, "nbformat": 4, "nbformat_minor": 5}
    return json.dumps(document, indent=1, ensure_ascii=False).encode()


SAVED_VARIANTS = {
    "no id or kernel": serialize_notebook(),
    "duplicate id": serialize_notebook(id="a"),
    "colab": serialize_notebook(
        {"colab": {"provenance": []}, "kernelspec": {"name": "conda-env-rl"}}, metadata={"id": "x"}
    ),
    "skip tag": serialize_notebook(
        metadata={"tags": ["skip-execution"], "vscode": {"languageId": "python"}}
    ),
    "BOM": b"\xef\xbb\xbf" + serialize_notebook(),
    "CRLF file": serialize_notebook().replace(b"\n", b"\r\n"),
    "CRLF source": serialize_notebook(source=CODE.replace("\n", "\r\n")),
    "UTF-16": serialize_notebook().decode().encode("utf-16"),
    "huge output": serialize_notebook(
        outputs=[{"output_type": "stream", "text": "x" * 20_000_000}]
    ),
    "nbformat 3": json.dumps(VERSION_3).encode(),
}


@pytest.mark.parametrize("variant", SAVED_VARIANTS)
def test_read_cells_saved_variant_returns_same_cells(variant):
    assert read_cells(SubmissionFiles("dp.ipynb", SAVED_VARIANTS[variant])) == EXPECTED


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"\0" * 50, "is empty"),
        (build_notebook(), "is empty"),
        (serialize_notebook()[:150], "cut off"),
        (serialize_notebook().replace(b'"code",', b'"code"'), "breaks at line"),
        (
            serialize_notebook().replace(b' "metadata"', b'<<<<<<< HEAD\n "metadata"'),
            "merge conflict",
        ),
        (build_notebook("<<<<<<< local\nx = 1\n=======\nx = 2\n>>>>>>> remote"), "merge conflict"),
        (b"\n<!DOCTYPE html><html>", "web page"),
        (b"%PDF-1.7", "PDF"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"def f(): pass", "rename it"),
        (serialize_notebook().replace("γ".encode(), b"\xe9"), "UTF-8"),
        (b'{"payload": {}}', "no list of cells"),
        (b'{"cells": [{"cell_type": "code", "source": [1]}]}', "cell 1"),
        (b'{"cells": [{"source": "def f(): pass"}]}', "no cell_type"),
        (b'{"worksheets": 3}', "old format"),
        (b'{"cells":' + b"[" * 5000, "cut off or damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_read_cells_unreadable_file_raises_with_cause(content, cause):
    with pytest.raises(UngradableSubmissionError, match=rf"^dp\.ipynb .*{cause}"):
        read_cells(SubmissionFiles("dp.ipynb", content))


def test_read_cells_over_limit_raises():
    for content in (
        b" " * (reading.MAX_FILE_BYTES + 1),
        build_notebook("x" * (reading.MAX_CODE_CHARACTERS + 1)),
        build_notebook(*["x"] * (reading.MAX_CELLS + 1)),
    ):
        with pytest.raises(UngradableSubmissionError, match="limit"):
            read_cells(SubmissionFiles("dp.ipynb", content))


@pytest.mark.parametrize(
    ("script", "cells"),
    [
        ("\ufeffx = 1\r\ny = 2\r\n", [("code", "x = 1\ny = 2\n")]),
        ("# %% [markdown]\n# Why\n\n# %% Title\nx = 1\n", [("markdown", "Why"), ("code", "x = 1")]),
        (
            "import os\n# In[12]:\n\nx = 1\n# In[ ]:\ny = 2",
            [("code", "import os"), ("code", "x = 1"), ("code", "y = 2")],
        ),
        ("# %% [markdown]\nx = 1", [("code", "x = 1")]),
        ("def f():\n# %%\n    return 1", [("code", "def f():\n# %%\n    return 1")]),
        ("x = 1\n# %%time\ny = 2", [("code", "x = 1\n# %%time\ny = 2")]),
    ],
)
def test_read_cells_script_splits_at_markers(script, cells):
    assert [cell[1:] for cell in read_cells(SubmissionFiles("dp.py", script.encode()))] == cells


def test_read_cells_nul_and_lone_surrogate_are_replaced():
    assert (
        read_cells(SubmissionFiles("dp.ipynb", build_notebook("x = '\ud83d\0'")))[0].source
        == "x = '\ufffd\ufffd'"
    )


def assert_cells_or_cause(content, filename="dp\udce9.ipynb"):
    try:
        texts = [cell.source for cell in read_cells(SubmissionFiles(filename, content))]
    except UngradableSubmissionError as error:
        texts = [str(error)]
    encoded = "".join(texts).encode("utf-8")
    assert encoded.strip()
    assert b"\0" not in encoded
    assert b"\r" not in encoded


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.sampled_from(
        [
            serialize_notebook(),
            SAVED_VARIANTS["nbformat 3"],
            b"# coding: utf-8\n# %%\n" + CODE.encode(),
        ]
    ),
    st.lists(st.tuples(st.integers(0, 400), st.integers(0, 30), st.binary(max_size=4)), max_size=3),
    st.sampled_from(["dp.ipynb", "dp.py"]),
)
def test_read_cells_damaged_bytes_returns_cells_or_cause(content, edits, filename):
    for start, length, inserted in edits:
        content = content[:start] + inserted + content[start + length :]
    assert_cells_or_cause(content, filename)


KEYS = st.sampled_from(
    ["cells", "worksheets", "cell_type", "source", "input", "nbformat", "metadata"]
)
TEXT = st.text("ab \n\r\0\ud800é", max_size=5)
VALUES = st.recursive(
    st.none() | st.integers(0, 5) | TEXT | st.sampled_from(["code", "markdown", "heading"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.lists(
        VALUES | st.fixed_dictionaries({"cell_type": st.just("code"), "source": TEXT | VALUES}),
        max_size=3,
    )
)
def test_read_cells_damaged_structure_returns_cells_or_cause(cells):
    assert_cells_or_cause(json.dumps({"cells": cells}).encode())
    assert_cells_or_cause(json.dumps({**VERSION_3, "worksheets": [{"cells": cells}]}).encode())
