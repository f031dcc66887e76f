"""The settings of an assignment file."""

import math
from collections.abc import Iterable
from datetime import datetime
from pathlib import PurePath, PurePosixPath, PureWindowsPath
from typing import Annotated, Any, Literal, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationInfo,
    field_validator,
    model_validator,
)

from grader.adapters.interface import VIEW_ROLE, Signature
from grader.adapters.layout import DEFAULT_AXES, OUTCOME_FIELDS, Layout
from grader.assignment.roles import INPUT_BY_ROLE, PARAMETER_ROLE, Provided, Returned


def _validate_identifier(name: str) -> str:
    if not name.isidentifier():
        raise ValueError(f'must be a Python identifier, such as value_iteration; got "{name}"')
    return name


def _validate_module_name(name: str) -> str:
    if not all(part.isidentifier() for part in name.split(".")):
        raise ValueError(f'must be a module name, such as lib.envs.gridworld; got "{name}"')
    return name


def _validate_qualified_name(name: str) -> str:
    if not all(part.isidentifier() for part in name.split(".", 1)):
        raise ValueError(
            "must be a Python identifier, such as value_iteration, or two joined by a dot; "
            f'got "{name}"'
        )
    return name


def _validate_provided_role(role: str) -> str:
    if role not in get_args(Provided) and not role.startswith(VIEW_ROLE):
        choices = ", ".join(map(repr, get_args(Provided)))
        raise ValueError(f"it should be {choices} or '{VIEW_ROLE}NAME'; got {role!r}")
    return role


def _validate_file_pattern(pattern: str) -> str:
    has_invalid_part = "\\" in pattern or {"", ".", ".."}.intersection(pattern.split("/"))
    if has_invalid_part or not pattern.lower().endswith((".ipynb", ".py", "*")):
        raise ValueError(
            f'write a .ipynb or .py file name or glob, as in src/lab.py; got "{pattern}"'
        )
    return pattern


def _validate_test_path(node_id: str) -> str:
    path, separator, selection = node_id.partition("::")
    if not path or PureWindowsPath(path).anchor or ".." in path or "\\" in path or path[0] == "-":
        raise ValueError(f'must be a path below the assignment file\'s directory; got "{path}"')
    return PurePosixPath(path).as_posix() + separator + selection


TestPath = Annotated[str, AfterValidator(_validate_test_path)]
Name = Annotated[str, AfterValidator(_validate_identifier)]
FilePattern = Annotated[str, AfterValidator(_validate_file_pattern)]
QualifiedName = Annotated[str, AfterValidator(_validate_qualified_name)]
RelativePath = Annotated[str, AfterValidator(lambda path: path and PurePath(path).as_posix())]
Fraction = Annotated[float, Field(ge=0, le=1)]
Gamma = Annotated[float, Field(gt=0, le=1)]
Points = Annotated[float, Field(ge=0)]
Count = Annotated[int, Field(gt=0)]
Seconds = Annotated[float, Field(gt=0)]
SweepOrder = Literal["synchronous", "ascending", "descending"]
# JSON has no infinity, so it is stored as the string "inf", which validation parses.
Default = Annotated[
    bool | int | Annotated[float, Field(allow_inf_nan=True)],
    PlainSerializer(lambda value: value if math.isfinite(value) else str(value), when_used="json"),
]


