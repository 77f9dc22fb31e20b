import dataclasses

import numpy as np
import pytest

from fedjax_sim import InputError
from fedjax_sim.data import Dataset
from fedjax_sim.partition import blur, from_indices, gaussian_noise, hist_dirichlet, iid, noise


def seen(data):
    return data.scaling(data.x_train)


def test_noise_grows_with_the_client_on_the_scale_that_a_model_sees(images):
    clients = gaussian_noise(images, 4, sigma=2)
    added = seen(clients.data) - seen(images)
    for k, rows in enumerate(clients.indices):
        np.testing.assert_allclose(added[rows].std(axis=(0, 1, 2)), 2 * (k + 1) / 4, rtol=0.03)
    assert np.array_equal(clients.data.scaling(clients.data.x_test), images.scaling(images.x_test))
    assert np.array_equal(clients.owner, iid(images, 4).owner)


# FedArtML 0.1.34 on one feature of 256 grey levels, 60,000 rows and 30 clients.
@pytest.mark.parametrize(
    ("sigma", "edges", "expected"),
    [(1e-3, 21, 0.05), (0.1, 21, 0.09), (1, 21, 0.27), (10, 21, 0.36), (1e-4, "rows", 0.77), (1, "rows", 0.93)],
)
def test_feature_distance(sigma, edges, expected):
    x, y = np.random.default_rng(0).integers(256, size=(60_000, 1)) / 255, np.zeros(60_000, int)
    clients = gaussian_noise(Dataset(x, y, x[:1], y[:1], class_names=(0,)), 30, sigma=sigma, edges=edges)
    assert clients.skew["fhd"] == pytest.approx(expected, abs=0.015)


def test_noise_reaches_only_the_named_clients(images):
    clean = from_indices(images, np.repeat(["east", "north", "west"], 200))
    clients = noise(noise(clean, client=["east", 2], variance=0.002), client="west", variance=0.002)
    added = (clients.data.x_train - images.x_train) / 255
    assert [added[rows].var() for rows in clients.indices] == pytest.approx([0.002, 0, 0.004], rel=0.03)
    assert clients.data.x_test is images.x_test and clean.data.x_train.dtype == np.uint8
    assert clients.skew["hd"] == clean.skew["hd"] and clients.skew["fhd"] > 0.2


def test_images_are_clipped_and_tables_are_not(images, sites):
    x = noise(iid(images, 1), client=0, variance=1).data.x_train
    assert (x.min(), x.max()) == (0, 255)
    assert noise(iid(images, 1), client=0, variance=1, clip=False).data.x_train.min() < 0
    assert (noise(iid(sites, 1), client=0, variance=4).data.x_train - sites.x_train).var() == pytest.approx(4, rel=0.03)


def test_blur_is_a_mirrored_gaussian_window(images):
    clients = blur(iid(images, 2), client=1)
    weights = np.exp(-(np.arange(-2, 3) ** 2) / (2 * 1.1**2))
    padded = np.pad(images.x_train[clients.indices[1]], [(0, 0), (2, 2), (2, 2), (0, 0)], "reflect")
    expected = sum(weights[i] * weights[j] * padded[:, i : i + 8, j : j + 8] for i in range(5) for j in range(5))
    np.testing.assert_allclose(clients.data.x_train[clients.indices[1]], expected / weights.sum() ** 2, rtol=1e-5)
    assert np.array_equal(clients.data.x_train[clients.indices[0]], images.x_train[clients.indices[0]])


def test_noise_does_not_hide_the_distance_over_feature_bins(sites):
    clean = hist_dirichlet(sites, 5, hd=0.5)
    skew = noise(clean, client=0, variance=1).skew
    assert skew["fhd"] == clean.skew["fhd"] and skew["noise_fhd"] > 0


def test_a_number_that_is_a_clients_name_means_that_client(images):
    clients = dataclasses.replace(iid(images, 3), names=("1", "2", "77"))
    assert [noise(clients, client=one, variance=1).corruptions[0][0] for one in (1, "1", 2, 77)] == [0, 0, 1, 2]
    with pytest.raises(InputError, match="unknown client 0; choose from: 1, 2, 77"):
        noise(clients, client=0, variance=1)
    assert noise(dataclasses.replace(clients, names=("a", "b", "c")), client=1, variance=1).corruptions[0][0] == 1


def test_bad_requests(images, sites):
    with pytest.raises(InputError, match="numbered 0 to 1"):
        noise(iid(images, 2), client=2, variance=1)
    with pytest.raises(InputError, match="needs images"):
        blur(iid(sites, 2), client=0)
    with pytest.raises(InputError, match="odd"):
        blur(iid(images, 2), client=0, size=4)
    with pytest.raises(InputError, match="only labels"):
        gaussian_noise([0, 1], 2, sigma=1)
