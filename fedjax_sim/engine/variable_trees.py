"""Cutting a model's variables into the layers that are shared and those that stay on a client."""

import math
from collections.abc import Collection

import jax

from fedjax_sim.algorithms.local_rule import Tree, Variables

LayerPaths = Collection[tuple[str, ...]]


def shared(variables: Variables, private_layers: LayerPaths) -> Variables:
    return _pick(variables, private_layers, False, ())


def private(variables: Variables, private_layers: LayerPaths) -> Variables:
    return _pick(variables, private_layers, True, ())


def overlay(variables: Variables, part: Variables) -> Variables:
    """`variables` with the leaves of `part` in place of its own."""
    return variables | {k: overlay(variables[k], v) if isinstance(v, dict) else v for k, v in part.items()}


def count(tree: Tree) -> int:
    return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(tree))


def _pick(tree: Variables, layers: LayerPaths, inside: bool, path: tuple[str, ...]) -> Variables:
    picked = {}
    for name, value in tree.items():
        if not isinstance(value, dict):
            if (path[1:] in layers) == inside:  # path[0] is the collection
                picked[name] = value
        elif part := _pick(value, layers, inside, (*path, name)):
            picked[name] = part
    return picked
