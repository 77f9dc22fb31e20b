"""Server optimisers: Hsu, Qi and Brown (2019), and Reddi et al. (2021), Adaptive federated optimization."""

from collections.abc import Callable
from typing import Unpack

import jax
import jax.numpy as jnp
import optax

from fedjax_sim._options import BelowOne, NonNegative, Positive, checked
from fedjax_sim.algorithms.algorithm import Algorithm, Parts, with_parts
from fedjax_sim.algorithms.local_rule import Tree
from fedjax_sim.algorithms.numbers import at_rate


def _adaptive(
    learning_rate: float, accumulate: Callable[..., jax.Array], b1: float, b2: float, eps: float, initial: float
) -> optax.GradientTransformation:
    """Step by rate · M / (√V + ε). Optax's Adam and Yogi always correct for bias; the paper's do not."""

    def init(params: Tree) -> Tree:
        return {"m": optax.tree.zeros_like(params), "v": optax.tree.full_like(params, initial)}

    def update(gradient: Tree, state: Tree, params: Tree = None) -> tuple[Tree, Tree]:
        m = optax.tree.update_moment(gradient, state["m"], b1, order=1)
        v = jax.tree.map(lambda v, g: accumulate(v, g * g, b2), state["v"], gradient)
        return jax.tree.map(lambda m, v: -learning_rate * m / (jnp.sqrt(v) + eps), m, v), {"m": m, "v": v}

    return optax.GradientTransformation(init, update)


def _summed(v: jax.Array, squared: jax.Array, b2: float) -> jax.Array:
    return v + squared


def _decayed(v: jax.Array, squared: jax.Array, b2: float) -> jax.Array:
    return b2 * v + (1 - b2) * squared


def _nudged(v: jax.Array, squared: jax.Array, b2: float) -> jax.Array:
    return v - (1 - b2) * squared * jnp.sign(v - squared)


@checked
def fedavgm(*, server_learning_rate: Positive = 1.0, momentum: BelowOne = 0.9, **parts: Unpack[Parts]) -> Algorithm:
    """FedAvg with momentum on the server (Hsu et al. 2019)."""
    return with_parts(Algorithm(server=at_rate(optax.sgd, server_learning_rate, momentum=momentum)), **parts)


@checked
def fedadagrad(
    *,
    server_learning_rate: Positive = 0.1,
    b1: BelowOne = 0.0,
    eps: Positive = 1e-3,
    initial_accumulator: NonNegative = 0.0,
    **parts: Unpack[Parts],
) -> Algorithm:
    """Adagrad on the server (Reddi et al. 2021)."""
    server = at_rate(
        _adaptive, server_learning_rate, accumulate=_summed, b1=b1, b2=1, eps=eps, initial=initial_accumulator
    )
    return with_parts(Algorithm(server=server), **parts)


@checked
def fedadam(
    *,
    server_learning_rate: Positive = 0.01,
    b1: BelowOne = 0.9,
    b2: BelowOne = 0.99,
    eps: Positive = 1e-3,
    initial_accumulator: NonNegative = 0.0,
    **parts: Unpack[Parts],
) -> Algorithm:
    """Adam on the server, without bias correction (Reddi et al. 2021)."""
    server = at_rate(
        _adaptive, server_learning_rate, accumulate=_decayed, b1=b1, b2=b2, eps=eps, initial=initial_accumulator
    )
    return with_parts(Algorithm(server=server), **parts)


@checked
def fedyogi(
    *,
    server_learning_rate: Positive = 0.01,
    b1: BelowOne = 0.9,
    b2: BelowOne = 0.99,
    eps: Positive = 1e-3,
    initial_accumulator: NonNegative = 0.0,
    **parts: Unpack[Parts],
) -> Algorithm:
    """Yogi on the server, without bias correction (Reddi et al. 2021)."""
    server = at_rate(
        _adaptive, server_learning_rate, accumulate=_nudged, b1=b1, b2=b2, eps=eps, initial=initial_accumulator
    )
    return with_parts(Algorithm(server=server), **parts)
