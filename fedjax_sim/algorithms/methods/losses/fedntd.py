"""Lee et al. (2022). Preservation of the global knowledge by not-true distillation in federated learning."""

from typing import Unpack

import jax
import jax.numpy as jnp
from jax.tree_util import Partial

from fedjax_sim._options import NonNegative, Positive, checked
from fedjax_sim.algorithms.algorithm import Algorithm, Parts, with_parts
from fedjax_sim.algorithms.local_rule import Batch, Client, LocalRule, Outcome, Tree, Variables


def not_true_divergence(teacher: jax.Array, student: jax.Array, is_wrong: jax.Array) -> jax.Array:
    """(B,) KL(teacher ‖ student), of their softmaxes over the wrong classes."""
    log_p, log_q = (jnp.where(is_wrong, jax.nn.log_softmax(z, where=is_wrong), 0) for z in (teacher, student))
    return jnp.sum(jnp.exp(log_p) * (log_p - log_q), axis=-1)


def _run(beta: jax.Array, theta: jax.Array, client: Client, w: Variables, memory: Tree, total: Tree) -> Outcome:
    def objective(v: Tree, batch: Batch) -> jax.Array:
        is_wrong = batch.labels[:, None] != jnp.arange(client.model.classes)
        student, teacher = batch.forward(v).outputs, batch.infer(w).outputs
        divergence = not_true_divergence(teacher / theta, student / theta, is_wrong)
        return batch.mean(batch.losses(student) + beta * theta**2 * divergence)

    return Outcome(client.train(w, objective=objective))


@checked
def fedntd(*, beta: NonNegative = 1.0, temperature: Positive = 1.0, **parts: Unpack[Parts]) -> Algorithm:
    """Keeps the global model's view of the wrong classes, by distillation (Lee et al. 2022)."""
    return with_parts(Algorithm(LocalRule(run=Partial(_run, beta, temperature))), **parts)
