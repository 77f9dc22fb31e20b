"""Datasets from arrays in memory."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fedjax_sim._errors import InputError
from fedjax_sim._options import check_value
from fedjax_sim.data import limits
from fedjax_sim.data.cuts import Ties
from fedjax_sim.data.dataset import Dataset, Scaling, Task
from fedjax_sim.data.report import overview

_log = logging.getLogger("fedjax_sim")


def from_arrays(
    x_train: ArrayLike,
    y_train: ArrayLike,
    x_test: ArrayLike,
    y_test: ArrayLike,
    *,
    task: Task = "classification",
    columns: Mapping[str, ArrayLike] | None = None,
    test_columns: Mapping[str, ArrayLike] | None = None,
    group: ArrayLike | None = None,
    channel_axis: bool = True,
) -> Dataset:
    """A dataset from your own arrays.

    Floats become float32 and integers int32. `uint8` images stay as they are, and a model sees them divided by 255.

    Args:
        x_train: inputs, rows first; images are (N, H, W, C) or (N, H, W).
        y_train: (N,) labels of any kind, which are numbered in sorted order, or regression targets.
        x_test: the test inputs, likewise.
        y_test: their labels or targets.
        columns: a value per row to partition by, such as `{"site": sites}`. They are not inputs.
        test_columns: the same for the test rows.
        group: a value per training row, such as its patient. A hold-out keeps the rows of each value together.
        channel_axis: turn (N, H, W) into (N, H, W, 1). Switch it off for sequences of shape (N, T, F).
    """
    task = check_value(Task, task, "task")
    x, x_held = _inputs(x_train, "x_train"), _inputs(x_test, "x_test")
    y, y_held = _targets(y_train, "y_train", len(x)), _targets(y_test, "y_test", len(x_held))
    if x.shape[1:] != x_held.shape[1:]:
        raise InputError(f"a row of x_train has shape {x.shape[1:]}, but a row of x_test has {x_held.shape[1:]}")
    if x.dtype != x_held.dtype:
        if np.uint8 in (x.dtype, x_held.dtype):
            raise InputError(f"x_train is {x.dtype} and x_test is {x_held.dtype}: only uint8 images are divided by 255")
        x, x_held = x.astype(np.float32), x_held.astype(np.float32)
    if x.ndim == 3 and channel_axis:
        x, x_held = x[..., None], x_held[..., None]
    elif x.ndim == 4 and x.shape[1] in (1, 3) and x.shape[3] > 4:
        _log.warning("Images of shape %s look channels-first; use x.transpose(0, 2, 3, 1).", x.shape[1:])

    names: tuple[Any, ...] = ()
    label_dtype = np.asarray(y_train).dtype
    groups = None if group is None else pd.factorize(_targets(group, "group", len(x)), sort=True)[0]
    if task == "classification":
        y, y_held, names = _numbered(y, y_held)
        refuse_unshared_classes(y, y_held, names)
    else:
        y, y_held = _finite_floats(y, "y_train"), _finite_floats(y_held, "y_test")
    data = Dataset(
        x,
        y,
        x_held,
        y_held,
        task=task,
        class_names=names,
        scaling=Scaling(divisor=255 if x.dtype == np.uint8 else 1),
        columns=_side_columns(columns, "columns", len(x)),
        test_columns=_side_columns(test_columns, "test_columns", len(x_held)),
        label_dtype=label_dtype.str if label_dtype.kind in "MmS" else None,
        ties=Ties(groups),
    )
    return replace(data, report=overview(data))


def refuse_unshared_classes(y_train: np.ndarray, y_test: np.ndarray, names: Sequence[Any]) -> None:
    trained, tested = np.unique(y_train), np.unique(y_test)
    if not np.isin(tested, trained).any():
        here, there = (", ".join(repr(names[code]) for code in codes[:5]) for codes in (tested, trained))
        raise InputError(
            f"the test rows ({here}) share no class with the training rows ({there}), so no model can get one right. "
            "Spell the labels alike (in a table, with data.merge_labels), or choose other test rows"
        )


def _array(values: ArrayLike, name: str) -> np.ndarray:
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(f"the rows of {name} differ in shape") from None
    if array.ndim == 0:
        raise InputError(f"{name} should be a dense array with one entry per row (got {type(values).__name__})")
    if array.size == 0:
        raise InputError(f"{name} is empty")
    return array


def _inputs(values: ArrayLike, name: str) -> np.ndarray:
    x = _array(values, name)
    x = x[:, None] if x.ndim == 1 else x
    if x.dtype == np.uint8 and x.ndim >= 3:
        return np.ascontiguousarray(x)
    if x.dtype.kind not in "iu":
        return _finite_floats(x, name)
    if x.min() < -(2**31) or x.max() >= 2**31:
        raise InputError(f"{name} has integers beyond 32 bits; convert it to floats and scale it")
    return np.ascontiguousarray(x, np.int32)


def _finite_floats(array: np.ndarray, name: str) -> np.ndarray:
    if array.dtype.kind not in "biufO":
        raise InputError(f"{name} should hold real numbers, but its type is {array.dtype}")
    try:
        with np.errstate(over="ignore"):
            floats = np.ascontiguousarray(array, np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} should hold numbers: {error}") from None
    if not (np.isfinite(floats.min()) and np.isfinite(floats.max())):
        at = np.unravel_index(np.argmin(np.isfinite(floats)), floats.shape)
        raise InputError(f"{name}[{', '.join(map(str, at))}] is {array[at]}, which is not a finite float32 number")
    return floats


def _targets(values: ArrayLike, name: str, rows: int) -> np.ndarray:
    y = _array(values, name)
    y = y[:, 0] if y.shape[1:] == (1,) else y
    if y.ndim != 1:
        raise InputError(f"{name} has shape {y.shape}, but should have one value per row; if one-hot, use argmax(1)")
    if len(y) != rows:
        raise InputError(f"{'x_test' if name == 'y_test' else 'x_train'} has {rows} rows, but {name} has {len(y)}")
    if (missing := pd.isna(y)).any():
        raise InputError(f"{name}[{missing.argmax()}] is missing (NaN)")
    y = _native(y)
    return y.astype(str) if y.dtype.kind == "M" else y.astype(np.int64) if y.dtype.kind == "m" else y


def _native(values: np.ndarray) -> np.ndarray:
    """In this machine's byte order, and with bytes as text: HDF5, FITS and TensorFlow hand out both."""
    if values.dtype.kind == "S":
        return np.char.decode(values, "utf-8", "backslashreplace")
    return values.astype(values.dtype.newbyteorder("="), copy=False)


