"""Oh, Kim and Yun (2022). FedBABU: towards enhanced representation for federated image classification."""

from typing import Unpack

from jax.tree_util import Partial

from fedjax_sim._options import Whole, checked
from fedjax_sim.algorithms.algorithm import Algorithm, Parts, with_parts
from fedjax_sim.algorithms.local_rule import Client, LocalRule, Tree, Variables
from fedjax_sim.algorithms.model import head_layers


def _fine_tuned(epochs: int, w: Variables, memory: Tree, client: Client) -> Variables:
    return client.train(w, only=client.model.layers, epochs=epochs).variables


@checked
def fedbabu(*, finetune_epochs: Whole = 10, **parts: Unpack[Parts]) -> Algorithm:
    """Trains the body under the initial head; a client is scored after it fine-tunes a copy (Oh et al. 2022)."""
    rule = LocalRule(personal=Partial(_fine_tuned, finetune_epochs) if finetune_epochs else None)
    return with_parts(Algorithm(rule, frozen=head_layers), **parts)
