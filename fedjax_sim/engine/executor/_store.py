"""The pooled rows, on the device once. Batches are gathered from them by index."""

import weakref
from collections.abc import Sequence
from typing import Literal, NamedTuple

import jax
import numpy as np

from fedjax_sim._errors import InputError
from fedjax_sim.data import Dataset

ClassWeights = Literal["balanced"] | Sequence[float] | None

_inputs: weakref.WeakKeyDictionary[Dataset, tuple[jax.Array, jax.Array]] = weakref.WeakKeyDictionary()


class Store(NamedTuple):
    """The training rows. Client k's are `order[start_k : start_k + size_k]`."""

    x: jax.Array
    y: jax.Array
    order: jax.Array
    class_weights: jax.Array | None


def device_inputs(data: Dataset) -> tuple[jax.Array, jax.Array]:
    """The training and test inputs, shared by all the runs on one dataset."""
    if data not in _inputs:
        _inputs[data] = jax.device_put((data.x_train, data.x_test))
    return _inputs[data]


def targets(data: Dataset, y: np.ndarray) -> np.ndarray:
    """What the loss compares outputs with."""
    return data.target_scaling.encode(y) if data.task == "regression" else y.astype(np.int32)


def weights_of_classes(setting: ClassWeights, data: Dataset, labels: np.ndarray) -> np.ndarray | None:
    if setting is None:
        return None
    if data.task == "regression":
        raise InputError("class_weights need classes, and this is a regression")
    if isinstance(setting, str):
        counts = np.bincount(labels, minlength=data.classes)
        return np.float32(len(labels) / np.count_nonzero(counts)) / np.maximum(counts, 1).astype(np.float32)
    if len(setting) != data.classes:
        raise InputError(f"class_weights has {len(setting)} values for {data.classes} classes")
    return np.array(setting, np.float32)
