"""Every correct variant of a solution earns full marks."""

import pytest

from tests.marking import get_failed_exercises, grade_notebook
from tests.notebooks import SOLUTIONS, build_solution_notebook

STOPPING_RULE = "np.abs(new - old).max() < epsilon"
SOLVE = "np.linalg.solve(np.eye(len(states)) - gamma * moves, reward_array)"
INLINE_GREEDY = ("greedy_policy(s, worth)", "expected_values(s, worth).argmax()")
APPROXIMATE_EVALUATION = """
    def policy_evaluation(policy, gamma):
        v = {s: 0 for s in states}
        while True:
            before = dict(v)
            for s in states:
                ahead = sum(transition_array[s][policy[s]][t] * before[t] for t in reachable_states(s, policy[s]))
                v[s] = reward_array[s] + (0 if is_final_array[s] else gamma * ahead)
            if max(abs(v[s] - before[s]) for s in states) <= 0.001:
                return [before[s] for s in states]
"""
REBUILT_MODEL = """
    ends, pays = np.zeros(16, bool), np.full(16, -np.inf)
    for listed in (listed for row in env.unwrapped.P.values() for listed in row.values()):
        for _, entered, reward, done in listed:
            ends[entered], pays[entered] = done, max(pays[entered], reward)
"""
INF581_VARIANTS = {
    "model read from the table": {
        "before": [REBUILT_MODEL],
        "value_iteration": ("is_final_array[s] else expected_values(s, old).max()\n            new[s] = reward_array", "ends[s] else expected_values(s, old).max()\n            new[s] = pays"),
        "policy_evaluation": ("reward_array)", "pays)"),
    },
    "in place": {"value_iteration": ("expected_values(s, old)", "expected_values(s, new)")},
    "old values": {"value_iteration": ("return new", "return old")},
    "sum of changes": {"value_iteration": (STOPPING_RULE, "np.abs(new - old).sum() < epsilon")},
    "mean change": {"value_iteration": (STOPPING_RULE, "np.abs(new - old).mean() < epsilon")},
    "allclose": {"value_iteration": (STOPPING_RULE, "np.allclose(new, old, atol=epsilon)")},
    "textbook bound": {"value_iteration": (STOPPING_RULE, "np.abs(new - old).max() < epsilon * (1 - gamma) / gamma")},
    "exact fixed point": {"value_iteration": (STOPPING_RULE, "np.abs(new - old).max() < 1e-12")},
    "starts from rewards": {"value_iteration": ("np.zeros(len(states))", "reward_array.copy()")},
    "starts at random": {"value_iteration": ("np.zeros(len(states))", "np.random.rand(16)")},
    "float32": {"value_iteration": ("np.zeros(len(states))", "np.zeros(16, dtype=np.float32)")},
    "removed alias": {"value_iteration": ("np.zeros(len(states))", "np.zeros(16, dtype=np.float)")},
    "dict": {"value_iteration": ("return new", "return dict(enumerate(new))")},
    "series": {"value_iteration": ("return new", "return __import__('pandas').Series(new)")},
    "grid": {"value_iteration": ("return new", "return new.reshape(4, 4)")},
    "rounded": {"value_iteration": ("return new", "return new.round(5)")},
    "with a long history": {"value_iteration": ("return new", "return new, [old] * 5000, 12")},
    "no display parameter": {"value_iteration": (", display=False", "")},
    "one more parameter": {"value_iteration": ("display=False", "display=False, max_sweeps=10_000")},
    "draws each sweep": {"value_iteration": ("old = new.copy()", "old = new.copy(); states_display(old, title='V')")},
    "action in an array": {"greedy_policy": ("@ v_array)", "@ v_array, keepdims=True)"), "policy_iteration": INLINE_GREEDY},
    "action as a float": {"greedy_policy": ("return np", "return 1.0 * np"), "policy_iteration": INLINE_GREEDY},
    "greedy with reward and discount": {"greedy_policy": ("(transition_array", "(reward_array[state] + 0.95 * transition_array")},
    "matrix": {"policy_evaluation": (SOLVE, "np.mat(np.eye(16) - gamma * moves).I * np.mat(reward_array).T")},
    "least squares": {"policy_evaluation": (SOLVE, "np.linalg.lstsq(np.eye(16) - gamma * moves, reward_array)[0]")},
    "sparse": {
        "before": ["from scipy.sparse import csr_matrix\nfrom scipy.sparse.linalg import spsolve"],
        "policy_evaluation": (SOLVE, "spsolve(csr_matrix(np.eye(16) - gamma * moves), reward_array)"),
    },
    "approximate evaluation": {"policy_evaluation": APPROXIMATE_EVALUATION},
    "policy as a dict": {"policy_iteration": ("return current", "return dict(zip(states, current))")},
    "policy with its values": {"policy_iteration": ("return current", "return current, worth")},
    "random start": {"policy_iteration": ("[1 for s", "[np.random.default_rng().integers(4) for s")},
    "recursive": {
        "policy_iteration": """
            def policy_iteration(gamma, initial_policy=None, policy_evaluation_function=policy_evaluation):
                old = np.zeros(16, int) if initial_policy is None else np.asarray(initial_policy)
                new = (transition_array @ policy_evaluation_function(old, gamma)).argmax(1)
                return new if (new == old).all() else policy_iteration(gamma, new)
        """
    },
    "switches only for a gain": {
        "policy_iteration": (
            "previous == current",
            "not any(expected_values(s, worth).max() > expected_value(s, previous[s], worth) for s in states)",
        )
    },
    "generous cap": {"value_iteration": ("while True:", "for sweep in range(1000):")},
    "rounds away noise": {"greedy_policy": ("@ v_array)", "@ np.round(v_array, 6))")},
    "list for truth test": {"policy_iteration": ("if initial_policy is None", "if not initial_policy")},
    "compares with None": {"policy_iteration": ("initial_policy is None", "initial_policy == None")},
    "decorated": {
        "before": ["import functools\ndef timed(f):\n    @functools.wraps(f)\n    def g(*a, **k):\n        return f(*a, **k)\n    return g"],
        "value_iteration": ("def value", "@timed\ndef value"),
    },
    "progress bar": {
        "before": ["from tqdm.notebook import tqdm\nfrom IPython.display import clear_output"],
        "value_iteration": ("while True:", "for _ in tqdm(range(5000)):\n        clear_output(wait=True)"),
    },
}  # fmt: skip
UDACITY_VARIANTS = {
    "spaces": {"q_from_v": ("env.nA", "env.action_space.n"), "policy_evaluation": ("env.nS", "env.observation_space.n")},
    "unwrapped": {"q_from_v": ("env.P", "env.unwrapped.P"), "policy_evaluation": ("env.P", "env.env.P")},
    "masks the end": {"q_from_v": ("gamma * V[to]", "gamma * V[to] * (not done)")},
    "renamed": {"q_from_v": "def q_from_v(e, v, x, g=1):\n    return [sum(o[0] * (o[2] + g * v[o[1]]) for o in e.P[x][a]) for a in e.P[x]]",
                "truncated_policy_evaluation": ("q_from_v(env, V, s, gamma)", "np.array(q_from_v(env, V, s, gamma))"),
                "value_iteration": ("q_from_v(env, V, s, gamma).max()", "max(q_from_v(env, V, s, gamma))")},
    "shares ties": {
        "policy_improvement": """
            def policy_improvement(env, V, gamma=1):
                q = np.array([q_from_v(env, V, s, gamma) for s in range(env.nS)])
                best = np.isclose(q, q.max(1, keepdims=True))
                return best / best.sum(1, keepdims=True)
        """
    },
    "sweeps backwards": {"truncated_policy_evaluation": ("in range(env.nS)", "in reversed(range(env.nS))")},
    "synchronous": {"value_iteration": ("q_from_v(env, V, s", "q_from_v(env, old, s")},
    "mean change": {"value_iteration": ("np.abs(V - old).max()", "np.abs(V - old).mean()")},
    "boolean policy": {"policy_improvement": ("np.eye(env.nA)", "np.eye(env.nA, dtype=bool)")},
    "old imports": {"before": ["import gym, check_test\nfrom frozenlake import FrozenLakeEnv\nenv = FrozenLakeEnv()"],
                    "after": ["check_test.run_check('q_from_v_check', q_from_v)"]},
    "sizes from the notebook": {"before": ["n = env.nS"], "value_iteration": ("env.nS", "n")},
}  # fmt: skip


