from itertools import product

import numpy as np
from scipy.stats import poisson

CUTOFF = 11


def list_outcomes(cars, request_mean, return_mean, is_constant, cutoff):
    """Return the probabilities, rentals and evening cars of one location."""
    requests, returns = np.ogrid[:cutoff, :cutoff]
    return_pmf = returns == return_mean if is_constant else poisson.pmf(returns, return_mean)
    p, rented = poisson.pmf(requests, request_mean) * return_pmf, np.minimum(requests, cars)
    evening = np.minimum(cars - rented + returns, 20)
    return p.sum(), (p * rented).sum(), np.bincount(evening.ravel(), p.ravel(), 21)


def expected_return(state, action, state_value, constant_returned_cars):
    i, j = min(state[0] - action, 20), min(state[1] + action, 20)
    mass1, rented1, next1 = list_outcomes(i, 3, 3, constant_returned_cars, CUTOFF)
    mass2, rented2, next2 = list_outcomes(j, 4, 2, constant_returned_cars, CUTOFF)
    reward = 10 * (rented1 * mass2 + rented2 * mass1) - 2 * abs(action)
    return reward + 0.9 * next1 @ state_value @ next2


def solve_car_rental(move_cost=2, theta=1e-4):
    first = [list_outcomes(cars, 3, 3, False, 30) for cars in range(21)]
    second = [list_outcomes(cars, 4, 2, False, 30) for cars in range(21)]
    pairs, states = list(product(first, second)), list(product(range(21), repeat=2))
    transitions = np.array([np.outer(a[2], b[2]).ravel() for a, b in pairs])
    rewards = np.array([10 * (a[1] + b[1]) for a, b in pairs])

    def get_morning(state, move):
        return 21 * min(state[0] - move, 20) + min(state[1] + move, 20)

    policy = dict.fromkeys(states, 0)
    while True:
        rows = [get_morning(*item) for item in policy.items()]
        costs = move_cost * np.abs(list(policy.values()))
        values = np.linalg.solve(np.eye(441) - 0.9 * transitions[rows], rewards[rows] - costs)
        morning_values = rewards + 0.9 * transitions @ values
        improved = {
            s: max(
                range(-min(s[1], 5), min(s[0], 5) + 1),
                key=lambda move, s=s: morning_values[get_morning(s, move)] - move_cost * abs(move),
            )
            for s in states
        }
        if improved == policy:
            return values.reshape(21, 21), policy
        policy = improved
