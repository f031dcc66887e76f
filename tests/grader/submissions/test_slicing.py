"""Slicing is only an optimization: running all statements gives the same verdicts."""

import pytest

from grader.submissions.slicing import ProgramSlicer
from grader.submissions.statements import parse_cells
from grader.submissions.submission import Cell
from tests.marking import get_exercise_result, get_failed_exercises, grade_notebook
from tests.notebooks import NO_ABS, build_answer_cells, build_notebook, build_solution_notebook

USES_SIGN = {"greedy_policy": ("np.argmax(", "np.argmax(sign[0] * ")}
GREEDY = build_answer_cells()["greedy_policy"]
HELPER = "import numpy as np\ndef best(table, v):\n    return np.argmax(table @ v)"
USES_BEST = {
    "greedy_policy": "def greedy_policy(state, v_array):\n    return best(transition_array[state], v_array)"
}
MIN_FOR_MAX = {"greedy_policy": "min-for-max"}
# fmt: off
SLICING_CASES = {
    "helper in an earlier cell": (build_solution_notebook(before=[HELPER], **USES_BEST), {}),
    "helper in a later cell": (build_solution_notebook(after=[HELPER], **USES_BEST), {}),
    "helper redefined": (build_solution_notebook(before=[HELPER], after=[HELPER.replace("argmax", "argmin")], **USES_BEST), MIN_FOR_MAX),
    "derived global": (build_solution_notebook(before=["T = transition_array * 1", "U = T + 0"], greedy_policy=("transition_array", "U")), {}),
    "global filled in a loop": (
        build_solution_notebook(before=["T = {}", "for s in states:\n    T[s] = transition_array[s]"], greedy_policy=("transition_array", "T")), {}),
    "changed through an alias": (build_solution_notebook(before=["sign = [-1]", "other = sign", "other[0] = 1"], **USES_SIGN), {}),
    "changed by a method": (build_solution_notebook(before=["sign = []", "sign.append(1)"], **USES_SIGN), {}),
    "changed by a function": (build_solution_notebook(before=["sign = [-1]", "def flip(x):\n    x[0] *= -1", "flip(sign)"], **USES_SIGN), {}),
    "corrupted by a function": (build_solution_notebook(before=["sign = [1]", "def flip():\n    sign[0] = -1", "done = flip()"], **USES_SIGN), MIN_FOR_MAX),
    "corrupted through a view": (build_solution_notebook(before=["sign = np.ones(2)", "part = sign[:1]", "part *= -1"], **USES_SIGN), MIN_FOR_MAX),
    "set by a call": (build_solution_notebook(before=["def prepare():\n    global sign\n    sign = [1]", "prepare()"], **USES_SIGN), {}),
    "set through globals": (build_solution_notebook(before=["globals()['si' + 'gn'] = [1]"], **USES_SIGN), {}),
    "set by exec": (build_solution_notebook(before=["exec('sign = [1]')"], **USES_SIGN), {}),
    "set in a with": (build_solution_notebook(before=["from contextlib import nullcontext\nwith nullcontext([1]) as sign:\n    pass"], **USES_SIGN), {}),
    "set by a walrus": (build_solution_notebook(before=["print(sign := [1])"], **USES_SIGN), {}),
    "set in a class": (build_solution_notebook(before=["class C:\n    s = [1]\n    def get(self):\n        return self.s", "sign = C().get()"], **USES_SIGN), {}),
    "correct definition last": (build_solution_notebook(before=[GREEDY.replace("argmax", "argmin")]), {}),
    "incorrect definition last": (build_solution_notebook(after=[GREEDY.replace("argmax", "argmin")]), MIN_FOR_MAX),
    "alias": (build_solution_notebook(greedy_policy=GREEDY.replace("greedy_policy", "mine") + "\ngreedy_policy = mine"), {}),
    "partial": (build_solution_notebook(greedy_policy="from functools import partial\nf = lambda T, s, v: (T[s] @ v).argmax()\ngreedy_policy = partial(f, transition_array)"), {}),
    "defined under a condition": (build_solution_notebook(greedy_policy="if __name__ == '__main__':\n    " + GREEDY.replace("\n", "\n    ")), {}),
    "cell magic": (build_solution_notebook(greedy_policy="%%time\n" + GREEDY), {}),
    "line magics": (build_solution_notebook(greedy_policy="%matplotlib inline\n!pip install gym\n" + GREEDY + "\n%timeit greedy_policy(0, reward_array)"), {}),
    "other language": (build_solution_notebook(after=["%%bash\ndef greedy_policy(): oops"]), {}),
    "star import": (build_solution_notebook(before=["from numpy import *"], greedy_policy=("np.argmax", "argmax")), {}),
    "star import of plots": (build_solution_notebook(before=["from pylab import *"], greedy_policy=("np.argmax", "argmax")), {}),
    "written module": (build_solution_notebook(before=["%%writefile tools.py\n" + HELPER, "from tools import best"], **USES_BEST), {}),
    "written and run": (build_solution_notebook(before=["%%writefile tools.py\n" + HELPER, "%run tools.py"], **USES_BEST), {}),
    "errors around it": (build_solution_notebook(before=["1 / 0", "import not_installed", "def f(:"], after=["raise SystemExit"]), {}),
    "variable reused later": (build_solution_notebook(before=["sign = [1]"], after=["greedy_policy(0, reward_array)", "sign = 'done'"], **USES_SIGN), {}),
    "provided name reused later": (build_solution_notebook(after=["v = value_iteration()", "states, actions = [0, 4, 8], [1, 1]"]), {}),
    "helper redefined after use": (build_solution_notebook(before=[HELPER], after=["policy_iteration(0.9)", HELPER.replace("argmax", "argmin")], **USES_BEST), {}),
    "helper's name reused for another": (build_solution_notebook(before=[HELPER], after=["def best(scores):\n    return max(scores)"], **USES_BEST), {}),
    "helper's name reused for data": (build_solution_notebook(before=[HELPER], after=["best = [0.7, 0.8]"], **USES_BEST), {}),
    "provided helper's name reused": (build_solution_notebook(after=["expected_values = [0.7, 0.8]"]), {}),
    "graded name holds its result": (build_solution_notebook(after=["greedy_policy = [greedy_policy(s, reward_array) for s in states]"]), {}),
    "graded name as a loop variable": (build_solution_notebook(after=["for s, policy_evaluation in enumerate([0.1]):\n    pass"]), {}),
    "incorrect alias last": (build_solution_notebook(after=["greedy_policy(0, reward_array)", GREEDY.replace("argmax", "argmin").replace("greedy_policy", "mine"), "greedy_policy = mine"]), MIN_FOR_MAX),
    "infinite rollout": (build_solution_notebook(after=["env.reset()\nwhile True:\n    env.step(3)"]), {}),
    "self-check cells": (build_solution_notebook(before=["from grader import check"], after=["check(greedy_policy)"]), {}),
    "a mistake among them": (build_solution_notebook(before=["from numpy import *", HELPER], **NO_ABS), {"value_iteration": "no-absolute-value"}),
}
# fmt: on


