"""Clients as the engine needs them: sizes, attackers, and their rows on the device."""

import dataclasses

import jax
import numpy as np

from fedjax_sim import _random
from fedjax_sim._errors import InputError
from fedjax_sim.algorithms import Attack
from fedjax_sim.algorithms.aggregators import count_of
from fedjax_sim.data import Dataset
from fedjax_sim.data.dataset import Augmentation, Scaling
from fedjax_sim.engine.executor._store import ClassWeights, Store, device_inputs, targets, weights_of_classes
from fedjax_sim.models.eager import cached_eagerly
from fedjax_sim.models.stages import stages_of
from fedjax_sim.partition import Clients


class Federation:
    """Nothing is moved to the device, and no backbone is run, until `store` or `inputs` is first read."""

    def __init__(
        self,
        clients: Clients,
        model: object,
        pooled: bool,
        weighting: str,
        attack: Attack,
        class_weights: ClassWeights,
        seed: int,
    ) -> None:
        self.clients, data = clients, clients.data
        self._frozen = stages_of(model).frozen
        if self._frozen and data.augmentation != Augmentation():
            raise InputError("data.augment cannot go with a frozen backbone, whose features are computed only once")
        self.scaling = Scaling() if self._frozen else data.scaling
        self.rows, self.sizes, self.names = clients.rows, clients.sizes, clients.names
        if pooled:
            self.rows, self.sizes, self.names = np.sort(self.rows), np.array([len(self.rows)]), ("everyone",)
        self.starts = np.cumsum(self.sizes) - self.sizes
        self.shares = self.sizes / self.sizes.sum()
        self.weights = self.shares if weighting == "size" else np.full(len(self.sizes), 1 / len(self.sizes))

        self.attackers = np.zeros(len(clients), bool)
        if count := count_of(attack.fraction, len(clients)):
            self.attackers[_random.generator(seed, "attackers").permutation(len(clients))[:count]] = True
        self.labels = targets(data, data.y_train)
        self._class_weights = weights_of_classes(class_weights, data, self.labels[self.rows])
        if attack.relabel:
            if data.task == "regression":
                raise InputError("an attack on labels needs classes, and this is a regression")
            poisoned = self.rows[self.attackers[clients.owner[self.rows]]]
            self.labels[poisoned] = attack.relabel(self.labels[poisoned], data.classes)

    @cached_eagerly
    def inputs(self) -> tuple[jax.Array, jax.Array]:
        """The training and the test inputs."""
        data: Dataset = self.clients.data
        if self._frozen:
            train, test = (self._frozen(x, data.scaling) for x in (data.x_train, data.x_test))
            data = dataclasses.replace(data, x_train=train, x_test=test)
        return device_inputs(data)

    @cached_eagerly
    def store(self) -> Store:
        return jax.device_put(self._store(self.inputs[0]))

    @cached_eagerly
    def store_shapes(self) -> Store:
        data = self.clients.data
        row = self._frozen(data.x_train[:1], data.scaling) if self._frozen else data.x_train
        return jax.eval_shape(
            lambda store: store, self._store(jax.ShapeDtypeStruct((len(data.x_train), *row.shape[1:]), row.dtype))
        )

    def _store(self, x: object) -> Store:
        # Padded to the dataset's length, so that the shapes do not depend on how many rows are held out.
        order = np.pad(self.rows, (0, len(self.labels) - len(self.rows))).astype(np.int32)
        return Store(x, self.labels, order, self._class_weights)  # type: ignore[arg-type]
