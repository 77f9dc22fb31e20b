"""Zhang et al. (2022). Federated learning with label distribution skew via logits calibration."""

from typing import Unpack

import jax
import jax.numpy as jnp
from jax.tree_util import Partial

from fedjax_sim._options import NonNegative, checked
from fedjax_sim.algorithms.algorithm import Algorithm, Parts, with_parts
from fedjax_sim.algorithms.local_rule import Client, LocalRule, Outcome, Tree, Variables


def _run(tau: jax.Array, client: Client, w: Variables, memory: Tree, total: Tree) -> Outcome:
    margins = tau * jnp.maximum(client.class_counts(), 1e-8) ** -0.25
    return Outcome(client.train(w, loss=lambda logits, labels: client.model.losses(logits - margins, labels)))


@checked
def fedlc(*, tau: NonNegative = 1.0, **parts: Unpack[Parts]) -> Algorithm:
    """Lowers each class's logit in training, the more the rarer it is on the client (Zhang et al. 2022)."""
    return with_parts(Algorithm(LocalRule(run=Partial(_run, tau))), **parts)
