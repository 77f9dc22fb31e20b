"""The weighted mean and the robust rules. Each maps updates shaped (m, ...) and weights (m,) to one update.

The robust rules work in NumPy, whose sort is many times faster on a CPU than XLA's. They skip clients of zero
weight, and take a non-finite update for the farthest outlier.
"""

import math
from collections.abc import Callable
from typing import Annotated, Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from pydantic import Field

from fedjax_sim._calling import unbound
from fedjax_sim._errors import InputError
from fedjax_sim._options import Count, Whole, checked
from fedjax_sim.algorithms import _weiszfeld
from fedjax_sim.algorithms.local_rule import Tree


class TooFewUpdates(InputError):
    """Before training this refuses the run. In a round that has lost clients, it leaves the model as it was."""


class StatefulAggregator(NamedTuple):
    """An aggregator that keeps state across rounds, or logs. Any pair of such functions will do.

    Attributes:
        init: `(variables, clients) -> state`, from the shared variables and the number of clients.
        update: `(updates, weights, state) -> (update, state, logs)`. Each log is a scalar or one value per client.
    """

    init: Callable[[Tree, int], Tree]
    update: Callable[..., tuple[Tree, Tree, dict[str, Any]]]


Aggregator = Callable[..., Tree] | StatefulAggregator


def flatten(updates: Tree) -> tuple[np.ndarray, Callable[[Any], Tree]]:
    """The updates as an (m, P) NumPy matrix, and the function that turns a (P,) or (m, P) array back into a tree."""
    leaves, structure = jax.tree.flatten(updates)
    shapes = [leaf.shape[1:] for leaf in leaves]
    cuts = np.cumsum([math.prod(shape) for shape in shapes])[:-1]

    def unflatten(flat: Any) -> Tree:
        parts = zip(np.split(np.asarray(flat, np.float32), cuts, axis=-1), shapes, strict=True)
        return jax.tree.unflatten(structure, (part.reshape(part.shape[:-1] + shape) for part, shape in parts))

    return np.concatenate([np.asarray(leaf).reshape(len(leaf), -1) for leaf in leaves], axis=1), unflatten


def mean(updates: Tree, weights: jax.Array) -> Tree:
    """The weighted mean."""
    return jax.tree.map(lambda u: jnp.tensordot(weights, u, axes=1, precision="highest"), updates)


def median(updates: Tree, weights: jax.Array) -> Tree:
    """The median of each coordinate (Yin et al. 2018)."""
    rows, _, unflatten = _present(updates, weights)
    return unflatten(_mean_of_middle(rows, (len(rows) - 1) // 2))


@checked
def trimmed_mean(updates: Tree, weights: jax.Array, *, trim: Annotated[float, Field(ge=0, lt=0.5)] = 0.1) -> Tree:
    """The mean of each coordinate, without the share `trim`, at least one value, at either end (Yin et al. 2018)."""
    rows, _, unflatten = _present(updates, weights)
    m = len(rows)
    if trim and m < 3:
        raise TooFewUpdates(
            f"trimmed_mean drops a value at either end, so it needs at least 3 clients a round, and has {m}; "
            "select more clients, or set trim to 0"
        )
    return unflatten(_mean_of_middle(rows, min(count_of(trim, m), (m - 1) // 2)))


@checked
def krum(updates: Tree, weights: jax.Array, *, f: Whole) -> Tree:
    """The update closest to its m − f − 2 nearest neighbours, for up to f attackers (Blanchard et al. 2017)."""
    return multi_krum(updates, weights, f=f, keep=1)


@checked
def multi_krum(updates: Tree, weights: jax.Array, *, f: Whole, keep: Count | None = None) -> Tree:
    """The mean of the `keep` updates that Krum scores best, m − f by default (Blanchard et al. 2017)."""
    from scipy.spatial.distance import pdist, squareform

    rows, shares, unflatten = _present(updates, weights)
    m = len(rows)
    if m < 2 * f + 3:
        raise TooFewUpdates(f"Krum with f = {f} needs at least 2f + 3 = {2 * f + 3} clients a round, and has {m}")
    if keep and keep > m:
        raise TooFewUpdates(f"multi_krum cannot keep {keep} of {m} updates")
    squared = np.sort(squareform(pdist(rows, "sqeuclidean")), axis=1)  # column 0 is the distance to itself
    best = np.argsort(squared[:, 1 : m - f - 1].sum(axis=1), kind="stable")[: keep or m - f]
    return unflatten(_weiszfeld.average(rows[best], shares[best]))


@checked
def geometric_median(
    updates: Tree, weights: jax.Array, *, iterations: Annotated[int, Field(ge=1, le=10_000)] | None = None
) -> Tree:
    """The point with the least summed distance to the updates (Pillutla et al. 2022).

    With `iterations` it is the paper's approximation: that many of Weiszfeld's steps from the mean.
    """
    rows, shares, unflatten = _present(updates, weights)
    finite = np.isfinite(rows).all(axis=1)
    if not finite.any():
        return unflatten(rows[0])
    rows, shares = rows[finite], shares[finite]
    if iterations:
        return unflatten(_weiszfeld.from_the_mean(rows.astype(np.float64), shares, iterations))
    start = _mean_of_middle(rows, (len(rows) - 1) // 2)  # which no minority can drag away
    return unflatten(_weiszfeld.converged(rows.astype(np.float64), shares, start))


def count_of(share: float, total: int) -> int:
    """⌊share · total⌋, but at least one unless the share is 0."""
    return max(int(share * total + 1e-9), 1) if share else 0


def weighting_of(aggregator: Aggregator, asked: Literal["size", "uniform"] | None) -> Literal["size", "uniform"] | None:
    """The weighting that `aggregator` really uses, or None if it takes whatever the algorithm hands it."""
    if unbound(aggregator) in (median, trimmed_mean, krum):
        return "uniform"
    return asked or ("uniform" if unbound(aggregator) in (multi_krum, geometric_median) else None)


def _present(updates: Tree, weights: jax.Array) -> tuple[np.ndarray, np.ndarray, Callable[[Any], Tree]]:
    rows, unflatten = flatten(updates)
    shares = np.asarray(weights, np.float64)
    return (rows, shares, unflatten) if shares.all() else (rows[shares > 0], shares[shares > 0], unflatten)


def _mean_of_middle(rows: np.ndarray, drop: int) -> np.ndarray:
    with np.errstate(invalid="ignore"):  # too many non-finite updates: the engine reports the divergence
        return np.sort(rows, axis=0)[drop : len(rows) - drop].mean(axis=0, dtype=np.float64)


AGGREGATORS = {f.__name__: f for f in (mean, median, trimmed_mean, krum, multi_krum, geometric_median)}
