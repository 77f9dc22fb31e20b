"""Any `lax.dot_general` in float32, on the native matrix product."""

import math
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from fedjax_sim.kernels import narrow, native
from fedjax_sim.kernels._derivatives import Arrays, Wanted, run

Dimensions = Any  # the primitive's `dimension_numbers`
MATRICES: Dimensions = (((1,), (0,)), ((), ()))

_LEAST_WORK = 1 << 15  # multiply-adds in one product, below which XLA's own is as quick
_LEAST_COLUMNS = 8  # vectors run along them


@dataclass(frozen=True)
class Product:
    """Of two stacks of matrices, either of which may be stored transposed.

    Attributes:
        sparse: skip the zeros that ReLUs leave in the left operand and in the result's gradient.
    """

    build: str
    transpose_a: bool = False
    transpose_b: bool = False
    sparse: bool = False

    def plain(self, a: Array, b: Array) -> Arrays:
        return [(a.mT if self.transpose_a else a) @ (b.mT if self.transpose_b else b)]

    def forward(self, a: Array, b: Array) -> tuple[Arrays, Arrays]:
        rows, columns, *_ = options = self._options(a, b)
        return native.call(
            "product_forward", self.build, options, [native.floats(*a.shape[:-2], rows, columns)], a, b
        ), ()

    def backward(self, wanted: Wanted, inputs: Arrays, saved: Arrays, cotangents: Arrays) -> Arrays:
        # One call: XLA then sees that the weights are read before they are updated, and does not copy them.
        results = native.gradients(inputs, wanted)
        return native.call("product_gradient", self.build, self._options(*inputs), results, *inputs, *cotangents)

    def _options(self, a: Array, b: Array) -> tuple[int, ...]:
        rows, depth = (a.shape[-1], a.shape[-2]) if self.transpose_a else a.shape[-2:]
        columns = b.shape[-2 if self.transpose_b else -1]
        return rows, columns, depth, self.transpose_a, self.transpose_b, math.prod(a.shape[:-2]), self.sparse


def sizes(dimensions: Dimensions, left: tuple[int, ...], right: tuple[int, ...]) -> tuple[int, int, int]:
    """The rows, the columns and the depth of each matrix product."""
    (summed, _), (stacked, _) = dimensions
    depth, count = (math.prod(left[axis] for axis in axes) for axes in (summed, stacked))
    return math.prod(left) // depth // count, math.prod(right) // depth // count, depth


def suits_native(dimensions: Dimensions, left: tuple[int, ...], right: tuple[int, ...]) -> bool:
    rows, columns, depth = sizes(dimensions, left, right)
    large = rows * columns * depth >= _LEAST_WORK and columns >= _LEAST_COLUMNS and depth > 1
    return large or (dimensions == MATRICES and narrow.suits(right))


def multiply(build: str | None, dimensions: Dimensions, a: Array, b: Array, *, sparse: bool = False) -> Array:
    """`lax.dot_general`, on the native `build` if there is one and the product suits it."""
    if not (build and suits_native(dimensions, a.shape, b.shape)):
        return lax.dot_general(a, b, dimensions)
    if dimensions == MATRICES and narrow.suits(b.shape):
        return run(Product(build, transpose_b=True), a, b.T)[0]
    (summed_a, summed_b), (stacked_a, stacked_b) = dimensions
    left, free_a, summed_last_a = _as_matrices(a, summed_a, stacked_a)
    right, free_b, summed_last_b = _as_matrices(b, summed_b, stacked_b)
    (product,) = run(Product(build, not summed_last_a, summed_last_b, sparse), left, right)
    return product.reshape(*left.shape[:-2], *free_a, *free_b)


def multiply_rows(build: str | None, x: Array, w: Array) -> Array:
    """`x @ w`, with all the leading axes of x as the rows of one product."""
    return multiply(build, MATRICES, x.reshape(-1, x.shape[-1]), w).reshape(*x.shape[:-1], -1)


def _as_matrices(x: Array, summed: tuple[int, ...], stacked: tuple[int, ...]) -> tuple[Array, list[int], bool]:
    """x as a stack of matrices whose last axis stays last; the sizes of its free axes; whether the last is summed."""
    free = [axis for axis in range(x.ndim) if axis not in (*summed, *stacked)]
    summed_last = x.ndim - 1 in summed
    first, second = (free, summed) if summed_last else (summed, free)
    shape = [*(x.shape[axis] for axis in stacked), math.prod(x.shape[axis] for axis in first), -1]
    return jnp.transpose(x, (*stacked, *first, *second)).reshape(shape), [x.shape[axis] for axis in free], summed_last
