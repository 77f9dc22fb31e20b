"""Partitions that someone else decided: a user's owners or index lists, or a column of the data."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fedjax_sim._errors import InputError
from fedjax_sim._options import Whole, checked
from fedjax_sim.data.names import Name
from fedjax_sim.partition._labels import Data, as_dataset, encode, names_of
from fedjax_sim.partition.clients import Clients
from fedjax_sim.partition.federation import federate
from fedjax_sim.partition.groups import Period, by_period, column_groups, find_column


def from_indices(data: Data, owners_or_lists: Any) -> Clients:
    """Clients from your own split, with its skew measured.

    Args:
        data: a dataset, or just its labels.
        owners_or_lists: each training row's owner (numbers or names), a list of row numbers per client,
            or a mapping from each client's name to its row numbers. Every row belongs to exactly one client.
    """
    data, given = as_dataset(data), owners_or_lists
    rows = len(data.y_train)
    if isinstance(given, Mapping):
        names = tuple(map(str, given))
        return federate(data, _owners_of_lists(list(given.values()), names, rows), names)
    if _holds_lists(given, rows):
        names = tuple(map(str, range(len(given))))
        return federate(data, _owners_of_lists(given, names, rows), names)
    owner, distinct = encode(given, "owners")
    if len(owner) != rows:
        raise InputError(f"the partition has {len(owner):,} owners, and the data have {rows:,} training rows")
    if distinct.dtype.kind in "if" and distinct[0] < 0:
        raise InputError(f"row {np.argmin(owner)} has owner {distinct[0]}; every training row needs a client")
    if distinct.dtype.kind == "f" and (odd := distinct[distinct != np.round(distinct)]).size:
        raise InputError(f"owners should be whole numbers or names (got {odd[0]})")
    return federate(data, owner, names_of(distinct))


@checked
def natural(data: Data, *, column: Name, period: Period | None = None, seed: Whole = 0) -> Clients:
    """One client per distinct value of a column: a site, a subject, a file, or a date by day, week or month.

    Test rows go to the client with the same value. Nothing is random, so `seed` has no effect.
    """
    data = as_dataset(data)
    groups = column_groups(data, column, period)
    clients = federate(data, groups.codes, groups.names, groups=groups)
    name = find_column(data.columns, column)
    if name not in data.test_columns:
        return clients
    first_rows = np.unique(groups.codes, return_index=True)[1]
    values = pd.Index(by_period(data.columns[name][first_rows], period, name))
    return dataclasses.replace(clients, test_owner=values.get_indexer(by_period(data.test_columns[name], period, name)))


def _holds_lists(given: Any, rows: int) -> bool:
    if isinstance(given, np.ndarray) and given.shape == (rows, 1):
        return False
    if not isinstance(given, Sequence | np.ndarray) or getattr(given, "ndim", 1) == 0 or not len(given):
        return False
    return isinstance(given[0], list | tuple | set) or np.ndim(given[0]) > 0


def _owners_of_lists(lists: Sequence[Any], names: tuple[str, ...], rows: int) -> np.ndarray:
    if not len(lists):
        raise InputError("the partition has no clients")
    arrays = [_row_numbers(held, name, rows) for held, name in zip(lists, names, strict=True)]
    listed = np.concatenate(arrays)
    holder = np.repeat(np.arange(len(arrays)), [len(array) for array in arrays])
    times = np.bincount(listed, minlength=rows)
    if (twice := np.flatnonzero(times > 1)).size:
        first, second = holder[listed == twice[0]][:2]
        raise InputError(f"row {twice[0]} is listed twice, for clients {names[first]} and {names[second]}")
    if (lost := np.flatnonzero(times == 0)).size:
        raise InputError(f"{lost.size:,} of the {rows:,} training rows belong to no client, first row {lost[0]}")
    owner = np.empty(rows, np.int64)
    owner[listed] = holder
    return owner


def _row_numbers(held: Any, name: str, rows: int) -> np.ndarray:
    try:
        array = np.asarray(sorted(held) if isinstance(held, set) else held)
        whole = array.ndim == 1 and array.dtype.kind in "iuf" and bool((array == np.round(array)).all())
    except (TypeError, ValueError):
        whole = False
    if not whole:
        raise InputError(f"client {name} should have a list of row numbers (got {held!r:.60})")
    if not array.size:
        raise InputError(f"client {name} has no rows")
    if (outside := array[(array < 0) | (array >= rows)]).size:
        raise InputError(f"client {name} lists row {outside[0]}, and the training rows are numbered 0 to {rows - 1}")
    return array.astype(np.int64)
