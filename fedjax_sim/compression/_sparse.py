"""Compressors that send a few whole values: the largest, some at random, or two thin factors."""

import math

import jax
import jax.numpy as jnp

from fedjax_sim._options import Count, Fraction, checked
from fedjax_sim.algorithms.numbers import Maker
from fedjax_sim.compression.compressor import Compressor, Encoded, Feedback
from fedjax_sim.compression.messages import bits_to_tell, unsigned


@checked
def top_k(*, fraction: Fraction = 0.01, feedback: Feedback = "auto") -> Compressor:
    """The values that are largest in magnitude, with their indices or a bitmap (Stich et al. 2018)."""
    return Compressor(Maker(_largest, {"fraction": fraction}), feedback=feedback, biased=True, scales=())


@checked
def rand_k(*, fraction: Fraction = 0.1, feedback: Feedback = "auto") -> Compressor:
    """Values at random places, scaled up so as to be unbiased (Stich et al. 2018)."""
    return Compressor(Maker(_at_random, {"fraction": fraction}), feedback=feedback, scales=("values",))


@checked
def low_rank(*, rank: Count = 2, feedback: Feedback = "auto") -> Compressor:
    """Each matrix as two thin factors, by one power step from the last ones (after Vogels et al. 2019)."""
    function = Maker(_factors, {"rank": rank})
    return Compressor(function, per_array=True, feedback=feedback, biased=True, scales=(), remembers="right")


def _kept(fraction: float, x: jax.Array) -> int:
    return max(math.ceil(fraction * x.size - 1e-9), 1)


def _largest(x: jax.Array, key: jax.Array, *, fraction: float) -> Encoded:
    count, index_bits = _kept(fraction, x), bits_to_tell(x.size)
    places = jax.lax.top_k(jnp.abs(x), count)[1]  # ties go to the lower index
    if count * index_bits <= x.size:
        message = {"values": x[places], "places": unsigned(places, index_bits)}
        return message, lambda sent: jnp.zeros(x.shape).at[sent["places"].values].set(sent["values"])
    message = {"values": x[jnp.sort(places)], "marks": jnp.zeros(x.shape, bool).at[places].set(True)}
    return message, lambda sent: jnp.where(sent["marks"], sent["values"][jnp.cumsum(sent["marks"]) - 1], 0)


def _at_random(x: jax.Array, key: jax.Array, *, fraction: float) -> Encoded:
    count = _kept(fraction, x)
    places = jax.lax.top_k(jax.random.uniform(key, x.shape), count)[1]
    return {"values": x[places]}, lambda sent: jnp.zeros(x.shape).at[places].set(sent["values"] * (x.size / count))


def _factors(x: jax.Array, key: jax.Array, last: jax.Array | None, *, rank: int) -> Encoded:
    rows, columns = math.prod(x.shape[:-1]), math.prod(x.shape[-1:])
    if rank * (rows + columns) >= x.size:
        return {"values": x}, lambda sent: sent["values"]
    matrix, guess = x.reshape(rows, columns), jax.random.normal(key, (columns, rank))
    if last is not None:
        guess = jnp.where(last.any(), last, guess)
    left = jnp.linalg.qr(matrix @ guess)[0]
    return {"left": left, "right": matrix.T @ left}, lambda sent: (sent["left"] @ sent["right"].T).reshape(x.shape)
