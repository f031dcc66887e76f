"""Hidden cases: drawn from the seed, and extended until they reject every detectable mistake."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count, islice, pairwise

import numpy as np

from grader.algorithms.cases.constructed import (
    build_constructed_cases,
    build_slow_chain_cases,
    build_tie_cases,
)
from grader.algorithms.cases.random_inputs import (
    Range,
    add_random_tables,
    build_hidden_instance,
    count_hidden_outcomes,
    generate_mdp,
)
from grader.algorithms.cases.ties import compute_action_gaps
from grader.algorithms.registry import (
    build_case,
    get_case_options,
    get_spec,
    simulate_error_ratio,
    simulate_solver,
)
from grader.algorithms.simulation import SolverConfig
from grader.algorithms.spec import IllConditionedCaseError, MistakeVariant
from grader.assignment.schema import Exercise, HiddenMdpSettings
from grader.errors import InputError
from grader.grading.comparison import compute_error_ratio
from grader.suite import CLEAR_ERROR_RATIO, Case, CaseInputs, ProblemInstance

_GAMMAS = (0.5, 0.8)  # few sweeps: slow convergence is tested by the constructed cases
_TIE_BREAKER_GAMMAS = (0.6, 0.9)
_REPEAT_GAMMAS = (0.7, 0.3)  # low, so that the repeated calls converge quickly
# Divided by the number of states. It is loose enough that every hard-coded threshold up to 0.001
# passes on every seed: precision is tested on the public cases, which do not change.
_THRESHOLD = 1.6e-3
_CLEAR_ACTION_GAP = 0.2  # no coarse evaluation or loose stopping rule can close it
_MIN_ACTION_GAP = 1e-6
_MAX_EXTRA_DRAWS, _MAX_MDP_ATTEMPTS = 10, 400
_MAX_SMALL_STATE_COUNT = 32  # with more states, some action gap is always narrow
# Mixed, negative and mostly positive. Rewards far above the thresholds make errors distinct.
_REWARD_RANGES = ((-10.0, 10.0), (-10.0, -1.0), (-3.0, 10.0))
# Some values increase and others decrease, which separates the mistakes that involve signs.
_TIE_BREAKER_REWARD_RANGES = tuple((-10.0, float(maximum)) for maximum in range(1, 7))


def build_hidden_cases(
    exercise: Exercise,
    handouts: Sequence[ProblemInstance],
    settings: HiddenMdpSettings,
    variants: Sequence[MistakeVariant],
    seed: int,
) -> list[Case]:
    """Return the hidden cases of `exercise` for `seed`, on MDPs that resemble `handouts`.

    `settings` gives the minimum number of MDPs. Cases are added to reject more of `variants`.
    """
    rng = np.random.default_rng([abs(seed), zlib.crc32(exercise.name.encode())])
    # An incorrect gamma in the improvement step, the most common mistake, can make policy
    # iteration cycle. Without an output it could not be diagnosed.
    configs = [variant.configs[0] for variant in variants if variant.configs[0].greedy_gamma]
    generator = HiddenCaseGenerator(exercise, settings, rng, terminating_configs=configs)
    draws = (
        generator.draw_cases(
            handouts[index % len(handouts)], index, _REWARD_RANGES[index % len(_REWARD_RANGES)]
        )
        for index in count()
    )
    cases = [case for draw in islice(draws, max(settings.count, len(handouts))) for case in draw]
    cases += build_slow_chain_cases(cases[-1].inputs)
    # A fixed seed: whatever these cases expose, they expose in every run.
    fixed = replace(generator, rng=np.random.default_rng(0), gammas=_REPEAT_GAMMAS)
    cases += _build_repeated_cases(
        exercise,
        (fixed.draw_cases(handouts[0], 0, _REWARD_RANGES[0]) for _ in range(_MAX_EXTRA_DRAWS)),
    )
    outcome_count = count_hidden_outcomes(handouts[0], settings)
    cases += build_tie_cases(exercise, handouts[0], outcome_count, handouts[0].mdp.n_states)
    constructed = build_constructed_cases(exercise, handouts[0], settings)
    undetected = [
        variant
        for variant in variants
        if not variant.needs_slow_convergence
        and not any(_rejects_variant(case, variant) for case in cases + constructed)
        and not variant.is_harmless(cases[0].inputs)
    ]
    for _ in range(_MAX_EXTRA_DRAWS):
        for case in next(draws) if undetected else ():
            remaining = [variant for variant in undetected if not _rejects_variant(case, variant)]
            if len(remaining) < len(undetected):
                cases.append(case)
            undetected = remaining
    # Last, because an answer that discounts by 1 diverges on their self-loops, and a timeout
    # skips the later cases.
    return cases + constructed


def build_tie_breakers(template: Case, settings: HiddenMdpSettings) -> list[Case]:
    """Return ungraded cases that separate mistakes with equal outputs on the graded ones.

    They have the exercise and handout of `template`, and the outcome count of `settings`.
    """
    inputs, rng = template.inputs, np.random.default_rng(0)
    generator = HiddenCaseGenerator(inputs.exercise, settings, rng, gammas=_TIE_BREAKER_GAMMAS)
    return [
        generator.draw_cases(inputs.handout_instance, index, reward_range)[-1]
        for index, reward_range in enumerate(_TIE_BREAKER_REWARD_RANGES)
    ]


def _rejects_variant(case: Case, variant: MistakeVariant) -> bool:
    return simulate_error_ratio(case, variant.configs[0]) >= CLEAR_ERROR_RATIO


@dataclass(frozen=True)
class HiddenCaseGenerator:
    """Draws random MDPs on which a correct answer to `exercise` is guaranteed to succeed."""

    exercise: Exercise
    settings: HiddenMdpSettings
    rng: np.random.Generator
    terminating_configs: Sequence[SolverConfig] = ()  # these must not cycle on a small MDP
    gammas: tuple[float, ...] = _GAMMAS

    def draw_cases(
        self, handout: ProblemInstance, draw_index: int, reward_range: Range
    ) -> list[Case]:
        """Return the cases on one MDP that resembles `handout`, with rewards in `reward_range`.

        `draw_index` varies the terminal states and the step counts.
        """
        is_small = handout.mdp.n_states <= _MAX_SMALL_STATE_COUNT
        candidates = self._generate_candidates(handout, draw_index, reward_range)
        best_cases: list[Case] = []
        best_gap = _MIN_ACTION_GAP
        for cases in islice(candidates, 200 if is_small else 3):
            if not get_case_options(self.exercise).can_cycle:
                return cases
            gap = min(compute_action_gaps(c.inputs.instance, c.expected.q).min() for c in cases)
            if gap > best_gap and not (is_small and self._has_cycle(cases)):
                best_cases, best_gap = cases, gap
            if best_gap >= _CLEAR_ACTION_GAP:
                break
        if not best_cases:
            raise InputError(
                f"exercises[{self.exercise.name}].gammas={list(self.exercise.gammas)}: no hidden "
                "MDP was found on which a correct answer is guaranteed to converge. Give the "
                "function a gamma argument, or set `gammas` to a number below 1."
            )
        return best_cases

    def _has_cycle(self, cases: Sequence[Case]) -> bool:
        return any(
            simulate_solver(config, case.inputs) is None
            for config in self.terminating_configs
            for case in cases
        )

    def _generate_candidates(
        self, handout: ProblemInstance, draw_index: int, reward_range: Range
    ) -> Iterator[list[Case]]:
        exercise, rng, n_states = self.exercise, self.rng, handout.mdp.n_states
        shape = n_states, handout.mdp.n_actions, count_hidden_outcomes(handout, self.settings)
        threshold = _THRESHOLD / max(16, n_states) if exercise.has_input("threshold") else None
        value_range = 2 * reward_range[0], 2 * reward_range[1]
        gammas = self.gammas
        if not exercise.has_input("gamma"):
            gammas = exercise.gammas * (1 + exercise.has_input("values"))
        for _ in range(_MAX_MDP_ATTEMPTS):
            mdp = generate_mdp(
                handout, exercise, rng, shape, reward_range, ends_in_last_state=draw_index % 3 == 2
            )
            instance = build_hidden_instance(handout, mdp)
            templates = [CaseInputs(exercise, instance, handout, g, threshold) for g in gammas]
            with suppress(IllConditionedCaseError):
                yield [
                    build_case(add_random_tables(inputs, rng, value_range, case_index))
                    for case_index, inputs in enumerate(templates, draw_index)
                ]


def _build_repeated_cases(exercise: Exercise, draws: Iterable[Sequence[Case]]) -> list[Case]:
    """Return cases that lead from a draw's first case to its last, changing one input at a time.

    They expose a cache with an incomplete key. The draw is the first of `draws` on which every
    stale result is incorrect, or else the one on which the most are.
    """
    names = ["gamma", "values", "q_values", "policy"]
    if not get_spec(exercise).traits.is_solver:  # a solver's result does not depend on `steps`
        names.append("steps")
    names = [name for name in names if exercise.has_input(name)]
    if set(names) <= {"gamma"} and not exercise.has_input("initial_policy"):
        return []  # the cases of any draw already differ in gamma alone
    best_cases: list[Case] = []
    best_count = 0
    for draw in draws:
        with suppress(IllConditionedCaseError):
            cases = [draw[0]]
            for name in names:
                inputs, value = cases[-1].inputs, getattr(draw[-1].inputs, name)
                if not np.array_equal(getattr(inputs, name), value):
                    cases.append(build_case(replace(inputs, **{name: value})))
            rejection_count = sum(_rejects_stale_result(*pair) for pair in pairwise(cases))
            if rejection_count == len(cases) - 1:
                return cases
            if rejection_count > best_count:
                best_cases, best_count = cases, rejection_count
    return best_cases


def _rejects_stale_result(previous: Case, case: Case) -> bool:
    stale = simulate_solver(SolverConfig(), previous.inputs)
    if stale is None or (previous.inputs.steps != case.inputs.steps and case.expected.q.ndim == 3):
        return stale is not None  # tables by step have another shape
    return compute_error_ratio(case, stale.tables) >= CLEAR_ERROR_RATIO
