"""Converts an exercise's final attempt to its unweighted result, mistake and feedback."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import ParamSpec, TypeVar

import numpy as np

from grader.grading.comparison import Verdict
from grader.grading.counterexample import find_counterexample
from grader.grading.diagnosis import (
    UNANSWERED_MISTAKES,
    Finding,
    collect_public_verdicts,
    detect_unanswered,
    diagnose_attempt,
)
from grader.grading.evidence import build_evidence, describe_case
from grader.grading.exercise_runner import Attempt, all_pass
from grader.grading.problems import find_definition_problem, find_invalid_block
from grader.grading.repair.reporting import RepairReport, build_repair_report
from grader.grading.repair.search import find_repair
from grader.grading.session import Session
from grader.grading.source_analysis import (
    FunctionSource,
    describe_delegation,
    describe_missing_evaluation,
)
from grader.grading.source_map import SourceMap, build_excerpt
from grader.grading.suspect_lines import find_cause, locate_failure, locate_problem
from grader.results import (
    Check,
    Diagnosis,
    Evidence,
    Excerpt,
    ExerciseResult,
    Feedback,
    Location,
    Problem,
    Share,
)
from grader.submissions.slicing import ProgramSlicer
from grader.submissions.statements import Script, Statement, find_written_definition
from grader.submissions.syntax import is_unfilled_template
from grader.suite import Suite

_P = ParamSpec("_P")
_T = TypeVar("_T")
_UNEARNED_PASS_REMARK = (
    "Checks earn points only for results that your function computes, even where they pass."
)
_FINDING_BY_PROBLEM_KIND = {
    "syntax": Finding("syntax-error", "Python cannot parse this code, so it never ran."),
    "missing": Finding("not-defined", "There was no function to call."),
}
_UNFILLED_TEMPLATE = Finding("left-blank", "Your function still has the handout's placeholder.")


class _FeedbackSteps:
    """Runs feedback code so that no exception in it can discard a score."""

    def __init__(self) -> None:
        self.failure_notes: list[str] = []

    def run(
        self, step_name: str, step: Callable[_P, _T], *args: _P.args, **kwargs: _P.kwargs
    ) -> _T | None:
        """Return `step(*args, **kwargs)`, or None after noting an exception under `step_name`."""
        try:
            return step(*args, **kwargs)
        except Exception as error:
            self.failure_notes.append(
                f"The {step_name} step failed with {error!r:.300}. The feedback is incomplete, and "
                "the score leaves out any rule or credit that depends on that step."
            )
            return None


@dataclass(frozen=True)
class ExerciseResultBuilder:
    """Builds the results of the submission that `script` holds and `session` runs."""

    suite: Suite
    script: Script
    slicer: ProgramSlicer
    session: Session

    def build_result(self, attempt: Attempt) -> ExerciseResult:
        """Return the result of `attempt`, scored out of 1 until `apply_weights` is applied.

        A failed feedback step is omitted, and noted for staff.
        """
        assignment, sources = self.suite.assignment, self._sources
        exercise, public_verdicts = attempt.cases.exercise, attempt.public_verdicts
        steps = _FeedbackSteps()
        source = steps.run("source analysis", self._find_source, attempt)
        problem = finding = counterexample = evidence = behaviour = method_note = repair = None
        cause, verdicts = None, public_verdicts
        if not attempt.passed:
            problem = steps.run("diagnosis", find_definition_problem, attempt, sources, self.slicer)
        is_proven_to_compute = attempt.passed and attempt.hidden_verdicts
        if problem:
            finding = steps.run("source analysis", self._detect_placeholder, attempt)
            finding = finding or _FINDING_BY_PROBLEM_KIND.get(problem.kind)
        elif not is_proven_to_compute:
            finding = steps.run("source analysis", detect_unanswered, source, public_verdicts)
        is_unanswered = bool(finding and finding.mistake in UNANSWERED_MISTAKES)
        if not (attempt.passed or problem or is_unanswered):
            session = self.session
            verdicts = steps.run("diagnosis", collect_public_verdicts, attempt, session) or []
            cause = steps.run("diagnosis", find_cause, attempt, verdicts, sources)
            if cause:
                finding = cause.finding
            else:
                finding = steps.run(
                    "diagnosis", diagnose_attempt, attempt, verdicts, source, session
                )
            arguments = attempt, verdicts, finding, session, assignment, sources
            counterexample = steps.run("counterexample", find_counterexample, *arguments)
            steps.run("kernel shutdown", session.close_kernel)
            if not cause:
                repair = steps.run("repair", self._find_repair, attempt, verdicts, finding)
        findings = repair.findings if repair else [finding] if finding else []
        diagnoses = [_build_diagnosis(each, self.suite) for each in findings]
        if not problem:
            evidence = steps.run("evidence", self._build_evidence, public_verdicts)
        if not (attempt.passed or findings):
            behaviour = steps.run("grouping", _compute_behaviour_digest, attempt)

        locations = repair.locations if repair else cause.locations if cause else None
        if not (attempt.passed or is_unanswered or locations):
            locations = steps.run("localization", self._locate_failure, attempt, verdicts, problem)

        has_unearned_pass = is_unanswered and any(verdict.passed for verdict in public_verdicts)
        stubs = attempt.plan.dependency_stubs
        feedback = Feedback(
            code=steps.run("code excerpt", self._build_code_excerpt, attempt, problem),
            suspect_code=steps.run("code excerpt", sources.quote_surroundings, locations or ())
            or (),
            shares=steps.run("list of checks", _build_shares, attempt, is_unanswered) or (),
            problem=problem,
            evidence=evidence,
            diagnosis=diagnoses[0] if diagnoses else None,
            other_diagnoses=tuple(diagnoses[1:]),
            counterexample=counterexample,
            stubbed_dependencies=tuple(stub.signature.function for stub in stubs),
            remarks=(_UNEARNED_PASS_REMARK,) if has_unearned_pass else (),
        )
        if not is_unanswered:
            method_note = steps.run(
                "source analysis", _describe_method, attempt, source, self.suite
            )
        earned_fraction = 0 if is_unanswered else attempt.earned_fraction
        return ExerciseResult(
            name=exercise.name,
            title=exercise.name,
            score=earned_fraction,
            max_score=1,
            earned_fraction=earned_fraction,
            passed=attempt.passed and not is_unanswered,
            optional=exercise.optional,
            mistake=findings[0].mistake if findings else None,
            mistakes=tuple(each.mistake for each in findings),
            repair=repair.edits if repair else (),
            locations=locations or (),
            behaviour=behaviour,
            staff_notes=tuple(dict.fromkeys(filter(None, [method_note, *steps.failure_notes]))),
            feedback=feedback,
        )

    @cached_property
    def _sources(self) -> SourceMap:
        return SourceMap.create(self.script, self.session.submission, self.suite.assignment)

    def _find_repair(
        self, attempt: Attempt, verdicts: list[Verdict], finding: Finding | None
    ) -> RepairReport | None:
        edits = find_repair(attempt, verdicts, finding.mistake if finding else None, self.session)
        return build_repair_report(edits, finding, self._sources) if edits else None

    def _locate_failure(
        self, attempt: Attempt, verdicts: list[Verdict], problem: Problem | None
    ) -> tuple[Location, ...]:
        if problem:
            return locate_problem(problem, self._sources)
        other_exercises = self.suite.exercises.keys() - {attempt.cases.exercise.name}
        return locate_failure(verdicts, self._sources, other_exercises)

    def _detect_placeholder(self, attempt: Attempt) -> Finding | None:
        block = find_invalid_block(attempt, self.script, self.slicer)
        if block and attempt.is_undefined and attempt.cases.exercise.name in block.defines:
            return _UNFILLED_TEMPLATE if is_unfilled_template(block.code) else None
        return None

    def _build_evidence(self, verdicts: list[Verdict]) -> Evidence:
        """Present the first failed case, which is nearest to the handout's call, else the first."""
        verdict = next((verdict for verdict in verdicts if not verdict.passed), verdicts[0])
        return build_evidence(verdict, self._sources, self.suite.assignment.limits)

    def _find_definition(self, attempt: Attempt) -> Statement | None:
        answer = attempt.public_verdicts[0].answer
        defined_at = answer.defined_at if answer else None
        return self.slicer.find_definition(attempt.cases.exercise.name, defined_at)

    def _find_method(self, attempt: Attempt, owner: Statement) -> Statement | None:
        signature = attempt.cases.exercise.signature
        names = signature.method_names
        methods = (self.slicer.find_method(f"{signature.global_name}.{n}", owner) for n in names)
        return next(filter(None, methods), None)

    def _find_source(self, attempt: Attempt) -> FunctionSource | None:
        definition, answer = self._find_definition(attempt), attempt.public_verdicts[0].answer
        if not definition:
            return None
        if answer and answer.defined_at not in (None, (definition.cell, definition.line)):
            return None  # another statement created the function that was called
        exercise, assignment = attempt.cases.exercise, self.suite.assignment
        if exercise.signature.method:
            definition = self._find_method(attempt, definition)
            if not definition:
                return None
        return FunctionSource(definition, attempt.plan.program, exercise, assignment)

    def _build_code_excerpt(self, attempt: Attempt, problem: Problem | None) -> Excerpt | None:
        name = attempt.cases.exercise.name
        blocks = self.script.invalid_blocks if problem and problem.kind == "syntax" else ()
        invalid_blocks = [block for block in blocks if name in block.defines]
        block = invalid_blocks[-1] if invalid_blocks else self._find_definition(attempt)
        if not block:
            return None
        if isinstance(block, Statement) and block.effects.imports:
            block = find_written_definition(self.script.cells, name) or block
        if isinstance(block, Statement):
            block = self._find_method(attempt, block) or block
        return build_excerpt(self.script.cells, block.cell, block.line, block.code.count("\n") + 1)


