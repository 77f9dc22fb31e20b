"""Rates and strengths as arguments of compiled code, so that a grid over them compiles once.

A function that is bound with `jax.tree_util.Partial` is a tree whose leaves are its arguments. The engine takes the
floats and arrays out of such trees, keys its compiled code on what is left, and passes them in.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jax.tree_util import Partial

from fedjax_sim.algorithms.local_rule import Tree


class Form(NamedTuple):
    """A tree without its numbers. It is hashable, and equal for trees that differ in nothing else."""

    structure: Any
    others: tuple[Any, ...]  # None in the place of each number

    def filled(self, numbers: list[Any]) -> Tree:
        rest = iter(numbers)
        return jax.tree.unflatten(self.structure, [next(rest) if leaf is None else leaf for leaf in self.others])


def take_numbers(tree: Tree) -> tuple[Form, list[Any]]:
    leaves, structure = jax.tree.flatten(tree)
    is_number = [isinstance(leaf, float | np.floating | np.ndarray | jax.Array) for leaf in leaves]
    form = Form(structure, tuple(None if number else leaf for leaf, number in zip(leaves, is_number, strict=True)))
    return form, [leaf for leaf, number in zip(leaves, is_number, strict=True) if number]


@dataclasses.dataclass(frozen=True)
class Maker:
    """A function with those of its options that stay compiled in. Equal ones share compiled code."""

    function: Callable[..., Any]
    options: dict[str, Any] = dataclasses.field(hash=False)

    def __call__(self, *arguments: Any, **more: Any) -> Any:
        return self.function(*arguments, **self.options | more)


def at_rate(make: Callable[..., Any], learning_rate: Any, **options: Any) -> optax.GradientTransformation:
    """The optimiser `make(learning_rate=learning_rate, **options)`, with its rate as a number of this kind."""
    maker, rate = Maker(make, options), float(learning_rate) if isinstance(learning_rate, int) else learning_rate
    return optax.GradientTransformationExtraArgs(Partial(_init, maker, rate), Partial(_update, maker, rate))


def _init(maker: Maker, rate: Any, params: Tree) -> optax.OptState:
    return maker(learning_rate=rate).init(params)


def _update(maker: Maker, rate: Any, gradient: Tree, state: Tree, params: Tree = None, **extras: Any) -> Any:
    return optax.with_extra_args_support(maker(learning_rate=rate)).update(gradient, state, params, **extras)
