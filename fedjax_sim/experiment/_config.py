"""A run's config: checked, with its defaults filled in and its paths made absolute."""

import dataclasses
import functools
import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from fedjax_sim import _files, _yaml
from fedjax_sim._errors import InputError
from fedjax_sim._options import Count, NonNegative, Probability, Whole, check_names, check_value, options_of, validate
from fedjax_sim.data import load
from fedjax_sim.devices import Devices
from fedjax_sim.experiment import _overrides
from fedjax_sim.experiment._sections import NESTED_QUANTITY, SECTIONS, takes_options
from fedjax_sim.partition import hold_out
from fedjax_sim.runs._moved import follow_move

Config = dict[str, Any]
Source = str | os.PathLike[str] | Mapping[str, Any]

_CLIENT = ("epochs", "steps", "batch_size", "weight_decay", "clip_norm", "keep_optimizer", "class_weights")
_ENGINE = ("threads", "width", "kernel", "debug")
_PARTS = ("protocol", "selection", "preaggregator", "aggregator", "server", "attack", "callback")
_MOST_LAYERS = 100
_DEFAULT_OPTIMIZER = {"name": "adam", "learning_rate": 1e-3, "eps": 1e-7}


@dataclasses.dataclass(kw_only=True)
class TopLevel:
    data: Any
    partition: Any
    corrupt: Any = None
    holdout: Any = None
    model: Any
    initial_weights: Path | None = None
    initial_client: Whole | str | None = None
    algorithm: Any = "fedavg"
    protocol: Any = None
    selection: Any = None
    preaggregator: Any = None
    aggregator: Any = None
    server: Any = None
    weighting: Literal["size", "uniform"] | None = None
    attack: Any = None
    devices: Any = None
    client: Any = None
    rounds: Count
    evaluation: Any = None
    early_stopping: Any = None
    callback: Any = None
    seed: Whole = 0
    engine: Any = None
    plugin_folder: Path = Path()


@dataclasses.dataclass
class _Evaluation:
    every: Count = 1
    finetune_epochs: Whole = 0
    metrics: Any = None
    positive_class: bool | int | float | str | None = None
    target: Annotated[float, Field(allow_inf_nan=False)] | None = None


@dataclasses.dataclass
class _EarlyStopping:
    patience: Count
    min_delta: NonNegative = 0.0
    monitor: Literal["score", "loss"] = "score"


def read(source: Source) -> tuple[Config, Path]:
    """A config as written, and the folder that its relative paths start from."""
    if isinstance(source, Mapping):
        return _extended(plain(source), Path.cwd(), ()), Path.cwd()
    path = Path(source).absolute()
    return _extended(plain(source), path.parent, (path.resolve(),)), path.parent


def plain(mapping: Source) -> Config:
    """A deep copy in YAML's own types."""
    if isinstance(mapping, Mapping):
        _yaml.require_modest(mapping, "the config")
        return _copy(mapping, "")
    return follow_move(_copy(_yaml.read(Path(mapping)), ""), Path(mapping).parent)


def _extended(raw: Config, folder: Path, children: tuple[Path, ...]) -> Config:
    """With `extends`, each of those files in turn, and then the other keys, override what came before."""
    first, *later = itertools.islice(_layers(raw, folder, children), _MOST_LAYERS + 1)
    if len(later) >= _MOST_LAYERS:
        raise InputError(f"`extends` leads to more than {_MOST_LAYERS} files, the limit for a config")
    return functools.reduce(_overrides.apply, later, first)


def _layers(raw: Config, folder: Path, children: tuple[Path, ...]) -> Iterator[Config]:
    for name in listed(raw.pop("extends", None)):
        path = folder / check_value(Path, name, "extends").expanduser()
        if path.resolve() in children:
            raise InputError(f"{path} extends itself")
        yield from _layers(plain(path), path.parent, (*children, path.resolve()))
    yield raw


def resolve_clients(raw: Config, base: Path) -> Config:
    """The part of a config that makes the federation, which is all that `inspect` needs."""
    return _Resolver(raw, base, needs=("data", "partition")).clients()


def resolve(raw: Config, base: Path) -> Config:
    resolver = _Resolver(raw, base, needs=("data", "partition", "model", "rounds"))
    return resolver.clients() | resolver.training()


