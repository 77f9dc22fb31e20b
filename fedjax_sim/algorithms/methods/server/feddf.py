"""Lin, Kong, Stich and Jaggi (2020). Ensemble distillation for robust model fusion in federated learning."""

import functools
from typing import Unpack

import jax
import numpy as np
import optax

from fedjax_sim._options import Count, Positive, Whole, checked
from fedjax_sim.algorithms.algorithm import Algorithm, Parts, with_parts
from fedjax_sim.algorithms.local_rule import Tree, Variables
from fedjax_sim.algorithms.model import Model
from fedjax_sim.algorithms.server_rule import ServerRows, ServerRule

_CHUNK = 256  # rows that a teacher labels at once


def distillation_loss(teachers: jax.Array, student: jax.Array) -> jax.Array:
    """KL(softmax(the teachers' mean logits) ‖ softmax(the student's)), averaged over rows."""
    return optax.losses.kl_divergence_with_log_targets(jax.nn.log_softmax(student), jax.nn.log_softmax(teachers)).mean()


def _logits(model: Model, variables: Variables, inputs: jax.Array) -> np.ndarray:
    chunks = range(0, len(inputs), _CHUNK)
    return np.concatenate([model.forward(variables, inputs[first : first + _CHUNK]).outputs for first in chunks])


@functools.partial(jax.jit, static_argnames="model")
def _distilled(
    model: Model, w: Variables, inputs: jax.Array, teachers: jax.Array, batches: jax.Array, rate: float
) -> Tree:
    adam = optax.adam(optax.cosine_decay_schedule(rate, len(batches)))

    def step(carry: Tree, batch: jax.Array) -> tuple[Tree, None]:
        def loss(params: Tree) -> jax.Array:
            return distillation_loss(teachers[batch], model.forward(w | {"params": params}, inputs[batch]).outputs)

        params, state = carry
        change, state = adam.update(jax.grad(loss)(params), state)
        return (optax.apply_updates(params, change), state), None

    (params, _), _ = jax.lax.scan(step, (w["params"], adam.init(w["params"])), batches)
    return w | {"params": params}


@checked
def feddf(
    *, steps: Whole = 100, learning_rate: Positive = 1e-3, batch_size: Count = 128, **parts: Unpack[Parts]
) -> Algorithm:
    """FedAvg, and then distils the cohort's models into the mean on the rows of holdout.server (Lin et al. 2020)."""

    def distil(
        w: Variables,
        _: None,
        variables: Variables,
        updates: Tree,
        model: Model,
        server_rows: ServerRows,
        key: jax.Array,
    ) -> tuple[Variables, None]:
        inputs, cohort = server_rows.inputs, len(jax.tree.leaves(updates)[0])
        teachers = np.zeros((len(inputs), model.classes), np.float32)
        if not steps:
            return w, None
        for k in range(cohort):
            trained = jax.tree.map(
                lambda start, rows, k=k: (start + np.asarray(rows)[k]).astype(start.dtype), variables, updates
            )
            teachers += _logits(model, trained, inputs) / cohort
        rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
        batches = [rng.choice(len(inputs), min(batch_size, len(inputs)), replace=False) for _ in range(steps)]
        return _distilled(model, w, inputs, teachers, np.array(batches), learning_rate), None

    fixed = dict.fromkeys(("preaggregator", "aggregator"), "FedDF's teachers would reach the model past any defence")
    return with_parts(Algorithm(server_rule=ServerRule(finish=distil), fixed=fixed), **parts)
