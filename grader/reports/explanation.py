"""The text of `dpgrade explain`. It shows hidden cases and repairs, so it is for staff only."""

from collections.abc import Iterator, Mapping, Sequence

from grader.reports.blocks import Block, Callout, Heading, Listing, Paragraph, Table, Verbatim
from grader.reports.comparisons import build_comparison_blocks
from grader.reports.listings import build_repair_blocks
from grader.reports.notation import format_count, normalize_output
from grader.reports.sections import build_exercise_section
from grader.reports.terminal import WIDTH, format_section, format_single_line
from grader.results import (
    Excerpt,
    ExerciseResult,
    FailingCase,
    Feedback,
    Location,
    MdpDiagram,
    Problem,
    Record,
)


class Explanation(Record):
    """Why one exercise of one student lost points."""

    student: str
    filename: str  # of the graded file
    exercise: ExerciseResult  # as published, with its feedback
    cases: tuple[FailingCase, ...] = ()
    notices: tuple[str, ...] = ()


def format_explanation(explanation: Explanation) -> str:
    """Return `explanation` as text without control characters."""
    section = build_exercise_section(explanation.exercise)
    section = section._replace(blocks=tuple(_build_blocks(explanation)))
    title = format_single_line(f"Student: {explanation.student}. File: {explanation.filename}.")
    return "\n".join([title, *(line.text for line in format_section(section, WIDTH))])


def _build_blocks(explanation: Explanation) -> Iterator[Block]:
    exercise = explanation.exercise
    feedback = exercise.feedback or Feedback()
    yield from map(Paragraph, explanation.notices)
    if exercise.passed:
        yield Paragraph("This exercise passed every case, so there is no failure to explain.")
    else:
        yield Paragraph("For staff only: this text may contain hidden cases and a repair.")
    if mistakes := exercise.mistakes or tuple(filter(None, [exercise.mistake])):
        finding = feedback.diagnosis.finding if feedback.diagnosis else ""
        yield Callout(f"Mistake: {', '.join(mistakes)}", quoted=finding)
    if notes := (*feedback.remarks, *exercise.staff_notes):
        yield Verbatim("Notes", "\n".join(dict.fromkeys(notes)), "quoted")
    if exercise.passed:
        return
    if names := feedback.stubbed_dependencies:
        yield Paragraph(f"Graded with a correct {', '.join(names)} instead of the student's.")
    if feedback.problem:
        yield from _build_problem_blocks(feedback.problem)
    if feedback.code:
        yield Listing(
            f"The code that was graded, in {_format_origin(feedback.code)}", feedback.code
        )
    for location in exercise.locations:
        yield Verbatim(f"Suspect line in {_format_location(location)}", location.source, "quoted")
    yield Heading("Repair")
    yield from build_repair_blocks(exercise.repair)
    if not exercise.repair:
        yield Paragraph("No verified repair was found.")
    for case in explanation.cases:
        yield from _build_case_blocks(case)


def _build_case_blocks(case: FailingCase) -> Iterator[Block]:
    evidence = case.evidence
    yield Heading(f"The first {'hidden' if case.is_hidden else 'public'} case that fails")
    yield Paragraph(f"`{evidence.call}` on {evidence.diagram.name}.")
    yield from _build_mdp_blocks(evidence.diagram)
    yield from _build_value_blocks("Inputs", case.inputs)
    yield from _build_value_blocks("Expected output", case.expected)
    yield from _build_value_blocks("Actual output", case.actual)
    if evidence.problem:
        yield from _build_problem_blocks(evidence.problem)
    if worst := evidence.comparison and evidence.comparison.worst:
        row = (worst.location, worst.returned, worst.expected)
        row_with_error = (*row, f"{worst.amount:.3g}", f"{worst.tolerance:.2g}")
        header = ("Where", "Actual", "Expected", "Error", "Tolerance")
        yield Table("The largest error", header, (row_with_error,))
    if output := normalize_output(evidence.printed):
        yield Verbatim("Printed output", output, "quoted")


def _build_mdp_blocks(diagram: MdpDiagram) -> Iterator[Block]:
    actions = ", ".join(f"{index} {name}" for index, name in enumerate(diagram.action_names))
    terminal = ", ".join(map(str, diagram.terminal)) or "none"
    yield Paragraph(
        f"The MDP has {format_count(diagram.n_states, 'state')}. Terminal: {terminal}. "
        f"Actions: {actions}."
    )
    if diagram.tiles:
        yield from build_comparison_blocks(diagram, None)
    if diagram.state_rewards:
        yield Paragraph(f"State rewards: {list(diagram.state_rewards)}")
    outcomes: dict[tuple[int, int], list[str]] = {}
    for each in diagram.outcomes:
        reward = "" if diagram.state_rewards else f" {each.reward:.10g},"
        outcomes.setdefault((each.state, each.action), []).append(
            f"({each.probability:.10g}, {each.next_state},{reward} {each.terminated})"
        )
    if outcomes:
        fields = f"probability, next state,{'' if diagram.state_rewards else ' reward,'} terminated"
        rows = tuple((str(s), str(a), ", ".join(texts)) for (s, a), texts in outcomes.items())
        yield Table("Transitions", ("State", "Action", f"Outcomes: ({fields})"), rows)


def _build_value_blocks(caption: str, values: Mapping[str, str]) -> Sequence[Block]:
    lines = (
        f"{name} ={chr(10) if chr(10) in text else ' '}{text}" for name, text in values.items()
    )
    return [Verbatim(caption, "\n".join(lines), "quoted")] if values else []


def _build_problem_blocks(problem: Problem) -> Iterator[Block]:
    yield Verbatim("Error", problem.message, "quoted")
    yield from (Listing(f"In {_format_origin(frame)}", frame) for frame in problem.traceback)


def _format_origin(excerpt: Excerpt) -> str:
    return format_single_line(excerpt.file) or f"cell {excerpt.cell}"


def _format_location(location: Location) -> str:
    return format_single_line(f"{location.file}, cell {location.cell}, line {location.line}")
