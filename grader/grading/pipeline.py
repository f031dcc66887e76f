"""Grades one submission. Class runs, self-checks, pytest, CI and clusters all call this module."""

from collections.abc import Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from itertools import islice

from grader.adapters.interface import get_global_name
from grader.assignment.schema import Exercise
from grader.errors import UngradableSubmissionError
from grader.grading.exercise_result import ExerciseResultBuilder
from grader.grading.exercise_runner import Attempt, ExerciseRunner
from grader.grading.failing_cases import list_failing_cases
from grader.grading.goal_chart import build_goal_chart
from grader.grading.problems import find_external_cause, find_invalid_block, find_python2_cause
from grader.grading.pytest_exercises.grading import PytestGrader, UncertainScoreError
from grader.grading.pytest_exercises.relay import PytestRelay
from grader.grading.scoring import apply_weights
from grader.grading.session import Session
from grader.grading.source_map import SourceMap
from grader.grading.top_level import list_top_level_scripts
from grader.results import ExerciseResult, FailingCase, Result
from grader.sandbox.launcher import KernelLauncher
from grader.submissions.reading import read_cells
from grader.submissions.slicing import ProgramSlicer
from grader.submissions.statements import Script, Statement, parse_cells
from grader.submissions.submission import SubmissionFiles
from grader.suite import Suite

_MISSING_FILE = SubmissionFiles("missing.py", b"pass")  # replaces a file that was not submitted
_MAX_CANDIDATES = 8  # unclaimed functions that are run for one missing exercise
_MAX_LISTED_DEFINITIONS = 5
_MIN_NAME_SIMILARITY = 0.75  # above it, a name is a variant of an exercise's name


def grade_submission(
    student: str,
    submission: SubmissionFiles,
    suite: Suite,
    launcher: KernelLauncher,
    *,
    only: Sequence[str] = (),
    full_fidelity: bool = False,
) -> Result:
    """Grade the `submission` of `student` against `suite`, in kernels of `launcher`.

    `only` names the exercises to grade; the default is all. `full_fidelity` skips the fast path.
    Never raises: a submission that cannot be graded fairly gets the status "attention", with the
    cause and the scores that are certain.
    """
    names = list(only) or [exercise.name for exercise in suite.assignment.all_exercises]
    files_by_exercise = dict(submission.by_exercise)  # selected by the names that they define
    for exercise in suite.assignment.pytest_exercises:
        if exercise.names[0] in submission.by_exercise:
            files_by_exercise[exercise.name] = submission.by_exercise[exercise.names[0]]
    submission = replace(submission, by_exercise=files_by_exercise)
    results = [
        _grade_file(student, files, suite, launcher, group, full_fidelity)
        for files, group in _group_by_file(submission, names)
    ]
    result = _merge_results(results, submission, names) if submission.by_exercise else results[0]
    return apply_weights(result, suite.assignment, only=names)


def find_failing_cases(
    submission: SubmissionFiles, suite: Suite, launcher: KernelLauncher, name: str
) -> list[FailingCase]:
    """Run exercise `name` of `submission` against `suite`, in kernels of `launcher`.

    Return the first failed public case and the first failed hidden case, for staff only. Raises
    UngradableSubmissionError.
    """
    [(files, names)] = _group_by_file(submission, [name])
    with Session(launcher, files, suite.assignment) as session:
        run = _GradingRun(_parse_file(files, suite), suite, session, names, full_fidelity=False)
        run.run_exercises()
        return run.list_failing_cases(name)


def _parse_file(submission: SubmissionFiles, suite: Suite) -> Script:
    assignment = suite.assignment
    cells = read_cells(submission)
    return parse_cells(cells, assignment.handout_magics, allow_python2=assignment.allow_python2)


def _group_by_file(
    submission: SubmissionFiles, names: Sequence[str]
) -> list[tuple[SubmissionFiles, list[str]]]:
    """Return each file of `submission` with those of the exercises `names` that it answers."""
    files = [submission.by_exercise.get(name, submission) or _MISSING_FILE for name in names]
    return [
        (file, [name for name, other in zip(names, files, strict=True) if other == file])
        for index, file in enumerate(files)
        if file not in files[:index]
    ]


