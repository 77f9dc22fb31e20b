"""Pillutla, Kakade and Harchaoui (2022). Robust aggregation for federated learning: Weiszfeld's steps."""

from typing import Annotated

import jax
import numpy as np
from pydantic import Field

from fedjax_sim._options import checked
from fedjax_sim.algorithms.defences._cohort import Cohort, average, median_of, weighs_equally
from fedjax_sim.algorithms.local_rule import Tree

_SLOPE = 1e-6  # of the weighted mean distance. It has no unit, so it serves updates of any size
_MOST_STEPS = 1000


@weighs_equally("by default")
@checked
def geometric_median(
    updates: Tree, weights: jax.Array, *, iterations: Annotated[int, Field(ge=1, le=10_000)] | None = None
) -> Tree:
    """The point with the least summed distance to the updates (Pillutla et al. 2022).

    With `iterations` it is the paper's approximation: that many of Weiszfeld's steps from the mean.
    """
    rows, shares, _, unflatten = Cohort.of(updates, weights)
    finite = np.isfinite(rows).all(axis=1)
    if not finite.any():
        return unflatten(rows[0])
    rows, shares = rows[finite], shares[finite]
    if iterations:
        return unflatten(_from_the_mean(rows.astype(np.float64), shares, iterations))
    start = median_of(rows)  # which no minority can drag away
    return unflatten(_converged(rows.astype(np.float64), shares, start))


def _from_the_mean(rows: np.ndarray, weights: np.ndarray, steps: int) -> np.ndarray:
    """A fixed number of smoothed steps (Pillutla et al. 2022). The farther an outlier, the more of it is left."""
    point = average(rows, weights)
    for _ in range(steps):
        point = average(rows, weights / np.maximum(_distances(rows, point), 1e-6))
    return point


def _converged(rows: np.ndarray, weights: np.ndarray, start: np.ndarray) -> np.ndarray:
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