class Settings(BaseModel):
    """An immutable TOML table that rejects unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class Environment(Settings):
    """A gymnasium id with its options, an MDP written out, or a file that defines one."""

    name: str = ""
    id: str | None = None
    options: dict[str, Any] = {}
    # Rows of state, action, probability, next state, reward, terminated.
    outcomes: tuple[tuple[int, int, float, int, float, bool], ...] = ()
    action_names: tuple[str, ...] = ()
    map: tuple[str, ...] = ()  # for `outcomes`: a row of letters per row of the grid
    terminal_actions: bool | None = None  # whether terminal states have actions
    file: RelativePath = ""  # .py or .npz; its content is in `Assignment.files`
    function: str = ""  # of a .py file; it takes `options` and `parameters`
    # Set if students code the dynamics. The settings below apply only then.
    parameters: dict[Name, Any] | None = None
    hidden_parameters: dict[Name, tuple[int | float, int | float]] = {}  # inclusive ranges
    first_action: int = 0  # the course's number for action 0
    state_shape: tuple[Count, ...] = ()  # of the course's tables; a state is an index into it


class HiddenMdpSettings(Settings):
    """The hidden MDPs: how many, and with how many outcomes per action."""

    count: Annotated[int, Field(gt=0, le=50)] = 3
    outcomes: Annotated[int, Field(gt=0, le=20)] | None = None  # by default as in the handout


class LayoutSettings(Settings):
    """The course's axis orders, outcome tuples and objective. Empty lists mean the defaults."""

    transitions: tuple[str, ...] = ()
    transition_rewards: tuple[str, ...] = ()
    action_rewards: tuple[str, ...] = ()
    q_values: tuple[str, ...] = ()
    policy_matrix: tuple[str, ...] = ()
    outcome: tuple[str, ...] = ()
    costs: bool = False

    def build_layout(self) -> Layout:
        """Return these settings as the record that converts values."""
        axes = tuple((role, getattr(self, role)) for role in DEFAULT_AXES if getattr(self, role))
        return Layout(axes, self.outcome or OUTCOME_FIELDS, self.costs)


class Exercise(Settings):
    """One function that students write."""

    name: QualifiedName
    algorithm: str  # a key of `grader.algorithms.registry.ALGORITHMS`
    arguments: dict[QualifiedName, str]  # parameter name to role, in the signature's order
    returns: Annotated[tuple[Returned, ...], Field(min_length=1)]
    defaults: dict[QualifiedName, Default] = {}
    title: str = ""
    description: str = ""  # Markdown for the starter notebook
    points: Points = 1
    optional: bool = False
    file: FilePattern | None = None  # if the submission has several files
    builds_on: tuple[QualifiedName, ...] = ()
    constructor: tuple[Name, ...] = ()  # the `arguments` that go to the class of a method
    called_by_constructor: bool = False
    method_aliases: tuple[Name, ...] = ()  # other names of the method, if the class lacks it
    read_from: tuple[QualifiedName, ...] = ()  # the argument or attribute that holds each result
    gammas: tuple[Gamma, ...] = ()
    steps: tuple[Annotated[int, Field(gt=0, le=10_000)], ...] = ()
    # If no function is defined: the variables of top-level code, for `returns` and by parameter.
    result_variables: tuple[str, ...] = ()
    input_variables: dict[Name, Name] = {}
    given_values: tuple[float, ...] = ()
    sampled_states: Count | None = None  # per case, for a slow function of one state
    probability_tolerance: Annotated[float, Field(ge=0, le=0.05)] = 0  # that a backup may omit
    sweep_order: SweepOrder | None = None  # None accepts each of them
    ties: Literal["lowest", "highest"] | None = None  # None accepts any of the best actions
    handout_share: Fraction | None = None
    credit: dict[str, Fraction] = {}
    layout: LayoutSettings = Field(default_factory=LayoutSettings)  # loading copies the top level's

    @property
    def signature(self) -> Signature:
        """The entry point, as the sandbox receives it."""
        return Signature(
            self.name,
            self.arguments,
            self.defaults,
            self.returns,
            constructor=self.constructor,
            called_by_constructor=self.called_by_constructor,
            read_from=self.read_from,
            method_aliases=self.method_aliases,
        )

    @property
    def parameter_names(self) -> list[str]:
        """The names of the environment's parameters that the function takes."""
        roles = (role for role in self.arguments.values() if role.startswith(PARAMETER_ROLE))
        return [role.removeprefix(PARAMETER_ROLE) for role in roles]

    def has_input(self, input_name: str) -> bool:
        """Return whether an argument carries the case input `input_name`."""
        return any(INPUT_BY_ROLE.get(role) == input_name for role in self.arguments.values())

    @property
    def takes_model(self) -> bool:
        """Whether the MDP is passed as arguments, and not read from the notebook's variables."""
        roles = set(self.arguments.values())
        if any(role.startswith(VIEW_ROLE) for role in roles):
            return True
        return bool(roles & {"env", "table", "model"}) or (
            "transitions" in roles and any("rewards" in role for role in roles)
        )

    def get_default(self, role: str) -> float | None:
        """Return the default of the parameter with `role`, or None if it has no finite one."""
        values = (value for key, value in self.defaults.items() if self.arguments.get(key) == role)
        return next(filter(math.isfinite, values), None)


