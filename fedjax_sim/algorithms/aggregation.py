"""Calling any aggregator, plain or with state, and checking what it returns."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from fedjax_sim._calling import AGGREGATOR_EXTRAS, named
from fedjax_sim._errors import InputError
from fedjax_sim.algorithms.aggregators import Aggregator
from fedjax_sim.algorithms.local_rule import Tree
from fedjax_sim.algorithms.tree_leaves import is_key

Extras = Mapping[str, Callable[[], Any]]
"""What an aggregator may ask for by name, each computed only if it does."""


def initial_state(aggregator: Aggregator, variables: Tree, clients: int) -> Tree:
    if callable(aggregator):
        return None
    if not (isinstance(aggregator, tuple) and len(aggregator) == 2 and all(map(callable, aggregator))):
        raise InputError(f"an aggregator is a function or a pair (init, update) of functions, not {aggregator!r:.80}")
    return storable(aggregator[0](variables, clients), "the aggregator")


def call(function: Callable[..., Any], extras: Extras, *arguments: Any) -> Any:
    return function(*arguments, **{name: extras[name]() for name in named(function, AGGREGATOR_EXTRAS)})


def aggregate(
    aggregator: Aggregator, updates: Tree, weights: jax.Array, state: Tree, extras: Extras
) -> tuple[Tree, Tree, dict[str, np.ndarray]]:
    """Returns the update, the next state and the logs."""
    one = jax.tree.map(lambda u: jax.ShapeDtypeStruct(u.shape[1:], u.dtype), updates)
    if callable(aggregator):
        return shaped_like(one, call(aggregator, extras, updates, weights), "the aggregator"), None, {}
    result = call(aggregator[1], extras, updates, weights, copied(state))
    if not (isinstance(result, tuple) and len(result) == 3 and isinstance(result[2], Mapping)):
        raise InputError("an aggregator with state must return (update, state, logs), where logs is a dict")
    update, after, logs = result
    return (
        shaped_like(one, update, "the aggregator"),
        next_state(state, after, "the aggregator"),
        _logs(logs, len(weights)),
    )


def copied(state: Tree) -> Tree:
    """So that `state[ids] += 1` cannot reach back into a state that is still to be saved or used again."""
    return jax.tree.map(lambda leaf: leaf.copy() if isinstance(leaf, np.ndarray) else leaf, state)


def next_state(before: Tree, after: Tree, who: str) -> Tree:
    structures: list[Any] = [jax.tree.structure(tree) for tree in (before, after)]
    if structures[0] != structures[1]:
        raise InputError(
            f"{who}'s state must keep the structure that init gave it, {structures[0]}, "
            f"so that a checkpoint can restore it; it became {structures[1]}"
        )
    return storable(after, who)


def shaped_like(wanted: Tree, found: Tree, who: str) -> Tree:
    """`found` in float32, after checking that it has the structure and shapes of `wanted`."""
    shapes, returned = (
        {jax.tree_util.keystr(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)} for tree in (wanted, found)
    )
    if shapes.keys() != returned.keys():
        missing, extra = sorted(shapes.keys() - returned.keys()), sorted(returned.keys() - shapes.keys())
        fault = f"lacks {missing[0]}" if missing else f"has the extra {extra[0]}"
        raise InputError(
            f"{who} must return a tree with the structure of the updates; its {type(found).__name__} {fault}"
        )
    for path, leaf in shapes.items():
        if np.shape(returned[path]) != leaf.shape:
            raise InputError(f"{who} returned shape {np.shape(returned[path])} for {path}, which needs {leaf.shape}")
    return jax.tree.unflatten(jax.tree.structure(wanted), (_in_float32(returned[path]) for path in shapes))


def _in_float32(leaf: Any) -> Any:
    """It stays on the side of NumPy or JAX where it is."""
    return leaf.astype(np.float32) if isinstance(leaf, jax.Array) else np.asarray(leaf, np.float32)


def storable(state: Tree, who: str) -> Tree:
    for path, leaf in jax.tree.leaves_with_path(state):
        if not is_key(leaf) and np.asarray(leaf).dtype.kind in "OSU":
            raise InputError(
                f"{who}'s state{jax.tree_util.keystr(path)} is a {type(leaf).__name__}; "
                "a checkpoint holds only numbers and arrays"
            )
    return state


def _logs(logs: Mapping[str, Any], cohort: int) -> dict[str, np.ndarray]:
    values = {str(name): np.array(value) for name, value in logs.items()}
    for name, value in values.items():
        if value.shape not in ((), (cohort,)) or value.dtype.kind not in "biuf":
            raise InputError(
                f"the aggregator's log {name!r} must be a number, or one number for each of the {cohort} clients; "
                f"it has shape {value.shape} and type {value.dtype}"
            )
    return values
