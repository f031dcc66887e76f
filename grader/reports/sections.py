"""The content of a student's report: the total, notices, and a section for each graded part."""

from collections.abc import Iterator, Mapping

from grader.reports.blocks import (
    Block,
    Callout,
    Chart,
    Checklist,
    Details,
    Heading,
    Listing,
    Paragraph,
    Prose,
    Section,
    Table,
    Verbatim,
)
from grader.reports.comparisons import build_comparison_blocks, build_difference_table
from grader.reports.listings import (
    build_code_listing,
    build_marked_listings,
    build_repair_blocks,
    build_traceback_listings,
    format_location,
)
from grader.reports.notation import (
    format_count,
    format_number,
    format_percent,
    format_points,
    format_score,
    join_words,
    normalize_output,
)
from grader.results import (
    Adjustment,
    Counterexample,
    Diagnosis,
    Evidence,
    ExerciseResult,
    Feedback,
    GoalChart,
    Problem,
    Result,
    Share,
    WholeRun,
    WrittenAnswer,
)

_ADJUSTMENT_TITLES = {
    "override": "Changed by staff",
    "comment": "Comment from staff",
    "extension": "Extension",
    "late_penalty": "Late penalty",
}
_PROBLEM_TITLES = {
    "missing": "There is no answer to grade",
    "syntax": "The code has a syntax error",
    "raised": "The code raised an error",
    "limit": "The code exceeded a resource limit",
    "shape": "The result isn't in the expected format",
    "assertion": "A test failed",
}
_SHARE_TITLES = {
    "handout": "Public cases, on the handout's environment",
    "unseen": "Hidden cases, on other MDPs",
    "public_tests": "Tests",
    "hidden_tests": "Hidden tests",
}


def format_total(result: Result) -> str:
    """Return the total score of `result`, or the reason why it has none."""
    if result.score is None:
        return "Not submitted" if result.status == "missing" else "Not graded yet"
    return format_score(result.score, result.max_score) + ("" if result.complete else " so far")


def build_notices(result: Result) -> Iterator[Block]:
    """Yield the callouts that accompany the total of `result`: its status and adjustments."""
    if result.status == "attention":
        explanation = (
            "The scores shown are certain. The other scores and the total are pending, not zero."
            if result.exercises
            else "It has no score yet, which is not the same as a zero."
        )
        yield Callout(
            "This submission couldn't be graded automatically",
            (f"{explanation} The cause:",),
            result.cause or "unknown",
        )
    elif result.status == "missing":
        yield Callout("No submission was found", ("If you did submit, tell the course staff.",))
    elif not result.complete:
        yield Callout(
            "This total is incomplete", ("Staff have yet to finish marking this submission.",)
        )
    for adjustment in result.adjustments:
        paragraphs = tuple(filter(None, adjustment.text.split("\n")))
        yield Callout(_format_adjustment_title(adjustment), paragraphs)


def build_sections(result: Result, descriptions: Mapping[str, str] | None = None) -> list[Section]:
    """Return the sections of `result`: exercises, written answers, full run, then goal chart.

    `descriptions` has the Markdown of the assignment's exercises and questions, by name.
    """
    descriptions = descriptions or {}
    sections = []
    for exercise in result.exercises:
        section = build_exercise_section(exercise)
        # The details of blank exercises would bury the exercise in progress.
        if exercise.mistake == "left-blank" and len(result.exercises) > 1:
            section = section._replace(is_collapsed=True)
        if description := descriptions.get(exercise.name):
            task = Details("The task", (Prose("", description),))
            section = section._replace(blocks=(*section.blocks, task))
        sections.append(section)
    sections += [_build_answer_section(a, descriptions.get(a.name, "")) for a in result.answers]
    if result.whole_run:
        sections.append(_build_whole_run_section(result.whole_run))
    if result.goal_chart:
        sections.append(_build_goal_section(result.goal_chart))
    return sections


def sort_failures_first(sections: list[Section]) -> list[Section]:
    """Return `sections` with those that lost points first, and otherwise in the same order."""
    return sorted(sections, key=lambda s: (s.is_collapsed, s.status in ("correct", "neutral")))


