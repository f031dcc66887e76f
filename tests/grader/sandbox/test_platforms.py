from tests.grader.sandbox.support import run_code
from tests.sandbox_support import needs_linux

pytestmark = needs_linux


def test_process_tree_without_proc_children_finds_descendants(launcher, monkeypatch):
    monkeypatch.setattr("grader.sandbox.platforms._HAS_PROC_CHILDREN", False)
    code = "import os, time\nfor _ in range(9): os.fork() or time.sleep(600)"
    assert run_code(launcher, code, processes=8)[1] == "processes"


def test_resource_limits_on_large_allocation_raise_memory_error(each_launcher):
    code = "emit(len(bytearray(50 * 2**20))); bytearray(2**28)"
    assert run_code(each_launcher, code, memory_mb=100) == ([50 * 2**20, "MemoryError"], None)


def test_resource_limits_on_large_file_raise_os_error(each_launcher):
    code = """
        import os
        try: open('large', 'wb').write(b'x' * 2**22)
        finally: emit(os.path.getsize('large'))
    """
    assert run_code(each_launcher, code, file_mb=1) == ([2**20, "OSError"], None)
