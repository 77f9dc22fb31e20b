"""The algorithms and their parts by their names in a config."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from fedjax_sim._calling import SELECTOR_ARGUMENTS, named
from fedjax_sim._errors import unknown
from fedjax_sim._options import validate
from fedjax_sim.algorithms._asynchronous import fedasync, fedbuff
from fedjax_sim.algorithms._fedavg import centralised, fedavg, local, poc, rand
from fedjax_sim.algorithms._feddyn import feddyn
from fedjax_sim.algorithms._fednova import fednova
from fedjax_sim.algorithms._fedopt import fedadagrad, fedadam, fedavgm, fedyogi
from fedjax_sim.algorithms._fedprox import fedprox
from fedjax_sim.algorithms._moon import moon
from fedjax_sim.algorithms._oort import oort
from fedjax_sim.algorithms._personalised import ditto, fedbn, fedper
from fedjax_sim.algorithms._qfedavg import qfedavg
from fedjax_sim.algorithms._remembering import fedvarp, mifa
from fedjax_sim.algorithms._scaffold import scaffold
from fedjax_sim.algorithms._topologies import dfedavg, ifca
from fedjax_sim.algorithms.protocols._buffered import buffered
from fedjax_sim.algorithms.protocols._clustered import clustered
from fedjax_sim.algorithms.protocols._gossip import gossip
from fedjax_sim.algorithms.protocols._hierarchical import hierarchical
from fedjax_sim.algorithms.protocols.synchronous import synchronous
from fedjax_sim.algorithms.selectors import by_size, cpow_d, everyone, poisson, pow_d, rpow_d, uniform


def _by_name(*recipes: Callable[..., Any]) -> dict[str, Callable[..., Any]]:
    return {recipe.__name__: recipe for recipe in recipes}


SERVERS = _by_name(fedavgm, fedadam, fedyogi, fedadagrad)
ALGORITHMS = _by_name(
    *(fedavg, fedprox, moon, rand, poc, scaffold, qfedavg, fednova),
    *SERVERS.values(),
    *(feddyn, fedbn, fedper, ditto, centralised, local),
    *(fedbuff, fedasync, mifa, fedvarp, dfedavg, ifca),
)
PROTOCOLS = _by_name(synchronous, buffered, gossip, hierarchical, clustered)
SELECTORS = {"all": everyone} | _by_name(uniform, poisson, by_size, pow_d, cpow_d, rpow_d, oort)


def as_part(key: str, value: Any, catalogue: Mapping[str, Callable[..., Any]]) -> Any:
    """`value` itself, or the built-in protocol or selector that it names as a config would."""
    if not isinstance(value, str | Mapping):
        return value
    options = {"name": value} if isinstance(value, str) else dict(value)
    if (name := options.pop("name", None)) not in catalogue:
        raise unknown(f"{key}.name", name, catalogue)
    supplied = named(catalogue[name], SELECTOR_ARGUMENTS) if key == "selection" else ()
    options = validate(catalogue[name], options, key, supplied)
    return functools.partial(catalogue[name], **options) if supplied else catalogue[name](**options)
