"""Recognising `(x − mean) · rsqrt(variance + ε)` where the mean and the variance are those of x itself.

That is how Flax's batch, group, instance and layer norms begin. Nothing is taken on trust: where a statistic is
reshaped and broadcast on its way back to x, its indices are sent the same way, to see which values it meets.
"""

import math
from typing import NamedTuple

import numpy as np
from jax.extend.core import JaxprEqn, Literal, Var, primitives

from fedjax_sim.kernels._formulas import is_masking
from fedjax_sim.kernels._graph import Atom, Dataflow, shape_of


class Mean(NamedTuple):
    """`values.mean(axes, where=mask)`."""

    values: Atom
    axes: tuple[int, ...]
    mask: Atom | None


class Standardising(NamedTuple):
    """Attributes: `row_axes` counts the first axes of x, along which statistics differ. A batch norm has none."""

    mean: Var
    variance: Var
    epsilon: float
    row_axes: int
    groups: int
    mask: Atom | None


def standardising(graph: Dataflow, x: Atom, centre: Atom, inverse_deviation: Atom) -> Standardising | None:
    (shifted,) = graph.operands(inverse_deviation, primitives.rsqrt_p) or (None,)
    spread, epsilon = graph.operands(shifted, primitives.add_p) or (None, None)
    if spread is None or not _is_number(epsilon):
        return None
    mean_var, variance_var = graph.source(centre), graph.source(spread)
    mean = _mean(graph, mean_var)
    if not (mean and _is_variance(graph, variance_var, mean_var, mean) and (layout := _layout(graph, x, mean))):
        return None
    (row_axes, groups), shape = layout, shape_of(x)
    compact = (*shape[:row_axes], *[1] * (len(shape) - row_axes - 1), shape[-1])
    wanted = np.arange(math.prod(shape[:row_axes]) * groups).repeat(shape[-1] // groups).reshape(compact)
    if not (_meets(graph, centre, wanted) and _meets(graph, spread, wanted)):
        return None
    if mean.mask is not None and (row_axes or shape_of(mean.mask) != (shape[0], *[1] * (len(shape) - 1))):
        return None
    assert isinstance(mean_var, Var) and isinstance(variance_var, Var) and isinstance(epsilon, Literal)
    return Standardising(mean_var, variance_var, float(epsilon.val), row_axes, groups, mean.mask)


def _layout(graph: Dataflow, x: Atom, mean: Mean) -> tuple[int, int] | None:
    """The row axes and the groups of channels, if the mean is over all the axes between those and the channels."""
    *leading, channels = shape_of(x)
    shape, last = shape_of(mean.values), len(leading)
    row_axes = min(*mean.axes, last)
    between = tuple(range(row_axes, last))
    if mean.values is x and mean.axes == between:
        return row_axes, channels
    if mean.values is x and mean.axes == (*between, last):
        return row_axes, 1
    grouped = graph.operands(mean.values, primitives.reshape_p) == [x] and shape[:-2] == tuple(leading)
    return (row_axes, shape[-2]) if grouped and mean.axes == (*between, last + 1) else None


def _mean(graph: Dataflow, atom: Atom | None) -> Mean | None:
    total, count = graph.operands(atom, primitives.div_p) or (None, None)
    if not (summed := _sum(graph, total)) or not summed.axes:
        return None
    if _is_number(count, math.prod(shape_of(summed.values)[axis] for axis in summed.axes)):
        return summed
    masking, counted = graph.maker(summed.values), _sum(graph, count)
    if not (masking and is_masking(masking) and counted and counted.axes == summed.axes):
        return None
    mask, values, _ = masking.invars
    fits = shape_of(counted.values) == shape_of(values) == shape_of(summed.values)
    return Mean(values, summed.axes, mask) if fits and graph.broadcast_mask(counted.values) is mask else None


def _sum(graph: Dataflow, atom: Atom | None) -> Mean | None:
    eqn = graph.maker(atom)
    return (
        Mean(eqn.invars[0], tuple(sorted(eqn.params["axes"])), None)
        if eqn and eqn.primitive is primitives.reduce_sum_p
        else None
    )


def _is_variance(graph: Dataflow, atom: Atom, mean_var: Atom, mean: Mean) -> bool:
    """`max(0, E[x²] − E[x]²)`, or `E[(x − E[x])²]`."""

    def mean_square_of(atom: Atom | None) -> Atom | None:
        found = _mean(graph, atom)
        return _root(graph, found.values) if found and found.axes == mean.axes and found.mask is mean.mask else None

    if clamped := graph.operands(atom, primitives.max_p):
        second_moment, squared_mean = graph.operands(clamped[1], primitives.sub_p) or (None, None)
        return (
            _is_number(clamped[0], 0)
            and mean_square_of(second_moment) is mean.values
            and _root(graph, squared_mean) is mean_var
        )
    values, centre = graph.operands(mean_square_of(atom), primitives.sub_p) or (None, None)
    kept = [1 if axis in mean.axes else size for axis, size in enumerate(shape_of(mean.values))]
    return (
        values is mean.values
        and centre is not None
        and graph.source(centre) is mean_var
        and _meets(graph, centre, np.arange(math.prod(kept)).reshape(kept))
    )


def _root(graph: Dataflow, atom: Atom | None) -> Atom | None:
    """What this is the square of."""
    eqn: JaxprEqn | None = graph.maker(atom)
    squares = eqn and (
        eqn.primitive.name == "square" or (eqn.primitive is primitives.integer_pow_p and eqn.params["y"] == 2)
    )
    return eqn.invars[0] if eqn and squares else None


def _meets(graph: Dataflow, atom: Atom, wanted: np.ndarray) -> bool:
    """Whether broadcasting `atom` puts the statistic numbered `wanted[i]` at each place i."""
    found = graph.source_indices(atom)
    fits = found.ndim == wanted.ndim and all(
        size in (1, whole) for size, whole in zip(found.shape, wanted.shape, strict=True)
    )
    return fits and bool((found == wanted).all())


def _is_number(atom: Atom | None, value: float | None = None) -> bool:
    return isinstance(atom, Literal) and not shape_of(atom) and (value is None or atom.val == np.float32(value))
