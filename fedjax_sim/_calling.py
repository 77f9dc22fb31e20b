"""A selector or aggregator is a plain function, and gets the extra arguments that it names."""

import functools
import inspect
from collections.abc import Callable, Collection
from typing import Any

SELECTOR_ARGUMENTS = (
    *("key", "rng", "round", "sizes", "probe", "available", "over_selection", "job_seconds"),
    *("last_round", "last_loss", "last_squared_loss"),
)
AGGREGATOR_EXTRAS = ("ids", "reports", "key", "sizes", "steps", "round", "variables", "learning_rate")


def parameters_of(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    if inspect.isclass(function) and inspect.isfunction(function.__init__):  # NNX's metaclass hides the signature
        return dict(list(inspect.signature(function.__init__).parameters.items())[1:])
    return dict(inspect.signature(function).parameters)


def named(function: Callable[..., Any], offered: Collection[str]) -> tuple[str, ...]:
    """Those of `offered` that `function` has as parameters without a default."""
    parameters = parameters_of(function)
    return tuple(name for name in offered if name in parameters and not _is_set(parameters[name]))


def required(function: Callable[..., Any]) -> list[str]:
    """The positional parameters that have no default."""
    positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    parameters = parameters_of(function).values()
    return [p.name for p in parameters if p.kind in positional and p.default is p.empty]


def unbound(function: Any) -> Any:
    """`function` without the options that `functools.partial` gave it."""
    return function.func if isinstance(function, functools.partial) else function


def _is_set(parameter: inspect.Parameter) -> bool:
    # `learning_rate=0.1` is the function's own option; `key=None` still asks for the run's.
    return parameter.default is not parameter.empty and parameter.default is not None
