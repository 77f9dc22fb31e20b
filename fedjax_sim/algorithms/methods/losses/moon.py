"""Li, He and Song (2021). Model-contrastive federated learning."""

from typing import Unpack

import jax
import jax.numpy as jnp
from jax.tree_util import Partial

from fedjax_sim._options import NonNegative, Positive, checked
from fedjax_sim.algorithms.algorithm import Algorithm, Parts, with_parts
from fedjax_sim.algorithms.local_rule import Client, LocalRule, Outcome, Tree, Variables


def unit(z: jax.Array) -> jax.Array:
    # The floor keeps the gradient finite where a ReLU representation is all zero.
    return z / jnp.sqrt(jnp.maximum(jnp.sum(z * z, axis=-1, keepdims=True), 1e-16))


def contrastive_loss(z: jax.Array, direction: jax.Array, temperature: float) -> jax.Array:
    """softplus((cos(z, z⁻) − cos(z, z⁺)) / θ) per example, given direction = unit(z⁻) − unit(z⁺)."""
    return jax.nn.softplus(jnp.sum(unit(z) * direction, axis=-1) / temperature)


def _init(w: Variables) -> Tree:
    return {"previous": w, "has_trained": jnp.array(False)}


def _run(mu: jax.Array, temperature: float, client: Client, w: Variables, memory: Tree, total: Tree) -> Outcome:
    def penalty(params: Tree, z: jax.Array, direction: jax.Array, mask: jax.Array) -> jax.Array:
        return mu * memory["has_trained"] * contrastive_loss(z, direction, temperature).mean(where=mask)

    # Both models are frozen for the round, so their representations are computed once.
    direction = unit(client.features(memory["previous"])) - unit(client.features(w))
    fit = client.train(w, penalty, per_example=direction)
    return Outcome(fit, memory={"previous": fit.variables, "has_trained": jnp.array(True)})


@checked
def moon(*, mu: NonNegative = 0.1, temperature: Positive = 0.5, **parts: Unpack[Parts]) -> Algorithm:
    """Pulls representations towards the global model's, away from the client's last (Li, He and Song 2021)."""
    return with_parts(Algorithm(LocalRule(_init, Partial(_run, mu, temperature))), **parts)
