"""A server that remembers each client's last update: Gu et al. (2021), MIFA; Jhunjhunwala et al. (2022), FedVARP."""

from collections.abc import Callable
from typing import Unpack

import jax
import numpy as np
import optax

from fedjax_sim._options import Positive, checked
from fedjax_sim.algorithms.aggregators import StatefulAggregator, flatten, mean
from fedjax_sim.algorithms.algorithm import Algorithm, Parts, with_parts
from fedjax_sim.algorithms.displacement import require_measurable_rate
from fedjax_sim.algorithms.local_rule import Tree
from fedjax_sim.algorithms.numbers import at_rate

Aggregated = tuple[Tree, np.ndarray, dict]


def _nothing_yet(variables: Tree, clients: int) -> np.ndarray:
    """(K, P) zeros. Batch statistics are not remembered, since a stale difference could make a variance negative."""
    return np.broadcast_to(np.float32(0), (clients, sum(leaf.size for leaf in jax.tree.leaves(variables["params"]))))


def _mifa(updates: Tree, weights: jax.Array, last: np.ndarray, ids: np.ndarray, learning_rate: float) -> Aggregated:
    rows, unflatten = flatten(updates["params"])
    if learning_rate:  # what is remembered is a gradient, so that a schedule applies to absent clients too
        last[ids] = rows / learning_rate
    step = learning_rate * last.mean(axis=0, dtype=np.float64)
    return mean(updates, weights) | {"params": unflatten(step)}, last, {}


def _fedvarp(updates: Tree, weights: jax.Array, last: np.ndarray, ids: np.ndarray) -> Aggregated:
    rows, unflatten = flatten(updates["params"])
    step = last.mean(axis=0, dtype=np.float64) + (rows - last[ids]).mean(axis=0, dtype=np.float64)
    last[ids] = rows
    return mean(updates, weights) | {"params": unflatten(step)}, last, {}


def _remembering(name: str, update: Callable[..., Aggregated], rate: float) -> Algorithm:
    return Algorithm(
        aggregator=StatefulAggregator(_nothing_yet, update),
        server=at_rate(optax.sgd, rate),
        weighting="uniform",
        fixed=dict.fromkeys(("aggregator", "weighting"), f"{name} is the plain mean of every client's last update"),
        needs_one_start=f"{name} remembers one update for each client and round",
    )


@checked
def mifa(*, server_learning_rate: Positive = 1.0, **parts: Unpack[Parts]) -> Algorithm:
    """Steps by the mean of every client's last update, so that absent clients still count (Gu et al. 2021)."""
    algorithm = _remembering("MIFA", _mifa, server_learning_rate)
    return with_parts(algorithm._replace(check=require_measurable_rate), **parts)


@checked
def fedvarp(*, server_learning_rate: Positive = 1.0, **parts: Unpack[Parts]) -> Algorithm:
    """Uses every client's last update to take the noise out of partial participation (Jhunjhunwala et al. 2022)."""
    return with_parts(_remembering("FedVARP", _fedvarp, server_learning_rate), **parts)
