"""A protocol's state as JSON and a list of leaves, so that it comes back without a template.

The engine tells models apart by identity. So a dict that occurs many times, or that is also a part of another field of
the state, as the global model is, comes back as one object.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fedjax_sim._errors import InputError
from fedjax_sim.algorithms import Jobs
from fedjax_sim.runs.checkpoints._arrays import Form, form_of

Node = list[Any] | None
"""A kind, and what that kind needs."""


def encode(nest: Any, other_fields: dict[str, Any]) -> tuple[Node, list[Form], list[Any]]:
    """The nest's structure, and the forms of its leaves, and the leaves."""
    if nest is None:
        return None, [], []
    forms: list[Form] = []
    leaves: list[Any] = []
    seen: dict[int, Node] = {}
    for path, shared in _dicts_in(other_fields, ""):
        seen.setdefault(id(shared), ["seen", path])

    def node(value: Any, path: str) -> Node:
        if value is None:
            return None
        if id(value) in seen:
            return seen[id(value)]
        if type(value) is dict:
            if odd := [key for key in value if not isinstance(key, str | int | np.integer)]:
                raise InputError(f"{path} has the key {odd[0]!r}; a checkpoint holds only text and integers as keys")
            seen[id(value)] = ["seen", path]
            keys = (key.item() if isinstance(key, np.generic) else key for key in value)
            return ["dict", path, [[key, node(value[key], f"{path}[{key!r}]")] for key in keys]]
        if type(value) is Jobs:
            return ["jobs", {name: node(item, f"{path}.{name}") for name, item in value._asdict().items()}]
        if type(value) in (list, tuple):
            return [type(value).__name__, [node(item, f"{path}[{i}]") for i, item in enumerate(value)]]
        forms.append(form_of(value, path))
        leaves.append(value)
        seen[id(value)] = ["leaf", len(leaves) - 1]
        return seen[id(value)]

    return node(nest, "the protocol's state"), forms, leaves


def decode(structure: Node, leaves: list[Any], other_fields: dict[str, Any]) -> Any:
    seen = dict(_dicts_in(other_fields, "")) if structure else {}

    def value(node: Node) -> Any:
        match node:
            case ["seen", path]:
                return seen[path]
            case ["dict", path, items]:
                seen[path] = {}
                seen[path].update((key, value(item)) for key, item in items)
                return seen[path]
            case ["jobs", fields]:
                return Jobs(**{name: value(item) for name, item in fields.items()})
            case ["list", items]:
                return [*map(value, items)]
            case ["tuple", items]:
                return tuple(map(value, items))
            case ["leaf", number]:
                return leaves[number]
        return None

    return value(structure)


def _dicts_in(tree: Any, path: str) -> Iterator[tuple[str, dict[Any, Any]]]:
    if isinstance(tree, dict):
        yield path, tree
    if isinstance(tree, dict | list | tuple):
        for key, item in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from _dicts_in(item, f"{path}[{key!r}]")
