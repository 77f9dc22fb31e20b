"""Rows that belong together though nobody said so: one patient's, or copies of one row.

A model that has trained on some of them knows the others' label, so a cut between them would flatter it. They are
found by their values, never by a column's name.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from fedjax_sim._errors import InputError
from fedjax_sim._random import generator
from fedjax_sim.data._cuts import joined
from fedjax_sim.data._tables._dates import seconds
from fedjax_sim.data._tables._merging import Table
from fedjax_sim.data._tables._selection import is_id_text, is_whole
from fedjax_sim.data._tables._values import Values, kind_of

_FEWEST_VALUES = 10  # a column with fewer is an ordinary category
_LARGEST_SHARE = 0.15  # and so is one with a value on more of the rows than this
_PAIRS = 5_000  # compared to measure a likeness
_SETTLED = "or set data.split: stratified if its rows may be on both sides"


class Pairs(NamedTuple):
    """Row numbers, (2, pairs): with the `same` one of a column's `values`, with `neighbouring` ones, or at `random`."""

    values: int
    same: np.ndarray
    neighbouring: np.ndarray
    random: np.ndarray

    @classmethod
    def of(cls, column: Values) -> "Pairs":
        rng, codes = generator(0, "pairs"), pd.factorize(column, sort=True)[0]
        rows = rng.permutation(np.flatnonzero(codes >= 0))
        rows = rows[np.argsort(codes[rows], kind="stable")]
        pairs = rng.permutation(np.stack([rows[:-1], rows[1:]]), axis=1)
        equal = codes[pairs[0]] == codes[pairs[1]]
        same = pairs[:, equal][:, :_PAIRS]
        random = np.stack([same[0], rng.permutation(same[1])])
        return cls(codes.max() + 1, same, random if kind_of(column) == "text" else pairs[:, ~equal][:, :_PAIRS], random)

    def likeness(self, outcome: Values, abrupt: bool = False) -> float:
        """How much of the variation in `outcome` is gone among rows with the same value: 0 if chance explains it, to 1.

        `abrupt` leaves out what neighbouring values share too. An id acts so, and a measurement such as age does not.
        """
        if self.same.shape[1] < 10:
            return 0.0
        text = kind_of(outcome) == "text"
        values = outcome.codes if text else seconds(outcome)
        same, neighbouring, random = (
            values[one] != values[other] if text else np.nan_to_num(np.abs(values[one] - values[other]))
            for one, other in self[1:]
        )
        if (random.mean() - same.mean()) * np.sqrt(len(same)) <= 4 * random.std() or not neighbouring.size:
            return 0.0
        power = 1 if text else 2  # squared distances, like shares of disagreeing labels, add up as variances do
        return float(
            ((neighbouring if abrupt else random).mean() ** power - same.mean() ** power) / random.mean() ** power
        )


def find_groups(
    table: Table, inputs: Sequence[str], aside: Collection[str], insisted: Collection[str], target: Values
) -> dict[str, np.ndarray]:
    """The columns among `inputs` that are plainly ids, as each row's group. One that may be an id is refused."""
    ids, doubtful = {}, {}
    classes = len(target.categories) if kind_of(target) == "text" else 0
    for name in (*inputs, *aside):
        if name in insisted or not _could_name_groups(column := table[name]):
            continue
        pairs = Pairs.of(column)
        if name in aside:  # clients may well be skewed, but hardly have one label each
            if pairs.likeness(target) > 0.95 and pairs.values >= 2 * classes:
                doubtful[name] = pairs.values
        elif is_id_text(column):
            small = 20 * pairs.values > len(table) and not table.in_test_files.any()  # cheap to keep whole
            if small or pairs.likeness(target) > 0.3 or _alike_inputs(table, name, inputs, pairs):
                ids[name] = column.codes
        elif _may_be_an_id(table, name, inputs, pairs, target) and pairs.values >= 2 * classes:
            doubtful[name] = pairs.values
            if _numbers_blocks(column[np.argsort(table.numbers)], pairs.values):
                ids[name] = pd.factorize(column)[0]
    if doubtful and not ids:
        name = max(doubtful, key=lambda name: doubtful[name])
        option = "categorical" if kind_of(table[name]) == "text" else "numeric"
        as_input = "" if name in aside else f"add it to data.{option} if it is an input, "
        raise InputError(
            f"rows with the same {name!r} ({doubtful[name]:,} values) have the same target far more than others do, "
            f"so a model could score by recognising them. Set data.group to {name!r} if it names a patient or the "
            f"like, {as_input}{_SETTLED}"
        )
    return ids


def as_one_grouping(groupings: Mapping[str, np.ndarray]) -> np.ndarray:
    groups = joined(list(groupings.values()))
    if np.bincount(groups).max() > len(groups) / 2:
        names = " and ".join(map(repr, groupings))
        raise InputError(f"{names} tie most rows together. Set data.group to the one that must stay whole, {_SETTLED}")
    return groups


def copies(columns: Sequence[Values]) -> np.ndarray:
    """A number for each set of equal rows, and −1 for a row that is unique or whose values are common anyway."""
    rows = len(columns[0])
    hashes, log_chance = np.zeros(rows, np.uint64), np.zeros(rows)
    for column in columns:
        codes = pd.factorize(column, use_na_sentinel=False)[0]
        hashes = pd.util.hash_array(hashes) + codes.astype(np.uint64)
        log_chance += np.log(np.bincount(codes) / rows)[codes]
    codes = pd.factorize(hashes)[0]
    counts = np.bincount(codes)
    multiplied = len(counts) >= 2 * _FEWEST_VALUES and np.gcd.reduce(counts) > 1
    by_chance = rows * np.exp(log_chance)  # the rows with these values that independent columns would give
    copied = (counts[codes] > 1) & (counts[codes] <= max(2, _LARGEST_SHARE * rows)) & (multiplied | (by_chance < 0.05))
    return np.where(copied, codes, -1)


def _could_name_groups(column: Values) -> bool:
    if kind_of(column) == "date" or (kind_of(column) == "number" and not is_whole(column)):
        return False
    counts = np.bincount(pd.factorize(column)[0] + 1)[1:]
    return len(counts) >= _FEWEST_VALUES and 1 < counts.max() <= max(2, _LARGEST_SHARE * len(column))


def _may_be_an_id(table: Table, name: str, inputs: Sequence[str], pairs: Pairs, target: Values) -> bool:
    """Its rows share their target, and not as a measurement's do. A category of few values must do so nearly always."""
    if pairs.likeness(target) <= (0.3 if pairs.values >= 30 else 0.9):
        return False
    return pairs.likeness(target, abrupt=True) > 0.5 or _alike_inputs(table, name, inputs, pairs)


def _alike_inputs(table: Table, name: str, inputs: Sequence[str], pairs: Pairs) -> bool:
    """Whether rows with the same value can be recognised by their other inputs."""
    others = [other for other in inputs if other != name][:20]
    alike = sum(pairs.likeness(table[other], abrupt=True) > 0.7 for other in others)
    return alike >= (2 if len(others) > 2 else 1)


def _numbers_blocks(column: Values, values: int) -> bool:
    """Whether the file has block after block of rows, numbered one by one."""
    return kind_of(column) == "number" and values >= 30 and bool(np.isin(np.diff(column.astype(float)), (0, 1)).all())
