"""The built-ins `cs221` and `cs221-blackjack`: solutions, blanks, mistakes and staff files."""

import io
import shlex
import zipfile

import pytest
import yaml
from typer.testing import CliRunner

from grader.algorithms.audit import audit_suite
from grader.apps.authoring import write_assignment, write_repositories
from grader.apps.cli import app
from grader.apps.starter import build_starter_notebook
from tests.marking import get_failed_exercises, get_suite, grade_notebook

BLACKJACK = "cs221-blackjack"
UNFINISHED_REST = """
class Learner(util.RLAlgorithm):
    def getAction(self, state):
        raise Exception("Not implemented yet")

Learner().getAction(0)

def extractFeatures(state):
    return [state +
"""
ITERATION_HEADER = """
from collections import defaultdict
from typing import Dict, List, Tuple
import util
from util import ActionT, StateT
from custom_mountain_car import CustomMountainCarEnv

def valueIteration(
    succAndRewardProb: Dict[Tuple[StateT, ActionT], List], discount: float, epsilon: float = 0.001
):
    actions = defaultdict(set)
    for state, action in succAndRewardProb:
        actions[state].add(action)
"""
ITERATION_CLOSURES = f"""{ITERATION_HEADER}
    def computeQ(V: Dict[StateT, float], s: StateT, a: ActionT):
        return sum(p * (r + discount * V[s2]) for s2, p, r in succAndRewardProb[s, a])

    V = defaultdict(float)
    while True:
        newV = defaultdict(float)
        for s in actions:
            newV[s] = max(computeQ(V, s, a) for a in actions[s])
        if all(abs(newV[s] - V[s]) < epsilon for s in actions):
            return {{s: max(actions[s], key=lambda a: (computeQ(V, s, a), a)) for s in actions}}
        V = newV
"""
ITERATION_IN_PLACE = """
def valueIteration(model, gamma, tolerance=0.001):
    values, policy, change = {}, {}, tolerance
    while change >= tolerance:
        change = 0
        for state in {state for state, _ in model}:
            value, policy[state] = max(
                (sum(p * r + gamma * p * values.get(s2, 0) for s2, p, r in outcomes), action)
                for (source, action), outcomes in model.items()
                if source == state
            )
            change, values[state] = max(change, abs(value - values.get(state, 0))), value
    return policy
"""
BLACKJACK_HEADER = """
import util

class BlackjackMDP(util.MDP):
    def __init__(self, cardValues, multiplicity, threshold, peekCost):
        self.cardValues, self.multiplicity = cardValues, multiplicity
        self.threshold, self.peekCost = threshold, peekCost

    def startState(self):
        return (0, None, (self.multiplicity,) * len(self.cardValues))

    def actions(self, state):
        return ["Take", "Peek", "Quit"]

    def succAndProbReward(self, state, action):
"""
BLACKJACK_BRANCHES = f"""{BLACKJACK_HEADER}
        total, peeked, deck = state
        if deck is None:
            return []
        if action == "Quit":
            return [((total, None, None), 1, total)]
        cards = [(i, count / sum(deck)) for i, count in enumerate(deck) if count]
        if peeked is not None:
            cards = [(peeked, 1)] if action == "Take" else []
        if action == "Peek":
            return [((total, i, deck), p, -self.peekCost) for i, p in cards]
        outcomes = []
        for i, p in cards:
            hand, rest = total + self.cardValues[i], list(deck)
            rest[i] -= 1
            if hand > self.threshold:
                outcomes.append(((hand, None, None), p, 0))
            elif sum(rest) == 0:
                outcomes.append(((hand, None, None), p, hand))
            else:
                outcomes.append(((hand, None, tuple(rest)), p, 0))
        return outcomes
"""
# One outcome for each card, in reverse order. Quitting keeps the peeked index.
BLACKJACK_PER_CARD = f"""{BLACKJACK_HEADER}
        pile = [i for i, count in enumerate(state[2] or ()) for _ in range(count)][::-1]
        if not pile or (action == "Peek" and state[1] is not None):
            return []
        tops = pile if state[1] is None else [state[1]]
        if action == "Quit":
            return [((*state[:2], None), 1, state[0])]
        results = [getattr(self, action.lower())(state[0], top, state[2]) for top in tops]
        return [(successor, 1 / len(tops), reward) for successor, reward in results]

    def peek(self, total, top, deck):
        return (total, top, deck), -self.peekCost

    def take(self, total, top, deck):
        total += self.cardValues[top]
        if total > self.threshold or sum(deck) == 1:
            return (total, None, None), total * (total <= self.threshold)
        return (total, None, tuple(n - (i == top) for i, n in enumerate(deck))), 0
"""
PLACEHOLDER = 'raise Exception("Not implemented yet")\n'
BLANKS = {
    "cs221": f"{ITERATION_HEADER}    {PLACEHOLDER}",
    BLACKJACK: f"{BLACKJACK_HEADER}        {PLACEHOLDER}",
}
LAST_CARD_BUG = BLACKJACK_BRANCHES.replace("p, hand))", "p, 0))")


