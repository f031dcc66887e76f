"""Builds the autograder zip, and runs its script and wheel in Gradescope's directory layout."""

import io
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from pathlib import Path

import pytest
from typer.testing import CliRunner

from grader.apps.cli import app
from grader.assignment.loading import find_assignment
from grader.errors import InputError
from tests.notebooks import NO_ABS, build_answer_cells, build_solution_notebook
from tests.sandbox_support import needs_sandbox

needs_root = pytest.mark.skipif(
    sys.platform != "linux" or os.geteuid() != 0, reason="only root can change user"
)
INF581 = find_assignment("inf581").read_text(encoding="utf-8")
LARGE_ENVIRONMENT = INF581.replace("FrozenLake-v1", "FrozenLake8x8-v1")
LANDLOCK, SECCOMP = "landlock_create_ruleset", "seccomp"
# Executes argv[1] as on a Linux that lacks the system calls in argv[2:].
RUN_WITHOUT_SYSCALLS = """
import errno, os, sys, pyseccomp
rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
for call in sys.argv[2:]:
    rules.add_rule(pyseccomp.ERRNO(errno.ENOSYS), call)
rules.load()
os.execv(sys.argv[1], sys.argv[1:2])
"""


def build_autograder(assignment, output_path, *options):
    result = CliRunner().invoke(
        app, ["gradescope", str(assignment), "--out", str(output_path), *options]
    )
    if result.exception:
        raise result.exception
    return result.output


def read_seed(autograder):
    return json.loads(zipfile.ZipFile(autograder).read("settings.json"))["seed"]


class Container:
    """Replaces setup.sh, which needs the network: installs the wheel and reuses our libraries."""

    def __init__(self, root):
        self.root, self.python = root, root / "environment/bin/python"
        self.upload_autograder("inf581")
        # Prefer the system's Python: another user may be unable to read the home directory.
        python = (
            shutil.which(f"python{sysconfig.get_python_version()}", path=os.defpath)
            or sys.executable
        )
        subprocess.run([python, "-m", "venv", "--without-pip", root / "environment"], check=True)
        install = [
            "--python",
            self.python,
            "install",
            "--no-deps",
            "--no-index",
            *root.glob("source/*.whl"),
        ]
        subprocess.run([sys.executable, "-m", "pip", *install], check=True)
        self.packages = next(root.glob("environment/lib/*/site-packages"))
        (self.packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))

    def upload_autograder(self, assignment, *options):
        instructions = build_autograder(assignment, self.root / "autograder.zip", *options)
        shutil.rmtree(self.root / "source", ignore_errors=True)
        shutil.unpack_archive(self.root / "autograder.zip", self.root / "source")
        shutil.copy(self.root / "source/run_autograder", self.root)
        (self.root / "run_autograder").chmod(0o755)
        return instructions

    def submit_files(self, files, missing_syscalls=()):
        """Return results.json or None, and the staff output. A Path in `files` is a symlink."""
        shutil.rmtree(self.root / "submission", ignore_errors=True)
        (self.root / "submission").mkdir()
        for name, content in files.items():
            path = self.root / "submission" / name
            path.parent.mkdir(exist_ok=True)
            path.symlink_to(content) if isinstance(content, Path) else path.write_bytes(content)
        command = [
            sys.executable,
            "-c",
            RUN_WITHOUT_SYSCALLS,
            self.root / "run_autograder",
            *missing_syscalls,
        ]
        process = subprocess.run(
            command,
            env=os.environ | {"AUTOGRADER_ROOT": str(self.root)},
            capture_output=True,
            text=True,
        )
        results = self.root / "results/results.json"
        assert results.exists() == (process.returncode == 0) and not process.stderr, process.stderr
        return json.loads(results.read_bytes()) if results.exists() else None, process.stdout


@pytest.fixture(scope="module")
def shared_container():
    # Not under pytest's temporary directory, which no other user can enter.
    with tempfile.TemporaryDirectory() as directory:
        Path(directory).chmod(0o755)
        yield Container(Path(directory).resolve())


@pytest.fixture
def container(shared_container):
    shared_container.upload_autograder("inf581")
    return shared_container


