"""Reading a jaxpr as a graph, and recognising the operations that layers are made of."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn, Literal, Primitive, Var, primitives

from fedjax_sim.kernels._relu import is_relu


def shape_of(atom: Any) -> tuple[int, ...]:
    return atom.aval.shape


def dtype_of(atom: Any) -> Any:
    return atom.aval.dtype


def is_float32(*atoms: Any) -> bool:
    return all(dtype_of(atom) == np.float32 and atom.aval.size > 0 for atom in atoms)


class Step(NamedTuple):
    eqn: JaxprEqn
    operand: Var | Literal


class Tail(NamedTuple):
    eqns: list[JaxprEqn]
    relu: bool
    pool: bool


class Dataflow:
    def __init__(self, jaxpr: Jaxpr):
        self._makers = {var: eqn for eqn in jaxpr.eqns for var in eqn.outvars}
        self._readers: defaultdict[Var, list[JaxprEqn | None]] = defaultdict(list)
        for reader, atoms in [*((eqn, eqn.invars) for eqn in jaxpr.eqns), (None, jaxpr.outvars)]:
            for atom in atoms:
                if isinstance(atom, Var):
                    self._readers[atom].append(reader)

    def maker(self, atom: Var | Literal) -> JaxprEqn | None:
        return self._makers.get(atom) if isinstance(atom, Var) else None

    def next(self, eqn: JaxprEqn) -> JaxprEqn | None:
        """The one equation that reads this one's result, if nothing else does and it is not returned."""
        readers = self._readers[eqn.outvars[0]]
        return readers[0] if len(readers) == 1 else None

    def then(self, eqn: JaxprEqn, primitive: Primitive, shapes: Collection[tuple[int, ...]]) -> Step | None:
        """The next equation, if it is this commutative operation and its other operand has one of these shapes."""
        after = self.next(eqn)
        if after is None or after.primitive is not primitive or not is_float32(*after.invars, *after.outvars):
            return None
        operand = after.invars[after.invars[0] is eqn.outvars[0]]
        return Step(after, operand) if shape_of(operand) in shapes else None

    def layer(self, convolution: JaxprEqn) -> tuple[list[JaxprEqn], list[Var | Literal], Tail]:
        """A convolution whose channels are last, with what follows it: all the equations, any bias, and the tail."""
        *others, channels = shape_of(convolution.outvars[0])
        bias = self.then(convolution, primitives.add_p, {(*[1] * len(others), channels)})
        chain = [convolution, *([bias.eqn] if bias else [])]
        tail = self.tail(chain[-1])
        return chain + tail.eqns, [bias.operand] if bias else [], tail

    def tail(self, eqn: JaxprEqn) -> Tail:
        """The ReLU and the 2×2 max-pool that come next. They commute, gradients included, so any order will do."""
        eqns, relu, pool = [eqn], False, False
        while after := self.next(eqns[-1]):
            if not relu and is_relu(after):
                relu = True
            elif not pool and _is_max_pool_2x2(after):
                pool = True
            else:
                break
            eqns.append(after)
        return Tail(eqns[1:], relu, pool)


def tiling_window(eqn: JaxprEqn) -> tuple[int, ...] | None:
    """The window of a pool whose windows neither overlap nor leave gaps, and that pads nothing."""
    p = eqn.params
    plain = {*p["base_dilation"], *p["window_dilation"]} <= {1} and not np.any(p["padding"])
    return p["window_dimensions"] if plain and p["window_dimensions"] == p["window_strides"] else None


def _is_max_pool_2x2(eqn: JaxprEqn) -> bool:
    return (
        eqn.primitive is primitives.reduce_window_max_p
        and tiling_window(eqn) == (1, 2, 2, 1)
        and is_float32(eqn.outvars[0])
    )
