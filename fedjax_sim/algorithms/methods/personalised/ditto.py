"""Li, Hu, Beirami and Smith (2021). Ditto: fair and robust federated learning through personalization."""

from typing import Unpack

import jax
from jax.tree_util import Partial

from fedjax_sim._options import Count, NonNegative, checked
from fedjax_sim.algorithms.algorithm import Algorithm, Parts, with_parts
from fedjax_sim.algorithms.local_rule import Client, LocalRule, Outcome, Tree, Variables
from fedjax_sim.algorithms.methods.losses.fedprox import proximal


def _run(lam: jax.Array, epochs: int | None, client: Client, w: Variables, personal: Variables, total: Tree) -> Outcome:
    own = client.train(personal, proximal(lam, w["params"]), epochs=epochs)
    return Outcome(client.train(w), memory=own.variables)


def _as_it_is(w: Variables) -> Variables:
    return w


def _personal(w: Variables, personal: Variables) -> Variables:
    return personal


@checked
def ditto(*, lam: NonNegative = 0.1, personal_epochs: Count | None = None, **parts: Unpack[Parts]) -> Algorithm:
    """FedAvg, and beside it a personal model per client that is pulled towards the global one (Li et al. 2021)."""
    return with_parts(Algorithm(LocalRule(_as_it_is, Partial(_run, lam, personal_epochs), _personal)), **parts)
