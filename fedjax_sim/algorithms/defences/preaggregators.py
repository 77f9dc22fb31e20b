"""Steps before an aggregator. Each maps updates to updates, so they can be chained."""

import jax
import numpy as np

from fedjax_sim._options import Count, Positive, Whole, checked
from fedjax_sim.algorithms.defences._cohort import Cohort, clipped, norms, squared_distances
from fedjax_sim.algorithms.local_rule import Tree


@checked
def clip(updates: Tree, weights: jax.Array, *, radius: Positive = 1.0) -> Tree:
    """Shortens each update to a norm of at most `radius`."""
    cohort = Cohort.of(updates, weights)
    return cohort.replaced_by(clipped(cohort.rows, radius))


@checked
def arc(updates: Tree, weights: jax.Array, *, f: Whole) -> Tree:
    """Adaptive robust clipping: the ⌊2f(m − f)/m⌋ longest updates are cut to the next one (Allouah et al. 2024)."""
    cohort = Cohort.of(updates, weights)
    m = cohort.require(2 * f + 1, f"arc with f = {f}", "2f + 1")
    longest_first = np.sort(norms(cohort.rows))[::-1]
    return cohort.replaced_by(clipped(cohort.rows, longest_first[2 * f * (m - f) // m]))


@checked
def nnm(updates: Tree, weights: jax.Array, *, f: Whole) -> Tree:
    """Nearest-neighbour mixing: each update becomes the mean of its m − f nearest (Allouah et al. 2023)."""
    cohort = Cohort.of(updates, weights)
    m = cohort.require(2 * f + 1, f"nnm with f = {f}", "2f + 1")
    finite, mixed = np.isfinite(norms(cohort.rows)), cohort.rows.copy()
    rows = cohort.rows[finite]  # one that is not finite is nobody's neighbour, and stays as it is
    nearest = np.argsort(squared_distances(rows), axis=1, kind="stable")[:, : m - f]
    is_neighbour = np.zeros((len(rows), len(rows)))
    np.put_along_axis(is_neighbour, nearest, 1, axis=1)
    mixed[finite] = is_neighbour @ rows / max(nearest.shape[1], 1)
    return cohort.replaced_by(mixed)


@checked
def bucketing(updates: Tree, weights: jax.Array, key: jax.Array, *, size: Count = 2) -> Tree:
    """Shuffles the updates, and replaces each run of `size` by its mean (Karimireddy et al. 2022)."""
    if size == 1:
        return updates
    cohort = Cohort.of(updates, weights)
    order = np.random.default_rng(np.asarray(jax.random.key_data(key))).permutation(len(cohort.rows))
    buckets = np.split(order, range(size, len(order), size))
    with np.errstate(invalid="ignore"):  # an update that is not finite spoils its own bucket
        return cohort.unflatten([cohort.rows[bucket].mean(axis=0, dtype=np.float64) for bucket in buckets])


# After these, a rule that leaves a row out has not rejected any one client.
nnm.mixes_clients = bucketing.mixes_clients = True  # type: ignore[attr-defined]
