"""A `scan` whose step is an LSTM cell, as one native kernel. The cell is known by its arithmetic."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive, primitives

from fedjax_sim.kernels import native
from fedjax_sim.kernels._derivatives import Arrays, Wanted, run
from fedjax_sim.kernels._graph import Atom, Dataflow, is_float32, shape_of
from fedjax_sim.kernels._loops import Loop
from fedjax_sim.kernels._products import multiply_rows


@dataclass(frozen=True)
class Lstm:
    """From the inputs' products z (steps, batch, 4 · width) and the first c and h, to c and h after each step."""

    build: str

    def plain(self, z: Array, w: Array, bias: Array, c: Array, h: Array) -> Arrays:
        def step(state: tuple[Array, Array], z: Array) -> Any:
            i, f, g, o = jnp.split(state[1] @ w + bias[None] + z, 4, axis=1)
            c = jax.nn.sigmoid(f) * state[0] + jax.nn.sigmoid(i) * jnp.tanh(g)
            state = c, jax.nn.sigmoid(o) * jnp.tanh(c)
            return state, state

        return lax.scan(step, (c, h), z)[1]

    def forward(self, z: Array, w: Array, bias: Array, c: Array, h: Array) -> tuple[Arrays, Arrays]:
        states = native.floats(len(z), *c.shape)
        results = [states, states, native.floats(*z.shape)]
        cs, hs, gates = native.call("lstm_forward", self.build, states.shape, results, z, w, bias, c, h)
        return (cs, hs), (cs, hs, gates)

    def backward(self, wanted: Wanted, inputs: Arrays, saved: Arrays, cotangents: Arrays) -> Arrays:
        _, w, _, c, h = inputs
        results = native.gradients(inputs, (True, wanted[1], True, True, True))
        return native.call("lstm_gradient", self.build, saved[0].shape, results, w, c, h, *saved, *cotangents)


class _Term(NamedTuple):
    """One term of a gate's sum: `rows @ weights[:, columns]`, or without rows a bias, `weights[:, columns]`."""

    rows: Atom | None
    weights: Atom
    columns: slice


def as_lstm(build: str, loop: Loop) -> Callable[..., list[Array]] | None:
    """A function of the scan's operands that gives its results, if the scan carries an LSTM's c and h and no more."""
    after = loop.body.outvars[:2]
    if len(loop.carried) != 2 or not is_float32(*loop.carried) or any(out not in after for out in loop.body.outvars):
        return None
    graph = Dataflow(loop.body)
    for c_at, h_at in (0, 1), (1, 0):
        c, h = loop.carried[c_at], loop.carried[h_at]
        sums = _gate_sums(graph, c, after[c_at], after[h_at])
        if not sums or any(shape_of(atom) != shape_of(h) for atom in (c, *sums)):
            continue
        gates = [_terms(loop, graph, atom) or [] for atom in sums]
        lefts = [{term.rows for term in terms} - {None} for terms in gates]
        if all(own == lefts[0] for own in lefts) and {h} < lefts[0] <= {h, *loop.inputs}:
            return functools.partial(_run, build, loop, gates, c_at)
    return None


def _gate_sums(graph: Dataflow, c: Atom, new_c: Atom, new_h: Atom) -> list[Atom] | None:
    """i, f, g and o, if c′ = σ(f) · c + σ(i) · tanh(g) and h′ = σ(o) · tanh(c′)."""

    def argument(atom: Atom, function: Primitive) -> Atom | None:
        return (graph.operands(atom, function) or (None,))[0]

    def gated(atom: Atom) -> tuple[Atom | None, Atom]:
        """a and b, if it is σ(a) · b."""
        factors = graph.operands(atom, primitives.mul_p) or []
        found = [
            (argument(one, primitives.logistic_p), other) for one, other in zip(factors, factors[::-1], strict=True)
        ]
        return next((pair for pair in found if pair[0] is not None), (None, atom))

    o, squashed = gated(new_h)
    parts = sorted(map(gated, graph.operands(new_c, primitives.add_p) or []), key=lambda pair: pair[1] is not c)
    if not parts or parts[0][1] is not c or argument(squashed, primitives.tanh_p) is not new_c:
        return None
    (f, _), (i, candidate) = parts
    sums = [atom for atom in (i, f, argument(candidate, primitives.tanh_p), o) if atom is not None]
    return sums if len(sums) == 4 else None


def _terms(loop: Loop, graph: Dataflow, atom: Atom) -> list[_Term] | None:
    """None unless it is a sum of dense layers and biases, whose columns may have been split among the gates."""
    eqn, shape = graph.maker(atom), shape_of(atom)
    if len(shape) != 2:
        return None
    if loop.is_fixed(atom):
        return [_Term(None, atom, slice(0, shape[1]))] if shape[0] == 1 else None
    if eqn and loop.is_dense(eqn):
        return [_Term(eqn.invars[0], eqn.invars[1], slice(0, shape[1]))]
    if eqn and eqn.primitive is primitives.add_p and all(shape_of(part)[1:] == shape[1:] for part in eqn.invars):
        first, second = (_terms(loop, graph, part) for part in eqn.invars)
        return first + second if first and second else None
    if eqn and eqn.primitive.name == "split" and eqn.params["axis"] == 1:
        skipped, whole = (
            int(sum(eqn.params["sizes"][: [out is atom for out in eqn.outvars].index(True)])),
            _terms(loop, graph, eqn.invars[0]),
        )
        starts = [(term, term.columns.start + skipped) for term in whole or []]
        return [term._replace(columns=slice(start, start + shape[1])) for term, start in starts] or None
    return None


def _run(build: str, loop: Loop, gates: list[list[_Term]], c_at: int, *operands: Array) -> list[Array]:
    values, (c, h) = loop.values_before(operands), (loop.carried[c_at], loop.carried[1 - c_at])

    def weights_of(rows: Atom | None) -> Array:
        parts = [[values[term.weights][:, term.columns] for term in terms if term.rows is rows] for terms in gates]
        zeros = jnp.zeros((1, shape_of(h)[1]), jnp.float32)
        return jnp.concatenate([functools.reduce(jnp.add, own) if own else zeros for own in parts], axis=1)

    def in_time(sequence: Array) -> Array:
        return sequence[::-1] if loop.params["reverse"] else sequence

    inputs = [x for x in loop.inputs if any(term.rows is x for term in gates[0])]
    z = functools.reduce(jnp.add, (multiply_rows(build, in_time(values[x]), weights_of(x)) for x in inputs))
    cs, hs = run(Lstm(build), z, weights_of(h), weights_of(None)[0], values[c], values[h])
    sequences = [cs if out is loop.body.outvars[c_at] else hs for out in loop.body.outvars]
    return [*(sequence[-1] for sequence in sequences[:2]), *map(in_time, sequences[2:])]
