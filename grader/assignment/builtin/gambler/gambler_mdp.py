"""The dynamics of the gambler's problem. Graded code cannot import this file."""

GOAL = 100

Table = list[list[list[tuple[float, int, float, bool]]]]


def build_mdp(p_h: float) -> Table:
    """Return the outcomes by capital and by stake, from 1, if heads has the probability `p_h`."""
    return [
        [
            [
                (probability, after, float(after == GOAL), after in (0, GOAL))
                for probability, after in ((p_h, capital + stake), (1 - p_h, capital - stake))
            ]
            for stake in range(1, min(capital, GOAL - capital) + 1)
        ]
        for capital in range(GOAL + 1)
    ]
