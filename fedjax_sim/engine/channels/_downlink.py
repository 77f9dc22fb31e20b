"""The model as the clients have it, when the server compresses what it sends (EF21-P; Gruntkowska et al. 2023)."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from fedjax_sim.algorithms.local_rule import Tree, Variables
from fedjax_sim.compression import Compressor
from fedjax_sim.engine.compiling import jit
from fedjax_sim.engine.server._selection import random_key


class Copies(NamedTuple):
    """Attributes: the clients' `params`; the compressor's `last`; and (K,) the round of each one's `download`."""

    params: Tree
    last: list[Any]
    download: np.ndarray


@dataclass(frozen=True)
class Downlink:
    """Attributes: with `sends_changes` a message is the change to the clients' copy, and otherwise the model."""

    compressor: Compressor
    sends_changes: bool
    message_bytes: int
    dense_bytes: int
    seed: int
    scope: object

    def init(self, model: Variables, clients: int) -> Copies:
        params = optax.tree.cast(model["params"], np.float32)
        return Copies(params, self.compressor.first_memory(params), np.zeros(clients, np.int32))

    def advanced(self, copies: Copies, model: Variables, round: int) -> Copies:
        """Once the message of this round has been applied."""
        advance = _compiled(self.compressor, self.sends_changes, self.scope)
        params, last = advance(model["params"], copies.params, copies.last, random_key(self.seed, "downlink", round))
        return Copies(params, last, copies.download.copy())

    def bytes_for(self, copies: Copies, clients: np.ndarray, round: int) -> np.ndarray:
        """The messages that a client has missed, or the whole copy if that is less. Its first is whole."""
        if not self.sends_changes:
            return np.full(len(clients), self.message_bytes)
        last = copies.download[clients].astype(np.int64)
        return np.where(last > 0, np.minimum((round - last) * self.message_bytes, self.dense_bytes), self.dense_bytes)


@functools.lru_cache(maxsize=16)
def _compiled(compressor: Compressor, sends_changes: bool, scope: object) -> Callable[..., Any]:
    def advance(params: Tree, copy: Tree, last: list[Any], key: jax.Array) -> tuple[Tree, list[Any]]:
        known = copy if sends_changes else optax.tree.zeros_like(copy)
        _, received, last = compressor.transmit(optax.tree.sub(params, known), key, last, shrink=sends_changes)
        return optax.tree.add(known, received), last

    return jit(advance, quick=True)
