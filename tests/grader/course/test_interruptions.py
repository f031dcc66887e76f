import os
import random
import signal
import subprocess
import sys
import time

import psutil
import pytest

from tests.grader.course.helpers import Lab
from tests.processes import DPGRADE, has_exited, wait_until

SIZE = 9
OPTIONS = ("--seed", "1", "--jobs", "2")

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's signals and mounts")


@pytest.fixture(scope="module")
def expected_files(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("unbroken"))
    lab.add_submissions(SIZE)
    lab.grade(seed=1, jobs=1)
    return lab.read_published_files()


@pytest.fixture
def lab(tmp_path):
    lab = Lab(tmp_path)
    lab.add_submissions(SIZE)
    return lab


def start_and_wait_for_results(lab):
    saved = lab.count_staged_pages()
    process = lab.start(*OPTIONS, start_new_session=True)
    wait_until(lambda: lab.count_staged_pages() > saved + 2 or process.poll() is not None)
    return process


def test_grade_class_interrupted_and_killed_resumes_to_same_results(lab, expected_files):
    rng = random.Random(0)
    for stop in (signal.SIGINT, signal.SIGKILL):
        process = start_and_wait_for_results(lab)
        time.sleep(rng.uniform(0, 0.05))
        descendants = psutil.Process(process.pid).children(recursive=True)
        # A terminal sends Ctrl-C to the whole group.
        (os.killpg if stop == signal.SIGINT else os.kill)(process.pid, stop)
        output = process.communicate()[0]
        assert "Traceback" not in output
        assert stop != signal.SIGINT or (
            process.returncode == 130 and "run the same command again" in output
        )
        wait_until(lambda descendants=descendants: all(map(has_exited, descendants)))
    unpacked = lab.output_directory / ".dpgrade/scratch"
    (unpacked / "leftover.ipynb").touch()  # as after a kill while the download is read
    lab.grade(seed=1, jobs=1)
    assert not any(unpacked.iterdir())
    assert lab.task_count <= SIZE - 2
    assert lab.read_published_files() == expected_files


def test_grade_class_killed_workers_gives_same_results(lab, expected_files):
    process = start_and_wait_for_results(lab)
    workers = [
        child
        for child in psutil.Process(process.pid).children()
        if "spawn_main" in " ".join(child.cmdline())
    ]
    assert len(workers) == 2
    for worker in workers:
        worker.kill()
    output = process.communicate()[0]
    assert process.returncode == 0, output
    assert lab.read_published_files() == expected_files


def test_grade_class_full_disk_preserves_results(lab, expected_files, tmp_path):
    """A first run and a rerun each fill a small tmpfs in a private mount namespace."""
    lab.output_directory.mkdir()
    private = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-ec"]
    if subprocess.run(
        [*private, "mount -t tmpfs none out"], cwd=tmp_path, capture_output=True
    ).returncode:
        pytest.skip("this machine lets no user mount a small file system")
    script = """
        mount -t tmpfs -o size=500k none out
        "$@" || echo "exit $?"
        mount -o remount,size=20m out
        "$@"
        cp -r out resumed
        cat /dev/zero > out/filler || true
        truncate -s -400k out/filler
        "$@" --seed 2 || echo "exit $?"
        rm out/filler
        cp -r out failed
    """
    output = lab.start(
        *OPTIONS, program=[*private, script, "sh", *DPGRADE], cwd=tmp_path
    ).communicate()[0]
    assert output.count("exit 2") == output.count("Cannot write the results") == 2, output
    assert output.count(f"To run: {SIZE}.") == 2, output
    for copy in ("resumed", "failed"):
        lab.output_directory = tmp_path / copy
        assert lab.read_published_files() == expected_files
