import dataclasses

import numpy as np
import pandas as pd
import pytest

from fedjax_sim import InputError
from fedjax_sim.partition import from_indices, natural

LABELS = [0, 1, 0, 1]


@pytest.mark.parametrize(
    ("given", "names"),
    [
        ([1, 0, 0, 1], ("0", "1")),
        (np.array([[10.0], [9], [9], [10]]), ("9", "10")),
        (pd.Series(list("baab"), dtype="category"), ("a", "b")),
        ([[2, 1], range(0, 4, 3)], ("0", "1")),
        ([{1, 2}, {0, 3}], ("0", "1")),
        (np.array([[1, 2], [0, 3]]), ("0", "1")),
        ({"z": [1, 2], "a": np.array([3, 0])}, ("z", "a")),
    ],
)
def test_owners_and_index_lists(given, names):
    clients = from_indices(LABELS, given)
    assert clients.owner.tolist() == [1, 0, 0, 1] and clients.names == names


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([0, 1, 0], "3 owners, and the data have 4"),
        ([0, 1, -2, 0], "row 2 has owner -2"),
        ([0, 1, 0.5, 0], "whole numbers"),
        ([0, 1, None, 0], "missing, first at row 2"),
        ([[0, 1], [1, 2, 3]], "row 1 is listed twice, for clients 0 and 1"),
        ([{"train": [0, 1], "test": [1]}], "row 1 is listed twice"),
        ([{"train": [0, 1], "tset": [2]}], "did you mean 'test'"),
        ([{"train": [0]}, {"test": [2]}], "client 1 has no rows to train on"),
        ([[1, 2], [3, 4]], "lists row 4"),
        ([[0, 1, 2], [-1]], "lists row -1"),
        ([[0, 1, 2, 3], []], "client 1 has no rows"),
        ([[0, 1], [2, "3"]], "row numbers"),
        ([[0, 1], [2, [3]]], "row numbers"),
        ([[True, False], [2, 3]], "row numbers"),
        ({}, "no clients"),
        (7, "one value per row"),
    ],
)
def test_what_is_not_a_partition(given, message):
    with pytest.raises(InputError, match=message):
        from_indices(LABELS, given)


def test_natural_keeps_row_order_and_assigns_test_rows(sites):
    clients = natural(sites, column="site")
    assert clients.names == tuple("abcdefghijkl") and clients.skew["sthd"] == pytest.approx(1)
    assert np.array_equal(clients.indices[2], np.flatnonzero(sites.columns["Site"] == "c"))
    assert clients.test_owner.tolist() == [2, -1, 0]
    by_month = natural(sites, column="date", period="month")
    assert by_month.names == ("2024-01", "2024-02", "2024-03") and by_month.test_owner.tolist() == [2, -1, -1]


@pytest.mark.parametrize(
    ("columns", "message"), [({"site": np.r_[np.ones(5999), np.nan]}, "missing, first at row 5999"), ({}, "no column")]
)
def test_natural_needs_a_full_column(sites, columns, message):
    with pytest.raises(InputError, match=message):
        natural(dataclasses.replace(sites, columns=columns), column="site")


def test_test_rows_that_count_from_zero_again_are_told_how_to_count():
    with pytest.raises(InputError, match=r"twice, for client a, once as a test row\. A separate test part"):
        from_indices(np.arange(6) % 2, {"a": {"train": [0, 1, 2], "test": [0]}})
