"""Runs on disk, from Python: `run` makes one and `load_run` opens one."""

import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from fedjax_sim._errors import InputError, unknown
from fedjax_sim.algorithms._local_rule import Variables
from fedjax_sim.data import Dataset
from fedjax_sim.engine._inference import infer
from fedjax_sim.engine._objective import Objective
from fedjax_sim.engine._threads import cores
from fedjax_sim.experiment import _config, _overrides, _parts
from fedjax_sim.experiment._build import Builder
from fedjax_sim.experiment._plugins import exit_is_failure
from fedjax_sim.experiment._progress import display
from fedjax_sim.experiment._run import execute
from fedjax_sim.experiment._training import Progress, describe
from fedjax_sim.models._network import adapt
from fedjax_sim.models._transfer import Transfer, frozen_features, trainable
from fedjax_sim.runs import _checkpoints
from fedjax_sim.runs._inputs import empty_dataset
from fedjax_sim.runs._moved import follow_move
from fedjax_sim.runs._records import read_run, read_versioned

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
        self.history, self.clients = record.history, record.clients

    @property
    def variables(self) -> Variables:
        """The trained global model, without any layers that stay on the clients: see `client_variables`."""
        return self._checkpoint.variables

    @functools.cached_property
    def model(self) -> Any:
        """The Flax module that `variables` belong to."""
        data = self._data
        return _parts.model(self.config, Path(self.config["plugin_folder"]), data.classes, data.x_test.shape[1:])

    def client_variables(self, client: int | str) -> Variables:
        """A client's own model under a personalised method, by its number or its name."""
        number = self._number_of(client)
        if not _parts.algorithm(self._resolved_parts, Path(self.config["plugin_folder"])).local.personal:
            return self._checkpoint.with_private_layers_of(number)
        simulation, state = self._restored
        return simulation.client_variables(state, number)

    def predict(self, inputs: Any, *, client: int | str | None = None) -> np.ndarray:
        """Labels as the source spelt them, or regression targets in their own units.

        Args:
            inputs: rows as the dataset stores them; for a run on a table, a file or a DataFrame with its columns.
            client: predict with this client's own model. A run that keeps layers on its clients has no other.
        """
        outputs, data = self.outputs(inputs, client=client), self._data
        return (
            data.target_scaling.decode(outputs)
            if data.task == "regression"
            else np.array(data.class_names)[outputs.argmax(axis=1)]
        )

    def outputs(self, inputs: Any, *, client: int | str | None = None) -> np.ndarray:
        """The model's own outputs for the arguments of `predict`: logits, for classification."""
        variables = whole_model(self, client, "client")
        x, scaling = self._stored(inputs), self._data.scaling
        if isinstance(self.model, Transfer):
            x, scaling = frozen_features(self.model, x, scaling, cache=False), type(scaling)()
        network = adapt(
            trainable(self.model), jax.eval_shape(scaling, jax.ShapeDtypeStruct((2, *x.shape[1:]), x.dtype))
        )
        objective = Objective(network, _no_loss, scaling, self._data.task == "regression", small_data=False)
        return infer(objective, variables, jax.device_put(x), np.zeros(len(x), np.float32), np.arange(len(x)), cores())[
            0
        ]

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r}, {self.summary['status']})"

    @functools.cached_property
    def _data(self) -> Dataset:
        return empty_dataset(read_versioned(self.path / "inputs.json"))

    @functools.cached_property
    def _checkpoint(self) -> _checkpoints.Checkpoint:
        if (checkpoint := _checkpoints.restore(self.path)) is None:
            raise InputError(f"{self.path} has no checkpoint, and so no model: it was dropped, or not yet written")
        return checkpoint.kept

    @functools.cached_property
    def _resolved_parts(self) -> _config.Config:
        """Only the algorithm's own section, so that a client's model needs no other plug-in."""
        return dict.fromkeys(self.config) | {"algorithm": self.config["algorithm"]}

    def _number_of(self, client: int | str) -> int:
        names = self.clients["name"].tolist()
        if isinstance(client, str):
            if client not in names:
                raise unknown("client", client, names)
            return names.index(client)
        if not 0 <= client < len(names):
            raise InputError(f"there is no client {client}: this run has clients 0 to {len(names) - 1}")
        return client

    @functools.cached_property
    def _restored(self) -> tuple[Any, Any]:
        """A rule's personal models come from its memories, whose form shows only once its data is loaded again."""
        config = _config.resolve(self.config, self.path)
        config["evaluation"] |= {"finetune_epochs": 0}
        simulation = Builder().training(config).simulation
        return simulation, self._checkpoint.state(simulation.init(), simulation._fresh)

    def _stored(self, inputs: Any) -> np.ndarray:
        like, preprocessing = self._data.x_test, self._data.preprocessing
        if preprocessing is not None and isinstance(inputs, str | os.PathLike | pd.DataFrame):
            from fedjax_sim.data._preprocessing import apply_preprocessing

            return apply_preprocessing(preprocessing, inputs if isinstance(inputs, pd.DataFrame) else Path(inputs))
        if preprocessing is not None and isinstance(inputs, Mapping | pd.Series):
            raise InputError(f"this run predicts on a table: pass a DataFrame or a file, not a {type(inputs).__name__}")
        x = np.asarray(inputs)
        x = x[..., None] if (*x.shape[1:], 1) == like.shape[1:] else x
        if x.ndim == 0 or not len(x) or x.shape[1:] != like.shape[1:]:
            raise InputError(
                f"this run predicts on rows of shape {like.shape[1:]}, and got an array of shape {x.shape}"
            )
        if like.dtype.kind != "f" and x.dtype.kind == "f":
            raise InputError(
                f"this run's inputs are stored as {like.dtype}, such as pixels from 0 to 255, not {x.dtype}"
            )
        return x.astype(like.dtype)


def whole_model(run: Run, client: int | str | None, option: str) -> Variables:
    """The global model or a client's, refused if it lacks layers. `option` is how the user names a client."""
    if client is not None:
        return run.client_variables(client)
    if run._checkpoint.private:
        raise InputError(
            f"the run in {run.path} keeps layers on its clients, so only a client has a whole trained model: "
            f"set {option} to one's number, from 0 to {len(run.clients) - 1}, or to its name"
        )
    return run.variables


def _no_loss(outputs: jax.Array, y: jax.Array) -> jax.Array:
    return y


def load_run(path: PathLike) -> Run:
    """Open a run folder, finished or not."""
    return Run(path)


def run(
    config: _config.Source, out: PathLike, overrides: Mapping[str, Any] | None = None, *, progress: bool | None = None
) -> Run:
    """What `fedjax-sim run` does: start or resume a run in a folder.

    Args:
        config: a YAML file, or a mapping of the same shape.
        out: the run folder.
        overrides: values by dotted key, such as `{"partition.hd": 0.5}`.
        progress: show progress on stderr; by default only on a terminal or in a notebook.
    """
    raw, base = _config.read(config)
    raw = _overrides.apply(raw, _config.plain(overrides or {}))
    if any([raw.pop("sweep", None), raw.pop("tune", None)]):
        raise InputError("this config describes a sweep: use `fedjax-sim sweep`, or set sweep=null (and tune=null)")
    resolved, builder = _config.resolve(raw, base), Builder()
    with display(resolved["rounds"], progress) as show, exit_is_failure():

        def on_round(reached: Progress) -> None:
            show(reached.state.round, describe(reached, resolved["rounds"]))

        execute(resolved, Path(out), builder, on_round)
    return Run(out)
