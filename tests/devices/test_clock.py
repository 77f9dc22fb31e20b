"""How long jobs take, which are lost by chance, and what is refused."""

import re
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

import fedjax_sim as fs
from fedjax_sim import devices

INF = float("inf")


def test_a_job_takes_its_download_training_and_upload(fleet):
    # A million float32 values, 600 rows and 2 epochs: 0.1 + 32/20 + 12 + 32/5 seconds.
    assert fleet(1, seconds_per_row=0.01).duration([0], 4e6, 1200, 4e6).tolist() == [20_100_000]


def test_durations_broadcast_and_last_at_least_a_microsecond(fleet):
    made = fleet(3, seconds_per_row=[1, 3, 0], down=INF, up=INF, latency=0)
    times = made.duration(np.array([[0], [1], [2]]), 10**9, [2, 1 / 3], 10**9)
    assert times.dtype == np.int64
    assert times.tolist() == [[2_000_000, 333_333], [6_000_000, 1_000_000], [1, 1]]
    assert made.duration([], 1, 1, 1).shape == made.lost([], 0, 1, 1, 0).shape == (0,)
    with pytest.raises(fs.InputError, match="a job would take 3e\\+20 simulated seconds"):
        made.duration(1, 0, 1e20, 0)


@pytest.mark.parametrize(
    ("options", "law"),
    [
        ({}, stats.lognorm(0.6, scale=0.01)),
        ({"seconds_per_row": {"name": "lognormal", "median": 2, "sigma": 1}}, stats.lognorm(1, scale=2)),
        ({"seconds_per_row": devices.uniform(low=1, high=3)}, stats.uniform(1, 2)),
        ({"seconds_per_row": devices.exponential(mean=4)}, stats.expon(scale=4)),
        ({"seconds_per_row": devices.normal(mean=1, sd=2)}, lambda x: 1 - stats.norm.sf(x, 1, 2) / stats.norm.cdf(0.5)),
    ],
)
def test_distributions_follow_their_laws_whatever_the_number_of_clients(fleet, options, law):
    values = fleet(5000, **options).seconds_per_row
    assert stats.kstest(values, getattr(law, "cdf", law)).pvalue > 0.001
    assert np.array_equal(fleet(7, **options, up="uniform").seconds_per_row, values[:7])
    assert not np.array_equal(fleet(7, seed=1, **options).seconds_per_row, values[:7])


def test_each_quantity_has_its_own_draws_and_may_be_a_function(fleet):
    made = fleet(2000, down="uniform", up="uniform", latency=lambda clients, rng: rng.choice([1, 2], len(clients)))
    assert abs(np.corrcoef(made.down, made.up)[0, 1]) < 0.1
    assert set(made.latency) == {1, 2}


def test_flgos_rates_follow_the_data():
    y = np.array([0, 1, 2, 2, 1, 2, 2])
    clients = fs.partition.from_indices(fs.data.from_arrays(np.eye(7), y, np.eye(7), y), [[0, 1, 2, 3], [4, 5], [6]])
    for rate, expected in [("by_size", [1, 0.5**0.5, 0.5]), (devices.by_label(beta=0.8), [0.2, 0.6, 1])]:
        made = devices.Devices(availability=devices.bernoulli(rate=rate, slot=1), drop_rate=rate).fleet(clients, 0)
        assert made.drop_rate == pytest.approx(expected)
        assert np.mean([made.on(slot * 10**6) for slot in range(10_000)], 0) == pytest.approx(expected, abs=0.02)


def test_every_job_has_its_own_chance_of_being_lost(fleet):
    ids, rounds, repeats = np.ix_(range(30), range(30), range(30))
    lost = fleet(30, drop_rate=0.3).lost(ids, 0, 1, rounds, repeats)
    assert lost.mean() == pytest.approx(0.3, abs=0.01)
    for other in [*(np.roll(lost, 1, axis) for axis in range(3)), lost.transpose(1, 2, 0), lost.transpose(0, 2, 1)]:
        assert (lost & other).mean() == pytest.approx(0.09, abs=0.015)
    assert fleet(9, drop_rate=0.3).lost(4, 50, 90, range(30), 2).tolist() == lost[4, :, 2].tolist()
    assert fleet(2, drop_rate=[0, 1]).lost([[0], [1]], 0, 1, range(500), 0).mean(1).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"latancy": 1}, "unknown key 'devices.latancy'; did you mean 'devices.latency'?"),
        ({"down": 0}, "devices.down: should be above 0 Mbit/s (.inf is a free link) (got 0)"),
        ({"up": [1, float("nan"), 1]}, "(got nan for client 1)"),
        ({"up": [1, 2]}, "devices.up has 2 values, and there are 3 clients"),
        ({"up": [1, True, 1]}, "devices.up: should hold numbers"),
        ({"up": True}, "devices.up: should be a number"),
        ({"up": None}, "devices.up: should be a valid number"),
        ({"latency": INF}, "devices.latency: should be a finite number"),
        ({"latency": {"median": 1}}, "devices.latency.name is required"),
        ({"latency": "lognormal"}, "devices.latency.median is required"),
        ({"latency": "log_normal"}, "did you mean 'lognormal'?"),
        ({"latency": {"name": "uniform", "low": 2}}, "devices.latency: low (2) is above high (1)"),
        ({"latency": devices.lognormal}, "call it: lognormal(...)"),
        ({"latency": lambda clients, rng: [1, 1, -1]}, "(got -1 for client 2)"),
        ({"drop_rate": 10}, "devices.drop_rate: should be from 0 to 1"),
        ({"availability": 0.8}, "such as {name: bernoulli, rate: 0.8}"),
        ({"availability": {"name": "bernoulli", "rate": 80}}, "devices.availability.rate: should be from 0 to 1"),
        ({"availability": {"name": "markov", "turn_of": 1}}, "did you mean 'devices.availability.turn_off'?"),
        ({"availability": {"name": "markov", "turn_off": 0, "turn_on": 0}}, "are both 0 for client 0"),
        ({"availability": {"name": "diurnal", "slot": 0}}, "devices.availability.slot: should be greater"),
        ({"availability": lambda clients: True}, "should take (clients, rng, seconds)"),
        ({"availability": lambda clients, rng, seconds: [0, 2]}, "true or false for each of the 3 clients"),
    ],
)
def test_bad_options_are_named(fleet, options, message):
    with pytest.raises(fs.InputError, match=re.escape(message)):
        fleet(3, **options)


def test_devices_need_no_jax():
    code = "import sys, fedjax_sim as fs; fs.devices.Devices(); sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
