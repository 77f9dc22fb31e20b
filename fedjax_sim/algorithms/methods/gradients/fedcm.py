"""Xu, Wang, Wang and Yao (2021). FedCM: federated learning with client-level momentum."""

from collections.abc import Callable
from typing import Unpack

import jax
import numpy as np
import optax
from jax.tree_util import Partial
from optax import tree

from fedjax_sim._options import Fraction, checked
from fedjax_sim.algorithms.algorithm import Algorithm, Parts, with_parts
from fedjax_sim.algorithms.displacement import require_plain_sgd
from fedjax_sim.algorithms.local_rule import Client, LocalRule, Outcome, Tree, Variables
from fedjax_sim.algorithms.server_rule import ServerRule


def _run(alpha: jax.Array, client: Client, w: Variables, memory: Tree, total: Tree) -> Outcome:
    # After the optimiser, since d holds the weight decay already: mixed into the gradient, it would count 1 / α times.
    def mixed(step: Tree, v: Tree) -> Tree:
        return jax.tree.map(lambda s, d: alpha * s - (1 - alpha) * client.learning_rate * d, step, client.received)

    return Outcome(client.train(w, optimizer=optax.chain(client.optimizer, optax.stateless(mixed))))


def _finish(
    w: Variables, d: Tree, updates: Tree, steps: np.ndarray, learning_rate: float, average: Callable[[Tree], Tree]
) -> tuple[Variables, Tree]:
    if learning_rate:  # at a rate of 0 nobody has moved
        d = average(
            jax.tree.map(lambda rows: (np.asarray(rows).T / np.float32(-learning_rate * steps)).T, updates["params"])
        )
    return w, d


_SERVER = ServerRule(init=lambda w: tree.zeros_like(w["params"]), broadcast=lambda w, d: (d, d), finish=_finish)


@checked
def fedcm(*, alpha: Fraction = 0.1, **parts: Unpack[Parts]) -> Algorithm:
    """Mixes the last round's mean direction into every local step (Xu et al. 2021)."""
    fixed = {"local": "FedCM's clients step along the direction that its server sends"}
    rule = LocalRule(run=Partial(_run, alpha))
    return with_parts(Algorithm(rule, server_rule=_SERVER, fixed=fixed, check=require_plain_sgd), **parts)
