"""A cohort's updates as the rows of a matrix, and the measures of them that the rules share."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeVar

import jax
import numpy as np

from fedjax_sim.algorithms.aggregators import TooFewUpdates, flatten
from fedjax_sim.algorithms.local_rule import Tree

F = TypeVar("F", bound=Callable[..., Any])

_BLOCK_VALUES = 1 << 22  # of the matrix, converted to float64 at a time
_CANCELLED = 1e-6  # a squared distance this small beside the squared norms has lost six of its sixteen digits


class Cohort(NamedTuple):
    """The clients whose weight is above 0.

    Attributes:
        present: marks them among all those that were handed over.
    """

    rows: np.ndarray
    shares: np.ndarray
    present: np.ndarray
    unflatten: Callable[[Any], Tree]

    @classmethod
    def of(cls, updates: Tree, weights: jax.Array) -> "Cohort":
        rows, unflatten = flatten(updates)
        shares = np.asarray(weights, np.float64)
        present = shares > 0
        return cls(rows if present.all() else rows[present], shares[present], present, unflatten)

    def require(self, least: int, rule: str, formula: str) -> int:
        """The number of rows, if there are enough."""
        if (m := len(self.rows)) < least:
            raise TooFewUpdates(f"{rule} needs at least {formula} = {least} clients a round, and has {m}")
        return m

    def rejected(self, kept: np.ndarray) -> np.ndarray:
        """For every client, whether it is not among the rows that `kept` indexes."""
        rejected = np.ones(len(self.present), bool)
        rejected[np.flatnonzero(self.present)[kept]] = False
        return rejected

    def replaced_by(self, rows: np.ndarray) -> Tree:
        """Updates with these rows for the clients that are present, and zeros for the others."""
        if self.present.all():
            return self.unflatten(rows)
        everyone = np.zeros((len(self.present), rows.shape[1]), np.float32)
        everyone[self.present] = rows
        return self.unflatten(everyone)


def weighs_equally(when: Literal["always", "by default"]) -> Callable[[F], F]:
    def mark(rule: F) -> F:
        rule.weighs_equally = when  # type: ignore[attr-defined]
        return rule

    return mark


def average(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted mean, which a row of weight 0 cannot spoil."""
    if not weights.all():
        rows, weights = rows[weights > 0], weights[weights > 0]
    return np.einsum("m,mp->p", weights / weights.sum(), rows)  # not BLAS, whose bits can depend on its threads


def mean_of_middle(rows: np.ndarray, drop: int) -> np.ndarray:
    with np.errstate(invalid="ignore"):  # too many non-finite updates: the engine reports the divergence
        return np.sort(rows, axis=0)[drop : len(rows) - drop].mean(axis=0, dtype=np.float64)


def median_of(rows: np.ndarray) -> np.ndarray:
    return mean_of_middle(rows, (len(rows) - 1) // 2)


def mean_around_median(rows: np.ndarray, keep: int) -> np.ndarray:
    """In each coordinate, the mean of the `keep` values nearest the median. Ties go to the first row."""
    with np.errstate(invalid="ignore"):
        nearest = np.argsort(np.abs(rows - median_of(rows)), axis=0, kind="stable")[:keep]
        return np.take_along_axis(rows, nearest, axis=0).mean(axis=0, dtype=np.float64)


def norms(rows: np.ndarray) -> np.ndarray:
    """The length of each row; infinite for one that is not finite."""
    squares = np.einsum("mp,mp->m", rows, rows, dtype=np.float64)
    return np.where(np.isfinite(squares), np.sqrt(squares), np.inf)


def clipped(rows: np.ndarray, radius: float) -> np.ndarray:
    """Each row shortened to `radius` at most. One that is not finite becomes 0."""
    lengths = norms(rows)
    is_finite = np.isfinite(lengths)
    factors = np.divide(radius, lengths, out=np.ones(len(rows)), where=is_finite & (lengths > radius))
    return np.where(is_finite[:, None], rows, 0) * factors[:, None]


def squared_distances(rows: np.ndarray) -> np.ndarray:
    """(m, m), from one matrix product. A row that is not finite is infinitely far from all the others."""
    lengths = norms(rows)
    finite = np.flatnonzero(np.isfinite(lengths))
    squared = np.full((len(rows), len(rows)), np.inf)
    np.fill_diagonal(squared, 0)
    if len(finite):
        typical = rows[finite[np.argsort(lengths[finite])[len(finite) // 2]]]
        squared[np.ix_(finite, finite)] = _among(rows if len(finite) == len(rows) else rows[finite], typical)
    return squared


def _among(rows: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """‖a‖² + ‖b‖² − 2⟨a, b⟩. Measuring from a typical row takes out whatever all the rows have in common."""
    gram, width = np.zeros((len(rows), len(rows))), max(_BLOCK_VALUES // len(rows), 1)
    for first in range(0, rows.shape[1], width):
        block = np.subtract(rows[:, first : first + width], origin[first : first + width], dtype=np.float64)
        gram += block @ block.T
    sums = gram.diagonal()[:, None] + gram.diagonal()
    squared = sums - 2 * gram

    # Pairs that are so close that the subtraction has cancelled are measured directly.
    doubtful, first_equal = np.triu(squared <= _CANCELLED * sums, 1), np.arange(len(rows))
    for i in np.flatnonzero(doubtful.any(axis=1)):
        if first_equal[i] == i:
            near = np.flatnonzero(doubtful[i])
            squared[i, near] = squared[near, i] = norms(np.subtract(rows[near], rows[i], dtype=np.float64)) ** 2
            first_equal[near[squared[i, near] == 0]] = i
    return squared[np.ix_(first_equal, first_equal)]  # so that equal rows tie exactly
