"""Builds what is deployed to Gradescope and CI: a wheel of this dpgrade, zips and templates.

dpgrade is in no package index, so each deployment includes its own wheel.
"""

import base64
import hashlib
import io
import stat
import zipfile
from collections.abc import Collection, Iterator, Mapping
from importlib.metadata import distribution
from pathlib import Path

from grader.assignment.loading import list_built_in_staff_files
from grader.sandbox.installation import OWN_PACKAGES, PROJECT_DIRECTORY

PYTHON_CODE = (*OWN_PACKAGES, "dpgrade_bootstrap.py", "pytest_dpgrade.py")
# Excluded from the wheel, which students receive: it solves a built-in assignment.
DEMO_ANSWERS_PATH = Path(__file__).with_name("demo.toml")
_TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")
_WHEEL_METADATA = (
    b"Wheel-Version: 1.0\nGenerator: dpgrade\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
)


def build_wheel() -> tuple[str, bytes]:
    """Return the file name and the content of a wheel of the running dpgrade.

    It is built from the installed files, so it requires no checkout, build tool or network.
    Students receive it, so it omits the demo's answers and the built-ins' staff-only tests.
    """
    installed = distribution("dpgrade")
    dist_info = f"dpgrade-{installed.version}.dist-info"
    files = dict(_read_package_files())
    files |= {
        f"{dist_info}/{name}": (installed.read_text(name) or "").encode()
        for name in ("METADATA", "entry_points.txt")
    }
    files[f"{dist_info}/WHEEL"] = _WHEEL_METADATA
    record = [
        f"{name},sha256={_compute_digest(content)},{len(content)}\n"
        for name, content in files.items()
    ]
    files[f"{dist_info}/RECORD"] = "".join([*record, f"{dist_info}/RECORD,,\n"]).encode()
    return f"dpgrade-{installed.version}-py3-none-any.whl", build_zip(files)


def build_zip(files: Mapping[str, bytes], executable: Collection[str] = ()) -> bytes:
    """Return a reproducible zip of `files`. The names in `executable` get mode 755."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            entry = zipfile.ZipInfo(name)
            entry.create_system = 3  # Unix; with any other system, the mode is ignored
            entry.external_attr = (stat.S_IFREG | (0o755 if name in executable else 0o644)) << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def read_template(name: str) -> bytes:
    """Return the template `name` with LF line endings, even from a Windows checkout."""
    return (_TEMPLATE_DIRECTORY / name).read_text(encoding="utf-8").encode()


def _read_package_files() -> Iterator[tuple[str, bytes]]:
    answer_paths = {path.resolve() for path in (DEMO_ANSWERS_PATH, *list_built_in_staff_files())}
    paths = [
        path
        for name in PYTHON_CODE
        for path in (PROJECT_DIRECTORY / name, *(PROJECT_DIRECTORY / name).rglob("*"))
        if path.is_file() and path.resolve() not in answer_paths
    ]
    for name in sorted(path.relative_to(PROJECT_DIRECTORY).as_posix() for path in paths):
        if "/__pycache__/" not in name and "/." not in name:
            yield name, (PROJECT_DIRECTORY / name).read_bytes()


def _compute_digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
