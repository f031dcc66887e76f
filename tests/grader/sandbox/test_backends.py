import os
import subprocess
import sys

import pytest

from grader.sandbox.backends import (
    BACKENDS,
    LandlockBackend,
    SandboxPolicy,
    SandboxUnavailableError,
    UnprivilegedUserBackend,
    select_backend,
)
from grader.sandbox.installation import PROJECT_DIRECTORY
from tests.sandbox_support import needs_sandbox, require_sandbox_backend


@pytest.fixture
def set_unavailable(monkeypatch):
    """Return a function that makes exactly the named back ends unavailable."""

    def patch_backends(*names):
        for name, backend_class in BACKENDS.items():
            reason = f"No {name}." if name in names else None
            monkeypatch.setattr(backend_class, "get_unavailable_reason", lambda _, r=reason: r)

    return patch_backends


@pytest.mark.parametrize(
    ("policy", "fallback_user_id", "unavailable", "expected"),
    [
        (SandboxPolicy.DISABLED, 7, [], "none"),
        (SandboxPolicy.REQUIRED, 7, [], "landlock"),
        (SandboxPolicy.REQUIRED, 7, ["landlock"], "user"),
        (SandboxPolicy.IF_AVAILABLE, None, [], "landlock"),
        (SandboxPolicy.IF_AVAILABLE, None, ["landlock"], "none"),
        (SandboxPolicy.IF_AVAILABLE, 7, ["landlock", "user"], "none"),
    ],
)
def test_select_backend_returns_strongest_permitted(
    set_unavailable, policy, fallback_user_id, unavailable, expected
):
    set_unavailable(*unavailable)
    assert select_backend(policy, fallback_user_id=fallback_user_id).name == expected


@pytest.mark.parametrize(
    ("fallback_user_id", "expected"), [(None, "No landlock."), (7, "No landlock. No user.")]
)
def test_select_backend_required_but_unavailable_raises_with_reasons(
    set_unavailable, fallback_user_id, expected
):
    set_unavailable("landlock", "user")
    with pytest.raises(SandboxUnavailableError) as raised:
        select_backend(SandboxPolicy.REQUIRED, fallback_user_id=fallback_user_id)
    assert str(raised.value) == expected


@pytest.mark.parametrize("backend", [LandlockBackend(), UnprivilegedUserBackend(7)])
@pytest.mark.parametrize("platform", ["darwin", "win32"])
def test_get_unavailable_reason_outside_linux_names_fix(monkeypatch, backend, platform):
    monkeypatch.setattr(sys, "platform", platform)
    assert "Grade on Linux" in backend.get_unavailable_reason()


@needs_sandbox
def test_user_backend_without_root_is_unavailable(monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    assert "Only root" in UnprivilegedUserBackend(7).get_unavailable_reason()


@needs_sandbox
def test_landlock_backend_without_landlock_reports_reason_and_runs_no_code():
    code = """
import errno, pyseccomp
rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
rules.add_rule(pyseccomp.ERRNO(errno.ENOSYS), 444)  # landlock_create_ruleset
rules.load()
from grader.sandbox.backends import LandlockBackend
from tests.grader.sandbox.support import create_launcher, run_code
print(LandlockBackend().get_unavailable_reason())
with create_launcher(LandlockBackend()) as launcher:
    print(run_code(launcher, "emit(1)"))
"""
    result = subprocess.run(
        [sys.executable, "-c", code], cwd=PROJECT_DIRECTORY, capture_output=True, text=True
    )
    [reason] = result.stdout.splitlines()
    assert reason.startswith("This Linux has no Landlock")
    assert "UngradableSubmissionError" in result.stderr


@pytest.mark.parametrize(
    ("setting", "expected"), [("1", pytest.fail.Exception), ("", pytest.skip.Exception)]
)
def test_require_sandbox_backend_when_unavailable_follows_environment(
    monkeypatch, set_unavailable, setting, expected
):
    set_unavailable("landlock")
    monkeypatch.setenv("DPGRADE_REQUIRE_SANDBOX", setting)
    with pytest.raises((pytest.fail.Exception, pytest.skip.Exception)) as raised:
        require_sandbox_backend()
    assert raised.type is expected
