import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

import grader
from grader.errors import InputError
from tests.grader.course.helpers import Lab
from tests.processes import wait_until

distributed = pytest.importorskip("distributed")


@pytest.fixture
def cluster():
    options = {
        "host": "127.0.0.1",
        "protocol": "tcp",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_port": 0,
    }
    with distributed.LocalCluster(n_workers=0, **options) as cluster:
        yield cluster


@contextmanager
def start_worker(cluster, directory, threads=1):
    """Run a worker process in `directory`, whose packages take precedence on its import path."""
    directory.mkdir(exist_ok=True)
    command = [
        sys.executable,
        "-m",
        "distributed.cli.dask_worker",
        cluster.scheduler_address,
        "--no-nanny",
    ]
    command += [
        "--nthreads",
        str(threads),
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--local-directory",
        ".",
    ]
    expected_count = len(cluster.scheduler.workers) + 1
    with subprocess.Popen(
        command, cwd=directory, env=os.environ | {"PYTHONPATH": str(directory)}
    ) as process:
        try:
            wait_until(lambda: len(cluster.scheduler.workers) >= expected_count)
            yield process
        finally:
            process.kill()


def test_cluster_executor_killed_worker_matches_local_results(cluster, tmp_path):
    lab = Lab(tmp_path)
    lab.add_submissions(12)
    with (
        start_worker(cluster, tmp_path / "a") as killed_worker,
        start_worker(cluster, tmp_path / "b", threads=2),
    ):
        process = lab.start("--seed", "1", "--scheduler", cluster.scheduler_address)
        wait_until(lambda: lab.count_staged_pages() or process.poll() is not None)
        assert any(
            each.nthreads == 1 and each.processing
            for each in list(cluster.scheduler.workers.values())
        )
        killed_worker.kill()
        output = process.communicate()[0]
    assert process.returncode == 0, output
    on_cluster = lab.read_published_files()
    shutil.rmtree(lab.output_directory)
    lab.grade(seed=1)
    assert on_cluster == lab.read_published_files()


def test_cluster_executor_different_sources_raises(cluster, tmp_path):
    lab = Lab(tmp_path)
    lab.add_submissions(1)
    for package in ("grader", "reference", "templates"):
        shutil.copytree(Path(grader.__file__).parents[1] / package, tmp_path / "other" / package)
    with (tmp_path / "other/grader/suite.py").open("a", encoding="utf-8") as file:
        file.write("# another edition\n")
    with (
        start_worker(cluster, tmp_path / "other"),
        pytest.raises(InputError, match=r"worker .* has dpgrade .*same versions"),
    ):
        lab.grade(scheduler=cluster.scheduler_address)
    assert not lab.read_published_files()