def plugin_names(config: Any) -> Iterator[str]:
    """Every `module:function` in a resolved config."""
    if isinstance(config, dict) and ":" in str(config.get("name", "")):
        yield config["name"]
    elif isinstance(config, dict | list):
        for value in config.values() if isinstance(config, dict) else config:
            yield from plugin_names(value)


def settings(key: str, section: Config, folder: Path) -> tuple[Any, Config]:
    """What a named section refers to, and its options as that function takes them."""
    kind, options = SECTIONS[key], {name: value for name, value in section.items() if name != "name"}
    found = kind.find(check_value(str, section["name"], f"{key}.name"), folder, key)
    if not takes_options(found):
        _only((), options, key)
        return found, {}
    supplied, shared = kind.supplied(found, options), {}
    if key == "data":
        common = options_of(load, ("name",))
        shared = validate(load, {name: options.pop(name) for name in common if name in options}, key, ("name",))
        check_names(found, options, key, also=common)
    elif key == "attack" and supplied:  # a plain function, which knows nothing of how many attack
        shared = {"fraction": check_value(Probability, options.pop("fraction", 0.2), "attack.fraction")}
    elif key in ("client.optimizer", "client.schedule", "server"):
        from fedjax_sim.experiment import _optax

        if _optax.is_optax(found):
            check_names(found, options, key, [_optax.rate_argument(found)] if key == "client.schedule" else ())
            _optax.check_values(found, options, key)
            return found, options
    elif key in ("partition", "corrupt") and "seed" not in options:
        supplied.append("seed")
    return found, validate(found, options, key, supplied) | shared


