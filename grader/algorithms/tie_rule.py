"""A stated tie rule, which is enforced only where rounding cannot decide a tie."""

from dataclasses import replace

import numpy as np

from grader.suite import CaseInputs, ExpectedOutput


def apply_tie_rule(inputs: CaseInputs, expected: ExpectedOutput) -> ExpectedOutput:
    """Return `expected` without the actions that the tie rule rejects on `inputs`.

    An action is rejected if the rule prefers another one with the same outcomes.
    """
    if not inputs.has_exact_ties:
        return expected
    is_excluded = np.zeros(expected.q.shape, dtype=bool)
    for state, row in inputs.instance.model.table.items():
        preferred = []
        for action in sorted(row, reverse=inputs.exercise.ties == "highest"):
            is_excluded[..., state, action] = row[action] in preferred
            preferred.append(row[action])
    if expected.follows_returned_policies:
        is_excluded[0] = False  # the initial policy is no choice among tied actions
    alternatives = tuple(apply_tie_rule(inputs, other) for other in expected.alternatives)
    return replace(expected, excluded_actions=is_excluded, alternatives=alternatives)
