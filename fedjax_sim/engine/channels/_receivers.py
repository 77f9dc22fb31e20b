"""The server's end of the uplink: what it makes of the mean of the updates that have arrived."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from fedjax_sim import _random
from fedjax_sim.algorithms import flatten
from fedjax_sim.algorithms.local_rule import Tree
from fedjax_sim.engine.channels._uplink import Dials, Noise, Sender
from fedjax_sim.engine.server._selection import random_key
from fedjax_sim.engine.variable_trees import count
from fedjax_sim.privacy.auditing import Canaries
from fedjax_sim.privacy.guarantee import CentralGuarantee
from fedjax_sim.privacy.sampling import Sampling

_NOTICEABLE = 0.1  # the share by which canaries may add to the variance of the noise, without a warning


class Arrived(NamedTuple):
    """Attributes: the weighted `mean` of the parameters' updates; their `norms`, if they were clipped."""

    mean: Tree
    clients: np.ndarray
    norms: np.ndarray
    nonce: tuple[int, ...]


class Receiver(Protocol):
    def init(self, params: Tree) -> Tree: ...

    def finish(self, arrived: Arrived, state: Tree) -> tuple[Tree, Tree]:
        """The update that the server steps by, and the next state."""


@dataclass(frozen=True)
class Auditing:
    """Canaries come on top of the cohort. They count neither in its expected size nor for adaptive clipping."""

    canaries: Canaries
    sampling: Sampling
    seed: int

    def directions_in(self, nonce: tuple[int, ...]) -> Iterator[np.ndarray]:
        """The unit vectors of those that take part."""
        rng = _random.generator(self.seed, "audit", *nonce)
        return map(self.canaries.direction, self.sampling.canaries_in(nonce[0], self.canaries.count, rng).tolist())

    def warn_of(self, added_variance: float, variance: float) -> None:
        if added_variance > _NOTICEABLE * variance > 0:
            logging.getLogger("fedjax_sim").warning(
                f"the audit's {self.canaries.count:,} canaries add {added_variance / variance:.0%} to the noise in the "
                "model, so they change the run; use fewer, or take the scores from a run without them"
            )


@dataclass(frozen=True)
class NoisySum:
    """Central privacy: (Σ ω_k clip(Δ_k) + σCξ) / D, where D is fixed whoever takes part.

    Attributes:
        weights: (K,) the ω_k, none of them above 1.
        on_sum: the deviation of the noise, in units of C.
        on_count: that of the noise on the count of adaptive clipping.
    """

    guarantee: CentralGuarantee
    weights: np.ndarray
    on_sum: float
    on_count: float
    auditing: Auditing | None
    seed: int

    def init(self, params: Tree) -> Tree:
        buffers = self.guarantee.buffers
        return {
            "clip": self.guarantee.privacy.clip,
            "buffers": buffers and np.zeros((len(buffers.decays), count(params)), np.float32),
        }

    def finish(self, arrived: Arrived, state: Tree) -> tuple[Tree, Tree]:
        guarantee, clip, buffers = self.guarantee, state["clip"], state["buffers"]
        mean, as_tree = as_vector(arrived.mean)
        total = mean * float(self.weights[arrived.clients].sum())
        if self.auditing:
            total = total + clip * sum(self.auditing.directions_in(arrived.nonce))
        rng = _random.generator(self.seed, "privacy", *arrived.nonce)
        noise = rng.standard_normal(len(total), np.float32)
        if guarantee.buffers:
            noise, buffers = guarantee.buffers.correlate(noise, buffers)
        update = (total + self.on_sum * clip * noise) / float(guarantee.sampling.rate * self.weights.sum())
        if adaptation := guarantee.privacy.adaptation:
            clip = adaptation.next_clip(clip, arrived.norms, rng.normal(0, self.on_count), guarantee.sampling.cohort)
        return as_tree(update), {"clip": clip, "buffers": buffers}


@dataclass(frozen=True)
class WithCanaries:
    """The audit of local privacy. Canaries join the plain mean, through the very channel that noises a client."""

    dials: Dials
    auditing: Auditing

    def init(self, params: Tree) -> None:
        return None

    def finish(self, arrived: Arrived, state: None) -> tuple[Tree, None]:
        (mean, as_tree), senders = as_vector(arrived.mean), len(arrived.clients)
        total, key = senders * mean, random_key(self.auditing.seed, "privacy", *arrived.nonce)
        for direction in self.auditing.directions_in(arrived.nonce):
            total += np.asarray(_as_a_client_sends(self.dials.clip * direction, key, senders, self.dials))
            senders += 1
        return as_tree(total / senders), None


@jax.jit
def _as_a_client_sends(update: jax.Array, key: jax.Array, number: jax.Array, dials: Dials) -> jax.Array:
    return Noise().send(update, None, Sender(jnp.zeros((), int), jax.random.fold_in(key, number), dials)).update


@dataclass(frozen=True)
class RunningMean:
    """EF21: clients send changes to their estimates, and the server steps by the mean of all K of those."""

    weights: np.ndarray

    def init(self, params: Tree) -> Tree:
        return jax.tree.map(lambda leaf: np.zeros(leaf.shape, np.float32), params)

    def finish(self, arrived: Arrived, state: Tree) -> tuple[Tree, Tree]:
        share = float(self.weights[arrived.clients].sum())
        mean = jax.tree.map(lambda old, change: old + share * np.asarray(change), state, arrived.mean)
        return mean, mean


def as_vector(tree: Tree) -> tuple[np.ndarray, Tree]:
    """Its values in one array, and the function that makes such a tree again."""
    rows, as_tree = flatten(jax.tree.map(lambda leaf: np.asarray(leaf, np.float32)[None], tree))
    return rows[0], as_tree