def _build_diagnosis(finding: Finding, suite: Suite) -> Diagnosis:
    mistake = suite.mistakes[finding.mistake]
    return Diagnosis(title=mistake.title, finding=finding.text, hint=mistake.hint)


def _build_shares(attempt: Attempt, is_unanswered: bool) -> tuple[Share, ...]:
    public, hidden = attempt.cases.public_share, 1 - attempt.cases.public_share
    checks = [
        Check(description=describe_case(v.case.inputs), passed=v.passed if v.answer else None)
        for v in attempt.public_verdicts
    ]
    earns_public = all_pass(attempt.public_verdicts) and not is_unanswered
    earns_hidden = all_pass(attempt.hidden_verdicts) and not is_unanswered
    public_share = Share(
        kind="handout",
        points=public,
        fraction=public,
        earned=earns_public,
        checks=tuple(checks),
    )
    hidden_share = Share(kind="unseen", points=hidden, fraction=hidden, earned=earns_hidden)
    return (public_share, hidden_share) if attempt.hidden_verdicts else (public_share,)


def _compute_behaviour_digest(attempt: Attempt) -> str:
    """Hash the failures of `attempt` so coarsely that sweep order and thresholds seldom matter."""
    digest = hashlib.sha256(attempt.cases.exercise.name.encode())
    for verdict in attempt.graded_verdicts:
        answer = verdict.answer
        if verdict.passed or not answer:
            digest.update(b"passed" if verdict.passed else b"skipped")
        elif not verdict.output_errors:
            outcome = (answer.limit, answer.error and answer.error.type, bool(verdict.format_error))
            digest.update(repr(outcome).encode())
        for error in verdict.output_errors:
            if error.error_ratio > 1:
                log_max, log_sum = np.log2(error.amount.max()), np.log2(error.amount.sum())
                digest.update(f"{log_max:.0f} {log_sum:.0f}".encode())
    return digest.hexdigest()[:12]


def _describe_method(attempt: Attempt, source: FunctionSource | None, suite: Suite) -> str | None:
    """Return a staff note if a policy iteration seems to be another algorithm."""
    note = describe_delegation(source, suite) if source else None
    if note or attempt.plan.dependency_stubs or not all_pass(attempt.public_verdicts):
        return note
    return describe_missing_evaluation(attempt.graded_verdicts)
