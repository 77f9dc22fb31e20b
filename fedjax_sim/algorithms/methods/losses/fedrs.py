"""Li and Zhan (2021). FedRS: federated learning with restricted softmax for label distribution non-IID data."""

from typing import Unpack

import jax
import jax.numpy as jnp
from jax.tree_util import Partial

from fedjax_sim._options import Probability, checked
from fedjax_sim.algorithms.algorithm import Algorithm, Parts, with_parts
from fedjax_sim.algorithms.local_rule import Client, LocalRule, Outcome, Tree, Variables


def _run(alpha: jax.Array, client: Client, w: Variables, memory: Tree, total: Tree) -> Outcome:
    factors = jnp.where(client.class_counts() > 0, 1, alpha)
    return Outcome(client.train(w, loss=lambda logits, labels: client.model.losses(factors * logits, labels)))


@checked
def fedrs(*, alpha: Probability = 0.9, **parts: Unpack[Parts]) -> Algorithm:
    """Shrinks the logits of the classes that a client lacks, in training (Li and Zhan 2021)."""
    return with_parts(Algorithm(LocalRule(run=Partial(_run, alpha))), **parts)
