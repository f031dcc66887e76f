"""Lines, names and examples for failures that no repair explains."""

import pytest

from grader.grading.comparison import Verdict
from grader.grading.decoding import Answer
from grader.grading.source_map import SourceMap
from grader.grading.suspect_lines import locate_failure
from grader.submissions.statements import parse_cells
from grader.submissions.submission import Cell
from tests.grader.grading.support import insert_lines
from tests.marking import get_suite, grade_notebook
from tests.notebooks import append_markdown, build_answer_cells, build_notebook

NAME = "value_iteration"
SOLUTION = build_answer_cells()[NAME]
HELPER = "def count(items):\n    return items.missing.attribute\n"
NESTED_LOOPS = """\
def evaluate():
    while change > theta:
        sweep()
def solve():
    while True:
        evaluate()
        for state in states:
            if is_terminal(state):
                break
        if is_stable:
            return policy
"""


def grade_cells(*cells, **options):
    [exercise] = grade_notebook(build_notebook(*cells), only=[NAME], **options).exercises
    return exercise


def build_function(*lines):
    return build_answer_cells(**insert_lines(*lines))[NAME]


def list_lines(locations):
    return [(location.file, location.cell, location.line) for location in locations]


def locate_timeout(source, lines, other_exercises=()):
    sources = SourceMap(parse_cells([Cell(1, "code", source)]))
    answer = Answer(limit="cpu", stopped_at=[(1, line) for line in lines])
    return [each.line for each in locate_failure([Verdict(None, answer)], sources, other_exercises)]


@pytest.mark.parametrize("stack", [[5], [6], [6, 2], [6, 3], [8], [10]])
def test_locate_failure_any_interrupted_line_gives_same_exit_tests(stack):
    assert locate_timeout(NESTED_LOOPS, stack) == [10, 2]
    assert locate_timeout(NESTED_LOOPS, stack, ["evaluate"]) == [10]


def test_locate_failure_timeout_outside_conditional_loop_gives_no_line():
    assert locate_timeout("def solve():\n    for i in range(10**9):\n        work()", [3]) == []


@pytest.mark.parametrize("frame", [("/etc/other.py", 1), ("helper.py", -1), (9, 1), (1, 99)])
def test_locate_frames_unknown_frame_gives_no_line(frame):
    sources = SourceMap(parse_cells([Cell(1, "code", "x = 1")]), helpers={"helper.py": b"y = 2"})
    assert sources.locate_frames([frame]) == ()


def test_quote_frame_appended_module_gives_line_of_second_cell():
    texts = ["%%writefile m.py\na = 1\nb = 2\n", "\n%%writefile -a m.py\nc = 3"]
    sources = SourceMap(parse_cells([Cell(n, "code", text) for n, text in enumerate(texts, 1)]))
    excerpt = sources.quote_frame(("m.py", 3))
    assert (excerpt.cell, excerpt.line, excerpt.code) == (2, 3, "c = 3")


def test_locations_syntax_error_gives_its_line():
    exercise = grade_cells("import numpy as np", build_function("x = = 1"))
    assert exercise.mistake == "syntax-error"
    assert list_lines(exercise.locations) == [("lab.ipynb", 2, 2)]


@pytest.mark.parametrize(
    ("first_cell", "helpers", "expected"),
    [
        ("", {"tools.py": HELPER.encode()}, ("tools.py", 1, 2)),
        (f"%%writefile tools.py\n{HELPER}", {}, ("lab.ipynb", 1, 3)),
    ],
)
def test_locations_error_in_module_gives_module_line_then_caller(first_cell, helpers, expected):
    function = SOLUTION.replace("len(states)", "count(states)")
    imports = "import numpy as np\nfrom tools import count"
    exercise = grade_cells(first_cell, imports, function, helpers=helpers)
    assert list_lines(exercise.locations) == [expected, ("lab.ipynb", 3, 2)]
    assert exercise.feedback.evidence.problem.traceback[-1].code == HELPER.split("\n")[1]


def test_diagnosis_changed_signature_gives_mistake_and_def_line():
    function = SOLUTION.replace("gamma=0.95, epsilon=0.001, display=False", "")
    exercise = grade_cells("import numpy as np", function)
    assert exercise.mistake == "changed-signature"
    assert list_lines(exercise.locations) == [("lab.ipynb", 2, 1)]
    assert "value_iteration(gamma, epsilon, display)" in exercise.feedback.diagnosis.finding


