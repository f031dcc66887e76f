"""The messages between the grader and the kernel. Requests are pickled; replies are JSON lines:

["statement", key]        the statement is about to run
["failed", key, error]    the statement raised an exception
["call", key]             the call is about to start
["answer", key, answer]   the result of the call
["interrupted", frames]   a limit was reached, with these stack frames
"""

from typing import Any, NamedTuple

from grader.adapters.interface import Signature
from grader.adapters.layout import Layout
from grader.adapters.model import MdpModel

TOP_LEVEL_BUILDER = "__build_entry_point__"  # the global name of `top_level.build_entry_point`
PLOTTING_PACKAGES = (
    "matplotlib",
    "mpl_toolkits",
    "pylab",
    "seaborn",
    "plotly",
    "pandas.plotting._matplotlib",
)

# The reward of an unavailable action in `Call.dynamics`. Unlike -inf, it can be multiplied by 0.
UNAVAILABLE_REWARD = -1e30


class Code(NamedTuple):
    """A top-level statement, with the cell and the line where it starts."""

    cell: int
    line: int
    source: str


class DependencyStub(NamedTuple):
    """A correct function that replaces a student's incorrect one."""

    signature: Signature
    source: str  # defines `compute_stub`
    gamma: float  # used if the signature has none
    containers: tuple[str, ...]  # the type of each result of the student's function
    updates_in_place: bool  # the student's function overwrites `values` or `old_policy`
    returns_list: bool = False  # it returns several results as a list, not as a tuple
    layout: Layout = Layout()


class Call(NamedTuple):
    """One case to run."""

    key: int
    model: MdpModel
    inputs: dict[str, Any]  # by role
    # For a function of one state, or one state and action: each of them, by role.
    call_indices: list[dict[str, int]] | None
    random_seed: int  # seeds the random generators
    size_limit: int  # the maximum count of numbers in one result
    watch_evaluation: bool  # report whether the function evaluates a policy
    dynamics: Any  # for dependency stubs only: continuation probabilities and expected rewards
    max_iterations: int = 0  # per run of a conditional loop, if the job has `max_steps`


class Job(NamedTuple):
    """Calls that share one run of a program."""

    signature: Signature
    program: list[int]  # keys of statements
    model: MdpModel  # the MDP of the provided variables
    dependency_stubs: list[DependencyStub]
    calls: list[Call]
    # Keys of statements outside the program slice. A full-fidelity run interrupts the slow ones.
    optional: frozenset[int]
    # The optional statements that only call graded functions, plot or run episodes.
    demos: frozenset[int]
    max_steps: int = 0  # for the program and for each call; 0 if steps are not counted


class Request(NamedTuple):
    """Jobs to run in order, with the statements and the settings that they share."""

    statements: dict[int, Code]
    provided: dict[str, str]
    graded: list[str]  # the exercises' functions and classes
    course_modules: tuple[str, ...]
    full_fidelity: bool  # the same for all requests to one kernel
    working_directory: str  # relative to the scratch directory
    cpu_seconds: float  # the limit per statement
    output_limit: int
    jobs: list[Job]
    adapter_source: str = ""  # the assignment's adapter file
    constructor_methods: tuple[str, ...] = ()  # graded methods that a constructor calls
    fallback_modules: tuple[str, ...] = ()  # paths, relative to the working directory
    allow_python2: bool = False


class ProgramRequest(NamedTuple):
    """The first request to a kernel that serves a pytest exercise. Its reply ends in an answer."""

    settings: Request  # without jobs; all of its statements run, in order
    optional: frozenset[int]  # as in `Job`
    demos: frozenset[int]


class Operation(NamedTuple):
    """One access of a test to the student's objects. The reply is ["answer", answer]."""

    name: str  # such as "global", "getattr" or "call"
    arguments: list[Any]  # encoded by `grader.adapters.plain_data`
    keywords: dict[str, Any]
    random_seed: int | None  # only in the first operation of a test
