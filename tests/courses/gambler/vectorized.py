import numpy as np


def value_iteration_for_gamblers(p_h, theta=1e-4, discount_factor=1.0):
    capital, stake = np.arange(1, 100)[:, None], np.arange(1, 51)
    is_legal = stake <= np.minimum(capital, 100 - capital)
    win, loss = np.minimum(capital + stake, 100), np.maximum(capital - stake, 0)
    values, delta = np.zeros(101), theta
    while delta >= theta:
        q = (
            p_h * ((win == 100) + discount_factor * values[win])
            + (1 - p_h) * discount_factor * values[loss]
        )
        q = np.where(is_legal, q, -np.inf)
        delta = np.abs(q.max(axis=1) - values[1:100]).max()
        values[1:100] = q.max(axis=1)
    return np.r_[0, 1 + q.argmax(axis=1)], values
