"""Which rows a federation is scored on, and which scores those rows allow."""

from typing import Any, NamedTuple

import numpy as np

from fedjax_sim._errors import InputError, unknown
from fedjax_sim._random import generator
from fedjax_sim._scores import choose_main
from fedjax_sim.data import Dataset
from fedjax_sim.partition import Clients

SAMPLE_ROWS = 128  # a sample of the test set is a multiple of this
_MOST_PREDICTIONS = 1 << 20  # by all clients together, for a score that only stands beside their own


class Rows(NamedTuple):
    """Rows of the training or of the test set. Where they have owners, they are in order of owner."""

    from_test: bool
    rows: np.ndarray
    owner: np.ndarray | None


class ScoredRows:
    """The rows that no model trains on.

    Attributes:
        own: each client's hold-out, or else its own test rows.
        by_class_mix: clients have no rows of their own, and differ in nothing but their mix of classes. Only then
            does the test set, weighted by that mix, stand for a client.
    """

    def __init__(self, clients: Clients) -> None:
        self._data = clients.data
        self.test = Rows(True, np.arange(len(self._data.y_test)), None)
        self.validation = _owned(False, clients.validation, clients.owner)
        self.own = _owned(False, clients.holdout, clients.owner)
        if self.own is None and clients.test_owner is not None:
            self.own = _owned(True, clients.test_owner >= 0, clients.test_owner)
        self.by_class_mix = self.own is None and clients.random_within_class

    @property
    def for_clients(self) -> str | None:
        """What each client is scored on, in words; None if there is nothing that stands for it."""
        if self.own:
            return "own test rows" if self.own.from_test else "hold-out"
        return "test set" if self.by_class_mix else None

    @property
    def main_score(self) -> str:
        """NMAE divides by the mean target, so it serves only where that is positive in every set of rows."""
        scored = (rows for rows in (self.test, self.validation, self.own) if rows)
        has_nmae = all(self.actual(rows).mean(dtype=np.float64) > 0 for rows in scored)
        return choose_main(regression=self._data.task == "regression", has_nmae=has_nmae)

    def test_samples(self, clients: int) -> list[np.ndarray] | None:
        """A sample of the test set for each client, where all of it would cost each of many too much. Else None.

        The samples go round one shuffle of the test set, so that together they use all its rows evenly.
        """
        total, size = len(self.test.rows), max(_MOST_PREDICTIONS // clients // SAMPLE_ROWS, 1) * SAMPLE_ROWS
        if not self.own or clients * total <= _MOST_PREDICTIONS or total <= size:
            return None
        shuffled = np.resize(generator(0, "test samples").permutation(total), total + size)
        return [shuffled[first : first + size] for first in np.arange(clients) * size % total]

    def actual(self, rows: Rows) -> np.ndarray:
        return (self._data.y_test if rows.from_test else self._data.y_train)[rows.rows]


def positive_class(data: Dataset, label: Any) -> int:
    """Of two classes, the one that AUPRC is of: the one labelled `label`, or the rarer, or in a tie the second."""
    names = [str(name) for name in data.class_names]
    if label is None:
        return 0 if len(names) == 2 and np.concatenate([data.y_train, data.y_test]).mean() > 0.5 else 1
    if len(names) != 2:
        raise InputError(f"positive_class picks one of two classes, and this data has {len(names) or 'none'}")
    if str(label) not in names:
        raise unknown("positive_class", label, names)
    return names.index(str(label))


def _owned(from_test: bool, mask: np.ndarray | None, owner: np.ndarray) -> Rows | None:
    if mask is None or not mask.any():
        return None
    rows = np.flatnonzero(mask)
    rows = rows[np.argsort(owner[rows], kind="stable")]
    return Rows(from_test, rows, owner[rows])
