"""Finds the answers to written questions in a notebook."""

import re
from bisect import bisect
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from grader.assignment.schema import Question
from grader.results import WrittenAnswer
from grader.submissions.submission import Cell

_MAX_ANSWER_LENGTH = 10_000  # characters
_BODY_LEVEL = 7  # the level of a line that is not a heading
_HEADING = re.compile(r" {0,3}(#{1,6})\s")
_ANSWER_HEADING = re.compile(r"\W*(?:(?:my|our|your) )?(?:answer|solution|response)", re.IGNORECASE)
_PLACEHOLDER = re.compile(
    r"^[\W_]*(?:TODO|(?i:(?:write |type )?your answer (?:goes )?here))(?![^\W_])[.…:!*_)\]>\s]*",
)


class _Line(NamedTuple):
    cell: int
    text: str
    level: int
    # The level of the cell's latest heading. Deeper headings don't end an answer.
    section_level: int


def find_answers(cells: Sequence[Cell], questions: Sequence[Question]) -> tuple[WrittenAnswer, ...]:
    """Return the answer in `cells` to each of `questions`.

    An answer's `text` is empty if the question is unanswered, and None if its marker is not found.
    """
    lines = [line for cell in cells for line in _iter_prose_lines(cell)]
    marker_positions = [_find_marker_positions(question.marker, lines) for question in questions]
    question_starts = {index for positions in marker_positions for index in positions}
    answers = []
    for question, positions in zip(questions, marker_positions, strict=True):
        candidates = [
            _extract_answer(question, lines, index, column, question_starts)
            for index, column in positions.items()
        ]
        # If a question occurs twice, use the last answered copy, as with function definitions.
        fallback = (
            candidates[-1]
            if candidates
            else WrittenAnswer(name=question.name, title=question.title, text=None)
        )
        answers.append(next((answer for answer in reversed(candidates) if answer.text), fallback))
    return tuple(answers)


def _iter_prose_lines(cell: Cell) -> Iterator[_Line]:
    fenced, section_level = False, _BODY_LEVEL - 1
    for text in [*_extract_prose(cell), ""]:
        fenced ^= text.lstrip().startswith(("```", "~~~"))
        heading = None if fenced else _HEADING.match(text)
        section_level = len(heading[1]) if heading else section_level
        yield _Line(cell.number, text, section_level if heading else _BODY_LEVEL, section_level)


def _extract_prose(cell: Cell) -> list[str]:
    if cell.kind != "code":
        return cell.source.split("\n")
    source = cell.source.strip()
    if source.startswith(('"""', "'''")) and source.endswith(source[:3]):
        return source[3:-3].split("\n")
    lines = (line.lstrip() for line in source.split("\n"))
    return [line.lstrip("#").removeprefix(" ") for line in lines if line.startswith("#")]


def _find_marker_positions(marker: str, lines: Sequence[_Line]) -> dict[int, int]:
    """Map the index of each line that contains `marker` to the column where the marker ends."""
    words = re.findall(r"[^\W_]+", marker) or [marker]
    pattern = re.compile(r"[\W_]+".join(map(re.escape, words)) + r"(?![^\W_])", re.IGNORECASE)
    line_offsets = [0, *accumulate(len(line.text) + 1 for line in lines)]
    positions: dict[int, int] = {}
    # Search the joined text, because a marker may span lines.
    for match in pattern.finditer("\n".join(line.text for line in lines)):
        index = bisect(line_offsets, match.end()) - 1
        positions.setdefault(index, match.end() - line_offsets[index])
    # A heading takes precedence over a mention in a table of contents or in the answer itself.
    headings = {
        index: column for index, column in positions.items() if lines[index].level < _BODY_LEVEL
    }
    return headings or positions


def _extract_answer(
    question: Question, lines: Sequence[_Line], start: int, column: int, question_starts: set[int]
) -> WrittenAnswer:
    question_line = lines[start]
    description_lines = {line.strip() for line in question.description.splitlines()} - {""}
    section = [
        question_line._replace(
            text=_extract_inline_answer(question_line, column, description_lines)
        )
    ]
    for index in range(start + 1, len(lines)):
        line = lines[index]
        if index in question_starts or (
            line.level <= question_line.section_level and not _ANSWER_HEADING.match(line.text)
        ):
            break
        section.append(line)

    answer_lines = [
        line._replace(text=_PLACEHOLDER.sub("", line.text))
        for line in section
        if line.text.strip() not in description_lines and not _is_bare_label(line)
    ]
    text = re.sub(r"\n{3,}", "\n\n", "\n".join(line.text for line in answer_lines)).strip()
    if len(text) > _MAX_ANSWER_LENGTH:
        text = f"{text[:_MAX_ANSWER_LENGTH]}\n\n[The rest is in the notebook.]"
    cell = next((line.cell for line in answer_lines if line.text.strip()), question_line.cell)
    return WrittenAnswer(name=question.name, title=question.title, text=text, cell=cell)


def _extract_inline_answer(question_line: _Line, column: int, description_lines: set[str]) -> str:
    """Return the text that follows the question on `question_line`."""
    text = question_line.text.strip()
    if prompt := max(
        (line for line in description_lines if text.startswith(line)), key=len, default=None
    ):
        return text.removeprefix(prompt)
    _, question_mark, after = question_line.text[column:].partition("?")
    if not question_mark and question_line.level == _BODY_LEVEL:
        after = question_line.text[column:]
    return after.lstrip(" *_:.")


def _is_bare_label(line: _Line) -> bool:
    """Return whether `line` contains only a label such as "Answer:"."""
    return bool(_ANSWER_HEADING.fullmatch(line.text.strip(" *_:")))
