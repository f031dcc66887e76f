"""In a real kernel, subtly incorrect answers lose points and similar correct ones keep them."""

import pytest

from grader.grading.loop_bounds import select_hidden_cases
from tests.marking import get_failed_exercises, get_suite, grade_notebook
from tests.notebooks import build_answer_cells, build_notebook, build_solution_notebook

ITERATIVE_EVALUATION = """
    def policy_evaluation(policy, gamma, max_sweeps={cap}):
        values = np.zeros(len(states))
        for _ in range(max_sweeps):
            future = transition_array[states, policy] @ values
            old, values = values, reward_array + gamma * ~is_final_array * future
            if np.abs(values - old).max() < 1e-7:
                break
        return values
"""
MEMOIZE = """
    def memoize(function, get_key):
        results = {}
        def wrapper(*args, **kwargs):
            key = get_key(*args, **kwargs)
            if key not in results:
                results[key] = function(*args, **kwargs)
            return results[key]
        return wrapper
"""


pytestmark = pytest.mark.usefixtures("without_repair")


def is_passing(assignment, name, change=None, after=()):
    source = build_solution_notebook(assignment, after=after, **({name: change} if change else {}))
    return name not in get_failed_exercises(grade_notebook(source, assignment, only=[name]))


@pytest.mark.parametrize(
    ("cap", "expected"),
    [("100", False), ("20 * len(states)", False), ("500", False), ("1000", True)],
)
def test_sweep_cap_below_1000_loses_points(cap, expected):
    source = build_answer_cells()["value_iteration"].replace(
        "while True:", f"for _ in range({cap}):"
    )
    assert is_passing("inf581", "value_iteration", f"{source}\n    return new") is expected
    assert (
        is_passing("inf581", "policy_evaluation", ITERATIVE_EVALUATION.format(cap=cap)) is expected
    )


def test_long_case_unrelated_constant_keeps_points_under_an_accepted_cap():
    capped = "width = 900\n    for _ in range(1000):\n        if moved < theta: break"
    assert is_passing("udacity", "value_iteration", ("while moved >= theta:", capped))


@pytest.mark.parametrize(
    "iterable", ["range(750)", "__import__('itertools').product(env.P, env.P)"]
)
def test_sweep_cap_near_1000_or_without_a_literal_loses_points(iterable):
    change = "while moved >= theta:", f"for _ in {iterable}:\n        if moved < theta: break"
    assert not is_passing("udacity", "value_iteration", change)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (("moved >= theta", "moved >= max(theta, 1e-6)"), False),
        (("moved = np.abs(V - old).max()", "moved = not np.allclose(V, old, atol=theta)"), True),
        (("np.zeros(env.nS)", "np.zeros(env.nS, np.float32)"), True),
    ],
)
def test_tight_default_threshold_must_be_honored(change, expected):
    assert is_passing("udacity", "value_iteration", change) is expected


def test_clamped_step_count_loses_points():
    assert not is_passing(
        "udacity", "truncated_policy_evaluation", ("range(max_it)", "range(min(max_it, 10))")
    )


@pytest.mark.parametrize(("cap", "expected"), [(4, False), (6, False), (10, True)])
@pytest.mark.parametrize("assignment", ["inf581", "russell-norvig"])
def test_round_cap_of_a_few_rounds_loses_points(assignment, cap, expected):
    result_name = "current" if assignment == "inf581" else "policy"
    source = build_answer_cells(assignment)["policy_iteration"].replace(
        "while True:", f"for _ in range({cap}):"
    )
    assert (
        is_passing(assignment, "policy_iteration", f"{source}\n    return {result_name}")
        is expected
    )


@pytest.mark.parametrize(
    "name", ["policy_evaluation", "truncated_policy_iteration", "value_iteration"]
)
def test_stopping_rule_five_times_too_loose_loses_points(name):
    comparison = "moved < " if name == "policy_evaluation" else "moved >= "
    assert not is_passing("udacity", name, (f"{comparison}theta", f"{comparison}5 * theta"))


@pytest.mark.slow
def test_truncated_policy_iteration_ignoring_step_count_is_named():
    source = build_solution_notebook(
        "udacity", truncated_policy_iteration=("V, max_it, gamma)", "V, 1, gamma)")
    )
    result = grade_notebook(source, "udacity", only=["truncated_policy_iteration"])
    assert get_failed_exercises(result) == {"truncated_policy_iteration": "wrong-sweep-count"}


@pytest.mark.parametrize(
    ("name", "get_key", "expected"),
    [
        ("policy_evaluation", "lambda policy, gamma: tuple(policy)", False),
        ("policy_evaluation", "lambda policy, gamma: gamma", False),
        ("policy_evaluation", "lambda policy, gamma: (tuple(policy), gamma)", True),
        ("value_iteration", "lambda gamma, epsilon, display: gamma", False),
        ("policy_iteration", "lambda gamma, initial_policy, **others: str(initial_policy)", False),
    ],
)
def test_cache_with_incomplete_key_loses_points(name, get_key, expected):
    assert (
        is_passing("inf581", name, after=[MEMOIZE, f"{name} = memoize({name}, {get_key})"])
        is expected
    )


def test_terminal_states_detected_by_self_loop_lose_points():
    change = "is_final_array[s]", "(transition_array[s, :, s] == 1).all()"
    assert not is_passing("inf581", "value_iteration", change)
    assert not is_passing("inf581", "policy_evaluation", change)


@pytest.mark.parametrize("replacement", ["0", "reward_array"])
def test_greedy_policy_replacing_terminal_values_loses_points(replacement):
    assert not is_passing(
        "inf581",
        "greedy_policy",
        ("@ v_array", f"@ np.where(is_final_array, {replacement}, v_array)"),
    )


def test_policy_iteration_constant_default_policy_fails_public_and_hidden_cases():
    change = (
        "    while True:",
        "    if initial_policy is None:\n        return current\n    while True:",
    )
    assert (
        grade_notebook(
            build_solution_notebook(policy_iteration=change), only=["policy_iteration"]
        ).score
        == 0
    )


@pytest.mark.parametrize(
    ("settings", "expected"), [("", {"backup"}), ("unseen.outcomes = 1", set())]
)
def test_first_outcome_only_needs_a_promise_of_deterministic_mdps(settings, expected, tmp_path):
    path = tmp_path / "assignment.toml"
    path.write_text(f"""
        title = "A deterministic lake"
        rewards = "transition"
        {settings}
        environments = [{{ id = "FrozenLake-v1", options = {{ is_slippery = false }} }}]
        [[exercises]]
        name = "backup"
        algorithm = "q_from_v"
        arguments = {{ P = "table", V = "values", s = "state", gamma = "gamma" }}
        returns = ["action_values"]
    """)
    source = """
        def backup(P, V, s, gamma):
            return [o[0][2] + gamma * V[o[0][1]] for o in P[s].values()]
    """
    assert set(get_failed_exercises(grade_notebook(build_notebook(source), path))) == expected


def test_select_hidden_cases_unbounded_answer_gets_no_long_case():
    cases = get_suite("udacity").exercises["value_iteration"]
    sources = list(build_answer_cells("udacity").values())
    assert select_hidden_cases(cases.hidden_cases, sources) == cases.hidden_cases.regular
    assert select_hidden_cases(cases.hidden_cases, [*sources, "cap = 150"]) == [
        *cases.hidden_cases.regular,
        cases.hidden_cases.long[200],
    ]
