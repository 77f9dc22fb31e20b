"""Deng, Kamani and Mahdavi (2020). Adaptive personalized federated learning."""

from typing import Unpack

import jax
import jax.numpy as jnp
import optax
from jax.tree_util import Partial
from optax import tree

from fedjax_sim._options import Probability, checked
from fedjax_sim.algorithms.algorithm import Algorithm, Parts, with_parts
from fedjax_sim.algorithms.displacement import require_plain_sgd
from fedjax_sim.algorithms.local_rule import Batch, Client, LocalRule, Outcome, Tree, Variables


def _mix(own: Tree, v: Tree) -> Tree:
    return jax.tree.map(lambda u, v: own["alpha"] * u + (1 - own["alpha"]) * v, own["u"], v)


def _init(alpha: float, w: Variables) -> Tree:
    return {"u": w["params"], "alpha": jnp.float32(alpha)}


def _run(adaptive: bool, client: Client, w: Variables, own: Tree, total: Tree) -> Outcome:
    def advance(own: Tree, v: Tree, batch: Batch) -> Tree:
        u, alpha, g = own["u"], own["alpha"], batch.gradient(_mix(own, v))
        step, _ = client.optimizer.update(tree.scale(alpha, g), client.optimizer.init(u), u)
        if adaptive:
            alpha = jnp.clip(alpha - client.learning_rate * tree.vdot(tree.sub(u, v), g), 0, 1)
        return {"u": optax.apply_updates(u, step), "alpha": alpha}

    fit = client.train(w, carry=own, advance=advance)
    return Outcome(fit, memory=fit.carry)


def _personal(w: Variables, own: Tree) -> Variables:
    return w | {"params": _mix(own, w["params"])}


@checked
def apfl(*, alpha: Probability = 0.5, adaptive: bool = True, **parts: Unpack[Parts]) -> Algorithm:
    """Each client mixes a model of its own with the global one, and learns the share α (Deng et al. 2020)."""
    rule = LocalRule(Partial(_init, alpha), Partial(_run, adaptive), _personal)
    return with_parts(Algorithm(rule, check=require_plain_sgd), **parts)
