"""Selectors and aggregators for clients that come and go."""

from functools import partial

import numpy as np
import optax
import pytest

from fedjax_sim import algorithms as a
from fedjax_sim.algorithms import _oort

pytestmark = pytest.mark.usefixtures("quick_compiling")


def in_turn(round):
    return [1 - round % 2]


@pytest.mark.parametrize(
    ("recipe", "expected"),
    [
        (a.fedavg, (0.19, -0.2384, -0.495016611)),
        (a.mifa, (0.095, -0.0071, -17 / 55)),
        (a.fedvarp, (0.19, -0.1434, -17 / 55)),
    ],
)
def test_absent_clients_are_remembered(by_hand, play, recipe, expected):
    w = play(by_hand(recipe(selection=in_turn)), 80).w
    assert (w[0], w[1], w[-1]) == pytest.approx(expected, abs=1e-6)


def test_mifa_rescales_what_it_remembers_by_the_current_rate(by_hand, play):
    simulation = by_hand(a.mifa(selection=in_turn), epochs=1, optimizer=lambda round: optax.sgd(0.1 / round))
    assert play(simulation, 2).w == pytest.approx([0.05, 0.05 + 0.05 * (1 - 2 * 1.05) / 2])


def test_with_everyone_present_both_are_uniform_fedavg(weights):
    for recipe in a.mifa, a.fedvarp:
        np.testing.assert_allclose(weights(recipe()), weights(a.fedavg(weighting="uniform")), atol=1e-6)
    half = {"selection": a.uniform, "rounds": 1}
    np.testing.assert_allclose(weights(a.fedvarp(), **half), weights(a.fedavg(weighting="uniform"), **half), atol=1e-6)


def test_poisson_cohorts_are_binomial(by_hand, play):
    played = play(by_hand(a.fedavg(selection=partial(a.poisson, fraction=0.2)), [[1]] * 10), 300)
    sizes = np.array([len(info.cohort) for info in played.infos])
    assert (sizes.mean(), sizes.var(), np.mean(sizes == 0)) == pytest.approx((2, 1.6, 0.8**10), rel=0.25)


def test_oorts_scores():
    thirds = np.array([1.0, 2, 4])
    scores = _oort.scores(10 * thirds, thirds, _oort.speed_factor(thirds, 50), round=5)
    assert scores == pytest.approx([0.401511, 0.617231, 0.300147], abs=1e-6)


def test_oorts_utility_comes_from_every_batch_of_the_job(by_hand, play):
    simulation = by_hand(
        a.fedavg(selection=a.oort()), [[3, 4, 0, 0]], loss=lambda w, y: y + 0 * w, epochs=1, batch_size=2
    )
    assert 4 * np.sqrt(play(simulation, 1).last.last_squared_loss[0]) == pytest.approx(10)


@pytest.mark.parametrize("losses", ["zero", "equal", "random"])
def test_oort_always_gives_a_whole_cohort_and_paces_itself(losses):
    (init, select), rng = a.oort(fraction=0.4), np.random.default_rng(0)
    pacer, last_round, seconds = init(10), np.zeros(10, int), np.arange(1.0, 11)
    for round in range(1, 501):
        squared = {"zero": np.zeros(10), "equal": np.ones(10), "random": rng.random(10)}[losses]
        ids, pacer = select(pacer, rng, round, np.ones(10), np.ones(10, bool), 1, seconds, last_round, squared)
        assert len(set(ids)) == len(ids) == 4
        last_round[ids] = round
        assert round >= 40 or pacer["percentile"] == 30
    assert losses == "random" or pacer["percentile"] == 100  # a utility that stalls lets slower clients in


def test_oort_prefers_fast_clients(by_hand, play, paced):
    devices = paced | {"seconds_per_row": [1] * 10 + [10] * 10}
    selected = play(by_hand(a.fedavg(selection=a.oort(fraction=0.2)), [[1]] * 20, devices=devices), 12).last.selected
    assert selected[:10].sum() > 2 * selected[10:].sum()
