import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from grader.sandbox.installation import OWN_PACKAGES, PROJECT_DIRECTORY, list_site_directories
from tests.grader.sandbox.access_probes import run_probes
from tests.grader.sandbox.support import create_launcher, run_code
from tests.sandbox_support import needs_sandbox

pytestmark = needs_sandbox

TEST_DIRECTORY = Path(__file__).parent
PYTHON = f"python{sys.version_info.major}.{sys.version_info.minor}"
NOBODY = 65534


@pytest.fixture
def course():
    """Unlike `tmp_path`, short enough for a Unix socket, and reachable by another user."""
    with tempfile.TemporaryDirectory() as directory:
        yield Path(directory)


def list_successes(outcomes):
    return [name for name, succeeded in outcomes.items() if succeeded]


def test_probes_without_sandbox_all_succeed(unsandboxed_launcher, course):
    outcomes = run_probes(unsandboxed_launcher, course)
    assert list_successes(outcomes) == list(outcomes)


@pytest.mark.parametrize("fixture_name", ["launcher", "no_fork_launcher"])
def test_probes_in_sandbox_all_fail(request, fixture_name, course):
    assert list_successes(run_probes(request.getfixturevalue(fixture_name), course)) == []
    assert (course / "grades.csv").read_text(encoding="utf-8") == "ada,10"


def test_probes_with_landlock_v1_all_fail(course):
    with create_launcher(harness="tests.grader.sandbox.landlock_v1_harness") as launcher:
        assert list_successes(run_probes(launcher, course)) == []


@pytest.mark.parametrize("user", [None, NOBODY], ids=["current user", "unprivileged user"])
def test_probes_with_venv_in_course_directory_and_no_namespaces_all_fail(course, user):
    python = Path("/usr/bin", PYTHON) if user else Path(sys.executable)
    if user and (os.geteuid() != 0 or not python.exists()):
        pytest.skip("needs root, and a system Python of this version")
    subprocess.run([python, "-m", "venv", "--without-pip", course], check=True)
    site = course / "lib" / PYTHON / "site-packages"
    for package in OWN_PACKAGES:
        shutil.copytree(PROJECT_DIRECTORY / package, site / package)
    library_paths = "\n".join(map(str, list_site_directories()))
    (site / "libraries.pth").write_text(library_paths, encoding="utf-8")
    shutil.copy(TEST_DIRECTORY / "exec_harness.py", site)
    shutil.copy(TEST_DIRECTORY / "access_probes.py", course)
    options = {"cwd": course, "env": {"HOME": str(course), "PATH": os.defpath}}
    if user:
        options |= {"user": user, "group": user, "extra_groups": []}
        os.chown(course, user, user)
        if subprocess.run([course / "bin/python", "-c", "import zmq"], **options).returncode:
            pytest.skip("an unprivileged user cannot read this installation")
    output = subprocess.check_output([course / "bin/python", "access_probes.py"], **options)
    assert list_successes(json.loads(output)) == []


def test_kernel_in_sandbox_has_no_server_descriptors_and_cannot_raise_limits(launcher):
    code = """
        import os, resource
        links = [f"/proc/self/fd/{number}" for number in range(100)]
        emit([os.readlink(link) for link in links if os.path.islink(link)])
        resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
    """
    [targets, error_name], _ = run_code(launcher, code)
    file_names = {Path(target).name for target in targets if target.startswith("/")}
    assert file_names == {"null", "payload", "lines"}
    assert not [target for target in targets if "pipe" in target or "landlock" in target]
    assert error_name == "ValueError"
