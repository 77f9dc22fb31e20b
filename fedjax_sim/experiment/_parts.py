"""The model, the algorithm and the optimiser that a config names.

Equal sections give the very same objects, which is what lets the runs of a sweep share compiled code.
"""

import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jax.tree_util import Partial

from fedjax_sim._errors import InputError
from fedjax_sim.algorithms import Algorithm, Attack, LocalRule
from fedjax_sim.algorithms._algorithm import Parts, with_parts
from fedjax_sim.algorithms._numbers import Maker, at_rate
from fedjax_sim.experiment import _optax, _plugins
from fedjax_sim.experiment._config import Config, settings
from fedjax_sim.experiment._sections import NESTED_QUANTITY, SECTIONS, takes_options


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
    is_live = ":" in section["name"] and _plugins.is_live(section["name"], folder)
    make = _shared if key in ("algorithm", "server", "client.optimizer", "client.loss") and not is_live else _make
    return make(key, found, _Options(options)) if takes_options(found) else found


def algorithm(config: Config, folder: Path) -> Algorithm:
    recipe = part("algorithm", config["algorithm"], folder)
    recipe = Algorithm(recipe) if isinstance(recipe, LocalRule) else recipe
    if not isinstance(recipe, Algorithm):
        raise InputError(
            f"algorithm {config['algorithm']['name']} must give an Algorithm or a LocalRule, not {recipe!r:.60}"
        )
    parts = {key: part(key, config[key], folder) for key in Parts.__annotations__ if key in SECTIONS}
    if isinstance(parts["server"], Algorithm):
        parts["server"] = parts["server"].server
    return with_parts(recipe, **parts, weighting=config["weighting"])


def devices(section: Config | None, folder: Path) -> Config | None:
    """The arguments of `Devices`, which takes built-in distributions as a config names them."""

    def built(key: str, value: Any) -> Any:
        if not (isinstance(value, dict) and "name" in value):
            return value
        if ":" in value["name"]:
            return part(key, value, folder)
        return {name: built(NESTED_QUANTITY, item) for name, item in value.items()}

    return section and {name: built(f"devices.{name}", value) for name, value in section.items()}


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
    _make("client.optimizer", make, _Options(options))  # so that a fault in its own options is named
    rate, at_round = float(options.pop("learning_rate")), _by_factor
    if _optax.is_optax(schedule):
        at_round = _by_optax_schedule
        with _optax.refusing("client.schedule"):
            schedule(**{_optax.rate_argument(schedule): rate}, **shape)(0)
    return Partial(at_round, Maker(make, options), Maker(schedule, shape), rate)


def _by_optax_schedule(optimizer: Maker, schedule: Maker, rate: Any, round: Any) -> Any:
    """It takes the rounds already done."""
    return _at(optimizer, schedule(**{_optax.rate_argument(schedule.function): rate})(round - 1))


def _by_factor(optimizer: Maker, schedule: Maker, rate: Any, round: Any) -> Any:
    return _at(optimizer, rate * schedule(round))


def _at(optimizer: Maker, rate: Any) -> Any:
    return at_rate(optimizer.function, rate, **optimizer.options)


def _make(key: str, function: Any, options: _Options) -> Any:
    if SECTIONS[key].supplied(function, options):
        return functools.partial(function, **options) if options else function
    if not _optax.is_optax(function):
        return function(**options)
    with _optax.refusing(key):
        made = function(**options)
    return made if options.get("learning_rate") is None else at_rate(function, **options)


_shared = functools.lru_cache(maxsize=256)(_make)
