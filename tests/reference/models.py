"""MDPs that several test files share."""

import gymnasium
from hypothesis import settings
from hypothesis import strategies as st

from reference import MDP, from_gymnasium, random_mdp

quick = settings(derandomize=True, deadline=None, max_examples=40, database=None)
seeds = st.integers(0, 2**32)
conventions = st.sampled_from(["transition", "state"])
gammas = st.sampled_from([0.0, 0.5, 0.9])


@st.composite
def generate_mdps(draw, **options):
    n_states = draw(st.integers(2, 9))
    return random_mdp(
        draw(seeds),
        n_states,
        draw(st.integers(1, 4)),
        outcomes=draw(st.integers(1, 4)),
        terminal=draw(st.integers(0, n_states - 1)),
        rewards=draw(conventions),
        absorbing=draw(st.booleans()),
        decimals=draw(st.sampled_from([None, 1])),
        **options,
    )


def load_gymnasium_mdp(name, rewards="transition", **options):
    return from_gymnasium(gymnasium.make(name, **options), rewards)


def build_deterministic_mdp(*states):
    """Return an MDP from each state's (next state, reward) per action, plus a terminal state."""
    end = len(states)
    rows = [*states, [(end, 0)] * len(states[0])]
    return MDP.from_table([[[(1.0, to, reward, to == end)] for to, reward in row] for row in rows])
