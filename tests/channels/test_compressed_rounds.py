"""Compression within a run: feedback, the downlink, bytes and time."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import fedjax_sim as fs
from fedjax_sim import algorithms as a
from fedjax_sim import compression as c

X = [3, -4, 0, 12]
ROWS = np.random.default_rng(0).normal(size=(3, 4))


def test_ef21_reaches_the_update_and_absent_clients_keep_acting(sending, play):
    changes, _, _ = play(sending([X], compression=c.top_k(fraction=0.25, feedback="ef21")), 4)
    assert changes.tolist() == [[0, 0, 0, 12], [0, -4, 0, 12], X, X]
    simulation = sending(ROWS, compression=c.top_k(fraction=1, feedback="ef21"), selection=a.cyclic(fraction=0.3))
    changes, infos, _ = play(simulation, 4)
    seen = np.cumsum([ROWS[info.cohort[0]] for info in infos[:3]], axis=0) / 3
    np.testing.assert_allclose(changes, [*seen, seen[-1]], atol=1e-6)


class FromOnes(nn.Module):
    @nn.compact
    def __call__(self, x):
        return x @ self.param("w", nn.initializers.ones, (3,))


@pytest.mark.parametrize(("feedback", "norm"), [("none", 10.65508), ("ef", 0.55273), ("ef21", 0.55223)])
def test_top_1_alone_diverges_and_feedback_cures_it(feedback, norm, play, flat):
    """Beznosikov et al. (2020): F_k = ⟨a_k, w⟩² + ‖w‖² / 4, with the norms from a float64 loop."""
    x = np.float32([np.roll([-3, 2, 2], shift) for shift in range(3)])
    data = fs.data.from_arrays(x, np.zeros(3), x, np.zeros(3), task="regression")
    settings = {"optimizer": optax.sgd(0.01), "loss": lambda outputs, _: outputs**2, "weight_decay": 0.5, "threads": 1}
    compression = c.top_k(fraction=1 / 3, feedback=feedback)
    simulation = fs.Simulation(
        fs.partition.from_indices(data, np.arange(3)), FromOnes(), compression=compression, **settings
    )
    assert np.linalg.norm(flat(play(simulation, 100)[2].variables)) == pytest.approx(norm, rel=2e-3)


def test_random_places_differ_by_round_and_client_and_feedback_loses_nothing(sending, play, flat):
    rows = np.ones((2, 40))
    changes, _, state = play(sending(rows, compression=c.rand_k(fraction=0.1, feedback="ef")), 3)
    assert np.count_nonzero(changes[0]) > 4 and set(changes[0].round(5)) <= {0, 0.5, 1}  # not scaled up by d / k
    assert set(np.flatnonzero(changes[0])) != set(np.flatnonzero(changes[1]))
    errors = [flat(memory.uplink) for memory in state.memories.values()]
    np.testing.assert_allclose(changes.sum(axis=0) + np.mean(errors, axis=0), 3, rtol=1e-5)


def test_float16_is_summed_in_float32(sending, play):
    np.testing.assert_allclose(play(sending(np.full((10, 4), 60_000), compression="float16"), 1)[0], 60_000, rtol=1e-6)


def test_the_downlink_follows_a_numpy_loop_and_charges_what_a_client_has_missed(sending, play):
    settings = {"weight_decay": 0.5, "selection": {"name": "uniform", "fraction": 0.3}}
    changes, infos, _ = play(sending(ROWS, downlink=c.top_k(fraction=0.25), **settings), 12)
    w, copy, seen, sizes = np.zeros(4), np.zeros(4), {}, set()
    for round, (change, info) in enumerate(zip(changes, infos, strict=True)):
        (client,), place = info.cohort, np.abs(w - copy).argmax()
        copy[place] = w[place]
        np.testing.assert_allclose(change, ROWS[client] - 0.5 * copy, atol=1e-5)
        w += change
        size = min(5 * (round - seen.get(client, -np.inf)), 16)  # a value and its two-bit index, or four values
        assert (info.mb_down, info.mb_up) == (size / 1e6, 16 / 1e6)
        seen[client] = round
        sizes.add(size)
    assert len(sizes) >= 3


def test_compression_shortens_a_round_on_the_clock(sending, play):
    devices = {"seconds_per_row": 1, "latency": 0, "down": 8e-6, "up": 4e-6}  # a byte a second down, and half that up
    _, infos, _ = play(sending([X], compression=c.top_k(fraction=0.25), downlink="float16", devices=devices), 2)
    assert [info.clock for info in infos] == [16 + 1 + 2 * 5, 27 + 8 + 1 + 2 * 5]


def test_an_attacker_can_send_only_what_the_compressor_can_carry(sending, play):
    dense = fs.algorithms.Attack(1, lambda updates, malicious, key: optax.tree.full_like(updates, 7))
    assert play(sending([X], compression=c.top_k(fraction=0.25), attack=dense), 1)[0].tolist() == [[7, 0, 0, 0]]
    honest, flipped = (
        play(sending([[1, 2, 3, 4]], compression=c.rand_k(fraction=0.5), attack=attack), 1)[0]
        for attack in (None, a.sign_flip(fraction=1))
    )
    np.testing.assert_allclose(flipped, -honest)


def test_low_rank_starts_from_its_last_factors_and_so_finds_the_best_one():
    matrix = np.float32(np.diag([3, 2, 1, 0.5]))
    compressor, key = c.low_rank(rank=1), fs.engine.server._selection.random_key(0, "test")
    step = fs.engine.compiling.jit(lambda memory: compressor.transmit(matrix, key, memory, False)[1:], quick=True)
    memory = compressor.first_memory(matrix)
    for _ in range(20):
        received, memory = step(memory)
    np.testing.assert_allclose(received, jnp.diag(jnp.array([3.0, 0, 0, 0])), atol=1e-4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"compression": "sign", "algorithm": a.centralised()}, "sends none"),
        ({"downlink": "sign", "algorithm": a.local()}, "sends none"),
        ({"compression": "sign", "algorithm": a.dfedavg()}, "needs a server"),
        ({"downlink": "sign", "protocol": a.hierarchical(edges=2)}, "several models"),
        ({"downlink": "sign", "algorithm": a.ifca()}, "several models"),
        ({"compression": c.sign(feedback="ef21"), "algorithm": a.fedavg(aggregator=a.median)}, "plain mean"),
        ({"compression": c.sign(feedback="ef21"), "algorithm": a.fedbuff()}, "synchronous"),
        ({"compression": {"name": "top_k", "fraction": 2}}, "compression.fraction"),
        ({"compression": "topk"}, "did you mean 'top_k'"),
        ({"compression": 0.1}, "must be a compressor"),
        ({"downlink": lambda x: x}, r"a function of \(x, key\)"),
    ],
)
def test_what_is_undefined_is_refused(sending, settings, message):
    with pytest.raises(fs.InputError, match=message):
        sending(ROWS, **settings)
