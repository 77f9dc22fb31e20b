"""Rules that treat each coordinate on its own."""

from typing import Annotated

import jax
import numpy as np
from pydantic import Field

from fedjax_sim._options import Count, Whole, checked
from fedjax_sim.algorithms.aggregators import TooFewUpdates, count_of
from fedjax_sim.algorithms.defences._cohort import (
    Cohort,
    average,
    mean_around_median,
    mean_of_middle,
    median_of,
    norms,
    weighs_equally,
)
from fedjax_sim.algorithms.local_rule import Tree


@weighs_equally("always")
def median(updates: Tree, weights: jax.Array) -> Tree:
    """The median of each coordinate (Yin et al. 2018)."""
    cohort = Cohort.of(updates, weights)
    return cohort.unflatten(median_of(cohort.rows))


@weighs_equally("always")
@checked
def trimmed_mean(updates: Tree, weights: jax.Array, *, trim: Annotated[float, Field(ge=0, lt=0.5)] = 0.2) -> Tree:
    """The mean of each coordinate, without the share `trim`, at least one value, at either end (Yin et al. 2018)."""
    cohort = Cohort.of(updates, weights)
    m = len(cohort.rows)
    if trim and m < 3:
        raise TooFewUpdates(
            f"trimmed_mean drops a value at either end, so it needs at least 3 clients a round, and has {m}; "
            "select more clients, or set trim to 0"
        )
    return cohort.unflatten(mean_of_middle(cohort.rows, min(count_of(trim, m), (m - 1) // 2)))


@weighs_equally("always")
@checked
def meamed(updates: Tree, weights: jax.Array, *, f: Whole) -> Tree:
    """In each coordinate, the mean of the m − f values nearest the median (Xie et al. 2018)."""
    cohort = Cohort.of(updates, weights)
    m = cohort.require(2 * f + 1, f"meamed with f = {f}", "2f + 1")
    return cohort.unflatten(mean_around_median(cohort.rows, m - f))


@checked
def rlr(updates: Tree, weights: jax.Array, *, threshold: Count) -> Tree:
    """The mean, reversed in each coordinate whose signs agree by less than `threshold` (Ozdayi et al. 2021)."""
    cohort = Cohort.of(updates, weights)
    cohort.require(threshold, "rlr", "its threshold")
    finite = np.isfinite(norms(cohort.rows))
    if not finite.any():
        return cohort.unflatten(cohort.rows[0])
    mean = average(cohort.rows, cohort.shares * finite)
    agreed = np.abs(np.sign(cohort.rows[finite]).sum(axis=0)) >= threshold
    plain, turned = cohort.unflatten(mean), cohort.unflatten(np.where(agreed, mean, -mean))
    return plain | {"params": turned["params"]} if "params" in plain else turned  # never the batch statistics
