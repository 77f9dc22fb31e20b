"""Leaving out the last rows and columns of an image, where unpadded convolutions and pools never read them."""

from collections.abc import Callable

from jax import Array, lax
from jax.extend.core import JaxprEqn, primitives

from fedjax_sim.kernels._graph import Dataflow, shape_of

_NHWC = (0, 3, 1, 2)


def pixels_read(eqn: JaxprEqn | None, graph: Dataflow) -> tuple[int, ...] | None:
    """How many rows and columns of this convolution's input reach any result. None if it is of another kind."""
    if eqn is None or eqn.primitive is not primitives.conv_general_dilated_p:
        return None
    p, (inputs, weights, outputs) = eqn.params, eqn.params["dimension_numbers"]
    plain = {*p["lhs_dilation"], *p["rhs_dilation"]} == {1} and set(map(tuple, p["padding"])) == {(0, 0)}
    if not (plain and inputs == outputs == _NHWC and 0 not in shape_of(eqn.outvars[0])):
        return None
    chain, _, tail = graph.layer(eqn)
    result, after = chain[-1].outvars[0], graph.next(chain[-1])
    wanted = (after and after.invars[0] is result and pixels_read(after, graph)) or shape_of(result)[1:3]
    taps = (shape_of(eqn.invars[1])[axis] for axis in weights[2:])
    axes = zip(wanted, p["window_strides"], taps, strict=True)
    pixels = tuple((count * (2 if tail.pool else 1) - 1) * stride + size for count, stride, size in axes)
    return pixels if min(wanted) else None


def cropped(layer: Callable[..., Array], pixels: tuple[int, ...], result: tuple[int, ...]) -> Callable[..., Array]:
    """`layer` on those pixels, with zeros for the outputs that nothing reads. XLA cancels them with the next crop."""

    def compute(x: Array, *others: Array) -> Array:
        y = layer(x[:, : pixels[0], : pixels[1]], *others)
        return lax.pad(y, y.dtype.type(0), [(0, whole - part, 0) for whole, part in zip(result, y.shape, strict=True)])

    return compute