def _numbered(y_train: np.ndarray, y_test: np.ndarray) -> tuple[np.ndarray, np.ndarray, tuple[Any, ...]]:
    if isinstance(y_train[0], str) != isinstance(y_test[0], str):
        raise InputError("one of y_train and y_test holds text and the other numbers; use the same labels in both")
    codes, labels = pd.factorize(np.concatenate([y_train, y_test]), sort=True)
    names = [label.item() if isinstance(label, np.generic) else label for label in labels]
    names = [label if isinstance(label, str | int | float) else str(label) for label in names]  # as JSON can hold them
    for label in names:
        if isinstance(label, float) and not label.is_integer():
            raise InputError(f"the label {label:g} is not a class; to predict a number, set task to 'regression'")
    limits.refuse_above(limits.CLASSES, len(names), "classes", "To predict a number, set task to 'regression'")
    train, test = np.split(codes.astype(np.int32), [len(y_train)])
    return train, test, tuple(int(label) if isinstance(label, float) else label for label in names)


def _side_columns(columns: Mapping[str, ArrayLike] | None, name: str, rows: int) -> dict[str, np.ndarray]:
    arrays = {str(key): _native(np.asarray(values)) for key, values in ({} if columns is None else columns).items()}
    for key, values in arrays.items():
        if values.shape != (rows,):
            raise InputError(f"{name}[{key!r}] has shape {values.shape}, but should have one value per row: ({rows},)")
    return arrays
