"""Random interleavings of what staff do, checked against a model of what they have typed."""

import csv
import io
import os
import signal
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

from grader.course.marking import apply_marks_files, format_history
from grader.errors import InputError
from tests.grader.course.helpers import LmsLab
from tests.notebooks import NO_ABS, build_solution_notebook

NOTEBOOKS = {
    1.0: build_solution_notebook(),
    0.6: build_solution_notebook(**NO_ABS),
}  # by the share of value_iteration they earn
STUDENTS = {"1": "a_1", "2": "b_2"}
COLUMN = "override value_iteration"
OTHER_POINTS = 7
GRADEBOOK = "Student,ID,Section,Lab (7)\n    Points Possible,,,100\nA,1,X,\nB,2,X,\n"
numbers = st.sampled_from(sorted(STUDENTS))
copy_indexes = st.integers(min_value=0, max_value=50)


@dataclass
class Copy:
    """A marks file as dpgrade wrote it, with the situation and the edit counts at that time."""

    content: bytes
    situations: dict
    edit_counts: dict


@dataclass
class ModelCell:
    value: str = ""
    situation: tuple = ()  # the (share, points) that `value` was given for
    conflicting_values: set = field(default_factory=set)
    edit_count: int = 0


class MarkingMachine(RuleBasedStateMachine):
    export_count = kill_count = 0
    held_reasons: ClassVar = set()

    def __init__(self):
        super().__init__()
        self.temporary = tempfile.TemporaryDirectory()
        self.lab = LmsLab(Path(self.temporary.name), GRADEBOOK)
        self.marks_path = self.lab.output_directory / "marks.csv"
        self.points, self.shares = 3, {}
        self.cells = {number: ModelCell() for number in STUDENTS}
        self.typed, self.copies = [], []
        for number, share in zip(STUDENTS, NOTEBOOKS, strict=True):
            self.submit(number, share)
        self.grade(kill_at=None)
        self.type_override("1", 0, use_latest=True, kill_at=None)

    def teardown(self):
        self.temporary.cleanup()

    def get_situation(self, number):
        return self.shares[number], self.points

    @rule(number=numbers, share=st.sampled_from(sorted(NOTEBOOKS)))
    def submit(self, number, share):
        self.shares[number] = share
        self.lab.add_submission(f"{STUDENTS[number]}_9{number}_dp", NOTEBOOKS[share])

    @rule(points=st.sampled_from([3, 13]))
    def reweight(self, points):
        self.lab.edit_settings(f"points = {self.points}\n", f"points = {points}\n")
        self.points = points

    @rule(index=copy_indexes)
    def save_stale_copy(self, index):
        self.marks_path.write_bytes(self.copies[index % len(self.copies)].content)

    @rule(
        number=numbers,
        index=copy_indexes,
        use_latest=st.booleans(),
        kill_at=st.none() | st.integers(1, 70),
    )
    def type_override(self, number, index, use_latest, kill_at):
        copy = self.copies[-1 if use_latest else index % len(self.copies)]
        value = f"{1 + len(self.typed) / 100:g}"
        self.typed.append(value)
        self.marks_path.write_bytes(copy.content)
        self.lab.enter_marks(STUDENTS[number], **{COLUMN: value})
        cell = self.cells[number]
        if copy.edit_counts[number] == cell.edit_count:
            cell.value, cell.situation, cell.conflicting_values = (
                value,
                copy.situations[number],
                set(),
            )
        else:
            cell.conflicting_values.add(value)
        cell.edit_count += 1
        self.grade(kill_at)

    @rule(number=numbers)
    def confirm(self, number):
        self.grade(kill_at=None)
        self.lab.enter_marks(STUDENTS[number], confirm="yes")
        self.cells[number].situation = self.get_situation(number)
        apply_marks_files(self.lab.output_directory)
        self.check_marks()

    @rule(kill_at=st.none() | st.integers(1, 70))
    def grade(self, kill_at):
        if kill_at is not None:
            earlier_grades = self.export()
            self.grade_until_killed(kill_at)
            assert self.export() in ({}, earlier_grades, self.compute_expected_grades())
        self.lab.grade()
        self.check_marks()

    def grade_until_killed(self, kill_at):
        """Grade in a child process that gets SIGKILL before its write number `kill_at`."""
        if process_id := os.fork():
            MarkingMachine.kill_count += os.WIFSIGNALED(os.waitpid(process_id, 0)[1])
            return
        remaining = [kill_at]

        def count_write(frame, event, function):
            if event == "c_call" and is_write(frame, function):
                remaining[0] -= 1
                if not remaining[0]:
                    os.kill(os.getpid(), signal.SIGKILL)

        try:
            sys.setprofile(count_write)
            self.lab.grade()
        finally:
            os._exit(0)

    def export(self):
        with suppress(InputError):
            return self.lab.export()
        return {}

    def compute_expected_grades(self):
        grades = {}
        for number, cell in self.cells.items():
            if not cell.conflicting_values and (
                not cell.value or cell.situation == self.get_situation(number)
            ):
                score = OTHER_POINTS + float(cell.value or self.shares[number] * self.points)
                grades[number] = pytest.approx(
                    100 * score / (OTHER_POINTS + self.points), abs=0.006
                )
        return grades

    def check_marks(self):
        rows = self.lab.read_marks()
        for number, cell in self.cells.items():
            shown = rows[STUDENTS[number]][COLUMN].removeprefix("CONFLICT: ").split(" | ")
            assert set(shown) == {cell.value, *cell.conflicting_values}
        history = csv.DictReader(io.StringIO(format_history(self.lab.output_directory)))
        assert {float(entry["value"]) for entry in history} == set(map(float, self.typed))
        grades = self.export()
        assert grades == self.compute_expected_grades()
        MarkingMachine.export_count += len(grades)
        for number in STUDENTS.keys() - grades.keys():
            MarkingMachine.held_reasons.add(
                "conflict" if self.cells[number].conflicting_values else "stale"
            )
        situations = {number: self.get_situation(number) for number in STUDENTS}
        edit_counts = {number: cell.edit_count for number, cell in self.cells.items()}
        self.copies.append(Copy(self.marks_path.read_bytes(), situations, edit_counts))


def is_write(frame, function):
    if function in (os.replace, os.unlink, os.fsync):
        return True
    is_sql = getattr(function, "__name__", "") in ("execute", "executemany")
    return is_sql and not frame.f_code.co_name.startswith(("_", "get_", "list_"))


@pytest.mark.skipif(sys.platform != "linux", reason="forks and kills a run")
def test_marking_random_interleavings_lose_no_mark_and_export_no_unsettled_row():
    run_state_machine_as_test(
        MarkingMachine,
        settings=settings(
            derandomize=True,
            deadline=None,
            max_examples=int(os.environ.get("DPGRADE_TEST_EXAMPLES", "5")),
            stateful_step_count=20,
            suppress_health_check=list(HealthCheck),
        ),
    )
    assert min(MarkingMachine.export_count, MarkingMachine.kill_count) > 0
    assert MarkingMachine.held_reasons == {"conflict", "stale"}
