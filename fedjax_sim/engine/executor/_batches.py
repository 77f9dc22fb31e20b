"""The order in which clients see their rows: a hash of (seed, round, client, epoch, row), sorted.

One hash for a whole group is far cheaper than a generator per client, and no client's order depends on another's.
"""

from dataclasses import dataclass

import numpy as np

from fedjax_sim import _random
from fedjax_sim._errors import InputError

MOST_STEPS = 2**31 - 1  # the training loop counts in 32 bits


def nonce(round: int, repeat: int = 0) -> tuple[int, ...]:
    """What sets a job's random numbers apart. A client's first job in a round has those of the round itself."""
    return (round, repeat) if repeat else (round,)


def require_countable(steps: int) -> None:
    if steps > MOST_STEPS:
        raise InputError(
            f"a client could take {steps:,} steps in a round, and the most is {MOST_STEPS:,}; lower the epochs or steps"
        )


@dataclass(frozen=True)
class Batching:
    """Local work: `epochs` over the data, or exactly `steps`. Each epoch is reshuffled and keeps its short batch."""

    size: int
    epochs: int
    steps: int | None

    def steps_of(self, sizes: np.ndarray) -> np.ndarray:
        return np.full_like(sizes, self.steps) if self.steps else self.epochs * -(-sizes // self.size)

    def most_steps(self, room: int) -> int:
        return self.steps or self.epochs * -(-int(room) // self.size)

    def plan(self, seed: int, round: int, ids: np.ndarray, sizes: np.ndarray, room: int, repeat: int = 0) -> np.ndarray:
        """(clients, steps, batch) positions among each client's rows, then −1. The shape depends on `room` alone."""
        most = self.most_steps(room)
        per_epoch = -(-sizes // self.size)
        lane, epoch = _expand(-(-self.steps_of(sizes) // per_epoch))
        shuffle, position = _expand(sizes[lane])

        stream = _mix(_mix(_random.key_words(seed, "batches", *nonce(round, repeat)).view(np.uint64), ids[lane]), epoch)
        rank = shuffle.astype(np.uint64) << 40 | _mix(stream[shuffle], position) >> 24
        shuffled = position[_order(rank)]

        slot = (epoch * per_epoch[lane] * self.size)[shuffle] + position
        kept = slot < most * self.size  # a fixed number of steps may end within an epoch
        plan = np.full((len(ids), most * self.size), -1, np.int32)
        plan[lane[shuffle][kept], slot[kept]] = shuffled[kept]
        return plan.reshape(len(ids), most, self.size)


def _order(keys: np.ndarray) -> np.ndarray:
    """A stable argsort. The quicker, unstable one gives the same unless two keys are equal."""
    order = keys.argsort()
    return order if np.diff(keys[order]).all() else keys.argsort(kind="stable")


def _expand(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[2, 1] gives ([0, 0, 1], [0, 1, 0]): each index repeated, and a count within it."""
    index = np.repeat(np.arange(len(counts)), counts)
    return index, np.arange(len(index)) - (np.cumsum(counts) - counts)[index]


def _mix(stream: np.ndarray, index: np.ndarray) -> np.ndarray:
    """Output number `index` of the SplitMix64 generator (Steele, Lea and Flood 2014) seeded with `stream`."""
    z = stream + (index.astype(np.uint64) + 1) * 0x9E3779B97F4A7C15
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9
    z = (z ^ z >> 27) * 0x94D049BB133111EB
    return z ^ z >> 31