@pytest.mark.parametrize("assignment", SOLUTIONS)
def test_grade_builtin_solution_earns_full_marks(assignment):
    result = grade_notebook(build_solution_notebook(assignment), assignment)
    assert get_failed_exercises(result) == {}
    assert result.score == result.max_score > 0


@pytest.mark.parametrize("variant", INF581_VARIANTS)
def test_grade_correct_inf581_variant_passes(variant):
    assert (
        get_failed_exercises(grade_notebook(build_solution_notebook(**INF581_VARIANTS[variant])))
        == {}
    )


@pytest.mark.parametrize("variant", UDACITY_VARIANTS)
def test_grade_correct_udacity_variant_passes(variant):
    content = build_solution_notebook("udacity", **UDACITY_VARIANTS[variant])
    result = grade_notebook(content, "udacity")
    assert get_failed_exercises(result) == {}


def test_grade_dependency_with_tie_margin_passes_its_callers():
    tie_margin_source = """
        def policy_improvement(env, V, gamma=1):
            q = np.array([q_from_v(env, V, s, gamma) for s in range(env.nS)])
            best = q >= q.max(axis=1, keepdims=True) - 1e-3
            return best / best.sum(axis=1, keepdims=True)
    """
    content = build_solution_notebook("udacity", policy_improvement=tie_margin_source)
    result = grade_notebook(
        content,
        "udacity",
        cpu_seconds=1,
    )
    assert get_failed_exercises(result) == {}