def grade_script(source, course, helpers=None):
    return grade_notebook(source.encode(), course, filename="submission.py", helpers=helpers)


@pytest.mark.parametrize(
    ("course", "source"),
    [
        ("cs221", ITERATION_CLOSURES),
        (BLACKJACK, BLACKJACK_BRANCHES),
        pytest.param("cs221", ITERATION_IN_PLACE, marks=pytest.mark.slow),
        pytest.param(BLACKJACK, BLACKJACK_PER_CARD, marks=pytest.mark.slow),
    ],
    ids=["closures", "branches", "in place", "per card"],
)
def test_built_in_solution_with_unfinished_rest_earns_full_marks(course, source):
    assert grade_script(source + UNFINISHED_REST, course).score == 10


@pytest.mark.slow
@pytest.mark.parametrize("course", BLANKS)
def test_built_in_starter_and_blank_score_zero(course):
    starter = grade_notebook(build_starter_notebook(get_suite(course).assignment), course)
    assert set(get_failed_exercises(starter).values()) == {"left-blank"}
    assert starter.score == grade_script(BLANKS[course], course).score == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "mistake"),
    [
        ("a), a))", "a), -a))", "wrong-tie-break"),
        ("= max(computeQ", "= min(computeQ", "min-for-max"),
        ("p * (r + discount * V[s2])", "r + p * discount * V[s2]", "reward-not-weighted"),
    ],
)
def test_value_iteration_single_mistake_is_named(old, new, mistake):
    result = grade_script(ITERATION_CLOSURES.replace(old, new), "cs221")
    assert get_failed_exercises(result) == {"valueIteration": mistake}


@pytest.mark.slow
def test_audit_value_iteration_has_no_gaps():
    assert [gap for audit in audit_suite(get_suite("cs221")) for gap in audit.gaps] == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "difference"),
    [
        ("peeked is not None", "peeked", "In state (2, 0, (1, 2)), action 'Take'"),
        ("-self.peekCost", "-1", "is -1, not -3"),
        ("hand > self", "hand >= self", "next state (4, None, (1, 1)) is 0, not"),
    ],
)
def test_blackjack_single_mistake_shows_first_difference(old, new, difference):
    result = grade_script(BLACKJACK_BRANCHES.replace(old, new), BLACKJACK)
    assert difference in result.exercises[0].feedback.problem.message
    assert result.exercises[0].score == 0


@pytest.mark.slow
@pytest.mark.parametrize("util", [None, b"class MDP: pass\n", b"class MDP: pass\nprint 'old'\n"])
def test_blackjack_last_card_mistake_costs_only_its_exercise(util):
    result = grade_script(LAST_CARD_BUG, BLACKJACK, {"util.py": util} if util else None)
    assert (result.status, result.score) == ("graded", 8)


@pytest.mark.slow
@pytest.mark.parametrize("call", ["self.prepare()", "super().__init__()", "util.MDP.prepare(self)"])
def test_blackjack_failure_that_may_need_missing_base_needs_attention(call):
    source = LAST_CARD_BUG.replace("peekCost):\n", f"peekCost):\n        {call}\n")
    result = grade_script(source, BLACKJACK)
    assert result.status == "attention" and "course module util" in result.cause


def test_new_blackjack_gives_expected_model_only_to_staff(tmp_path):
    write_repositories(BLACKJACK, tmp_path / "staff", "github")
    private_source = (tmp_path / "staff" / BLACKJACK / "blackjack_private.py").read_bytes()
    marker = private_source[private_source.index(b"def list_outcomes(") :][:200]
    paths = [*write_assignment(BLACKJACK, tmp_path / "lab"), *tmp_path.glob("staff/handout/**/*")]
    contents = [path.read_bytes() for path in paths if path.is_file()]
    wheel = zipfile.ZipFile(io.BytesIO(next(tmp_path.rglob("*.whl")).read_bytes()))
    assert not any(marker in content for content in (*contents, *map(wheel.read, wheel.namelist())))
    assert f"grader/assignment/builtin/{BLACKJACK}/blackjack_public.py" in wheel.namelist()


@pytest.mark.slow
def test_staff_pipeline_with_private_tests_passes_audit(tmp_path, monkeypatch):
    write_repositories(BLACKJACK, tmp_path, "gitlab")
    answers = {"BlackjackMDP": BLACKJACK_BRANCHES}
    solution = build_starter_notebook(get_suite(BLACKJACK).assignment, answers)
    (tmp_path / "solution.ipynb").write_bytes(solution)
    command = yaml.safe_load((tmp_path / ".gitlab-ci.yml").read_text())["audit"]["script"][-1]
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(app, shlex.split(command)[1:])
    assert result.exit_code == 0 and "No gaps" in result.output, result.output
