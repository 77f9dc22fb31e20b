"""Availability by a two-state Markov chain, whose state in any slot is found without running it from the start."""

import numpy as np

from fedjax_sim._errors import InputError
from fedjax_sim._options import checked
from fedjax_sim.devices._chance import EVERYONE, Coins, Draws, Ids
from fedjax_sim.devices._presence import Availability, Slotted
from fedjax_sim.devices._quantities import CHANCE, ByClient, Quantity
from fedjax_sim.devices._time import Span
from fedjax_sim.partition import Clients

_WORTH_STEPPING = 32  # slots. Looking back costs about as much as this many steps from a known state.


@checked
def markov(*, turn_off: Quantity = 0.05, turn_on: Quantity = 0.2, slot: Span = 60) -> Availability:
    """Clients stay on or off for a while. Each is on for a share turn_on / (turn_off + turn_on) of the time.

    Args:
        turn_off: the probability that a client which is on is off in the next slot. Like `turn_on`, it may be a number,
            a list by client, a distribution or a file.
        turn_on: the probability that a client which is off is on in the next slot.
        slot: seconds between changes.
    """
    offs = ByClient(turn_off, "devices.availability.turn_off", CHANCE)
    ons = ByClient(turn_on, "devices.availability.turn_on", CHANCE)

    def presence(clients: Clients, seed: int) -> _Chain:
        off, on = offs.values(clients, seed), ons.values(clients, seed)
        if (stuck := off + on == 0).any():
            raise InputError(
                f"devices.availability: turn_off and turn_on are both 0 for client {clients.names[stuck.argmax()]}, "
                "so nothing says whether it is on. Raise turn_on to keep it on, or turn_off to keep it off"
            )
        return _Chain(off, on, slot, seed)

    return Availability(presence, interrupts=True)


class _Chain(Slotted):
    """Every slot after the first has two tosses: one turns off a client that is on, and one turns on one that is off.

    A single heads settles the state, whatever it was before. Two heads reverse it, and two tails keep it.
    """

    def __init__(self, turn_off: np.ndarray, turn_on: np.ndarray, slot: float, seed: int) -> None:
        super().__init__(slot)
        self.turns_off, self.turns_on = Coins(turn_off, seed, "turning off"), Coins(turn_on, seed, "turning on")
        self.numbers = np.arange(len(turn_on))
        self.at_first = Draws(seed, "availability", len(turn_on))(EVERYONE, 0) < turn_on / (turn_off + turn_on)

    def state(self, ids: Ids, slots: np.ndarray | int) -> np.ndarray:
        earliest, latest = int(np.min(slots)), int(np.max(slots))
        known = max((slot for slot in self.recent if slot <= earliest), default=0)
        if latest - known > _WORTH_STEPPING:
            ids = self.numbers[ids]
            return self._look_back(ids, np.full(len(ids), slots))
        on = self.recent.get(known, self.at_first)[ids].copy()
        for slot in range(known + 1, latest + 1):
            changes = (on & self.turns_off.heads(ids, slot)) | (~on & self.turns_on.heads(ids, slot))
            on ^= changes if slot <= earliest else changes & (slot <= slots)
        return on

    def first_on(self, ids: np.ndarray, slot: int) -> int:
        return int(self.turns_on.next(True, ids, np.full(len(ids), slot + 1)).min())

    def ever_off(self, ids: np.ndarray, first: np.ndarray, last: np.ndarray) -> np.ndarray:
        return ~self.state(ids, first) | (self.turns_off.next(True, ids, first + 1, last) <= last)

    def _look_back(self, ids: np.ndarray, slots: np.ndarray) -> np.ndarray:
        """The state that the last single heads settled, reversed once for each pair of heads since."""
        settled, reversals = self.at_first[ids], np.zeros(len(ids), np.int64)
        waiting = np.arange(len(ids))
        while (waiting := waiting[slots[waiting] > 0]).size:
            clients, at = ids[waiting], slots[waiting]
            turns_off, turns_on = self.turns_off.heads(clients, at), self.turns_on.heads(clients, at)
            single = turns_off != turns_on
            settled[waiting[single]] = turns_on[single]
            waiting, clients, at, heads = waiting[~single], clients[~single], at[~single], turns_on[~single]
            # If both coins show their common face, they have done so ever since either last showed its rare one.
            usual = (heads != self.turns_off.heads_is_rare[clients]) & (heads != self.turns_on.heads_is_rare[clients])
            before = at - 1
            before[usual] = 0
            for coins in (self.turns_on, self.turns_off):
                rare = coins.nearest_rare(clients[usual], at[usual], -1, before[usual] + 1)
                before[usual] = np.maximum(before[usual], rare)
            reversals[waiting] += heads * (at - before)
            slots[waiting] = before
        return settled ^ (reversals % 2 == 1)
