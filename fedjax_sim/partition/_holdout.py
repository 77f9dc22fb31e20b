"""Keeping some training rows back, for tuning and for scoring each client on its own data."""

import dataclasses

import numpy as np

from fedjax_sim._errors import InputError
from fedjax_sim._options import BelowOne, Whole, checked
from fedjax_sim._random import generator
from fedjax_sim.data.cuts import Ties, cut, strata_of, stratified
from fedjax_sim.partition.clients import Clients
from fedjax_sim.partition.series import series_codes


@checked
def hold_out(
    clients: Clients,
    *,
    validation: BelowOne = 0,
    per_client: bool = False,
    test: BelowOne = 0,
    server: Whole = 0,
    seed: Whole = 0,
) -> Clients:
    """Keep rows from training, as the test split does: whole groups, the end of each series, or else by class.

    The preprocessing is then fitted to the rows that are left. Every client keeps at least one row to train on.
    `skew` still describes all the rows that clients own.

    Args:
        validation: the share of rows for tuning and early stopping.
        per_client: take that share from each client, and not from the pooled rows.
        test: the share of each client's rows on which it is scored.
        server: the number of rows that the server gets for itself, from the pooled rows, as FLTrust and FedDF need.
    """
    if validation + test >= 1:
        raise InputError(f"validation {validation:g} + test {test:g} leaves nothing to train on")
    if per_client and not validation:
        raise InputError("holdout.per_client has no effect without holdout.validation")
    # A cut that is asked for replaces the one that the clients came with.
    for_validation, for_test = None if validation else clients.validation, clients.holdout
    for_server = None if server else clients.server
    if test:
        for_test = _cut(clients, test, True, _any_of(for_validation, for_server), generator(seed, "holdout"))
    if validation:
        for_validation = _cut(
            clients, validation, per_client, _any_of(for_test, for_server), generator(seed, "validation")
        )
    if server:  # last, so that the rows that are scored are the same with it and without
        for_server = _for_server(clients, server, _any_of(for_validation, for_test), generator(seed, "server rows"))
    return with_held_rows(dataclasses.replace(clients, server=for_server), for_validation, for_test)


def with_held_rows(clients: Clients, validation: np.ndarray | None, holdout: np.ndarray | None) -> Clients:
    """`clients` without these rows in their training, or in anything that was fitted."""
    held = _any_of(validation, holdout, clients.server)
    data = clients.data if held is None else clients.data.fitted_to(~held)
    return dataclasses.replace(clients, data=data, validation=validation, holdout=holdout)


def _any_of(*masks: np.ndarray | None) -> np.ndarray | None:
    given = [mask for mask in masks if mask is not None]
    return np.any(given, axis=0) if given else None


def _for_server(clients: Clients, count: int, taken: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
    """(N,) marks `count` of the rows that would be trained on, with each class in proportion.

    They are trained on and never scored, so groups and series need not be kept apart.
    """
    free = np.flatnonzero(np.ones(len(clients.owner), bool) if taken is None else ~taken)
    free = rng.permutation(free)
    spare = np.delete(free, np.unique(clients.owner[free], return_index=True)[1])  # each client keeps a row
    if count > len(spare):
        raise InputError(
            f"holdout.server asks for {count:,} rows, and the {len(clients):,} clients can spare only {len(spare):,}"
        )
    mask, data = np.zeros(len(clients.owner), bool), clients.data
    mask[spare[stratified(strata_of(data.y_train[spare], data.task), count, rng)]] = True
    return mask


def _cut(
    clients: Clients, share: float, per_client: bool, taken: np.ndarray | None, rng: np.random.Generator
) -> np.ndarray:
    """(N,) marks `share` of the rows of each client, or of everyone's, none of them `taken`."""
    data, owner, ties = clients.data, clients.owner, clients.data.ties
    if data.ordered and ties.series is None and ties.groups is None:
        ties = Ties(series=series_codes(data)[0])
    pools = owner if per_client else np.zeros_like(owner)
    free = np.ones(len(owner), bool) if taken is None else ~taken
    mask = cut(data.y_train if data.task == "classification" else pools, ties, share, rng, pools, free)

    trains = np.bincount(owner[free & ~mask], minlength=len(clients)) > 0
    stranded = np.flatnonzero(mask & ~trains[owner])
    mask &= ~_tied_to(stranded[np.unique(owner[stranded], return_index=True)[1]], ties, len(owner))
    if not mask.any():
        needed = "group" if ties.groups is not None else "row"
        raise InputError(
            f"no rows can be held out: each of the {len(clients):,} clients needs its last {needed} to train on"
            + ". To hold out rows of a group that trains, set data.split" * (ties.groups is not None)
        )
    if per_client and ties.series is not None and 2 * len(np.unique(owner[mask])) <= len(clients):
        raise InputError(
            "only the end of a series can be held out, since training would otherwise see its future, and half or "
            "more of the clients own no rows there. Use holdout.validation alone, or name each client's own series "
            "in data.series_by"
        )
    return mask


def _tied_to(rows: np.ndarray, ties: Ties, count: int) -> np.ndarray:
    """A mask of what must be trained on if `rows` are: their groups, or all that is no later in their series."""
    if ties.series is None:
        groups = np.arange(count) if ties.groups is None else ties.groups
        return np.isin(groups, groups[rows])
    times = np.arange(count) if ties.times is None else ties.times
    latest = np.full(ties.series.max() + 1, -np.inf)
    np.maximum.at(latest, ties.series[rows], times[rows])
    return times <= latest[ties.series]
