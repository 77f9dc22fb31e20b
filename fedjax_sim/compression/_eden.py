"""Vargaftik et al. (2022). EDEN: communication-efficient and robust distributed mean estimation."""

import functools
import math
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
from pydantic import Field

from fedjax_sim._options import checked
from fedjax_sim.algorithms.numbers import Maker
from fedjax_sim.compression.compressor import Compressor, Encoded, Feedback, ratio
from fedjax_sim.compression.messages import Message, unsigned

_CHUNK = 1024  # a power of four
_LLOYD_STEPS = 1000


@checked
def eden(*, bits: Annotated[int, Field(ge=1, le=8)] = 1, feedback: Feedback = "auto") -> Compressor:
    """A random rotation, and then the best levels for a Gaussian. One bit is DRIVE (Vargaftik et al. 2022)."""
    return Compressor(Maker(_encode, {"bits": bits}), feedback=feedback, scales=("scales",))


def _encode(x: jax.Array, key: jax.Array, *, bits: int, chunk: int = _CHUNK) -> Encoded:
    chunks, centroids = jnp.pad(x, (0, -x.size % chunk)).reshape(-1, chunk), jnp.asarray(_centroids(bits))
    signs = jax.random.rademacher(key, chunks.shape, jnp.float32)
    rotated = _hadamard(signs * chunks)
    squared_norms = jnp.sum(rotated**2, axis=1, keepdims=True)
    standard = ratio(rotated, jnp.sqrt(squared_norms / chunk))
    nearest = jnp.searchsorted((centroids[1:] + centroids[:-1]) / 2, standard, side="right", method="scan_unrolled")
    scales = ratio(squared_norms, jnp.sum(centroids[nearest] * rotated, axis=1, keepdims=True))

    def decode(sent: Message) -> jax.Array:
        return (signs * _hadamard(sent["scales"] * centroids[sent["levels"].values])).ravel()[: x.size]

    return {"levels": unsigned(nearest, bits), "scales": scales}, decode


def _hadamard(rows: jax.Array) -> jax.Array:
    """Each row times Sylvester's matrix over √n. That matrix is the Kronecker square of one of size √n."""
    from scipy.linalg import hadamard

    side = math.isqrt(rows.shape[1])
    small, squares = hadamard(side, np.float32), rows.reshape(-1, side, side)
    return jnp.einsum("ij,cjk,kl->cil", small, squares, small, precision="highest").reshape(rows.shape) / side


@functools.cache
def _centroids(bits: int) -> np.ndarray:
    """Lloyd's levels for a standard normal: each is the mean of the values that lie nearest to it."""
    from scipy.special import ndtr, ndtri

    centroids = math.sqrt(3) * ndtri((np.arange(2**bits) + 0.5) / 2**bits)  # the best ones, where there are many
    for _ in range(_LLOYD_STEPS):
        edges = np.r_[-np.inf, (centroids[1:] + centroids[:-1]) / 2, np.inf]
        centroids = -np.diff(np.exp(-(edges**2) / 2)) / math.sqrt(2 * math.pi) / np.diff(ndtr(edges))
    return ((centroids - centroids[::-1]) / 2).astype(np.float32)