def build_exercise_section(exercise: ExerciseResult) -> Section:
    """Return the section with the verdict, score and feedback of `exercise`, without its repair."""
    feedback = exercise.feedback
    blocks = tuple(_build_feedback_blocks(exercise, feedback)) if feedback else ()
    score = "optional" if exercise.optional else format_score(exercise.score, exercise.max_score)
    section = Section(exercise.title or exercise.name, blocks, exercise.name, points=score)
    if exercise.passed:
        return section._replace(verdict="Correct", status="correct", is_collapsed=True)
    section = section._replace(cause=_format_cause(exercise))
    if exercise.score >= exercise.max_score > 0:
        return section._replace(verdict="Accepted", status="partial")
    if exercise.score > 0:
        return section._replace(verdict="Partly correct", status="partial")
    return section._replace(verdict="Incorrect", status="incorrect")


def get_problem_title(feedback: Feedback) -> str | None:
    """Return the title of the problem in `feedback` or in its evidence, or None if it has none."""
    problem = _get_problem(feedback)
    return _PROBLEM_TITLES[problem.kind] if problem else None


def list_diagnoses(feedback: Feedback | None) -> list[Diagnosis]:
    """Return the diagnosis of each mistake in `feedback`."""
    return list(filter(None, (feedback.diagnosis, *feedback.other_diagnoses))) if feedback else []


def build_example_blocks(exercise: ExerciseResult, feedback: Feedback) -> Iterator[Block]:
    """Yield an excerpt of `feedback` for staff, with the code and the repair of `exercise`."""
    if problem := _get_problem(feedback):
        yield from _build_problem_blocks(problem)
    failure = _get_failing_evidence(feedback) or _get_example(feedback)
    if failure and failure.comparison and failure.comparison.worst:
        caption = f"{failure.call} on {failure.diagram.name}"
        yield build_difference_table(failure.comparison.worst)._replace(caption=caption)
    if exercise.locations:
        yield from _build_suspect_listings(exercise, feedback)
    elif feedback.code:
        yield build_code_listing(feedback.code)
    if exercise.repair:
        yield Heading("A verified repair, which the student doesn't see")
    yield from build_repair_blocks(exercise.repair)


def _format_cause(exercise: ExerciseResult) -> str:
    titles = [diagnosis.title for diagnosis in list_diagnoses(exercise.feedback)]
    cause = "; ".join(titles) or (exercise.feedback and get_problem_title(exercise.feedback)) or ""
    if not exercise.locations:
        return cause
    location = format_location(exercise.locations[0])
    return f"{cause} ({location})" if cause else f"Look at {location}"


def _build_feedback_blocks(exercise: ExerciseResult, feedback: Feedback) -> Iterator[Block]:
    """Yield the mistake, the code and one example, then everything else collapsed."""
    for diagnosis in list_diagnoses(feedback):
        yield Callout(diagnosis.title, (diagnosis.finding, f"Hint: {diagnosis.hint}"))
    problem, failure = _get_problem(feedback), _get_failing_evidence(feedback)
    if problem:
        yield Callout(_PROBLEM_TITLES[problem.kind], quoted=problem.message)
    elif not (exercise.passed or feedback.diagnosis):
        yield _build_unnamed_callout(feedback)
    listings = list(_build_suspect_listings(exercise, feedback))
    frames = tuple(build_traceback_listings(problem.traceback)) if problem else ()
    yield from listings or frames
    if output := normalize_output(feedback.printed):
        yield Verbatim("What your code printed", output, "quoted")
    yield from _build_remarks(exercise, feedback)

    if feedback.counterexample:
        yield from _build_counterexample_blocks(feedback.counterexample, problem)
    if failure:
        blocks = tuple(_build_evidence_blocks(failure, problem))
        if feedback.counterexample:
            yield Details("A public case that it fails", blocks)
        else:
            yield from (Heading("A case that it fails"), *blocks)
    if listings and frames:
        yield Details("The traceback", frames, in_text=len(frames) > 1)
    if feedback.shares:
        checklists = tuple(map(_build_checklist, feedback.shares))
        yield Details("What was checked", checklists, in_text=True)
    if feedback.evidence and not failure:
        yield Details("A case that it passes", tuple(_build_evidence_blocks(feedback.evidence)))
    if feedback.code and feedback.code not in [listing.excerpt for listing in listings]:
        code = (build_code_listing(feedback.code),)
        yield Details("The code that was graded", code, in_text=not listings)


