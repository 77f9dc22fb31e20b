"""Fallah, Mokhtari and Ozdaglar (2020). Personalized federated learning: a meta-learning approach."""

from typing import Any, Literal, Unpack

import jax
import optax
from jax.tree_util import Partial
from optax import tree

from fedjax_sim._options import NonNegative, checked
from fedjax_sim.algorithms.algorithm import Algorithm, Parts, with_parts
from fedjax_sim.algorithms.displacement import require_measurable_rate
from fedjax_sim.algorithms.local_rule import Batch, Client, LocalRule, Outcome, Tree, Variables

Variant = Literal["first_order", "hessian_free", "exact"]

_DELTA = 1e-3


def _hessian_times(g: Tree, v: Tree, batch: Batch, variant: Variant) -> Tree:
    if variant == "exact":
        return jax.grad(lambda v: tree.vdot(batch.gradient(v), g))(v)
    ahead, behind = (batch.gradient(tree.add_scale(v, delta, g)) for delta in (_DELTA, -_DELTA))
    return tree.scale(1 / (2 * _DELTA), tree.sub(ahead, behind))


def _run(alpha: Any, variant: Variant, client: Client, w: Variables, memory: Tree, total: Tree) -> Outcome:
    alpha = client.learning_rate if alpha is None else alpha

    def gradient(v: Tree, batch: Batch) -> Tree:
        g = batch.following(1).gradient(tree.add_scale(v, -alpha, batch.gradient(v)))
        if variant == "first_order":
            return g
        return tree.add_scale(g, -alpha, _hessian_times(g, v, batch.following(2), variant))

    return Outcome(client.train(w, gradient=gradient))


def _after_one_step(alpha: Any, w: Variables, memory: Tree, client: Client) -> Variables:
    return client.train(w, steps=1, optimizer=optax.sgd(client.learning_rate if alpha is None else alpha)).variables


@checked
def per_fedavg(
    *, alpha: NonNegative | None = None, variant: Variant = "first_order", **parts: Unpack[Parts]
) -> Algorithm:
    """Trains a model that does well after one step of size α on a client's rows (Fallah et al. 2020)."""
    rule = LocalRule(run=Partial(_run, alpha, variant), personal=Partial(_after_one_step, alpha))
    return with_parts(Algorithm(rule, check=require_measurable_rate if alpha is None else None), **parts)
