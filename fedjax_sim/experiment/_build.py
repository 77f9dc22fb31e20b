"""From a resolved config to the objects that it names."""

import dataclasses
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedjax_sim import data, partition
from fedjax_sim._options import options_of
from fedjax_sim.experiment import _plugins
from fedjax_sim.experiment._config import Config, plugin_names, settings
from fedjax_sim.experiment._initial_weights import InitialWeights, initial_weights
from fedjax_sim.experiment._sections import SECTIONS

if TYPE_CHECKING:
    from fedjax_sim.experiment._training import Training

_KEPT_ROWS = 2_000_000  # summed over the splits that are kept: some 40 MB of indices


@dataclasses.dataclass
class Builder:
    """Keeps the last dataset and its latest splits, which the runs of a sweep share.

    Attributes:
        plugin_folder: where the plug-ins are on this machine, if not where the config says.
        threads: what `engine.threads: auto` stands for.
    """

    plugin_folder: Path | None = None
    threads: int | None = None
    _loaded: tuple[str, data.Dataset] | None = None
    _splits: dict[str, partition.Clients] = dataclasses.field(default_factory=dict)

    def folder(self, config: Config) -> Path:
        return self.plugin_folder or Path(config["plugin_folder"])

    def dataset(self, config: Config) -> data.Dataset:
        key, loaded = json.dumps(config["data"]), self._loaded
        if loaded is None or loaded[0] != key:
            loaded = self._loaded = None  # free the old rows before reading new ones
            self._splits.clear()
            name = config["data"]["name"]
            source, options = settings("data", config["data"], self.folder(config))
            loaded = self._loaded = key, data.load(source if ":" in name else name, **options)
        return loaded[1]

    def clients(self, config: Config) -> partition.Clients:
        dataset = self.dataset(config)
        key = json.dumps([config[key] for key in ("data", "partition", "corrupt", "holdout", "seed")])
        if (clients := self._splits.get(key)) is None:
            clients = self._split(config, dataset)
            # Noise and a table's hold-out copy the inputs, so such a federation is kept only until the next.
            room = _KEPT_ROWS // len(clients.owner)
            shared = [item for item in self._splits.copy().items() if item[1].data.x_train is dataset.x_train]
            self._splits = dict([*shared[max(len(shared) - min(room, 100), 0) :], (key, clients)])
        return clients

    def _split(self, config: Config, dataset: data.Dataset) -> partition.Clients:
        def call(key: str, section: Config, first: Any) -> Any:
            function, options = settings(key, section, self.folder(config))
            seeded = {"seed": config["seed"]} if "seed" in options_of(function) else {}
            return function(first, **seeded | options)

        clients = call("partition", config["partition"], dataset)
        if not isinstance(clients, partition.Clients):
            clients = partition.from_indices(dataset, clients)
        if any(config["holdout"].values()):  # first, since it prepares the inputs again
            clients = partition.hold_out(clients, **config["holdout"], seed=config["seed"])
        for corruption in config["corrupt"]:
            clients = call("corrupt", corruption, clients)
        return clients

    def initial_weights(self, config: Config) -> InitialWeights:
        return initial_weights(config, self.dataset(config), self.clients(config))

    def training(self, config: Config, clients: partition.Clients | None = None) -> "Training":
        """The run, checked and ready to start, on the config's own clients unless others are given."""
        from fedjax_sim.engine._compiling import users_code

        with users_code(may_change=any(_plugins.is_live(name, self.folder(config)) for name in plugin_names(config))):
            return self._training(config, clients)

    def _training(self, config: Config, clients: partition.Clients | None) -> "Training":
        from fedjax_sim.experiment import _parts
        from fedjax_sim.experiment._training import Training

        folder, client, engine, evaluation = (
            self.folder(config),
            config["client"],
            config["engine"],
            config["evaluation"],
        )
        algorithm = _parts.algorithm(config, folder)
        clients = clients or self.clients(config)
        return Training(
            clients,
            _parts.model(config, folder, clients.data.classes, clients.data.x_train.shape[1:]),
            algorithm,
            rounds=config["rounds"],
            seed=config["seed"],
            evaluate_every=evaluation["every"],
            finetune_epochs=evaluation["finetune_epochs"],
            metrics={_metric_name(m): _parts.part("evaluation.metrics", m, folder) for m in evaluation["metrics"]},
            positive_class=evaluation["positive_class"],
            devices=_parts.devices(config["devices"], folder),
            callback=_parts.callback(config["callback"], folder),
            attack=_parts.attack(config["attack"], folder),
            initial_variables=self.initial_weights(config).variables if config["initial_weights"] else None,
            threads=self.threads if self.threads and engine["threads"] == "auto" else engine["threads"],
            **{key: engine[key] for key in ("width", "kernel", "debug")},
            **{key: value for key, value in client.items() if f"client.{key}" not in SECTIONS},
            optimizer=_parts.optimizer(client, folder),
            loss=_parts.part("client.loss", client["loss"], folder),
            **config["early_stopping"] or {},
        )


def _metric_name(section: Config) -> str:
    """`top_k`, or with options `top_k(k=5)`."""
    name, options = section["name"].split(":")[1], [f"{key}={value}" for key, value in section.items() if key != "name"]
    return f"{name}({', '.join(options)})" if options else name
