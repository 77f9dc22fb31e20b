"""Every derivative of a native kernel. C++ gives the value and the gradient, and XLA's plain form gives the rest.

A kernel's tangent is a primitive of its own. Reverse mode transposes it, which calls the C++ gradient. Forward mode
evaluates it, and a second derivative differentiates it, both from the plain form.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

Arrays = Sequence[Array]
Wanted = tuple[bool, ...]  # for each input, whether it is differentiated


class Kernel(Protocol):
    """A layer with float32 outputs, in two implementations. It must be hashable."""

    def plain(self, *inputs: Any, **none: Any) -> Arrays:
        """The outputs, from JAX's own operations."""

    def forward(self, *inputs: Any, **none: Any) -> tuple[Arrays, Arrays]:
        """The outputs, and what `backward` needs beside the inputs."""

    def backward(self, wanted: Wanted, inputs: Arrays, saved: Arrays, cotangents: Arrays) -> Arrays:
        """A gradient for each input. Those that are not wanted may be anything."""


def run(kernel: Kernel, *inputs: Array) -> Arrays:
    # An absent input is made by an operation, since the body of a `remat` can hold no constant.
    return _forward(kernel, *(x if x.size else jnp.zeros(0, jnp.float32) for x in inputs))[0]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _forward(kernel: Kernel, *inputs: Array) -> tuple[Arrays, Arrays]:
    outputs, saved = kernel.forward(*inputs)
    return tuple(outputs), tuple(saved)


def _forward_jvp(kernel: Kernel, inputs: Arrays, tangents: Sequence[Any]) -> tuple[Any, Any]:
    outputs, saved = _forward(kernel, *inputs)
    wanted = tuple(not isinstance(tangent, SymbolicZero) for tangent in tangents)
    shapes = tuple(output.shape for output in outputs)
    found = _tangent.bind(
        *inputs, *saved, *itertools.compress(tangents, wanted), kernel=kernel, wanted=wanted, shapes=shapes
    )
    # What is saved gets no tangent, since the plain form works it out again from the inputs.
    return (outputs, saved), (tuple(found), tuple(SymbolicZero(jax.typeof(array).to_tangent_aval()) for array in saved))


_forward.defjvp(_forward_jvp, symbolic_zeros=True)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _backward(kernel: Kernel, wanted: Wanted, inputs: Arrays, saved: Arrays, cotangents: Arrays) -> Arrays:
    return tuple(itertools.compress(kernel.backward(wanted, inputs, saved, cotangents), wanted))


@_backward.defjvp
def _backward_jvp(kernel: Kernel, wanted: Wanted, primals: Any, tangents: Any) -> tuple[Arrays, Arrays]:
    def plain_backward(inputs: Arrays, saved: Arrays, cotangents: Arrays) -> Arrays:
        return jax.vjp(_plain(kernel, wanted, inputs), *itertools.compress(inputs, wanted))[1](cotangents)

    return _backward(kernel, wanted, *primals), jax.jvp(plain_backward, primals, tangents)[1]


def _plain(kernel: Kernel, wanted: Wanted, inputs: Arrays) -> Callable[..., Arrays]:
    """The plain form as a function of the wanted inputs alone."""

    def outputs(*chosen: Array) -> Arrays:
        given = iter(chosen)
        return tuple(kernel.plain(*(next(given) if want else x for x, want in zip(inputs, wanted, strict=True))))

    return outputs


@dataclass(frozen=True)
class _Stacked:
    """A kernel with one more leading axis on every array."""

    kernel: Kernel

    def plain(self, *inputs: Array) -> Arrays:
        return jax.vmap(self.kernel.plain)(*inputs)

    def backward(self, wanted: Wanted, *arrays: Arrays) -> Arrays:
        return jax.vmap(functools.partial(self.kernel.backward, wanted))(*arrays)


# Its operands are a kernel's inputs, what the kernel saved, and the tangents of the wanted inputs.
_tangent = Primitive("fedjax_sim_tangent")
_tangent.multiple_results = True


def _parts(operands: Arrays, wanted: Wanted) -> tuple[Arrays, Arrays, Arrays]:
    known = len(operands) - sum(wanted)
    return tuple(operands[: len(wanted)]), tuple(operands[len(wanted) : known]), tuple(operands[known:])


def _evaluated(*operands: Array, kernel: Kernel, wanted: Wanted, shapes: Any) -> Arrays:
    inputs, _, tangents = _parts(operands, wanted)
    return list(jax.jvp(_plain(kernel, wanted, inputs), tuple(itertools.compress(inputs, wanted)), tangents)[1])


def _differentiated(operands: Arrays, tangents: Sequence[Any], **params: Any) -> tuple[Arrays, Arrays]:
    return jax.jvp(functools.partial(_evaluated, **params), tuple(operands), tuple(map(ad.instantiate_zeros, tangents)))


def _transposed(cotangents: Sequence[Any], *operands: Any, kernel: Kernel, wanted: Wanted, shapes: Any) -> list[Any]:
    inputs, saved, tangents = _parts(operands, wanted)
    found = _backward(kernel, wanted, inputs, saved, tuple(map(ad.instantiate_zeros, cotangents)))
    linear = [
        gradient if ad.is_undefined_primal(tangent) else None for gradient, tangent in zip(found, tangents, strict=True)
    ]
    return [None] * (len(inputs) + len(saved)) + linear


def _batched(operands: Arrays, axes: Sequence[int | None], *, kernel: Kernel, wanted: Wanted, shapes: Any) -> Any:
    size = next(operand.shape[axis] for operand, axis in zip(operands, axes, strict=True) if axis is not None)
    leading = (batching.bdim_at_front(operand, axis, size) for operand, axis in zip(operands, axes, strict=True))
    stacked = tuple((size, *shape) for shape in shapes)
    return _tangent.bind(*leading, kernel=_Stacked(kernel), wanted=wanted, shapes=stacked), [0] * len(shapes)


_tangent.def_impl(_evaluated)
_tangent.def_abstract_eval(lambda *_, shapes, **__: [jax.core.ShapedArray(shape, np.float32) for shape in shapes])
mlir.register_lowering(_tangent, mlir.lower_fun(_evaluated, multiple_results=True))
ad.primitive_jvps[_tangent] = _differentiated
ad.primitive_transposes[_tangent] = _transposed
batching.primitive_batchers[_tangent] = _batched
