"""The channels that one update goes through, in a chain. They are compiled together with the client's training."""

import zlib
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
import optax

from fedjax_sim.algorithms.local_rule import Tree, Variables
from fedjax_sim.compression import Compressor
from fedjax_sim.privacy.clipping import clipped, noised


class Dials(NamedTuple):
    """The numbers of a private run that reach compiled code: this round's C, and (K,) σ where clients add noise."""

    clip: Any
    noise: Any = None


class Sender(NamedTuple):
    """Attributes: `key` is the job's, and is known to both ends."""

    id: jax.Array
    key: jax.Array
    dials: Any


class Sent(NamedTuple):
    """Attributes: `norm` is the one that the update had when it was clipped."""

    update: Tree
    state: Tree = None
    norm: Any = None


class Channel(Protocol):
    """It acts on an update's parameters. Batch statistics, reports and tallies pass by it."""

    def init(self, params: Tree) -> Tree:
        """What a client keeps for it at first."""

    def send(self, update: Tree, state: Tree, sender: Sender) -> Sent: ...


@dataclass(frozen=True)
class Clip:
    def init(self, params: Tree) -> None:
        return None

    def send(self, update: Tree, state: None, sender: Sender) -> Sent:
        update, norm = clipped(update, sender.dials.clip)
        return Sent(update, norm=norm)


@dataclass(frozen=True)
class Noise:
    def init(self, params: Tree) -> None:
        return None

    def send(self, update: Tree, state: None, sender: Sender) -> Sent:
        return Sent(noised(update, sender.dials.noise[sender.id] * sender.dials.clip, sender.key))


@dataclass(frozen=True)
class Compress:
    """Attributes: `feedback` is "ef", "ef21" or "none"; `shrinks` makes the error smaller than what is compressed."""

    compressor: Compressor
    feedback: str
    shrinks: bool

    def init(self, params: Tree) -> Tree:
        zeros = None if self.feedback == "none" else jax.tree.map(lambda leaf: np.zeros(leaf.shape, np.float32), params)
        return {"feedback": zeros, "last": self.compressor.first_memory(params)}

    def send(self, update: Tree, state: Tree, sender: Sender) -> Sent:
        kept = state["feedback"]  # under EF the error so far, and under EF21 the server's estimate of the update
        if self.feedback != "none":
            update = optax.tree.add(update, kept) if self.feedback == "ef" else optax.tree.sub(update, kept)
        _, received, last = self.compressor.transmit(update, sender.key, state["last"], self.shrinks)
        if self.feedback != "none":
            kept = optax.tree.sub(update, received) if self.feedback == "ef" else optax.tree.add(kept, received)
        return Sent(received, {"feedback": kept, "last": last})


def first_states(chain: tuple[Channel, ...], shared: Variables) -> Tree:
    return {_name(channel): channel.init(shared["params"]) for channel in chain} or None


def through(chain: tuple[Channel, ...], update: Variables, states: Tree, sender: Sender) -> Sent:
    """Each channel has a state and random numbers of its own, whichever others are in the chain."""
    if not chain:
        return Sent(update, states)
    params, after, norm = update["params"], {}, None
    for channel in chain:
        name = _name(channel)
        own = sender._replace(key=jax.random.fold_in(sender.key, zlib.crc32(name.encode())))
        params, after[name], measured = channel.send(params, states[name], own)
        norm = norm if measured is None else measured
    return Sent(update | {"params": params}, after, norm)


def _name(channel: Channel) -> str:
    return type(channel).__name__.lower()
