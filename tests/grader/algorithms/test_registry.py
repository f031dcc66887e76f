"""Properties that every registered algorithm must have."""

import inspect
import subprocess
import sys

import numpy as np
import pytest

import reference
from grader.algorithms.mdp_data import export_mdp
from grader.algorithms.registry import ALGORITHMS, MISTAKES, build_case, get_spec
from grader.assignment.schema import Exercise
from grader.errors import InputError
from grader.suite import CaseInputs, ProblemInstance

STUBBED = [name for name, spec in ALGORITHMS.items() if spec.dependency_stub]


def build_exercise(algorithm):
    return Exercise(name="solve", algorithm=algorithm, arguments={}, returns=("values",))


@pytest.mark.parametrize("algorithm", STUBBED)
@pytest.mark.parametrize("rewards", ["state", "transition"])
@pytest.mark.parametrize("threshold", [None, 1e-9])
def test_dependency_stub_source_matches_reference(algorithm, rewards, threshold):
    rng = np.random.default_rng(0)
    mdp = reference.random_mdp(rng, 6, 3, rewards=rewards)
    arguments = {
        "gamma": 0.8,
        "threshold": threshold,
        "steps": 3,
        "values": rng.normal(size=6),
        "q_values": rng.normal(size=(6, 3)),
        "policy": rng.dirichlet(np.ones(3), 6),
    }
    instance = ProblemInstance("an MDP", export_mdp(mdp), ("a", "b", "c"))
    case = build_case(CaseInputs(build_exercise(algorithm), instance, instance, **arguments))
    namespace = {"np": np}
    exec(ALGORITHMS[algorithm].build_traits().stub_source, namespace)
    stub = namespace["compute_stub"]
    names = list(inspect.signature(stub).parameters)[2:]
    for state in (slice(None), 2) if "state" in names else (slice(None),):
        inputs = arguments | {"state": state}
        [(output, table)] = stub(mdp.dense(), mdp.rewards, *(inputs[n] for n in names)).items()
        np.testing.assert_allclose(table, case.expected.accepted[output][0][state], atol=1e-7)


def test_get_spec_unknown_algorithm_raises():
    with pytest.raises(InputError, match=r"exercises\[solve\].algorithm: `sarsa` is unknown"):
        get_spec(build_exercise("sarsa"))


def test_mistakes_same_id_has_one_title_and_hint():
    for spec in ALGORITHMS.values():
        for mistake in spec.mistakes:
            assert MISTAKES[mistake.id] == (mistake.title, mistake.hint)


def test_load_assignment_imports_neither_scipy_nor_gymnasium_nor_grading():
    source = (
        "import sys\n"
        "sys.modules.update(dict.fromkeys(['scipy', 'gymnasium', 'grader.grading']))\n"
        "from grader.algorithms.loading import load_assignment\n"
        "print(load_assignment('inf581').rewards)"
    )
    assert subprocess.check_output([sys.executable, "-c", source], text=True) == "state\n"
