"""A federation: a dataset, and which client owns each of its training rows."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from fedjax_sim.data import Dataset


@dataclass(frozen=True, eq=False)
class Groups:
    """What a partition dealt out in place of classes: places, dates, or bins of a feature.

    Attributes:
        measure: the key in `Clients.skew` of the distance over these groups.
        title: what one group is, in words.
        codes: (N,) each training row's position in `names`.
    """

    measure: Literal["fhd", "sthd"]
    title: str
    codes: np.ndarray
    names: tuple[str, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Clients:
    """What a partitioner returns.

    Attributes:
        data: the dataset, with any noise or blur already in `x_train`.
        owner: (N,) the client of each training row, in the source's order.
        names: one per client.
        skew: the achieved `hd`, `jsd`, `emd` and `qhd`; `fhd`, `sthd` and `alpha` where they apply.
        test_owner: the client of each test row (−1 for none), where the source says so.
        validation: (N,) marks rows kept from training, for tuning and early stopping.
        holdout: (N,) marks rows kept from training, on which their owner is scored.
        server: (N,) marks rows that only the server has.
        groups: the places, dates or feature bins that the rows were split by, if any.
        corruptions: (client, description) of each noise or blur, in the order applied.
        random_within_class: each client's rows of a class are a random sample of that class, and are unchanged.
            Clients then differ only in their sizes and their mix of classes.
    """

    data: Dataset
    owner: np.ndarray
    names: tuple[str, ...]
    skew: Mapping[str, float | None] = field(default_factory=dict)
    test_owner: np.ndarray | None = None
    validation: np.ndarray | None = None
    holdout: np.ndarray | None = None
    groups: Groups | None = None
    corruptions: tuple[tuple[int, str], ...] = ()
    random_within_class: bool = False
    server: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.names)

    @functools.cached_property
    def rows(self) -> np.ndarray:
        """The rows that are trained on: client 0's in ascending order, then client 1's, and so on."""
        trained = np.ones(len(self.owner), bool)
        for kept in (self.validation, self.holdout, self.server):
            if kept is not None:
                trained &= ~kept
        rows = np.flatnonzero(trained)
        return rows[np.argsort(self.owner[rows], kind="stable")]

    @functools.cached_property
    def sizes(self) -> np.ndarray:
        """(K,) the number of rows that each client trains on."""
        return np.bincount(self.owner[self.rows], minlength=len(self))

    @functools.cached_property
    def indices(self) -> list[np.ndarray]:
        """For each client, the rows that it trains on."""
        return np.split(self.rows, np.cumsum(self.sizes)[:-1])

    def __repr__(self) -> str:
        skew = "".join(f", {name}={value:.4g}" for name, value in self.skew.items() if value is not None)
        return f"Clients({len(self)} clients of {self.sizes.min()} to {self.sizes.max()} rows{skew})"
