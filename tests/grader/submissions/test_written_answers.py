import pytest

from grader.assignment.schema import Question
from grader.submissions.submission import Cell
from grader.submissions.written_answers import find_answers

GAMMA = Question(
    name="gamma", title="Gamma", marker="What is the discount factor", description="Be brief."
)
QUESTION_HEADING = "### Question 3: What is the *discount factor* $\\gamma$ for?"


def extract_answers(*sources, questions=(GAMMA,)):
    cells = [
        Cell(
            number,
            "code" if source.startswith("code:") else "markdown",
            source.removeprefix("code:"),
        )
        for number, source in enumerate(sources, start=1)
    ]
    return find_answers(cells, questions)


@pytest.mark.parametrize(
    "sources",
    [
        (QUESTION_HEADING, "Patience."),
        (f"{QUESTION_HEADING}\n\nBe brief.\n\nPatience.", "TODO..."),
        (f"{QUESTION_HEADING} Patience.", "TODO..."),
        (QUESTION_HEADING, "TODO... Patience."),
        (QUESTION_HEADING, "*Your answer here.*\n\nPatience."),
        (QUESTION_HEADING, "### Answer", "Patience."),
        (QUESTION_HEADING, "**Answer:**\nPatience."),
        (QUESTION_HEADING, "TODO...", "code:# Patience.\nx = 1"),
        (QUESTION_HEADING, 'code:"""\nPatience.\n"""'),
        (QUESTION_HEADING.upper(), "Patience."),
        ("- What is the discount factor for?\n- Other topics", QUESTION_HEADING, "Patience."),
        (QUESTION_HEADING, "Patience.", QUESTION_HEADING, "TODO..."),
        (f"code:# {QUESTION_HEADING}\n# Patience.",),
    ],
)
def test_find_answers_any_position_returns_text(sources):
    assert extract_answers(*sources, "### Next part", "Not this.")[0].text == "Patience."


def test_find_answers_subheadings_and_fenced_code_are_included():
    text = "#### Short view\n\n```\n# low gamma\n```\n\nMore."
    (answer,) = extract_answers(QUESTION_HEADING, text, "## Next")
    assert (answer.text, answer.cell) == (text, 2)


def test_find_answers_unanswered_is_empty_and_missing_question_is_none():
    assert extract_answers(QUESTION_HEADING, "TODO...", "### Next")[0].text == ""
    assert extract_answers("### Next")[0].text is None


def test_find_answers_next_question_ends_answer():
    other = Question(name="other", title="Other", marker="Why stop")
    answers = extract_answers(
        "What is the discount factor for?",
        "Patience.",
        "Why stop?",
        "Time.",
        questions=(GAMMA, other),
    )
    assert [answer.text for answer in answers] == ["Patience.", "Time."]


def test_find_answers_oversized_answer_is_truncated_with_notice():
    text = extract_answers(QUESTION_HEADING, "word " * 100_000)[0].text
    assert len(text) < 11_000
    assert text.endswith("[The rest is in the notebook.]")


def test_find_answers_marker_in_wrapped_description_excludes_description():
    description = "Say how a game can be\nmodelled: its states and actions.\nIs it finite?"
    question = Question(
        name="model", title="Model", marker="can be modelled", description=description
    )
    prompt = f"## Model\n\n{description}"
    assert (
        extract_answers(prompt, "Your answer here.", "## Next", questions=[question])[0].text == ""
    )
    assert (
        extract_answers(prompt, "### States\nSquares.", "## Next", questions=[question])[0].text
        == "### States\nSquares."
    )
