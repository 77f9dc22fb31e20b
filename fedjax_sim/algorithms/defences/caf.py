"""Allouah, Guerraoui and Stephan (2025). The covariance bound-agnostic filter."""

import jax
import numpy as np

from fedjax_sim._options import Whole, checked
from fedjax_sim.algorithms.defences._cohort import Cohort, average, norms, squared_distances, weighs_equally
from fedjax_sim.algorithms.local_rule import Tree


@weighs_equally("always")
@checked
def caf(updates: Tree, weights: jax.Array, *, f: Whole) -> Tree:
    """A mean that weighs down the updates far along the axis of most variance (Allouah et al. 2025)."""
    cohort = Cohort.of(updates, weights)
    m = cohort.require(2 * f + 1, f"caf with f = {f}", "2f + 1")
    squared, c = squared_distances(cohort.rows), np.isfinite(norms(cohort.rows)).astype(float)
    if not c.any():
        return cohort.unflatten(cohort.rows[0])
    best, least = c.copy(), np.inf
    while c.sum() > m - 2 * f:
        live = np.flatnonzero(c)
        variance, along = _top_axis(squared[np.ix_(live, live)], c[live] / c.sum())
        if variance < least:
            best, least = c.copy(), variance
        if variance <= 0:
            break
        c[live] *= 1 - along**2 / np.max(along**2)
    return cohort.unflatten(average(cohort.rows, best))


def _top_axis(squared: np.ndarray, shares: np.ndarray) -> tuple[float, np.ndarray]:
    """The largest eigenvalue of the weighted covariance, and a multiple of each row's place along its eigenvector."""
    to_all = squared @ shares
    gram = (to_all[:, None] + to_all - squared - shares @ to_all) / 2  # of the rows less their weighted mean
    roots = np.sqrt(shares)
    values, vectors = np.linalg.eigh(roots[:, None] * gram * roots)
    return values[-1], gram @ (roots * vectors[:, -1])
