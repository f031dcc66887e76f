"""Public cases that are small enough to check by hand. Counterexamples are chosen among them."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from grader.algorithms.cases.constructed import build_tie_cases
from grader.algorithms.cases.environments import build_action_names
from grader.algorithms.cases.public import get_tight_threshold
from grader.algorithms.cases.random_inputs import (
    add_random_tables,
    count_outcomes,
    generate_mdp,
    match_terminal_actions,
    set_terminal_values,
)
from grader.algorithms.cases.ties import compute_action_gaps
from grader.algorithms.mdp_data import export_mdp, get_mdp
from grader.algorithms.registry import build_case, get_case_options
from grader.algorithms.spec import IllConditionedCaseError
from grader.suite import Array, Case, CaseInputs, Deferred, HiddenCases, ProblemInstance
from reference.mdp import MDP

_REWARD_RANGES = ((-4.0, 4.0), (-4.0, -1.0), (0.0, 4.0))
_MIN_ACTION_GAP = 0.05
_MAX_STEPS = 3
_REWARD_SCALE = 2


def build_example_rounds(template: Case) -> list[list[Case]]:
    """Return rounds of examples for the exercise of `template`, the smallest MDPs first.

    Later rounds have the handout's number of actions, and then of states, for code in which those
    are hard-coded.
    """
    inputs, handout = template.inputs, template.inputs.handout_instance
    n_actions, padding = handout.mdp.n_actions, max(0, handout.mdp.n_states - 3)
    few, many = min(2, count_outcomes(handout)), min(4, count_outcomes(handout))
    rounds = [
        [
            *_generate_examples(inputs, (2, 2, few), 12),
            *_generate_examples(inputs, (3, 2, few), 12),
        ],
        [*_generate_examples(inputs, (4, 2, few), 12)],
        [*_generate_examples(inputs, (3, n_actions, few), 9)],
        [*_generate_examples(inputs, (3, n_actions, many), 12, padding)],
    ]
    for case in build_tie_cases(inputs.exercise, replace(handout, tiles=()), 1, n_states=3):
        instance = replace(case.inputs.instance, name="a small MDP")
        rounds[2].append(
            Case(replace(case.inputs, instance=instance, handout_instance=handout), case.expected)
        )
    return [sorted(cases, key=_measure_complexity) for cases in rounds]


def rescale_cases(cases: Deferred[HiddenCases]) -> dict[Case, Case]:
    """Return, for each of `cases`, one with scaled rewards, which exposes the same mistakes."""
    rescaled = {}
    for case in cases.value.list_all():
        if case.inputs.instance.parameters is not None:
            continue  # answers code the rewards themselves
        mdp = get_mdp(case.inputs.instance.mdp)
        outcomes = mdp.outcomes._replace(reward=_REWARD_SCALE * mdp.outcomes.reward)
        state_rewards = None if mdp.state_rewards is None else _REWARD_SCALE * mdp.state_rewards
        data = export_mdp(replace(mdp, outcomes=outcomes, state_rewards=state_rewards))
        instance = replace(case.inputs.instance, name="another MDP", mdp=data)
        with suppress(IllConditionedCaseError):
            rescaled[case] = build_case(replace(case.inputs, instance=instance))
    return rescaled


def _measure_complexity(case: Case) -> tuple[int, int]:
    """Return the number of states, and of outcomes that repeat a next state."""
    mdp = get_mdp(case.inputs.instance.mdp)
    distinct_count = int(np.count_nonzero(mdp.dense(continuing=False)))
    return mdp.n_states, len(mdp.outcomes.state) - distinct_count


def _generate_examples(
    template: CaseInputs, shape: tuple[int, int, int], count: int, padding: int = 0
) -> Iterator[Case]:
    exercise, handout = template.exercise, template.handout_instance
    rng, can_cycle = np.random.default_rng(shape), get_case_options(exercise).can_cycle
    threshold = get_tight_threshold(shape[0]) if exercise.has_input("threshold") else None
    for index in range(count):
        low, high = _REWARD_RANGES[index % len(_REWARD_RANGES)]
        mdp = generate_mdp(
            handout,
            exercise,
            rng,
            shape,
            (low, high),
            ends_in_last_state=index % 4 != 3,
            decimals=1,
        )
        mdp = match_terminal_actions(handout, _pad_mdp(mdp, padding))
        data, action_names = export_mdp(mdp), build_action_names(shape[1])
        instance = ProblemInstance("a small MDP", data, action_names, padding=padding)
        gamma = template.gamma
        if exercise.has_input("gamma"):
            gamma = 0.5 if index < 2 * count / 3 else 0.9
        inputs = CaseInputs(exercise, instance, handout, gamma, threshold)
        inputs = add_random_tables(inputs, rng, (2 * low, 2 * high), index)
        inputs = replace(
            inputs,
            steps=min(inputs.steps, _MAX_STEPS),
            values=_round_table(inputs, inputs.values),
            q_values=_round_table(inputs, inputs.q_values),
        )
        with suppress(IllConditionedCaseError):
            case = build_case(inputs)
            q = case.expected.q
            if not can_cycle or compute_action_gaps(instance, q).min() > _MIN_ACTION_GAP:
                yield case


def _round_table(inputs: CaseInputs, table: Array | None) -> Array | None:
    # Adding 0 turns -0.0 into 0.0.
    return None if table is None else set_terminal_values(inputs, table.round() + 0)


def _pad_mdp(mdp: MDP, padding: int) -> MDP:
    """Return `mdp` with `padding` unreachable terminal states appended."""
    if not padding:
        return mdp
    table = mdp.to_table() | {
        state: {action: [(1.0, state, 0.0, True)] for action in range(mdp.n_actions)}
        for state in range(mdp.n_states, mdp.n_states + padding)
    }
    state_rewards = None if mdp.state_rewards is None else np.pad(mdp.state_rewards, (0, padding))
    return replace(MDP.from_table(table), state_rewards=state_rewards)
