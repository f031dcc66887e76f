import pytest

from grader.sandbox.backends import NoSandboxBackend
from tests.grader.sandbox.support import create_launcher


@pytest.fixture(scope="package")
def launcher():
    """Sandboxed, if the machine supports that."""
    with create_launcher() as launcher:
        yield launcher


@pytest.fixture(scope="package")
def unsandboxed_launcher():
    with create_launcher(NoSandboxBackend()) as launcher:
        yield launcher


@pytest.fixture(scope="package")
def sandboxed_launcher(sandbox_backend, launcher):
    return launcher


@pytest.fixture(scope="package")
def no_fork_launcher():
    with create_launcher(fork=False) as launcher:
        yield launcher


@pytest.fixture(params=["sandboxed_launcher", "unsandboxed_launcher"])
def each_launcher(request):
    return request.getfixturevalue(request.param)