@pytest.mark.slow
def test_diagnosis_incorrect_call_of_helper_is_not_changed_signature():
    function = build_function("check(1, 2, 3, 4)")
    exercise = grade_cells("import numpy as np\ndef check(): pass", function)
    assert exercise.mistake != "changed-signature"


@pytest.mark.parametrize(
    ("first_cell", "expected_line", "expected_text"),
    [
        ("import math\n# import numpy as np", ("lab.ipynb", 1, 2), "in cell 1 is commented out"),
        *(
            pytest.param(*parameters, marks=pytest.mark.slow)
            for parameters in [
                ("import math", ("lab.ipynb", 2, 2), "imports start in cell 1"),
                ("import numpy as np,", ("lab.ipynb", 1, 1), "has a syntax error"),
                ("from tools import np", ("tools.py", 1, 2), "raised SyntaxError"),
            ]
        ),
    ],
)
def test_diagnosis_missing_import_gives_its_cell(first_cell, expected_line, expected_text):
    exercise = grade_cells(first_cell, SOLUTION, helpers={"tools.py": b"import numpy as np\n= 1"})
    assert exercise.mistake == "missing-import"
    assert list_lines(exercise.locations)[0] == expected_line
    assert expected_text in exercise.feedback.diagnosis.finding


@pytest.mark.slow
def test_diagnosis_import_in_markdown_cell_gives_that_cell():
    content = append_markdown(build_notebook(SOLUTION), "import numpy as np")
    [exercise] = grade_notebook(content, only=[NAME]).exercises
    assert "cell 2 is not in a code cell" in exercise.feedback.diagnosis.finding


@pytest.mark.slow
def test_attention_cause_unknown_library_names_cell_of_import():
    result = grade_notebook(build_notebook("", "import nunpy as np", SOLUTION), only=[NAME])
    assert "No module named 'nunpy', in cell 2" in result.cause


def test_remarks_repeated_definition_names_both_cells():
    [remark] = grade_cells("import numpy as np", SOLUTION, "", SOLUTION).feedback.remarks
    assert "in cell 4 (line 1), was graded, and not the code in cell 2 (line 1)" in remark


@pytest.mark.slow
@pytest.mark.parametrize(
    ("statement", "expected_kind"),
    [
        ("raise TypeError(reward_array.sum())", "raised"),
        ("while reward_array.size: pass", "limit"),
    ],
)
def test_counterexample_failure_only_on_hidden_cases_is_independent_of_seed(
    statement, expected_kind
):
    function = build_function("if reward_array.min() < 0:", f"    {statement}")
    first, second = (
        grade_cells("import numpy as np", function, seed=seed, cpu_seconds=1) for seed in (1, 2)
    )
    assert first.feedback.evidence.problem is None
    assert first.feedback.counterexample.evidence.problem.kind == expected_kind
    assert first.feedback.counterexample == second.feedback.counterexample
    assert first.locations == second.locations
    assert first.locations[0].line in (2, 3)


def test_counterexample_no_small_example_gives_diagnostic_case():
    function = build_function("assert np.unique(reward_array).size < 8, len(states) // 0")
    exercise = grade_cells("import numpy as np", function)
    example = exercise.feedback.counterexample
    assert example.evidence.problem.message.startswith("ZeroDivisionError")
    assert exercise.locations == ()  # the divisor could come from any line
    assert example.evidence.diagram.name == "another MDP"
    assert "value_iteration(" in example.snippet


@pytest.mark.slow
def test_counterexample_failure_only_on_fixed_cases_is_not_a_hidden_case():
    exercise = grade_cells("import numpy as np", SOLUTION.replace("< epsilon", "< 8 * epsilon"))
    evidence = exercise.feedback.counterexample.evidence
    assert evidence.comparison.worst
    for case in get_suite().exercises[NAME].hidden_cases.list_all():
        assert case.inputs.instance.mdp.state_rewards.tolist() != [*evidence.diagram.state_rewards]


def test_locate_failure_incorrect_values_on_another_case_gives_no_line():
    sources = SourceMap(parse_cells([Cell(1, "code", NESTED_LOOPS)]))
    timeout = Verdict(None, Answer(limit="cpu", stopped_at=[(1, 5)]))
    incorrect = Verdict(None, Answer(results=[]), output_errors=(object(),))
    assert locate_failure([timeout, incorrect], sources, ()) == ()
