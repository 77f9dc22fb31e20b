"""Letting attackers replace what they send."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from fedjax_sim._calling import TO_ATTACKS, Offered
from fedjax_sim.algorithms import Attack, aggregation
from fedjax_sim.algorithms.aggregators import TooFewUpdates
from fedjax_sim.algorithms.local_rule import Tree, Variables


def forged(
    attack: Attack, message: str, sent: Tree, malicious: np.ndarray, key: jax.Array, model: Variables, offered: Offered
) -> Tree:
    """`sent` has a row for each client, and `model` is the shared layers.

    An attack that does not name `message` was written for updates. So it gets only what can be made to look like them.
    """
    assert attack.send
    if message == "update" or "message" in TO_ATTACKS.asked_by(attack.send, 3):
        return _call(attack.send, sent, malicious, key, {**offered, "message": lambda: message})
    if jax.tree.map(lambda rows: rows.shape[1:], sent) != jax.tree.map(np.shape, model.get("params")):
        return sent

    def defence(updates: Variables) -> Variables:
        return jax.tree.map(np.zeros_like, model) | {"params": offered["defence"]()(updates["params"])}

    dressed = as_updates(sent, model, len(malicious))
    return _call(attack.send, dressed, malicious, key, {**offered, "defence": lambda: defence})["params"]


def as_updates(rows: Tree, model: Variables, count: int) -> Variables:
    """Any stacked tree in the place of the parameters, with zeros for the model's other collections."""
    others = {name: tree for name, tree in model.items() if name != "params"}
    return jax.tree.map(lambda leaf: np.zeros((count, *leaf.shape), np.float32), others) | {"params": rows}


def _call(send: Callable[..., Any], sent: Tree, malicious: np.ndarray, key: jax.Array, offered: Offered) -> Tree:
    try:
        result = TO_ATTACKS.call(send, offered, jax.device_put(sent), malicious, key)
    except TooFewUpdates:  # from the defence, which will say so again when it is the server that calls it
        return sent
    return aggregation.shaped_like(sent, result, "the attack", keep_types=True)
