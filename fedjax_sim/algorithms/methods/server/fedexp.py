"""Jhunjhunwala, Wang and Joshi (2023). FedExP: speeding up federated averaging via extrapolation."""

import functools
from typing import Unpack

import jax
import numpy as np

from fedjax_sim._options import Positive, checked
from fedjax_sim.algorithms.aggregators import Log, flatten, mean
from fedjax_sim.algorithms.algorithm import Algorithm, Parts, with_parts
from fedjax_sim.algorithms.local_rule import Tree, Variables
from fedjax_sim.algorithms.server_rule import ServerRule


def _extrapolated(updates: Tree, weights: jax.Array, log: Log, *, eps: float) -> Tree:
    rows, unflatten = flatten(updates["params"])
    shares = np.asarray(weights, np.float64)
    update = np.einsum("m,mp->p", shares, rows)
    mean_square = np.einsum("m,mp,mp->", shares, rows, rows)
    rate = max(1.0, mean_square / (2 * (np.sum(update**2) + eps)))
    log(server_rate=rate)
    return mean(updates, weights) | {"params": unflatten(rate * update)}


def _mean_of_last_two(w: Variables, before: Variables) -> tuple[Variables, Variables]:
    return jax.tree.map(lambda new, old: (new + old) / 2, w, before), w


_SERVER = ServerRule(init=lambda w: w, finish=_mean_of_last_two, start=lambda scored, last: last)


@checked
def fedexp(*, eps: Positive = 1e-3, **parts: Unpack[Parts]) -> Algorithm:
    """The server steps further the more the updates disagree (Jhunjhunwala et al. 2023)."""
    fixed = dict.fromkeys(("aggregator", "server"), "FedExP sets the server's step from the updates' norms")
    aggregator = functools.partial(_extrapolated, eps=eps)
    return with_parts(Algorithm(aggregator=aggregator, server_rule=_SERVER, fixed=fixed), **parts)