class _Resolver:
    def __init__(self, raw: Config, base: Path, needs: tuple[str, ...]) -> None:
        self._base = base
        given = {key: value for key, value in raw.items() if value is not None}
        optional = [key for key in ("model", "rounds") if key not in needs and key not in given]
        self._top = self._plain(TopLevel, given, "", optional)
        self._folder = Path(self._top.setdefault("plugin_folder", os.path.abspath(base)))  # noqa: PTH100

    def clients(self) -> Config:
        top = self._top
        data, partition = self._named("data", top["data"]), self._named("partition", top["partition"])
        # The column that clients are split by is kept out of the inputs.
        if "split_by" in data and isinstance(column := partition.get("column"), str):
            kept = data["split_by"] or []
            data["split_by"] = list(dict.fromkeys([*([kept] if isinstance(kept, str) else kept), column]))
        return {
            "data": data,
            "partition": partition,
            "corrupt": [self._named("corrupt", item) for item in listed(top["corrupt"])],
            "holdout": self._plain(hold_out, _mapping(top["holdout"], "holdout"), "holdout", ("clients", "seed")),
            "seed": top["seed"],
            "plugin_folder": top["plugin_folder"],
        }

    def training(self) -> Config:
        top = self._top
        evaluation = self._plain(_Evaluation, _mapping(top["evaluation"], "evaluation"), "evaluation")
        evaluation["metrics"] = [self._named("evaluation.metrics", item) for item in listed(evaluation["metrics"])]
        stopping = top["early_stopping"]
        if top["initial_client"] is not None and top["initial_weights"] is None:
            raise InputError("initial_client names a client of the run in initial_weights, which is not set")
        engine = self._of_simulation("engine", _ENGINE, {"checkpoint_seconds": 10})
        engine["checkpoint_seconds"] = check_value(
            NonNegative, engine["checkpoint_seconds"], "engine.checkpoint_seconds"
        )
        return {
            "model": self._named("model", top["model"]),
            "initial_weights": top["initial_weights"],
            "initial_client": top["initial_client"],
            "algorithm": self._named("algorithm", top["algorithm"]),
            **{key: None if top[key] is None else self._named(key, top[key]) for key in _PARTS},
            "weighting": top["weighting"],
            "devices": None if top["devices"] is None else self._devices(),
            "client": self._client(),
            "rounds": top["rounds"],
            "evaluation": evaluation,
            "early_stopping": None
            if stopping is None
            else self._plain(_EarlyStopping, _mapping(stopping, "early_stopping"), "early_stopping"),
            "engine": engine,
        }

    def _client(self) -> Config:
        parts = {"optimizer": _DEFAULT_OPTIMIZER, "schedule": None, "loss": None}
        client = self._of_simulation("client", _CLIENT, parts)
        if isinstance(client["optimizer"], dict) and "name" not in client["optimizer"]:
            client["optimizer"] = _DEFAULT_OPTIMIZER | client["optimizer"]
        for key in parts:
            client[key] = None if client[key] is None else self._named(f"client.{key}", client[key])
        if client["epochs"] and client["steps"]:
            raise InputError("give client.epochs or client.steps, not both")
        if client["schedule"] and client["optimizer"].get("learning_rate") is None:
            raise InputError("client.schedule needs client.optimizer.learning_rate, the rate that it starts from")
        return client | {"epochs": client["epochs"] or (None if client["steps"] else 1)}

    def _devices(self) -> Config:
        def resolved(key: str, value: Any) -> Any:
            """An option of one of these may itself be a distribution or a file."""
            if not isinstance(value, dict | str):
                return value
            section = self._named(key, value)
            nested = {name: item for name, item in section.items() if isinstance(item, dict) and "name" in item}
            return section | {name: resolved(NESTED_QUANTITY, item) for name, item in nested.items()}

        given = _mapping(self._top["devices"], "devices")
        check_names(Devices, given, "devices")
        defaults = {name: option.default for name, option in options_of(Devices).items()}
        values = defaults | {name: value for name, value in given.items() if value is not None}
        return {
            name: resolved(f"devices.{name}", v) if f"devices.{name}" in SECTIONS else v for name, v in values.items()
        }

    def _of_simulation(self, key: str, names: tuple[str, ...], more: Config) -> Config:
        """A section whose keys are arguments of `Simulation`, and some more with their defaults."""
        from fedjax_sim.engine import Simulation

        given = _mapping(self._top[key], key)
        others = options_of(Simulation).keys() - set(names)
        _only([*names, *more], given, key)
        own = self._plain(Simulation, {name: given[name] for name in names if name in given}, key, others)
        return {name: default if given.get(name) is None else given[name] for name, default in more.items()} | own

    def _plain(self, function: Callable[..., Any], given: Config, where: str, supplied: Any = ()) -> Config:
        return defaults_of(function, supplied) | self._stored(validate(function, given, where, supplied))

    def _named(self, key: str, section: Any) -> Config:
        section = {"name": section} if isinstance(section, str) else _mapping(section, key)
        if "name" not in section:
            raise InputError(
                f"{key}.name is required, and {key} has only {list(section)}; `fedjax-sim list` shows the names"
            )
        found, options = settings(key, section, self._folder)
        defaults: Config = {}
        if ":" not in section["name"]:  # a plug-in's defaults are its code, which its checksum covers
            supplied = [*SECTIONS[key].supplied(found, options), "seed", "init_value", "peak_value"]
            defaults = defaults_of(found, supplied) | (defaults_of(load, ()) if key == "data" else {})
        return {"name": section["name"]} | defaults | self._stored(options)

    def _stored(self, value: Any) -> Any:
        if isinstance(value, Path):
            return os.path.abspath(self._base / value.expanduser())  # noqa: PTH100 (links are kept as the user wrote them)
        if isinstance(value, Mapping):
            return {key: self._stored(item) for key, item in value.items()}
        return [self._stored(item) for item in value] if isinstance(value, list | tuple) else value


def defaults_of(function: Callable[..., Any], supplied: Any) -> Config:
    def is_plain(value: Any) -> bool:
        if isinstance(value, tuple):
            return all(map(is_plain, value))
        return (
            value is None or isinstance(value, bool | int | str) or (isinstance(value, float) and math.isfinite(value))
        )

    return {name: _files.plain(p.default) for name, p in options_of(function, supplied).items() if is_plain(p.default)}


def _only(names: Iterable[str], given: Iterable[str], where: str) -> None:
    check_names(lambda: None, list(given), where, also=list(names))


def _mapping(value: Any, where: str) -> Config:
    if not isinstance(value, dict | None):
        raise InputError(f"{where} should be a mapping, such as {{key: value}}, but is {value!r:.60}")
    return value or {}


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _copy(value: Any, where: str) -> Any:
    if isinstance(value, Mapping):
        return {key if where else str(key): _copy(item, f"{where}.{key}".lstrip(".")) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_copy(item, where) for item in value]
    if hasattr(value, "tolist"):
        return value.tolist()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, os.PathLike) or hasattr(value, "isoformat"):
        return str(value)
    raise InputError(f"{where} is a {type(value).__name__}, which a config cannot hold; name code as 'module:function'")
