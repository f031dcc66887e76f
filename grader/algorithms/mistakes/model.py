"""Mistakes in reading the MDP. Each is simulated as a correct solver on a mutated MDP."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from grader.algorithms.mdp_data import get_mdp
from grader.algorithms.simulation import SolverConfig
from grader.algorithms.spec import MistakeSpec, Variant
from grader.suite import Array, CaseInputs, Mask
from reference.matrices import Ints
from reference.mdp import MDP

Mutation = Callable[[MDP, CaseInputs], MDP]


def build_mutation_config(mutate: Mutation) -> SolverConfig:
    """Return a correct solver that sees each case's MDP after `mutate`."""
    return SolverConfig(model=lambda inputs: mutate(get_mdp(inputs.instance.mdp), inputs))


def _build_variant(description: str, *mutations: Mutation) -> Variant:
    return description, *map(build_mutation_config, mutations)


def keep_outcomes(mdp: MDP, rows: Ints | Mask) -> MDP:
    """Return `mdp` with only the outcomes in `rows`.

    The others get a negligible but positive probability, so the same states stay terminal.
    """
    is_kept = np.zeros(len(mdp.outcomes.state), dtype=bool)
    is_kept[rows] = True
    return mdp.replace_outcomes(probability=np.where(is_kept, mdp.outcomes.probability, 1e-300))


def scale_rewards(mdp: MDP, factors: Array | Mask) -> MDP:
    """Return `mdp` with the rewards in the backup of each state s multiplied by `factors[s]`."""
    if mdp.state_rewards is None:
        return mdp.replace_outcomes(reward=mdp.outcomes.reward * factors[mdp.outcomes.state])
    return replace(mdp, state_rewards=mdp.state_rewards * factors, validate=False)


def _compute_pair_indices(mdp: MDP) -> Ints:
    """Return the index of each outcome's state-action pair."""
    return mdp.outcomes.state * mdp.n_actions + mdp.outcomes.action


def _find_last_occurrences(keys: Ints) -> Ints:
    return len(keys) - 1 - np.unique(keys[::-1], return_index=True)[1]


def _normalize_probabilities(mdp: MDP) -> MDP:
    pairs, probability = _compute_pair_indices(mdp), mdp.outcomes.probability
    return mdp.replace_outcomes(probability=probability / np.bincount(pairs, probability)[pairs])


def _normalize_after(mutate: Mutation) -> Mutation:
    return lambda mdp, inputs: _normalize_probabilities(mutate(mdp, inputs))


def _sum_outcomes(mdp: MDP, inputs: CaseInputs) -> MDP:
    return mdp.replace_outcomes(probability=np.ones_like(mdp.outcomes.probability))


def _overwrite_repeats(mdp: MDP, inputs: CaseInputs) -> MDP:
    keys = _compute_pair_indices(mdp) * mdp.n_states + mdp.outcomes.next_state
    return keep_outcomes(mdp, _find_last_occurrences(keys))


def _sum_next_states(mdp: MDP, inputs: CaseInputs) -> MDP:
    return _overwrite_repeats(_sum_outcomes(mdp, inputs), inputs)


def _keep_first_outcome(mdp: MDP, inputs: CaseInputs) -> MDP:
    return keep_outcomes(mdp, np.unique(_compute_pair_indices(mdp), return_index=True)[1])


def _keep_last_outcome(mdp: MDP, inputs: CaseInputs) -> MDP:
    return keep_outcomes(mdp, _find_last_occurrences(_compute_pair_indices(mdp)))


def _keep_most_probable_next_state(mdp: MDP, inputs: CaseInputs) -> MDP:
    outcomes, modes = mdp.outcomes, mdp.dense(continuing=False).argmax(axis=2)
    return keep_outcomes(mdp, outcomes.next_state == modes[outcomes.state, outcomes.action])