class PytestExercise(Settings):
    """Functions, classes or variables that the instructor's pytest tests grade."""

    name: Name
    defines: tuple[Name, ...] = ()  # the globals that the tests read; by default `name`
    # Files or pytest node ids. Students get the public files, and see the results of the public
    # and the private tests.
    public_tests: tuple[TestPath, ...] = ()
    private_tests: tuple[TestPath, ...] = ()
    hidden_tests: tuple[TestPath, ...] = ()
    private_files: tuple[TestPath, ...] = ()  # what the private and hidden tests import or read
    title: str = ""
    description: str = ""
    starter: str = ""  # the code of its cell in the starter notebook
    points: Points = 1
    optional: bool = False
    file: FilePattern | None = None
    handout_share: Fraction | None = None
    credit: dict[str, Fraction] = {}
    # By path, read on loading. Unlike `Assignment.files`, they never enter a kernel.
    sources: dict[str, str] = {}

    @property
    def names(self) -> tuple[str, ...]:
        """The globals that the student defines."""
        return self.defines or (self.name,)

    @property
    def public_paths(self) -> list[str]:
        """The test files that students get."""
        return [node_id.partition("::")[0] for node_id in self.public_tests]

    @property
    def staff_paths(self) -> list[str]:
        """The files that students must not get."""
        node_ids = (*self.private_tests, *self.hidden_tests, *self.private_files)
        return [node_id.partition("::")[0] for node_id in node_ids]

    def encode_sources(self, paths: Iterable[str]) -> dict[str, bytes]:
        """Return the content of each file in `paths`."""
        return {path: self.sources[path].encode() for path in paths}


class Limits(Settings):
    """The resource limits of one submission."""

    cpu_seconds: Seconds = 5  # per call or statement; a large environment gets more in proportion
    wall_seconds: Seconds = 10  # per call or statement, counted while it waits without computing
    # CPU and waiting time of all calls and statements; scaled like cpu_seconds.
    submission_seconds: Seconds = 120
    memory_mb: Count = 2048
    processes: Count = 64
    file_mb: Count = 64
    output_kb: Count = 4  # of printed text kept per call; the rest is dropped
    result_mb: Count = 16
    notebook_seconds: Seconds = 600  # CPU time of a whole-notebook run


class GoalChartSettings(Settings):
    """The chart of the probability of reaching the goal, by gamma."""

    exercises: Annotated[tuple[QualifiedName, ...], Field(min_length=1)]
    gammas: Annotated[tuple[Annotated[float, Field(gt=0, lt=1)], ...], Field(min_length=1)]
    steps: Count = 1000
    mark: Fraction | None = None


class Question(Settings):
    """A written question, marked by staff."""

    name: Name
    title: str
    marker: str  # words of the Markdown cell that asks it; the answer follows them
    description: str = ""
    points: Points = 0


class Deadline(Settings):
    """The due time and the late penalty."""

    due: datetime
    timezone: str | None = None  # of `due`, and of other times that state no zone
    penalty_per_day: Fraction = 0
    max_penalty: Fraction = 1
    grace_minutes: Points = 0


