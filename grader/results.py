"""The records that grading produces, and that reports, exports and the store consume."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class Record(BaseModel):
    """Base class of the immutable, JSON-serializable records."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", ser_json_inf_nan="strings", defer_build=True
    )


class Excerpt(Record):
    """Lines of student code. Cell numbers start at 1 and include Markdown cells."""

    cell: int
    line: int
    code: str
    file: str = ""  # of a helper module, which counts as one cell; empty for the graded file


class Outcome(Record):
    """One transition of an MDP."""

    state: int
    action: int
    probability: float
    next_state: int
    reward: float
    terminated: bool


class MdpDiagram(Record):
    """The data to draw an MDP: a grid if it has `tiles`, a graph if `outcomes`, else a table."""

    name: str
    n_states: int
    action_names: tuple[str, ...]
    terminal: tuple[int, ...]
    tiles: tuple[str, ...] = ()  # a string per row: S start, F free, H hole, G goal, C cliff
    directions: tuple[str, ...] = ()  # on a grid, for each action: left, down, right or up
    outcomes: tuple[Outcome, ...] = ()  # only for small MDPs; terminal states have none
    # Only if rewards belong to states, in which case `Outcome.reward` is unused.
    state_rewards: tuple[float, ...] = ()
    state_shape: tuple[int, ...] = ()  # if states are written as indices into a table
    state_labels: tuple[str, ...] = ()  # if the course names its states


class Difference(Record):
    """The entry of an incorrect output with the largest error."""

    state: int
    location: str  # "state 6", or "state 6, action left"
    returned: str
    expected: str
    amount: float  # the absolute error; for an action, its regret
    tolerance: float


class Comparison(Record):
    """The student's output and the expected output. Fields that are not returned are empty."""

    values: tuple[float, ...] = ()
    expected_values: tuple[float, ...] = ()
    q_values: tuple[tuple[float, ...], ...] = ()
    expected_q_values: tuple[tuple[float, ...], ...] = ()  # NaN for an unavailable action
    # Per state, every action that the policy takes; none if terminal.
    actions: tuple[tuple[int, ...], ...] = ()
    expected_actions: tuple[tuple[int, ...], ...] = ()  # per state, all optimal actions
    incorrect_states: tuple[int, ...] = ()
    worst: Difference | None = None


class Problem(Record):
    """The reason why there is no output to compare."""

    kind: Literal["missing", "syntax", "raised", "limit", "shape", "assertion"]
    message: str
    traceback: tuple[Excerpt, ...] = ()  # outermost first


class Evidence(Record):
    """One call of the student's function, with its result."""

    diagram: MdpDiagram
    call: str  # "value_iteration(gamma=0.95, epsilon=0.001)"
    comparison: Comparison | None = None
    problem: Problem | None = None
    printed: str = ""


class Counterexample(Record):
    """A small MDP on which the function fails, with code that reproduces the failure."""

    evidence: Evidence
    derivation: tuple[str, ...]  # lines of the Bellman equation, evaluated at the worst state
    snippet: str  # Python to paste into the notebook


class FailingCase(Record):
    """A failed case in full, with its tables as text by name. Only staff may see it."""

    is_hidden: bool
    evidence: Evidence
    inputs: dict[str, str]
    expected: dict[str, str]
    actual: dict[str, str]  # empty if the call did not return


class Check(Record):
    """One public case. `passed` is None if it was skipped because an earlier case hit a limit."""

    description: str
    passed: bool | None


class Share(Record):
    """The points for the public or the hidden cases, earned if all of them pass.

    Hidden cases are never listed in `checks`.
    """

    kind: Literal["handout", "unseen", "public_tests", "hidden_tests"]
    points: float
    earned: bool
    fraction: float = 0  # of the exercise's points; `points` is derived from it
    checks: tuple[Check, ...] = ()


class Diagnosis(Record):
    """The description of a recognized mistake."""

    title: str
    finding: str  # "Your answers match what you get when ..."
    hint: str


class Feedback(Record):
    """The evidence for a verdict. It comes only from public cases, so the student may see it."""

    code: Excerpt | None = None  # the definition that was graded
    suspect_code: tuple[Excerpt, ...] = ()  # around each suspect line
    shares: tuple[Share, ...] = ()
    problem: Problem | None = None  # a missing function, a syntax error or a failed test
    evidence: Evidence | None = None  # the worst failing public case, or else a passing one
    printed: str = ""  # by student code during the failed test that `problem` describes
    diagnosis: Diagnosis | None = None
    other_diagnoses: tuple[Diagnosis, ...] = ()  # of the mistakes after the first
    counterexample: Counterexample | None = None
    # Incorrect dependencies that were replaced by dependency stubs.
    stubbed_dependencies: tuple[str, ...] = ()
    remarks: tuple[str, ...] = ()


class Curve(Record):
    """The goal probabilities of the policies from one of the student's functions."""

    label: str
    probabilities: tuple[float | None, ...]  # per gamma; None where there is no point


