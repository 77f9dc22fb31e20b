"""Shi et al. (2023). Towards understanding and mitigating dimensional collapse in federated learning."""

from typing import Unpack

import jax
import jax.numpy as jnp
from jax.tree_util import Partial

from fedjax_sim._options import NonNegative, checked
from fedjax_sim.algorithms.algorithm import Algorithm, Parts, with_parts
from fedjax_sim.algorithms.local_rule import Client, LocalRule, Outcome, Tree, Variables


def correlation_penalty(features: jax.Array, mask: jax.Array) -> jax.Array:
    """The mean squared off-diagonal entry of HᵀH, over n, where H is the n real rows with standardised columns."""
    n, d = jnp.maximum(mask.sum(), 1), features.shape[1]
    centred = jnp.where(mask[:, None], features - features.sum(axis=0, where=mask[:, None]) / n, 0)
    h = centred / jnp.sqrt(jnp.sum(centred**2, axis=0) / jnp.maximum(n - 1, 1) + 1e-8)
    # HHᵀ has the same sum of squares as HᵀH, and is much smaller where the batch is.
    everything, diagonal = jnp.sum((h @ h.T) ** 2), jnp.sum(jnp.sum(h**2, axis=0) ** 2)
    return (everything - diagonal) / max(d * (d - 1), 1) / n


def _run(beta: jax.Array, client: Client, w: Variables, memory: Tree, total: Tree) -> Outcome:
    _ = client.model.classes, client.model.feature_width  # it is defined for a classifier with a head
    return Outcome(client.train(w, lambda v, features, rows, mask: beta * correlation_penalty(features, mask)))


@checked
def feddecorr(*, beta: NonNegative = 0.1, **parts: Unpack[Parts]) -> Algorithm:
    """Penalises correlation between features, so that they do not collapse (Shi et al. 2023)."""
    return with_parts(Algorithm(LocalRule(run=Partial(_run, beta))), **parts)
