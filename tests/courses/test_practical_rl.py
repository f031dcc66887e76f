"""The built-in `practical-rl`: solutions, both editions, placeholders and single mistakes."""

import pytest

from grader.algorithms.audit import audit_suite
from grader.apps.starter import build_starter_notebook
from tests.marking import get_failed_exercises, get_suite, grade_notebook
from tests.notebooks import build_notebook

COURSE = "practical-rl"
SETUP = """
import numpy as np
from mdp import MDP, FrozenLakeEnv
mdp = FrozenLakeEnv(slip_chance=0)
"""
SOLUTION = {
    "get_action_value": """
def get_action_value(mdp, state_values, state, action, gamma):
    outcomes = mdp.get_next_states(state, action).items()
    return sum(
        p * (mdp.get_reward(state, action, t) + gamma * state_values[t]) for t, p in outcomes
    )
""",
    "get_new_state_value": """
def get_new_state_value(mdp, state_values, state, gamma):
    if mdp.is_terminal(state):
        return 0
    best = -np.inf
    for action in mdp.get_possible_actions(state):
        best = max(best, get_action_value(mdp, state_values, state, action, gamma))
    return best
""",
    "get_optimal_action": """
def get_optimal_action(mdp, state_values, state, gamma=0.9):
    actions = mdp.get_possible_actions(state)
    q = {a: get_action_value(mdp, state_values, state, a, gamma) for a in actions}
    return max(q, key=q.get, default=None)
""",
    "value_iteration": """
def value_iteration(mdp, state_values=None, gamma=0.9, num_iter=1000, min_difference=1e-5):
    new = state_values or dict.fromkeys(mdp.get_all_states(), 0)
    for _ in range(num_iter):
        old, new = new, {s: get_new_state_value(mdp, new, s, gamma) for s in new}
        print(new[mdp._initial_state])
        if max(abs(new[s] - old[s]) for s in new) < min_difference:
            break
    return new
""",
    "compute_vpi": """
def compute_vpi(mdp, policy, gamma):
    states = sorted(mdp.get_all_states())
    matrix, rewards = np.eye(mdp.n_states), np.zeros(mdp.n_states)
    for i, s in enumerate(states):
        if policy[s] is None:
            continue
        for j, t in enumerate(states):
            p = mdp.get_transition_prob(s, policy[s], t)
            matrix[i, j] -= gamma * p
            rewards[i] += p * mdp.get_reward(s, policy[s], t)
    return dict(zip(states, np.linalg.solve(matrix, rewards)))
""",
    "compute_new_policy": """
def compute_new_policy(mdp, vpi, gamma):
    return {s: get_optimal_action(mdp, vpi, s, gamma) for s in mdp.get_all_states()}
""",
    "policy_iteration": """
def policy_iteration(mdp, policy=None, gamma=0.9, num_iter=1000, min_difference=1e-5):
    policy = policy or compute_new_policy(mdp, dict.fromkeys(mdp.get_all_states(), 0), gamma)
    values = compute_vpi(mdp, policy, gamma)
    for _ in range(num_iter):
        policy = compute_new_policy(mdp, values, gamma)
        old, values = values, compute_vpi(mdp, policy, gamma)
        if max(abs(values[s] - old[s]) for s in old) < min_difference:
            break
    return values, policy
""",
}
PLACEHOLDER_BODIES = {
    "value_iteration": "    while True:\n        new = <YOUR CODE HERE >\n    return new",
    "compute_vpi": "    return < YOUR CODE >",
    "policy_iteration": "    <YOUR CODE: the loop>\n    return state_values, policy",
}
BLANK = {
    name: code.strip().split("\n")[0]
    + "\n"
    + PLACEHOLDER_BODIES.get(name, "    <YOUR CODE>\n    return <YOUR CODE>")
    for name, code in SOLUTION.items()
}


def grade_functions(functions, *, has_writefile=False, **options):
    """Grade a notebook with a cell for each of `functions`, and without the course's `mdp.py`."""
    first, *others = functions.values()
    cells = [first]
    if has_writefile:
        cells = [
            f"%%writefile mdp_get_action_value.py\n{first}",
            "from mdp_get_action_value import get_action_value",
        ]
    return grade_notebook(build_notebook(SETUP, *cells, *others), COURSE, **options)


def replace_code(functions, name, old, new):
    assert old in functions[name]
    return functions | {name: functions[name].replace(old, new)}


def test_practical_rl_solution_earns_full_marks():
    result = grade_functions(SOLUTION)
    assert get_failed_exercises(result) == {}
    assert (result.score, result.max_score) == (4, 4)


def test_practical_rl_writefile_placeholders_are_left_blank():
    result = grade_functions(BLANK, has_writefile=True)
    assert get_failed_exercises(result) == dict.fromkeys(BLANK, "left-blank")
    assert result.score == 0


@pytest.mark.slow
def test_practical_rl_starter_and_placeholders_are_left_blank():
    starter = build_starter_notebook(get_suite(COURSE).assignment)
    for result in (grade_notebook(starter, COURSE), grade_functions(BLANK)):
        assert get_failed_exercises(result) == dict.fromkeys(BLANK, "left-blank")
        assert result.score == 0


@pytest.mark.slow
def test_practical_rl_writefile_replaces_stale_module():
    helpers = {"mdp_get_action_value.py": BLANK["get_action_value"].encode()}
    result = grade_functions(SOLUTION, has_writefile=True, helpers=helpers)
    assert get_failed_exercises(result) == {}


@pytest.mark.slow
def test_practical_rl_policies_without_terminal_states_pass():
    functions = replace_code(SOLUTION, "compute_vpi", "policy[s] is None", "s not in policy")
    functions = replace_code(
        functions, "compute_new_policy", "()}", "() if not mdp.is_terminal(s)}"
    )
    assert get_failed_exercises(grade_functions(functions)) == {}


@pytest.mark.slow
def test_practical_rl_blank_bonus_costs_no_points():
    bonus_names = list(SOLUTION)[4:]
    result = grade_functions(SOLUTION | {name: BLANK[name] for name in bonus_names})
    assert get_failed_exercises(result) == dict.fromkeys(bonus_names, "left-blank")
    assert result.score == 4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "old", "new", "mistake"),
    [
        ("get_action_value", "gamma * ", "", "gamma-ignored"),
        ("get_action_value", "    outcomes =", "    <YOUR CODE>\n    outcomes =", "syntax-error"),
        ("get_new_state_value", "-np.inf", "0", "max-from-zero"),
        (
            "get_new_state_value",
            "return best",
            "state_values[state] = best; return best",
            "extra-statement",
        ),
        ("get_optimal_action", "max(", "min(", "min-for-max"),
        ("get_optimal_action", "state, a, gamma", "a, state, gamma", "wrong-order"),
        ("value_iteration", "< min_difference", "< np.inf", "stops-after-one-sweep"),
        ("compute_vpi", "-= gamma", "+= gamma", "system-wrong-sign"),
    ],
)
def test_practical_rl_single_mistake_is_named_and_penalized_once(name, old, new, mistake):
    result = grade_functions(replace_code(SOLUTION, name, old, new), has_writefile=True)
    assert get_failed_exercises(result) == {name: mistake}
    [exercise] = [each for each in result.exercises if each.name == name]
    assert exercise.feedback.code.code.startswith(f"def {name}(")


@pytest.mark.slow
def test_audit_practical_rl_has_no_gaps():
    assert [gap for audit in audit_suite(get_suite(COURSE)) for gap in audit.gaps] == []
