"""Compressors that send every value of an array in fewer bits."""

from typing import Annotated

import jax
import jax.numpy as jnp
from pydantic import Field

from fedjax_sim._options import checked
from fedjax_sim.algorithms.numbers import Maker
from fedjax_sim.compression.compressor import Compressor, Encoded, Feedback, ratio
from fedjax_sim.compression.messages import Message, bits_to_tell, unsigned


@checked
def min_max(*, bits: Annotated[int, Field(ge=1, le=16)] = 4, feedback: Feedback = "auto") -> Compressor:
    """Unbiased rounding to even levels between an array's least and greatest value (Suresh et al. 2017)."""
    return Compressor(Maker(_between_ends, {"bits": bits}), per_array=True, feedback=feedback, scales=("low", "high"))


@checked
def qsgd(*, levels: Annotated[int, Field(ge=1, lt=2**15)] = 7, feedback: Feedback = "auto") -> Compressor:
    """Unbiased rounding to multiples of an array's norm over `levels` (Alistarh et al. 2017)."""
    return Compressor(Maker(_by_norm, {"levels": levels}), per_array=True, feedback=feedback, scales=("step",))


@checked
def sign(*, feedback: Feedback = "auto") -> Compressor:
    """One bit a value, and each array's mean magnitude (Karimireddy et al. 2019)."""
    return Compressor(_signs, per_array=True, feedback=feedback, biased=True, scales=())


@checked
def float16(*, feedback: Feedback = "auto") -> Compressor:
    """Half precision. A value beyond its range becomes ±65,504."""
    return Compressor(_halved, feedback=feedback, scales=())


def _round_at_random(position: jax.Array, key: jax.Array) -> jax.Array:
    below = jnp.floor(position)
    return below + (jax.random.uniform(key, position.shape) < position - below)


def _between_ends(x: jax.Array, key: jax.Array, *, bits: int) -> Encoded:
    top, low, high = 2**bits - 1, x.min(), x.max()
    levels = jnp.minimum(_round_at_random(ratio(x - low, high - low) * top, key), top)

    def decode(sent: Message) -> jax.Array:
        return sent["low"] + sent["levels"].values * ((sent["high"] - sent["low"]) / top)

    return {"low": low, "high": high, "levels": unsigned(levels, bits)}, decode


def _by_norm(x: jax.Array, key: jax.Array, *, levels: int) -> Encoded:
    step = jnp.linalg.vector_norm(x) / levels
    multiples = jnp.sign(x) * jnp.minimum(_round_at_random(ratio(jnp.abs(x), step), key), levels)
    message = {"step": step, "levels": unsigned(multiples + levels, bits_to_tell(2 * levels + 1))}
    return message, lambda sent: (sent["levels"].values - levels) * sent["step"]


def _signs(x: jax.Array, key: jax.Array) -> Encoded:
    message = {"magnitude": jnp.abs(x).mean(), "negative": x < 0}
    return message, lambda sent: jnp.where(sent["negative"], -1, 1) * sent["magnitude"]


def _halved(x: jax.Array, key: jax.Array) -> Encoded:
    largest = float(jnp.finfo(jnp.float16).max)
    return jnp.clip(x, -largest, largest).astype(jnp.float16), lambda sent: sent.astype(jnp.float32)
