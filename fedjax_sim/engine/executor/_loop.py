"""The one training loop."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from fedjax_sim._errors import InputError
from fedjax_sim.algorithms import optimizers
from fedjax_sim.algorithms.local_rule import Fit, Tree, Variables
from fedjax_sim.algorithms.model import overlay
from fedjax_sim.engine import variable_trees
from fedjax_sim.engine.executor._passes import TRAINING, Meter
from fedjax_sim.engine.executor._step import Goal, Known, TracedBatch
from fedjax_sim.kernels import narrow


class Loop(NamedTuple):
    """One call of `train`.

    Attributes:
        batch_at: `(step, variables) -> batch`.
        prepare: what the run does to a gradient before its optimiser, for one that takes further gradients itself.
        powers: those of the rows' losses that are summed: 1, and 2 if that is asked for.
    """

    goal: Goal
    steps: jax.Array
    batch_at: Callable[[jax.Array, Variables], TracedBatch]
    gradient: Callable[[Tree, TracedBatch], Tree] | None
    advance: Callable[[Tree, Tree, TracedBatch], Tree] | None
    optimizer: optax.GradientTransformation
    prepare: optax.GradientTransformation
    powers: tuple[int, ...]


class Finished(NamedTuple):
    """Attributes: `mean_losses` has the mean of each power; `work` is that of a step, over a plain step's."""

    fit: Fit
    optimizer_state: optax.OptState
    mean_losses: list[jax.Array]
    work: float


class _Carried(NamedTuple):
    trained: Variables  # only the layers that train
    optimizer_state: optax.OptState
    carry: Tree
    summed_losses: list[jax.Array]
    seen: jax.Array
    summed_gradient: Tree


def run_loop(loop: Loop, start: Variables, optimizer_state: optax.OptState, carry: Tree) -> Finished:
    goal, work = loop.goal, 1.0

    def trained_part(variables: Variables) -> Variables:
        return variables if goal.only is None else variable_trees.within(variables, goal.only)

    def whole(trained: Variables) -> Variables:
        return trained if goal.only is None else overlay(start, trained)

    def step(i: jax.Array, carried: _Carried) -> _Carried:
        nonlocal work
        variables = whole(carried.trained)
        params, batch = variables["params"], replace(loop.batch_at(i, variables), carry=carried.carry)
        # XLA drops the backward pass of this evaluation if no rule reads its gradient.
        here = batch.evaluate(params)
        known = Known(params, here)
        batch = replace(batch, known=known)
        if loop.advance:
            batch = replace(batch, carry=loop.advance(batch.carry, params, batch))
        gradient = loop.gradient(params, batch) if loop.gradient else batch.gradient(params)
        if jax.tree.map(jnp.shape, gradient) != jax.tree.map(jnp.shape, params):
            raise InputError("a gradient rule must return a tree shaped like the parameters that it is given")
        work = (batch.meter.work + (here.work if known.is_used else here.work / TRAINING)) / TRAINING

        gradient = goal.trained(gradient)
        moved, state = _optimizer_step(loop, batch, params, gradient, carried.optimizer_state, here.value)
        return _Carried(
            trained_part(here.variables) | {"params": moved},
            state,
            batch.carry,
            optax.tree.add(
                carried.summed_losses, [(here.losses**power).sum(where=batch.mask) for power in loop.powers]
            ),
            carried.seen + batch.mask.sum(),
            optax.tree.add(carried.summed_gradient, gradient),
        )

    trained, no_losses = trained_part(start), [jnp.zeros(()) for _ in loop.powers]
    first = _Carried(
        trained, optimizer_state, carry, no_losses, jnp.zeros((), int), optax.tree.zeros_like(trained["params"])
    )
    # The trip count is traced: one compilation serves every size, and under vmap a finished lane stands still.
    last = (narrow.fori_loop if goal.task.build else jax.lax.fori_loop)(0, loop.steps, step, first)
    means = [summed / last.seen for summed in last.summed_losses]
    mean_gradient = goal.padded(start["params"], optax.tree.scale(1 / loop.steps, last.summed_gradient))
    fit = Fit(whole(last.trained), means[0], loop.steps, mean_gradient, last.carry)
    return Finished(fit, last.optimizer_state, means, work)


def _optimizer_step(
    loop: Loop, batch: TracedBatch, params: Tree, gradient: Tree, state: optax.OptState, value: jax.Array
) -> tuple[Tree, Any]:
    """`gradient` and the result cover only the layers that train."""

    def value_at(trained: Tree) -> jax.Array:
        return replace(batch, meter=Meter()).value(loop.goal.whole(params, trained))[0]

    def gradient_at(trained: Tree) -> Tree:
        return loop.prepare.update(jax.grad(value_at)(trained), loop.prepare.init(trained), trained)[0]

    trained = loop.goal.trained(params)
    change, state = optimizers.client_update(loop.optimizer, gradient, state, trained, value, value_at, gradient_at)
    return optax.apply_updates(trained, change), state
