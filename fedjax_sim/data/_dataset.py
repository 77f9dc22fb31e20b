"""A dataset in memory, as every source returns it."""

import functools
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

Task = Literal["classification", "regression"]


@dataclass(frozen=True)
class Scaling:
    """How stored inputs become a model's: `(x / divisor − mean) / sd`, per channel on the last axis.

    Images stay `uint8` in memory and are scaled a batch at a time. Works on NumPy and JAX arrays.
    """

    divisor: float = 1.0
    mean: tuple[float, ...] = (0.0,)
    sd: tuple[float, ...] = (1.0,)

    def __call__(self, x: Any) -> Any:
        if self.divisor != 1:
            x = x.astype(np.float32) / np.float32(self.divisor)
        if (self.mean, self.sd) != ((0.0,), (1.0,)):
            x = (x.astype(np.float32) - np.array(self.mean, np.float32)) / np.array(self.sd, np.float32)
        return x


@dataclass(frozen=True)
class TargetScaling:
    """How a regression target in its own units maps to what the model is trained on, and back."""

    mean: float = 0.0
    sd: float = 1.0
    log1p: bool = False

    def encode(self, y: np.ndarray) -> np.ndarray:
        return (((np.log1p(y) if self.log1p else y) - self.mean) / self.sd).astype(np.float32)

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        y = np.asarray(outputs, np.float64) * self.sd + self.mean
        return np.expm1(y) if self.log1p else y


@dataclass(frozen=True)
class Augmentation:
    """Random changes to each training image: a shift of up to `crop` pixels, and a horizontal flip."""

    crop: int = 0
    flip: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Training and test rows. Make one with `load` or `from_arrays`.

    Attributes:
        x_train: inputs, rows first; images are (N, H, W, C). A model sees `scaling(x)`.
        y_train: (N,) class numbers from 0, or regression targets in their own units.
        x_test: the test inputs, likewise.
        y_test: their classes or targets.
        class_names: each class's label in the source; empty for regression.
        columns: values per row that are not inputs (a site, a subject, a date), to partition by.
        test_columns: the same for the test rows.
        ordered: rows are in time order, so held-out rows must be the latest.
        series_by: the `columns` whose values together name a series, where ordered rows hold several.
        preprocessing: what is needed to turn a new table into inputs, as plain JSON values.
        report: what was read and what was dropped, as plain JSON values.
        raw_y_test: the test targets as measured, where `y_test` has had its outliers replaced.
    """

    x_train: np.ndarray
    y_train: np.ndarray
    x_test: np.ndarray
    y_test: np.ndarray
    task: Task = "classification"
    class_names: tuple[Any, ...] = ()
    scaling: Scaling = Scaling()
    target_scaling: TargetScaling = TargetScaling()
    augmentation: Augmentation = Augmentation()
    columns: Mapping[str, np.ndarray] = field(default_factory=dict)
    test_columns: Mapping[str, np.ndarray] = field(default_factory=dict)
    ordered: bool = False
    preprocessing: Mapping[str, Any] | None = None
    report: Mapping[str, Any] = field(default_factory=dict)
    raw_y_test: np.ndarray | None = None
    series_by: tuple[str, ...] = ()

    @property
    def classes(self) -> int:
        """The number of outputs that a model needs: one per class, or 1 for regression."""
        return len(self.class_names) if self.task == "classification" else 1

    @functools.cached_property
    def checksum(self) -> str:
        """SHA-256 of the inputs and targets, the same however the source files were packed."""
        digest = hashlib.sha256()
        for array in (self.x_train, self.y_train, self.x_test, self.y_test):
            digest.update(f"{array.dtype.str}{array.shape}".encode())
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()

    def __repr__(self) -> str:
        target = f"{self.classes} classes" if self.task == "classification" else "regression"
        return f"Dataset({len(self.y_train)} + {len(self.y_test)} rows of shape {self.x_train.shape[1:]}, {target})"
