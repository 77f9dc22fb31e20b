"""Dinh, Tran and Nguyen (2020). Personalized federated learning with Moreau envelopes."""

from typing import Any, Unpack

import jax
import jax.numpy as jnp
import optax
from jax.tree_util import Partial
from optax import tree

from fedjax_sim._options import Count, Positive, checked
from fedjax_sim.algorithms.algorithm import Algorithm, Parts, with_parts
from fedjax_sim.algorithms.displacement import require_plain_sgd
from fedjax_sim.algorithms.local_rule import Batch, Client, LocalRule, Outcome, Tree, Variables
from fedjax_sim.algorithms.numbers import at_rate


def _init(w: Variables) -> Tree:
    return {"theta": w["params"], "has_trained": jnp.array(False)}


def _run(lam: Any, rate: Any, inner_steps: int, client: Client, w: Variables, memory: Tree, total: Tree) -> Outcome:
    def advance(theta: Tree, v: Tree, batch: Batch) -> Tree:
        def inner_step(theta: Tree) -> Tree:
            return jax.tree.map(lambda t, g, v: t - rate * (g + lam * (t - v)), theta, batch.gradient(theta), v)

        return batch.repeat(inner_steps, inner_step, theta)

    def gradient(v: Tree, batch: Batch) -> Tree:
        return tree.scale(lam, tree.sub(v, batch.carry))

    fit = client.train(w, carry=w["params"], advance=advance, gradient=gradient)
    return Outcome(fit, memory={"theta": fit.carry, "has_trained": jnp.array(True)})


def _personal(w: Variables, memory: Tree) -> Variables:
    return w | {"params": memory["theta"]} if memory["has_trained"] else w


@checked
def pfedme(
    *,
    lam: Positive = 15.0,
    personal_learning_rate: Positive = 0.01,
    inner_steps: Count = 5,
    beta: Positive = 1.0,
    **parts: Unpack[Parts],
) -> Algorithm:
    """A personal model is fitted near the shared one, which then steps towards it (Dinh et al. 2020)."""
    rule = LocalRule(_init, Partial(_run, lam, personal_learning_rate, inner_steps), _personal)
    return with_parts(Algorithm(rule, server=at_rate(optax.sgd, beta), check=require_plain_sgd), **parts)
