import base64
import csv
import hashlib
import io
import tomllib
import zipfile
from pathlib import Path

from grader.apps.packaging import PYTHON_CODE, build_wheel

PROJECT_DIRECTORY = Path(__file__).parents[3]


def test_wheel_top_level_names_equal_pyproject():
    settings = tomllib.loads((PROJECT_DIRECTORY / "pyproject.toml").read_text(encoding="utf-8"))
    assert set(PYTHON_CODE) == set(
        settings["tool"]["hatch"]["build"]["targets"]["wheel"]["only-include"]
    )


def test_wheel_record_lists_every_file_with_hash():
    name, content = build_wheel()
    wheel = zipfile.ZipFile(io.BytesIO(content))
    record = f"{name.removesuffix('-py3-none-any.whl')}.dist-info/RECORD"
    rows = {row[0]: row[1:] for row in csv.reader(wheel.read(record).decode().splitlines())}
    assert rows.keys() == set(wheel.namelist())
    for member in rows.keys() - {record}:
        data = wheel.read(member)
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
        assert rows[member] == [f"sha256={digest}", str(len(data))]


def test_wheel_excludes_bytecode_and_demo_answers():
    wheel = zipfile.ZipFile(io.BytesIO(build_wheel()[1]))
    assert "templates/student.html" in wheel.namelist()
    assert not [name for name in wheel.namelist() if name.endswith(".pyc")]
    assert not [
        name for name in wheel.namelist() if b"def value_iteration(gamma" in wheel.read(name)
    ]
