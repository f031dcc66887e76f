"""Violations of an order that the exercise states: of the states in a sweep, or of tied actions."""

from collections.abc import Iterator

from grader.algorithms.simulation import SolverConfig
from grader.algorithms.spec import ExerciseContext, MistakeSpec, Variant
from grader.assignment.schema import Exercise, SweepOrder

_SWEEP_DESCRIPTIONS: dict[SweepOrder, str] = {
    "synchronous": "each sweep reads only the values of the previous sweep",
    "ascending": "each sweep updates the values in place, from the first state to the last",
    "descending": "each sweep updates the values in place, from the last state to the first",
}


def list_sweep_options(exercise: Exercise) -> list[dict[str, bool]]:
    """Return the keyword arguments of `reference.sweep` for each order that `exercise` accepts."""
    return [
        {"in_place": order != "synchronous", "backwards": order == "descending"}
        for order in _SWEEP_DESCRIPTIONS
        if exercise.sweep_order in (None, order)
    ]


def _list_other_order_variants(context: ExerciseContext) -> Iterator[Variant]:
    for order, description in _SWEEP_DESCRIPTIONS.items():
        if context.exercise.sweep_order not in (None, order):
            yield description, SolverConfig(sweep_order=order)


WRONG_SWEEP_ORDER = MistakeSpec(
    "wrong-sweep-order",
    "The sweep order differs from the handout's",
    "Before convergence, it matters whether a state reads the old or the new values of the "
    "others. Which does the handout ask for, and which table does your update read and write?",
    _list_other_order_variants,
)
WRONG_TIE_BREAK = MistakeSpec(
    "wrong-tie-break",
    "Ties are not broken as the handout states",
    "The handout says which of several equally good actions to return. "
    "Which one does your comparison keep when two action values are equal?",
    (("ties go to the opposite action", SolverConfig(reverses_tie_rule=True)),),
    applies_to=lambda context: context.exercise.ties is not None,
)
