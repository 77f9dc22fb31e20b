"""The sections of a config that name a function, and which of its arguments the run supplies."""

import importlib
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedjax_sim._calling import AGGREGATOR_EXTRAS, SELECTOR_ARGUMENTS, named, parameters_of, required
from fedjax_sim._errors import unknown
from fedjax_sim._options import options_of
from fedjax_sim.experiment import _plugins


@dataclass(frozen=True)
class Section:
    """One kind of part.

    Attributes:
        home: `module:NAME` of its built-in functions, imported only when the section is used.
        arity: how many leading arguments the run passes. A plug-in with fewer is a factory: it is called with its
            options, and returns the part. With None, so is one that names nothing of `by_name`.
        by_name: further arguments that the run passes to a function that names them.
    """

    home: str
    arity: int | None = 0
    by_name: tuple[str, ...] = ()

    @property
    def catalogue(self) -> Mapping[str, Callable[..., Any]]:
        module, name = self.home.split(":")
        return getattr(importlib.import_module(f"fedjax_sim.{module}"), name) if module else {}

    def find(self, name: str, folder: Path, where: str) -> Any:
        if ":" in name:
            return _plugins.load(name, folder)
        if name not in self.catalogue:
            raise unknown(f"{where}.name", name, self.catalogue)
        return self.catalogue[name]

    def supplied(self, function: Callable[..., Any], options: Mapping[str, Any] = {}) -> list[str]:
        """The arguments of `function` that are not the user's to set."""
        if self.arity is None:
            return list(named(function, self.by_name))
        if not self.arity:
            return [name for name in self.by_name if name in options_of(function)]
        leading = [name for name in required(function) if name not in options]
        if leading:  # so it is no factory, and later ones such as `weights=None` are the run's too
            positional = [p.name for p in parameters_of(function).values() if p.kind < p.VAR_POSITIONAL]
            leading = [name for name in positional if name not in options]
        return [*(leading[: self.arity] if len(leading) >= self.arity else []), *named(function, self.by_name)]


def takes_options(found: Any) -> bool:
    """False for a part that is ready as it is, such as a pair of functions or a model instance."""
    is_module = any(kind.__module__.startswith("flax.") for kind in type(found).__mro__) and not inspect.isclass(found)
    return callable(found) and not is_module


DEVICE_QUANTITIES = ("seconds_per_row", "down", "up", "latency", "drop_rate")
NESTED_QUANTITY = "devices.drop_rate"  # stands for any option that takes a quantity, as `bernoulli`'s rate does
SECTIONS = {
    "data": Section("data._catalogue:SOURCES"),
    "partition": Section("partition._catalogue:PARTITIONERS", 1),
    "corrupt": Section("partition._catalogue:CORRUPTIONS", 1),
    "model": Section("models._catalogue:MODELS", 0, ("classes", "input_shape", "rngs", "seed", "parent", "name")),
    "algorithm": Section("algorithms._catalogue:ALGORITHMS"),
    "protocol": Section("algorithms._catalogue:PROTOCOLS"),
    "selection": Section("algorithms._catalogue:SELECTORS", None, SELECTOR_ARGUMENTS),
    "preaggregator": Section(":", 2, AGGREGATOR_EXTRAS),
    "aggregator": Section("algorithms._aggregators:AGGREGATORS", 2, AGGREGATOR_EXTRAS),
    "server": Section("experiment._optax:SERVERS"),
    "attack": Section("algorithms._attacks:ATTACKS", 3),
    "client.optimizer": Section("experiment._optax:OPTIMIZERS"),
    "client.schedule": Section("experiment._optax:SCHEDULES", 1),
    "client.loss": Section("engine.task._objective:LOSSES", 2),
    **{f"devices.{name}": Section("devices._catalogue:QUANTITIES", 2) for name in DEVICE_QUANTITIES},
    "devices.availability": Section("devices._catalogue:AVAILABILITIES", 3),
    "evaluation.metrics": Section(":", 2),
    "callback": Section(":", 2),
}
