"""Converts between the reference library's MDP and the suite's plain arrays."""

from weakref import WeakKeyDictionary

from grader.suite import MdpData, OutcomeColumns
from reference.mdp import MDP, Outcomes

# An MDP caches its matrices, so each MdpData keeps mapping to one object.
_MDPS: WeakKeyDictionary[MdpData, MDP] = WeakKeyDictionary()


def export_mdp(mdp: MDP) -> MdpData:
    """Return the arrays of `mdp`."""
    continuation = mdp.continuation()
    if (continuation == mdp.outcomes.probability).all():
        continuation = mdp.outcomes.probability  # one array fewer in memory
    data = MdpData(
        n_states=mdp.n_states,
        n_actions=mdp.n_actions,
        outcomes=OutcomeColumns(*mdp.outcomes),
        state_rewards=mdp.state_rewards,
        terminal=mdp.terminal,
        rewards=mdp.rewards,
        continuation=continuation,
        available=mdp.available,
        selectable=mdp.selectable,
    )
    _MDPS[data] = mdp
    return data


def get_mdp(data: MdpData) -> MDP:
    """Return the MDP that `data` describes."""
    if data not in _MDPS:
        outcomes = Outcomes(*data.outcomes)
        _MDPS[data] = MDP(data.n_states, data.n_actions, outcomes, data.state_rewards, False)
    return _MDPS[data]
