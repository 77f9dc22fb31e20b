"""Compressors by themselves. The golden values follow from each one's definition, worked in float64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedjax_sim as fs
from fedjax_sim import compression as c
from fedjax_sim.compression import _eden
from fedjax_sim.compression.messages import bits_in

X, KEY = np.float32([3, -4, 0, 12]), jax.random.key(0)
LINEAR = {"bias": np.zeros(10, np.float32), "kernel": np.zeros((784, 10), np.float32)}
# With the bytes of one upload of that model, which takes 31,400 as it is.
BUILT_IN = {
    "top_k by index": (c.top_k(fraction=0.01), 445),
    "top_k by bitmap": (c.top_k(fraction=0.1), 4122),
    "rand_k": (c.rand_k(fraction=0.1), 3140),
    "min_max": (c.min_max(bits=4), 3941),
    "qsgd": (c.qsgd(levels=7), 3933),
    "sign": (c.sign(), 990),
    "eden": (c.eden(bits=2), 2080),
    "low_rank": (c.low_rank(rank=2), 6392),
    "float16": (c.float16(), 15700),
}


def compress(compressor, x):
    return jax.jit(lambda x: compressor(x, KEY))(np.float32(x))


@pytest.mark.parametrize(
    ("compressor", "x", "expected"),
    [
        (c.top_k(fraction=0.5), X, [0, -4, 0, 12]),
        (c.top_k(fraction=0.75), [5, -5, 5, 5], [5, -5, 5, 0]),
        (c.min_max(bits=2), X, [20 / 3, -4, 4 / 3, 12]),
        (c.min_max(bits=2), [7, 7, 7, 7], [7, 7, 7, 7]),
        (c.qsgd(levels=4), X, [3.25, -3.25, 0, 9.75]),
        (c.sign(), X, [4.75, -4.75, 4.75, 4.75]),
        (c.Compressor(lambda x, key: _eden._encode(x, key, bits=1, chunk=4)), X, [0, 0, 0, 169 / 12]),
        (c.Compressor(lambda x, key: _eden._encode(x, key, bits=2, chunk=4)), X, [0, -6.432086, 0, 11.939305]),
        (c.low_rank(rank=1), [[1, 2], [3, 4], [5, 6]], np.outer([1, 3, 5], [1, 44 / 35])),
    ],
)
def test_golden_values(compressor, x, expected, monkeypatch):
    monkeypatch.setattr(jax.random, "uniform", lambda *_: jnp.array([0.2, 0.9, 0.5, 0.7]))
    monkeypatch.setattr(jax.random, "rademacher", lambda *_: jnp.array([[1.0, -1, 1, 1]]))
    monkeypatch.setattr(jax.random, "normal", lambda *_: jnp.array([[1.0], [0]]))
    np.testing.assert_allclose(compress(compressor, x), expected, atol=1e-5)


def test_float16_rounds_and_saturates_in_optimised_code():
    jax.config.update("jax_disable_most_optimizations", False)
    assert compress(c.float16(), [0.1, 1e-8, 1e5]).tolist() == [0.0999755859375, 0, 65504]


@pytest.mark.parametrize("name", BUILT_IN)
def test_the_bytes_are_those_of_a_real_packing_from_which_the_update_comes_back(name):
    (compressor, size), rng = BUILT_IN[name], np.random.default_rng(0)
    x = jax.tree.map(lambda leaf: rng.standard_normal(leaf.shape, np.float32), LINEAR)
    memory = compressor.first_memory(x)

    @jax.jit
    def send(x):
        return compressor.transmit(x, KEY, memory, shrink=True)[:2]

    @jax.jit
    def decode(messages):  # it has never seen x
        blocks, rebuild = compressor._blocks(LINEAR)
        keys = (jax.random.fold_in(KEY, number) for number in range(len(blocks)))
        decoders = (compressor._encode(*each)[1] for each in zip(blocks, keys, memory, strict=True))
        return rebuild([decoder(message) for decoder, message in zip(decoders, messages, strict=True)])

    messages, received = send(x)
    data = c.pack(messages)
    assert len(data) == size == -(-compressor.bits(x, shrink=True) // 8)
    jax.tree.map(np.testing.assert_array_equal, decode(c.unpack(data, jax.eval_shape(send, x)[0])), received)
    q, x = (np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)]) for tree in (received, x))
    assert q @ (x - q) == pytest.approx(0, abs=1e-4 * float(x @ x))  # shrunk, it is a projection of x
    assert not any(np.any(leaf) for leaf in jax.tree.leaves(send(LINEAR)[1]))  # NaN would count as true


@given(st.integers(0, 31), st.lists(st.integers(0, 2**31 - 1), min_size=5, max_size=5))
def test_any_message_is_packed_without_padding(bits, numbers):
    whole = np.int32(numbers)
    message = [c.unsigned(whole, bits), whole % 2 == 0, np.float32(whole), np.float16(1.5), whole.astype(np.int8)]
    assert bits_in(message) == 5 * (bits + 1 + 32 + 8) + 16
    data = c.pack(message)
    assert len(data) == -(-bits_in(message) // 8)
    jax.tree.map(np.testing.assert_array_equal, c.unpack(data, message), jax.tree.map(np.asarray, message))
    assert message[0].values.tolist() == [number % 2**bits for number in numbers]


@pytest.mark.parametrize(
    ("compressor", "error", "unbiased"),
    [
        (c.rand_k(fraction=0.25), 3, True),  # d / k − 1; a mean that tends to x shows that the places follow the key
        (c.sign(), 1 - 2 / np.pi, False),  # 1 − ‖x‖₁² / (d ‖x‖²) for a Gaussian x
        (c.eden(bits=1), np.pi / 2 - 1, True),
        (c.eden(bits=4), 0.0096, True),
    ],
)
def test_check_compressor_finds_the_known_error_and_bias(compressor, error, unbiased):
    found = fs.check_compressor(compressor, trials=100)
    assert found.error == pytest.approx(error, rel=0.06)
    assert (found.unbiased, found.contracts, found.keeps_zero) == (unbiased, error < 1, True)


@pytest.mark.parametrize(("compressor", "error"), [(c.min_max(bits=2), 103 / 9), (c.qsgd(levels=4), 4.875)])
def test_random_rounding_is_unbiased_with_the_variance_of_its_formula(compressor, error):
    draws = np.asarray(jax.jit(jax.vmap(lambda key: compressor(X, key)))(jax.random.split(KEY, 20_000)))
    np.testing.assert_allclose(draws.mean(axis=0), X, atol=0.07)
    assert np.sum((draws - X) ** 2, axis=1).mean() == pytest.approx(error, rel=0.02)


def test_a_function_of_ones_own_is_counted_by_its_message():
    def careless(x, key):
        scale = jnp.abs(x).max()
        return (scale, (127 * x / scale).astype(jnp.int8)), lambda sent: sent[0] * sent[1] / 127

    found = fs.check_compressor(careless, trials=2)
    assert (found.bits_per_value, found.unbiased) == (8 + 32 / 1024, False)
    assert c.Compressor(careless).bits(X, shrink=True) == 4 * 8 + 32 + 32  # feedback needs a factor as well


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, key: (x > 0, lambda sent: sent * jnp.abs(x).mean()), "computed from x"),
        (lambda x, key: ((), lambda sent: x), "computed from x"),
        (lambda x, key: jnp.sign(x), r"must return \(message, decode\)"),
        (lambda x, key: (x[:2], lambda sent: sent), r"returned shape \(2,\)"),
        (lambda x, key: (np.sign(x), lambda sent: sent), "must use jax.numpy"),
        (lambda x, key: (x[x > 0], lambda sent: sent), "cannot depend on the values"),
    ],
)
def test_a_compressor_that_breaks_the_rules_is_refused(function, message):
    with pytest.raises(fs.InputError, match=message):
        fs.check_compressor(function)
