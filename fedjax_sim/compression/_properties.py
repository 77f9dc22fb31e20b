"""A compressor's size, error and bias, tried on a random matrix."""

from typing import Any, NamedTuple

import jax
import numpy as np

from fedjax_sim._errors import InputError
from fedjax_sim._options import Count, Whole, checked

_ROUNDING = 1e-12  # of a squared error in float32, over the squared norm


class CompressorProperties(NamedTuple):
    """What `check_compressor` found for one x. True means that no counter-example turned up, which is not a proof.

    Attributes:
        bits_per_value: the size of the message, over the number of values in x.
        error: the mean of ‖Q(x) − x‖² / ‖x‖².
        bias: ‖mean Q(x) − x‖² / ‖x‖², less what so few trials would leave of an unbiased compressor.
        unbiased: the bias is within the noise of the trials.
        contracts: the error is below 1, so that feedback has no need to shrink the result.
        keeps_zero: Q(0) is 0.
    """

    bits_per_value: float
    error: float
    bias: float
    unbiased: bool
    contracts: bool
    keeps_zero: bool


@checked
def check_compressor(
    compressor: Any, /, *, shape: tuple[Count, ...] = (32, 32), trials: Count = 400, seed: Whole = 0
) -> CompressorProperties:
    """Compress one Gaussian array of this `shape` with many keys, each time as on a first turn."""
    from fedjax_sim.compression.catalogue import as_compressor

    if (compress := as_compressor("compressor", compressor)) is None:
        raise InputError("check_compressor needs a compressor, and got none")
    x = np.random.default_rng(seed).standard_normal(shape, np.float32)
    bits, keys = compress.bits(x, shrink=False), jax.random.split(jax.random.key(seed), trials)
    with_each_key = jax.jit(jax.vmap(compress, (None, 0)))
    errors = (np.asarray(with_each_key(x, keys), np.float64) - x).reshape(trials, -1) / np.linalg.norm(x)
    error, chance = np.sum(errors**2) / trials, errors.var(axis=0).sum() / max(trials - 1, 1)
    bias = max(np.sum(errors.mean(axis=0) ** 2) - chance, 0)
    return CompressorProperties(
        bits_per_value=bits / x.size,
        error=float(error),
        bias=float(bias),
        unbiased=bool(bias <= chance + _ROUNDING),
        contracts=bool(error < 1),
        keeps_zero=not np.asarray(with_each_key(0 * x, keys)).any(),
    )
