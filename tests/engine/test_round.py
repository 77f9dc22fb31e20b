"""What a round reports of its time and its faults, and how it ends on Ctrl-C."""

import _thread
import signal
import threading
import time

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import fedjax_sim as fs
from fedjax_sim import algorithms as a

pytestmark = pytest.mark.usefixtures("quick_compiling")

LINEAR, SGD = fs.models.Linear(3), optax.sgd(0.3)


class Normalised(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        return nn.Dense(3)(nn.BatchNorm(use_running_average=not train, momentum=0.0, name="norm")(x / 100))


def changing(change):
    return a.fedavg(aggregator=lambda updates, weights: jax.tree.map(change, a.mean(updates, weights)))


@pytest.mark.parametrize(
    ("algorithm", "rate", "fault"),
    [
        (changing(lambda u: u - 0.01), 0.1, "variance batch_stats/norm/var negative"),
        (changing(lambda u: u / 0), 0.1, "aggregate of batch_stats/norm/mean is infinite or NaN"),
        (a.fedavg(server=optax.sgd(np.inf)), 0.1, "the server's step made params/Dense_0/"),
        (a.fedavg(), 1e38, "local training on client"),
        (a.local(), 1e38, "made params/"),
        (changing(lambda u: u), 0.1, None),
    ],
)
def test_a_round_that_diverges_names_the_part_and_the_array(federation, algorithm, rate, fault):
    simulation = fs.Simulation(federation, Normalised(), algorithm, optimizer=optax.sgd(rate), epochs=4)
    _, info = simulation.round(simulation.init())
    assert (info.diverged and fault in info.fault) if fault else (info.diverged, info.fault) == (False, None)


def test_no_compilation_counts_towards_a_rounds_seconds(federation, monkeypatch):
    """The clock is made up: it stands still, but for an hour whenever the model or the aggregator's step is traced."""
    hours = []

    class Noticed(nn.Module):
        @nn.compact
        def __call__(self, x):
            hours.append(1)
            return nn.Dense(3)(x)

    def aggregate(updates, weights):
        return jax.jit(lambda updates: hours.append(1) or a.mean(updates, weights))(updates)

    def select(round, probe):
        return np.argsort(probe(np.arange(6), one_batch=round > 1))[:round]

    simulation = fs.Simulation(federation, Noticed(), a.fedavg(selection=select, aggregator=aggregate), optimizer=SGD)
    state, start = simulation.init(), time.time()
    for clock in "time", "perf_counter":
        monkeypatch.setattr(time, clock, lambda: start + 3600 * len(hours))
    for _ in range(2):
        before = len(hours)
        state, info = simulation.round(state)
        assert len(hours) > before
        assert info.seconds == pytest.approx(0, abs=1)


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_does_not_wait_for_a_client_and_the_simulation_goes_on(federation, flat, threads):
    armed, released, finished = (threading.Event() for _ in range(3))

    def hold(size):
        if size and armed.is_set():  # inside the compiled call, which nothing can interrupt
            armed.clear()
            _thread.interrupt_main()
            released.wait(60)
            finished.set()
        return np.float32(0)

    def run(client, w, memory, total):
        return client.train(w), memory, jax.pure_callback(hold, jnp.zeros(()), client.size), None

    algorithm = a.fedavg(local=a.LocalRule(run=run), selection=lambda: [3])
    simulation = fs.Simulation(federation, LINEAR, algorithm, optimizer=SGD, threads=threads)
    state = simulation.init()
    armed.set()
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores Ctrl-C
    try:
        with pytest.raises(KeyboardInterrupt):
            simulation.round(state)
        after, _ = simulation.round(state)
        assert not finished.is_set()
    finally:
        released.set()
        signal.signal(signal.SIGINT, handler)
    plain = fs.simulate(federation, LINEAR, a.fedavg(selection=lambda: [3]), optimizer=SGD, rounds=1)
    np.testing.assert_allclose(flat(after.variables), flat(plain.variables), atol=1e-6)


def test_what_is_first_made_inside_the_users_jit_outlives_it(federation):
    simulation, x = fs.Simulation(federation, LINEAR, a.local(), optimizer=SGD), federation.data.x_test
    traced = jax.jit(lambda x: LINEAR.apply(simulation.client_variables(simulation.init(), 0), x))(x)
    np.testing.assert_allclose(LINEAR.apply(simulation.init().variables, x), traced, atol=1e-6)
    assert not simulation.round(simulation.init())[1].diverged
