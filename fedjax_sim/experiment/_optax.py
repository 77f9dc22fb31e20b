"""Optax's optimisers and schedules by name, with their own argument names."""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any

import optax
from pydantic import Field

from fedjax_sim._errors import InputError
from fedjax_sim._options import BelowOne, NonNegative, Probability, Whole, check_value, options_of
from fedjax_sim.algorithms.catalogue import SERVERS as _RECIPES


def _functions(module: Any, keep: Callable[[Any], bool]) -> dict[str, Callable[..., Any]]:
    return {name: f for name, f in vars(module).items() if inspect.isfunction(f) and name[0] != "_" and keep(f)}


OPTIMIZERS = _functions(optax, lambda f: f.__module__ == optax.adam.__module__)
SCHEDULES = _functions(optax.schedules, lambda f: bool({"init_value", "peak_value"} & options_of(f).keys()))
SERVERS = _RECIPES | OPTIMIZERS

_RANGES: dict[str, Any] = {
    **dict.fromkeys(("learning_rate", "eps", "eps_root", "weight_decay", "decay_rate", "end_value"), NonNegative),
    **dict.fromkeys(("b1", "b2"), BelowOne),
    "momentum": Probability,
    "memory_size": Annotated[int, Field(ge=1, le=1000)],
    **dict.fromkeys(("key", "seed"), Whole),
    **dict.fromkeys(("decay_steps", "transition_steps"), Annotated[float, Field(gt=0, le=10**9)]),
    **dict.fromkeys(("warmup_steps", "transition_begin"), Annotated[float, Field(ge=0, le=10**9)]),
}


def is_optax(function: Any) -> bool:
    return getattr(function, "__module__", "").startswith("optax.")


def check_values(function: Callable[..., Any], options: Mapping[str, Any], where: str) -> None:
    """Optax annotates with array types and checks nothing, so a wrong value would surface deep in a trace."""
    for name, value in options.items():
        default = options_of(function)[name].default
        if value is default or name.endswith("type") or isinstance(default, str) or isinstance(value, dict):
            continue
        kind = bool if isinstance(default, bool) else _RANGES.get(name, float | list[float])
        check_value(kind, value, f"{where}.{name}", strict=True)


@contextlib.contextmanager
def refusing(where: str) -> Iterator[None]:
    """Report what Optax raises for options that it cannot use as bad input in the section `where`."""
    try:
        yield
    except (ValueError, TypeError, ArithmeticError, AttributeError) as error:
        raise InputError(f"{where}: {error}") from None


def rate_argument(schedule: Callable[..., Any]) -> str:
    """The argument of a schedule that takes the optimiser's learning rate."""
    return "peak_value" if "peak_value" in options_of(schedule) else "init_value"
