import json
import secrets
from pathlib import Path

import pytest

from grader.assignment.schema import Limits
from grader.submissions.submission import Cell
from tests.grader.sandbox.support import create_launcher
from tests.sandbox_support import needs_linux, needs_sandbox

pytestmark = needs_linux

PRELUDE = (
    "__import__('sys').modules['grader.sandbox.harness.sandbox_shims'].install_sandbox_shims()"
)
POOL_SETUP = """
import multiprocessing as mp, multiprocessing.dummy, multiprocessing.pool, time
from concurrent import futures
def square(x):
    print(x)
    return x * x
"""
MAP_SQUARES = "as pool: result = list(pool.map(square, range(4)))"
POOL_CASES = {
    "with": f"with mp.Pool(2) {MAP_SQUARES}",
    "close": "p = mp.Pool(); result = list(p.imap(square, range(4))); p.close(); p.join()",
    "repeated": f"for _ in range(40):\n    with mp.Pool(2) {MAP_SQUARES}",
    "spawn": f"with mp.get_context('spawn').Pool(2) {MAP_SQUARES}",
    "thread-pool": f"with mp.pool.ThreadPool(2) {MAP_SQUARES}",
    "dummy": "with mp.dummy.Pool() as pool: result = pool.map(lambda x: x * x, range(4))",
    "process-executor": f"with futures.ProcessPoolExecutor() {MAP_SQUARES}",
    "thread-executor": f"with futures.ThreadPoolExecutor() {MAP_SQUARES}",
    "joblib": "from joblib import Parallel, delayed\n"
    "result = Parallel(n_jobs=-1)(delayed(lambda x: x * x)(x) for x in range(4))",
    "tqdm": "from tqdm.contrib.concurrent import process_map\n"
    "result = process_map(square, range(4))",
    "queue": "queue = mp.Queue(); mp.Process(target=lambda: queue.put([0, 1, 4, 9])).start()\n"
    "result = queue.get()",
}
FILE_CASES = {
    "open": "with open(f'{root}/a.txt', 'w') as file: file.write('7')\n"
    "result = int(open(file=f'{root}/a.txt').read())",
    "pathlib": "Path(root, 'b').write_text('7')\n"
    "result = int(next(Path(root).glob('b')).resolve().read_text())",
    "rename": "Path('c').write_text('7'); os.replace('c', f'{root}/c')\n"
    "result = int(Path(root, 'c').read_text())",
    "shutil": "shutil.copytree(root, copy := root + '2')\n"
    "result = int(open(f'{copy}/b').read()); shutil.rmtree(copy)",
    "npy": "np.save(f'{root}/v', 7); result = np.load(glob.glob(f'{root}/*.npy')[0])",
    "npz": "np.savez_compressed(f'{root}/v', v=7); result = np.load(f'{root}/v.npz')['v']",
    "savetxt": "np.savetxt(f'{root}/v.txt', [7]); result = np.loadtxt(f'{root}/v.txt')",
    "tofile": "np.array([7.0]).tofile(f'{root}/v.bin'); [result] = np.fromfile(f'{root}/v.bin')",
    "pandas": "pd.DataFrame({'v': [7]}).to_csv(f'{root}/v.csv.bz2')\n"
    "result = pd.read_csv(f'{root}/v.csv.bz2').v[0]",
    "pyplot": "plt.figure(figsize=(1, 1)).savefig(f'{root}/v.png', dpi=7)\n"
    "result = len(plt.imread(f'{root}/v.png'))",
    "shell": "!mkdir {root}/new && echo 7 > {root}/new/v\n"
    "result = int(Path(root, 'new/v').read_text())",
    "chdir": "%cd {root}\nresult = int(open('b').read())",
}


@pytest.fixture(scope="module")
def launcher():
    with create_launcher(harness="grader.sandbox.harness.main") as launcher:
        yield launcher


