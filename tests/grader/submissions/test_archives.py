import os
import struct
import tempfile
import zlib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from grader.errors import InputError
from grader.submissions import archives
from grader.submissions.archives import list_files
from tests.downloads import build_zip, write_files
from tests.saved_files import build_unflagged_zip


def list_by_origin(directory, files, source=""):
    scratch = Path(tempfile.mkdtemp(dir=directory))
    return {
        file.origin: file
        for file in list_files(write_files(directory / "in", files) / source, scratch, ())
    }


def test_list_files_member_path_outside_archive_is_not_written_there(tmp_path):
    names = ["../../a.py", f"{tmp_path}/b.py", "..\\..\\c.py"]
    files = list_by_origin(tmp_path, {"ada.zip": build_zip(dict.fromkeys(names, b"x"))})
    assert [file.read() for file in files.values()] == [b"x"] * 3
    assert all(file.parts[0] == "ada.zip" and ".." not in file.parts for file in files.values())
    assert not list(tmp_path.rglob("*.py"))


def test_list_files_nested_zip_over_limit_sets_problem(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "MAX_INNER_ZIP_BYTES", 1_000_000)
    part = build_zip({"a.txt": bytes(600_000)})
    zips = {
        "ada.zip": build_zip({"a.txt": bytes(2_000_000)}),
        "bob.zip": build_zip({"1.zip": part, "2.zip": part}),
    }
    files = list_by_origin(tmp_path, zips)
    assert "limit of 1 MB" in files["ada.zip"].problem
    assert "limit" in files["bob.zip/2.zip"].problem
    assert sum(path.stat().st_size for path in tmp_path.glob("tmp*/*")) < 1_000_000


def test_list_files_source_over_limit_raises_before_extracting(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "MAX_UNPACKED_BYTES", 1_000_000)
    with pytest.raises(InputError, match="limit"):
        list_by_origin(
            tmp_path,
            {"class.zip": build_zip({"a.ipynb": b"{}", "b.ipynb": bytes(2_000_000)})},
            "class.zip",
        )
    assert not list(tmp_path.glob("tmp*/*"))


def test_list_files_nesting_over_max_depth_sets_problem(tmp_path):
    content = b""
    for _ in range(archives.MAX_ZIP_DEPTH + 2):
        content = build_zip({"a.zip": content})
    (file,) = list_by_origin(tmp_path, {"a.zip": content}).values()
    assert "limit" in file.problem


def test_list_files_oversized_notebook_sets_problem(tmp_path):
    os.truncate(
        write_files(tmp_path / "in", {"a.ipynb": b""}) / "a.ipynb", archives.MAX_FILE_BYTES + 1
    )
    assert "limit of 100 MB" in list_by_origin(tmp_path, {})["a.ipynb"].problem


@pytest.mark.skipif(os.name != "posix", reason="needs links and pipes")
def test_list_files_symlinks_follows_only_top_level(tmp_path):
    source = write_files(tmp_path / "in", {"bob/dp.ipynb": b"{}", "ada/a.txt": b""})
    (source / "ada/dp.ipynb").symlink_to(source / "bob/dp.ipynb")
    (source / "ada/bob").symlink_to(source / "bob")
    (source / "zoe.ipynb").symlink_to(source / "bob/dp.ipynb")
    os.mkfifo(source / "ada/pipe.ipynb")
    readable = {origin for origin, file in list_by_origin(tmp_path, {}).items() if file.location}
    assert readable == {"bob/dp.ipynb", "ada/a.txt", "zoe.ipynb"}


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.tuples(st.integers(0, 230), st.integers(0, 255)), min_size=1, max_size=4))
def test_list_files_damaged_zip_returns_original_content_or_problem(edits):
    content = bytearray(build_zip({"a/dp.ipynb": b"answer" * 9, "a/maze.py": b"answer" * 9}))
    for index, byte in edits:
        content[index] = byte
    with tempfile.TemporaryDirectory() as directory:
        files = list_by_origin(Path(directory), {"ada.zip": bytes(content)}).values()
        assert files
        assert all(
            file.problem or file.read() == b"answer" * 9 for file in files if file.is_notebook
        )


def build_unicode_path_field(raw_name, name):
    field = struct.pack("<BL", 1, zlib.crc32(raw_name)) + name.encode()
    return struct.pack("<HHB", 0x5455, 1, 0) + struct.pack("<HH", 0x7075, len(field)) + field


@pytest.mark.parametrize(
    ("raw_name", "extra"),
    [
        ("Zoë Müller.py".encode(), b""),
        ("Zoe\u0308 Mu\u0308ller.py".encode(), b""),
        ("Zoë Müller.py".encode("cp437"), b""),
        (b"Zo_ M_ller.py", build_unicode_path_field(b"Zo_ M_ller.py", "Zoë Müller.py")),
        ("Zoë Müller.py".encode(), build_unicode_path_field(b"old.py", "stale.py")),
    ],
)
def test_list_files_nested_zips_without_utf8_flag_decodes_names(tmp_path, raw_name, extra):
    inner = build_unflagged_zip({raw_name: b"x"}, extra)
    files = list_by_origin(
        tmp_path, {"class.zip": build_unflagged_zip({"José.zip".encode(): inner})}, "class.zip"
    )
    assert {origin: file.read() for origin, file in files.items()} == {
        "José.zip/Zoë Müller.py": b"x"
    }
