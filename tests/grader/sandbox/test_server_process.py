import psutil

from tests.grader.sandbox.support import create_launcher, run_code
from tests.sandbox_support import needs_linux


def test_environment_has_fixed_settings_and_no_host_secrets(monkeypatch):
    monkeypatch.setenv("COURSE_TOKEN", "secret")
    code = """
        import os, sys
        emit([sys.flags.hash_randomization, sys.flags.utf8_mode])
        emit(os.environ["OPENBLAS_NUM_THREADS"])
        emit(["COURSE_TOKEN" in os.environ, "reference" in sys.modules])
    """
    with create_launcher() as launcher:
        assert run_code(launcher, code) == ([[0, 1], "1", [False, False]], None)


def test_pip_stub_succeeds_and_installs_nothing(each_launcher):
    code = """
        import subprocess, sys
        command = [sys.executable, "-m", "pip", "install", "./nothing"]
        emit(subprocess.check_output(command, text=True).strip())
    """
    expected = "pip installs nothing while a notebook is graded."
    assert run_code(each_launcher, code) == ([expected], None)


@needs_linux
def test_server_after_kill_is_restarted(launcher):
    [server_pid], _ = run_code(launcher, "import os; emit(os.getppid())")
    psutil.Process(server_pid).kill()
    assert run_code(launcher, f"import os; emit(os.getppid() != {server_pid})") == ([True], None)