def test_builder_zip_has_executable_scripts_and_requirements(tmp_path):
    build_autograder("udacity", tmp_path / "new/a.zip", "--library", "networkx>=3")
    archive = zipfile.ZipFile(tmp_path / "new/a.zip")
    for script in ("setup.sh", "run_autograder"):
        assert archive.getinfo(script).external_attr >> 16 & 0o111
        assert archive.read(script).startswith(b"#!/usr/bin/env bash\n")
    wheel, *libraries = archive.read("requirements.txt").decode().splitlines()
    assert wheel.removeprefix("./") in archive.namelist() and "networkx>=3" in libraries


def test_builder_seed_is_secret_and_kept_on_rebuild(tmp_path):
    first, second = tmp_path / "first.zip", tmp_path / "second.zip"
    build_autograder("inf581", first), build_autograder("inf581", second)
    seed = read_seed(first)
    assert seed != read_seed(second)
    assert str(seed) not in build_autograder("inf581", first, "--visibility", "hidden")
    assert read_seed(first) == seed
    build_autograder("inf581", first, "--seed", "0")
    assert read_seed(first) == 0


def test_builder_unrelated_output_file_is_not_overwritten(tmp_path):
    (tmp_path / "submissions.zip").write_bytes(b"work")
    with pytest.raises(InputError, match="not an autograder"):
        build_autograder("inf581", tmp_path / "submissions.zip")
    assert (tmp_path / "submissions.zip").read_bytes() == b"work"


@needs_sandbox
def test_builder_without_checkout_builds_same_wheel(container, tmp_path):
    command = [container.python.with_name("dpgrade"), "gradescope", "inf581", "--out", "a.zip"]
    subprocess.run(command, cwd=tmp_path, check=True)
    (wheel,) = container.root.glob("source/*.whl")
    rebuilt = zipfile.ZipFile(io.BytesIO(zipfile.ZipFile(tmp_path / "a.zip").read(wheel.name)))
    assert rebuilt.namelist() == zipfile.ZipFile(wheel).namelist()
    assert all(
        rebuilt.read(name) == (container.packages / name).read_bytes()
        for name in rebuilt.namelist()[:-1]
    )


@needs_sandbox
def test_runner_reports_each_exercise_as_plain_text_test(container):
    container.upload_autograder("inf581", "--visibility", "after_due_date")
    files = {
        "lab/<b>.ipynb": build_solution_notebook(before=["import helper"], **NO_ABS),
        "lab/helper.py": b"",
        "notes.pdf": b"%PDF",
    }
    results, output = container.submit_files(files)
    assert results["score"] == 8.8 and results["output"] == "Graded <b>.ipynb."
    assert [(test["score"], test["max_score"]) for test in results["tests"][:4]] == [
        (1.8, 3),
        (2, 2),
        (2, 2),
        (3, 3),
    ]
    assert results["tests"][0]["extra_data"]["mistake"] == "no-absolute-value"
    assert "absolute" in results["tests"][0]["output"]
    assert {test["visibility"] for test in results["tests"]} == {"after_due_date"}
    assert {value for key, value in results.items() if key.endswith("_format")} == {"text"}
    assert "Landlock and seccomp" in output and results["stdout_visibility"] == "hidden"
    assert str(read_seed(container.root / "autograder.zip")) not in json.dumps(results) + output


@needs_sandbox
def test_runner_student_prints_inputs_output_is_independent_of_seed(container):
    logging_lines = (
        "    print(reward_array[:2], file=open('log', 'a'))\n"
        "    print('saw', *sorted(set(open('log'))))\n"
    )
    function = build_answer_cells(**NO_ABS)["value_iteration"].replace(
        "    new = np.zeros", f"{logging_lines}    new = np.zeros"
    )
    results = []
    for seed in ("1", "2"):
        container.upload_autograder("inf581", "--seed", seed)
        results.append(
            container.submit_files(
                {"lab.ipynb": build_solution_notebook(value_iteration=function)}
            )[0]
        )
    assert "| saw " in results[0]["tests"][0]["output"]
    assert results[0] == results[1]


