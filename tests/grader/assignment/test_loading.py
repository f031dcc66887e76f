import re
from pathlib import Path
from typing import get_args

import pytest

from grader.algorithms.loading import load_assignment
from grader.algorithms.registry import ALGORITHMS, MISTAKES
from grader.algorithms.suite_building import build_suite
from grader.assignment import roles, schema
from grader.assignment.loading import find_assignment
from grader.errors import InputError

VALID_TOML = find_assignment("udacity").read_text(encoding="utf-8")
LAKE = 'id = "FrozenLake-v1"'


def load_text(tmp_path, text, encoding="utf-8"):
    (tmp_path / "assignment.toml").write_bytes(text.encode(encoding))
    return load_assignment(None, tmp_path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "points = 2",
            "pionts = 2",
            r"exercises\[policy_evaluation\].pionts: .* did you mean `points`",
        ),
        (
            "points = 2",
            "points = -2",
            r"exercises\[policy_evaluation\].points: .* greater than or equal to 0; got -2",
        ),
        ('rewards = "transition"', "", "rewards: this is required"),
        (
            'algorithm = "q_from_v"',
            'algorithm = "q_from_V"',
            r"exercises\[q_from_v\].algorithm: `q_from_V` .* did you mean `q_from_v`",
        ),
        (
            'theta = "threshold"',
            'theta = "treshold"',
            "arguments: `treshold` .* did you mean `threshold`",
        ),
        ('V = "values", s', "s", 'needs a parameter with the role "values"'),
        ('returns = ["action_values"]', 'returns = ["policy"]', "returns: `policy` is not valid"),
        (
            'builds_on = ["q_from_v"]',
            'builds_on = ["policy_iteration"]',
            "builds_on: .* is a cycle",
        ),
        ("points = 2", "credit = { gamma-ignord = 1 }", "credit: .* did you mean `gamma-ignored`"),
        ('name = "q_from_v"', 'name = "policy_evaluation"', "used twice"),
        ("points = 2", "points = ", "can't be read as TOML.*line"),
        (LAKE, 'id = "FrozenLak-v1"', r"environments\[1\]: .*FrozenLake"),
        (LAKE, 'id = "CartPole-v1"', r"environments\[1\]: .*table"),
        (LAKE, LAKE + '\noptions = { map_name = "9x9" }', r"environments\[1\]: .*`options`"),
        (LAKE, "outcomes = [[0, 0, 0.5, 1, 1, true]]", r"environments\[1\]: .*Fix `outcomes`"),
        ("gammas = [0.9, 0.95]", "gammas = [1]", r"gammas=\[1.0\]: .* not guaranteed .* Remove 1"),
        ("theta = 1e-8", "theta = 5", r"defaults.theta: .* in \(0, 1\); got 5"),
    ],
)
def test_load_assignment_invalid_setting_reports_key_and_fix(tmp_path, old, new, message):
    assert old in VALID_TOML
    with pytest.raises(InputError, match=message):
        build_suite(load_text(tmp_path, VALID_TOML.replace(old, new, 1)), 0)


def test_load_assignment_generic_and_algorithm_problems_are_reported_together(tmp_path):
    text = VALID_TOML.replace("theta = 1e-8", "theta = 5", 1).replace(
        'm = "q_from_v"', 'm = "sarsa"'
    )
    with pytest.raises(InputError) as error:
        load_text(tmp_path, text)
    keys = [line.partition(":")[0].strip() for line in str(error.value).splitlines()[1:]]
    assert keys == ["exercises[policy_evaluation].defaults.theta", "exercises[q_from_v].algorithm"]


def test_load_assignment_bom_and_crlf_are_accepted(tmp_path):
    assert load_text(tmp_path, VALID_TOML.replace("\n", "\r\n"), "utf-8-sig") == load_assignment(
        "udacity"
    )


def test_load_assignment_utf16_or_unknown_name_raises(tmp_path):
    with pytest.raises(InputError, match="Save it as UTF-8"):
        load_text(tmp_path, VALID_TOML, "utf-16")
    with pytest.raises(InputError, match=r"inf581, .*russell-norvig, .*udacity"):
        load_assignment("inf851")


def test_manual_lists_every_setting_role_algorithm_and_mistake():
    pages = (
        Path(__file__).parents[3] / "docs" / name
        for name in ("assignments.md", "pytest-exercises.md")
    )
    manual = "".join(page.read_text(encoding="utf-8") for page in pages)
    settings = {
        name for table in schema.Settings.__subclasses__() for name in table.model_fields
    } - {"files", "sources"}
    literals = (roles.Provided, roles.Returned)
    words = {word for literal in literals for word in get_args(literal)} | {*roles.INPUT_BY_ROLE}
    assert (settings | words | {*ALGORITHMS, *MISTAKES}) - set(
        re.findall(r"`\[*([\w?-]+)\]*`", manual)
    ) == set()


def test_find_assignment_local_directory_with_built_in_name_is_not_ignored(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    built_in, local = find_assignment("UDACITY"), tmp_path / "UDACITY/assignment.toml"
    local.parent.mkdir()
    assert find_assignment("UDACITY") == built_in
    local.write_bytes(built_in.read_bytes())
    assert find_assignment("UDACITY").samefile(local)
    local.write_text(f"handout_share = 1\n{VALID_TOML}", encoding="utf-8")
    with pytest.raises(
        InputError, match=r"Give \./UDACITY for the local assignment, or .*udacity\.toml"
    ):
        find_assignment("UDACITY")
    assert find_assignment("./UDACITY").samefile(local)
    assert find_assignment(str(built_in)) == built_in


def test_load_assignment_invalid_only_item_reports_no_empty_list(tmp_path):
    (tmp_path / "a.toml").write_text(
        'title = "A"\nrewards = "state"\nenvironments = []\n[[exercises]]\nname = "f"\n'
        'algorithm = "value_iteration"\narguments = {}\nreturns = ["valeus"]\n'
    )
    with pytest.raises(InputError) as error:
        load_assignment(str(tmp_path / "a.toml"))
    keys = [line.split(":")[0].strip() for line in str(error.value).splitlines()[1:]]
    assert keys == ["environments", "exercises[f].returns[1]"]
