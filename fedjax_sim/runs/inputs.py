"""inputs.json: all that a saved model needs to know of its dataset, so that it can predict without it."""

import dataclasses
import os
from typing import Any

import numpy as np
import pandas as pd

from fedjax_sim._errors import InputError
from fedjax_sim.data.dataset import Dataset, Origin, Scaling, TargetScaling
from fedjax_sim.data.preprocessing import apply_preprocessing
from fedjax_sim.partition import Clients
from fedjax_sim.runs.records import FORMAT


def describe_inputs(data: Dataset) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "shape": data.x_test.shape[1:],
        "dtype": data.x_test.dtype.name,
        "task": data.task,
        "class_names": data.class_names,
        "label_dtype": data.label_dtype,
        "scaling": dataclasses.asdict(data.scaling),
        "target_scaling": dataclasses.asdict(data.target_scaling),
        "preprocessing": data.preprocessing,
    }


def empty_dataset(described: dict[str, Any]) -> Dataset:
    """The described dataset, without its rows."""
    x, y, scaling = np.empty((0, *described["shape"]), described["dtype"]), np.empty(0), described["scaling"]
    return Dataset(
        x,
        y,
        x,
        y,
        task=described["task"],
        class_names=tuple(described["class_names"]),
        label_dtype=described.get("label_dtype"),
        scaling=Scaling(scaling["divisor"], tuple(scaling["mean"]), tuple(scaling["sd"])),
        target_scaling=TargetScaling(**described["target_scaling"]),
        preprocessing=described["preprocessing"],
    )


def blank_clients(empty: Dataset, sizes: np.ndarray) -> Clients:
    """Clients of these sizes whose rows are all zeros and take no memory. They stand in where only shapes matter."""
    rows = int(sizes.sum())
    x = np.broadcast_to(np.zeros((), empty.x_test.dtype), (rows, *empty.x_test.shape[1:]))
    y = np.arange(rows, dtype=np.int32) % empty.classes if empty.class_names else np.ones(rows, np.float32)
    data = dataclasses.replace(empty, x_train=x, y_train=y, x_test=x, y_test=y, origin=Origin.of_parts("", rows, rows))
    return Clients(
        data, np.repeat(np.arange(len(sizes)), sizes), tuple(map(str, range(len(sizes)))), random_within_class=True
    )


def labels_of(data: Dataset) -> np.ndarray:
    """Each class's label, in the type that it had in the source."""
    names = data.class_names
    if data.label_dtype is not None and np.dtype(data.label_dtype).kind == "S":
        return np.char.encode(names, "utf-8")
    labels = np.array(names, data.label_dtype)
    # NumPy would turn 1 into "1" beside a text, and round a large integer beside a negative one.
    return labels if data.label_dtype or labels.tolist() == list(names) else np.array(names, object)


def stored_rows(data: Dataset, inputs: Any, prepared: bool) -> np.ndarray:
    """New rows in the form of `data.x_test`."""
    like = data.x_test
    if data.preprocessing is not None and not prepared:
        if isinstance(inputs, str | os.PathLike | pd.DataFrame):
            return apply_preprocessing(data.preprocessing, inputs)
        raise InputError(
            "this run predicts on a table: pass a file, or a DataFrame with the columns "
            f"{list(data.preprocessing['columns'])!s:.300}, not a {type(inputs).__name__}. "
            "If its rows are scaled and encoded already, as a dataset's x_test is, pass prepared=True"
        )
    x = np.asarray(inputs)
    x = x[..., None] if (*x.shape[1:], 1) == like.shape[1:] else x
    if x.ndim == 0 or not len(x) or x.shape[1:] != like.shape[1:]:
        raise InputError(f"this run predicts on rows of shape {like.shape[1:]}, and got an array of shape {x.shape}")
    if like.dtype.kind != "f" and (x.dtype.kind == "f" or not np.array_equal(x.astype(like.dtype), x)):
        raise InputError(f"this run's inputs are stored as {like.dtype}, such as pixels from 0 to 255, not {x.dtype}")
    return x.astype(like.dtype)
