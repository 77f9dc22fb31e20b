"""The names that a config's `devices` section takes."""

from collections.abc import Callable

from fedjax_sim.devices._availability import bernoulli, diurnal
from fedjax_sim.devices._distributions import by_label, by_size, exponential, lognormal, normal, uniform
from fedjax_sim.devices._fedscale import fedscale_behaviour, fedscale_capacity
from fedjax_sim.devices._markov import markov
from fedjax_sim.devices._presence import Availability
from fedjax_sim.devices._quantities import Distribution, FromFile
from fedjax_sim.devices._tables import file, trace

QUANTITIES: dict[str, Callable[..., Distribution | FromFile]] = {
    "lognormal": lognormal,
    "uniform": uniform,
    "normal": normal,
    "exponential": exponential,
    "by_size": by_size,
    "by_label": by_label,
    "file": file,
    "fedscale_capacity": fedscale_capacity,
}

AVAILABILITIES: dict[str, Callable[..., Availability]] = {
    "bernoulli": bernoulli,
    "diurnal": diurnal,
    "markov": markov,
    "trace": trace,
    "fedscale_behaviour": fedscale_behaviour,
}
