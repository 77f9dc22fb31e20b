"""Runs on disk, from Python: `run` makes one and `load_run` opens one."""

import dataclasses
import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import pandas as pd

from fedjax_sim._calling import TO_PERSONAL
from fedjax_sim._errors import InputError
from fedjax_sim.algorithms import Algorithm
from fedjax_sim.algorithms.local_rule import Variables
from fedjax_sim.data import Dataset
from fedjax_sim.data.dataset import Scaling
from fedjax_sim.engine.executor.threads import cores
from fedjax_sim.engine.task.inference import infer
from fedjax_sim.engine.task.objective import Objective
from fedjax_sim.experiment import _parts, _written, overriding
from fedjax_sim.experiment._build import Builder
from fedjax_sim.experiment._config import NamedPart
from fedjax_sim.experiment._resolving import resolve
from fedjax_sim.experiment._run import execute
from fedjax_sim.experiment._standing import Progress
from fedjax_sim.experiment._training import describe
from fedjax_sim.experiment.plugin_code import exit_is_failure
from fedjax_sim.experiment.progress import display
from fedjax_sim.models.eager import cached_eagerly
from fedjax_sim.models.network import adapt
from fedjax_sim.models.stages import stages_of
from fedjax_sim.partition.federation import client_number
from fedjax_sim.runs import checkpoints
from fedjax_sim.runs.inputs import blank_clients, empty_dataset, labels_of, stored_rows
from fedjax_sim.runs.moved import follow_move
from fedjax_sim.runs.records import read_run, read_versioned

PathLike = str | os.PathLike[str]


class Run:
    """A run folder. `model`, `predict` and `client_variables` import any plug-in that its config names.

    Attributes:
        path: the folder.
        config: its config.yaml.
        summary: its summary.json.
        history: its history.csv.
        clients: its clients.csv.
    """

    def __init__(self, path: PathLike) -> None:
        record = read_run(Path(path))
        self.path, self.config, self.summary = record.path, follow_move(record.config, record.path), record.summary
        self.history, self.clients, self._record = record.history, record.clients, record

    @property
    def jobs(self) -> pd.DataFrame:
        """Its jobs.csv. Empty for a plain run, which logs none."""
        return self._record.jobs

    @property
    def variables(self) -> Variables:
        """The trained global model, without any layers that stay on the clients: see `client_variables`."""
        return self._checkpoint.variables

    @cached_eagerly
    def model(self) -> Any:
        """The Flax module that `variables` belong to. Its `apply` scales and normalises inputs as training did."""
        data, folder = self._data, Path(self.config["plugin_folder"])
        named, seed = NamedPart.of(self.config["model"]), self.config["seed"]
        model = _parts.model(named, folder, data.classes, data.x_test.shape[1:], seed)
        if isinstance(model, nn.Module) and data.scaling != Scaling():
            plain, model = model, model.clone()
            object.__setattr__(model, "apply", functools.partial(_apply_scaled, plain, data.scaling))
        return model

    def client_variables(self, client: int | str) -> Variables:
        """A client's own model under a personalised method, by its name or else its number from 0."""
        number = client_number(client, self.clients["name"].tolist())
        if not (self._algorithm.local.personal or self._algorithm.protocol.models_for):
            return self._checkpoint.with_private_layers_of(number)
        simulation, initial = self._simulation
        state = self._checkpoint.state(initial, simulation.setup.fresh, only=[number])
        return simulation.client_variables(state, number)

    def predict(self, inputs: Any, *, client: int | str | None = None, prepared: bool = False) -> np.ndarray:
        """Labels as the source spelt them, or regression targets in their own units.

        Args:
            inputs: rows as the dataset stores them; for a run on a table, a file or a DataFrame with its columns.
            client: predict with this client's own model. A run that keeps layers on its clients has no other.
            prepared: for a run on a table, `inputs` is an array that has been through its preprocessing already.
        """
        outputs, data = self.outputs(inputs, client=client, prepared=prepared), self._data
        return data.target_scaling.decode(outputs) if data.task == "regression" else labels_of(data)[outputs.argmax(1)]

    def outputs(self, inputs: Any, *, client: int | str | None = None, prepared: bool = False) -> np.ndarray:
        """The model's own outputs for the arguments of `predict`: logits, for classification."""
        variables = whole_model(self, client, "client")
        x, scaling = stored_rows(self._data, inputs, prepared), self._data.scaling
        trained, frozen = stages_of(self.model)
        if frozen:
            x, scaling = frozen(x, scaling, cache=False), Scaling()
        network = adapt(trained, jax.eval_shape(scaling, jax.ShapeDtypeStruct((2, *x.shape[1:]), x.dtype)))
        objective = Objective(network, _no_loss, scaling, self._data.task == "regression", small_data=False)
        no_targets, rows = np.zeros(len(x), np.float32), np.arange(len(x))
        return infer(objective, variables, jax.device_put(x), no_targets, rows, cores())[0]

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r}, {self.summary['status']})"

    @cached_eagerly
    def _data(self) -> Dataset:
        return empty_dataset(read_versioned(self.path / "inputs.json"))

    @cached_eagerly
    def _checkpoint(self) -> checkpoints.Checkpoint:
        if (checkpoint := checkpoints.restore(self.path)) is None:
            raise InputError(f"{self.path} has no checkpoint, and so no model: it was dropped, or not yet written")
        return checkpoint

    @cached_eagerly
    def _algorithm(self) -> Algorithm:
        """With only the parts that give a client its model, so that this needs no other plug-in."""
        protocol, folder = self.config.get("protocol"), Path(self.config["plugin_folder"])
        replaced = {"protocol": NamedPart.of(protocol)} if protocol else {}
        return _parts.algorithm(NamedPart.of(self.config["algorithm"]), replaced, folder)

    @cached_eagerly
    def _simulation(self) -> tuple[Any, Any]:
        """A rule's personal models come from its memories, whose form depends on the data's shape and not its rows.

        Where a protocol chooses a client's model by its rows, or a rule adapts it to them, the data is read again.
        """
        sizes, personal = self.clients["size"].to_numpy(), self._algorithm.local.personal
        needs_rows = self._algorithm.protocol.models_for or (personal and "client" in TO_PERSONAL.asked_by(personal, 2))
        unneeded = ["initial_weights", "initial_client", "early_stopping", "callback", "devices", "privacy"]
        unneeded += ["evaluation", "preaggregator", "aggregator", *([] if needs_rows else ["attack"])]
        config = resolve(self.config | dict.fromkeys(unneeded), self.path)
        simulation = Builder().training(config, None if needs_rows else blank_clients(self._data, sizes)).simulation
        return simulation, simulation.init()


