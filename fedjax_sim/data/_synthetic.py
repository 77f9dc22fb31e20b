"""FedProx's Synthetic(α, β) (Li et al. 2020): every device has its own inputs and its own linear rule for labels."""

from typing import Annotated

import numpy as np
from pydantic import Field

from fedjax_sim._errors import InputError
from fedjax_sim._options import Count, Whole
from fedjax_sim._random import generator
from fedjax_sim.data import limits
from fedjax_sim.data.dataset import Dataset

_Spread = Annotated[float, Field(ge=0, le=1000)]  # far more would drown the inputs in float32 rounding

_FEATURES, _CLASSES = 60, 10
_LEAST_ROWS = 50
_FEATURE_SD = np.arange(1, _FEATURES + 1) ** -0.6  # feature j has variance j^−1.2


def synthetic(
    *,
    alpha: _Spread | None = None,
    beta: _Spread | None = None,
    iid: bool = False,
    devices: Count = 30,
    split_seed: Whole = 0,
) -> Dataset:
    """FedProx's Synthetic(α, β): 60 features and 10 classes, drawn anew for each of 30 devices of unequal size.

    Args:
        alpha: the standard deviation of the mean of a device's weights; 1 by default. It changes no label, because it
            adds the same amount to the score of every class.
        beta: the standard deviation of the mean of a device's inputs; 1 by default.
        iid: all devices share one rule and one distribution of inputs.
        devices: how many there are. The column `device` says whose each row is.
        split_seed: decides all that is drawn.
    """
    if iid and (alpha or beta):
        raise InputError("data.alpha and data.beta set how devices differ, and with data.iid they do not: drop one")
    alpha, beta = (1.0 if spread is None else spread for spread in (alpha, beta))
    _refuse_large(devices * _LEAST_ROWS)
    sizes = generator(split_seed, "synthetic sizes").lognormal(4, 2, devices).astype(np.int64) + _LEAST_ROWS
    _refuse_large(sizes.sum())

    shared_rule = generator(split_seed, "synthetic rule").standard_normal((_FEATURES + 1, _CLASSES))
    inputs, labels = [], []
    for device, size in enumerate(sizes):
        rng = generator(split_seed, "synthetic device", device)
        rule = shared_rule if iid else rng.normal(rng.normal(0, alpha), 1, shared_rule.shape)
        centre = 0 if iid else rng.normal(rng.normal(0, beta), 1, _FEATURES)
        x = rng.normal(centre, _FEATURE_SD, (size, _FEATURES))
        inputs.append(x.astype(np.float32))
        labels.append((x @ rule[:-1] + rule[-1]).argmax(axis=1).astype(np.int32))

    x, y, owner = np.concatenate(inputs), np.concatenate(labels), np.repeat(np.arange(devices), sizes)
    test = np.concatenate([np.arange(size) >= size * 9 // 10 for size in sizes])
    return Dataset(
        x[~test],
        y[~test],
        x[test],
        y[test],
        class_names=tuple(range(_CLASSES)),
        columns={"device": owner[~test]},
        test_columns={"device": owner[test]},
    )


def _refuse_large(rows: int) -> None:
    limits.refuse_above(limits.CELLS, rows * _FEATURES, "values or more in synthetic", "Lower data.devices")
