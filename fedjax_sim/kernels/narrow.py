"""A matrix product with few columns. Its gradient is another such product, so it has derivatives of every order."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from fedjax_sim.kernels import native

_LEAST_INPUTS, _MOST_OUTPUTS = 128, 16
_TRANSPOSED = (0, 2, 1)  # the layout in which the kernels take weights, and give their gradient

# a @ b, or with `transpose` a.mT @ b, over any leading axes that the two share.
_product = Primitive("fedjax_sim_narrow_product")


def suits(weights: tuple[int, ...]) -> bool:
    return len(weights) == 2 and weights[0] >= _LEAST_INPUTS and 0 < weights[1] <= _MOST_OUTPUTS


def turning(like: Any) -> Callable[[Any], Any]:
    """A function that transposes such weights in a tree, to the kernel's layout or back.

    Turn them before a loop and back within it, or XLA transposes them in every step.
    """
    turned = jax.tree.map(lambda leaf: suits(jnp.shape(leaf)), like)
    return lambda tree: jax.tree.map(lambda leaf, narrow: leaf.T if narrow else leaf, tree, turned)


def fori_loop(lower: Any, upper: Any, body: Callable[[Any, Any], Any], carry: Any) -> Any:
    """`jax.lax.fori_loop`, which carries such weights as the kernel reads them."""
    turn = turning(carry)
    return turn(jax.lax.fori_loop(lower, upper, lambda i, stored: turn(body(i, turn(stored))), turn(carry)))


def product(build: str, x: Array, w: Array) -> Array:
    """`x @ w` in float32."""
    return _product.bind(x, w, build=build, transpose=False)


def _result(a: Any, b: Any, *, build: str, transpose: bool) -> Any:
    return a.update(shape=(*a.shape[:-2], a.shape[-1 if transpose else -2], b.shape[-1]), weak_type=False)


def _call(a: Array, b: Array, *, build: str, transpose: bool) -> Array:
    *stack, rows, columns = _result(jax.typeof(a), b, build=build, transpose=transpose).shape
    count = math.prod(stack)
    if not count:
        return jnp.zeros((*stack, rows, columns), a.dtype)
    stacked = (matrices.reshape(count, *matrices.shape[-2:]) for matrices in (a, b))
    kernel = native.target("narrow_weight_gradient" if transpose else "narrow_forward", build)
    layouts: Any = {"output_layouts": _TRANSPOSED} if transpose else {"input_layouts": (None, _TRANSPOSED)}
    found = jax.ffi.ffi_call(kernel, native.floats(count, rows, columns), **layouts)(*stacked)
    return found.reshape(*stack, rows, columns)


def _by_left(cotangent: Array, _: Any, b: Array, *, build: str, transpose: bool) -> Array:
    return b @ cotangent.mT if transpose else cotangent @ b.mT  # a wide result, which XLA does well


def _by_right(cotangent: Array, a: Array, _: Any, *, build: str, transpose: bool) -> Array:
    return _product.bind(a, cotangent, build=build, transpose=not transpose)


def _batched(operands: tuple[Array, ...], axes: tuple[int | None, ...], **options: Any) -> tuple[Array, int]:
    size = next(operand.shape[axis] for operand, axis in zip(operands, axes, strict=True) if axis is not None)
    leading = (batching.bdim_at_front(operand, axis, size) for operand, axis in zip(operands, axes, strict=True))
    return _product.bind(*leading, **options), 0


_product.def_impl(_call)
_product.def_abstract_eval(_result)
mlir.register_lowering(_product, mlir.lower_fun(_call, multiple_results=False))
ad.defbilinear(_product, _by_left, _by_right)
batching.primitive_batchers[_product] = _batched
