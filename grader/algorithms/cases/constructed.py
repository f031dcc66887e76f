"""Hidden cases built to expose a faulty stopping rule, an iteration cap or a misread self-loop.

Their structure does not depend on the seed, so neither does the verdict on a borderline answer.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from grader.algorithms.cases.random_inputs import (
    add_random_tables,
    build_hidden_instance,
    count_hidden_outcomes,
    get_reward_convention,
)
from grader.algorithms.mdp_data import get_mdp
from grader.algorithms.registry import build_case, get_case_options, get_spec
from grader.algorithms.spec import IllConditionedCaseError
from grader.assignment.schema import Exercise, HiddenMdpSettings
from grader.suite import Array, Backup, Case, CaseInputs, ProblemInstance
from reference.mdp import MDP

# Each has a long case, which rejects that cap and every lower one.
SWEEP_CAPS = (100, 200, 500, 750)
_GAMMA = 0.9
_COARSE_THRESHOLD, _FINE_THRESHOLD, _MIN_THRESHOLD = 1e-2, 1e-3, 1e-4
_MANY_STEPS = 70  # at _GAMMA, one such round converges to within _COARSE_THRESHOLD
_LONG_CASE_REWARD = 10.0
_REWARD_PER_THRESHOLD = 1e4
# Policy iteration needs at most one round more, so a cap of 10 rounds is accepted.
_CHAIN_LENGTH = 8
_SLOW_CHAIN_LENGTH = 5
_SLOW_CHAIN_REWARD, _STEP_REWARD, _GOAL_REWARD = 10.0, -1.0, 100.0


def build_constructed_cases(
    exercise: Exercise, handout: ProblemInstance, settings: HiddenMdpSettings
) -> list[Case]:
    """Return the short cases of `exercise`, which every answer gets.

    They have the size of `handout` and the outcome count of `settings`.
    """
    options = get_case_options(exercise)
    gamma = _GAMMA if exercise.has_input("gamma") else exercise.gammas[0]
    if not _is_applicable(exercise, handout, gamma):
        return []
    outcome_count = count_hidden_outcomes(handout, settings)
    inputs = list(
        _vary_precision(_build_sink_inputs(exercise, handout, outcome_count, gamma, reward=1.0))
    )
    threshold = exercise.get_default("threshold") or _MIN_THRESHOLD
    if options.tests_default_threshold and threshold < _MIN_THRESHOLD:
        # With larger rewards, the relative rounding tolerance would hide an ignored tight default.
        small = _build_sink_inputs(
            exercise, handout, outcome_count, gamma, _REWARD_PER_THRESHOLD * threshold
        )
        inputs.append(replace(small, threshold=threshold))
    if options.stops_on_stable_policy:
        inputs += _build_chain_inputs(exercise, handout, outcome_count, gamma)
    cases = []
    for each in inputs:
        with suppress(IllConditionedCaseError):
            cases.append(build_case(each))
    return cases


def build_tie_cases(
    exercise: Exercise, handout: ProblemInstance, outcome_count: int, n_states: int
) -> list[Case]:
    """Return a case that tests the tie rule of `exercise`, or none if it has no rule.

    It has `n_states` states, the actions of `handout` and `outcome_count` outcomes per action.
    Each action either advances by one state or ends the episode. Actions of the same kind have
    identical outcomes and a certain next state, so no order of summation can separate them.
    """
    if exercise.ties is None or n_states < 2:
        return []
    states = np.arange(n_states)[:, None]
    advances = (states + np.arange(handout.mdp.n_actions)) % 3 != 0
    next_states = np.where(advances, np.minimum(states + 1, n_states - 1), n_states - 1)
    rewards = np.r_[np.ones(n_states - 1), 0]
    instance = _build_deterministic_instance(handout, next_states, rewards, outcome_count)
    gamma = _GAMMA if exercise.has_input("gamma") else exercise.gammas[0]
    threshold = _MIN_THRESHOLD if exercise.has_input("threshold") else None
    inputs = CaseInputs(exercise, instance, handout, gamma, threshold, has_exact_ties=True)
    inputs = add_random_tables(inputs, np.random.default_rng(0), (1, 2), 0)
    if inputs.q_values is not None:
        inputs = replace(inputs, q_values=(next_states < n_states - 1).astype(float))
    with suppress(IllConditionedCaseError):
        return [build_case(inputs)]
    return []


def build_long_cases(
    exercise: Exercise, handout: ProblemInstance, settings: HiddenMdpSettings
) -> dict[int, Case]:
    """Return a case for each of SWEEP_CAPS that needs about 25% more sweeps than that cap allows.

    They have the size of `handout` and the outcome count of `settings`. Gamma never exceeds the
    highest of `exercise`, so a cap that is harmless at that gamma passes.
    """
    max_gamma = exercise.gammas[0]
    if exercise.has_input("gamma"):
        max_gamma = max(_GAMMA, *exercise.gammas, exercise.get_default("gamma") or 0)
    returns_values = {"values", "q_values"} & set(exercise.returns)
    if not (get_case_options(exercise).has_infinite_horizon and returns_values):
        return {}
    cases = {}
    for cap in SWEEP_CAPS:
        # The relative error after `cap` sweeps is gamma ** cap, or exp(-5), far above rounding.
        gamma = min(max_gamma, 1 - 5 / cap) if exercise.has_input("gamma") else max_gamma
        if _is_applicable(exercise, handout, gamma):
            outcome_count = count_hidden_outcomes(handout, settings)
            inputs = _build_sink_inputs(exercise, handout, outcome_count, gamma, _LONG_CASE_REWARD)
            threshold = max(_MIN_THRESHOLD, _LONG_CASE_REWARD * gamma ** (1.25 * cap))
            inputs = replace(
                inputs, threshold=threshold if exercise.has_input("threshold") else None
            )
            with suppress(IllConditionedCaseError):
                cases[cap] = build_case(inputs)
    return cases


def _is_applicable(exercise: Exercise, handout: ProblemInstance, gamma: float) -> bool:
    """A self-loop with a reward has a finite value only if gamma < 1 or the horizon is finite."""
    spec = get_spec(exercise)
    has_values = gamma < 1 or not spec.case_options.has_infinite_horizon
    uses_rewards = "chance" not in exercise.returns and spec.traits.backup is not Backup.NONE
    return has_values and uses_rewards and handout.mdp.n_states >= 3 and handout.mdp.n_actions >= 2


def _vary_precision(inputs: CaseInputs) -> Iterator[CaseInputs]:
    """Yield the coarse call first, which exposes a cache key without the threshold or steps."""
    if not inputs.exercise.has_input("threshold"):
        yield inputs
        if get_case_options(inputs.exercise).tests_many_steps:
            yield replace(inputs, steps=_MANY_STEPS)
        return
    yield replace(inputs, threshold=_COARSE_THRESHOLD)
    if inputs.exercise.has_input("steps"):
        yield replace(inputs, threshold=_COARSE_THRESHOLD, steps=_MANY_STEPS)
    yield replace(inputs, threshold=_FINE_THRESHOLD)


def _build_sink_inputs(
    exercise: Exercise, handout: ProblemInstance, outcome_count: int, gamma: float, reward: float
) -> CaseInputs:
    """Return inputs with a non-terminal sink state, whose actions are self-loops with `reward`.

    Every other non-terminal state has one action into the sink, and self-loops that cost `reward`.
    After k sweeps, each optimal value is short of its limit by reward * gamma ** k / (1 - gamma).
    """
    n_states, n_actions = handout.mdp.rewards.shape
    states, sink = np.arange(n_states), n_states - 2
    best_actions = (states + 1) % n_actions
    next_states = np.tile(states[:, None], n_actions)
    next_states[states[:sink], best_actions[:sink]] = sink
    instance = _build_deterministic_instance(
        handout, next_states, np.r_[np.full(sink, -reward), reward, 0], outcome_count
    )
    inputs = add_random_tables(
        CaseInputs(exercise, instance, handout, gamma), np.random.default_rng(0), (-10, 10), 0
    )
    if not get_case_options(exercise).has_infinite_horizon:
        return inputs
    policy = None if inputs.policy is None else np.eye(n_actions)[best_actions]
    return replace(inputs, policy=policy, values=None, steps=1, has_equal_changes=True)


def _build_chain_inputs(
    exercise: Exercise, handout: ProblemInstance, outcome_count: int, gamma: float
) -> Iterator[CaseInputs]:
    """Yield inputs on which each round of policy iteration corrects one more state of a chain.

    Each step costs 1 and the chain ends in a bonus state. The other actions end the episode, which
    is better than advancing until the next state advances too. States outside the chain are one
    step from the bonus state.
    """
    n_states, n_actions = handout.mdp.rewards.shape
    bonus_state, terminal_state = n_states - 2, n_states - 1
    length = min(_CHAIN_LENGTH, bonus_state)
    states = np.arange(bonus_state)
    best_actions = (states + 1) % n_actions
    next_states = np.full((n_states, n_actions), terminal_state)
    next_states[states, best_actions] = np.where(states < length - 1, states + 1, bonus_state)
    # Answers may read a state's reward from an outcome that enters it, so every state needs one.
    unentered = np.r_[0, states[length:]]
    next_states[unentered, (best_actions[unentered] + 1) % n_actions] = unentered
    bonus = (1 + (gamma ** np.arange(length)).sum()) / gamma**length
    instance = _build_deterministic_instance(
        handout, next_states, np.r_[np.full(bonus_state, -1.0), bonus, 0], outcome_count
    )
    inputs = CaseInputs(
        exercise,
        instance,
        handout,
        gamma,
        _MIN_THRESHOLD if exercise.has_input("threshold") else None,
    )
    yield inputs
    if exercise.has_input("initial_policy"):
        yield replace(inputs, initial_policy=np.eye(n_actions)[np.arange(n_states) % n_actions])


def _build_deterministic_instance(
    handout: ProblemInstance, next_states: NDArray[np.int_], rewards: Array, outcome_count: int
) -> ProblemInstance:
    """Return a deterministic MDP whose last state is terminal.

    `rewards[s]` is received in, or on entering, state s. Non-terminal states list their next state
    `outcome_count` times, as answers may rely on the number of outcomes.
    """
    terminal_state = len(rewards) - 1
    halves = [0.5**exponent for exponent in range(1, outcome_count)]
    # Powers of two sum to exactly 1, so tied actions stay exactly tied.
    probabilities = [*halves, 1 - sum(halves)]
    table = [
        [
            [(p, target, rewards[target], target == terminal_state) for p in probabilities]
            if state != terminal_state
            else [(1.0, state, 0.0, True)]
            for target in targets
        ]
        for state, targets in enumerate(next_states)
    ]
    return build_hidden_instance(handout, MDP.from_table(table, get_reward_convention(handout.mdp)))


def build_slow_chain_cases(template: CaseInputs) -> list[Case]:
    """Return a variation of `template` that rejects a stopping rule that ignores some states.

    Return no case if the MDP is too small, or if the algorithm can cycle, because actions tie.
    """
    options = get_case_options(template.exercise)
    if not options.has_stopping_rule or options.can_cycle:
        return []
    mdp = _add_slow_converging_chains(get_mdp(template.instance.mdp))
    if mdp is None:
        return []
    policy = None if template.policy is None else np.eye(mdp.n_actions)[_get_exit_actions(mdp)]
    instance = build_hidden_instance(template.handout_instance, mdp)
    return [build_case(replace(template, instance=instance, policy=policy))]


def _get_exit_actions(mdp: MDP) -> NDArray[np.int_]:
    """Return each state's best action. One differs, so that no constant policy is optimal."""
    exit_actions: NDArray[np.int_] = mdp.selectable.argmax(axis=1)
    state = np.flatnonzero(~mdp.terminal)[0]
    exit_actions[state] = np.flatnonzero(mdp.selectable[state])[-1]
    return exit_actions


