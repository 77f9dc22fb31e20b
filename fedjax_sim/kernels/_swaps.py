"""What replaces what. Each rule looks at one equation, and may claim those that follow it too."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import JaxprEqn, primitives

from fedjax_sim.kernels import _pools, _products, _xla, backend
from fedjax_sim.kernels._convolution import convolve, suits_native
from fedjax_sim.kernels._cropping import cropped, pixels_read
from fedjax_sim.kernels._formulas import is_call_of
from fedjax_sim.kernels._graph import Dataflow, Swap, dtype_of, is_float32, shape_of, tiling_window
from fedjax_sim.kernels._norm_swaps import normalisation
from fedjax_sim.kernels._recurrence import recurrence

_NARROW = 32  # channels
_SMALLEST_SPARSE = (16, 64, 64)  # rows, columns, depth: below these, finding the zeros costs more than is saved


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
    result = chain[-1].outvars[0]
    normalised = not tail.eqns and any(reader.primitive is primitives.sub_p for reader in graph.readers(result))
    layer = functools.partial(compute, relu=tail.relu, pool=tail.pool, normalised=normalised)
    pixels = set(p["window_strides"]) == {1} and pixels_read(eqn, graph)  # a stride already skips what it does not read
    return Swap(chain, [x, w, *bias], cropped(layer, pixels, shape_of(result)) if pixels else layer)


def _channel_sums(eqn: JaxprEqn, graph: Dataflow) -> Swap | None:
    """A batch norm's sums over few channels, and its count of the values that a mask of rows leaves."""
    shape = shape_of(eqn.invars[0])
    if len(shape) != 4 or tuple(eqn.params["axes"]) != (0, 1, 2) or not 0 < shape[3] <= _NARROW:
        return None
    if (source := graph.broadcast_mask(eqn.invars[0])) is not None and shape_of(source) == (shape[0], 1, 1, 1):
        dtype = dtype_of(eqn.outvars[0])
        return Swap([eqn], [source], lambda mask: jnp.full(shape[3], mask.sum() * shape[1] * shape[2], dtype))
    return Swap([eqn], eqn.invars, _xla.channel_sums)


def _pool(eqn: JaxprEqn, graph: Dataflow) -> Swap | None:
    """A pool that no layer before it has claimed."""
    window, is_sum = tiling_window(eqn), eqn.primitive is primitives.reduce_window_sum_p
    if 0 in shape_of(eqn.outvars[0]):
        return None
    if (
        not is_sum
        and is_float32(*eqn.invars)
        and _pools.suits_native(eqn.params)
        and (build := backend.resolve().build)
    ):
        return Swap([eqn], eqn.invars, functools.partial(_pools.max_pool, build, eqn.params))
    if not window:
        return None
    if is_sum:
        return Swap([eqn], eqn.invars, lambda x: _xla.sum_pool(x, window))
    if math.prod(window) > 16:  # it is unrolled over the window
        return None
    return Swap([eqn], eqn.invars, lambda x: _xla.max_pool(x, window))


def _product(eqn: JaxprEqn, graph: Dataflow) -> Swap | None:
    """A dense layer, or one of attention's products. An input that comes from a ReLU is partly zero."""
    dimensions, shapes = eqn.params["dimension_numbers"], list(map(shape_of, eqn.invars))
    if not is_float32(*eqn.invars, *eqn.outvars) or not _products.suits_native(dimensions, *shapes):
        return None
    source = graph.maker(eqn.invars[0])
    while source and source.primitive in (primitives.reshape_p, primitives.reduce_window_max_p):
        source = graph.maker(source.invars[0])
    large = all(map(operator.ge, _products.sizes(dimensions, *shapes), _SMALLEST_SPARSE))
    sparse = large and dimensions == _products.MATRICES and is_call_of(jax.nn.relu, source)
    build = backend.resolve().build
    return (
        Swap([eqn], eqn.invars, functools.partial(_products.multiply, build, dimensions, sparse=sparse))
        if build
        else None
    )


RULES: dict[Any, Callable[[JaxprEqn, Dataflow], Swap | None]] = {
    primitives.conv_general_dilated_p: _convolution,
    primitives.reduce_window_max_p: _pool,
    primitives.reduce_window_sum_p: _pool,
    primitives.dot_general_p: _product,
    primitives.sub_p: normalisation,
    primitives.scan_p: recurrence,
    primitives.reduce_sum_p: _channel_sums,
}
