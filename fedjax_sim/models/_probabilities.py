"""Telling from a model's program whether it returns probabilities, where a loss expects logits."""

import enum
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax.extend.core import Jaxpr, Literal

from fedjax_sim.kernels.equations import bodies


class _Value(enum.IntEnum):
    """What is known of an array. Most operations give the greatest of what they are given."""

    CONSTANT = 0
    SQUASHED = 1  # it depends on the weights only through an exponential or a sigmoid
    FREE = 2


_SQUASHING = ("exp", "exp2", "logistic")
_FREEING = ("log", "log1p", "dot_general", "conv_general_dilated")


def ends_in_probabilities(program: Jaxpr) -> bool:
    """Whether the first result comes out of a softmax or a sigmoid, however that is spelt, averaged or clipped."""
    return _follow(program, [_Value.FREE] * len(program.invars))[0] == _Value.SQUASHED


def _follow(program: Jaxpr, arguments: Sequence[_Value]) -> list[_Value]:
    known = dict(zip(program.invars, arguments, strict=True))

    def read(atoms: Sequence[Any]) -> list[_Value]:
        return [_Value.CONSTANT if isinstance(atom, Literal) else known.get(atom, _Value.CONSTANT) for atom in atoms]

    for equation in program.eqns:
        inputs = read(equation.invars)
        inner = bodies(equation)
        signature = len(inputs), len(equation.outvars)
        if len(inner) == 1 and (len(inner[0].invars), len(inner[0].outvars)) == signature:  # such as a jit
            results = _follow(inner[0], inputs)
        else:
            results = [_result(equation, max(inputs, default=_Value.CONSTANT))] * len(equation.outvars)
        known.update(zip(equation.outvars, results, strict=True))
    return read(program.outvars)


def _result(equation: Any, given: _Value) -> _Value:
    operation = equation.primitive.name
    if given == _Value.CONSTANT or all(result.aval.dtype == bool for result in equation.outvars):
        return _Value.CONSTANT
    if operation in _SQUASHING:
        return _Value.SQUASHED
    # A sigmoid that is stretched again is a way to cap logits.
    stretched = operation == "mul" and any(
        isinstance(atom, Literal) and np.all(np.abs(atom.val) > 1) for atom in equation.invars
    )
    return _Value.FREE if stretched or operation in _FREEING else given
