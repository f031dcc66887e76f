def value_iteration_for_gamblers(p_h, theta=1e-4, discount_factor=1.0):
    # The goal's entry stands for its reward, which is not discounted.
    values, policy = [0.0] * 100 + [1 / discount_factor], {}
    while True:
        delta = 0
        for s in range(99, 0, -1):
            stakes = range(1, min(s, 100 - s) + 1)
            value, policy[s] = max(
                (p_h * values[s + a] + (1 - p_h) * values[s - a], a) for a in stakes
            )
            delta = max(delta, abs(discount_factor * value - values[s]))
            values[s] = discount_factor * value
        if delta < theta:
            return policy, values
