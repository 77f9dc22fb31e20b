"""Who is on when: what an availability model becomes once it knows the clients and the seed."""

import abc
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from fedjax_sim.devices._chance import EVERYONE, Ids
from fedjax_sim.devices._time import NEVER, microseconds
from fedjax_sim.partition import Clients


class Presence(Protocol):
    """Times are in microseconds. No answer depends on what was asked before."""

    def on(self, time: int) -> np.ndarray:
        """(K,) who is on."""

    def next_on(self, ids: np.ndarray, time: int) -> int:
        """When the first of `ids`, which are all off at `time`, comes on. NEVER or more if none does."""

    def interrupted(self, ids: np.ndarray, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        """Whether each client is off at any moment from its `start` until just before its `end`."""


@dataclass(frozen=True)
class Availability:
    """A model of when clients are on, as `bernoulli` and the like return it.

    Attributes:
        presence: applies the model to some clients, with a seed.
        interrupts: whether a client that goes off loses its job, unless `Devices` says otherwise.
    """

    presence: Callable[[Clients, int], Presence]
    interrupts: bool = False


class Slotted(abc.ABC):
    """A presence that changes only between slots of `slot` seconds, which count from 0."""

    _KEPT = 16  # slots. Several, because edge servers go over the same stretch of time in turn.

    def __init__(self, slot: float) -> None:
        self.slot = int(microseconds(slot))
        self.recent: dict[int, np.ndarray] = {}

    @abc.abstractmethod
    def state(self, ids: Ids, slots: np.ndarray | int) -> np.ndarray:
        """Whether each of `ids` is on in its slot."""

    @abc.abstractmethod
    def first_on(self, ids: np.ndarray, slot: int) -> int:
        """The first slot in which one of `ids` is on. All are off in `slot`."""

    @abc.abstractmethod
    def ever_off(self, ids: np.ndarray, first: np.ndarray, last: np.ndarray) -> np.ndarray:
        """Whether each of `ids` is off in any slot from its `first` to its `last`."""

    def everyone(self, slot: int) -> np.ndarray:
        if slot not in self.recent:
            self.recent[slot] = self.state(EVERYONE, slot)
            self.recent[slot].flags.writeable = False
            if len(self.recent) > self._KEPT:
                del self.recent[next(iter(self.recent))]
        return self.recent[slot]

    def on(self, time: int) -> np.ndarray:
        return self.everyone(time // self.slot)

    def next_on(self, ids: np.ndarray, time: int) -> int:
        return min(self.first_on(ids, time // self.slot) * self.slot, NEVER)

    def interrupted(self, ids: np.ndarray, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        return self.ever_off(ids, start // self.slot, (end - 1) // self.slot)
