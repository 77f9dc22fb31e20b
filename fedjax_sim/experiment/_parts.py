"""The model, the algorithm and the optimiser that a config names.

Equal sections give the very same objects, which is what lets the runs of a sweep share compiled code.
"""

import contextlib
import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fedjax_sim._errors import InputError
from fedjax_sim.algorithms import Algorithm, Attack, LocalRule
from fedjax_sim.algorithms._algorithm import with_parts
from fedjax_sim.experiment import _optax
from fedjax_sim.experiment._config import Config, settings
from fedjax_sim.experiment._sections import SECTIONS, takes_options


class _Options(dict[str, Any]):
    """Keyword arguments that can key a cache."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(json.dumps(self, default=str, sort_keys=True))


def part(key: str, section: Config | None, folder: Path) -> Any:
    """A function with its options bound, or what a factory makes of them."""
    if section is None:
        return None
    found, options = settings(key, section, folder)
    # Only what compiled code is keyed on is shared. A user's selector or aggregator starts afresh in every run.
    make = _shared if key in ("algorithm", "server", "client.optimizer", "client.loss") else _make
    return make(key, found, _Options(options)) if takes_options(found) else found


def algorithm(config: Config, folder: Path) -> Algorithm:
    recipe = part("algorithm", config["algorithm"], folder)
    recipe = Algorithm(recipe) if isinstance(recipe, LocalRule) else recipe
    if not isinstance(recipe, Algorithm):
        raise InputError(
            f"algorithm {config['algorithm']['name']} must give an Algorithm or a LocalRule, not {recipe!r:.60}"
        )
    parts = {key: part(key, config[key], folder) for key in ("selection", "preaggregator", "aggregator", "server")}
    if isinstance(parts["server"], Algorithm):
        parts["server"] = parts["server"].server
    return with_parts(recipe, **parts, weighting=config["weighting"])


def attack(section: Config | None, folder: Path) -> Attack | None:
    if section is None:
        return None
    found, options = settings("attack", section, folder)
    if takes_options(found) and SECTIONS["attack"].supplied(found, options):
        return Attack(options.pop("fraction"), functools.partial(found, **options))
    return part("attack", section, folder)


def callback(section: Config | None, folder: Path) -> Callable[..., Any] | None:
    """Made at its first call, so that merely checking a config opens no log files."""
    made = functools.cache(lambda: part("callback", section, folder))
    return None if section is None else lambda row, state: made()(row, state)


def model(config: Config, folder: Path, classes: int, input_shape: tuple[int, ...]) -> Any:
    found, options = settings("model", config["model"], folder)
    if not takes_options(found):
        return found
    offered = {"classes": classes, "input_shape": input_shape, "seed": config["seed"]}
    supplied = SECTIONS["model"].supplied(found)
    if "rngs" in supplied:
        from flax import nnx

        offered["rngs"] = nnx.Rngs(config["seed"])
    return found(**{name: value for name, value in offered.items() if name in supplied}, **options)


def optimizer(client: Config, folder: Path) -> Any:
    if client["schedule"] is None:
        return part("client.optimizer", client["optimizer"], folder)
    (make, options), (schedule, shape) = (
        settings(f"client.{key}", client[key], folder) for key in ("optimizer", "schedule")
    )
    return _scheduled(make, _Options(options), schedule, _Options(shape))


@functools.lru_cache(maxsize=64)
def _scheduled(make: Any, options: _Options, schedule: Any, shape: _Options) -> Callable[[Any], Any]:
    rate = options["learning_rate"]
    _make("client.optimizer", make, options)  # so that a fault in its own options is named
    if _optax.is_optax(schedule):
        with _optax.refusing("client.schedule"):
            after = schedule(**{_optax.rate_argument(schedule): rate}, **shape)  # takes the rounds already done
            after(0)
        return lambda round: make(**options | {"learning_rate": after(round - 1)})

    def at(factor: Any) -> Any:
        return make(**options | {"learning_rate": rate * factor})

    at_known = functools.lru_cache(maxsize=8)(at)  # a step decay written with `if` then compiles once a step
    return lambda round: (at_known if isinstance(factor := schedule(round, **shape), int | float) else at)(factor)


def _make(key: str, function: Any, options: _Options) -> Any:
    if SECTIONS[key].supplied(function, options):
        return functools.partial(function, **options) if options else function
    with _optax.refusing(key) if _optax.is_optax(function) else contextlib.nullcontext():
        return function(**options)


_shared = functools.lru_cache(maxsize=256)(_make)
