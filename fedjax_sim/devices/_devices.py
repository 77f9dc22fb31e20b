"""The `devices` section of a config: what the clients' devices are like, before there are clients."""

from collections.abc import Mapping
from typing import Any

from pydantic import SkipValidation

from fedjax_sim._errors import InputError
from fedjax_sim._options import checked, validate
from fedjax_sim.devices._availability import WhoIsOn, by_slot
from fedjax_sim.devices._chance import Draws
from fedjax_sim.devices._fleet import AlwaysOn, Fleet
from fedjax_sim.devices._presence import Availability
from fedjax_sim.devices._quantities import CHANCE, SECONDS, SPEED, ByClient, Quantity, from_catalogue
from fedjax_sim.devices.catalogue import AVAILABILITIES
from fedjax_sim.partition import Clients

_USUAL_PACE = {"name": "lognormal", "median": 0.01, "sigma": 0.6}


class Devices:
    """The clients' speeds, links and availability. A run that has them keeps a simulated clock.

    Each of the first four, and `drop_rate`, is a number, a list by client, a distribution such as `lognormal`, or a
    `file`. Any of these functions may also be given as in a config: `{"name": "lognormal", "median": 0.01}`.

    Args:
        seconds_per_row: to train on one row once.
        down: the link from the server, in Mbit/s. Infinity is a free link.
        up: the link to the server, in Mbit/s.
        latency: seconds, each way.
        availability: when clients are on, such as `bernoulli(rate=0.8)`, or a function as `by_slot` takes it.
            By default they always are.
        drop_rate: the probability that a job is lost.
        interrupt: whether a job is lost if its client is off at any moment of it. By default it is under `markov` and
            traces, whose clients stay on for a while, and is not under the others.
    """

    @checked
    def __init__(
        self,
        *,
        seconds_per_row: Quantity = _USUAL_PACE,
        down: Quantity = 20,
        up: Quantity = 5,
        latency: Quantity = 0.05,
        availability: SkipValidation[Availability | WhoIsOn | Mapping[str, Any] | str | None] = None,
        drop_rate: Quantity = 0,
        interrupt: bool | None = None,
    ) -> None:
        self._quantities = {
            "seconds_per_row": ByClient(seconds_per_row, "devices.seconds_per_row", SECONDS),
            "down": ByClient(down, "devices.down", SPEED),
            "up": ByClient(up, "devices.up", SPEED),
            "latency": ByClient(latency, "devices.latency", SECONDS),
            "drop_rate": ByClient(drop_rate, "devices.drop_rate", CHANCE),
        }
        self._availability = _as_availability(availability)
        self._interrupt = self._availability.interrupts if interrupt is None else interrupt

    def fleet(self, clients: Clients, seed: int = 0) -> Fleet:
        """The devices of these clients. Files are read, and distributions drawn from, here."""
        values = {name: quantity.values(clients, seed) for name, quantity in self._quantities.items()}
        return Fleet(
            **values,
            interrupt=self._interrupt,
            _presence=self._availability.presence(clients, seed),
            _drops=Draws(seed, "lost jobs", len(clients)),
        )


def as_devices(value: Devices | Mapping[str, Any]) -> Devices:
    """`value` itself, or the `Devices` that a mapping of its arguments describes."""
    if isinstance(value, Devices):
        return value
    if not isinstance(value, Mapping):
        raise InputError(f"devices: should be a mapping, such as {{seconds_per_row: 0.01}} (got {value!r:.80})")
    return Devices(**validate(Devices, value, "devices"))


def _as_availability(value: Any) -> Availability:
    if value is None:
        return Availability(lambda clients, seed: AlwaysOn(len(clients)))
    if isinstance(value, str | Mapping):
        return from_catalogue(value, AVAILABILITIES, "devices.availability")
    if isinstance(value, Availability):
        return value
    if callable(value):
        return by_slot(value)
    raise InputError(
        f"devices.availability: should be a model, such as {{name: bernoulli, rate: 0.8}} (got {value!r:.80})"
    )
