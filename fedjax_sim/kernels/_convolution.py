"""Any `lax.conv_general_dilated`, with the bias, ReLU and pool after it, on one of the two implementations."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fedjax_sim.kernels import _xla, native

Params = dict[str, Any]  # the primitive's
_LARGEST_IMAGE = 2**23  # values in one padded input image: the native kernels' offsets are 32-bit


def suits_native(p: Params, shape: tuple[int, ...]) -> bool:
    """Whether the C++ kernels take this convolution of a float32 input of this shape."""
    _, channels, *space = (shape[axis] for axis in p["dimension_numbers"].lhs_spec)
    axes = zip(space, p["lhs_dilation"], p["padding"], p["window_strides"], strict=True)
    image = channels * math.prod(size * spread + sum(map(abs, pads)) + stride for size, spread, pads, stride in axes)
    return (
        p["feature_group_count"] == 1 and set(p["rhs_dilation"]) == {1} and len(space) <= 2 and image <= _LARGEST_IMAGE
    )


def convolve(
    p: Params, build: str | None, x: Array, w: Array, b: Array | None = None, *, relu: bool = False, pool: bool = False
) -> Array:
    """On the native `build`, or on XLA if there is none."""
    (batch, channel, *space), (out, inputs, *taps), result = p["dimension_numbers"]
    x, w = lax.transpose(x, (batch, *space, channel)), lax.transpose(w, (*taps, inputs, out))
    b = jnp.zeros(w.shape[-1], w.dtype) if b is None else b.reshape(-1)
    strides, padding = tuple(p["window_strides"]), tuple(map(tuple, p["padding"]))
    if not build or np.min(padding) < 0 or max(p["lhs_dilation"]) > 1:
        edges = [(*pads, spread - 1) for pads, spread in zip(padding, p["lhs_dilation"], strict=True)]
        x, padding = lax.pad(x, np.zeros((), x.dtype), [(0, 0, 0), *edges, (0, 0, 0)]), ((0, 0),) * len(space)

    if not build:
        y = _xla.convolve(x, w, strides, p["rhs_dilation"], p["feature_group_count"], multiple=2 if pool else 1)
        y += lax.broadcast_to_rank(b, y.ndim)
        y = _xla.max_pool(y, (1, 2, 2, 1)) if pool else y
        y = jax.nn.relu(y) if relu else y
    elif len(space) == 2:
        y = native.conv_layer(native.FusedConvolution(build, strides, padding, relu, pool), x, w, b)
    else:  # a sequence is an image of one row
        layer = native.FusedConvolution(build, (1, *strides), ((0, 0), *padding), relu)
        y = native.conv_layer(layer, x[:, None], w[None], b)[:, 0]
    return lax.transpose(y, np.argsort([result[0], *result[2:], result[1]]).tolist())
