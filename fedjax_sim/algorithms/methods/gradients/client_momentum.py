"""Karimireddy, He and Jaggi (2021). Learning from history for Byzantine robust optimization."""

from typing import Unpack

import jax
from jax.tree_util import Partial
from optax import tree

from fedjax_sim._options import BelowOne, checked
from fedjax_sim.algorithms.algorithm import Algorithm, Parts, with_parts
from fedjax_sim.algorithms.local_rule import Batch, Client, LocalRule, Outcome, Tree, Variables


def _at_rest(w: Variables) -> Tree:
    return tree.zeros_like(w["params"])


def _run(beta: jax.Array, client: Client, w: Variables, u: Tree, total: Tree) -> Outcome:
    def advance(u: Tree, v: Tree, batch: Batch) -> Tree:
        return jax.tree.map(lambda u, g: beta * u + (1 - beta) * g, u, batch.gradient(v))

    fit = client.train(w, carry=u, advance=advance, gradient=lambda v, batch: batch.carry)
    return Outcome(fit, memory=fit.carry)


@checked
def client_momentum(*, beta: BelowOne = 0.9, **parts: Unpack[Parts]) -> Algorithm:
    """Each client steps by a running mean of its gradients, which helps a robust rule (Karimireddy et al. 2021)."""
    return with_parts(Algorithm(LocalRule(_at_rest, Partial(_run, beta)), weighting="uniform"), **parts)
