"""Clients as the engine needs them: sizes, attackers, and their rows on the device."""

import copy
import dataclasses
from typing import Any

import jax
import numpy as np

from fedjax_sim import _random
from fedjax_sim._calling import TO_GOAL, TO_POISON
from fedjax_sim._errors import InputError
from fedjax_sim.algorithms import Attack
from fedjax_sim.algorithms.aggregators import count_of
from fedjax_sim.algorithms.attacks.interface import Rows
from fedjax_sim.data import Dataset
from fedjax_sim.data.dataset import Augmentation, Scaling
from fedjax_sim.engine.executor._store import ClassWeights, Store, device_inputs, targets, weights_of_classes
from fedjax_sim.models.eager import cached_eagerly
from fedjax_sim.models.stages import stages_of
from fedjax_sim.partition import Clients


class Federation:
    """Nothing is moved to the device, and no backbone is run, until `store` or `inputs` is first read.

    Attributes:
        goal: the rows and labels on which an attack's success is scored, if it has a goal.
    """

    def __init__(
        self,
        clients: Clients,
        model: object,
        pooled: bool,
        weighting: str,
        attack: Attack,
        class_weights: ClassWeights,
        seed: int,
        size_cap: int | None,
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
        counted = (
            np.minimum(self.sizes, size_cap or self.sizes.max()) if weighting == "size" else np.ones(len(self.sizes))
        )
        self.weights = counted / counted.sum()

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
        self._attack = attack
        self._poisoned = self._poison(seed) if attack.poison and self.attackers.any() else None
        self.goal = None
        if attack.goal:
            wanted = TO_GOAL.call(attack.goal, {"data": lambda: data}, data.x_test.copy(), data.y_test.copy())
            self.goal = _checked_rows(wanted, data, None, "goal")

    def of_server(self) -> "Federation":
        """The server's rows, as those of one honest client."""
        if self.clients.server is None:
            raise InputError(
                "this method needs rows on the server: set holdout.server to their number, such as 100; in Python, "
                "use partition.hold_out(clients, server=100)"
            )
        server = copy.copy(self)
        for cached in ("store", "store_shapes", "_poisoned_store"):
            vars(server).pop(cached, None)
        server.rows, server._poisoned = np.flatnonzero(self.clients.server), None
        server.sizes, server.starts = np.array([len(server.rows)]), np.zeros(1, int)
        server.shares = server.weights = np.ones(1)
        return server

    def as_inputs(self, stored: np.ndarray) -> np.ndarray:
        """Rows as the dataset stores them, through any frozen backbone."""
        return self._frozen(stored, self.clients.data.scaling, cache=False) if self._frozen else stored

    def store_in(self, round: int) -> Store:
        return self._poisoned_store if self._poisoned and self._attack.acts_in(round) else self.store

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

    @cached_eagerly
    def _poisoned_store(self) -> Store:
        """Shaped as the clean one, so that both share their compiled code."""
        assert self._poisoned
        rows, inputs, labels = self._poisoned
        x, y = np.array(self.inputs[0]), self.labels.copy()
        x[rows], y[rows] = self.as_inputs(inputs), targets(self.clients.data, labels)
        return self.store._replace(x=jax.device_put(x), y=jax.device_put(y))

    def _poison(self, seed: int) -> tuple[np.ndarray, ...]:
        """The attackers' rows, and the inputs and labels that they put in their place."""
        data, attackers, parts = self.clients.data, np.flatnonzero(self.attackers), []
        labels = self.labels if data.task == "classification" else data.y_train
        assert self._attack.poison
        for rank, client in enumerate(attackers):
            rows, rng = self.clients.indices[client], _random.generator(seed, "poison", int(client))
            values = {"data": data, "rng": rng, "rank": rank, "attackers": len(attackers)}
            offered = {name: lambda value=value: value for name, value in values.items()}
            poisoned = TO_POISON.call(self._attack.poison, offered, data.x_train[rows], labels[rows])
            parts.append((rows, *_checked_rows(poisoned, data, len(rows), "poison")))
        return tuple(np.concatenate(column) for column in zip(*parts, strict=True))

    def _store(self, x: object) -> Store:
        # Padded to the dataset's length, so that the shapes do not depend on how many rows are held out.
        order = np.pad(self.rows, (0, len(self.labels) - len(self.rows))).astype(np.int32)
        return Store(x, self.labels, order, self._class_weights)  # type: ignore[arg-type]


def _checked_rows(found: Any, data: Dataset, count: int | None, who: str) -> Rows:
    if not (isinstance(found, tuple) and len(found) == 2):
        raise InputError(f"an attack's {who} must return (inputs, labels)")
    x, y, like = np.asarray(found[0]), np.asarray(found[1]), data.x_train
    if not y.size:
        raise InputError(f"the attack's {who} has no rows: the test set may hold no class but its target")
    wanted = (count or y.size, *like.shape[1:])
    if (x.shape, y.shape) != (wanted, wanted[:1]) or not np.can_cast(x.dtype, like.dtype, "same_kind"):
        raise InputError(
            f"an attack's {who} must return inputs of shape {wanted} and type {like.dtype}, and a label for each; "
            f"it returned {x.shape} of {x.dtype}, and labels of shape {y.shape}"
        )
    if data.task == "classification" and not np.isin(y, np.arange(data.classes)).all():
        raise InputError(f"an attack's {who} must return class numbers from 0 to {data.classes - 1}")
    return x.astype(like.dtype, copy=False), y
