import dataclasses
import re

import numpy as np
import pandas as pd
import pytest

import fedjax_sim as fs
from fedjax_sim import InputError
from fedjax_sim.partition import hist_dirichlet, label_dirichlet, measures, quantity_dirichlet, st_dirichlet
from fedjax_sim.partition.groups import feature_bins, feature_values

# α: mean and sd over ten trials of FedArtML 0.1.34, on 10 classes × 6,000 labels and 30 clients.
# Its QHD at α = 1000 has an sd that rounds to 0, so that row takes the rounding of its mean.
LABEL_HD = {
    1000: (0.015, 0.001), 100: (0.053, 0.013), 30: (0.102, 0.018), 10: (0.191, 0.021), 6: (0.254, 0.019),
    3: (0.344, 0.019), 2: (0.407, 0.025), 1.2: (0.495, 0.027), 1: (0.534, 0.020), 0.5: (0.645, 0.016),
    0.3: (0.734, 0.017), 0.28: (0.749, 0.015), 0.2: (0.797, 0.016), 0.1: (0.870, 0.012), 0.06: (0.899, 0.008),
    0.05: (0.907, 0.008), 0.04: (0.918, 0.010), 0.03: (0.929, 0.006),
}  # fmt: skip
QHD = {
    1000: (0.003, 0.0005), 100: (0.009, 0.001), 10: (0.029, 0.003), 3: (0.053, 0.006), 1: (0.077, 0.010),
    0.7: (0.097, 0.005), 0.5: (0.109, 0.007), 0.3: (0.124, 0.008), 0.1: (0.153, 0.006), 0.05: (0.163, 0.006),
    0.03: (0.167, 0.005), 0.02: (0.171, 0.005), 0.01: (0.174, 0.003), 0.001: (0.177, 0.001),
}  # fmt: skip


@pytest.fixture(scope="module")
def ten_classes(balanced):
    return fs.partition.iid(balanced, 1).data


@pytest.mark.parametrize("alpha", LABEL_HD)
def test_label_distance_at_each_alpha(ten_classes, alpha):
    mean, sd = LABEL_HD[alpha]
    # At 0.03 the reference is a high sample: a plain NumPy loop of the same rule averages 0.925 over 150 trials.
    # That leaves too little of the sd for the noise of ten trials.
    seeds = range(60 if alpha == 0.03 else 10)
    found = [label_dirichlet(ten_classes, 30, alpha=alpha, seed=seed).skew["hd"] for seed in seeds]
    assert np.mean(found) == pytest.approx(mean, abs=sd)


@pytest.mark.parametrize(("alpha", "mean"), [(1000, 0.033), (6, 0.238), (1, 0.503), (0.3, 0.739), (0.03, 0.962)])
def test_label_distance_with_small_classes(alpha, mean):
    # FedArtML's rule on counts alone, for 100 classes × 500 and 30 clients. At α = 1000 its rounding shows.
    labels = fs.partition.iid(np.arange(50_000) % 100, 1).data
    found = [label_dirichlet(labels, 30, alpha=alpha, seed=seed).skew["hd"] for seed in range(10)]
    assert np.mean(found) == pytest.approx(mean, abs=0.006)


@pytest.mark.parametrize("alpha", QHD)
def test_quantity_distance_at_each_alpha(ten_classes, alpha):
    mean, sd = QHD[alpha]
    found = [quantity_dirichlet(ten_classes, 30, alpha=alpha, seed=seed).skew["qhd"] for seed in range(10)]
    assert np.mean(found) == pytest.approx(mean, abs=sd)


def test_without_balancing_shares_are_plain_dirichlet(ten_classes):
    # A client's class shares are then close to Dirichlet(1) over 10 classes, so HD² = 1 − 10·(E√p)² = 0.195.
    found = [label_dirichlet(ten_classes, 30, alpha=1, balance=False, seed=seed).skew["hd"] for seed in range(10)]
    assert np.mean(found) == pytest.approx(0.195**0.5, abs=0.015)


@pytest.mark.parametrize("target", [0.25, 0.5, 0.75, 0.9])
def test_targets_land_on_each_kinds_own_axis(sites, ten_classes, target):
    assert label_dirichlet(ten_classes, 30, hd=target).skew["hd"] == pytest.approx(target, abs=0.02)
    for clients, name, groups in [
        (hist_dirichlet(sites, 10, hd=target), "fhd", pd.qcut(sites.x_train.mean(axis=1, dtype=float), 20)),
        (st_dirichlet(sites, 10, column=" site", hd=target), "sthd", sites.columns["Site"]),
    ]:
        assert clients.skew[name] == pytest.approx(measures(pd.crosstab(clients.owner, groups))["hd"])
        assert clients.skew[name] == pytest.approx(target, abs=0.02)
        assert clients.data.x_train is sites.x_train and clients.sizes.min() >= 10


@pytest.mark.parametrize("target", [0.02, 0.1, 0.17])
def test_quantity_targets(ten_classes, target):
    assert quantity_dirichlet(ten_classes, 30, hd=target).skew["qhd"] == pytest.approx(target, abs=0.005)


@pytest.mark.parametrize("seed", range(5))
def test_targets_land_where_single_draws_vary_widely(seed):
    assert label_dirichlet([0, 1] * 100, 2, hd=0.6, seed=seed).skew["hd"] == pytest.approx(0.6, abs=0.02)