def _merge_results(
    results: Sequence[Result], submission: SubmissionFiles, names: Sequence[str]
) -> Result:
    """Combine the `results` of the files of `submission`, in the order of the exercises `names`."""
    exercises = []
    for exercise in (exercise for result in results for exercise in result.exercises):
        files = submission.by_exercise.get(exercise.name, submission)
        remark = f"Graded in `{files.filename}`." if files else "The file for it was not submitted."
        feedback = exercise.feedback and exercise.feedback.model_copy(
            update={"remarks": (remark, *exercise.feedback.remarks)}
        )
        exercises.append(exercise.model_copy(update={"feedback": feedback}))
    ordered = tuple(sorted(exercises, key=lambda exercise: names.index(exercise.name)))
    if cause := next((result.cause for result in results if result.cause), None):
        return _build_attention_result(results[0].student, cause, ordered)
    charts = [result.goal_chart for result in results if result.goal_chart]
    curves = tuple(curve for chart in charts for curve in chart.curves)
    chart = charts[0].model_copy(update={"curves": curves}) if charts else None
    return results[0].model_copy(update={"exercises": ordered, "goal_chart": chart})


def _grade_file(
    student: str,
    submission: SubmissionFiles,
    suite: Suite,
    launcher: KernelLauncher,
    names: Sequence[str],
    full_fidelity: bool,
) -> Result:
    """Return the unweighted result of the exercises `names` in the main file of `submission`."""
    try:
        with Session(launcher, submission, suite.assignment) as session:
            run = _GradingRun(_parse_file(submission, suite), suite, session, names, full_fidelity)
            run.run_exercises()
            run.run_pytest_exercises()
            run.flag_uncertain_scores(may_be_empty=submission is _MISSING_FILE)
            result = run.build_result(student)
    except UngradableSubmissionError as error:
        result = _build_attention_result(student, str(error))
    except Exception as error:
        cause = f"dpgrade failed on this submission: {error!r:.300}"
        result = _build_attention_result(student, cause)
    return result


def _build_attention_result(
    student: str, cause: str, exercises: tuple[ExerciseResult, ...] = ()
) -> Result:
    result = Result(student=student, status="attention", score=None, max_score=0)
    return result.model_copy(update={"cause": cause, "exercises": exercises})


