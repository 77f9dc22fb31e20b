"""FedProx's Synthetic(α, β), against the distributions that define it."""

import numpy as np
import pytest
from scipy import stats

import fedjax_sim as fs


def device_means(data):
    return np.array([data.x_train[data.columns["device"] == k].mean(0) for k in np.unique(data.columns["device"])])


def test_every_device_is_a_client_with_a_tenth_of_its_rows_for_testing():
    clients = fs.partition.natural(fs.data.load("synthetic"), column="device")
    totals = clients.sizes + np.bincount(clients.test_owner)
    assert clients.names == tuple(map(str, range(30)))
    assert (clients.data.x_train.shape[1], clients.data.classes) == (60, 10)
    assert totals.min() >= 50
    assert clients.sizes.tolist() == [int(0.9 * total) for total in totals]


def test_alpha_changes_no_label_and_beta_does():
    plain, other_alpha, other_beta = (fs.data.load("synthetic", alpha=a, beta=b) for a, b in [(0, 1), (5, 1), (0, 0)])
    for part in ("x_train", "y_train", "y_test"):
        assert np.array_equal(getattr(plain, part), getattr(other_alpha, part))
    assert (plain.y_train != other_beta.y_train).mean() > 0.05


def test_sizes_centres_and_variances_follow_the_definition():
    data = fs.data.load("synthetic", beta=2, devices=200, split_seed=1)
    owner, means = data.columns["device"], device_means(data)
    sizes = np.bincount(owner) + np.bincount(data.test_columns["device"])
    assert stats.kstest(sizes - 49.5, stats.lognorm(2, scale=np.exp(4)).cdf).pvalue > 0.001
    assert means.mean(1).std() == pytest.approx(2, rel=0.15)  # β is a standard deviation
    assert means.std(1).mean() == pytest.approx(1, rel=0.03)
    assert (data.x_train - means[owner]).var(0) == pytest.approx(np.arange(1, 61) ** -1.2, rel=0.03)


def test_only_the_iid_devices_share_one_linear_rule():
    def score_on_other_devices(data):
        first = data.columns["device"] < 15
        x, y = np.column_stack([data.x_train, np.ones(len(first))]), data.y_train
        rule = np.linalg.lstsq(x[first], np.eye(10)[y[first]])[0]
        return np.mean((x[~first] @ rule).argmax(1) == y[~first])

    iid = fs.data.load("synthetic", iid=True, train_size=3000)
    assert np.abs(iid.x_train.mean(0)).max() < 0.1
    assert score_on_other_devices(iid) > 0.6
    assert score_on_other_devices(fs.data.load("synthetic", alpha=0, beta=0, train_size=3000)) < 0.3


@pytest.mark.parametrize(
    ("options", "message"),
    [({"iid": True, "beta": 1}, "with data.iid they do not"), ({"devices": 10**9}, "Lower data.devices")],
)
def test_what_cannot_be_drawn_is_refused(options, message):
    with pytest.raises(fs.InputError, match=message):
        fs.data.load("synthetic", **options)
