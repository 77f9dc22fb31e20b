"""Li, Sahu, Zaheer, Sanjabi, Talwalkar and Smith (2020). Federated optimization in heterogeneous networks."""

from typing import Unpack

import jax
import optax
from jax.tree_util import Partial

from fedjax_sim._options import NonNegative, checked
from fedjax_sim.algorithms.algorithm import Algorithm, Parts, with_parts
from fedjax_sim.algorithms.local_rule import Client, LocalRule, Outcome, Penalty, Tree, Variables


def proximal(mu: float | jax.Array, anchor: Tree) -> Penalty:
    """The penalty (μ/2)‖v − anchor‖²."""
    return lambda params, *_: mu / 2 * optax.tree.norm(optax.tree.sub(params, anchor), squared=True)


def proximal_rule(mu: float) -> LocalRule:
    return LocalRule(run=Partial(_run, mu))


def _run(mu: jax.Array, client: Client, w: Variables, memory: Tree, total: Tree) -> Outcome:
    return Outcome(client.train(w, proximal(mu, w["params"])))


@checked
def fedprox(*, mu: NonNegative = 0.01, **parts: Unpack[Parts]) -> Algorithm:
    """FedAvg with a pull of (μ/2)‖v − w‖² towards the global model (Li et al. 2020)."""
    return with_parts(Algorithm(proximal_rule(mu)), **parts)
