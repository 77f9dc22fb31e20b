"""Normalisation layers on the native kernels, with what follows them. x is (batch, height, width, channels)."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from fedjax_sim.kernels import _xla, native
from fedjax_sim.kernels._derivatives import Arrays, Wanted


class Ending(NamedTuple):
    """What is done once any residual has been added. A pool goes with neither a residual nor ReLU6."""

    relu: bool = False
    relu6: bool = False
    pool: bool = False

    def plain(self, y: Array, residual: Array) -> Array:
        y = y + residual if residual.size else y
        y = _xla.max_pool(y, (1, 2, 2, 1)) if self.pool else y
        return jax.nn.relu6(y) if self.relu6 else jax.nn.relu(y) if self.relu else y

    def results(self, x: Array) -> list[jax.ShapeDtypeStruct]:
        batch, height, width, channels = x.shape
        shape = (batch, height // 2, width // 2, channels) if self.pool else x.shape
        return [native.floats(*shape), native.routes(shape, any(self))]


@dataclass(frozen=True)
class Rescale:
    """`(x − centre) · scale + shift`, whose coefficients are (batch, channels)."""

    build: str
    ending: Ending

    def plain(self, x: Array, residual: Array, *coefficients: Array) -> Arrays:
        centre, scale, shift = (values[:, None, None] for values in coefficients)
        return [self.ending.plain((x - centre) * scale + shift, residual)]

    def forward(self, x: Array, *others: Array) -> tuple[Arrays, Arrays]:
        y, routes = native.call(
            "rescale_forward", self.build, (*x.shape, *self.ending), self.ending.results(x), x, *others
        )
        return [y], [routes]

    def backward(self, wanted: Wanted, inputs: Arrays, saved: Arrays, cotangents: Arrays) -> Arrays:
        x, residual, centre, scale, shift = inputs
        results = native.gradients((x, residual, scale, shift), (True, wanted[1], True, True))
        arrays = x, centre, scale, *cotangents, *saved
        dx, d_residual, d_scale, d_shift = native.call(
            "rescale_gradient", self.build, (*x.shape, *self.ending), results, *arrays
        )
        return dx, d_residual, -scale * d_shift, d_scale, d_shift


@dataclass(frozen=True)
class Norm:
    """The whole layer. Its outputs are the result, and the means and variances as (images or 1, groups).

    Attributes:
        groups: each is some neighbouring channels, which share their statistics.
        across_batch: the images share theirs too, and then `counted` may mark those that make them.
    """

    build: str
    ending: Ending
    groups: int
    across_batch: bool
    epsilon: float

    def plain(self, counted: Array, x: Array, residual: Array, gamma: Array, beta: Array) -> Arrays:
        grouped = x.reshape(len(x), -1, self.groups, x.shape[-1] // self.groups)
        axes, where = (0, 1, 3) if self.across_batch else (1, 3), counted.reshape(-1, 1, 1, 1) if counted.size else None
        mean = grouped.mean(axes, keepdims=True, where=where)
        variance = jnp.square(grouped - mean).mean(axes, keepdims=True, where=where)
        y = ((grouped - mean) * lax.rsqrt(variance + self.epsilon)).reshape(x.shape)
        y = y * gamma[None, None, None] + beta[None, None, None]
        return self.ending.plain(y, residual), mean.reshape(-1, self.groups), variance.reshape(-1, self.groups)

    def forward(self, counted: Array, x: Array, *others: Array) -> tuple[Arrays, Arrays]:
        statistic = native.floats(1 if self.across_batch else len(x), self.groups)
        y, routes, *statistics = self._call(
            "norm_forward", [*self.ending.results(x), statistic, statistic], counted, x, *others
        )
        return [y, *statistics], [routes, *statistics]

    def backward(self, wanted: Wanted, inputs: Arrays, saved: Arrays, cotangents: Arrays) -> Arrays:
        (counted, x, _, gamma, _), (routes, *statistics), (dy, *by_statistics) = inputs, saved, cotangents
        results = native.gradients(inputs[1:], (True, wanted[2], True, True))
        return counted, *self._call(
            "norm_gradient", results, counted, x, gamma, *statistics, dy, routes, *by_statistics
        )

    def _call(
        self, kernel: str, results: list[jax.ShapeDtypeStruct], counted: Array, x: Array, *others: Array
    ) -> Arrays:
        options = (*x.shape, *self.ending, self.groups, self.across_batch)
        return native.call(kernel, self.build, options, results, counted, x, *others, number=self.epsilon)
