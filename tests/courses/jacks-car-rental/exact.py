from functools import cache
from math import exp, factorial

import numpy as np


@cache
def build_location(request_mean, return_mean, is_constant):
    def list_counts(mean):
        return [(n, exp(-mean) * mean**n / factorial(n)) for n in range(30)]

    transitions, rewards = np.zeros((21, 21)), np.zeros(21)
    returns = [(return_mean, 1)] if is_constant else list_counts(return_mean)
    for cars in range(21):
        for requests, p in list_counts(request_mean):
            rented = min(cars, requests)
            rewards[cars] += p * 10 * rented
            for returned, q in returns:
                transitions[cars, min(cars - rented + returned, 20)] += p * q
    return transitions, rewards


def compute_morning_values(values, is_constant):
    (transitions1, rewards1), (transitions2, rewards2) = (
        build_location(3, 3, is_constant),
        build_location(4, 2, is_constant),
    )
    return rewards1[:, None] + rewards2 + 0.9 * transitions1 @ values @ transitions2.T


def expected_return(state, action, state_value, constant_returned_cars):
    morning = compute_morning_values(state_value, constant_returned_cars)
    return morning[min(state[0] - action, 20), min(state[1] + action, 20)] - 2 * abs(action)


def solve_car_rental(move_cost=2, theta=1e-4):
    i, j, move = np.ogrid[:21, :21, -5:6]
    values, delta = np.zeros((21, 21)), theta
    while delta >= theta:
        q = compute_morning_values(values, False)[(i - move).clip(0, 20), (j + move).clip(0, 20)]
        q = np.where((move <= i) & (-move <= j), q - move_cost * abs(move), -np.inf)
        values, delta = q.max(axis=2), abs(q.max(axis=2) - values).max()
    return values, q.argmax(axis=2) - 5
