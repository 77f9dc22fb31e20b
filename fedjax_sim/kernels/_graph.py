"""Reading a jaxpr as a graph, and recognising the operations that layers are made of."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn, Literal, Primitive, Var, primitives

from fedjax_sim.kernels._formulas import is_call_of

Atom = Var | Literal


def shape_of(atom: Any) -> tuple[int, ...]:
    return atom.aval.shape


def dtype_of(atom: Any) -> Any:
    return atom.aval.dtype


def is_float32(*atoms: Any) -> bool:
    return all(dtype_of(atom) == np.float32 and atom.aval.size > 0 for atom in atoms)


class Swap(NamedTuple):
    """`compute(*inputs)` gives the result of the last of `replaced`, or if `outputs` are named, a list of those.

    It runs in the place of the first equation that makes any of them, so its inputs must be known by then.
    """

    replaced: Sequence[JaxprEqn]
    inputs: Sequence[Atom]
    compute: Callable[..., Any]
    outputs: Sequence[Var] = ()


class Step(NamedTuple):
    eqn: JaxprEqn
    operand: Atom


class Tail(NamedTuple):
    eqns: list[JaxprEqn]
    relu: bool
    pool: bool


class Dataflow:
    def __init__(self, jaxpr: Jaxpr):
        self._makers = {var: eqn for eqn in jaxpr.eqns for var in eqn.outvars}
        self._places = {id(eqn): place for place, eqn in enumerate(jaxpr.eqns)}
        self._readers: defaultdict[Var, list[JaxprEqn | None]] = defaultdict(list)
        for reader, atoms in [*((eqn, eqn.invars) for eqn in jaxpr.eqns), (None, jaxpr.outvars)]:
            for atom in atoms:
                if isinstance(atom, Var):
                    self._readers[atom].append(reader)

    def maker(self, atom: Atom | None) -> JaxprEqn | None:
        return self._makers.get(atom) if isinstance(atom, Var) else None

    def place(self, atom: Atom) -> int:
        """How many equations come before the one that makes it; −1 if it is known from the start."""
        return self._places.get(id(self.maker(atom)), -1)

    def readers(self, var: Var) -> list[JaxprEqn]:
        return [eqn for eqn in self._readers[var] if eqn]

    def operands(self, atom: Atom | None, primitive: Primitive) -> list[Atom] | None:
        """Those of the equation that makes it, if that is this operation."""
        eqn = self.maker(atom)
        return list(eqn.invars) if eqn and eqn.primitive is primitive and not eqn.params.get("dimensions") else None

    def source(self, atom: Atom) -> Atom:
        """What it was before it was reshaped and broadcast."""
        earlier = self.operands(atom, primitives.reshape_p) or self.operands(atom, primitives.broadcast_in_dim_p)
        return self.source(earlier[0]) if earlier else atom

    def source_indices(self, atom: Atom) -> np.ndarray:
        """For each of its values, the flat index in its `source`."""
        eqn, shape = self.maker(atom), shape_of(atom)
        if not eqn or self.source(atom) is atom:
            return np.arange(np.prod(shape, dtype=int)).reshape(shape)
        earlier = self.source_indices(eqn.invars[0])
        if eqn.primitive is primitives.reshape_p:
            return earlier.reshape(shape)
        added = [axis for axis in range(len(shape)) if axis not in eqn.params["broadcast_dimensions"]]
        return np.broadcast_to(np.expand_dims(earlier, added), shape)

    def broadcast_mask(self, atom: Atom) -> Atom | None:
        """The Boolean array of the same rank that this is a broadcast of, as zeros and ones."""
        through, rank = (primitives.convert_element_type_p, primitives.broadcast_in_dim_p), len(shape_of(atom))
        while (eqn := self.maker(atom)) and eqn.primitive in through and len(shape_of(eqn.invars[0])) == rank:
            if dtype_of(atom) == np.bool and dtype_of(eqn.invars[0]) != np.bool:
                break
            atom = eqn.invars[0]
        return atom if dtype_of(atom) == np.bool else None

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

    def layer(self, convolution: JaxprEqn) -> tuple[list[JaxprEqn], list[Atom], Tail]:
        """A convolution whose channels are last, with what follows it: all the equations, any bias, and the tail."""
        *others, channels = shape_of(convolution.outvars[0])
        bias = self.then(convolution, primitives.add_p, {(*[1] * len(others), channels)})
        chain = [convolution, *([bias.eqn] if bias else [])]
        tail = self.tail(chain[-1])
        return chain + tail.eqns, [bias.operand] if bias else [], tail

    def tail(self, eqn: JaxprEqn, may_pool: bool = True) -> Tail:
        """The ReLU and the 2×2 max-pool that come next. They commute, gradients included, so any order will do."""
        eqns, relu, pool = [eqn], False, False
        while after := self.next(eqns[-1]):
            if not relu and is_call_of(jax.nn.relu, after):
                relu = True
            elif may_pool and not pool and _is_max_pool_2x2(after):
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
