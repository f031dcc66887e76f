import subprocess
import sys

import numpy as np
import pytest

from grader.adapters.model import build_expected_value, build_expected_values

EXPECTED_VIEWS = {
    "n_states": 3,
    "n_actions": 2,
    "states": [0, 1, 2],
    "actions": [0, 1],
    "action_names": {0: "left", 1: "right"},
    "transitions": [[[0.25, 0, 0.75], [0, 1, 0]], [[1, 0, 0], [0, 0, 1]], [[0, 0, 1], [0, 0, 1]]],
    "state_rewards": [-2, 1, 3],
    "action_rewards": [[1.75, 1], [-2, 3], [0, 0]],
    "transition_rewards": [[[-2, 0, 3], [0, 1, 0]], [[-2, 0, 0], [0, 0, 3]], [[0, 0, 0]] * 2],
    "terminal": [False, False, True],
}


@pytest.mark.parametrize("role", EXPECTED_VIEWS)
def test_build_view_known_role_matches_table(model, role):
    np.testing.assert_equal(model.build_view(role), EXPECTED_VIEWS[role])


@pytest.mark.parametrize("role", ["states", "action_names", "transitions", "state_rewards"])
def test_build_view_after_mutation_returns_original(model, role):
    model.build_view(role)[0] = 9
    np.testing.assert_equal(model.build_view(role), EXPECTED_VIEWS[role])


def test_build_view_unknown_role_lists_known_roles(model):
    with pytest.raises(ValueError, match=r"role must be one of .*transitions; got 'matrix'"):
        model.build_view("matrix")


@pytest.mark.parametrize("state_count", [3, 16, 500])
def test_expected_values_random_inputs_equal_expected_value_exactly(state_count):
    generator = np.random.default_rng(0)
    transitions = generator.dirichlet(np.ones(state_count), size=(20, 6))
    values = generator.normal(size=state_count)
    expected_value = build_expected_value(transitions)
    expected_values = build_expected_values(transitions)
    for state, action in np.ndindex(20, 6):
        assert expected_value(state, action, values) == expected_values(state, values)[action]


def test_import_outside_sandbox_does_not_load_gymnasium():
    code = (
        "import sys, grader.adapters.interface, grader.adapters.model, grader.adapters.source\n"
        "assert 'gymnasium' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