def whole_model(run: Run, client: int | str | None, option: str) -> Variables:
    """The global model or a client's, refused if it lacks layers. `option` is how the user names a client."""
    if client is not None:
        return run.client_variables(client)
    if run._checkpoint.private or not run.summary.get("has_global_model", True):
        raise InputError(
            f"the run in {run.path} has no one model for all its clients, so only a client has a whole trained one: "
            f"set {option} to one's name, such as {run.clients['name'][0]}"
        )
    return run.variables


def _apply_scaled(model: nn.Module, scaling: Scaling, variables: Variables, x: Any, *args: Any, **kwargs: Any) -> Any:
    """Pixels that are floats are taken to lie between 0 and 1 already."""
    scaling = scaling if x.dtype == np.uint8 else dataclasses.replace(scaling, divisor=1)
    return model.apply(variables, scaling(x), *args, **kwargs)


def _no_loss(outputs: jax.Array, y: jax.Array) -> jax.Array:
    return y


def load_run(path: PathLike) -> Run:
    """Open a run folder, finished or not."""
    return Run(path)


def run(
    config: _written.ConfigSource,
    out: PathLike,
    overrides: Mapping[str, Any] | None = None,
    *,
    progress: bool | None = None,
) -> Run:
    """What `fedjax-sim run` does: start or resume a run in a folder.

    Args:
        config: a YAML file, or a mapping of the same shape.
        out: the run folder.
        overrides: values by dotted key, such as `{"partition.hd": 0.5}`.
        progress: show progress on stderr; by default only on a terminal or in a notebook.
    """
    raw, base = _written.read(config)
    raw = overriding.apply(raw, _written.plain(overrides or {}))
    raw = {key: value for key, value in raw.items() if key not in ("claims", "max_seeds")}  # they need a sweep's axes
    if any([raw.pop("sweep", None), raw.pop("tune", None)]):
        raise InputError("this config describes a sweep: use `fedjax-sim sweep`, or set sweep=null (and tune=null)")
    resolved, builder = resolve(raw, base), Builder()
    with display(resolved.rounds, progress) as show, exit_is_failure():

        def on_round(reached: Progress) -> None:
            show(reached.state.round, describe(reached, resolved.rounds))

        execute(resolved, Path(out), builder, on_round)
    return Run(out)
