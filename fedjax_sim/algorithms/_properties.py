"""Which of the usual properties an aggregator has, tried on random updates."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fedjax_sim._calling import Offered
from fedjax_sim._errors import InputError
from fedjax_sim._options import Count, Whole, checked
from fedjax_sim.algorithms import aggregation
from fedjax_sim.algorithms.aggregators import Aggregator, flatten

_SHAPES = {"params": {"Dense_0": {"bias": (3,), "kernel": (4, 3)}, "Dense_1": {"bias": (2,), "kernel": (3, 2)}}}


class AggregatorProperties(NamedTuple):
    """What `check_aggregator` found. True means that no counter-example turned up, which is not a proof.

    Attributes:
        ignores_order: shuffling the clients leaves the result alone.
        passes_identical: if all clients send one update, that update is the result.
        ignores_zero_weights: what a client of zero weight sends makes no difference.
        bounds_outlier: one client sending 10⁶ times the usual size moves the result by under 100 times that size.
    """

    ignores_order: bool
    passes_identical: bool
    ignores_zero_weights: bool
    bounds_outlier: bool


@checked
def check_aggregator(aggregator: Aggregator, /, *, clients: Count = 20, seed: Whole = 0) -> AggregatorProperties:
    """Try an aggregator on small random cohorts of `clients`. One with state starts afresh in each trial."""
    rng = np.random.default_rng(seed)
    variables = jax.tree.map(jnp.zeros, _SHAPES, is_leaf=lambda shape: isinstance(shape, tuple))
    template, unflatten = flatten(jax.tree.map(lambda leaf: leaf[None], variables))
    everyone, defence = np.arange(clients), aggregation.defence_of(None, aggregator)
    if needed := defence.asks & {"model", "server_rows", "optimizer"}:
        raise InputError(f"check_aggregator has made-up updates only, and no {needed.pop()} to give this aggregator")
    on_the_server = unflatten(np.random.default_rng([seed, 1]).normal(size=template.size))

    def result(rows: np.ndarray, weights: np.ndarray, ids: np.ndarray = everyone) -> np.ndarray:
        offered: Offered = {
            "ids": lambda: ids,
            "reports": lambda: jnp.ones(clients),
            "key": lambda: jax.random.key(seed),
            "sizes": lambda: np.ceil(100 * weights).astype(int),
            "steps": lambda: np.ones(clients, int),
            "round": lambda: 1,
            "variables": lambda: variables,
            "learning_rate": lambda: 0.1,
            "batch_size": lambda: 32,
            "train_on_server": lambda: lambda start: jax.tree.map(jnp.add, start, on_the_server),
        }
        updates, shares = jax.device_put((unflatten(rows), np.float32(weights / weights.sum())))
        update = defence.apply(updates, shares, defence.init(variables, clients), offered)[0]
        return np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(update)])

    def trial(odd_one: int) -> list[bool]:
        rows, weights = rng.normal(size=(clients, template.size)), rng.uniform(0.5, 1.5, clients)
        usual, order, odd = result(rows, weights), rng.permutation(clients), everyone == odd_one
        outlying = np.where(odd[:, None], 1e6 * rows, rows)
        flipped, unheard = np.where(odd[:, None], -3 * rows, rows), np.where(odd, 0, weights)
        return [
            _close(result(rows[order], weights[order], order), usual),
            _close(result(np.tile(rows[0], (clients, 1)), weights), rows[0]),
            all(_close(result(other, unheard), result(rows, unheard)) for other in (flipped, outlying)),
            bool(np.abs(result(outlying, weights) - usual).max() < 100),
        ]

    return AggregatorProperties(*np.all([trial(client) for client in range(clients)], axis=0).tolist())


def _close(a: np.ndarray, b: np.ndarray) -> bool:
    return np.allclose(a, b, rtol=1e-4, atol=1e-4)
