"""Zhang et al. (2023). FedALA: adaptive local aggregation for personalized federated learning."""

from typing import Annotated, Any, NamedTuple, Unpack

import jax
import jax.numpy as jnp
import optax
from jax.tree_util import Partial
from optax import tree
from pydantic import Field

from fedjax_sim._options import Count, NonNegative, checked
from fedjax_sim.algorithms.algorithm import Algorithm, Parts, with_parts
from fedjax_sim.algorithms.local_rule import Client, LocalRule, Outcome, Tree, Variables
from fedjax_sim.algorithms.model import Model, last_layers, overlay, pick

_WINDOW, _SETTLED = 10, 0.1  # the first fit ends once this many epochs' losses have a smaller sd than this


class _Options(NamedTuple):
    layers: int
    rate: Any
    percent: int
    first_epochs: int


def _init(options: _Options, w: Variables, model: Model) -> Tree:
    top = pick(w["params"], last_layers(model.layers, options.layers))
    return {"u": top, "a": tree.ones_like(top), "turns": jnp.int32(0)}


def _blended(options: _Options, client: Client, w: Variables, memory: Tree) -> tuple[Variables, Tree]:
    """The start v = u + A ⊙ (w − u), and A, after A has been fitted."""
    u, top = memory["u"], pick(w["params"], last_layers(client.model.layers, options.layers))
    within_0_and_1 = optax.stateless_with_tree_map(lambda g, a: jnp.clip(a - options.rate * g, 0, 1) - a)
    # An array says that the work is not known beforehand, as the first fit's is not.
    share = options.percent / 100 if options.first_epochs == 1 else jnp.float32(options.percent / 100)

    def blend(a: Tree) -> Tree:
        return overlay(w["params"], jax.tree.map(lambda a, u, w: w + (1 - a) * (u - w), a, u, top))

    def epoch(fitting: Tree) -> Tree:
        count, a, losses = fitting
        fit = client.train(
            w | {"params": a},
            objective=lambda a, batch: batch.loss(blend(a)),
            optimizer=within_0_and_1,
            epochs=share,
        )
        return count + 1, fit.variables["params"], losses.at[count % _WINDOW].set(fit.loss)

    def goes_on(fitting: Tree) -> jax.Array:
        count, _, losses = fitting
        is_unsettled = (count < options.first_epochs) & ((count <= _WINDOW) | (losses.std() >= _SETTLED))
        return jnp.where(memory["turns"] == 1, is_unsettled, (memory["turns"] > 1) & (count == 0))

    _, a, _ = jax.lax.while_loop(goes_on, epoch, (0, memory["a"], jnp.zeros(_WINDOW)))
    return w | {"params": blend(a)}, a


def _run(options: _Options, client: Client, w: Variables, memory: Tree, total: Tree) -> Outcome:
    start, a = _blended(options, client, w, memory)
    fit = client.train(start)
    u = pick(fit.variables["params"], last_layers(client.model.layers, options.layers))
    return Outcome(fit, memory={"u": u, "a": a, "turns": memory["turns"] + 1})


def _personal(options: _Options, w: Variables, memory: Tree, client: Client) -> Variables:
    return _blended(options, client, w, memory)[0]


@checked
def fedala(
    *,
    layers: Count = 1,
    blend_learning_rate: NonNegative = 1.0,
    percent: Annotated[int, Field(ge=1, le=100)] = 80,
    first_epochs: Count = 100,
    **parts: Unpack[Parts],
) -> Algorithm:
    """Each client starts its last layers from a learnt blend of its own and the global ones (Zhang et al. 2023)."""
    options = _Options(layers, blend_learning_rate, percent, first_epochs)
    rule = LocalRule(*(Partial(function, options) for function in (_init, _run, _personal)))
    return with_parts(Algorithm(rule), **parts)
