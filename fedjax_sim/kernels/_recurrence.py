"""Recurrent layers: a `scan` that multiplies by the same weights at every step.

As written, each step multiplies a few rows, and autodiff adds a whole matrix to the weights' gradient. Here the
inputs' products are made before the loop, all steps at once, and the weights' gradient is one product after it.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Jaxpr, JaxprEqn, primitives

from fedjax_sim.kernels import backend
from fedjax_sim.kernels._graph import Dataflow, Swap, shape_of
from fedjax_sim.kernels._loops import Loop
from fedjax_sim.kernels._lstm import as_lstm
from fedjax_sim.kernels._products import multiply_rows
from fedjax_sim.kernels.equations import bodies, evaluate, read


def recurrence(eqn: JaxprEqn, graph: Dataflow) -> Swap | None:
    loop, build = Loop(eqn), backend.resolve().build
    rewritten = _Rewritten(loop, build)
    # A convolution must not be left as it is inside a loop, so the rules for layers keep such a body.
    if eqn.effects or not loop.params["length"] or not rewritten.recurrent or _has_convolution(loop.body):
        return None
    return Swap([eqn], eqn.invars, (build and as_lstm(build, loop)) or rewritten.run, eqn.outvars)


class _Rewritten:
    """Attributes: `ahead` are the dense layers on a step's input, and `recurrent` the others."""

    def __init__(self, loop: Loop, build: str | None) -> None:
        self._loop, self._multiply = loop, functools.partial(multiply_rows, build)
        dense = list(filter(loop.is_dense, loop.varying))
        self.ahead = [eqn for eqn in dense if eqn.invars[0] in loop.inputs]
        self.recurrent = [eqn for eqn in dense if eqn.invars[0] not in loop.inputs]

    def run(self, *operands: Array) -> list[Array]:
        values = self._loop.values_before(operands)
        for eqn in self.ahead:
            values[eqn.outvars[0]] = self._multiply(*read(values, eqn.invars))
        weights = read(values, [eqn.invars[1] for eqn in self.recurrent])
        shapes = tuple((self._loop.params["length"], *shape_of(eqn.outvars[0])) for eqn in self.recurrent)
        scan = functools.partial(self._scan, list(values))
        return _with_one_product_a_weight(scan, self._multiply, shapes, weights, list(values.values()))

    def _scan(
        self, variables: list[Any], weights: list[Array], offsets: list[Array], arrays: list[Array]
    ) -> tuple[list[Array], list[Array]]:
        """The scan's results, and the left operand of each recurrent product at every step."""
        loop, known = self._loop, dict(zip(variables, arrays, strict=True))
        by_step = [*loop.inputs, *(eqn.outvars[0] for eqn in self.ahead)]
        places = {id(eqn): place for place, eqn in enumerate(self.recurrent)}
        in_step = [eqn for eqn in loop.varying if not any(eqn is done for done in self.ahead)]

        def step(carry: list[Array], inputs: tuple[list[Array], list[Array]]) -> Any:
            own, offsets = inputs
            values = known | dict(zip([*loop.carried, *by_step], [*carry, *own], strict=True))
            for eqn in in_step:
                operands = read(values, eqn.invars)
                if (place := places.get(id(eqn))) is None:
                    values.update(zip(eqn.outvars, evaluate(eqn, operands, eqn.params), strict=True))
                else:
                    values[eqn.outvars[0]] = _offset(self._multiply(operands[0], weights[place]), offsets[place])
            results = read(values, loop.body.outvars)
            return results[: len(carry)], (results[len(carry) :], [values[eqn.invars[0]] for eqn in self.recurrent])

        start, inputs = read(known, loop.carried), (read(known, by_step), offsets)
        options = {name: loop.params[name] for name in ("length", "reverse", "unroll")}
        carry, (outputs, lefts) = lax.scan(step, start, inputs, **options)
        return [*carry, *outputs], lefts


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1, 2))
def _with_one_product_a_weight(
    scan: Callable[..., Any], multiply: Callable[..., Array], shapes: Any, weights: list[Array], others: list[Array]
) -> list[Array]:
    return scan(weights, [jnp.zeros(shape, jnp.float32) for shape in shapes], others)[0]


@_with_one_product_a_weight.defjvp
def _jvp(scan: Callable[..., Any], multiply: Callable[..., Array], shapes: Any, primals: Any, tangents: Any) -> Any:
    """A change dW in the weights moves each step's product by h · dW. That goes in as a change of an offset."""
    (weights, others), (d_weights, d_others) = primals, tangents
    offsets = [jnp.zeros(shape, jnp.float32) for shape in shapes]
    results, linear, lefts = jax.linearize(functools.partial(scan, weights), offsets, others, has_aux=True)
    changes = zip(lefts, weights, d_weights, strict=True)
    d_offsets = [jax.jvp(functools.partial(multiply, left), (w,), (dw,))[1] for left, w, dw in changes]
    return results, linear(d_offsets, d_others)


@jax.custom_jvp
def _offset(product: Array, zeros: Array) -> Array:
    """`product + zeros`, without the work."""
    return product


_offset.defjvp(lambda primals, tangents: (primals[0], tangents[0] + tangents[1]))


def _has_convolution(jaxpr: Jaxpr) -> bool:
    return any(
        eqn.primitive is primitives.conv_general_dilated_p or any(map(_has_convolution, bodies(eqn)))
        for eqn in jaxpr.eqns
    )