class _GradingRun:
    """The state of one submission while the exercises in `names` are graded."""

    def __init__(
        self,
        script: Script,
        suite: Suite,
        session: Session,
        names: Sequence[str],
        full_fidelity: bool,
    ) -> None:
        self._suite, self._session = suite, session
        self._names = [name for name in names if name in suite.exercises]
        self._full_fidelity = full_fidelity
        self._pytest_exercises = [e for e in suite.assignment.pytest_exercises if e.name in names]
        self._pytest_results: list[ExerciseResult] = []  # those whose score is certain
        self._missing_pytest_count = 0
        self._renamed_functions: dict[str, str] = {}  # the graded function's name, by exercise
        self._top_level_names: set[str] = set()  # exercises that top-level code answers
        self._ambiguity_causes: dict[str, str] = {}  # by exercise whose function is uncertain
        self._attempts: dict[str, Attempt] = {}  # of the exercises whose score is certain
        self._causes: list[str] = []  # why the others need attention
        self._load_script(script)

    def run_exercises(self) -> None:
        """Find the attempt that counts for each exercise, also if its function was renamed."""
        try:
            self._runner.run_exercises(self._names, full_fidelity=self._full_fidelity)
            missing = [name for name, a in self._attempts.items() if self._is_missing(a)]
            for name in missing:
                self._resolve_renamed_function(name)
                if name not in self._renamed_functions:
                    self._resolve_top_level_code(name)
        except UngradableSubmissionError as error:
            self._causes.append(str(error))
            self._attempts = {name: a for name, a in self._attempts.items() if not a.is_undefined}

    def run_pytest_exercises(self) -> None:
        """Grade the exercises that have the instructor's own tests."""
        with PytestRelay(self._session, self._session.list_missing_modules()) as relay:
            for exercise in self._pytest_exercises:
                grader = PytestGrader(exercise, self._suite, self._script, self._session, relay)
                try:
                    result = grader.grade_exercise(full_fidelity=self._full_fidelity)
                except (UncertainScoreError, UngradableSubmissionError) as error:
                    self._causes.append(str(error))
                else:
                    self._pytest_results.append(result)
                    self._missing_pytest_count += not result.passed and grader.is_missing()

    def flag_uncertain_scores(self, *, may_be_empty: bool) -> None:
        """Replace each attempt whose failure may not be the student's by a cause for attention.

        Unless `may_be_empty`, a file without any exercise is such a cause too.
        """
        missing_count = sum(map(self._is_missing, self._attempts.values()))
        missing_modules = self._session.list_missing_modules()
        for name, attempt in list(self._attempts.items()):
            if name in self._names and not attempt.cases.exercise.optional:
                cause = find_external_cause(attempt, self._script, self._slicer, missing_modules)
                if self._suite.assignment.allow_python2:
                    cause = cause or find_python2_cause(attempt, self._script, self._slicer)
                if cause := cause or self._ambiguity_causes.get(name):
                    self._causes.append(cause)
                    del self._attempts[name]
        variables = (v for each in self._suite.assignment.exercises for v in each.result_variables)
        may_be_empty |= any(map(self._slicer.find_definition, variables))
        exercises = self._suite.assignment.all_exercises
        if missing_count + self._missing_pytest_count == len(exercises) and not may_be_empty:
            exercise_names = ", ".join(exercise.name for exercise in exercises)
            self._causes.append(f"The file defines none of the exercises: {exercise_names}.")
            self._attempts, self._pytest_results = {}, []

    def build_result(self, student: str) -> Result:
        """Return the unweighted result for `student`, with feedback."""
        names = [name for name in self._names if name in self._attempts]
        exercises = (*map(self._build_exercise_result, names), *self._pytest_results)
        self._session.close_kernel()
        if self._causes:
            return _build_attention_result(student, self._causes[0], exercises)
        return Result(
            student=student,
            status="graded",
            score=None,
            max_score=0,
            exercises=exercises,
            goal_chart=build_goal_chart(self._suite, self._attempts),
        )

    def list_failing_cases(self, name: str) -> list[FailingCase]:
        """Return the failed cases of exercise `name`. Raises UngradableSubmissionError."""
        if name not in self._attempts:
            raise UngradableSubmissionError(self._causes[0])
        assignment = self._suite.assignment
        sources = SourceMap.create(self._script, self._session.submission, assignment)
        return list_failing_cases(self._attempts[name], sources, assignment.limits)

    def _build_exercise_result(self, name: str) -> ExerciseResult:
        builder = ExerciseResultBuilder(self._suite, self._script, self._slicer, self._session)
        result = builder.build_result(self._attempts[name])
        remarks: tuple[str, ...] = ()
        staff_notes: tuple[str, ...] = ()
        if function_name := self._renamed_functions.get(name):
            remark = f"No function is named `{name}`, so `{function_name}` was graded for it."
            remarks = staff_notes = (remark,)
        elif name in self._top_level_names:
            remarks = (f"No function is named `{name}`, so your top-level code was graded for it.",)
        elif len(definitions := self._slicer.list_definitions(name)) > 1:
            remarks = (_describe_redefinition(name, definitions),)
        if self._suite.assignment.layout.costs and not self._attempts[name].passed:
            remarks += ("This report shows costs as negative rewards, so values are negated too.",)
        feedback = result.feedback and result.feedback.model_copy(
            update={"remarks": result.feedback.remarks + remarks}
        )
        return result.model_copy(
            update={"feedback": feedback, "staff_notes": result.staff_notes + staff_notes}
        )

    def _load_script(self, script: Script) -> None:
        self._script = script
        self._slicer = _build_slicer(script, self._suite)
        self._runner = ExerciseRunner(self._suite, self._slicer, self._session)
        self._attempts = self._runner.attempts

    def _is_missing(self, attempt: Attempt) -> bool:
        """Return whether the notebook has no definition of the function, even an invalid one."""
        has_binding = self._slicer.find_definition(attempt.cases.exercise.name) is not None
        return attempt.is_undefined and not (
            has_binding or find_invalid_block(attempt, self._script, self._slicer)
        )

    def _resolve_renamed_function(self, name: str) -> None:
        """Grade the one unclaimed function that passes exercise `name`, or record an ambiguity."""
        exercise = self._suite.exercises[name].exercise
        candidates = {
            function: self._run_candidate(name, function)
            for function in _list_candidates(exercise, self._script, self._suite)[:_MAX_CANDIDATES]
        }
        passing = [function for function, attempt in candidates.items() if attempt.passed]
        scoring = [f"`{function}`" for function, a in candidates.items() if a.earned_fraction]
        if len(passing) == 1:
            [function] = passing
            self._renamed_functions[name] = function
            # Failed exercises run again, because the unbound name may have been the cause.
            final = {key: a for key, a in self._attempts.items() if a.passed or self._is_missing(a)}
            self._load_script(_bind_alias(self._script, name, function))
            self._attempts |= final | {name: candidates[function]}
            self._runner.run_exercises(self._names, full_fidelity=self._full_fidelity)
        elif scoring and name in self._names and not exercise.optional:
            self._ambiguity_causes[name] = (
                f"No function is named {name}, but {' and '.join(scoring)} would earn points for "
                "it. Rename the intended one, or override the score."
            )

    def _resolve_top_level_code(self, name: str) -> None:
        """Grade the top-level code that scores best on exercise `name`, if there is any."""
        exercise = self._suite.exercises[name].exercise
        if not exercise.result_variables:
            return
        scripts = list_top_level_scripts(self._script, exercise, self._suite.assignment)
        best: tuple[Script, Attempt] | None = None
        for script in islice(scripts, _MAX_CANDIDATES):
            runner = ExerciseRunner(self._suite, _build_slicer(script, self._suite), self._session)
            runner.attempts |= {key: each for key, each in self._attempts.items() if key != name}
            runner.run_exercises([name], full_fidelity=self._full_fidelity)
            attempt = runner.attempts[name]
            if not best or attempt.earned_fraction > best[1].earned_fraction:
                best = script, attempt
            if attempt.passed:
                break
        if best:
            attempts = self._attempts | {name: best[1]}
            self._load_script(best[0])
            self._attempts |= attempts
            self._top_level_names.add(name)
            if best[1].passed:
                self._ambiguity_causes.pop(name, None)

    def _run_candidate(self, exercise_name: str, function_name: str) -> Attempt:
        script = _bind_alias(self._script, exercise_name, function_name)
        runner = ExerciseRunner(self._suite, _build_slicer(script, self._suite), self._session)
        runner.attempts |= self._attempts
        return runner.run_once(exercise_name)


