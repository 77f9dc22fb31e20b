"""Rules that keep the updates which lie close together, and reject the others."""

import functools
import itertools
import math

import jax
import numpy as np

from fedjax_sim._calling import asks
from fedjax_sim._errors import InputError
from fedjax_sim._options import Count, Whole, checked
from fedjax_sim.algorithms.aggregators import Log, TooFewUpdates, no_log
from fedjax_sim.algorithms.defences._cohort import (
    Cohort,
    average,
    mean_around_median,
    squared_distances,
    weighs_equally,
)
from fedjax_sim.algorithms.local_rule import Tree

_MOST_SUBSETS = 100_000


def krum_ranking(squared: np.ndarray, neighbours: int) -> np.ndarray:
    """The rows from best to worst, by their summed squared distances to their nearest neighbours."""
    nearest = np.sort(squared, axis=1)[:, 1 : neighbours + 1]  # column 0 is the distance to itself
    # Among infinite scores, a row that has some finite neighbours goes before one that is not finite itself.
    return np.lexsort((np.isinf(nearest).sum(axis=1), nearest.sum(axis=1)))


@weighs_equally("always")
@asks("log")
@checked
def krum(updates: Tree, weights: jax.Array, log: Log = no_log, *, f: Whole) -> Tree:
    """The update closest to its m − f − 2 nearest neighbours, for up to f attackers (Blanchard et al. 2017)."""
    return multi_krum(updates, weights, log, f=f, keep=1)


@weighs_equally("by default")
@asks("log")
@checked
def multi_krum(updates: Tree, weights: jax.Array, log: Log = no_log, *, f: Whole, keep: Count | None = None) -> Tree:
    """The mean of the `keep` updates that Krum scores best, m − f by default (Blanchard et al. 2017)."""
    cohort = Cohort.of(updates, weights)
    m = cohort.require(2 * f + 3, f"Krum with f = {f}", "2f + 3")
    if keep and keep > m:
        raise TooFewUpdates(f"multi_krum cannot keep {keep} of {m} updates")
    best = krum_ranking(squared_distances(cohort.rows), m - f - 2)[: keep or m - f]
    log(rejected=cohort.rejected(best))
    return cohort.unflatten(average(cohort.rows[best], cohort.shares[best]))


@weighs_equally("always")
@asks("log")
@checked
def bulyan(updates: Tree, weights: jax.Array, log: Log = no_log, *, f: Whole) -> Tree:
    """Krum chooses m − 2f updates in turn, whose values nearest the median are averaged (El Mhamdi et al. 2018)."""
    cohort = Cohort.of(updates, weights)
    m = cohort.require(4 * f + 3, f"bulyan with f = {f}", "4f + 3")
    squared, left = squared_distances(cohort.rows), np.arange(m)
    for _ in range(m - 2 * f):
        best = krum_ranking(squared[np.ix_(left, left)], max(len(left) - f - 2, 1))[0]
        left = np.delete(left, best)
    chosen = np.delete(np.arange(m), left)
    log(rejected=cohort.rejected(chosen))
    return cohort.unflatten(mean_around_median(cohort.rows[chosen], m - 4 * f))


@weighs_equally("always")
@asks("log")
@checked
def mda(updates: Tree, weights: jax.Array, log: Log = no_log, *, f: Whole) -> Tree:
    """The mean of the m − f updates with the least diameter (El Mhamdi et al. 2018)."""
    cohort = Cohort.of(updates, weights)
    m = cohort.require(2 * f + 1, f"mda with f = {f}", "2f + 1")
    if math.comb(m, f) > _MOST_SUBSETS:
        raise InputError(
            f"mda tries every way to leave out {f} of {m} updates, which is more than {_MOST_SUBSETS:,}; "
            "lower f, select fewer clients, or use caf"
        )
    squared, subsets = squared_distances(cohort.rows), _subsets(m, f)
    # From the longest distance down, give up the subsets that hold it, for as long as some other is left.
    for length in np.unique(squared)[::-1]:
        first, second = np.nonzero(np.triu(squared == length, 1))
        holds_it = np.zeros(len(subsets), bool)
        for i, j in zip(first, second, strict=True):
            holds_it |= subsets[:, i] & subsets[:, j]
        if holds_it.all():
            break
        subsets = subsets[~holds_it]
    log(rejected=cohort.rejected(subsets[0]))
    return cohort.unflatten(average(cohort.rows, subsets[0].astype(float)))


@functools.lru_cache(maxsize=4)
def _subsets(m: int, f: int) -> np.ndarray:
    """A mask for each way to leave out f of m. Those that keep the lowest ids come first."""
    left_out = np.array([*itertools.combinations(range(m), f)][::-1], int)
    subsets = np.ones((len(left_out), m), bool)
    np.put_along_axis(subsets, left_out, False, axis=1)
    return subsets
