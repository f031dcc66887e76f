"""Builds classes in which every notebook has distinct code, grades them and checks the verdicts.

A class is generated from answers.toml and lab.md, unless a directory with the real lab is given.
"""

import ast
import itertools
import json
import re
import shutil
import subprocess
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from measurement import measure_dpgrade

sys.path.append(str(Path(__file__).resolve().parents[1]))

from tests.notebooks import build_answer_cells

SHARED_HELP = "a directory with the real labs in labs/ and their class generator in cohort/"
_ANSWERS = tomllib.loads(Path(__file__).with_name("answers.toml").read_text(encoding="utf-8"))
# Markdown and code alternate. The first code cell is the setup, and needs no plotting library.
_LAB_CELLS = re.split(
    r"\n```(?:python)?\n", Path(__file__).with_name("lab.md").read_text(encoding="utf-8")
)[:-1]
_UDACITY_SETUP = "import numpy as np"
_UDACITY_MISTAKES = {
    "no-discount": ("q_from_v", "gamma * ", ""),
    "worst-action": ("policy_improvement", "argmax", "argmin"),
    "one-sweep": ("truncated_policy_evaluation", "range(max_it)", "range(1)"),
    "mean-for-max": ("value_iteration", "gamma).max()", "gamma).mean()"),
}


@dataclass(frozen=True)
class Cohort:
    """The notebooks in `directory`, with the names of each student's incorrect exercises."""

    directory: Path
    assignment: str
    incorrect_exercises: dict[str, list[str]]

    @property
    def students(self):
        return list(self.incorrect_exercises)

    def get_notebook_path(self, student):
        """Return the path of the notebook of `student`."""
        return self.directory / f"{student}.ipynb"

    def take_first(self, size):
        """Return the first `size` students. The directory still holds every notebook."""
        first = dict(itertools.islice(self.incorrect_exercises.items(), size))
        return Cohort(self.directory, self.assignment, first)

    def find_incorrect_verdicts(self, verdicts):
        """Return the false passes and the false failures, as (student, exercise) pairs.

        `verdicts[student][exercise]` is whether that answer earned full marks.
        """
        false_passes, false_failures = [], []
        for student, incorrect in self.incorrect_exercises.items():
            for name, passed in verdicts[student].items():
                if passed == (name in incorrect):
                    (false_passes if passed else false_failures).append((student, name))
        return false_passes, false_failures


def build_cohort(shared, assignment, directory, size=None, *, correct_only=False, stripped=False):
    """Write a class of `size` notebooks for `assignment` under `directory`.

    The class is generated if `shared` is None. Without `size`, each answer occurs once.
    `correct_only` omits students with a mistake; `stripped` keeps only inf581's setup and answers.
    """
    if shared:
        cohort = _build_shared_cohort(shared, assignment, directory, size, correct_only)
    else:
        cohort = _generate_cohort(assignment, directory / "submissions", size, correct_only)
    if stripped:
        for path in map(cohort.get_notebook_path, cohort.students):
            _write_notebook(path, map(build_code_cell, _strip_lab(read_code_cells(path))))
    _validate_distinct_code(cohort)
    return cohort


def build_solution_copies(solution_path, assignment, directory, size):
    """Write `size` distinct copies of the script at `solution_path` to `directory`."""
    directory.mkdir(parents=True)
    cohort = Cohort(directory, str(assignment), {f"student-{index}": [] for index in range(size)})
    source = solution_path.read_text(encoding="utf-8")
    for index, student in enumerate(cohort.students):
        statements = ast.parse(_insert_copy_number(source, index)).body
        cells = map(build_code_cell, map(ast.unparse, statements))
        _write_notebook(cohort.get_notebook_path(student), cells)
    _validate_distinct_code(cohort)
    return cohort


def read_code_cells(path):
    """Return the source of each code cell of the notebook at `path`."""
    cells = json.loads(path.read_bytes())["cells"]
    return ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]


def build_code_cell(source, **metadata):
    """Return a code cell in nbformat 4.2 with `source` and `metadata`."""
    return {
        "cell_type": "code",
        "execution_count": None,
        "metadata": metadata,
        "outputs": [],
        "source": source,
    }


def grade_cohort(cohort, output_directory, *options, rerun=False):
    """Measure `dpgrade grade` with `options`. Empty `output_directory` first, unless `rerun`."""
    if output_directory.exists() and not rerun:
        shutil.rmtree(output_directory)
    arguments = ["--assignment", cohort.assignment, "--out", output_directory, *options]
    return measure_dpgrade("grade", cohort.directory, *arguments)


def read_scores(output_directory):
    """Return (score, max_score) by student and exercise, from the results in `output_directory`."""
    rows = json.loads((output_directory / "results.json").read_bytes())["submissions"]
    if ungraded := [f"{r['student']}: {r['cause']}" for r in rows if r["status"] != "graded"]:
        summary = f"{len(ungraded)} notebooks were not graded, so the measurement is invalid."
        raise SystemExit("\n".join([summary, *ungraded[:5]]))
    return {
        row["student"]: {e["name"]: (e["score"], e["max_score"]) for e in row["exercises"]}
        for row in rows
    }


