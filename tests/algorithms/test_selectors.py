import collections

import numpy as np
import pytest

from fedjax_sim import algorithms as a


def rngs(count):
    return map(np.random.default_rng, range(count))


@pytest.mark.parametrize(
    ("fraction", "clients", "cohort"), [(0.1, 30, 3), (0.7, 30, 21), (0.34, 10, 4), (0.001, 10, 1)]
)
@pytest.mark.parametrize("select", [a.uniform, a.by_size])
def test_the_cohort_is_the_fraction_rounded_up(select, fraction, clients, cohort):
    assert len(set(select(np.random.default_rng(0), np.ones(clients), fraction=fraction))) == cohort


def test_by_size_draws_successively_in_proportion():
    # With shares 0.1, 0.3, 0.6, the pair {i, j} has probability p_i p_j (1 / (1 − p_i) + 1 / (1 − p_j)).
    drawn = collections.Counter(tuple(sorted(a.by_size(rng, np.array([1, 3, 6]), fraction=0.6))) for rng in rngs(4000))
    assert [drawn[pair] / 4000 for pair in [(0, 1), (0, 2), (1, 2)]] == pytest.approx(
        [0.0762, 0.2167, 0.7071], abs=0.02
    )


def test_power_of_choice_returns_ids_and_not_ranks():
    sizes, losses = np.zeros(10), np.zeros(10)
    sizes[[5, 7, 9]], losses[[5, 7, 9]] = 1, [0.1, 0.9, 0.5]
    for rng in rngs(5):
        assert a.pow_d(rng, sizes, lambda ids: losses[ids], fraction=0.1, d=3).tolist() == [7]


def test_with_every_client_a_candidate_it_takes_the_highest_losses():
    losses = np.array([3, 9, 1, 7, 5, 2.0])
    assert set(a.pow_d(np.random.default_rng(0), np.arange(1, 7), lambda ids: losses[ids], d=6)) == {1, 3, 4}


def test_the_default_is_18_candidates_of_30():
    probed = []
    a.pow_d(np.random.default_rng(0), np.ones(30), lambda ids: probed.append(len(ids)) or np.ones(len(ids)))
    assert probed == [18]


def test_rpow_d_prefers_clients_never_seen_and_breaks_ties_at_random():
    last_loss, sizes = np.array([np.inf, 5, np.inf, 9]), np.array([1000, 1, 1, 1])
    chosen = collections.Counter(a.rpow_d(rng, sizes, last_loss, fraction=0.25, d=4)[0] for rng in rngs(400))
    assert chosen.keys() == {0, 2}
    assert chosen[2] == pytest.approx(200, abs=35)


@pytest.mark.parametrize(("clients", "fraction"), [(3, 0.5), (5, 0.5), (10, 0.8)])
def test_by_default_power_of_choice_has_more_candidates_than_places(clients, fraction):
    for seed in range(10):  # client 0 has the lowest loss, so it loses whenever it stands
        assert 0 not in a.pow_d(np.random.default_rng(seed), np.ones(clients), lambda ids: ids, fraction=fraction)
