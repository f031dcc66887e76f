import numpy as np
import pytest

from grader.adapters.environment import build_environment
from grader.adapters.model import VIEW_BUILDERS
from grader.adapters.source import (
    ENV_IMPORTS,
    format_environment,
    format_provided_variables,
    format_table,
)

HELPER_ARGUMENTS = {
    "reachable_states": (0, 0),
    "expected_value": (0, 0, [0.1, 0.2, 0.7]),
    "expected_values": (0, [0.1, 0.2, 0.7]),
}


def run_source(model, lines):
    names = {"np": np}
    exec("\n".join([*ENV_IMPORTS, *format_table(model.table), *lines]), names)
    return names


@pytest.mark.parametrize("other_variables", [{}, {"T": "transitions", "draw": "display"}], ids=str)
@pytest.mark.parametrize("role", [*VIEW_BUILDERS, "table", "action_names"])
def test_format_provided_variables_any_role_equals_supplied_view(model, role, other_variables):
    lines = format_provided_variables({"view": role} | other_variables, model)
    actual, expected = run_source(model, lines)["view"], model.build_view(role)
    if arguments := HELPER_ARGUMENTS.get(role):
        actual, expected = actual(*arguments), expected(*arguments)
    assert repr(actual) == repr(expected)


def test_format_provided_variables_shared_builder_is_defined_once(model):
    provided = {"R": "action_rewards", "rewards": "transition_rewards", "T": "transitions"}
    code = "\n".join(format_provided_variables(provided, model))
    assert code.count("def build_weighted_rewards_") == code.count("def build_transitions_") == 1


def test_format_environment_same_seed_steps_like_supplied_environment(model):
    def sample_steps(env):
        return [(env.reset(seed=seed), env.step(0))[1] for seed in range(200)]

    steps = sample_steps(run_source(model, format_environment(model))["env_"])
    assert steps == sample_steps(build_environment(model))
    assert {step[:4] for step in steps} == {(0, -2.0, False, True), (2, 3.0, True, True)}
    assert np.mean([step[2] for step in steps]) == pytest.approx(0.75, abs=0.1)


def test_format_environment_all_members_match_model(model):
    env = run_source(model, format_environment(model))["env_"]
    assert (env.reward_range, env.shape, env.spec.max_episode_steps) == ((-2, 3), (1, 3), 1)
    assert (env.env, env.render(), env.seed(0), env.s) == (env, None, None, 0)


def test_format_environment_only_step_used_can_step(model):
    env = run_source(model, format_environment(model, {"step"}))["env_"]
    assert env.step(1)[:4] == (1, 1.0, False, True)


def test_format_environment_no_used_names_defines_no_methods(model):
    lines = format_environment(model, set())
    assert "def " not in "\n".join(lines)
    assert model.table == run_source(model, lines)["env_"].P