# For every algorithm that reads transition probabilities.
PROBABILITY_MISTAKES = (
    MistakeSpec(
        "probabilities-dropped",
        "Transition probabilities are dropped",
        "An expectation weights each outcome by its probability. "
        "Your code treats likely and unlikely ones alike.",
        (
            _build_variant(
                "all outcomes of an action count the same", _normalize_after(_sum_outcomes)
            ),
            _build_variant(
                "all reachable states count the same", _normalize_after(_sum_next_states)
            ),
            _build_variant("outcomes are added up without their probabilities", _sum_outcomes),
            _build_variant("reachable states are added up without probabilities", _sum_next_states),
        ),
    ),
    MistakeSpec(
        "one-outcome-only",
        "Only one outcome of each action counts",
        "An action can have several outcomes. "
        "Does your code visit them all, and does it add to its total or replace it?",
        (
            _build_variant("only the first outcome of each action is used", _keep_first_outcome),
            _build_variant("only the last outcome of each action is used", _keep_last_outcome),
            _build_variant(
                "the first outcome of each action is taken as certain",
                _normalize_after(_keep_first_outcome),
            ),
            _build_variant(
                "the most probable next state is taken as certain",
                _normalize_after(_keep_most_probable_next_state),
            ),
        ),
    ),
    MistakeSpec(
        "repeats-overwritten",
        "A repeated next state is overwritten",
        "One action can list the same next state twice, for example beside a wall. "
        "What becomes of the first entry?",
        (_build_variant("a next state that is listed twice counts only once", _overwrite_repeats),),
    ),
)


def ignore_termination(mdp: MDP, inputs: CaseInputs) -> MDP:
    """Return `mdp` without `terminated` flags. It is the same for all `inputs`."""
    return mdp.replace_outcomes(terminated=np.zeros_like(mdp.outcomes.terminated))


def _drop_final_rewards(mdp: MDP, inputs: CaseInputs) -> MDP:
    if mdp.state_rewards is None:
        return mdp.replace_outcomes(reward=mdp.outcomes.reward * ~mdp.outcomes.terminated)
    return scale_rewards(mdp, ~mdp.terminal)


def _keep_final_rewards(mdp: MDP, inputs: CaseInputs) -> MDP:
    if mdp.state_rewards is None:
        return mdp.replace_outcomes(reward=mdp.outcomes.reward * mdp.outcomes.terminated)
    return scale_rewards(mdp, mdp.terminal)


def _drop_rewards(mdp: MDP, inputs: CaseInputs) -> MDP:
    return scale_rewards(mdp, np.zeros(mdp.n_states))


def _discount_nonterminal_rewards(mdp: MDP, inputs: CaseInputs) -> MDP:
    return scale_rewards(mdp, np.where(mdp.terminal, 1, inputs.gamma))


def _discount_all_rewards(mdp: MDP, inputs: CaseInputs) -> MDP:
    return scale_rewards(mdp, np.full(mdp.n_states, inputs.gamma))


def _drop_reward_weights(mdp: MDP, inputs: CaseInputs) -> MDP:
    """Return the MDP whose backup is p * gamma * V + r instead of p * (gamma * V + r)."""
    if mdp.state_rewards is not None:
        return mdp
    outcomes = mdp.outcomes
    return mdp.replace_outcomes(reward=outcomes.reward / np.maximum(outcomes.probability, 1e-12))


def _use_handout_terminal_states(mdp: MDP, inputs: CaseInputs) -> MDP:
    """Return `mdp` in which exactly the handout's terminal states are absorbing."""
    terminal = np.isin(
        np.arange(mdp.n_states), np.flatnonzero(inputs.handout_instance.mdp.terminal)
    )
    outcomes = mdp.outcomes
    next_state = np.where(terminal[outcomes.state], outcomes.state, outcomes.next_state)
    reward = np.where(terminal[outcomes.state], 0.0, outcomes.reward)
    return mdp.replace_outcomes(
        next_state=next_state, reward=reward, terminated=terminal[next_state]
    )


# For every algorithm that reads rewards.
REWARD_MISTAKES = (
    MistakeSpec(
        "terminal-keeps-paying",
        "Rewards continue after a terminal state",
        "Nothing happens after an episode ends. What should the future add once a terminal state "
        "is reached, and where does your code tell that case from the others?",
        (_build_variant("the episode goes on after a terminal state", ignore_termination),),
    ),
    MistakeSpec(
        "terminal-worth-nothing",
        "The last reward is lost",
        "The end of an episode cuts off the future, not the reward that comes with it. "
        "Compare your terminal case with the handout's equation.",
        (_build_variant("the reward that ends the episode counts as zero", _drop_final_rewards),),
    ),
    MistakeSpec(
        "reward-left-out",
        "A reward is left out",
        "A value has two parts: what is earned now and what can be earned later. Find both in your "
        "update. On FrozenLake most rewards are zero, which hides a missing one.",
        (
            _build_variant("only the reward that ends the episode counts", _keep_final_rewards),
            _build_variant("no reward is added", _drop_rewards),
        ),
    ),
    MistakeSpec(
        "reward-discounted",
        "The immediate reward is discounted",
        "Gamma makes later rewards count for less. "
        "Which terms of your update does it multiply, and which of them lie in the future?",
        (
            _build_variant(
                "the immediate reward is multiplied by gamma too",
                _discount_nonterminal_rewards,
                _discount_all_rewards,
            ),
        ),
    ),
    MistakeSpec(
        "reward-not-weighted",
        "Rewards are not weighted by their probability",
        "An outcome's reward is received only when that outcome happens. "
        "Check what your parentheses enclose.",
        (_build_variant("each outcome's reward is added in full", _drop_reward_weights),),
    ),
    MistakeSpec(
        "terminal-states-typed-in",
        "The handout's terminal states are hard-coded",
        "Another map has its holes and goal elsewhere. "
        "Read the terminal states from the model that you are given.",
        (
            _build_variant(
                "the handout's terminal states are used for every MDP", _use_handout_terminal_states
            ),
        ),
    ),
)


