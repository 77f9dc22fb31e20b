from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.optimize
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

import fedjax_sim as fs
from fedjax_sim import algorithms as a

ROBUST = {
    "median": a.median,
    "trimmed_mean": partial(a.trimmed_mean, trim=0.2),
    "krum": partial(a.krum, f=1),
    "multi_krum": partial(a.multi_krum, f=1),
    "geometric_median": a.geometric_median,
    "meamed": partial(a.meamed, f=1),
    "bulyan": partial(a.bulyan, f=1),
    "mda": partial(a.mda, f=1),
    "caf": partial(a.caf, f=1),
}

cohorts = st.builds(
    lambda m, seed: np.random.default_rng(seed).normal(size=(m, 7)).astype(np.float32),
    st.integers(5, 12),
    st.integers(0, 999),
)


def aggregate(rule, rows, weights=None):
    """Through a tree of two leaves, so that distances must span both."""
    weights = np.full(len(rows), 1 / len(rows)) if weights is None else weights
    result = rule({"a": rows[:, :3], "b": rows[:, 3:].reshape(-1, 2, 2)}, weights)
    return np.concatenate([result["a"], np.ravel(result["b"])])


@given(cohorts, st.sampled_from([0, 0.1, 0.25, 0.4]))
def test_median_and_trimmed_mean_match_scipy(rows, trim):
    np.testing.assert_allclose(aggregate(a.median, rows), np.median(rows, axis=0), atol=1e-6)
    expected = scipy.stats.trim_mean(rows, trim and max(trim, 1.01 / len(rows)))  # at least one from either end
    np.testing.assert_allclose(aggregate(partial(a.trimmed_mean, trim=trim), rows), expected, atol=1e-6)


def test_the_default_trimmed_mean_withstands_one_attacker_in_five_and_refuses_a_pair(federation):
    clients = fs.partition.iid(federation.data, 5)
    settings = {"rounds": 5, "epochs": 5, "optimizer": optax.sgd(0.5), "attack": a.sign_flip(scale=20)}
    averaged, trimmed = (
        fs.simulate(clients, fs.models.Linear(3), a.fedavg(aggregator=rule), **settings).history["accuracy"].iloc[-1]
        for rule in (a.mean, a.trimmed_mean)
    )
    assert averaged < 0.4 < 0.8 < trimmed
    with pytest.raises(fs.InputError, match="at least 3 clients a round"):
        fs.Simulation(fs.partition.iid(federation.data, 2), fs.models.Linear(3), a.fedavg(aggregator=a.trimmed_mean))


@given(cohorts)
def test_krum_matches_a_plain_loop(rows):
    m, f = len(rows), 1
    scores = [sum(sorted(np.sum((rows[i] - rows[j]) ** 2) for j in range(m) if j != i)[: m - f - 2]) for i in range(m)]
    np.testing.assert_array_equal(aggregate(ROBUST["krum"], rows), rows[np.argmin(scores)])
    np.testing.assert_allclose(
        aggregate(ROBUST["multi_krum"], rows), rows[np.argsort(scores)[: m - f]].mean(axis=0), atol=1e-6
    )


def test_krum_breaks_ties_by_the_lowest_id():
    corners = np.eye(5, 7, dtype=np.float32)
    np.testing.assert_array_equal(aggregate(ROBUST["krum"], corners), corners[0])


@given(cohorts)
def test_the_geometric_median_minimises_the_weighted_distances(rows):
    weights = np.linspace(1, 2, len(rows)) / np.linspace(1, 2, len(rows)).sum()
    best = scipy.optimize.minimize(lambda z: weights @ np.linalg.norm(rows - z, axis=1), np.zeros(7), tol=1e-10).x
    np.testing.assert_allclose(aggregate(partial(a.geometric_median, iterations=500), rows, weights), best, atol=2e-3)
    np.testing.assert_allclose(aggregate(a.geometric_median, rows, weights), best, atol=1e-4)


@given(st.integers(2, 40), st.sampled_from([1e-12, 1, 1e6]), st.sampled_from([-1e4, 1e12, -1e30]))
def test_the_geometric_median_is_the_majoritys_update_however_far_the_rest(majority, scale, factor):
    rows = np.float32([[scale] * 7] * majority + [[factor * scale] * 7] * (majority - 1))
    np.testing.assert_array_equal(aggregate(a.geometric_median, rows), rows[0])


@pytest.mark.parametrize("far", [1e4, 1e30])
def test_far_outliers_pull_on_the_geometric_median_by_their_direction_alone(far):
    rows = np.random.default_rng(0).normal(size=(9, 7)).astype(np.float32)
    rows[:4] += far
    towards = rows - aggregate(a.geometric_median, rows).astype(np.float64)
    pull = (towards / np.linalg.norm(towards, axis=1, keepdims=True)).mean(axis=0)
    assert np.abs(pull).max() < 1e-5  # the slope of the summed distance


@pytest.mark.parametrize("name", ROBUST)
@pytest.mark.parametrize("poison", [np.nan, np.inf, -np.inf])
def test_a_non_finite_update_is_the_farthest_outlier(name, poison):
    rows = np.random.default_rng(0).normal(size=(7, 7)).astype(np.float32)
    rows[0] = poison
    assert np.abs(aggregate(ROBUST[name], rows)).max() <= np.abs(rows[1:]).max()


def test_the_mean_agrees_with_float64_over_a_huge_cohort():
    rng = np.random.default_rng(0)
    rows, weights = rng.normal(1, 1, (32_769, 7)).astype(np.float32), rng.dirichlet(np.ones(32_769))
    np.testing.assert_allclose(aggregate(a.mean, rows, np.float32(weights)), weights @ rows, rtol=1e-4)


@pytest.mark.parametrize("name", ROBUST)
def test_the_robust_rules_have_every_property(name):
    # Order breaks ties, which are the rule for two subsets of one diameter, or two updates that are each other's
    # one neighbour.
    assert all(fs.check_aggregator(ROBUST[name])[name in ("bulyan", "mda") :])


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (a.mean, (True, True, True, False)),
        (lambda updates, weights: jax.tree.map(lambda u: u[0], updates), (False, True, False, False)),
        (lambda updates, weights: jax.tree.map(lambda u: u / 2, a.median(updates, weights)), (True, False, True, True)),
        (lambda updates, weights: jax.tree.map(lambda u: jnp.median(u, axis=0), updates), (True, True, False, True)),
    ],
    ids=["mean", "first client", "half the median", "median that ignores weights"],
)
def test_check_aggregator_finds_what_does_not_hold(rule, expected):
    assert fs.check_aggregator(rule) == expected


@pytest.mark.parametrize(
    ("aggregator", "asked", "used"),
    [
        (a.mean, None, "size"),
        (a.geometric_median, None, "uniform"),
        (a.geometric_median, "size", "size"),
        (a.median, "size", "uniform"),
    ],
)
def test_the_weighting_is_the_one_really_used(aggregator, asked, used):
    assert a.fedavg(aggregator=aggregator, weighting=asked).weighting == used
