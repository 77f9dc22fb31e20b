import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedjax_sim import InputError
from fedjax_sim.partition import class_counts, from_indices, hold_out, iid, label_dirichlet
from fedjax_sim.partition.table import client_table


def test_a_global_cut_is_stratified_and_follows_the_seed():
    labels = np.repeat([0, 1, 2], [700, 200, 100])
    first, again, other = (hold_out(iid(labels, 7), validation=0.1, seed=seed) for seed in (0, 0, 1))
    assert np.bincount(labels[first.validation]).tolist() == [70, 20, 10] and first.holdout is None
    assert np.array_equal(first.validation, again.validation) and not np.array_equal(first.validation, other.validation)


def test_each_client_gives_its_share_of_each_class(sites):
    whole = label_dirichlet(sites, 8, alpha=2)
    clients = hold_out(whole, validation=0.1, per_client=True, test=0.2)
    table = client_table(clients)
    assert np.array_equal(table["validation_size"], np.rint(0.1 * whole.sizes))
    assert np.array_equal(table["holdout_size"], np.rint(0.2 * whole.sizes))
    assert np.array_equal(table[["size", "validation_size", "holdout_size"]].sum(axis=1), whole.sizes)
    np.testing.assert_allclose(table.filter(like="class_"), 0.7 * class_counts(sites.y_train, whole.owner), atol=3)


@given(st.lists(st.integers(1, 4), max_size=8), st.floats(0.01, 0.49), st.floats(0.01, 0.5), st.booleans())
def test_no_client_is_emptied(sizes, validation, test, per_client):
    owner = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes) + 1), [*sizes, 200]))
    whole = from_indices(np.arange(len(owner)) % 3, owner)
    clients = hold_out(whole, validation=validation, per_client=per_client, test=test)
    assert clients.sizes.min() >= 1 and not (clients.validation & clients.holdout).any()
    assert set(owner[clients.holdout]) == set(np.flatnonzero(whole.sizes > 1))


def test_a_series_gives_up_its_latest_rows():
    data = dataclasses.replace(iid(np.arange(20) + 0.5, 1).data, ordered=True)
    halves = np.arange(20) // 10
    assert np.flatnonzero(hold_out(from_indices(data, halves), validation=0.7).validation).tolist() == [*range(11, 20)]
    with pytest.raises(InputError, match="only the end of a series"):
        hold_out(from_indices(data, halves), test=0.2)
    apart = dataclasses.replace(data, columns={"half": halves}, series_by=("half",))
    two_series = hold_out(from_indices(apart, halves), validation=0.1, test=0.2)
    assert np.flatnonzero(two_series.validation).tolist() == [7, 17]
    assert np.flatnonzero(two_series.holdout).tolist() == [8, 9, 18, 19]
    assert np.flatnonzero(hold_out(iid(data, 3), validation=0.2).validation).tolist() == [16, 17, 18, 19]


@pytest.mark.parametrize("source", [np.arange(120) >= 80, np.arange(120) % 3 == 0])
def test_each_series_gives_its_own_latest_rows_whoever_owns_them(source):
    data = iid(np.arange(120) + 0.5, 1).data
    data = dataclasses.replace(data, ordered=True, columns={"file": source}, series_by=("file",))
    validation = hold_out(iid(data, 3), validation=0.1).validation
    assert validation[~source].tolist() == [False] * 72 + [True] * 8
    assert validation[source].tolist() == [False] * 36 + [True] * 4


def test_cutting_again_changes_nothing_and_keeps_other_cuts(sites):
    once = hold_out(iid(sites, 4), validation=0.1, test=0.2)
    for again in (hold_out(once), hold_out(once, validation=0.1, test=0.2), hold_out(once, validation=0.1)):
        assert np.array_equal(again.validation, once.validation) and np.array_equal(again.holdout, once.holdout)


def test_nothing_left():
    with pytest.raises(InputError, match="nothing to train on"):
        hold_out(iid([0, 1] * 9, 2), validation=0.5, test=0.5)
    with pytest.raises(InputError, match="no rows can be held out"):
        hold_out(iid([0, 1], 2), validation=0.5)


def test_the_server_gets_rows_of_every_class_that_nobody_trains_or_is_scored_on(federation):
    without, held = (hold_out(federation, validation=0.1, test=0.2, server=rows) for rows in (0, 30))
    np.testing.assert_array_equal([without.validation, without.holdout], [held.validation, held.holdout])
    assert (
        np.isin(np.arange(240), held.rows) + np.sum([held.server, held.validation, held.holdout], axis=0) == 1
    ).all()
    labels = held.data.y_train
    assert held.server.sum() == 30
    np.testing.assert_allclose(np.bincount(labels[held.server]) / 30, np.bincount(labels) / 240, atol=0.05)
    assert hold_out(federation, server=234).sizes.tolist() == [1] * 6
    with pytest.raises(InputError, match="can spare only 234"):
        hold_out(federation, server=235)
