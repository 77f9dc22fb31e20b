"""A split as lists of row numbers: one for each client, or one each for its training, validation and test rows."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from fedjax_sim._errors import InputError, unknown
from fedjax_sim.data import Dataset
from fedjax_sim.data.rearranging import positions_of, rearranged
from fedjax_sim.partition._holdout import with_held_rows
from fedjax_sim.partition.clients import Clients
from fedjax_sim.partition.federation import federate

Numbering = Literal["training", "source"]

TRAIN, VALIDATION, TEST = range(3)
USES = {"train": TRAIN, "val": VALIDATION, "valid": VALIDATION, "validation": VALIDATION, "test": TEST}


def from_lists(data: Dataset, lists: Mapping[str, Any], numbering: Numbering = "training") -> Clients:
    """`lists` has, for each client's name, its row numbers, or a mapping from `USES` to those."""
    if not lists:
        raise InputError("the partition has no clients")
    names, parts = tuple(lists), []
    for client, (name, held) in enumerate(lists.items()):
        for use, rows in (held if isinstance(held, Mapping) else {"train": held}).items():
            if use not in USES:
                raise unknown(f"kind of row numbers for client {name}:", use, USES)
            parts.append((_row_numbers(rows, name), client, USES[use]))
    sizes = [len(rows) for rows, _, _ in parts]
    listed = np.concatenate([np.empty(0, np.int64), *(rows for rows, _, _ in parts)])
    owner, uses = (np.repeat([part[field] for part in parts], sizes).astype(np.int64) for field in (1, 2))
    if (idle := np.flatnonzero(np.bincount(owner[uses == TRAIN], minlength=len(names)) == 0)).size:
        raise InputError(f"client {names[idle[0]]} has no rows to train on")

    order = np.argsort(listed, kind="stable")
    if (twice := np.flatnonzero(np.diff(listed[order]) == 0)).size:
        first, second = order[twice[0] : twice[0] + 2]
        one, other = names[owner[first]], names[owner[second]]
        fault = f"for clients {one} and {other}" if one != other else f"for client {one}"
        if (uses[first] == TEST) != (uses[second] == TEST):
            fault += ", once as a test row. A separate test part is numbered on from the training part, not from 0"
        raise InputError(f"row {listed[first]} is listed twice, {fault}")
    count, has_tests = len(data.y_train), bool((uses == TEST).any())
    positions = positions_of(data, listed) if numbering == "source" else listed
    # Only a split that brings test rows of its own may reach into the data's.
    end = count + len(data.y_test) * has_tests
    if (outside := np.flatnonzero((positions < 0) | (positions >= end))).size:
        reason = f"and the {'' if has_tests else 'training '}rows are numbered 0 to {end - 1}"
        if numbering == "source":
            reason = "which is a test row here. Leave those out, or list each client's test rows too"
        raise InputError(f"client {names[owner[outside[0]]]} lists row {listed[outside[0]]}, {reason}")
    order = np.argsort(positions)
    return _federation(data, positions[order], owner[order], uses[order], names)


def by_client(given: Mapping[Any, Any]) -> Mapping[Any, Any]:
    """`{train: lists, test: lists}` as each client's `{train: rows, test: rows}`. Any other mapping stays as it is."""

    def is_nested(lists: Any) -> bool:
        return isinstance(lists, Mapping) or (
            isinstance(lists, Sequence | np.ndarray) and len(lists) > 0 and _is_list(lists[0])
        )

    if "train" not in given or not given.keys() <= USES.keys() or not is_nested(given["train"]):
        return given
    clients: dict[Any, dict[str, Any]] = {}
    for use, lists in given.items():
        if not isinstance(lists, Mapping | Sequence | np.ndarray):
            raise InputError(f"{use} should hold a list of row numbers for each client (got {lists!r:.60})")
        for name, rows in lists.items() if isinstance(lists, Mapping) else enumerate(lists):
            clients.setdefault(str(name), {})[use] = rows
    return clients


def holds_lists(given: Any, rows: int) -> bool:
    """Whether a sequence has an entry for each client, and not an owner for each of the `rows`."""
    if isinstance(given, np.ndarray) and given.shape == (rows, 1):
        return False
    if not isinstance(given, Sequence | np.ndarray) or getattr(given, "ndim", 1) == 0 or not len(given):
        return False
    return _is_list(given[0]) or isinstance(given[0], Mapping)


def _federation(
    data: Dataset, rows: np.ndarray, owner: np.ndarray, uses: np.ndarray, names: tuple[str, ...]
) -> Clients:
    """Clients' test rows are a hold-out if the data's own test rows are left alone, and are otherwise the test set."""
    is_test = (uses == TEST) & (rows.max() >= len(data.y_train))
    data = rearranged(data, rows[~is_test], rows[is_test] if is_test.any() else None)
    clients = federate(data, owner[~is_test], names)
    if is_test.any():
        clients = dataclasses.replace(clients, test_owner=owner[is_test])
    validation, holdout = (marks if (marks := uses[~is_test] == use).any() else None for use in (VALIDATION, TEST))
    return with_held_rows(clients, validation, holdout)


def _is_list(entry: Any) -> bool:
    return isinstance(entry, list | tuple | set) or np.ndim(entry) > 0


def _row_numbers(held: Any, name: str) -> np.ndarray:
    try:
        array = np.asarray(sorted(held) if isinstance(held, set) else held)
        whole = array.ndim == 1 and array.dtype.kind in "iuf" and bool((array == np.round(array)).all())
    except (TypeError, ValueError):
        whole = False
    if not whole or (np.abs(array) > 2**53).any():
        raise InputError(f"client {name} should have a list of row numbers (got {held!r:.60})")
    return array.astype(np.int64)
