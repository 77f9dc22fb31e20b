"""What an aggregator is, the weighted mean, and updates as a matrix. The robust rules are in `defences`."""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fedjax_sim._calling import unbound
from fedjax_sim._errors import InputError
from fedjax_sim.algorithms.local_rule import Tree

Log = Callable[..., None]
"""`log(name=value)` records a number, or a number for each client."""


def no_log(**values: Any) -> None:
    """The log of a rule that is called by hand."""


class TooFewUpdates(InputError):
    """Before training this refuses the run. In a round that has lost clients, it leaves the model as it was."""


class StatefulAggregator(NamedTuple):
    """An aggregator or a preaggregator that keeps state across rounds. Any pair of such functions will do.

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


def count_of(share: float, total: int) -> int:
    """⌊share · total⌋, but at least one unless the share is 0."""
    return max(int(share * total + 1e-9), 1) if share else 0


def weighting_of(aggregator: Aggregator, asked: Literal["size", "uniform"] | None) -> Literal["size", "uniform"] | None:
    """The weighting that `aggregator` really uses, or None if it takes whatever the algorithm hands it.

    A rule says so by an attribute of its function: `weighs_equally` is "always", or "by default".
    """
    function = aggregator[-1] if isinstance(aggregator, tuple) else aggregator
    equally = getattr(unbound(function), "weighs_equally", None)
    return "uniform" if equally == "always" or (equally and not asked) else asked