def _ignore_next_state(mdp: MDP, inputs: CaseInputs) -> MDP:
    state = mdp.outcomes.state
    return mdp.replace_outcomes(next_state=state, terminated=mdp.terminal[state])


# For algorithms whose values are backups.
NEXT_STATE_IGNORED = MistakeSpec(
    "next-state-ignored",
    "The state's own value is used instead of the next state's",
    "What can be earned later depends on where the action leads. "
    "Check the index of each value that you read.",
    (_build_variant("each outcome leads back to the same state", _ignore_next_state),),
)


def _use_next_state_rewards(mdp: MDP, inputs: CaseInputs) -> MDP:
    """Terminal states keep their reward as their value, so that reward is counted twice."""
    if mdp.state_rewards is None:
        return mdp
    outcomes, from_terminal = mdp.outcomes, mdp.terminal[mdp.outcomes.state]
    reward = mdp.state_rewards[np.where(from_terminal, outcomes.state, outcomes.next_state)]
    return replace(mdp, state_rewards=None).replace_outcomes(
        reward=reward, terminated=from_terminal
    )


def _use_next_state_rewards_once(mdp: MDP, inputs: CaseInputs) -> MDP:
    return scale_rewards(_use_next_state_rewards(mdp, inputs), ~mdp.terminal)


def _skip_last_state(mdp: MDP, inputs: CaseInputs) -> MDP:
    is_updated = np.arange(mdp.n_states) < mdp.n_states - 1
    return scale_rewards(keep_outcomes(mdp, is_updated[mdp.outcomes.state]), is_updated)


# For algorithms that sweep over all states until convergence.
SWEEP_MISTAKES = (
    MistakeSpec(
        "reward-of-next-state",
        "The next state's reward is used",
        "In this handout a reward belongs to a state. "
        "Whose reward appears in the equation for the value of s?",
        (
            _build_variant(
                "each step earns the reward of the state that it leads to",
                _use_next_state_rewards,
                _use_next_state_rewards_once,
            ),
        ),
        applies_to=lambda context: context.rewards == "state",
    ),
    MistakeSpec(
        "last-state-skipped",
        "The last state is never updated",
        "Check the bounds of your loop over states. "
        "On FrozenLake the last state is terminal, which hides this.",
        (_build_variant("the last state keeps its starting value", _skip_last_state),),
    ),
)


def _use_handout_mdp(mdp: MDP, inputs: CaseInputs) -> MDP:
    handout = get_mdp(inputs.handout_instance.mdp)
    return handout if handout.rewards.shape == mdp.rewards.shape else mdp


def _use_handout_mdp_without_termination(mdp: MDP, inputs: CaseInputs) -> MDP:
    """Given values are 0 in their own MDP's terminal states only, so `terminated` matters here."""
    return ignore_termination(_use_handout_mdp(mdp, inputs), inputs)


ENVIRONMENT_IGNORED = MistakeSpec(
    "environment-ignored",
    "The environment that is passed in is ignored",
    "Some of your code reads the notebook's own environment, or makes a new one, "
    "instead of using its argument.",
    (
        _build_variant(
            "the handout's environment is always used",
            _use_handout_mdp,
            _use_handout_mdp_without_termination,
        ),
    ),
    applies_to=lambda context: context.exercise.takes_model,
)

# The mistakes of this module, for three kinds of algorithm.
ACTION_VALUE_MISTAKES = (*PROBABILITY_MISTAKES, *REWARD_MISTAKES)
BACKUP_MISTAKES = (*ACTION_VALUE_MISTAKES, NEXT_STATE_IGNORED, ENVIRONMENT_IGNORED)
ITERATED_BACKUP_MISTAKES = (
    *ACTION_VALUE_MISTAKES,
    NEXT_STATE_IGNORED,
    *SWEEP_MISTAKES,
    ENVIRONMENT_IGNORED,
)