def _add_slow_converging_chains(mdp: MDP) -> MDP | None:
    """Return `mdp` with two chains of states whose values converge last; None if they do not fit.

    The chains exclude the first and the last non-terminal state, which faulty rules tend to test.
    Their rewards are opposite, so their changes cancel in a sum. Outside them, the best action
    ends the episode.
    """
    outcomes = mdp.outcomes
    nonterminal, terminal = np.flatnonzero(~mdp.terminal), np.flatnonzero(mdp.terminal)
    if len(nonterminal) < 2 * _SLOW_CHAIN_LENGTH + 2 or not len(terminal):
        return None
    chains = nonterminal[1 : 2 * _SLOW_CHAIN_LENGTH + 1].reshape(2, _SLOW_CHAIN_LENGTH)
    outside = np.setdiff1d(nonterminal, chains)
    is_outside = np.isin(outcomes.state, outside)
    is_best = outcomes.action == _get_exit_actions(mdp)[outcomes.state]
    enters_goal, is_free = is_outside & is_best, is_outside & ~is_best
    # Answers may read a state's reward from an outcome that enters it, so every state needs one.
    unentered = np.r_[outside, chains[:, 0], terminal[1:-1]]
    if is_free.sum() < len(unentered):
        return None

    next_state, state_rewards = (
        outcomes.next_state.copy(),
        np.where(mdp.terminal, 0.0, _STEP_REWARD),
    )
    next_state[enters_goal], next_state[is_free] = terminal[-1], np.resize(unentered, is_free.sum())
    for chain, reward in zip(chains, (_SLOW_CHAIN_REWARD, -_SLOW_CHAIN_REWARD), strict=True):
        state_rewards[chain] = reward
        for state, successor in zip(chain, [*chain[1:], terminal[0]], strict=True):
            next_state[outcomes.state == state] = successor
    outcomes = outcomes._replace(next_state=next_state, terminated=mdp.terminal[next_state])
    if mdp.state_rewards is None:
        rewards = np.where(enters_goal, _GOAL_REWARD, state_rewards[outcomes.state])
        return replace(mdp, outcomes=outcomes._replace(reward=rewards))
    state_rewards[terminal[-1]] = _GOAL_REWARD
    rewards = state_rewards[next_state]
    rewards = np.where(mdp.terminal[outcomes.state], np.minimum(0, rewards), rewards)
    return replace(mdp, outcomes=outcomes._replace(reward=rewards), state_rewards=state_rewards)
