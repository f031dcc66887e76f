"""Markers for tests that depend on the sandbox or the operating system."""

import os
import sys

import pytest

from grader.sandbox.backends import SandboxPolicy, SandboxUnavailableError, select_backend

needs_sandbox = pytest.mark.usefixtures("sandbox_backend")
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux-only features")


def require_sandbox_backend():
    """Return the sandbox back end. Without one, skip, or fail if DPGRADE_REQUIRE_SANDBOX=1."""
    try:
        return select_backend(SandboxPolicy.REQUIRED)
    except SandboxUnavailableError as error:
        if os.environ.get("DPGRADE_REQUIRE_SANDBOX") == "1":
            pytest.fail(f"DPGRADE_REQUIRE_SANDBOX=1, but no sandbox is available. {error}")
        pytest.skip(f"No sandbox is available. {error}")
