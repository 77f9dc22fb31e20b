"""The C++ kernels as differentiable JAX functions."""

import functools
import math
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

KERNELS = (
    "layer_forward",
    "layer_input_gradient",
    "layer_weight_gradient",
    "rescale_forward",
    "rescale_gradient",
    "dense_forward",
    "dense_gradient",
    "narrow_forward",
    "narrow_weight_gradient",
    "take_rows",
)


def target(kernel: str, build: str) -> str:
    return f"fedjax_sim_{kernel}_{build}"


def call(kernel: str, build: str, results: Any, *arrays: Array, **attributes: Any) -> Any:
    # Stacked clients have weights of their own, so there is nothing to share among them.
    return jax.ffi.ffi_call(target(kernel, build), results, vmap_method="sequential")(*arrays, **attributes)


def floats(*shape: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, np.float32)


def _routed(*shape: int) -> tuple[jax.ShapeDtypeStruct, ...]:
    """An output, and for each of its values the byte that says where its gradient goes."""
    return floats(*shape), jax.ShapeDtypeStruct(shape, np.uint8)


class FusedConvolution(NamedTuple):
    """Convolution, then bias, then a ReLU and a 2×2 max-pool if asked for."""

    build: str
    strides: tuple[int, ...]
    padding: tuple[tuple[int, int], ...]
    relu: bool = False
    pool: bool = False

    def call(self, kernel: str, results: Any, *arrays: Array) -> Any:
        options = np.array([*self.strides, *self.padding[0], *self.padding[1], self.relu, self.pool], np.int64)
        return call(kernel, self.build, results, *arrays, options=options)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def conv_layer(layer: FusedConvolution, x: Array, w: Array, b: Array) -> Array:
    """x: (batch, height, width, in). w: (taps, taps, in, out). b: (out,). All float32."""
    return _layer_forward(layer, x, w, b)[0]


def _layer_forward(layer: FusedConvolution, x: Array, w: Array, b: Array) -> tuple[Array, tuple[Array, ...]]:
    rows, cols = (
        ((size + sum(pads) - taps) // stride + 1) // (2 if layer.pool else 1)
        for size, pads, taps, stride in zip(x.shape[1:3], layer.padding, w.shape[:2], layer.strides, strict=True)
    )
    y, routes = layer.call("layer_forward", _routed(x.shape[0], rows, cols, w.shape[3]), x, w, b)
    return y, (x, w, routes)


def _layer_backward(layer: FusedConvolution, saved: tuple[Array, ...], dy: Array) -> tuple[Array, Array, Array]:
    # Two calls, so that the compiler drops the one that nobody reads, such as the gradient of the images.
    x, w, routes = saved
    dw, db = layer.call("layer_weight_gradient", (floats(*w.shape), floats(w.shape[3])), x, dy, routes)
    return layer.call("layer_input_gradient", floats(*x.shape), w, dy, routes), dw, db


conv_layer.defvjp(_layer_forward, _layer_backward)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1, 2))
def rescale(build: str, relu: bool, pool: bool, x: Array, centre: Array, scale: Array, shift: Array) -> Array:
    """`(x − centre) · scale + shift`, then a ReLU and a pool if asked for. x is NHWC, the others (batch, channels)."""
    return _rescale_forward(build, relu, pool, x, centre, scale, shift)[0]


def _rescale_forward(
    build: str, relu: bool, pool: bool, x: Array, centre: Array, scale: Array, shift: Array
) -> tuple[Array, tuple[Array, ...]]:
    batch, height, width, channels = x.shape
    results = _routed(batch, *((height // 2, width // 2) if pool else (height, width)), channels)
    y, routes = call("rescale_forward", build, results, x, centre, scale, shift, relu=relu, pool=pool)
    return y, (x, centre, scale, routes)


def _rescale_backward(build: str, relu: bool, pool: bool, saved: tuple[Array, ...], dy: Array) -> tuple[Array, ...]:
    x, centre, scale, routes = saved
    results = floats(*x.shape), floats(*scale.shape), floats(*scale.shape)
    dx, d_scale, d_shift = call("rescale_gradient", build, results, x, centre, scale, dy, routes, relu=relu, pool=pool)
    return dx, -scale * d_shift, d_scale, d_shift


rescale.defvjp(_rescale_forward, _rescale_backward)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def dense(build: str, x: Array, w: Array) -> Array:
    """`x @ w` for float32 matrices, skipping the zeros that ReLUs leave in x and in the result's gradient."""
    return call("dense_forward", build, floats(x.shape[0], w.shape[1]), x, w)


def _dense_forward(build: str, x: Array, w: Array) -> tuple[Array, tuple[Array, Array]]:
    return dense(build, x, w), (x, w)


def _dense_backward(build: str, saved: tuple[Array, Array], dy: Array) -> tuple[Array, ...]:
    # One call: XLA then sees that w is read before it is updated, and does not copy it in every step.
    x, w = saved
    return tuple(call("dense_gradient", build, (floats(*x.shape), floats(*w.shape)), x, w, dy))


dense.defvjp(_dense_forward, _dense_backward)


def take_rows(build: str, x: Array, indices: Array, divisor: float) -> Array:
    """`x[indices] / divisor` in float32, from uint8 and int32. Only the indices may be vmapped."""
    take = jax.ffi.ffi_call(target("take_rows", build), floats(len(indices), *x.shape[1:]), vmap_method="expand_dims")
    return take(x, indices, width=np.int64(math.prod(x.shape[1:])), factor=1 / np.float32(divisor))
