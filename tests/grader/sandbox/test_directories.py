from pathlib import Path

import pytest

from grader.errors import UngradableSubmissionError
from tests.grader.sandbox.support import run_code
from tests.sandbox_support import needs_linux


@pytest.mark.parametrize("name", ["../outside.py", "/outside.py"])
def test_create_directory_with_escaping_name_makes_submission_ungradable(launcher, name):
    with pytest.raises(UngradableSubmissionError, match="must be a relative path"):
        run_code(launcher, "", files={name: b""})


@needs_linux
def test_remove_directory_with_deep_unreadable_tree_spares_link_targets(each_launcher, tmp_path):
    (tmp_path / "kept").touch()
    code = f"""
        import os
        emit(os.getcwd())
        os.symlink({str(tmp_path)!r}, "link")
        os.mkdir("locked"); os.mkdir("locked/in", 0); os.chmod("locked", 0)
        for _ in range(1500): os.mkdir("d"); os.chdir("d")
    """
    [scratch_directory, *_], _ = run_code(each_launcher, code)
    assert not Path(scratch_directory).parent.exists()
    assert (tmp_path / "kept").exists()
