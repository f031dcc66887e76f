"""Random MDPs and tables that keep every property that the handout lets students assume."""

from dataclasses import replace

import numpy as np

import reference
from grader.algorithms.mdp_data import export_mdp, get_mdp
from grader.algorithms.registry import get_case_options
from grader.assignment.schema import Exercise, HiddenMdpSettings
from grader.suite import Array, CaseInputs, MdpData, ProblemInstance
from reference.matrices import Ints
from reference.mdp import MDP, Convention

Range = tuple[float, float]
_EPISODE_COUNT = 2500
_MAX_HIDDEN_OUTCOMES = 20  # per action; more would only cost time
_TEMPERATURES = (2.0, 0.5, 1.0)


def get_reward_convention(mdp: MdpData) -> Convention:
    """Return whether the rewards of `mdp` belong to states or to transitions."""
    return "transition" if mdp.state_rewards is None else "state"


def count_outcomes(instance: ProblemInstance) -> int:
    """Return the maximum number of outcomes that an action of `instance` lists."""
    mdp = instance.mdp
    return int(np.bincount(mdp.outcomes.state * mdp.n_actions + mdp.outcomes.action).max())


def count_hidden_outcomes(handout: ProblemInstance, settings: HiddenMdpSettings) -> int:
    """Return the outcomes per action in hidden MDPs: from `settings`, or else at least 2.

    The minimum also holds if `handout` is deterministic.
    """
    return settings.outcomes or min(max(2, count_outcomes(handout)), _MAX_HIDDEN_OUTCOMES)


