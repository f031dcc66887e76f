import nbformat
import pytest
from nbclient import NotebookClient

from grader.apps.authoring import write_assignment
from grader.apps.starter import build_starter_notebook
from tests.marking import get_failed_exercises, get_suite, grade_notebook, mark_slow_after_first
from tests.notebooks import SOLUTIONS, build_answer_cells

pytestmark = pytest.mark.parametrize("name", mark_slow_after_first(*SOLUTIONS))


def test_starter_unmodified_runs_plots_and_scores_zero(name, tmp_path):
    write_assignment(name, tmp_path)
    starter = nbformat.read(tmp_path / "starter.ipynb", 4)
    nbformat.validate(starter)
    NotebookClient(starter, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in starter.cells for output in cell.get("outputs", ())]
    assert any("image/png" in output.get("data", {}) for output in outputs)

    result = grade_notebook((tmp_path / "starter.ipynb").read_bytes(), name)
    assert result.score == 0
    assert set(get_failed_exercises(result).values()) == {"left-blank"}


def test_starter_with_correct_answers_passes(name):
    notebook = build_starter_notebook(get_suite(name).assignment, build_answer_cells(name))
    assert get_failed_exercises(grade_notebook(notebook, name)) == {}
