"""Cases for the flags `changed` and `stable`. A random old policy nearly always changes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from grader.assignment.roles import FLAG_RESULTS
from grader.suite import Case


def add_flag_cases(cases: Sequence[Case]) -> list[Case]:
    """Return `cases` and, if their exercise returns a flag, two copies with other old policies.

    One old policy is greedy, and the other is greedy except in one state.
    """
    case = cases[min(1, len(cases) - 1)]  # the first can have the handout's values, with ties
    inputs, mdp = case.inputs, case.inputs.instance.mdp
    if set(FLAG_RESULTS).isdisjoint(inputs.exercise.returns) or case.expected.q.ndim != 2:
        return list(cases)
    q = np.where(mdp.selectable, case.expected.q, np.nan)
    greedy_actions = np.nanargmax(q, axis=1)
    gaps = np.where(inputs.instance.decision_mask, np.nanmax(q, axis=1) - np.nanmin(q, axis=1), 0)
    # An early state exposes a flag that each later state overwrites.
    state = np.argmax(gaps >= gaps.max() / 2)
    changed_actions = greedy_actions.copy()
    changed_actions[state] = np.nanargmin(q[state])
    actions_by_note = {
        "an old policy that is already greedy": greedy_actions,
        "an old policy that is greedy except in one state": changed_actions,
    }
    flag_inputs = (
        replace(inputs, given_old_policy=np.eye(mdp.n_actions)[actions], note=note)
        for note, actions in actions_by_note.items()
    )
    return [*cases, *(Case(each, case.expected) for each in flag_inputs)]
