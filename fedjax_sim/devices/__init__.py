"""Simulated devices: how long a job takes on each client, and who is on. They know nothing of training."""

from fedjax_sim.devices._availability import bernoulli, by_slot, diurnal
from fedjax_sim.devices._devices import Devices, as_devices
from fedjax_sim.devices._distributions import by_label, by_size, exponential, lognormal, normal, uniform
from fedjax_sim.devices._fedscale import fedscale_behaviour, fedscale_capacity
from fedjax_sim.devices._fleet import Fleet
from fedjax_sim.devices._markov import markov
from fedjax_sim.devices._presence import Availability
from fedjax_sim.devices._tables import file, trace

__all__ = [
    "Availability",
    "Devices",
    "Fleet",
    "as_devices",
    "bernoulli",
    "by_label",
    "by_size",
    "by_slot",
    "diurnal",
    "exponential",
    "fedscale_behaviour",
    "fedscale_capacity",
    "file",
    "lognormal",
    "markov",
    "normal",
    "trace",
    "uniform",
]
