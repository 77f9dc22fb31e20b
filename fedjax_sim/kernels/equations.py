"""One equation of a jaxpr: what it holds, and how to run it."""

from collections.abc import Mapping, Sequence
from typing import Any

from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal


def bodies(eqn: JaxprEqn) -> list[Jaxpr]:
    """The jaxprs that this equation holds, such as a loop's body or the branches of a condition."""
    params = [part for param in eqn.params.values() for part in (param if isinstance(param, tuple) else [param])]
    held = [param.jaxpr if isinstance(param, ClosedJaxpr) else param for param in params]
    return [body for body in held if isinstance(body, Jaxpr)]


def read(values: Mapping[Any, Any], atoms: Sequence[Any]) -> list[Any]:
    """Operands, from the values of a jaxpr's variables."""
    return [atom.val if isinstance(atom, Literal) else values[atom] for atom in atoms]


def evaluate(eqn: JaxprEqn, operands: Sequence[Any], params: dict[str, Any]) -> Sequence[Any]:
    """The equation's results on these operands, with `params` in place of its own."""
    bound = eqn.primitive.get_bind_params(params)
    functions, params = bound if isinstance(bound, tuple) else ((), bound)  # older JAX hands functions over apart
    with eqn.ctx.manager:
        result = eqn.primitive.bind(*functions, *operands, **params)
    return result if eqn.primitive.multiple_results else [result]
