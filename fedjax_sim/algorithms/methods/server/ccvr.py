"""Luo et al. (2021). No fear of heterogeneity: classifier calibration for federated learning with non-IID data."""

import functools
from collections.abc import Callable
from typing import Any, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from optax import tree

from fedjax_sim._options import Count, checked
from fedjax_sim.algorithms.algorithm import Algorithm, Parts, with_parts
from fedjax_sim.algorithms.displacement import require_measurable_rate
from fedjax_sim.algorithms.local_rule import Batch, Client, Tree, Variables
from fedjax_sim.algorithms.model import Model, apply_head
from fedjax_sim.algorithms.server_rule import ServerRule

Statistics = tuple[Any, Any, Any]
"""Of the features of each class: the count (C,), the mean (C, d) and the sample covariance (C, d, d)."""


def _class_statistics(client: Client, w: Variables) -> Statistics:
    def of_class(batch: Batch) -> jax.Array:
        return jax.nn.one_hot(batch.labels, client.model.classes) * batch.mask[:, None]

    def scatter(batch: Batch) -> jax.Array:
        centred = batch.infer(w).features - means[batch.labels]
        return jnp.einsum("bc,bi,bj->cij", of_class(batch), centred, centred)

    counts = client.class_counts()
    means = client.sum(lambda batch: of_class(batch).T @ batch.infer(w).features) / jnp.maximum(counts, 1)[:, None]
    return counts, means, client.sum(scatter) / jnp.maximum(counts - 1, 1)[:, None, None]


def pooled(counts: np.ndarray, means: np.ndarray, covariances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the sample covariance of one class's rows on all clients, from each client's own."""
    mean = np.average(means, axis=0, weights=counts)
    within = np.einsum("k,kij->ij", np.maximum(counts - 1.0, 0), covariances)
    between = (counts * (means - mean).T) @ (means - mean)
    return mean, (within + between) / max(counts.sum() - 1, 1)


def _virtual_rows(statistics: Statistics, samples: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    counts, means, covariances = map(np.asarray, statistics)
    classes, rows = np.flatnonzero(counts.sum(axis=0)), []
    for c in classes:
        mean, covariance = pooled(counts[:, c], means[:, c], covariances[:, c])
        values, vectors = np.linalg.eigh(np.nan_to_num(covariance))  # it is often singular
        rows.append(mean + (rng.standard_normal((samples, len(mean))) * np.sqrt(np.maximum(values, 0))) @ vectors.T)
    return np.concatenate(rows, dtype=np.float32), np.repeat(classes, samples)


@functools.partial(jax.jit, static_argnames="model")
def _head_step(model: Model, head: Tree, features: jax.Array, labels: jax.Array, rate: float) -> Tree:
    gradient = jax.grad(lambda head: model.losses(apply_head(head, features), labels).mean())(head)
    return tree.add_scale(head, -rate, gradient)


@checked
def ccvr(*, every: Count = 1, samples: Count = 200, epochs: Count = 1, **parts: Unpack[Parts]) -> Algorithm:
    """FedAvg, with a copy of the head refitted to features drawn from each class's Gaussian (Luo et al. 2021)."""

    def calibrate(
        w: Variables,
        _: Tree,
        round: int,
        key: jax.Array,
        model: Model,
        measure: Callable,
        learning_rate: float,
        batch_size: int,
    ) -> tuple[Variables, Variables]:
        if round % every:
            return w, w
        rng, head = np.random.default_rng(np.asarray(jax.random.key_data(key))), model.head(w)
        features, labels = _virtual_rows(measure(_class_statistics, w, everyone=True), samples, rng)
        for _ in range(epochs):
            for batch in np.split(rng.permutation(len(labels)), range(batch_size, len(labels), batch_size)):
                head = _head_step(model, head, features[batch], labels[batch], learning_rate)
        return model.with_head(w, head), w

    fixed = dict.fromkeys(("preaggregator", "aggregator"), "CCVR's statistics would reach the head past any defence")
    server_rule = ServerRule(init=lambda w: w, finish=calibrate, start=lambda scored, uncalibrated: uncalibrated)
    return with_parts(Algorithm(server_rule=server_rule, fixed=fixed, check=require_measurable_rate), **parts)
