"""Calling the C++ kernels. `cpp/bindings.h` gives each one's options and arrays, in order."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

_LAYERS = ("layer", "depthwise", "rescale", "norm", "product", "lstm", "pool")
KERNELS = (*(f"{layer}_{way}" for layer in _LAYERS for way in ("forward", "gradient")), "take_rows")
ABSENT: Any = np.zeros(0, np.float32)
"""Stands for an optional array that is not given."""


def target(kernel: str, build: str) -> str:
    return f"fedjax_sim_{kernel}_{build}"


def call(
    kernel: str,
    build: str,
    options: Sequence[int],
    results: Sequence[Any],
    *arrays: Array,
    number: float = 0,
    by_lane: bool = True,
) -> Any:
    """Under `vmap` the kernel runs once for each lane, or without `by_lane` once on the whole arrays."""
    function = jax.ffi.ffi_call(target(kernel, build), results, vmap_method="expand_dims")
    rank = len(results[0].shape) if by_lane else np.iinfo(np.int32).max
    return function(*arrays, options=np.array(options, np.int64), number=np.float32(number), rank=np.int64(rank))


def floats(*shape: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, np.float32)


def routes(shape: tuple[int, ...], needed: bool) -> jax.ShapeDtypeStruct:
    """For each output of a ReLU or a pool, the byte that says where its gradient goes."""
    return jax.ShapeDtypeStruct(shape if needed else (0,), np.uint8)


def gradients(inputs: Sequence[Array], wanted: Sequence[bool]) -> list[jax.ShapeDtypeStruct]:
    """An empty result tells a kernel to leave that gradient out."""
    return [floats(*x.shape) if want else floats(0) for x, want in zip(inputs, wanted, strict=True)]


def windows(
    sizes: Sequence[int], taps: Sequence[int], strides: Sequence[int], padding: Sequence[Sequence[int]]
) -> list[int]:
    """How many fit along each axis."""
    return [
        (size + sum(pads) - width) // stride + 1
        for size, width, stride, pads in zip(sizes, taps, strides, padding, strict=True)
    ]


def take_rows(build: str, x: Array, indices: Array, divisor: float) -> Array:
    """`x[indices] / divisor` in float32, from uint8 and int32. Only the indices may be vmapped."""
    options, results = (len(x), math.prod(x.shape[1:])), [floats(len(indices), *x.shape[1:])]
    return call("take_rows", build, options, results, x, indices, number=1 / divisor, by_lane=False)[0]
