"""The exact dynamics of Jack's car rental. Graded code cannot import this file."""

import math
from typing import Any

import numpy as np

MAX_CARS, MAX_MOVE, RENTAL_REWARD = 20, 5, 10
REQUEST_MEANS, RETURN_MEANS = (3, 4), (3, 2)


def build_mdp(constant_returned_cars: bool, move_cost: float) -> dict[str, Any]:
    """Return the MDP's arrays. State (i, j) is 21 * i + j, and a move of m cars is action m + 5."""
    (first, first_rentals), (second, second_rentals) = (
        _build_location(*means, constant_returned_cars)
        for means in zip(REQUEST_MEANS, RETURN_MEANS, strict=True)
    )
    n_states, n_actions = (MAX_CARS + 1) ** 2, 2 * MAX_MOVE + 1
    transitions = np.zeros((n_states, n_actions, n_states))
    rewards = np.zeros((n_states, n_actions))
    for state, (i, j) in enumerate(np.ndindex(MAX_CARS + 1, MAX_CARS + 1)):
        for move in range(-min(j, MAX_MOVE), min(i, MAX_MOVE) + 1):
            first_cars, second_cars = min(i - move, MAX_CARS), min(j + move, MAX_CARS)
            joint_probabilities = np.outer(first[first_cars], second[second_cars])
            transitions[state, move + MAX_MOVE] = joint_probabilities.ravel()
            rentals = first_rentals[first_cars] + second_rentals[second_cars]
            rewards[state, move + MAX_MOVE] = RENTAL_REWARD * rentals - move_cost * abs(move)
    return {"transitions": transitions, "rewards": rewards}


def _build_location(request_mean: int, return_mean: int, is_constant: bool) -> tuple[Any, Any]:
    """Return P(cars in the evening) and the expected rentals, by the cars in the morning."""
    renting, returning = np.zeros((2, MAX_CARS + 1, MAX_CARS + 1))
    for cars in range(MAX_CARS + 1):
        renting[cars, : cars + 1] = _compute_capped_poisson(request_mean, cars)[::-1]
        if is_constant:
            returning[cars, min(cars + return_mean, MAX_CARS)] = 1
        else:
            returning[cars, cars:] = _compute_capped_poisson(return_mean, MAX_CARS - cars)
    counts = np.arange(MAX_CARS + 1)
    return renting @ returning, counts - renting @ counts


def _compute_capped_poisson(mean: float, cap: int) -> list[float]:
    """Return the distribution of min(N, `cap`), where N is Poisson with `mean`."""
    probabilities = [math.exp(-mean) * mean**n / math.factorial(n) for n in range(cap)]
    return [*probabilities, max(0.0, 1 - math.fsum(probabilities))]
