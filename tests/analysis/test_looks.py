"""The statistics behind claims, against values worked out with SciPy and by enumeration."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fedjax_sim.analysis.looks import Hypothesis, decide, look_sizes, missed_rate, quantile
from fedjax_sim.analysis.scores import score_named
from fedjax_sim.analysis.tuning import Choice, Try, expected_best, reverses_at

DIFFERENCES = [2, -1, 3, 1, 0, 2, 1, 3, 2, 1]
BEATS = Hypothesis("beats")


@pytest.mark.parametrize(
    ("comparisons", "expected"),
    [(1, [3.495406, 3.110935, 3.073752, 3.150629]), (4, [5.261058, 3.996902, 3.687827, 3.643842])],
)
def test_the_looks_spend_half_of_what_is_left_of_the_error_rate(comparisons, expected):
    found = [quantile(look, comparisons) for look in (1, 2, 3, 4)]
    assert found == pytest.approx(expected, abs=1e-6)
    assert 2 * comparisons * stats.t.sf(found, [4, 9, 19, 39]) == pytest.approx([0.025, 0.0125, 0.00625, 0.003125])


def test_a_worked_example():
    assert decide(BEATS, DIFFERENCES[:9]) == pytest.approx((5, 1, -1.471625, 3.471625, "unresolved", 40), abs=1e-6)
    assert decide(BEATS, DIFFERENCES) == pytest.approx((10, 1.4, 0.155626, 2.644374, "holds", None), abs=1e-6)
    assert decide(Hypothesis("beats", 1), DIFFERENCES)[-2:] == ("unresolved", 160)
    assert decide(BEATS, [*DIFFERENCES, *[-50] * 10]).verdict == "holds"  # it stops at its first verdict
    assert [look_sizes(most) for most in (5, 19, 20)] == [[5], [5, 10], [5, 10, 20]]
    assert (1 - missed_rate(5)) ** 5 == pytest.approx(0.05)


@pytest.mark.parametrize(
    ("kind", "margin", "verdict"),
    [
        ("beats", 2.7, "ruled out"),
        ("matches", 2.7, "holds"),
        ("matches", 2.6, "unresolved"),
        ("matches", 0.15, "ruled out"),
    ],
)
def test_each_verdict_follows_from_where_the_interval_lies(kind, margin, verdict):
    """It runs from 0.156 to 2.644."""
    assert decide(Hypothesis(kind, margin), DIFFERENCES).verdict == verdict
    assert kind == "beats" or decide(Hypothesis(kind, margin), -np.array(DIFFERENCES)).verdict == verdict


def test_equal_differences_are_believed_only_at_the_second_look():
    assert decide(BEATS, [0.1] * 5)[-2:] == ("unresolved", 10)
    assert decide(BEATS, [0.3 - 0.2, 0.1] * 10) == pytest.approx((10, 0.1, 0.1, 0.1, "holds", None))
    assert decide(BEATS, [0] * 10).verdict == "ruled out"
    assert decide(Hypothesis("matches", 0.01), [0] * 10).verdict == "holds"


@pytest.mark.parametrize(
    ("draw", "rate"),
    [
        (lambda rng, shape: rng.normal(size=shape), 0.041),
        (lambda rng, shape: rng.standard_t(3, shape), 0.027),
        (lambda rng, shape: rng.exponential(size=shape) - 1, 0.13),
        (lambda rng, shape: rng.normal(2, size=shape) - 20 * (rng.random(shape) < 0.1), 0.54),
    ],
)
def test_how_often_a_difference_of_zero_gets_a_verdict(draw, rate):
    """The rates are those of docs/claims.md."""
    trials = draw(np.random.default_rng(0), (3000, 40))
    wrong = np.mean([decide(BEATS, differences).verdict != "unresolved" for differences in trials])
    assert wrong == pytest.approx(rate, abs=3 * math.sqrt(rate * (1 - rate) / len(trials)))


def test_a_difference_of_one_sd_is_found_after_about_fifteen_seeds():
    looks = [decide(BEATS, differences) for differences in np.random.default_rng(0).normal(1, size=(2000, 40))]
    assert np.mean([look.verdict == "holds" for look in looks]) > 0.995
    assert np.mean([look.seeds for look in looks]) == pytest.approx(14.5, abs=0.6)


@given(st.lists(st.floats(-1, 1), min_size=1, max_size=7), st.booleans())
def test_the_expected_best_is_the_mean_over_all_draws(scores, higher):
    best = max if higher else min
    draws = [np.mean([*map(best, itertools.combinations(scores, k))]) for k in range(1, len(scores) + 1)]
    np.testing.assert_allclose(expected_best(scores, higher_is_better=higher), draws, atol=1e-12)


def test_a_winner_that_owes_its_lead_to_more_tries_is_flagged():
    def search(*scores):
        return Choice(
            (), {}, [], True, [], len(scores), 0, False, score_named("val_accuracy"), [Try({}, s) for s in scores]
        )

    assert expected_best([0.8, 0.6, 0.9, 0.7]) == pytest.approx([0.75, 0.833333, 0.875, 0.9])
    assert reverses_at(search(0.6, 0.7, 0.8, 0.9), search(0.85, 0.85, 0.85)) == 2  # 0.833 < 0.85 < 0.875
    assert reverses_at(search(0.6, 0.7, 0.8, 0.9), search(0.7, 0.7)) is None
    assert reverses_at(search(0.9, math.nan), search(0.8, 0.5, 0.85)) == 1  # (0.9 + 0.5) / 2 < 0.717
