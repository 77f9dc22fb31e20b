"""Calling any Optax optimiser: with the extra arguments that it takes, random keys of its own, and a clear refusal."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import optax

from fedjax_sim._errors import InputError
from fedjax_sim.algorithms.local_rule import Tree
from fedjax_sim.algorithms.tree_leaves import is_key

Stepped = tuple[Tree, optax.OptState]

CLIENT, SERVER = "the clients' optimiser", "the server's optimiser"
_ABOUT_THE_OFFER = ("keyword argument", "keyword-only argument", "must be provided")
_WHAT_IT_GETS = "It is given the model's plain parameters and one gradient for them, not one for each example"


def is_optimizer(found: Any) -> bool:
    """`optax.MultiSteps` is no `GradientTransformation`, but has its two functions."""
    return all(callable(getattr(found, name, None)) for name in ("init", "update")) and not callable(found)


def as_transformation(optimizer: Any) -> optax.GradientTransformation:
    if isinstance(optimizer, optax.GradientTransformation):
        return optimizer
    return optax.GradientTransformationExtraArgs(optimizer.init, optimizer.update)


def initial_state(who: str, optimizer: optax.GradientTransformation, params: Tree) -> optax.OptState:
    try:
        return optimizer.init(params)
    except Exception as error:
        raise _refusal(who, error) from error


def with_own_keys(state: optax.OptState, make_key: Callable[[], jax.Array]) -> optax.OptState:
    """`state` with a key mixed into each random key that it holds. Every `init` would otherwise give the same noise."""

    def mix(leaf: Any) -> Any:
        raw = isinstance(leaf, jax.Array) and leaf.dtype == jnp.uint32  # as jax.random.PRNGKey makes it
        if not (is_key(leaf) and leaf.shape == ()) and not (raw and leaf.shape == (2,)):
            return leaf
        high, low = jax.random.key_data(make_key())
        return jax.random.fold_in(jax.random.fold_in(leaf, high), low)

    return jax.tree.map(mix, state)


def client_update(
    optimizer: optax.GradientTransformation,
    gradient: Tree,
    state: optax.OptState,
    params: Tree,
    value: jax.Array,
    value_at: Callable[[Tree], jax.Array],
    gradient_at: Callable[[Tree], Tree],
) -> Stepped:
    """One step, for an optimiser that may also ask for the batch's loss, here or at other parameters."""
    line_search = {"value": value, "grad": gradient, "value_fn": value_at}
    second_gradient = {"grad_fn": lambda params, _step=0: gradient_at(params)}
    everything = line_search | second_gradient | {"obj_fn": value_at}
    offers = [line_search, everything, second_gradient, {"value": value}, {}]
    return _update(CLIENT, optimizer, gradient, state, params, offers)


def private_update(
    optimizer: optax.GradientTransformation, gradient: Tree, state: optax.OptState, params: Tree
) -> Stepped:
    """One step of DP-SGD. The optimiser is offered no loss and no second gradient, since those get no noise."""
    who = f"under example privacy, which offers it no loss and no second gradient, {CLIENT}"
    return _update(who, optimizer, gradient, state, params, [{}])


def server_update(
    optimizer: optax.GradientTransformation,
    gradient: Tree,
    state: optax.OptState,
    params: Tree,
    participation: jax.Array,
) -> Stepped:
    offers = [{"participation": participation}, {}]
    return _update(SERVER, optimizer, gradient, state, params, offers)


def _update(
    who: str,
    optimizer: optax.GradientTransformation,
    gradient: Tree,
    state: optax.OptState,
    params: Tree,
    offers: Sequence[Mapping[str, Any]],
) -> Stepped:
    """Step with the first of `offers` that the optimiser accepts. A chain hides its links' signatures, so try each."""
    errors = []
    for extras in offers:
        try:
            change, after = optax.with_extra_args_support(optimizer).update(gradient, state, params, **extras)
        except Exception as error:  # an optimiser can fail in any way, and each means the same here
            errors.append(error)
            continue
        if jax.tree.map(jnp.shape, change) != jax.tree.map(jnp.shape, params):
            raise InputError(f"{who} cannot be used: its steps are not shaped like the parameters. {_WHAT_IT_GETS}")
        return change, after
    # A complaint about the offer itself says least about the cause.
    telling = min(errors, key=lambda error: any(words in str(error) for words in _ABOUT_THE_OFFER))
    raise _refusal(who, telling) from telling


def _refusal(who: str, error: Exception) -> InputError:
    cause = str(error).strip().partition("\n")[0].rstrip(".")[:300]
    return InputError(f"{who} cannot be used: {cause} ({type(error).__name__}). {_WHAT_IT_GETS}")