def _build_unnamed_callout(feedback: Feedback) -> Callout:
    earned_by_kind = {share.kind: share.earned for share in feedback.shares}
    if earned_by_kind != {"handout": True, "unseen": False}:
        return Callout("The result is incorrect")
    return Callout(
        "It passes on the handout's environment, but fails on other MDPs",
        ("Hint: What does your code assume that is true only of the handout's environment?",),
    )


def _build_suspect_listings(exercise: ExerciseResult, feedback: Feedback) -> Iterator[Listing]:
    excerpts = [excerpt for excerpt in (feedback.code, *feedback.suspect_code) if excerpt]
    return build_marked_listings(exercise.locations, excerpts)


def _build_remarks(exercise: ExerciseResult, feedback: Feedback) -> Iterator[Block]:
    if exercise.optional:
        yield Paragraph("This exercise is optional: it doesn't count towards your score.")
    if feedback.stubbed_dependencies:
        names = join_words([f"`{name}`" for name in feedback.stubbed_dependencies])
        yield Paragraph(
            f"This exercise was graded with a correct {names} instead of yours, "
            "so that one mistake costs you points only once."
        )
    yield from map(Paragraph, feedback.remarks)


def _get_example(feedback: Feedback) -> Evidence | None:
    return feedback.counterexample.evidence if feedback.counterexample else None


def _get_problem(feedback: Feedback) -> Problem | None:
    evidence = _get_failing_evidence(feedback) or _get_example(feedback)
    return feedback.problem or (evidence.problem if evidence else None)


def _get_failing_evidence(feedback: Feedback) -> Evidence | None:
    evidence = feedback.evidence
    failed = evidence and (evidence.problem or (evidence.comparison and evidence.comparison.worst))
    return evidence if failed else None


def _build_checklist(share: Share) -> Checklist:
    earned_points = format_points(share.points if share.earned else 0)
    title = f"{_SHARE_TITLES[share.kind]}: {earned_points} of {format_points(share.points)} points"
    skip_note = " (not run: an earlier case exceeded a limit)"
    items = tuple(
        (check.description + (skip_note if check.passed is None else ""), check.passed)
        for check in share.checks
    )
    return Checklist(title, share.earned, items)


def _build_evidence_blocks(
    evidence: Evidence, shown_problem: Problem | None = None
) -> Iterator[Block]:
    yield Paragraph(f"`{evidence.call}` on {evidence.diagram.name}.")
    if evidence.problem and evidence.problem != shown_problem:
        yield from _build_problem_blocks(evidence.problem)
    if comparison := evidence.comparison:
        if comparison.worst:
            yield build_difference_table(comparison.worst)
        yield from build_comparison_blocks(evidence.diagram, comparison)
    if output := normalize_output(evidence.printed):
        yield Verbatim("What your code printed", output, "quoted")


def _build_counterexample_blocks(
    counterexample: Counterexample, shown_problem: Problem | None
) -> Iterator[Block]:
    evidence = counterexample.evidence
    state_count = format_count(evidence.diagram.n_states, "state")
    yield Heading(f"An example with {state_count} on which it fails")
    yield from _build_evidence_blocks(evidence, shown_problem)
    if evidence.comparison is None:
        yield from build_comparison_blocks(evidence.diagram, None)
    if counterexample.derivation:
        derivation = "\n".join(counterexample.derivation)
        yield Verbatim("The calculation, step by step", derivation, "derivation")
    if counterexample.snippet:
        snippet = Verbatim("Run this in a new cell", counterexample.snippet.rstrip(), "snippet")
        yield Details("To see it yourself", (snippet,), in_text=True)