@pytest.mark.parametrize(
    ("split", "name", "ceiling"), [(label_dirichlet, "hd", 0.965), (quantity_dirichlet, "qhd", 0.183)]
)
def test_a_refusal_gives_a_range_whose_ends_can_be_had(ten_classes, split, name, ceiling):
    with pytest.raises(InputError, match="reachable range") as refusal:
        split(ten_classes, 30, hd=1)
    low, high = map(float, re.search(r"([\d.]+) to ([\d.]+)$", str(refusal.value)).groups())
    assert ceiling - 0.03 < high < ceiling
    for end in (low, high):
        assert split(ten_classes, 30, hd=end).skew[name] == pytest.approx(end, abs=0.02)


def test_hd_zero_is_alpha_1000_whatever_that_achieves():
    labels = np.arange(400) % 100  # four rows of a class cannot look alike over 30 clients
    clients = label_dirichlet(labels, 30, hd=0)
    assert clients.skew["alpha"] == 1000 and clients.skew["hd"] > 0.5 and clients.sizes.min() >= 10
    assert np.array_equal(label_dirichlet(labels, 5, hd=0).owner, label_dirichlet(labels, 5, alpha=1000).owner)
    assert label_dirichlet(labels, 1, hd=0).skew["hd"] is None
    with pytest.raises(InputError, match="reachable range"):
        label_dirichlet(labels, 30, hd=0.1)


def test_a_split_that_is_rare_still_ends():
    clients = label_dirichlet(np.arange(50_000) % 10, 100, alpha=0.1)
    assert clients.sizes.min() >= 10 and np.isfinite(list(clients.skew.values())).all()


@pytest.mark.parametrize("alpha", [0.01, 1e-4, 1e-320])
def test_a_hopeless_split_is_refused_with_two_things_that_work(alpha, caplog):
    labels = np.arange(50_000) % 10
    with pytest.raises(InputError, match="top_up: true") as refusal:
        label_dirichlet(labels, 100, alpha=alpha)
    assert label_dirichlet(labels, 100, alpha=float(str(refusal.value).split()[-1])).sizes.min() >= 10
    assert not caplog.text
    clients = label_dirichlet(labels, 100, alpha=alpha, top_up=True)
    assert clients.sizes.min() == 10 and clients.skew["hd"] > 0.9 and "topped up" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"clients": 20, "alpha": 1}, "20 clients × min_size 10 = 200 rows, and there are 100"),
        ({"clients": 2}, "give hd .* or alpha"),
        ({"clients": 2, "hd": 0.5, "alpha": 1}, "not both"),
        ({"clients": 1, "hd": 0.5}, "at least 2"),
        ({"clients": 2, "alpha": 0}, "alpha: should be greater than 0"),
        ({"clients": 2, "hd": float("nan")}, "hd: should be"),
    ],
)
def test_bad_requests(options, message):
    with pytest.raises(InputError, match=message):
        label_dirichlet([0, 1] * 50, **options)


def test_size_floors(ten_classes):
    # The floor of 3·10 + 1 rows shrinks by renormalising to 31 / (1 + 29·31/60,000) = 30.5.
    assert quantity_dirichlet(ten_classes, 30, alpha=0.001).sizes.min() == 30
    assert quantity_dirichlet(ten_classes, 30, alpha=0.001, min_size=500).sizes.min() == 500
    assert quantity_dirichlet(ten_classes, 30, alpha=0.5, method="plain", min_size=25).sizes.min() >= 25
    with pytest.raises(InputError, match="min_size 10"):
        quantity_dirichlet(ten_classes, 30, alpha=0.02, method="plain")


def test_bins_close_on_the_right_and_merge_equal_edges(sites):
    # The quartiles are 0, 0, 1, 3, 5, which leaves [0, 1], (1, 3] and (3, 5].
    x = np.array([0, 0, 0, 0, 1, 2, 3, 4, 5], np.float32)[:, None]
    assert feature_bins(dataclasses.replace(sites, x_train=x), 4).codes.tolist() == [0, 0, 0, 0, 0, 1, 1, 2, 2]
    assert feature_bins(dataclasses.replace(sites, x_train=0 * x), 4).codes.tolist() == [0] * 9


def test_bins_are_of_the_inputs_as_a_model_sees_them(images):
    seen = images.scaling(images.x_train).reshape(600, -1)
    np.testing.assert_allclose(feature_values(images), seen.mean(axis=1), atol=1e-5)
    np.testing.assert_array_equal(feature_values(images, 50), seen[:, 50])
    with pytest.raises(InputError, match="0 to 191"):
        hist_dirichlet(images, 3, alpha=1, feature=192)
    with pytest.raises(InputError, match="only labels"):
        hist_dirichlet(images.y_train, 3, alpha=1)


@pytest.mark.parametrize(
    ("period", "count", "second"), [("day", 91, "2024-01-02"), ("week", 13, "2024-01-08"), ("month", 3, "2024-02")]
)
def test_dates_are_grouped(sites, period, count, second):
    # 1 January 2024 was a Monday.
    groups = st_dirichlet(sites, 5, column="date", period=period, alpha=1).groups
    assert (len(groups.names), groups.names[1]) == (count, second)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"column": "sight"}, "did you mean 'Site'"), ({"column": "Site", "period": "day"}, "dates")],
)
def test_bad_columns(sites, options, message):
    with pytest.raises(InputError, match=message):
        st_dirichlet(sites, 5, alpha=1, **options)


def test_targets_on_real_fashion_mnist(real_data):
    data = fs.data.load("fashion_mnist", root=real_data("fashion_mnist"))
    assert label_dirichlet(data, 30, hd=0.75).skew["hd"] == pytest.approx(0.75, abs=0.02)
    assert hist_dirichlet(data, 30, hd=0.75).skew["fhd"] == pytest.approx(0.75, abs=0.02)
