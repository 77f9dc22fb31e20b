import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.stats import entropy, wasserstein_distance

from fedjax_sim import InputError
from fedjax_sim.partition import class_counts, from_indices, iid, measures
from fedjax_sim.partition.skew_measures import hellinger_of_codes

# HD, JSD, EMD and QHD as FedArtML 0.1.34 computes them.
GOLDEN = [
    ([[5, 5], [10, 10]], (0, 0, 0, 0.169101979)),
    ([[10, 0], [0, 10]], (1, 1, 0, 0)),
    ([[3, 1], [1, 3]], (0.366025404, 0.434421311, 0, 0)),
    ([[4, 0], [0, 4], [2, 2]], (0.727045720, 0.648552107, 0.577350269, 0)),
    ([[6, 2, 0], [1, 1, 2], [0, 0, 5], [3, 3, 3]], (0.613494981, 0.520381831, 0.5, 0.093128295)),
    ([[1, 0], [1, 0], [0, 1], [0, 1]], (0.816496581, 0.707106781, 0, 0)),
]
matrices = arrays(np.int64, st.tuples(st.integers(2, 7), st.integers(1, 6)), elements=st.integers(0, 30)).filter(
    lambda counts: counts.sum(axis=1).all()
)


@pytest.mark.parametrize(("counts", "expected"), GOLDEN)
def test_golden_cases(counts, expected):
    found = measures(counts)
    assert [found[name] for name in ("hd", "jsd", "emd_fedartml", "qhd")] == pytest.approx(expected, abs=1e-7)


@given(matrices)
def test_agrees_with_a_loop_over_pairs(counts):
    shares, clients = counts / counts.sum(axis=1, keepdims=True), len(counts)
    pairs = list(itertools.combinations(shares, 2))
    root_sizes = np.sqrt(counts.sum(axis=1) / counts.sum())
    squared_qhd = (clients - root_sizes.sum() ** 2) / (clients * (clients - 1))
    squares = {name: value**2 for name, value in measures(counts).items()}
    assert squares == pytest.approx(
        {
            "hd": np.mean([((p**0.5 - q**0.5) ** 2).sum() / 2 for p, q in pairs]),
            "jsd": np.mean([entropy(p, shares.mean(axis=0)) for p in shares]) / np.log(clients),
            "emd": np.mean([abs(p - q).sum() / 2 for p, q in pairs]) ** 2,
            "emd_fedartml": np.mean([wasserstein_distance(p, q) for p, q in pairs]),
            "qhd": squared_qhd,
            "qhd_scaled": squared_qhd * clients,
        },
        abs=1e-12,
    )


@given(matrices, st.sampled_from([1, 1000]))
def test_sparse_and_dense_hellinger_agree(counts, spacing):
    owner, codes = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), counts.shape[1])
    found = hellinger_of_codes(owner, codes * spacing, counts.sum(axis=1))
    assert found == pytest.approx(measures(counts)["hd"], abs=1e-7)


def test_ceilings_with_more_clients_than_classes():
    # Of each client's 29 others, 27 share no class with it; the mixture is uniform over 10 classes.
    found = measures(np.tile(np.eye(10), (3, 1)))
    assert found["hd"] == pytest.approx((27 / 29) ** 0.5)
    assert found["jsd"] == pytest.approx((np.log(10) / np.log(30)) ** 0.5)


def test_from_labels_and_owners():
    labels, owners = ["cat", "dog", "cat", "dog", "dog"], [7, 7, 3, 7, 7]
    assert class_counts(labels, owners).tolist() == [[1, 0], [1, 3]]
    assert from_indices(labels, owners).skew == measures([[1, 0], [1, 3]])


def test_undefined_measures_are_none():
    assert set(iid([0, 1, 1], 1).skew.values()) == {None}
    regression = iid([0.5, 1.5, 2.25, 3.0], 2).skew
    assert (regression["hd"], regression["jsd"], regression["emd"], regression["qhd"]) == (None, None, None, 0)


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ([[1, 2], [0, 0]], "client 1 is empty"),
        ([1, 2], "matrix"),
        ([[1, -1], [1, 1]], "negative"),
        ([[1], []], "matrix"),
    ],
)
def test_bad_counts(counts, message):
    with pytest.raises(InputError, match=message):
        measures(counts)
