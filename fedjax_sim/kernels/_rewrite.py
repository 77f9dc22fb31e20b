"""Running a function's jaxpr with its slow layers swapped for tuned ones."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn

from fedjax_sim.kernels._graph import Dataflow, Swap
from fedjax_sim.kernels._swaps import RULES
from fedjax_sim.kernels.equations import bodies, evaluate, read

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

    for step in _steps(jaxpr):
        if isinstance(step, Swap):
            found = step.compute(*map(jnp.asarray, read(values, step.inputs)))
            values.update(zip(_outputs(step), found if step.outputs else [found], strict=True))
            continue
        params = step.params
        if step.primitive.name in _CONTAINERS:
            params = {name: _rewritten(param) for name, param in params.items()}
        values.update(zip(step.outvars, evaluate(step, read(values, step.invars), params), strict=True))
    return read(values, jaxpr.outvars)


def _steps(jaxpr: Jaxpr) -> list[JaxprEqn | Swap]:
    """The equations and swaps in order, without those that nothing needs any more, such as a swapped norm's sums."""
    swaps, steps = _swaps(jaxpr), dict[int, JaxprEqn | Swap]()
    for eqn in jaxpr.eqns:
        step = swaps.get(id(eqn), eqn)
        if step is eqn or not set(eqn.outvars).isdisjoint(_outputs(step)):
            steps.setdefault(id(step), step)
    needed, kept = set(map(id, jaxpr.outvars)), []
    for step in reversed(steps.values()):
        if getattr(step, "effects", None) or not needed.isdisjoint(map(id, _outputs(step))):
            needed.update(map(id, step.inputs if isinstance(step, Swap) else step.invars))
            kept.append(step)
    return kept[::-1]


def _outputs(step: JaxprEqn | Swap) -> Sequence[Any]:
    return step.outputs or step.replaced[-1].outvars if isinstance(step, Swap) else step.outvars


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
