"""A model with its loss: what training, probing and evaluation all compute on a batch of stored rows."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp

from fedjax_sim import kernels
from fedjax_sim._errors import InputError
from fedjax_sim.algorithms._local_rule import Loss, Variables
from fedjax_sim.data._dataset import Scaling
from fedjax_sim.kernels import _native
from fedjax_sim.models._network import Network, Output


def cross_entropy(outputs: jax.Array, labels: jax.Array) -> jax.Array:
    """Softmax cross-entropy of logits; the default for classification."""
    # A product with the one-hot labels, because the gradient of a gather is a slow scatter.
    chosen = labels[:, None] == jnp.arange(outputs.shape[-1])
    return -jnp.where(chosen, jax.nn.log_softmax(outputs), 0).sum(axis=-1)


def mse(outputs: jax.Array, targets: jax.Array) -> jax.Array:
    """Squared error; the default for regression."""
    return jnp.square(outputs - targets)


def mae(outputs: jax.Array, targets: jax.Array) -> jax.Array:
    """Absolute error."""
    return jnp.abs(outputs - targets)


LOSSES = {loss.__name__: loss for loss in (cross_entropy, mse, mae)}


@dataclass(frozen=True)
class Objective:
    """Hashable, so that compiled code is shared by every run with an equal one."""

    network: Network
    loss: Loss
    scaling: Scaling
    regression: bool
    small_data: bool
    kernel: str = "auto"
    scope: object = None
    build: str | None = None  # what `kernel` came to, which the environment can change between runs

    def take(self, stored: jax.Array, rows: jax.Array) -> jax.Array:
        """A batch for `forward`. It is divided but not yet centred, so that 0 is still black."""
        if self.build and stored.dtype == jnp.uint8 and self.scaling.divisor != 1:
            return _native.take_rows(self.build, stored, rows, self.scaling.divisor)
        return Scaling(self.scaling.divisor)(stored.take(rows, axis=0, mode="clip"))

    def forward(self, variables: Variables, taken: jax.Array, *, train: bool = False, **options: Any) -> Output:
        with kernels.using(self.kernel):
            output = self.network.apply(variables, replace(self.scaling, divisor=1)(taken), train=train, **options)
        return output._replace(outputs=output.outputs.reshape(-1)) if self.regression else output

    def losses(self, outputs: jax.Array, labels: jax.Array, loss: Loss | None = None) -> jax.Array:
        """(B,) the loss of each example, so that padding can be left out."""
        loss = loss or self.loss
        losses = loss(outputs, labels)
        if jnp.shape(losses) == ():  # it averages over its batch: hand it batches of one
            return jax.vmap(loss)(outputs[:, None], labels[:, None])
        if losses.shape != labels.shape:
            raise InputError(
                f"the loss must return one value per example, shape {labels.shape}; "
                f"for outputs of shape {outputs.shape} it returned {losses.shape}"
            )
        return losses
