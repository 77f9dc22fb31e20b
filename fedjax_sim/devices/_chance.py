"""Random draws that can be looked up for any client and slot, without making the earlier ones."""

from typing import Any

import numpy as np

from fedjax_sim._random import generator
from fedjax_sim.devices._time import NEVER

Ids = np.ndarray | slice  # some clients' numbers, or EVERYONE
EVERYONE = slice(None)

_STRIDE = np.uint64(0x9E3779B97F4A7C15)  # this and `_mix` are SplitMix64's (Steele et al. 2014)


class Draws:
    """Uniform numbers in [0, 1), each a function of the seed, the purpose, a client and a position."""

    def __init__(self, seed: int, purpose: str, clients: int) -> None:
        self._keys = generator(seed, purpose).integers(2**64, size=clients, dtype=np.uint64)

    def __call__(self, ids: Ids, *position: Any) -> np.ndarray:
        bits = self._keys[ids]
        for number in position:
            bits = _mix(bits + np.atleast_1d(number).astype(np.uint64) * _STRIDE)
        bits >>= np.uint64(11)
        return bits.view(np.int64) * 2.0**-53


def _mix(bits: np.ndarray) -> np.ndarray:
    bits ^= bits >> np.uint64(30)
    bits *= np.uint64(0xBF58476D1CE4E5B9)
    bits ^= bits >> np.uint64(27)
    bits *= np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return bits


class Coins:
    """For each client, an independent toss in every slot, which is heads with the client's `chance`.

    The next heads or tails is found in a few steps, however rare it is. For that, only the rarer face is drawn: slots
    are cut into blocks that seldom hold it, and within a block it comes after geometric gaps.
    """

    def __init__(self, chance: np.ndarray, seed: int, purpose: str) -> None:
        self.heads_is_rare = chance <= 0.5
        rare = np.minimum(chance, 1 - chance)
        self._draws = Draws(seed, purpose, len(chance))
        self._log_common = np.log1p(-rare)
        # A block has 2**bits slots, and holds the rare face about one time in twenty, or in each slot if that is more.
        self._bits = np.clip(-4 - np.log2(np.maximum(rare, 2.0**-70)), 0, 61).astype(np.int64)
        self._block_chance = -np.expm1(self._log_common * 2.0**self._bits)
        self._numbers = np.arange(len(chance))
        self._has_blocks = bool(self._bits.any())

    def heads(self, ids: Ids, slots: Any) -> np.ndarray:
        return self._is_rare(ids, slots) == self.heads_is_rare[ids]

    def next(self, face: bool, ids: np.ndarray, slots: np.ndarray, last: Any = NEVER - 1) -> np.ndarray:
        """Each client's first slot from `slots` on that shows heads, or tails if not `face`.

        If there is none up to `last`, the answer is some slot after `last`.
        """
        found = slots.copy()
        rare = self.heads_is_rare[ids] == face
        found[rare] = self.nearest_rare(ids[rare], slots[rare], +1, np.broadcast_to(last, len(ids))[rare])
        waiting = np.flatnonzero(~rare)
        while (waiting := waiting[self._is_rare(ids[waiting], found[waiting])]).size:
            found[waiting] += 1
        return np.minimum(found, NEVER)

    def nearest_rare(self, ids: np.ndarray, slots: np.ndarray, direction: int, last: np.ndarray) -> np.ndarray:
        """The first slot with the rare face, going on (+1) or back (−1) from `slots`, or one that lies past `last`."""
        found = last + direction
        waiting, slots = np.arange(len(ids)), slots.copy()
        while (waiting := waiting[direction * (last[waiting] - slots[waiting]) >= 0]).size:
            within = self._within_block(ids[waiting], slots[waiting], direction)
            found[waiting[within >= 0]] = within[within >= 0]
            waiting = waiting[within < 0]
            bits = self._bits[ids[waiting]]
            blocks = slots[waiting] >> bits
            slots[waiting] = (blocks + 1) << bits if direction > 0 else (blocks << bits) - 1
        return found

    def _is_rare(self, ids: Ids, slots: Any) -> np.ndarray:
        if not self._has_blocks:
            return self._draws(ids, slots) < self._block_chance[ids]
        rare = self._draws(ids, slots >> self._bits[ids]) < self._block_chance[ids]
        slots = np.broadcast_to(slots, rare.shape)
        maybe = np.flatnonzero(rare)
        rare[maybe] = self._within_block(self._numbers[ids][maybe], slots[maybe], +1) == slots[maybe]
        return rare

    def _within_block(self, ids: np.ndarray, slots: np.ndarray, direction: int) -> np.ndarray:
        """As `nearest_rare`, but only in the block of `slots`, and −1 if it has none."""
        found = np.full(len(ids), -1)
        bits = self._bits[ids]
        blocks = slots >> bits
        first = self._draws(ids, blocks)
        live = np.flatnonzero(first < self._block_chance[ids])
        ends = (blocks + 1) << bits
        at = np.minimum((blocks[live] << bits[live]) + self._gap(ids[live], first[live]), ends[live] - 1)
        while live.size:
            fits = direction * (at - slots[live]) >= 0
            found[live[fits]] = at[fits]
            further = at < np.minimum(slots[live], ends[live] - 1)
            live, at = live[further], at[further]
            at = at + 1 + self._gap(ids[live], self._draws(ids[live], blocks[live], at))
            live, at = live[at < ends[live]], at[at < ends[live]]
        return found

    def _gap(self, ids: np.ndarray, uniform: np.ndarray) -> np.ndarray:
        """How many slots show the common face before the next rare one."""
        return np.minimum(np.log1p(-uniform) / self._log_common[ids], 2.0**61).astype(np.int64)