@needs_sandbox
def test_runner_scores_whole_run_but_not_questions_or_deadline(container, tmp_path):
    extra_settings = (
        "[whole_notebook]\npoints = 1\n"
        "[deadline]\ndue = 2020-01-01T00:00:00Z\npenalty_per_day = 0.5\n"
    )
    (tmp_path / "a.toml").write_text(
        INF581.replace("points = 0", "points = 2") + extra_settings, encoding="utf-8"
    )
    instructions = container.upload_autograder(tmp_path / "a.toml")
    assert (
        "points to 11." in instructions
        and '"The role of gamma" with 2 points' in instructions
        and "[deadline]" in instructions
    )
    notebook = json.loads(build_solution_notebook())
    answer = "Say what the discount factor $\\gamma$ is for.\n\nDiscounting."
    notebook["cells"].append({"cell_type": "markdown", "metadata": {}, "source": answer})
    results, _ = container.submit_files({"lab.ipynb": json.dumps(notebook).encode()})
    question, whole_run = results["tests"][4:6]
    assert results["score"] == 11 and whole_run["score"] == 1
    assert "Discounting." in question["output"] and "max_score" not in question

    results, _ = container.submit_files({"lab.ipynb": build_solution_notebook(after=["1 / 0"])})
    assert results["score"] == 10 and "ZeroDivisionError" in results["tests"][5]["output"]

    results, _ = container.submit_files(
        {"lab.ipynb": build_solution_notebook(after=["import not_installed_here"])}
    )
    assert (
        results["extra_data"]["status"] == "attention"
        and "not_installed_here" in results["tests"][0]["output"]
    )
    assert results["score"] == 10 and [test["score"] for test in results["tests"][1:5]] == [
        3,
        2,
        2,
        3,
    ]


def test_builder_caps_submission_seconds_after_scaling(tmp_path):
    assert "is lowered" not in build_autograder("inf581", tmp_path / "a.zip")
    (tmp_path / "a.toml").write_text(LARGE_ENVIRONMENT, encoding="utf-8")
    assert "from 307.2 to 240 " in build_autograder(tmp_path / "a.toml", tmp_path / "a.zip")


@needs_sandbox
@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({}, "is empty"),
        (
            {"a.ipynb": build_solution_notebook(), "b.ipynb": build_solution_notebook(**NO_ABS)},
            "2 files could be",
        ),
    ],
    ids=["nothing", "ambiguous"],
)
def test_runner_ungradable_submission_shows_cause_immediately(container, files, cause):
    container.upload_autograder("inf581", "--visibility", "hidden")
    results, _ = container.submit_files(files)
    (test,) = results["tests"]
    assert test["status"] == "failed" and test["visibility"] == "visible"
    assert "NOT GRADED" in results["output"] and cause in results["output"]


@needs_sandbox
@pytest.mark.parametrize(
    "missing_syscalls", [(), pytest.param((LANDLOCK,), marks=needs_root)], ids=["landlock", "user"]
)
def test_runner_student_code_cannot_read_secrets_or_exceed_memory(container, missing_syscalls):
    secret = container.root / "source/settings.json"
    paths = [
        secret,
        container.root / "autograder.zip",
        container.packages / "reference/control.py",
        "settings.json",
    ]
    planted = str(container.root / "results/planted")
    probe = f"""
        import os, socket
        def is_allowed(action):
            try:
                action()
            except (OSError, MemoryError):
                return False
            return True
        def greedy_policy(state, v_array):
            paths = {list(map(str, paths))}
            allowed = [path for path in paths if is_allowed(lambda: open(path).close())]
            allowed += ["results"] * is_allowed(lambda: open({planted!r}, "w"))
            allowed += ["socket"] * is_allowed(socket.socket)
            allowed += ["memory"] * is_allowed(lambda: np.empty(600 << 20, "b"))
            allowed += ["own directory"] * is_allowed(lambda: open("data.txt", "a").close())
            raise ValueError(f"could use {{allowed}}")
    """
    files = {
        "lab.ipynb": build_solution_notebook(greedy_policy=probe),
        "settings.json": secret,
        "data.txt": b"1",
    }
    results, output = container.submit_files(files, missing_syscalls)
    assert "could use ['own directory']" in results["tests"][1]["output"]
    assert results["score"] == 8
    assert ("WEAKER SANDBOX" in output) == bool(missing_syscalls)


@needs_sandbox
def test_runner_without_sandbox_writes_no_results(container):
    (container.root / "results").mkdir(exist_ok=True)
    (container.root / "results/results.json").write_text('{"score": 10}')
    results, output = container.submit_files(
        {"lab.ipynb": build_solution_notebook()}, missing_syscalls=(LANDLOCK, SECCOMP)
    )
    assert results is None and "Nothing was graded" in output and "seccomp" in output