def read_verdicts(output_directory):
    """Return whether each answer in `output_directory` has full marks, by student and exercise."""
    return {
        student: {name: score == max_score for name, (score, max_score) in scores.items()}
        for student, scores in read_scores(output_directory).items()
    }


def validate_verdicts(grader_name, cohort, verdicts):
    """Exit unless the `verdicts` of `grader_name` are the expected ones for `cohort`."""
    false_passes, false_failures = cohort.find_incorrect_verdicts(verdicts)
    if false_passes or false_failures:
        raise SystemExit(
            f"{grader_name} passed the incorrect answers {false_passes[:5]} and failed the "
            f"correct answers {false_failures[:5]}, so the measurement is invalid."
        )


def _generate_cohort(assignment, directory, size, correct_only):
    """Alternate correct students with students who make one mistake."""
    if assignment == "inf581":
        styles, mistakes = _ANSWERS["correct"], _ANSWERS["mistakes"]
    else:
        styles = {name: [source] for name, source in build_answer_cells(assignment).items()}
        mistakes = _UDACITY_MISTAKES
    labels = [label for name in mistakes for label in ([None] if correct_only else [None, name])]
    directory.mkdir(parents=True)
    cohort = Cohort(directory, assignment, {})
    for index in range(size or len(labels)):
        label = labels[index % len(labels)]
        answers = _select_styles(styles, index if correct_only else index // 2)
        incorrect = []
        if label:
            exercise, old, new = mistakes[label]
            answers[exercise] = styles[exercise][0].replace(old, new)
            incorrect.append(exercise)
        answers = {name: _insert_copy_number(source, index) for name, source in answers.items()}
        student = f"{label or 'correct'}-{index}"
        cohort.incorrect_exercises[student] = incorrect
        _write_notebook(cohort.get_notebook_path(student), _build_cells(assignment, answers))
    return cohort


def _select_styles(styles, index):
    """Return one source per exercise. Styles occur equally often, in varying combinations."""
    return {
        name: sources[(index + position * (index // len(sources))) % len(sources)]
        for position, (name, sources) in enumerate(styles.items())
    }


def _insert_copy_number(source, copy_number):
    """Add an unused assignment to each function, so that no result cache can match the copy."""
    return re.sub(r"(?m)^def .*:$", rf"\g<0>\n    copy_number = {copy_number}", source)


def _build_cells(assignment, answers):
    if assignment != "inf581":
        return map(build_code_cell, [_UDACITY_SETUP, *answers.values()])
    return [
        build_code_cell(answers.get(source.removeprefix("# ANSWER "), source))
        if index % 2
        else {"cell_type": "markdown", "metadata": {}, "source": source.strip()}
        for index, source in enumerate(_LAB_CELLS)
        if source.strip()
    ]


def _build_shared_cohort(shared, assignment, directory, size, correct_only):
    """Run the real lab's generator. `--ported` makes the lab runnable by every grader."""
    generated_count = size
    if correct_only:
        with TemporaryDirectory() as scratch:
            sample = _build_shared_cohort(shared, assignment, Path(scratch), None, False)
        correct_count = sum(not names for names in sample.incorrect_exercises.values())
        generated_count = len(sample.students) * (size // correct_count + 1)
    command = [shared / "cohort/make_cohort.py", shared / f"cohort/{assignment}.toml", directory]
    options = ["--ported", *([f"--size={generated_count}"] if generated_count else [])]
    subprocess.run([sys.executable, *command, *options], check=True, stdout=subprocess.DEVNULL)
    expected = json.loads((directory / "expected.json").read_bytes())
    selected = {s: list(names) for s, names in expected.items() if not (correct_only and names)}
    cohort = Cohort(directory / "submissions", assignment, selected).take_first(size)
    for student in expected.keys() - cohort.incorrect_exercises.keys():
        cohort.get_notebook_path(student).unlink()
    return cohort


def _strip_lab(sources):
    answers = [s for s in sources if any(f"def {name}(" in s for name in _ANSWERS["correct"])]
    # The real lab calls and plots value iteration in the cell that defines it.
    definitions = [re.split(r"(?m)^\w.* = value_iteration\(", source)[0] for source in answers]
    # The real lab imports sys, and some of its answers use it.
    return [f"import sys\n{_LAB_CELLS[1]}", *definitions]


def _write_notebook(path, cells):
    kernelspec = {"display_name": "Python 3", "language": "python", "name": "python3"}
    notebook = {
        "cells": list(cells),
        "metadata": {"kernelspec": kernelspec},
        "nbformat": 4,
        "nbformat_minor": 2,
    }
    path.write_text(json.dumps(notebook), encoding="utf-8")


def _validate_distinct_code(cohort):
    paths = map(cohort.get_notebook_path, cohort.students)
    if len({hash(tuple(read_code_cells(path))) for path in paths}) < len(cohort.students):
        raise SystemExit(f"Some notebooks in {cohort.directory} have identical code.")
