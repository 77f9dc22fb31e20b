"""DP-SGD inside silos."""

import jax
import numpy as np
import optax
import pytest
from scipy import stats

import fedjax_sim as fs
from fedjax_sim import algorithms as a
from fedjax_sim.engine.executor._private_step import PoissonBatches
from fedjax_sim.privacy import epsilon_of, example

pytest.importorskip("dp_accounting")

SIZES = [3, 17, 33, 47, 60, 80]  # of the federation's clients


def test_training_follows_a_numpy_loop_with_the_proximal_term_outside_the_clipping(federation):
    settings = {"optimizer": optax.sgd(0.5), "batch_size": 6, "steps": 3, "class_weights": (1, 2, 3)}
    privacy = example(clip=0.7, noise_multiplier=0)
    simulation = fs.Simulation(federation, fs.models.Linear(3), a.fedprox(mu=0.8), privacy=privacy, **settings)
    state, data = simulation.init(), federation.data

    def as_matrix(state):
        return np.vstack([state.variables["params"]["output"][name] for name in ("kernel", "bias")]).astype(float)

    start, expected, batch_sizes = as_matrix(state), 0, set()
    for client, size in enumerate(SIZES):
        w = start.copy()
        for rows in simulation.batches(1, client):
            total = np.zeros_like(w)
            for x, y in zip(np.c_[data.x_train[rows], np.ones(len(rows))], data.y_train[rows], strict=True):
                gradient = (y + 1) * np.outer(x, np.exp(x @ w) / np.exp(x @ w).sum() - np.eye(3)[y])
                total += gradient * min(1, 0.7 / np.linalg.norm(gradient))
            w -= 0.5 * (total / min(size, 6) + 0.8 * (w - start))
            batch_sizes.add(len(rows))
        expected += size / sum(SIZES) * w
    assert max(batch_sizes) > 6 > min(batch_sizes)  # a large batch is never cut short
    np.testing.assert_allclose(as_matrix(simulation.round(state)[0]), expected, atol=1e-5)


def test_each_row_is_taken_on_its_own_so_batch_sizes_are_binomial():
    batches = PoissonBatches(jax.random.key(0), 50, expected=10, chunk=4)

    def rows_of(step):
        def next_chunk(positions, number):
            return batches.following(step, number, positions), positions

        return jax.lax.scan(next_chunk, batches.positions(step, 0, -1), np.arange(13))[1].ravel()

    positions = np.asarray(jax.jit(jax.vmap(rows_of))(np.arange(20_000)))
    taken = np.array([np.bincount(rows[rows >= 0], minlength=50) for rows in positions])
    assert taken.max() == 1
    np.testing.assert_allclose(taken.mean(axis=0), 0.2, atol=0.01)
    assert np.abs(np.corrcoef(taken.T) - np.eye(50)).max() < 0.032  # 4.5 standard errors
    shares = np.bincount(taken.sum(axis=1), minlength=51) / 20_000
    np.testing.assert_allclose(shares, stats.binom.pmf(range(51), 50, 0.2), atol=0.008)


def test_every_step_gets_fresh_noise_even_with_an_empty_batch(sending, play):
    privacy = example(clip=2, noise_multiplier=3)
    simulation = sending(np.zeros((8, 2000)), [0] * 8, privacy=privacy, batch_size=1, steps=9)
    assert min(map(len, simulation.batches(1, 0))) == 0
    changes = play(simulation, 2)[0].reshape(4, 1000)
    np.testing.assert_allclose(changes.std(axis=1), 3 * 2 * 9**0.5, rtol=0.08)
    assert np.abs(np.corrcoef(changes) - np.eye(4)).max() < 0.12


def test_a_target_gives_each_silo_its_own_noise_and_that_is_the_noise_that_it_adds(sending, play):
    settings = {"batch_size": 2, "rounds": 2, "selection": a.cyclic(fraction=0.5)}
    simulation = sending(np.zeros((20, 2000)), [0] * 4 + [1] * 16, privacy=example(epsilon=3), **settings)
    changes, infos, state = play(simulation, 2)
    spent = simulation.setup.channels.spent_by_client(state.channels)
    assert np.all((spent["epsilon"] >= 2.97) & (spent["epsilon"] <= 3))
    assert spent["noise_multiplier"][0] > 1.3 * spent["noise_multiplier"][1]
    for change, (client,) in zip(changes, (info.cohort for info in infos), strict=True):
        assert change.std() == pytest.approx(spent["noise_multiplier"][client] * [2, 8][client] ** 0.5 / 2, rel=0.05)


@pytest.mark.parametrize(("algorithm", "epochs"), [(a.fedrep(head_epochs=2), 3), (a.ditto(), 1)])
def test_all_steps_that_shape_the_update_are_counted_and_no_others(federation, algorithm, epochs):
    model, privacy = fs.models.DNN(3, hidden=(4,)), example(noise_multiplier=2)
    setup = fs.Simulation(federation, model, algorithm, privacy=privacy, batch_size=16, rounds=2).setup
    assert setup.channels.guarantee.exposure.most.tolist() == [2 * epochs * -(-size // 16) for size in SIZES]


def test_a_job_that_is_cut_short_pays_only_for_its_steps(sending, play):
    devices = {"seconds_per_row": [0.01, 1], "latency": 0}
    settings = {"protocol": a.synchronous(deadline=5, late="partial"), "devices": devices, "batch_size": 2}
    simulation = sending(np.ones((20, 2)), [0] * 10 + [1] * 10, privacy=example(noise_multiplier=2), **settings)
    spent = simulation.setup.channels.spent_by_client(play(simulation, 2)[2].channels)["epsilon"]
    assert spent.tolist() == [epsilon_of(noise_multiplier=2, rate=0.2, steps=steps) for steps in (10, 4)]


def test_a_penalty_that_reads_rows_is_clipped_with_them(sending, play):
    @fs.privacy.safe_for("example")
    def run(client, w, memory, total):
        def penalty(params, features, rows, mask):
            return -(rows * params["b"]).sum()

        return a.Outcome(client.train(w, penalty, per_example=jax.numpy.full(1, 4.0)))

    simulation = sending([[3, 0]], algorithm=a.Algorithm(a.LocalRule(run=run)), privacy=example(noise_multiplier=0))
    np.testing.assert_allclose(play(simulation, 1)[0], [[0.6, 0.8]], rtol=1e-6)


def test_no_convolution_of_xlas_is_left_in_the_compiled_program(monkeypatch):
    """In a loop and under vmap, those run as naive loops."""
    programs, real = [], jax.lax.while_loop

    def spy(condition, body, start):
        programs.append(str(jax.make_jaxpr(body)(start)))
        return real(condition, body, start)

    x, y = np.zeros((8, 10, 10, 1), np.float32), np.arange(8) % 2
    clients = fs.partition.iid(fs.data.from_arrays(x, y, x, y), 1)
    monkeypatch.setattr(jax.lax, "while_loop", spy)
    fs.Simulation(clients, fs.models.SmallCNN(2), privacy=example(noise_multiplier=0), batch_size=4)
    assert any("optimization_barrier" in program for program in programs)  # that is the loop over a batch's chunks
    assert not any(slow in program for program in programs for slow in ("conv_general", "select_and_scatter"))
