"""Recognising a small function in a jaxpr by what it computes, and never by its name."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn, Literal, primitives

from fedjax_sim.kernels.equations import bodies, evaluate

# A number, the name of an input, or a tuple of a primitive and the formulas of its operands.
Formula = Any


def is_call_of(function: Callable[[Any], Any], eqn: JaxprEqn | None) -> bool:
    """Whether it has the value and the derivative of, say, `jax.nn.relu`. A look-alike may have another gradient."""
    if eqn is None or eqn.primitive is not primitives.custom_jvp_call_p or len(eqn.invars) != 1:
        return False
    value, derivative = _formulas_of(function)
    if _formulas(bodies(eqn)[0], ["x"]) != [value]:
        return False
    try:
        return _with_derivative(lambda x: evaluate(eqn, [x], eqn.params)[0], eqn.invars[0].aval) == [value, derivative]
    except Exception:  # its author's rule may refuse to run, which is no fault until a gradient is asked for
        return False


def is_masking(eqn: JaxprEqn) -> bool:
    """Whether it is `jnp.where(mask, x, 0)`, with a mask that has as many axes as x."""
    if eqn.primitive.name != "jit" or len(eqn.invars) != 3 or not isinstance(eqn.invars[2], Literal):
        return False
    body = bodies(eqn)[0]
    if body.invars[0].aval.ndim != body.invars[1].aval.ndim:  # type: ignore[attr-defined]
        return False
    found = _formulas(body, ["mask", "x", np.asarray(eqn.invars[2].val).tolist()])
    return any(
        found == [(primitives.select_n_p, mask, 0.0, "x")] for mask in ("mask", (primitives.broadcast_in_dim_p, "mask"))
    )


@functools.cache
def _formulas_of(function: Callable[[Any], Any]) -> list[Formula]:
    return _with_derivative(function, jax.ShapeDtypeStruct((2,), np.float32))


def _with_derivative(function: Callable[[Any], Any], example: Any) -> list[Formula]:
    program = jax.make_jaxpr(lambda x, dx: jax.jvp(function, (x,), (dx,)))(example, example)
    return _formulas(program.jaxpr, ["x", "dx"])


def _formulas(jaxpr: Jaxpr, inputs: Sequence[Formula]) -> list[Formula]:
    """Each result in terms of the inputs, whatever their shapes and however the work is split into functions."""
    known: dict[Any, Formula] = dict(zip(jaxpr.invars, inputs, strict=True))

    def read(atom: Any) -> Formula:
        return np.asarray(atom.val).tolist() if isinstance(atom, Literal) else known.get(atom, "unknown")

    for eqn in jaxpr.eqns:
        operands = [read(atom) for atom in eqn.invars]
        if eqn.primitive.name in ("jit", "custom_jvp_call"):
            results = _formulas(bodies(eqn)[0], operands)
        elif eqn.primitive is primitives.broadcast_in_dim_p and isinstance(operands[0], float):
            results = operands[:1]
        else:
            results = [(eqn.primitive, *operands)] * len(eqn.outvars)
        known.update(zip(eqn.outvars, results, strict=True))
    return [read(atom) for atom in jaxpr.outvars]
