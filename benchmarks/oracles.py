"""Time the oracles beside quantecon's on a 100x100 lake, and solve a lake of a million states.

    python benchmarks/oracles.py [--side 100] [--large-side 1000] [--repeats 5]

Exits 1 if a target is missed. Needs the `test` extra, and Linux or macOS for the peak memory.
"""

import argparse
import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import reference

GAMMA = 0.99
MAX_ERROR = 1e-8
MIN_SPEEDUP = 2
MAX_MEMORY_BYTES = 2e9
SOLVERS = ("value_iteration", "policy_iteration")


def build_lake(side, hole_fraction):
    """Return a `side` x `side` FrozenLake in which about `hole_fraction` of squares are holes."""
    letters = np.where(np.random.default_rng(0).random((side, side)) < hole_fraction, "H", "F")
    # Keep holes from enclosing the start or the goal.
    letters[:3, :3] = letters[-3:, -3:] = "F"
    letters[0, 0], letters[-1, -1] = "S", "G"
    return reference.frozen_lake(["".join(row) for row in letters])


def solve_mdp(mdp, solver):
    """Solve `mdp` to within MAX_ERROR with the reference algorithm named `solver`."""
    if solver == "value_iteration":
        return reference.value_iteration(mdp, GAMMA, MAX_ERROR * (1 - GAMMA) / GAMMA)
    return reference.policy_iteration(mdp, GAMMA)


def compute_error_bound(mdp, values):
    """Return a bound on the distance of `values` from V*, from the Bellman residual on `mdp`."""
    return reference.largest_change(values, reference.bellman_backup(mdp, values, GAMMA)) / (
        1 - GAMMA
    )


def build_quantecon_model(mdp):
    """Return `mdp` in quantecon's sparse form, with its fastest row order and index type."""
    from quantecon.markov import DiscreteDP
    from scipy.sparse import csr_matrix

    outcomes = mdp.outcomes
    pair_count = mdp.n_states * mdp.n_actions
    indices = (outcomes.state * mdp.n_actions + outcomes.action, outcomes.next_state)
    transitions = csr_matrix((outcomes.probability, indices), shape=(pair_count, mdp.n_states))
    return DiscreteDP(
        mdp.rewards.ravel(), transitions, GAMMA, *np.divmod(np.arange(pair_count), mdp.n_actions)
    )


def build_quantecon_call(peer, mdp, solver):
    """Return a function that runs `solver` on the model `peer` until `mdp` is within MAX_ERROR."""
    if solver == "value_iteration":
        # quantecon guarantees epsilon / 2, so this equals the reference's stopping threshold.
        return lambda: peer.value_iteration(epsilon=2 * MAX_ERROR, max_iter=100_000)
    # Its policy iteration can cycle between tied actions, so cap it at the iterations it needs.
    iteration_count, values = 1, peer.evaluate_policy(peer.compute_greedy(peer.s_wise_max(peer.R)))
    while compute_error_bound(mdp, values) >= MAX_ERROR:
        iteration_count, values = (
            iteration_count + 1,
            peer.evaluate_policy(peer.compute_greedy(values)),
        )
    return lambda: peer.policy_iteration(max_iter=iteration_count)


def time_calls(runs, repeats):
    """Return the result and minimum CPU time of each of `runs`, interleaved `repeats` times."""
    results = [run() for run in runs]  # also warms up caches and the JIT compiler
    seconds = np.zeros((repeats, len(runs)))
    for repeat, index in np.ndindex(seconds.shape):
        start = time.process_time()
        runs[index]()
        seconds[repeat, index] = time.process_time() - start
    return results, seconds.min(axis=0)


def compare_solvers(side, hole_fraction, solver, repeats):
    """Time `solver` in both libraries on one lake, and return whether the targets are met."""
    mdp = build_lake(side, hole_fraction)
    runs = [
        lambda: solve_mdp(mdp, solver),
        build_quantecon_call(build_quantecon_model(mdp), mdp, solver),
    ]
    (solution, peer_solution), (reference_seconds, peer_seconds) = time_calls(runs, repeats)
    error = compute_error_bound(mdp, solution.values)
    peer_error = compute_error_bound(mdp, peer_solution.v)
    print(
        f"{side}x{side}, {hole_fraction:.0%} holes, {solver}: "
        f"{peer_seconds / reference_seconds:.1f} times as fast\n"
        f"    reference {reference_seconds:.3f} s, {solution.iterations} iterations, "
        f"error below {error:.1e}\n"
        f"    quantecon {peer_seconds:.3f} s, {peer_solution.num_iter} iterations, "
        f"error below {peer_error:.1e}"
    )
    return peer_seconds >= MIN_SPEEDUP * reference_seconds and error < MAX_ERROR


def solve_large_lake(side, solver):
    """Run `solver` on a `side` x `side` lake, and return whether the memory target is met."""
    start = time.process_time()
    mdp = build_lake(side, 0.1)
    error = compute_error_bound(mdp, solve_mdp(mdp, solver).values)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    print(
        f"{mdp.n_states:,} states, {solver}: {time.process_time() - start:.1f} s, "
        f"peak {peak / 1e9:.2f} GB, error below {error:.1e}",
        flush=True,
    )
    return peak < MAX_MEMORY_BYTES and error < MAX_ERROR


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--side", type=int, default=100, help="the width of the lake that both libraries solve"
    )
    parser.add_argument(
        "--large-side",
        type=int,
        default=1000,
        help="the width of the lake whose memory is measured",
    )
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()

    print(f"CPU seconds at gamma {GAMMA}")
    targets_met = [
        compare_solvers(options.side, holes, solver, options.repeats)
        for holes in (0.02, 0.1, 0.2)
        for solver in SOLVERS
    ]
    sys.stdout.flush()
    # A new process for each solver, so that the peak is its own.
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        targets_met += [
            pool.submit(solve_large_lake, options.large_side, solver).result() for solver in SOLVERS
        ]
    print("Every target is met." if all(targets_met) else "A target is missed.")
    return 0 if all(targets_met) else 1


if __name__ == "__main__":
    sys.exit(main())
