"""A max-pool that no layer before it has taken in, on the native kernel."""

import math
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from fedjax_sim.kernels import native
from fedjax_sim.kernels._derivatives import Arrays, Wanted, run

_LARGEST_WINDOW = 255  # a byte names its winner


@dataclass(frozen=True)
class MaxPool:
    """Of (batch, height, width, channels). Its fields are for the two middle axes."""

    build: str
    window: tuple[int, ...]
    strides: tuple[int, ...]
    padding: tuple[tuple[int, int], ...]

    def plain(self, x: Array) -> Arrays:
        padding = ((0, 0), *self.padding, (0, 0))
        return [lax.reduce_window(x, -jnp.inf, lax.max, (1, *self.window, 1), (1, *self.strides, 1), padding)]

    def forward(self, x: Array) -> tuple[Arrays, Arrays]:
        shape = self._result(x)
        y, routes = native.call(
            "pool_forward", self.build, self._options(x), [native.floats(*shape), native.routes(shape, True)], x
        )
        return [y], [routes]

    def backward(self, wanted: Wanted, inputs: Arrays, saved: Arrays, cotangents: Arrays) -> Arrays:
        results = native.gradients(inputs, wanted)
        return native.call("pool_gradient", self.build, self._options(*inputs), results, *cotangents, *saved)

    def _result(self, x: Array) -> tuple[int, ...]:
        return len(x), *native.windows(x.shape[1:3], self.window, self.strides, self.padding), x.shape[3]

    def _options(self, x: Array) -> tuple[int, ...]:
        (top, _), (left, _) = self.padding
        return *x.shape, *self._result(x)[1:], *self.window, *self.strides, top, left, False, False, False


def suits_native(p: dict[str, Any]) -> bool:
    """Whether a `reduce_window` with these parameters is over the one or two axes between batch and channels."""
    axes = list(zip(p["window_dimensions"], p["window_strides"], map(tuple, p["padding"]), strict=True))
    plain = {*p["base_dilation"], *p["window_dilation"]} == {1} and all(min(pads) >= 0 for pads in p["padding"])
    small = math.prod(p["window_dimensions"]) <= _LARGEST_WINDOW
    return len(axes) in (3, 4) and axes[0] == axes[-1] == (1, 1, (0, 0)) and plain and small


def max_pool(build: str, p: dict[str, Any], x: Array) -> Array:
    """A sequence is taken as an image of one row, whose new axis has the batch's window."""
    space = slice(-3, -1)
    kernel = MaxPool(
        build, tuple(p["window_dimensions"][space]), tuple(p["window_strides"][space]), tuple(p["padding"][space])
    )
    return run(kernel, x)[0] if x.ndim == 4 else run(kernel, x[:, None])[0][:, 0]