class GoalChart(Record):
    """The exact probability of reaching the goal within `steps`, for each gamma."""

    gammas: tuple[float, ...]
    steps: int
    mark: float | None  # the handout's target probability
    curves: tuple[Curve, ...]  # the student's
    optimum: tuple[float, ...]  # of the optimal policy for each gamma
    environment_steps: int | None  # the environment's own step limit
    best_within_environment_steps: float | None  # the maximum over all policies within that limit


class Location(Record):
    """A suspect line of the submission. Cells and lines count from 1."""

    file: str
    cell: int
    line: int
    source: str  # the text of the line


class RepairEdit(Record):
    """One edit of a verified repair. Only staff may see it."""

    location: Location
    description: str  # such as "pass gamma to q_from_v"
    before: str  # the affected lines
    after: str


class ExerciseResult(Record):
    """The score and feedback for one exercise of one submission."""

    name: str
    title: str
    score: float  # after any override
    max_score: float
    passed: bool  # every case passed; credit for a named mistake can give full points without it
    # Of `max_score`, before credit and overrides. None if this release's grader didn't judge it.
    earned_fraction: float | None = None
    optional: bool = False  # feedback only: it counts towards neither total
    mistake: str | None = None
    mistakes: tuple[str, ...] = ()  # every mistake found; `mistake` is the first
    locations: tuple[Location, ...] = ()  # at most three, the likeliest first
    repair: tuple[RepairEdit, ...] = ()  # never shown to the student
    behaviour: str | None = None  # a fingerprint shared by incorrect answers that behave alike
    staff_notes: tuple[str, ...] = ()  # never shown to the student
    feedback: Feedback | None = None

    @property
    def group(self) -> str | None:
        """The label shared by incorrect answers with the same mistake or behaviour."""
        kind = self.mistake or self.behaviour
        return f"group:{self.name}:{kind}" if kind and not self.passed else None


class WrittenAnswer(Record):
    """The answer to one written question, which staff mark manually."""

    name: str
    title: str
    # The student's Markdown; empty if they wrote nothing, None if the question wasn't found.
    text: str | None
    cell: int | None = None
    score: float | None = None  # None until staff mark it
    max_score: float = 0


class WholeRun(Record):
    """The outcome of running the notebook from top to bottom."""

    error: str | None  # None if it ran cleanly
    unanswered: bool = False  # no exercise was attempted, so a clean run earns nothing
    score: float = 0
    max_score: float = 0


class Adjustment(Record):
    """A change or comment from staff or from the late policy. The student may see it."""

    kind: Literal["override", "comment", "extension", "late_penalty"]
    text: str  # the comment, or a whole sentence that says what changed
    exercise: str | None = None  # of an override; None for the total
    before: float | None = None  # the score, where it changed; None if there was none
    after: float | None = None


class Result(Record):
    """The grade of one student, from which every report and export is produced."""

    student: str
    status: Literal["graded", "attention", "missing"]
    score: float | None  # final, after adjustments; None unless graded
    max_score: float
    cause: str | None = None  # why it needs attention; kept after an override resolves it
    exercises: tuple[ExerciseResult, ...] = ()
    goal_chart: GoalChart | None = None
    name: str = ""  # the person's name, where it is known
    ids: dict[str, str] = Field(default_factory=dict)  # the student's identifiers for LMS uploads
    submitted_at: datetime | None = None
    late: bool = False  # from the deadline if `submitted_at` is known, else from the LMS
    days_late: int = 0  # days counted by the late policy, rounded up
    answers: tuple[WrittenAnswer, ...] = ()
    adjustments: tuple[Adjustment, ...] = ()
    complete: bool = True  # False while the score is not final and awaits staff
    pending: tuple[str, ...] = ()  # for staff: why `complete` is False
    whole_run: WholeRun | None = None
    # POSIX paths from the results directory. They need no URL quoting.
    page: str | None = None  # the student's report
    notebook_page: str | None = None  # for staff: the notebook as submitted
    executed_page: str | None = None  # for staff: the notebook after a whole run, with its plots


class Example(Record):
    """A representative of the incorrect answers that share a mistake or a behaviour."""

    student: str
    exercise: ExerciseResult  # with its feedback


class ScoreChange(Record):
    """A student's total in the previous run and in this one."""

    student: str
    before: float | None
    after: float | None


class UnassignedFile(Record):
    """A file that cannot be assigned to a student unambiguously."""

    path: str
    reason: str = ""


class ClassResults(Record):
    """The contents of results.json, for staff only. Rows omit feedback and the goal chart."""

    format: Literal[1] = 1
    title: str
    layout: str = ""  # how the submissions were arranged, such as "Moodle"
    contained: bool = True  # False if student code ran without the sandbox
    submissions: tuple[Result, ...]
    unplaced: tuple[UnassignedFile, ...] = ()
    changes: tuple[ScoreChange, ...] = ()  # since the previous run
    # One per exercise and mistake, or per exercise and unnamed behaviour.
    examples: tuple[Example, ...] = ()
    warnings: tuple[str, ...] = ()  # for staff, such as a row of the marks file that matches nobody
    marks_digest: str = ""  # of the marks file that was applied to these results
