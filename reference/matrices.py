"""Matrices with one column per state: dense when small, sparse when large.

No other module depends on the format. SciPy is imported only for large matrices, because importing
it takes longer than solving a thousand small MDPs.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from scipy.sparse import coo_array, csr_array, dia_array

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.integer[Any]]
Bools: TypeAlias = NDArray[np.bool_]
Matrix: TypeAlias = "Floats | csr_array[np.float64]"

MAX_DENSE_STATES = 128
MIN_DENSE_FILL = 1 / 4
# An entry on a stored diagonal is multiplied about three times as fast as one in a short CSR row,
# and an entry outside those diagonals more slowly.
MIN_DIAGONAL_FILL = 1 / 3
MAX_RESIDUAL_FRACTION = 0.1


def build_dense_matrix(
    entries: Floats, rows: Ints, columns: Ints, shape: tuple[int, int]
) -> Floats:
    """Return an array of `shape` with `entries` at (`rows`, `columns`). Duplicates are summed."""
    indices = np.ravel_multi_index((rows, columns), shape)
    return (
        np.bincount(indices, entries, shape[0] * shape[1])
        .astype(np.float64, copy=False)
        .reshape(shape)
    )


def build_matrix(entries: Floats, rows: Ints, columns: Ints, shape: tuple[int, int]) -> Matrix:
    """Return the same as `build_dense_matrix`, but sparse if it is wide and mostly zero."""
    if shape[1] <= MAX_DENSE_STATES or len(entries) >= MIN_DENSE_FILL * shape[0] * shape[1]:
        return build_dense_matrix(entries, rows, columns, shape)
    from scipy.sparse import csr_array

    sparse = csr_array((entries, (rows.astype(np.int32), columns.astype(np.int32))), shape=shape)
    sparse.eliminate_zeros()
    return sparse


@dataclass(frozen=True, eq=False)
class Banded:
    """A grid's matrix. A move adds a constant to the state, so most entries lie on diagonals."""

    diagonals: "dia_array[np.float64]"
    residual: "coo_array[np.float64, tuple[int, int]]"

    def __matmul__(self, vector: Floats | Bools) -> Floats:
        product = np.asarray(self.diagonals @ vector)
        rows, columns = self.residual.coords
        np.add.at(product, rows, self.residual.data * vector.take(columns))
        return product

    def tocoo(self) -> "coo_array[np.float64, tuple[int, int]]":
        return (self.diagonals.tocsr() + self.residual.tocsr()).tocoo()


def optimize_storage(plain: Matrix) -> "Matrix | Banded":
    """Return `plain`, stored by diagonals if well-filled ones hold nearly all of its entries."""
    if isinstance(plain, np.ndarray):
        return plain
    from scipy.sparse import coo_array, dia_array

    entries, (height, width) = plain.tocoo(), plain.shape
    diagonal = entries.col - entries.row + height
    filled = np.bincount(diagonal, minlength=height + width) >= MIN_DIAGONAL_FILL * width
    on = filled[diagonal]
    if (~on).sum() >= MAX_RESIDUAL_FRACTION * entries.nnz:
        return plain
    bands = build_dense_matrix(
        entries.data[on],
        (filled.cumsum() - 1)[diagonal[on]],
        entries.col[on],
        (filled.sum(), width),
    )
    return Banded(
        dia_array((bands, np.flatnonzero(filled) - height), shape=plain.shape),
        coo_array((entries.data[~on], (entries.row[~on], entries.col[~on])), shape=plain.shape),
    )


def solve_values(chain: Matrix, rewards: Floats) -> Floats:
    """The V for which V = rewards + chain V. Raises LinAlgError unless there is exactly one."""
    if isinstance(chain, np.ndarray):
        return np.asarray(np.linalg.solve(np.eye(len(rewards)) - chain, rewards), dtype=np.float64)
    from scipy.sparse import csc_array, eye_array
    from scipy.sparse.linalg import splu

    try:
        # Narrow panels suit rows this short: less time and far less working memory.
        factors = splu(csc_array(eye_array(len(rewards)) - chain), panel_size=1, relax=1)
    except RuntimeError as error:
        raise np.linalg.LinAlgError(str(error)) from error
    return np.asarray(factors.solve(rewards), dtype=np.float64)


def build_linear_sweep(
    chain: Matrix, rewards: Floats, *, in_place: bool = False, backwards: bool = False
) -> Callable[[Floats], Floats]:
    """Return the function that maps V to rewards + chain V, with the options of `sweep`.

    In place, the triangle T of `chain` that holds the states already visited multiplies the new
    values, so a sweep solves the triangular system (I - T) V' = rewards + (chain - T) V.
    """
    if not in_place:
        return lambda values: rewards + chain @ values
    if isinstance(chain, np.ndarray):
        triangle = np.triu(chain, 1) if backwards else np.tril(chain, -1)
        inverse = np.linalg.inv(np.eye(len(rewards)) - triangle)
        return build_linear_sweep(inverse @ (chain - triangle), inverse @ rewards)
    from scipy.sparse import csc_array, eye_array, tril, triu
    from scipy.sparse.linalg import splu

    visited = triu(chain, 1) if backwards else tril(chain, -1)
    # Without reordering and pivoting, a triangular matrix is its own factor.
    factors = splu(csc_array(eye_array(len(rewards)) - visited), "NATURAL", diag_pivot_thresh=0)
    remainder = chain - visited
    return lambda values: np.asarray(factors.solve(rewards + remainder @ values), np.float64)


def compute_distances(chain: Matrix, targets: Bools) -> Floats:
    """Return the distance in `chain` from each state to `targets`; infinite if unreachable."""
    if not isinstance(chain, np.ndarray):
        from scipy.sparse.csgraph import dijkstra

        return dijkstra(chain.T, indices=np.flatnonzero(targets), unweighted=True, min_only=True)
    steps = np.full(len(targets), np.inf)
    frontier, distance = targets, 0
    while frontier.any():
        steps[frontier] = distance
        frontier, distance = (chain @ frontier > 0) & np.isinf(steps), distance + 1
    return steps


def split_by_state(
    transitions: "Matrix | Banded", rewards: Floats
) -> list[tuple[Ints | slice, Floats]]:
    """Return `(columns, block)` for each state: `block @ [*V, 1][columns]` is its row of Q."""
    n_states, n_actions = rewards.shape
    if isinstance(transitions, np.ndarray):
        by_state = transitions.reshape(n_actions, n_states, n_states).swapaxes(0, 1)
        return [
            (slice(None), block) for block in np.ascontiguousarray(np.dstack([by_state, rewards]))
        ]
    sparse = transitions.tocoo()
    action, state = np.divmod(sparse.row, n_states)
    ends = np.cumsum(np.bincount(state, minlength=n_states))
    blocks: list[tuple[Ints | slice, Floats]] = []
    for state_rewards, indices in zip(rewards, np.split(np.argsort(state), ends[:-1]), strict=True):
        block = np.zeros((n_actions, len(indices) + 1))
        block[action[indices], np.arange(len(indices))] = sparse.data[indices]
        block[:, -1] = state_rewards
        blocks.append((np.append(sparse.col[indices], n_states), block))
    return blocks
