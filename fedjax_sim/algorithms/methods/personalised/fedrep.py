"""Collins, Hassani, Mokhtari and Shakkottai (2021). Exploiting shared representations."""

from typing import Unpack

from jax.tree_util import Partial

from fedjax_sim._options import Whole, checked
from fedjax_sim.algorithms.algorithm import Algorithm, Parts, with_parts
from fedjax_sim.algorithms.local_rule import Client, LocalRule, Outcome, Tree, Variables
from fedjax_sim.algorithms.model import body_layers, head_layers


def _run(head_epochs: int, client: Client, w: Variables, memory: Tree, total: Tree) -> Outcome:
    if head_epochs:
        w = client.train(w, only=head_layers(client.model.layers), epochs=head_epochs).variables
    return Outcome(client.train(w, only=body_layers(client.model.layers)))


@checked
def fedrep(*, head_epochs: Whole = 4, **parts: Unpack[Parts]) -> Algorithm:
    """Each client fits a head of its own, and then trains the shared body under it (Collins et al. 2021)."""
    return with_parts(Algorithm(LocalRule(run=Partial(_run, head_epochs)), private=head_layers), **parts)
