"""Availability by chance, by the time of day, and by a function of the user's."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fedjax_sim._errors import InputError
from fedjax_sim._options import checked
from fedjax_sim._random import generator
from fedjax_sim.devices._chance import Coins, Draws, Ids
from fedjax_sim.devices._distributions import uniform
from fedjax_sim.devices._presence import Availability, Slotted
from fedjax_sim.devices._quantities import CHANCE, FINITE, ByClient, Quantity, check_arguments
from fedjax_sim.devices._time import NEVER, SECOND, Span
from fedjax_sim.partition import Clients

WhoIsOn = Callable[[Clients, np.random.Generator, float], Any]

LOOK_AHEAD = 100_000  # slots. A user's function can only be asked about one slot after another.


@checked
def bernoulli(*, rate: Quantity = 0.8, slot: Span = 60) -> Availability:
    """Each client is on in each slot with probability `rate`.

    Args:
        rate: a number, a list by client, a distribution or a file. `by_size` and `by_label` tie it to the data.
        slot: seconds between changes.
    """
    rates = ByClient(rate, "devices.availability.rate", CHANCE)
    return Availability(lambda clients, seed: _Bernoulli(rates.values(clients, seed), slot, seed))


@checked
def diurnal(
    *, rate: Quantity = 0.8, period: Span = 86_400, phase: Quantity | None = None, slot: Span = 60
) -> Availability:
    """Clients are on with a probability that follows the day: rate · (0.5 + 0.4 · sin 2π(time / period + phase)).

    Args:
        rate: as for `bernoulli`.
        period: seconds in a day.
        phase: each client's offset, as a share of the period. By default it is drawn uniformly.
        slot: seconds between changes.
    """
    rates = ByClient(rate, "devices.availability.rate", CHANCE)
    phases = ByClient(uniform() if phase is None else phase, "devices.availability.phase", FINITE)
    return Availability(
        lambda clients, seed: _Diurnal(rates.values(clients, seed), phases.values(clients, seed), period, slot, seed)
    )


@checked
def by_slot(who_is_on: WhoIsOn, *, slot: Span = 60) -> Availability:
    """An availability of your own.

    Args:
        who_is_on: takes the clients, a generator for this slot alone, and the seconds at the slot's start. It returns
            true or false for each client, and must depend on nothing else, since slots are asked about in any order.
        slot: seconds between changes.
    """
    check_arguments(who_is_on, ("clients", "rng", "seconds"), "devices.availability")
    return Availability(lambda clients, seed: _Function(who_is_on, clients, slot, seed))


class _Bernoulli(Slotted):
    def __init__(self, rates: np.ndarray, slot: float, seed: int) -> None:
        super().__init__(slot)
        self.coins = Coins(rates, seed, "availability")

    def state(self, ids: Ids, slots: np.ndarray | int) -> np.ndarray:
        return self.coins.heads(ids, slots)

    def first_on(self, ids: np.ndarray, slot: int) -> int:
        return int(self.coins.next(True, ids, np.full(len(ids), slot)).min())

    def ever_off(self, ids: np.ndarray, first: np.ndarray, last: np.ndarray) -> np.ndarray:
        return self.coins.next(False, ids, first, last) <= last


class _Diurnal(Slotted):
    """A client is on if it wins two tosses: one at its own rate, and one at the time of day's, 0.1 to 0.9."""

    def __init__(self, rates: np.ndarray, phases: np.ndarray, period: float, slot: float, seed: int) -> None:
        super().__init__(slot)
        self.coins, self.draws = Coins(rates, seed, "availability"), Draws(seed, "time of day", len(rates))
        self.angle_of_slot = 2 * np.pi * self.slot / (period * SECOND)
        self.sines, self.cosines = 0.4 * np.sin(2 * np.pi * phases), 0.4 * np.cos(2 * np.pi * phases)

    def state(self, ids: Ids, slots: np.ndarray | int) -> np.ndarray:
        return self.coins.heads(ids, slots) & self._awake(ids, slots)

    def first_on(self, ids: np.ndarray, slot: int) -> int:
        earliest, slots = NEVER, np.full(len(ids), slot)
        while ids.size:
            slots = self.coins.next(True, ids, slots + 1)
            earliest = int(slots[self._awake(ids, slots)].min(initial=earliest))
            ids, slots = ids[slots < earliest], slots[slots < earliest]
        return earliest

    def ever_off(self, ids: np.ndarray, first: np.ndarray, last: np.ndarray) -> np.ndarray:
        slots, waiting = first.copy(), np.arange(len(ids))
        while (waiting := waiting[self.state(ids[waiting], slots[waiting]) & (slots[waiting] <= last[waiting])]).size:
            slots[waiting] += 1
        return slots <= last

    def _awake(self, ids: Ids, slots: np.ndarray | int) -> np.ndarray:
        angle = np.atleast_1d(slots) * self.angle_of_slot  # the sine of a sum, expanded, costs no sine for each client
        return self.draws(ids, slots) < 0.5 + np.sin(angle) * self.cosines[ids] + np.cos(angle) * self.sines[ids]


class _Function(Slotted):
    def __init__(self, who_is_on: WhoIsOn, clients: Clients, slot: float, seed: int) -> None:
        super().__init__(slot)
        self.who_is_on, self.clients, self.seed = who_is_on, clients, seed
        self.everyone(0)  # so that a wrong answer is refused before training

    def state(self, ids: Ids, slots: Any) -> np.ndarray:
        rng = generator(self.seed, "availability", slots)
        on = np.array(self.who_is_on(self.clients, rng, slots * self.slot / SECOND))
        if on.dtype != bool or on.shape not in ((), (len(self.clients),)):
            raise InputError(
                f"devices.availability should give true or false for each of the {len(self.clients):,} clients, "
                f"and gave {on.dtype} of shape {on.shape}"
            )
        return np.broadcast_to(on, len(self.clients))[ids]

    def first_on(self, ids: np.ndarray, slot: int) -> int:
        return next((later for later in range(slot, slot + LOOK_AHEAD) if self.everyone(later)[ids].any()), NEVER)

    def ever_off(self, ids: np.ndarray, first: np.ndarray, last: np.ndarray) -> np.ndarray:
        if (longest := (last - first).max() + 1) > LOOK_AHEAD:
            raise InputError(
                f"a job lasts {longest:,} slots, and your availability function is asked about at most "
                f"{LOOK_AHEAD:,}. Give it longer slots with by_slot, or set devices.interrupt to false"
            )
        off, slots = np.zeros(len(ids), bool), first.copy()
        while (waiting := ~off & (slots <= last)).any():
            slot = int(slots[waiting].min())
            now = waiting & (slots == slot)
            off[now] = ~self.everyone(slot)[ids[now]]
            slots[now] += 1
        return off
