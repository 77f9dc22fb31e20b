"""Calling any aggregator and the steps before it, plain or with state, and checking what they return."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from fedjax_sim._calling import ABOUT_THE_COHORT, TO_AGGREGATORS, Offered, required, unbound
from fedjax_sim._errors import InputError
from fedjax_sim._options import annotations_of
from fedjax_sim.algorithms.aggregators import Aggregator, StatefulAggregator
from fedjax_sim.algorithms.local_rule import Tree
from fedjax_sim.algorithms.tree_leaves import is_key

Logs = dict[str, np.ndarray]
"""Each is a number, or has one for each client."""

_STEP, _RULE = "the preaggregator", "the aggregator"


class DefenceState(NamedTuple):
    steps: tuple[Tree, ...]
    rule: Tree


class Defence(NamedTuple):
    """The steps before an aggregator, and the aggregator."""

    steps: tuple[Aggregator, ...]
    rule: Aggregator

    @property
    def asks(self) -> set[str]:
        """The further arguments that any of them names."""
        return {name for part in (*self.steps, self.rule) for name in _asked_by(part)}

    def init(self, variables: Tree, clients: int) -> DefenceState:
        def first_state(part: Aggregator, who: str) -> Tree:
            return None if callable(part) else storable(part[0](variables, clients), who)

        return DefenceState(tuple(first_state(step, _STEP) for step in self.steps), first_state(self.rule, _RULE))

    def apply(
        self, updates: Tree, weights: jax.Array, state: DefenceState, offered: Offered
    ) -> tuple[Tree, DefenceState, Logs]:
        """Returns the update, the next state and the logs. It leaves `state` as it is."""
        one = jax.tree.map(lambda rows: jax.ShapeDtypeStruct(rows.shape[1:], rows.dtype), updates)
        states, logs, is_mixed, is_regrouped = [], {}, False, False

        def run(part: Aggregator, before: Tree, who: str) -> Tree:
            if is_regrouped and (lost := set(_asked_by(part)) & set(ABOUT_THE_COHORT)):
                raise InputError(
                    f"{who} needs each client's {lost.pop()}, so it cannot follow a step that changes the number of "
                    "updates, as bucketing does"
                )
            result, after, own = _call(part, updates, weights, before, offered, who)
            states.append(after)
            for name, value in own.items():
                if not (value.ndim and (is_regrouped or (is_mixed and name == "rejected"))):
                    logs[name] = value
            return result

        for step, before in zip(self.steps, state.steps, strict=True):
            updates = jax.device_put(_rows_like(one, run(step, before, _STEP)))
            is_mixed |= getattr(_function_of(step), "mixes_clients", False)
            if (rows := len(jax.tree.leaves(updates)[0])) != len(weights):
                weights, is_regrouped = jax.device_put(np.full(rows, 1 / rows, np.float32)), True
        update = shaped_like(one, run(self.rule, state.rule, _RULE), _RULE)
        return update, DefenceState(tuple(states[:-1]), states[-1]), logs


def defence_of(preaggregator: Any, aggregator: Any) -> Defence:
    defence = Defence(steps_of(preaggregator), made(aggregator))
    for kind, part in (*(("a preaggregator", step) for step in defence.steps), ("an aggregator", defence.rule)):
        if callable(part):
            continue
        if not (isinstance(part, tuple) and len(part) == 2 and all(map(callable, part))):
            raise InputError(f"{kind} is a function or a pair (init, update) of functions, not {part!r:.80}")
        if kind == "a preaggregator" and required(part[1])[:2] == required(part[0])[:2] == ["updates", "weights"]:
            raise InputError("a tuple is one preaggregator with state, (init, update); to chain steps, give a list")
    return defence


def steps_of(preaggregator: Aggregator | Sequence[Aggregator] | None) -> tuple[Aggregator, ...]:
    if preaggregator is None:
        return ()
    return tuple(map(made, preaggregator if isinstance(preaggregator, list) else [preaggregator]))


def made(part: Any) -> Any:
    """A built-in rule with state may be given as the others are: as its function, with or without options."""
    makes_one = inspect.isfunction(unbound(part)) and annotations_of(unbound(part)).get("return") is StatefulAggregator
    return part() if makes_one else part


def _function_of(part: Aggregator) -> Callable[..., Any]:
    return unbound(part if callable(part) else part[1])


def _asked_by(part: Aggregator) -> tuple[str, ...]:
    return TO_AGGREGATORS.asked_by(part, 2) if callable(part) else TO_AGGREGATORS.asked_by(part[1], 3)


def _call(
    part: Aggregator, updates: Tree, weights: jax.Array, state: Tree, offered: Offered, who: str
) -> tuple[Tree, Tree, Logs]:
    logs: dict[str, Any] = {}
    offered = {**offered, "log": lambda: logs.update}
    if callable(part):
        return TO_AGGREGATORS.call(part, offered, updates, weights), None, checked_logs(logs, len(weights), who)
    result = TO_AGGREGATORS.call(part[1], offered, updates, weights, copied(state))
    if not (isinstance(result, tuple) and len(result) == 3 and isinstance(result[2], Mapping)):
        raise InputError(f"{who} has state, so it must return (update, state, logs), where logs is a dict")
    return result[0], next_state(state, result[1], who), checked_logs({**logs, **result[2]}, len(weights), who)


def _rows_like(one: Tree, found: Tree) -> Tree:
    """What a step returned, if it is any number of updates."""
    first = np.shape((jax.tree.leaves(found) or [0])[0])
    rows = first[0] if len(first) > jax.tree.leaves(one)[0].ndim and first[0] else 1
    return shaped_like(jax.tree.map(lambda leaf: leaf.update(shape=(rows, *leaf.shape)), one), found, _STEP)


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


def shaped_like(wanted: Tree, found: Tree, who: str, keep_types: bool = False) -> Tree:
    """`found` in float32 or in the types of `wanted`, after checking that it has that structure and those shapes."""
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
    leaves = (_as_type(returned[path], leaf.dtype if keep_types else np.float32) for path, leaf in shapes.items())
    return jax.tree.unflatten(jax.tree.structure(wanted), leaves)


def _as_type(leaf: Any, dtype: Any) -> Any:
    """It stays on the side of NumPy or JAX where it is."""
    return leaf.astype(dtype) if isinstance(leaf, jax.Array) else np.asarray(leaf, dtype)


def storable(state: Tree, who: str) -> Tree:
    for path, leaf in jax.tree.leaves_with_path(state):
        if not is_key(leaf) and np.asarray(leaf).dtype.kind in "OSU":
            raise InputError(
                f"{who}'s state{jax.tree_util.keystr(path)} is a {type(leaf).__name__}; "
                "a checkpoint holds only numbers and arrays"
            )
    return state


def checked_logs(logs: Mapping[str, Any], cohort: int, who: str) -> Logs:
    values = {str(name): np.array(value) for name, value in logs.items()}
    for name, value in values.items():
        if value.shape not in ((), (cohort,)) or value.dtype.kind not in "biuf":
            raise InputError(
                f"{who}'s log {name!r} must be a number, or one number for each of the {cohort} clients; "
                f"it has shape {value.shape} and type {value.dtype}"
            )
    return values
