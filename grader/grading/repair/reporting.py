"""Converts verified edits to suspect lines, repair records and mistake names."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass

from grader.grading.diagnosis import Finding
from grader.grading.repair.edits import Edit
from grader.grading.source_map import MAX_LOCATIONS, SourceMap
from grader.results import Location, RepairEdit

# These describe only the form of an edit, so any behavioral diagnosis says more.
_GENERIC_PREFIXES = ("wrong-", "missing-", "extra-", "misplaced-")
_GAMMA_MISTAKES = ("gamma-ignored", "gamma-not-passed-on")


@dataclass(frozen=True)
class RepairReport:
    """What a verified repair adds to an exercise's result."""

    findings: list[Finding]
    locations: tuple[Location, ...]
    edits: tuple[RepairEdit, ...]


def build_repair_report(
    edits: Sequence[Edit], diagnosed: Finding | None, sources: SourceMap
) -> RepairReport:
    """Return the report on `edits` of `sources`, whose behavior is `diagnosed`."""
    locations = (each for edit in edits for each in _locate_edit(edit, edits[0], sources))
    return RepairReport(
        _merge_findings(diagnosed, edits),
        tuple(dict.fromkeys(locations))[:MAX_LOCATIONS],
        _build_records(edits, sources),
    )


def _build_records(edits: Sequence[Edit], sources: SourceMap) -> tuple[RepairEdit, ...]:
    """Return the staff's record of each of `edits`, which change `sources`."""
    records = []
    for edit in edits:
        before, after = edit.statement.code.splitlines(), edit.build_code().splitlines()
        opcodes = difflib.SequenceMatcher(None, before, after, autojunk=False).get_opcodes()
        changes = [opcode for opcode in opcodes if opcode[0] != "equal"]
        (_, old_start, _, new_start, _), (_, _, old_end, _, new_end) = changes[0], changes[-1]
        records.append(
            RepairEdit(
                location=_locate_edit(edit, edits[0], sources)[0],
                description=edit.description,
                before="\n".join(before[old_start:old_end]),
                after="\n".join(after[new_start:new_end]),
            )
        )
    return tuple(records)


def _locate_edit(edit: Edit, first: Edit, sources: SourceMap) -> tuple[Location, ...]:
    """Return the submitted lines that `edit` blames. It may apply to the result of `first`."""
    statement, lines = edit.blamed_statement or edit.statement, list(edit.lines)
    if (statement.cell, statement.line) == (first.statement.cell, first.statement.line):
        submitted = [text.strip() for text in first.statement.code.split("\n")]
        current = [text.strip() for text in statement.code.split("\n")]
        for index, line in enumerate(lines):
            # `first` may have shifted, moved or changed the line.
            matches = [n for n, text in enumerate(submitted, 1) if text == current[line - 1]]
            lines[index] = min((abs(n - line), n) for n in matches or first.lines)[1]
    return sources.locate_frames((statement.cell, statement.line + line - 1) for line in lines)


def _merge_findings(diagnosed: Finding | None, edits: Sequence[Edit]) -> list[Finding]:
    """Return every mistake that the `diagnosed` behavior and the verified `edits` show."""
    findings = {edit.mistake: _describe_edit(edit, len(edits)) for edit in reversed(edits)}
    named = [findings[mistake] for mistake in dict.fromkeys(edit.mistake for edit in edits)]
    if not diagnosed:
        return named
    # Behavior cannot tell which call loses gamma, or whether a call loses it at all.
    if diagnosed.mistake == "gamma-not-passed-on" or (
        diagnosed.mistake in _GAMMA_MISTAKES and "gamma-not-passed-on" in findings
    ):
        return named
    others = [finding for finding in named if finding.mistake != diagnosed.mistake]
    specific = [each for each in others if not each.mistake.startswith(_GENERIC_PREFIXES)]
    if diagnosed.simulated_outputs is None:  # a symptom says less than a specific cause
        return [*specific, diagnosed, *(each for each in others if each not in specific)]
    return [diagnosed, *specific] if len(edits) > 1 else [diagnosed]


def _describe_edit(edit: Edit, edit_count: int) -> Finding:
    """Return the finding of `edit`. Students see its text, so that omits the new code."""
    if edit.callee:
        argument = "gamma" if edit.mistake in _GAMMA_MISTAKES else "one of your arguments"
        return Finding(edit.mistake, f"Your call to `{edit.callee}` does not receive {argument}.")
    extent = "One small change makes" if edit_count == 1 else "Two small changes make"
    return Finding(edit.mistake, f"{extent} your function correct.")