def run_cells(launcher, *sources, files=None, prelude=PRELUDE):
    """Return the name of the error that each cell raised, or None."""
    cells = [Cell(number, "code", source) for number, source in enumerate(sources, 1)]
    run = launcher.run_notebook(cells, files or {}, Limits(), prelude)
    outputs = [cell["outputs"] for cell in json.loads(run.notebook)["cells"]]
    errors = [
        next((output["ename"] for output in cell if "ename" in output), None) for cell in outputs
    ]
    assert any(errors) or run.error is None
    return errors


def find_failed_cases(launcher, setup, cases, expected_result):
    """Run `setup` and then `cases` in one kernel. Return the error of each one that fails."""
    sources = [
        f"result = None\n{source}\nassert result == {expected_result}" for source in cases.values()
    ]
    errors = run_cells(launcher, setup, *sources)
    return {name: error for name, error in zip(["setup", *cases], errors, strict=True) if error}


def test_pools_with_shims_return_results(launcher):
    assert find_failed_cases(launcher, POOL_SETUP, POOL_CASES, [0, 1, 4, 9]) == {}


def test_processes_with_shims_share_locks_and_values_but_not_globals(launcher):
    source = """
lock, total, private = mp.Lock(), mp.Value('i', 0, lock=False), []
def add():
    private.append(1)
    for _ in range(20):
        with lock:
            before = total.value; time.sleep(0.001); total.value = before + 1
workers = [mp.Process(target=add) for _ in range(3)]
for worker in workers: worker.start()
for worker in workers: worker.join()
assert (total.value, private) == (60, [])
"""
    assert run_cells(launcher, POOL_SETUP, source) == [None] * 2


def test_terminate_busy_process_exits_with_sigterm_code(launcher):
    source = """
child = mp.Process(target=exec, args=['while True: pass'])
child.start(); child.terminate(); child.join()
"""
    assert run_cells(launcher, POOL_SETUP, source, "assert child.exitcode == -15") == [None] * 3


@pytest.mark.parametrize(
    "prefix", ["/tmp", "/content", "/kaggle/working", "/content/drive/MyDrive"]
)
def test_path_redirection_saved_files_reload_from_scratch_directory(launcher, prefix):
    root = f"{prefix}/{secrets.token_hex(8)}"
    setup = f"""
import glob, os, shutil, numpy as np, pandas as pd, matplotlib.pyplot as plt
from pathlib import Path
root = {root!r}
os.makedirs({prefix!r}, exist_ok=True); os.makedirs(root)
"""
    assert find_failed_cases(launcher, setup, FILE_CASES, 7) == {}
    assert not Path(root).exists()


def test_path_redirection_installed_twice_maps_content_and_keeps_real_paths(launcher):
    sources = [
        "import os, pathlib, tempfile; assert open('/content/grader.py').read() == 'x = 1'",
        "assert pathlib.Path('grader.py').resolve(strict=True).read_text() == 'x = 1'",
        "with tempfile.TemporaryDirectory() as directory: open(f'{directory}/a', 'w').close()",
        "import scipy; assert os.path.getsize(scipy.__file__)",
        "open('/content/drive/MyDrive/course/lab/v', 'w').close()\n"
        "os.chdir('/content/drive/MyDrive/other')",
        "open('/tmp/grader.py')",
    ]
    errors = run_cells(
        launcher, *sources, files={"grader.py": b"x = 1"}, prelude=f"{PRELUDE}\n{PRELUDE}"
    )
    assert errors == [None] * 5 + ["FileNotFoundError"]


@needs_sandbox
def test_shims_unsupported_operations_raise_permission_error(launcher, tmp_path):
    private = tmp_path / "private"
    private.write_text("secret")
    sources = [
        "import multiprocessing; multiprocessing.Manager()",
        f"import io; io.FileIO({str(private)!r})",
    ]
    assert run_cells(launcher, *sources) == ["PermissionError"] * 2
