"""`exec_harness`, in a server that is limited to Landlock ABI version 1 (Linux 5.13)."""

import landlock.plumbing

from tests.grader.sandbox.exec_harness import serve  # noqa: F401

landlock.plumbing.landlock_abi_version = lambda: 1
