"""Qu et al. (2022), Generalized federated learning via sharpness aware minimization; Caldarola et al. (2022)."""

from typing import Unpack

import jax
from jax.tree_util import Partial
from optax import tree

from fedjax_sim._options import NonNegative, checked
from fedjax_sim.algorithms.algorithm import Algorithm, Parts, with_parts
from fedjax_sim.algorithms.local_rule import Batch, Client, LocalRule, Outcome, Tree, Variables


def _run(rho: jax.Array, client: Client, w: Variables, memory: Tree, total: Tree) -> Outcome:
    def gradient(v: Tree, batch: Batch) -> Tree:
        uphill = batch.gradient(v)
        return batch.gradient(tree.add_scale(v, rho / (tree.norm(uphill) + 1e-12), uphill))

    return Outcome(client.train(w, gradient=gradient))


@checked
def fedsam(*, rho: NonNegative = 0.1, **parts: Unpack[Parts]) -> Algorithm:
    """Takes each gradient a distance ρ uphill, which favours flat minima (Qu et al. 2022)."""
    return with_parts(Algorithm(LocalRule(run=Partial(_run, rho))), **parts)