def _build_problem_blocks(problem: Problem) -> Iterator[Block]:
    yield Callout(_PROBLEM_TITLES[problem.kind], quoted=problem.message)
    yield from build_traceback_listings(problem.traceback)


def _format_adjustment_title(adjustment: Adjustment) -> str:
    title = _ADJUSTMENT_TITLES[adjustment.kind]
    if adjustment.after is None:
        return f"{title} on {adjustment.exercise}" if adjustment.exercise else title
    before = "no score" if adjustment.before is None else format_points(adjustment.before)
    after = format_points(adjustment.after)
    return f"{title}: {adjustment.exercise or 'total'} from {before} to {after}"


def _build_answer_section(answer: WrittenAnswer, description: str) -> Section:
    block: Block
    if answer.text is None:
        block = Paragraph("This question wasn't found in your notebook.")
    elif not answer.text.strip():
        block = Paragraph("No answer was found under this question.")
    else:
        caption = f"Your answer, from cell {answer.cell}" if answer.cell else "Your answer"
        block = Prose(caption, answer.text)
    blocks = (Prose("The question", description), block) if description else (block,)
    # A missing answer stays visible, because the student may still be able to add it.
    section = Section(answer.title, blocks, is_collapsed=isinstance(block, Prose))
    if not answer.max_score:
        return section
    verdict = "Not marked yet" if answer.score is None else "Marked"
    score = format_score(answer.score, answer.max_score)
    return section._replace(verdict=verdict, points=score)


def _build_whole_run_section(run: WholeRun) -> Section:
    score = format_score(run.score, run.max_score) if run.max_score else ""
    section = Section("Running the whole notebook", (), verdict="Ran", points=score)
    if run.error is not None:
        callout = Callout("It didn't run to the end", quoted=run.error)
        return section._replace(blocks=(callout,), verdict="Stopped", status="incorrect")
    if run.unanswered and run.score < run.max_score:
        paragraph = Paragraph(
            "It ran without an error. That earns points once at least one exercise has an answer."
        )
        return section._replace(blocks=(paragraph,), status="incorrect")
    paragraph = Paragraph("It ran from top to bottom without an error.")
    return section._replace(blocks=(paragraph,), status="correct", is_collapsed=True)


def _build_goal_section(chart: GoalChart) -> Section:
    blocks: list[Block] = [
        Paragraph(
            f"The exact probability that an optimal policy reaches the goal within {chart.steps:,} "
            "steps, for each gamma. It doesn't affect your score."
        ),
        Chart(chart, _build_goal_table(chart)),
        Paragraph(
            "Your functions are drawn at the gammas that were graded. A correct one is drawn on "
            "the curve, because its result is optimal up to ties and the tolerance. An incorrect "
            "one is drawn only where it falls short: grading judges the discounted value, so "
            "reaching the goal as often doesn't make a policy optimal."
        ),
    ]
    if chart.mark is not None:
        blocks.append(Paragraph(_describe_goal_target(chart, chart.mark)))
    return Section("How often your policy reaches the goal", tuple(blocks), is_collapsed=True)


def _describe_goal_target(chart: GoalChart, target: float) -> str:
    """State the probability `target`, and whether the environment's step limit rules it out."""
    description = f"The handout's target is {format_percent(target)}."
    max_probability = chart.best_within_environment_steps
    if max_probability is None or max_probability >= target:
        return description
    return (
        f"{description} The environment itself ends an episode after "
        f"{chart.environment_steps:,} steps. Within that limit no policy reaches the target: "
        f"the best possible is {format_percent(max_probability)}."
    )


def _build_goal_table(chart: GoalChart) -> Table:
    columns = [*(curve.probabilities for curve in chart.curves), chart.optimum]
    rows = tuple(
        (
            format_number(gamma),
            *("-" if value is None else format_percent(value) for value in probabilities),
        )
        for gamma, *probabilities in zip(chart.gammas, *columns, strict=True)
    )
    return Table("", ("Gamma", *(curve.label for curve in chart.curves), "Optimal"), rows)