def _describe_redefinition(name: str, definitions: Sequence[Statement]) -> str:
    *earlier, last = (f"cell {each.cell} (line {each.line})" for each in definitions)
    listed = ", ".join(earlier[-_MAX_LISTED_DEFINITIONS:])
    return (
        f"`{name}` is defined {len(definitions)} times. The last definition, in {last}, was "
        f"graded, and not the code in {listed}."
    )


def _build_slicer(script: Script, suite: Suite) -> ProgramSlicer:
    return ProgramSlicer(script, suite.assignment.provided, suite.exercises)


def _bind_alias(script: Script, exercise_name: str, function_name: str) -> Script:
    """Return `script` in which each definition of `function_name` also binds `exercise_name`."""
    statements = list(script.statements)
    for index, statement in enumerate(statements):
        if function_name in statement.effects.binds and statement.effects.is_definition:
            # Both names are bound by one definition, so a dependency stub replaces both.
            binds = statement.effects.binds | {exercise_name}
            code = f"{statement.code}\n{exercise_name} = {function_name}"
            statements[index] = replace(
                statement, code=code, effects=replace(statement.effects, binds=binds)
            )
    return replace(script, statements=tuple(statements))


def _list_candidates(exercise: Exercise, script: Script, suite: Suite) -> list[str]:
    """Return the names of unclaimed functions, the most similar to that of `exercise` first."""
    if exercise.signature.method:
        return []
    claimed = {*map(get_global_name, suite.assignment.defined_names), *suite.assignment.provided}
    defined: set[str] = set()
    for effects in (statement.effects for statement in script.statements):
        if effects.binds & suite.exercises.keys():
            claimed |= effects.binds | {name for pair in effects.aliases for name in pair}
        if effects.binds & suite.assignment.provided.keys():
            claimed |= effects.reads  # the starter's builders of the provided variables
        if effects.is_definition and not effects.imports:
            defined |= effects.binds

    def compute_similarity(name: str, exercise_name: str) -> float:
        return SequenceMatcher(None, name.lower()[:100], exercise_name.lower()).ratio()

    similarities = {
        name: compute_similarity(name, exercise.name) for name in sorted(defined - claimed)
    }
    ranked = sorted(similarities, key=lambda name: -similarities[name])
    return [
        name
        for name in ranked[: 4 * _MAX_CANDIDATES]
        if all(
            compute_similarity(name, other) <= max(similarities[name], _MIN_NAME_SIMILARITY)
            for other in suite.exercises
        )
    ]
