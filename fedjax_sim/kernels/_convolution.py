"""Any `lax.conv_general_dilated`, with the bias, ReLU and pool after it, on one of the two implementations."""

import math
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fedjax_sim.kernels import _xla, native
from fedjax_sim.kernels._derivatives import Arrays, Wanted, run
from fedjax_sim.kernels._products import multiply_rows

Params = dict[str, Any]  # the primitive's
_FULL_VECTOR = 16  # channels
_LARGEST_IMAGE = 2**23  # values in one padded input image: the native kernels' offsets are 32-bit


@dataclass(frozen=True)
class Convolution:
    """x is (batch, height, width, in) and w is (taps, taps, in, out). A bias, a ReLU and a 2×2 max-pool may follow.

    Attributes:
        normalised: its output goes into a normalisation, so rounding noise on a blank patch does no harm.
    """

    build: str
    strides: tuple[int, ...]
    padding: tuple[tuple[int, int], ...]
    relu: bool = False
    pool: bool = False
    normalised: bool = False

    def plain(self, x: Array, w: Array, b: Array = native.ABSENT) -> Arrays:
        x = jnp.pad(x, ((0, 0), *self.padding, (0, 0)))
        return [_ended(_xla.convolve(x, w, self.strides, (1, 1), x.shape[3] // w.shape[2], 1), b, self.relu, self.pool)]

    def forward(self, x: Array, w: Array, b: Array) -> tuple[Arrays, Arrays]:
        shape = self._result(x, w)
        results = [native.floats(*shape), native.routes(shape, self.relu or self.pool)]
        y, routes = self._call("layer_forward", results, x, w, b)
        return [y], [routes]

    def backward(self, wanted: Wanted, inputs: Arrays, saved: Arrays, cotangents: Arrays) -> Arrays:
        return self._call("layer_gradient", native.gradients(inputs, wanted), *inputs[:2], *cotangents, *saved)

    def _result(self, x: Array, w: Array) -> tuple[int, ...]:
        sides = (
            side // (2 if self.pool else 1)
            for side in native.windows(x.shape[1:3], w.shape[:2], self.strides, self.padding)
        )
        return len(x), *sides, w.shape[3]

    def _call(self, kernel: str, results: list[jax.ShapeDtypeStruct], x: Array, w: Array, *others: Array) -> Arrays:
        (top, _), (left, _) = self.padding
        shapes = (*x.shape, *self._result(x, w)[1:], *w.shape[:2])
        options = (*shapes, *self.strides, top, left, self.relu, self.pool, self.normalised)
        return native.call(kernel, self.build, options, results, x, w, *others)


class Depthwise(Convolution):
    """Each channel by itself, with nothing after it. w is (taps, taps, 1, channels)."""

    def forward(self, x: Array, w: Array) -> tuple[Arrays, Arrays]:  # type: ignore[override]
        return self._call("depthwise_forward", [native.floats(*self._result(x, w))], x, w), ()

    def backward(self, wanted: Wanted, inputs: Arrays, saved: Arrays, cotangents: Arrays) -> Arrays:
        return self._call("depthwise_gradient", native.gradients(inputs, wanted), *inputs, *cotangents)


def suits_native(p: Params, shape: tuple[int, ...]) -> bool:
    """Whether the C++ kernels take this convolution of a float32 input of this shape."""
    _, channels, *space = (shape[axis] for axis in p["dimension_numbers"].lhs_spec)
    axes = zip(space, p["lhs_dilation"], p["padding"], p["window_strides"], strict=True)
    image = channels * math.prod(size * spread + sum(map(abs, pads)) + stride for size, spread, pads, stride in axes)
    dilation = set(p["rhs_dilation"]) == {1} or set(p["window_strides"]) == {1}
    return dilation and len(space) <= 2 and image <= _LARGEST_IMAGE


def convolve(
    p: Params,
    build: str | None,
    x: Array,
    w: Array,
    b: Array = native.ABSENT,
    *,
    relu: bool = False,
    pool: bool = False,
    normalised: bool = False,
) -> Array:
    """On the native `build`, or on XLA if there is none."""
    (batch, channel, *space), (out, inputs, *taps), result = p["dimension_numbers"]
    x, w, b = lax.transpose(x, (batch, *space, channel)), lax.transpose(w, (*taps, inputs, out)), b.reshape(b.size)
    strides, padding = tuple(p["window_strides"]), tuple(map(tuple, p["padding"]))
    if not build or np.min(padding) < 0 or max(p["lhs_dilation"]) > 1:
        edges = [(*pads, spread - 1) for pads, spread in zip(padding, p["lhs_dilation"], strict=True)]
        x, padding = lax.pad(x, np.zeros((), x.dtype), [(0, 0, 0), *edges, (0, 0, 0)]), ((0, 0),) * len(space)

    if not build:
        y = _xla.convolve(x, w, strides, p["rhs_dilation"], p["feature_group_count"], multiple=2 if pool else 1)
        y = _ended(y, b, relu, pool)
    elif len(space) == 2:
        y = _natively(Convolution(build, strides, padding, relu, pool, normalised), x, w, b, p["rhs_dilation"])
    else:  # a sequence is an image of one row
        layer = Convolution(build, (1, *strides), ((0, 0), *padding), relu)
        y = _natively(layer, x[:, None], w[None], b, (1, *p["rhs_dilation"]))[:, 0]
    return lax.transpose(y, np.argsort([result[0], *result[2:], result[1]]).tolist())


def _natively(
    layer: Convolution, x: Array, w: Array, b: Array = native.ABSENT, dilation: tuple[int, ...] = (1, 1)
) -> Array:
    channels, outputs, bare = x.shape[3], w.shape[3], replace(layer, relu=False, pool=False)
    if max(dilation) > 1:
        y = _interleaved(bare, x, w, dilation)
    elif w.shape[2] == 1 < channels:
        (y,) = run(Depthwise(layer.build, layer.strides, layer.padding), x.repeat(outputs // channels, 3), w)
    elif w.shape[2] < channels:
        y = _grouped(bare, x, w)
    elif w.shape[:2] == layer.strides == (1, 1) and not np.any(layer.padding) and not layer.pool:
        y = multiply_rows(layer.build, x, w[0, 0])
    else:
        return run(layer, x, w, b)[0]
    return _ended(y, b, layer.relu, layer.pool)


def _interleaved(layer: Convolution, x: Array, w: Array, dilation: tuple[int, ...]) -> Array:
    """A dilated convolution is a plain one on each of the coarse grids that interleave to make the image."""
    (down, across), (batch, *_, channels) = dilation, x.shape
    reach = [(taps - 1) * step + 1 for taps, step in zip(w.shape[:2], dilation, strict=True)]
    rows, columns = native.windows(x.shape[1:3], reach, layer.strides, layer.padding)
    axes = zip(x.shape[1:3], layer.padding, dilation, strict=True)
    x = jnp.pad(
        x, [(0, 0), *((first, last + -(size + first + last) % step) for size, (first, last), step in axes), (0, 0)]
    )
    height, width = x.shape[1] // down, x.shape[2] // across
    grids = x.reshape(batch, height, down, width, across, channels).transpose(0, 2, 4, 1, 3, 5)
    y = _natively(replace(layer, padding=((0, 0), (0, 0))), grids.reshape(-1, height, width, channels), w)
    woven = y.reshape(batch, down, across, *y.shape[1:]).transpose(0, 3, 1, 4, 2, 5)
    return woven.reshape(batch, y.shape[1] * down, y.shape[2] * across, -1)[:, :rows, :columns]


def _grouped(layer: Convolution, x: Array, w: Array) -> Array:
    """A plain convolution for each group. Groups too narrow to fill a vector are joined, with zero weights between."""
    *taps, inputs, outputs = w.shape
    groups = x.shape[3] // inputs
    joined = math.gcd(groups, max(_FULL_VECTOR // inputs, 1))
    blocks = w.reshape(*taps, 1, inputs, groups // joined, joined, -1)
    diagonal = jnp.eye(joined, dtype=bool).reshape(1, 1, joined, 1, 1, joined, 1)
    w = jnp.where(diagonal, blocks, 0).reshape(*taps, joined * inputs, groups // joined, -1)
    y = jax.vmap(lambda x, w: _natively(layer, x, w), 3, 3)(x.reshape(*x.shape[:3], groups // joined, -1), w)
    return y.reshape(*y.shape[:3], outputs)


def _ended(y: Array, b: Array, relu: bool, pool: bool) -> Array:
    y = y + lax.broadcast_to_rank(b, y.ndim) if b.size else y
    y = _xla.max_pool(y, (1, 2, 2, 1)) if pool else y
    return jax.nn.relu(y) if relu else y
