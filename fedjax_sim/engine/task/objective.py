"""A model with its loss: what training, probing and evaluation all compute on a batch of stored rows."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import optax

from fedjax_sim import kernels
from fedjax_sim._errors import InputError
from fedjax_sim.algorithms.local_rule import Loss, Variables
from fedjax_sim.data.dataset import Scaling
from fedjax_sim.engine.compiling import SMALL_VALUES
from fedjax_sim.kernels import native
from fedjax_sim.kernels.backend import chosen, resolve
from fedjax_sim.models.network import Network, Output, adapt
from fedjax_sim.models.sequence import require_known_tokens
from fedjax_sim.models.stages import stages_of

if TYPE_CHECKING:
    from fedjax_sim.engine._federation import Federation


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
_LOSSES_OF_LOGITS = (cross_entropy, optax.softmax_cross_entropy_with_integer_labels)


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
            return native.take_rows(self.build, stored, rows, self.scaling.divisor)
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


def objective_for(federation: "Federation", model: Any, loss: Loss | None, kernel: str, scope: object) -> Objective:
    data, x = federation.clients.data, federation.store_shapes.x
    example = jax.eval_shape(federation.scaling, jax.ShapeDtypeStruct((2, *x.shape[1:]), x.dtype))
    network, regression = adapt(stages_of(model).trained, example), data.task == "regression"
    require_known_tokens(model, data.x_train, data.x_test)
    if network.output_shape not in (((), (1,)) if regression else ((data.classes,),)):
        wanted = "1 for a regression" if regression else f"{data.classes}, one for each class of the data"
        raise InputError(f"the model's outputs have shape {network.output_shape} a row, and it needs {wanted}")
    if loss in ((cross_entropy,) if regression else (mse, mae)):
        raise InputError(f"the loss {loss.__name__} does not suit a {data.task}")  # type: ignore[union-attr]
    kernel = chosen() if kernel == "auto" else kernel  # read now, as worker threads do not see the caller's context
    with kernels.using(kernel):
        build = resolve().build
    loss = loss or (mse if regression else cross_entropy)
    if network.probabilities and loss in _LOSSES_OF_LOGITS:
        raise InputError(
            f"the model {type(model).__name__} ends in a softmax or a sigmoid, but the cross-entropy loss takes logits "
            "and applies the softmax itself. Return the last layer's outputs as they are, or set client.loss "
            "(loss= in Python) to a loss on probabilities"
        )
    return Objective(network, loss, federation.scaling, regression, x.size < SMALL_VALUES, kernel, scope, build)
