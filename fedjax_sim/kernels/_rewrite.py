"""Running a function's jaxpr with its slow layers swapped for tuned ones."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from fedjax_sim.kernels._graph import Dataflow
from fedjax_sim.kernels._swaps import RULES, Swap
from fedjax_sim.kernels.equations import bodies, evaluate

P = ParamSpec("P")
T = TypeVar("T")

# A function with its own derivative is left as its author wrote it.
_CONTAINERS = {"jit", "remat2", "scan", "while", "cond"}


def accelerate(fn: Callable[P, T]) -> Callable[P, T]:
    """A function with the values and gradients of `fn`, up to rounding, that is fast on a CPU inside compiled loops.

    `fn` must be pure and return a pytree of arrays. Its arguments may be anything. Wrap the forward function, and
    apply `grad`, `vmap` and `jit` to the result. On other devices, and under `jax.disable_jit()`, `fn` runs as it is.
    """

    @functools.wraps(fn)
    def accelerated(*args: P.args, **kwargs: P.kwargs) -> T:
        if jax.default_backend() != "cpu" or jax.config.jax_disable_jit:  # type: ignore[attr-defined]
            return fn(*args, **kwargs)
        closed, shapes = jax.make_jaxpr(lambda: fn(*args, **kwargs), return_shape=True)()
        return jax.tree.unflatten(jax.tree.structure(shapes), _run(closed.jaxpr, closed.consts))

    return accelerated


def _swaps(jaxpr: Jaxpr) -> dict[int, Swap]:
    """The swap that replaces each equation, by the equation's id. The first to claim one has it."""
    graph, swaps = Dataflow(jaxpr), dict[int, Swap]()
    for eqn in jaxpr.eqns:
        found = RULES[eqn.primitive](eqn, graph) if eqn.primitive in RULES else None
        if found and not any(id(member) in swaps for member in found.replaced):
            swaps.update(dict.fromkeys(map(id, found.replaced), found))
    return swaps


def _run(jaxpr: Jaxpr, consts: Sequence[Any], *args: Any) -> list[Any]:
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*consts, *args], strict=True))

    def read(atoms: Sequence[Any]) -> list[Any]:
        return [atom.val if isinstance(atom, Literal) else values[atom] for atom in atoms]

    swaps = _swaps(jaxpr)
    for eqn in jaxpr.eqns:
        if swap := swaps.get(id(eqn)):
            if eqn is swap.replaced[-1]:  # only now are all its inputs known
                values[eqn.outvars[0]] = swap.compute(*map(jnp.asarray, read(swap.inputs)))
            continue
        params = eqn.params
        if eqn.primitive.name in _CONTAINERS:
            params = {name: _rewritten(param) for name, param in params.items()}
        values.update(zip(eqn.outvars, evaluate(eqn, read(eqn.invars), params), strict=True))
    return read(jaxpr.outvars)


def _rewritten(param: Any) -> Any:
    """A container's parameter: if it is a body with layers in it, the same body with them swapped."""
    if type(param) is tuple:
        return tuple(map(_rewritten, param))
    if isinstance(param, ClosedJaxpr) and _has_layers(param.jaxpr):
        return jax.make_jaxpr(functools.partial(_run, param.jaxpr, param.consts))(*param.in_avals)
    if isinstance(param, Jaxpr) and _has_layers(param):
        return _rewritten(ClosedJaxpr(param, ())).jaxpr
    return param


def _has_layers(jaxpr: Jaxpr) -> bool:
    return bool(_swaps(jaxpr)) or any(_has_layers(body) for eqn in jaxpr.eqns for body in bodies(eqn))