def generate_mdp(
    handout: ProblemInstance,
    exercise: Exercise,
    rng: np.random.Generator,
    shape: tuple[int, int, int],
    reward_range: Range,
    *,
    ends_in_last_state: bool,
    decimals: int | None = None,
) -> MDP:
    """Return a random MDP for `exercise` with the reward, terminal and action rules of `handout`.

    `shape` counts states, actions and outcomes. `ends_in_last_state` makes the last state the
    first choice for a terminal one. The other parameters are those of `reference.random_mdp`.
    """
    n_states, n_actions, outcome_count = shape
    needs_goal = "chance" in exercise.returns
    min_terminal_count = 2 if needs_goal else 1  # a goal, and a terminal state that is not one
    terminal_count = min(int(handout.mdp.terminal.sum()), max(min_terminal_count, n_states // 5))
    inner = rng.permutation(np.arange(1, n_states - 1)).tolist()
    order = [n_states - 1, *inner] if ends_in_last_state else [*inner, n_states - 1]
    convention = get_reward_convention(handout.mdp)
    mdp = reference.random_mdp(
        rng,
        n_states,
        n_actions,
        outcomes=outcome_count,
        terminal=order[:terminal_count] if n_states > 1 else [],
        reward_range=reward_range,
        rewards=convention,
        absorbing=handout.absorbing,
        decimals=decimals,
        varying_actions=not handout.mdp.selectable[~handout.mdp.terminal].all(),
    )
    mdp = match_terminal_actions(handout, _match_action_numbering(handout, mdp))
    if not (needs_goal and terminal_count):
        return mdp
    # As on FrozenLake, the only reward identifies the goal.
    enters_goal = (mdp.outcomes.next_state == order[0]) & (mdp.outcomes.state != order[0])
    outcomes = mdp.outcomes._replace(reward=1.0 * enters_goal)
    return replace(mdp, outcomes=outcomes, state_rewards=None).with_convention(convention)


def _match_action_numbering(handout: ProblemInstance, mdp: MDP) -> MDP:
    """Return `mdp` with each state's actions numbered from 0 without gaps, if `handout`'s are."""
    available = handout.mdp.available
    if not mdp.has_action_sets or (available[:, 1:] & ~available[:, :-1]).any():
        return mdp
    ranks, outcomes = mdp.available.cumsum(axis=1) - 1, mdp.outcomes
    return replace(mdp, outcomes=outcomes._replace(action=ranks[outcomes.state, outcomes.action]))


def match_terminal_actions(handout: ProblemInstance, mdp: MDP) -> MDP:
    """Return `mdp` without actions in its terminal states, if a state of `handout` has none."""
    if handout.mdp.available.any(axis=1).all():
        return mdp
    return mdp.restrict_actions(~mdp.terminal[:, None])


def build_hidden_instance(handout: ProblemInstance, mdp: MDP) -> ProblemInstance:
    """Return `mdp` presented like `handout`, with a map that matches its terminal states."""
    mdp = match_terminal_actions(handout, mdp)
    instance = ProblemInstance(
        "a hidden MDP", export_mdp(mdp), handout.action_names, step_limit=handout.step_limit
    )
    if not handout.tiles:
        return instance
    letters = np.where(mdp.terminal, "H", "F")
    letters[instance.goals], letters[0] = "G", "S"
    tiles = tuple(map("".join, letters.reshape(len(handout.tiles), -1)))
    return replace(instance, tiles=tiles, directions=handout.directions)


def add_random_tables(
    inputs: CaseInputs, rng: np.random.Generator, value_range: Range, case_index: int
) -> CaseInputs:
    """Return `inputs` with every table that its exercise takes, drawn from `rng`.

    Values lie in `value_range`, and `case_index` selects the step count.
    """
    has_input, shape = inputs.exercise.has_input, inputs.instance.mdp.rewards.shape
    step_counts = list_step_counts(inputs)
    is_stochastic = "policy_matrix" in inputs.exercise.arguments.values()

    # Without discounting, the limit of an iteration can depend on its initial values.
    needs_zeros = inputs.gamma == 1 and get_case_options(inputs.exercise).has_infinite_horizon

    def draw_values(shape: tuple[int, ...]) -> Array:
        return set_terminal_values(inputs, rng.uniform(*value_range, shape))

    return replace(
        inputs,
        steps=step_counts[case_index % len(step_counts)],
        episodes=_EPISODE_COUNT * has_input("episodes"),
        temperature=_TEMPERATURES[case_index % len(_TEMPERATURES)]
        if has_input("temperature")
        else 1,
        values=draw_values(shape[:1]) if has_input("values") and not needs_zeros else None,
        q_values=draw_values(shape) if has_input("q_values") else None,
        policy=_draw_policy(rng, inputs.instance.mdp, is_stochastic)
        if has_input("policy")
        else None,
        initial_policy=_draw_policy(rng, inputs.instance.mdp)
        if has_input("initial_policy")
        else None,
    )


def list_step_counts(inputs: CaseInputs) -> tuple[int, ...]:
    """Return the step counts to test for `inputs`, with the default if it allows a decision."""
    exercise, options = inputs.exercise, get_case_options(inputs.exercise)
    counts = exercise.steps or (options.default_steps if exercise.has_input("steps") else (1,))
    decision_count = default = int(exercise.get_default("steps") or 0)
    if options.steps_are_horizon:
        decision_count = replace(inputs, steps=default).decision_count
    return (*counts, default) if decision_count > 0 and default not in counts else counts


def set_terminal_values(inputs: CaseInputs, table: Array) -> Array:
    """Return a copy of `table` with the terminal values that students may assume for `inputs`."""
    mdp, table = inputs.instance.mdp, table.copy()
    convention = get_reward_convention(mdp)
    is_unconstrained = convention in get_case_options(inputs.exercise).expectation_only_rewards
    if not is_unconstrained and (inputs.instance.absorbing or convention == "state"):
        rewards = mdp.rewards[mdp.terminal]
        table[mdp.terminal] = rewards if table.ndim == 2 else rewards[:, 0]
    return get_mdp(mdp).mask_unavailable(table) if table.ndim == 2 else table


def build_policy(mdp: MdpData, actions: Ints) -> Array:
    """Return the one-hot policy of `actions` (S,), with the next available action where needed."""
    offsets = (np.arange(mdp.n_actions) - actions[:, None]) % mdp.n_actions
    nearest = np.where(mdp.selectable, offsets, mdp.n_actions).argmin(axis=1)
    return np.asarray(np.eye(mdp.n_actions)[nearest])


def _draw_policy(rng: np.random.Generator, mdp: MdpData, is_stochastic: bool = False) -> Array:
    n_states, n_actions = mdp.rewards.shape
    if is_stochastic and not mdp.selectable.all():
        # The last category receives the rounding error, so it must be an available action.
        policy = np.zeros((n_states, n_actions))
        for row, mask in zip(policy, mdp.selectable, strict=True):
            row[mask] = rng.multinomial(8, np.full(mask.sum(), 1 / mask.sum())) / 8
        return policy
    if is_stochastic:
        # Multiples of 1/8 sum to exactly 1.
        return rng.multinomial(8, np.full(n_actions, 1 / n_actions), n_states) / 8
    return build_policy(mdp, np.asarray(rng.integers(n_actions, size=n_states)))
