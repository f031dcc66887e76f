"""Lists the edits of a program slice, in the order in which the search tries them."""

from collections.abc import Sequence

from grader.assignment.schema import Assignment, Exercise
from grader.grading.decoding import StackFrames
from grader.grading.repair import domain_edits, expression_edits, statement_edits
from grader.grading.repair.edits import Edit
from grader.grading.repair.scopes import Program
from grader.submissions.statements import Statement

_OPERATORS = (*domain_edits.OPERATORS, *statement_edits.OPERATORS, *expression_edits.OPERATORS)
_MAX_NODES = 1500  # bounds the time and memory of a long program
_PROMOTION = 2  # ranks by which evidence for an edit advances it
_STOPPING_CAUSES = ("missing-copy", "misplaced-statement", "extra-operation", "wrong-accumulation")
# By behavioral diagnosis: the mistakes of the edits that usually repair it, besides its own.
_CAUSES = {
    "stops-too-early": _STOPPING_CAUSES,
    "stops-after-one-sweep": (*_STOPPING_CAUSES, "wrong-operator"),
    "never-finishes": ("misplaced-statement", "missing-statement", "wrong-operator"),
    "gamma-ignored": ("gamma-not-passed-on", "stale-result"),
    "threshold-ignored": ("argument-not-passed-on", "wrong-constant"),
    "argument-ignored": ("argument-not-passed-on", "wrong-variable"),
    "environment-ignored": ("stale-result", "wrong-variable"),
    "policy-ignored": ("missing-factor",),
    "probabilities-dropped": ("missing-factor",),
    "one-outcome-only": ("wrong-accumulation", "misplaced-statement"),
    "repeats-overwritten": ("wrong-accumulation",),
    "reward-discounted": ("wrong-grouping",),
    "reward-not-weighted": ("wrong-grouping",),
    "reward-left-out": ("missing-term",),
    "terminal-worth-nothing": ("reward-left-out", "extra-operation", "extra-statement"),
    "next-state-ignored": ("wrong-variable",),
    "reward-of-next-state": ("wrong-variable",),
    "values-never-fall": ("max-from-zero", "extra-operation"),
    "values-truncated": ("wrong-data-type", "extra-operation"),
    "values-restarted": ("extra-statement", "wrong-variable"),
    "last-state-skipped": ("extra-operation", "wrong-loop-range"),
    "wrong-sweep-count": ("argument-not-passed-on", "extra-operation", "wrong-loop-range"),
    "swapped-results": ("wrong-order",),
    "system-transposed": ("wrong-order",),
    "nothing-returned": ("missing-statement",),
}


def list_edits(
    statements: Sequence[Statement],
    exercise: Exercise,
    assignment: Assignment,
    mistake: str | None,
    traceback: StackFrames,
) -> list[Edit]:
    """Return the edits of `statements`, a slice for `exercise` of `assignment`, likeliest first.

    The evidence is the diagnosed `mistake`, and the frames in `traceback`.
    """
    causes = {mistake, *_CAUSES.get(mistake or "", ())}
    scopes = Program(statements, exercise, assignment).list_scopes()
    nodes = [(scope, node) for scope in scopes for node in scope.nodes][:_MAX_NODES]
    edits = [edit for apply in _OPERATORS for scope, node in nodes for edit in apply(scope, node)]

    def compute_priority(edit: Edit) -> tuple[int, int]:
        location = edit.statement.cell, edit.statement.line + edit.lines[0] - 1
        has_evidence = edit.mistake in causes or location in traceback
        return edit.rank - _PROMOTION * has_evidence, edit.rank

    unique: dict[object, Edit] = {}
    for edit in sorted(edits, key=compute_priority):
        unique.setdefault((edit.statement, edit.replacements), edit)
    return list(unique.values())
