"""Rows that belong together though nobody said so: one patient's, one recording's, or copies of one row.

A model that has trained on some of them knows the others' label, so a cut between them would flatter it. They are
found by their values, never by a column's name.
"""

from collections.abc import Collection, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd

from fedjax_sim._errors import InputError
from fedjax_sim._random import generator
from fedjax_sim.data._cuts import joined, sorted_shuffle, strata_of
from fedjax_sim.data._tables._dates import seconds
from fedjax_sim.data._tables._merging import Table
from fedjax_sim.data._tables._selection import is_id_text, is_whole
from fedjax_sim.data._tables._values import Values, kind_of

_FEWEST_VALUES = 10  # a column with fewer is an ordinary category
_LARGEST_SHARE = 0.15  # and so is one with a value on more of the rows than this
_PAIRS = 5_000  # compared to measure a likeness
_INPUTS_COMPARED = 20
_SETTLED = "or set data.split: stratified if its rows may be on both sides"


class Pairs(NamedTuple):
    """Row numbers, (2, pairs): with the `same` one of a column's `values`, with `neighbouring` ones, or at `random`."""

    values: int
    same: np.ndarray
    neighbouring: np.ndarray
    random: np.ndarray

    @classmethod
    def of(cls, column: Values, left_out: np.ndarray | bool = False) -> "Pairs":
        rng, codes = generator(0, "pairs"), np.where(left_out, -1, pd.factorize(column, sort=True)[0])
        rows = sorted_shuffle(codes + 1, rng)[np.count_nonzero(codes < 0) :]
        equal = np.diff(codes[rows]) == 0
        same, neighbouring = (_sample(rows, np.flatnonzero(kind), rng) for kind in (equal, ~equal))
        random = np.stack([same[0], rng.permutation(same[1])])
        return cls(codes.max() + 1, same, random if kind_of(column) == "text" else neighbouring, random)

    def likeness(self, outcome: Values, abrupt: bool = False) -> float:
        """How much of the variation in `outcome` is gone among rows with the same value: 0 if chance explains it, to 1.

        `abrupt` leaves out what neighbouring values share too. An id acts so, and a measurement such as age does not.
        """
        if self.same.shape[1] < 10:
            return 0.0
        text = kind_of(outcome) == "text"
        pairs = (outcome.codes[each] if text else seconds(outcome[each]) for each in self[1:])
        same, neighbouring, random = (
            one != other if text else np.nan_to_num(np.abs(one - other)) for one, other in pairs
        )
        if (random.mean() - same.mean()) * np.sqrt(len(same)) <= 4 * random.std() or not neighbouring.size:
            return 0.0
        power = 1 if text else 2  # squared distances, like shares of disagreeing labels, add up as variances do
        return float(
            ((neighbouring if abrupt else random).mean() ** power - same.mean() ** power) / random.mean() ** power
        )


def find_ids(
    table: Table,
    suspects: Mapping[str, Values],
    inputs: Mapping[str, Values],
    aside: Collection[str],
    target: Values,
    copied: np.ndarray,
) -> dict[str, np.ndarray]:
    """Those of `suspects` that are plainly ids, as each row's group. One that only may be an id is refused."""
    ids, doubtful = {}, {}
    classes = len(target.categories) if kind_of(target) == "text" else 0
    repeats = (copied >= 0) & pd.Series(copied).duplicated().to_numpy()  # a copy is no further evidence
    for name, column in suspects.items():
        if not _could_name_groups(column):
            continue
        pairs = Pairs.of(column, repeats)
        others = [values for other, values in islice(inputs.items(), _INPUTS_COMPARED) if other != name]
        if name in aside:  # clients may well be skewed, but hardly have one label each
            if pairs.likeness(target) > 0.95 and pairs.values >= 2 * classes:
                doubtful[name] = pairs.values
        elif is_id_text(column):
            small = 20 * pairs.values > len(table) and not table.in_test_files.any()  # cheap to keep whole
            if small or pairs.likeness(target) > 0.3 or _recognisable(pairs, others):
                ids[name] = column.codes
        elif _may_be_an_id(column, pairs, target, others) and pairs.values >= 2 * classes:
            doubtful[name] = pairs.values
            if _numbers_blocks(column[np.argsort(table.numbers)], pairs.values):
                ids[name] = pd.factorize(column)[0]
    if doubtful and not ids:
        name = max(doubtful, key=lambda name: doubtful[name])
        option = {"text": "categorical", "number": "numeric", "date": "dates"}[kind_of(table[name])]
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


