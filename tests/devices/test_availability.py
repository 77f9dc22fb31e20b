"""The random models: their laws, and that their three answers agree in any order of time."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from fedjax_sim import devices

MINUTE = 60 * 10**6
chances = st.lists(st.sampled_from([0, 0.004, 0.02, 0.1, 0.5, 0.7, 0.98, 0.997, 1]), min_size=4, max_size=4)
models = st.one_of(
    chances.map(lambda rate: devices.bernoulli(rate=rate)),
    chances.map(lambda rate: devices.diurnal(rate=rate, period=3000)),
    chances.map(lambda rate: devices.by_slot(lambda clients, rng, seconds: rng.random(4) < np.maximum(rate, 0.05))),
    st.tuples(chances, chances)
    .filter(lambda pair: np.add(*pair).all())
    .map(lambda pair: devices.markov(turn_off=pair[0], turn_on=pair[1])),
)


def timeline(made, slots, first=0):
    return np.array([made.on(slot * MINUTE) for slot in range(first, first + slots)])


@settings(max_examples=40, deadline=None, derandomize=True)
@given(models, st.integers(0, 1000))
def test_answers_in_any_order_match_a_walk_through_the_slots(fleet, model, seed):
    slots, rng = 200, np.random.default_rng(seed)
    on = timeline(fleet(4, seed, availability=model), slots)
    made = fleet(4, seed, availability=model, interrupt=True)
    for time in rng.integers(slots * MINUTE, size=6).tolist():
        slot, among = time // MINUTE, rng.random(4) < 0.5
        ends = np.minimum(time + rng.choice([1, MINUTE, 5 * MINUTE, 90 * MINUTE], 4), slots * MINUTE)
        stays_on = [on[slot : -(-end // MINUTE), client].all() for client, end in enumerate(ends)]
        assert (~made.lost(range(4), time, ends, 1, 0)).tolist() == stays_on
        assert made.on(time).tolist() == on[slot].tolist()
        later, found = np.flatnonzero(on[slot:, among].any(1)), made.next_on(time, among)
        if later.size:
            assert found == max(time, (slot + later[0]) * MINUTE)
        else:
            assert found is None or (found >= slots * MINUTE and made.on(found)[among].any())


@pytest.mark.parametrize("rate", [0.8, 0.3, 0.01, 0.995])
def test_bernoulli_slots_are_independent_tosses(fleet, rate):
    on = timeline(fleet(4000, availability={"name": "bernoulli", "rate": rate}), 100)
    rare = on if rate < 0.5 else ~on
    chance = min(rate, 1 - rate)
    assert stats.chisquare(rare.sum(1)).pvalue > 0.001  # no slot is special
    for both, expected in [
        (rare, chance),
        (rare[::2] & rare[1::2], chance**2),
        (rare[:, ::2] & rare[:, 1::2], chance**2),
    ]:
        assert stats.binomtest(int(both.sum()), both.size, expected).pvalue > 0.001


@pytest.mark.parametrize(("off", "on"), [(0.05, 0.2), (0.01, 0.002), (0.2, 0.8), (0.9, 0.7), (0.99, 0.01)])
@pytest.mark.parametrize("first", [0, 10**9])
def test_the_chain_has_its_mean_and_its_transitions(fleet, off, on, first):
    states = timeline(fleet(3000, availability=devices.markov(turn_off=off, turn_on=on)), 40, first)
    before, after = states[:-1], states[1:]
    for happened, chance in [(states[0], on / (on + off)), (~after[before], off), (after[~before], on)]:
        assert stats.binomtest(int(happened.sum()), happened.size, chance).pvalue > 0.001


def test_the_day_is_a_sine(fleet):
    made = fleet(20_000, availability={"name": "diurnal", "rate": 0.5, "phase": 0.25})
    shares = [made.on(hour * 60 * MINUTE).mean() for hour in (0, 6, 12, 18, 24)]
    assert shares == pytest.approx([0.45, 0.25, 0.05, 0.25, 0.45], abs=0.01)
    assert fleet(20_000, availability="diurnal").on(0).mean() == pytest.approx(0.8 * 0.5, abs=0.01)


@pytest.mark.parametrize(
    ("model", "rate"),
    [
        (devices.bernoulli(rate=1e-9), 1e-9),
        (devices.diurnal(rate=1e-9), 0.5e-9),
        (devices.markov(turn_off=0.5, turn_on=1e-9), 1e-9),
    ],
)
def test_a_rare_client_is_found_after_an_exponential_wait(fleet, model, rate):
    made = fleet(100, availability=model)
    times = [made.next_on(0, among) for among in np.eye(100, dtype=bool)]
    assert stats.kstest(np.array(times) / MINUTE * rate, "expon").pvalue > 0.001
    assert made.next_on(0, np.ones(100, bool)) == min(times)
    assert made.on(times[0])[0]
    assert not made.on(times[0] - 1)[0]


def test_extreme_rates_and_jobs_get_an_answer(fleet):
    everyone, ages = np.ones(3, bool), 10**17
    never = [devices.bernoulli(rate=0), devices.diurnal(rate=0), devices.markov(turn_on=0)]
    for model in [*never, devices.bernoulli(rate=1e-300, slot=1e-6), devices.markov(turn_on=5e-324)]:
        assert fleet(3, availability=model).next_on(ages, everyone) is None
    for model in (None, devices.bernoulli(rate=1), devices.markov(turn_off=0), devices.markov(turn_off=1e-15)):
        made = fleet(3, availability=model, interrupt=True)
        assert made.on(ages).all()
        assert not made.lost(range(3), ages, 2 * ages, 1, 0).any()
        assert made.next_on(5, ~everyone) is None
    flicker = fleet(50, availability=devices.markov(turn_off=1, turn_on=1))
    assert (flicker.on((10**9 + 1) * MINUTE) == ~flicker.on(0)).all()


@pytest.mark.parametrize(
    ("name", "interrupt", "lost"),
    [("bernoulli", None, False), ("bernoulli", True, True), ("markov", None, True), ("markov", False, False)],
)
def test_only_models_with_lasting_states_interrupt_by_default(fleet, name, interrupt, lost):
    made = fleet(5, availability=name, interrupt=interrupt)
    assert made.lost(range(5), 0, 1000 * MINUTE, 1, 0).tolist() == [lost] * 5
    assert not made.on(0).flags.writeable


def test_a_function_is_asked_at_the_start_of_each_slot(fleet):
    made = fleet(2, availability=devices.by_slot(lambda clients, rng, seconds: seconds >= 95, slot=10))
    assert made.next_on(0, np.ones(2, bool)) == 100 * 10**6
