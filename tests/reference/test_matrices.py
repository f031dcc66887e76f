import numpy as np
import pytest

from reference import MDP, sweep, under
from reference.matrices import MAX_DENSE_STATES, build_linear_sweep


@pytest.mark.parametrize("n_states", [7, MAX_DENSE_STATES + 1])
@pytest.mark.parametrize("options", [{}, {"in_place": True}, {"in_place": True, "backwards": True}])
def test_build_linear_sweep_each_order_matches_sweep(n_states, options):
    rng = np.random.default_rng(0)
    transitions = rng.multinomial(3, np.full(n_states, 1 / n_states), (n_states, 2)) / 3
    mdp = MDP.from_arrays(transitions, rng.normal(size=(n_states, 2)), terminal=[1])
    policy, values = rng.dirichlet([1, 1], n_states), rng.normal(size=n_states)
    rewards = (policy * mdp.rewards).sum(axis=1)
    apply_sweep = build_linear_sweep(mdp.chain(0.9 * policy), rewards, **options)
    expected = sweep(mdp, values, 0.9, under(policy), **options)
    np.testing.assert_allclose(apply_sweep(values), expected, atol=1e-12)