def stretches(table: Table, inputs: Mapping[str, Values], target: Values, groups: np.ndarray) -> np.ndarray | None:
    """Each row's stretch of one label, if rows are nearly equal to the next in the file, as a sensor's readings are.

    Rows that `groups` holds together already are not compared.
    """
    classes = kind_of(target) == "text"
    y, rng = target.codes if classes else target, generator(0, "pairs")
    apart, changes = (groups[1:] != groups[:-1]), y[1:] != y[:-1]
    adjacent = _sample(np.arange(len(y)), np.flatnonzero(apart), rng)
    shuffled = np.stack([adjacent[0], rng.permutation(adjacent[1])])
    if adjacent.shape[1] < 100 or Pairs(0, adjacent, shuffled, shuffled).likeness(target) < 0.5:
        return None
    # A file may merely be sorted by its target. So compare with other rows that have much the same one.
    strata = strata_of(y, "classification" if classes else "regression")
    alike = _sample(sorted_shuffle(strata, rng), np.arange(len(y) - 1), rng)
    pairs = Pairs(0, *(each[:, : min(adjacent.shape[1], alike.shape[1])] for each in (adjacent, alike, alike)))
    numbers = [values for values in inputs.values() if kind_of(values) == "number" and not _is_sorted(values)][
        :_INPUTS_COMPARED
    ]
    if sum(pairs.likeness(values) > 0.8 for values in numbers) < max(2, len(numbers) / 2):
        return None
    runs = np.cumsum(np.append(False, changes | np.diff(table.in_test_files)))
    if runs[-1] >= 2 * _FEWEST_VALUES and changes.mean() < 0.5 and np.bincount(runs).max() <= _LARGEST_SHARE * len(y):
        return runs
    if table.in_test_files.any():
        return None
    raise InputError(
        "each row is nearly equal to the next, as one patient's or one sensor's are, so a random split would test on "
        "what it trains on. Set data.group to the column that says whose they are, or data.split to chronological if "
        "they are in time order, or to stratified if they may be on both sides"
    )


def _sample(rows: np.ndarray, places: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """(2, pairs): the rows at some of these places, each with the one that follows it."""
    places = rng.choice(places, min(len(places), _PAIRS), replace=False)
    return rows[np.stack([places, places + 1])]


def _is_sorted(numbers: np.ndarray) -> bool:
    return bool((numbers[1:] >= numbers[:-1]).all() or (numbers[1:] <= numbers[:-1]).all())


def _could_name_groups(column: Values) -> bool:
    counts = np.bincount(pd.factorize(column)[0] + 1)[1:]
    if not _is_code(column) and 2 * len(counts) > len(column):
        return False  # measurements, of which a few are equal by chance
    return len(counts) >= _FEWEST_VALUES and 1 < counts.max() <= max(2, _LARGEST_SHARE * len(column))


def _is_code(column: Values) -> bool:
    return kind_of(column) == "text" or (kind_of(column) == "number" and is_whole(column))


def _may_be_an_id(column: Values, pairs: Pairs, target: Values, others: Sequence[Values]) -> bool:
    """Its rows share their target, and not as a measurement's do. Anything but many codes must do so nearly always."""
    if pairs.likeness(target) <= (0.3 if pairs.values >= 30 and _is_code(column) else 0.9):
        return False
    return pairs.likeness(target, abrupt=True) > 0.5 or _recognisable(pairs, others)


def _recognisable(pairs: Pairs, inputs: Sequence[Values]) -> bool:
    """Whether rows with the same value have much the same in these other inputs too."""
    alike = sum(pairs.likeness(values, abrupt=True) > 0.7 for values in inputs)
    return alike >= (2 if len(inputs) > 2 else 1)


def _numbers_blocks(column: Values, values: int) -> bool:
    """Whether the file has block after block of rows, numbered one by one."""
    return kind_of(column) == "number" and values >= 30 and bool(np.isin(np.diff(column.astype(float)), (0, 1)).all())
