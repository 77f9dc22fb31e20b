"""Weiszfeld's steps towards the geometric median of the rows of a float64 matrix."""

import numpy as np

_SLOPE = 1e-6  # of the weighted mean distance. It has no unit, so it serves updates of any size
_MOST_STEPS = 1000


def average(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.einsum("m,mp->p", weights / weights.sum(), rows)  # not BLAS, whose bits can depend on its threads


def from_the_mean(rows: np.ndarray, weights: np.ndarray, steps: int) -> np.ndarray:
    """A fixed number of smoothed steps (Pillutla et al. 2022). The farther an outlier, the more of it is left."""
    point = average(rows, weights)
    for _ in range(steps):
        point = average(rows, weights / np.maximum(_distances(rows, point), 1e-6))
    return point


def converged(rows: np.ndarray, weights: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Step from `start` until no direction lowers the summed distance."""
    weights, point, tried = weights / weights.sum(), start, set()
    for _ in range(_MOST_STEPS):
        after, nearest = _step(rows, weights, point)
        if after is None:
            break
        # The median is often one of the rows, which the steps would only creep towards.
        if nearest not in tried and _step(rows, weights, rows[nearest])[0] is None:
            return rows[nearest]
        tried.add(nearest)
        point = after
    return point


def _step(rows: np.ndarray, weights: np.ndarray, point: np.ndarray) -> tuple[np.ndarray | None, int]:
    """The next point, or None at the median; and the nearest row. `point` may be a row (Vardi and Zhang 2000)."""
    distances = _distances(rows, point)
    nearest, apart = int(distances.argmin()), distances > 0
    if not apart.any():
        return None, nearest
    pulls = np.divide(weights, distances, out=np.zeros(len(rows)), where=apart)
    move = average(rows, pulls) - point
    pull, hold = pulls.sum() * np.sqrt(np.square(move).sum()), weights[~apart].sum()
    return None if pull - hold <= _SLOPE else point + (1 - hold / pull) * move, nearest


def _distances(rows: np.ndarray, point: np.ndarray) -> np.ndarray:
    from scipy.spatial.distance import cdist

    return cdist(rows, point[None])[:, 0]
