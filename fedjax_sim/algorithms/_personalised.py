"""Methods that leave each client with a model of its own."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Unpack

from jax.tree_util import Partial

from fedjax_sim._errors import InputError
from fedjax_sim._options import Count, NonNegative, Whole, checked
from fedjax_sim.algorithms._fedprox import proximal
from fedjax_sim.algorithms.algorithm import Algorithm, Parts, with_parts
from fedjax_sim.algorithms.local_rule import Client, LocalRule, Outcome, Tree, Variables

if TYPE_CHECKING:
    from fedjax_sim.models.network import Layer


def _batch_norm(layers: Sequence["Layer"]) -> Sequence["Layer"]:
    if not (chosen := [layer for layer in layers if layer.kind == "batch_norm"]):
        raise InputError("FedBN keeps batch-norm layers on the clients, and this model has none; lenet5 has two")
    return chosen


def fedbn(**parts: Unpack[Parts]) -> Algorithm:
    """FedAvg with batch-norm layers kept on the clients (Li et al. 2021)."""
    return with_parts(Algorithm(private=_batch_norm), **parts)


@checked
def fedper(*, layers: Whole = 1, **parts: Unpack[Parts]) -> Algorithm:
    """FedAvg with the last layers kept on the clients (Arivazhagan et al. 2019)."""

    def last(called: Sequence["Layer"]) -> Sequence["Layer"]:
        if layers > len(called):
            raise InputError(f"FedPer cannot keep the last {layers} layers of a model with {len(called)}")
        return called[len(called) - layers :]

    return with_parts(Algorithm(private=last), **parts)


@checked
def ditto(*, lam: NonNegative = 0.1, personal_epochs: Count | None = None, **parts: Unpack[Parts]) -> Algorithm:
    """FedAvg, and beside it a personal model per client that is pulled towards the global one (Li et al. 2021)."""
    rule = LocalRule(_as_it_is, Partial(_train_both, lam, personal_epochs), personal=_personal)
    return with_parts(Algorithm(rule), **parts)


def _train_both(
    lam: Any, epochs: int | None, client: Client, w: Variables, personal: Variables, total: Tree
) -> Outcome:
    own = client.train(personal, proximal(lam, w["params"]), epochs=epochs)
    return client.train(w), own.variables, None, None


def _as_it_is(w: Variables) -> Variables:
    return w


def _personal(w: Variables, personal: Variables) -> Variables:
    return personal
