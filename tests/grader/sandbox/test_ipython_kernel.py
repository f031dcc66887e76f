from grader.assignment.schema import Limits
from tests.grader.sandbox.support import join_text, run_code, run_sources, send_code


def test_kernel_is_an_ipykernel(launcher):
    code = """
        import IPython, ipykernel.ipkernel
        emit(isinstance(IPython.get_ipython().kernel, ipykernel.ipkernel.IPythonKernel))
    """
    assert run_code(launcher, code) == ([True], None)


def test_kernel_with_patched_shell_serves_next_request(launcher):
    with launcher.start_kernel({}, Limits()) as kernel:
        send_code(kernel, "import IPython, os; IPython.get_ipython().run_cell = os.write = None")
        assert send_code(kernel, "emit(1)") == ([1], None)


def test_shell_installers_do_nothing_and_other_commands_run(launcher):
    source = "%pip install nothing\n!pip install ./nothing\n!echo hello"
    outputs, error = run_sources(launcher, source)
    assert error is None
    assert join_text(outputs[0]).splitlines() == [
        "Nothing is installed while a notebook is graded.",
        "pip installs nothing while a notebook is graded.",
        "hello",
    ]


def test_shell_magics_using_ipython_database_succeed(launcher):
    sources = [
        "%cd lab",
        "%bookmark lab",
        "x = 1\n%store x\ndel x\n%store -r",
        "print(x, open('a.txt').read())",
    ]
    outputs, error = run_sources(launcher, *sources, files={"lab/a.txt": b"text"})
    assert (error, join_text(outputs[-1])) == (None, "1 text\n")
