"""Trying an optimiser on a tiny bowl before training, to refuse one that would leave the model where it is."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from fedjax_sim._errors import InputError
from fedjax_sim.algorithms import Algorithm, optimizers
from fedjax_sim.algorithms.local_rule import Tree
from fedjax_sim.algorithms.numbers import Form, take_numbers
from fedjax_sim.engine.compiling import jit
from fedjax_sim.engine.executor._executor import Executor

_MOST_STEPS = 10_000
_NEVER = _MOST_STEPS + 1
_NOT_A_NUMBER = -1
_ROUNDS = (1, 2, 3, *(2**power for power in range(2, 11)))  # a schedule over rounds may start from a rate of 0

_Step = Callable[[optax.GradientTransformation, Tree, optax.OptState], optimizers.Stepped]


def check_client(executor: Executor, carried: bool) -> int:
    """Refuse an optimiser that cannot move the smallest client within a round. Returns the first round that does.

    `carried` says that the optimiser's state goes on from round to round.
    """
    who, fewest, program = optimizers.CLIENT, _NEVER, executor.program
    steps, params = (
        executor.batching.steps_of(executor.federation.sizes).min(),
        program.objective.network.shapes["params"],
    )
    for round in _ROUNDS if callable(program.optimizer) else (1,):
        needed = _steps_to_move(program.bare_optimizer(round), params, _client_step)
        _refuse_nan(who, needed)
        if needed <= (_MOST_STEPS if carried else min(steps, _MOST_STEPS)):
            return round
        fewest = min(fewest, needed)
    if fewest == _NEVER and callable(program.optimizer):
        return 1  # its rate may be above 0 in a round that was not tried
    if fewest == _NEVER:
        raise InputError(
            f"{who} never moves the model downhill: check that its learning rate is set and above 0. A schedule over "
            "rounds belongs in client.schedule, and keep_optimizer carries an optimiser's state from round to round"
        )
    raise InputError(
        f"{who} first moves the model downhill at its step {fewest}, but it starts afresh in every round, in which "
        f"the smallest client takes only {steps}. For a schedule over rounds use client.schedule (in Python, "
        "optimizer=lambda round: ...); to count steps across rounds set keep_optimizer; or give more local steps"
    )


def check_server(server: optax.GradientTransformation, params: Tree) -> None:
    if server is Algorithm().server:
        return
    who = optimizers.SERVER

    def traces(step: _Step) -> InputError | None:
        try:
            jax.eval_shape(lambda params: step(server, params, optimizers.initial_state(who, server, params)), params)
        except InputError as error:
            return error
        return None

    if error := traces(_server_step):
        if traces(_client_step):
            raise error
        raise InputError(
            f"{who} needs the loss, for a line search, a step size or a second gradient, and the server has only the "
            "clients' updates. Use it as client.optimizer, or choose another server"
        )
    needed = _steps_to_move(server, params, _server_step)
    _refuse_nan(who, needed)
    if needed == _NEVER:
        raise InputError(f"{who} never moves the model towards the clients': check that its rate is set and above 0")


def _refuse_nan(who: str, needed: int) -> None:
    if needed == _NOT_A_NUMBER:
        raise InputError(f"{who} turns an ordinary gradient into NaN: check its options, and those of its schedule")


# The bowl is ‖params‖² / 2, so its gradient is the parameters.
def _bowl(params: Tree) -> jax.Array:
    return optax.tree.norm(params, squared=True) / 2


def _client_step(optimizer: optax.GradientTransformation, params: Tree, state: optax.OptState) -> optimizers.Stepped:
    return optimizers.client_update(optimizer, params, state, params, _bowl(params), _bowl, lambda params: params)


def _server_step(optimizer: optax.GradientTransformation, params: Tree, state: optax.OptState) -> optimizers.Stepped:
    return optimizers.server_update(optimizer, params, state, params, jnp.ones(()))


def _steps_to_move(optimizer: optax.GradientTransformation, shapes: Tree, step: _Step) -> int:
    """The first step after which some parameter is lower than it began, `_NEVER` or `_NOT_A_NUMBER`."""
    form, numbers = take_numbers(optimizer)

    def tried_on(params: Tree) -> int | None:
        try:
            return int(_compiled_descent(form, step)(numbers, params))
        except Exception:  # it has been traced on the true parameters, so it must be tied to their names or shapes
            return None

    if tried_on({"weight": np.ones((), np.float32)}) == 1:  # as nearly all do; one number compiles fastest
        return 1
    return tried_on(jax.tree.map(lambda leaf: np.ones([min(n, 2) for n in leaf.shape], leaf.dtype), shapes)) or 1


@functools.lru_cache(maxsize=64)
def _compiled_descent(form: Form, step: _Step) -> Callable[..., jax.Array]:
    def anywhere(test: Callable[[jax.Array], jax.Array], tree: Tree) -> jax.Array:
        return test(jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(tree)])).any()

    def unmoved(carry: Any) -> jax.Array:
        count, _, _, moved = carry
        return (count < _NEVER) & ~anywhere(lambda distance: ~(distance >= 0), moved)

    def run(numbers: list[Any], params: Tree) -> jax.Array:
        optimizer = form.filled(numbers)

        def advance(carry: Any) -> Any:
            count, params, state, moved = carry
            change, state = step(optimizer, params, state)
            # The changes are summed apart, since a small one would be lost in rounding beside the parameters.
            return count + 1, optax.apply_updates(params, change), state, optax.apply_updates(moved, change)

        start = 0, params, optimizer.init(params), optax.tree.zeros_like(params)
        count, _, _, moved = jax.lax.while_loop(unmoved, advance, start)
        return jnp.where(anywhere(jnp.isnan, moved), _NOT_A_NUMBER, count)

    return jit(run, quick=True)
