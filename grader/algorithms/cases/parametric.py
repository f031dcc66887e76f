"""Cases of a problem given by parameters. Students code its dynamics, so no MDP is generated.

Hidden cases call the instructor's function with other parameter values instead.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product

import numpy as np

import reference
from grader.algorithms.cases.environments import build_instance
from grader.algorithms.cases.public import build_public_cases, get_tight_threshold
from grader.algorithms.cases.random_inputs import add_random_tables
from grader.algorithms.cases.ties import remove_ties
from grader.algorithms.mdp_data import get_mdp
from grader.algorithms.registry import build_case, get_case_options
from grader.algorithms.spec import IllConditionedCaseError
from grader.assignment.schema import Assignment, Exercise
from grader.errors import InputError
from grader.suite import Case, CaseInputs, ProblemInstance

_MAX_ATTEMPTS = 10
_DECIMALS = 4  # of a drawn parameter


def build_public_parameter_cases(
    exercise: Exercise, instances: Sequence[ProblemInstance]
) -> list[Case]:
    """Return the public cases of `exercise` on those of `instances` that it can tell apart."""
    cases = build_public_cases(exercise, list(_select_instances(exercise, instances).values()))
    rng = np.random.default_rng(0)
    return [Case(_sample_states(case.inputs, rng), case.expected) for case in cases]


def build_hidden_parameter_cases(
    exercise: Exercise, assignment: Assignment, instances: Sequence[ProblemInstance], seed: int
) -> list[Case]:
    """Return hidden cases of `exercise` on variations of `instances`, drawn from `seed`.

    Raises InputError if the ranges in `assignment` give no case on which answers must succeed.
    """
    rng, cases = np.random.default_rng(abs(seed)), []
    handouts = list(_select_instances(exercise, instances).items())
    for draw_index in range(max(assignment.unseen.count, len(handouts))):
        index, handout = handouts[draw_index % len(handouts)]
        for _ in range(_MAX_ATTEMPTS):
            instance = _draw_instance(exercise, assignment, index, handout, rng)
            with suppress(IllConditionedCaseError, reference.NotConverged):
                cases += _build_cases(exercise, instance, handout, rng, draw_index)
                break
        else:
            raise InputError(
                f"environments[{index + 1}].hidden_parameters: a correct {exercise.algorithm} is "
                f"not guaranteed to converge for these values at gammas={list(exercise.gammas)}. "
                "Narrow the ranges, or lower the gammas."
            )
    return cases


def _select_instances(
    exercise: Exercise, instances: Sequence[ProblemInstance]
) -> dict[int, ProblemInstance]:
    """Return, by index, the `instances` that differ from the first only in passed parameters."""

    def list_constants(instance: ProblemInstance) -> dict[str, object]:
        items = (instance.parameters or {}).items()
        return {name: value for name, value in items if name not in exercise.parameter_names}

    constants = list_constants(instances[0])
    return {i: each for i, each in enumerate(instances) if list_constants(each) == constants}


def _draw_instance(
    exercise: Exercise,
    assignment: Assignment,
    index: int,
    handout: ProblemInstance,
    rng: np.random.Generator,
) -> ProblemInstance:
    """Return environment `index` with new values of the parameters that `exercise` takes."""
    settings = assignment.environments[index]
    drawn = {
        name: int(rng.integers(low, high, endpoint=True))
        if isinstance(low, int) and isinstance(high, int)
        else float(np.clip(round(rng.uniform(low, high), _DECIMALS), low, high))
        for name, (low, high) in settings.hidden_parameters.items()
        if name in exercise.parameter_names
    }
    if not drawn:
        return handout
    settings = settings.model_copy(update={"parameters": (settings.parameters or {}) | drawn})
    return build_instance(settings, assignment, f"environments[{index + 1}].hidden_parameters")


def _build_cases(
    exercise: Exercise,
    instance: ProblemInstance,
    handout: ProblemInstance,
    rng: np.random.Generator,
    draw_index: int,
) -> list[Case]:
    mdp = get_mdp(instance.mdp)
    if get_case_options(exercise).can_cycle:
        remove_ties(instance, exercise.gammas, lambda _: True)
    threshold = get_tight_threshold(mdp.n_states) if exercise.has_input("threshold") else None
    # Small values expose errors in the rewards, and large ones errors in the transitions.
    scale = max(1.0, float(np.abs(mdp.rewards).max()))
    bounds = (scale / 10, scale * 10) if exercise.has_input("values") else (scale,)
    cases = []
    for index, (gamma, bound) in enumerate(product(exercise.gammas, bounds), draw_index):
        inputs = CaseInputs(exercise, instance, handout, gamma, threshold)
        inputs = add_random_tables(inputs, rng, (-bound, bound), index)
        cases.append(build_case(_sample_states(inputs, rng)))
    return cases


def _sample_states(inputs: CaseInputs, rng: np.random.Generator) -> CaseInputs:
    """Return `inputs` with only `sampled_states` graded states, the corners of the shape first."""
    instance, count = inputs.instance, inputs.exercise.sampled_states
    if count is None:
        return inputs
    shape = instance.state_shape or (instance.mdp.n_states,)
    corners = [np.ravel_multi_index(c, shape) for c in product(*((0, n - 1) for n in shape))]
    order = dict.fromkeys(map(int, [*corners, *rng.permutation(instance.mdp.n_states)]))
    states = tuple(state for state in order if instance.value_mask[state])[:count]
    return replace(inputs, instance=replace(instance, sampled_states=states))
