"""What replaces what. Each rule looks at one equation, and may claim those that follow it too."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import JaxprEqn, Literal, Var, primitives

from fedjax_sim.kernels import _xla, backend, narrow, native
from fedjax_sim.kernels._convolution import convolve, suits_native
from fedjax_sim.kernels._cropping import cropped, pixels_read
from fedjax_sim.kernels._graph import Dataflow, dtype_of, is_float32, shape_of, tiling_window
from fedjax_sim.kernels._relu import is_relu

_NARROW = 32  # channels
_SMALLEST_DENSE = (16, 64, 64)  # batch, inputs, outputs: below these, copying the weights costs more than is saved


class Swap(NamedTuple):
    """`compute(*inputs)` gives the result of the last of `replaced`."""

    replaced: Sequence[JaxprEqn]
    inputs: Sequence[Var | Literal]
    compute: Callable[..., Array]


def _convolution(eqn: JaxprEqn, graph: Dataflow) -> Swap | None:
    p, (x, w), y = eqn.params, eqn.invars, eqn.outvars[0]
    empty = 0 in (*shape_of(x), *shape_of(w), *shape_of(y))
    if p["batch_group_count"] > 1 or empty or dtype_of(y) != dtype_of(x) or not p["window_strides"]:
        return None
    build, reason = backend.resolve()
    if not build:
        backend.warn_of_slow_path(reason)
    compute = functools.partial(convolve, p, build if is_float32(x) and suits_native(p, shape_of(x)) else None)
    rank = len(shape_of(y))
    if p["dimension_numbers"].out_spec != (0, rank - 1, *range(1, rank - 1)):  # channels are not last
        return Swap([eqn], eqn.invars, compute)
    chain, bias, tail = graph.layer(eqn)
    layer, pixels = functools.partial(compute, relu=tail.relu, pool=tail.pool), pixels_read(eqn, graph)
    return Swap(chain, [x, w, *bias], cropped(layer, pixels, shape_of(chain[-1].outvars[0])) if pixels else layer)


def _normalisation(eqn: JaxprEqn, graph: Dataflow) -> Swap | None:
    """`(x − mean) · scale + bias` on images, as Flax's batch, group and instance norms end."""
    x, centre = eqn.invars
    if len(shape_of(x)) != 4 or not is_float32(x):
        return None
    batch, _, _, channels = shape_of(x)
    shapes = {(1, 1, 1, channels), (batch, 1, 1, channels)}
    scale = graph.then(eqn, primitives.mul_p, shapes) if shape_of(centre) in shapes else None
    shift = scale and graph.then(scale.eqn, primitives.add_p, shapes)
    if not (scale and shift and (build := backend.resolve().build)):
        return None
    tail = graph.tail(shift.eqn)

    def compute(x: Array, *coefficients: Array) -> Array:
        rows = (jnp.broadcast_to(values.reshape(-1, channels), (batch, channels)) for values in coefficients)
        return native.rescale(build, tail.relu, tail.pool, x, *rows)

    return Swap([eqn, scale.eqn, shift.eqn, *tail.eqns], [x, centre, scale.operand, shift.operand], compute)


def _channel_sums(eqn: JaxprEqn, graph: Dataflow) -> Swap | None:
    """A batch norm's sums over few channels, and its count of the values that a mask of rows leaves."""
    shape = shape_of(eqn.invars[0])
    if len(shape) != 4 or tuple(eqn.params["axes"]) != (0, 1, 2) or not 0 < shape[3] <= _NARROW:
        return None
    source, through = eqn.invars[0], (primitives.convert_element_type_p, primitives.broadcast_in_dim_p)
    while (maker := graph.maker(source)) and maker.primitive in through and len(shape_of(maker.invars[0])) == 4:
        source = maker.invars[0]
    if dtype_of(source) == np.bool and shape_of(source) == (shape[0], 1, 1, 1):
        dtype = dtype_of(eqn.outvars[0])
        return Swap([eqn], [source], lambda mask: jnp.full(shape[3], mask.sum() * shape[1] * shape[2], dtype))
    return Swap([eqn], eqn.invars, _xla.channel_sums)


def _pool(eqn: JaxprEqn, graph: Dataflow) -> Swap | None:
    """A pool that no layer before it has claimed."""
    window = tiling_window(eqn)
    if not window or 0 in shape_of(eqn.outvars[0]):
        return None
    if eqn.primitive is primitives.reduce_window_sum_p:
        return Swap([eqn], eqn.invars, lambda x: _xla.sum_pool(x, window))
    if window == (1, 2, 2, 1) and is_float32(*eqn.invars) and (build := backend.resolve().build):
        batch, _, _, channels = shape_of(eqn.invars[0])

        def compute(x: Array) -> Array:
            zeros = jnp.zeros((batch, channels), x.dtype)
            return native.rescale(build, False, True, x, zeros, zeros + 1, zeros)

        return Swap([eqn], eqn.invars, compute)
    if math.prod(window) > 16:  # it is unrolled over the window
        return None
    return Swap([eqn], eqn.invars, lambda x: _xla.max_pool(x, window))


def _dense(eqn: JaxprEqn, graph: Dataflow) -> Swap | None:
    """A dense layer with few outputs, or one whose input comes from a ReLU, and so is partly zero."""
    x, w = map(shape_of, eqn.invars)
    if (len(x), len(w)) != (2, 2) or eqn.params["dimension_numbers"] != (((1,), (0,)), ((), ())):
        return None
    if not is_float32(*eqn.invars, *eqn.outvars) or not (build := backend.resolve().build):
        return None
    if x[0] and narrow.suits(w):
        return Swap([eqn], eqn.invars, functools.partial(narrow.product, build))
    if np.less((*x, w[1]), _SMALLEST_DENSE).any():
        return None
    source = graph.maker(eqn.invars[0])
    while source and source.primitive in (primitives.reshape_p, primitives.reduce_window_max_p):
        source = graph.maker(source.invars[0])
    return Swap([eqn], eqn.invars, functools.partial(native.dense, build)) if is_relu(source) else None


RULES: dict[Any, Callable[[JaxprEqn, Dataflow], Swap | None]] = {
    primitives.conv_general_dilated_p: _convolution,
    primitives.reduce_window_max_p: _pool,
    primitives.reduce_window_sum_p: _pool,
    primitives.dot_general_p: _dense,
    primitives.sub_p: _normalisation,
    primitives.reduce_sum_p: _channel_sums,
}
