"""Tan et al. (2022). FedProto: federated prototype learning across heterogeneous clients."""

from typing import Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from fedjax_sim._errors import InputError
from fedjax_sim._options import NonNegative, checked
from fedjax_sim.algorithms.algorithm import Algorithm, Parts, with_parts
from fedjax_sim.algorithms.local_rule import Batch, Client, LocalRule, Outcome, Tree, Variables
from fedjax_sim.algorithms.model import Model
from fedjax_sim.algorithms.server_rule import ServerRule


def _run(lam: jax.Array, client: Client, w: Variables, memory: Tree, total: Tree) -> Outcome:
    if "bias" not in client.model.head(w):
        raise InputError("FedProto predicts through the model's last dense layer, which needs a bias for that")

    def objective(v: Tree, batch: Batch) -> jax.Array:
        (logits, features), wanted = batch.forward(v), client.received[batch.labels]
        gaps = features - jnp.where(jnp.isnan(wanted), features, wanted)
        return batch.mean(batch.losses(logits) + lam * jnp.mean(gaps**2, axis=1))

    def class_sums(batch: Batch) -> jax.Array:
        of_class = jax.nn.one_hot(batch.labels, client.model.classes) * batch.mask[:, None]
        return of_class.T @ batch.infer(fit.variables).features

    fit, counts = client.train(w, objective=objective), client.class_counts()
    return Outcome(fit, report=(client.sum(class_sums) / jnp.maximum(counts, 1)[:, None], counts))


def _no_prototypes(w: Variables, model: Model) -> np.ndarray:
    return np.full((model.classes, model.feature_width), np.nan, np.float32)


def _pooled(w: Variables, prototypes: np.ndarray, reports: Tree) -> tuple[Variables, np.ndarray]:
    means, counts = map(np.asarray, reports)
    held = counts.sum(axis=0)[:, None]
    pooled = np.einsum("kc,kcd->cd", counts, means) / np.maximum(held, 1)
    pooled[np.isnan(pooled)] = np.inf  # which ends the run, where NaN would pass for a class without a prototype
    return w, np.where(held > 0, pooled, prototypes).astype(np.float32)


def _nearest_prototype(w: Variables, memory: Tree, model: Model, server_state: np.ndarray) -> Variables:
    """The logits −‖f − P_c‖² are linear in f, but for a term that all classes share, so a head can give them."""
    known = np.isfinite(server_state).all(axis=1)
    if not known.any():
        return w
    kernel, bias = 2 * server_state.T, -np.sum(server_state**2, axis=1)
    # A class without a prototype gets less than the mean of the other logits, so it is never predicted.
    kernel[:, ~known], bias[~known] = kernel[:, known].mean(axis=1, keepdims=True), bias[known].mean() - 10
    return model.with_head(w, {"kernel": kernel, "bias": bias})


_SERVER = ServerRule(_no_prototypes, broadcast=lambda w, prototypes: (prototypes, prototypes), finish=_pooled)


@checked
def fedproto(*, lam: NonNegative = 1.0, **parts: Unpack[Parts]) -> Algorithm:
    """Clients share only each class's mean features, and predict the nearest of them (Tan et al. 2022)."""
    fixed = dict.fromkeys(("local", "preaggregator", "aggregator", "server"), "FedProto shares prototypes, not weights")
    rule = LocalRule(run=Partial(_run, lam), personal=_nearest_prototype)
    return with_parts(Algorithm(rule, private=tuple, server_rule=_SERVER, fixed=fixed), **parts)
