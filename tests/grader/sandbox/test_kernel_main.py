from grader.assignment.schema import Limits
from tests.grader.sandbox.support import run_code, run_sources, send_code
from tests.sandbox_support import needs_linux


def test_preload_modules_loads_fonts_and_leaves_libraries_usable(launcher):
    code = """
        import sys
        emit("matplotlib.font_manager" in sys.modules)
        import io, shutil, sqlite3, tempfile, matplotlib.pyplot as plt, pandas, scipy.linalg, tqdm
        from concurrent.futures import ThreadPoolExecutor
        plt.plot([1, 2]); plt.title("γ"); plt.savefig("a.png"); plt.show()
        shutil.copy2("a.png", tempfile.mkdtemp())
        sqlite3.connect("a.db").execute("create table t (x)")
        emit(plt.get_backend().lower())
        emit([scipy.linalg.solve([[2.0]], [4.0])[0], int(pandas.Series([1, 2]).sum())])
        emit(list(ThreadPoolExecutor(4).map(abs, tqdm.tqdm([-1, -2]))))
    """
    actual = run_code(launcher, code, imports=["matplotlib.pyplot"], cpu_seconds=60)
    assert actual == ([True, "agg", [2, 3], [1, 2]], None)


def test_kernel_without_fork_serves_requests_within_limits(no_fork_launcher):
    with no_fork_launcher.start_kernel({"a.py": b"x = 1"}, Limits(cpu_seconds=0.2)) as kernel:
        assert send_code(kernel, "import a; emit(a.x)") == ([1], None)
        assert send_code(kernel, "while True: pass") == (["KeyboardInterrupt"], "cpu")


def test_kernel_without_fork_runs_notebook_with_plots(no_fork_launcher):
    source = "import matplotlib.pyplot as plt; plt.plot([1]);"
    outputs, error = run_sources(no_fork_launcher, source)
    assert error is None and "image/png" in outputs[0][0].data


@needs_linux
def test_request_handler_in_student_fork_sends_no_lines(launcher):
    assert run_code(launcher, "import os\nif os.fork(): os.wait()\nemit(1)") == ([1], None)
