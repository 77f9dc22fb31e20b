"""The devices of one run's clients."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fedjax_sim._errors import InputError
from fedjax_sim.devices._chance import Draws
from fedjax_sim.devices._presence import Presence
from fedjax_sim.devices._time import LONGEST_SECONDS, NEVER, microseconds


@dataclass(frozen=True, eq=False, repr=False)
class Fleet:
    """What `Devices.fleet` returns. Times are whole microseconds from the start of the run.

    Every answer follows from its arguments and the seed alone, so questions may come in any order of time.

    Attributes:
        seconds_per_row: (K,) each client's seconds to train on one row once.
        down: (K,) in Mbit/s.
        up: (K,) in Mbit/s.
        latency: (K,) in seconds, each way.
        drop_rate: (K,) the probability that a job is lost.
        interrupt: whether a job is also lost if its client is off at any moment of it.
    """

    seconds_per_row: np.ndarray
    down: np.ndarray
    up: np.ndarray
    latency: np.ndarray
    drop_rate: np.ndarray
    interrupt: bool
    _presence: Presence
    _drops: Draws

    def __len__(self) -> int:
        return len(self.down)

    @property
    def is_always_on(self) -> bool:
        """Whether it has no model of availability."""
        return isinstance(self._presence, AlwaysOn)

    def duration(self, ids: ArrayLike, bytes_down: ArrayLike, rows: ArrayLike, bytes_up: ArrayLike) -> np.ndarray:
        """How long each job takes, and at least 1: a download, training on `rows` rows, and an upload.

        The arguments broadcast. `rows` counts every row of every training pass, and a forward pass alone as a third.
        """
        ids = np.asarray(ids, np.int64)
        with np.errstate(over="ignore"):
            seconds = (
                2 * self.latency[ids]
                + 8e-6 * np.asarray(bytes_down, np.float64) / self.down[ids]
                + self.seconds_per_row[ids] * rows
                + 8e-6 * np.asarray(bytes_up, np.float64) / self.up[ids]
            )
        if (longest := seconds.max(initial=0)) > LONGEST_SECONDS:
            raise InputError(
                f"a job would take {longest:.3g} simulated seconds, and the limit is {LONGEST_SECONDS:.0e}. "
                "Check devices.seconds_per_row, devices.latency, and devices.down and devices.up, which are in Mbit/s"
            )
        return np.maximum(microseconds(seconds), 1)

    def on(self, time: int) -> np.ndarray:
        """(K,) who is on at `time`. The array is read-only."""
        return self._presence.on(int(time))

    def next_on(self, time: int, among: np.ndarray) -> int | None:
        """The first time, at or after `time`, when a client that the (K,) mask `among` marks is on. `None` if never."""
        if (self.on(time) & among).any():
            return int(time)
        ids = np.flatnonzero(among)
        first = self._presence.next_on(ids, int(time)) if ids.size else NEVER
        return first if first < NEVER else None

    def lost(self, ids: ArrayLike, start: ArrayLike, end: ArrayLike, round: ArrayLike, repeat: ArrayLike) -> np.ndarray:
        """Whether each job is lost: by chance, or because its client is off at some moment of [start, end).

        The arguments broadcast. `round` and `repeat` tell a client's jobs apart, so that each has its own chance.
        """
        given = np.broadcast_arrays(ids, start, end, round, repeat)
        clients, starts, ends, rounds, repeats = (each.astype(np.int64).ravel() for each in given)
        lost = self._drops(clients, rounds, repeats) < self.drop_rate[clients]
        if self.interrupt and (exposed := ~lost & (starts < ends)).any():
            lost[exposed] = self._presence.interrupted(clients[exposed], starts[exposed], ends[exposed])
        return lost.reshape(given[0].shape)

    def __repr__(self) -> str:
        return f"Fleet({len(self)} devices, with a median of {np.median(self.seconds_per_row):.3g} s a row)"


class AlwaysOn:
    """The presence of clients that have no availability model."""

    def __init__(self, clients: int) -> None:
        self._on = np.ones(clients, bool)
        self._on.flags.writeable = False

    def on(self, time: int) -> np.ndarray:
        return self._on

    def next_on(self, ids: np.ndarray, time: int) -> int:
        return time

    def interrupted(self, ids: np.ndarray, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        return np.zeros(len(ids), bool)
