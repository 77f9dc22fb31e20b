"""Finding a normalisation layer, with the residual sum, the activation and the pool that follow it."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import JaxprEqn, primitives

from fedjax_sim.kernels import backend, native
from fedjax_sim.kernels._derivatives import run
from fedjax_sim.kernels._formulas import is_call_of
from fedjax_sim.kernels._graph import Atom, Dataflow, Step, Swap, is_float32, shape_of
from fedjax_sim.kernels._norms import Ending, Norm, Rescale
from fedjax_sim.kernels._standardising import standardising


class _Sequel(NamedTuple):
    eqns: list[JaxprEqn]
    residual: Atom | None
    ending: Ending


def normalisation(eqn: JaxprEqn, graph: Dataflow) -> Swap | None:
    """`(x − mean) · scale + bias`, as Flax's norms end. The statistics are taken too, if they are those of x."""
    x, after = eqn.invars[0], graph.next(eqn)
    if len(shape_of(x)) < 2 or not is_float32(x) or shape_of(x) != shape_of(eqn.outvars[0]) or not after:
        return None
    scale = graph.then(eqn, primitives.mul_p, list(map(shape_of, after.invars)))
    if not (scale and shape_of(scale.eqn.outvars[0]) == shape_of(x) and (build := backend.resolve().build)):
        return None
    return _whole(build, graph, eqn, scale) or _with_given_statistics(build, graph, eqn, scale)


def _whole(build: str, graph: Dataflow, centring: JaxprEqn, scale: Step) -> Swap | None:
    x, centre = centring.invars
    shape = shape_of(x)
    inverse_deviation, gamma = graph.operands(scale.operand, primitives.mul_p) or (scale.operand, None)
    if not (found := standardising(graph, x, centre, inverse_deviation)):
        return None
    by_channel = (*[1] * (len(shape) - 1), shape[-1])
    shift = graph.then(scale.eqn, primitives.add_p, {by_channel})
    weights = [gamma, shift and shift.operand]
    if any(
        shape_of(w) != by_channel or math.prod(shape_of(graph.source(w))) != shape[-1] for w in weights if w is not None
    ):
        return None
    # The running averages read the statistics at once, so the swap can use only what was known before those.
    start = graph.place(found.mean)
    # The kernel sees images. Where rows have several axes, as under a layer norm, each row is an image.
    rows = max(found.row_axes, 1)
    is_images = rows == 1 and len(shape) == 4
    images = shape if is_images else (math.prod(shape[:rows]), 1, math.prod(shape[rows:-1]), shape[-1])
    sequel = _sequel(graph, (shift or scale).eqn, start, may_pool=is_images)
    optional = [found.mask, sequel.residual, *(None if w is None else graph.source(w) for w in weights)]
    inputs = [x, *(atom for atom in optional if atom is not None)]
    if max(map(graph.place, inputs)) >= start:
        return None
    statistics = [eqn for eqn in map(graph.maker, (found.mean, found.variance)) if eqn]
    replaced = [*statistics, centring, scale.eqn, *([shift.eqn] if shift else []), *sequel.eqns]
    outputs = [replaced[-1].outvars[0], found.mean, found.variance]
    kernel = Norm(build, sequel.ending, found.groups, not found.row_axes, found.epsilon)

    def compute(x: Array, *given: Array) -> list[Array]:
        defaults = [native.ABSENT, native.ABSENT, jnp.ones(shape[-1], x.dtype), jnp.zeros(shape[-1], x.dtype)]
        mask, residual, gamma, beta = _filled(optional, given, defaults)
        residual = residual.reshape(images) if residual.size else residual
        results = run(kernel, mask.ravel(), x.reshape(images), residual, gamma.ravel(), beta.ravel())
        return [result.reshape(shape_of(output)) for result, output in zip(results, outputs, strict=True)]

    return Swap(replaced, inputs, compute, outputs)


def _with_given_statistics(build: str, graph: Dataflow, centring: JaxprEqn, scale: Step) -> Swap | None:
    """As a batch norm has in inference."""
    x, centre = centring.invars
    if len(shape_of(x)) != 4:
        return None
    batch, _, _, channels = shape_of(x)
    shapes = {(1, 1, 1, channels), (batch, 1, 1, channels)}
    shift = graph.then(scale.eqn, primitives.add_p, shapes)
    if not shift or not {shape_of(centre), shape_of(scale.operand)} <= shapes:
        return None
    sequel = _sequel(graph, shift.eqn, graph.place(centring.outvars[0]), may_pool=True)

    def compute(x: Array, centre: Array, scale: Array, shift: Array, residual: Array = native.ABSENT) -> Array:
        rows = (jnp.broadcast_to(values.reshape(-1, channels), (batch, channels)) for values in (centre, scale, shift))
        return run(Rescale(build, sequel.ending), x, residual, *rows)[0]

    inputs = [x, centre, scale.operand, shift.operand, *([] if sequel.residual is None else [sequel.residual])]
    return Swap([centring, scale.eqn, shift.eqn, *sequel.eqns], inputs, compute)


def _sequel(graph: Dataflow, last: JaxprEqn, start: int, may_pool: bool) -> _Sequel:
    """A residual must be known before the equation at `start`. So of two added norms, the later takes the sum."""
    eqns, residual = [last], None
    if (step := graph.then(last, primitives.add_p, {shape_of(last.outvars[0])})) and graph.place(step.operand) < start:
        eqns, residual = [last, step.eqn], step.operand
    after, tail = graph.next(eqns[-1]), graph.tail(eqns[-1], may_pool=may_pool and residual is None)
    if after and is_call_of(jax.nn.relu6, after):
        return _Sequel([*eqns[1:], after], residual, Ending(relu6=True))
    return _Sequel([*eqns[1:], *tail.eqns], residual, Ending(relu=tail.relu, pool=tail.pool))


def _filled(optional: Sequence[Atom | None], given: Sequence[Array], defaults: Sequence[Any]) -> list[Array]:
    values = iter(given)
    return [default if atom is None else next(values) for atom, default in zip(optional, defaults, strict=True)]
