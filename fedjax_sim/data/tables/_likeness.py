"""How much more alike some pairs of rows are than pairs taken at random."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from fedjax_sim._random import generator
from fedjax_sim.data.cuts import sorted_shuffle
from fedjax_sim.data.tables._dates import seconds
from fedjax_sim.data.tables.values import Values, kind_of

_MOST_PAIRS = 5_000
_FEWEST_PAIRS = 10
_STANDARD_ERRORS = 4  # a smaller difference is put down to chance, since every column is tried


class Pairs(NamedTuple):
    """Row numbers, each array (2, pairs).

    Attributes:
        close: the pairs in question, such as rows with the same value of a column.
        random: the pairs to compare them with.
        neighbouring: rows with neighbouring values of that column.
    """

    close: np.ndarray
    random: np.ndarray
    neighbouring: np.ndarray

    @classmethod
    def of(cls, column: Values, left_out: np.ndarray | bool = False) -> "Pairs":
        """Rows that have the same value."""
        rng, codes = generator(0, "pairs"), np.where(left_out, -1, pd.factorize(column, sort=True)[0])
        rows = sorted_shuffle(codes + 1, rng)[np.count_nonzero(codes < 0) :]
        equal = np.diff(codes[rows]) == 0
        same, neighbouring = (_following(rows, np.flatnonzero(kind), rng) for kind in (equal, ~equal))
        random = np.stack([same[0], rng.permutation(same[1])])
        return cls(same, random, random if kind_of(column) == "text" else neighbouring)

    @classmethod
    def in_file(cls, groups: np.ndarray, strata: np.ndarray) -> "Pairs":
        """Rows of different groups that follow one another, beside random rows of one stratum."""
        rng, places = generator(0, "pairs"), np.flatnonzero(groups[1:] != groups[:-1])
        random = _following(sorted_shuffle(strata, rng), places, rng)
        return cls(_following(np.arange(len(groups)), places, rng), random, random)

    def likeness(self, outcome: Values, abrupt: bool = False) -> float:
        """The share of the variation in `outcome` that is gone within the close pairs: 0 if chance explains it, to 1.

        `abrupt` leaves out what neighbouring values share too. An id acts so, and a measurement such as age does not.
        """
        if self.close.shape[1] < _FEWEST_PAIRS or not self.neighbouring.size:
            return 0.0
        close, random, neighbouring = (_distances(outcome, pairs) for pairs in self)
        if (random.mean() - close.mean()) * np.sqrt(len(close)) <= _STANDARD_ERRORS * random.std():
            return 0.0
        power = 1 if kind_of(outcome) == "text" else 2  # which makes either a variance
        beside = neighbouring if abrupt else random
        return float((beside.mean() ** power - close.mean() ** power) / random.mean() ** power)


def _following(rows: np.ndarray, places: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The rows at some of these places, each with the one after it."""
    places = rng.choice(places, min(len(places), _MOST_PAIRS), replace=False)
    return rows[np.stack([places, places + 1])]


def _distances(values: Values, pairs: np.ndarray) -> np.ndarray:
    if kind_of(values) == "text":
        return values.codes[pairs[0]] != values.codes[pairs[1]]
    return np.nan_to_num(np.abs(seconds(values[pairs[0]]) - seconds(values[pairs[1]])))
