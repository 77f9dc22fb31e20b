"""inputs.json: all that a saved model needs to know of its dataset, so that it can predict without it."""

import dataclasses
from typing import Any

import numpy as np

from fedjax_sim.data._dataset import Dataset, Scaling, TargetScaling
from fedjax_sim.runs._records import FORMAT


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