@pytest.mark.parametrize("name", SLICING_CASES)
def test_grade_sliced_and_full_program_give_same_verdicts(name):
    content, expected = SLICING_CASES[name]
    sliced, full = grade_notebook(content), grade_notebook(content, full_fidelity=True)
    assert get_failed_exercises(sliced) == get_failed_exercises(full) == expected
    assert sliced.score == full.score


def test_slice_for_plots_and_demo_calls_are_excluded():
    source = "import numpy as np\nimport seaborn\nk = 2\ndef f():\n    return np.ones(k)\nv = f()\nseaborn.heatmap(v)"
    program = ProgramSlicer(parse_source(source), {}, ["f"]).slice_for("f")
    assert [statement.line for statement in program] == [1, 3, 4]


def test_grade_redefined_function_reports_last_definition():
    code = get_exercise_result(
        grade_notebook(
            build_notebook("import numpy as np", GREEDY, f"x = 1\n{GREEDY}", "greedy_policy = [0]")
        ),
        "greedy_policy",
    ).feedback.code
    assert (code.cell, code.line) == (3, 2)


@pytest.mark.parametrize("use", ["from tools import best", "from tools import *", "%run tools.py"])
def test_grade_helper_module_is_used_if_present_else_needs_attention(use):
    content = build_solution_notebook(before=[use], **USES_BEST)
    assert (
        get_failed_exercises(grade_notebook(content, helpers={"tools.py": HELPER.encode()})) == {}
    )
    missing_helper = grade_notebook(content)
    assert (missing_helper.status, missing_helper.score) == ("attention", None)
    assert "tools" in missing_helper.cause


def parse_source(source):
    return parse_cells([Cell(1, "code", source)])


def repeat_template(template, count, separator="\n"):
    return separator.join(template.format(i=index, next=index + 1) for index in range(count))


# Each takes minutes or gigabytes with a quadratic algorithm.
LARGE_SOURCES = {
    "blank lines": ("def f(:" + "\n" * 400_000, 1),
    "invalid blocks": (repeat_template("a{i} = (", 10_000), 10_000),
    "magics": (repeat_template("%cd d{i}", 5_000), 0),
    "call chain": (repeat_template("def f{next}():\n g{i}[0] = f{i}()\nf{next}()", 8_000), 0),
    "alias chain": (repeat_template("a{next} = a{i}", 15_000), 0),
    "unpacking": (
        repeat_template("a{i}", 15_000, ",") + " = " + repeat_template("b{i}", 15_000, ","),
        0,
    ),
    "one block": ("if x:\n" + repeat_template(" a{i} = b{i}\n if c: pass", 10_000), 0),
    "comprehensions": ("y = " + "[x for x in " * 50 + "z" + "]" * 50, 0),
}


@pytest.mark.parametrize("name", LARGE_SOURCES)
def test_slice_for_large_source_selects_only_dependencies(name):
    source, invalid_count = LARGE_SOURCES[name]
    script = parse_source(f"{source}\nscale = 2\ndef answer():\n    return scale")
    program = ProgramSlicer(script, {}, ["answer"]).slice_for("answer")
    assert [statement.code for statement in program] == [
        "scale = 2",
        "def answer():\n    return scale",
    ]
    assert len(script.invalid_blocks) == invalid_count


def test_slice_for_merged_objects_keeps_indirect_mutation():
    script = parse_source(
        repeat_template("def f{next}():\n g{i}[0] = f{i}()", 200)
        + "\nf200()\ndef answer():\n    return g7"
    )
    assert "f200()" in [
        statement.code for statement in ProgramSlicer(script, {}, ["answer"]).slice_for("answer")
    ]