class WholeNotebook(Settings):
    """The check that the entire notebook runs."""

    points: Points = 0  # for running from top to bottom without an error


class Assignment(Settings):
    """The top-level table of an assignment file."""

    format: Literal[1] = 1
    title: str
    description: str = ""
    rewards: Literal["state", "transition"]
    pytest_exercises: tuple[PytestExercise, ...] = ()
    environments: tuple[Environment, ...]
    exercises: tuple[Exercise, ...]
    provided: dict[Name, Annotated[str, AfterValidator(_validate_provided_role)]] = {}
    adapter: str | None = None  # the path of a Python file; its content is in `files`
    starter_code: str = ""  # given code, after the starter's setup
    class_code: dict[Name, str] = {}  # by class: its given code, above the starter's blank methods
    layout: LayoutSettings = Field(default_factory=LayoutSettings)
    handout_modules: tuple[Annotated[str, AfterValidator(_validate_module_name)], ...] = ()
    handout_magics: tuple[Name, ...] = ()  # cell magics that run their cell
    fallback_modules: tuple[RelativePath, ...] = ()  # used if a submission's own cannot be imported
    allow_python2: bool = False
    public_files: tuple[str, ...] = ()
    submission_file: FilePattern | None = None
    handout_share: Fraction = 0.6
    unseen: HiddenMdpSettings = Field(default_factory=HiddenMdpSettings)
    credit: dict[str, Fraction] = {}
    repair_credit: Fraction = 0.6
    limits: Limits = Field(default_factory=Limits)
    goal_chart: GoalChartSettings | None = None
    questions: tuple[Question, ...] = ()
    deadline: Deadline | None = None
    whole_notebook: WholeNotebook | None = None
    # The contents of `public_files`, read on loading so that workers need no shared file system.
    files: dict[str, bytes] = Field(default={}, exclude=True)

    @model_validator(mode="before")
    @classmethod
    def _add_pytest_defaults(cls, settings: Any) -> Any:
        """An assignment that has only pytest exercises needs no MDP."""
        is_table = isinstance(settings, dict)
        if is_table and settings.get("pytest_exercises") and not settings.get("exercises"):
            return {"rewards": "transition", "environments": (), "exercises": ()} | settings
        return settings

    @field_validator("environments", "exercises")
    @classmethod
    def _require_item(cls, items: tuple[Any, ...], info: ValidationInfo) -> tuple[Any, ...]:
        if not items and info.data.get("pytest_exercises") == ():
            raise ValueError("must have at least 1 item; got []")
        return items

    @property
    def all_exercises(self) -> tuple[Exercise | PytestExercise, ...]:
        """The exercises of both kinds, in the order of the reports."""
        return (*self.exercises, *self.pytest_exercises)

    @property
    def defined_names(self) -> list[str]:
        """The names that a complete submission defines."""
        names = [name for exercise in self.pytest_exercises for name in exercise.names]
        return [*(exercise.name for exercise in self.exercises), *names]

    @property
    def adapter_source(self) -> str:
        """The text of the adapter file, or "" if there is none."""
        path = self.adapter and PurePath(self.adapter).as_posix()
        return self.files[path].decode("utf-8-sig") if path else ""

    @property
    def is_parametric(self) -> bool:
        """Whether the problem is given by parameters, so that students code its dynamics."""
        return bool(self.environments) and self.environments[0].parameters is not None

    @property
    def exercise_points(self) -> float:
        """The total points of the required exercises."""
        return sum(exercise.points for exercise in self.all_exercises if not exercise.optional)

    @property
    def file_patterns(self) -> dict[str, str | None]:
        """The `file` setting of each exercise, by the first name that it defines."""
        patterns = {exercise.name: exercise.file for exercise in self.exercises}
        return patterns | {each.names[0]: each.file for each in self.pytest_exercises}

    def get_exercise(self, name: str) -> Exercise:
        """Return the exercise called `name`."""
        return next(exercise for exercise in self.exercises if exercise.name == name)
